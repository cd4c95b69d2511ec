"""The ways in which ZooKeeper's C client fails silently, and that the agent does not."""

import time

import pytest

from harness import Op, assert_stays, free_port, wait_for_value, wait_until
from harness.catalog import counts, is_stale, status, unseen, wait_in_sync, wait_stale
from harness.local import states, unchecked

TIMEOUT = 2
WINDOW = 256
SHORT_SESSION = {"session_timeout": f"{TIMEOUT}s"}
LOCAL = [{"name": "local", "port": 1, "checks": []}]


def connection(agent):
    return status(agent)["zookeeper"]


def cpu_seconds_in(agent, seconds):
    before = agent.process.cpu_seconds()
    assert_stays(lambda: agent.process.running, seconds)
    return agent.process.cpu_seconds() - before


def assert_window_fills(network, op):
    """Some 65,000 calls would fill the library's wake-up pipe, and it would silently hang up."""
    held = wait_until(lambda: network.seen(op, "/orders/"))[0]

    def unanswered():
        calls = [request for request in list(network.requests) if request.session == held.session]
        return len(calls) - calls.index(held)

    wait_until(lambda: unanswered() >= WINDOW)
    assert_stays(lambda: unanswered() == WINDOW, 0.3)
    network.heal()
    wait_until(lambda: len(network.seen(op, "/orders/")) >= 2 * WINDOW)


def test_it_waits_quietly_for_zookeeper_and_for_its_name(zk, network, resolver, make_agent):
    zk.put_instance("orders", "a")
    network.cut()
    resolver.fail("zk.test")
    agent = make_agent(f"zk.test:{network.port}{zk.chroot}", ready=False, services=LOCAL)
    wait_until(lambda: "cannot resolve zk.test" in agent.get("/v1/pick/orders").json["detail"])
    assert cpu_seconds_in(agent, 1) < 0.2
    assert len(resolver.lookups()) < 30

    resolver.set("zk.test", "127.0.0.1")
    wait_until(lambda: "accepts a connection" in connection(agent)["problem"])
    assert cpu_seconds_in(agent, 1) < 0.2
    assert agent.log.count("\n") < 15

    network.heal()
    agent.wait_ready()
    assert agent.ids("orders") == ["a"]
    wait_until(lambda: zk.ids("local"))


def test_a_server_that_refuses_is_tried_less_and_less(network, make_agent):
    network.target_port = free_port()
    agent = make_agent(network, ready=False)
    first_seen = {}

    def quiet_for():
        return time.monotonic() - first_seen.setdefault(network.connections, time.monotonic())

    # Left alone, the library would try four times a second for ever.
    wait_until(lambda: network.connections >= 4 and quiet_for() > 0.7)
    assert agent.process.running


@pytest.mark.parametrize("fault", ["hang", "fail"])
def test_a_broken_resolver_costs_neither_the_session_nor_a_reconnect(
    zk, network, resolver, make_agent, fault
):
    resolver.set("zk.test", "127.0.0.1")
    agent = make_agent(
        f"zk.test:{network.port}{zk.chroot}", zookeeper=SHORT_SESSION, services=LOCAL
    )
    wait_until(lambda: agent.ids("local"))
    getattr(resolver, fault)("zk.test")
    lookups = len(resolver.lookups())
    with zk.assert_no_writes("/services/local"):
        zk.put_instances("orders", 50)
        wait_for_value(lambda: counts(agent).get("orders"), 50)
        assert len(resolver.lookups()) == lookups
        network.disconnect()
        assert cpu_seconds_in(agent, TIMEOUT + 0.5) < 0.5
    wait_in_sync(agent)


def test_one_name_that_does_not_resolve_is_skipped(zk, make_agent):
    make_agent(f"unknown.test:2181,{zk.connect}")


def test_a_server_on_ipv6_is_reached(zk, make_network, make_agent):
    network = make_network(zk, host="::1")
    agent = make_agent(f"[::1]:{network.port}{zk.chroot}")
    assert connection(agent)["server"] == f"[::1]:{network.port}"


def test_it_follows_a_server_whose_address_changes(zk, make_network, resolver, make_agent):
    old = make_network(zk)
    resolver.set("zk.test", "127.0.0.1")
    settings = {"session_timeout": "6s"}
    agent = make_agent(f"zk.test:{old.port}{zk.chroot}", zookeeper=settings, services=LOCAL)
    wait_until(lambda: agent.ids("local"))
    with zk.assert_no_writes():
        new = make_network(zk, host="127.0.0.2", port=old.port)
        resolver.set("zk.test", "127.0.0.2")
        old.cut()
        wait_for_value(lambda: set(new.sessions), set(old.sessions))
        wait_in_sync(agent)
    assert connection(agent)["server"] == new.address


