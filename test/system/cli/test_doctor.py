"""zkside doctor finds what would trouble a Java caller."""

import json

import pytest
from kazoo.security import make_digest_acl

from harness import Op, spring_instance, wait_until
from harness.cache import REPOSITORY
from harness.curator import CuratorError

PRIVATE = [make_digest_acl("someone", "else", all=True)]


def findings(agent, part="findings"):
    report = agent.get("/v1/doctor").expect().json
    return [(finding["kind"], finding["path"]) for finding in report[part]]


def test_a_sound_registry_has_no_findings_and_is_not_written_to(zk, agent):
    assert agent.cli("doctor").stdout.startswith("Read 0 nodes of 0 services")
    zk.put_instance("orders", port=8080)
    zk.put_instance("orders", port=8081)
    zk.put_instance("orders-admin", port=8080)
    with zk.assert_no_writes():
        result = agent.cli("doctor")
    assert result.returncode == 0
    assert result.stdout == "Read 3 nodes of 2 services under /services: no problems.\n"


@pytest.mark.large
def test_it_blames_exactly_the_services_on_which_curator_throws(zk, agent, curator):
    samples = REPOSITORY / "test/payloads"
    nodes = {
        file.stem: file.read_bytes()
        for file in samples.iterdir()
        if file.suffix in (".json", ".bin") and file.stem != "expected"
    }
    nodes["host-port"] = b"127.0.0.1:8080"
    nodes["bad-type"] = spring_instance("a", "b", serviceType="dynamic")
    nodes["bad-time"] = spring_instance("a", "b", registrationTimeUTC="yesterday")
    nodes["extra-key"] = spring_instance("a", "b", colour="green")
    for name, data in nodes.items():
        zk.put_instance(name)
        zk.put(zk.path(name, "sample"), data)
    zk.put_instance("outer")
    zk.put_instance("outer/inner")
    zk.put_instance("shop/orders")
    zk.put_instance("private-node", "sample")
    zk.client.set_acls(zk.path("private-node", "sample"), PRIVATE)
    zk.put_instance("private-list")
    zk.client.set_acls("/services/private-list", PRIVATE)

    def throws(name):
        try:
            # Spring also unboxes the port of each instance that Curator returns.
            return any(i["port"] is None and i["sslPort"] is None for i in curator.query(name))
        except CuratorError:
            return True

    names = [*curator.names(), "outer/inner", "shop/orders"]
    broken = set(filter(throws, names))
    assert {"dubbo3-java", "outer", "private-node"} < broken and "spring-default" not in broken

    report = agent.get("/v1/doctor").expect().json
    fatal = {"breaks_java", "nested_name", "not_authorised", "namespace"}
    blamed = {f["service"] for f in report["findings"] + report["notes"] if f["kind"] in fatal}
    assert blamed == broken


@pytest.mark.parametrize("watch", ["all", "on-demand"])
def test_it_names_each_node_that_breaks_spring_and_why(zk, make_agent, watch):
    zk.put_instance("shop/orders", "good")
    zk.put_instance("shop/orders", "alien", payload={"@class": "com.example.\x1bOther"})
    zk.put("/services/billing/blank", b"")
    zk.put_instance("billing/v2")
    agent = make_agent(catalog={"watch": watch})
    assert findings(agent) == [
        ("breaks_java", "/services/billing/blank"),
        ("breaks_java", "/services/shop/orders/alien"),
        ("nested_name", "/services/billing/v2"),
    ]
    assert findings(agent, "notes") == [("namespace", "/services/shop/orders")]

    result = agent.cli("doctor")
    assert result.returncode == 1
    for text in "it has no data", "com.example.", "What to do:", "3 problems.":
        assert text in result.stdout
    assert "\x1b" not in result.stdout


