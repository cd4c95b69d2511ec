"""Services from the configuration become nodes, and those nodes heal."""

import json
import time
import uuid
from signal import SIGUSR2

import pytest
from kazoo.exceptions import NoAuthError
from kazoo.security import OPEN_ACL_UNSAFE, make_acl

from harness import Op, assert_stays, spring_instance, wait_for_value, wait_until
from harness.cache import REPOSITORY
from harness.healing import HEALING_SECONDS, written_at
from harness.local import checked, entry, owner_of, reach, registered_path, states, unchecked
from harness.network import NO_NODE
from harness.wire import CREATES, WRITES


def test_the_node_is_ephemeral_and_holds_what_spring_writes(zk, make_agent):
    agent = make_agent(zone="eu-1a", services=[unchecked(metadata={"version": "1.10"})])
    data, stat = zk.client.get(registered_path(agent, zk))
    (id,) = zk.ids("orders")
    found = json.loads(data)
    expected = spring_instance("orders", id, metadata={"version": "1.10", "zone": "eu-1a"})
    assert found == json.loads(expected) | {"registrationTimeUTC": found["registrationTimeUTC"]}
    assert abs(found["registrationTimeUTC"] - stat.ctime) < 20_000
    assert stat.ephemeralOwner != 0
    assert str(uuid.UUID(id)) == id
    assert agent.ids("orders") == [id]


def test_a_services_own_zone_beats_the_hosts(zk, make_agent):
    agent = make_agent(zone="eu-1a", services=[unchecked(metadata={"zone": "eu-1b"})])
    assert reach(agent, "registered")["metadata"]["zone"] == "eu-1b"


def test_parents_are_containers_under_a_custom_root(zk, make_agent):
    agent = make_agent(zookeeper={"root": "/a/b"}, services=[unchecked("team/orders", key="k")])
    id = reach(agent, "registered", "k")["id"]
    assert zk.children("/a/b/team/orders") == [id]
    agent.stop()
    wait_for_value(lambda: zk.children("/"), [])


def test_a_parent_that_is_reaped_under_a_create_is_no_refusal(network, make_agent):
    reaped = [network.refuse_next(CREATES, "/services/orders/", NO_NODE) for _ in range(3)]
    history = reach(make_agent(network, services=[unchecked()]), "registered")["history"]
    assert all(each.is_set() for each in reaped)
    assert "refused" not in [change["state"] for change in history]


def test_the_node_follows_the_checks(zk, make_agent, backend):
    backend.status = 503
    agent = make_agent(services=[checked(backend.port)])
    wait_until(lambda: "503" in entry(agent, "orders")["reason"])
    assert zk.ids("orders") == []
    backend.status = 200
    registered_path(agent, zk, "orders")
    backend.stop()
    reach(agent, "failing", "orders")
    assert agent.ids("orders") == []
    wait_for_value(lambda: zk.ids("orders"), [])
    backend.start()
    history = [change["state"] for change in reach(agent, "registered", "orders")["history"]]
    wanted = ["starting", "registered", "failing", "registered"]
    assert [state for state in history if state in wanted] == wanted


def test_nothing_is_sent_or_saved_at_rest(zk, network, make_agent, backend):
    agent = make_agent(network, services=[checked(backend.port)])
    registered_path(agent, zk, "orders")
    probes = len(backend.requests)
    wait_until(lambda: len(backend.requests) > probes + 5)
    network.requests.clear()

    def saved():
        return {file: file.stat().st_mtime_ns for file in agent.state_dir.glob("session*")}

    before = saved()
    wait_until(lambda: len(backend.requests) > probes + 15)
    # The catalog reads a node again now and then, with no watch, to find lost watches.
    assert [r for r in network.requests if r.op != Op.GET_DATA or r.watch] == []
    assert saved() == before


def test_with_no_services_only_the_catalog_connects(network, make_agent):
    agent = make_agent(network)
    assert_stays(lambda: len(network.sessions) == 1, 0.3)
    agent.put("/v1/local/k?wait=20s", json=unchecked()).expect(200)
    assert len(network.sessions) == 2


def test_read_only_writes_nothing_and_says_so(network, make_agent):
    agent = make_agent(network, args=["--read-only"], services=[unchecked()])
    assert "read_only" in reach(agent, "read_only")["reason"]
    for reply in (
        agent.put("/v1/local/k", json=unchecked(port=1)),
        agent.put("/v1/local/k?attach=true", json=unchecked(port=1)),
        agent.put("/v1/local/orders-8080/drain"),
    ):
        assert reply.expect(403).json["code"] == "read_only"
    agent.stop()
    assert len(network.sessions) == 1
    assert network.seen(WRITES) == []