@pytest.mark.parametrize("count", [2, 4])
def test_any_one_of_an_even_number_of_addresses_will_do(zk, make_network, make_agent, count):
    networks = [make_network(zk) for _ in range(count)]
    # With so long a timeout, replacing the handle cannot be what finds the server.
    settings = {"session_timeout": "30s"}
    agent = make_agent(",".join(n.address for n in networks) + zk.chroot, zookeeper=settings)
    for working in networks:
        for network in networks:
            network.cut()
        wait_stale(agent)
        working.heal()
        wait_in_sync(agent)
        assert connection(agent)["server"] == working.address


def test_a_silent_address_does_not_keep_it_from_the_others(zk, make_network, make_agent):
    networks = [make_network(zk) for _ in range(3)]
    for network in networks[1:]:
        network.black_hole()
    agent = make_agent(",".join(n.address for n in networks) + zk.chroot, zookeeper=SHORT_SESSION)
    assert connection(agent)["server"] == networks[0].address


def test_a_new_session_syncs_before_it_reads(network, make_agent):
    make_agent(network)
    assert network.requests[0].op == Op.SYNC


def test_a_missing_chroot_is_not_an_empty_registry(zk, make_agent):
    agent = make_agent(zk.connect + "/later", ready=False)
    wait_until(lambda: "/later does not exist" in agent.get("/v1/services").text)
    zk.put("/later/services/orders/a", b"127.0.0.1:1")
    agent.wait_ready()
    wait_for_value(lambda: agent.ids("orders"), ["a"])


def test_the_timeout_is_the_one_that_the_server_granted(make_agent):
    agent = make_agent(zookeeper={"session_timeout": "20m"})
    assert connection(agent)["session_timeout_ms"] == 600_000


def test_a_shed_sync_does_not_leave_the_catalog_stale(network, make_agent):
    agent = make_agent(network)
    greeted = network.hold_replies(Op.SYNC, "")
    network.disconnect()
    wait_until(greeted.is_set)
    refused = network.refuse_next(Op.SYNC, "")
    network.heal()
    wait_until(refused.is_set)
    wait_in_sync(agent)


def test_a_load_sends_a_window_of_calls_and_waits(zk, network, make_agent):
    zk.put_instances("orders", 2 * WINDOW)
    network.hold_replies(Op.GET_DATA, "/orders/")
    make_agent(network, ready=False)
    assert_window_fills(network, Op.GET_DATA)


def test_letting_a_service_go_sends_a_window_of_calls_and_waits(zk, network, make_agent):
    zk.put_instances("orders", 2 * WINDOW)
    agent = make_agent(network, catalog={"watch": "on-demand", "idle": "1s"})
    network.hold_replies(Op.REMOVE_WATCHES, "/orders/")
    wait_until(lambda: agent.get("/v1/pick/orders").status == 200)
    assert_window_fills(network, Op.REMOVE_WATCHES)


def test_registration_sends_a_window_of_calls_and_waits(network, make_agent):
    network.hold_replies(Op.GET_DATA, "/orders/")
    agent = make_agent(network, services=[unchecked(port=1 + n) for n in range(2 * WINDOW)])
    assert_window_fills(network, Op.GET_DATA)
    wait_for_value(lambda: set(states(agent).values()), {"registered"})


def test_a_paused_server_is_noticed_and_does_not_block_an_exit(make_zookeeper, make_agent):
    server = make_zookeeper()
    server.tree().put_instance("orders", "a")
    staying = make_agent(server, zookeeper=SHORT_SESSION)
    leaving = make_agent(server, services=LOCAL, zookeeper={"session_timeout": "60s"})
    wait_until(lambda: staying.ids("local"))
    server.pause()
    leaving.stop(timeout=10)
    wait_until(lambda: is_stale(staying, "orders"))
    assert staying.ids("orders") == ["a"]
    server.resume()
    wait_in_sync(staying)


def test_a_session_outlives_an_outage_longer_than_its_timeout(make_zookeeper, make_agent):
    server = make_zookeeper()
    tree = server.tree()
    agent = make_agent(server, zookeeper={"session_timeout": "3s"}, services=LOCAL)
    wait_until(lambda: agent.ids("local"))
    written = tree.last_write("/services")
    server.close_trees()
    server.kill()
    assert_stays(lambda: agent.ids("local"), 3.5)
    server.start()
    wait_in_sync(agent)
    wait_until(lambda: status(agent)["local"]["connection"]["connected"])
    assert server.tree().last_write("/services") == written


@pytest.mark.parametrize("restored", [False, True], ids=["rebuilt", "restored"])
def test_a_server_that_lost_its_data_is_rejoined(make_zookeeper, make_agent, restored):
    server = make_zookeeper()
    tree = server.tree()
    tree.put_instance("orders", "old")
    agent = make_agent(server, zookeeper=SHORT_SESSION, services=LOCAL)
    own = wait_until(lambda: agent.ids("local"))
    backup = server.copy_data()
    for _ in range(30):
        tree.put_instance("orders", "new")
    tree.put_instance("orders", "newest")
    wait_for_value(lambda: agent.ids("orders"), ["new", "newest", "old"])

    server.close_trees()
    server.kill()
    server.restore_data(backup) if restored else server.wipe()
    server.start()
    deadline = time.monotonic() + TIMEOUT + 5
    wait_in_sync(agent, deadline - time.monotonic())
    tree = server.tree()
    wait_for_value(lambda: tree.ids("local"), own, deadline - time.monotonic())
    assert agent.ids("orders", "all=true") == ["new", "newest", "old"]
    assert is_stale(agent, "orders")


