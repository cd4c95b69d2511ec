"""HTTP/2 through the proxy, frame by frame."""

import contextlib
import struct
from socket import MSG_PEEK

import h2.events
import pytest
from h2.errors import ErrorCodes
from h2.settings import SettingCodes

from harness import assert_stays, wait_for_value, wait_until
from harness.http2 import Http2
from harness.proxy import response

GRPC = [("content-type", "application/grpc"), ("te", "trailers")]


def speak_http2(instance, answer=lambda server, id, _: server.respond(id, b"ok")):
    def serve(wire):
        server = Http2(wire, is_client=False)
        for id, request in server.messages():
            instance.requests.append(request)
            answer(server, id, request)

    instance.serve = serve
    return instance


@pytest.fixture
def caller(proxy):
    with proxy.connect() as wire:
        yield Http2(wire)


def post(caller, body=b"message", fields=GRPC):
    caller.h2.send_data(caller.start("POST", "/a.B/C", fields, end=False), body, end_stream=True)


@pytest.mark.parametrize("inside_connect", [False, True])
def test_streams_are_balanced_and_share_connections(proxy, make_instance, inside_connect):
    instances = [speak_http2(make_instance(proxy)) for _ in range(3)]
    with proxy.tunnel("orders:443") if inside_connect else proxy.connect() as wire:
        caller = Http2(wire)
        for _ in range(30):
            post(caller)
        assert [caller.read().body for _ in range(30)] == [b"ok"] * 30
    for instance in instances:
        assert len(instance.requests) == 10
        assert instance.requests[0].field(":authority") == instance.address
        assert instance.requests[0].field("te") == "trailers"
    assert inside_connect or [instance.listener.accepted for instance in instances] == [1, 1, 1]


def test_trailers_and_a_head_of_64_kib_pass(instance, caller):
    speak_http2(instance, lambda server, id, _: server.respond(id, b"ok", {"grpc-status": "5"}))
    big = [(f"big-{n}", "x" * 16384) for n in range(4)]
    id = caller.start("POST", "/", big, end=False)
    caller.h2.send_headers(id, [("sum", "1")], end_stream=True)
    assert caller.read().trailers == [("grpc-status", "5")]
    assert len(instance.requests[0].field("big-3")) == 16384
    assert instance.requests[0].trailers == [("sum", "1")]
    caller.start(fields=[(f"big-{n}", "x" * 16000) for n in range(7)])
    assert caller.read().status == 431


def test_an_instance_that_speaks_only_http1_is_spoken_to_in_that(instance, caller):
    def answer(wire, request):
        if request.line.startswith("PRI"):
            wire.send(response(505)).close()
        else:
            wire.send(response(200, request.body.decode(), {"Connection": "keep-alive"}))

    instance.answer = answer
    for _ in range(2):
        post(caller, fields=[("cookie", "a=1"), ("cookie", "b=2")])
        assert caller.read().body == b"message"
    assert [seen.line.split()[0] for seen in instance.requests] == ["PRI", "POST", "POST"]
    assert instance.requests[1].field("Cookie") == "a=1; b=2"
    post(caller)
    reply = caller.read()
    assert reply.field("grpc-status") == "14" and "HTTP/2" in reply.field("grpc-message")


@pytest.mark.large
def test_an_instance_that_once_closed_at_the_preface_is_offered_http2_again(instance, caller):
    def status():
        caller.start()
        return caller.read().status

    instance.serve = lambda wire: wire.reset()
    assert status() == 502
    serve_http2 = speak_http2(instance).serve
    instance.serve = lambda wire: wire.socket.recv(1, MSG_PEEK) == b"P" and serve_http2(wire)
    wait_for_value(status, 200)


def test_the_proxys_errors_are_grpc_statuses_for_grpc_alone(caller):
    post(caller)
    assert caller.read().field("grpc-status") == "14"
    caller.start()
    assert caller.read().json["reason"] == "unknown_name"


@pytest.mark.parametrize("how", ["refused stream", "goaway"])
def test_a_call_that_the_server_did_not_take_is_sent_again(proxy, make_instance, caller, how):
    def decline(server, id, _):
        if how == "goaway":
            server.h2.close_connection(last_stream_id=0)
            server.flush()
            server.wire.input.read()
            raise EOFError
        server.h2.reset_stream(id, ErrorCodes.REFUSED_STREAM)

    speak_http2(make_instance(proxy), decline)
    willing = speak_http2(make_instance(proxy))
    for _ in range(4):
        post(caller)
        assert caller.read().body == b"ok"
    assert [request.body for request in willing.requests] == [b"message"] * 4


def test_a_call_that_may_have_been_taken_is_not(proxy, make_instance, caller):
    instances = [speak_http2(make_instance(proxy), lambda s, *_: s.wire.reset()) for _ in range(2)]
    post(caller)
    assert caller.read().field("grpc-status") == "14"
    assert sum(len(instance.requests) for instance in instances) == 1