def test_a_service_of_one_kind_passes_and_a_mix_does_not(zk, agent):
    dubbo = (REPOSITORY / "test/payloads/dubbo3-java.json").read_bytes()
    zk.put(zk.path("stock", "dubbos"), dubbo)
    zk.put_instance("orders", address="192.0.2.7")
    zk.put_instance("reports", address="192.0.2.7", payload={"@class": "com.example.Details"})
    assert agent.cli("doctor").returncode == 0
    assert findings(agent, "notes") == [
        ("other_framework", "/services/reports"), ("other_framework", "/services/stock")
    ]
    java = agent.get("/v1/explain/stock").json["lookup"][-1]
    assert (java["step"], java["status"]) == ("java", "skipped") and "Dubbo" in java["detail"]

    zk.put_instance("stock", "springs", address="192.0.2.7")
    assert findings(agent) == [("breaks_java", "/services/stock")]
    result = agent.cli("doctor")
    assert result.returncode == 1
    assert "mixes Dubbo's nodes, such as dubbos, with others, such as springs" in result.stdout


def test_nested_names_alone_are_no_problem(zk, agent):
    zk.put_instance("shop/orders")
    zk.delete_instance("shop/stock", zk.put_instance("shop/stock"))
    assert agent.cli("doctor").returncode == 0


def test_it_finds_an_endpoint_that_is_registered_twice(zk, agent):
    zk.put_instance("orders", "one", address="web.example", port=8080)
    zk.put_instance("orders", "two", address="WEB.example", port=8080)
    result = agent.cli("doctor", "--json")
    (finding,) = json.loads(result.stdout)["findings"]
    assert (result.returncode, finding["kind"]) == (1, "duplicate")
    text = finding["path"] + finding["detail"]
    assert all(part in text for part in ("one", "two", "web.example:8080"))


def test_loopback_is_a_problem_once_the_registry_is_shared(zk, agent):
    for id, address in ("a", "127.0.0.1"), ("b", "localhost"), ("c", "0.0.0.0"):
        zk.put_instance("orders", id, address=address)
    assert findings(agent) == []
    zk.put_instance("billing", address="192.0.2.7")
    assert findings(agent) == [("loopback", f"/services/orders/{id}") for id in "abc"]


def test_a_flood_of_findings_is_counted_in_full(zk, make_agent):
    zk.create_many((f"/services/s{i % 100}/n{i}", b"junk") for i in range(700))
    report = make_agent(catalog={"watch": "on-demand"}).get("/v1/doctor").expect().json
    assert (report["services"], report["nodes"]) == (100, 700)
    assert (len(report["findings"]), report["omitted"]) == (500, 200)


def test_a_registry_that_cannot_be_read_is_never_called_sound(zk, make_agent, network):
    zk.put_instance("orders")
    agent = make_agent(network, catalog={"watch": "on-demand"})
    network.drop_reply(Op.GET_DATA, "/orders/")
    assert agent.get("/v1/doctor").expect(503).json["code"] == "unavailable"

    zk.client.set_acls("/services", PRIVATE)
    wait_until(lambda: agent.get("/v1/doctor").json["code"] == "not_authorised")

    network.cut()
    result = agent.cli("doctor")
    assert (result.returncode, result.stdout) == (1, "")


def test_only_a_few_readings_run_at_once(zk, make_agent, network):
    zk.put_instance("orders")
    agent = make_agent(network)
    network.black_hole()
    calls = [agent.send("GET", "/v1/doctor", unix=False) for _ in range(5)]
    refused = wait_until(lambda: next((call for call in calls if call.answered), None))
    assert refused.reply().json["code"] == "limit_reached"
    calls.remove(refused)
    calls.pop().close()
    calls.append(agent.send("GET", "/v1/doctor", unix=True))
    agent.get("/v1/status", unix=True)  # The agent has taken that call by now.
    network.heal()
    assert [call.reply().json["nodes"] for call in calls] == [1, 1, 1, 1]


@pytest.mark.parametrize("name, callable", [("user_service", False), ("user-service", True)])
def test_a_name_that_spring_cannot_call_is_pointed_out(zk, agent, zkside, tmp_path, name, callable):
    settings = tmp_path / "zkside.yaml"
    services = [{"name": name, "port": 8080}]
    settings.write_text(json.dumps({"zookeeper": {"connect": "127.0.0.1"}, "services": services}))
    results = [
        zkside.run("validate", settings),
        agent.cli("register", "--name", name, "--port", 8080, "--check", "none", "--wait", "20s"),
        agent.cli("explain", name),
        agent.cli("doctor"),
    ]
    assert [result.returncode for result in results] == [0] * len(results), results
    said = ["RestTemplate" in result.stdout + result.stderr for result in results]
    assert said == [not callable] * len(results)
