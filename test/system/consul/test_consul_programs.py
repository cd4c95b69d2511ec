"""Consul's API beside a real Consul agent, and under the real programs that use it."""

import json
import re
import shlex
import threading
from urllib.parse import quote

import pytest
import yaml

from harness import web
from harness.cache import REPOSITORY
from harness.consul import ConsulApi, start_consul
from harness.ports import free_port, is_listening
from harness.programs import go_client, program, py_consul
from harness.waiting import wait_for_value, wait_until

pytestmark = pytest.mark.consul


@pytest.fixture
def folder(owner):
    path = owner.path("work")
    path.mkdir()
    return path


@pytest.fixture
def real(owner, folder):
    process, port = start_consul(folder)
    owner.own(process)
    return ConsulApi(port)


@pytest.fixture
def launch(spawn, folder):
    """Starts a program with none of the user's variables, such as those of a proxy."""

    def start(api, *command, **variables):
        env = {
            "PATH": f"{program('consul').parent}:{program('consul-template').parent}:/usr/bin:/bin",
            "HOME": str(folder),
            "CONSUL_HTTP_ADDR": api.address,
            "CONSUL_HTTP_TOKEN": api.token,
            "CHECKPOINT_DISABLE": "1",
        }
        return spawn(command, env=env | variables, cwd=folder)

    return start


@pytest.fixture
def run(launch):
    def to_its_end(api, *command, code=0):
        process = launch(api, *command)
        assert process.wait() == code, process
        return process.stdout + process.stderr

    return to_its_end


def recipe(heading, api, port=0):
    """The code blocks under a heading of docs/consul.md, on this test's ports."""
    page = (REPOSITORY / "docs/consul.md").read_text()
    section = re.split(r"\n##+ ", page.split(f"\n### {heading}\n")[1])[0]
    section = section.replace("127.0.0.1:8500", api.address).replace(":8080", f":{port}")
    return re.findall(r"^```\w+\n(.*?)^```$", section, re.MULTILINE | re.DOTALL)


def comparable(value, left_out=()):
    """Without the indexes and the order of lists. Consul has null for some empty objects."""
    if isinstance(value, list):
        items = [comparable(item, left_out) for item in value]
        return sorted(items, key=lambda item: json.dumps(item, sort_keys=True))
    if not isinstance(value, dict):
        return value
    return {
        name: 0 if name.endswith("Index") else comparable(item, left_out) or None
        for name, item in value.items()
        if name not in left_out
    }


