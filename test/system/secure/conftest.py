"""Here every server takes TLS, and every agent is set up for it.

A test or a module overrides `sasl` or `version` to get another of the shared servers.
"""

import pytest


@pytest.fixture
def sasl():
    return None


@pytest.fixture
def version():
    return None


@pytest.fixture
def security(shared, sasl):
    return shared.security(sasl)


@pytest.fixture
def shared_zookeeper(shared, security, version):
    return shared.zookeeper(security, version)


@pytest.fixture
def connect(zk, shared_zookeeper):
    """`connect(host)`: the connect string for `zk` through the port that takes only TLS."""
    return lambda host="localhost": f"{host}:{shared_zookeeper.secure_port}{zk.chroot}"


@pytest.fixture
def secret_file(owner):
    """`secret_file(content)`: the path of a new file that only its owner may read."""

    def write(content):
        path = owner.path("secret")
        path.touch(0o600)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return str(path)

    return write
