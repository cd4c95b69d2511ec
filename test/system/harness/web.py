"""The HTTP client through which the tests' requests go."""

import http.client
import json as jsonlib
import selectors
import socket
from dataclasses import dataclass, field
from email.message import Message
from pathlib import Path
from typing import Any, Callable, Mapping, NamedTuple

from .waiting import TIMEOUT

Target = int | tuple[str, int] | Path  # A port on 127.0.0.1, an address and port, or a Unix socket.


@dataclass
class Reply:
    status: int
    headers: Message = field(repr=False)  # Names match in any letter case.
    body: bytes

    @property
    def text(self) -> str:
        return self.body.decode()

    @property
    def json(self) -> Any:
        return jsonlib.loads(self.body)

    def expect(self, status: int = 200) -> "Reply":
        """Itself, if it has this status."""
        assert self.status == status, f"expected {status}, got {self}"
        return self


class ServerEvent(NamedTuple):
    name: str
    data: Any  # Parsed as JSON.
    id: str | None


def connect(target: Target, timeout: float = TIMEOUT) -> socket.socket:
    """A bare connection, for requests that no HTTP client would send."""
    if not isinstance(target, Path):
        address = ("127.0.0.1", target) if isinstance(target, int) else target
        return socket.create_connection(address, timeout)
    peer = socket.socket(socket.AF_UNIX)
    try:
        peer.connect(str(target))
    except OSError:
        peer.close()
        raise
    peer.settimeout(timeout)
    return peer


class Call:
    """A request that has been sent on a connection of its own. Closing it hangs up."""

    def __init__(
        self,
        target: Target,
        method: str,
        path: str,
        json: object = None,
        body: str | bytes | None = None,
        headers: Mapping[str, str] | None = None,
        token: str | None = None,
        timeout: float = TIMEOUT,
        check: Callable[[Reply], None] | None = None,
    ) -> None:
        self._check = check
        fields = {}
        if json is not None:
            body = jsonlib.dumps(json)
            fields["Content-Type"] = "application/json"
        if token is not None:
            fields["Authorization"] = f"Bearer {token}"
        self.socket = connect(target, timeout)
        host = ("localhost", 80) if isinstance(target, Path) else self.socket.getpeername()[:2]
        self._connection = http.client.HTTPConnection(*host)
        self._connection.sock = self.socket
        self._response: http.client.HTTPResponse | None = None
        content = body.encode() if isinstance(body, str) else body
        self._connection.request(method, path, content, {**fields, **(headers or {})})

    @property
    def response(self) -> http.client.HTTPResponse:
        """The reply with its body unread. Waits for the headers."""
        if self._response is None:
            self._response = self._connection.getresponse()
        return self._response

    @property
    def answered(self) -> bool:
        """Whether the reply has begun to arrive. Does not wait."""
        if self._response:
            return True
        with selectors.PollSelector() as selector:
            selector.register(self.socket, selectors.EVENT_READ)
            return bool(selector.select(0))

    def reply(self) -> Reply:
        """Wait for the whole reply, and close the connection."""
        with self:
            reply = Reply(self.response.status, self.response.headers, self.response.read())
        if self._check:
            self._check(reply)
        return reply

    def next_event(self) -> ServerEvent | None:
        """The next server-sent event, or None when the stream ends."""
        fields: dict[str, str] = {}
        while line := self.response.readline().decode():
            name, _, value = line.rstrip("\r\n").partition(":")
            if name:
                fields[name] = value.removeprefix(" ")
            elif "data" in fields and not line.strip():
                data = jsonlib.loads(fields["data"])
                return ServerEvent(fields.get("event", "message"), data, fields.get("id"))
        return None

    def close(self) -> None:
        if self._response:
            self._response.close()
        self._connection.close()

    def __enter__(self) -> "Call":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def request(target: Target, method: str, path: str, **options: Any) -> Reply:
    """One request and its reply. The options are those of `Call`."""
    return Call(target, method, path, **options).reply()
