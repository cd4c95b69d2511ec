"""What zkside run gives a program: a port, calls by name and its configuration."""

import json
import re
import sys

import pytest

from harness import free_port, wait_until
from harness.agent import BINARY
from harness.checks import GrpcServer
from harness.peers import go
from harness.proxy import Instance, Proxy

RUN = ["run", "--name", "api", "--hold", 0]
UNCHECKED = [*RUN, "--port", 1, "--check", "none"]
DUMP = [sys.executable, "-Sc", "import json, os; print(json.dumps(dict(os.environ)))"]


def environment_of(agent, *options, **more):
    result = agent.cli(*options, "--", *DUMP, **more)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


@pytest.fixture
def make_proxy(zk, make_agent):
    def make(**keys):
        port = free_port()
        return Proxy(make_agent(zk, proxy={"listen": f"127.0.0.1:{port}", **keys}), zk, port)

    return make


def test_copies_with_free_ports_are_listed_where_they_listen(zk, make_proxy):
    proxy = make_proxy()
    server = [sys.executable, "-m", "http.server", "-b", "127.0.0.1", "{port}"]
    script = ["sh", "-c", 'echo "port $PORT $SERVICE_PORT" "$0"; exec "$@"', "{port}-{port}"]
    options = [*RUN, "--port", "auto", "--check", "tcp", "--", *script, *server]
    ports = set()
    for wrapper in [proxy.agent.spawn_cli(*options) for _ in range(2)]:
        ports.add(wrapper.wait_for_output(r"port (\d+) \1 \1-\1\n")[1])
    wait_until(lambda: len(proxy.agent.ids("api")) == 2)
    answers = [proxy.call("/api/") for _ in range(2)]
    assert {(answer.status, answer.field("Zkside-Instance")) for answer in answers} == {
        (200, f"127.0.0.1:{port}") for port in ports
    }


def test_a_port_is_given_out_once_although_its_program_has_not_bound_it(agent):
    # In a network with four ports to choose from, each wrapper starts the next, up to five.
    narrow = 'echo 40000 40003 >/proc/sys/net/ipv4/ip_local_port_range; exec "$@"'
    network = ["unshare", "--map-root-user", "--net", "sh", "-ec", narrow, "sh"]
    script = agent.folder / "again"
    script.write_text(
        '#!/bin/sh\necho "$PORT" >>ports; [ $(wc -l <ports) -lt 5 ] || exit 0\n'
        f'exec {BINARY} run --name "n$$" --port auto --check none -- "$0"\n'
    )
    script.chmod(0o755)
    result = agent.cli(*RUN, "--port", "auto", "--check", "none", "--", script, wrapper=network)
    ports = (agent.folder / "ports").read_text().split()
    assert len(set(ports)) == len(ports) > 1
    assert result.returncode == 1 and "found no free port" in result.stderr


def test_a_fixed_port_changes_neither_the_arguments_nor_port(agent):
    script = 'echo "$SERVICE_NAME $SERVICE_ADDRESS $SERVICE_PORT $PORT {port} [$http_proxy]"'
    result = agent.cli(*UNCHECKED, "--", "sh", "-c", script, env={"PORT": "7", "SERVICE_PORT": "8"})
    assert result.stdout == "api 127.0.0.1 1 7 {port} []\n"
    found = environment_of(agent, *UNCHECKED, "--address", "127.0.0.9")
    assert found["SERVICE_ADDRESS"] == "127.0.0.9"


@pytest.mark.parametrize(
    "words, code, message",
    [
        ([*UNCHECKED, "--proxy", "--", "touch", "ran"], 1, "the agent's proxy is off"),
        ([*UNCHECKED, "--profile", "prod", "--", "touch", "ran"], 2, "apply to --config"),
        ([*UNCHECKED, "--config", "--order", "x", "--", "touch", "ran"], 2, "order"),
        (["register", "--name", "api", "--port", "auto"], 2, "expected a number"),
    ],
)
def test_what_cannot_be_served_is_neither_run_nor_listed(zk, agent, words, code, message):
    result = agent.cli(*words)
    assert result.returncode == code and message in result.stderr
    assert not (agent.folder / "ran").exists()
    assert agent.get("/v1/local").json["services"] == [] and "api-1" not in agent.log


def test_http_and_grpc_clients_call_services_by_name(make_proxy, owner):
    proxy, instance = make_proxy(), owner.own(Instance())
    proxy.add("orders", instance.port)
    proxy.add("billing", owner.own(GrpcServer({"": GrpcServer.SERVING})).port)
    python = """if True:
        import grpc, urllib.request
        print(urllib.request.urlopen("http://orders/x").read().decode())
        check = grpc.insecure_channel("billing").unary_unary("/grpc.health.v1.Health/Check")
        print(check(b"", timeout=20).hex())
    """
    script = 'curl -sS http://orders/x "$http_proxy/orders/x" -w "\\n" && exec "$0" -c "$1"'
    program = ["sh", "-c", script, sys.executable, python]
    result = proxy.agent.cli(*UNCHECKED, "--proxy", "--", *program)
    assert result.stdout.split() == [str(instance.port)] * 3 + ["0801"], result.stderr


