"""A TCP forwarder that knows no protocol: between ZooKeeper's servers, or under TLS."""

import contextlib
import socket
import threading

from .listener import Listener, hang_up
from .waiting import wait_until


class Pipe:
    """Forwards connections from `port` to `target_port`."""

    def __init__(self, target_port: int) -> None:
        self._target_port = target_port
        self._flowing = threading.Event()
        self._flowing.set()
        self._listener = Listener(self._serve, "127.0.0.1", None)
        self._listener.start()
        self.port = self._listener.port

    def black_hole(self) -> None:
        """Deliver nothing more, not even a close."""
        self._flowing.clear()

    def disconnect(self) -> None:
        self._listener.disconnect()

    def close(self) -> None:
        self._listener.stop()
        self._flowing.set()

    def _connect(self) -> socket.socket | None:
        try:
            return socket.create_connection(("127.0.0.1", self._target_port))
        except ConnectionRefusedError:
            return None

    def _serve(self, client: socket.socket) -> None:
        # A follower often calls before its new leader listens, and retries only if it is refused.
        with contextlib.suppress(AssertionError), wait_until(self._connect, 5) as server:
            replies = threading.Thread(target=self._forward, args=(server, client), daemon=True)
            replies.start()
            self._forward(client, server)
            replies.join()

    def _forward(self, source: socket.socket, sink: socket.socket) -> None:
        with contextlib.suppress(OSError):
            while data := source.recv(65536):
                self._flowing.wait()
                sink.sendall(data)
        self._flowing.wait()
        hang_up(source)
        hang_up(sink)
