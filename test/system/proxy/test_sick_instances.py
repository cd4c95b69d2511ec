"""Retries, and instances that are listed but do not serve."""

import socket
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import free_port, wait_for_value, wait_until
from harness.dns_client import DnsClient
from harness.proxy import response

GET = "GET http://orders/ HTTP/1.1\r\nHost: orders\r\n\r\n"


def statuses(proxy, count, method="GET"):
    return [proxy.call("http://orders/", method).status for _ in range(count)]


def under_load(proxy, callers=8, requests=100):
    def call(_):
        with proxy.connect() as wire:
            return [wire.send(GET).read().status for _ in range(requests)]

    with ThreadPoolExecutor(callers) as pool:
        return {status for some in pool.map(call, range(callers)) for status in some}


def test_a_request_that_reached_nobody_is_tried_on_another_with_its_body(proxy, instance):
    proxy.add("orders", free_port())
    proxy.add("orders", 1, address="unknown.test")
    for _ in range(3):
        assert proxy.call("http://orders/", "POST", body="x" * 300_000).status == 200
    assert [len(request.body) for request in instance.requests] == [300_000] * 3
    wait_for_value(lambda: proxy.agent.ids("orders"), [instance.id])


def test_a_silent_host_costs_the_connect_timeout(proxy, instance):
    with socket.create_server(("127.0.0.1", 0), backlog=0) as full:
        with socket.create_connection(full.getsockname()):
            proxy.add("silent", full.getsockname()[1])
            reply = proxy.call("http://silent/")
    assert reply.status == 504
    assert reply.field("Proxy-Status") == "zkside; error=connection_timeout"


@pytest.mark.parametrize("fault", [502, 503, 504, "reset", 500])
@pytest.mark.parametrize("method", ["GET", "HEAD", "OPTIONS", "POST", "PUT", "DELETE"])
def test_only_safe_methods_are_sent_again_and_each_time_to_another(
    proxy, make_instance, method, fault
):
    instances = [make_instance(proxy) for _ in range(4)]
    for instance in instances:
        instance.status = fault
        if fault == "reset":
            instance.answer = lambda wire, _: wire.reset()
    assert statuses(proxy, 1, method) == [502 if fault == "reset" else fault]
    tries = 3 if method in ("GET", "HEAD", "OPTIONS") and fault != 500 else 1
    counts = sorted(len(instance.requests) for instance in instances)
    assert counts == [0] * (4 - tries) + [1] * tries
    assert proxy.metric("retries_total", "orders") == tries - 1


def test_a_kept_connection_that_dies_under_a_request_is_not_held_against_it(proxy, instance):
    def serve(wire):
        instance.requests.append(wire.read())
        wire.send(response(fields={"Keep-Alive": "timeout=30"}))
        instance.requests.append(wire.read())

    instance.serve = serve
    assert statuses(proxy, 2) == [200, 200]
    assert statuses(proxy, 1, "POST") == [502]
    assert [seen.line.split()[0] for seen in instance.requests] == ["GET"] * 3 + ["POST"]


@pytest.mark.parametrize("fault", ["killed", 503, "reset"])
def test_with_one_of_three_sick_no_get_fails_and_picks_and_dns_avoid_it(
    make_proxy, make_instance, fault
):
    dns = DnsClient()
    proxy = make_proxy(agent={"dns": dns.settings})
    sick, *_ = [make_instance(proxy) for _ in range(3)]
    assert under_load(proxy, requests=10) == {200}
    sick.status = fault
    if fault == "killed":
        sick.close()
    if fault == "reset":
        sick.answer = lambda wire, _: wire.reset()
    sick.requests.clear()
    assert under_load(proxy) == {200}
    assert len(sick.requests) < 80

    def after_more_requests(read):
        return lambda: statuses(proxy, 3) == [200] * 3 and read()

    wait_for_value(after_more_requests(lambda: len(proxy.agent.ids("orders"))), 2)
    wait_for_value(after_more_requests(lambda: len(dns.records("orders", "SRV"))), 2)
    why = {"killed": "cannot connect", 503: "502, 503 or 504", "reset": "breaking off"}[fault]
    wait_until(after_more_requests(lambda: why in proxy.agent.get("/v1/explain/orders").text))


