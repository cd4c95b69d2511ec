"""/metrics, /v1/sd/prometheus and the monitor listener."""

import re

import pytest

from harness.dns_client import DnsClient
from harness import free_port, wait_for_value, wait_until, web
from harness.cache import REPOSITORY

DISCOVERY = "/v1/sd/prometheus"
PREFIX = "__meta_zkside_"


def targets(agent, query=""):
    """The labels of each target, by id and without their prefix."""
    reply = agent.get(f"{DISCOVERY}?{query}").expect(200)
    assert reply.headers["Content-Type"] == "application/json"
    found = {
        group["labels"][PREFIX + "id"]: {"targets": group["targets"]}
        | {name.removeprefix(PREFIX): value for name, value in group["labels"].items()}
        for group in reply.json
    }
    assert len(found) == len(reply.json)
    return found


def test_metrics_follow_the_connection_and_the_catalog(zk, network, make_agent):
    zk.put_instances("orders", 2)
    zk.put_instance("billing", status="OUT_OF_SERVICE")
    zk.put("/services/orders/junk", b"{")
    agent = make_agent(network)
    connected = 'zkside_zookeeper_connected{connection="watching"}'
    expected = {
        connected: 1,
        "zkside_catalog_ready": 1,
        "zkside_catalog_stale": 0,
        "zkside_catalog_services": 2,
        'zkside_catalog_instances{healthy="true"}': 2,
        'zkside_catalog_instances{healthy="false"}': 1,
        "zkside_catalog_unreadable_nodes": 1,
    }
    assert agent.metrics().items() >= expected.items()
    network.cut()
    wait_until(lambda: agent.metrics()["zkside_catalog_stale_seconds"] >= 1)
    found = agent.metrics()
    assert (found[connected], found["zkside_catalog_stale"]) == (0, 1)
    assert found['zkside_zookeeper_disconnects_total{connection="watching"}'] == 1


def test_metrics_follow_checks_and_repairs(zk, make_agent, backend):
    check = {"http": "/health?secret=1", "interval": "100ms", "fall": 1}
    service = {"name": "a", "key": "k", "port": backend.port, "checks": [check]}
    agent = make_agent(services=[service])
    registered = 'zkside_local_registered{key="k",service="a"}'
    labels = '{key="k",service="a",check="0",kind="http"}'
    wait_for_value(lambda: agent.metrics()[registered], 1)
    assert agent.metrics()["zkside_check_up" + labels] == 1
    zk.delete_instance("a", zk.ids("a")[0])
    wait_for_value(lambda: agent.metrics()["zkside_local_repairs_total"], 1)
    # A repair is counted as it begins, and the service is not registered until it ends.
    wait_for_value(lambda: agent.metrics()[registered], 1)

    backend.status = 503
    failing = 'zkside_local_state{key="k",service="a",state="failing"}'
    wait_for_value(lambda: agent.metrics().get(failing), 1)
    found = agent.metrics()
    assert found[registered] == 0
    assert found["zkside_check_up" + labels] == 0
    assert found["zkside_check_failures_total" + labels] >= 1
    assert found[failing] == 1
    assert "secret" not in "".join(found)


def test_requests_are_counted_by_route_and_add_no_series(zk, make_agent):
    client = DnsClient()
    agent = make_agent(dns=client.settings)

    def call(name):
        zk.put_instance(f"new-{name}")
        agent.get(f"/v1/pick/{name}").expect(503)
        agent.get(f"/{name}").expect(404)
        client.ask(name)
        return agent.metrics()

    call("a")
    series = call("b").keys()
    found = call("c")
    assert found.keys() == series
    route = 'method="GET",route="/v1/pick/{name}"'
    histogram = "zkside_http_request_duration_seconds"
    assert found[f'zkside_http_requests_total{{{route},code="5xx"}}'] == 3
    assert found[f"{histogram}_count{{{route}}}"] == 3
    assert found[f'{histogram}_bucket{{{route},le="+Inf"}}'] == 3
    assert found[f"{histogram}_sum{{{route}}}"] > 0
    assert found['zkside_dns_replies_total{rcode="nxdomain"}'] == 3


def test_turns_are_measured_without_the_time_between_them(make_agent):
    agent = make_agent()
    before = agent.metrics()
    for _ in range(20):
        agent.get("/healthz").expect(200)
    after = agent.metrics()
    turns = "zkside_loop_turn_cpu_seconds"
    assert after[turns + "_count"] >= before[turns + "_count"] + 20
    assert after[turns + "_count"] == after[turns + '_bucket{le="+Inf"}']
    longest = after["zkside_loop_turn_cpu_max_seconds"]
    assert 0 < longest < after[turns + "_sum"] < after["process_cpu_seconds_total"]