def test_a_restored_server_that_takes_the_session_back_is_not_trusted(
    make_zookeeper, make_network, make_agent
):
    server = make_zookeeper()
    tree = server.tree()
    for id in ("deleted", "edited", "replaced", "same"):
        tree.put_instance("orders", id)
    tree.put_instance("billing", "edited")
    network = make_network(server)
    agent = make_agent(network, zookeeper={"session_timeout": "60s"})
    backup = server.copy_data()
    for id in ("deleted", "replaced"):
        tree.delete_instance("orders", id)
    for name, id in (("orders", "replaced"), ("orders", "edited"), ("billing", "edited")):
        tree.put_instance(name, id, status="OUT_OF_SERVICE")
    tree.put_instance("orders", "new")
    wait_for_value(lambda: agent.ids("orders"), ["new", "same"])

    network.cut()
    server.close_trees()
    server.kill()
    server.restore_data(backup)
    tree = server.start().tree()
    for _ in range(20):
        tree.put("/elsewhere", b"moves the zxid past the agent's")
    network.heal()
    wait_in_sync(agent)
    assert connection(agent)["sessions"] == 1
    assert agent.ids("orders") == ["deleted", "edited", "replaced", "same"]
    assert agent.ids("billing") == ["edited"]


@pytest.mark.parametrize("packet_limit", [None, 20_000], ids=["default", "lowered"])
def test_watches_that_fit_in_no_packet_do_not_loop(
    make_zookeeper, make_network, make_agent, packet_limit
):
    """Long names reach a server's limit with few nodes."""
    server = make_zookeeper(jvm_flags=[f"-Djute.maxbuffer={packet_limit}"] if packet_limit else [])
    tree = server.tree()
    names = [f"service-{n}" for n in range(10)]
    for name in names:
        ids = [f"{n:04000}" for n in range(1 if packet_limit else 28)]
        tree.create_many((tree.path(name, id), b"127.0.0.1:1") for id in ids)
    network = make_network(server)
    settings = SHORT_SESSION if packet_limit else {"session_timeout": "60s"}
    agent = make_agent(network, zookeeper=settings)
    before = counts(agent)

    network.disconnect()
    wait_until(lambda: network.connections > 1)
    tree.put_instance("later", "a")
    wait_for_value(lambda: counts(agent), {**before, "later": 1})
    wait_in_sync(agent)
    assert agent.log.count("lost the connection") == 1


def test_watches_that_fit_are_kept(zk, network, make_agent):
    zk.put_instances("orders", 100)
    agent = make_agent(network)
    network.requests.clear()
    network.disconnect()
    wait_until(lambda: network.connections > 1)
    wait_until(lambda: network.seen(Op.SET_WATCHES))
    wait_in_sync(agent)
    assert not [request for request in network.seen(Op.GET_DATA) if request.watch]


def test_replaced_handles_leave_no_descriptor(network, make_agent):
    agent = make_agent(network)
    before = agent.descriptor_count()
    for _ in range(5):
        with unseen(agent, network, expire=True):
            pass
    wait_until(lambda: agent.descriptor_count() <= before)


def test_an_exit_in_the_middle_of_a_load_is_clean(zk, network, make_agent):
    zk.put_instances("orders", 2000)
    agent = make_agent(network, start=False)
    agent.launch()
    wait_until(lambda: len(network.requests) > 100, interval=0.005)
    agent.stop()


@pytest.mark.large
def test_an_ensemble_of_three_loses_servers_one_by_one(ensemble, make_agent):
    agent = make_agent(ensemble, zookeeper={"session_timeout": "10s"}, services=LOCAL)
    own = wait_until(lambda: agent.ids("local"))

    def serving():
        port = int(connection(agent)["server"].rpartition(":")[2])
        return next(server for server in ensemble.servers if server.port == port)

    def follows_a_change(id):
        leader = ensemble.leader()
        leader.tree().put_instance("orders", id)
        leader.close_trees()
        wait_until(lambda: id in agent.ids("orders") and not is_stale(agent, "orders"))
        assert agent.ids("local") == own

    serving().kill()
    follows_a_change("its-server-killed")
    ensemble.start().leader().kill()
    follows_a_change("leader-killed")
    ensemble.start()
    paused = serving()
    paused.pause()
    follows_a_change("its-server-paused")
    paused.resume()

    for server in ensemble.servers[:2]:
        server.kill()
    wait_stale(agent)
    agent.get("/v1/pick/orders").expect(200)
    ensemble.start()
    follows_a_change("quorum-lost")
    tree = ensemble.tree()
    wait_for_value(lambda: tree.ids("local"), own)
