"""The catalog and health routes of Consul's API, and its blocking queries."""

import time
from urllib.parse import quote

import pytest

from harness import Op, web
from harness.consul import index_of, park
from harness.ports import free_port
from harness.waiting import assert_stays, wait_for_value, wait_until


def fill(zk):
    zk.put_instance("orders", "a", port=81, metadata={"v": 1, "zone": "east", "blue": ""})
    zk.put_instance("orders", "b", port=82, address="127.0.0.2", metadata={"v": 2, "weight": 3})
    zk.put_instance("orders", "c", port=83, metadata={"v": 2}, status="DOWN")
    zk.put_instance("team/mail", "m", port=84, metadata={"a.b": 'say "x"'})


def test_the_registry_reads_as_a_catalog(zk, make_api):
    fill(zk)
    zk.put("/services/empty", b"")
    api = make_api(consul={"datacenter": "paris"})
    up = "instance_status=UP"

    entry = api.read("health/service/orders?stale&cached&dc=paris&near=_agent")[0]
    assert entry["Node"].items() >= {"Node": "127.0.0.1", "Datacenter": "paris"}.items()
    assert sorted(entry["Service"]["Tags"]) == ["blue", up, "v=1", "zone=east"]
    assert entry["Service"]["Meta"]["blue"] == "" and entry["Service"]["Port"] == 81
    assert api.ids("orders", "") == api.ids("orders", "passing=false") == ["a", "b", "c"]
    assert api.ids("orders") == api.ids("orders", "passing=1") == ["a", "b"]
    assert api.ids("orders", "tag=v=2") == ["b", "c"]
    assert api.ids("orders", "tag=v=1&tag=blue") == ["a"]
    assert api.ids("orders", "node-meta=zone:east") == ["a"]
    assert api.ids("orders", "tag=v") == api.ids("orders", "node-meta=rack:1") == []
    assert api.ids("orders", "tag=&index=&wait=") == ["a", "b", "c"]
    assert api.ids("orders", "tag=&tag=unknown") == []
    assert api.ids("unknown") == [] and api.ids("team/mail") == ["m"]

    services = api.read("catalog/services")
    assert list(services) == ["orders", "team/mail"]
    assert services["team/mail"] == ['a.b=say "x"', up]
    assert api.read("catalog/service/orders")[1]["ServiceWeights"]["Passing"] == 3
    assert [node["Node"] for node in api.read("catalog/nodes")] == ["127.0.0.1", "127.0.0.2"]
    assert list(api.read("catalog/node/127.0.0.1")["Services"]) == ["a", "c", "m"]
    assert api.read("catalog/node/elsewhere") is None
    assert api.read("catalog/datacenters") == ["paris"]
    for path, ids in {
        "state/critical": ["c"],
        "state/any": ["a", "b", "c", "m"],
        "state/warning": [],
        "checks/orders": ["a", "b", "c"],
        "node/127.0.0.2": ["b"],
    }.items():
        assert [check["ServiceID"] for check in api.read(f"health/{path}")] == ids
    assert api.read("agent/self")["Config"]["Datacenter"] == "paris"
    assert api.read("status/peers") == [api.read("status/leader")] == [zk.hosts]
    counted = 'zkside_consul_requests_total{method="GET",route="/v1/catalog/nodes",code="2xx"}'
    assert api.agent.metrics()[counted] == 1


def test_filters(zk, make_api):
    fill(zk)
    api = make_api()
    for text, ids in {
        "": "abc",
        "Service.Meta.v == 2": "bc",
        'Service.Meta["v"]!="2"': "a",
        '"blue" in Service.Tags or Service.Port == 83': "ac",
        "Service.Tags not contains `v=1` and not (Checks.Status == critical)": "b",
        "zone in Service.Meta": "a",
        "Service.Meta.zone is empty": "bc",
        "Node.Meta is not empty": "a",
        "Service.Meta.blue is empty and Service.Meta.zone contains as": "a",
        "Service.Meta.zone == eas or zon in Service.Meta or v in Service.Tags": "",
        "Service.EnableTagOverride == false and Service.Weights.Passing == 3.0": "b",
        'Service.Kind == "" and Service.Port != 8': "abc",
    }.items():
        assert api.ids("orders", f"filter={quote(text)}") == list(ids), text
    text = quote(r'ServiceMeta["a.b"] == "say \"x\""')
    assert list(api.read(f"catalog/services?filter={text}")) == ["team/mail"]
    # What looks like JSON inside a text is not taken for the document's own.
    zk.put_instance("odd", "o", port=85, metadata={"k": '\\","Port":1}]\n\\', "é": "é"})
    for text, ids in {
        "Service.Port == 85 and Service.Meta.é == é": ["o"],
        r'Service.Meta.k contains "]\n" and Service.Meta["\u00e9"] == "\u00e9"': ["o"],
        "Service.Meta.k contains n or Port in Service.Meta": [],
    }.items():
        wait_for_value(lambda: api.ids("odd", f"filter={quote(text)}"), ids)

    for text, named in {
        "Service.Prot == 1": "Service.Prot",
        "Service.ID matches a": "matches",
        "Service.Tags == a": "Service.Tags",
        "(Service.ID == a": "the end",
        "Service.ID == a b": "got b",
        'Service.ID == "a': "got a",
        "(" * 300: "at most 200",
    }.items():
        assert named in api.get(f"health/service/unknown?filter={quote(text)}").expect(400).text


