"""Registering through Consul's API."""

from signal import SIGKILL

from harness import web
from harness.consul import park
from harness.waiting import wait_for_value, wait_until


def test_a_registration_is_an_ordinary_local_service(zk, api, make_api):
    api.register(
        ID="web-1", Name="web", Port=81, Tags=["blue", "v=1=2"], Meta={"team": ""},
        Weights={"Passing": 5, "Warning": 1}, Check=None, Connect={}, enable_tag_override=True,
    ).expect()
    (node,) = zk.instances("web").values()
    expected = {"blue": "", "v": "1=2", "team": "", "weight": "5"}
    assert node["port"] == 81 and node["payload"]["metadata"].items() >= expected.items()
    assert api.agent.get("/v1/local/web-1").json["checks"] == []
    assert api.ids("web") == make_api().ids("web") == ["web-1"]

    api.agent.restart(SIGKILL)
    service = api.read("agent/service/web-1")
    assert api.read("agent/services") == {"web-1": service}
    assert {"blue", "v=1=2", "team"} <= set(service["Tags"]) and "consul_id" not in service["Meta"]
    assert api.read("agent/services?filter=Port==82") == {}

    api.put("agent/service/deregister/web-1").expect()
    wait_for_value(lambda: zk.ids("web"), [])
    api.put("agent/service/deregister/web-1").expect(404)


def test_a_ttl_check_passes_warns_and_fails(api):
    api.register(name="web", port=81, check={"ttl": "1m"}).expect()
    assert api.ids("web") == []
    for path, body, ids in [
        ("pass", None, ["web"]),
        ("fail", None, []),
        ("warn", None, ["web"]),
        ("update", {"Status": "critical", "Output": "x"}, []),
        ("update", {"status": "passing"}, ["web"]),
    ]:
        api.put(f"agent/check/{path}/service:web?note=x", body).expect()
        assert api.ids("web") == ids, path
        status = api.read("agent/checks")["service:web"]["Status"]
        assert status == ("passing" if ids else "critical")
    api.put("agent/check/update/service:web", {"Status": "fine"}).expect(400)
    api.put("agent/check/pass/service:other").expect(404)


def test_a_check_keeps_its_chosen_id_and_first_status(api, backend):
    checks = [
        {"TCP": backend.address, "Interval": "1s"},
        {"CheckID": "my beat", "TTL": "1m", "Status": "passing"},
    ]
    api.register(Name="web", Port=81, Checks=checks).expect()
    wait_for_value(lambda: api.ids("web"), ["web"])
    api.agent.restart()
    assert list(api.read("agent/checks")) == ["service:web:1", "my beat"]
    api.put("agent/check/fail/service:web:1").expect(404)
    api.put("agent/check/fail/my%20beat").expect()
    assert api.ids("web") == []


def test_probes_run_as_consul_describes_them(api, backend):
    check = {
        "HTTP": f"{backend.url}/health", "Interval": "50ms", "Header": {"X-Key": ["a"]},
        "Method": "GET", "TLSSkipVerify": True, "DeregisterCriticalServiceAfter": "500ms",
    }
    api.register(Name="web", Port=backend.port, Check=check).expect()
    wait_for_value(lambda: api.ids("web"), ["web"])
    assert backend.requests[0].path == "/health" and backend.requests[0].headers["X-Key"] == "a"
    backend.status = 500
    wait_until(lambda: api.read("agent/services") == {})

    check = {"GRPC": f"{backend.address}/a.B", "Interval": "1s", "FailuresBeforeCritical": 4}
    api.register(Name="rpc", Port=81, Check=check).expect()
    (ours,) = api.agent.get("/v1/local/rpc", unix=True).json["checks"]
    assert (ours["kind"], ours["rise"], ours["fall"]) == ("grpc", 1, 4)
    assert backend.address in ours["target"]


def test_maintenance_is_a_drain(api):
    api.register(Name="web", Port=81).expect()
    api.put("agent/service/maintenance/web").expect(400)
    api.put("agent/service/maintenance/web?enable=true&reason=disk").expect()
    assert api.ids("web") == [] and api.agent.get("/v1/local/web").json["state"] == "drained"
    assert api.read("agent/checks")["_service_maintenance:web"]["Notes"] == "disk"
    api.put("agent/service/maintenance/web?enable=false").expect()
    assert api.ids("web") == ["web"]

    api.put("agent/maintenance?enable=true&reason=kernel").expect()
    api.register(Name="mail", Port=82).expect()
    assert api.ids("web") == api.ids("mail") == []
    assert [check["Notes"] for check in api.read("agent/checks").values()] == ["kernel"]
    api.put("agent/maintenance?enable=false").expect()
    wait_for_value(lambda: api.ids("web") + api.ids("mail"), ["web", "mail"])


