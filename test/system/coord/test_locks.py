"""Locks: their order, their leases, and how long a lease is valid."""

import contextlib
import functools
import re
import time
from signal import SIGCONT, SIGINT, SIGKILL, SIGSTOP, SIGTERM, SIGUSR2

import pytest
from kazoo.security import make_digest_acl

from harness import Op, assert_stays, wait_for_value, wait_until
from harness.cache import REPOSITORY
from harness.catalog import wait_disconnected
from harness.recipes import SHORT_SESSION, Asking, Lease, problem, take
from harness.wire import CREATES, LISTS, WRITES

LOCK = "/v1/locks/locks/a"


def large(*values):
    return [pytest.param(value, marks=pytest.mark.large) for value in values]


def wait_for_contenders(zk, length):
    wait_for_value(lambda: len(zk.children("/locks/a")), length)


def contend(zk, agent, query="wait=20s"):
    length = len(zk.children("/locks/a"))
    asking = Asking(agent, f"{LOCK}?{query}")
    wait_for_contenders(zk, length + 1)
    return asking


def owner_of_first(zk):
    first = min(zk.children("/locks/a"), key=lambda name: name[-10:])
    return zk.client.exists(f"/locks/a/{first}").ephemeralOwner


def test_a_lock_is_a_node_whose_creation_is_the_fence(zk, agent):
    lease = take(agent, f"{LOCK}?ttl=3s")
    (name,) = zk.children("/locks/a")
    data, stat = zk.client.get(f"/locks/a/{name}")
    assert (lease.fence, data) == (stat.czxid, b"127.0.0.1")
    assert 0 < lease.json["valid_for_ms"] <= 3000
    assert problem(agent.post(LOCK)) == (409, "busy")
    lease.release()
    assert zk.children("/locks/a") == []
    assert problem(lease.renew()) == (410, "lease_lost")
    assert take(agent, LOCK).fence > lease.fence


def test_waiters_are_served_in_order_and_each_watches_one_node(zk, network, make_agent):
    agents = [make_agent(network), make_agent(network)]
    lease = take(agents[0], LOCK)
    waiters = [contend(zk, agents[n % 2]) for n in range(1, 6)]
    wait_for_value(lambda: len({r.path for r in network.seen(Op.GET_DATA, "/locks/a/")}), 5)
    for position, waiter in enumerate(waiters):
        assert not any(later.call.answered for later in waiters[position:])
        network.requests.clear()
        lease.release()
        lease = waiter.granted()
        assert len({request.session for request in network.seen(LISTS, "/locks/a")}) == 1


@pytest.mark.parametrize("next_agent", [0, 1], ids=["same agent", "another agent"])
def test_a_hand_off_takes_one_write_and_one_read(zk, network, make_agent, next_agent):
    agents = [make_agent(network, zookeeper={"session_timeout": "5m"}) for _ in range(2)]
    lease = take(agents[0], LOCK)
    waiter = contend(zk, agents[next_agent])
    wait_until(lambda: network.seen(Op.GET_DATA, "/locks/a/"))
    network.requests.clear()
    lease.release()
    waiter.granted()
    assert [r.op for r in network.seen(WRITES)] == [Op.DELETE]
    assert len(network.seen((*LISTS, Op.EXISTS, Op.GET_DATA), "/locks")) == 1


def test_a_waiter_whose_node_was_deleted_joins_again(zk, agent):
    lease = take(agent, LOCK)
    held = zk.children("/locks/a")
    waiter = contend(zk, agent)
    (name,) = set(zk.children("/locks/a")) - set(held)
    rival = zk.client.create("/locks/a/lock-", sequence=True)
    zk.client.delete(f"/locks/a/{name}")
    lease.release()
    wait_for_contenders(zk, 2)
    assert not waiter.call.answered
    zk.client.delete(rival)
    waiter.granted()


