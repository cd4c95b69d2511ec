"""What the proxy carries in HTTP/1, byte by byte."""

import contextlib
import random
import resource
import socket
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import assert_stays, free_port, wait_for_value, wait_until
from harness.proxy import Wire, response

GET = "GET http://orders/ HTTP/1.1\r\nHost: orders\r\n\r\n"
POST = "POST http://orders/ HTTP/1.1\r\nHost: orders\r\n"
CHUNKED = "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n"


def test_requests_on_one_connection_are_balanced_over_kept_connections(proxy, make_instance):
    instances = [make_instance(proxy, metadata={"weight": weight}) for weight in (1, 2, 3)]
    for instance in instances:
        text = response(fields={"Keep-Alive": "timeout=30"})
        instance.answer = lambda wire, _: wire.send(text)
    with proxy.connect() as wire:
        for _ in range(60):
            assert wire.send(GET).read().status == 200
    assert [len(instance.requests) for instance in instances] == [10, 20, 30]
    assert [instance.listener.accepted for instance in instances] == [1, 1, 1]
    assert proxy.metric("requests_total", "orders") == 60
    assert proxy.metric("response_seconds_count", "orders") == 60


def test_a_kept_connection_is_closed_by_the_proxy_and_not_by_the_server(proxy, instance):
    proxy.call("http://orders/")
    wait_for_value(lambda: instance.open_connections, 0, timeout=10)


def test_pipelined_requests_are_answered_in_order(proxy, instance):
    instance.answer = lambda wire, request: wire.send(response(body=request.line))
    with proxy.connect() as wire:
        wire.send("".join(GET.replace("/ ", f"/{n} ") for n in range(50)))
        wire.socket.shutdown(socket.SHUT_WR)
        assert [wire.read().body.split()[1] for _ in range(50)] == [b"/%d" % n for n in range(50)]
        assert wire.input.read() == b""


def test_generated_requests_arrive_as_they_do_directly(proxy, instance):
    generator = random.Random(1)
    letters = [chr(c) for c in range(0x21, 0x7F)]

    def text(alphabet, longest):
        return "".join(generator.choices(alphabet, k=generator.randint(1, longest)))

    for _ in range(200):
        method = generator.choice(["GET", "POST", "PUT", "PATCH", "DELETE", "OPTIONS", "PROPFIND"])
        target = "/" + text([c for c in letters if c != "#"] + ["\xc3\xa9"], 80)
        fields = "traceparent: 00-ab-cd-01\r\nX-Empty:\r\n" + "".join(
            f"X-{text('abcABC-_.', 3)}: {text(letters + [' ', chr(0xE9)], 300)}x\r\n"
            for _ in range(generator.randint(0, 40))
        )
        chunks = [text(letters, 40000) for _ in range(generator.randint(0, 3))]
        if generator.random() < 0.5:
            rest = f"Content-Length: {sum(map(len, chunks))}\r\n\r\n" + "".join(chunks)
        else:
            rest = "Transfer-Encoding: chunked\r\n\r\n"
            rest += "".join(f"{len(c):x}\r\n{c}\r\n" for c in chunks) + "0\r\nX-Sum: 1\r\n\r\n"
        for port, host in ((instance.port, instance.address), (proxy.port, "orders")):
            request = f"{method} {target} HTTP/1.1\r\nHost: {host}\r\n{fields}{rest}"
            cut = generator.randrange(len(request))
            with Wire(socket.create_connection(("127.0.0.1", port))) as wire:
                wire.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                assert wire.send(request[:cut]).send(request[cut:]).read().status == 200
        assert instance.requests[-1] == instance.requests[-2]


def test_fields_of_one_connection_stay_on_it(proxy, instance):
    fields = ["Connection: X-Hop, content-length", "X-Hop: 1", "Proxy-Authorization: Basic eA=="]
    fields += ["Proxy-Connection: keep-alive", "Connection: Upgrade", "Upgrade: h2c"]
    proxy.call("http://orders/", "POST", *fields, body="x")
    assert instance.requests[0].fields == [("Host", instance.address), ("Content-Length", "1")]


@pytest.mark.parametrize(
    "text",
    [
        CHUNKED + "2\r\nab\r\n1;x=y\r\nc\r\n0\r\n\r\n",
        "HTTP/1.0 200 OK\r\n\r\nabc",
        "HTTP/1.1 103 Early Hints\r\n\r\n" + response(body="abc"),
    ],
)
@pytest.mark.parametrize("version", ["1.0", "1.1"])
def test_each_framing_of_a_response_suits_each_caller(proxy, instance, text, version):
    instance.answer = lambda wire, _: wire.send(text).close()
    with proxy.connect() as wire:
        head = wire.send(f"GET http://orders/ HTTP/{version}\r\n\r\n").read_head()
        if "103" in text and version == "1.1":
            assert head.status == 103
            head = wire.read_head()
        assert wire.read_body(head).body == b"abc"
        assert version == "1.1" or not head.field("Transfer-Encoding")


