"""`zkside split`, as picks and the proxy follow it."""

import threading
import time

import pytest

from harness import free_port, wait_until
from harness.proxy import Instance, Proxy, response


@pytest.fixture
def proxy(zk, make_agent):
    port = free_port()
    return Proxy(make_agent(proxy={"listen": f"127.0.0.1:{port}"}), zk, port)


@pytest.fixture
def make_side(owner, proxy):
    def make(count, version):
        instances = [owner.own(Instance()) for _ in range(count)]
        for instance in instances:
            proxy.add("orders", instance.port, metadata={"version": version})
        return instances

    return make


def split(agent, percent):
    done = agent.cli("split", "orders", "version=2", percent)
    assert done.returncode == 0, done
    return done


def served(instances):
    return sum(len(instance.requests) for instance in instances)


def test_another_host_gives_the_exact_share_and_falls_back(zk, agent, make_agent):
    other = make_agent()

    def canary_picks():
        picks = [other.get("/v1/pick/orders").json for _ in range(40)]
        return sum(pick["metadata"].get("version") == "2" for pick in picks)

    zk.put_instance("orders")
    wait_until(lambda: agent.ids("orders"))
    done = split(agent, "5%")
    assert "no instance of orders has version=2 yet" in done.stderr
    assert "Spring" in done.stderr and "A records" in done.stderr and "split 5%" in done.stdout
    wait_until(lambda: other.get("/v1/rules/orders").json["split"] and other.ids("orders"))
    assert canary_picks() == 0

    zk.put_instances("orders", 3, metadata={"version": 2})
    wait_until(lambda: len(other.ids("orders")) == 4)
    assert canary_picks() == 2
    assert other.cli("split", "orders", "--clear").returncode == 0
    assert canary_picks() == 30


def test_the_proxy_gives_the_exact_share(proxy, make_side):
    stable, canary = make_side(1, 1), make_side(3, 2)
    split(proxy.agent, "10")
    assert {proxy.call("/orders/").status for _ in range(60)} == {200}
    assert served(stable) == 54 and [len(instance.requests) for instance in canary] == [2, 2, 2]


def test_retries_from_the_stable_side_do_not_add_to_the_canary(proxy, make_side):
    stable, canary = make_side(6, 1), make_side(1, 2)
    split(proxy.agent, "50")
    stable[0].status = stable[1].status = 503
    assert {proxy.call("/orders/").status for _ in range(30)} == {200}
    assert served(stable[:2]) > 2 and served(canary) == 15


def test_a_dead_side_fails_no_request(proxy, make_side):
    stable, canary = make_side(1, 1), make_side(2, 2)
    split(proxy.agent, "100")
    for instance in canary:
        instance.close()
    assert {proxy.call("/orders/").status for _ in range(10)} == {200}
    assert served(stable) == 10


@pytest.mark.parametrize("count", [1, 2])
def test_the_share_of_a_frozen_side_goes_to_the_other(proxy, make_side, count):
    stable, canary = make_side(1, 1), make_side(count, 2)
    split(proxy.agent, "100")
    proxy.call("/orders/", "GET", "Zkside-Meta: version=1")
    thawed, wires = threading.Event(), []
    for instance in canary:
        instance.answer = lambda wire, _: thawed.wait() and wire.send(response())

    def another_request_reaches_stable():
        wires.append(proxy.connect().send("GET /orders/ HTTP/1.1\r\nHost: localhost\r\n\r\n"))
        wait_until(lambda: served(stable + canary) > len(wires))
        time.sleep(0.05)  # Bounds how many pile up in the second after which it counts as frozen.
        return served(stable) > 1

    try:
        wait_until(another_request_reaches_stable, 10)
        thawed.set()
        assert {wire.read().status for wire in wires} == {200}
    finally:
        thawed.set()
        for wire in wires:
            wire.close()
    before = served(canary)
    assert {proxy.call("/orders/").status for _ in range(4)} == {200}
    assert served(canary) == before + 4
