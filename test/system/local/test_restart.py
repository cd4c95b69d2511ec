"""Stopping the agent, and what the next process makes of what it left."""

import shutil
from signal import SIGINT, SIGKILL, SIGTERM, SIGUSR2

import pytest

from harness import assert_stays, free_port, wait_for_value, wait_until
from harness.healing import HEALING_SECONDS, written_at
from harness.local import (
    checked,
    edit_state_file,
    entry,
    owner_of,
    reach,
    registered_path,
    states,
    unchecked,
)

LONG_SESSION = {"session_timeout": "5m"}  # So that no node goes merely because its session did.


@pytest.mark.parametrize(
    "on_stop, number",
    [("remove", SIGTERM), ("remove", SIGINT), ("keep", SIGINT), ("drain", SIGINT)],
)
def test_stopping_removes_the_nodes(zk, make_agent, on_stop, number):
    agent = make_agent(on_stop=on_stop, zookeeper=LONG_SESSION, services=[unchecked()])
    registered_path(agent, zk)
    agent.stop(number)
    assert zk.ids("orders") == []


def test_on_stop_drain_removes_the_nodes_and_goes_on_answering(zk, make_agent):
    other = zk.put_instance("billing")
    agent = make_agent(on_stop="drain", hold="1h", services=[unchecked()])
    registered_path(agent, zk)
    agent.signal(SIGTERM)
    wait_for_value(lambda: zk.ids("orders"), [])
    assert states(agent) == {"orders-8080": "stopping"}
    agent.put("/v1/local/k", json=unchecked(port=1)).expect(503)
    assert_stays(lambda: agent.ids("billing") == [other] and not zk.ids("orders"), 0.3)
    agent.stop(SIGTERM)

    agent.configure(hold="200ms")
    registered_path(agent.start(), zk)
    agent.stop(SIGTERM)
    assert zk.ids("orders") == []


@pytest.mark.parametrize(
    "on_stop, number", [("remove", SIGUSR2), ("keep", SIGTERM), ("remove", SIGKILL)]
)
def test_a_restart_with_200_services_is_invisible(zk, make_agent, backend, on_stop, number):
    services = [{"name": f"s{n}", "port": backend.port} for n in range(100)]
    services += [unchecked(port=1000 + n) for n in range(99)]
    agent = make_agent(on_stop=on_stop, zone="a", services=services)
    agent.put("/v1/local/k?wait=20s", json=unchecked(checks=[{"ttl": "1h"}])).expect(200)
    wait_for_value(lambda: list(states(agent).values()), ["registered"] * 200)
    with zk.assert_no_writes():
        agent.restart(number)
        wait_for_value(lambda: list(states(agent).values()), ["registered"] * 200)


def test_a_restart_applies_what_changed_meanwhile(zk, make_agent):
    agent = make_agent(zookeeper=LONG_SESSION, services=[unchecked(port=n) for n in (1, 2, 3)])
    _, changed, removed = (registered_path(agent, zk, f"orders-{n}") for n in (1, 2, 3))
    agent.configure(services=[unchecked(port=1), unchecked(port=2, metadata={"version": "2"})])
    watcher = zk.watch()
    agent.restart(SIGKILL)
    wait_for_value(lambda: set(states(agent).values()), {"registered"})
    wait_for_value(lambda: sorted(watcher.events), [("changed", changed), ("deleted", removed)])

    agent.configure(services=None)
    agent.restart(SIGKILL)
    wait_for_value(lambda: zk.ids("orders"), [])


def test_after_a_clean_stop_there_is_nothing_to_connect_for(zk, network, make_agent):
    agent = make_agent(network, services=[unchecked()])
    registered_path(agent, zk)
    agent.stop()
    agent.configure(services=None)
    network.sessions.clear()
    agent.start()
    wait_until(lambda: network.sessions)
    assert_stays(lambda: len(network.sessions) == 1, 0.3)


def test_checks_carry_on_from_where_they_were(zk, make_agent, backend):
    agent = make_agent(services=[checked(backend.port)])
    registered_path(agent, zk, "orders")
    backend.hang()
    with zk.assert_no_writes():
        agent.restart(SIGKILL)
        assert reach(agent, "registered", "orders")["checks"][0]["passes"] == 0
    backend.close()
    wait_for_value(lambda: zk.ids("orders"), [])
    agent.restart(SIGUSR2)
    assert states(agent) == {"orders": "failing"}


@pytest.mark.parametrize("number", [SIGTERM, SIGKILL])
def test_an_old_pass_does_not_make_a_node(zk, network, make_agent, backend, number):
    agent = make_agent(network, services=[checked(backend.port)])
    registered_path(agent, zk, "orders")
    if number == SIGKILL:
        agent.kill()
        network.expire()
    else:
        agent.stop()
    backend.hang()
    watcher = zk.watch()
    agent.start()
    wait_until(lambda: entry(agent, "orders")["withdrawn"])
    assert_stays(lambda: states(agent) == {"orders": "starting"}, 0.3)
    assert [event for event in watcher.events if event.kind == "created"] == []
    backend.resume()
    registered_path(agent, zk, "orders")


