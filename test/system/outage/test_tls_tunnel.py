"""The tunnel that docs/security.md describes, to a secure port that wants a client certificate."""

import subprocess

import pytest

from harness import free_port, wait_for_value, wait_until
from harness.catalog import status
from harness.java import JARS

pytestmark = pytest.mark.large

# Debian's zookeeper.jar names only some of the jars that a secure port needs.
NETTY_PARTS = "buffer codec common handler resolver transport transport-native-unix-common"
NETTY = ":".join(f"{JARS}/netty-{part}.jar" for part in NETTY_PARTS.split())


def make_identity(folder, name):
    """A self-signed certificate for 127.0.0.1: NAME.crt, and with its key NAME.pem."""
    key, certificate = folder / f"{name}.key", folder / f"{name}.crt"
    request = "openssl req -x509 -nodes -days 2 -newkey ec -pkeyopt ec_paramgen_curve:P-256"
    names = ["-subj", f"/CN={name}", "-addext", "subjectAltName=IP:127.0.0.1"]
    files = ["-keyout", key, "-out", certificate]
    subprocess.run([*request.split(), *names, *files], check=True, capture_output=True)
    (folder / f"{name}.pem").write_text(key.read_text() + certificate.read_text())


def test_the_agent_works_through_a_tls_tunnel(make_zookeeper, make_agent, spawn, tmp_path):
    for name in ("server", "client", "impostor"):
        make_identity(tmp_path, name)
    secure_port = free_port()
    server = make_zookeeper(
        config=[
            f"secureClientPort={secure_port}",
            "secureClientPortAddress=127.0.0.1",
            "serverCnxnFactory=org.apache.zookeeper.server.NettyServerCnxnFactory",
            f"ssl.keyStore.location={tmp_path}/server.pem",
            f"ssl.trustStore.location={tmp_path}/client.crt",
            "ssl.trustStore.type=PEM",
            "ssl.clientAuth=need",
        ],
        jvm_flags=[f"-Xbootclasspath/a:{NETTY}"],
    )
    tree = server.tree()
    tree.put_instance("orders", "a")

    def tunnel(authority):
        port = free_port()
        near = f"TCP-LISTEN:{port},bind=127.0.0.1,reuseaddr,fork,nodelay"
        far = f"OPENSSL:127.0.0.1:{secure_port},cert=client.pem,cafile={authority}.crt,nodelay"
        return spawn(["socat", near, far], cwd=tmp_path), f"127.0.0.1:{port}"

    agent = make_agent(tunnel("server")[1], services=[{"name": "own", "port": 1, "checks": []}])
    assert agent.ids("orders") == ["a"]
    wait_until(lambda: tree.ids("own"))
    tree.put_instance("orders", "b")
    wait_for_value(lambda: agent.ids("orders"), ["a", "b"])

    socat, connect = tunnel("impostor")
    doubter = make_agent(connect, ready=False)
    socat.wait_for_output("certificate verify failed")
    assert not status(doubter)["zookeeper"]["connected"]
