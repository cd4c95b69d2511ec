"""A wrapped program and all its descendants end together, whatever their group or session."""

import contextlib
import fcntl
import os
import select
from pathlib import Path
from signal import SIGCONT, SIGKILL, SIGSTOP, SIGTERM

import pytest

from harness import wait_for_value, wait_until
from harness.recipes import Asking

# Every process of a job inherits descriptor 9, so the file is locked until the last one is dead.
MARK = "exec 9>>alive; flock -s 9; "
WORK = "sh -c 'trap \"\" TERM; echo working; exec sleep 60'"
HOP = """
import os, signal, time
signal.signal(signal.SIGTERM, signal.SIG_IGN)
for _ in range(3000):
    if os.fork():
        os._exit(0)
    os.setsid()
    time.sleep(0.01)
"""
ESCAPES = (
    f"timeout 60 {WORK} & setsid {WORK} & (setsid sh -c 'sleep 60 &' &); "
    f"/usr/bin/python3 -Sc '{HOP}'; echo escaped $$ $PPID; wait"
)
WRAPPERS = {
    "lock": ["lock", "/locks/a"],
    "elect": ["elect", "/leaders/a"],
    "queue": ["queue", "take", "/queues/a"],
    "run": ["run", "--name", "orders", "--port", 1, "--check", "none", "--hold", 0],
    "watch": ["watch", "orders"],
}


def is_alive(agent):
    with open(agent.folder / "alive") as file, contextlib.suppress(BlockingIOError):
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        return False
    return True


def start(agent, *wrapper):
    """A wrapper whose job has escaped in every way, its program's id, and its watchdog's."""
    unprivileged = ["unshare", "--user"]
    job = agent.spawn_cli(*wrapper, "--", "sh", "-c", MARK + ESCAPES, wrapper=unprivileged)
    program, watchdog = map(int, job.wait_for_output(r"escaped (\d+) (\d+)").groups())
    wait_for_value(lambda: job.stdout.count("working"), 2)
    assert is_alive(agent)
    return job, program, watchdog


@pytest.mark.parametrize(
    "fault", ["kill", "kill group", "stop", "stop both", "terminate", "kill watchdog",
              "kill program", "restart agent"]
)
def test_the_whole_job_is_dead_before_the_next_owner_has_the_lock(zk, make_agent, fault):
    agent, rival = make_agent(zookeeper={"session_timeout": "4s"}), make_agent()
    job, program, watchdog = start(agent, "lock", "/locks/a", "--ttl", "2s")
    waiter = Asking(rival, "/v1/locks/locks/a?wait=20s")
    {
        "kill": job.kill,
        "kill group": lambda: os.killpg(job.pid, SIGKILL),
        "stop": lambda: job.signal(SIGSTOP),
        "stop both": lambda: (job.signal(SIGSTOP), os.kill(watchdog, SIGSTOP)),
        "terminate": lambda: job.signal(SIGTERM),
        "kill watchdog": lambda: os.kill(watchdog, SIGKILL),
        "kill program": lambda: os.kill(program, SIGKILL),
        "restart agent": agent.restart,
    }[fault]()
    waiter.granted()
    assert not is_alive(agent)
    if fault.startswith("stop"):
        job.signal(SIGCONT)
    assert job.wait() != 0


@pytest.mark.parametrize("number", [SIGKILL, SIGTERM])
@pytest.mark.parametrize("wrapper", ["elect", "queue", "run", "watch"])
def test_no_job_outlives_its_wrapper(agent, wrapper, number):
    agent.cli("queue", "add", "/queues/a", "item")
    job, _, _ = start(agent, *WRAPPERS[wrapper])
    job.stop(number)
    if number == SIGKILL:
        wait_until(lambda: not is_alive(agent))
    assert not is_alive(agent)


@pytest.mark.parametrize("wrapper", WRAPPERS)
def test_a_daemon_lives_on_after_a_normal_exit_and_the_programs_group_does_not(agent, wrapper):
    agent.cli("queue", "add", "/queues/a", "item")
    daemon = "setsid sh -c 'until [ -e go ]; do sleep 0.05; done; touch done'"
    script = f"{MARK}sleep 60 & timeout 30 {daemon} 9>&- &"
    once = ["--once"] if wrapper == "watch" else []
    assert agent.cli(*WRAPPERS[wrapper], *once, "--", "sh", "-c", script).returncode == 0
    assert not is_alive(agent)
    (agent.folder / "go").touch()
    wait_until((agent.folder / "done").exists)


