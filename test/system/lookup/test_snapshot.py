"""An agent that restarts during an outage answers from its snapshot, or not at all."""

from signal import SIGKILL, SIGTERM

import pytest

from harness import assert_stays, wait_for_value, wait_until
from harness.catalog import counts, is_stale, status, wait_in_sync


def snapshot(agent):
    return agent.state_dir / "catalog"


def listing(agent, name):
    answer = agent.get(f"/v1/services/{name}?all=true&order=id").expect(200).json
    return answer["instances"]


@pytest.mark.parametrize("signal", [SIGTERM, SIGKILL])
def test_a_restart_during_an_outage_gives_the_same_answers(zk, network, make_agent, signal):
    agent = make_agent(network)
    zk.client.ensure_path("/services/empty")
    zk.put_instance("a/b", "down", status="OUT_OF_SERVICE")
    zk.put_instance("a/b", "secure", sslPort=8443, metadata={"zone": 'zü"rich\n', "": ""})
    zk.put_instance("a/b", "shop", uriSpec="https://{address}:{port}/shop")
    zk.put_instance("orders", "the-last-one", address="::1")
    wait_until(lambda: snapshot(agent).exists() and b"the-last-one" in snapshot(agent).read_bytes())
    before = counts(agent), listing(agent, "a/b"), listing(agent, "orders")

    network.cut()
    agent.restart(signal)
    assert (counts(agent), listing(agent, "a/b"), listing(agent, "orders")) == before
    assert is_stale(agent, "orders")
    assert snapshot(agent).stat().st_mode & 0o777 == 0o600


def test_zookeeper_corrects_the_snapshot_as_after_any_outage(zk, make_agent):
    for name in ("shrunk", "gone"):
        zk.put_instance(name, "a")
        zk.put_instance(name, "b")
    zk.client.ensure_path("/services/empty")
    agent = make_agent()
    agent.stop()
    zk.delete_instance("shrunk", "a")
    for name in ("gone", "empty"):
        zk.client.delete(f"/services/{name}", recursive=True)
    agent.start()
    wait_in_sync(agent)
    assert counts(agent) == {"gone": 2, "shrunk": 1}
    assert status(agent)["catalog"]["held"] == 2


@pytest.mark.parametrize(
    "spoil, complaint",
    [
        (lambda data: data[:-5], "damaged"),
        (lambda data: b"", "not a zkside catalog file"),
        (lambda data: b"\x89PNG\r\n" + data, "not a zkside catalog file"),
        (lambda data: data.replace(b"catalog 3 ", b"catalog 99 "), "newer"),
    ],
    ids=["torn", "empty", "foreign", "newer"],
)
def test_a_bad_snapshot_is_reported_and_replaced(zk, network, make_agent, spoil, complaint):
    zk.put_instance("orders", "a")
    agent = make_agent(network)
    agent.stop()
    snapshot(agent).write_bytes(spoil(snapshot(agent).read_bytes()))
    network.cut()
    agent.start(ready=False)
    assert agent.get("/v1/services/orders").expect(503).json["code"] == "not_ready"
    assert complaint in status(agent)["catalog"]["snapshot_problem"]
    assert complaint in agent.log

    network.heal()
    wait_for_value(lambda: status(agent)["catalog"]["snapshot_problem"], None)
    assert agent.ids("orders") == ["a"]


@pytest.mark.parametrize("change", ["root", "chroot", "ensemble", "watch"])
def test_the_snapshot_of_another_registry_is_not_served(zk, network, make_agent, change):
    zk.put_instance("orders", "a")
    agent = make_agent(network)
    agent.stop()
    network.cut()
    agent.configure(
        {
            "root": {"zookeeper": {"root": "/other"}},
            "chroot": {"zookeeper": {"connect": network.address + "/other"}},
            "ensemble": {"zookeeper": {"connect": "unknown.test:2181" + zk.chroot}},
            "watch": {"catalog": {"watch": "on-demand"}},
        }[change]
    )
    agent.start(ready=False)
    agent.get("/v1/services").expect(503)
    assert "another registry" in status(agent)["catalog"]["snapshot_problem"]


def test_a_full_disk_is_reported_and_spoils_nothing(zk, network, make_agent):
    zk.put_instance("orders", "a")
    agent = make_agent(network)
    agent.stop()
    saved = snapshot(agent).read_bytes()
    zk.put_instances("big", 500)
    # Past this size a write fails, as it does on a full disk.
    agent.wrapper = ["env", "--ignore-signal=XFSZ", "prlimit", "--fsize=16384"]
    agent.start()
    assert "cannot save" in wait_until(lambda: status(agent)["catalog"]["snapshot_problem"])
    assert counts(agent) == {"big": 500, "orders": 1}
    agent.stop()
    assert snapshot(agent).read_bytes() == saved
    assert [file.name for file in agent.state_dir.glob("catalog*")] == ["catalog"]


def test_a_busy_registry_is_saved_at_a_bounded_rate(zk, agent):
    wait_until(snapshot(agent).exists)
    versions = set()

    def change_and_look():
        zk.put_instance("orders", "a")
        versions.add(snapshot(agent).stat().st_mtime_ns)
        return len(versions) <= 4

    assert_stays(change_and_look, 1.5, interval=0.02)
    wait_until(lambda: change_and_look() and len(versions) > 1)