def test_readers_share_and_do_not_pass_a_waiting_writer(zk, agent):
    readers = [take(agent, f"{LOCK}?mode=read") for _ in range(2)]
    writer = contend(zk, agent, "mode=write&wait=20s")
    late_readers = [contend(zk, agent, "mode=read&wait=20s") for _ in range(2)]
    readers[1].release()
    assert_stays(lambda: not writer.call.answered, 0.1)
    readers[0].release()
    lease = writer.granted()
    assert not any(reader.call.answered for reader in late_readers)
    lease.release()
    assert all(reader.granted() for reader in late_readers)


def test_a_lease_re_enters_and_then_takes_as_many_releases(zk, agent):
    lease = take(agent, f"{LOCK}?mode=write")
    again = f"lease={lease.json['lease']}"
    assert take(agent, f"{LOCK}?mode=write&{again}").fence == lease.fence
    assert take(agent, f"{LOCK}?mode=read&{again}").fence == lease.fence
    assert problem(agent.post(f"{LOCK}?{again}")) == (409, "conflict")
    assert problem(agent.post(f"{LOCK}b?mode=write&{again}")) == (409, "conflict")
    for _ in range(3):
        assert len(zk.children("/locks/a")) == 1
        lease.release()
    assert zk.children("/locks/a") == []
    assert problem(agent.post(f"{LOCK}?mode=write&{again}")) == (410, "lease_lost")


def test_a_lease_lasts_while_it_is_renewed_and_no_longer(zk, agent):
    lease = take(agent, f"{LOCK}?ttl=700ms")
    assert_stays(lambda: lease.renew().status == 200, 1)
    asked_at = time.monotonic()
    valid_for = lease.renew().expect(200).json["valid_for_ms"] / 1000
    take(agent, f"{LOCK}?wait=10s")
    assert time.monotonic() >= asked_at + valid_for
    assert problem(lease.renew()) == (410, "lease_lost")


def test_a_waiter_that_leaves_or_times_out_leaves_no_node(zk, agent):
    take(agent, LOCK)
    leaver = contend(zk, agent)
    assert problem(agent.post(f"{LOCK}?wait=100ms")) == (409, "busy")
    leaver.call.close()
    wait_for_contenders(zk, 1)


def test_callers_that_hang_up_at_once_are_left_holding_nothing(zk, agent):
    for number in range(60):
        asking = Asking(agent, f"{LOCK}?wait=20s&ttl=300ms")
        time.sleep(number % 4 / 1000)
        asking.call.close()
    take(agent, f"{LOCK}?wait=15s").release()
    wait_for_contenders(zk, 0)


def test_a_lost_reply_to_the_create_leaves_no_ghost(zk, network, make_agent):
    zk.client.ensure_path("/locks/a")
    agent = make_agent(network)
    lost = network.drop_reply(CREATES, "lock-")
    lease = take(agent, f"{LOCK}?wait=10s")
    (name,) = zk.children("/locks/a")
    assert lost.is_set() and name.endswith("lock-0000000000")
    assert lease.fence == zk.client.exists(f"/locks/a/{name}").czxid


def test_a_node_made_for_a_caller_that_has_left_is_removed_after_the_outage(
    zk, network, make_agent
):
    zk.client.ensure_path("/locks/a")
    agent = make_agent(network)
    lost = network.drop_reply(CREATES, "lock-", then_cut=True)
    asking = Asking(agent, f"{LOCK}?wait=10s")
    wait_until(lost.is_set)
    asking.call.close()
    session = owner_of_first(zk)
    network.heal()
    wait_for_contenders(zk, 0)
    take(agent, LOCK)
    assert owner_of_first(zk) == session


def test_a_release_is_carried_out_across_a_lost_connection(zk, network, make_agent):
    agent = make_agent(network)
    lease = take(agent, LOCK)
    network.drop_reply(Op.DELETE, "lock-")
    lease.release()
    lease = take(agent, LOCK)
    network.cut()
    release = agent.send("DELETE", lease.path)
    assert_stays(lambda: not release.answered, 0.2)
    network.heal()
    release.reply().expect(204)
    assert zk.children("/locks/a") == []


