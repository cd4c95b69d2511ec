"""`zkside agent --dev`, and the demo that `./dev run` starts."""

import json
import re
import subprocess
from signal import SIGINT, SIGKILL, SIGTERM

import pytest

from harness import free_port, wait_for_value, wait_until, web
from harness.agent import BINARY
from harness.cache import REPOSITORY
from harness.ports import is_listening
from harness.tree import Tree

STARTED = r"private ZooKeeper on 127\.0\.0\.1:(\d+)"


@pytest.fixture
def scratch(tmp_path_factory):
    return tmp_path_factory.mktemp("scratch")


@pytest.fixture
def start_dev(zkside, scratch):
    def start(**env):
        listen = ["--listen", f"127.0.0.1:{free_port()}"]
        return zkside.spawn("agent", "--dev", *listen, env={"TMPDIR": scratch, **env})

    return start


@pytest.mark.parametrize("ending", [SIGTERM, SIGKILL])
def test_the_private_zookeeper_is_real_and_ends_with_the_agent(start_dev, owner, scratch, ending):
    agent = start_dev(ZKSIDE_SERVICES="[{name: orders, port: 8080, checks: []}]")
    port = int(agent.wait_for_output(STARTED)[1])
    tree = owner.own(Tree([port]))
    wait_until(lambda: tree.ids("orders"))
    assert not is_listening(port, "127.0.0.2"), "it listens on more than 127.0.0.1"
    tree.close()

    code = agent.stop(ending)
    wait_until(lambda: not is_listening(port))
    if ending == SIGTERM:
        assert code == 0
        assert list(scratch.iterdir()) == []


@pytest.mark.parametrize(
    "env, advertised",
    [
        ({}, "127.0.0.1: --dev uses loopback unless `address` is set"),
        ({"ZKSIDE_ADDRESS": "127.0.0.2"}, "127.0.0.2: `address` is set to it"),
    ],
)
def test_it_advertises_loopback_or_the_address_that_is_set(start_dev, env, advertised):
    assert start_dev(**env).wait_for_output(r"advertising (.*)\n")[1] == advertised


def test_without_java_it_says_what_to_install(start_dev, scratch):
    agent = start_dev(PATH=scratch)
    assert agent.wait() == 1
    assert "--dev needs java" in agent.stderr and "apt install" in agent.stderr


def test_a_server_that_cannot_start_is_quoted(start_dev):
    agent = start_dev(JAVA_TOOL_OPTIONS="-XX:+NoSuchFlag")
    assert agent.wait() == 1
    assert "Unrecognized VM option 'NoSuchFlag'" in agent.stderr


def test_the_demo_prints_commands_that_work(zkside, spawn, scratch):
    names = ("DEMO_API_PORT", "DEMO_PROXY_PORT", "DEMO_FIRST_PORT", "DEMO_SECOND_PORT")
    api, _, first, second = ports = [free_port() for _ in names]
    env = {**zkside.environment, "TMPDIR": scratch, **dict(zip(names, map(str, ports)))}
    demo = spawn([REPOSITORY / "examples/demo/run.sh", BINARY], env=env)
    kill_first = demo.wait_for_output(r'"(kill \d+)"')[1]

    def shell(line):
        return subprocess.run(line, shell=True, env=env, check=True, capture_output=True).stdout

    call, *questions = re.findall(r"^  (.*curl .*)", demo.stdout, re.M)
    assert {shell(call), shell(call)} == {b"orders on port %d\n" % port for port in (first, second)}
    services, orders, pick = map(shell, questions)
    assert json.loads(services)["services"] == [{"name": "orders", "instances": 2, "healthy": 2}]
    assert {each["port"] for each in json.loads(orders)["instances"]} == {first, second}
    assert json.loads(pick)["port"] in (first, second)

    def listed_ports():
        reply = web.request(api, "GET", "/v1/services/orders")
        return [each["port"] for each in reply.json["instances"]]

    shell(kill_first)
    wait_until(lambda: not is_listening(first))
    assert {shell(call), shell(call)} == {b"orders on port %d\n" % second}
    wait_for_value(listed_ports, [second])
    assert demo.stop(SIGINT) == 0
    zookeeper = int(demo.wait_for_output(STARTED)[1])
    wait_until(lambda: not any(map(is_listening, [*ports, zookeeper])))
    assert "Sanitizer" not in demo.stderr
