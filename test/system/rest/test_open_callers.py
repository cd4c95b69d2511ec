"""What a caller with no token, or with one that has been replaced, can read or cost."""

import contextlib
import json
import re
import resource
import socket
from pathlib import Path

import pytest

from harness import wait_for_value, wait_until, web

OLD, NEW = "old-0123456789abcdef", "new-0123456789abcdef"
WITH_TTL = {"name": "k", "port": 1, "checks": [{"ttl": "1h"}]}
MB = 1_000_000


def api_status(agent):
    return agent.get("/v1/status", unix=True).json["api"]


def peak_memory(agent):
    status = Path(f"/proc/{agent.process.pid}/status").read_text()
    return int(re.search(r"VmHWM:\s+(\d+)", status)[1]) * 1024


@pytest.fixture
def rotating(make_agent, tmp_path):
    """An agent whose token is OLD, and a function that replaces it once a request is waiting."""
    file = tmp_path / "token"
    file.write_text(OLD)
    agent = make_agent(api={"token_file": str(file)})

    def replace():
        wait_for_value(lambda: api_status(agent)["waiting"], 1)
        file.write_text(NEW)
        agent.post("/v1/reload", token=OLD).expect(200)

    return agent, replace


@pytest.mark.parametrize("path", ["/v1/local?wait=60s&index={}", "/v1/local/k?wait=60s"])
def test_a_replaced_token_does_not_read_a_later_note(rotating, path):
    agent, replace = rotating
    agent.put("/v1/local/k", json=WITH_TTL).expect(202)
    agent.put("/v1/local/k/heartbeat?status=fail").expect(200)
    wait_for_value(lambda: agent.get("/v1/local/k").json["withdrawn"], True)
    call = agent.send("GET", path.format(agent.get("/v1/local").json["index"]), token=OLD)
    replace()
    agent.put("/v1/local/k/heartbeat?note=secret").expect(200)
    assert '"output"' not in call.reply().expect(200).text
    assert "secret" in agent.get("/v1/local", token=NEW).text


def test_a_replaced_token_ends_a_write_that_waits(rotating):
    agent, replace = rotating
    agent.put("/v1/local/k", json=WITH_TTL)
    agent.put("/v1/local/k/heartbeat?status=fail").expect(200)
    wait_for_value(lambda: agent.get("/v1/local/k").json["withdrawn"], True)
    call = agent.send("DELETE", "/v1/local/k/drain?wait=60s", token=OLD)
    replace()
    agent.put("/v1/local/k/heartbeat?note=secret").expect(200)
    call.reply().expect(401)


def test_a_replaced_token_ends_an_attached_stream(rotating):
    agent, replace = rotating
    with agent.send("PUT", "/v1/local/k?attach=true", json=WITH_TTL, token=OLD) as stream:
        assert stream.next_event().name == "state"
        replace()
        agent.put("/v1/local/k/heartbeat?note=secret")
        rest = stream.response.read()
    assert b"secret" not in rest and b"unauthenticated" in rest
    wait_for_value(lambda: agent.get("/v1/local/k").status, 404)


def test_a_replaced_token_claims_no_item(rotating):
    agent, replace = rotating
    call = agent.send("POST", "/v1/claims/jobs?wait=60s&ttl=1h", token=OLD)
    replace()
    agent.post("/v1/queues/jobs", body="secret").expect(201)
    call.reply().expect(401)
    assert agent.post("/v1/claims/jobs?wait=20s").json["data"] == "secret"


def test_a_token_that_is_replaced_while_the_body_arrives_writes_nothing(rotating, tmp_path):
    agent, _ = rotating
    body = json.dumps(WITH_TTL).encode()
    headers = {"Content-Length": str(len(body)), "Expect": "100-continue"}
    with agent.send("PUT", "/v1/local/k", headers=headers, token=OLD) as call:
        assert call.socket.recv(100).startswith(b"HTTP/1.1 100")
        (tmp_path / "token").write_text(NEW)
        agent.post("/v1/reload").expect(200)
        call.socket.sendall(body)
        call.reply().expect(401)
    agent.get("/v1/local/k").expect(404)


def test_the_reserve_is_for_trusted_callers_on_every_route(zk, make_agent):
    agent = make_agent(wrapper=["prlimit", "--nofile=128"])
    limit = int(agent.wait_for_log(r"allows only (\d+) waiting callers")[1])
    poll = f"/v1/services/a?index={agent.get('/v1/services/a').json['index']}"
    with contextlib.ExitStack() as stack:
        for _ in range(limit):
            stack.enter_context(agent.send("GET", f"{poll}&wait=5m"))
        wait_for_value(lambda: api_status(agent)["waiting"], limit)
        for path in ["/v1/explain/a", "/v1/doctor", f"{poll}&wait=10ms"]:
            agent.get(path).expect(429)
            agent.get(path, unix=True).expect(200)
        with agent.send("GET", "/v1/events", unix=True) as stream:
            assert stream.next_event().name == "synced"


