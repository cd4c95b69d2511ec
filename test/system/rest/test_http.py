"""Who may call the API, and what bad, slow and excessive callers get."""

import contextlib
import json
import resource
import stat

import pytest

from harness import free_port, wait_for_value, wait_until, web


def read_all(peer):
    return b"".join(iter(lambda: peer.recv(65536), b""))


def assert_problem(reply, status, code, mention):
    assert reply.headers["Content-Type"] == "application/problem+json"
    assert (reply.status, reply.json["status"], reply.json["code"]) == (status, status, code), reply
    assert mention in reply.json["detail"]


@pytest.fixture
def tokens(tmp_path):
    (tmp_path / "write").write_text("write-0123456789abcdef\n")
    (tmp_path / "read").write_text("read-0123456789abcdef\n")
    return {"token_file": str(tmp_path / "write"), "read_token_file": str(tmp_path / "read")}


def test_a_wrong_request_is_told_what_would_do(agent):
    for path, status, code, mention in [
        ("/v1/nothing", 404, "not_found", "/v1/nothing"),
        ("/v1/pick/a?fromat=text", 400, "unknown_parameter", 'did you mean "format"'),
        ("/v1/pick/a?meta.=1", 400, "unknown_parameter", "meta.KEY"),
        ("/v1/pick/a?meta.version!=1", 400, "invalid_request", "only equality"),
        ("/v1/status?x=1", 400, "unknown_parameter", "takes none"),
        ("/v1/pick/a?format=xml", 400, "invalid_request", "json or text or uri"),
        ("/v1/pick/a?zone=a&zone=b", 400, "invalid_request", "only once"),
        ("/v1/pick/a?zone=local", 400, "invalid_request", "set `zone`"),
        ("/v1/pick/a?key=", 400, "invalid_request", "key"),
        ("/v1/pick/a?key=a%00b", 400, "invalid_request", "NUL"),
        ("/v1/pick/a%00b", 400, "invalid_request", "NUL"),
        ("/v1/pick/%ff", 400, "invalid_request", "UTF-8"),
        ("/v1/pick/a/../b", 400, "invalid_request", ".."),
        ("/v1/pick/" + "a" * 256, 400, "invalid_request", "255"),
        ("/v1/pick/" + "a/" * 8 + "a", 400, "invalid_request", "8"),
        ("/v1/pick/a?" + "exclude=a&" * 40 + "all=1", 400, "unknown_parameter", "all"),
        ("/v1/services/a?all=yes", 400, "invalid_request", "false or true"),
        ("/v1/services/a?index=0&wait=30", 400, "invalid_request", '"5s"'),
        ("/v1/services/a?index=0&wait=1h", 400, "invalid_request", "at most 10m"),
    ]:
        assert_problem(agent.get(path), status, code, mention)
    reply = agent.delete("/v1/services")
    assert_problem(reply, 405, "method_not_allowed", "GET")
    assert reply.headers["Allow"] == "GET"


def test_nothing_loaded_is_not_ready_rather_than_empty(make_agent):
    agent = make_agent(f"127.0.0.1:{free_port()}", ready=False)
    for path in ["/readyz", "/v1/services", "/v1/services/a", "/v1/pick/a", "/v1/events"]:
        assert_problem(agent.get(path), 503, "not_ready", "ZooKeeper")
    status = agent.get("/v1/status").expect(200).json
    assert (status["ready"], status["zookeeper"]["connected"]) == (False, False)


def test_one_connection_serves_many_requests(agent):
    ask = b"GET /healthz HTTP/1.1\r\nHost: localhost\r\n"
    with web.connect(agent.port) as peer:
        peer.sendall(ask + b"\r\n" + ask.replace(b"healthz", b"none") + b"\r\n")
        peer.sendall(ask.replace(b"GET", b"HEAD") + b"Connection: close\r\n\r\n")
        answers = read_all(peer)
    assert [part[:3] for part in answers.split(b"HTTP/1.1 ")[1:]] == [b"200", b"404", b"200"]
    assert answers.count(b"ok\n") == 1


