"""Each recipe, with Curator's own on the same path."""

import base64
import contextlib
import ipaddress
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import assert_stays, wait_for_value, wait_until
from harness.recipes import Asking, Recipes, problem, take


@pytest.fixture(scope="module")
def jvm():
    with contextlib.closing(Recipes()) as recipes:
        yield recipes


@pytest.fixture
def recipes(jvm, zk):
    jvm.call("connect", servers=zk.connect)
    yield jvm
    jvm.call("disconnect")


MODES = [("exclusive", "exclusive"), ("write", "write"), ("write", "read"), ("read", "write")]


def test_locks_exclude_curator_both_ways(zk, agent, recipes):
    for ours, theirs in MODES:
        path = f"/locks/{ours}-{theirs}"
        lease = take(agent, f"/v1/locks{path}?mode={ours}")
        assert not recipes.lock(path, theirs)
        lease.release()
        assert recipes.lock(path, theirs, wait=10)
        assert problem(agent.post(f"/v1/locks{path}?mode={ours}")) == (409, "busy")
        waiter = Asking(agent, f"/v1/locks{path}?mode={ours}&wait=20s")
        assert_stays(lambda: not waiter.call.answered, 0.1)
        recipes.unlock(path, theirs)
        waiter.granted()


def test_readers_share_with_curator(agent, recipes):
    take(agent, "/v1/locks/locks/a?mode=read")
    assert recipes.lock("/locks/a", "read")
    take(agent, "/v1/locks/locks/a?mode=read")


def test_a_lock_of_the_other_family_is_refused(agent, recipes):
    assert recipes.lock("/locks/mutex") and recipes.lock("/locks/rw", "write")
    assert problem(agent.post("/v1/locks/locks/mutex?mode=write")) == (409, "conflict")
    assert problem(agent.post("/v1/locks/locks/rw")) == (409, "conflict")


@pytest.mark.parametrize("recipe, other", [("latch", "selector"), ("selector", "latch")])
def test_the_lead_passes_between_java_and_the_agent(zk, agent, recipes, recipe, other):
    election = "/v1/elections/leaders/a"
    recipes.call("stand", path="/leaders/a", mode=recipe, id="first")
    wait_until(lambda: recipes.call("leads", id="first"))
    assert problem(agent.post(f"{election}?recipe={other}")) == (409, "conflict")

    standing = Asking(agent, f"{election}?recipe={recipe}&id=z%C3%BCrich&wait=20s")
    wait_for_value(lambda: len(zk.children("/leaders/a")), 2)
    recipes.call("stand", path="/leaders/a", mode=recipe, id="last")
    wait_for_value(lambda: agent.get(election).json["candidates"], ["first", "zürich", "last"])
    assert not standing.call.answered

    recipes.call("resign", id="first")
    lease = standing.granted()
    assert recipes.call("leader", id="last") == "zürich"
    assert not recipes.call("leads", id="last")
    lease.release()
    wait_until(lambda: recipes.call("leads", id="last"))
    wait_for_value(lambda: agent.get(election).json["leader"], "last")


def test_ids_never_collide_with_a_distributed_atomic_long(agent, recipes):
    def take_block(count):
        first = int(agent.post(f"/v1/ids/ids/a?count={count}").expect(200).json["first"])
        return list(range(first, first + count))

    with ThreadPoolExecutor(5) as pool:
        theirs = pool.submit(recipes.call, "increment", path="/ids/a", times=100)
        ours = sum(pool.map(take_block, [1, 3] * 100), [])
    assert sorted(ours + theirs.result()) == list(range(1, 501))


def test_items_cross_between_java_and_the_agent_in_order(agent, recipes):
    items = [b"first", b"", b"\x00\xff binary"]
    for item in items:
        agent.post("/v1/queues/queues/out", body=item).expect(201)
        recipes.call("offer", path="/queues/in", item=base64.b64encode(item).decode())
    assert [base64.b64decode(recipes.call("poll", path="/queues/out")) for _ in items] == items
    claims = [take(agent, "/v1/claims/queues/in").json for _ in items]
    assert [claim.get("data") for claim in claims] == ["first", "", None]
    assert base64.b64decode(claims[2]["data_base64"]) == items[2]


def test_java_consumers_ignore_a_claim(zk, agent, recipes):
    agent.post("/v1/queues/queues/a", body="job").expect(201)
    claim = take(agent, "/v1/claims/queues/a")
    assert base64.b64decode(recipes.call("poll", path="/queues/a")) == b"job"
    assert recipes.call("poll", path="/queues/a") is None
    claim.acknowledge()
    wait_for_value(lambda: zk.children("/queues/a"), [])


def test_java_reads_the_properties_format_back_unchanged(zk, agent, jvm):
    values = {"a b=c:d": " lead\\ing\r\n#next=line\t", "#!": "naïve 🙂", "empty": ""}
    for key, value in values.items():
        zk.put(f"/config/app/{key}", value.encode())
    text = agent.get("/v1/config/app?format=properties", unix=True).expect(200).text
    assert jvm.call("parse_properties", text=text) == values


def test_javas_owners_and_waiters_are_shown(zk, agent, recipes):
    def shown(path):
        lock = agent.get(f"/v1/locks{path}").expect(200).json
        roles = (lock["owners"], lock["waiting"])
        return [[(each["host"], each["mode"]) for each in role] for role in roles]

    assert recipes.lock("/locks/rw", "write")
    java = zk.client.get(f"/locks/rw/{zk.children('/locks/rw')[0]}")[0].decode()
    assert ipaddress.ip_address(java)
    assert f"taken by {java}," in agent.cli("lock", "/locks/rw", "--mode=read", "--", "true").stderr
    waiter = Asking(agent, "/v1/locks/locks/rw?mode=read&wait=20s")
    wait_for_value(lambda: shown("/locks/rw"), [[(java, "write")], [("127.0.0.1", "read")]])
    recipes.unlock("/locks/rw", "write")
    waiter.granted()

    lease = take(agent, "/v1/locks/locks/a")
    with ThreadPoolExecutor(1) as pool:
        locking = pool.submit(recipes.lock, "/locks/a", wait=20)
        theirs = [(java, "exclusive")]
        wait_for_value(lambda: shown("/locks/a"), [[("127.0.0.1", "exclusive")], theirs])
        lease.release()
        assert locking.result()
    assert shown("/locks/a") == [theirs, []]