def test_an_instance_that_gets_no_traffic_is_critical(zk, make_api, backend):
    dead = free_port()
    zk.put_instance("orders", "good", port=backend.port)
    zk.put_instance("orders", "dead", port=dead)
    zk.put_instance("orders", "disabled")
    zk.put_instance("orders", "weightless", metadata={"weight": 0})
    api = make_api()
    checks, _ = park(api, "health/state/critical")
    assert api.agent.cli("disable", "orders", "disabled").returncode == 0
    assert [check["ServiceID"] for check in checks.reply().json] == ["disabled", "weightless"]

    service, _ = park(api, "health/service/orders?passing")
    api.agent.get("/v1/pick/orders?failed=dead").expect()
    assert [entry["Service"]["ID"] for entry in service.reply().json] == ["good"]
    assert len(api.ids("orders", "")) == 4


def test_a_change_wakes_those_that_it_concerns_and_no_others(zk, make_api):
    fill(zk)
    api = make_api()
    concerned = ["health/service/orders", "catalog/service/orders?tag=v=2", "health/state/any"]
    others = ["health/service/orders?tag=v=1", "health/service/new", "catalog/services"]
    woken = [park(api, path) for path in concerned]
    left = [park(api, path)[0] for path in others]

    zk.put_instance("orders", "d", metadata={"v": 2})
    for call, index in woken:
        reply = call.reply()
        assert index_of(reply) > index > 0 and '"d"' in reply.text
    assert_stays(lambda: not any(call.answered for call in left), 0.3)

    zk.put_instance("new", "n")
    assert "new" in left[2].reply().json and len(left[1].reply().json) == 1
    left[0].close()


def test_no_change_is_missed_between_queries_or_across_a_restart(zk, api):
    path = "health/service/orders"
    first = index_of(api.get(path))
    assert index_of(api.get(f"{path}?index={first}&wait=50ms")) == first
    zk.put_instance("orders", "a")
    wait_for_value(lambda: api.agent.ids("orders"), ["a"])
    second = index_of(api.get(f"{path}?index={first}&wait=1h"))
    assert second > first

    api.agent.stop()
    zk.put_instance("orders", "b")
    api.agent.start()
    wait_for_value(lambda: api.agent.ids("orders"), ["a", "b"])
    for index in (0, second, 2**63):
        reply = api.get(f"{path}?index={index}")
        assert index_of(reply) > second and len(reply.json) == 2


def rendered_for(api, path):
    """How many instances the agent goes through to answer this."""
    counter = "zkside_consul_rendered_instances_total"
    before = api.agent.metrics()[counter]
    web.request(api.port, "HEAD", f"/v1/{path}").expect()
    return api.agent.metrics()[counter] - before


def test_an_answer_is_rendered_once_and_keeps_its_index_when_its_body_is_dropped(zk, make_api):
    zk.put_instances("orders", 1000, metadata={"notes": "x" * 500})
    api = make_api()
    path = "health/service/orders"
    first = api.get(path)
    assert rendered_for(api, path) == 0
    # Twenty bodies of 2 MB are more than is kept.
    for count in range(20):
        assert rendered_for(api, f"{path}?filter=Service.Port!={count}") == 1000
    assert rendered_for(api, path) == 1000
    again = api.get(path)
    assert (index_of(again), again.body) == (index_of(first), first.body)


