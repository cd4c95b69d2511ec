"""Long polls, ETags and the event stream."""

import contextlib
import resource
import socket
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from kazoo.security import make_acl

from harness import assert_stays, wait_for_value, wait_until, web
from harness.catalog import unseen


def waiting(agent):
    return agent.get("/v1/status").json["api"]["waiting"]


def poll(agent, path, extra="", **options):
    """A long poll that waits on the present index."""
    before = waiting(agent)
    index = agent.get(f"{path}?{extra}").json["index"]
    call = agent.send("GET", f"{path}?index={index}&wait=60s&{extra}", **options)
    wait_for_value(lambda: waiting(agent), before + 1)
    return call


def ids_in(body):
    return sorted(instance["id"] for instance in body["instances"])


def test_a_long_poll_wakes_only_for_a_change_that_it_would_see(zk, make_agent):
    zk.put_instance("orders", "a", port=1, metadata={"v": 1})
    agent = make_agent()
    call = poll(agent, "/v1/services/orders", "meta.v=1")

    zk.put_instance("orders", "a", port=1, metadata={"v": 1}, registrationTimeUTC=5)
    zk.put_instance("other", "b")
    zk.put_instance("orders", "c", metadata={"v": 2})
    wait_until(lambda: "c" in agent.ids("orders"))
    assert_stays(lambda: not call.answered, 0.2)

    zk.put_instance("orders", "d", metadata={"v": 1})
    assert ids_in(call.reply().json) == ["a", "d"]


def test_a_long_poll_answers_as_things_are_when_time_is_up(zk, make_agent):
    zk.put_instance("orders", "a")
    agent = make_agent()
    first = agent.get("/v1/services/orders").json
    start = time.monotonic()
    assert agent.get(f"/v1/services/orders?index={first['index']}&wait=300ms").json == first
    assert time.monotonic() - start >= 0.29


def test_a_change_between_two_polls_is_not_missed(zk, agent):
    with ThreadPoolExecutor(1) as pool:
        writes = pool.submit(lambda: [zk.put_instance("orders") for _ in range(60)])
        body = agent.get("/v1/services/orders").json
        while len(body["instances"]) < 60:
            body = agent.get(f"/v1/services/orders?index={body['index']}&wait=60s").json
    assert ids_in(body) == sorted(writes.result())


def test_the_index_follows_content_across_hosts_and_restarts(zk, make_agent):
    zk.put_instances("orders", 3)
    agents = make_agent(), make_agent()
    for path in ["/v1/services/orders", "/v1/services"]:
        index = agents[0].get(path).json["index"]
        agents[0].restart()
        assert [agent.get(path).json["index"] for agent in agents] == [index, index]


def test_the_list_of_services_can_be_polled(zk, agent):
    call = poll(agent, "/v1/services")
    zk.create_many([("/services/orders/a", b"127.0.0.1:80")])
    assert [service["name"] for service in call.reply().json["services"]] == ["orders"]


@pytest.mark.parametrize("path", ["/v1/services/orders", "/v1/services"])
def test_a_caller_with_the_present_etag_gets_no_body(zk, make_agent, path):
    zk.put_instance("orders")
    agent = make_agent()
    known = {"If-None-Match": f'"other", W/{agent.get(path).headers["ETag"]}'}
    assert agent.get(path, headers=known).expect(304).body == b""
    zk.put_instance("orders")
    wait_for_value(lambda: agent.get(path, headers=known).status, 200)


@pytest.mark.parametrize("unix", [False, True])
def test_a_caller_that_leaves_is_freed(agent, unix):
    with poll(agent, "/v1/services/orders", unix=unix):
        with agent.send("GET", "/v1/events", unix=unix) as stream:
            assert stream.next_event().name == "synced"
            assert waiting(agent) == 2
    wait_for_value(lambda: waiting(agent), 0, timeout=5)


