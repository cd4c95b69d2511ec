"""Rules under load from a real Spring caller and a proxied one. No request may fail."""

import contextlib
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import free_port, wait_for_value, wait_until, web

pytestmark = [pytest.mark.spring, pytest.mark.timeout(600)]


@contextlib.contextmanager
def load(*calls):
    """Makes each call over and over. Gives a list of the answers for each."""
    over, answers = threading.Event(), [[] for _ in calls]

    def repeat(call, seen):
        while not over.wait(0.002):
            seen.append(call().expect(200).text)

    with ThreadPoolExecutor(len(calls)) as pool:
        running = [pool.submit(repeat, *pair) for pair in zip(calls, answers)]
        try:
            yield answers
        finally:
            over.set()
            for caller in running:
                caller.result()


def next_answers(seen, count):
    start = len(seen) + 1  # The call that is under way may be older than the last change.
    wait_until(lambda: len(seen) >= start + count, 120)
    return seen[start:start + count]


def test_a_jvm_is_disabled_and_a_canary_grows(zk, make_agent, make_spring, make_backend):
    port, old = free_port(), make_backend(body="old")
    host = make_agent(
        proxy={"listen": f"127.0.0.1:{port}"},
        services=[{"name": "orders", "port": old.port}],
    )
    operator = make_agent()
    jvm, caller = make_spring(name="orders"), make_spring(name="shop", cache_ttl=0.2)
    wait_until(lambda: len(host.ids("orders")) == len(operator.ids("orders")) == 2)
    [(id, node)] = [item for item in zk.instances("orders").items() if item[1]["port"] == jvm.port]

    def order(*arguments):
        done = operator.cli(*arguments)
        assert done.returncode == 0, done
        index = operator.get("/v1/rules/orders").json["index"]
        wait_for_value(lambda: host.get("/v1/rules/orders").json["index"], index)

    def both_reach(expected):
        for seen in (java, proxied):
            wait_for_value(lambda: {*next_answers(seen, 12)}, expected)

    calls = [lambda: caller.call("orders"), lambda: web.request(port, "GET", "/orders/")]
    with load(*calls) as (java, proxied):
        both_reach({"old", "spring"})
        order("disable", "orders", id, "--reason", "heap dump")
        assert {*next_answers(proxied, 30)} == {"old"}
        both_reach({"old"})

        # The JVM writes its node afresh, as it does after a reconnect.
        jvm.set_status("UP")
        assert {*next_answers(proxied, 30)} == {"old"}
        wait_until(lambda: "OUT_OF_SERVICE" in str(zk.instances("orders")[id]))
        both_reach({"old"})
        order("enable", "orders", id)
        both_reach({"old", "spring"})
        assert zk.instances("orders")[id]["payload"] == node["payload"]

        order("split", "orders", "version=2", "5%")
        canary = {"name": "orders", "port": make_backend(body="new").port}
        operator.put("/v1/local/new", json={**canary, "metadata": {"version": "2"}})
        wait_until(lambda: len(host.ids("orders")) == 3)
        for percent in (5, 50, 100):
            order("split", "orders", "version=2", percent)
            assert next_answers(proxied, 200).count("new") == 2 * percent
        assert {*next_answers(java, 12)} == {"old", "spring", "new"}

        # Disabling the old version is what moves Java's callers.
        order("disable", "orders", id)
        order("disable", "orders", old.address)
        both_reach({"new"})
    print(f"{len(java)} calls by Spring and {len(proxied)} through the proxy")
