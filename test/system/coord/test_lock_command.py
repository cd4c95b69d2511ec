"""zkside lock and zkside elect: the program never runs without its lease."""

import json
import time
from pathlib import Path
from signal import SIGCONT, SIGKILL, SIGSTOP, SIGTERM

import pytest

from harness import Op, assert_stays, wait_for_value, wait_until
from harness.agent import BINARY
from harness.recipes import SHORT_SESSION, Asking, problem, take

# Ignores the polite request, and leaves the work to a child of its own.
STUBBORN = ["sh", "-c", "trap '' TERM; sleep 100 & echo started $!; wait"]


def is_alive(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


def test_the_program_gets_the_fence_and_gives_its_exit_code(zk, agent):
    earlier = take(agent, "/v1/locks/locks/a")
    busy = agent.cli("lock", "/locks/a", "--", "echo", "ran")
    assert (busy.returncode, busy.stdout) == (75, "")
    job = agent.spawn_cli("lock", "/locks/a", "--wait", "20s", "--", "sh", "-c",
                          "echo $ZKSIDE_FENCE; exit 7")
    wait_for_value(lambda: len(zk.children("/locks/a")), 2)
    earlier.release()
    assert job.wait() == 7
    assert int(job.stdout) > earlier.fence
    assert zk.children("/locks/a") == []
    assert agent.cli("lock", "/locks/a", "--at-least", "1m", "--", "/no/such").returncode == 127
    assert zk.children("/locks/a") == []
    assert agent.cli("lock", "/services/a", "--", "true").returncode == 2


def test_the_lease_is_renewed_for_a_long_job_and_across_a_reconnect(network, make_agent):
    agent = make_agent(network)
    job = agent.spawn_cli("lock", "/locks/a", "--ttl", "2s", "--", "sh", "-c", "echo in; read x")
    job.wait_for_output("^in")
    network.disconnect()
    assert_stays(lambda: agent.post("/v1/locks/locks/a").status == 409, 2.5, interval=0.3)
    job.send("go\n")
    assert job.wait() == 0


def test_at_least_keeps_a_quick_job_from_running_twice(make_agent):
    hosts = [make_agent(), make_agent()]
    runs = [host.cli("lock", "/locks/a", "--at-least", "1m", "--", "echo", "ran") for host in hosts]
    assert [(run.returncode, run.stdout) for run in runs] == [(0, "ran\n"), (75, "")]


@pytest.mark.parametrize("mode", ["exclusive", "write"])
def test_at_least_outlasts_a_killed_wrapper(agent, mode):
    lock = ["lock", "/locks/a", "--mode", mode, "--ttl", "1s"]
    job = agent.spawn_cli(*lock, "--at-least", "5m", "--", "sh", "-c", "sleep 1; kill -9 $(cat)")
    job.send(str(job.pid))
    job.close_input()
    assert job.wait() == -SIGKILL
    assert problem(agent.post(f"/v1/locks/locks/a?mode={mode}&wait=2s")) == (409, "busy")


def test_at_least_of_a_nested_command_outlasts_the_outer_one(agent):
    inner = '"$0" lock /locks/a --lease "$ZKSIDE_LEASE" --at-least 5m -- true'
    job = agent.cli("lock", "/locks/a", "--ttl", "1s", "--", "sh", "-c", inner, BINARY)
    assert (job.returncode, job.stderr) == (0, "")
    assert problem(agent.post("/v1/locks/locks/a?wait=1500ms")) == (409, "busy")


def test_a_nested_command_can_re_enter(agent):
    inner = '"$0" lock /locks/a --lease "$ZKSIDE_LEASE" -- echo inner; "$0" lock /locks/a -- true'
    job = agent.cli("lock", "/locks/a", "--", "sh", "-c", inner, BINARY)
    assert (job.returncode, job.stdout) == (75, "inner\n")


@pytest.mark.parametrize(
    "victim, number",
    [("wrapper", SIGKILL), ("wrapper", SIGSTOP), ("agent", SIGSTOP), ("network", None)],
)
def test_the_program_is_dead_before_anyone_else_has_the_lock(
    zk, network, make_agent, victim, number
):
    agent, rival = make_agent(network, zookeeper=SHORT_SESSION), make_agent(zk)
    job = agent.spawn_cli("lock", "/locks/a", "--ttl", "2s", "--", *STUBBORN)
    worker = job.wait_for_output(r"started (\d+)")[1]
    waiter = Asking(rival, "/v1/locks/locks/a?wait=20s")
    if victim == "network":
        network.black_hole()
    else:
        (job if victim == "wrapper" else agent).signal(number)
    waiter.granted()
    assert not is_alive(worker)
    network.heal()
    if number == SIGSTOP:
        (job if victim == "wrapper" else agent).signal(SIGCONT)
    assert job.wait() in (-SIGKILL, 128 + SIGKILL)


def test_a_program_that_stops_politely_on_a_loss_does_not_count_as_done(zk, agent):
    polite = "trap 'exit 0' TERM; echo in; sleep 100 & wait"
    job = agent.spawn_cli("lock", "/locks/a", "--ttl", "2s", "--", "sh", "-c", polite)
    job.wait_for_output("^in")
    zk.client.delete(f"/locks/a/{zk.children('/locks/a')[0]}")
    assert job.wait() == 1
    assert "the lease is lost" in job.stderr


def test_a_signal_reaches_the_program_or_ends_the_wait(zk, agent):
    job = agent.spawn_cli("lock", "/locks/a", "--", "sh", "-c", "echo in; exec sleep 100")
    job.wait_for_output("^in")
    waiter = agent.spawn_cli("lock", "/locks/a", "--wait", "1m", "--", "echo", "ran")
    wait_for_value(lambda: len(zk.children("/locks/a")), 2)
    assert (waiter.stop(), waiter.stdout) == (128 + SIGTERM, "")
    assert job.stop() == 128 + SIGTERM
    wait_for_value(lambda: zk.children("/locks/a"), [])


def test_a_wrapper_that_slept_through_its_grant_does_not_start_the_program(zk, agent):
    first = take(agent, "/v1/locks/locks/a")
    job = agent.spawn_cli("lock", "/locks/a", "--wait", "1m", "--ttl", "1s", "--", "echo", "ran")
    wait_for_value(lambda: len(zk.children("/locks/a")), 2)
    job.signal(SIGSTOP)
    first.release()
    second = take(agent, "/v1/locks/locks/a?wait=20s")
    job.signal(SIGCONT)
    wait_for_value(lambda: len(zk.children("/locks/a")), 2)
    assert job.stdout == ""
    second.release()
    assert (job.wait(), job.stdout) == (0, "ran\n")


@pytest.mark.large
def test_a_grant_that_came_too_late_is_given_back(zk, network, make_agent):
    agent = make_agent(network, zookeeper={"session_timeout": "3s"})
    zk.put("/locks/a/lock-", b"", sequence=True)
    job = agent.spawn_cli("lock", "/locks/a", "--wait", "1m", "--ttl", "1h", "--", "echo", "ran")
    wait_for_value(lambda: len(zk.children("/locks/a")), 2)
    job.signal(SIGSTOP)
    zk.client.delete("/locks/a/lock-0000000000")
    time.sleep(2)  # Longer than the lease is valid.
    network.refuse_next(Op.EXISTS, "lock-")
    job.signal(SIGCONT)
    assert (job.wait(), job.stdout) == (0, "ran\n")


def test_elect_runs_only_while_leading_and_stands_again(zk, make_agent):
    agent, rival = make_agent(zookeeper=SHORT_SESSION), make_agent()
    job = agent.spawn_cli("elect", "/leaders/a", "--id", "ours", "--", *STUBBORN)
    worker = job.wait_for_output(r"started (\d+)")[1]
    waiter = Asking(rival, "/v1/elections/leaders/a?id=theirs&wait=20s")
    wait_for_value(lambda: len(zk.children("/leaders/a")), 2)
    agent.restart(SIGKILL)
    lead = waiter.granted()
    assert not is_alive(worker)

    def shown():
        return json.loads(rival.cli("elect", "/leaders/a", "--json").stdout)["candidates"]

    wait_for_value(shown, ["theirs", "ours"])
    assert rival.cli("elect", "/leaders/a").stdout.splitlines()[1].split() == ["theirs", "leader"]
    assert job.stdout.count("started") == 1
    lead.release()
    wait_until(lambda: job.stdout.count("started") == 2)
    assert problem(rival.post("/v1/elections/leaders/a")) == (409, "busy")


def test_elect_leads_again_soon_after_an_outage_that_its_session_survived(network, make_agent):
    agent = make_agent(network, zookeeper={"session_timeout": "6s"})
    program = ["sh", "-c", "echo started; exec sleep 100"]
    job = agent.spawn_cli("elect", "/leaders/a", "--ttl", "10m", "--", *program)
    job.wait_for_output("started")
    network.cut()
    job.wait_for_output("stopping the command")
    network.heal()
    wait_until(lambda: job.stdout.count("started") == 2)


def test_elect_ends_with_its_program_and_refuses_the_other_recipe(zk, agent):
    assert agent.cli("elect", "/leaders/a", "--", "sh", "-c", "exit 4").returncode == 4
    take(agent, "/v1/elections/leaders/a?recipe=selector")
    refused = agent.cli("elect", "/leaders/a", "--", "true")
    assert refused.returncode == 1 and "LeaderSelector" in refused.stderr
