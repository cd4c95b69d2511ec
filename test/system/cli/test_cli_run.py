"""zkside run, away from a terminal."""

import os
import signal
import sys
import time
from pathlib import Path

import pytest

from harness import assert_stays, free_port, wait_for_value, wait_until

UNCHECKED = ["run", "--name", "orders", "--port", 1, "--check", "none"]
REPORTER = """
import os, signal, sys
signals = {signal.SIGHUP, signal.SIGUSR1, signal.SIGTERM, signal.SIGINT}
signal.pthread_sigmask(signal.SIG_BLOCK, signals)
print("pid", os.getpid(), flush=True)
while True:
    number = signal.sigwait(signals)
    print("got", number.name, flush=True)
    if number in (signal.SIGTERM, signal.SIGINT):
        sys.exit(7)
"""


def is_alive(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


def start(agent, *options):
    """A listed wrapper around a program that reports its signals, and that program's id."""
    wrapper = agent.spawn_cli(*UNCHECKED, *options, "--", sys.executable, "-Sc", REPORTER)
    pid = int(wrapper.wait_for_output(r"pid (\d+)")[1])
    wrapper.wait_for_output("orders-1: registered")
    return wrapper, pid


def test_a_program_is_listed_once_its_check_passes_and_until_it_exits(zk, agent, backend):
    backend.status = 503
    flags = ["--name", "orders", "--port", backend.port, "--check", "http=/"]
    wrapper = agent.spawn_cli("run", *flags, "--", "sh", "-c", 'read line; echo "$line"; exit 3')
    wait_until(lambda: backend.requests)
    assert zk.ids("orders") == []
    backend.status = 200
    wait_until(lambda: zk.ids("orders"))

    wrapper.send("hello\n")
    assert wrapper.wait() == 3 and wrapper.stdout == "hello\n"
    wait_for_value(lambda: zk.ids("orders"), [])  # Though its check would still pass.
    assert agent.get("/v1/local").json["services"] == []


@pytest.mark.parametrize(
    "program, code",
    [(["./absent"], 127), (["./zkside.yaml"], 126), (["sh", "-c", "kill -KILL $$"], 137)],
)
def test_exit_codes_are_a_shells(agent, program, code):
    assert agent.cli(*UNCHECKED, "--", *program).returncode == code
    wait_for_value(lambda: agent.get("/v1/local").json["services"], [])


def test_the_program_gets_the_callers_descriptors_and_none_of_the_wrappers(agent):
    shell = ["bash", "-c", 'exec "$@" 5</dev/null 40<<<hello', "bash"]
    program = ["sh", "-c", "cat /dev/fd/40; exec ls /proc/self/fd"]
    wrapper = agent.spawn_cli(*UNCHECKED, "--", *program, wrapper=shell)
    assert wrapper.wait() == 0
    assert wrapper.stdout.split() == ["hello", "0", "1", "2", "3", "40", "5"]  # 3 is the listing's.


def test_sigterm_withdraws_then_holds_then_signals_the_program(zk, make_agent):
    agent = make_agent()
    wrapper, _ = start(agent)
    agent.configure(hold="1s")
    agent.cli("reload")

    began = time.monotonic()
    wrapper.signal(signal.SIGTERM)
    wrapper.wait_for_output("holding for 1s")
    assert zk.ids("orders") == []
    wrapper.wait_for_output("got SIGTERM")
    assert time.monotonic() - began >= 1
    assert wrapper.wait() == 7
    assert agent.get("/v1/local").json["unused_drains"] == []


def test_sigint_or_a_second_signal_skips_the_hold(zk, agent):
    wrapper, _ = start(agent)
    assert wrapper.stop(signal.SIGINT) == 7 and "got SIGINT" in wrapper.stdout
    wait_for_value(lambda: zk.ids("orders"), [])

    wrapper, _ = start(agent, "--hold", "1h")
    wrapper.signal(signal.SIGTERM)
    wrapper.wait_for_output("holding for 3600s")
    assert wrapper.stop(signal.SIGTERM) == 7


def test_a_stopped_program_is_woken_to_take_its_signal(agent):
    wrapper, pid = start(agent, "--hold", "0")
    os.kill(pid, signal.SIGSTOP)
    assert wrapper.stop() == 7


def test_a_program_that_no_caller_can_know_is_not_held(agent):
    flags = ["--name", "never", "--port", free_port(), "--hold", "1h"]
    wrapper = agent.spawn_cli("run", *flags, "--", "sh", "-c", "echo up; exec sleep 60")
    wrapper.wait_for_output("^up")
    assert wrapper.stop() == 143

    wrapper, _ = start(agent, "--hold", "500ms")
    assert agent.cli("drain", "orders", "--hold", "1s").returncode == 0
    assert wrapper.stop() == 7 and "holding" not in wrapper.stderr


def test_reload_signals_reach_the_program_which_stays_listed(zk, agent):
    wrapper, _ = start(agent)
    with zk.assert_no_writes():
        for number in [signal.SIGHUP, signal.SIGUSR1]:
            wrapper.signal(number)
            wrapper.wait_for_output(f"got {number.name}")
    assert wrapper.stop(signal.SIGINT) == 7


def test_neither_registration_nor_program_outlives_a_killed_wrapper(zk, agent):
    wrapper, pid = start(agent)
    wrapper.kill()
    wait_for_value(lambda: zk.ids("orders"), [])
    wait_until(lambda: not is_alive(pid))


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGUSR2, signal.SIGKILL])
def test_it_rides_through_a_restart_of_the_agent(zk, agent, number):
    wrapper, pid = start(agent)
    agent.restart(number)
    wait_until(lambda: wrapper.stderr.count("orders-1: registered") == 2)
    assert zk.ids("orders") and is_alive(pid)

    os.kill(pid, signal.SIGTERM)
    assert wrapper.wait() == 7
    wait_for_value(lambda: zk.ids("orders"), [])


