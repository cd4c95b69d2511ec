"""Scenarios: resident memory."""

import time
from signal import SIGKILL, SIGTERM
from typing import Callable

from harness.process import Process

from . import servers
from .estate import Shape
from .lab import Lab
from .model import MEMORY, Contender, Sample, Scenario, Target, Trial

_EMPTY, _LARGE = Shape(0, 0), Shape(500, 20)


def _zkside(lab: Lab, shape: Shape) -> Process:
    features = servers.Features()
    agent = servers.zkside(lab, shape, **features.settings)
    features.use()
    return agent.process


def _resident(start: Callable[[Lab], Process], end: int = SIGTERM) -> Contender:
    """Each round starts the program afresh, and leaves it at rest for the length of a round."""

    def trial(lab: Lab) -> Sample:
        process = start(lab)
        time.sleep(lab.settings.seconds)
        sample = {MEMORY: process.rss() / 1e6}
        process.stop(end)
        return sample

    def prepare(lab: Lab) -> Trial:
        start(lab).stop(end)  # Finds a missing peer, and warms the page cache.
        return lambda: trial(lab)

    return prepare


SCENARIOS = [
    Scenario(
        "memory-empty",
        "at rest, with every feature on and an empty registry",
        _resident(lambda lab: _zkside(lab, _EMPTY)),
        # A Consul that has only just started may not heed SIGTERM.
        {"Consul": _resident(lambda lab: servers.consul(lab, _EMPTY).process, SIGKILL)},
        [Target("Consul", MEMORY, 4)],
    ),
    Scenario(
        "memory-10000",
        "at rest, with every feature on, holding 500 services of 20 instances",
        _resident(lambda lab: _zkside(lab, _LARGE)),
        {"Curator": _resident(lambda lab: servers.curator(lab, _LARGE))},
        [Target("Curator", MEMORY, 6)],
    ),
]
