"""When checks run, and when their results change the registry."""

import http.client
import json
import resource
import socket
import threading
import time
from signal import SIGCONT, SIGSTOP

import pytest

from harness import free_port, wait_for_value, wait_until
from harness.checks import checked, local, probed, wait_for_state


def test_a_new_service_is_probed_eagerly_and_its_first_pass_registers_it(zk, make_agent, backend):
    backend.statuses = [503, 503]
    check = {"http": "/", "interval": "24h", "rise": 5}
    agent = make_agent(services=[checked("orders", backend.port, check)])
    service = wait_for_state(agent, "orders", "registered")
    assert zk.ids("orders") == [service["id"]]
    assert (service["checks"][0]["failures"], service["checks"][0]["passes"]) == (2, 1)


def test_a_service_with_no_checks_named_has_its_port_checked(zk, make_agent, backend):
    backend.stop()
    agent = make_agent(services=[{"name": "orders", "key": "orders", "port": backend.port}])
    check = probed(agent, "orders")
    assert (check["kind"], check["outcome"], zk.ids("orders")) == ("tcp", "refused", [])
    backend.start()
    wait_until(lambda: zk.ids("orders"))


@pytest.mark.parametrize("check", [{"tcp": ""}, {"http": "/"}])
def test_a_refused_connection_withdraws_without_waiting_for_fall(zk, make_agent, backend, check):
    make_agent(services=[checked("orders", backend.port, {**check, "fall": 1000})])
    wait_until(lambda: zk.ids("orders"))
    backend.stop()
    wait_for_value(lambda: zk.ids("orders"), [])


def test_fall_and_rise_are_counted_exactly(zk, make_agent, backend):
    agent = make_agent(services=[checked("orders", backend.port, {"http": "/", "rise": 4})])
    wait_for_state(agent, "orders", "registered")

    # A probe's request shows that the one before it has been judged.
    answer, statuses, ups = backend.answer, [503, 503, 503, 200, 200, 200, 200, 200], []

    def observe(handler):
        ups.append(local(agent, "orders")["checks"][0]["up"])
        backend.status = statuses.pop(0) if statuses else 200
        answer(handler)

    watcher = zk.watch("/services/orders")
    backend.answer = observe
    wait_until(lambda: not statuses)
    backend.answer = answer
    assert ups[:8] == [True, True, True, False, False, False, False, True]
    wait_for_state(agent, "orders", "registered")
    kinds = [event.kind for event in watcher.events if event.path != "/services/orders"]
    assert kinds == ["deleted", "created"]


def test_failing_every_third_probe_causes_no_write(zk, make_agent, backend):
    check = {"http": "/", "interval": "30ms"}
    agent = make_agent(services=[checked("orders", backend.port, check)])
    wait_for_state(agent, "orders", "registered")
    with zk.assert_no_writes():
        backend.statuses = [200, 200, 503] * 8
        wait_until(lambda: probed(agent, "orders")["failures"] == 8)


def test_a_program_that_hangs_is_withdrawn(zk, make_agent, backend):
    check = {"http": "/", "timeout": "300ms", "fall": 2}
    agent = make_agent(services=[checked("orders", backend.port, check)])
    wait_until(lambda: zk.ids("orders"))
    backend.hang()
    wait_for_value(lambda: zk.ids("orders"), [])
    assert local(agent, "orders")["reason"] == "http check: timed out after 300ms"


def test_all_of_a_services_checks_must_pass(zk, make_agent, make_backend):
    web, admin = make_backend(), make_backend()
    admin.stop()
    agent = make_agent(services=[checked("orders", web.port, {"http": "/"}, {"tcp": admin.port})])
    assert probed(agent, "orders", 3)["up"] and zk.ids("orders") == []
    admin.start()
    wait_until(lambda: zk.ids("orders"))
    web.status = 500
    wait_for_value(lambda: zk.ids("orders"), [])


def test_restarts_are_not_flapping_but_a_crash_loop_is_damped(zk, make_agent, backend):
    agent = make_agent(services=[checked("orders", backend.port, {"tcp": "", "interval": "20ms"})])

    def restart():
        backend.stop()
        wait_for_state(agent, "orders", "failing")
        backend.start()

    for _ in range(4):
        history = wait_for_state(agent, "orders", "registered")["history"]
        assert "flapping" not in [change["state"] for change in history]
        before_the_last = time.monotonic()
        restart()

    assert "pass for 5s" in wait_for_state(agent, "orders", "flapping")["reason"]
    wait_for_value(lambda: zk.ids("orders"), [])
    wait_until(lambda: zk.ids("orders"))
    assert time.monotonic() - before_the_last >= 5

    restart()
    assert "pass for 10s" in wait_for_state(agent, "orders", "flapping")["reason"]
    problem = agent.get("/v1/explain/orders").json["problem"]
    assert problem["step"] == "health" and "flapping" in problem["detail"]


def test_changing_a_check_does_not_withdraw_a_passing_service(zk, make_agent, backend):
    agent = make_agent(services=[checked("orders", backend.port, {"http": "/old"})])
    wait_for_state(agent, "orders", "registered")

    def change_to(check):
        agent.configure(services=[checked("orders", backend.port, check)])
        agent.post("/v1/reload").expect()

    with zk.assert_no_writes():
        change_to({"http": "/new"})
        assert probed(agent, "orders", 2)["target"].endswith("/new")
    change_to({"http": "/new", "body_contains": "never", "fall": 1000})
    wait_for_value(lambda: zk.ids("orders"), [])


