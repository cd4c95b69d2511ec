"""The DNS listener, as a resolver sees it."""

import collections
import contextlib
import select
import signal
import socket
import struct
import time

import dns.edns
import dns.flags
import dns.message
import dns.opcode
import dns.query
import dns.rcode
import dns.rdatatype
import pytest
from kazoo.security import make_acl

from harness.dns_client import DnsClient, query
from harness import free_port, wait_for_value, wait_until
from harness.web import connect

EMPTY = ("NOERROR", 0)
NXDOMAIN = ("NXDOMAIN", 0)
SERVFAIL = ("SERVFAIL", 0)


@pytest.fixture
def client():
    return DnsClient()


@pytest.fixture
def serve(make_agent, client):
    return lambda *via, **config: make_agent(*via, **{"dns": client.settings} | config)


def framed(message):
    wire = message.to_wire()
    return len(wire).to_bytes(2, "big") + wire


def read_reply(peer):
    return dns.query.receive_tcp(peer, time.time() + 20)[0]


@pytest.mark.parametrize("tcp", [False, True], ids=["udp", "tcp"])
def test_only_instances_that_get_traffic_are_answered(zk, serve, client, tcp):
    zk.put_instance("orders", "a", address="127.0.0.2", port=8001, metadata={"weight": 5})
    zk.put_instance("orders", "b", address="::1", port=8002)
    zk.put_instance("orders", "c", address="127.0.0.3", status="OUT_OF_SERVICE")
    zk.put_instance("orders", "d", address="127.0.0.4", metadata={"weight": 0})
    serve()

    assert client.records("orders", "A", tcp) == ["127.0.0.2"]
    assert client.records("orders", "AAAA", tcp) == ["::1"]
    for name in ("orders", "_orders._tcp"):
        reply = client.ask(name, "SRV", tcp)
        assert reply.flags & dns.flags.AA and not reply.flags & dns.flags.RA
        assert {record.ttl for record in reply.answer + reply.additional} == {0}
        addresses = {record.name: record[0].address for record in reply.additional}
        found = {(addresses[r[0].target], r[0].port, r[0].weight) for r in reply.answer}
        assert found == {("127.0.0.2", 8001, 5), ("::1", 8002, 1)}
        for record in reply.additional:
            assert client.records(str(record.name), record.rdtype, tcp) == [record[0].address]


def test_answers_follow_the_registry(zk, serve, client):
    serve()
    assert client.outcome("orders") == NXDOMAIN
    zk.put_instance("orders", "a", address="127.0.0.2")
    wait_for_value(lambda: client.records("orders"), ["127.0.0.2"])
    zk.put_instance("orders", "a", address="127.0.0.3")
    wait_for_value(lambda: client.records("orders"), ["127.0.0.3"])
    zk.delete_instance("orders", "a")
    wait_for_value(lambda: client.outcome("orders"), EMPTY)
    zk.client.delete("/services/orders")
    wait_for_value(lambda: client.outcome("orders"), NXDOMAIN)


def test_answers_prefer_the_zone_as_picks_do(zk, serve, client):
    zk.put_instance("orders", "near", address="127.0.0.2", metadata={"zone": "a"})
    zk.put_instance("orders", "far", address="127.0.0.3", metadata={"zone": "b"})
    serve(zone="a", prefer_zone=True)
    assert client.records("orders") == ["127.0.0.2"]
    zk.delete_instance("orders", "near")
    wait_for_value(lambda: client.records("orders"), ["127.0.0.3"])


def test_each_type_rotates_evenly_whatever_else_is_asked(zk, serve, client):
    for host in (2, 2, 3, 4):
        zk.put_instance("orders", address=f"127.0.0.{host}")
    agent = serve()
    firsts = collections.Counter()
    for _ in range(12):
        firsts.update([client.records("orders")[0], client.records("orders", "SRV")[0]])
        client.ask("orders", "AAAA")
        agent.get("/v1/pick/orders").expect(200)
    assert sorted(firsts.values()) == [3, 3, 3, 3, 4, 4, 4]


