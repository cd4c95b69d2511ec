"""Changing what runs on the host, over /v1/local."""

import json
from signal import SIGKILL, SIGTERM, SIGUSR2

import pytest

from harness import Op, assert_stays, wait_for_value, wait_until
from harness.local import checked, entry, reach, registered_path, states, unchecked


def with_ttl(ttl, **fields):
    return unchecked(checks=[{"ttl": ttl}], **fields)


def attach(agent, service, key="k"):
    call = agent.send("PUT", f"/v1/local/{key}?attach=true", json=service)
    assert call.response.status == 200
    while call.next_event().data["state"] != "registered":
        pass
    return call


def test_a_host_sees_its_own_writes(zk, agent):
    for _ in range(5):
        service = agent.put("/v1/local/k?wait=20s", json=unchecked()).expect(200).json
        assert (service["registered"], service["source"], service["origin"]) == (True, "api", None)
        assert agent.ids("orders") == zk.ids("orders") == [service["id"]]
        assert agent.delete("/v1/local/k?wait=20s").expect(200).json["withdrawn"] is True
        assert agent.ids("orders") == zk.ids("orders") == []
    assert agent.get("/v1/local/k").expect(404).json["code"] == "unknown_service"


def test_what_was_acknowledged_survives_a_kill(zk, network, make_agent):
    network.cut()
    agent = make_agent(network, ready=False)
    for name in ("kept", "removed", "drained", "undrained"):
        agent.put(f"/v1/local/{name}", json=unchecked(name)).expect(202)
    agent.delete("/v1/local/removed").expect(200)
    agent.put("/v1/local/drained/drain?reason=new+disk").expect(202)
    agent.put("/v1/local/undrained/drain").expect(202)
    agent.delete("/v1/local/undrained/drain").expect(202)
    agent.kill()
    network.heal()
    agent.start()
    expected = {"kept": "registered", "drained": "drained", "undrained": "registered"}
    wait_for_value(lambda: states(agent), expected)
    assert entry(agent, "drained")["drain"]["reason"] == "new disk"
    assert zk.children("/services") == ["kept", "undrained"]


def test_a_repeated_put_writes_nothing_and_resets_no_check(zk, agent, backend):
    service = checked(backend.port, interval="1h")
    agent.put("/v1/local/orders?wait=20s", json=service).expect(200)
    (stored,) = (agent.state_dir / "local").iterdir()
    inode, probes = stored.stat().st_ino, len(backend.requests)
    with zk.assert_no_writes():
        agent.put("/v1/local/orders", json=service).expect(200)
    assert stored.stat().st_ino == inode

    watcher = zk.watch()
    changed = service | {"metadata": {"version": "2"}}
    agent.put("/v1/local/orders?wait=20s", json=changed).expect(200)
    assert agent.get("/v1/pick/orders").json["metadata"]["version"] == "2"
    assert [event.kind for event in watcher.events] == ["changed"]
    assert len(backend.requests) == probes


def test_a_service_that_returns_while_its_node_is_being_deleted_is_not_yet_registered(
    zk, network, make_agent
):
    agent = make_agent(network)
    agent.put("/v1/local/k?wait=20s", json=unchecked()).expect(200)
    network.black_hole()
    agent.delete("/v1/local/k?wait=50ms").expect(202)
    agent.put("/v1/local/k?wait=50ms", json=unchecked()).expect(202)
    network.heal()
    assert zk.client.exists(registered_path(agent, zk, "k"))


def test_a_new_port_replaces_the_node(zk, agent):
    agent.put("/v1/local/k?wait=20s", json=unchecked()).expect(200)
    id = agent.put("/v1/local/k?wait=20s", json=unchecked(port=8081)).expect(200).json["id"]
    assert agent.ids("orders") == [id]
    wait_for_value(lambda: zk.ids("orders"), [id])


def test_a_failed_write_changes_nothing(zk, agent):
    agent.put("/v1/local/k?wait=20s", json=unchecked()).expect(200)
    before = entry(agent, "k")
    folder = agent.state_dir / "local"
    aside = folder.rename(agent.folder / "aside")
    folder.touch()
    with zk.assert_no_writes():
        for reply in (
            agent.put("/v1/local/new", json=unchecked("new")),
            agent.put("/v1/local/k", json=unchecked(port=1)),
            agent.put("/v1/local/k/drain"),
            agent.delete("/v1/local/k"),
        ):
            assert reply.expect(507).json["code"] == "storage_failed"
        assert agent.get("/v1/local").json["services"] == [before]
        folder.unlink()
        aside.rename(folder)
        agent.restart(SIGKILL)
        wait_for_value(lambda: states(agent), {"k": "registered"})


