"""Scenarios: how soon a new process answers and holds the registry, and in how much memory."""

import itertools
import time
from typing import Callable, Sequence

from harness.agent import Agent
from harness.process import Process
from harness.security import Security

from . import servers
from .estate import Shape
from .lab import Lab
from .model import MEMORY, Contender, Metric, Sample, Scenario, Share, Target, Trial
from .registry import HUGE, LARGE, TIMEOUT, USUAL, Registry
from .registry import look, milliseconds_until, registry, time_reader

_TIME, _FIRST, _WHOLE = Metric("ms"), Metric("first answer ms"), Metric("whole load ms")
_AGENT_CPU, _SERVER_CPU = Metric("agent's CPU ms"), Metric("server's CPU ms")


def _launch_cold(agent: Agent) -> float:
    """Returns when that was."""
    (agent.state_dir / "catalog").unlink(missing_ok=True)
    start = time.monotonic()
    agent.launch()
    return start


def _load_cold(agent: Agent, source: Registry) -> float:
    """Returns the milliseconds until it holds everything."""
    return milliseconds_until(lambda: source.is_held_by(agent), _launch_cold(agent), agent.process)


def _weight(lab: Lab, process: Process) -> Sample:
    time.sleep(lab.settings.seconds)
    return {MEMORY: process.rss() / 1e6}


def _cold_agent(shape: Shape, weigh: bool = False) -> Contender:
    def prepare(lab: Lab) -> Trial:
        source, features = registry(lab, shape), servers.Features()
        agent = servers.new_agent(lab, source.tree.connect, **(features.settings if weigh else {}))

        def trial() -> Sample:
            sample = {_TIME: _load_cold(agent, source)}
            if weigh:
                features.use()
                sample |= _weight(lab, agent.process)
            agent.stop()
            return sample

        return trial

    return prepare


def _secure_registry(lab: Lab) -> Registry:
    return Registry(lab, USUAL, Security(lab.path("security")))


def _from_secure_server(tls: bool) -> Contender:
    """The server's own CPU time shows how much of the wait is Java's encryption."""

    def prepare(lab: Lab) -> Trial:
        source = lab.shared(_secure_registry)
        server = source.server
        assert server.security
        connect = f"127.0.0.1:{server.secure_port if tls else server.port}"
        agent = servers.new_agent(lab, connect, zookeeper=server.security.settings if tls else {})

        def trial() -> Sample:
            before = server.process.cpu_seconds()
            sample = {
                _TIME: _load_cold(agent, source),
                _AGENT_CPU: agent.process.cpu_seconds() * 1000,
                _SERVER_CPU: (server.process.cpu_seconds() - before) * 1000,
            }
            agent.stop()
            return sample

        for _ in range(15):  # The JVM takes about so long to compile its ciphers.
            trial()
        return trial

    return prepare


def _from_snapshot(lab: Lab) -> Trial:
    source = registry(lab, USUAL)
    agent = servers.new_agent(lab, source.tree.connect)
    path = f"/v1/pick/{max(source.estate)}"

    def trial() -> Sample:
        start = time.monotonic()
        agent.launch()
        milliseconds = milliseconds_until(lambda: look(agent, path), start, agent.process)
        assert look(agent, "/v1/status")["catalog"]["healthy"] == source.count, agent.process
        assert "from the snapshot" in agent.process.stderr, agent.process
        agent.stop()
        return {_TIME: milliseconds}

    _load_cold(agent, source)
    agent.stop(timeout=TIMEOUT)
    return trial


def _first_answer(lab: Lab) -> Trial:
    source = registry(lab, LARGE)
    agent = servers.new_agent(lab, source.tree.connect)
    names = itertools.cycle(source.late_services(lab.settings.seed))

    def trial() -> Sample:
        name = next(names)
        ids = sorted(each.id for each in source.estate[name])

        def is_answered() -> bool:
            answer = look(agent, f"/v1/services/{name}?order=id")
            assert not answer or [each["id"] for each in answer["instances"]] == ids, answer
            return bool(answer)

        start = _launch_cold(agent)
        first = milliseconds_until(is_answered, start, agent.process)
        whole = milliseconds_until(lambda: source.is_held_by(agent), start, agent.process)
        agent.stop()
        return {_FIRST: first, _WHOLE: whole}

    return trial


def _bare_service(lab: Lab) -> Trial:
    source = registry(lab, LARGE)
    names = itertools.cycle(source.late_services(lab.settings.seed))

    def trial() -> Sample:
        milliseconds, process = time_reader(lab, source.bare_command(lab, next(names)), LARGE.size)
        process.stop()
        return {_FIRST: milliseconds}

    return trial


def _peer(
    make_command: Callable[[Lab, Registry], Sequence[object]], shape: Shape, weigh: bool
) -> Contender:
    def prepare(lab: Lab) -> Trial:
        source = registry(lab, shape)
        command = make_command(lab, source)

        def trial() -> Sample:
            milliseconds, process = time_reader(lab, command, source.count)
            sample = {_TIME: milliseconds, **(_weight(lab, process) if weigh else {})}
            process.stop()
            return sample

        return trial

    return prepare


def _cold_start(shape: Shape, weigh: bool) -> Scenario:
    """Weighing here saves loading the largest registry a second time."""
    count = shape.services * shape.size
    targets = [Target("Curator", _TIME, 3), Target("bare reads", _TIME, 1 / 1.25)]
    return Scenario(
        f"start-{count}",
        f"from a cold start to a catalog of {count:,} instances" + ", and its memory" * weigh,
        _cold_agent(shape, weigh),
        {
            "Curator": _peer(lambda lab, r: servers.curator_command(lab, r.tree), shape, weigh),
            "bare reads": _peer(lambda lab, r: r.bare_command(lab), shape, weigh),
        },
        targets + [Target("Curator", MEMORY, 6)] * weigh,
        long=True,
    )


SCENARIOS = [
    _cold_start(USUAL, weigh=False),
    _cold_start(HUGE, weigh=True),
    Scenario(
        "start-tls",
        "from a cold start to a catalog of 10,000 instances, over TLS",
        _from_secure_server(tls=True),
        {"the clear": _from_secure_server(tls=False)},
        [Target("the clear", _TIME, 1 / 1.3)],
    ),
    Scenario(
        "start-snapshot",
        "the first pick after a start from a snapshot of 10,000 instances",
        _from_snapshot,
        {"cold start": _cold_agent(USUAL)},
        [Target("cold start", _TIME, 5)],
    ),
    Scenario(
        "first-answer",
        "a cold agent's first list of a service that is asked for, among 50,000 instances",
        _first_answer,
        {"bare reads of it": _bare_service},
        shares=[Share(_FIRST, _WHOLE, 1 / 20)],
        long=True,
    ),
]
