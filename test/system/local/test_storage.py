"""What the agent has acknowledged holds, whatever happens to the state folder."""

import shutil
from signal import SIGCONT, SIGKILL, SIGSTOP, SIGTERM, SIGUSR2

import pytest

from harness import assert_stays, wait_for_value, wait_until
from harness.local import checked, entry, owner_of, reach, registered_path, states, unchecked

LONG_SESSION = {"session_timeout": "5m"}  # So that no node goes merely because its session did.
BEATING = unchecked(checks=[{"ttl": "1h"}])


def attach(agent, service=unchecked("job")):
    call = agent.send("PUT", "/v1/local/job?attach=true", json=service)
    assert call.response.status == 200
    return call


def assert_out(agent, zk, state):
    wait_until(lambda: entry(agent, "k")["withdrawn"])
    assert_stays(lambda: states(agent)["k"] == state and not zk.ids("orders"), 0.3)


@pytest.fixture
def on_disk(network, make_agent, make_disk):
    agent = make_agent(network, start=False, zookeeper=LONG_SESSION)
    return agent, make_disk(agent.state_dir)


@pytest.mark.parametrize("healed", [False, True])
def test_a_node_that_cannot_be_recorded_is_not_made_in_a_recorded_session(
    zk, network, on_disk, healed
):
    agent, disk = on_disk
    agent.configure(services=[unchecked()])
    path = registered_path(agent.start(), zk)
    recorded = owner_of(zk, path)
    disk.make_read_only()
    with attach(agent):
        unrecorded = owner_of(zk, registered_path(agent, zk, "job"))
        registered_path(agent, zk)
        assert owner_of(zk, path) == unrecorded != recorded
        agent.kill()
    if healed:
        disk.heal()
    reach(agent.start(), "conflict")
    network.expire(unrecorded)
    registered_path(agent, zk)
    assert zk.ids("job") == []


def test_a_drain_waits_for_the_node_of_a_session_that_was_not_recorded(zk, network, make_agent):
    agent = make_agent(network, zookeeper=LONG_SESSION, services=[unchecked(key="k")])
    unrecorded = owner_of(zk, registered_path(agent, zk, "k"))
    agent.kill()
    (agent.state_dir / "session").write_bytes(bytes(100))
    reach(agent.start(), "conflict", "k")
    agent.put("/v1/local/k/drain?wait=200ms").expect(202)
    assert zk.ids("orders") and agent.ids("orders") == []
    network.expire(unrecorded)
    agent.put("/v1/local/k/drain?wait=20s").expect(200)


def test_a_read_only_disk_costs_recorded_nodes_nothing(zk, on_disk, backend):
    agent, disk = on_disk
    agent.configure(services=[checked(backend.port, rise=1, fall=1)])
    path = registered_path(agent.start(), zk, "orders")
    session = owner_of(zk, path)
    disk.make_read_only()
    with zk.assert_no_writes():
        agent.restart(SIGUSR2)
        reach(agent, "registered", "orders")
    backend.status = 503
    wait_for_value(lambda: zk.ids("orders"), [])
    backend.status = 200
    assert owner_of(zk, registered_path(agent, zk, "orders")) == session


def test_a_full_disk_does_not_disturb_the_other_nodes(zk, on_disk):
    agent, disk = on_disk
    agent.configure(services=[unchecked()])
    registered_path(agent.start(), zk)
    disk.fill()
    with zk.assert_no_writes("/services/orders"), attach(agent):
        reach(agent, "registered", "job")
        agent.kill()
    agent.start()
    wait_for_value(lambda: zk.ids("job"), [])


@pytest.mark.parametrize("number, full", [(SIGKILL, False), (SIGTERM, True), (SIGUSR2, True)])
def test_a_failed_heartbeat_keeps_the_service_out(zk, on_disk, number, full):
    agent, disk = on_disk
    agent.start().put("/v1/local/k?wait=20s", json=BEATING).expect(200)
    if full:
        disk.fill()
    agent.put("/v1/local/k/heartbeat?status=fail").expect(200)
    agent.restart(number)
    wait_until(lambda: entry(agent, "k")["withdrawn"])
    assert_stays(lambda: states(agent)["k"] in ("failing", "starting"), 0.3)
    assert zk.ids("orders") == []
    agent.put("/v1/local/k/heartbeat").expect(200)
    registered_path(agent, zk, "k")


def test_a_failed_heartbeat_that_cannot_be_saved_withdraws_and_says_so(zk, on_disk):
    agent, disk = on_disk
    agent.start().put("/v1/local/k?wait=20s", json=BEATING).expect(200)
    disk.make_read_only()
    for _ in ("first", "repeated"):
        assert "restart" in agent.put("/v1/local/k/heartbeat?status=fail").expect(507).text
    assert_out(agent, zk, "failing")
    disk.heal()
    agent.put("/v1/local/k/heartbeat?status=fail").expect(200)
    agent.restart(SIGKILL)
    assert_out(agent, zk, "failing")
    disk.make_read_only()
    agent.put("/v1/local/k/heartbeat").expect(200)
    registered_path(agent, zk, "k")