def test_the_node_of_a_session_that_could_not_be_closed_is_replaced(zk, network, make_agent):
    agent = make_agent(network, zookeeper=LONG_SESSION, services=[unchecked(), unchecked("gone")])
    path = registered_path(agent, zk)
    registered_path(agent, zk, "gone-8080")
    earlier = owner_of(zk, path)
    network.cut()
    reach(agent, "disconnected")
    agent.stop()
    assert "has not confirmed" in agent.log and owner_of(zk, path) == earlier
    network.heal()
    agent.configure(services=[unchecked()])
    registered_path(agent.start(), zk)
    assert owner_of(zk, path) != earlier
    assert written_at(zk, path) < network.connected_at + HEALING_SECONDS
    wait_for_value(lambda: zk.ids("gone"), [])


def test_after_a_reboot_the_session_is_waited_out_and_attached_services_are_gone(
    zk, network, make_agent
):
    agent = make_agent(network, zookeeper=LONG_SESSION, services=[unchecked()])
    path = registered_path(agent, zk)
    earlier = owner_of(zk, path)
    with agent.send("PUT", "/v1/local/k?attach=true", json=unchecked("job")):
        reach(agent, "registered", "k")
        agent.kill()
    edit_state_file(agent.state_dir / "session", boot="an-earlier-boot")
    agent.start()
    assert "k" not in states(agent)
    reach(agent, "conflict")
    network.expire(earlier)
    registered_path(agent, zk)
    assert owner_of(zk, path) != earlier


@pytest.mark.parametrize("change", ["ensemble", "root", "digest"])
def test_the_session_is_resumed_only_with_the_same_settings(zk, network, make_agent, change):
    agent = make_agent(zk, zookeeper=LONG_SESSION, services=[unchecked()])
    earlier = owner_of(zk, registered_path(agent, zk))
    (agent.folder / "digest").write_text("user:password")
    changes = {
        "ensemble": {"connect": network.connect},
        "root": {"root": "/other"},
        "digest": {"digest_file": "digest"},
    }
    agent.configure(zookeeper=changes[change])
    zk.root = agent.config["zookeeper"].get("root", zk.root)
    agent.restart(SIGUSR2)
    assert owner_of(zk, registered_path(agent, zk)) not in (earlier, None)


def test_a_copy_of_the_state_folder_steals_nothing(zk, make_agent):
    original = make_agent(services=[unchecked(), unchecked("billing")])
    wait_for_value(lambda: set(states(original).values()), {"registered"})
    copy = make_agent(start=False, services=[unchecked()])
    copy.state_dir.mkdir()
    shutil.copy(original.state_dir / "session", copy.state_dir)
    with zk.assert_no_writes():
        reach(copy.start(), "conflict")
        copy.stop()
    assert "disconnected" not in [each["state"] for each in entry(original)["history"][1:]]


@pytest.mark.parametrize("checks", [[], [{"ttl": "1h"}]], ids=["passing", "starting"])
def test_a_cloned_disk_leaves_its_original_alone(zk, make_agent, checks):
    original = make_agent(services=[unchecked(), unchecked("billing")])
    wait_for_value(lambda: set(states(original).values()), {"registered"})
    short_session = {"session_timeout": "2s"}  # For how long it takes the node to be maybe its own.
    clone = make_agent(start=False, zookeeper=short_session, services=[unchecked(checks=checks)])
    clone.state_dir.mkdir()
    shutil.copy(original.state_dir / "session", clone.state_dir)
    inode = str(clone.state_dir.stat().st_ino)
    edit_state_file(clone.state_dir / "session", boot="the-originals", folder=inode)

    with zk.assert_no_writes():
        clone.start()
        wait_until(lambda: entry(clone)["withdrawn"])
        reach(clone, "starting" if checks else "conflict")
        clone.stop()


def test_nodes_made_just_before_a_kill_are_known_to_the_next_process(zk, make_agent):
    agent = make_agent(zookeeper=LONG_SESSION, services=[unchecked()])
    registered_path(agent, zk)
    agent.configure(services=[unchecked(), unchecked("gone")])
    agent.post("/v1/reload").expect(200)
    gone = registered_path(agent, zk, "gone-8080")
    agent.put("/v1/local/k?wait=20s", json=unchecked("job", checks=[{"ttl": "1h"}])).expect(200)
    agent.kill()

    agent.configure(services=[unchecked()])
    watcher = zk.watch()
    reach(agent.start(), "registered", "k")
    wait_for_value(lambda: zk.ids("gone"), [])
    assert [event for event in watcher.events if event.path != "/services/gone"] == [
        ("deleted", gone)
    ]