def test_a_grant_after_a_long_wait_rests_on_a_new_write(zk, network, make_agent):
    agent = make_agent(network, zookeeper=SHORT_SESSION)
    zk.put("/locks/a/lock-", b"", sequence=True)
    asking = contend(zk, agent, "wait=20s&ttl=5s")
    assert_stays(lambda: not asking.call.answered, 1.2)
    network.requests.clear()
    freed_at = time.monotonic()
    zk.client.delete("/locks/a/lock-0000000000")
    lease = asking.granted()
    assert network.seen(Op.MULTI)
    assert 500 <= lease.json["valid_for_ms"] <= 1000
    assert freed_at < lease.valid_until <= time.monotonic() + 1


def test_nothing_is_written_for_an_idle_lease_and_renewals_share_a_write(zk, network, make_agent):
    agent = make_agent(network, zookeeper={"session_timeout": "4s"})
    leases = [take(agent, f"{LOCK}{n}") for n in range(20)]
    network.requests.clear()
    assert_stays(lambda: not network.seen(WRITES), 0.6)
    started = time.monotonic()
    for lease in leases:
        lease.renew().expect(200)
    assert 1 <= len(network.seen(Op.MULTI)) <= 1 + (time.monotonic() - started) / 0.5


@pytest.mark.large
def test_a_write_after_a_silence_is_valid_no_longer_than_the_session_has_left(network, make_agent):
    """A follower could commit it and lose its leader before reporting that the session is back."""
    timeout = 4
    agent = make_agent(network, zookeeper={"session_timeout": f"{timeout}s"})
    lease = take(agent, f"{LOCK}?ttl=1m")
    network.black_hole()
    silent_from = time.monotonic()
    time.sleep(timeout * 0.6)
    healed_at = time.monotonic()
    network.heal()
    renewed = Lease(agent, lease.renew(), healed_at)
    reported = time.monotonic() >= healed_at + timeout / 4
    assert reported or renewed.valid_until <= silent_from + timeout + 0.01
    wait_until(lambda: lease.renew().expect(200).json["valid_for_ms"] > timeout * 1000 * 0.45)


@pytest.mark.parametrize(
    "fault", [SIGTERM, *large(SIGINT, SIGUSR2, SIGKILL, SIGSTOP, "black hole")]
)
def test_a_lease_stays_valid_whatever_happens_to_the_agent(zk, network, make_agent, fault):
    owner, rival = make_agent(network, zookeeper=SHORT_SESSION), make_agent(zk)
    lease = take(owner, f"{LOCK}?ttl=1m")
    waiter = Asking(rival, f"{LOCK}?wait=20s")
    if fault == "black hole":
        network.black_hole()
    elif fault == SIGSTOP:
        owner.signal(fault)
    else:
        owner.restart(fault)
        assert problem(lease.renew()) == (410, "lease_lost")
    assert waiter.granted().fence > lease.fence
    assert time.monotonic() >= lease.valid_until
    owner.signal(SIGCONT)
    network.heal()
    assert problem(lease.renew()) == (410, "lease_lost")


def test_an_agent_with_no_valid_lease_frees_its_place_when_it_stops(zk, make_agent):
    agent = make_agent(zookeeper={"session_timeout": "2m"})
    zk.put("/locks/a/lock-", b"", sequence=True)
    asking = contend(zk, agent)
    agent.stop()
    assert problem(asking.call.reply()) == (503, "unavailable")
    wait_for_contenders(zk, 1)


@pytest.mark.large
def test_nothing_is_renewed_while_zookeeper_is_away_and_the_lease_survives(zk, network, make_agent):
    agent = make_agent(network, zookeeper={"session_timeout": "1m"})
    lease = take(agent, f"{LOCK}?ttl=1m")
    network.cut()
    calls = [agent.send("PUT", lease.path), agent.send("POST", f"{LOCK}b")]
    assert [problem(call.reply()) for call in calls] == [(503, "unavailable")] * 2
    assert problem(agent.post("/v1/ids/ids/a")) == (503, "unavailable")
    network.heal()
    wait_until(lambda: lease.renew().status == 200)
    assert zk.children("/locks/ab") == []


