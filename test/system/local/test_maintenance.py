"""The drain of a whole host, drains that keep enough instances, and endpoints of several hosts."""

import json
from signal import SIGKILL

import pytest
from kazoo.security import OPEN_ACL_UNSAFE, make_acl

from harness import assert_stays, wait_for_value, wait_until
from harness.local import checked, entry, owner_of, reach, registered_path, states, unchecked

LOCK = "/zkside-drains"


@pytest.fixture
def host(make_agent, zk):
    """`host(*services, via=)`: an agent with no hold, whose services have settled."""

    def make(*services, via=None):
        agent = make_agent(via, services=list(services), hold="0")
        wait_until(lambda: set(states(agent).values()) <= {"registered", "standby", "conflict"})
        return agent

    return make


def succeed(agent, *command):
    result = agent.cli(*command)
    assert result.returncode == 0, result
    return result


def drained(agent):
    return [key for key, state in states(agent).items() if state == "drained"]


# The whole host


def test_a_drained_host_keeps_out_later_services_also_after_a_restart(zk, host):
    agent = host(unchecked())
    succeed(agent, "drain", "--all", "--reason", "kernel")
    assert not zk.ids("orders")
    assert (agent.state_dir / "local/host-drain").read_text().startswith("zkside host-drain 1 ")

    later = agent.put("/v1/local/later", json=unchecked("later")).expect(202).json
    assert later["reason"] == "drained with the whole host: kernel"
    agent.restart(SIGKILL)
    agent.configure(services=[unchecked(), unchecked("filed")])
    succeed(agent, "reload")
    attached = agent.send("PUT", "/v1/local/job?attach=true", json=unchecked("job"))
    assert attached.response.status == 200
    assert_stays(lambda: len(drained(agent)) == 4 and not zk.children("/services/later"), 0.3)
    assert agent.get("/v1/local").json["host_drain"]["reason"] == "kernel"
    assert "zkside undrain --all" in agent.cli("explain", "later").stdout

    refused = agent.cli("undrain", "later")
    assert refused.returncode == 1 and 'Run "zkside undrain --all"' in refused.stderr
    succeed(agent, "undrain", "--all")
    assert all(zk.ids(name) for name in ["orders", "later", "filed", "job"])
    assert not (agent.state_dir / "local/host-drain").exists()


def test_undraining_the_host_lists_the_drains_that_remain(zk, host):
    agent = host(unchecked(), unchecked("broken"))
    agent.put("/v1/local/gone", json=unchecked("gone")).expect(202)
    agent.put("/v1/local/gone/drain?wait=20s").expect(200)
    agent.delete("/v1/local/gone?wait=20s").expect(200)
    agent.put("/v1/local/broken-8080/drain?reason=bad+build&wait=20s").expect(200)
    assert agent.put("/v1/drain?wait=20s").expect(200).json["withdrawn"]

    lines = succeed(agent, "undrain", "--all").stdout.splitlines()
    assert lines[0].startswith("broken-8080: still drained: bad build;")
    assert lines[1].startswith("gone: still drained;")
    assert lines[2:] == ["orders-8080: registered"]
    assert not zk.ids("broken")
    again = json.loads(succeed(agent, "undrain", "--all", "--json").stdout)
    assert [drain["key"] for drain in again["drains"]] == ["broken-8080", "gone"]


def test_the_end_of_a_hosts_drain_takes_a_fresh_pass(zk, host, backend):
    agent = host(checked(backend.port, interval="1h"))
    first = agent.put("/v1/drain?reason=a&wait=20s").expect(200).json["host_drain"]
    assert agent.put("/v1/drain").expect(200).json["host_drain"] == first
    backend.status = 503
    assert agent.delete("/v1/drain?wait=300ms").expect(202).json["host_drain"] is None
    assert not zk.ids("orders")
    backend.status = 200
    agent.delete("/v1/drain?wait=20s").expect(200)
    assert zk.ids("orders")


def test_a_host_with_no_services_can_be_drained_but_only_by_a_trusted_caller(agent):
    agent.put("/v1/drain", unix=False).expect(403)
    agent.put("/v1/local/*/drain").expect(404)
    agent.put("/v1/drain?reason=" + "x" * 513).expect(400)
    assert agent.get("/v1/local").json["host_drain"] is None
    succeed(agent, "drain", "--all")
    assert "The whole host is drained" in agent.cli("status").stdout
    agent.delete("/v1/local/*/drain").expect(404)
    assert agent.put("/v1/local/k", json=unchecked()).json["state"] == "drained"


