"""Configuration, through the real program."""

import json
import re
from pathlib import Path

import pytest

from harness import wait_for_value, wait_until

REPOSITORY = Path(__file__).parents[3]
CLEAN = """\
services:
  - name: orders
    port: 8080
    checks: []
    metadata: {version: 1.10, city: zürich}
"""
AS_JSON = """\
{
\t"services": [{"name": "orders", "port": "8080", "checks": [],
\t\t"metadata": {"version": 1.10, "city": "z\\u00fcrich"}}]
}
"""


def documented(page, pattern):
    return re.findall(pattern, (REPOSITORY / "docs" / page).read_text(), re.DOTALL)


def validate(zkside, text, **options):
    (zkside.folder / "zkside.yaml").write_text(text)
    return zkside.run("validate", "zkside.yaml", **options)


def listed(agent, name):
    return agent.get(f"/v1/services/{name}").expect(200).json["instances"]


@pytest.mark.parametrize("page", ["configuration.md", "migration.md"])
def test_the_manuals_examples_are_valid(zkside, page):
    examples = documented(page, r"```yaml\n(.*?)```")
    assert examples
    for example in examples:
        result = validate(zkside, example)
        assert result.returncode == 0, result


def test_the_manual_lists_exactly_the_agents_keys():
    table = (REPOSITORY / "agent/config/config.c").read_text()
    [section] = documented("configuration.md", r"## Keys\n(.*?)\n##")
    keys = re.findall(r'^ +(?:\[\w+\] = )?\{ "([a-z_.]+)",', table, re.MULTILINE)
    assert sorted(re.findall(r"^\| `([a-z_.]+)`", section, re.MULTILINE)) == sorted(keys)


def test_validate_names_the_file_line_key_and_remedy(zkside):
    (zkside.folder / "d").mkdir()
    (zkside.folder / "d/billing.yaml").write_text(
        "name: billing\nport: 80\nchecks:\n  - http: /health\n    intervall: 5s\n"
    )
    result = validate(zkside, "zookeeper: {connect: 127.0.0.1}\nservices_dir: d\n")
    assert result.returncode == 1
    assert (
        f"{zkside.folder}/d/billing.yaml:5: checks[0].intervall: "
        'unknown key; did you mean "interval"?'
    ) in result.stderr


def test_validate_reads_a_pipe(zkside):
    result = zkside.run("validate", "/dev/stdin", input="zookeeper: {connect: 127.0.0.1}\n" + CLEAN)
    assert result.returncode == 0 and "1 service" in result.stdout


def test_a_wrong_file_stops_the_agent_before_it_touches_anything(zk, make_agent):
    services = [{"name": "a", "port": 1, "checks": []}, {"name": "b", "port": "80x"}]
    agent = make_agent(zk, start=False, services=services)
    agent.launch()
    assert agent.wait() == 1
    assert re.search(r'zkside.yaml:\d+: services\[1\].port: got "80x"', agent.log)
    assert not agent.state_dir.exists() and zk.ids("a") == []


def test_files_as_people_save_them_register_the_same_instance(make_agent, tmp_path):
    saved = {
        "clean": CLEAN.encode(),
        "notepad": ("\ufeff---\n# orders\n" + CLEAN).replace("\n", "\r\n").encode(),
        "powershell": CLEAN.replace("\n", "\r\n").encode("utf-16"),
        "json": AS_JSON.encode(),
    }
    for name, data in saved.items():
        encoding = "utf-16-le" if name == "powershell" else "utf-8"
        renamed = data.replace("orders".encode(encoding), name.encode(encoding))
        (tmp_path / f"{name}.yaml").write_bytes(renamed)
    agent = make_agent(services_dir=str(tmp_path))

    for name in saved:
        [instance] = wait_until(lambda: listed(agent, name))
        assert instance["port"] == 8080
        assert instance["metadata"] == {
            "instance_status": "UP", "version": "1.10", "city": "zürich"
        }


def test_variables_configure_a_pod_whatever_kubernetes_injects(zk, make_agent):
    environment = {
        "ZKSIDE_PORT": "tcp://127.0.0.1:7181",
        "ZKSIDE_SERVICE_HOST": "127.0.0.1",
        "ZKSIDE_ZONE": "from-variable",
        "ZKSIDE_SERVICES": "[{name: web, port: '${PORT}', checks: []}]",
        "PORT": "3000",
    }
    agent = make_agent(zk, env=environment, zone="from-file", services=[{"name": "x", "port": 1}])
    [instance] = wait_until(lambda: listed(agent, "web"))
    assert (instance["port"], instance["metadata"]["zone"]) == (3000, "from-variable")
    assert [service["key"] for service in agent.get("/v1/local").json["services"]] == ["web-3000"]


def test_a_reload_follows_a_configmap_update(make_agent, tmp_path):
    def publish(version, port):
        (tmp_path / version).mkdir()
        service = {"name": "web", "port": port, "checks": []}
        (tmp_path / version / "web.yaml").write_text(json.dumps(service))
        (tmp_path / "..data_tmp").symlink_to(version)
        (tmp_path / "..data_tmp").replace(tmp_path / "..data")

    def ports():
        return [instance["port"] for instance in listed(agent, "web")]

    publish("..1", 1001)
    (tmp_path / "web.yaml").symlink_to("..data/web.yaml")
    agent = make_agent(services_dir=str(tmp_path))
    wait_for_value(ports, [1001])

    publish("..2", 1002)
    agent.post("/v1/reload").expect(200)
    wait_for_value(ports, [1002])


def test_a_token_saved_on_windows_works_and_a_reload_replaces_it(make_agent, tmp_path):
    token = tmp_path / "api.token"
    token.write_bytes(b"\xef\xbb\xbffirst-token\r\n")
    agent = make_agent(api={"token_file": str(token)})

    token.write_text("second-token\n")
    agent.post("/v1/reload", token="first-token").expect(200)
    agent.post("/v1/reload", token="first-token").expect(401)
    agent.post("/v1/reload", token="second-token").expect(200)
    assert "first-token" not in agent.log and "second-token" not in agent.log


def test_a_request_expands_no_variable_and_keeps_its_numbers(make_agent):
    agent = make_agent(env={"SECRET": "hunter2"})
    body = b'{"name":"a","port":1,"checks":[],"metadata":{"s":"${SECRET}","v":1.10}}'
    agent.put("/v1/local/a?wait=10s", body=body).expect(200)
    assert listed(agent, "a")[0]["metadata"] == {
        "instance_status": "UP", "s": "${SECRET}", "v": "1.10"
    }
