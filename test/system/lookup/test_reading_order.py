"""A load or a re-read takes what callers want first, and reads only the data that has changed."""

import json
import uuid
from concurrent.futures import ThreadPoolExecutor
from signal import SIGCONT, SIGSTOP

import pytest
from kazoo.security import make_acl, make_digest_acl

from harness import Op, assert_stays, free_port, spring_instance, wait_for_value, wait_until, web
from harness.catalog import counts, is_stale, status, unseen, wait_in_sync, wait_stale
from harness.dns_client import DnsClient
from harness.local import unchecked

SERVICES, SIZE = 400, 3
READS = (Op.GET_DATA, Op.EXISTS)
MARSHALLING_ERROR = -5  # What a server answers when a request makes it throw.


def fill(zk, services=SERVICES, size=SIZE):
    """Returns the names in the server's order. A load begins at its end."""
    names = [f"Service{n}" for n in range(services)]
    data = spring_instance("any", "any")
    zk.create_many((zk.path(name, str(uuid.uuid4())), data) for name in names for _ in range(size))
    return zk.client.get_children("/services")


def instances_read(network, ops=Op.GET_DATA):
    """Those read with a watch, which leaves out the background comparison."""
    seen = network.seen(ops, "/services/")
    return [request.path for request in seen if request.watch and request.path.count("/") == 3]


def hold_up(network, path):
    """Each refusal holds the reading of that node up, while other requests still come through."""
    refusals = [network.refuse_next(READS, path) for _ in range(1000)]
    return refusals[0]


def listed(agent, name):
    answer = agent.get(f"/v1/services/{name}?order=id").expect(200).json
    return answer["stale"], {each["id"]: each["port"] for each in answer["instances"]}


@pytest.mark.parametrize("interface", ["rest", "nested", "dns", "proxy", "consul"])
def test_a_cold_agent_reads_what_is_asked_for_first(zk, network, make_agent, backend, interface):
    names = fill(zk)
    asked = names[0] + "/Inner" * (interface in ("nested", "dns"))
    for port, id in enumerate("abc", 1):
        zk.put_instance(asked, id, port=backend.port if interface == "proxy" else port)
    rules = b'{"version":1,"disabled":[{"id":"c"}]}'
    zk.put("/zkside/services/" + asked.replace("/", "%2F"), rules)
    for id in set(zk.ids(names[0])) - {*"abc", "Inner"}:
        zk.delete_instance(names[0], id)
    dns, port = DnsClient(), free_port()
    listener = {"consul" if interface == "consul" else "proxy": {"listen": f"127.0.0.1:{port}"}}

    def ask():
        """The number of instances, if it was told."""
        if interface == "dns":
            code, count = dns.outcome(asked.replace("/", ".").lower(), "SRV")
            return code != "SERVFAIL" and (code, count)
        if interface == "proxy":
            return web.request(port, "GET", f"/{asked.lower()}/").status == 200
        if interface == "consul":
            reply = web.request(port, "GET", f"/v1/health/service/{asked}?passing")
            return reply.status == 200 and len(reply.json)
        reply = agent.get(f"/v1/services/{asked}")
        return reply.status == 200 and [len(reply.json["instances"])]

    held = network.hold_replies(Op.GET_CHILDREN2, "/services")
    # The load never gets further than this.
    stopped = network.drop_reply(Op.GET_DATA, f"/services/{names[20]}/", then_cut=True)
    agent = make_agent(network, ready=False, dns=dns.settings, **listener)
    assert held.wait(30)
    with ThreadPoolExecutor() as caller:
        answer = caller.submit(wait_until, ask)
        agent.get("/readyz").expect(503)
        network.heal()
    expected = {"dns": ("NOERROR", 2), "proxy": True, "consul": 2}
    assert answer.result() == expected.get(interface, [2])
    assert stopped.wait(30)
    agent.get("/readyz").expect(503)
    agent.get("/v1/services").expect(503)


def test_a_name_that_does_not_exist_is_told_before_the_load_ends(zk, network, make_agent):
    zk.put_instance("orders", "a")
    zk.put_instance("team/mail", "slow")
    hold_up(network, "/slow")
    dns = DnsClient()
    agent = make_agent(network, ready=False, dns=dns.settings)
    for name in ("nobody", "orders/nobody", "team/nobody"):
        wait_for_value(lambda: agent.get(f"/v1/pick/{name}").json.get("reason"), "unknown_name")
    # Not NXDOMAIN, since it may yet turn out to be the last label of a nested name.
    assert dns.outcome("nobody") == ("NOERROR", 0)
    assert agent.get("/v1/pick/team/mail").expect(503).json["code"] == "not_ready"