def test_the_catalog_reads_as_consuls_field_by_field(zk, make_api, real):
    instances = [
        ("orders", "a", "127.0.0.2", 81, {"v": "1", "zone": "east", "blue": ""}, "UP"),
        ("orders", "b", "127.0.0.3", 82, {"v": "2", "weight": "3"}, "UP"),
        ("orders", "c", "127.0.0.3", 83, {"v": "2"}, "DOWN"),
        ("mail", "m", "127.0.0.2", 84, {"zone": "east", "note": 'é "<'}, "UP"),
    ]
    for name, id, address, port, metadata, status in instances:
        zk.put_instance(name, id, address=address, port=port, metadata=metadata, status=status)
    api = make_api()
    node_ids = {node["Node"]: node["ID"] for node in api.read("catalog/nodes")}
    for name, id, address, port, metadata, status in instances:
        meta = metadata | {"instance_status": status}
        service = {
            "ID": id, "Service": name, "Address": address, "Port": port, "Meta": meta,
            "Tags": [f"{key}={value}" if value else key for key, value in meta.items()],
            "Weights": {"Passing": int(meta.get("weight", 1)), "Warning": 1},
        }
        traffic = "traffic" if status == "UP" else "no traffic; `zkside explain` says why"
        check = {
            "CheckID": f"service:{id}", "Name": f"Service '{name}' check", "ServiceID": id,
            "Status": "passing" if status == "UP" else "critical",
            "Output": f"port {port} gets {traffic}",
        }
        node = {"ID": node_ids[address], "Node": address, "Address": address}
        node["NodeMeta"] = {"zone": meta["zone"]} if "zone" in meta else {}
        real.put("catalog/register", {**node, "Service": service, "Check": check}).expect()

    filters = [
        "Service.Meta.v == 2",
        'Service.Meta["v"] != "2"',
        '"blue" in Service.Tags or Service.Port == 83',
        'Service.Tags not contains "v=1" and not (Checks.Status == critical)',
        "Service.Port == 81 or Service.Port == 82 and Service.ID == c",
        "zone in Service.Meta",
        "Service.Meta.zone == east",
        "Service.Meta.zone != east",
        "Node.Meta is empty",
        'Service.Kind == ""',
        '"0.2" in Node.Address',
    ]
    for path in [
        "health/service/orders",
        "health/service/orders?passing&stale",
        "health/service/orders?tag=v=2&consistent",
        "health/service/orders?tag=v=1&tag=blue&cached",
        "health/service/orders?node-meta=zone:east&dc=dc1",
        "health/service/unknown",
        *(f"health/service/orders?filter={quote(text)}" for text in filters),
        "health/checks/orders",
        "health/node/127.0.0.2",
        "health/state/critical",
        "health/state/warning",
        "health/state/any?node-meta=zone:east",
        "catalog/service/mail",
        "catalog/service/orders?tag=v=2",
        "catalog/service/orders?filter=ServicePort==82",
        "catalog/node/127.0.0.3",
        "catalog/node/unknown",
        # Consul's own node and service have no zone.
        "catalog/nodes?node-meta=zone:east",
        "catalog/services?node-meta=zone:east",
        "catalog/datacenters",
    ]:
        ours, theirs = api.get(path).expect(), real.get(path).expect()
        assert comparable(ours.json) == comparable(theirs.json), path
        for name in ("Content-Type", "X-Consul-KnownLeader", "X-Consul-LastContact"):
            assert ours.headers[name] == theirs.headers[name], path
        assert ("X-Consul-Index" in ours.headers) == ("X-Consul-Index" in theirs.headers), path


def test_writes_have_the_effect_that_they_have_on_consul(api, real):
    service = {"ID": "web-1", "Name": "web", "Address": "127.0.0.1", "Port": 81}
    service |= {"Tags": ["v=1"], "Meta": {"v": "1"}, "Check": {"TTL": "1m"}}
    # One document serves the agent's routes and the catalog's, so it has the fields of both. The
    # metadata has Spring's instance_status too.
    left_out = ["Output", "TaggedAddresses", "CreateIndex", "ModifyIndex", "Proxy", "Connect"]

    def state(side):
        text = json.dumps([side.read("agent/services"), side.read("agent/checks")])
        text = re.sub(r'"instance_status(=UP"|": "UP"), ', "", text)
        return comparable(json.loads(text), left_out), side.ids("web")

    for path, body in [
        ("service/register", service),
        ("check/pass/service:web-1", None),
        ("service/register", service),
        ("check/fail/service:web-1", None),
        ("service/register", service),
        ("check/update/service:web-1", {"Status": "passing"}),
        ("service/maintenance/web-1?enable=true&reason=disk", None),
        ("service/maintenance/web-1?enable=false", None),
        ("maintenance?enable=true&reason=disk", None),
        ("maintenance?enable=false", None),
        ("service/deregister/web-1", None),
    ]:
        ours, theirs = api.put(f"agent/{path}", body), real.put(f"agent/{path}", body)
        assert (ours.status, ours.body) == (theirs.status, theirs.body) == (200, b""), path
        if path.endswith("enable=false"):  # Unlike Consul, zkside wants a new heartbeat.
            assert api.ids("web") == []
            api.put("agent/check/pass/service:web-1").expect()
        wait_for_value(lambda: state(api), state(real))


def test_the_go_client_sees_the_same_as_with_consul(api, real, run):
    seen = run(api, go_client())
    assert seen == run(real, go_client())
    assert "web-1 127.0.0.1 81 3\n" in seen