def test_the_manual_and_the_alerts_name_the_metrics_that_exist(make_agent):
    listeners = {name: {"listen": free_port()} for name in ("proxy", "consul")}
    text = make_agent(dns=DnsClient().settings, **listeners).get("/metrics").text
    families = set(re.findall(r"^# TYPE (\w+)", text, re.MULTILINE))

    def named_in(path):
        return set(re.findall(r"\b(?:zkside|process)_\w+", (REPOSITORY / path).read_text()))

    assert named_in("docs/prometheus.md") == families
    assert set() < named_in("examples/prometheus/alerts.yml") <= families


def test_discovery_labels_every_instance(zk, make_agent):
    metadata = {"git.commit": 'a"\\\n', "git-commit": "second", "é": "x"}
    zk.put_instance("team/orders", "a", address="::1", port=8001, metadata=metadata, status=None)
    zk.put_instance("billing", "b", status="OUT_OF_SERVICE", sslPort=8443)
    agent = make_agent()
    found = targets(agent)
    assert found["a"].pop("metadata_git_commit") in ('a"\\\n', "second")
    assert found["a"] == {
        "targets": ["[::1]:8001"],
        "service": "team/orders",
        "id": "a",
        "host": "::1",
        "port": "8001",
        "scheme": "http",
        "healthy": "true",
        "metadata___": "x",
    }
    assert (found["b"]["healthy"], found["b"]["scheme"]) == ("false", "https")
    assert agent.get(DISCOVERY).text.count("git_commit") == 1


@pytest.mark.parametrize("watch", ["all", "on-demand"])
def test_discovery_takes_filters(zk, make_agent, watch):
    zk.put_instance("orders", "a", metadata={"scrape": "yes", "tier": 1})
    zk.put_instance("orders", "b", metadata={"scrape": "yes"})
    zk.put_instance("billing", "c")
    many = zk.put_instances("many", 1000)
    agent = make_agent(catalog={"watch": watch})
    assert sorted(targets(agent, "service=orders&service=billing&service=orders")) == list("abc")
    assert sorted(targets(agent, "service=orders&meta.scrape=yes&meta.tier=1")) == ["a"]
    assert targets(agent, "service=unknown") == {}
    wait_until(lambda: agent.get(f"{DISCOVERY}?service=many").status == 200)
    assert sorted(targets(agent, "service=many")) == many
    agent.get(f"{DISCOVERY}?service=a//b").expect(400)
    agent.get(f"{DISCOVERY}?local=maybe").expect(400)


def test_discovery_refuses_rather_than_answer_short(network, make_agent):
    network.cut()
    agent = make_agent(network, ready=False, catalog={"watch": "on-demand"})
    assert agent.get(f"{DISCOVERY}?service=orders").expect(503).json["code"] == "not_ready"
    assert "service=NAME" in agent.get(DISCOVERY).expect(400).json["detail"]
    make_agent(network, ready=False).get(DISCOVERY).expect(503)


def test_local_discovery_keeps_a_failing_service(zk, make_agent, backend):
    zk.put_instance("orders", "elsewhere")
    checks = [{"tcp": backend.port, "interval": "100ms"}]
    service = {"name": "orders", "port": backend.port, "metadata": {"a": "1"}, "checks": checks}
    agent = make_agent(services=[service])

    def local():
        (target,) = targets(agent, "local=true&service=orders&meta.a=1").values()
        assert target["targets"] == [backend.address]
        return target["registered"], target["healthy"]

    wait_for_value(local, ("true", "true"))
    backend.stop()
    wait_for_value(local, ("false", "false"))
    wait_for_value(lambda: list(targets(agent)), ["elsewhere"])
    assert targets(agent, "local=true&service=billing") == {}
    assert len(targets(agent, "local=true&service=/orders")) == 1
    assert targets(agent, "local=true&meta.a=2") == {}


def test_the_monitor_listener_serves_monitoring_alone(make_agent):
    port = free_port()
    make_agent(monitor={"listen": f"0.0.0.0:{port}"})
    headers = {"Host": "web1.example:7182"}
    for path in ("/metrics", DISCOVERY, "/healthz", "/readyz"):
        web.request(port, "GET", path, headers=headers).expect(200)
    for call in ("GET /v1/services", "GET /v1/local", "GET /v1/events", "POST /v1/reload"):
        assert web.request(port, *call.split(), headers=headers).status in (403, 404), call
