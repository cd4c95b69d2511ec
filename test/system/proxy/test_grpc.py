"""A grpcio client calls grpcio servers through the proxy."""

import queue
import threading
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest

from harness import free_port, wait_for_value
from harness.waiting import TIMEOUT


class Server:
    """Has a method of each kind, and `Hang`, which notes its deadline and its end."""

    def __init__(self):
        self.port = free_port()
        self.deadlines, self.ends = queue.Queue(), queue.Queue()
        methods = {
            "Port": grpc.unary_unary_rpc_method_handler(lambda *_: b"%d" % self.port),
            "Echo": grpc.unary_unary_rpc_method_handler(self.echo),
            "Join": grpc.stream_unary_rpc_method_handler(lambda parts, _: b"".join(parts)),
            "Split": grpc.unary_stream_rpc_method_handler(self.split),
            "Chat": grpc.stream_stream_rpc_method_handler(lambda parts, _: map(bytes.upper, parts)),
            "Hang": grpc.unary_stream_rpc_method_handler(self.hang),
        }
        handler = grpc.method_handlers_generic_handler("Orders", methods)
        self.server = grpc.server(ThreadPoolExecutor(8), [handler])
        self.server.add_insecure_port(f"127.0.0.1:{self.port}")
        self.server.start()

    def echo(self, request, context):
        given = [pair for pair in context.invocation_metadata() if pair.key != "user-agent"]
        context.send_initial_metadata(given)
        context.set_trailing_metadata([("sum-bin", b"\0\xff")])
        return request

    def split(self, request, context):
        yield from request.split()
        context.set_trailing_metadata([("why", "sold out")])
        context.abort(grpc.StatusCode.OUT_OF_RANGE, "no more: é")

    def hang(self, request, context):
        ended = threading.Event()
        context.add_callback(ended.set)
        context.add_callback(lambda: self.ends.put(True))
        self.deadlines.put(context.time_remaining())
        yield b"begun"
        ended.wait()

    def close(self):
        self.server.stop(0).wait()


@pytest.fixture
def add_server(proxy, owner):
    def add(**fields):
        server = owner.own(Server())
        server.id = proxy.add("orders", server.port, **fields)
        return server

    return add


@pytest.fixture(params=["connect", "authority"])
def channel(request, proxy, monkeypatch):
    for name in ("grpc_proxy", "https_proxy", "http_proxy", "no_grpc_proxy", "no_proxy"):
        monkeypatch.delenv(name, raising=False)
    if request.param == "connect":
        monkeypatch.setenv("http_proxy", proxy.url)
        target, options = "orders", []
    else:
        target, options = proxy.address, [("grpc.default_authority", "orders")]
    with grpc.insecure_channel(target, options) as channel:
        yield channel


def test_each_kind_of_call_is_carried_with_its_metadata_and_trailers(add_server, channel):
    server = add_server()
    big, sent = bytes(range(256)) * 12_000, [("traceparent", "00-ab-01"), ("id-bin", b"\1\2")]
    answer, call = channel.unary_unary("/Orders/Echo").with_call(big, metadata=sent)
    assert answer == big
    instance = ("zkside-instance", f"127.0.0.1:{server.port}")
    assert list(call.initial_metadata()) == [*sent, instance]
    assert list(call.trailing_metadata()) == [("sum-bin", b"\0\xff")]

    assert channel.stream_unary("/Orders/Join")(iter([b"a", big, b""])) == b"a" + big

    parts = channel.unary_stream("/Orders/Split")(b"part " * 1000)
    assert [next(parts) for _ in range(1000)] == [b"part"] * 1000
    assert (parts.code(), parts.details()) == (grpc.StatusCode.OUT_OF_RANGE, "no more: é")
    assert list(parts.trailing_metadata()) == [("why", "sold out")]

    questions = queue.Queue()
    answers = channel.stream_stream("/Orders/Chat")(iter(questions.get, None))
    for word in (b"one", b"two"):
        questions.put(word)
        assert next(answers) == word.upper()
    questions.put(None)
    assert list(answers) == []

    assert channel.unary_unary("/Orders/Lost").future(b"").code() == grpc.StatusCode.UNIMPLEMENTED


def test_a_deadline_and_a_cancellation_reach_the_server(proxy, add_server, channel):
    server = add_server()
    hang = channel.unary_stream("/Orders/Hang")
    call = hang(b"", timeout=1000)
    assert next(call) == b"begun" and 900 < server.deadlines.get() < 1100
    call.cancel()
    assert server.ends.get(timeout=TIMEOUT)

    call = hang(b"", timeout=1)
    assert call.code() == grpc.StatusCode.DEADLINE_EXCEEDED
    assert server.ends.get(timeout=TIMEOUT)
    wait_for_value(lambda: proxy.metric("requests_under_way"), 0)


def test_calls_on_one_channel_follow_the_registry(proxy, add_server, channel):
    def reached(*metadata):
        port = channel.unary_unary("/Orders/Port")
        calls = [port.future(b"", metadata=metadata) for _ in range(50)]
        return {int(call.result()) for call in calls}

    first = add_server()
    assert reached() == {first.port}
    stream = channel.unary_stream("/Orders/Hang")(b"")
    assert next(stream) == b"begun"

    second = add_server(metadata={"version": "2"})
    assert reached(("zkside-meta", "version=2")) == {second.port}
    assert reached() == {first.port, second.port}
    proxy.remove("orders", first.id)
    assert reached() == {second.port} and stream.is_active()

    first.close()
    assert stream.code() == grpc.StatusCode.UNAVAILABLE


def test_a_dead_instance_is_passed_over_and_the_last_one_is_named(proxy, add_server, channel):
    server, port = add_server(), channel.unary_unary("/Orders/Port")
    proxy.add("orders", dead := free_port())
    assert {int(port(b"")) for _ in range(20)} == {server.port}

    proxy.remove("orders", server.id)
    failed = port.future(b"")
    assert failed.code() == grpc.StatusCode.UNAVAILABLE
    assert f"cannot connect to 127.0.0.1:{dead}" in failed.details()