@pytest.mark.parametrize("watch", ["all", "on-demand"])
@pytest.mark.parametrize("restart", [False, True], ids=["new session", "restart"])
def test_a_service_made_during_an_outage_is_read_before_it_is_denied(
    zk, network, make_agent, backend, restart, watch
):
    zk.put_instance("team/old", "a")
    dns, proxy, consul = DnsClient(), free_port(), free_port()
    agent = make_agent(
        network,
        catalog={"watch": watch},
        dns=dns.settings,
        proxy={"listen": f"127.0.0.1:{proxy}"},
        consul={"listen": f"127.0.0.1:{consul}"},
    )
    assert (agent.ids("team"), agent.ids("new")) == ([], [])
    if restart:
        agent.stop()
    else:
        network.cut()
        wait_stale(agent)
        network.expire()
        assert dns.outcome("new") == ("NXDOMAIN", 0)
        agent.signal(SIGSTOP)
    for name in ("new", "Upper", "team/new"):
        zk.put_instance(name, "a", port=backend.port)
        zk.put_instance(name, "b", status="OUT_OF_SERVICE")

    def count(name):
        return len(agent.get(f"/v1/services/{name}?all=true").expect(200).json["instances"])

    questions = [
        (lambda: count("new"), 2),
        (lambda: count("team/new"), 2),
        (lambda: agent.get("/v1/pick/new").status, 200),
        (lambda: len(web.request(consul, "GET", "/v1/health/service/new").json), 2),
        (lambda: web.request(proxy, "GET", "/Upper/").status, 200),
        (lambda: len(agent.get("/v1/sd/prometheus?service=new").json), 2),
        (lambda: "the registry knows new" in agent.get("/v1/explain/new").text, True),
        (lambda: dns.outcome("new"), ("NOERROR", 1)),
        (lambda: dns.outcome("upper"), ("NOERROR", 1)),
        (lambda: dns.outcome("team.new"), ("NOERROR", 1)),
    ]
    network.heal()
    held = network.hold_replies(Op.GET_DATA, "/services")
    if restart:
        agent.start()
    else:
        agent.signal(SIGCONT)
    assert held.wait(30)
    with ThreadPoolExecutor(len(questions)) as callers:
        answers = [callers.submit(ask) for ask, _ in questions]
        assert_stays(lambda: not any(answer.done() for answer in answers), 0.1)
        network.heal()
    assert [answer.result() for answer in answers] == [expected for _, expected in questions]


def test_a_name_that_is_slow_to_read_again_is_not_denied(zk, network, make_agent):
    dns = DnsClient()
    agent = make_agent(network, dns=dns.settings)
    agent.stop()
    zk.put_instance("new", "a")
    zk.put_instance("new", "slow")
    refused = hold_up(network, "/slow")
    agent.start()
    assert refused.wait(30)
    with ThreadPoolExecutor() as callers:
        outcome = callers.submit(dns.outcome, "new")
        assert listed(agent, "new") == (True, {})
    assert outcome.result() == ("SERVFAIL", 0)
    wait_for_value(lambda: dns.outcome("nobody"), ("NOERROR", 0))
    assert dns.outcome("_._tcp") == ("NOERROR", 0)
    network.cut()
    wait_for_value(lambda: dns.outcome("new"), ("NXDOMAIN", 0))


def test_an_unknown_name_waits_only_briefly_for_a_first_connection(zk, network, make_agent):
    dns = DnsClient()
    agent = make_agent(network, dns=dns.settings)
    network.cut()
    agent.restart()
    assert dns.outcome("nobody") == ("NXDOMAIN", 0)


@pytest.mark.parametrize("watch", ["all", "on-demand"])
def test_a_stream_gets_a_service_made_during_an_outage_whole(zk, network, make_agent, watch):
    agent = make_agent(network, catalog={"watch": watch})
    with agent.send("GET", "/v1/events?service=new") as stream:
        assert stream.next_event().data["instances"] == []
        assert stream.next_event().name == "synced"
        with unseen(agent, network, expire=True):
            zk.put_instances("new", 600)
        sizes = set()
        while (answer := stream.next_event().data)["stale"]:
            sizes.add(len(answer["instances"]))
    assert sizes <= {0, 600} and len(answer["instances"]) == 600


def test_callers_are_served_while_another_service_holds_the_load_up(
    zk, network, make_agent, backend
):
    zk.put_instance("orders", "a", port=backend.port)
    zk.put_instance("Orders", "b")
    hold_up(network, "/Orders")
    port = free_port()
    proxy = {"listen": f"127.0.0.1:{port}"}
    agent = make_agent(network, ready=False, proxy=proxy, services=[unchecked("own", 8001)])
    wait_for_value(lambda: web.request(port, "GET", "/orders/").status, 200)
    # A path names a service exactly, so the one that has been read must not stand in for it.
    assert web.request(port, "GET", "/Orders/").status == 503
    assert str(backend.port) in agent.cli("watch", "orders", "--once").stdout
    assert agent.cli("wait", "own").returncode == 0
    wait_until(lambda: "Zkside-Stale" not in agent.get("/v1/sd/prometheus?service=orders").headers)
    agent.get("/readyz").expect(503)