def test_a_failed_heartbeat_is_kept_while_another_check_fails(zk, agent, backend):
    service = checked(backend.port, rise=1, fall=1) | {"key": "k"}
    service["checks"].append({"ttl": "1h"})
    agent.put("/v1/local/k?wait=20s", json=service).expect(200)
    backend.status = 503
    reach(agent, "failing", "k")
    agent.put("/v1/local/k/heartbeat?status=fail").expect(200)
    agent.kill()
    backend.status = 200
    agent.start()
    wait_until(lambda: entry(agent, "k")["checks"][0]["up"])
    assert_out(agent, zk, "failing")


def test_attaching_again_does_not_undo_a_failed_heartbeat(zk, agent):
    with attach(agent, BEATING):
        reach(agent, "registered", "job")
        agent.put("/v1/local/job/heartbeat?status=fail").expect(200)
        agent.restart(SIGUSR2)
    with attach(agent, BEATING):
        assert_stays(lambda: states(agent) == {"job": "failing"} and not zk.ids("orders"), 0.3)


@pytest.mark.parametrize("how", ["register", "heartbeat"])
def test_a_pass_that_was_acknowledged_survives_a_kill(zk, network, make_agent, how):
    network.cut()
    agent = make_agent(network, ready=False)
    agent.put("/v1/local/other", json=unchecked("other")).expect(202)
    agent.put("/v1/local/k", json=BEATING).expect(202)
    if how == "heartbeat":
        agent.put("/v1/local/k/heartbeat?status=fail").expect(200)
        agent.put("/v1/local/k/heartbeat").expect(200)
    agent.kill()
    network.heal()
    registered_path(agent.start(), zk, "k")


def test_an_undrain_needs_a_fresh_heartbeat_also_after_a_kill(zk, agent):
    agent.put("/v1/local/k?wait=20s", json=BEATING).expect(200)
    agent.put("/v1/local/k/drain?wait=20s").expect(200)
    agent.delete("/v1/local/k/drain").expect(202)
    agent.restart(SIGKILL)
    assert_out(agent, zk, "starting")


def test_an_attached_service_that_was_deregistered_is_gone_after_a_kill(agent):
    with attach(agent):
        reach(agent, "registered", "job")
        agent.delete("/v1/local/job")
        agent.restart(SIGKILL)
    assert states(agent) == {}


@pytest.mark.parametrize("deleted", [".", "local", "local/*"])
@pytest.mark.parametrize("then", ["register", "drain", "stop"])
def test_what_was_deleted_from_the_state_folder_is_written_again(zk, agent, deleted, then):
    agent.put("/v1/local/k?wait=20s", json=unchecked()).expect(200)
    agent.put("/v1/local/k/drain?reason=disk&wait=20s").expect(200)
    if deleted == "local/*":
        for file in agent.state_dir.glob(deleted):
            file.unlink()
    else:
        (agent.state_dir / deleted).rename(agent.folder / "gone")
        shutil.rmtree(agent.folder / "gone")
    if then == "register":
        agent.put("/v1/local/k", json=unchecked()).expect(202)
    elif then == "drain":
        agent.put("/v1/local/k/drain").expect(200)
    agent.restart(SIGUSR2 if then == "stop" else SIGKILL)
    assert entry(agent, "k")["drain"]["reason"] == "disk"


def test_a_repeated_change_fails_if_it_is_not_on_disk_and_cannot_be_written(on_disk):
    agent, disk = on_disk
    agent.start().put("/v1/local/k?wait=20s", json=unchecked()).expect(200)
    agent.put("/v1/local/k/drain?wait=20s").expect(200)
    disk.make_read_only()
    agent.put("/v1/local/k/drain").expect(200)
    disk.heal()
    shutil.rmtree(agent.state_dir / "local")
    disk.make_read_only()
    agent.put("/v1/local/k/drain").expect(507)
    agent.put("/v1/local/k", json=unchecked()).expect(507)


def test_a_change_whose_file_cannot_be_put_in_place_is_not_acknowledged(zk, agent):
    moved = unchecked("moved")
    agent.put("/v1/local/k?wait=20s", json=moved).expect(200)
    (file,) = agent.state_dir.glob("local/*")
    as_moved = file.read_bytes()
    agent.put("/v1/local/k?wait=20s", json=unchecked()).expect(200)
    wait_for_value(lambda: zk.ids("moved"), [])
    file.unlink()
    file.mkdir()  # Only the last step fails, as when the device does during the sync.
    assert "restart may undo" in agent.put("/v1/local/k", json=moved).expect(504).json["detail"]
    wait_until(lambda: zk.ids("moved"))
    file.rmdir()
    file.write_bytes(as_moved)  # As when the folder's sync was what failed.
    unsynced = file.stat().st_ino
    agent.put("/v1/local/k?wait=20s", json=moved).expect(200)
    assert file.stat().st_ino != unsynced
    agent.restart(SIGKILL)
    assert entry(agent, "k")["name"] == "moved"
    assert list(agent.state_dir.glob("local/*")) == [file]


