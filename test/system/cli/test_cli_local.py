"""zkside register, deregister, heartbeat, drain, undrain and wait."""

import json
import signal
import time

import pytest

from harness import assert_stays, wait_for_value, wait_until


def service(backend, name="orders", **check):
    return {"name": name, "port": backend.port, "checks": [{"http": "/", **check}]}


@pytest.fixture
def listed(zk, make_agent):
    """`listed(*services, via=, **config)`: an agent that has registered them all."""

    def make(*services, via=None, **config):
        agent = make_agent(via, services=list(services), **config)
        wait_until(lambda: all(e["registered"] for e in agent.get("/v1/local").json["services"]))
        return agent

    return make


def test_register_publishes_what_the_flags_say_until_deregister(zk, agent, backend):
    backend.status = 204
    flags = ["--name", "orders", "--port", backend.port, "--key", "web", "--meta", "version=1.10"]
    check = "http=/ready?a=1,2,status=200,204,header=X-Probe: yes,interval=1s"
    result = agent.cli("register", *flags, "--check", check, "--wait", "10s")
    assert (result.returncode, result.stdout) == (0, "web: registered\n")
    [instance] = zk.instances("orders").values()
    assert instance["port"] == backend.port
    assert instance["payload"]["metadata"]["version"] == "1.10"
    assert backend.requests[0].path == "/ready?a=1,2"
    assert backend.requests[0].headers["X-Probe"] == "yes"

    assert 'Did you mean "web"?' in agent.cli("deregister", "wbe").stderr
    assert agent.cli("deregister", "web").stdout == "web: removed\n"
    assert zk.ids("orders") == []


def test_register_with_wait_says_why_it_is_not_listed(agent, backend):
    backend.status = 503
    flags = ["--name", "orders", "--port", backend.port, "--check", "/"]
    assert agent.cli("register", *flags).returncode == 0
    wait_until(lambda: agent.get("/v1/local").json["services"][0]["checks"][0]["failures"])
    result = agent.cli("register", *flags, "--wait", "200ms")
    assert result.returncode == 1 and "status 503" in result.stderr


def test_a_file_is_registered_whole_or_not_at_all(zk, agent):
    file = agent.folder / "more.yaml"
    good = "- {name: a, port: 1, checks: []}\n- {name: b, port: 2, secure: true, checks: []}\n"
    file.write_text(good + "- {name: c, port: 3, checks: [{command: [/bin/true]}]}\n")
    result = agent.cli("register", "--file", file)
    assert result.returncode == 1 and "more.yaml:3" in result.stderr
    assert agent.get("/v1/local").json["services"] == []

    file.write_text(good)
    result = agent.cli("register", "--file", file, "--wait", "10s", "--json")
    assert [entry["key"] for entry in json.loads(result.stdout)["services"]] == ["a-1", "b-2"]
    assert [instance["sslPort"] for instance in zk.instances("b").values()] == [2]


def test_a_service_from_a_file_is_not_deregistered(listed, backend):
    result = listed(service(backend)).cli("deregister", "orders")
    assert result.returncode == 1 and "zkside.yaml" in result.stderr


def test_heartbeats_keep_a_service_in_and_take_it_out(zk, agent):
    agent.cli("register", "--name", "job", "--port", 1, "--check", "ttl=1m", "--wait", "10s")
    assert zk.ids("job")
    assert agent.cli("heartbeat", "job", "--fail", "--note", "disk full").returncode == 0
    wait_for_value(lambda: zk.ids("job"), [])
    assert "disk full" in json.dumps(agent.get("/v1/local/job-1", unix=True).json)

    result = agent.cli("heartbeat", env={"ZKSIDE_KEY": "job-1"})
    assert (result.returncode, result.stdout, result.stderr) == (0, "", "")
    wait_until(lambda: zk.ids("job"))
    assert agent.cli("heartbeat", "jobs").returncode == 1


def test_drain_removes_the_node_and_holds_for_the_agents_hold(zk, listed, backend):
    agent = listed(service(backend), hold="1s")
    start = time.monotonic()
    drain = agent.spawn_cli("drain", "orders", "--reason", "new kernel")
    drain.wait_for_output("drained: new kernel")
    assert zk.ids("orders") == []
    assert drain.wait() == 0 and time.monotonic() - start >= 1
    assert "holding for 1s" in drain.stderr and "\x1b" not in drain.stderr

    refused = agent.cli("wait", "orders")
    assert refused.returncode == 1 and "zkside undrain" in refused.stderr
    assert agent.cli("undrain", "orders").stdout == f"orders-{backend.port}: registered\n"
    assert zk.ids("orders")


