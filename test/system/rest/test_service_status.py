"""Why instances get no traffic, in the API, `services` and `explain`; and the proxy's last
minutes."""

import re
import time

from harness import free_port, wait_for_value, wait_until
from harness.proxy import Instance, Proxy, response


def conditions(agent):
    found = {}
    for entry in agent.get("/v1/status/orders").expect().json["conditions"]:
        found.setdefault(entry["id"], []).append(entry["condition"])
    return found


def steer(agent, *arguments):
    result = agent.cli(*arguments)
    assert result.returncode == 0, result


def test_services_and_explain_give_the_reasons_that_the_api_does(zk, make_agent):
    dead = free_port()
    for port, (id, metadata) in enumerate(
        {"fine": {}, "off": {}, "idle": {"weight": "0"}, "new": {"version": "2"}}.items(), 1
    ):
        zk.put_instance("orders", id, port=port, metadata={"zone": "here", **metadata})
    zk.put_instance("orders", "dead", port=dead, metadata={"zone": "here"})
    zk.put_instance("orders", "far", port=5, metadata={"zone": "there"})
    zk.put_instance("orders", "out", port=6, status="OUT_OF_SERVICE")
    zk.put_instance("billing")
    agent = make_agent(zone="here", prefer_zone=True)
    steer(agent, "disable", "orders", "127.0.0.1:2", "--reason", "bad disk", "--for", "1h")
    steer(agent, "split", "orders", "version=2", "5%")
    agent.get("/v1/pick/orders?failed=dead").expect()
    expected = {
        "dead": ["avoided"],
        "far": ["other_zone"],
        "idle": ["weight_0"],
        "new": ["canary"],
        "off": ["disabled"],
        "out": ["out_of_service"],
    }
    wait_for_value(lambda: conditions(agent), expected)
    assert {agent.get("/v1/pick/orders").json["id"] for _ in range(40)} == {"fine", "new"}

    status = agent.get("/v1/status/orders").json
    split, disabling = status["rules"]
    assert split.startswith("5% of picks and proxied requests go to version=2, set by ")
    assert re.fullmatch(r"127.0.0.1:2 is disabled by \S+ until .+: bad disk", disabling)

    services, explained = agent.cli("services", "orders"), agent.cli("explain", "orders").stdout
    rows = {line.split()[2]: line for line in services.stdout.splitlines()[1:]}
    for entry in status["conditions"]:
        assert rows[entry["id"]].endswith(entry["detail"])
        address = rows[entry["id"]].split()[0]
        (step,) = re.findall(rf"^  \w+ +{entry['condition']} .*", explained, re.M)
        assert address in step and entry["detail"] in step
    assert rows["off"].split()[1] == "disabled" and rows["fine"].endswith(" -")
    assert all(rule in services.stderr and rule in explained for rule in status["rules"])
    overview = agent.cli("services").stdout.splitlines()
    assert overview[1].endswith(" -") and overview[2].endswith("5% to version=2; 1 disabling")


def test_a_split_says_which_side_gets_nothing_and_when_it_falls_back(zk, make_agent):
    zk.put_instance("orders", "old", port=1)
    zk.put_instance("orders", "new", port=2, metadata={"version": "2"})
    agent = make_agent()
    steer(agent, "split", "orders", "version=2", "0")
    wait_for_value(lambda: conditions(agent), {"new": ["canary", "no_share"]})
    steer(agent, "split", "orders", "version=2", "100")
    wait_for_value(lambda: conditions(agent), {"new": ["canary"], "old": ["no_share"]})

    zk.delete_instance("orders", "new")
    wait_for_value(lambda: conditions(agent), {})
    assert agent.get("/v1/status/orders").json["rules"][0].endswith("the others get it all")
    assert agent.get("/v1/pick/orders").json["id"] == "old"


def test_rules_that_cannot_be_read_are_reported_everywhere(zk, make_agent):
    zk.put_instance("orders")
    zk.put("/zkside/services/orders", b'{"version": 99}')
    agent = make_agent()
    problem = wait_until(lambda: agent.get("/v1/status/orders").json["rules_problem"])
    assert problem in agent.cli("services", "orders").stderr
    assert agent.cli("services").stdout.endswith("unreadable\n")
    assert problem in agent.cli("explain", "orders").stdout
    doctor = agent.cli("doctor")
    assert doctor.returncode == 1 and problem in doctor.stdout


def test_the_agent_keeps_what_the_proxy_has_carried(zk, make_agent, owner):
    off = make_agent().get("/v1/traffic").json
    assert (off["proxy"], off["services"]) == (False, [])

    port = free_port()
    proxy = Proxy(make_agent(proxy={"listen": f"127.0.0.1:{port}"}), zk, port)
    slow, broken = owner.own(Instance()), owner.own(Instance())
    slow.answer = lambda wire, _: (time.sleep(0.03), wire.send(response()))
    broken.status = 500
    proxy.add("orders", slow.port, id="slow", metadata={"weight": "3"})
    proxy.add("orders", broken.port, id="broken")
    proxy.call("/nobody/")
    for _ in range(8):
        proxy.call("/orders/")
    assert proxy.agent.get("/v1/status/orders").json["proxied"] == [
        {"id": "broken", "tries": 2, "errors": 2},
        {"id": "slow", "tries": 6, "errors": 0},
    ]

    def services():
        return {entry["name"]: entry for entry in proxy.agent.get("/v1/traffic").json["services"]}

    # A request counts when it begins, which may be a period before its answer does.
    before = proxy.agent.get("/v1/traffic").json["index"]
    wait_until(lambda: proxy.agent.get("/v1/traffic").json["index"] != before)
    recent, periods = services()["orders"]["recent"], services()["orders"]["periods"]
    assert (recent["requests"], recent["errors"]) == (8, 2)
    assert recent["mean_us"] >= 30_000 * 6 / 8 and recent["p99_within_us"] >= 100_000
    assert [sum(period[column] for period in periods) for column in (0, 1)] == [8, 2]
    assert services()[None]["recent"]["requests"] == 1

    def asked_again():
        headers = {"If-None-Match": proxy.agent.get("/v1/traffic").headers["ETag"]}
        return proxy.agent.get("/v1/traffic", headers=headers).status

    wait_for_value(asked_again, 304)