def test_with_zookeeper_on_loopback_it_asks_for_an_address(zk, make_agent):
    own = unchecked("billing", address="127.0.0.1", key="own")
    agent = make_agent(address=None, services=[unchecked(), own])
    agent.wait_for_log("on loopback.*set `address`")
    service = reach(agent, "no_address")
    assert (service["id"], service["host"]) == (None, None)
    registered_path(agent, zk, "own")
    assert zk.ids("orders") == []


@pytest.mark.parametrize("fault", ["deleted", "overwritten", "parent deleted", "expired"])
def test_the_node_heals(zk, network, make_agent, fault):
    agent = make_agent(network, services=[unchecked()])
    path = registered_path(agent, zk)
    before, stat = zk.client.get(path)
    if fault == "deleted":
        zk.client.delete(path)
    elif fault == "overwritten":
        zk.client.set(path, b"rubbish")
    elif fault == "parent deleted":
        removal = zk.client.transaction()
        for each in (path, "/services/orders", "/services"):
            removal.delete(each)
        assert removal.commit() == [True] * 3
    else:
        network.expire(stat.ephemeralOwner)

    broken_at = time.time()
    wait_until(lambda: (now := zk.client.exists(path)) and now.mzxid > stat.mzxid)
    wait_until(lambda: zk.client.get(path)[0] != b"rubbish")
    assert written_at(zk, path) < max(broken_at, network.connected_at) + HEALING_SECONDS
    after = json.loads(zk.client.get(path)[0])
    assert after | {"registrationTimeUTC": 0} == json.loads(before) | {"registrationTimeUTC": 0}
    assert (owner_of(zk, path) == stat.ephemeralOwner) == (fault != "expired")
    reach(agent, "registered")
    agent.wait_for_log("repairing")


def test_a_node_heals_however_often_it_is_deleted(zk, make_agent):
    path = registered_path(make_agent(services=[unchecked()]), zk)
    for _ in range(8):  # Enough to reach the longest pause between repairs.
        zk.client.delete(path)
        deleted_at = time.time()
        assert written_at(zk, path) < deleted_at + HEALING_SECONDS


def test_a_lost_reply_to_a_create_leaves_one_node_that_is_ours(zk, network, make_agent):
    zk.client.ensure_path("/services/orders")
    lost = network.drop_reply(CREATES, "/services/orders/")
    watcher = zk.watch()
    agent = make_agent(network, services=[unchecked()])
    path = registered_path(agent, zk)
    assert lost.is_set()
    assert entry(agent)["history"][-1]["at"] / 1000 < network.connected_at + HEALING_SECONDS
    assert watcher.events == [("created", path)]


def test_a_create_whose_reply_was_lost_is_undone_if_the_service_has_gone(zk, network, make_agent):
    zk.client.ensure_path("/services/orders")
    agent = make_agent(network)
    lost = network.drop_reply(CREATES, "/services/orders/", then_cut=True)
    agent.put("/v1/local/k", json=unchecked()).expect(202)
    wait_until(lost.is_set)
    assert agent.delete("/v1/local/k").expect(202).json["withdrawn"] is False
    assert len(zk.ids("orders")) == 1
    network.heal()
    wait_for_value(lambda: zk.ids("orders"), [])


def test_a_short_cut_causes_no_write(zk, network, make_agent):
    agent = make_agent(network, services=[unchecked()])
    registered_path(agent, zk)
    network.cut()
    assert reach(agent, "disconnected")["withdrawn"] is False
    network.requests.clear()
    network.heal()
    reach(agent, "registered")
    assert network.seen(WRITES) == []


@pytest.mark.parametrize("expire", [False, True])
def test_what_changed_during_a_cut_is_what_zookeeper_gets(zk, network, make_agent, expire):
    agent = make_agent(network)
    for name in ("updated", "removed", "drained"):
        agent.put(f"/v1/local/{name}?wait=20s", json=unchecked(name)).expect(200)
    network.cut()
    reach(agent, "disconnected", "updated")
    for version in "12":
        changed = unchecked("updated", metadata={"version": version})
        agent.put("/v1/local/updated", json=changed).expect(202)
    agent.delete("/v1/local/removed").expect(202)
    agent.put("/v1/local/drained/drain?wait=100ms").expect(202)
    agent.put("/v1/local/brief", json=unchecked("brief")).expect(202)
    agent.delete("/v1/local/brief").expect(200)
    assert agent.ids("removed") == agent.ids("drained") == []
    if expire:
        network.expire()

    watcher = zk.watch()
    network.heal()
    path = registered_path(agent, zk, "updated")
    wait_for_value(lambda: zk.ids("removed") + zk.ids("drained"), [])
    assert json.loads(zk.client.get(path)[0])["payload"]["metadata"]["version"] == "2"
    writes = [event for event in watcher.events if event.kind != "deleted" and "-" in event.path]
    assert writes == [("created" if expire else "changed", path)]


