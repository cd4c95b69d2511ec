"""Lists and picks."""

import itertools
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import assert_stays, free_port, wait_for_value, wait_until


def picks(agent, target, count):
    return [agent.get(f"/v1/pick/{target}").expect(200).json["id"] for _ in range(count)]


def assert_even(ids, among):
    counts = Counter(ids)
    assert set(counts) == set(among)
    assert max(counts.values()) - min(counts.values()) <= 1, counts


@pytest.mark.parametrize("unix", [False, True])
def test_an_instance_is_listed_and_picked_in_each_format(zk, make_agent, unix):
    zk.put_instance("orders", "a", port=8080, sslPort=8443, metadata={"v": "zürich \"1\"\n"})
    zk.put_instance("six", "b", address="::1", port=81)
    agent = make_agent()
    instance = {
        "id": "a",
        "name": "orders",
        "host": "127.0.0.1",
        "port": 8443,
        "secure": True,
        "uri": "https://127.0.0.1:8443",
        "healthy": True,
        "metadata": {"v": "zürich \"1\"\n", "instance_status": "UP"},
    }

    listed = agent.get("/v1/services/orders", unix=unix).expect(200)
    assert listed.headers["Content-Type"] == "application/json"
    assert "Zkside-Stale" not in listed.headers
    assert listed.json | {"index": ""} == {
        "name": "orders", "index": "", "stale": False, "instances": [instance]
    }
    assert agent.get("/v1/pick/orders", unix=unix).json == instance
    assert agent.get("/v1/pick/orders?format=text", unix=unix).text == "127.0.0.1:8443\n"
    assert agent.get("/v1/pick/orders?format=uri", unix=unix).text == "https://127.0.0.1:8443\n"
    assert agent.get("/v1/pick/six?format=text", unix=unix).text == "[::1]:81\n"
    assert agent.get("/v1/services", unix=unix).json["services"] == [
        {"name": "orders", "instances": 1, "healthy": 1},
        {"name": "six", "instances": 1, "healthy": 1},
    ]


def test_a_nested_name_is_found_however_it_is_spelt(zk, make_agent):
    zk.put_instance("first/second", "a")
    agent = make_agent()
    for spelling in ["first/second", "first%2Fsecond", "/first/second"]:
        assert agent.get(f"/v1/pick/{spelling}").expect(200).json["name"] == "first/second"


def test_an_empty_pick_says_why(zk, make_agent):
    zk.put_instance("down", status="OUT_OF_SERVICE")
    zk.put_instance("idle", metadata={"weight": 0})
    zk.put_instance("up", "a")
    agent = make_agent()
    for target, reason in [
        ("nobody", "unknown_name"),
        ("down", "none_healthy"),
        ("idle", "none_healthy"),
        ("up?meta.v=2", "filtered"),
        ("up?exclude=a", "all_excluded"),
    ]:
        reply = agent.get(f"/v1/pick/{target}").expect(503)
        assert reply.headers["Content-Type"] == "application/problem+json"
        assert (reply.json["code"], reply.json["reason"]) == ("no_instance", reason)
        assert agent.get(f"/v1/services/{target}").expect(200).json["instances"] == []
    assert len(agent.ids("down", "all=true")) == len(agent.ids("idle", "all=true")) == 1


def test_round_robin_is_exact_per_service_with_concurrent_callers(zk, make_agent):
    ids = {"a": zk.put_instances("a", 7), "b": zk.put_instances("b", 3)}
    agent = make_agent()

    def call(name):
        agent.get(f"/v1/services/{name}").expect(200)
        return picks(agent, name, 25)

    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(call, "abababab"))
    assert_even(itertools.chain(*results[0::2]), ids["a"])
    assert_even(itertools.chain(*results[1::2]), ids["b"])


def test_round_robin_stays_exact_while_others_come_and_go(zk, make_agent):
    staying = zk.put_instances("orders", 5)
    agent = make_agent()
    served = []
    for _ in range(15):
        visitor = zk.put_instance("orders")
        wait_until(lambda: visitor in agent.ids("orders"))
        served += picks(agent, "orders", 2)
        zk.delete_instance("orders", visitor)
        wait_for_value(lambda: agent.ids("orders"), staying)
        served += picks(agent, "orders", 1)
    assert_even([id for id in served if id in staying], staying)


@pytest.mark.parametrize("count", [4, 400])
def test_the_first_place_of_a_list_rotates(zk, make_agent, count):
    ids = zk.put_instances("orders", count)
    agent = make_agent()

    def listed(query=""):
        return [i["id"] for i in agent.get(f"/v1/services/orders{query}").json["instances"]]

    start = ids.index(listed()[0])
    for step in range(1, 6):
        assert listed("?order=id") == ids
        picks(agent, "orders", 1)
        first = (start + step) % count
        assert listed() == ids[first:] + ids[:first]