def test_the_agents_own_lack_of_descriptors_withdraws_nothing(
    zk, owner, make_agent, make_backend, make_certificate
):
    certificate = make_certificate("IP:127.0.0.1")
    backend, secure = make_backend(), make_backend(tls=certificate.context)
    checks = {
        "tcp": {"tcp": ""},
        "http": {"http": "/"},
        "https": {"http": f"{secure.url}/", "ca_file": str(certificate.file)},
        "command": {"command": ["true"]},
    }
    agent = make_agent(
        services=[checked(name, backend.port, {**c, "fall": 1}) for name, c in checks.items()]
    )
    for name in checks:
        wait_for_state(agent, name, "registered")
    api = owner.own(http.client.HTTPConnection("127.0.0.1", agent.port))

    def outcomes():
        api.request("GET", "/v1/local")
        return {s["checks"][0]["outcome"] for s in json.load(api.getresponse())["services"]}

    assert outcomes() == {"passed"}
    limits = resource.prlimit(agent.process.pid, resource.RLIMIT_NOFILE)
    with zk.assert_no_writes():
        resource.prlimit(agent.process.pid, resource.RLIMIT_NOFILE, (3, limits[1]))
        try:
            wait_for_value(outcomes, {"not_run"})
        finally:
            resource.prlimit(agent.process.pid, resource.RLIMIT_NOFILE, limits)
        wait_for_value(outcomes, {"passed"})
    assert "keeps its last verdict" in agent.log


def test_heartbeats_that_wait_for_a_paused_agent_are_in_time(zk, make_agent):
    agent = make_agent(services=[checked("orders", 8080, {"ttl": "2s"})])
    heartbeat = "/v1/local/orders/heartbeat"
    wait_until(lambda: agent.put(heartbeat).status < 300 and local(agent, "orders")["registered"])
    agent.put(heartbeat)
    agent.signal(SIGSTOP)
    try:
        waiting = agent.send("PUT", heartbeat)
        time.sleep(2.5)  # The length of the pause is what is tested.
    finally:
        agent.signal(SIGCONT)
    assert waiting.reply().status < 300
    assert local(agent, "orders")["checks"][0]["failures"] == 0

    assert "no heartbeat for 2s" in wait_for_state(agent, "orders", "failing")["reason"]


@pytest.mark.parametrize("server", ["is paused too", "hangs up"])
def test_a_probe_does_not_fail_because_the_agent_was_paused(make_agent, backend, server):
    check = {"http": "/", "timeout": "1s", "fall": 1}
    agent = make_agent(services=[checked("orders", backend.port, check)])
    failures = wait_for_state(agent, "orders", "registered")["checks"][0]["failures"]
    answer, paused, resumed = backend.answer, threading.Event(), threading.Event()

    def pause_the_agent(handler):
        backend.answer = answer
        agent.signal(SIGSTOP)
        paused.set()
        if server == "is paused too":
            resumed.wait(30)
            time.sleep(0.1)
            answer(handler)
        handler.close_connection = True

    backend.answer = pause_the_agent
    try:
        wait_until(paused.is_set)
        time.sleep(2)  # The length of the pause is what is tested.
    finally:
        agent.signal(SIGCONT)
        resumed.set()
    passes = probed(agent, "orders")["passes"]
    assert probed(agent, "orders", passes + failures + 2)["failures"] == failures


@pytest.mark.large
def test_a_thousand_checks_are_independent(zk, owner, make_agent, make_backend):
    # Nobody accepts, so each request waits for an answer that never comes.
    stuck = owner.own(socket.create_server(("127.0.0.1", free_port()), backlog=2048))
    steady, trickling, endless = make_backend(), make_backend(), make_backend()

    def stream(piece, pause):
        def answer(handler):
            handler.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
            while True:
                handler.wfile.write(piece)
                time.sleep(pause)

        return answer

    trickling.answer, endless.answer = stream(b"x", 0.05), stream(b"x" * 65536, 0)
    patient = {"http": "/", "timeout": "10m", "interval": "10m"}
    agent = make_agent(services=[
        *(checked(f"stuck{i}", stuck.getsockname()[1], patient) for i in range(997)),
        checked("trickling", trickling.port, patient),
        checked("endless", endless.port, {"http": "/", "body_contains": "never"}),
        checked("steady", steady.port, {"http": "/"}),
    ])
    wait_until(lambda: agent.descriptor_count() > 998)
    assert probed(agent, "endless", 5)["passes"] == 0
    assert probed(agent, "steady", 20)["failures"] == 0
    wait_for_value(lambda: len(agent.ids("steady")), 1)
    steady.stop()
    wait_for_value(lambda: zk.ids("steady"), [])

    services = agent.get("/v1/local").json["services"]
    assert sum(service["checks"][0]["outcome"] == "none" for service in services) == 998


@pytest.mark.large
def test_checks_that_start_together_are_spread_over_the_interval(make_agent, backend):
    check = {"tcp": "", "interval": "4s"}
    agent = make_agent(services=[checked(f"s{i}", backend.port, check) for i in range(200)])

    def ages():
        checks = [service["checks"][0] for service in agent.get("/v1/local").json["services"]]
        return all(c["passes"] >= 2 for c in checks) and [c["age_ms"] for c in checks]

    seen = wait_until(ages, interval=0.5)
    per_second = [sum(age // 1000 == second for age in seen) for second in range(4)]
    assert max(per_second) <= 100, per_second