def test_an_instance_is_taken_back_gradually(proxy, make_instance):
    sick, _ = make_instance(proxy), make_instance(proxy)
    sick.status = 503
    statuses(proxy, 10, "POST")
    sick.status = 200
    proxy.agent.wait_for_log(f"avoiding {sick.address} of orders for 1s")
    wait_until(lambda: len(proxy.agent.ids("orders")) == 2)

    def share():
        sick.requests.clear()
        under_load(proxy, 1, 40)
        return len(sick.requests)

    assert share() < 18
    wait_until(lambda: share() == 20)


def test_answers_never_remove_over_half_and_the_budget_bounds_retries(proxy, make_instance):
    instances = [make_instance(proxy) for _ in range(4)]
    for instance in instances:
        instance.status = 503
    assert under_load(proxy) == {503}
    assert len(proxy.agent.ids("orders")) >= 2
    assert sum(len(instance.requests) for instance in instances) < 800 * 1.7
    assert proxy.metric("retries_denied_total", "orders") > 0


def test_a_service_that_shrinks_gets_an_avoided_instance_back(proxy, make_instance):
    instances = [make_instance(proxy) for _ in range(4)]
    instances[0].status = instances[1].status = 503
    wait_until(lambda: statuses(proxy, 4) and "for 4s" in proxy.agent.log)
    wait_until(lambda: statuses(proxy, 4) and len(proxy.agent.ids("orders")) == 2)
    proxy.remove("orders", instances[3].id)
    assert len(proxy.agent.ids("orders")) >= 2


def test_a_frozen_instance_gets_few_requests_and_more_once_it_thaws(proxy, make_instance):
    frozen, *sound = [make_instance(proxy) for _ in range(3)]
    under_load(proxy, 1, 30)
    thawed = threading.Event()
    frozen.answer = lambda wire, _: thawed.wait() and wire.send(response())
    frozen.requests.clear()
    wires = []
    try:
        for count in range(1, 1001):
            wires.append(proxy.connect().send(GET))
            wait_until(lambda: sum(len(i.requests) for i in (frozen, *sound)) >= 20 + count)
            if len(frozen.requests) < len(wires):
                assert wires[-1].read().status == 200
                wires.pop().close()
        assert len(frozen.requests) < 10
        thawed.set()
        assert {wire.read().status for wire in wires} == {200}
    finally:
        thawed.set()
        for wire in wires:
            wire.close()
    frozen.requests.clear()
    under_load(proxy, 1, 30)
    assert len(frozen.requests) == 10


def test_a_withdrawn_instance_finishes_its_request_and_gets_no_other(make_proxy, make_instance):
    leaving = make_instance()
    service = {"name": "orders", "port": leaving.port, "checks": []}
    proxy = make_proxy(agent={"services": [service]})
    wait_until(lambda: proxy.agent.ids("orders"))
    may_answer = threading.Event()
    leaving.answer = lambda wire, _: may_answer.wait() and wire.send(response(body="late"))
    with proxy.connect() as wire:
        wire.send(GET)
        wait_until(lambda: leaving.requests)
        staying = make_instance(proxy)
        proxy.agent.cli("drain", "orders", "--hold", 0)
        may_answer.set()
        assert wire.read().body == b"late"
        assert {wire.send(GET).read().body for _ in range(6)} == {b"%d" % staying.port}


def test_zookeepers_absence_changes_nothing(make_proxy, make_instance, network):
    proxy = make_proxy(network)
    make_instance(proxy)
    wait_until((proxy.agent.state_dir / "catalog").exists)
    network.cut()
    assert statuses(proxy, 2) == [200, 200]
    proxy.agent.restart()
    assert statuses(proxy, 2) == [200, 200]


def test_the_first_request_waits_for_a_service_that_is_watched_on_demand(
    zk, make_proxy, make_instance
):
    zk.put_instance("shop/cart", port=make_instance().port)
    proxy = make_proxy(agent={"catalog": {"watch": "on-demand"}})
    assert proxy.call("http://shop.cart.service.zk/").status == 200