@pytest.mark.parametrize("watch", ["all", "on-demand"])
def test_names_match_in_any_case_and_with_dots_for_slashes(zk, serve, client, watch):
    services = ["Billing", "my_app", "api.v2", "Team/Orders", "druid:broker"]
    for number, name in enumerate(services, 2):
        zk.put_instance(name, address=f"127.0.0.{number}")
    serve(catalog={"watch": watch})

    spellings = ["bILLING", "MY_APP", "Api.V2", "team.orders", "druid:broker"]
    for number, name in enumerate(spellings, 2):
        assert client.records(name) == [f"127.0.0.{number}"], name
        assert client.outcome(f"_{name}._TCP", "SRV") == ("NOERROR", 1), name
    assert client.records("team/orders") == ["127.0.0.5"]
    reply = client.ask("bILLING.SerVice.ZK.")
    assert str(reply.question[0].name) == str(reply.answer[0].name) == "bILLING.SerVice.ZK."


def test_of_names_that_differ_in_case_the_plain_one_with_instances_wins(zk, serve, client):
    zk.put_instance("Orders", "a", address="127.0.0.2")
    zk.put_instance("orders", "b", address="127.0.0.3")
    serve()
    assert client.records("Orders") == client.records("orders") == ["127.0.0.3"]
    zk.delete_instance("orders", "b")
    wait_for_value(lambda: client.records("orders"), ["127.0.0.2"])


def test_a_name_and_its_ending_last_as_long_as_a_service_has_them(zk, serve, client):
    def outcomes():
        return [client.outcome(name, "TXT") for name in ("a.team", "b.team", "team")]

    serve()
    for name in ("A.team", "B.Team"):
        zk.put(f"/services/{name}", b"")
    wait_for_value(outcomes, [EMPTY, EMPTY, EMPTY])
    zk.client.delete("/services/A.team")
    wait_for_value(outcomes, [NXDOMAIN, EMPTY, EMPTY])
    zk.client.delete("/services/B.Team")
    wait_for_value(outcomes, [NXDOMAIN, NXDOMAIN, NXDOMAIN])


def test_an_empty_answer_is_told_from_a_name_that_does_not_exist(zk, serve, client):
    zk.put_instance("a.b.c")
    zk.put_instance("down", status="OUT_OF_SERVICE")
    serve()
    expected = {
        ("a.b.c", "TXT"): EMPTY,
        ("down", "A"): EMPTY,
        ("_down._tcp", "SRV"): EMPTY,
        ("_a.b.c._tcp", "A"): EMPTY,
        ("service.zk.", "A"): EMPTY,
        **{(name, "A"): EMPTY for name in ("_tcp", "addr", "c", "b.c", "c._tcp", "b.c._tcp")},
        **{(name, "A"): NXDOMAIN for name in ("x", "a.b", "x.down", "_x._tcp", "_down._udp")},
    }
    assert {question: client.outcome(*question) for question in expected} == expected
    for question in expected:
        (authority,) = client.ask(*question).authority
        assert (str(authority.name), authority.ttl, authority[0].minimum) == ("service.zk.", 0, 0)
    assert client.outcome("service.zk.", "SOA") == ("NOERROR", 1)
    assert client.records("service.zk.", "NS") == ["localhost."]


def test_what_is_not_a_question_about_the_zone_is_turned_down(serve, client):
    serve()
    update = query("orders")
    update.set_opcode(dns.opcode.UPDATE)
    update.question[0].rdtype = dns.rdatatype.SOA
    two_questions = query("orders")
    two_questions.question += query("billing").question
    later_edns = query("orders")
    later_edns.use_edns(1)
    cases = [
        (query("example.test."), dns.rcode.REFUSED),
        (query("zk."), dns.rcode.REFUSED),
        (query("orders", "TXT", rdclass="CH"), dns.rcode.REFUSED),
        (query("service.zk.", "AXFR"), dns.rcode.REFUSED),
        (update, dns.rcode.NOTIMP),
        (two_questions, dns.rcode.FORMERR),
        (later_edns, dns.rcode.BADVERS),
    ]
    assert [client.send(message).rcode() for message, _ in cases] == [code for _, code in cases]


