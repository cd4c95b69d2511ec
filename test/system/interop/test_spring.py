"""zkside beside a real Spring Cloud Zookeeper application."""

import collections
import re
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from signal import SIGTERM

import pytest

from harness import free_port, wait_for_value, wait_until, web
from harness.cache import REPOSITORY
from harness.spring import NEWEST, OLDEST, USUAL, SpringApp

pytestmark = [pytest.mark.spring, pytest.mark.timeout(600)]


def answers(spring, service, calls):
    return collections.Counter(spring.call(service).text for _ in range(calls))


@pytest.mark.parametrize(
    "spring_version, server_version", [(OLDEST, None), (NEWEST, None), (USUAL, "3.9")]
)
def test_both_directions_work_with_other_versions(
    zk, owner, make_zookeeper, make_agent, make_backend, spring_version, server_version
):
    tree = make_zookeeper(version=server_version).tree() if server_version else zk
    services = [
        {"name": "orders", "key": key, "port": make_backend(body=key).port}
        for key in ("first", "second")
    ]
    agent = make_agent(tree, services=services)
    wait_until(lambda: len(tree.ids("orders")) == 2)
    options = {"name": "billing", "version": spring_version, "cache_ttl": 0.2}
    spring = owner.own(SpringApp(owner.path("spring"), tree.connect, **options))
    spring.wait_until_started()

    # Spring calls our instances, and follows a drain.
    assert answers(spring, "orders", 10) == {"first": 5, "second": 5}
    agent.put("/v1/local/first/drain")
    wait_for_value(lambda: answers(spring, "orders", 4), {"second": 4})
    agent.delete("/v1/local/first/drain")
    wait_for_value(lambda: answers(spring, "orders", 4), {"first": 2, "second": 2})

    # We see Spring's instance as Spring does, call it, and follow its status.
    (theirs,) = wait_until(lambda: spring.instances("billing"))
    wait_for_value(lambda: agent.ids("billing"), [theirs["id"]])
    picked = agent.get("/v1/pick/billing").json
    assert picked == {**theirs, "name": "billing", "healthy": True}
    assert web.request(picked["port"], "GET", "/").text == "spring"
    spring.set_status("OUT_OF_SERVICE")
    wait_for_value(lambda: agent.ids("billing"), [])
    spring.set_status("UP")
    wait_for_value(lambda: agent.ids("billing"), [theirs["id"]])
    spring.process.stop()
    wait_for_value(lambda: agent.ids("billing"), [])


def test_springs_load_balancer_calls_our_instances_while_they_are_healthy(
    zk, make_agent, make_backend, make_spring
):
    first, second = make_backend(body="first"), make_backend(body="second")
    check = {"http": "/health", "interval": "200ms"}
    make_agent(
        services=[{"name": "orders", "port": b.port, "checks": [check]} for b in (first, second)]
    )
    wait_until(lambda: len(zk.ids("orders")) == 2)
    spring = make_spring(cache_ttl=0.2)
    assert answers(spring, "orders", 10) == {"first": 5, "second": 5}

    first.stop()
    wait_for_value(lambda: answers(spring, "orders", 4), {"second": 4})
    first.start()
    wait_for_value(lambda: answers(spring, "orders", 4), {"first": 2, "second": 2})


def test_we_list_and_pick_springs_instances_and_follow_their_status(zk, agent, make_spring):
    version = {"spring.cloud.zookeeper.discovery.metadata.version": "1.10"}
    apps = [make_spring(name="billing", properties=version) for _ in range(2)]
    wait_until(lambda: len(agent.ids("billing")) == 2)

    def listed(query=""):
        return agent.get(f"/v1/services/billing?order=id{query}").json["instances"]

    def picked_ports():
        return {agent.get("/v1/pick/billing").json["port"] for _ in range(4)}

    seen_by_spring = sorted(apps[0].instances("billing"), key=lambda each: each["id"])
    assert listed() == [{**each, "name": "billing", "healthy": True} for each in seen_by_spring]
    assert picked_ports() == {app.port for app in apps}

    apps[0].set_status("OUT_OF_SERVICE")
    wait_for_value(lambda: [each["port"] for each in listed()], [apps[1].port])
    assert picked_ports() == {apps[1].port}
    health = {each["port"]: each["healthy"] for each in listed("&all=true")}
    assert health == {apps[0].port: False, apps[1].port: True}

    apps[0].set_status("UP")
    wait_for_value(picked_ports, {app.port for app in apps})
    apps[1].process.stop()
    wait_for_value(picked_ports, {apps[0].port})


def test_our_node_has_the_bytes_of_springs_and_spring_reads_every_kind(zk, make_agent, make_spring):
    spring = make_spring(name="orders")
    (theirs,) = wait_until(lambda: zk.ids("orders"))
    metadata = {"version": "1.10", "note": 'caf\u00e9 "\\ \U0001f600'}
    make_agent(
        services=[
            {"name": "orders", "port": 8080, "checks": []},
            {"name": "vault", "port": 8443, "secure": True, "metadata": metadata, "checks": []},
            {"name": "six", "address": "::1", "port": 8080, "checks": []},
        ]
    )
    wait_until(lambda: len(zk.ids("orders")) == 2 and zk.ids("vault") and zk.ids("six"))
    (ours,) = set(zk.ids("orders")) - {theirs}

    def shape(id, port):
        data, stat = zk.client.get(zk.path("orders", id))
        assert stat.ephemeralOwner and re.fullmatch(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-\w{12}", id)
        data = data.replace(id.encode(), b"ID").replace(b'"port":%d,' % port, b'"port":PORT,')
        return re.sub(rb'(?<="registrationTimeUTC":)\d{13},', b"TIME,", data)

    assert shape(ours, 8080) == shape(theirs, spring.port)
    assert spring.instances("vault") == [
        {
            "id": zk.ids("vault")[0],
            "host": "127.0.0.1",
            "port": 8443,
            "secure": True,
            "uri": "https://127.0.0.1:8443",
            "metadata": {**metadata, "instance_status": "UP"},
        }
    ]
    assert [each["uri"] for each in spring.instances("six")] == ["http://[::1]:8080"]


def test_a_rolling_restart_under_load_fails_no_request(zk, agent, make_spring):
    # Users hold for 40 s against Spring's cache of 35 s. Here both are scaled down.
    spring = make_spring(cache_ttl=1)
    program = [sys.executable, REPOSITORY / "examples/demo/orders.py"]
    replies, done = [], threading.Event()

    def start(port):
        service = ["--name", "orders", "--port", port, "--check", "http=/health"]
        return agent.spawn_cli("run", *service, "--hold", "3s", "--", *program, port)

    def wait_for_traffic(port):
        since = len(replies)
        wait_until(lambda: f"orders on port {port}\n" in (reply.text for reply in replies[since:]))

    def load():
        while not done.wait(0.01):
            replies.append(spring.call("orders"))

    wrappers = {port: start(port) for port in (free_port(), free_port(), free_port())}
    wait_until(lambda: len(zk.ids("orders")) == 3)
    with ThreadPoolExecutor() as pool:
        callers = [pool.submit(load) for _ in range(4)]
        try:
            for port in wrappers:
                wait_for_traffic(port)
                assert wrappers[port].stop() == 128 + SIGTERM
                wrappers[port] = start(port)
                wait_for_traffic(port)
        finally:
            done.set()
    for caller in callers:
        caller.result()
    assert [reply for reply in replies if reply.status != 200] == []