def test_a_list_is_never_partial(zk, network, make_agent):
    ids = zk.put_instances("orders", 600)
    stopped = network.drop_reply(Op.GET_DATA, ids[0], then_cut=True)
    agent = make_agent(network, ready=False)
    assert stopped.wait(30)
    agent.get("/v1/services/orders").expect(503)
    network.heal()
    wait_in_sync(agent)

    network.cut()
    wait_stale(agent)
    network.expire()
    ids = zk.put_instances("new", 600)
    stopped = network.drop_reply(Op.GET_DATA, ids[0], then_cut=True)
    network.heal()
    assert stopped.wait(30)
    assert counts(agent) == {"orders": 600}
    assert listed(agent, "new") == (True, {})
    network.heal()
    wait_for_value(lambda: counts(agent), {"orders": 600, "new": 600})


@pytest.mark.parametrize("op", [Op.EXISTS, Op.GET_DATA, Op.GET_CHILDREN2])
def test_one_error_of_the_server_costs_no_instance(zk, network, make_agent, op):
    ids = zk.put_instances("orders", 3)
    agent = make_agent(network)
    path = "/services/orders" if op == Op.GET_CHILDREN2 else ids[0]
    for port in (1, 2):
        with unseen(agent, network, expire=True):
            zk.put_instance("orders", ids[0], port=port)
            failed = network.refuse_next(op, path, MARSHALLING_ERROR)
        stale, ports = listed(agent, "orders")
        assert failed.is_set() and not stale
        assert (sorted(ports), ports.get(ids[0])) == (ids, port)


def test_a_node_that_keeps_failing_does_not_hold_the_load_up(zk, network, make_agent):
    ids = zk.put_instances("orders", 3)
    for _ in range(1000):
        network.refuse_next(READS, ids[0], MARSHALLING_ERROR)
    agent = make_agent(network)
    assert agent.ids("orders") == ids[1:]
    assert len(network.seen(READS, ids[0])) < 100


def test_a_list_is_not_partial_while_a_closed_root_opens(zk, network, make_agent):
    ids = zk.put_instances("orders", 600)
    zk.client.set_acls("/services", [make_acl("world", "anyone", admin=True)])
    agent = make_agent(network, ready=False)
    wait_for_value(lambda: agent.get("/v1/services/orders").status, 403)
    stopped = network.drop_reply(Op.GET_DATA, ids[0], then_cut=True)
    zk.client.set_acls("/services", [make_acl("world", "anyone", all=True)])
    assert stopped.wait(30)
    agent.get("/v1/services/orders").expect(403)
    network.heal()
    wait_in_sync(agent)
    assert agent.ids("orders") == ids


