"""The image as a file, loaded by podman, and run from its own layers with no container engine."""

import contextlib
import hashlib
import json
import signal
import ssl
import tarfile
import tempfile

import pytest
import yaml

from harness import web
from harness.backend import Backend
from harness.cache import REPOSITORY
from harness.waiting import wait_for_value, wait_until
from machine import ADDRESS, BareMachine, run

pytestmark = [pytest.mark.large, pytest.mark.timeout(300)]


@pytest.fixture(scope="module")
def image():
    (path,) = (REPOSITORY / "dist").glob("zkside-*-oci.tar")
    return path


@pytest.fixture(scope="module")
def prepared(image, tmp_path_factory):
    """The image's configuration and layers, each found and checked by its digest."""
    layout = tmp_path_factory.mktemp("layout")
    run("tar", "-C", layout, "-xf", image)

    def blob(descriptor):
        path = layout / "blobs" / descriptor["digest"].replace(":", "/")
        assert hashlib.sha256(path.read_bytes()).hexdigest() == path.name
        assert path.stat().st_size == descriptor["size"]
        return path

    (descriptor,) = json.loads((layout / "index.json").read_text())["manifests"]
    assert descriptor["mediaType"] == "application/vnd.oci.image.manifest.v1+json"
    manifest = json.loads(blob(descriptor).read_text())
    config = json.loads(blob(manifest["config"]).read_text())["config"]
    return config, [blob(layer) for layer in manifest["layers"]]


@pytest.fixture
def container(prepared, tmp_path):
    with contextlib.closing(BareMachine(tmp_path / "root")) as root:
        for layer in prepared[1]:
            run("tar", "--numeric-owner", "-C", root.folder, "-xf", layer)
        yield root


def test_it_has_two_commands_and_its_user_owns_two_folders(prepared, container):
    members = [each for layer in prepared[1] for each in tarfile.open(layer).getmembers()]
    assert {each.name for each in members if each.uid} == {"var/lib/zkside", "run/zkside"}
    assert {path.name for path in container.folder.glob("**/*bin/*")} == {"tini", "zkside"}
    bundle = container.path("/etc/ssl/certs/ca-certificates.crt")
    assert len(ssl.create_default_context(cafile=bundle).get_ca_certs()) > 100
    assert "tini" in container.path("/NOTICES").read_text()
    assert container.path("/opt/zkside/NOTICES").exists()


def test_podman_loads_it_in_both_forms_and_finds_the_health_check_in_dockers(image):
    compose = yaml.safe_load((REPOSITORY / "examples/docker/compose.yaml").read_text())
    name, checks = compose["services"]["zkside"]["image"], {}
    loads = {"oci": ["load", "-i", image], "docker": ["pull", f"docker-archive:{image}"]}
    for form, load in loads.items():
        with tempfile.TemporaryDirectory() as store:  # podman refuses a path as long as pytest's.
            podman = ["podman", "--storage-driver=vfs", "--events-backend=none"]
            podman += [f"--{option}={store}/{option}" for option in ("root", "runroot", "tmpdir")]
            run(*podman, *load)
            (loaded,) = json.loads(run(*podman, "image", "inspect", name))
        assert loaded["User"] == "7181:7181"
        checks[form] = loaded.get("Healthcheck", {}).get("Test")
    assert checks["docker"] == ["CMD", "zkside", "status"]


def test_the_main_job_runs_in_a_read_only_root(prepared, container, zookeeper):
    config, _ = prepared
    user = int(config["User"].split(":")[0])
    env = dict(pair.split("=", 1) for pair in config["Env"])
    container.write("/etc/hosts", f"{ADDRESS} zk\n")  # As an engine would.
    zk = zookeeper.tree()

    def execute(*command):
        process = container.spawn(*command, user=user, env=env)
        return process.wait(), process.stdout

    form, *health_check = config["Healthcheck"]["Test"]
    assert user != 0 and form == "CMD"
    with contextlib.closing(Backend(host=ADDRESS)) as backend:
        checks = [{"http": "/", "interval": "200ms"}, {"command": ["zkside", "--version"]}]
        env["ZKSIDE_SERVICES"] = json.dumps([{"name": "a", "port": backend.port, "checks": checks}])
        env["ZKSIDE_ZOOKEEPER_CONNECT"] = f"zk:{zookeeper.port}"
        command, volumes = config["Entrypoint"] + config["Cmd"], ["/var/lib/zkside", "/run/zkside"]
        with container.running(command, user, env, volumes) as init:
            with pytest.raises(OSError, match="Read-only"):
                container.write("/etc/trial", "")
            wait_until(lambda: zk.ids("a"))
            assert [each["address"] for each in zk.instances("a").values()] == [ADDRESS]
            assert execute(*health_check)[0] == 0
            assert execute(*health_check, "--agent", "/run/zkside/absent")[0] != 0

            zk.put_instance("java", address="127.0.0.9", port=9000)
            wait_for_value(lambda: execute("zkside", "pick", "java"), (0, "127.0.0.9:9000\n"))
            assert web.request(7181, "GET", "/v1/pick/java").status == 200
            backend.status = 503
            wait_for_value(lambda: zk.ids("a"), [])
            backend.status = 200
            wait_until(lambda: zk.ids("a"))

            container.signal_init(signal.SIGTERM)
            assert init.wait() == 0, init
            assert zk.ids("a") == []
            assert " warning " not in init.stderr.replace(" warning a-", ""), init