@pytest.mark.parametrize("method, status", [("HEAD", 200), ("GET", 304), ("GET", 204)])
def test_a_response_with_a_length_and_no_body_ends_at_its_head(proxy, instance, method, status):
    instance.answer = lambda wire, _: wire.send(response(status, "12345")[:-5])
    with proxy.connect() as wire:
        for _ in range(2):
            assert wire.send(GET.replace("GET", method)).read_head().status == status


@pytest.mark.parametrize(
    "text",
    [CHUNKED + "2\r\nab\r\n", response(body="abc")[:-1], response(body="x" * 500_000)[:-1]],
    ids=["chunked", "small", "spliced"],
)
@pytest.mark.parametrize("version", ["1.0", "1.1"])
def test_a_response_that_is_cut_short_does_not_pass_for_whole(proxy, instance, text, version):
    instance.answer = lambda wire, _: wire.send(text).close()
    with proxy.connect() as wire, pytest.raises((EOFError, ConnectionResetError)):
        wire.send(f"GET http://orders/ HTTP/{version}\r\n\r\n").read()
    assert len(instance.requests) == 1
    assert proxy.metric("errors_total", "orders") == 1


def test_events_flow_one_by_one_and_the_instance_sees_the_caller_leave(proxy, instance):
    has_first = threading.Event()

    def answer(wire, _):
        wire.send(CHUNKED + "2\r\n1\n\r\n")
        has_first.wait()
        wire.send("2\r\n2\n\r\n")

    instance.answer = answer
    with proxy.connect() as wire:
        wire.send(GET).read_head()
        assert wire.input.read(7) == b"2\r\n1\n\r\n"
        has_first.set()
        assert wire.input.read(7) == b"2\r\n2\n\r\n"
    wait_for_value(lambda: instance.open_connections, 0)
    wait_for_value(lambda: proxy.metric("connections"), 0)


def test_the_instance_decides_on_an_expectation(proxy, instance):
    def serve(wire):
        head = wire.read_head()
        if int(head.field("Content-Length")) > 5:
            wire.send(response(413))
        else:
            wire.send("HTTP/1.1 100 Continue\r\n\r\n")
            wire.send(response(body=wire.read_body(head).body.decode()))

    instance.serve = serve
    with proxy.connect() as wire:
        wire.send(POST + "Expect: 100-continue\r\nContent-Length: 2\r\n\r\n")
        assert wire.read().status == 100
        assert wire.send("hi").read().body == b"hi"
    wait_for_value(lambda: instance.open_connections, 0)
    with proxy.connect() as wire:
        reply = wire.send(POST + "Expect: 100-continue\r\nContent-Length: 9\r\n\r\n").read()
        assert (reply.status, reply.field("Connection")) == (413, "close")


def test_an_early_answer_reaches_a_caller_that_is_still_sending(proxy, instance):
    instance.serve = lambda wire: (wire.read_head(), wire.send(response(413, "too big")))
    assert proxy.call("http://orders/", "POST", body="x" * 20_000_000).body == b"too big"


def test_large_bodies_arrive_whole_and_apart_whatever_their_readers_do(proxy, instance):
    def body(seed):
        draw = random.Random(seed)
        return draw.randbytes(draw.choice([10, 5000, 32 * 1024, 100_000, 128 * 1024, 3_000_001]))

    def answer(wire, request):
        content = body(request.line.split()[1])
        wire.send(f"HTTP/1.1 200 OK\r\nContent-Length: {len(content)}\r\n\r\n".encode() + content)

    def call(caller):
        with proxy.connect() as wire:
            wire.socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 65536 * (caller + 1))
            for path in (f"/{caller}/{number}" for number in range(30)):
                request = f"GET http://orders{path} HTTP/1.1\r\nHost: orders\r\n\r\n"
                with proxy.connect() as leaving:
                    leaving.send(request).read_head()
                    leaving.reset()
                assert wire.send(request).read().body == body(path), path

    instance.answer = answer
    with ThreadPoolExecutor() as pool:
        list(pool.map(call, range(3)))
    assert proxy.metric("retries_total", "orders") == 0


