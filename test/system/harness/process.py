"""Child processes whose output goes to files."""

import contextlib
import os
import re
import subprocess
import threading
import time
from pathlib import Path
from signal import SIGCONT, SIGKILL, SIGTERM
from typing import Mapping, Sequence

from .waiting import TIMEOUT, wait_until


class Process:
    """A running program, in its own process group, with a pipe for its input.

    Its output is kept in `<files>.out` and `<files>.err`.
    """

    def __init__(
        self,
        command: Sequence[object],
        files: Path,
        env: Mapping[str, str] | None = None,
        cwd: Path | None = None,
    ) -> None:
        self.command = [str(word) for word in command]
        self._out = files.with_name(files.name + ".out")
        self._err = files.with_name(files.name + ".err")
        # Nothing outlives a test run that is killed. The kernel ties that signal to the starting
        # thread, so only the main thread may ask for it.
        on_main_thread = threading.current_thread() is threading.main_thread()
        guard = ["/usr/bin/setpriv", "--pdeathsig", "KILL"] if on_main_thread else []
        with open(self._out, "wb") as out, open(self._err, "wb") as err:
            self._child = subprocess.Popen(
                guard + self.command,
                stdin=subprocess.PIPE,
                stdout=out,
                stderr=err,
                env=env,
                cwd=cwd,
                start_new_session=True,
            )
        self.pid = self._child.pid

    @property
    def stdout(self) -> str:
        """All that it has printed so far."""
        return self._out.read_text(errors="replace")

    @property
    def stderr(self) -> str:
        return self._err.read_text(errors="replace")

    @property
    def returncode(self) -> int | None:
        """None while it runs; minus the signal's number if one ended it."""
        return self._child.poll()

    @property
    def running(self) -> bool:
        return self.returncode is None

    def send(self, text: str) -> None:
        """Write to its input."""
        assert self._child.stdin
        self._child.stdin.write(text.encode())
        self._child.stdin.flush()

    def close_input(self) -> None:
        assert self._child.stdin
        with contextlib.suppress(BrokenPipeError):
            self._child.stdin.close()

    def wait_for_output(self, pattern: str, timeout: float = TIMEOUT) -> re.Match[str]:
        """The first match of a regular expression in its output. Fails early if it exits."""

        def search() -> re.Match[str] | None:
            running = self.running
            match = re.search(pattern, self.stdout + self.stderr, re.MULTILINE)
            assert match or running, f"exited before printing {pattern!r}: {self}"
            return match

        match: re.Match[str] = wait_until(search, timeout, f"{self.command} prints {pattern!r}")
        return match

    def signal(self, number: int) -> None:
        self._child.send_signal(number)

    def wait(self, timeout: float = TIMEOUT) -> int:
        """Wait for it to exit, and return its code."""
        return self._child.wait(timeout)

    def stop(self, number: int = SIGTERM, timeout: float = TIMEOUT) -> int:
        """Signal it, even if it is paused, and return its exit code."""
        # Not afterwards: SIGCONT cancels the stop that LeakSanitizer waits for at the exit.
        if number != SIGKILL:
            self.signal(SIGCONT)
        self.signal(number)
        return self.wait(timeout)

    def kill(self) -> None:
        """SIGKILL, to this process alone."""
        self.stop(SIGKILL)

    def close(self) -> None:
        """Kill it along with what it left in its process group."""
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.pid, SIGKILL)
        self.wait()
        self.close_input()

    def rss(self) -> int:
        """Resident memory in bytes."""
        pages = int(Path(f"/proc/{self.pid}/statm").read_text().split()[1])
        return pages * os.sysconf("SC_PAGE_SIZE")

    def descriptor_count(self) -> int:
        return len(os.listdir(f"/proc/{self.pid}/fd"))

    def cpu_seconds(self) -> float:
        """User and system time used so far, by all its threads."""
        return time.clock_gettime((~self.pid << 3) | 2)  # What clock_getcpuclockid(3) returns.

    def __repr__(self) -> str:
        state = "running" if self.running else f"exit code {self.returncode}"
        return f"{' '.join(self.command)} ({state})\n{self.stdout[-4000:]}{self.stderr[-4000:]}"
