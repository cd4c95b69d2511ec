"""Changing the metadata of a registered service, and what registering it again drops."""

from signal import SIGKILL

import pytest

from harness import wait_for_value
from harness.local import checked, entry, reach, registered_path, unchecked


def published(zk):
    """The metadata of each instance of `orders`, without Spring's status."""
    found = [node["payload"]["metadata"] for node in zk.instances("orders").values()]
    return [{key: each[key] for key in each if key != "instance_status"} for each in found]


def patch(agent, body, key="k"):
    return agent.request("PATCH", f"/v1/local/{key}?wait=20s", body=body.encode())


def test_set_changes_metadata_with_one_write_and_it_lasts(zk, agent, backend):
    service = checked(backend.port, interval="1h") | {"metadata": {"a": "1", "b": "2", "c": "3"}}
    agent.put("/v1/local/orders?wait=20s", json=service).expect(200)
    path = registered_path(agent, zk, "orders")
    before = zk.client.exists(path)
    command = ["set", "orders", "--meta", "weight=5", "--meta", "a=x=y", "--unset", "b"]
    assert agent.cli(*command).stdout == "orders: registered\n"
    assert agent.get("/v1/services/orders").json["instances"][0]["metadata"]["weight"] == "5"
    assert published(zk) == [{"a": "x=y", "c": "3", "weight": "5"}]
    after = zk.client.exists(path)
    assert (after.czxid, after.version) == (before.czxid, before.version + 1)
    assert entry(agent, "orders")["checks"][0]["passes"] == 1

    with zk.assert_no_writes():
        assert agent.cli(*command).returncode == 0
        agent.restart(SIGKILL)
        assert reach(agent, "registered", "orders")["metadata"]["weight"] == "5"


def test_a_patch_merges_as_json_merge_patches_do(zk, agent):
    agent.put("/v1/local/k?wait=20s", json=unchecked(metadata={"a": "1"})).expect(200)
    patch(agent, '{"metadata": {"v": 1.10, "on": true, "e": "", "absent": null}}').expect(200)
    assert published(zk) == [{"a": "1", "v": "1.10", "on": "true", "e": ""}]
    patch(agent, '{"metadata": null}').expect(200)
    assert published(zk) == [{}]


def test_a_bad_patch_changes_nothing(zk, agent):
    agent.put("/v1/local/k?wait=20s", json=unchecked(metadata={"a": "1" * 40000})).expect(200)
    too_big = '{"metadata": {"b": "%s"}}' % ("x" * 40000)  # Together with "a".
    bodies = ["", "[]", "{}", '{"port": 1}', '{"metadata": {}, "port": 1}', '{"metadata": [1]}']
    with zk.assert_no_writes():
        for body in [*bodies, '{"metadata": {"a": {"b": 1}}}', '{"metadata": {"": "x"}}', too_big]:
            patch(agent, body).expect(400)
        patch(agent, '{"metadata": {}}', "unknown").expect(404)
        agent.request("PATCH", "/v1/local/k", json={"metadata": {}}, unix=False).expect(403)
        for flags in [[], ["--meta", "a"], ["--meta", "a=2", "--unset", "a"]]:
            assert agent.cli("set", "k", *flags).returncode == 2
    assert entry(agent, "k")["metadata"]["a"] == "1" * 40000


def test_a_patch_is_no_heartbeat(zk, agent):
    agent.put("/v1/local/k?wait=20s", json=unchecked(checks=[{"ttl": "1h"}])).expect(200)
    agent.put("/v1/local/k/heartbeat?status=fail").expect(200)
    assert patch(agent, '{"metadata": {"a": "1"}}').expect(200).json["state"] == "failing"
    agent.put("/v1/local/k/heartbeat").expect(200)
    wait_for_value(lambda: published(zk), [{"a": "1"}])


def test_set_names_the_file_of_a_service_that_comes_from_one(make_agent):
    agent = make_agent(services=[unchecked()])
    result = agent.cli("set", "orders", "--meta", "a=1")
    assert result.returncode == 1 and f"comes from {agent.config_file}:" in result.stderr


