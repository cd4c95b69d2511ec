"""An outside observer of a subtree."""

import contextlib
import queue
import socket
import struct
import threading
from typing import NamedTuple

from . import wire
from .waiting import TIMEOUT

_KINDS = {1: "created", 2: "deleted", 3: "changed"}
_PERSISTENT_RECURSIVE = 1
_SESSION_TIMEOUT_MS = 600_000  # Longer than any test, so it need not ping.


class Event(NamedTuple):
    kind: str  # "created", "deleted" or "changed"
    path: str


class Watcher:
    """Records every change at or below a path, with a recursive watch, which misses none.

    It has a session of its own on one server, and fails if that server goes away.
    """

    def __init__(self, port: int, chroot: str, path: str) -> None:
        self._chroot = chroot
        self._events: list[Event] = []
        self._replies: queue.Queue[int | None] = queue.Queue()
        self._server = socket.create_connection(("127.0.0.1", port))
        wire.handshake(self._server, wire.Session(0, bytes(16), _SESSION_TIMEOUT_MS))
        threading.Thread(target=self._listen, daemon=True).start()
        watched = (chroot + path).rstrip("/") or "/"
        mode = struct.pack(">i", _PERSISTENT_RECURSIVE)
        self._call(wire.Op.ADD_WATCH, wire.sized(watched.encode()) + mode)

    @property
    def events(self) -> list[Event]:
        """Every change committed up to now, in order, with paths relative to the chroot."""
        self._call(wire.Op.SYNC, wire.sized(b"/"))
        return list(self._events)

    def clear(self) -> None:
        del self._events[:len(self.events)]

    def close(self) -> None:
        with contextlib.suppress(OSError):
            self._server.sendall(wire.request(1, wire.Op.CLOSE))
            self._server.shutdown(socket.SHUT_RDWR)
        self._server.close()

    def _call(self, op: wire.Op, body: bytes) -> None:
        self._server.sendall(wire.request(1, op, body))
        error = self._replies.get(timeout=TIMEOUT)
        assert error is not None, "the watcher lost its server, and may have missed events"
        assert error == 0, f"{op.name} failed with ZooKeeper error {error}"

    def _listen(self) -> None:
        with contextlib.suppress(OSError):
            while message := wire.receive(self._server):
                xid, _, error = struct.unpack_from(">iqi", message)
                if xid != wire.NOTIFICATION_XID:
                    self._replies.put(error)
                    continue
                (kind,) = struct.unpack_from(">i", message, 16)
                path = wire.read_sized(message, 24).decode().removeprefix(self._chroot)
                self._events.append(Event(_KINDS[kind], path or "/"))
        self._replies.put(None)