def test_two_agents_with_one_endpoint_report_a_conflict_and_do_not_fight(zk, make_agent):
    first = make_agent(services=[unchecked()])
    path = registered_path(first, zk)
    with zk.assert_no_writes():
        second = make_agent(services=[unchecked()])
        assert f"0x{owner_of(zk, path):x}" in reach(second, "conflict")["reason"]
        second.put("/v1/local/orders-8080/drain?wait=20s").expect(409)
        wait_for_value(lambda: second.ids("orders"), zk.ids("orders"))
        second.delete("/v1/local/orders-8080/drain").expect(202)
        reach(second, "conflict")
    first.stop()
    reach(second, "registered")


def test_a_persistent_node_in_the_way_is_never_touched(zk, make_agent):
    agent = make_agent(services=[unchecked()])
    path = registered_path(agent, zk)
    swap = zk.client.transaction()
    swap.delete(path)
    swap.create(path, b"127.0.0.1:8080")
    swap.commit()
    assert "persistent" in reach(agent, "conflict")["reason"]
    agent.stop()
    assert zk.client.get(path)[0] == b"127.0.0.1:8080"


def test_a_removal_that_waited_out_a_cut_spares_a_node_that_replaced_ours(zk, network, make_agent):
    """Both have version 0, so only the owner tells them apart."""
    agent = make_agent(network, services=[unchecked()])
    path = registered_path(agent, zk)
    network.cut()
    reach(agent, "disconnected")
    agent.put("/v1/local/orders-8080/drain").expect(202)
    zk.client.delete(path)
    zk.client.create(path, b"127.0.0.1:8080", ephemeral=True, makepath=True)
    with zk.assert_no_writes():
        network.heal()
        agent.put("/v1/local/orders-8080/drain?wait=20s").expect(409)


def test_a_name_is_not_taken_for_clear_when_the_server_sheds_the_question(zk, network, make_agent):
    zk.put_instance("a")
    agent = make_agent(network)
    refusals = [network.refuse_next(Op.GET_CHILDREN2, "/services/a") for _ in ("a/b", "a")]
    with zk.assert_no_writes():
        agent.put("/v1/local/k", json=unchecked("a/b")).expect(202)
        reach(agent, "name_clash", "k")
    assert all(refusal.is_set() for refusal in refusals)


def test_the_search_for_a_revived_node_is_repeated_if_the_server_sheds_it(zk, network, make_agent):
    agent = make_agent(network)
    agent.put("/v1/local/k?wait=20s", json=unchecked()).expect(200)
    path = registered_path(agent, zk, "k")
    agent.delete("/v1/local/k?wait=20s").expect(200)
    network.refuse_next(Op.EXISTS, path)
    network.disconnect()
    wait_for_value(lambda: len(network.seen(Op.EXISTS, path)), 2)


@pytest.mark.parametrize("id", [None, "127.0.0.1:20880"])
@pytest.mark.parametrize("theirs, ours", [("a", "a/b/c"), ("a/b", "a")])
def test_a_name_that_nests_with_another_waits_for_it_to_go(zk, make_agent, theirs, ours, id):
    id = zk.put_instance(theirs, id)
    with zk.assert_no_writes():
        agent = make_agent(services=[unchecked(ours, key="k")])
        assert f'"{theirs}"' in reach(agent, "name_clash", "k")["reason"]
    zk.client.delete(f"/services/{theirs}", recursive=True)
    registered_path(agent, zk, "k")


def test_of_two_local_names_that_nest_only_one_is_registered(zk, network, make_agent):
    network.cut()
    agent = make_agent(network, ready=False, services=[unchecked("a", key="outer")])
    agent.put("/v1/local/inner", json=unchecked("a/b")).expect(202)
    network.heal()
    wait_for_value(lambda: sorted(states(agent).values()), ["name_clash", "registered"])
    assert len(zk.ids("a")) == 1


def test_a_node_that_is_no_instance_does_not_keep_its_neighbour_out(zk, make_agent):
    zk.put("/services/orders/rubbish", b"")
    zk.put_instance("team/billing")
    agent = make_agent(services=[unchecked(), unchecked("team/orders", key="k")])
    wait_for_value(lambda: set(states(agent).values()), {"registered"})