def test_expiry_loses_the_owner_and_has_the_waiter_join_again(zk, network, make_agent):
    agent = make_agent(network)
    lease = take(agent, LOCK)
    waiter = contend(zk, agent)
    network.expire(owner_of_first(zk))
    assert waiter.granted().fence > lease.fence
    assert problem(lease.renew()) == (410, "lease_lost")
    assert len(zk.children("/locks/a")) == 1


def test_a_renewal_notices_that_the_node_was_deleted(zk, agent):
    lease = take(agent, LOCK)
    zk.client.delete(f"/locks/a/{zk.children('/locks/a')[0]}")
    assert problem(lease.renew()) == (410, "lease_lost")


def test_a_renewal_that_zookeeper_refuses_does_not_lose_the_lease(zk, network, make_agent):
    lease = take(make_agent(network), LOCK)
    network.refuse_next(Op.EXISTS, "lock-")
    assert problem(lease.renew()) == (503, "unavailable")
    lease.renew().expect(200)
    lease.release()
    assert zk.children("/locks/a") == []


@pytest.mark.parametrize("refused", [Op.DELETE, Op.EXISTS, LISTS], ids=["delete", "exists", "list"])
def test_a_server_that_sheds_load_causes_no_ghost(zk, network, make_agent, refused):
    """The node's number is lost, so the agent has to list the path, and then look at the node."""
    zk.client.ensure_path("/locks/a")
    agent = make_agent(network)
    lost = network.drop_reply(CREATES, "lock-", then_cut=True)
    asking = Asking(agent, f"{LOCK}?wait=10s")
    wait_until(lost.is_set)
    names = zk.children("/locks/a")
    refusal = network.refuse_next(refused, "/locks/a")
    network.heal()
    lease = asking.granted()
    assert zk.children("/locks/a") == names
    lease.release()
    assert refusal.is_set() and zk.children("/locks/a") == []


@pytest.mark.large
def test_renewals_go_on_when_the_top_of_the_tree_may_not_be_read(network, make_agent):
    agent = make_agent(network, zookeeper=SHORT_SESSION)
    lease = take(agent, f"{LOCK}?ttl=1m")
    network.hidden.add("/")
    assert_stays(lambda: lease.renew().status == 200, 2)


def test_a_release_can_keep_the_lock_for_a_while(zk, agent):
    lease = take(agent, f"{LOCK}?ttl=500ms")
    released_at = time.monotonic()
    agent.delete(f"{lease.path}?after=800ms").expect(202)
    assert problem(lease.renew()) == (410, "lease_lost")
    take(agent, f"{LOCK}?wait=10s")
    assert time.monotonic() >= released_at + 0.8


def test_a_blocker_that_may_not_be_watched_is_still_waited_for(zk, agent):
    zk.client.ensure_path("/locks/a")
    secret = [make_digest_acl("java", "secret", all=True)]
    blocker = zk.client.create("/locks/a/lock-", sequence=True, acl=secret)
    waiter = contend(zk, agent)
    assert_stays(lambda: not waiter.call.answered, 0.2)
    zk.client.delete(blocker)
    waiter.granted()


