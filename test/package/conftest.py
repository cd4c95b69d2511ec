"""Fixtures for the tests of what gets installed. Those marked `large` need root."""

import contextlib

import pytest

from harness.cache import REPOSITORY
from harness.zookeeper import ZooKeeper
from machine import ADDRESS, Machine, private_network, run


@pytest.fixture(scope="session")
def deb():
    """The package that `./dev package` built."""
    (path,) = (REPOSITORY / "dist").glob("zkside_*.deb")
    return path


@pytest.fixture(scope="session")
def archive():
    """The archive that `./dev package` built."""
    (path,) = (REPOSITORY / "dist").glob("zkside-*-linux-*.tar.gz")
    return path


@pytest.fixture(scope="session")
def files(deb, tmp_path_factory):
    """That package, unpacked."""
    folder = tmp_path_factory.mktemp("unpacked")
    run("dpkg-deb", "--raw-extract", deb, folder)
    return folder


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    """A clean `Machine`, not yet booted."""
    with contextlib.closing(Machine(tmp_path_factory.mktemp("machine") / "root")) as machine:
        yield machine


@pytest.fixture(scope="module")
def zookeeper(prepared, tmp_path_factory):
    """A server outside the machine, at the name `zk`, in a network that the two have to themselves.

    The module's `prepared` fixture first fetches whatever it needs from the real network.
    """
    with private_network():
        server = ZooKeeper(tmp_path_factory.mktemp("zookeeper"), ["clientPortAddress=0.0.0.0"])
        with contextlib.closing(server):
            yield server.start()


@pytest.fixture(scope="module")
def machine(root, zookeeper):
    """`root`, booted."""
    root.write("/etc/hosts", f"127.0.0.1 localhost\n{ADDRESS} zk\n")
    with root.booted():
        yield root