@pytest.mark.large
def test_gos_grpc_calls_by_name_and_each_call_is_balanced(make_proxy):
    agent = make_proxy().agent
    for _ in range(2):
        server = ["--name", "orders", "--port", "auto", "--", *go("serve-grpc", "{port}")]
        agent.spawn_cli("run", "--hold", 0, *server)
    wait_until(lambda: len(agent.ids("orders")) == 2)
    ports = {str(i["port"]) for i in agent.get("/v1/services/orders").json["instances"]}
    caller = agent.spawn_cli(*UNCHECKED, "--proxy", "--", *go("call-grpc", "orders"))
    wait_until(lambda: ports <= {*caller.stdout.split()})


def test_this_host_is_called_directly_and_outside_hosts_have_to_be_named(
    make_proxy, owner, make_backend, make_certificate
):
    proxy, instance = make_proxy(), owner.own(Instance())
    certificate = make_certificate("DNS:api.example.test")
    outside = make_backend(tls=certificate.context)
    curl = [
        "curl", "-sS", "-w", "status=%{http_code} %{http_connect}\n", "--cacert", certificate.file,
        "--resolve", f"api.example.test:{outside.port}:127.0.0.1",
        "--resolve", f"kept.test:{instance.port}:127.0.0.1",
        f"http://localhost:{instance.port}/", f"http://{instance.address}/",
        f"https://api.example.test:{outside.port}/", f"http://kept.test:{instance.port}/",
        "http://other.test/", "https://other.test/",
    ]
    named = {"NO_PROXY": "kept.test,.example.test"}
    result = proxy.agent.cli(*UNCHECKED, "--proxy", "--", *curl, env=named)
    statuses = re.findall(r"status=(\d+ \d+)", result.stdout)
    assert statuses == ["200 000"] * 4 + ["403 000", "000 403"], result.stderr


def test_the_variables_keep_what_they_had(make_proxy):
    proxy = make_proxy()
    options = [*UNCHECKED, "--proxy", "--address", "127.0.0.9"]
    before = {"no_proxy": "a.test, localhost", "NO_PROXY": ".b.test,a.test", "HTTP_PROXY": "x"}
    found = environment_of(proxy.agent, *options, env=before)
    direct = "a.test,localhost,.b.test,127.0.0.1,::1,127.0.0.9"
    assert (found["no_proxy"], found["NO_PROXY"]) == (direct, direct)
    for name in ("http_proxy", "HTTP_PROXY", "grpc_proxy", "https_proxy", "HTTPS_PROXY"):
        assert found[name] == proxy.url

    before = {"HTTPS_PROXY": "http://127.0.0.1:1", "no_proxy": "*"}
    found = environment_of(proxy.agent, *options, env=before)
    assert before.items() <= found.items() and "https_proxy" not in found


def test_the_wrapper_waits_for_an_agent_and_ignores_the_proxy_itself(make_proxy):
    proxy = make_proxy()
    proxy.agent.stop()
    status = [BINARY, "status", "--agent", proxy.agent.url]
    late = proxy.agent.cli(*UNCHECKED, "--proxy", "--timeout", "200ms", "--", "true")
    assert late.returncode == 1 and "no agent is running" in late.stderr

    options = ["--proxy", "--config", "--timeout", "30s", "--", "env", "no_proxy=", "NO_PROXY="]
    wrapper = proxy.agent.spawn_cli(*UNCHECKED, *options, *status)
    proxy.agent.start()
    assert wrapper.wait() == 0 and f"on {proxy.address}\n" in wrapper.stdout
    assert "no properties for api" in wrapper.stderr


def test_status_shows_the_proxy(agent, make_proxy):
    assert re.search(r"^Proxy +off$", agent.cli("status").stdout, re.M)
    forward = {"listen": f"127.0.0.1:{free_port()}", "service": "redis"}
    proxy = make_proxy(pass_through=[".example.test"], forward=[forward])
    assert proxy.agent.get("/v1/status").json["proxy"] == {
        "listen": [proxy.address], "pass_through": [".example.test"], "forward": [forward]
    }
    shown = proxy.agent.cli("status").stdout
    assert f"on {proxy.address}; passes through .example.test\n" in shown
    assert f"{forward['listen']} to redis\n" in shown


def test_properties_arrive_resolved_and_byte_for_byte(agent):
    values = {
        "application/db.host": "common",
        "api/db.url": "pg://${db.host}:${db.port:5432}/${SERVICE_NAME}",
        "api,prod/db.host": "prod",
        "api/own.url": "${SERVICE_ADDRESS}:${PORT}",
        "api/motto": "it's \"é\" = $HOME `id`\nnext",
        "api/level": "info",
    }
    for path, value in values.items():
        assert agent.cli("config", "set", path, value).returncode == 0
    options = [*RUN, "--port", "auto", "--config"]
    found = environment_of(agent, *options, "--profile", "prod", env={"CONFIG_LEVEL": "debug"})
    assert {name: value for name, value in found.items() if name.startswith("CONFIG_")} == {
        "CONFIG_DB_HOST": "prod",
        "CONFIG_DB_URL": "pg://prod:5432/api",
        "CONFIG_OWN_URL": f"127.0.0.1:{found['PORT']}",
        "CONFIG_MOTTO": values["api/motto"],
        "CONFIG_LEVEL": "debug",
    }
    assert environment_of(agent, *options)["CONFIG_DB_HOST"] == "common"


def test_a_placeholder_with_no_value_stops_the_start(agent):
    assert agent.cli("config", "set", "api/db.url", "${db.hots}").returncode == 0
    result = agent.cli(*UNCHECKED, "--config", "--", "touch", "ran")
    assert result.returncode == 1 and "db.hots" in result.stderr
    assert not (agent.folder / "ran").exists() and "api-1" not in agent.log
