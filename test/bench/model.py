"""What a benchmark is made of."""

from dataclasses import dataclass, field
from typing import Callable, Mapping, NamedTuple

from .lab import Lab


class Metric(NamedTuple):
    label: str
    more_is_better: bool = False
    compared: bool = True  # False for a figure that only zkside's rounds have.


CPU = Metric("CPU µs/request")
RATE = Metric("requests/s", more_is_better=True)
P99 = Metric("p99 ms")
MEMORY = Metric("resident MB")

Sample = Mapping[Metric, float]
Trial = Callable[[], Sample]  # One round's measurement.
Contender = Callable[[Lab], Trial]  # Starts what a trial needs; raises Missing to be skipped.


class Target(NamedTuple):
    """zkside should be `advantage` times as good as `peer`. 1 / 1.1 means "within 1.1x"."""

    peer: str
    metric: Metric
    advantage: float
    slack: float = 0  # Added to the peer's figure first, for "within 1 ms".
    in_every_round: bool = False  # Each round is judged beside the peer's, and not the medians.


class Share(NamedTuple):
    """One of zkside's figures should be at most `limit` times another, from the same rounds."""

    part: Metric
    whole: Metric
    limit: float


class Bound(NamedTuple):
    """In no round may zkside's figure be worse than `limit`."""

    metric: Metric
    limit: float


@dataclass
class Scenario:
    name: str
    title: str
    ours: Contender
    peers: Mapping[str, Contender]
    targets: list[Target] = field(default_factory=list)
    bounds: list[Bound] = field(default_factory=list)
    shares: list[Share] = field(default_factory=list)
    long: bool = False  # It gets half the rounds, rounded up.


class Study(NamedTuple):
    """A measurement with no peer and no rounds, which prints a table of its own."""

    name: str
    title: str
    run: Callable[[Lab], None]
