"""The text of docs/recipes.md, run with the real programs."""

import configparser
import contextlib
import csv
import json
import re
import shlex
import subprocess
import threading
import urllib.parse

import pytest

from harness.dns_client import DnsClient
from harness import assert_stays, free_port, wait_for_value, wait_until, web
from harness.cache import REPOSITORY
from harness.ports import is_listening

pytestmark = pytest.mark.large

EXAMPLES = REPOSITORY / "examples/prometheus"
NGINX = "/usr/sbin/nginx"


def recipe(heading, replacements):
    """The code blocks under a heading. Each text to be replaced must occur in one."""
    page = (REPOSITORY / "docs/recipes.md").read_text()
    section = page.split(f"\n## {heading}\n")[1].split("\n## ")[0]
    text = "\0".join(re.findall(r"^```\w+\n(.*?)^```$", section, re.MULTILINE | re.DOTALL))
    for old, new in replacements.items():
        assert old in text, f"the recipe no longer holds {old!r}"
        text = text.replace(old, str(new))
    return text.split("\0")


def run(*command, input=None):
    words = [str(word) for word in command]
    environment = {"PATH": "/usr/bin:/bin"}  # No proxy settings.
    done = subprocess.run(
        words, input=input, env=environment, capture_output=True, text=True, timeout=60
    )
    assert done.returncode == 0, done
    return done.stdout


def dig(port, *arguments):
    return run("dig", "-r", "@127.0.0.1", "-p", port, *arguments)


def register(agent, key, backend):
    service = {"name": "orders", "port": backend.port}
    agent.put(f"/v1/local/{key}?wait=10s", json=service).expect(200)


@contextlib.contextmanager
def load(port):
    """Calls the proxy from four threads. Gives the outcomes so far: bodies, or failures."""
    outcomes = []
    done = threading.Event()

    def call():
        while not done.wait(0.005):
            try:
                outcomes.append(web.request(port, "GET", "/hello").expect(200).text)
            except Exception as failure:
                outcomes.append(repr(failure))

    threads = [threading.Thread(target=call) for _ in range(4)]
    for thread in threads:
        thread.start()
    try:
        yield outcomes
    finally:
        done.set()
        for thread in threads:
            thread.join()


def assert_follows_a_scale_up_and_a_drain(agent, port, first, make_backend):
    wait_until(lambda: is_listening(port) and web.request(port, "GET", "/").status == 200)
    with load(port) as outcomes:
        wait_until(lambda: len(outcomes) > 50)
        register(agent, "second", make_backend(body="second"))
        wait_for_value(lambda: set(outcomes[-20:]), {"first", "second"})
        assert agent.cli("drain", "first", "--hold", "0").returncode == 0
        wait_for_value(lambda: set(outcomes[-100:]), {"second"})
        first.stop()
        so_far = len(outcomes)
        wait_until(lambda: len(outcomes) > so_far + 100)
    assert set(outcomes) == {"first", "second"}


def test_the_proxy_recipes_get_past_a_dead_instance(zk, make_agent, make_backend):
    zk.put_instance("orders", port=free_port())
    zk.put_instance("orders", port=(backend := make_backend(body="hello")).port)
    make_agent(proxy={"listen": (port := free_port())})
    shell, node = recipe("Through the proxy", {"7180": port})
    assert run("sh", "-ec", shell) == "hellohello\n"
    assert run("node", "--input-type=module", "-", input=node) == "hello\n"
    assert [request.path for request in backend.requests] == ["/hello"] * 3


def test_the_shell_recipe_calls_an_instance(zk, make_agent, make_backend):
    backend = make_backend(body="hello")
    zk.put_instance("orders", port=backend.port)
    (script,) = recipe("Shell", {"7181": make_agent().port})
    assert run("sh", "-c", script) == "hello"
    assert [request.path for request in backend.requests] == ["/hello"]


@pytest.mark.parametrize(
    "heading, interpreter",
    [("Python", ["/usr/bin/python3", "-"]), ("Node", ["node", "--input-type=module", "-"])],
)
def test_a_client_recipe_gets_past_dead_instances(
    zk, make_agent, make_backend, heading, interpreter
):
    zk.put_instance("orders", "a", port=free_port())
    zk.put_instance("orders", "b", port=make_backend(body="hello").port)
    zk.put_instance("orders", "c", port=free_port())
    agent = make_agent()
    (script,) = recipe(heading, {"7181": agent.port})
    assert [run(*interpreter, input=script) for _ in range(3)] == ["hello\n"] * 3
    wait_for_value(lambda: agent.ids("orders"), ["b"])