def test_responses_and_scraps_get_no_reply(serve, client):
    serve()
    question = query("orders", use_edns=0)
    wire = question.to_wire()
    two_options = wire[:11] + b"\2" + wire[12:] + wire[-11:]
    with socket.socket(type=socket.SOCK_DGRAM) as peer:
        peer.settimeout(20)
        peer.connect(("127.0.0.1", client.port))
        for datagram in (dns.message.make_response(question).to_wire(), b"", wire[:11]):
            peer.send(datagram)
        for datagram in (wire[:20], two_options, wire + bytes(5000)):
            peer.send(datagram)
            assert dns.message.from_wire(peer.recv(512)).rcode() == dns.rcode.FORMERR


@pytest.mark.parametrize(
    "kind, data, expected",
    [
        (dns.rdatatype.TSIG, bytes(17), (dns.rcode.NOERROR, -1)),
        (dns.rdatatype.OPT, struct.pack("!HH2x", dns.edns.PADDING, 2), (dns.rcode.FORMERR, 0)),
    ],
    ids=["TSIG", "OPT"],
)
def test_a_query_that_repeats_a_record_is_answered(zk, serve, client, kind, data, expected):
    """Under the sanitizers, the agent's exit also shows that no record has leaked."""
    zk.put_instance("orders")
    serve()
    wire = query("orders", use_edns=False).to_wire()
    record = struct.pack("!xHHIH", kind, 512, 0, len(data)) + data
    with socket.socket(type=socket.SOCK_DGRAM) as peer:
        peer.settimeout(20)
        peer.sendto(wire[:11] + b"\3" + wire[12:] + record * 3, ("127.0.0.1", client.port))
        reply = dns.message.from_wire(peer.recv(512))
    assert (reply.rcode(), reply.edns) == expected


def test_the_dnssec_flag_is_echoed(serve, client):
    serve()
    for wanted in True, False:
        reply = client.send(query("orders", use_edns=0, want_dnssec=wanted))
        assert bool(reply.ednsflags & dns.flags.DO) == wanted


def test_it_fails_until_the_catalog_is_loaded(zk, network, serve, client):
    zk.put_instance("orders")
    network.cut()
    serve(network, ready=False)
    assert client.outcome("orders") == client.outcome("unknown") == SERVFAIL
    network.heal()
    wait_for_value(lambda: client.records("orders"), ["127.0.0.1"])


def test_it_answers_from_the_snapshot_while_zookeeper_is_away(zk, network, serve, client):
    zk.put_instance("Orders")
    agent = serve(network)
    network.cut()
    agent.restart()
    assert client.records("orders") == ["127.0.0.1"]


@pytest.mark.parametrize("watch", ["all", "on-demand"])
def test_a_service_that_may_not_be_read_is_a_failure(zk, serve, client, watch):
    zk.put_instance("secret")
    zk.put_instance("orders")
    zk.client.set_acls("/services/secret", [make_acl("world", "anyone", admin=True)])
    serve(catalog={"watch": watch})
    assert client.outcome("secret") == SERVFAIL
    assert client.records("orders") == ["127.0.0.1"]


def test_a_long_answer_is_truncated_and_whole_over_edns_or_tcp(zk, serve, client):
    zk.put_instances("orders", 60)
    serve()
    for options, room in (({}, 512), ({"use_edns": 0, "payload": 1232}, 1232)):
        reply = client.ask("orders", "SRV", **options)
        assert reply.flags & dns.flags.TC and room // 60 < len(reply.answer) < 60
        assert reply.edns == options.get("use_edns", -1)
    for options in ({"use_edns": 0, "payload": 8192}, {"tcp": True}):
        reply = client.ask("orders", "SRV", **options)
        assert not reply.flags & dns.flags.TC
        assert len(reply.answer) == len(reply.additional) == 60


