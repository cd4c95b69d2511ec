"""Replies that take many turns of the loop, while what they tell of changes."""

import contextlib
import itertools
import json
import re
import threading

import pytest

from harness import spring_instance, wait_for_value, web
from harness.catalog import wait_stale
from harness.consul import consul_settings

PADDING = {"padding": "x" * 4000}


def begin(agent, path):
    """The Unix socket holds about 200 KB, so a longer reply stops there until it is read."""
    call = agent.send("GET", path, unix=True, check=None)
    assert call.response.status == 200
    return call


def finish(call):
    with call:
        return call.response.read().decode()


def test_replies_about_local_services_are_whole_while_those_come_and_go(make_agent):
    def service(number):
        return {"name": f"{number:03}{'x' * 115}", "port": 1, "checks": [{"ttl": "1h"}] * 8}

    def keys(numbers):
        return [f"k{number:03}" for number in numbers]

    def configured(numbers):
        return [service(n) | {"key": f"k{n:03}", "metadata": PADDING} for n in numbers]

    before, after = range(0, 300, 2), range(0, 300, 3)
    agent = make_agent(services=configured(before))
    paths = ["/metrics", "/v1/local", "/v1/sd/prometheus?local=true"]
    calls = [begin(agent, path) for path in paths]
    agent.configure(services=configured(after))
    agent.post("/v1/reload").expect(200)
    metrics, local, targets = map(finish, calls)

    families = re.findall(r"^(?:# TYPE )?(zkside_(?:check|local)_\w+)", metrics, re.M)
    assert families == sorted(families, key=families.index), "a family is in two places"
    series = [line.rpartition(" ")[0] for line in metrics.splitlines() if line[0] != "#"]
    assert len(series) == len(set(series))
    for listed in (
        re.findall(r'^zkside_check_up\{key="(\w+)".*check="0"', metrics, re.M),
        [each["key"] for each in json.loads(local)["services"]],
        [each["labels"]["__meta_zkside_key"] for each in json.loads(targets)],
    ):
        assert listed == sorted(set(listed))
        assert set(keys(range(0, 300, 6))) <= set(listed)
        assert listed not in (keys(before), keys(after)), "it was not under way at the change"


@pytest.mark.parametrize("query", ["", "?service=a"])
def test_discovery_has_the_instances_of_a_service_at_one_moment(zk, make_agent, query):
    ids = [f"{number:03}" for number in range(200)]
    zk.create_many((zk.path("a", id), spring_instance("a", id, metadata=PADDING)) for id in ids)
    zk.put_instance("b", "gone")
    agent = make_agent()
    call = begin(agent, "/v1/sd/prometheus" + query)
    zk.delete_instance("a", ids[-1])
    zk.delete_instance("b", "gone")
    zk.put_instance("c", "new")
    wait_for_value(lambda: [len(agent.ids(name)) for name in "abc"], [199, 0, 1])
    listed = [each["labels"]["__meta_zkside_id"] for each in json.loads(finish(call))]
    assert listed == ids + ([] if query else ["new"])


@pytest.fixture
def site(zk, make_agent, owner):
    """An agent with a service `big`, whose lists take many slices, and the port of Consul's API."""
    ids = zk.put_instances("big", 1500)
    api, settings = consul_settings(owner.path("token"))
    return make_agent(**settings), api.port, ids


@contextlib.contextmanager
def steady_change(zk, id):
    stop = threading.Event()

    def change():
        for number in itertools.takewhile(lambda _: not stop.is_set(), itertools.count()):
            zk.put_instance("big", id, metadata={"n": number})

    thread = threading.Thread(target=change)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()


def test_long_lists_are_whole_under_steady_change_and_though_callers_hang_up(zk, site):
    agent, consul, ids = site
    with steady_change(zk, ids[0]), agent.send("GET", "/v1/events?service=big") as stream:
        lists, healths = [], []
        for number in range(4):
            lists.append(agent.send("GET", f"/v1/services/big?exclude=x{number}", check=None))
            agent.send("GET", f"/v1/services/big?exclude=y{number}", unix=True).close()
            healths.append(web.Call(consul, "GET", "/v1/health/service/big"))
            web.Call(consul, "GET", "/v1/catalog/service/big").close()
        assert [each["id"] for each in stream.next_event().data["instances"]] == ids
        for call in lists:
            assert sorted(each["id"] for each in call.reply().json["instances"]) == ids
        for call in healths:
            assert [each["Service"]["ID"] for each in call.reply().json] == ids
    wait_for_value(lambda: agent.get("/v1/status").json["api"]["waiting"], 0)