def test_a_hosts_drain_that_cannot_be_read_keeps_it_out(zk, host):
    agent = host(unchecked())
    agent.put("/v1/drain?wait=20s").expect(200)
    agent.stop()
    file = agent.state_dir / "local/host-drain"
    file.write_text(file.read_text().replace("host-drain 1 ", "host-drain 2 "))
    agent.start()
    assert "cannot be read" in entry(agent)["reason"]
    assert "a newer zkside" in agent.get("/v1/status").json["local"]["unreadable_files"][0]
    agent.delete("/v1/drain?wait=20s").expect(200)
    assert zk.ids("orders") and not file.exists()


# Keeping enough instances


def test_min_healthy_counts_only_other_endpoints_that_get_traffic(zk, host):
    agent = host(unchecked())
    zk.put_instance("orders", "good", port=1)
    zk.put_instance("orders", "same-as-good", port=1)
    zk.put_instance("orders", "out", port=2, metadata={"instance_status": "OUT_OF_SERVICE"})
    zk.put_instance("orders", "weightless", port=3, metadata={"weight": "0"})
    with zk.assert_no_writes():
        result = agent.cli("drain", "orders", "--min-healthy", "2")
        refusal = agent.put("/v1/drain?min_healthy=2").expect(409).json
    assert result.returncode == 1
    assert "nothing was drained: orders would be left with 1 healthy instance," in result.stderr
    assert refusal["code"] == "too_few_instances"
    assert not drained(agent)

    succeed(agent, "drain", "orders", "--min-healthy", "1")
    assert entry(agent)["withdrawn"]
    # It takes nothing more away, so a script may run again.
    succeed(agent, "drain", "orders", "--min-healthy", "5")


def test_min_healthy_and_the_hosts_drain_follow_the_rules(zk, host):
    agent = host(unchecked(port=1), unchecked(port=2))
    zk.put_instance("orders", "other", port=3)
    wait_until(lambda: "other" in agent.ids("orders"))
    succeed(agent, "disable", "orders", "other")
    succeed(agent, "disable", "orders", "127.0.0.1:2")
    assert agent.cli("drain", "orders-1", "--min-healthy", "1").returncode == 1
    succeed(agent, "drain", "--all")
    assert "orders-2: disabled" in succeed(agent, "undrain", "--all").stdout


def test_min_healthy_drains_several_services_together_or_not_at_all(zk, host):
    agent = host(unchecked(port=1), unchecked(port=2), unchecked("billing"))
    zk.put_instance("billing", "other", port=9)
    for words in [("billing", "orders", "--all"), ("--all",)]:
        assert agent.cli("drain", *words, "--min-healthy", "1").returncode == 1
        assert not drained(agent)
    zk.put_instance("orders", "other", port=9)
    succeed(agent, "drain", "billing", "orders", "--all", "--min-healthy", "1")
    assert zk.ids("orders") == zk.ids("billing") == ["other"]


def test_min_healthy_waits_up_to_the_timeout_and_an_abandoned_wait_drains_nothing(zk, host):
    agent = host(unchecked(), unchecked("billing"))
    abandoned = agent.spawn_cli("drain", "billing", "--min-healthy", "1", "--timeout", "1m")
    waiting = agent.spawn_cli("drain", "orders", "--min-healthy", "1", "--timeout", "1m")
    assert_stays(lambda: waiting.running and abandoned.running and not drained(agent), 0.8)
    abandoned.kill()
    zk.put_instance("orders", "new", port=1)
    assert waiting.wait() == 0
    zk.put_instance("billing", "new", port=1)
    assert_stays(lambda: drained(agent) == ["orders-8080"], 0.4)


def test_hosts_that_drain_at_once_leave_enough(zk, host):
    agents = [host(unchecked(port=port, key="k")) for port in (1, 2, 3, 4)]
    for _ in range(3):
        wait_until(lambda: all(len(agent.ids("orders")) == 4 for agent in agents))
        calls = [agent.send("PUT", "/v1/local/k/drain?min_healthy=2&wait=20s") for agent in agents]
        assert sorted(call.reply().status for call in calls) == [200, 200, 409, 409]
        assert len(zk.ids("orders")) == 2
        for agent in agents:
            agent.delete("/v1/local/k/drain?wait=20s").expect(200)
    wait_for_value(lambda: zk.children(LOCK), [])


def test_min_healthy_counts_again_once_it_has_the_lock(zk, host):
    zk.put_instance("orders", "other", port=1)
    agent = host(unchecked())
    wait_until(lambda: "other" in agent.ids("orders"))
    blocker = zk.client.create(f"{LOCK}/_c_0-lock-", sequence=True, ephemeral=True, makepath=True)
    call = agent.send("PUT", "/v1/local/orders-8080/drain?min_healthy=1")
    wait_until(lambda: len(zk.children(LOCK)) == 2)
    change = zk.client.transaction()
    change.delete(zk.path("orders", "other"))
    change.delete(blocker)
    change.commit()
    assert call.reply().expect(409).json["code"] == "too_few_instances"
    assert not drained(agent)