def test_stopping_answers_those_who_wait(agent):
    call = poll(agent, "/v1/services/orders")
    with agent.send("GET", "/v1/events") as stream:
        assert stream.next_event().name == "synced"
        agent.stop()
        assert stream.next_event() is None
    assert call.reply().expect(200).json["instances"] == []


def test_events_give_the_state_and_then_changes(zk, make_agent):
    zk.put_instance("orders", "a")
    agent = make_agent()
    with agent.send("GET", "/v1/events?service=orders&service=later") as stream:
        assert stream.response.headers["Content-Type"] == "text/event-stream"
        assert stream.next_event().data == agent.get("/v1/services/orders?order=id").json
        assert stream.next_event().data == agent.get("/v1/services/later").json
        assert stream.next_event().name == "synced"

        zk.put_instance("other")
        zk.put_instance("later", "b")
        event = stream.next_event()
        assert (event.name, event.data["name"], ids_in(event.data)) == ("service", "later", ["b"])


def test_events_for_all_services_follow_names_that_come_and_go(zk, make_agent):
    many = zk.put_instances("big", 300)
    agent = make_agent()
    with agent.send("GET", "/v1/events") as stream:
        assert ids_in(stream.next_event().data) == many
        assert stream.next_event().name == "synced"
        zk.put_instance("new", "a")
        wait_until(lambda: ids_in(stream.next_event().data) == ["a"])
        zk.client.delete("/services/new", recursive=True)
        gone = stream.next_event().data
        assert (gone["name"], gone["instances"]) == ("new", [])


def test_events_say_when_the_answer_turns_stale_and_fresh(zk, network, make_agent):
    zk.put_instance("orders", "a")
    agent = make_agent(network)
    with agent.send("GET", "/v1/events?service=orders") as stream:
        assert stream.next_event().data["stale"] is False
        assert stream.next_event().name == "synced"
        network.cut()
        assert stream.next_event().data["stale"] is True
        network.heal()
        assert stream.next_event().data["stale"] is False


def assert_ends_with_problem(stream, code):
    event = stream.next_event()
    assert (event.name, event.data["code"]) == ("problem", code)
    assert stream.next_event() is None


def test_a_replaced_token_ends_the_polls_and_streams_that_used_it(make_agent, tmp_path):
    token_file = tmp_path / "token"
    token_file.write_text("old-0123456789abcdef")
    agent = make_agent(start=False)
    agent.configure(api={"listen": f"0.0.0.0:{agent.port}", "token_file": str(token_file)})
    agent.start()
    old = {"token": token_file.read_text(), "timeout": 10}
    index = agent.get("/v1/services/orders", **old).json["index"]
    call = agent.send("GET", f"/v1/services/orders?index={index}&wait=60s", **old)
    with agent.send("GET", "/v1/events", **old) as stream:
        assert stream.next_event().name == "synced"
        wait_for_value(lambda: agent.get("/v1/status", **old).json["api"]["waiting"], 2)
        token_file.write_text("new-0123456789abcdef")
        agent.post("/v1/reload").expect(200)
        assert_ends_with_problem(stream, "unauthenticated")
    call.reply().expect(401)


@pytest.mark.parametrize("which", ["", "&service=orders"])
def test_a_stream_follows_a_new_zone_and_ends_without_one(zk, make_agent, which):
    for zone in "ab":
        zk.put_instance("orders", zone, metadata={"zone": zone})
    agent = make_agent(zone="a")
    with agent.send("GET", f"/v1/events?zone=local{which}", timeout=10) as stream:
        assert ids_in(stream.next_event().data) == ["a"]
        assert stream.next_event().name == "synced"
        agent.configure(zone="b")
        agent.post("/v1/reload").expect(200)
        assert ids_in(stream.next_event().data) == ["b"]
        agent.configure(zone=None)
        agent.post("/v1/reload").expect(200)
        assert_ends_with_problem(stream, "invalid_request")