def test_a_change_during_a_long_rendering_ends_the_wait_that_follows_it(zk, site):
    agent, consul, ids = site
    path = "/v1/health/service/big?filter=Service.Port==1"
    for round in range(3):
        index = web.request(consul, "GET", path).headers["X-Consul-Index"]
        call = web.Call(consul, "GET", f"{path}&index={index}&wait=5m")
        wait_for_value(lambda: agent.get("/v1/status").json["api"]["waiting"], 1)
        # The first sets off a rendering whose result is the same, and the second falls within it.
        zk.put_instance("big", ids[-1], port=2 + round)
        zk.put_instance("big", ids[round], port=1)
        assert [each["Service"]["ID"] for each in call.reply().json] == ids[: round + 1]


def test_streams_of_a_long_list_end_at_its_last_state_though_others_do_not_read(zk, site):
    agent, _, ids = site

    def stream(number):
        return agent.send("GET", f"/v1/events?exclude=x{number}&heartbeat=1s", unix=True)

    with contextlib.ExitStack() as stack:
        with steady_change(zk, ids[0]):
            readers = [stack.enter_context(stream(number)) for number in range(6)][::2]
            for reader in readers:
                assert [each["id"] for each in reader.next_event().data["instances"]] == ids
        zk.delete_instance("big", ids[0])
        for reader in readers:
            events = iter(reader.next_event, None)
            lists = (event.data["instances"] for event in events if event.name == "service")
            assert any([each["id"] for each in listed] == ids[1:] for listed in lists)
    wait_for_value(lambda: agent.get("/v1/status").json["api"]["waiting"], 0)


def test_a_list_that_is_no_news_once_it_is_made_is_not_sent_as_another_service(zk, make_agent):
    big = [id for _ in range(8) for id in zk.put_instances("big", 200, metadata=PADDING)]
    ids = {"big": [*sorted(big), "z"], "small": ["s"]}
    zk.put_instance("big", "z", port=2)
    zk.put_instance("small", "s", port=2)
    agent = make_agent()
    with agent.send("GET", "/v1/events", unix=True) as stream:
        events = (event.data for event in iter(stream.next_event, None) if event.name == "service")
        ports: dict[str, int] = {}
        for number in range(2, 10):
            while ports != {"big": 2, "small": number}:
                event = next(events)
                assert [each["id"] for each in event["instances"]] == ids[event["name"]]
                ports[event["name"]] = event["instances"][-1]["port"]
            # The big service changes back while its list is being made.
            zk.client.set(zk.path("big", "z"), spring_instance("big", "z", port=1))
            with zk.client.transaction() as both:
                both.set_data(zk.path("small", "s"), spring_instance("small", "s", port=number + 1))
                both.set_data(zk.path("big", "z"), spring_instance("big", "z", port=2))


def test_a_list_that_was_begun_while_stale_is_not_called_fresh(zk, network, make_agent, owner):
    ids = zk.put_instances("big", 1500)
    api, settings = consul_settings(owner.path("token"))
    agent = make_agent(network, **settings)
    network.cut()
    wait_stale(agent)
    zk.put_instance("big", ids[0], port=1)
    network.heal()
    # Each filter is new, so a list is being made at the moment when the service turns fresh.
    for number in itertools.count(2):
        path = f"/v1/health/service/big?filter=Service.Port==1+and+Service.Port!={number}"
        reply = web.request(api.port, "GET", path).expect(200)
        if "Zkside-Stale" not in reply.headers:
            break
    assert [each["Service"]["ID"] for each in reply.json] == ids[:1]


def test_a_caller_of_http_1_0_gets_a_long_reply_with_no_chunks(site):
    agent, _, ids = site
    with web.connect(agent.port) as peer:
        peer.sendall(b"GET /v1/sd/prometheus HTTP/1.0\r\nConnection: keep-alive\r\n\r\n")
        body = peer.makefile("rb").read().partition(b"\r\n\r\n")[2]
    assert [each["labels"]["__meta_zkside_id"] for each in json.loads(body)] == ids


def test_a_stopping_agent_finishes_a_long_list(site):
    agent, consul, ids = site
    call = web.Call(consul, "GET", "/v1/catalog/service/big?node-meta=zone:none")
    agent.get("/healthz")
    agent.stop()
    assert call.reply().expect(200).json == []


def test_the_status_of_a_large_service_has_each_condition_once(zk, make_agent):
    near = zk.put_instances("big", 300, metadata={"zone": "Here"})
    far = zk.put_instances("big", 300, metadata={"zone": "there"})
    down = zk.put_instances("big", 300, metadata={"zone": "here"}, status="DOWN")
    agent = make_agent(zone="here", prefer_zone=True)
    assert sorted(agent.ids("big")) == near
    expected = [(id, "other_zone") for id in far] + [(id, "out_of_service") for id in down]
    conditions = agent.get("/v1/status/big").json["conditions"]
    assert [(each["id"], each["condition"]) for each in conditions] == sorted(expected)