def test_min_healthy_counts_by_the_rules_that_zookeeper_has(zk, host):
    zk.put_instance("orders", "other", port=1)
    agent = host(unchecked())
    wait_until(lambda: "other" in agent.ids("orders"))
    # The agent's watch finds this node only when it next tries the folder that it may not list.
    unlisted = [make_acl("world", "anyone", create=True, admin=True)]
    zk.client.ensure_path("/zkside")
    zk.client.create("/zkside/services", acl=unlisted)
    rules = {"version": 1, "disabled": [{"id": "other"}]}
    zk.client.create("/zkside/services/orders", json.dumps(rules).encode())
    refusal = agent.put("/v1/local/orders-8080/drain?min_healthy=1").expect(409)
    assert refusal.json["code"] == "too_few_instances"
    zk.client.set_acls("/zkside/services", OPEN_ACL_UNSAFE)


def test_a_disable_waits_for_a_drain_and_then_counts(zk, agent):
    for port, id in enumerate(["kept", "drained"], 1):
        zk.put_instance("orders", id, port=port)
    wait_until(lambda: len(agent.ids("orders")) == 2)
    drain = zk.client.create(f"{LOCK}/_c_0-lock-", sequence=True, ephemeral=True, makepath=True)
    call = agent.send("PUT", "/v1/rules/orders", json={"disabled": [{"id": "kept"}]})
    wait_until(lambda: len(zk.children(LOCK)) == 2)
    change = zk.client.transaction()
    change.delete(zk.path("orders", "drained"))
    change.delete(drain)
    change.commit()
    assert "no instance that takes traffic" in call.reply().expect(409).json["detail"]
    wait_for_value(lambda: zk.children(LOCK), [])


def test_only_an_unforced_disable_needs_the_drains_lock(zk, agent):
    ids = zk.put_instances("orders", 3)
    wait_until(lambda: len(agent.ids("orders")) == 3)
    zk.client.create(f"{LOCK}/_c_0-lock-", sequence=True, ephemeral=True, makepath=True)
    refused = agent.cli("disable", "orders", ids[0])
    assert refused.returncode == 1 and "--force" in refused.stderr
    for id in ids[:2]:
        succeed(agent, "disable", "orders", id, "--force")
    succeed(agent, "enable", "orders", ids[0])
    succeed(agent, "split", "orders", "version=2", "5%")


@pytest.mark.parametrize("closed", ["/", LOCK])
def test_an_agent_that_may_not_take_the_drains_lock_can_still_disable(zk, agent, closed):
    ids = zk.put_instances("orders", 2)
    wait_until(lambda: len(agent.ids("orders")) == 2)
    for path in "/zkside/services", closed:
        zk.client.ensure_path(path)
    zk.client.set_acls(closed, [make_acl("world", "anyone", read=True, admin=True)])
    succeed(agent, "disable", "orders", ids[0])
    assert agent.ids("orders") == ids[1:]
    assert "no instance that takes traffic" in agent.cli("disable", "orders", ids[1]).stderr
    zk.client.set_acls(closed, OPEN_ACL_UNSAFE)


def test_min_healthy_refuses_while_zookeeper_is_away(zk, host, network):
    zk.put_instance("orders", "other", port=1)
    agent = host(unchecked(), via=network)
    network.cut()
    wait_until(lambda: agent.get("/v1/services/orders").headers["Zkside-Stale"])
    result = agent.cli("drain", "orders", "--min-healthy", "1")
    assert result.returncode == 1 and "nothing was drained" in result.stderr
    assert not drained(agent)


def test_min_healthy_refuses_if_the_locks_path_is_used_for_something_else(zk, host):
    zk.put_instance("orders", "other", port=1)
    zk.client.create(f"{LOCK}/no-lock", makepath=True)
    agent = host(unchecked())
    wait_until(lambda: len(agent.ids("orders")) == 2)
    for target in "orders", "--all":
        result = agent.cli("drain", target, "--min-healthy", "1")
        assert result.returncode == 1 and "nothing was drained" in result.stderr
        assert not drained(agent)
    # A 409 with the code `conflict` would say that the drain stands.
    assert agent.put("/v1/drain?min_healthy=1").expect(503).json["code"] == "unavailable"