def test_paths_in_other_use_are_refused_without_a_write(zk, make_agent):
    agent = make_agent(zookeeper={"root": "/prod/services"})
    for child in ("other/x", "rw/_c_1-__READ__0000000000", "worn/lock-2147483647"):
        zk.put(f"/{child}", b"")
    with zk.assert_no_writes():
        for path in ("prod", "prod/services", "prod/services/a", "config/a", "zookeeper/a", "a//b",
                     "zkside", "zkside/prod/services/a", "a/../prod", "a/",
                     "x" * 255, "1/2/3/4/5/6/7/8/9"):
            for route in ("locks", "elections", "ids", "queues", "claims"):
                assert agent.post(f"/v1/{route}/{path}").status == 400, (route, path)
        for path in ("other", "rw", "worn"):
            assert problem(agent.post(f"/v1/locks/{path}")) == (409, "conflict")
        for query in ("mode=shared", "ttl=1ms", "ttl=2h", "wait=5", "wait=1h"):
            assert problem(agent.post(f"{LOCK}?{query}")) == (400, "invalid_request")
    take(agent, "/v1/locks/prod/services-lock")


def test_a_read_only_agent_writes_nothing(zk, network, make_agent):
    zk.put("/config/app/key", b"value")
    agent = make_agent(network, read_only=True)
    for route in ("locks", "elections", "ids", "queues", "claims"):
        assert problem(agent.post(f"/v1/{route}/a")) == (403, "read_only")
    assert problem(agent.put("/v1/config-values/app/key", body="x")) == (403, "read_only")
    assert problem(agent.delete("/v1/config-values/app/key")) == (403, "read_only")
    assert agent.get("/v1/config/app", unix=True).json["properties"] == {"key": "value"}
    assert agent.get("/v1/elections/a").json["leader"] is None
    assert not network.seen((*CREATES, Op.CREATE_CONTAINER, Op.DELETE, Op.SET_DATA, Op.MULTI))


def test_no_session_is_opened_until_one_is_needed(network, make_agent):
    agent = make_agent(network, services=[{"name": "orders", "port": 80, "checks": []}])
    wait_until(lambda: agent.ids("orders"))
    assert len(network.sessions) == 2
    take(agent, LOCK)
    assert len(network.sessions) == 3


@pytest.mark.large
def test_waiters_past_the_limit_on_watches_are_still_served(zk, network, make_agent):
    paths = [f"/locks/{'x' * 240}{n}" for n in range(600)]
    zk.create_many((f"{path}/lock-0000000000", b"") for path in paths)
    agent = make_agent(network)
    with contextlib.ExitStack() as calls:
        waiters = [Asking(agent, f"/v1/locks{path}?wait=2m&ttl=5m") for path in paths]
        for waiter in waiters:
            calls.enter_context(waiter.call)
        wait_until(lambda: len(zk.children(paths[-1])) == 2)
        assert sum(len(r.path) for r in network.seen(Op.GET_DATA, "/locks/")) <= 128 * 1024
        for path in reversed(paths):
            zk.client.delete(f"{path}/lock-0000000000")
        assert all(waiter.granted() for waiter in waiters)


@pytest.mark.large
def test_leases_are_limited(agent):
    leases = [take(agent, f"{LOCK}{n % 50}?mode=read&ttl=5m") for n in range(2000)]
    assert problem(agent.post(LOCK)) == (429, "limit_reached")
    leases[0].release()
    take(agent, LOCK)


@pytest.mark.parametrize("fault", ["black_hole", "cut"])
def test_stopping_answers_every_kind_of_open_call(network, make_agent, fault):
    agent = make_agent(network)
    agent.post("/v1/queues/queues/a", body="job").expect(201)
    agent.put("/v1/config-values/app/key", body="x").expect(201)
    kept, released = take(agent, LOCK), take(agent, f"{LOCK}b")
    claim = take(agent, "/v1/claims/queues/a")
    getattr(network, fault)()
    if fault == "cut":
        # A write that went out on a connection not yet known to be lost would get its 504 at once.
        wait_disconnected(agent)
    requests = [
        ("POST", f"{LOCK}?wait=1m"),
        ("PUT", kept.path),
        ("DELETE", released.path),
        ("POST", f"{claim.path}/ack"),
        ("POST", "/v1/claims/queues/a?wait=1m"),
        ("POST", "/v1/queues/queues/a"),
        ("POST", "/v1/ids/ids/a"),
        ("GET", "/v1/elections/leaders/a"),
        ("GET", "/v1/config/app"),
        *((method, "/v1/config-values/app/key") for method in ("GET", "PUT", "DELETE")),
    ]
    calls = [agent.send(method, path, unix=True) for method, path in requests]
    wait_for_value(lambda: agent.metrics()["zkside_http_waiting_callers"], len(calls))
    agent.stop()
    assert {call.reply().status for call in calls} <= {503, 504}


