"""A faulty network between a ZooKeeper client and its server."""

import contextlib
import socket
import struct
import threading
import time
from dataclasses import dataclass, field
from typing import Collection, NamedTuple

from . import wire
from .listener import Listener, hang_up
from .security import Security
from .tls import TlsPeer
from .wire import Op

_PATHLESS = {Op.PING, Op.AUTH, Op.SET_WATCHES, Op.SET_WATCHES2, Op.CLOSE}
_MULTI_HEADER_SIZE = 9
_ERROR_OFFSET = 12  # In a reply, after its number and the zxid.
NO_NODE, _NOT_AUTHORISED, _THROTTLED = -101, -102, -127


class Request(NamedTuple):
    op: Op
    path: str | None  # Relative to the chroot. A multi has the path of its first operation.
    session: int
    watch: bool


@dataclass
class _Loss:
    ops: Collection[Op]
    path: str
    then_cut: bool = False
    hold: bool = False  # The reply is only kept back.
    refusal: int = 0  # An error code to answer with; the server never sees the request.
    happened: threading.Event = field(default_factory=threading.Event)


@dataclass
class _Link:
    client: wire.Peer
    server: wire.Peer
    sockets: tuple[socket.socket, socket.socket]
    session: int = 0
    losses: dict[int, _Loss] = field(default_factory=dict)  # By the request's number.

    def end(self) -> None:
        for each in self.sockets:
            hang_up(each)


def _as_ops(ops: Op | Collection[Op]) -> Collection[Op]:
    return (ops,) if isinstance(ops, Op) else ops