@pytest.mark.parametrize("size", [40_000, 4055], ids=["spliced", "as long as a short read"])
def test_what_follows_a_body_is_nobodys_response(proxy, instance, size):
    def serve(wire):
        wire.read()
        wire.send(response(body="x" * 40_000)).read()
        wire.send(response(body="x" * size) + response(body="surplus")).read()

    def call(_):
        with proxy.connect() as wire:
            wire.send(GET * 300)
            return {len(wire.read().body) for _ in range(300)}

    instance.serve = serve
    with ThreadPoolExecutor(24) as pool:
        assert set().union(*pool.map(call, range(24))) == {40_000, size}


@pytest.mark.parametrize("direction", ["up", "down"])
def test_a_gigabyte_and_a_reader_that_stalls_cost_a_bounded_buffer(proxy, instance, direction):
    block, count, sent, may_read = b"x" * 2**20, 1024, [0], threading.Event()
    length = f"Content-Length: {len(block) * count}\r\n\r\n"

    def write(wire):
        for sent[0] in range(count):
            wire.send(block)

    def read(wire):
        may_read.wait()
        return sum(len(wire.input.read(len(block))) for _ in range(count))

    def serve(wire):
        wire.read_head()
        if direction == "down":
            write(wire.send("HTTP/1.1 200 OK\r\n" + length))
        else:
            wire.send(response(body=str(read(wire))))

    instance.serve = serve
    before = proxy.agent.rss()
    with proxy.connect() as wire:
        wire.send(GET if direction == "down" else POST + length)
        if direction == "up":
            threading.Thread(target=write, args=[wire], daemon=True).start()
        wait_until(lambda: sent[0] > 0)
        assert_stays(lambda: sent[0] < 100 and proxy.agent.rss() < before + 20 * 2**20, 0.5)
        may_read.set()
        total = int(wire.read().body) if direction == "up" else wire.read_head() and read(wire)
    assert total == len(block) * count


def test_requests_that_wait_their_turn_cost_a_bounded_buffer(proxy, instance):
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    instance.answer = lambda *_: None
    before = proxy.agent.rss()
    with contextlib.ExitStack() as stack:
        for _ in range(900):
            stack.enter_context(proxy.connect()).send(GET * 1300)
        wait_for_value(lambda: len(instance.requests), 900)
        assert proxy.agent.rss() < before + 40 * 2**20  # They have sent 52 MiB.
        instance.close()


def echo(wire):
    while data := wire.input.read1(65536):
        wire.send(data)
    wire.send("bye")


def test_an_upgrade_becomes_a_tunnel_with_half_close(proxy, instance):
    def answer(wire, request):
        assert (request.field("Upgrade"), request.field("Connection")) == ("chat", "upgrade")
        echo(wire.send("HTTP/1.1 101 Go\r\nUpgrade: chat\r\nConnection: Upgrade\r\n\r\nhello "))
        wire.close()

    instance.answer = answer
    with proxy.connect() as wire:
        wire.send(GET[:-2] + "Connection: keep-alive, Upgrade\r\nUpgrade: chat\r\n\r\nearly ")
        assert wire.read_head().field("Upgrade") == "chat"
        wire.send("late ").socket.shutdown(socket.SHUT_WR)
        assert wire.input.read() == b"hello early late bye"


def test_requests_inside_a_connect_are_balanced_even_after_a_silence(proxy, make_instance):
    instances = [make_instance(proxy), make_instance(proxy)]
    with proxy.tunnel("orders:80") as wire:
        wait_until(lambda: sum(instance.listener.accepted for instance in instances))
        for _ in range(6):
            assert wire.send("GET /x HTTP/1.1\r\nHost: other.test\r\n\r\n").read().status == 200
    assert [len(instance.requests) for instance in instances] == [3, 3]


@pytest.mark.parametrize("first", [b"\x16\x03\x01", b"GET key\r\n", b"*1\r\n", b"P"])
def test_anything_else_inside_a_connect_is_a_tunnel(proxy, instance, first):
    instance.serve = echo
    with proxy.tunnel("orders:443") as wire:
        wire.send(first).socket.shutdown(socket.SHUT_WR)
        assert wire.input.read() == first + b"bye"


def test_a_server_may_speak_first_inside_a_connect(proxy, instance):
    instance.serve = lambda wire: echo(wire.send("220 ready\r\n"))
    with proxy.tunnel("orders:25") as wire:
        assert wire.input.readline() == b"220 ready\r\n"
        assert wire.send("GET / HTTP/1.1\r\n").input.readline() == b"GET / HTTP/1.1\r\n"