def test_streams_say_when_a_service_may_no_longer_be_read(zk, network, make_agent):
    zk.put_instance("orders")
    agent = make_agent(network)

    def next_other_than_lists(stream):
        return wait_until(lambda: (event := stream.next_event()).name != "service" and event)

    with agent.send("GET", "/v1/events?service=orders", timeout=10) as named:
        with agent.send("GET", "/v1/events", timeout=10) as whole:
            assert [next_other_than_lists(s).name for s in (named, whole)] == ["synced"] * 2
            with unseen(agent, network, expire=True):
                zk.client.set_acls("/services/orders", [make_acl("world", "anyone", admin=True)])
            for stream in (named, whole):
                problem = next_other_than_lists(stream).data
                assert (problem["code"], problem["name"]) == ("not_authorised", "orders")
            assert named.next_event() is None
            zk.put_instance("billing")
            wait_until(lambda: whole.next_event().data["name"] == "billing")


@pytest.mark.large
def test_streams_of_a_large_catalog_are_limited_and_move_no_rotation(zk, make_agent):
    # With long names, the socket of a stream that is not read is soon full.
    zk.create_many((f"/services/{number:x<250}", b"") for number in range(5000))
    ids = zk.put_instances("orders", 50, metadata={"v": 1})
    agent = make_agent()
    picked = [agent.get("/v1/pick/orders?meta.v=1").json["id"]]
    for _ in range(2):
        with agent.send("GET", "/v1/events?all=true") as stream:
            while stream.next_event().name != "synced":
                pass
        picked.append(agent.get("/v1/pick/orders?meta.v=1").json["id"])
    assert picked == (ids * 2)[ids.index(picked[0]):][:3]

    with contextlib.ExitStack() as stack:
        for _ in range(200):
            stream = stack.enter_context(agent.send("GET", "/v1/events", unix=True))
            assert stream.response.status == 200
        with agent.send("GET", "/v1/events") as refused:
            assert refused.response.status == 429
            assert "service=NAME" in refused.reply().json["detail"]
        assert stack.enter_context(agent.send("GET", "/v1/events?service=a")).response.status == 200
    wait_for_value(lambda: waiting(agent), 0)
    with agent.send("GET", "/v1/events") as stream:
        assert stream.response.status == 200


def test_a_slow_reader_skips_to_the_present(zk, make_agent):
    zk.put_instances("orders", 500, metadata={"padding": "x" * 1000})
    agent = make_agent()
    with agent.send("GET", "/v1/events?service=orders", unix=True) as stream:
        for step in range(30):
            zk.put_instance("orders", "changing", metadata={"step": step})
            wait_until(lambda: agent.get(f"/v1/pick/orders?meta.step={step}").status == 200)
        steps = []
        while "29" not in steps:
            instances = stream.next_event().data.get("instances", [])
            steps += [i["metadata"]["step"] for i in instances if i["id"] == "changing"]
    assert len(steps) <= 2


@pytest.mark.large
def test_ten_thousand_callers_may_wait_and_the_next_is_refused(zk, make_agent):
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    zk.put_instance("orders", "a")
    agent = make_agent()
    path = f"/v1/services/later?index={agent.get('/v1/services/later').json['index']}&wait=5m"
    memory, descriptors = agent.rss(), agent.descriptor_count()

    with contextlib.ExitStack() as stack:
        callers = [stack.enter_context(web.connect(agent.port)) for _ in range(10_000)]
        for caller in callers:
            caller.sendall(f"GET {path} HTTP/1.1\r\nHost: localhost\r\n\r\n".encode())
        wait_for_value(lambda: waiting(agent), 10_000)
        assert "10000 waiting callers" in agent.get(path).expect(429).json["detail"]
        assert agent.get("/v1/pick/orders").json["id"] == "a"
        assert agent.rss() - memory < 10_000 * 12 * 1024

        zk.create_many([("/services/later/b", b"127.0.0.1:80")])
        assert all(caller.recv(12, socket.MSG_PEEK) == b"HTTP/1.1 200" for caller in callers)
    wait_until(lambda: agent.descriptor_count() <= descriptors)