def test_a_name_with_several_instances_needs_all(zk, listed, make_backend):
    one, two, other = make_backend(), make_backend(), make_backend()
    agent = listed(service(one), service(two), service(other, "billing"), hold="0")
    result = agent.cli("drain", "orders")
    assert result.returncode == 2
    assert f"orders-{two.port}" in result.stderr and "--all" in result.stderr

    def counts_after(*call):
        assert agent.cli(*call).returncode == 0
        return len(zk.ids("orders")), len(zk.ids("billing"))

    assert counts_after("drain", f"orders-{one.port}") == (1, 1)
    assert counts_after("drain", "orders", "--all") == (0, 1)
    assert counts_after("drain", "--all") == (0, 0)
    assert counts_after("undrain", "--all") == (0, 1)
    assert counts_after("undrain", "orders", "--all") == (2, 1)


@pytest.mark.parametrize("command", ["drain", "deregister"])
def test_leaving_fails_visibly_if_zookeeper_cannot_confirm(zk, network, make_agent, command):
    agent = make_agent(network)
    agent.cli("register", "--name", "orders", "--port", 1, "--check", "none", "--wait", "10s")
    network.cut()
    result = agent.cli(command, "orders", "--timeout", "300ms")
    assert result.returncode == 1 and "ZooKeeper has not confirmed" in result.stderr
    assert zk.ids("orders")
    network.heal()
    wait_for_value(lambda: zk.ids("orders"), [])


def test_a_hold_that_is_cut_short_or_undone_is_no_success(zk, listed, backend):
    agent = listed(service(backend))
    drain = agent.spawn_cli("drain", "orders")
    drain.wait_for_output("holding for 40s")
    assert drain.stop(signal.SIGINT) == 130
    assert zk.ids("orders") == []

    drain = agent.spawn_cli("drain", "orders", "--hold", "2s")
    drain.wait_for_output("holding")
    drain.signal(signal.SIGSTOP)
    assert agent.cli("undrain", "orders", "--timeout", "0").returncode == 0
    drain.signal(signal.SIGCONT)
    assert drain.wait() == 1 and "undrained during the hold" in drain.stderr


def test_undrain_explains_why_the_service_is_not_back(zk, listed, backend):
    agent = listed(service(backend))
    agent.cli("drain", "orders", "--hold", "0")
    backend.status = 503
    result = agent.cli("undrain", "orders", "--timeout", "1500ms")
    assert result.returncode == 1
    assert "the drain is lifted" in result.stderr and "status 503" in result.stderr
    backend.status = 200
    assert agent.cli("wait", "orders").returncode == 0 and zk.ids("orders")


def test_wait_is_not_satisfied_by_a_pass_from_before_it_began(listed, backend):
    agent = listed(service(backend, interval="200ms", fall=100))
    backend.status = 503
    wait_until(lambda: agent.get("/v1/local").json["services"][0]["checks"][0]["failures"])
    waiter = agent.spawn_cli("wait", "orders")
    assert_stays(lambda: waiter.running and agent.ids("orders"), 0.7)
    backend.status = 200
    assert waiter.wait() == 0

    agent.configure(services=[service(backend, interval="1h")])
    agent.cli("reload")
    wait_until(lambda: agent.cli("wait", "orders", "--timeout", "0").returncode == 0)
    result = agent.cli("wait", "orders", "--timeout", "300ms")
    assert result.returncode == 1 and "no fresh pass" in result.stderr


def test_wait_may_begin_before_the_agent_and_the_service(zk, make_agent):
    agent = make_agent(start=False)
    waiter = agent.spawn_cli("wait", "orders")
    agent.start()
    assert_stays(lambda: waiter.running, 0.3)
    agent.cli("register", "--name", "orders", "--port", 1, "--check", "none")
    assert waiter.wait() == 0 and zk.ids("orders")

    result = agent.cli("wait", "order", "--timeout", "100ms")
    assert result.returncode == 1 and 'Did you mean "orders"?' in result.stderr


def test_a_command_takes_several_services_and_changes_none_if_one_is_unknown(zk, agent):
    for port, name in enumerate("abc", 1):
        agent.cli("register", "--name", name, "--port", port, "--check", "ttl=1m")

    def listed_after(*call):
        result = agent.cli(*call)
        assert result.returncode == 0, result
        return [name for name in "abc" if zk.ids(name)]

    listed_after("heartbeat", "a", "b", "c")
    wait_until(lambda: agent.cli("wait", "a", "b", "c", "--timeout", "0").returncode == 0)
    for command in ["drain", "deregister"]:
        assert agent.cli(command, "a", "absent").returncode == 1 and zk.ids("a")
    assert listed_after("drain", "a", "b", "a-1", "--hold", "0") == ["c"]
    listed_after("undrain", "a", "b", "--timeout", "0")
    listed_after("heartbeat", "a", "b")
    wait_until(lambda: zk.ids("a") and zk.ids("b"))
    assert listed_after("deregister", "a", "c", "c-3") == ["b"]
