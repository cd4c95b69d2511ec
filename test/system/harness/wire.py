"""The little of ZooKeeper's wire protocol that kazoo does not offer.

Every message is a four-byte length and a body. The first in each direction is the handshake;
later requests start with a number (xid) and an opcode, and replies with the same number.
"""

import enum
import socket
import struct
from typing import NamedTuple, Protocol

from .waiting import TIMEOUT, wait_until

NOTIFICATION_XID = -1
HEARTBEAT_PATH = "/zkside-heartbeat"  # Of the syncs that an agent sends every second.
TESTS_DIGEST = "tests:tests"  # Gets the tests' own clients into a server that demands SASL.
_AUTH_XID = -4


class Op(enum.IntEnum):
    CREATE = 1
    DELETE = 2
    EXISTS = 3
    GET_DATA = 4
    SET_DATA = 5
    GET_ACL = 6
    SET_ACL = 7
    GET_CHILDREN = 8
    SYNC = 9
    PING = 11
    GET_CHILDREN2 = 12
    CHECK = 13
    MULTI = 14
    CREATE2 = 15
    CHECK_WATCHES = 17
    REMOVE_WATCHES = 18
    CREATE_CONTAINER = 19
    AUTH = 100
    SET_WATCHES = 101
    SASL = 102
    SET_WATCHES2 = 105
    ADD_WATCH = 106
    CLOSE = -11


CREATES = (Op.CREATE, Op.CREATE2)  # Containers apart, which are only ever parents.
LISTS = (Op.GET_CHILDREN, Op.GET_CHILDREN2)
WRITES = (*CREATES, Op.CREATE_CONTAINER, Op.DELETE, Op.SET_DATA, Op.SET_ACL, Op.MULTI)


class Peer(Protocol):
    """A socket, or TLS over one."""

    def recv(self, size: int, /) -> bytes: ...

    def sendall(self, data: bytes, /) -> None: ...


class Session(NamedTuple):
    id: int
    password: bytes
    timeout_ms: int  # 0 in a server's answer means that the session has expired.


def sized(data: bytes) -> bytes:
    """Bytes behind their length: a message, a string or a buffer."""
    return struct.pack(">i", len(data)) + data


def read_sized(message: bytes, offset: int) -> bytes:
    (length,) = struct.unpack_from(">i", message, offset)
    start = offset + 4
    return message[start:start + length]


def receive_exactly(peer: Peer, size: int) -> bytes:
    data = bytearray()
    while len(data) < size:
        if not (chunk := peer.recv(size - len(data))):
            raise ConnectionResetError("closed by the other side")
        data += chunk
    return bytes(data)


def receive(peer: Peer) -> bytes:
    """The body of the next message."""
    return receive_exactly(peer, int.from_bytes(receive_exactly(peer, 4), "big"))


def request(xid: int, op: Op, body: bytes = b"") -> bytes:
    return sized(struct.pack(">ii", xid, op) + body)


def granted_session(handshake_reply: bytes) -> Session:
    _, timeout_ms, session_id = struct.unpack_from(">iiq", handshake_reply)
    return Session(session_id, read_sized(handshake_reply, 16), timeout_ms)


def greeting(session: Session) -> bytes:
    """A client's first message."""
    fields = struct.pack(">iqiq", 0, 0, session.timeout_ms, session.id)
    return sized(fields + sized(session.password) + b"\0")


def handshake(peer: socket.socket, session: Session) -> Session:
    """Resume a session, or open one if its id is 0."""
    peer.sendall(greeting(session))
    granted = granted_session(receive(peer))
    if granted.timeout_ms:
        digest = bytes(4) + sized(b"digest") + sized(TESTS_DIGEST.encode())
        peer.sendall(request(_AUTH_XID, Op.AUTH, digest))
        receive(peer)
    return granted


def expire(port: int, session: Session) -> None:
    """End a session from outside, by taking it over and closing it."""

    def is_gone() -> bool:
        # The owner may win the session back before we close it: then we try again.
        try:
            with socket.create_connection(("127.0.0.1", port), TIMEOUT) as server:
                if handshake(server, session).timeout_ms == 0:
                    return True
                server.sendall(request(1, Op.CLOSE))
                receive(server)
        except OSError:
            pass
        return False

    wait_until(is_gone, what=f"session {session.id:#x} is closed")
