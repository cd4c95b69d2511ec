"""A loopback TCP listener that can go away and come back on the same port."""

import contextlib
import socket
import threading
from typing import Callable

from .ports import free_port


def hang_up(peer: socket.socket) -> None:
    """End a connection, waking any thread that is blocked on it."""
    with contextlib.suppress(OSError):
        peer.shutdown(socket.SHUT_RDWR)


class Listener:
    """Calls `serve(connection)` on a new thread for each connection."""

    def __init__(
        self, serve: Callable[[socket.socket], object], host: str, port: int | None
    ) -> None:
        self.host = host
        self.port = port or free_port()
        self.accepted = 0
        self._serve = serve
        self._listening: tuple[socket.socket, threading.Thread] | None = None
        self._peers: set[socket.socket] = set()

    def start(self) -> None:
        if self._listening:
            return
        family = socket.AF_INET6 if ":" in self.host else socket.AF_INET
        server = socket.create_server((self.host, self.port), family=family, backlog=4096)
        thread = threading.Thread(target=self._accept, args=(server,), daemon=True)
        self._listening = (server, thread)
        thread.start()

    def stop(self) -> None:
        """Refuse new connections and end the present ones."""
        if self._listening:
            server, thread = self._listening
            self._listening = None
            hang_up(server)
            thread.join()
            server.close()
        self.disconnect()

    close = stop

    def disconnect(self) -> None:
        for peer in list(self._peers):
            hang_up(peer)

    def _accept(self, server: socket.socket) -> None:
        with contextlib.suppress(OSError):
            while True:
                peer, _ = server.accept()
                self.accepted += 1
                self._peers.add(peer)
                threading.Thread(target=self._run, args=(peer,), daemon=True).start()

    def _run(self, peer: socket.socket) -> None:
        with peer, contextlib.suppress(OSError):
            peer.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            self._serve(peer)
        self._peers.discard(peer)