def test_a_caller_that_retries_over_tcp_gets_every_record_first(zk, serve, client):
    zk.put_instances("orders", 12)
    serve()
    firsts = set()
    for _ in range(12):
        assert client.ask("orders", "SRV").flags & dns.flags.TC
        firsts.add(client.records("orders", "SRV", tcp=True)[0])
    assert len(firsts) == 12


def test_a_new_instance_displaces_at_most_one_from_a_cut_answer(zk, serve, client):
    zk.put_instances("orders", 60)
    agent = serve()
    before = set(client.records("orders", "SRV"))
    assert set(client.records("orders", "SRV")) == before
    zk.put_instance("orders", "0-first-by-id")
    wait_for_value(lambda: len(agent.ids("orders")), 61)
    assert len(before - set(client.records("orders", "SRV"))) <= 1


def test_an_answer_too_long_for_tcp_is_logged_and_counted(zk, serve, client):
    zk.put_instances("orders", 1400)
    agent = serve()
    reply = client.ask("orders", "SRV", tcp=True)
    assert not reply.flags & dns.flags.TC and 1300 < len(reply.answer) < 1400
    agent.wait_for_log(rf"orders.service.zk has more instances .* the same {len(reply.answer)} of")
    assert agent.metrics()["zkside_dns_incomplete_total"] == 1


def test_a_drained_service_is_empty_for_as_long_as_zookeeper_keeps_its_node(zk, serve, client):
    zk.client.ensure_path("/services/orders")  # Not a container, which would soon be removed.
    agent = serve(services=[{"name": "orders", "port": 1, "checks": []}])
    wait_for_value(lambda: client.records("orders"), ["127.0.0.1"])
    agent.put("/v1/local/orders-1/drain?wait=10s").expect(200)
    assert client.outcome("orders") == EMPTY
    zk.client.delete("/services/orders")
    wait_for_value(lambda: client.outcome("orders"), NXDOMAIN)
    assert agent.get("/v1/pick/orders").json["reason"] == "unknown_name"


def test_a_question_waits_for_host_names_without_holding_up_others(zk, resolver, serve, client):
    zk.put_instance("orders", address="127.0.0.2")
    zk.put_instance("orders", address="slow.test")
    zk.put_instance("billing")
    resolver.hang("slow.test")
    serve()
    with connect(client.port) as peer:
        peer.sendall(framed(query("orders")) + framed(query("billing")))
        peer.shutdown(socket.SHUT_WR)
        assert str(read_reply(peer).question[0].name) == "billing.service.zk."
        resolver.set("slow.test", "127.0.0.3", "::1")
        assert {r.address for r in read_reply(peer).answer[0]} == {"127.0.0.2", "127.0.0.3"}
        assert peer.recv(1) == b""
    assert client.records("orders", "AAAA") == ["::1"]


def test_host_names_without_an_address_are_left_out(zk, resolver, serve, client):
    for address in ("127.0.0.2", "gone.test", "hung.test"):
        zk.put_instance("orders", address=address)
    zk.put_instance("lost", address="gone.test")
    resolver.hang("hung.test")
    serve()
    assert client.records("orders") == ["127.0.0.2"]
    assert client.outcome("lost") == client.outcome("lost", "SRV") == SERVFAIL


def test_it_stops_cleanly_while_questions_wait(zk, resolver, serve, client):
    zk.put_instance("orders", address="hung.test")
    resolver.hang("hung.test")
    agent = serve()
    with connect(client.port) as stream, socket.socket(type=socket.SOCK_DGRAM) as datagrams:
        stream.sendall(framed(query("orders")) * 10)
        datagrams.sendto(query("orders").to_wire(), ("127.0.0.1", client.port))
        wait_until(lambda: "hung.test" in resolver.lookups())
        agent.stop()


