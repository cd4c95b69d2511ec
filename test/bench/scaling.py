"""Study: whether any route or command costs more than its work explains, on a large site."""

import statistics
import time
from pathlib import Path
from typing import NamedTuple, Sequence

from harness.process import Process

from .lab import Lab
from .model import Study
from .report import number, print_table, print_verdict
from .scaling_calls import Call
from .scaling_interfaces import INTERFACES, Caller, Interface, without_a_call
from .sites import Site, Sizes, large_sizes

_FACTOR = 100  # The small site has a hundredth of everything.
_TOLERANCE = 2  # For memory that no longer fits the processor's cache.
_QUIET_SECONDS = 0.001


class _Cost(NamedTuple):
    milliseconds: float
    agent_cpu_milliseconds: float


class _Row(NamedTuple):
    cells: list[str]
    excess: float  # How many times as much as its work the cost has grown.


class _Effort(NamedTuple):
    """A cycle is repeated `least` times, and then up to `most` until it has taken so long."""

    least: int
    most: int
    seconds: float


# A first look can be wrong, as when a snapshot is saved meanwhile. So it only chooses the cycles
# that get a long one: those with a row that comes near the tolerance.
_SUSPECT = 1.6
_FIRST_LOOK, _LONG_LOOK = _Effort(1, 7, 0.15), _Effort(11, 41, 1)


def _cpu_seconds_once_quiet(process: Process) -> float:
    """What a call leaves to be done after its reply is its own cost, and not the next call's."""
    stat = Path(f"/proc/{process.pid}/stat")
    while True:
        before = process.cpu_seconds()
        time.sleep(_QUIET_SECONDS)
        asleep = stat.read_text().rpartition(") ")[2].startswith("S")
        if asleep and process.cpu_seconds() == before:
            return before


def _cost(caller: Caller, call: Call, interface: Interface) -> _Cost:
    process = caller.site.agent.process
    cpu, start = process.cpu_seconds(), time.monotonic()
    caller.make(call, interface)
    seconds = time.monotonic() - start
    return _Cost(seconds * 1000, (_cpu_seconds_once_quiet(process) - cpu) * 1000)


def _usual(costs: Sequence[_Cost]) -> _Cost:
    """The shortest time, since three processes' waits for a core can only add to it."""
    return _Cost(
        min(cost.milliseconds for cost in costs),
        statistics.median(cost.agent_cpu_milliseconds for cost in costs),
    )


def _row(call: Call, interface: str, small: _Cost, large: _Cost, factor: float) -> _Row:
    work = factor if call.grows else 1
    cells, excess = [call.text, interface, f"{work:.0f}x"], 0.0
    for before, after in zip(small, large):
        if before < 0.001:  # The agent took no part.
            cells += ["", ""]
            continue
        cells += [f"{number(before)} > {number(after)}", f"{after / before:.1f}x"]
        excess = max(excess, after / before / work)
    return _Row([*cells, "FASTER THAN ITS WORK" if excess > _TOLERANCE else ""], excess)


def _rows(
    callers: Sequence[Caller],
    interface: Interface,
    cycle: Sequence[Call],
    factor: float,
    effort: _Effort,
) -> list[_Row]:
    """The sites take turns, so that a drift in the machine's speed falls on both."""
    costs: list[list[list[_Cost]]] = [[[] for _ in callers] for _ in cycle]
    end = time.monotonic() + effort.seconds
    for repeat in range(1, effort.most + 1):
        for site, caller in enumerate(callers):
            caller.site.wait_until_it_lists(caller.site.count)  # Some calls end in the background.
            _cpu_seconds_once_quiet(caller.site.agent.process)
            for position, call in enumerate(cycle):
                costs[position][site].append(_cost(caller, call, interface))
        if repeat >= effort.least and time.monotonic() > end:
            break
    rows = []
    for call, by_site in zip(cycle, costs):
        small, large = map(_usual, by_site)
        rows.append(_row(call, interface.name, small, large, factor))
    return rows


def _run(lab: Lab) -> None:
    large = large_sizes(lab)
    small = Sizes(*(max(2, size // _FACTOR) for size in large))
    factor = max(many / few for few, many in zip(small, large))
    for name, few, many in zip(Sizes._fields, small, large):
        print(f"  {name.replace('_', ' ')}: {few:,} > {many:,}")
    callers = [Caller(Site(lab, sizes), lab.settings.seed) for sizes in (small, large)]
    missing = without_a_call(callers[0].site)

    table = []
    for interface in INTERFACES:
        for cycle in interface.cycles:
            rows = _rows(callers, interface, cycle, factor, _FIRST_LOOK)
            if any(row.excess > _SUSPECT for row in rows):
                rows = _rows(callers, interface, cycle, factor, _LONG_LOOK)
            table += rows
    table.sort(key=lambda row: max(row.excess, _SUSPECT))  # The worst rows come last.
    heads = ["", "by", "work", "ms/call", "growth", "agent's CPU ms", "growth", ""]
    print_table([heads, *(row.cells for row in table)])
    flagged = table[-1].excess > _TOLERANCE
    print_verdict(f"that no cost grows over {_TOLERANCE} times as much as its work", not flagged)
    assert not missing, f"add a call to scaling_calls.py for each of {missing}"


SCENARIOS = [Study("scaling", "every route and command, on a small and a large site", _run)]