def test_set_fails_while_zookeeper_is_away_and_is_carried_out_later(zk, network, make_agent):
    agent = make_agent(network)
    agent.put("/v1/local/k?wait=20s", json=unchecked()).expect(200)
    network.cut()
    result = agent.cli("set", "k", "--meta", "a=1", "--timeout", "200ms")
    assert result.returncode == 1 and "does not show the new metadata" in result.stderr
    network.heal()
    wait_for_value(lambda: published(zk), [{"a": "1"}])


def test_a_patch_outlasts_the_agent_for_a_caller_that_attaches_as_before(zk, agent):
    def attach(**metadata):
        call = agent.send("PUT", "/v1/local/k?attach=true", json=unchecked(metadata=metadata))
        assert call.response.status == 200
        reach(agent, "registered", "k")
        return call

    callers = [attach(a="1")]
    patch(agent, '{"metadata": {"a": "2"}}').expect(200)
    with zk.assert_no_writes():
        for _ in range(2):
            agent.restart(SIGKILL)
            callers.append(attach(a="1"))
    assert entry(agent, "k")["patched_metadata"] == {"a": "2"}
    agent.restart(SIGKILL)
    callers.append(attach(a="3"))
    assert published(zk) == [{"a": "3"}]


@pytest.mark.parametrize("interruption", ["restart", "lost state"])
def test_run_keeps_what_was_set_when_it_attaches_again(zk, agent, interruption):
    flags = ["--name", "orders", "--port", 8080, "--check", "none", "--meta", "a=1", "--hold", "0"]
    agent.spawn_cli("run", *flags, "--", "sleep", "600")
    reach(agent, "registered")
    assert agent.cli("set", "orders", "--meta", "weight=5", "--unset", "a").returncode == 0
    if interruption == "restart":
        agent.restart(SIGKILL)
    else:
        agent.stop()
        (agent.state_dir / "session").unlink()
        agent.start()
    reach(agent, "registered")
    assert published(zk) == [{"weight": "5"}]


def test_registering_again_says_what_it_dropped(agent, backend):
    flags = ["register", "--name", "orders", "--port", backend.port, "--key", "k"]
    full = ["--meta", "a=1", "--meta", "b=2", "--check", "http=/secret", "--secure"]
    assert agent.cli(*flags).stderr == agent.cli(*flags, *full).stderr == ""
    result = agent.cli(*flags, "--meta", "a=changed")
    assert result.returncode == 0
    assert "this dropped: metadata b=2, http check, secure." in result.stderr
    assert "dropped: metadata b=2" in agent.log

    bare = unchecked(port=backend.port)
    assert agent.put("/v1/local/k", json=bare).json["dropped"] == ["metadata a=changed"]
    assert "dropped" not in agent.put("/v1/local/k", json=bare).json


@pytest.mark.parametrize("weight", ["abc", "-1", ""])
def test_a_weight_that_is_no_number_is_taken_with_a_warning(make_agent, weight):
    bad = {"metadata": {"weight": weight}}
    agent = make_agent(services=[unchecked("filed", key="filed", **bad)])
    agent.put("/v1/local/put", json=unchecked("put", **bad))
    agent.put("/v1/local/patched", json=unchecked())
    agent.request("PATCH", "/v1/local/patched", json=bad)
    for key in "filed", "put", "patched":
        assert reach(agent, "registered", key)["metadata"]["weight"] == weight
        assert f'{key}: metadata.weight: got "{weight}"' in agent.log


def test_the_commands_warn_of_a_weight_that_is_no_number(agent):
    service = ["--name", "orders", "--check", "none", "--port"]
    for command in ["register", *service, "1"], ["set", "orders"], ["run", *service, "2"]:
        program = ["--", "true"] if command[0] == "run" else []
        for weight, warns in ("abc", True), ("2", False):
            result = agent.cli(*command, "--meta", f"weight={weight}", *program)
            assert result.returncode == 0 and ("metadata.weight" in result.stderr) == warns