def test_a_released_node_that_is_back_after_a_short_outage_is_removed(zk, network, make_agent):
    """As from a backup that was restored so quickly that the session never noticed."""
    zk.client.ensure_path("/locks/a")
    agent = make_agent(network)
    lease = take(agent, f"{LOCK}?mode=read")
    (released,) = zk.children("/locks/a")
    take(agent, f"{LOCK}?mode=read&ttl=1m"), take(make_agent(zk), f"{LOCK}?mode=read&ttl=1m")
    lease.release()
    held = set(zk.children("/locks/a"))
    zk.put(f"/locks/a/{released}", b"")
    network.disconnect()
    wait_for_value(lambda: set(zk.children("/locks/a")), held)


@pytest.mark.large
def test_a_released_lock_does_not_return_with_a_restored_backup(make_zookeeper, make_agent):
    server = make_zookeeper()
    agent = make_agent(server, zookeeper={"session_timeout": "3s"})
    lease = take(agent, LOCK)
    backup = server.copy_data()
    lease.release()
    server.kill()
    server.restore_data(backup)
    # The revived session must still be there when the agent's watchdog asks for it.
    agent.wait_for_log(r"\(coordination\): no server")
    server.start()
    take(agent, f"{LOCK}?wait=15s")


@pytest.mark.parametrize("other_entry", ["runs out", "is released"])
def test_a_lock_is_kept_whatever_becomes_of_its_other_entries(agent, other_entry):
    lease = take(agent, f"{LOCK}?ttl=1s")
    take(agent, f"{LOCK}?lease={lease.json['lease']}")
    released_at = time.monotonic()
    agent.delete(f"{lease.path}?after=2s").expect(204)
    if other_entry == "is released":
        agent.delete(lease.path).expect(202)
    take(agent, f"{LOCK}?wait=15s")
    assert time.monotonic() >= released_at + 2


@pytest.fixture
def take_with_kazoo(zk):
    """The manual's recipe, on the path of LOCK."""
    manual = (REPOSITORY / "docs/coordination.md").read_text()
    (recipe,) = re.findall(r"```python\n([^`]*client\.Lock[^`]*)```", manual)
    names = {}
    exec(recipe, names)
    return functools.partial(names["take_lock"], zk.client, "/locks/a")


def test_kazoo_with_the_manuals_recipe_takes_turns_with_the_agent(zk, agent, take_with_kazoo):
    lease = take(agent, LOCK)
    assert not take_with_kazoo(blocking=False)
    lease.release()
    wait_until(lambda: not zk.client.exists("/locks/a"))
    lock = take_with_kazoo(timeout=10)
    assert problem(agent.post(LOCK)) == (409, "busy")
    waiter = contend(zk, agent)
    assert_stays(lambda: not waiter.call.answered, 0.1)
    lock.release()
    waiter.granted()


def test_that_recipe_outlasts_a_path_that_goes_as_kazoo_starts(zk, agent, take_with_kazoo):
    lease = take(agent, LOCK)

    def find_the_path_and_lose_it(path):
        del zk.client.ensure_path  # The next try gets kazoo's own.
        zk.client.ensure_path(path)
        lease.release()
        wait_until(lambda: not zk.client.exists(path))

    zk.client.ensure_path = find_the_path_and_lose_it
    assert take_with_kazoo(timeout=10)
    assert problem(agent.post(LOCK)) == (409, "busy")