DAMAGES = {
    "not a zkside": lambda whole: bytes(len(whole)),
    "damaged": lambda whole: whole[:-3],
    "newer": lambda whole: whole.replace(b" 1 ", b" 2 ", 1),
}


def spoil(agent, kind, cause="not a zkside"):
    """Register and drain `k`, restart with that kind of file damaged, and return the file."""
    agent.put("/v1/local/k?wait=20s", json=unchecked()).expect(200)
    agent.put("/v1/local/k/drain?wait=20s").expect(200)
    (file,) = agent.state_dir.glob(f"local/{kind}-*")
    agent.put("/v1/local/other?wait=20s", json=unchecked("other")).expect(200)
    agent.stop()
    file.write_bytes(DAMAGES[cause](file.read_bytes()))
    return file


def unreadable_files(agent):
    return agent.get("/v1/status").json["local"]["unreadable_files"]


@pytest.mark.parametrize("cause", DAMAGES)
@pytest.mark.parametrize("kind", ["registration", "drain"])
def test_an_unreadable_file_is_reported_and_left_alone(zk, agent, kind, cause):
    file = spoil(agent, kind, cause)
    damaged = file.read_bytes()
    agent.start().wait_for_log(f"error .*{file}.*{cause}")
    others = {"k": "drained"} if kind == "drain" else {}
    wait_for_value(lambda: states(agent), {"other": "registered"} | others)
    assert zk.ids("orders") == []
    (problem,) = unreadable_files(agent)
    assert str(file) in problem and cause in problem
    assert file.name in agent.cli("status").stdout
    assert agent.metrics()["zkside_local_unreadable_files"] == 1
    agent.put("/v1/local/more", json=unchecked("more"))
    agent.stop()
    assert file.read_bytes() == damaged


@pytest.mark.parametrize(
    "kind, method, path, expected",
    [
        ("drain", "DELETE", "k/drain", "registered"),
        ("drain", "PUT", "k/drain", "drained"),
        ("registration", "PUT", "k", "drained"),
        ("registration", "DELETE", "k", None),
    ],
)
def test_a_request_for_its_key_settles_an_unreadable_file(agent, kind, method, path, expected):
    spoil(agent, kind)
    body = {"json": unchecked()} if (method, path) == ("PUT", "k") else {}
    assert agent.start().request(method, f"/v1/local/{path}", **body).status in (200, 202)
    assert unreadable_files(agent) == []
    agent.restart()
    wait_for_value(lambda: states(agent).get("k"), expected)
    assert unreadable_files(agent) == []


def test_an_unreadable_drain_also_keeps_out_a_service_that_comes_later(agent):
    spoil(agent, "drain")
    agent.start().delete("/v1/local/k?wait=20s").expect(200)
    agent.restart()
    service = agent.put("/v1/local/k", json=unchecked()).expect(202).json
    assert service["state"] == "drained" and "cannot be read" in service["reason"]


def test_a_folder_that_cannot_be_listed_keeps_every_service_out_and_look_ups_working(
    zk, make_agent
):
    other = zk.put_instance("billing")
    agent = make_agent(start=False, services=[unchecked(key="k")])
    agent.state_dir.mkdir()
    (agent.state_dir / "local").symlink_to("local")
    assert agent.start().ids("billing") == [other]
    assert_out(agent, zk, "drained")
    assert len(unreadable_files(agent)) == 1


def test_a_state_folder_that_is_made_again_is_locked_again(agent, make_agent):
    agent.state_dir.rename(agent.folder / "gone")
    agent.put("/v1/local/k?wait=20s", json=unchecked()).expect(200)
    second = make_agent(start=False, state_dir=str(agent.state_dir))
    second.launch()
    assert second.wait() != 0
    assert "another agent is using the state folder" in second.log


def test_a_state_folder_that_another_agent_has_made_again_is_left_to_it(zk, make_agent):
    first = make_agent()
    wait_until((first.state_dir / "catalog").exists)
    first.signal(SIGSTOP)
    first.state_dir.rename(first.folder / "gone")
    make_agent(state_dir=str(first.state_dir))
    first.signal(SIGCONT)
    refusal = first.put("/v1/local/k", json=unchecked()).expect(507)
    assert "another agent is using the state folder" in refusal.json["detail"]
    assert not list(first.state_dir.glob("local/*"))
