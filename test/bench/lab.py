"""The bench's surroundings: cores, scratch files, and the programs that are running."""

import contextlib
import copy
import itertools
import os
import resource
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Callable, Protocol, Sequence, TypeVar, cast

from harness import programs
from harness.agent import BINARY, Agent
from harness.process import Process


class Missing(Exception):
    """A peer is not installed."""


class _Closable(Protocol):
    def close(self) -> None:
        ...


T = TypeVar("T")
Closable = TypeVar("Closable", bound=_Closable)


@dataclass
class Settings:
    rounds: int
    seconds: int
    connections: int
    seed: int
    scale: float
    beside: Path | None
    no_peers: bool


class Lab:
    """What is measured runs on the last core, and everything else on the others."""

    def __init__(self, folder: Path, settings: Settings) -> None:
        self.settings = settings
        self.binary, self.binary_name = BINARY, "zkside"
        self.versions: dict[str, str] = {}
        self._folder = folder
        self._numbers = itertools.count(1)
        self._cleanup = contextlib.ExitStack()
        self._shared: dict[object, object] = {}
        most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
        *others, last = sorted(os.sched_getaffinity(0))
        os.sched_setaffinity(0, others or [last])
        self.pinned = ["taskset", "--cpu-list", str(last)]  # Goes before a measured command.
        self.layout = f"measured on core {last}, loaded from {others or 'the same core'}"
        # What is started through `lasting` stays until the run ends. It is for a large registry,
        # which is slow to fill and does no work between the scenarios that read it.
        self.lasting = copy.copy(self)
        self.lasting._cleanup, self.lasting._shared = contextlib.ExitStack(), {}

    def with_binary(self, binary: Path, name: str) -> "Lab":
        """A view whose agents are another build. It shares the other servers that are running."""
        other = copy.copy(self)
        other.binary, other.binary_name = binary, name
        other._shared = {
            key: thing for key, thing in self._shared.items() if not isinstance(thing, Agent)
        }
        return other

    def sized(self, usual: int) -> int:
        """A count, at this run's scale."""
        return max(1, round(usual * self.settings.scale))

    def path(self, kind: str) -> Path:
        return self._folder / f"{kind}{next(self._numbers)}"

    def own(self, thing: Closable) -> Closable:
        """Close `thing` when the scenario ends."""
        self._cleanup.callback(thing.close)
        return thing

    def shared(self, make: Callable[..., T], *arguments: Any) -> T:
        """`make(lab, *arguments)`, called once in a scenario however many contenders ask."""
        key = (make, arguments)
        if key not in self._shared:
            self._shared[key] = make(self, *arguments)
        return cast(T, self._shared[key])

    def spawn(self, command: Sequence[object]) -> Process:
        return self.own(Process(command, self.path("process")))

    def require(self, name: str, program: str | Path, version_flag: str) -> str:
        """The path of a program, whose version goes into the report under `name`."""
        path = shutil.which(str(program))
        if not path:
            raise Missing(f"{program} is not on the PATH")
        if name not in self.versions:
            done = subprocess.run([path, version_flag], capture_output=True, text=True)
            self.versions[name] = (done.stdout + done.stderr).splitlines()[0]
        return path

    def require_from_conda(self, name: str) -> str:
        """The same for a peer that Debian lacks. One on the PATH is preferred."""
        command = name.lower()
        must_install = not shutil.which(command) and shutil.which("micromamba")
        return self.require(name, programs.program(command) if must_install else command, "version")

    def note_package(self, name: str, package: str) -> None:
        """Put the version of one of Debian's packages into the report."""
        query = ["dpkg-query", "--show", "--showformat=${Version}", package]
        self.versions[name] = subprocess.run(query, capture_output=True, text=True).stdout

    def close(self) -> None:
        """Stop everything, so that one scenario leaves no load for the next."""
        self._shared.clear()
        self._cleanup.close()