def test_a_web_page_cannot_reach_the_api_through_a_browser(agent):
    for header in [
        {"Host": "site.test"},
        {"Host": "localhost.site.test:7181"},
        {"Origin": "https://site.test"},
        {"Origin": "null"},
    ]:
        assert_problem(agent.get("/v1/services", headers=header), 403, "forbidden", "loopback")
    for header in [{"Host": "localhost:1"}, {"Host": "[::1]"}, {"Origin": "http://localhost:3000"}]:
        reply = agent.get("/v1/services", headers=header).expect(200)
        assert "Access-Control-Allow-Origin" not in reply.headers


def test_without_a_token_only_the_socket_may_write(agent):
    assert stat.S_IMODE(agent.socket.stat().st_mode) == 0o660
    assert_problem(agent.post("/v1/reload", unix=False), 403, "forbidden", "--unix-socket")
    assert agent.post("/v1/reload").expect(200).json == {"needs_restart": []}
    agent.stop()
    assert not agent.socket.exists()


def test_each_token_grants_what_it_should(make_agent, tokens):
    agent = make_agent(api=tokens)
    agent.get("/v1/services").expect(200)
    agent.post("/v1/reload", token="write-0123456789abcdef").expect(200)
    reader = agent.post("/v1/reload", token="read-0123456789abcdef")
    assert_problem(reader, 403, "forbidden", "reads only")
    for wrong in ["write-0123456789abcdeX", "write-", ""]:
        reply = agent.post("/v1/reload", token=wrong)
        assert_problem(reply, 401, "unauthenticated", "token")
        assert reply.headers["WWW-Authenticate"] == "Bearer"
    assert "0123456789abcdef" not in agent.log + agent.get("/v1/status").text


def test_a_listener_off_loopback_wants_a_token_for_reads_too(make_agent, tokens):
    agent = make_agent(start=False)
    agent.configure(api={"listen": f"0.0.0.0:{agent.port}", **tokens})
    agent.start()
    for path in ["/v1/services", "/healthz", "/nothing"]:
        assert_problem(agent.get(path), 401, "unauthenticated", "Bearer")
    named = {"Host": "agent.test"}
    agent.get("/v1/services", token="read-0123456789abcdef", headers=named).expect(200)


def test_a_second_agent_gets_neither_the_state_folder_nor_the_socket(agent, make_agent):
    for clash, message in [
        ({"state_dir": str(agent.state_dir)}, "another agent is using the state folder"),
        ({"api": {"socket": str(agent.socket)}}, "is another agent running?"),
    ]:
        second = make_agent(start=False, **clash)
        second.launch()
        assert second.wait() == 1
        assert message in second.log
    agent.get("/healthz", unix=True).expect(200)


def test_an_oversized_body_is_refused_before_it_has_all_been_sent(agent):
    head = b"PUT /v1/local/a HTTP/1.1\r\nHost: localhost\r\n"
    for request in [
        head + b"Content-Length: 1000000000\r\n\r\n",
        head + b"Transfer-Encoding: chunked\r\n\r\nffffff\r\n" + b"x" * 70_000,
    ]:
        with web.connect(agent.socket) as peer:
            peer.sendall(request)
            answer = read_all(peer)
        assert answer.startswith(b"HTTP/1.1 413")
        assert "64 KiB" in json.loads(answer.partition(b"\r\n\r\n")[2])["detail"]


def test_malformed_requests_are_refused(agent):
    for request, status in [
        (b"GET /healthz HTTP/1.1\r\nX: " + b"x" * 13_000 + b"\r\n\r\n", b"431"),
        (b"GET /" + b"x" * 13_000 + b" HTTP/1.1\r\n\r\n", b"414"),
        (b"GET /healthz HTTP/1.1\r\nno colon\r\n\r\n", b"400"),
        (b"GET /healthz HTTP/9.9\r\n\r\n", b"505"),
        (b"PUT /v1/local/a HTTP/1.1\r\nHost: localhost\r\nContent-Length: -1\r\n\r\n", b"400"),
    ]:
        with web.connect(agent.socket) as peer:
            peer.sendall(request)
            assert peer.recv(12) == b"HTTP/1.1 " + status
    agent.get("/healthz").expect(200)