@pytest.mark.parametrize("prefix", [[], ["timeout", "60"], ["setsid"]])
def test_the_program_dies_with_both_wrapper_and_watchdog(agent, prefix):
    script = MARK + "sleep 60 & echo working $$; wait"
    job = agent.spawn_cli("lock", "/locks/a", "--ttl", "1m", "--", *prefix, "sh", "-c", script)
    watchdog = int(job.wait_for_output(r"working (\d+)")[1])
    while (parent := int(Path(f"/proc/{watchdog}/stat").read_text().split()[3])) != job.pid:
        watchdog = parent
    wait_for_value(lambda: Path(f"/proc/{watchdog}/cmdline").read_text().strip("\0"), "watchdog")
    job.signal(SIGSTOP)
    os.kill(watchdog, SIGKILL)
    job.kill()
    wait_until(lambda: not is_alive(agent))


def test_a_job_that_keeps_forking_is_killed(agent):
    loop = "for i in $(seq 200); do setsid sleep 60 & sleep 0.01; done"
    script = f"{MARK}for i in 1 2 3; do setsid sh -c '{loop}' & done; sleep 0.3; echo in; wait"
    job = agent.spawn_cli("lock", "/locks/a", "--", "sh", "-c", script)
    job.wait_for_output("^in")
    job.stop()
    assert not is_alive(agent)


def test_a_child_that_the_wrapper_inherited_is_no_part_of_the_job(agent):
    shell = ["sh", "-c", MARK + 'sleep 60 & sleep 0.1; exec "$@" 9>&-', "sh"]
    job = agent.spawn_cli("lock", "/locks/a", "--", "sh", "-c", "kill -KILL 0", wrapper=shell)
    assert job.wait() == 128 + SIGKILL
    assert is_alive(agent)


def test_the_timeout_of_watch_kills_the_whole_job(agent):
    job, _, _ = start(agent, "watch", "orders", "--once", "--timeout", "3s")
    assert job.wait() == 128 + SIGKILL
    assert not is_alive(agent)


def launcher_of(agent):
    """The agent's only child."""
    pid = agent.process.pid
    (child,) = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
    assert Path(f"/proc/{child}/cmdline").read_text() == "watchdog-launcher\0"
    return int(child)


@pytest.mark.parametrize("number", [SIGKILL, SIGSTOP])
def test_command_checks_outlast_their_launcher_which_ends_with_the_agent(make_agent, number):
    check = {"command": ["sh", "-c", "cut -d' ' -f4 /proc/$PPID/stat"], "interval": "100ms"}
    agent = make_agent(services=[{"name": "orders", "port": 1, "checks": [check]}])

    def latest():
        return agent.get("/v1/local/orders-1", unix=True).json["checks"][0]

    # The watchdog is no fork of the agent, which would cost more the larger the agent is.
    wait_until(lambda: latest()["passes"])
    assert int(latest()["output"]) == launcher_of(agent)
    os.kill(launcher_of(agent), number)
    passes = latest()["passes"]
    wait_until(lambda: latest()["passes"] > passes + 2)
    assert latest()["failures"] == 0

    launcher = os.pidfd_open(launcher_of(agent))
    agent.kill()
    wait_until(lambda: select.select([launcher], [], [], 0)[0])
    os.close(launcher)


@pytest.mark.parametrize("ending", ["timeout", "agent killed", "launcher and agent killed"])
def test_nothing_is_left_of_a_command_check(make_agent, ending):
    script = f"{MARK}timeout 60 {WORK} & setsid {WORK} & sleep 0.2; touch escaped; wait"
    timeout = "2s" if ending == "timeout" else "1m"
    check = {"command": ["sh", "-c", "[ ! -e escaped ] || exit; " + script], "timeout": timeout}
    agent = make_agent(services=[{"name": "orders", "port": 1, "checks": [check]}])
    wait_until((agent.folder / "escaped").exists)
    if "launcher" in ending:
        os.kill(launcher_of(agent), SIGKILL)
    if "killed" in ending:
        agent.kill()
    wait_until(lambda: not is_alive(agent))