def test_py_consul(zk, api, backend, monkeypatch):
    monkeypatch.syspath_prepend(py_consul())
    monkeypatch.setenv("no_proxy", "*")
    import consul

    client = consul.Consul("127.0.0.1", api.port, token=api.token)
    index, entries = client.health.service("web", passing=True)
    assert entries == []
    for id, check in {
        "http": consul.Check.http(backend.url, "1s", timeout="1s", deregister="1m"),
        "tcp": consul.Check.tcp(backend.host, backend.port, "1s"),
        "ttl": consul.Check.ttl("1m"),
    }.items():
        assert client.agent.service.register("web", id, port=free_port(), tags=[id], check=check)
    assert client.agent.check.ttl_pass("service:ttl")
    while len(entries) < 3:
        index, entries = client.health.service("web", passing=True, index=index, wait="10s")
    assert len(zk.ids("web")) == 3
    assert client.catalog.service("web", tag="tcp")[1][0]["ServiceID"] == "tcp"
    assert client.agent.service.maintenance("tcp", True, "disk")
    assert client.agent.service.deregister("http")
    assert api.ids("web") == ["ttl"]
    with pytest.raises(consul.ConsulException, match="zkside config"):
        client.kv.get("a")


def test_the_consul_command(zk, api, run, folder):
    zk.put_instance("orders", "a", metadata={"v": 1})
    service = {"name": "web", "port": 81, "tags": ["blue"], "check": {"ttl": "1m"}}
    (folder / "web.json").write_text(json.dumps({"service": service}))
    run(api, "consul", "services", "register", "web.json")
    run(api, "consul", "services", "register", "-name=mail", "-port=82", "-meta=a=b")
    assert set(api.read("agent/services")) == {"mail", "web"}
    listed = run(api, "consul", "catalog", "services", "-tags")
    assert re.search(r"mail .*a=b.*\norders .*v=1", listed)
    assert "127.0.0.1" in run(api, "consul", "catalog", "nodes", "-service=orders")
    assert run(api, "consul", "catalog", "datacenters") == "dc1\n"
    assert re.search(r"127.0.0.1 .* alive", run(api, "consul", "members"))
    watched = run(api, "consul", "watch", "-type=service", "-service=orders")
    assert json.loads(watched)[0]["Service"]["ID"] == "a"
    for target in (["-service=mail"], []):
        run(api, "consul", "maint", "-enable", "-reason=new disk", *target)
        assert "new disk" in run(api, "consul", "maint") and api.ids("mail") == []
        run(api, "consul", "maint", "-disable", *target)
        wait_for_value(lambda: api.ids("mail"), ["mail"])
    run(api, "consul", "services", "deregister", "-id=mail")
    assert zk.ids("mail") == []
    assert "501" in run(api, "consul", "kv", "get", "a", code=1)


def fetch(port, name, path="/"):
    """The body of a 200, else None."""
    if not is_listening(port):
        return None
    reply = web.request(port, "GET", path, headers={"Host": f"{name}.localhost:{port}"})
    return reply.text if reply.status == 200 else None


def start_traefik(api, launch, folder):
    port = free_port()
    settings = yaml.safe_load(recipe("Traefik", api, port)[0])
    settings["global"] = {"checkNewVersion": False, "sendAnonymousUsage": False}
    (folder / "traefik.yaml").write_text(yaml.safe_dump(settings))
    launch(api, "traefik", "--configFile=traefik.yaml")
    return port


def test_traefik_routes_new_services_and_reads_labels(zk, api, launch, folder, make_backend):
    orders, moved, shop = (make_backend(body=body) for body in ("orders", "moved", "shop"))
    zk.put_instance("orders", "a", port=orders.port)
    zk.put_instance("orders", "down", port=shop.port, status="DOWN")
    port = start_traefik(api, launch, folder)
    wait_for_value(lambda: fetch(port, "orders"), "orders")
    assert {fetch(port, "orders") for _ in range(6)} == {"orders"}

    # Well within the 15 s after which Traefik would poll.
    labels = yaml.safe_load(recipe("Traefik", api)[1])["metadata"]
    zk.put_instance("shop", port=shop.port, metadata=labels)
    wait_for_value(lambda: fetch(port, "any", "/shop/cart"), "shop", timeout=8)
    zk.put_instance("orders", "a", port=moved.port)
    wait_for_value(lambda: fetch(port, "orders"), "moved", timeout=8)