@pytest.mark.parametrize(
    "heading, interpreter, error",
    [
        ("Python", ["/usr/bin/python3", "-"], "Connection refused"),
        ("Node", ["node", "--input-type=module", "-"], "ECONNREFUSED"),
    ],
)
def test_a_client_recipe_reports_the_real_cause(zk, agent, heading, interpreter, error):
    (script,) = recipe(heading, {"7181": agent.port})

    def failure():
        options = {"env": {"PATH": "/usr/bin:/bin"}, "capture_output": True, "text": True}
        done = subprocess.run(interpreter, input=script, timeout=60, **options)
        assert done.returncode != 0
        return done.stderr

    assert '"orders" is not in the registry' in failure()
    zk.put_instance("orders", port=free_port())
    wait_until(lambda: agent.ids("orders"))
    report = failure()
    assert error in report and "503" not in report and "excluded" not in report


class Nginx:
    """The recipe's two commands, and its configuration inside a file that needs no privileges."""

    def __init__(self, folder):
        self.port = free_port()
        self.command = [NGINX, "-e", "stderr", "-p", str(folder), "-c", str(folder / "nginx.conf")]
        replacements = {
            ":8000": f":{self.port}",
            "/etc/nginx": folder,
            "-- nginx": f"-- {shlex.join(self.command)}",
        }
        once, site, keep = recipe("nginx", replacements)
        self.once, self.keep = shlex.split(once)[1:], shlex.split(keep)[1:]
        kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
        paths = "".join(f"{kind}_temp_path temp;" for kind in kinds)
        (folder / "nginx.conf").write_text(
            f"daemon off; pid nginx.pid; events {{}} http {{ access_log off; {paths}\n{site} }}"
        )


def test_nginx_follows_a_scale_up_and_a_drain(agent, make_backend, spawn, tmp_path):
    first = make_backend(body="first")
    register(agent, "first", first)
    nginx = Nginx(tmp_path)
    assert agent.cli(*nginx.once).returncode == 0
    server = spawn(nginx.command)
    watch = agent.spawn_cli(*nginx.keep)
    assert_follows_a_scale_up_and_a_drain(agent, nginx.port, first, make_backend)

    assert agent.cli("drain", "second", "--hold", "0").returncode == 0
    wait_for_value(lambda: web.request(nginx.port, "GET", "/").status, 502)
    assert watch.stop() == 0 and server.stop() == 0


@pytest.mark.parametrize("count", [0, 1, 500])
def test_nginx_accepts_the_file_whatever_the_registry_holds(zk, make_agent, tmp_path, count):
    zk.put_instances("orders", count)
    zk.put_instance("orders", address="unresolved.test")
    attack = "x; } server { listen 1; #"
    zk.put_instance("orders", address=attack)
    zk.put_instance("orders", attack, address="unresolved.test", metadata={"weight": attack})
    nginx = Nginx(tmp_path)
    assert make_agent().cli(*nginx.once).returncode == 0
    run(*nginx.command, "-t")
    lines = (tmp_path / "zkside/orders.conf").read_text().splitlines()[1:]
    assert len(lines) == max(count, 1)
    assert all(re.match(r"server [\d.:]+ (weight=1;$|down; #)", line) for line in lines)


class HAProxy:
    """The recipe, with a statistics page added."""

    def __init__(self, spawn, folder, dns_port, changes={}):
        self.port, self._statistics = free_port(), free_port()
        replacements = {":7153": f":{dns_port}", ":8000": f":{self.port}", **changes}
        (config,) = recipe("HAProxy", replacements)
        config += f"listen statistics\n bind 127.0.0.1:{self._statistics}\n stats uri /\n"
        (folder / "haproxy.cfg").write_text(config)
        self.process = spawn(["/usr/sbin/haproxy", "-db", "-n", 200, "-f", folder / "haproxy.cfg"])
        wait_until(lambda: is_listening(self._statistics))

    def servers(self):
        """The rows of the servers that it would send requests to."""
        rows = csv.DictReader(web.request(self._statistics, "GET", "/;csv").text.splitlines())
        return [row for row in rows if row["type"] == "2" and row["status"] == "no check"]

    def takedowns(self):
        return self.process.stderr.count("going DOWN")


def test_haproxy_follows_a_scale_up_and_a_drain(make_agent, make_backend, spawn, tmp_path):
    client = DnsClient()
    agent = make_agent(dns=client.settings)
    first = make_backend(body="first")
    register(agent, "first", first)
    port = HAProxy(spawn, tmp_path, client.port).port
    assert_follows_a_scale_up_and_a_drain(agent, port, first, make_backend)

    assert agent.cli("drain", "second", "--hold", "0").returncode == 0
    wait_for_value(lambda: web.request(port, "GET", "/").status, 503)
    assert agent.cli("undrain", "second").returncode == 0
    wait_for_value(lambda: web.request(port, "GET", "/").text, "second")


