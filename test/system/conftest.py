"""Fixtures for the system tests. Whatever they start is stopped when the test ends.

    def test_a_service_is_withdrawn_when_it_dies(zk, make_agent, make_backend):
        backend = make_backend()
        agent = make_agent(services=[{"name": "orders", "port": backend.port}])
        wait_until(lambda: zk.ids("orders"))
        backend.stop()
        wait_for_value(lambda: agent.ids("orders"), [])
"""

import contextlib
import functools
import itertools
import os
import signal
import uuid

import pytest

from harness.agent import Agent, Program
from harness.backend import Backend
from harness.curator import Curator
from harness.disk import Disk
from harness.faults import Host
from harness.java import java_command
from harness.kdc import Kdc
from harness.listener import Listener
from harness.network import Network
from harness.process import Process
from harness.resolver import Resolver
from harness.security import Security
from harness.spring import SpringApp
from harness.tls import Certificate
from harness.tree import Tree
from harness.zookeeper import Ensemble, ZooKeeper

_OUTPUT_FOLDER = pytest.StashKey()
_SHOWN_OUTPUT_SIZE = 8000


def pytest_configure():
    """Under nohup or `&` some signals are ignored, and every program under test would inherit
    that. A handler that does nothing is not inherited."""
    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTSTP):
        if signal.getsignal(number) == signal.SIG_IGN:
            signal.signal(number, lambda *_: None)


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport(item):
    """Add what each program printed to the report of a failure."""
    report = (yield).get_result()
    folder = item.stash.get(_OUTPUT_FOLDER, None)
    if report.failed and folder:
        for path in sorted([*folder.rglob("*.out"), *folder.rglob("*.err")]):
            if text := path.read_text(errors="replace")[-_SHOWN_OUTPUT_SIZE:]:
                report.sections.append((str(path.relative_to(folder)), text))


class _Owner:
    """Names a test's folders and closes its objects: agents first, then the newest first."""

    def __init__(self, folder, others, agents):
        self._folder, self._others, self._agents = folder, others, agents
        self._numbers = itertools.count(1)

    def path(self, kind):
        return self._folder / f"{kind}{next(self._numbers)}"

    def own(self, thing):
        stack = self._agents if isinstance(thing, Agent) else self._others
        return stack.enter_context(contextlib.closing(thing))

    def before_agents_stop(self, action):
        self._agents.callback(action)


class _Shared:
    def __init__(self, make_folder, stack):
        self._make_folder, self._stack = make_folder, stack

    @functools.cache
    def security(self, sasl):
        """For `sasl` None, "DIGEST-MD5" or "GSSAPI". The second also demands a certificate."""
        folder = self._make_folder("security")
        kdc = self._own(Kdc(folder / "kdc")) if sasl == "GSSAPI" else None
        return Security(folder, sasl, client_certificates=sasl == "DIGEST-MD5", kdc=kdc)

    @functools.cache
    def zookeeper(self, security, version):
        folder = self._make_folder("zookeeper")
        return self._own(ZooKeeper(folder, version=version, security=security)).start()

    def _own(self, thing):
        return self._stack.enter_context(contextlib.closing(thing))


@pytest.fixture
def owner(request, tmp_path_factory):
    """`owner.own(thing)` calls `thing.close()` at the end; `owner.path(kind)` is a new path."""
    folder = tmp_path_factory.mktemp("t")  # Short, since a socket's path has 107 bytes at most.
    request.node.stash[_OUTPUT_FOLDER] = folder
    with contextlib.ExitStack() as others, contextlib.ExitStack() as agents:
        yield _Owner(folder, others, agents)


@pytest.fixture(scope="session")
def shared(tmp_path_factory):
    """What this worker's tests share. Each thing starts when it is first asked for."""
    with contextlib.ExitStack() as stack:
        yield _Shared(tmp_path_factory.mktemp, stack)


@pytest.fixture
def security(shared, monkeypatch):
    """The `Security` that the fixtures' servers demand and their agents are set up for, or None.

    A module may override it.
    """
    if not os.environ.get("ZKSIDE_TEST_SECURE"):
        return None
    security = shared.security("DIGEST-MD5")
    monkeypatch.setenv("JAVA_TOOL_OPTIONS", security.java_client_flag)  # For Curator.
    return security


@pytest.fixture
def shared_zookeeper(shared, security):
    """This worker's server. Never stop or pause it: use a network or `make_zookeeper`."""
    return shared.zookeeper(security, None)


@pytest.fixture
def zk(shared_zookeeper, security, owner):
    """A `Tree` on a fresh chroot of the shared server."""
    return owner.own(Tree([shared_zookeeper.port], f"/test-{uuid.uuid4().hex[:8]}", security))


