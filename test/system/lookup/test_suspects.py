"""Probes of held and reported instances, when there are many or they get no answer at all."""

import contextlib
import http.client
import json
import resource
import socket

import pytest

from harness.dns_client import DnsClient
from harness import assert_stays, free_port, wait_for_value, wait_until
from harness.catalog import status, unseen


@pytest.fixture
def silent_port():
    """A port whose queue is full, so that connecting neither succeeds nor is refused."""
    with socket.create_server(("127.0.0.1", 0), backlog=0) as listener:
        with socket.create_connection(listener.getsockname()):
            yield listener.getsockname()[1]


def miss_a_deploy(zk, network, agent, port, *names):
    """Leaves each service with one new instance, and its old ones held."""
    with unseen(agent, network):
        for name in names:
            removal = zk.client.transaction()
            for id in zk.ids(name):
                removal.delete(zk.path(name, id))
            removal.commit()
            zk.put_instance(name, "new", port=port)


@pytest.mark.parametrize("interface", ["list", "pick", "events?service=orders", "events", "dns"])
def test_the_first_caller_after_a_missed_deploy_is_not_sent_to_a_silent_host(
    zk, network, make_agent, backend, silent_port, interface
):
    zk.put_instances("orders", 30, port=silent_port)
    client = DnsClient()
    agent = make_agent(network, dns=client.settings)
    miss_a_deploy(zk, network, agent, backend.port, "orders")
    if interface == "list":
        assert agent.ids("orders") == ["new"]
    elif interface == "pick":
        assert [agent.get("/v1/pick/orders").json["id"] for _ in range(3)] == ["new"] * 3
    elif interface.startswith("events"):
        with agent.send("GET", f"/v1/{interface}") as stream:
            assert [instance["id"] for instance in stream.next_event().data["instances"]] == ["new"]
            assert stream.next_event().name == "synced"
    else:
        assert [srv.split()[2] for srv in client.records("orders", "SRV")] == [str(backend.port)]
    assert status(agent)["catalog"]["held"] == 30


def test_more_dead_instances_than_can_be_probed_at_once_get_no_traffic(
    zk, network, make_agent, backend
):
    zk.put_instances("orders", 400, port=free_port())
    agent = make_agent(network)
    miss_a_deploy(zk, network, agent, backend.port, "orders")
    assert agent.ids("orders") == ["new"]


def test_a_held_instance_that_was_slow_to_answer_is_taken_back(
    zk, network, make_agent, resolver, backend
):
    old = zk.put_instances("orders", 3, address="slow.test", port=backend.port)
    resolver.hang("slow.test")
    agent = make_agent(network)
    miss_a_deploy(zk, network, agent, backend.port, "orders")
    assert agent.ids("orders") == ["new"]
    resolver.set("slow.test", "127.0.0.1")
    wait_for_value(lambda: agent.ids("orders"), sorted([*old, "new"]))


def test_stopping_answers_a_stream_that_waits_for_first_probes(
    zk, network, make_agent, backend, silent_port
):
    zk.put_instances("orders", 3, port=silent_port)
    agent = make_agent(network)
    miss_a_deploy(zk, network, agent, backend.port, "orders")
    with agent.send("GET", "/v1/events?service=orders") as stream:
        wait_until(lambda: status(agent)["api"]["waiting"])
        agent.stop()
        # On a slow machine the probes' 100 ms are over first.
        assert stream.response.status in (503, 200)


def test_endless_false_reports_do_not_keep_a_recovered_instance_out(zk, make_agent, make_backend):
    with socket.create_server(("127.0.0.1", 0), backlog=4096) as listener:
        alive = f"127.0.0.1:{listener.getsockname()[1]}"
        zk.put_instances("busy", 200, port=listener.getsockname()[1])
        recovering = make_backend()
        recovering.stop()
        zk.put_instance("orders", "a", port=recovering.port)
        agent = make_agent()

        def avoided_after_another_report():
            agent.get(f"/v1/services/busy?failed={alive}").expect(200)
            return status(agent)["catalog"]["avoided"]

        avoided_after_another_report()
        agent.get("/v1/services/orders?failed=a").expect(200)
        wait_for_value(avoided_after_another_report, 1)
        recovering.start()
        wait_for_value(avoided_after_another_report, 0, timeout=15)


def test_a_probe_that_lacks_a_descriptor_avoids_nobody(zk, agent, backend):
    zk.put_instance("orders", "a", port=backend.port)
    zk.put_instance("orders", "b", port=free_port())
    wait_for_value(lambda: agent.ids("orders"), ["a", "b"])
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", agent.port)) as caller:

        def listed(query=""):
            caller.request("GET", f"/v1/services/orders?order=id{query}")
            return [instance["id"] for instance in json.load(caller.getresponse())["instances"]]

        listed()
        limits = resource.prlimit(agent.process.pid, resource.RLIMIT_NOFILE)
        resource.prlimit(agent.process.pid, resource.RLIMIT_NOFILE, (3, limits[1]))
        try:
            listed("&failed=a")
            assert_stays(lambda: listed() == ["a", "b"], 0.6)
            listed("&failed=b")
        finally:
            resource.prlimit(agent.process.pid, resource.RLIMIT_NOFILE, limits)
        wait_for_value(listed, ["a"])


def test_a_report_names_the_instance_that_is_there_and_none_that_is_only_excluded(
    zk, agent, backend
):
    dead = [free_port(), free_port()]
    zk.put_instance("orders", "alive", port=backend.port)
    zk.put_instance("orders", "excluded", port=dead[0])
    path = f"/v1/pick/orders?exclude=excluded&failed=127.0.0.1:{dead[1]}"
    wait_for_value(lambda: agent.ids("orders"), ["alive", "excluded"])
    agent.get(path).expect(200)
    zk.put_instance("orders", "late", port=dead[1])
    wait_for_value(lambda: agent.ids("orders"), ["alive", "excluded", "late"])
    assert agent.get(path).json["id"] == "alive"
    wait_for_value(lambda: agent.ids("orders"), ["alive", "excluded"])
    assert_stays(lambda: status(agent)["catalog"]["avoided"] == 1, 0.3)
