"""The catalog mirrors the tree."""

import json
from pathlib import Path

import pytest
from kazoo.security import OPEN_ACL_UNSAFE, make_digest_acl

from harness import Op, assert_stays, spring_instance, wait_for_value, wait_until
from harness.catalog import counts, is_stale, status, unseen
from harness.wire import LISTS

PAYLOADS = Path(__file__).parents[2] / "payloads"
ONLY_ADMIN = [make_digest_acl("admin", "s3cret-word", all=True)]


def unreadable(agent):
    nodes = status(agent)["catalog"]["unreadable_nodes"]
    return {f"{node['name']}/{node['id']}": node["reason"] for node in nodes}


@pytest.fixture
def admin(zk):
    return zk.new_client(auth_data=[("digest", "admin:s3cret-word")])


def test_every_producer_is_read_and_the_rest_is_reported(zk, make_agent):
    samples = json.loads((PAYLOADS / "expected.json").read_text())
    for file in samples:
        zk.put(zk.path("mixed", file), (PAYLOADS / file).read_bytes())
    agent = make_agent()

    listed = agent.get("/v1/services/mixed?all=true").expect(200).json["instances"]
    expected = {file: sample["expect"] for file, sample in samples.items()}
    found = {each["id"]: {key: each[key] for key in expected[each["id"]]} for each in listed}
    assert found == {file: e for file, e in expected.items() if isinstance(e, dict)}
    assert set(unreadable(agent)) == {f"mixed/{f}" for f, e in expected.items() if f not in found}


@pytest.mark.parametrize("ephemeral", [True, False])
def test_children_and_data_are_followed(zk, agent, ephemeral):
    assert counts(agent) == {}
    zk.put_instance("orders", "a", ephemeral)
    zk.put_instance("orders", "b", ephemeral)
    wait_for_value(lambda: agent.ids("orders"), ["a", "b"])
    for state, expected in [("OUT_OF_SERVICE", ["b"]), ("UP", ["a", "b"])] * 2:
        zk.put_instance("orders", "a", status=state)
        wait_for_value(lambda: agent.ids("orders"), expected)
    zk.delete_instance("orders", "b")
    wait_for_value(lambda: agent.ids("orders"), ["a"])


@pytest.mark.parametrize("watch", ["all", "on-demand"])
@pytest.mark.parametrize("reaped", ["/services/orders", "/services"])
def test_what_is_reaped_may_come_back(zk, make_agent, reaped, watch):
    agent = make_agent(catalog={"watch": watch})
    for id in ("a", "b"):
        zk.put_instance("orders", id)
        wait_for_value(lambda: agent.ids("orders"), [id])
        zk.client.delete(reaped, recursive=True)
        wait_for_value(lambda: counts(agent), {})


def test_a_nested_name_is_a_service_and_its_parent_is_no_fault(zk, agent):
    zk.client.ensure_path("/services/first/second")
    wait_until(lambda: "first/second" in unreadable(agent))
    zk.put_instance("first/second", "a")
    zk.put_instance("first", "b")
    wait_for_value(lambda: counts(agent), {"first": 1, "first/second": 1})
    assert unreadable(agent) == {}

    zk.delete_instance("first/second", "a")
    wait_for_value(lambda: counts(agent), {"first": 1, "first/second": 0})
    agent.restart()
    wait_until(lambda: not is_stale(agent, "first"))
    assert counts(agent) == {"first": 1, "first/second": 0}
    assert unreadable(agent) == {}
    assert "skipping" not in agent.log


def test_parents_may_hold_data(zk, agent):
    zk.put("/services/first", b"127.0.0.1:1")
    zk.put("/services/first/second", b"made by hand")
    wait_until(lambda: "first/second" in unreadable(agent))
    zk.put_instance("first/second", "a")
    wait_for_value(lambda: counts(agent), {"first": 0, "first/second": 1})
    assert unreadable(agent) == {}


@pytest.mark.parametrize("watch", ["all", "on-demand"])
def test_a_look_up_finds_a_child_of_a_persistent_instance(zk, make_agent, watch):
    zk.put_instance("orders", "a")
    agent = make_agent(catalog={"watch": watch})
    assert agent.ids("orders") == ["a"]
    children = zk.put_instances("orders/a", 20)
    assert agent.ids("orders/a") == children
    zk.put_instance("orders/a", "later")
    wait_for_value(lambda: counts(agent), {"orders": 1, "orders/a": 21})


def test_a_child_of_a_persistent_instance_is_found_unasked(zk, make_agent):
    zk.put_instance("orders", "a")
    agent = make_agent()
    zk.put_instance("orders/a", "b")
    wait_until(lambda: counts(agent) == {"orders": 1, "orders/a": 1}, 30)


def test_a_bad_node_costs_its_neighbours_nothing(zk, agent):
    zk.put_instance("orders", "good")
    zk.put_instance("orders", "turns")
    wait_for_value(lambda: agent.ids("orders"), ["good", "turns"])
    zk.put(zk.path("orders", "turns"), b"{\xff")
    zk.put(zk.path("orders", "null"), None)
    zk.put(zk.path("orders", "huge"), spring_instance("orders", "huge", padding="x" * 300_000))
    zk.create_many((zk.path("junk", f"n{n}"), b"?") for n in range(200))
    wait_for_value(lambda: status(agent)["catalog"]["unreadable"], 203)
    assert agent.ids("orders") == ["good"]
    assert 0 < agent.log.count("skipping") < 20

    zk.put_instance("orders", "turns")
    zk.delete_instance("orders", "null")
    wait_for_value(lambda: agent.ids("orders"), ["good", "turns"])
    wait_for_value(lambda: status(agent)["catalog"]["unreadable"], 201)


