"""The proxy's restarts, limits, log and metrics."""

import contextlib
import signal
import socket
import threading

import h2.events
import pytest

from harness import free_port, wait_for_value, wait_until
from harness.callers import steady_callers
from harness.http2 import Http2
from harness.manager import Manager
from harness.proxy import Wire, response

GET = "GET http://orders/ HTTP/1.1\r\nHost: orders\r\n\r\n"


@pytest.fixture
def manager(owner):
    return owner.own(Manager(owner.path("manager")))


def test_restarts_under_systemd_fail_no_request(make_proxy, make_instance, manager):
    proxy = make_proxy(agent={"env": manager.env, "wrapper": manager.wrapper})
    make_instance(proxy)
    wait_until((proxy.agent.state_dir / "catalog").exists)
    with steady_callers([("127.0.0.1", proxy.port)] * 3, "/orders/") as outcomes:
        for _ in range(3):
            proxy.agent.restart(signal.SIGUSR2)
    assert set(outcomes) == {200}
    assert manager.messages.count("FDSTORE=1") == 1


def test_a_kept_socket_that_is_no_longer_set_is_given_up(make_proxy, manager):
    proxy = make_proxy(agent={"env": manager.env, "wrapper": manager.wrapper})
    proxy.agent.configure(proxy={"listen": free_port()})
    proxy.agent.restart(signal.SIGUSR2)
    assert "FDSTOREREMOVE=1" in manager.messages
    with pytest.raises(ConnectionRefusedError):
        proxy.connect()


def test_a_stop_lets_requests_finish_for_a_bounded_time(proxy, instance):
    may_answer = threading.Event()

    def answer(wire, request):
        if "/slow" in request.line:
            may_answer.wait()
        if "/never" not in request.line:
            wire.send(response())

    instance.answer = answer
    with proxy.connect() as slow, proxy.connect() as never, proxy.connect() as multiplexed:
        slow.send(GET.replace("/ ", "/slow "))
        never.send(GET.replace("/ ", "/never "))
        caller = Http2(multiplexed)
        caller.wait_for(h2.events.SettingsAcknowledged)
        wait_until(lambda: len(instance.requests) == 2)
        proxy.agent.signal(signal.SIGTERM)
        assert caller.wait_for(h2.events.ConnectionTerminated).error_code == 0
        assert proxy.call("http://orders/").status == 200
        may_answer.set()
        reply = slow.read()
        assert (reply.status, reply.field("Connection")) == (200, "close")
        assert proxy.agent.wait() == 0
        with pytest.raises(EOFError):
            never.read()


def test_at_the_limit_an_idle_caller_makes_way_and_then_callers_are_refused(
    make_proxy, make_instance
):
    proxy = make_proxy(agent={"wrapper": ["/usr/bin/prlimit", "--nofile=200"]})
    instance = make_instance(proxy)
    instance.answer = lambda *_: None
    with contextlib.ExitStack() as stack:
        idle = stack.enter_context(proxy.connect())
        # Callers are admitted below 125 connections, and each of these makes two.
        for count in range(1, 64):
            stack.enter_context(proxy.connect()).send(GET)
            wait_for_value(lambda: len(instance.requests), count)
        assert idle.input.read() == b""
        with proxy.connect() as refused:
            assert refused.read().field("Proxy-Status").endswith("connection_limit_reached")
        assert proxy.agent.ids("orders") == [instance.id]
    wait_for_value(lambda: proxy.metric("connections"), 0)


def test_the_access_log_has_a_line_a_request_and_no_query(make_proxy, make_instance):
    proxy = make_proxy()
    instance = make_instance(proxy)
    proxy.call("http://orders/before")
    proxy.agent.configure(proxy={"access_log": True})
    proxy.agent.cli("reload")
    proxy.call("http://orders/a\xc2\x9b?token=secret")
    proxy.agent.wait_for_log(rf"proxy: orders GET /a\\\S+ status=200 instance={instance.address} ")
    assert "secret" not in proxy.agent.log and "/before" not in proxy.agent.log


def test_labels_are_bounded_whatever_is_called(zk, make_proxy, make_instance):
    port = make_instance().port
    for number in range(210):
        zk.put_instance(f"s{number}", port=port)
    proxy = make_proxy()
    with proxy.connect() as wire:
        for number in range(250):
            wire.send(GET.replace("orders", f"s{number}")).read()
    assert proxy.agent.get("/metrics").text.count("\nzkside_proxy_requests_total{") == 201
    assert (proxy.metric("requests_total", ""), proxy.metric("errors_total", "")) == (50, 40)


def test_checks_and_drains_go_on_under_a_flood(make_proxy, make_instance):
    port, source = free_port(), make_instance()
    proxy = make_proxy(forward=[{"listen": port, "service": "source"}])
    proxy.add("source", source.port)
    done = threading.Event()

    def flood(wire):
        while not done.is_set():
            wire.send(bytes(2**20))

    def swallow():
        with Wire(socket.create_connection(("127.0.0.1", port))) as wire:
            while wire.socket.recv(2**20):
                pass

    source.serve = flood
    readers = [threading.Thread(target=swallow) for _ in range(8)]
    for reader in readers:
        reader.start()
    try:
        wait_for_value(lambda: source.open_connections, 8)
        proxy.agent.cli("register", "--name", "api", "--port", proxy.agent.port, "--wait", "15s")
        proxy.agent.cli("drain", "api", "--hold", 0)
        assert proxy.tree.ids("api") == []
    finally:
        done.set()
        for reader in readers:
            reader.join()
