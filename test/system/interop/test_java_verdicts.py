"""What zkside assumes of Java readers, held against the real Curator."""

import base64
import json
import re
from pathlib import Path

from harness import wait_for_value

PAYLOADS = Path(__file__).parents[2] / "payloads"
SPRING_CLASS = b"org.springframework.cloud.zookeeper.discovery.ZookeeperInstance"


def node_data(written):
    if written.startswith("@"):
        return (PAYLOADS / written[1:]).read_bytes()
    data = written.encode().replace(b"<SPRING>", SPRING_CLASS)
    return re.sub(rb"<(..)>", lambda match: bytes([int(match[1], 16)]), data)


def ask_curator(java, folder, nodes):
    (folder / "nodes").write_bytes(b"".join(base64.b64encode(node) + b"\n" for node in nodes))
    process = java("curator", "Verdicts", folder / "nodes")
    assert process.wait(60) == 0, process
    return process.stdout.splitlines()


def test_curator_gives_the_verdicts_that_doctor_predicts(java, tmp_path):
    lines = (PAYLOADS / "java-verdicts.txt").read_text().splitlines()
    cases = [line.split(" ", 1) for line in lines if line and not line.startswith("#")]
    answers = ask_curator(java, tmp_path, [node_data(written) for _, written in cases])

    assert len(answers) == len(cases) > 100
    assert [
        (written, answer)
        for (verdict, written), answer in zip(cases, answers)
        if not answer.startswith(verdict)
    ] == []


def test_java_finds_the_host_and_port_of_each_kind_of_address(zk, make_agent, java, tmp_path):
    hosts = {"192.0.2.7": "192.0.2.7", "2001:DB8::7": "[2001:db8::7]", "3f2a9c": "3f2a9c",
             "web-1.example.test.": "web-1.example.test."}
    make_agent(zk, services=[
        {"name": "web", "address": address, "port": 8443, "secure": True, "checks": [],
         "metadata": {"note": 'a "quoted"\nline 😀'}}
        for address in hosts
    ])
    wait_for_value(lambda: len(zk.ids("web")), len(hosts))

    nodes = [zk.client.get(zk.path("web", id))[0] for id in zk.ids("web")]
    assert sorted(ask_curator(java, tmp_path, nodes)) == sorted(
        f"reads {host} 8443 true" for host in hosts.values()
    )


def test_the_names_that_get_a_warning_are_those_that_java_finds_no_host_in(java, zkside, tmp_path):
    names = ["orders", "Orders-2", "2fa", "42", "shop.orders", "orders.", "x" * 64, "192.0.2.7",
             "user_service", "orders.2", "orders-", "-orders", "a..b", "druid:broker", "zürich",
             "shop/orders"]
    nodes = [json.dumps({"name": name, "port": 80, "uriSpec": "http://{name}/"}) for name in names]
    answers = ask_curator(java, tmp_path, [node.encode() for node in nodes])
    hostless = {name for name, answer in zip(names, answers) if answer.split()[1] != name}

    services = [{"name": n, "key": f"k{i}", "port": 80, "checks": []} for i, n in enumerate(names)]
    settings = tmp_path / "zkside.yaml"
    settings.write_text(json.dumps({"zookeeper": {"connect": "127.0.0.1"}, "services": services}))
    notes = json.loads(zkside.run("validate", "--json", settings).stdout)["notes"]
    assert {note.split(": ")[1] for note in notes} == hostless and len(hostless) == 8