@pytest.mark.parametrize("ephemeral", [True, False])
def test_one_new_instance_among_1000_costs_one_list_and_one_read(
    zk, network, make_agent, ephemeral
):
    zk.put_instances("orders", 1000)
    agent = make_agent(network)
    assert len(network.seen(LISTS)) == 2
    network.requests.clear()
    id = zk.put_instance("orders", ephemeral=ephemeral)
    wait_for_value(lambda: counts(agent), {"orders": 1001})
    expected = [(Op.GET_CHILDREN2, "/services/orders"), (Op.GET_DATA, zk.path("orders", id))]
    assert_stays(lambda: [(r.op, r.path) for r in network.requests if r.watch] == expected, 0.2)


def test_a_burst_of_changes_shares_its_lists(zk, network, make_agent):
    zk.put_instances("orders", 2000)
    agent = make_agent(network)
    network.requests.clear()
    for call in [
        zk.client.create_async(zk.path("orders", f"n{n}"), b"127.0.0.1:1") for n in range(300)
    ]:
        call.get()
    wait_for_value(lambda: counts(agent), {"orders": 2300})
    assert len(network.seen(LISTS)) < 100


@pytest.mark.parametrize("expire", [False, True])
def test_changes_during_a_cut_are_caught_up_with(zk, network, make_agent, expire):
    for id in "abcd":
        zk.put_instance("orders", id)
    agent = make_agent(network)
    with unseen(agent, network, expire):
        zk.delete_instance("orders", "a")
        zk.put_instance("orders", "b", status="OUT_OF_SERVICE")
        zk.delete_instance("orders", "c")
        zk.put_instance("orders", "c", status="OUT_OF_SERVICE")
        zk.put_instance("orders", "e")
        zk.put_instance("billing", "f")
    assert agent.ids("orders") == ["d", "e"]
    assert agent.ids("billing") == ["f"]

    zk.delete_instance("orders", "d")
    zk.put_instance("orders", "c")
    zk.put_instance("orders", "g")
    wait_for_value(lambda: agent.ids("orders"), ["c", "e", "g"])


@pytest.mark.parametrize("lost", [Op.GET_DATA, Op.GET_CHILDREN2])
def test_a_read_whose_reply_is_lost_is_made_again(zk, network, make_agent, lost):
    zk.put_instance("orders", "a")
    agent = make_agent(network)
    happened = network.drop_reply(lost, "/orders")
    zk.put_instance("orders", "b")
    wait_until(happened.is_set)
    wait_for_value(lambda: agent.ids("orders"), ["a", "b"])
    zk.put_instance("orders", "c")
    zk.delete_instance("orders", "b")
    wait_for_value(lambda: agent.ids("orders"), ["a", "c"])


@pytest.mark.parametrize("watch", ["all", "on-demand"])
def test_what_an_acl_hides_is_not_authorised_rather_than_empty(zk, admin, make_agent, watch):
    for name in ("open", "closed", "closed/nested", "members", "some"):
        zk.put_instance(name, "a")
    zk.put_instance("some", "b")
    for path in ("closed", "members/a", "some/b"):
        admin.set_acls(f"/services/{path}", ONLY_ADMIN)
    agent = make_agent(catalog={"watch": watch})

    assert agent.ids("open") == agent.ids("some") == ["a"]
    assert "not authorised" in unreadable(agent)["some/b"]
    for route in ("services/closed", "pick/closed", "services/members"):
        assert agent.get(f"/v1/{route}").expect(403).json["code"] == "not_authorised"
    assert counts(agent)["closed"] is None
    if watch == "all":
        agent.get("/v1/services/closed/nested").expect(403)
        admin.set_acls("/services/closed", OPEN_ACL_UNSAFE)
        wait_for_value(lambda: agent.get("/v1/pick/closed/nested").status, 200)
        assert agent.ids("closed") == ["a"]


def test_a_closed_root_needs_a_digest_that_stays_secret(zk, admin, network, make_agent, tmp_path):
    zk.put_instance("orders", "a")
    admin.set_acls("/services", ONLY_ADMIN)
    anonymous = make_agent(ready=False)
    wait_for_value(lambda: anonymous.get("/v1/services").status, 403)
    anonymous.get("/v1/services/orders").expect(403)
    anonymous.get("/readyz").expect(503)

    (tmp_path / "digest").write_text("admin:s3cret-word\n")
    settings = {"digest_file": str(tmp_path / "digest")}
    member = make_agent(network, zookeeper=settings, log={"level": "debug"})
    assert member.ids("orders") == ["a"]
    for name, expire in (("reconnected", False), ("expired", True)):
        with unseen(member, network, expire):
            admin.create(zk.path(name, "a"), b"127.0.0.1:1", ONLY_ADMIN, makepath=True)
        assert member.ids(name) == ["a"]

    shown = [member.get(route).text for route in ("/v1/status", "/metrics")]
    shown += [member.log, Path(f"/proc/{member.process.pid}/cmdline").read_text()]
    shown += [file.read_text(errors="replace") for file in member.state_dir.iterdir()]
    assert not any("s3cret-word" in text for text in shown)