@pytest.mark.parametrize("mode", ["exclusive", "write"])
def test_an_owner_is_warned_of_a_kazoo_lock_that_passes_it_by(zk, agent, mode):
    lease = take(agent, f"{LOCK}?mode={mode}")
    assert "Zkside-Warning" not in lease.renew().expect(200).headers
    with zk.client.Lock("/locks/a"):
        assert "extra_lock_patterns" in lease.renew().expect(200).headers["Zkside-Warning"]
        agent.wait_for_log("kazoo")
    assert "Zkside-Warning" not in lease.renew().expect(200).headers


def test_the_command_prints_that_warning(zk, agent):
    job = agent.spawn_cli("lock", "/locks/a", "--ttl", "3s", "--", "sleep", "60")
    wait_for_contenders(zk, 1)
    with zk.client.Lock("/locks/a"):
        wait_until(lambda: "extra_lock_patterns" in job.stderr)


def test_a_waiter_whose_watch_the_server_dropped_is_still_served(zk, network, make_agent):
    zk.client.ensure_path("/locks/a")
    blocker = zk.client.create("/locks/a/lock-", sequence=True)
    waiter = contend(zk, make_agent(network), "wait=30s")
    wait_until(lambda: network.seen(Op.GET_DATA, blocker))
    zk.client.set_acls(blocker, [make_digest_acl("java", "secret", all=True)])
    zk.client.delete(blocker)
    waiter.granted()


def crowd(zk, agents, modes):
    """One waiter for each mode, in order, dealt out to the agents."""
    waiters = []
    for number, mode in enumerate(modes):
        length = zk.client.exists("/locks/a").numChildren
        waiters.append(Asking(agents[number % len(agents)], f"{LOCK}?mode={mode}&wait=5m&ttl=5m"))
        wait_until(lambda: zk.client.exists("/locks/a").numChildren > length)
    return waiters


@pytest.mark.parametrize("count", [1, 2], ids=["one agent", "two agents"])
def test_a_crowd_is_served_in_order_without_a_listing_for_each(zk, network, make_agent, count):
    agents = [make_agent(network) for _ in range(count)]
    lease = take(agents[0], f"{LOCK}?ttl=5m")
    waiters = crowd(zk, agents, ["exclusive"] * 200)
    assert problem(agents[0].post(LOCK)) == (409, "busy")
    # Those who leave include all that were watching.
    for waiter in waiters[:40]:
        waiter.call.close()
    wait_for_contenders(zk, 161)
    network.requests.clear()
    for number, waiter in enumerate(waiters[40:]):
        if number == 60:
            assert len(network.seen(LISTS, "/locks/a")) < 20
        assert not waiter.call.answered
        lease.release()
        lease = waiter.granted()


def test_readers_in_a_crowd_share_and_a_deleted_waiter_goes_to_the_back(zk, agent):
    lease = take(agent, f"{LOCK}?mode=write&ttl=5m")
    waiters = crowd(zk, [agent], ["write"] * 2 + ["read"] * 30 + ["write"] * 100)
    zk.client.delete("/locks/a/" + sorted(zk.children("/locks/a"), key=lambda n: n[-10:])[2])
    turns = [waiters[:1], waiters[2:32], *([each] for each in waiters[32:]), waiters[1:2]]
    leases = [lease]
    for turn in turns:
        for lease in leases:
            assert not any(waiter.call.answered for waiter in turn)
            lease.release()
        leases = [waiter.granted() for waiter in turn]


def test_a_crowd_waits_for_a_java_writer_that_keeps_the_read_lock(zk, agent):
    zk.client.ensure_path("/locks/a")
    writer = zk.client.create("/locks/a/_c_1-__WRIT__", sequence=True)
    first, *others = crowd(zk, [agent], ["write"] * 70)
    reader = zk.client.create(writer.replace("WRIT", "READ"))
    zk.client.delete(writer)
    assert_stays(lambda: not first.call.answered, 0.3)
    zk.client.delete(reader)
    first.granted()
    for waiter in others:
        waiter.call.close()