def test_a_change_renders_only_its_own_service_again(zk, make_api):
    for number in range(5):
        zk.put_instances(f"service-{number}", 1000)
    zk.put_instance("busy", "b")
    api = make_api()
    assert rendered_for(api, "health/state/any") == 5001
    for port in range(81, 89):
        zk.put_instance("busy", "b", port=port)
        wait_for_value(lambda: api.agent.get("/v1/pick/busy").json["port"], port)
        assert rendered_for(api, "health/state/any") == 1
    # Only a service's own routes read `tag`, but each value makes it another query.
    for name in ("a-first", "service-2", "z-last", "zz-last"):
        zk.put_instance(name, "new")
        wait_until(lambda: "new" in api.ids(name))
        assert api.get("health/state/any").body == api.get(f"health/state/any?tag={name}").body


@pytest.mark.large
def test_a_large_registry_is_followed_at_a_bounded_cost(zk, make_api):
    for number in range(20):
        zk.put_instances(f"service-{number}", 1000)
    api = make_api()
    assert "limit is 10000" in api.get("catalog/nodes?filter=Node==a").expect(400).text
    assert len(api.ids("service-0", "filter=Service.Port!=1")) == 1000

    # Each change has this rendered from every instance, and none changes its answer.
    call, _ = park(api, "catalog/nodes")
    began, before = time.monotonic(), api.agent.process.cpu_seconds()
    while time.monotonic() < began + 3:
        zk.put_instance("service-0", "busy")
        time.sleep(0.005)
    share = (api.agent.process.cpu_seconds() - before) / (time.monotonic() - began)
    assert share < 0.35 and not call.answered
    zk.put_instance("new", address="127.0.0.9")
    assert "127.0.0.9" in call.reply().text


def test_an_outage_shows_in_the_headers(zk, network, make_api):
    fill(zk)
    api = make_api(network)
    headers = api.get("catalog/services").headers
    assert (headers["X-Consul-KnownLeader"], headers["X-Consul-LastContact"]) == ("true", "0")
    network.cut()
    wait_for_value(lambda: api.read("status/leader"), "")
    for path in ("catalog/services", "health/service/orders"):
        reply = api.get(path).expect()
        assert reply.json and reply.headers["X-Consul-KnownLeader"] == "false"
        assert int(reply.headers["X-Consul-LastContact"]) > 0


def test_what_is_not_loaded_is_an_error(zk, network, make_api):
    fill(zk)
    network.cut()
    api = make_api(network, ready=False)
    for path in ("catalog/services", "catalog/nodes", "health/state/any", "health/service/orders"):
        api.get(path).expect(503)
    network.heal()
    wait_until(lambda: api.get("catalog/services").status == 200)

    on_demand = make_api(catalog={"watch": "on-demand"})
    assert on_demand.ids("orders") == ["a", "b"]
    assert "on demand" in on_demand.get("catalog/services").expect(400).text


def test_the_registry_is_not_empty_while_the_rules_load(zk, network, make_api):
    zk.put_instance("orders")
    # So many that the registry has loaded by the time that the last one is read.
    for number in range(900):
        zk.put(f"/zkside/services/rule-{number:03}", b"")
    held = network.hold_replies(Op.GET_DATA, zk.client.get_children("/zkside/services")[-1])
    api = make_api(network, ready=False)
    assert held.wait(20)
    reply = api.get("catalog/services")
    assert reply.status == 503 or list(reply.json) == ["orders"]
    network.heal()
    wait_until(lambda: "orders" in api.get("catalog/services").text)


def test_what_is_left_out_says_so(api):
    for method, path, advice in [
        ("GET", "kv/a/b", "zkside config"),
        ("DELETE", "kv/a", "zkside config"),
        ("PUT", "session/create", "zkside lock"),
        ("GET", "health/connect/orders", "proxy"),
        ("GET", "acl/tokens", "api.token_file"),
        ("PUT", "catalog/register", "/v1/agent/service/register"),
        ("GET", "snapshot", "docs/consul.md"),
    ]:
        assert advice in web.request(api.port, method, f"/v1/{path}").expect(501).text
    for query in ("dc=dc2", "peer=x", "ns=x", "index=x", "wait=x", "passing=x"):
        assert api.get(f"health/service/a?{query}").expect(400).text.startswith(query[:-2][:2])
    assert api.read("coordinate/nodes") == []


@pytest.mark.parametrize(
    "listen, message", [("0.0.0.0", "needs a token"), ("127.0.0.1:7181", "another listener")]
)
def test_a_listener_that_is_unsafe_or_taken_is_refused(zkside, listen, message):
    file = zkside.folder / "zkside.yaml"
    file.write_text(f"zookeeper.connect: 127.0.0.1:1\nconsul.listen: {listen}\n")
    result = zkside.run("validate", file)
    assert result.returncode != 0 and "consul.listen" in result.stderr and message in result.stderr