def put_dubbo_instance(zk):
    path = zk.path("orders", "127.0.0.1:20880")
    zk.put(path, (REPOSITORY / "test/payloads/dubbo3-java.json").read_bytes())
    return path


@pytest.mark.parametrize("watch", ["all", "on-demand"])
def test_no_node_is_made_beside_dubbos(zk, make_agent, watch):
    dubbos = put_dubbo_instance(zk)
    with zk.assert_no_writes():
        agent = make_agent(catalog={"watch": watch}, services=[unchecked()])
        reason = reach(agent, "name_clash")["reason"]
    assert "Dubbo" in reason and "127.0.0.1:20880" in reason
    zk.client.delete(dubbos)
    registered_path(agent, zk)


@pytest.mark.parametrize("watch", ["all", "on-demand"])
def test_the_node_gives_way_to_dubbos_that_comes_later(zk, make_agent, watch):
    agent = make_agent(catalog={"watch": watch}, services=[unchecked()])
    registered_path(agent, zk)
    dubbos = put_dubbo_instance(zk)
    wait_for_value(lambda: zk.ids("orders"), ["127.0.0.1:20880"])
    assert "Dubbo" in reach(agent, "name_clash")["reason"]
    zk.client.delete(dubbos)
    registered_path(agent, zk)


def test_no_node_is_made_among_instances_of_another_payload_class(zk, make_agent):
    node = json.loads(spring_instance("orders", "x", port=1))
    node["payload"] = {"@class": "com.example.Details"}
    zk.put(zk.path("orders", str(uuid.uuid4())), json.dumps(node).encode())
    with zk.assert_no_writes():
        agent = make_agent(services=[unchecked()])
        assert "payload class" in reach(agent, "name_clash")["reason"]
    zk.put_instance("orders")  # Beside one of Spring's, the other node is the stray one.
    registered_path(agent, zk)


@pytest.mark.parametrize("fault", ["deleted", "changed"])
def test_the_node_heals_when_the_server_drops_its_watch(zk, make_agent, fault):
    """A server uses a watch up, and sends no event, if its owner may not read the node."""
    agent = make_agent(services=[unchecked()])
    path = registered_path(agent, zk)
    data = zk.client.get(path)[0]
    zk.client.set_acls(path, [make_acl("world", "anyone", write=True, admin=True)])
    if fault == "deleted":
        zk.client.delete(path)
    else:
        zk.client.set(path, data.replace(b"8080", b"8081"))
        zk.client.set_acls(path, OPEN_ACL_UNSAFE)
    wait_for_value(lambda: [each["port"] for each in zk.instances("orders").values()], [8080])


@pytest.mark.parametrize("data", [b"", b"127.0.0.1:1"], ids=["no instance", "an instance"])
def test_a_conflict_ends_when_the_server_drops_the_watch(zk, make_agent, data):
    agent = make_agent(services=[unchecked()])
    path = registered_path(agent, zk)
    agent.stop()
    zk.put(path, data)
    reach(agent.start(), "conflict")
    zk.client.set_acls(path, [make_acl("world", "anyone", admin=True)])
    zk.client.delete(path)
    registered_path(agent, zk)


def test_a_refusal_by_an_acl_is_reported_and_retried(zk, make_agent):
    zk.client.ensure_path("/services/orders")
    zk.client.set_acls("/services/orders", [make_acl("world", "anyone", read=True, admin=True)])
    agent = make_agent(services=[unchecked()])
    assert "not authorised" in reach(agent, "refused")["reason"]
    zk.client.set_acls("/services/orders", OPEN_ACL_UNSAFE)
    registered_path(agent, zk)

    zk.client.set_acls("/services/orders", [make_acl("world", "anyone", read=True, admin=True)])
    agent.put("/v1/local/orders-8080/drain?wait=100ms").expect(202)
    wait_until(lambda: "not authorised" in entry(agent)["reason"])
    zk.client.set_acls("/services/orders", OPEN_ACL_UNSAFE)
    agent.put("/v1/local/orders-8080/drain?wait=20s").expect(200)


def test_a_missing_chroot_is_named(zk, make_agent):
    agent = make_agent(zk.connect + "/inner", ready=False, services=[unchecked()])
    wait_until(lambda: f"chroot {zk.chroot}/inner does not exist" in entry(agent)["reason"])
    zk.client.create("/inner")
    reach(agent, "registered")


