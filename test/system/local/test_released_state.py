"""Starting on the state folders that released versions wrote, which are kept in test/state."""

import json
import shutil
from pathlib import Path
from signal import SIGUSR2

import pytest

from harness import wait_for_value
from harness.cache import REPOSITORY
from harness.local import edit_state_file, entry, owner_of, reach, states, unchecked

ENSEMBLE = "zookeeper.test:30750"  # Unknown to the tests' resolver, so it is never reached.
FILED = unchecked("filed", 8001, key="filed")
ORDERS = unchecked("orders", 8002, secure=True, metadata={"version": "2", "motto": "größer"})
JOB = unchecked("job", 8006)
UP = {"instance_status": "UP"}
STATES = {"filed": "registered", "orders": "registered", "drained": "drained", "failed": "failing"}


def install(agent, version, **session):
    """Copy a folder, and make its session that of this boot and of this copy."""
    shutil.rmtree(agent.state_dir, ignore_errors=True)
    shutil.copytree(REPOSITORY / "test/state" / version, agent.state_dir)
    boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    inode = str(agent.state_dir.stat().st_ino)
    edit_state_file(agent.state_dir / "session", boot=boot, folder=inode, **session)


def install_with_live_session(agent):
    """Version 1's files, with a session that has their nodes. Returns its id."""
    agent.configure(zookeeper={"session_timeout": "5m"}, services=[FILED, ORDERS, JOB])
    agent.post("/v1/reload").expect(200)
    wait_for_value(lambda: list(states(agent).values()), ["registered"] * 3)
    agent.kill()
    saved = json.loads((agent.state_dir / "session").read_text().partition("\n")[2])
    install(agent, "1", **{name: saved[name] for name in ("ensemble", "session", "password")})
    agent.configure(services=[FILED])
    return int(saved["session"])


@pytest.mark.parametrize("version", ["1"])
def test_every_registration_drain_and_snapshot_entry_is_found(make_agent, version):
    agent = make_agent(ENSEMBLE, start=False, services=[FILED])
    install(agent, version)
    for _ in ("as released", "as this version left it"):
        agent.start()
        listed = agent.get("/v1/local").json
        assert [
            (each["key"], each["source"], each["name"], each["port"], each["state"])
            for each in listed["services"]
        ] == [
            ("attached", "attached", "job", 8006, "disconnected"),
            ("drained", "api", "stock", 8003, "drained"),
            ("failed", "api", "failed", 8005, "failing"),
            ("filed", "file", "filed", 8001, "disconnected"),
            ("orders", "api", "orders", 8002, "disconnected"),
        ]
        orders = entry(agent, "orders")
        assert orders["secure"] and orders["metadata"].items() >= ORDERS["metadata"].items()
        assert [listed["services"][1]["drain"], *listed["unused_drains"]] == [
            {"key": "drained", "name": "stock", "reason": "new disk", "since": 1799078396043},
            {"key": "gone", "name": "gone", "reason": "", "since": 1799078396089},
        ]

        def instances(name):
            found = agent.get(f"/v1/services/{name}?all=true").expect(200).json["instances"]
            return sorted((each["uri"], each["healthy"], each["metadata"]) for each in found)

        assert instances("billing") == [
            ("http://127.0.0.1:9001", True, UP | {"zone": "a", "version": "1.10"}),
            ("http://127.0.0.1:9002", False, {"instance_status": "OUT_OF_SERVICE"}),
        ]
        assert instances("team/mail") == [("https://[::1]:9443", True, UP)]
        assert instances("orders") == [("https://127.0.0.1:8002", True, orders["metadata"])]
        assert instances("filed") == [("http://127.0.0.1:8001", True, UP)]
        assert instances("job") == [("http://127.0.0.1:8006", True, UP)]
        agent.stop(SIGUSR2)


@pytest.mark.parametrize(
    "version, uri", [("2", "https://127.0.0.1:9001/shop"), ("3", "http://127.0.0.1:9001")]
)
def test_a_later_snapshot_is_found(make_agent, version, uri):
    agent = make_agent(ENSEMBLE, start=False, zookeeper={"root": "/registry"})
    shutil.copytree(REPOSITORY / "test/state" / version, agent.state_dir, dirs_exist_ok=True)
    agent.start()
    assert agent.ids("billing") == ["billing-1"]
    assert agent.get("/v1/pick/billing").json["uri"] == uri
    assert agent.ids("billing", "all=true") == ["billing-1", "billing-2"]
    assert agent.get("/v1/pick/team/mail").json["uri"] == "https://[::1]:9443"


def test_an_upgrade_resumes_the_session_and_knows_the_nodes_in_its_changes(zk, agent):
    session = install_with_live_session(agent)
    watcher = zk.watch()
    job = zk.path("job", *zk.ids("job"))
    agent.start().delete("/v1/local/attached?wait=20s")
    wait_for_value(lambda: states(agent), STATES)
    wait_for_value(lambda: zk.ids("job"), [])
    assert [each for each in watcher.events if each.path != "/services/job"] == [("deleted", job)]
    assert owner_of(zk, zk.path("orders", *zk.ids("orders"))) == session
    agent.stop(SIGUSR2)
    assert not (agent.state_dir / "session-changes").exists()


def test_changes_to_an_older_session_file_are_ignored(make_agent):
    agent = make_agent(ENSEMBLE, start=False)
    install(agent, "1", generation="a-later-one")
    assert "attached" not in states(agent.start())


@pytest.mark.parametrize("damage", ["cut short", "zeros in the middle"])
def test_a_session_with_torn_changes_is_not_resumed(zk, network, make_agent, damage):
    agent = make_agent(network)
    session = install_with_live_session(agent)
    changes = agent.state_dir / "session-changes"
    whole = changes.read_bytes()
    changes.write_bytes(whole[:-300] if damage == "cut short" else whole[:-300] + bytes(9) + b"\n")
    agent.start()
    path = zk.path("orders", reach(agent, "registered", "orders")["id"])
    assert owner_of(zk, path) != session
    network.expire(session)
    wait_for_value(lambda: zk.ids("job"), [])
    assert zk.ids("filed") and zk.ids("orders")
