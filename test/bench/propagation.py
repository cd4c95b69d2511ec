"""Scenarios: from a write to the answer of a caller that waits for it. Disk sync is on."""

import os
import select
import statistics
import time
from typing import Callable, Protocol

from harness import spring_instance, wait_until, web
from harness.process import Process
from harness.tree import Tree

from . import servers
from .estate import Shape
from .lab import Lab
from .model import Metric, Sample, Scenario, Target, Trial
from .programs import program

_MEDIAN, _P90 = Metric("median ms"), Metric("p90 ms")
_TEN = Shape(1, 10)
_NEWCOMER, _NEWCOMER_PORT = "newcomer", 7999
_PAUSE = 0.01  # Lets a long poll reach its server before the write does.
_TIMEOUT = 20
_CPU = Metric("CPU ms/deletion")
_CONTEXT, _VALUES = "/config/shop", 5000
_LISTING_PAUSE = 0.1  # Outlasts a listing, and the agent's pause before the next.

# Starts to add (True) or remove an instance, and returns the function that waits for the result.
Writer = Callable[[bool], Callable[[], object]]


class Waiter(Protocol):
    def until(self, present: bool) -> float:
        """When the first answer began to arrive in which the newcomer is, or is not, present."""


def _readable_at(descriptor: int) -> float:
    poller = select.poll()
    poller.register(descriptor, select.POLLIN)
    assert poller.poll(_TIMEOUT * 1000), "a write never reached the waiting caller"
    return time.monotonic()


class _LongPoll:
    """Keeps one request waiting. `read` gives a reply's index and the ports that it lists."""

    def __init__(
        self, port: int, path: str, read: Callable[[web.Reply], tuple[str, list[int]]]
    ) -> None:
        self._port, self._path, self._read = port, path, read
        self._call = web.Call(port, "GET", path)
        self.until(False)

    def until(self, present: bool) -> float:
        deadline = time.monotonic() + _TIMEOUT
        while (arrived := _readable_at(self._call.socket.fileno())) < deadline:
            index, ports = self._read(self._call.reply().expect(200))
            self._call = web.Call(self._port, "GET", f"{self._path}?index={index}&wait=600s")
            if (_NEWCOMER_PORT in ports) == present:
                return arrived
        raise AssertionError(f"{self._path} never showed the write")

    def close(self) -> None:
        self._call.close()


class _BareWatcher:
    def __init__(self, lab: Lab, tree: Tree, path: str) -> None:
        pipe = lab.path("pipe")
        os.mkfifo(pipe)
        self._pipe = os.open(pipe, os.O_RDWR)
        watcher = program(lab, "watch_service")
        self.process = lab.spawn([*lab.pinned, watcher, tree.connect, path, pipe])
        self.until(False)

    def until(self, present: bool) -> float:
        arrived = _readable_at(self._pipe)
        assert os.read(self._pipe, 1) == (b"+" if present else b"-")
        return arrived

    def close(self) -> None:
        os.close(self._pipe)


def _trial(lab: Lab, write: Writer, waiter: Waiter) -> Trial:
    def delay(present: bool) -> float:
        time.sleep(_PAUSE)
        start = time.monotonic()
        finish = write(present)
        arrived = waiter.until(present)
        finish()
        return (arrived - start) * 1000

    def trial() -> Sample:
        delays: list[float] = []
        end = time.monotonic() + lab.settings.seconds
        while len(delays) < 2 or time.monotonic() < end:
            delays.append(delay(True))
            delay(False)
        tenths = statistics.quantiles(delays, n=10, method="inclusive")
        return {_MEDIAN: tenths[4], _P90: tenths[8]}

    trial()
    return trial


def _tree(lab: Lab) -> Tree:
    return servers.zookeeper(lab, _TEN, ["forceSync=yes"])


def _agent_waiter(lab: Lab, tree: Tree) -> Waiter:
    def read(reply: web.Reply) -> tuple[str, list[int]]:
        return reply.json["index"], [each["port"] for each in reply.json["instances"]]

    agent = servers.new_agent(lab, tree.connect).start()
    path = f"/v1/services/{servers.first_service(lab, _TEN)}"
    return lab.own(_LongPoll(agent.port, path, read))


def _through_agents(lab: Lab) -> Trial:
    tree = _tree(lab)
    agent = servers.new_agent(lab, tree.connect).start()
    service = {"name": servers.first_service(lab, _TEN), "port": _NEWCOMER_PORT, "checks": []}

    def write(present: bool) -> Callable[[], object]:
        path = f"/v1/local/{_NEWCOMER}?wait=20s"
        call = agent.send("PUT", path, json=service) if present else agent.send("DELETE", path)
        return lambda: call.reply().expect(200)

    return _trial(lab, write, _agent_waiter(lab, tree))


