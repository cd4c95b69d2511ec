"""Runs the chosen scenarios, each contender in turn, round after round."""

import argparse
import contextlib
import fnmatch
import math
import platform
import re
import shutil
import sys
import tempfile
import time
import traceback
from pathlib import Path

from . import calling, churn, connections, fleet, interfaces, locks, lookups, memory
from . import propagation, proxying, rest, resyncs, scaling, sickness, starts, turns
from .lab import Lab, Missing, Settings
from .model import Sample, Scenario, Study, Trial
from .report import OURS, Results, print_results

OTHER_BUILD = "other build"
SCENARIOS: list[Scenario | Study] = [
    *lookups.SCENARIOS,
    *connections.SCENARIOS,
    *churn.SCENARIOS,
    *interfaces.SCENARIOS,
    *proxying.SCENARIOS,
    *calling.SCENARIOS,
    *sickness.SCENARIOS,
    *propagation.SCENARIOS,
    *starts.SCENARIOS,
    *resyncs.SCENARIOS,
    *memory.SCENARIOS,
    *rest.SCENARIOS,
    *locks.SCENARIOS,
    *turns.SCENARIOS,
    *scaling.SCENARIOS,
    *fleet.SCENARIOS,
]


def measure(lab: Lab, scenario: Scenario) -> Results:
    trials: dict[str, Trial] = {OURS: scenario.ours(lab)}
    results: dict[str, list[Sample]] = {OURS: []}
    for name, contender in ({} if lab.settings.no_peers else scenario.peers).items():
        try:
            trials[name] = contender(lab)
            results[name] = []
        except Missing as missing:
            print(f"  {name} is skipped: {missing}")
    if lab.settings.beside:
        trials[OTHER_BUILD] = scenario.ours(lab.with_binary(lab.settings.beside, OTHER_BUILD))
        results[OTHER_BUILD] = []
    rounds = lab.settings.rounds
    for number in range(math.ceil(rounds / 2) if scenario.long else rounds):
        # The order flips, so that a drift in the machine's speed favours nobody.
        for name in reversed(trials) if number % 2 else trials:
            results[name].append(trials[name]())
    return results


def positive(text: str) -> int:
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def factor(text: str) -> float:
    if not 0 < float(text) < 2:  # From there, some sizes pass the agent's limits.
        raise ValueError(text)
    return float(text)


def executable(text: str) -> Path:
    if not (path := shutil.which(text)):
        raise ValueError(text)
    return Path(path).resolve()


def run(lab: Lab, scenario: Scenario | Study) -> bool:
    """False if it broke down, which should not cost the scenarios after it."""
    print(f"\n{scenario.name}: {scenario.title}", flush=True)
    start = time.monotonic()
    try:
        with contextlib.closing(lab):
            if isinstance(scenario, Study):
                scenario.run(lab)
            else:
                print_results(scenario, measure(lab, scenario))
    except Exception:
        traceback.print_exc()
        return False
    print(f"  took {time.monotonic() - start:.0f} s")
    return True


def parse_arguments() -> tuple[list[Scenario | Study], Settings]:
    parser = argparse.ArgumentParser(
        prog="./dev bench",
        description="Measures zkside beside nginx, HAProxy, Traefik, Caddy, Consul and Curator.",
        epilog="scenarios:\n" + "\n".join(f"  {s.name:24}{s.title}" for s in SCENARIOS),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("names", nargs="*", metavar="SCENARIO", help="such as pick or 'list-*'")
    parser.add_argument("--rounds", type=positive, default=5, help="per contender (5)")
    parser.add_argument("--seconds", type=positive, default=2, help="per round (2)")
    parser.add_argument("--connections", type=positive, default=16, help="kept busy (16)")
    parser.add_argument("--seed", type=int, default=1, help="for names and payloads (1)")
    parser.add_argument("--scale", type=factor, default=1, help="multiplies sizes; below 2 (1)")
    parser.add_argument("--beside", type=executable, metavar="ZKSIDE", help="another build")
    parser.add_argument("--no-peers", action="store_true", help="measure only zkside")
    options = vars(parser.parse_args())
    known = {scenario.name: scenario for scenario in SCENARIOS}
    chosen: dict[str, Scenario | Study] = {}
    for pattern in options.pop("names") or ["*"]:
        if not (names := fnmatch.filter(known, pattern)):
            parser.error(f"no scenario is named {pattern}; choose from {', '.join(known)}")
        chosen |= {name: known[name] for name in names}
    return list(chosen.values()), Settings(**options)


def main() -> None:
    scenarios, settings = parse_arguments()
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    with tempfile.TemporaryDirectory(prefix="zkside-bench-") as folder:
        lab = Lab(Path(folder), settings)
        print(f"{model[1] if model else platform.machine()}, {lab.layout}")
        print(", ".join(f"{name} {value}" for name, value in vars(settings).items()))
        print("Medians, with the range of the rounds. An advantage above 1x is in zkside's favour.")
        if settings.scale != 1:
            print(f"Sizes are {settings.scale:g} times those in the titles.")
        with contextlib.closing(lab.lasting):
            broken = [scenario.name for scenario in scenarios if not run(lab, scenario)]
    print("\nVersions", *(f"{name}: {text}" for name, text in lab.versions.items()), sep="\n  ")
    if broken:
        sys.exit(f"\nBroke down: {', '.join(broken)}")


if __name__ == "__main__":
    try:
        main()
    except KeyboardInterrupt:
        sys.exit(130)