def test_what_cannot_be_honoured_is_refused_by_name(api):
    url = "https://127.0.0.1:1/"
    for fields, named in [
        ({"Check": {"Args": ["true"], "Interval": "1s"}}, "script checks"),
        ({"Checks": [{"ScriptArgs": ["true"]}]}, "script checks"),
        ({"Check": {"HTTP": url, "Method": "POST"}}, "Method"),
        ({"Check": {"HTTP": url, "TLSSkipVerify": True}}, "TLSSkipVerify"),
        ({"Check": {"HTTP": url, "Header": {"A": "b"}}}, "Header"),
        ({"Check": {"HTTP": url, "Header": {"A": [5]}}}, "Header"),
        ({"Check": {"TTL": "1m", "Status": "failing"}}, "Status"),
        ({"Weights": 5}, "Weights"),
        ({"Namespace": "shop"}, "Namespace"),
        ({"Check": {"UDP": "127.0.0.1:1"}}, "UDP"),
        ({"Check": {"GRPC": 5}}, "GRPC"),
        ({"Checks": [{"TTL": "1s"}, {"TTL": "2s"}]}, "TTL"),
        ({"Checks": ["x"]}, "Checks"),
        ({"Kind": "connect-proxy"}, "Kind"),
        ({"Connect": {"Native": True}}, "Connect"),
        ({"Connect": {"SidecarService": {}}}, "Connect"),
        ({"Tags": ["v=1", "v=2"]}, "Tags"),
        ({"Tags": "a"}, "Tags"),
        ({"Meta": {"a": 1}}, "Meta"),
        ({"Meta": [""]}, "Meta"),
        ({"Port": 0}, "port"),
        ({"ID": "a b"}, "key"),
    ]:
        assert named in api.register(**{"Name": "web", "Port": 81, **fields}).expect(400).text
    api.put("agent/service/register", ["x"]).expect(400)
    assert api.read("agent/services") == {}


def test_a_field_that_changes_nothing_is_ignored(api):
    check = {"TTL": "1m", "ServiceID": "web"}
    api.register(Name="web", Port=81, Namespace="default", Check=check).expect(200)
    assert list(api.read("agent/services")) == ["web"]


def test_the_access_rules_are_those_of_our_own_api(api, make_api):
    def register(port, query="", **options):
        body = {"Name": "web", "Port": 81}
        return web.request(port, "PUT", f"/v1/agent/service/register{query}", json=body, **options)

    advice = register(api.port).expect(403).text
    assert "api.token_file" in advice and "socket" not in advice  # Consul's routes are not there.
    register(api.port, headers={"X-Consul-Token": "wrong"}).expect(403)
    assert api.read("agent/services") == {}
    register(api.port, token=api.token).expect()
    register(api.port, f"?token={api.token}").expect()
    for path in ("check/pass/x", "service/deregister/web", "service/maintenance/web?enable=true"):
        web.request(api.port, "PUT", f"/v1/agent/{path}").expect(403)
    foreign = {"Origin": "https://example.test"}
    web.request(api.port, "GET", "/v1/catalog/services", headers=foreign).expect(403)

    reader = make_api(read_only=True)
    assert "read" in reader.register(Name="web", Port=81).expect(403).text


def test_a_service_that_is_out_of_the_registry_is_critical_on_its_own_agent(zk, api):
    def statuses(checks):
        return [(check["ServiceID"], check["Status"]) for check in checks]

    paths = ["health/checks/web", "health/state/any"]
    service = {"ID": "web-1", "Name": "web", "Port": 81, "Tags": ["blue"], "Check": {"TTL": "1m"}}
    for path, body, status in [
        ("service/register", service, "critical"),
        ("check/pass/service:web-1", None, "passing"),
        ("check/fail/service:web-1", None, "critical"),
        ("check/pass/service:web-1", None, "passing"),
        ("service/maintenance/web-1?enable=true", None, "critical"),
        ("service/deregister/web-1", None, None),
    ]:
        calls = [park(api, watched)[0] for watched in paths]
        api.put(f"agent/{path}", body).expect()
        expected = [("web-1", status)] if status else []
        assert [statuses(api.read(watched)) for watched in paths] == [expected] * 2, path
        assert [statuses(call.reply().json) for call in calls] == [expected] * 2, path
        assert api.ids("web", "tag=blue") == [id for id, _ in expected]
        assert api.ids("web", "tag=green") == []
        assert list(api.read("catalog/services")) == (["web"] if status else [])
        if status == "critical":
            assert api.ids("web") == zk.ids("web") == []


def test_a_critical_service_outlasts_a_restart_and_follows_a_new_name(api):
    api.register(ID="one", Name="web", Port=81, Check={"TTL": "1m"}).expect()
    api.agent.restart()
    wait_for_value(lambda: api.ids("web", ""), ["one"])
    old, new = (park(api, f"catalog/service/{name}")[0] for name in ("web", "mail"))
    api.register(ID="one", Name="mail", Port=81, Check={"TTL": "1m"}).expect()
    assert old.reply().json == [] and new.reply().json[0]["ServiceID"] == "one"