def test_services_in_use_are_fresh_first_and_the_others_stay_stale(zk, network, make_agent):
    names = fill(zk)
    used, unused = names[:3], names[3]
    port = free_port()
    agent = make_agent(network, consul={"listen": f"127.0.0.1:{port}"})
    for name in used:
        agent.get(f"/v1/pick/{name}").expect(200)
    # These go through every service, and make none count as used.
    web.request(port, "GET", "/v1/health/state/any").expect(200)
    with agent.send("GET", "/v1/events") as stream:
        while stream.next_event().name != "synced":
            pass
    network.cut()
    wait_stale(agent)
    network.expire()
    for name in (*used, unused):
        zk.put_instance(name, zk.ids(name)[0], port=9)
    network.requests.clear()
    network.heal()
    wait_in_sync(agent)
    order = [path.split("/")[2] for path in instances_read(network, READS)]
    assert not set(used) & set(order[len(order) // 4:])
    assert unused in order[len(order) // 4:]


def test_a_service_is_not_fresh_before_its_rules(zk, network, make_agent):
    [name] = fill(zk, 1)
    agent = make_agent(network)
    network.cut()
    wait_stale(agent)
    network.expire()
    rules = {"version": 1, "disabled": [{"id": zk.ids(name)[1]}]}
    zk.put(f"/zkside/services/{name}", json.dumps(rules).encode())
    for _ in range(6):
        network.refuse_next(Op.GET_DATA, f"/zkside/services/{name}")
    network.heal()
    ports = wait_until(lambda: not (answer := listed(agent, name))[0] and answer[1])
    assert len(ports) == SIZE - 1


def test_one_service_is_fresh_while_the_rest_is_not(zk, network, make_agent):
    names = fill(zk, 3)
    agent = make_agent(network)
    agent.get(f"/v1/pick/{names[0]}").expect(200)
    network.cut()
    wait_stale(agent)
    network.expire()
    zk.put_instance(names[0], "new")
    hold_up(network, zk.path(names[1], zk.ids(names[1])[0]))
    network.heal()
    ports = wait_until(lambda: not (answer := listed(agent, names[0]))[0] and answer[1])
    assert "new" in ports
    assert status(agent)["stale"] and is_stale(agent, names[1])


@pytest.mark.parametrize("watch", ["all", "on-demand"])
@pytest.mark.parametrize("restart", [False, True], ids=["new session", "restart"])
def test_only_changed_data_is_read_again(zk, network, make_agent, restart, watch):
    ids = zk.put_instances("orders", 40)
    odd = [ids[0].upper(), ids[0][:-1], ids[0] + "0", str(uuid.UUID(int=0)), "f" * 36]
    for id in odd:
        zk.put_instance("orders", id)
    agent = make_agent(network, catalog={"watch": watch})
    expected = listed(agent, "orders")[1]
    assert set(expected) == {*ids, *odd}

    def change():
        zk.put_instance("orders", ids[0], port=1)
        zk.delete_instance("orders", ids[1])
        zk.put_instance("orders", ids[1], port=2)
        zk.delete_instance("orders", ids[2])
        zk.client.set_acls(zk.path("orders", ids[3]), [make_acl("world", "anyone", admin=True)])
        zk.put_instance("orders", "new", port=3)
        network.requests.clear()

    if restart:
        agent.stop()
        change()
        agent.start()
        wait_in_sync(agent)
    else:
        with unseen(agent, network, expire=True):
            change()
    expected |= {ids[0]: 1, ids[1]: 2, "new": 3}
    del expected[ids[2]], expected[ids[3]]
    assert listed(agent, "orders") == (False, expected)
    read = {path.rpartition("/")[2] for path in instances_read(network)}
    assert read - {ids[3]} == {*ids[:3], "new"}
    assert not network.seen(Op.EXISTS, ids[2])

    # What was only checked is watched all the same.
    zk.put_instance("orders", ids[4], port=4)
    zk.delete_instance("orders", ids[5])
    del expected[ids[5]]
    wait_for_value(lambda: listed(agent, "orders")[1], expected | {ids[4]: 4})
    assert agent.metrics()["zkside_mirror_repairs_total"] == 0


def test_checks_stop_when_most_has_changed(zk, network, make_agent):
    ids = zk.put_instances("orders", 1500)
    agent = make_agent(network)
    with unseen(agent, network, expire=True):
        changes = zk.client.transaction()
        for id in ids:
            changes.set_data(zk.path("orders", id), b"127.0.0.1:9")
        changes.commit()
        network.requests.clear()
    assert listed(agent, "orders")[1] == dict.fromkeys(ids, 9)
    assert len(instances_read(network, Op.EXISTS)) < 600


def test_no_watch_is_left_on_a_node_that_went_just_before_its_check(zk, network, make_agent):
    ids = zk.put_instances("orders", 3)
    agent = make_agent(network)
    agent.stop()
    held = network.hold_replies(Op.GET_CHILDREN2, "/services/orders")
    agent.start()
    assert held.wait(30)
    zk.delete_instance("orders", ids[0])
    network.heal()
    wait_for_value(lambda: agent.ids("orders"), ids[1:])
    wait_until(lambda: network.seen(Op.REMOVE_WATCHES, ids[0]))


def test_another_identity_reads_everything_again(zk, make_agent, tmp_path):
    zk.put_instance("orders", "open")
    zk.put(zk.path("orders", "secret"), b"127.0.0.1:1", acl=[make_digest_acl("a", "b", all=True)])
    (tmp_path / "digest").write_text("a:b\n")
    agent = make_agent(zookeeper={"digest_file": str(tmp_path / "digest")})
    assert agent.ids("orders") == ["open", "secret"]
    (tmp_path / "digest").write_text("a:wrong\n")
    agent.restart()
    wait_in_sync(agent)
    assert agent.ids("orders") == ["open"]


def test_an_ensemble_that_uses_its_zxids_again_is_not_believed(make_zookeeper, make_agent):
    server = make_zookeeper()

    def build(port):
        tree = server.tree()
        tree.put(tree.path("orders", "a"), b"127.0.0.1:%d" % port)
        return tree.client.exists(tree.path("orders", "a")).mzxid

    zxid = build(1)
    agent = make_agent(server)
    agent.stop()
    server.close_trees()
    server.kill()
    server.wipe()
    server.start()
    assert build(2) == zxid
    agent.start()
    wait_in_sync(agent)
    assert listed(agent, "orders") == (False, {"a": 2})