@pytest.fixture
def make_zookeeper(owner, security):
    """`make_zookeeper(config=[lines], jvm_flags=[...], start=True)`: a private `ZooKeeper`."""

    def make(start=True, **options):
        options.setdefault("security", security)
        server = owner.own(ZooKeeper(owner.path("zookeeper"), **options))
        return server.start() if start else server

    return make


@pytest.fixture
def ensemble(owner, security):
    """A running `Ensemble` of three."""
    return owner.own(Ensemble(owner.path("ensemble"), security=security)).start()


@pytest.fixture
def make_network(owner):
    """`make_network(target, host=, port=)`: a `Network` to a `Tree` or a `ZooKeeper`."""

    def make(target, **options):
        options.setdefault("security", getattr(target, "security", None))
        return owner.own(Network(target.port, getattr(target, "chroot", ""), **options))

    return make


@pytest.fixture
def network(zk, make_network):
    """A `Network` to `zk`. Use it with `make_agent(network)`."""
    return make_network(zk)


@pytest.fixture
def resolver(owner):
    """The `Resolver` that this test's agents and commands use."""
    return Resolver(owner.path("resolver"))


@pytest.fixture
def make_agent(request, owner, resolver, security):
    """`make_agent(via, **config)`: an `Agent`, started and ready.

    `via` is a connect string or anything with one (tree, network, server, ensemble); `zk` if left
    out. Other keywords are configuration, such as `zookeeper={"session_timeout": "2s"}`, except:
    `start=False`; `ready=False` to wait only until it listens; `args`, `env` and `wrapper`.
    At the end it must stop cleanly, with no sanitizer report.
    """

    def make(via=None, *, start=True, ready=True, args=(), env={}, wrapper=(), **config):
        via = via or config.get("zookeeper", {}).get("connect") or request.getfixturevalue("zk")
        base = {"zookeeper": {"connect": getattr(via, "connect", via)}}
        if security:
            base["zookeeper"] |= security.settings
            env = security.environment | env
        agent = owner.own(Agent(owner.path("agent"), resolver, base, args, env, wrapper))
        agent.configure(config)
        owner.before_agents_stop(resolver.release)
        return agent.start(ready) if start else agent

    return make


@pytest.fixture
def make_host(ensemble, make_network, make_agent):
    """`make_host(**config)`: a `Host`, whose agent has a network to each server of `ensemble`."""
    numbers = itertools.count(1)

    def make(**config):
        networks = [make_network(server) for server in ensemble.servers]
        agent = make_agent(",".join(network.address for network in networks), **config)
        return Host(f"host {next(numbers)}", agent, networks)

    return make


@pytest.fixture
def agent(zk, make_agent):
    """A ready `Agent` on `zk` with no services."""
    return make_agent(zk)


@pytest.fixture
def zkside(owner, resolver):
    """A `Program`, for commands that need no agent: `zkside.run("validate", path)`."""
    return owner.own(Program(owner.path("program"), resolver))


@pytest.fixture
def make_backend(owner):
    """`make_backend(status=, body=, host=, port=, tls=)`: a listening `Backend`."""
    return lambda **options: owner.own(Backend(**options))


@pytest.fixture
def backend(make_backend):
    return make_backend()


@pytest.fixture
def listen(owner):
    """`listen(serve)`: the address of a server that calls `serve(connection)` on a thread."""

    def start(serve):
        listener = Listener(serve, "127.0.0.1", None)
        listener.start()
        owner.before_agents_stop(listener.stop)
        return f"127.0.0.1:{listener.port}"

    return start


@pytest.fixture
def make_certificate(owner):
    """`make_certificate(*names, common_name=, issuer=, expired=)`: a `Certificate`."""
    return lambda *names, **options: Certificate(owner.path("certificate"), *names, **options)


@pytest.fixture
def make_disk(owner):
    """`make_disk(agent.state_dir)`, before the agent's first start: a `Disk` for that folder."""
    return lambda folder: owner.own(Disk(folder))


@pytest.fixture
def spawn(owner):
    """`spawn(command, env=, cwd=)`: any other program, as a `Process`."""
    return lambda command, **options: owner.own(Process(command, owner.path("process"), **options))


@pytest.fixture
def java(spawn):
    """`java(folder, main_class, *arguments)`: a `Process` from test/interop/<folder>/."""
    return lambda *arguments: spawn(java_command(*arguments))


@pytest.fixture
def curator(zk, java):
    """`Curator`'s service discovery on `zk`."""
    return Curator(java("curator", "Discovery", zk.connect, zk.root))


@pytest.fixture
def make_spring(zk, owner):
    """`make_spring(name=, cache_ttl=, config=, profiles=, properties=)`: a `SpringApp` on `zk`.

    It takes seconds to start. Mark the test `spring`.
    """

    def make(**options):
        app = owner.own(SpringApp(owner.path("spring"), zk.connect, **options))
        return app.wait_until_started()

    return make
