"""zkside services, pick, status and reload."""

import json
from collections import Counter

import pytest

from harness import wait_for_value, wait_until


def rows(result):
    assert result.returncode == 0, result
    return [line.split() for line in result.stdout.splitlines()]


def test_services_counts_instances_and_lists_those_of_one(zk, make_agent):
    zk.put_instance("orders", "a", port=1, metadata={"version": "1.10"})
    zk.put_instance("orders", "b", port=2, status="OUT_OF_SERVICE")
    zk.put_instance("eu/billing", "c", address="::1", port=3)
    agent = make_agent()

    table = rows(agent.cli("services"))
    assert table[0] == ["SERVICE", "INSTANCES", "HEALTHY"]
    assert ["eu/billing", "1", "1"] in table and ["orders", "2", "1"] in table
    _, first, second = rows(agent.cli("services", "orders"))
    assert first[:3] == ["127.0.0.1:1", "up", "a"] and "version=1.10" in first
    assert second[:3] == ["127.0.0.1:2", "out", "b"]
    assert len(rows(agent.cli("services", "orders", "--healthy"))) == 2
    assert rows(agent.cli("services", "eu/billing"))[1][0] == "[::1]:3"
    assert json.loads(agent.cli("services", "--json").stdout) == agent.get("/v1/services").json


def test_columns_align_by_their_width_on_screen(zk, make_agent):
    for name in ["注文", "cafe\u0301", "plain"]:
        zk.put_instance(name, "a")
    assert make_agent().cli("services", env={"LANG": "C"}).stdout.splitlines() == [
        "SERVICE  INSTANCES  HEALTHY",
        "cafe\u0301     1          1",
        "plain    1          1",
        "注文     1          1",
    ]


def test_registry_text_cannot_drive_the_terminal(zk, make_agent):
    note = "\x1b[2J\nforged\u009b"
    zk.put_instance("orders", "a", metadata={"note": note})
    agent = make_agent()

    table = agent.cli("services", "orders").stdout
    assert r"note=\x1b[2J\nforged\u009b" in table and table.count("\n") == 2
    document = agent.cli("services", "orders", "--json").stdout
    assert document.rstrip("\n").isprintable()
    assert json.loads(document)["instances"][0]["metadata"]["note"] == note


def test_a_misspelt_service_gets_a_suggestion(zk, make_agent):
    zk.put_instance("orders", "a")
    agent = make_agent()
    for command in ["services", "pick", "rules"]:
        result = agent.cli(command, "odrers")
        assert (result.returncode, result.stdout) == (1, "")
        assert 'no service "odrers". Did you mean "orders"?' in result.stderr
    assert '"zkside explain billing"' in agent.cli("pick", "billing").stderr

    # A watch may be for a service that is still to come.
    result = agent.cli("watch", "orders", "odrers", "billing", "--once")
    warning = 'zkside: the registry has no service "odrers" yet. Did you mean "orders"?\n'
    assert (result.returncode, result.stderr) == (0, warning)


@pytest.mark.parametrize("watch", ["all", "on-demand"])
def test_only_a_wrong_name_costs_the_list_of_all_names(zk, make_agent, watch):
    def has_listed():
        return 'route="/v1/services"' in agent.get("/metrics").text

    zk.put_instance("orders", "a")
    agent = make_agent(catalog={"watch": watch})
    assert "has no" in agent.cli("pick", "orders", "--meta", "version=2").stderr
    for command in "rules orders", "split orders --clear", "enable orders a", "watch orders --once":
        rows(agent.cli(*command.split()))
    assert not has_listed()
    assert "Did you mean" in agent.cli("rules", "odrers").stderr
    assert has_listed()


def test_a_service_that_is_not_watched_is_not_shown_as_empty(zk, make_agent):
    zk.put_instance("orders", "a")
    agent = make_agent(catalog={"watch": "on-demand"})
    assert rows(agent.cli("services"))[1:] == [["orders", "-", "-"]]


def test_pick_rotates_and_takes_the_filters_of_the_api(zk, make_agent):
    zk.put_instance("orders", "a", port=1, metadata={"zone": "east", "tag": "é&+"})
    zk.put_instance("orders", "b", port=2, metadata={"zone": "west"})
    agent = make_agent()

    def picks(*options, count=2):
        results = [agent.cli("pick", "orders", *options, env={"LANG": "C"}) for _ in range(count)]
        return Counter(result.stdout for result in results)

    assert picks(count=4) == {"127.0.0.1:1\n": 2, "127.0.0.1:2\n": 2}
    assert picks("--meta", "tag=é&+", "--uri") == {"http://127.0.0.1:1\n": 2}
    assert picks("--zone", "west") == picks("--exclude", "a") == {"127.0.0.1:2\n": 2}
    sticky = agent.get("/v1/pick/orders?key=k").json
    assert picks("--key", "k") == {f"127.0.0.1:{sticky['port']}\n": 2}
    assert json.loads(agent.cli("pick", "orders", "--key", "k", "--json").stdout) == sticky

    none = agent.cli("pick", "orders", "--exclude", "a", "--exclude", "127.0.0.1:2")
    assert (none.returncode, none.stdout) == (1, "") and "exclude" in none.stderr


def test_a_pick_that_failed_is_avoided_from_then_on(zk, make_agent, make_backend):
    alive, dead = make_backend(), make_backend()
    dead.stop()
    zk.put_instance("orders", "alive", port=alive.port)
    zk.put_instance("orders", "dead", port=dead.port)
    agent = make_agent()
    assert agent.cli("pick", "orders", "--failed", dead.address).stdout == alive.address + "\n"
    wait_for_value(lambda: agent.ids("orders"), ["alive"])


def test_status_shows_the_connection_and_this_hosts_services(zk, make_agent, make_backend):
    up, down = make_backend(), make_backend(status=503)
    services = [
        {"name": "orders", "port": up.port},
        {"name": "billing", "port": down.port, "checks": [{"http": "/"}]},
    ]
    agent = make_agent(services=services)
    wait_until(lambda: agent.ids("orders") and "status 503" in agent.cli("status").stdout)

    result = agent.cli("status")
    lines = {row[0]: row[1:] for row in rows(result) if row}
    assert lines["ZooKeeper"][0] == "connected" and zk.chroot in result.stdout
    assert lines[f"orders-{up.port}"][:3] == ["orders", up.address, "registered"]
    document = json.loads(agent.cli("status", "--json").stdout)
    assert set(document) == {*agent.get("/v1/status").json, "local_services"}
    assert [entry["name"] for entry in document["local_services"]] == ["billing", "orders"]


def test_an_outage_is_visible_and_look_ups_go_on(zk, network, make_agent):
    zk.put_instance("orders", "a", port=1)
    agent = make_agent(network)
    network.cut()
    wait_until(lambda: agent.get("/v1/services/orders").json["stale"])

    result = agent.cli("pick", "orders")
    assert result.stdout == "127.0.0.1:1\n" and "may be out of date" in result.stderr
    status = agent.cli("status").stdout
    assert "not connected" in status and "stale" in status


def test_reload_applies_the_file_or_returns_its_error(zk, agent, backend):
    agent.configure(services=[{"name": "orders", "port": backend.port}], catalog={"grace": "9s"})
    result = agent.cli("reload")
    assert result.returncode == 0
    assert "restart" in result.stderr and "catalog.grace" in result.stderr
    wait_until(lambda: zk.ids("orders"))

    agent.configure(hold="5x")
    result = agent.cli("reload")
    assert result.returncode == 1 and 'hold: got "5x"' in result.stderr