def test_a_forward_port_passes_over_a_dead_instance_and_carries_both_ends(
    make_proxy, make_instance
):
    port = free_port()
    proxy = make_proxy(forward=[{"listen": f"127.0.0.1:{port}", "service": "cache"}])
    proxy.add("cache", free_port())
    instance = make_instance(proxy, "cache")
    instance.serve = echo
    for _ in range(4):
        with Wire(socket.create_connection(("127.0.0.1", port))) as wire:
            wire.send("PING ").socket.shutdown(socket.SHUT_WR)
            assert wire.input.read() == b"PING bye"
    instance.serve = lambda wire: (wire.input.read(1), wire.reset())
    with Wire(socket.create_connection(("127.0.0.1", port))) as wire:
        with pytest.raises(ConnectionResetError):
            wire.send("x").input.read()


@pytest.mark.parametrize(
    "rest",
    [
        "Content-Length: 3\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n",
        "Transfer-Encoding: chunked\r\nContent-Length: 3\r\n\r\n0\r\n\r\n",
        "Content-Length: 3\r\nContent-Length: 4\r\n\r\nabcd",
        "Content-Length: +3\r\n\r\nabc",
        "Content-Length : 3\r\n\r\nabc",
        "Transfer-Encoding : chunked\r\n\r\n0\r\n\r\n",
        "Transfer-Encoding: gzip, chunked\r\n\r\n0\r\n\r\n",
        "Transfer-Encoding: xchunked\r\n\r\n0\r\n\r\n",
        "Transfer-Encoding: chunked\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n",
        "Transfer-Encoding: chunked\r\n\r\nzz\r\n\r\n",
        "Transfer-Encoding: chunked\r\n\r\n1\r\nabc0\r\n\r\n",
        "X: a\nContent-Length: 3\r\n\r\nabc",
        "X: a\rContent-Length: 3\r\n\r\nabc",
        "Content-Length: 1\r\n 1\r\n\r\nabc",
        "X: a\0b\r\n\r\n",
        ": a\r\n\r\n",
        "Host: other\r\n\r\n",
    ],
)
def test_an_ambiguous_request_is_refused(proxy, instance, rest):
    with proxy.connect() as wire:
        reply = wire.send(POST + rest).read()
    assert (reply.status, reply.json["code"]) == (400, "invalid_request")
    assert instance.requests == []


def test_a_folded_line_is_joined_to_its_field_or_refused(proxy, instance):
    """RFC 9112 allows these two. llhttp 8 does the first, and llhttp 9 the second."""
    status = proxy.call("http://orders/", "POST", "X: a\r\n Content-Length: 3").status
    seen = [request.fields[1:] for request in instance.requests]
    assert (status, seen) in [(200, [[("X", "a Content-Length: 3")]]), (400, [])]


def test_utf8_passes_in_every_target_and_in_no_other_part_of_a_request_line(proxy, instance):
    request = "GET /\xc3\xa9?\xff HTTP/1.1\r\nHost: orders\r\nX: \xe9\r\n\r\n"
    for wire in (proxy.connect(), proxy.tunnel("orders:80")):
        with wire:
            wire.send(f"{request}\r\n{request}{request.replace('GET', 'G' + chr(0xC9) + 'T')}")
            assert [wire.read().status for _ in range(3)] == [200, 200, 400]
    seen = [(request.line, request.field("X")) for request in instance.requests]
    assert seen == [("GET /\xc3\xa9?\xff HTTP/1.1", "\xe9")] * 4


def test_heads_of_64_kib_pass_both_ways_and_larger_ones_are_refused(proxy, instance):
    value = "x" * 65536
    instance.answer = lambda wire, seen: wire.send(response(fields={"Big": seen.field("Big")}))
    assert proxy.call("http://orders/", "GET", f"Big: {value}").field("Big") == value
    assert proxy.call("http://orders/", "GET", f"Big: {value * 20}").status == 431
    instance.answer = lambda wire, _: wire.send(response(fields={"Big": value * 2}))
    assert proxy.call("http://orders/", "POST").status == 502


def test_a_slow_head_is_refused_and_a_slow_body_or_an_idle_caller_is_not(proxy, instance):
    with proxy.connect() as idle, proxy.connect() as uploader, proxy.connect() as slow:
        uploader.send(POST + "Content-Length: 2\r\n\r\na")
        with proxy.tunnel("orders:80") as undecided:
            undecided.send("GET /")
            assert slow.send(POST).read().status == 408
            assert undecided.input.read() == b""
        assert uploader.send("b").read().status == 200
        assert idle.send(GET).read().status == 200
