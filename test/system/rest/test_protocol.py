"""Corners of HTTP that ordinary clients run into."""

import contextlib
import json
import socket

import pytest

from harness import wait_for_value, web


def exchange(target, request, half_close=False):
    """Everything that the agent sends, until it closes."""
    with web.connect(target, timeout=10) as peer:
        peer.sendall(request.encode())
        if half_close:
            peer.shutdown(socket.SHUT_WR)
        return b"".join(iter(lambda: peer.recv(65536), b"")).decode()


def head(line, *headers):
    return "\r\n".join([f"{line} HTTP/1.1", "Host: localhost", *headers, "", ""])


def test_a_target_may_be_a_whole_url(zk, make_agent):
    zk.put_instance("orders", "a", port=81)
    agent = make_agent()

    def get(url):
        return exchange(agent.port, head(f"GET {url}", "Connection: close"))

    assert get("HTTP://localhost:7181/v1/pick/orders?format=text").endswith(":81\n")
    assert "text/html" in get("http://127.0.0.1")
    assert get("http://site.test/v1/services").startswith("HTTP/1.1 403")


@pytest.mark.parametrize("path", ["/v1/services/big", "/v1/services/small", "/v1/services", "/"])
def test_a_304_gives_no_false_length(zk, make_agent, path):
    zk.put_instances("big", 50, metadata={"padding": "x" * 1000})
    zk.put_instance("small")
    agent = make_agent()
    full = agent.get(path)
    ask = head(f"GET {path}", f"If-None-Match: {full.headers['ETag']}")
    answers = exchange(agent.port, ask + head("GET /healthz", "Connection: close"))
    unchanged, _, following = answers.partition("\r\n\r\n")
    assert unchanged.startswith("HTTP/1.1 304")
    assert f"Content-Length: {len(full.body)}" in unchanged.split("\r\n")
    assert following.startswith("HTTP/1.1 200")


@pytest.mark.parametrize("path", ["/v1/events", "/v1/sd/prometheus"])
def test_head_gets_no_chunk(zk, make_agent, path):
    zk.put_instances("big", 50, metadata={"padding": "x" * 1000})
    answer = exchange(make_agent().port, head(f"HEAD {path}", "Connection: close"))
    assert answer.startswith("HTTP/1.1 200") and answer.partition("\r\n\r\n")[2] == ""


@pytest.mark.parametrize("count, size", [(1, 3700), (2, 4090), (200, 30)])
def test_the_cookies_of_other_programs_on_localhost_are_ignored(agent, count, size):
    browser = {f"Header-{number}": "x" * 30 for number in range(16)}
    cookies = "; ".join(f"c{number}={'x' * size}" for number in range(count))
    agent.get("/", headers=browser | {"Cookie": cookies}, check=None).expect(200)


def test_a_long_request_line_needs_no_header_after_it(agent):
    for length in range(1000, 10_000, 500):
        with web.connect(agent.socket) as peer:
            peer.sendall(b"GET /" + b"x" * length + b" HTTP/1.0\r\n\r\nmore")
            assert peer.recv(65536).startswith(b"HTTP/1.1 404"), length


def test_too_much_is_refused_once(agent):
    for request, status in [
        (head("GET /", "Cookie: a=" + "x" * 13_000), 431),
        (head("GET /v1/pick/a?" + "exclude=a&" * 500, "Connection: close"), 400),
    ]:
        with web.connect(agent.socket) as peer:
            peer.sendall(request.encode())
            answer = peer.recv(65536)
        assert answer.startswith(b"HTTP/1.1 %d" % status) and answer.count(b"HTTP/1.1") == 1


@pytest.mark.parametrize("headers", [0, 50])
def test_a_head_near_the_limit_is_answered_or_refused(agent, headers):
    others = [f"H{number}: x" for number in range(headers)]
    statuses = set()
    for size in range(6000, 12_200, 50):
        with web.connect(agent.socket) as peer:
            peer.sendall(head("GET /", *others, "Padding: " + "x" * size).encode())
            statuses.add(peer.recv(12))
    assert statuses == {b"HTTP/1.1 200", b"HTTP/1.1 431"}


@pytest.mark.parametrize("unix", [False, True])
def test_a_caller_that_has_finished_sending_is_answered(make_agent, tmp_path, unix):
    (tmp_path / "token").write_text("0123456789abcdef")
    agent = make_agent(api={"token_file": str(tmp_path / "token")})
    index = agent.get("/v1/services/none").json["index"]
    for line, body, status in [
        ("PUT /v1/local/k?wait=20s", json.dumps({"name": "k", "port": 1, "checks": []}), 200),
        ("PUT /v1/local/k/drain?wait=20s", "", 200),
        ("POST /v1/reload", "", 200),
        ("POST /v1/queues/jobs", "item", 201),
        ("POST /v1/ids/orders", "", 200),
        ("GET /v1/explain/k", "", 200),
        ("GET /v1/doctor", "", 200),
        (f"GET /v1/services/none?index={index}&wait={'100ms' if unix else '5m'}", "", 200),
    ]:
        headers = "Authorization: Bearer 0123456789abcdef", f"Content-Length: {len(body)}"
        request = head(line, "Connection: close", *headers) + body
        answer = exchange(agent.socket if unix else agent.port, request, half_close=True)
        assert answer.startswith(f"HTTP/1.1 {status}"), line


def test_a_lock_goes_only_to_a_caller_that_is_known_to_be_there(make_agent, tmp_path):
    (tmp_path / "token").write_text("0123456789abcdef")
    agent = make_agent(api={"token_file": str(tmp_path / "token")})
    ask = head("POST /v1/locks/a?wait=5m", "Authorization: Bearer 0123456789abcdef")
    assert "both directions" in exchange(agent.port, ask, half_close=True)
    assert '"lease"' in exchange(agent.socket, ask, half_close=True)


def test_an_event_source_is_told_to_come_back(zk, network, make_agent):
    network.cut()
    agent = make_agent(network, ready=False)
    accept = {"Accept": "text/event-stream"}
    early = agent.get("/v1/events", headers=accept).expect(200)
    assert early.headers["Content-Type"] == "text/event-stream"
    assert early.text.startswith("retry: 1000\nevent: problem\n") and "not_ready" in early.text
    agent.get("/v1/events?zone=", headers=accept).expect(400)

    network.heal()
    wait_for_value(lambda: agent.get("/readyz").status, 200)
    with agent.send("GET", "/v1/events?heartbeat=1s", headers=accept, timeout=10) as stream:
        assert [stream.next_event().name for _ in range(2)] == ["synced", "heartbeat"]


def test_each_of_hundreds_of_connections_has_the_access_of_its_own_listener(agent):
    """They arrive in a burst, and fill more than one of libmicrohttpd's daemons."""
    with contextlib.ExitStack() as stack:
        targets = [agent.socket, agent.port, agent.port] * 200
        peers = [stack.enter_context(web.connect(target)) for target in targets]
        for peer in peers:
            peer.sendall(head("DELETE /v1/local/none").encode())
        assert [peer.recv(12)[9:] for peer in peers] == [b"404", b"403", b"403"] * 200
