"""The settings in the examples load in the real program. No container engine runs them here."""

import re
import shutil

import pytest
import yaml

from harness.cache import REPOSITORY
from harness.tls import Certificate

EXAMPLES = REPOSITORY / "examples"
DEFAULT_FILE = REPOSITORY / "packaging/zkside.yaml"


def image_variables():
    line = re.search(r"^ENV (.*)", (REPOSITORY / "packaging/Containerfile").read_text(), re.M)
    return dict(pair.split("=") for pair in line[1].split() if pair.startswith("ZKSIDE_"))


def pod(name):
    return yaml.safe_load((EXAMPLES / "kubernetes" / name).read_text())["spec"]["template"]["spec"]


def container(spec, name):
    return {each["name"]: each for each in spec["initContainers"] + spec["containers"]}[name]


def pod_variables(name):
    variables = container(pod(name), "zkside")["env"]
    return {each["name"]: each.get("value", "127.0.0.1") for each in variables}


def compose_variables():
    compose = yaml.safe_load((EXAMPLES / "docker/compose.yaml").read_text())
    return compose["services"]["zkside"]["environment"]


@pytest.mark.parametrize(
    "variables, services",
    [
        (compose_variables(), "1 service"),
        (pod_variables("sidecar.yaml"), "1 service"),
        (pod_variables("per-node.yaml"), "0 services"),
    ],
    ids=["compose", "sidecar", "per-node"],
)
def test_a_containers_variables_are_all_read_and_valid(zkside, variables, services):
    variables = image_variables() | variables
    for name in [name for name in variables if name.endswith("_FILE")]:
        (zkside.folder / name).write_text(f"token-of-{name}\n")
        variables[name] = str(zkside.folder / name)
    empty = zkside.folder / "empty.yaml"
    empty.write_text("{}")

    result = zkside.run("validate", empty, env=variables)
    assert (result.returncode, result.stdout) == (0, f"{empty}: valid, with {services}\n"), result

    # A misspelt variable would be ignored, so each has to be refused when its value is bad.
    for name in variables.keys() - {"ZKSIDE_STATE_DIR"}:
        result = zkside.run("validate", empty, env=variables | {name: "{ " * 100})
        assert result.returncode != 0 and name in result.stderr, result


def test_the_examples_name_the_image_that_is_built(zkside):
    version = zkside.run("--version").stdout.split()[1]
    compose = yaml.safe_load((EXAMPLES / "docker/compose.yaml").read_text())
    assert compose["services"]["zkside"]["image"] == f"localhost/zkside:{version}"
    for name in ("sidecar.yaml", "per-node.yaml"):
        assert container(pod(name), "zkside")["image"].endswith(f"/zkside:{version}")


def test_the_sidecars_pod_outlasts_the_hold():
    spec = pod("sidecar.yaml")
    hold = int(pod_variables("sidecar.yaml")["ZKSIDE_HOLD"].removesuffix("s"))
    _, pause = container(spec, "orders")["lifecycle"]["preStop"]["exec"]["command"]
    assert hold < int(pause) < spec["terminationGracePeriodSeconds"]


@pytest.fixture
def installed_file(zkside):
    (zkside.folder / "services.d").mkdir()
    return shutil.copy(DEFAULT_FILE, zkside.folder)


def test_the_default_file_lacks_only_a_connect_string(zkside, installed_file):
    result = zkside.run("validate", installed_file)
    assert result.returncode != 0 and "zookeeper.connect: got nothing" in result.stderr, result

    result = zkside.run("validate", installed_file, env={"ZKSIDE_ZOOKEEPER_CONNECT": "127.0.0.1"})
    assert result.returncode == 0, result


@pytest.mark.parametrize("unused", ["sasl_file", "kerberos"])
def test_every_commented_setting_and_the_example_service_are_valid(zkside, installed_file, unused):
    text, count = re.subn(rf"^( *)#(?!{unused})(?=\w)", r"\1", DEFAULT_FILE.read_text(), flags=re.M)
    assert count > 10
    (zkside.folder / "zkside.yaml").write_text(text)
    for name in ("zk.digest", "zk.sasl", "zkside.keytab"):
        (zkside.folder / name).write_text("user:password\n")
    certificate = Certificate(zkside.folder / "certificate")
    for name in ("ca.pem", "host.pem"):
        shutil.copy(certificate.file, zkside.folder / name)
    shutil.copy(certificate.key_file, zkside.folder / "host.key")
    (zkside.folder / "api.token").write_text("token\n")
    shutil.copy(EXAMPLES / "systemd/orders.yaml", zkside.folder / "services.d")

    result = zkside.run("validate", installed_file, env={"ZKSIDE_ZOOKEEPER_CONNECT": "127.0.0.1"})
    assert "valid, with 1 service" in result.stdout, result