def test_bad_requests_get_a_clear_answer_and_change_nothing(zk, make_agent):
    agent = make_agent(services=[unchecked()])
    registered_path(agent, zk)
    before = agent.get("/v1/local").json
    good = json.dumps(unchecked(port=1))
    command = json.dumps(unchecked(port=1, checks=[{"command": ["/bin/true"]}]))
    cases = [
        ("PUT", "k", "", 400, ""),
        ("PUT", "k", "{", 400, ""),
        ("PUT", "k", "[]", 400, ""),
        ("PUT", "k", '{"name": "orders"}', 400, "port"),
        ("PUT", "k", '{"name": "orders", "port": 70000}', 400, "port"),
        ("PUT", "k", '{"name": "../x", "port": 1}', 400, "name"),
        ("PUT", "k", '{"name": "a", "port": 1, "address": "a b"}', 400, "address"),
        ("PUT", "k", '{"name": "a", "port": 1, "key": "other"}', 400, "key"),
        ("PUT", "k", '{"name": "a", "port": 1, "metdata": {}}', 400, "metadata"),
        ("PUT", "k", command, 400, "command"),
        ("PUT", "a%0Ab", good, 400, "key"),
        ("PUT", "k?wait=soon", good, 400, "wait"),
        ("PUT", "k?wiat=1s", good, 400, "wiat"),
        ("PUT", "k?attach=maybe", good, 400, "attach"),
        ("PUT", "k?attach=true&wait=1s", good, 400, "attach"),
        ("PUT", "k", json.dumps(unchecked()), 409, "orders-8080"),
        ("PUT", "orders-8080", good, 409, "zkside.yaml"),
        ("PUT", "orders-8080?attach=true", good, 409, "zkside.yaml"),
        ("DELETE", "orders-8080", None, 409, "zkside.yaml"),
        ("DELETE", "k", None, 404, '"k"'),
        ("PUT", "k/drain", None, 404, '"k"'),
        ("DELETE", "k/drain", None, 404, '"k"'),
        ("PUT", "k/heartbeat", None, 404, "register"),
        ("PUT", "orders-8080/heartbeat", None, 409, "ttl"),
        ("PUT", "orders-8080/heartbeat?status=ok", None, 400, "pass"),
        ("PUT", "orders-8080/drain?reason=" + "x" * 513, None, 400, "512"),
        ("PUT", "orders-8080/drain?wait=1d", None, 400, "wait"),
    ]
    with zk.assert_no_writes():
        for method, path, body, status, word in cases:
            reply = agent.request(method, f"/v1/local/{path}", body=body)
            assert (reply.status, word in reply.json["detail"]) == (status, True), (path, reply)
        assert agent.put("/v1/local/k", body=good, unix=False).status in (401, 403)
        assert agent.put("/v1/local/orders-8080/drain", unix=False).status in (401, 403)
    assert agent.get("/v1/local").json == before
    assert not (agent.state_dir / "local").exists()


def test_a_checks_target_and_output_are_for_trusted_callers(make_agent, backend):
    backend.status, backend.body = 500, "stack trace"
    agent = make_agent(services=[checked(backend.port)])
    wait_until(lambda: entry(agent, "orders")["checks"][0]["failures"])
    public = agent.get("/v1/local").text
    assert "stack trace" not in public and "/health" not in public
    (check,) = agent.get("/v1/local/orders", unix=True).json["checks"]
    assert check["target"] == f"{backend.url}/health" and "stack trace" in check["output"]


def test_readers_can_wait_for_a_change(make_agent, backend):
    backend.status = 503
    agent = make_agent(services=[checked(backend.port)])
    wait_until(lambda: entry(agent, "orders")["withdrawn"])
    index = agent.get("/v1/local").json["index"]
    assert agent.get("/v1/local/orders?wait=50ms").expect(200).json["registered"] is False
    listing = agent.send("GET", f"/v1/local?index={index}&wait=20s")
    one = agent.send("GET", "/v1/local/orders?wait=20s")
    assert_stays(lambda: not listing.answered and not one.answered, 0.6)
    backend.status = 200
    assert listing.reply().json["index"] != index
    assert one.reply().json["registered"] is True


