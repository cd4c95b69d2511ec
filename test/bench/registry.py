"""A large registry that several scenarios read, and the timing of those who read it."""

import json
import random
import re
import time
from typing import Any, Callable, Sequence

from harness import web
from harness.agent import Agent
from harness.process import Process
from harness.security import Security

from . import servers
from .estate import Shape
from .lab import Lab
from .programs import program

USUAL, LARGE, HUGE = Shape(500, 20), Shape(2500, 20), Shape(5000, 20)
TIMEOUT = 300

_WARM_UP_READS = 30000


class Registry:
    """A filled server whose JVM has compiled its reading, so that no contender pays for that.

    It lasts for the whole run, so a scenario may rewrite instances but not add or remove any.
    """

    def __init__(self, lab: Lab, shape: Shape, security: Security | None = None) -> None:
        self.server = servers.zookeeper_server(lab, security=security)
        self.tree = servers.fill(lab, self.server, shape)
        self.estate = lab.shared(servers.estate, shape)
        self.count = servers.instance_count(lab, shape)
        for _ in range(max(1, _WARM_UP_READS // (shape.services * shape.size))):
            time_reader(lab, self.bare_command(lab), self.count)[1].stop()

    def bare_command(self, lab: Lab, *service: str) -> Sequence[object]:
        reader = program(lab, "read_everything")
        return [*lab.pinned, reader, self.tree.connect, self.tree.root, *service]

    def late_services(self, seed: int) -> list[str]:
        """Shuffled. A reader comes to them late, by name as well as by the server's list."""
        listed = self.tree.client.get_children(self.tree.root)
        half = len(listed) // 2
        names = sorted(set(listed[half:]) & set(sorted(listed)[half:])) or listed[half:]
        random.Random(seed).shuffle(names)
        return names

    def is_held_by(self, agent: Agent) -> bool:
        status = look(agent, "/v1/status")
        loaded = status and status["ready"] and not status["stale"]
        return bool(loaded and status["catalog"]["healthy"] == self.count)


def registry(lab: Lab, shape: Shape) -> Registry:
    return lab.lasting.shared(Registry, shape)


def milliseconds_until(condition: Callable[[], object], start: float, process: Process) -> float:
    """Looks every half millisecond at first, and later at 1% of the time that has passed."""
    while not condition():
        elapsed = time.monotonic() - start
        assert process.running and elapsed < TIMEOUT, process
        time.sleep(max(0.0005, elapsed / 100))
    return (time.monotonic() - start) * 1000


def look(agent: Agent, path: str) -> Any:
    """The JSON of a 200, or else None.

    It uses no HTTP library, since it is called often and shares a core with ZooKeeper.
    """
    try:
        with web.connect(agent.socket) as peer, peer.makefile("rb") as reply:
            peer.sendall(f"GET {path} HTTP/1.0\r\nHost: localhost\r\n\r\n".encode())
            head, _, body = reply.read().partition(b"\r\n\r\n")
    except (ConnectionError, FileNotFoundError):
        return None
    return json.loads(body) if head[8:12] == b" 200" else None


def time_reader(lab: Lab, command: Sequence[object], count: int) -> tuple[float, Process]:
    """The milliseconds from starting a peer until it says that it has read so many instances."""
    start = time.monotonic()
    process = lab.spawn(command)
    milliseconds = milliseconds_until(
        lambda: re.search(r"^cached \d+\n", process.stdout, re.MULTILINE), start, process
    )
    assert f"cached {count}\n" in process.stdout, process
    return milliseconds, process
