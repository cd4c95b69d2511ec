"""zkside explain names the first thing that keeps a service from being listed."""

import json
import re

import pytest
from kazoo.security import make_acl

from harness import free_port, spring_instance, wait_for_value, wait_until
from harness.catalog import unseen
from harness.checks import checked, probed, wait_for_state


def explain(agent, name):
    return agent.get(f"/v1/explain/{name}", unix=True).expect().json


def problem(agent, name):
    return explain(agent, name)["problem"]


def lookup_steps(agent, name):
    return {step["step"]: step for step in explain(agent, name)["lookup"]}


def test_a_listed_service_passes_every_step(zk, make_agent, backend):
    agent = make_agent(services=[{"name": "shop/orders", "key": "web", "port": backend.port}])
    wait_for_state(agent, "web", "registered")
    report = explain(agent, "shop/orders")
    assert (report["listed"], report["problem"]) == (True, None)
    (service,) = report["local"]
    names = "configuration address probe health drain connection acl node".split()
    assert [(step["step"], step["status"]) for step in service["steps"]] == [
        (name, "ok") for name in names
    ]
    node = zk.client.exists(zk.path("shop/orders", zk.ids("shop/orders")[0]))
    assert f"0x{node.ephemeralOwner:x}" in service["steps"][-1]["detail"]

    by_key = agent.cli("explain", "web")
    assert by_key.returncode == 0
    assert by_key.stdout.endswith("shop/orders is listed.\n")
    assert json.loads(agent.cli("explain", "web", "--json").stdout)["listed"]


def test_a_failing_probe_is_shown_with_its_output_and_the_history(make_agent, backend):
    agent = make_agent(services=[checked("orders", backend.port, {"http": "/ready"})])
    wait_for_state(agent, "orders", "registered")
    backend.status, backend.body = 503, "pool exhausted\x1b[2J"
    wait_for_state(agent, "orders", "failing")

    report = explain(agent, "orders")
    assert (report["listed"], report["problem"]["step"]) == (False, "probe")
    states = [change["state"] for change in report["local"][0]["history"]]
    assert states[-2:] == ["registered", "failing"]

    shown = agent.cli("explain", "orders")
    assert shown.returncode == 1
    for text in f"{backend.url}/ready", "status 503", "> pool exhausted", report["problem"]["fix"]:
        assert text in shown.stdout
    assert "\x1b" not in shown.stdout


def test_rise_and_fall_are_shown_while_they_count(make_agent, backend):
    check = {"http": "/", "rise": 1000, "fall": 1000}
    agent = make_agent(services=[checked("orders", backend.port, check)])
    wait_for_state(agent, "orders", "registered")
    backend.status = 503
    wait_until(lambda: probed(agent, "orders")["streak"])
    report = explain(agent, "orders")
    assert report["problem"] is None
    assert "of the 1000 failures" in report["local"][0]["steps"][3]["detail"]

    backend.stop()
    wait_for_state(agent, "orders", "failing")
    backend.status = 200
    backend.start()
    wait_until(lambda: probed(agent, "orders")["outcome"] == "passed")
    found = problem(agent, "orders")
    assert found["step"] == "health" and "of 1000 passes" in found["detail"]


def test_a_program_that_listens_on_loopback_only_is_recognised(make_agent, make_backend):
    hidden, exposed = make_backend(), make_backend(host="127.0.0.2")
    agent = make_agent(address="127.0.0.2", services=[
        checked("hidden", hidden.port, {"tcp": ""}),
        checked("misled", hidden.port, {"http": f"{hidden.url}/"}),
        checked("admin", exposed.port, {"tcp": hidden.port}),
        checked("dead", free_port(), {"tcp": ""}),
        checked("fine", exposed.port, {"tcp": ""}),
    ])
    for key in "hidden", "admin", "dead":
        probed(agent, key)
    for key in "misled", "fine":
        wait_for_state(agent, key, "registered")

    for key in "hidden", "misled":
        assert problem(agent, key)["detail"] == (
            "the program listens on loopback only (127.0.0.1), "
            f"but the host advertises 127.0.0.2:{hidden.port}"
        )
    assert "the checked port listens on loopback only" in problem(agent, "admin")["detail"]
    assert "Nothing listens there" in problem(agent, "dead")["fix"]
    assert problem(agent, "fine") is None


