"""A reload applies the differences in the services, and nothing else."""

from signal import SIGHUP, SIGKILL, SIGUSR2

import pytest
import yaml

from harness import wait_for_value, wait_until
from harness.local import checked, entry, reach, registered_path, states, unchecked


def reload_by_signal(agent):
    done = agent.log.count("reloaded the configuration")
    agent.signal(SIGHUP)
    wait_for_value(lambda: agent.log.count("reloaded the configuration"), done + 1)


def reload_by_request(agent):
    agent.post("/v1/reload").expect(200)


@pytest.mark.parametrize("reload", [reload_by_signal, reload_by_request])
def test_only_the_differences_are_written(zk, make_agent, reload):
    agent = make_agent(services=[unchecked(port=port) for port in (1, 2, 3)])
    _, changed, removed = (registered_path(agent, zk, f"orders-{port}") for port in (1, 2, 3))
    watcher = zk.watch()
    services = [unchecked(port=1), unchecked(port=2, metadata={"version": "2"}), unchecked(port=4)]
    agent.configure(services=services)
    reload(agent)
    added = registered_path(agent, zk, "orders-4")
    expected = [("changed", changed), ("created", added), ("deleted", removed)]
    wait_for_value(lambda: sorted(watcher.events), expected)
    wait_for_value(lambda: states(agent), {f"orders-{port}": "registered" for port in (1, 2, 4)})


def test_an_unchanged_reload_writes_nothing_and_resets_no_check(zk, make_agent, backend):
    agent = make_agent(services=[checked(backend.port, interval="1h")])
    registered_path(agent, zk, "orders")
    before = agent.get("/v1/local").json
    with zk.assert_no_writes():
        reload_by_request(agent)
        after = agent.get(f"/v1/local?index={before['index']}&wait=300ms").json
    assert after["index"] == before["index"]
    assert after["services"][0]["checks"][0]["passes"] == len(backend.requests) == 1


def test_a_changed_check_does_not_take_a_passing_service_out(zk, make_agent, backend):
    agent = make_agent(services=[checked(backend.port)])
    registered_path(agent, zk, "orders")
    with zk.assert_no_writes():
        agent.configure(services=[checked(backend.port, http="/ready")])
        reload_by_request(agent)
        wait_for_value(lambda: [each.path for each in backend.requests[-2:]], ["/ready"] * 2)


def test_a_new_zone_reaches_every_node(zk, make_agent):
    agent = make_agent(zone="a", services=[unchecked(port=1)])
    agent.put("/v1/local/k?wait=20s", json=unchecked(port=2)).expect(200)
    agent.configure(zone="b")
    reload_by_request(agent)
    wait_for_value(
        lambda: [each["payload"]["metadata"]["zone"] for each in zk.instances("orders").values()],
        ["b", "b"],
    )


def test_files_come_and_go_in_services_dir(zk, make_agent):
    agent = make_agent(start=False, services_dir="services.d")
    (agent.folder / "services.d").mkdir()
    agent.start()
    file = agent.folder / "services.d" / "orders.yaml"
    file.write_text(yaml.safe_dump(unchecked()))
    reload_by_signal(agent)
    assert reach(agent, "registered")["origin"] == f"{file}:1"

    with zk.assert_no_writes():
        moved = file.rename(file.with_name("moved.yml"))
        reload_by_request(agent)
        assert entry(agent)["origin"] == f"{moved}:1"
        file.write_text("name: billing\nport: eighty\n")
        assert f"{file}:2" in agent.post("/v1/reload").expect(422).json["detail"]
        assert states(agent) == {"orders-8080": "registered"}

    file.unlink()
    moved.unlink()
    reload_by_request(agent)
    assert agent.ids("orders") == []
    wait_for_value(lambda: zk.ids("orders"), [])


def test_a_file_takes_a_key_over_from_a_caller(zk, agent):
    agent.put("/v1/local/orders-8080?wait=20s", json=unchecked()).expect(200)
    with zk.assert_no_writes():
        agent.configure(services=[unchecked()])
        reload_by_request(agent)
        assert entry(agent)["source"] == "file"
        wait_for_value(lambda: list((agent.state_dir / "local").iterdir()), [])
    agent.configure(services=None)
    agent.restart(SIGKILL)
    assert states(agent) == {}


def test_two_keys_never_share_a_node(zk, agent):
    agent.put("/v1/local/first?wait=20s", json=unchecked()).expect(200)
    agent.configure(services=[unchecked()])
    reload_by_request(agent)
    assert '"first"' in reach(agent, "conflict")["reason"]
    agent.delete("/v1/local/first?wait=20s").expect(200)
    registered_path(agent, zk)
    assert len(zk.ids("orders")) == 1


def test_a_long_reload_is_whole_when_it_is_answered_and_new_keys_keep_their_nodes(zk, make_agent):
    def services(prefix):
        return [unchecked(port=1000 + n, key=f"{prefix}{n}") for n in range(300)]

    agent = make_agent(services=services("old"))
    wait_for_value(lambda: list(states(agent).values()), ["registered"] * 300)
    agent.configure(services=services("new"))
    with zk.assert_no_writes():
        agent.post("/v1/reload").expect(200)
        assert set(states(agent)) == {each["key"] for each in services("new")}
        wait_for_value(lambda: set(states(agent).values()), {"registered"})


def test_reloads_a_host_drain_and_a_stop_may_come_during_a_long_reload(zk, make_agent):
    def services(prefix):
        return [unchecked(port=1000 + n, key=f"{prefix}{n}") for n in range(300)]

    agent = make_agent(services=services("a"))
    wait_for_value(lambda: len(zk.ids("orders")), 300)
    calls = []
    for prefix, path in ("b", "/v1/drain?wait=20s"), ("c", "/v1/drain?wait=20s&reason=again"):
        agent.configure(services=services(prefix))
        calls += [agent.send("POST", "/v1/reload"), agent.send("PUT", path)]
    for call in calls:
        call.reply().expect(200)
    assert states(agent) == {each["key"]: "drained" for each in services("c")}
    assert zk.ids("orders") == []

    agent.delete("/v1/drain?wait=20s").expect(200)
    agent.configure(services=services("d"))
    with zk.assert_no_writes("/services"), agent.send("POST", "/v1/reload"):
        wait_until(lambda: agent.get("/v1/local/d0").status == 200)
        agent.restart(SIGUSR2)
        wait_for_value(lambda: states(agent), {each["key"]: "registered" for each in services("d")})


def test_a_reload_counts_a_key_that_it_takes_over_once_against_the_limit(network, make_agent):
    network.cut()
    agent = make_agent(network, ready=False)
    agent.put("/v1/local/k", json=unchecked()).expect(202)
    services = [unchecked(port=10000 + n) for n in range(2000)]
    agent.configure(services=services)
    assert "over the limit" in agent.post("/v1/reload").json["detail"]
    agent.configure(services=[*services[1:], unchecked(key="k")])
    agent.post("/v1/reload").expect(200)