def test_explanations_for_open_callers_are_limited(zk, network, make_agent):
    zk.put_instance("orders")
    agent = make_agent(network, catalog={"watch": "on-demand"})
    network.black_hole()
    calls = [agent.send("GET", "/v1/explain/orders") for _ in range(40)]
    agent.get("/v1/explain/orders", unix=True).expect(200)
    assert {call.reply().status for call in calls} == {200, 429}


@pytest.mark.large
def test_the_services_that_streams_name_are_limited(agent):
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    path = "/v1/events?" + "&".join(f"service=s{number}" for number in range(100))
    with contextlib.ExitStack() as stack:
        for _ in range(1000):
            assert stack.enter_context(agent.send("GET", path)).response.status == 200
        with agent.send("GET", path) as refused:
            assert refused.response.status == 429
        assert stack.enter_context(agent.send("GET", path, unix=True)).response.status == 200


def put_list_of_one_megabyte(zk):
    for _ in range(2):
        zk.put_instances("orders", 50, metadata={"padding": "x" * 10_000})


def ask_and_never_read(stack, agent, paths, unix=False):
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    peers = [stack.enter_context(web.connect(agent.socket if unix else agent.port)) for _ in paths]
    for peer, path in zip(peers, paths):
        peer.sendall(f"GET {path} HTTP/1.1\r\nHost: localhost\r\n\r\n".encode())
    return peers


def wait_until_all_are_answered(peers):
    for peer in peers:
        with contextlib.suppress(ConnectionResetError):
            peer.recv(1, socket.MSG_PEEK)


@pytest.mark.large
@pytest.mark.parametrize("unix", [False, True])
@pytest.mark.parametrize(
    "path",
    [
        "/v1/services/orders?exclude=x{number}",
        "/v1/services/orders?exclude=x{number}&index={index}&wait=5m",
        "/v1/events?zone=z{number}",
    ],
)
def test_unsent_replies_stay_within_their_budget(zk, make_agent, path, unix):
    put_list_of_one_megabyte(zk)
    agent = make_agent()
    index = agent.get("/v1/services/orders").json["index"]
    before = peak_memory(agent)
    with contextlib.ExitStack() as stack:
        paths = [path.format(number=number, index=index) for number in range(400)]
        peers = ask_and_never_read(stack, agent, paths, unix)
        if "index" in path:
            wait_for_value(lambda: api_status(agent)["waiting"], len(peers))
            zk.put_instance("orders")
        wait_until_all_are_answered(peers)
        assert len(agent.get("/v1/services/orders").json["instances"]) >= 100
        assert peak_memory(agent) - before < 128 * MB  # The budget, and the cache of lists.
        wait_until(lambda: agent.metrics()["zkside_http_slow_readers_closed_total"] > 300)
    wait_for_value(lambda: agent.metrics()["zkside_http_unsent_bytes"], 0)


@pytest.mark.large
@pytest.mark.parametrize("path, callers", [("/v1/local", 400), ("/metrics", 100)])
def test_so_do_the_replies_about_local_services(make_agent, path, callers):
    checks = [{"ttl": "1h"}] * 8
    names = [f"{number:x<120}" for number in range(200)]
    agent = make_agent(services=[{"name": name, "port": 1, "checks": checks} for name in names])
    whole = agent.get(path).expect(200).body
    before = peak_memory(agent)
    with contextlib.ExitStack() as stack:
        wait_until_all_are_answered(ask_and_never_read(stack, agent, [path] * callers, unix=True))
        assert len(agent.get(path).body) > 0.9 * len(whole)
        assert peak_memory(agent) - before < 80 * MB


def test_the_metric_of_memory_agrees_with_the_kernel(agent):
    assert agent.metrics()["process_resident_memory_bytes"] == pytest.approx(agent.rss(), rel=0.3)


def test_a_list_that_many_have_yet_to_read_counts_once(zk, make_agent):
    put_list_of_one_megabyte(zk)
    agent = make_agent()
    calls = [agent.send("GET", "/v1/services/orders", unix=True, check=None) for _ in range(100)]
    wait_until(lambda: all(call.answered for call in calls))
    assert MB < agent.metrics()["zkside_http_unsent_bytes"] < 2 * MB
    assert all(len(call.reply().json["instances"]) == 100 for call in calls)