def test_cancellation_passes_both_ways_with_its_code(instance, caller):
    resets = []

    def answer(server, id, request):
        if request.body == b"cancel":
            server.h2.reset_stream(id, ErrorCodes.CANCEL)
        else:
            resets.append(server.wait_for(h2.events.StreamReset).error_code)

    speak_http2(instance, answer)
    post(caller, b"cancel")
    assert caller.wait_for(h2.events.StreamReset).error_code == ErrorCodes.CANCEL
    post(caller)
    caller.flush()
    wait_until(lambda: len(instance.requests) == 2)
    caller.h2.reset_stream(3, ErrorCodes.CANCEL)
    caller.flush()
    wait_for_value(lambda: resets, [ErrorCodes.CANCEL])


def test_a_stalled_stream_holds_up_its_sender_and_no_other_stream(instance, caller):
    sent = [0]

    def answer(wire, request):
        if request.line.startswith("PRI"):
            wire.close()
        elif "/endless" in request.line:
            wire.send("HTTP/1.1 200 OK\r\n\r\n")
            for sent[0] in range(200):
                wire.send(b"x" * 2**20)
        else:
            wire.send(response(body="y" * 500_000))

    instance.answer = answer
    caller.stalled.add(caller.start(path="/endless"))
    caller.start()
    assert len(caller.read().body) == 500_000
    assert_stays(lambda: sent[0] < 50, 0.5)


def test_the_streams_that_have_stalled_longest_make_way_past_256_mib(proxy, instance, caller):
    text = response(body="x" * 60_000).encode()
    unfinished = response(body="x" * 60_001)[:-1]
    instance.answer = lambda wire, seen: (
        wire.close() if "PRI" in seen.line else wire.send(unfinished if "/u" in seen.line else text)
    )

    with contextlib.ExitStack() as stack:
        readers = [Http2(stack.enter_context(proxy.connect())) for _ in range(45)]
        for reader in readers:
            path = "/unfinished" if reader is readers[0] else "/"
            reader.h2.update_settings({SettingCodes.INITIAL_WINDOW_SIZE: 0})
            for _ in [reader.start(path=path) for _ in range(100)]:
                reader.wait_for(h2.events.ResponseReceived)
        assert readers[0].wait_for(h2.events.StreamReset).error_code == ErrorCodes.INTERNAL_ERROR
        readers[1].h2.increment_flow_control_window(60_000, 1)
        caller.start()
        assert len(readers[1].read().body) == len(caller.read().body) == 60_000
        assert proxy.metric("errors_total", "orders") > 0


def test_an_upload_larger_than_every_window_arrives(instance, caller):
    speak_http2(instance)
    id, left = caller.start("PUT", end=False), 3_000_000
    while left:
        if size := min(left, 16384, caller.h2.local_flow_control_window(id)):
            caller.h2.send_data(id, b"x" * size, end_stream=size == left)
            left -= size
        else:
            caller.next_event()
    assert caller.read().status == 200
    assert len(instance.requests[0].body) == 3_000_000


def test_streams_past_the_limit_are_refused(proxy, instance, caller):
    speak_http2(instance, lambda *_: None)
    for _ in range(1100):
        caller.start()
    assert caller.wait_for(h2.events.StreamReset).error_code == ErrorCodes.REFUSED_STREAM
    assert proxy.metric("requests_under_way") <= 1024


def test_a_flood_of_resets_ends_the_connection(proxy, instance, caller):
    speak_http2(instance)
    for _ in range(3000):
        caller.h2.reset_stream(caller.start(), ErrorCodes.CANCEL)
    with contextlib.suppress(EOFError, ConnectionError):
        caller.wait_for(h2.events.ConnectionTerminated)
    assert proxy.metric("requests_total", "orders") < 3000
    wait_for_value(lambda: proxy.metric("requests_under_way"), 0)


@pytest.mark.parametrize("kind, payload", [(6, b"12345678"), (4, b"")], ids=["ping", "settings"])
def test_a_flood_of_frames_whose_answers_are_not_read_ends_the_connection(caller, kind, payload):
    caller.flush()
    frames = (struct.pack("!IBI", len(payload) << 8 | kind, 0, 0) + payload) * 10_000
    with pytest.raises(ConnectionError):
        for _ in range(1000):
            caller.wire.send(frames)


def test_a_head_that_never_ends_ends_the_connection(caller):
    caller.wait_for(h2.events.SettingsAcknowledged)
    caller.flush()
    caller.wire.send(struct.pack("!IBI", 1 << 8 | 1, 0, 1) + b"\x82")
    event = caller.wait_for(h2.events.ConnectionTerminated)
    assert event.error_code == ErrorCodes.ENHANCE_YOUR_CALM