@pytest.mark.large
def test_silent_and_trickling_callers_are_cut_off(agent):
    with web.connect(agent.port) as silent, web.connect(agent.port) as trickling:
        trickling.sendall(b"GET /healthz HTTP/1.1\r\nX: ")
        trickling.settimeout(0.5)

        def refusal():
            with contextlib.suppress(TimeoutError):
                return trickling.recv(12)
            trickling.sendall(b"x")
            agent.get("/healthz").expect(200)

        assert wait_until(refusal) == silent.recv(12) == b"HTTP/1.1 408"


def test_idle_connections_cannot_crowd_out_a_pick(zk, make_agent):
    zk.put_instance("orders", "a")
    agent = make_agent(wrapper=["prlimit", "--nofile=128"])
    with contextlib.ExitStack() as stack:
        for _ in range(20):
            for _ in range(20):
                stack.enter_context(web.connect(agent.port))
            assert agent.get("/v1/pick/orders").json["id"] == "a"


def test_waiting_callers_cannot_crowd_out_a_pick_or_a_write(zk, make_agent):
    zk.put_instance("orders", "a")
    agent = make_agent(wrapper=["prlimit", "--nofile=128"])
    limit = int(agent.wait_for_log(r"allows only (\d+) waiting callers")[1])
    path = f"/v1/services?index={agent.get('/v1/services').json['index']}"
    with contextlib.ExitStack() as stack:
        for _ in range(limit):
            stack.enter_context(agent.send("GET", path))
        wait_for_value(lambda: agent.get("/v1/status").json["api"]["waiting"], limit)
        assert_problem(agent.get(path), 429, "limit_reached", f"{limit} waiting callers")
        assert agent.get("/v1/pick/orders").json["id"] == "a"
        agent.post("/v1/reload").expect(200)


def test_out_of_descriptors_new_callers_are_refused_and_old_ones_served(zk, make_agent):
    zk.put_instance("orders", "a")
    agent = make_agent()
    path = f"/v1/services/orders?index={agent.get('/v1/services/orders').json['index']}"
    with agent.send("GET", path) as waiter:
        counts = {"connections": 2, "waiting": 1}
        wait_for_value(lambda: agent.get("/v1/status").json["api"], counts)
        limits = resource.prlimit(agent.process.pid, resource.RLIMIT_NOFILE)
        none_left = agent.descriptor_count(), limits[1]
        resource.prlimit(agent.process.pid, resource.RLIMIT_NOFILE, none_left)
        with contextlib.ExitStack() as stack:

            def refusal():
                call = stack.enter_context(agent.send("GET", "/v1/events"))
                return call.response.status != 200 and call.reply()

            assert_problem(wait_until(refusal), 429, "limit_reached", "file descriptors")
            zk.put_instance("orders", "b")
            assert len(waiter.reply().json["instances"]) == 2
        resource.prlimit(agent.process.pid, resource.RLIMIT_NOFILE, limits)
    agent.get("/v1/pick/orders").expect(200)


@pytest.mark.parametrize("end", ["change", "stop"])
def test_hundreds_of_waiting_callers_are_all_answered_and_leave_nothing(zk, agent, end):
    """More than one of libmicrohttpd's daemons is given."""
    path = f"/v1/services?index={agent.get('/v1/services').json['index']}"
    descriptors = agent.descriptor_count()
    with contextlib.ExitStack() as stack:
        calls = [stack.enter_context(agent.send("GET", path)) for _ in range(600)]
        wait_for_value(lambda: agent.get("/v1/status").json["api"]["waiting"], 600)
        if end == "stop":
            agent.stop()
        else:
            zk.put_instance("orders", "a")
        assert {call.reply().status for call in calls} == {200}
    if end == "change":
        wait_until(lambda: agent.descriptor_count() <= descriptors)
