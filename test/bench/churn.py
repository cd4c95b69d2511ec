"""Scenario: the slowest picks of an agent that is busy following changes."""

import contextlib
import time
from typing import Iterator, Sequence

from harness import wait_for_value, web
from harness.agent import Agent

from . import servers
from .estate import Shape
from .lab import Lab
from .load import one_caller_trial
from .model import P99, RATE, Bound, Metric, Sample, Scenario, Target, Trial
from .programs import program

_ESTATE = Shape(500, 20)
_CHANGES_PER_SECOND, _WAITERS, _PICKS_PER_SECOND = 1000, 5000, 2000
_CHANGING_SHARE = 10  # One service in so many changes, and callers wait on the rest.
_CHANGES = Metric("changes/s", more_is_better=True, compared=False)


def _picks(lab: Lab) -> Trial:
    """Of a service that is among those that change."""
    agent = lab.shared(servers.zkside, _ESTATE)
    path = f"/v1/pick/{servers.first_service(lab, _ESTATE)}"
    trial = one_caller_trial(lab, agent.process, agent.port, path, rate=_PICKS_PER_SECOND)
    return lambda: {metric: value for metric, value in trial().items() if metric in (P99, RATE)}


@contextlib.contextmanager
def _waiting_callers(agent: Agent, polls: Sequence[str], count: int) -> Iterator[None]:
    def waiting() -> int:
        return int(agent.get("/v1/status").json["api"]["waiting"])

    with contextlib.ExitStack() as stack:
        for number in range(count):
            request = f"GET {polls[number % len(polls)]} HTTP/1.1\r\nHost: localhost\r\n\r\n"
            stack.enter_context(web.connect(agent.port)).sendall(request.encode())
        wait_for_value(waiting, count)
        yield
        assert waiting() == count, "a caller was woken by a change to another service"
    wait_for_value(waiting, 0)


def _busy(lab: Lab) -> Trial:
    agent, picks = lab.shared(servers.zkside, _ESTATE), _picks(lab)
    tree, estate = lab.shared(servers.zookeeper, _ESTATE), lab.shared(servers.estate, _ESTATE)
    names = list(estate)
    changing = names[::_CHANGING_SHARE]
    # Interleaved, so that consecutive changes go to different services.
    rows = zip(*(estate[name] for name in changing))
    nodes = [tree.path(each.service, each.id) for row in rows for each in row]
    lists = [f"/v1/services/{name}" for name in names if name not in changing]
    polls = [f"{path}?wait=10m&index={agent.get(path).json['index']}" for path in lists]
    # The extra second lets the changes begin before the picks and end after them.
    writer = [program(lab, "rewrite_instances"), tree.connect, _CHANGES_PER_SECOND]
    writer += [lab.settings.seconds + 1, *nodes]

    def versions_listed() -> dict[str, str]:
        listed = agent.get(f"/v1/services/{changing[0]}").json["instances"]
        return {each["id"]: each["metadata"]["version"] for each in listed}

    def trial() -> Sample:
        with _waiting_callers(agent, polls, lab.sized(_WAITERS)):
            process = lab.spawn(writer)
            process.wait_for_output("^started")
            time.sleep(0.4)
            sample = picks()
            assert process.wait(60) == 0, process
        written = tree.instances(changing[0]).items()
        wait_for_value(
            versions_listed, {id: node["payload"]["metadata"]["version"] for id, node in written}
        )
        # Keeps the last save of the snapshot out of the next round at rest.
        time.sleep(1.2 + servers.instance_count(lab, _ESTATE) / 10000)
        return {**sample, _CHANGES: float(process.wait_for_output(r"^rate (\S+)")[1])}

    trial()  # Lets ZooKeeper's JVM compile.
    return trial


SCENARIOS = [
    Scenario(
        "pick-churn",
        "picks during 1,000 changes a second, with 5,000 callers waiting on other services",
        _busy,
        {"at rest": _picks},
        [Target("at rest", P99, 1 / 1.5)],
        [Bound(_CHANGES, 0.98 * _CHANGES_PER_SECOND)],
    )
]