def test_a_long_list_is_whole_and_sorted_also_for_a_reader_that_waits(make_agent):
    agent = make_agent(services=[unchecked(port=port) for port in range(130, 100, -1)])
    keys = [f"orders-{port}" for port in range(101, 131)]
    wait_for_value(lambda: list(states(agent).items()), [(key, "registered") for key in keys])
    index = agent.get("/v1/local").json["index"]
    waiting = agent.send("GET", f"/v1/local?index={index}&wait=1m")
    assert_stays(lambda: not waiting.answered, 0.2)
    agent.stop(SIGUSR2)
    assert [service["key"] for service in waiting.reply().expect(200).json["services"]] == keys


def test_the_list_can_be_narrowed_to_a_key_or_a_name(make_agent):
    services = [unchecked(port=1), unchecked(port=2), unchecked(name="billing", port=3)]
    agent = make_agent(services=services)

    def keys(word):
        listed = agent.get(f"/v1/local?service={word}").expect(200).json["services"]
        return [service["key"] for service in listed]

    assert keys("orders") == ["orders-1", "orders-2"]
    assert keys("orders-2") == ["orders-2"]
    assert keys("order") == []

    agent.put("/v1/local/orders?wait=20s", json=unchecked(port=4)).expect(200)
    assert keys("orders") == ["orders", "orders-1", "orders-2"]
    agent.put("/v1/local/orders?wait=20s", json=unchecked(name="billing", port=4)).expect(200)
    agent.put("/v1/local/z?wait=20s", json=unchecked(port=5)).expect(200)
    assert keys("billing") == ["billing-3", "orders"]
    assert keys("orders") == ["orders", "orders-1", "orders-2", "z"]
    agent.put("/v1/local/z?wait=20s", json=unchecked(name="mail", port=5)).expect(200)
    agent.delete("/v1/local/orders?wait=20s").expect(200)
    assert keys("orders") == ["orders-1", "orders-2"]
    assert keys("billing") == ["billing-3"]


def test_heartbeats_keep_a_service_registered(zk, agent):
    agent.put("/v1/local/k?wait=20s", json=with_ttl("1500ms")).expect(200)
    with zk.assert_no_writes():
        assert_stays(lambda: agent.put("/v1/local/k/heartbeat").json["registered"], 2)
    reach(agent, "failing", "k")
    wait_for_value(lambda: zk.ids("orders"), [])


def test_a_failing_heartbeat_withdraws_at_once(zk, agent):
    agent.put("/v1/local/k?wait=20s", json=with_ttl("1h")).expect(200)
    service = agent.put("/v1/local/k/heartbeat?status=fail&note=no+database").expect(200).json
    assert service["state"] == "failing" and "no database" in json.dumps(service["checks"])
    assert agent.ids("orders") == []
    agent.put("/v1/local/k/heartbeat").expect(200)
    registered_path(agent, zk, "k")


def test_a_service_that_keeps_failing_is_dropped_for_good(make_agent):
    agent = make_agent(services=[with_ttl("100ms", name="filed", key="filed")])
    agent.put("/v1/local/k", json=with_ttl("100ms", deregister_after="200ms"))
    agent.put("/v1/local/patient", json=with_ttl("100ms", name="patient"))
    wait_until(lambda: "k" not in states(agent))
    assert agent.put("/v1/local/k/heartbeat").expect(404).json["code"] == "unknown_service"
    agent.restart(SIGKILL)
    assert sorted(states(agent)) == ["filed", "patient"]


@pytest.mark.parametrize("number", [SIGKILL, SIGTERM])
def test_a_restart_grants_one_fresh_ttl(zk, agent, number):
    agent.put("/v1/local/k?wait=20s", json=with_ttl("2s")).expect(200)
    agent.restart(number)
    registered_path(agent, zk, "k")
    reach(agent, "failing", "k")


def test_undrain_needs_a_fresh_pass(zk, make_agent, backend):
    agent = make_agent(services=[checked(backend.port, interval="1h")])
    registered_path(agent, zk, "orders")
    service = agent.put("/v1/local/orders/drain?reason=deploy&wait=20s").expect(200).json
    assert (service["withdrawn"], service["reason"]) == (True, "drained: deploy")
    assert zk.ids("orders") == agent.ids("orders") == []
    agent.post("/v1/reload").expect(200)
    assert agent.put("/v1/local/orders/drain").expect(200).json["drain"] == service["drain"]

    backend.status = 503
    service = agent.delete("/v1/local/orders/drain?wait=300ms").expect(202).json
    assert (service["state"], service["drain"], zk.ids("orders")) == ("starting", None, [])
    backend.status = 200
    agent.delete("/v1/local/orders/drain?wait=20s").expect(200)
    assert zk.ids("orders") == [service["id"]]