def test_made_up_names_start_no_watch_on_demand(zk, serve, client):
    zk.put_instance("orders")
    serve(catalog={"watch": "on-demand"})
    assert {client.outcome(f"guess{number}") for number in range(1100)} == {NXDOMAIN}
    assert client.records("orders") == ["127.0.0.1"]
    zk.put_instance("late")
    wait_for_value(lambda: client.records("late"), ["127.0.0.1"])


def test_each_caller_in_a_burst_gets_its_own_reply(zk, serve, client):
    sizes = {"small": 1, "large": 300}
    for name, size in sizes.items():
        zk.put_instances(name, size)
    agent = serve()
    with contextlib.ExitStack() as stack:
        callers = []
        agent.process.signal(signal.SIGSTOP)
        stack.callback(agent.process.signal, signal.SIGCONT)
        for name in ["small"] * 20 + ["large", "large", "small"] * 7:
            peer = stack.enter_context(socket.socket(type=socket.SOCK_DGRAM))
            peer.settimeout(20)
            question = query(name, "SRV", use_edns=0, payload=65000)
            peer.sendto(question.to_wire(), ("127.0.0.1", client.port))
            callers.append((peer, question, sizes[name]))
        agent.process.signal(signal.SIGCONT)
        for peer, question, size in callers:
            reply = dns.message.from_wire(peer.recv(65535))
            assert question.is_response(reply) and len(reply.answer[0]) == size


def test_replies_come_from_the_address_that_was_asked(zk, serve, client):
    zk.put_instance("orders")
    dual_port = free_port()
    serve(dns={"listen": [f"0.0.0.0:{client.port}", f"[::]:{dual_port}"]})
    # dnspython refuses a reply from any other address.
    assert client.send(query("orders"), host="127.0.0.77").answer
    client.port = dual_port
    assert client.send(query("orders"), host="::1").answer
    assert client.send(query("orders"), tcp=True, host="::1").answer


def test_tcp_messages_may_be_split_or_pipelined(zk, serve, client):
    zk.put_instance("orders")
    serve()
    with connect(client.port) as peer:
        peer.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        for byte in framed(query("orders")):
            peer.send(bytes([byte]))
            client.ask("orders")  # A turn of the agent's loop between any two bytes.
        assert read_reply(peer).answer
        peer.sendall(b"".join(framed(query("orders", id=id)) for id in range(200)))
        assert [read_reply(peer).id for _ in range(200)] == list(range(200))


def test_a_tcp_caller_that_does_not_read_is_not_answered_further(zk, serve, client):
    zk.put_instances("orders", 500)
    agent = serve()

    def answered():
        return agent.metrics()['zkside_dns_replies_total{rcode="noerror"}']

    with connect(client.port) as peer:
        peer.sendall(framed(query("orders", "SRV")) * 1000)
        wait_until(lambda: 0 < answered() == answered())
        assert answered() < 500
        replies = peer.makefile("rb")
        for _ in range(1000):
            assert len(replies.read(int.from_bytes(replies.read(2), "big"))) > 30000


def test_tcp_connections_are_closed_when_bad_surplus_or_idle(zk, serve, client):
    zk.put_instance("orders")
    serve()
    for bad in (b"\0\0", b"\xff\xff", framed(dns.message.make_response(query("orders")))):
        with connect(client.port) as peer:
            peer.sendall(bad)
            assert peer.recv(1) == b""

    with contextlib.ExitStack() as stack:
        peers = [stack.enter_context(connect(client.port)) for _ in range(256)]
        assert client.records("orders", tcp=True) == ["127.0.0.1"]
        assert select.select(peers, [], [], 0)[0] == peers[:1]
        peers[-1].sendall(b"\0")
        assert peers[-1].recv(1) == b""


def test_a_port_in_use_stops_the_start_and_names_the_key(serve, client):
    with socket.socket(type=socket.SOCK_DGRAM) as holder:
        holder.bind(("127.0.0.1", client.port))
        agent = serve(start=False)
        agent.launch()
        assert agent.wait() == 1
    assert "dns.listen" in agent.log and str(client.port) in agent.log