def test_with_a_digest_others_may_read_but_not_change_the_node(zk, make_agent, backend):
    agent = make_agent(start=False, zookeeper={"digest_file": "digest"}, log={"level": "debug"})
    (agent.folder / "digest").write_text("zkside:digest-secret\n")
    agent.start()
    service = checked(
        backend.port,
        http=f"http://user:url-secret@{backend.address}/health",
        headers={"X-Key": "header-secret"},
    )
    shown = agent.put("/v1/local/orders?wait=20s", json=service).expect(200).text
    path = registered_path(agent, zk, "orders")

    with pytest.raises(NoAuthError):
        zk.client.set(path, b"")
    zk.put_instance("orders")
    zk.put_instance("billing")
    zk.client.delete(path)
    wait_until(lambda: owner_of(zk, path))

    shown += zk.client.get(path)[0].decode()
    for route in ("/v1/local", "/v1/status", "/v1/explain/orders"):
        shown += agent.get(route, unix=True).text
    agent.kill()
    shown += "".join(file.read_text() for file in agent.state_dir.glob("session*"))
    assert "-secret" not in shown + agent.log


def test_a_state_folder_that_cannot_be_written_does_not_stop_registration(zk, make_agent):
    agent = make_agent(start=False, services=[unchecked()])
    (agent.state_dir / "session" / "in-the-way").mkdir(parents=True)
    registered_path(agent.start(), zk)
    agent.wait_for_log("cannot save")


def test_the_session_is_on_disk_before_a_node_is_made_with_it(zk, network, make_agent):
    zk.client.ensure_path("/services/orders")
    agent = make_agent(network, start=False, services=[unchecked()])
    saved = []
    zk.client.get_children(
        "/services/orders", lambda _: saved.append((agent.state_dir / "session").read_text())
    )
    path = registered_path(agent.start(), zk)
    (text,) = wait_until(lambda: saved)
    assert str(owner_of(zk, path)) in text and path.rpartition("/")[2] in text
    assert (agent.state_dir / "session").stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize("taken", [False, True])
def test_a_new_node_waits_only_for_the_check_of_its_name(zk, network, make_agent, taken):
    agent = make_agent(network, services=[unchecked("first")])
    session = owner_of(zk, registered_path(agent, zk, "first-8080"))
    zk.client.ensure_path("/services/orders")

    def asked():
        return [r.op for r in network.seen(set(Op), "/services/orders") if r.session == session]

    wait_until(lambda: network.seen(Op.GET_CHILDREN2, "/services/orders"))
    network.hold_replies(Op.GET_CHILDREN2, "/services/orders")
    path = zk.path("orders", agent.put("/v1/local/k", json=unchecked()).expect(202).json["id"])
    wait_for_value(asked, [Op.GET_CHILDREN2])
    if taken:
        zk.client.create(path, b"another's", ephemeral=True)
    network.heal()
    if taken:
        reach(agent, "conflict", "k")
        assert zk.client.get(path)[0] == b"another's"
        zk.client.delete(path)
    reach(agent, "registered", "k")
    assert asked()[1] in CREATES


def test_a_service_is_registered_and_seen_with_an_on_demand_catalog(zk, make_agent):
    agent = make_agent(catalog={"watch": "on-demand"}, services=[unchecked()])
    assert agent.ids("billing") == []
    assert [reach(agent, "registered")["id"]] == agent.ids("orders")


@pytest.mark.large
def test_a_server_restored_from_an_older_copy_gets_the_present_state(make_zookeeper, make_agent):
    server = make_zookeeper()
    agent = make_agent(server, zookeeper={"session_timeout": "2s"})
    for name in ("updated", "drained", "removed", "forgotten"):
        agent.put(f"/v1/local/{name}?wait=20s", json=unchecked(name)).expect(200)
    copy = server.copy_data()
    agent.delete("/v1/local/forgotten?wait=20s").expect(200)
    agent.restart(SIGUSR2)
    agent.delete("/v1/local/removed?wait=20s").expect(200)
    agent.put("/v1/local/updated?wait=20s", json=unchecked("updated", secure=True)).expect(200)
    agent.put("/v1/local/drained/drain?wait=20s").expect(200)
    agent.put("/v1/local/added?wait=20s", json=unchecked("added")).expect(200)
    server.kill()
    server.restore_data(copy)
    tree = server.start().tree()

    def secure_ports():
        names = ("updated", "drained", "added", "removed", "forgotten")
        return [[each["sslPort"] for each in tree.instances(name).values()] for name in names]

    wait_for_value(secure_ports, [[8080], [], [None], [], []])
