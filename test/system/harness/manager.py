"""systemd's side of its protocols: notifications, passed sockets and the journal's stream.

As a program, it is the step between fork and exec: it fetches the descriptors from the test,
puts them where systemd would, and becomes the command.
"""

import contextlib
import fcntl
import os
import socket
import sys
from pathlib import Path
from threading import Lock, Thread

_FIRST_PASSED = 3


class Manager:
    """Start an agent with this `env` and `wrapper`. Sockets stay open between starts."""

    def __init__(self, folder: Path) -> None:
        folder.mkdir()
        self._cleanup = contextlib.ExitStack()
        self._passed: list[socket.socket] = []
        self._stored: dict[str, socket.socket] = {}
        self._messages: list[str] = []
        self._reading = Lock()
        self._journal_text = b""
        self._journal: socket.socket | None = None
        self._journal_input: socket.socket | None = None
        self._notify = self._bound(folder / "notify", socket.SOCK_DGRAM)
        self._notify.setblocking(False)
        self._handover = self._bound(folder / "handover", socket.SOCK_STREAM)
        self.env = {"NOTIFY_SOCKET": str(folder / "notify")}
        self.wrapper = [sys.executable, "-I", __file__, str(folder / "handover")]
        self._thread = Thread(target=self._hand_over, daemon=True)
        self._thread.start()

    def listen(self, where: Path | int, kind: int = socket.SOCK_STREAM) -> None:
        """Hold a socket for the agent, at a path or a loopback port."""
        self._passed.append(self._bound(where, kind))

    def capture_journal(self, named: bool = True) -> None:
        """Make standard error a stream socket, and unless told not to, name it as journald does."""
        self._journal, self._journal_input = socket.socketpair()
        self._cleanup.enter_context(self._journal)
        self._cleanup.enter_context(self._journal_input)
        status = os.fstat(self._journal_input.fileno())
        self.env["JOURNAL_STREAM"] = f"{status.st_dev}:{status.st_ino + (not named)}"

    @property
    def journal(self) -> list[str]:
        """The lines that have come on that stream."""
        assert self._journal
        self._journal_text += b"".join(_pending(self._journal))
        return self._journal_text.decode().split("\n")[:-1]

    @property
    def messages(self) -> list[str]:
        """Every assignment notified so far, such as "READY=1"."""
        self._read_notifications()
        return self._messages

    def close(self) -> None:
        self._handover.shutdown(socket.SHUT_RDWR)
        self._thread.join()
        self._cleanup.close()

    def _read_notifications(self) -> None:
        with self._reading, contextlib.suppress(BlockingIOError):
            while True:
                datagram, ends, _, _ = socket.recv_fds(self._notify, 65536, 1)
                self._messages += (lines := datagram.decode().split("\n"))
                name = lines[-1].removeprefix("FDNAME=")
                if "FDSTORE=1" in lines:
                    self._stored[name] = self._cleanup.enter_context(socket.socket(fileno=ends[0]))
                if "FDSTOREREMOVE=1" in lines:
                    self._stored.pop(name).close()

    def _bound(self, where: Path | int, kind: int) -> socket.socket:
        is_path = isinstance(where, Path)
        end = socket.socket(socket.AF_UNIX if is_path else socket.AF_INET, kind)
        self._cleanup.enter_context(end).bind(str(where) if is_path else ("127.0.0.1", where))
        if kind == socket.SOCK_STREAM:
            end.listen(socket.SOMAXCONN)
        return end

    def _hand_over(self) -> None:
        with contextlib.suppress(OSError):
            while True:
                with self._handover.accept()[0] as child:
                    journal = [self._journal_input] if self._journal_input else []
                    self._read_notifications()
                    passed = [*self._passed, *self._stored.values()]
                    names = ":".join(["unit"] * len(self._passed) + list(self._stored))
                    kind = (b"j" if journal else b"-") + names.encode()
                    socket.send_fds(child, [kind], [end.fileno() for end in journal + passed])


def _pending(end: socket.socket) -> list[bytes]:
    pieces = []
    with contextlib.suppress(BlockingIOError):
        while True:
            pieces.append(end.recv(65536, socket.MSG_DONTWAIT))
    return pieces


def _become(handover: str, command: list[str]) -> None:
    with socket.socket(socket.AF_UNIX) as test:
        test.connect(handover)
        kind, received, _, _ = socket.recv_fds(test, 4096, 16)
    # Out of the way first, since they have arrived on the very numbers that are wanted.
    ends = [fcntl.fcntl(end, fcntl.F_DUPFD_CLOEXEC, 100) for end in received]
    for end in received:
        os.close(end)
    if kind.startswith(b"j"):
        os.dup2(ends.pop(0), sys.stderr.fileno())
    for number, end in enumerate(ends, _FIRST_PASSED):
        os.dup2(end, number)
    passed = {
        "LISTEN_PID": str(os.getpid()),
        "LISTEN_FDS": str(len(ends)),
        "LISTEN_FDNAMES": kind[1:].decode(),
    }
    os.execve(command[0], command, {**os.environ, **(passed if ends else {})})


if __name__ == "__main__":
    _become(sys.argv[1], sys.argv[2:])
