"""The agent's side of systemd's protocols. test/package/ has it under the real one."""

import os
import re
import socket
from pathlib import Path
from signal import SIGINT, SIGTERM, SIGUSR2

import dns.message
import dns.query
import pytest

from harness.callers import steady_callers
from harness.local import reach, unchecked
from harness.manager import Manager
from harness.ports import free_port, is_listening
from harness.waiting import TIMEOUT, assert_stays, wait_until

KERNEL = [int(number) for number in re.findall(r"\d+", os.uname().release)[:2]]


@pytest.fixture
def manager(owner):
    return owner.own(Manager(owner.path("manager")))


def test_it_is_ready_once_it_listens_even_without_zookeeper(make_agent, manager):
    agent = make_agent(f"127.0.0.1:{free_port()}", env=manager.env, start=False)
    agent.launch()
    wait_until(lambda: "READY=1" in manager.messages)
    agent.get("/healthz").expect(200)
    agent.get("/readyz").expect(503)
    assert "WATCHDOG=1" not in manager.messages


def test_an_agent_that_cannot_listen_never_says_ready(make_agent, manager, backend):
    agent = make_agent(env=manager.env, api={"listen": backend.port}, start=False)
    agent.launch()
    assert agent.wait() == 1
    assert manager.messages == []


def test_the_watchdog_is_fed_again_and_again(make_agent, manager):
    make_agent(env=manager.env | {"WATCHDOG_USEC": "150000"})
    wait_until(lambda: manager.messages.count("WATCHDOG=1") >= 10)


def test_a_watchdog_meant_for_another_process_is_not_fed(make_agent, manager):
    make_agent(env=manager.env | {"WATCHDOG_USEC": "30000", "WATCHDOG_PID": "1"})
    wait_until(lambda: "READY=1" in manager.messages)
    assert_stays(lambda: "WATCHDOG=1" not in manager.messages, 0.3)


def test_a_draining_stop_asks_for_time_beyond_its_hold(make_agent, manager):
    agent = make_agent(env=manager.env, on_stop="drain", hold="10m")
    agent.signal(SIGTERM)
    wait_until(lambda: "STOPPING=1" in manager.messages)
    assert int(manager.messages[-1].removeprefix("EXTEND_TIMEOUT_USEC=")) > 600 * 10**6
    agent.stop(SIGINT)


def test_no_caller_is_refused_across_restarts(zk, make_agent, manager):
    zk.put_instance("billing")
    agent = make_agent(wrapper=manager.wrapper, services=[unchecked()], start=False)
    manager.listen(agent.socket)
    manager.listen(agent.port)
    agent.start()
    reach(agent, "registered")

    targets = [agent.socket, agent.port] * 2
    with zk.assert_no_writes(), steady_callers(targets, "/v1/pick/billing") as outcomes:
        for _ in range(3):
            agent.restart(SIGUSR2)
    assert list(outcomes) == [200], outcomes


def test_a_dns_question_waits_for_the_next_process(zk, make_agent, manager):
    zk.put_instance("billing", address="127.0.0.9")
    port = free_port()
    agent = make_agent(wrapper=manager.wrapper, dns={"listen": port}, start=False)
    manager.listen(port, socket.SOCK_DGRAM)
    manager.listen(port)
    agent.start().stop(SIGUSR2)

    question = dns.message.make_query("billing.service.zk.", "A")
    with socket.socket(type=socket.SOCK_DGRAM) as caller:
        caller.settimeout(TIMEOUT)
        caller.sendto(question.to_wire(), ("127.0.0.1", port))
        agent.start()
        answer = dns.message.from_wire(caller.recv(512))
    over_tcp = dns.query.tcp(question, "127.0.0.1", TIMEOUT, port)
    assert [str(each.answer[0][0]) for each in (answer, over_tcp)] == ["127.0.0.9"] * 2


def test_listeners_that_were_not_passed_are_opened_as_usual(make_agent, manager):
    monitor, other = free_port(), free_port()
    agent = make_agent(wrapper=manager.wrapper, monitor={"listen": [monitor, other]}, start=False)
    manager.listen(monitor)
    agent.start()
    assert is_listening(other) and is_listening(agent.port)


@pytest.mark.parametrize("kind", ["TCP", "UDP", "path"])
def test_a_passed_socket_that_no_setting_names_is_an_error(zk, make_agent, manager, kind):
    agent = make_agent(wrapper=manager.wrapper, services=[unchecked()], start=False)
    where = {"TCP": free_port(), "UDP": agent.port, "path": agent.folder / "other.sock"}[kind]
    manager.listen(where, socket.SOCK_DGRAM if kind == "UDP" else socket.SOCK_STREAM)
    with zk.assert_no_writes():
        agent.launch()
        assert agent.wait() == 1
    shown = f'the socket "{where}"' if kind == "path" else f"127.0.0.1:{where} ({kind})"
    assert f"systemd listens on {shown} for this agent" in agent.log
    assert "systemctl edit zkside.socket" in agent.log


@pytest.mark.parametrize("name, policy", [("--other", os.SCHED_OTHER), ("--batch", os.SCHED_BATCH)])
def test_the_units_policy_and_priority_are_kept(make_agent, name, policy):
    pid = make_agent(wrapper=["nice", "-n3", "chrt", name, "0"]).process.pid
    assert os.sched_getscheduler(pid) == policy
    assert os.getpriority(os.PRIO_PROCESS, pid) == min(os.nice(0) + 3, 19)


@pytest.mark.skipif(KERNEL < [6, 12], reason="only newer kernels let a thread choose")
def test_its_threads_have_short_time_slices(agent):
    threads = sorted(Path(f"/proc/{agent.process.pid}/task").iterdir(), key=lambda t: int(t.name))
    assert len(threads) > 2
    for thread in threads[:3]:  # Later ones may end meanwhile.
        assert re.search(r"se\.slice +: +100000\n", (thread / "sched").read_text())