def test_sigterm_during_a_restart_of_the_agent_still_withdraws_first(zk, agent):
    wrapper, _ = start(agent, "--hold", "1h")
    agent.stop(signal.SIGUSR2)
    wrapper.signal(signal.SIGTERM)
    agent.start()
    wrapper.wait_for_output("holding")
    assert "orders-1: withdrawn" in wrapper.stderr and zk.ids("orders") == []
    assert wrapper.stop() == 7


@pytest.mark.large
def test_an_unconfirmed_withdrawal_warns_and_still_holds(network, make_agent):
    wrapper, _ = start(make_agent(network), "--hold", "200ms")
    network.cut()
    assert wrapper.stop() == 7
    assert "has not confirmed" in wrapper.stderr and "holding" in wrapper.stderr


def test_the_program_starts_only_once_an_agent_has_accepted_it(make_agent):
    agent = make_agent(start=False)
    touch = [*UNCHECKED, "--timeout", "1s", "--", "touch", "started"]
    result = agent.cli(*touch)
    assert result.returncode == 1 and "no agent is running" in result.stderr

    first = agent.spawn_cli(*UNCHECKED, "--timeout", "1m", "--", "cat")
    first.wait_for_output("waiting for an agent")
    agent.start()
    first.wait_for_output("orders-1: registered")
    second = agent.cli(*touch)
    assert second.returncode == 1 and "orders-1" in second.stderr
    assert not (agent.folder / "started").exists()
    first.close_input()
    assert first.wait() == 0


def test_a_deregistered_program_runs_on_and_leaves_its_successor_alone(zk, agent):
    wrapper, pid = start(agent, "--hold", "0")
    agent.cli("deregister", "orders")
    wrapper.wait_for_output("was deregistered")
    assert_stays(lambda: is_alive(pid) and not zk.ids("orders"), 0.3)

    agent.cli("register", *UNCHECKED[1:], "--wait", "10s")
    assert wrapper.stop() == 7 and zk.ids("orders")


def test_undrain_between_two_runs_waits_for_the_second(zk, agent):
    wrapper, _ = start(agent, "--hold", "0")
    agent.cli("drain", "orders", "--hold", "0")
    assert wrapper.stop() == 7

    undrain = agent.spawn_cli("undrain", "orders")
    wait_for_value(lambda: agent.get("/v1/local").json["unused_drains"], [])
    assert undrain.running
    wrapper, _ = start(agent)
    assert undrain.wait() == 0 and zk.ids("orders")
    assert wrapper.stop(signal.SIGINT) == 7


def test_the_program_can_send_heartbeats_for_itself(zk, agent):
    script = 'cd /; read go; "/proc/$PPID/exe" heartbeat --fail; read go'
    flags = ["--agent", "api.sock", "--name", "job", "--port", 1, "--check", "ttl=1m"]
    wrapper = agent.spawn_cli("run", *flags, "--", "sh", "-c", script)
    wait_until(lambda: agent.cli("heartbeat", "job").returncode == 0 and zk.ids("job"))
    wrapper.send("\n")
    wait_for_value(lambda: zk.ids("job"), [])
    wrapper.send("\n")
    assert wrapper.wait() == 0


def test_it_attaches_again_after_the_token_is_replaced(zk, make_agent, tmp_path):
    file = tmp_path / "token"
    file.touch(0o600)
    file.write_text("a" * 32)
    agent = make_agent(api={"token_file": str(file)})
    wrapper, _ = start(agent, "--agent", agent.url, "--token-file", file, "--hold", "0")
    file.write_text("b" * 32)
    agent.post("/v1/reload").expect(200)
    agent.restart()
    wait_until(lambda: wrapper.stderr.count("orders-1: registered") >= 2 and zk.ids("orders"))
    assert wrapper.stop() == 7 and "withdrawn" in wrapper.stderr