def test_a_withdrawn_node_stays_withdrawn_while_it_is_being_read(network, make_agent):
    agent = make_agent(network)
    agent.put("/v1/local/k?wait=20s", json=unchecked()).expect(200)
    watching = network.hold_replies(Op.EXISTS, f"/services/orders/{entry(agent, 'k')['id']}")
    agent.put("/v1/local/k/drain?wait=20s").expect(200)
    wait_until(watching.is_set)
    agent.delete("/v1/local/k").expect(200)
    network.heal()


def test_a_drain_outlives_its_service(zk, agent):
    agent.put("/v1/local/k?wait=20s", json=unchecked()).expect(200)
    drain = agent.put("/v1/local/k/drain?wait=20s").expect(200).json["drain"]
    agent.delete("/v1/local/k").expect(200)
    assert agent.get("/v1/local").json["unused_drains"] == [drain | {"name": "orders"}]
    assert agent.put("/v1/local/k", json=unchecked()).expect(202).json["state"] == "drained"
    agent.delete("/v1/local/k?wait=20s").expect(200)
    agent.delete("/v1/local/k/drain").expect(200)
    assert agent.get("/v1/local").json["unused_drains"] == []
    agent.put("/v1/local/k?wait=20s", json=unchecked()).expect(200)


def test_an_attached_service_goes_with_its_connection(zk, agent):
    with attach(agent, unchecked()):
        assert entry(agent, "k")["source"] == "attached" and zk.ids("orders")
        agent.put("/v1/local/k?attach=true", json=unchecked()).expect(409)
        agent.put("/v1/local/k", json=unchecked()).expect(409)
    wait_for_value(lambda: zk.ids("orders"), [])
    assert states(agent) == {}


def test_deregistering_an_attached_service_ends_its_stream(zk, agent):
    with attach(agent, unchecked()) as call:
        agent.delete("/v1/local/k?wait=20s").expect(200)
        with attach(agent, unchecked()):
            assert [event.name for event in iter(call.next_event, None)][-1] == "removed"
            assert states(agent) == {"k": "registered"}


@pytest.mark.parametrize("number", [SIGKILL, SIGUSR2])
def test_an_attached_service_rides_through_a_restart(zk, agent, backend, number):
    service = checked(backend.port)
    with attach(agent, service, "orders"), zk.assert_no_writes():
        agent.restart(number)
        reach(agent, "detached", "orders")
        again = attach(agent, service, "orders")
    again.close()


def test_an_attached_service_is_not_made_again_without_its_caller(zk, agent):
    with attach(agent, unchecked()) as call:
        agent.restart(SIGTERM)
        assert "removed" not in [event.name for event in iter(call.next_event, None)]
    wait_until(lambda: entry(agent, "k")["withdrawn"])
    assert_stays(lambda: states(agent) == {"k": "detached"} and not zk.ids("orders"), 0.3)
    attach(agent, unchecked()).close()


def test_an_attached_service_goes_if_its_caller_died_while_the_agent_was_down(zk, agent):
    with attach(agent, unchecked()):
        agent.kill()
    agent.start()
    wait_for_value(lambda: states(agent), {})
    wait_for_value(lambda: zk.ids("orders"), [])


@pytest.mark.large
def test_a_host_holds_2000_services_and_refuses_the_next(zk, network, make_agent):
    services = [unchecked(f"team/s{n % 1000}", 1000 + n) for n in range(1999)]
    agent = make_agent(network, services=services)
    agent.put("/v1/local/last?wait=60s", json=unchecked(), timeout=70).expect(200)
    problem = agent.put("/v1/local/more", json=unchecked(port=1)).expect(429).json
    assert problem["code"] == "limit_reached" and "2000" in problem["detail"]
    agent.put("/v1/local/last", json=unchecked(metadata={"still": "allowed"}))
    wait_until(lambda: set(states(agent).values()) == {"registered"}, 60, interval=0.5)
    assert len(network.requests) < 2000 * 12

    agent.configure(services=[*services, unchecked(port=1)])
    assert "2000" in agent.post("/v1/reload").expect(422).json["detail"]
    agent.stop()
    wait_for_value(lambda: zk.children("/services"), [])