def test_a_rolling_deploy_behind_traefik_fails_no_request(make_api, launch, folder, make_backend):
    api = make_api(hold="2s")

    def deploy(key):
        backend = make_backend(body=key)
        service = {"name": "orders", "port": backend.port}
        api.agent.put(f"/v1/local/{key}?wait=10s", json=service).expect()
        return backend

    old = {key: deploy(key) for key in ("old-1", "old-2")}
    port = start_traefik(api, launch, folder)
    wait_until(lambda: fetch(port, "orders"))
    answers, finished = [], threading.Event()

    def call():
        while not finished.wait(0.005):
            answers.append(fetch(port, "orders"))

    caller = threading.Thread(target=call)
    caller.start()
    try:
        for key, backend in old.items():
            deploy(key.replace("old", "new"))
            assert api.agent.cli("drain", key).returncode == 0
            backend.stop()
        wait_for_value(lambda: set(answers[-20:]), {"new-1", "new-2"})
        assert caller.is_alive()
    finally:
        finished.set()
        caller.join()
    assert set(answers) == {"old-1", "old-2", "new-1", "new-2"}


def test_consul_template_follows_a_service(zk, api, launch, folder):
    template, command = recipe("consul-template", api)
    (folder / "orders.tpl").write_text(template)
    launch(api, *shlex.split(command.replace("nginx -s reload", "cp orders.conf loaded")))
    loaded = folder / "loaded"

    def servers():
        return re.findall(r"server (.*);", loaded.read_text()) if loaded.exists() else None

    wait_for_value(servers, ["127.0.0.1:1 down"])
    zk.put_instance("orders", "a", port=81, metadata={"weight": 3})
    zk.put_instance("orders", "b", port=82)
    wait_for_value(servers, ["127.0.0.1:81 weight=3", "127.0.0.1:82 weight=1"])
    api.agent.stop()
    zk.put_instance("orders", "a", port=81, status="DOWN")
    api.agent.start()
    wait_for_value(servers, ["127.0.0.1:82 weight=1"])


def test_caddy_follows_the_registry(zk, api, launch, folder, make_backend):
    port, admin = free_port(), free_port()
    template, command = recipe("Caddy", api, port)
    (folder / "Caddyfile.tpl").write_text(template)
    zk.put_instance("orders", port=make_backend(body="orders").port)
    zk.put_instance("idle", status="DOWN")
    launch(api, "caddy", "run", CADDY_ADMIN=f"127.0.0.1:{admin}")
    wait_until(lambda: is_listening(admin))
    launch(api, *shlex.split(command), CADDY_ADMIN=f"127.0.0.1:{admin}")
    wait_for_value(lambda: fetch(port, "orders"), "orders")
    zk.put_instance("team/nested")
    zk.put_instance("mail", port=make_backend(body="mail").port)

    def mail():
        try:
            return fetch(port, "mail")
        except ConnectionError:  # Caddy closes idle connections when it reloads.
            return None

    wait_for_value(mail, "mail")


def test_prometheus_discovers_targets(zk, api, launch, folder, make_backend):
    port = free_port()
    job = {
        "job_name": "consul",
        "consul_sd_configs": [{"server": api.address, "refresh_interval": "1s"}],
        "relabel_configs": [{"action": "labelmap", "regex": "__meta_consul_(.*)"}],
    }
    (folder / "prometheus.yml").write_text(yaml.safe_dump({"scrape_configs": [job]}))
    backend = make_backend()
    zk.put_instance("orders", "a", port=backend.port, metadata={"v": 1})
    options = ["--config.file=prometheus.yml", "--storage.tsdb.path=data"]
    launch(api, "prometheus", *options, f"--web.listen-address=127.0.0.1:{port}")

    def targets():
        reply = is_listening(port) and web.request(port, "GET", "/api/v1/targets")
        found = reply.json["data"]["activeTargets"] if reply and reply.status == 200 else []
        return {target["labels"]["service"]: target["labels"] for target in found}

    labels = wait_until(targets, timeout=40)["orders"]
    expected = {"instance": backend.address, "service_metadata_v": "1", "health": "passing"}
    assert labels.items() >= {**expected, "dc": "dc1"}.items() and ",v=1," in labels["tags"]
    zk.put_instance("mail", port=make_backend().port)
    zk.delete_instance("orders", "a")
    wait_for_value(lambda: list(targets()), ["mail"], timeout=40)