def test_weights_are_honoured_without_bursts(zk, make_agent):
    for id, weight in {"a": 5, "b": 1, "c": "heavy", "d": 0, "e": -3}.items():
        zk.put_instance("orders", id, metadata={"weight": weight})
    served = picks(make_agent(), "orders", 48)
    assert Counter(served) == {"a": 30, "b": 6, "c": 6, "e": 6}
    assert max(len(list(run)) for _, run in itertools.groupby(served)) == 2


def test_each_filter_keeps_its_own_rotation(zk, make_agent):
    blue = zk.put_instances("orders", 2, metadata={"color": "blue", "tier": "a b"})
    green = zk.put_instances("orders", 4, metadata={"color": "green"})
    agent = make_agent()
    served = {"blue": [], "green": [], "any": []}
    spellings = itertools.cycle(
        ["meta.color=blue&meta.tier=a+b", "meta.tier=a%20b&meta.color=blue"]
    )
    for _ in range(12):
        served["blue"] += picks(agent, f"orders?{next(spellings)}", 1)
        served["green"] += picks(agent, "orders?meta.color=green", 1)
        served["any"] += picks(agent, "orders", 1)
    assert_even(served["blue"], blue)
    assert_even(served["green"], green)
    assert_even(served["any"], blue + green)


def test_picks_stay_in_the_zone_while_it_has_an_instance(zk, make_agent):
    near = zk.put_instance("orders", metadata={"zone": "EU-1a"})
    far = zk.put_instances("orders", 2, metadata={"zone": "eu-1b"})
    agent = make_agent(zone="eu-1a", prefer_zone=True)
    assert picks(agent, "orders", 3) == [near] * 3
    assert agent.ids("orders") == agent.ids("orders", "zone=local") == [near]
    assert agent.ids("orders", "zone=eu-1b") == agent.ids("orders", f"exclude={near}") == far
    assert_even(picks(agent, "orders?zone=any", 6), [near, *far])
    assert {picks(agent, f"orders?key={key}", 1)[0] for key in range(60)} == {near, *far}

    zk.put_instance("orders", near, metadata={"zone": "EU-1a"}, status="OUT_OF_SERVICE")
    wait_for_value(lambda: agent.ids("orders"), far)


def test_a_key_finds_the_same_instance_on_every_host(zk, make_agent):
    ids = zk.put_instances("orders", 5)
    agents = make_agent(), make_agent(zone="far", prefer_zone=True)

    def owners(agent, query=""):
        return [picks(agent, f"orders?key=user-{key}{query}", 1)[0] for key in range(40)]

    before = owners(agents[0])
    assert owners(agents[1]) == before
    on_retry = owners(agents[0], f"&exclude={before[0]}")
    zk.delete_instance("orders", before[0])
    wait_until(lambda: len(agents[1].ids("orders")) == len(ids) - 1)
    after = owners(agents[1])
    assert after == on_retry
    assert all(old == new for old, new in zip(before, after) if old != before[0])


def test_a_reported_instance_is_avoided_until_it_answers(zk, make_agent, make_backend):
    backends = make_backend(), make_backend()
    for id, backend in zip("ab", backends):
        zk.put_instance("orders", id, port=backend.port)
    agent = make_agent()
    index = agent.get("/v1/services/orders").json["index"]
    backends[0].stop()

    with agent.send("GET", f"/v1/services/orders?index={index}") as poll:
        reported = time.monotonic()
        assert picks(agent, f"orders?failed={backends[0].address}", 1) == ["b"]
        assert [instance["id"] for instance in poll.reply().json["instances"]] == ["b"]
        print(f"avoided after {1000 * (time.monotonic() - reported):.1f} ms")
    assert picks(agent, "orders", 4) == ["b"] * 4
    assert agent.get("/v1/status").json["catalog"]["avoided"] == 1

    backends[0].start()
    wait_for_value(lambda: agent.ids("orders"), ["a", "b"])


def test_a_service_is_never_avoided_whole(zk, make_agent):
    for id in "ab":
        zk.put_instance("orders", id, port=free_port())
    agent = make_agent()
    agent.get("/v1/services/orders?failed=a&failed=b").expect(200)
    wait_for_value(lambda: agent.get("/v1/status").json["catalog"]["avoided"], 2)
    assert_even(picks(agent, "orders", 4), "ab")

    zk.delete_instance("orders", "a")
    wait_for_value(lambda: agent.get("/v1/status").json["catalog"]["avoided"], 1)


def test_false_reports_do_no_harm(zk, make_agent, make_backend):
    alive, unrelated = make_backend(), make_backend()
    zk.put_instance("orders", "a", port=alive.port)
    zk.put_instance("orders", "b")
    zk.put_instance("other", port=unrelated.port)
    agent = make_agent()

    start = time.monotonic()
    for _ in range(200):
        agent.get(f"/v1/pick/orders?failed=a&failed={unrelated.address}").expect(200)
    wait_until(lambda: alive.connections > 0)
    assert_stays(lambda: agent.ids("orders") == ["a", "b"], 0.5)
    assert alive.connections <= 1 + 4 * (time.monotonic() - start)
    assert unrelated.connections == 0