def _through_consul(lab: Lab) -> Trial:
    writer, reader = servers.consul(lab, _TEN), servers.consul(lab, _TEN)
    name = servers.first_service(lab, _TEN)
    service = {"ID": _NEWCOMER, "Name": name, "Port": _NEWCOMER_PORT}

    def write(present: bool) -> Callable[[], object]:
        path, body = ("register", service) if present else (f"deregister/{_NEWCOMER}", None)
        call = web.Call(writer.port, "PUT", f"/v1/agent/service/{path}", json=body)
        return lambda: call.reply().expect(200)

    def read(reply: web.Reply) -> tuple[str, list[int]]:
        return reply.headers["X-Consul-Index"], [each["Service"]["Port"] for each in reply.json]

    servers.wait_for_consul_sync(writer)
    return _trial(lab, write, lab.own(_LongPoll(reader.port, f"/v1/health/service/{name}", read)))


def _direct_writer(lab: Lab, tree: Tree) -> Writer:
    name = servers.first_service(lab, _TEN)
    path, data = tree.path(name, _NEWCOMER), spring_instance(name, _NEWCOMER, port=_NEWCOMER_PORT)

    def write(present: bool) -> Callable[[], object]:
        result = tree.client.create_async(path, data) if present else tree.client.delete_async(path)
        return lambda: result.get(timeout=_TIMEOUT)

    return write


# Each of these has a server of its own, or one would be at work while the other is timed.
def _to_agent(lab: Lab) -> Trial:
    tree = _tree(lab)
    return _trial(lab, _direct_writer(lab, tree), _agent_waiter(lab, tree))


def _to_bare_watcher(lab: Lab) -> Trial:
    tree = _tree(lab)
    watcher = lab.own(_BareWatcher(lab, tree, f"{tree.root}/{servers.first_service(lab, _TEN)}"))
    return _trial(lab, _direct_writer(lab, tree), watcher)


def _large_context(lab: Lab) -> Tree:
    tree = servers.zookeeper_server(lab).tree()
    tree.create_many((f"{_CONTEXT}/key{n}", b"value") for n in range(lab.sized(_VALUES)))
    return tree


def _deletions(lab: Lab, tree: Tree, process: Process, delete: Callable[[], object]) -> Trial:
    def cost() -> float:
        tree.client.create(f"{_CONTEXT}/extra", b"value")
        time.sleep(_LISTING_PAUSE)
        before = process.cpu_seconds()
        delete()
        time.sleep(_LISTING_PAUSE)
        return (process.cpu_seconds() - before) * 1000

    def trial() -> Sample:
        costs, end = [cost()], time.monotonic() + lab.settings.seconds
        while time.monotonic() < end:
            costs.append(cost())
        return {_CPU: statistics.median(costs)}

    return trial


def _deleted_by_agent(lab: Lab) -> Trial:
    tree = _large_context(lab)
    agent = servers.new_agent(lab, tree.connect).start()
    wait_until(lambda: agent.get("/v1/config/shop", unix=True).status == 200, _TIMEOUT)
    path = "/v1/config-values/shop/extra"
    return _deletions(lab, tree, agent.process, lambda: agent.delete(path).expect(204))


def _deleted_beside_bare_watcher(lab: Lab) -> Trial:
    tree = _large_context(lab)
    watcher = lab.own(_BareWatcher(lab, tree, _CONTEXT))
    return _deletions(lab, tree, watcher.process, lambda: tree.client.delete(f"{_CONTEXT}/extra"))


SCENARIOS = [
    Scenario(
        "spread",
        "from a registration on one agent to the answer of a caller waiting on another",
        _through_agents,
        {"Consul": _through_consul, "bare watcher": _to_bare_watcher},
        [Target("bare watcher", _MEDIAN, 1 / 1.25)],
        long=True,
    ),
    Scenario(
        "spread-bare",
        "from a node's creation in ZooKeeper to the answer of a waiting caller",
        _to_agent,
        {"bare watcher": _to_bare_watcher},
        [Target("bare watcher", _MEDIAN, 1, slack=1)],
        long=True,
    ),
    Scenario(
        "config-delete",
        "deleting one value of a large configuration context that the agent follows",
        _deleted_by_agent,
        {"bare watcher": _deleted_beside_bare_watcher},
    ),
]