class Network:
    """Forwards ZooKeeper's messages to `target_port`. Give clients `connect`.

    `requests` lists all that was forwarded, but for SASL, pings and `heartbeats`, which are only
    counted. Clear it to count from now.
    `sessions` maps the id of each session seen to its `wire.Session`, oldest first.
    `connected_at` is the `time.time()` of the latest handshake that granted one.
    `hidden` is for paths whose existence it will not tell, as newer servers do under an ACL.
    With `security` it speaks TLS to both sides, and shows clients `certificate`.
    """

    def __init__(
        self,
        target_port: int,
        chroot: str = "",
        host: str = "127.0.0.1",
        port: int | None = None,
        security: Security | None = None,
    ) -> None:
        self.security = security
        self.certificate = security.server if security else None
        self.target_port = target_port
        self.requests: list[Request] = []
        self.sessions: dict[int, wire.Session] = {}
        self.connected_at = 0.0
        self.heartbeats = 0
        self.hidden: set[str] = set()
        self._chroot = chroot
        self._refusing = False
        self._losses: list[_Loss] = []
        self._lock = threading.Lock()
        self._flowing = threading.Event()
        self._answering = threading.Event()
        self._listener = Listener(self._serve, host, port)
        self.port = self._listener.port
        self.address = f"{host}:{self.port}"
        self.connect = self.address + chroot
        self.heal()

    @property
    def connections(self) -> int:
        """How many connections it has accepted so far."""
        return self._listener.accepted

    def seen(self, ops: Op | Collection[Op], path: str = "") -> list[Request]:
        """The recorded requests of these kinds whose path contains `path`."""
        return [r for r in list(self.requests) if r.op in _as_ops(ops) and path in (r.path or "")]

    def disconnect(self) -> None:
        """End the present connections. Clients may reconnect at once."""
        self._listener.disconnect()

    def cut(self) -> None:
        """End the present connections and refuse new ones, until `heal`."""
        self._listener.stop()

    def refuse_new_connections(self) -> None:
        """Close each new connection at once, and keep the present ones, until `heal`."""
        self._refusing = True

    def black_hole(self) -> None:
        """Accept connections but deliver nothing, not even a close, until `heal`."""
        self._flowing.clear()

    def heal(self) -> None:
        """Work again. As with TCP, what a black hole held back arrives late."""
        self._refusing = False
        self._flowing.set()
        self._answering.set()
        self._listener.start()

    def drop_reply(
        self, ops: Op | Collection[Op], path: str = "", then_cut: bool = False
    ) -> threading.Event:
        """Let the server carry out the next such request, but end the connection at its reply.

        The request's path must contain `path`. The result is set once it has happened.
        """
        return self._expect(_Loss(_as_ops(ops), path, then_cut))

    def refuse_next(
        self, ops: Op | Collection[Op], path: str, error: int = _THROTTLED
    ) -> threading.Event:
        """Turn the next such request down; by default, as a server does that is shedding load."""
        return self._expect(_Loss(_as_ops(ops), path, refusal=error))

    def hold_replies(self, op: Op, path: str) -> threading.Event:
        """From the next such request until `heal`, its connection can send but gets no reply."""
        self._answering.clear()
        return self._expect(_Loss((op,), path, hold=True))

    def expire(self, session_id: int | None = None) -> None:
        """End one session (such as a node's `ephemeralOwner`), or all that it has seen."""
        for each in list(self.sessions) if session_id is None else [session_id]:
            wire.expire(self.target_port, self.sessions[each])

    def close(self) -> None:
        self.cut()
        self._flowing.set()
        self._answering.set()

    def _expect(self, loss: _Loss) -> threading.Event:
        self._losses.append(loss)
        return loss.happened

    def _serve(self, client: socket.socket) -> None:
        self._flowing.wait()
        if self._refusing:
            return
        with socket.create_connection(("127.0.0.1", self.target_port)) as server:
            server.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            link = _Link(client, server, (client, server))
            if self.security and self.certificate:
                link.client = TlsPeer(client, self.certificate.context)
                link.server = TlsPeer(server, self.security.client_context)
            size = wire.receive_exactly(link.client, 4)
            if size == b"srvr":
                link.server.sendall(size + link.client.recv(1))
                link.client.sendall(link.server.recv(4096))
                return
            handshake = size + wire.receive_exactly(link.client, int.from_bytes(size, "big"))
            self._flowing.wait()
            link.server.sendall(handshake)
            replies = threading.Thread(target=self._forward_replies, args=(link,), daemon=True)
            replies.start()
            self._forward_requests(link)
            replies.join()

    def _receive(self, peer: wire.Peer) -> bytes:
        try:
            return wire.receive(peer)
        finally:
            self._flowing.wait()

    def _forward_requests(self, link: _Link) -> None:
        with contextlib.suppress(OSError):
            while message := self._receive(link.client):
                link.server.sendall(wire.sized(self._inspect(link, message)))
        link.end()

    def _inspect(self, link: _Link, message: bytes) -> bytes:
        """Records a request, and returns what the server is to get."""
        xid, code = struct.unpack_from(">ii", message)
        op, path = Op(code), None
        if op == Op.SASL:
            return message
        if op not in _PATHLESS:
            offset = 8 + (_MULTI_HEADER_SIZE if op == Op.MULTI else 0)
            path = wire.read_sized(message, offset).decode().removeprefix(self._chroot) or "/"
        if path == wire.HEARTBEAT_PATH:
            self.heartbeats += 1
            return message
        if op != Op.PING:
            watch = op in (Op.GET_DATA, Op.EXISTS, *wire.LISTS) and message[-1] == 1
            self.requests.append(Request(op, path, link.session, watch))
        with self._lock:
            for loss in self._losses:
                if op in loss.ops and loss.path in (path or ""):
                    self._losses.remove(loss)
                    link.losses[xid] = loss
                    break
        if op == Op.EXISTS and path in self.hidden:
            link.losses[xid] = _Loss((op,), path, refusal=_NOT_AUTHORISED)
        if xid in link.losses and link.losses[xid].refusal:
            # It does nothing, and keeps the refusal's place among the replies.
            return struct.pack(">ii", xid, Op.SYNC) + wire.sized(b"/")
        return message

    def _forward_replies(self, link: _Link) -> None:
        with contextlib.suppress(OSError):
            message = self._receive(link.server)
            session = wire.granted_session(message)
            if session.timeout_ms:
                link.session = session.id
                self.sessions[session.id] = session
                self.connected_at = time.time()
            link.client.sendall(wire.sized(message))
            while message := self._receive(link.server):
                loss = link.losses.get(struct.unpack_from(">i", message)[0])
                if loss and loss.refusal:
                    message = message[:_ERROR_OFFSET] + struct.pack(">i", loss.refusal)
                    loss.happened.set()
                elif loss and loss.hold:
                    loss.happened.set()
                    self._answering.wait()
                elif loss:
                    if loss.then_cut:
                        self.cut()
                    loss.happened.set()
                    break
                link.client.sendall(wire.sized(message))
        link.end()
