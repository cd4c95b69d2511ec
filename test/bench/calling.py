"""Scenarios: the time of one balanced call, as a program in Python, Go or Node feels it.

Each program in test/peers/timed/ uses its language's ordinary client, which keeps its connections.
For each line of its input it makes calls for that many seconds, one after another, and prints the
seconds that each took. It calls its URLs in turn, or with `pick` the instance that its URL gives.
"""

import os
import statistics
import subprocess
import sys
import time
from pathlib import Path
from typing import Callable

from harness import wait_until
from harness.agent import Agent
from harness.cache import REPOSITORY, built_once

from . import proxies
from .lab import Lab
from .model import Contender, Metric, Sample, Scenario, Trial
from .proxies import SERVICE

_SOURCES = REPOSITORY / "test/peers/timed"
_MEDIAN, _P99 = Metric("median µs"), Metric("p99 µs")

Command = Callable[[Lab], list[object]]


def _python(lab: Lab) -> list[object]:
    lab.note_package("requests", "python3-requests")
    return [lab.require("Python", sys.executable, "--version"), _SOURCES / "caller.py"]


def _go(lab: Lab) -> list[object]:
    go, source = lab.require("Go", "go", "version"), _SOURCES / "caller.go"

    def build(folder: Path) -> None:
        env = {**os.environ, "GO111MODULE": "off"}
        subprocess.run([go, "build", "-o", folder / "caller", source], env=env, check=True)

    return [built_once("bench-go-caller", [source], build) / "caller"]


def _node(lab: Lab) -> list[object]:
    return [lab.require("Node", "node", "--version"), _SOURCES / "caller.js"]


def _agent(lab: Lab) -> Agent:
    return proxies.agent(lab, lab.shared(proxies.http_instances))


def _caller(command: Command, way: str) -> Contender:
    def prepare(lab: Lab) -> Trial:
        agent, ports = lab.shared(_agent), lab.shared(proxies.http_instances)
        proxy, variables = f"http://127.0.0.1:{agent.config['proxy']['listen']}", []
        if way == "direct":
            urls = [f"http://127.0.0.1:{port}/small" for port in ports]
        elif way == "pick":
            urls = [f"{agent.url}/v1/pick/{SERVICE}"]
        elif command is _node:  # Its fetch ignores the variable.
            urls = [f"{proxy}/{SERVICE}/small"]
        else:
            urls, variables = [f"http://{SERVICE}/small"], [f"http_proxy={proxy}"]
        # With no other variables, since requests reads them all for each call.
        process = lab.spawn(["env", "-i", *variables, *command(lab), way, *urls])

        def rounds() -> list[str]:
            assert process.running, process
            return process.stdout.split("\n")[:-1]

        def trial() -> Sample:
            done = len(rounds())
            process.send(f"{lab.settings.seconds}\n")
            time.sleep(lab.settings.seconds)  # Looking meanwhile would take the caller's core.
            times = [float(word) * 1e6 for word in wait_until(lambda: rounds()[done:])[0].split()]
            hundredths = statistics.quantiles(times, n=100, method="inclusive")
            return {_MEDIAN: hundredths[49], _P99: hundredths[98]}

        trial()  # Opens the connections, and lets Node compile.
        return trial

    return prepare


SCENARIOS = [
    Scenario(
        f"call-{language.lower()}",
        f"a call from {language} through the proxy, beside a pick and then the call",
        _caller(command, "proxy"),
        {"pick, then call": _caller(command, "pick"), "direct": _caller(command, "direct")},
        long=True,
    )
    for language, command in (("Python", _python), ("Go", _go), ("Node", _node))
]
