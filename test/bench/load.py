"""HTTP load, and what it costs the server."""

import json
import subprocess
from pathlib import Path
from typing import Sequence

from harness.process import Process

from .lab import Lab
from .model import CPU, P99, RATE, Sample, Trial
from .programs import program

_WARM_UP_SECONDS = 1


def _measure(server: Process, command: Sequence[str]) -> Sample:
    before = server.cpu_seconds()
    output = subprocess.check_output(command, text=True)
    cpu_seconds = server.cpu_seconds() - before
    result = json.loads(output.splitlines()[-1])
    if result["errors"] or not result["requests"]:
        raise RuntimeError(f"requests failed:\n{output}\n{server}")
    return {
        CPU: cpu_seconds * 1e6 / result["requests"],
        RATE: result["requests"] * 1e6 / result["duration_us"],
        P99: result["p99_us"] / 1000,
    }


def http_trial(
    lab: Lab,
    server: Process,
    port: int,
    paths: Sequence[str],
    headers: Sequence[str] = (),
    connections: int = 0,
) -> Trial:
    """Warms the server up, and returns the trial that requests `paths` in turn."""
    wrk = lab.require("wrk", "wrk", "--version")
    connections = connections or lab.settings.connections

    def load(seconds: int) -> Sample:
        command = [
            wrk,
            "--threads=1",
            f"--connections={connections}",
            *(f"--header={header}" for header in headers),
            f"--duration={seconds}s",
            "--timeout=30s",
            f"--script={Path(__file__).with_name('wrk.lua')}",
            f"http://127.0.0.1:{port}",
            "--",
            *paths,
        ]
        return _measure(server, command)

    load(_WARM_UP_SECONDS)
    # Each round opens its connections afresh, and ends with a request under way on each.
    return lambda: load(lab.settings.seconds * (3 if connections >= 1000 else 1))


def one_caller_trial(
    lab: Lab, server: Process, target: int | Path, path: str, rate: int = 0, reconnect: bool = False
) -> Trial:
    """The same for one caller, on a port or a Unix socket, at a fixed `rate` if one is given."""
    caller = program(lab, "one_caller")

    def load(seconds: int) -> Sample:
        words = [caller, target, path, seconds, rate, "reconnect" if reconnect else "keep"]
        return _measure(server, [str(word) for word in words])

    load(_WARM_UP_SECONDS)
    return lambda: load(lab.settings.seconds)