@pytest.mark.parametrize("deleted", [None, "session", "session-changes"])
def test_a_change_is_appended_and_a_kill_loses_none(zk, make_agent, deleted):
    agent = make_agent(zookeeper=LONG_SESSION, services=[unchecked()])
    registered_path(agent, zk)
    whole = (agent.state_dir / "session").read_bytes()
    for key, port in ("a", 1), ("b", 2):
        agent.put(f"/v1/local/{key}?wait=20s", json=unchecked(key, port)).expect(200)
    assert (agent.state_dir / "session").read_bytes() == whole
    assert (agent.state_dir / "session-changes").stat().st_mode & 0o777 == 0o600
    if deleted:
        (agent.state_dir / deleted).unlink()
    agent.delete("/v1/local/b?wait=20s").expect(200)
    agent.kill()
    agent.configure(services=[])
    with zk.assert_no_writes("/services/a"):
        reach(agent.start(), "registered", "a")
        wait_for_value(lambda: zk.ids("orders"), [])


def test_no_node_is_orphaned_by_a_kill_after_the_changes_were_deleted(zk, network, make_agent):
    agent = make_agent(network, zookeeper=LONG_SESSION, services=[unchecked()])
    session = owner_of(zk, registered_path(agent, zk))
    agent.configure(services=[unchecked(), unchecked("gone")])
    agent.post("/v1/reload").expect(200)
    registered_path(agent, zk, "gone-8080")
    agent.kill()
    (agent.state_dir / "session-changes").unlink()

    agent.configure(services=[unchecked()])
    assert owner_of(zk, registered_path(agent.start(), zk)) != session
    network.expire(session)
    wait_for_value(lambda: zk.ids("gone"), [])


def test_the_changes_are_folded_into_the_session_file(zk, make_agent):
    agent = make_agent(zookeeper=LONG_SESSION)
    with agent.send("PUT", "/v1/local/k?attach=true", json=unchecked()):
        reach(agent, "registered", "k")
        for letter in "abcdefghijklmnop":
            patch = {"metadata": {"long": letter * 50_000}}
            agent.request("PATCH", "/v1/local/k?wait=20s", json=patch).expect(200)
        agent.kill()
    assert sum(file.stat().st_size for file in agent.state_dir.glob("session*")) < 500_000
    assert entry(agent.start(), "k")["metadata"]["long"] == "p" * 50_000


def test_a_snapshot_from_before_a_deregistration_does_not_bring_it_back(zk, network, make_agent):
    other = zk.put_instance("orders")
    agent = make_agent(network)
    id = agent.put("/v1/local/k?wait=20s", json=unchecked()).expect(200).json["id"]
    snapshot = agent.state_dir / "catalog"
    wait_until(lambda: snapshot.exists() and id.encode() in snapshot.read_bytes())
    older = snapshot.read_bytes()
    agent.delete("/v1/local/k?wait=20s").expect(200)
    agent.stop(SIGUSR2)
    snapshot.write_bytes(older)  # As after a kill, which leaves no time to save it.
    network.cut()
    agent.start()
    wait_for_value(lambda: agent.ids("orders"), [other])


def test_what_a_kill_left_of_a_write_is_deleted(agent):
    agent.put("/v1/local/k", json=unchecked())
    agent.kill()
    names = ["catalog.AOI903", "session.7B2C1Z", "local/drain-0.K0I903", "catalog.backup"]
    for name in names:
        (agent.state_dir / name).write_text("half a file")
    agent.start()
    assert [name for name in names if (agent.state_dir / name).exists()] == ["catalog.backup"]


def test_a_damaged_session_file_costs_only_a_wait_for_the_old_session(zk, network, make_agent):
    agent = make_agent(network, zookeeper=LONG_SESSION, services=[unchecked()])
    earlier = owner_of(zk, registered_path(agent, zk))
    agent.kill()
    file = agent.state_dir / "session"
    file.write_bytes(file.read_bytes()[:-10])
    agent.start().wait_for_log("session: it is damaged")
    reach(agent, "conflict")
    network.expire(earlier)
    reach(agent, "registered")


@pytest.mark.parametrize("path", ["/100%", "/health?q=%zz%2", "/a%20b%"])
def test_a_registration_whose_check_has_a_lone_percent_sign_survives_a_restart(agent, path):
    checks = [{"http": path, "host": "127.0.0.1"}]
    service = unchecked(port=free_port(), checks=checks)
    agent.put("/v1/local/k", json=service).expect(202)
    agent.restart()
    patched = agent.request("PATCH", "/v1/local/k", json={"metadata": {"a": "1"}})
    assert patched.json["checks"][0]["target"] == f"http://127.0.0.1:{service['port']}{path}"