def test_haproxy_keeps_180_instances_also_through_an_agents_restart(
    zk, make_agent, spawn, tmp_path
):
    ids = zk.put_instances("orders", 180)
    client = DnsClient()
    agent = make_agent(dns=client.settings)
    haproxy = HAProxy(spawn, tmp_path, client.port)
    wait_for_value(lambda: len(haproxy.servers()), 180)
    assert_stays(lambda: haproxy.takedowns() == 0, 3)

    agent.stop()
    assert_stays(lambda: haproxy.takedowns() == 0, 4)
    agent.start()
    zk.delete_instance("orders", ids[0])
    wait_for_value(lambda: len(haproxy.servers()), 179)
    assert haproxy.takedowns() == 1


def test_haproxy_over_udp_keeps_a_steady_part_of_180_instances(zk, make_agent, spawn, tmp_path):
    zk.put_instances("orders", 180)
    client = DnsClient()
    agent = make_agent(dns=client.settings)
    haproxy = HAProxy(spawn, tmp_path, client.port, {"tcp@": "", "65535": "8192"})
    fitting = len(client.ask("_orders._tcp", "SRV", use_edns=0, payload=8192).answer)
    assert 160 < fitting < 180
    wait_until(lambda: len(haproxy.servers()) >= fitting)
    assert_stays(lambda: haproxy.takedowns() == 0 and len(haproxy.servers()) == fitting, 4)
    assert len(re.findall(rf"orders._tcp.service.zk .* the same {fitting} ", agent.log)) == 1


def test_dig_gets_the_same_over_both_transports(zk, make_agent):
    zk.put_instance("orders", address="127.0.0.2", port=8080, metadata={"weight": 2})
    zk.put_instances("many", 200)
    client = DnsClient()
    make_agent(dns=client.settings)
    for transport in ("+notcp", "+tcp"):
        assert dig(client.port, transport, "+short", "orders.service.zk") == "127.0.0.2\n"
        answer = dig(client.port, transport, "+short", "_orders._tcp.service.zk", "SRV")
        assert answer == "1 2 8080 8080-7f000002.addr.service.zk.\n"
        assert "status: NXDOMAIN" in dig(client.port, transport, "unknown.service.zk")
    output = dig(client.port, "many.service.zk", "SRV")
    assert "Truncated, retrying in TCP mode" in output and "ANSWER: 200," in output


def test_the_server_and_zone_of_the_systemd_resolved_recipe_answer(zk, make_agent):
    zk.put_instance("orders")
    client = DnsClient()
    make_agent(dns=client.settings)
    settings = configparser.ConfigParser()
    settings.read_string(*recipe("systemd-resolved", {"7153": client.port}))
    host, port = settings["Resolve"]["DNS"].split(":")
    zone = settings["Resolve"]["Domains"].removeprefix("~")
    assert host == "127.0.0.1"
    assert dig(port, "+short", f"orders.{zone}") == "127.0.0.1\n"


def test_prometheus_finds_and_scrapes_an_instance(zk, make_agent, make_backend, spawn, tmp_path):
    backend = make_backend(body="orders_placed_total 42\n")
    zk.put_instance("orders", port=backend.port, metadata={"version": "1.10", "odd key!": '"\n'})
    agent, port = make_agent(), free_port()
    (config,) = recipe("Prometheus", {"7181": agent.port, "/etc/prometheus/zkside": EXAMPLES})
    (tmp_path / "prometheus.yml").write_text("global: {scrape_interval: 500ms}\n" + config)
    spawn(
        [
            "prometheus",
            f"--config.file={tmp_path}/prometheus.yml",
            f"--storage.tsdb.path={tmp_path}/data",
            f"--web.listen-address=127.0.0.1:{port}",
        ]
    )
    wait_until(lambda: is_listening(port) and web.request(port, "GET", "/-/ready").status == 200)

    def values(expression):
        path = "/api/v1/query?" + urllib.parse.urlencode({"query": expression})
        return [row["value"][1] for row in web.request(port, "GET", path).json["data"]["result"]]

    wait_for_value(lambda: values('orders_placed_total{service="orders",version="1.10"}'), ["42"])
    wait_for_value(lambda: values('zkside_catalog_instances{job="zkside",healthy="true"}'), ["1"])
    assert backend.requests[0].path == "/actuator/prometheus"
    assert "ZksideDown" in json.dumps(web.request(port, "GET", "/api/v1/rules").json)


def test_promtool_accepts_the_metrics_and_the_rules(make_agent, backend):
    services = [{"name": "équipe/orders", "port": backend.port}]
    agent = make_agent(dns=DnsClient().settings, services=services)
    agent.get("/nowhere")
    text = agent.get("/metrics").text
    assert 'service="équipe/orders"' in text
    run("promtool", "check", "metrics", input=text)
    run("promtool", "check", "rules", EXAMPLES / "alerts.yml")
    run("promtool", "test", "rules", EXAMPLES / "alerts_test.yml")