def test_a_drain_is_shown_with_its_reason(make_agent):
    agent = make_agent(services=[checked("orders", 8080)])
    assert agent.cli("drain", "orders", "--reason", "new disk", "--hold", "0").returncode == 0
    found = problem(agent, "orders")
    assert (found["step"], found["detail"]) == ("drain", "drained: new disk")
    assert "zkside undrain orders" in found["fix"]
    assert re.search(r":\d\d  drained: new disk\n", agent.cli("explain", "orders").stdout)


@pytest.mark.parametrize(
    "settings, step", [({"read_only": True}, "configuration"), ({"address": None}, "address")]
)
def test_settings_that_prevent_registration_are_named(agent, settings, step):
    assert agent.put("/v1/local/orders", json=checked("orders", 8080)).status < 300
    agent.configure(settings)
    agent.restart()
    assert problem(agent, "orders")["step"] == step


def test_an_unreachable_ensemble_is_named(make_agent, network):
    network.cut()
    agent = make_agent(network, ready=False, services=[checked("orders", 8080)])
    wait_for_state(agent, "orders", "disconnected")
    for name in "orders", "billing":
        found = problem(agent, name)
        assert found["step"] == "connection" and network.connect.split("/")[0] in found["detail"]


def test_an_acl_that_refuses_the_node_is_named(zk, make_agent):
    zk.put("/services/orders", b"")
    zk.client.set_acls("/services/orders", [make_acl("world", "anyone", read=True)])
    agent = make_agent(services=[checked("orders", 8080)])
    wait_for_state(agent, "orders", "refused")
    found = problem(agent, "orders")
    assert found["step"] == "acl" and "digest_file" in found["fix"]


def test_the_session_that_owns_the_node_is_named(zk, make_agent):
    first = make_agent(services=[checked("orders", 8080)])
    node = zk.path("orders", wait_for_state(first, "orders", "registered")["id"])
    second = make_agent(services=[checked("orders", 8080)])
    wait_for_state(second, "orders", "conflict")
    found = problem(second, "orders")
    assert found["step"] == "node"
    assert f"0x{zk.client.exists(node).ephemeralOwner:x}" in found["detail"]


def test_a_name_that_would_break_another_is_named(zk, make_agent):
    zk.put_instance("shop")
    agent = make_agent(services=[checked("shop/orders", 8080, key="inner")])
    wait_for_state(agent, "inner", "name_clash")
    found = problem(agent, "shop/orders")
    assert (found["step"], found["fix"]) == ("node", "Rename one of the two services.")
    assert '"shop" has instances' in found["detail"]


def test_a_missing_chroot_is_named_to_hosts_and_callers(zk, make_agent):
    agent = make_agent(zk.connect + "/inner", ready=False, services=[checked("orders", 8080)])
    advice = f"chroot {zk.chroot}/inner does not exist; create it"
    for name in "orders", "billing":
        wait_until(lambda: advice in problem(agent, name)["detail"])
        assert problem(agent, name)["step"] == "connection"


def test_a_chroot_that_is_deleted_later_is_named(zk, make_agent):
    zk.client.create("/inner")
    agent = make_agent(zk.connect + "/inner", services=[checked("orders", 8080)])
    wait_for_state(agent, "orders", "registered")
    assert agent.cli("drain", "orders", "--hold", "0").returncode == 0
    zk.client.delete("/inner", recursive=True)
    agent.delete("/v1/local/orders/drain")
    wait_for_state(agent, "orders", "refused")
    found = problem(agent, "orders")
    assert found["step"] == "node" and "Create the chroot" in found["fix"]


