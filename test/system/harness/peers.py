"""The commands of ordinary clients and servers, from test/peers/. None knows of zkside.

A client sends one POST, or one gRPC call, after another, and prints each answer on a line. It keeps
its connection if its library does. A server answers /echo with the request's body, and anything
else with its own port.
"""

import functools
import os
import subprocess
import sys
from pathlib import Path

from .cache import REPOSITORY, built_once

_SOURCE = REPOSITORY / "test/peers"
# As `./dev lint` has them: Debian's libraries, and nothing from the network.
_GO_SETTINGS = {
    "GO111MODULE": "off",
    "GOPATH": "/usr/share/gocode",
    "GOCACHE": str(REPOSITORY / "build/go-cache"),
}


def go(*arguments: object) -> list[object]:
    return [_go_program(), *arguments]


def node(*arguments: object) -> list[object]:
    return ["node", _SOURCE / "peer.js", *arguments]


def python(library: str, target: str) -> list[object]:
    return [sys.executable, _SOURCE / "client.py", library, target]


def gunicorn(port: int) -> list[object]:
    """With threads, since its default worker keeps no connection."""
    options = ["--bind", f"127.0.0.1:{port}", "--threads", 8, "--chdir", _SOURCE]
    return [sys.executable, "-B", "-m", "gunicorn", *options, "application"]


@functools.cache
def _go_program() -> Path:
    def build(folder: Path) -> None:
        command = ["go", "build", "-o", str(folder / "peer"), str(_SOURCE / "peer.go")]
        subprocess.run(command, env={**os.environ, **_GO_SETTINGS}, check=True)

    return built_once("go", [_SOURCE / "peer.go"], build) / "peer"