def test_min_healthy_refuses_bad_input(host):
    agent = host(unchecked())
    for query in ["min_healthy=-1", "min_healthy=x", "timeout=1s", "with=a"]:
        agent.put(f"/v1/local/orders-8080/drain?{query}").expect(400)
    agent.put("/v1/local/orders-8080/drain?min_healthy=0&with=unknown").expect(404)
    assert agent.cli("drain", "orders", "--min-healthy", "50%").returncode == 2
    assert not drained(agent)


# One endpoint, several hosts


@pytest.mark.parametrize("words", [["orders"], ["--all"]])
def test_a_drain_fails_if_another_agent_takes_the_endpoint_over(zk, host, words):
    owner, other = host(unchecked()), host(unchecked())
    assert "shared: true" in reach(other, "conflict")["reason"]
    result = owner.cli("drain", *words, "--hold", "1h")
    assert result.returncode == 1 and "orders-8080 is still listed" in result.stderr
    assert entry(owner)["still_listed"] and entry(owner)["state"] == "drained"
    wait_for_value(lambda: owner.ids("orders"), zk.ids("orders"))
    owner.put("/v1/local/orders-8080/drain" if words == ["orders"] else "/v1/drain").expect(409)

    succeed(other, "drain", "orders")
    succeed(owner, "drain", *words)
    assert not zk.ids("orders")


@pytest.mark.parametrize("fault", ["disconnect", "expire"])
def test_a_takeover_is_noticed_also_after_a_reconnect(zk, host, network, fault):
    agent = host(unchecked(), via=network)
    agent.put("/v1/local/orders-8080/drain?wait=20s").expect(200)
    getattr(network, fault)()
    host(unchecked())
    wait_until(lambda: entry(agent)["still_listed"] and agent.ids("orders"))


def test_a_drain_fails_if_the_application_registers_itself_too(zk, host):
    agent = host(unchecked())
    zk.put_instance("orders", "by-spring", address="127.0.0.1", port=8080)
    result = agent.cli("drain", "orders")
    assert result.returncode == 1 and "still listed" in result.stderr
    assert "still listed" in agent.cli("explain", "orders").stdout


def test_the_other_hosts_of_a_shared_service_stand_by_and_take_over(zk, host):
    first, second = host(unchecked(shared=True)), host()
    path = registered_path(first, zk)
    flags = ["--name", "orders", "--port", 8080, "--check", "none", "--shared", "--wait", "20s"]
    assert "standby" in succeed(second, "register", *flags).stdout
    second.restart(SIGKILL)
    assert reach(second, "standby")["shared"]
    succeed(second, "wait", "orders")
    succeed(second, "explain", "orders")
    assert "warning" not in second.log

    # Maintenance of a host hands the service over, and that is no failure.
    session = owner_of(zk, path)
    succeed(first, "drain", "--all", "--min-healthy", "1")
    reach(second, "registered")
    assert owner_of(zk, path) not in (None, session)
    wait_for_value(lambda: first.ids("orders"), zk.ids("orders"))
    succeed(first, "undrain", "--all")
    assert entry(first)["state"] == "standby"

    # Whoever names the service wants its traffic to end.
    assert "still listed" in second.cli("drain", "orders").stderr
    reach(first, "registered")


def test_a_shared_service_that_fails_here_is_still_found_through_another_host(zk, host):
    beating = unchecked(shared=True, checks=[{"ttl": "1h"}])
    first, second = host(), host()
    for agent in (first, second):
        agent.put("/v1/local/k?wait=20s", json=beating).expect(200)
    first.put("/v1/local/k/heartbeat?status=fail").expect(200)
    reach(second, "registered", "k")
    wait_until(lambda: first.ids("orders"))


def test_a_drain_of_many_services_has_reached_all_when_it_is_answered(zk, make_agent):
    zk.client.ensure_path("/services/z")  # The server would delete a container once it is empty.
    beating = unchecked("z", key="z", checks=[{"ttl": "1h"}])
    agent = make_agent(services=[unchecked(port=1000 + n) for n in range(300)] + [beating])
    agent.put("/v1/local/z/heartbeat").expect(200)
    wait_until(lambda: len(agent.ids("orders")) == 300 and agent.ids("z"))
    agent.put("/v1/drain")
    assert agent.ids("z") == agent.ids("orders") == []
    agent.put("/v1/drain?wait=20s").expect(200)
    assert zk.ids("orders") == []
    with zk.assert_no_writes("/services/z"):
        agent.delete("/v1/drain").expect(202)
        assert entry(agent, "z")["state"] == "starting"
        wait_until(lambda: len(zk.ids("orders")) == 300)
    agent.put("/v1/local/z/heartbeat").expect(200)
    agent.delete("/v1/drain?wait=20s").expect(200)