def test_a_caller_is_shown_what_is_held_since_an_outage(zk, make_agent, network, backend):
    zk.put_instance("orders", "a", port=backend.port)
    agent = make_agent(network)
    assert "held" not in lookup_steps(agent, "orders")
    with unseen(agent, network):
        zk.delete_instance("orders", "a")
    held = lookup_steps(agent, "orders")["held"]
    assert held["detail"].endswith(f"still listed: 127.0.0.1:{backend.port}")
    shown = agent.cli("explain", "orders")
    assert (shown.returncode, held["fix"] in shown.stdout) == (0, True)


@pytest.mark.parametrize("watch", ["all", "on-demand"])
def test_a_caller_is_shown_where_it_looks_and_similar_names(zk, make_agent, watch):
    for name in "orders", "order-service", "billing":
        zk.put_instance(name)
    agent = make_agent(catalog={"watch": watch})
    assert problem(agent, "orders") is None
    assert problem(agent, "Order")["step"] == "name"
    steps = lookup_steps(agent, "Order")
    assert steps["registry"]["detail"] == f"ensemble {zk.connect}, root /services"
    assert steps["similar"]["detail"] == "similar names: order-service, orders"


def test_a_caller_is_shown_the_instances_that_it_does_not_get(zk, make_agent, backend):
    dead = free_port()
    zk.put_instance("orders", "resting", port=8081, status="OUT_OF_SERVICE")
    zk.put("/services/orders/junk", b"{not json")
    agent = make_agent()
    assert problem(agent, "orders")["detail"] == "1 registered, but none takes traffic"

    zk.put_instance("orders", "alive", port=backend.port)
    zk.put("/services/orders/dead", spring_instance("orders", "dead", port=dead))
    wait_for_value(lambda: agent.ids("orders"), ["alive", "dead"])
    agent.get("/v1/pick/orders?failed=dead").expect()
    wait_until(lambda: "avoided" in lookup_steps(agent, "orders"))

    steps = lookup_steps(agent, "orders")
    assert steps["instances"]["detail"] == "callers on this host get 1 of 3"
    assert steps["out_of_service"]["detail"].endswith(
        "127.0.0.1:8081 (its instance_status is OUT_OF_SERVICE)"
    )
    assert "junk (" in steps["unreadable"]["detail"]
    assert steps["avoided"]["detail"].endswith(f":{dead} (this agent cannot connect to it)")
    assert steps["java"]["detail"].endswith("throws on: /services/orders/junk")
    assert agent.cli("explain", "orders").stdout.endswith("but see the warnings above.\n")


def test_it_answers_while_zookeeper_hangs(zk, make_agent, network):
    zk.put_instance("orders")
    agent = make_agent(network)
    network.black_hole()
    agent.send("GET", "/v1/explain/orders").close()
    steps = lookup_steps(agent, "orders")
    network.heal()
    assert (steps["instances"]["status"], steps["java"]["status"]) == ("ok", "skipped")


def test_a_name_that_no_service_can_have_is_refused(agent):
    assert agent.get("/v1/explain/a//b").expect(400).json["code"] == "invalid_request"
    assert agent.cli("explain").returncode == 2


@pytest.mark.spring
def test_explain_and_doctor_name_a_server_that_is_too_old(make_zookeeper, make_agent):
    services = [{"name": "orders", "port": 8080, "checks": []}]
    agent = make_agent(make_zookeeper(version="3.4"), services=services)

    def problem():
        found = agent.get("/v1/explain/orders").json["problem"]
        return found["step"] == "ensemble" and found

    assert "3.5 or later" in wait_until(problem)["detail"]
    result = agent.cli("doctor")
    assert result.returncode == 1 and "3.5 or later" in result.stdout
