"""An agent with its proxy on, and callers and instances that work in plain bytes."""

import http.client
import json
import socket
import struct
from typing import Any, BinaryIO, Callable, Mapping, NamedTuple

from .agent import Agent
from .listener import Listener
from .tree import Tree
from .waiting import TIMEOUT, wait_until


class Message(NamedTuple):
    """A request or a response, with its body put together."""

    line: str
    fields: list[tuple[str, str]]
    body: bytes = b""
    trailers: list[tuple[str, str]] = []

    def field(self, name: str) -> str | None:
        return next((value for key, value in self.fields if key.lower() == name.lower()), None)

    @property
    def status(self) -> int:
        return int(self.line.split()[1])

    @property
    def json(self) -> Any:
        return json.loads(self.body)


class Wire:
    """One end of a connection."""

    def __init__(self, end: socket.socket) -> None:
        end.settimeout(TIMEOUT)
        self.socket = end
        self.input: BinaryIO = end.makefile("rb")

    def send(self, data: str | bytes) -> "Wire":
        self.socket.sendall(data.encode("latin-1") if isinstance(data, str) else data)
        return self

    def read_head(self) -> Message:
        """Raises EOFError if the connection ends first."""
        return Message(self._line(), self._fields())

    def read_body(self, head: Message) -> Message:
        if head.field("Transfer-Encoding"):
            body = bytearray()
            while size := int(self._line(), 16):
                body += self._exactly(size + 2)[:-2]
            return head._replace(body=bytes(body), trailers=self._fields())
        if (length := head.field("Content-Length")) is not None:
            return head._replace(body=self._exactly(int(length)))
        is_open_ended = head.line.startswith("HTTP/") and head.status not in (100, 204, 304)
        return head._replace(body=self.input.read()) if is_open_ended else head

    def read(self) -> Message:
        return self.read_body(self.read_head())

    def reset(self) -> None:
        self.socket.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        self.close()

    def close(self) -> None:
        self.input.close()
        self.socket.close()

    def __enter__(self) -> "Wire":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _exactly(self, count: int) -> bytes:
        data = self.input.read(count)
        if len(data) < count:
            raise EOFError
        return data

    def _line(self) -> str:
        line = self.input.readline()
        if not line.endswith(b"\r\n"):
            raise EOFError
        return line[:-2].decode("latin-1")

    def _fields(self) -> list[tuple[str, str]]:
        parts = (line.partition(":") for line in iter(self._line, ""))
        return [(name, value.strip()) for name, _, value in parts]


def response(status: int = 200, body: str = "", fields: Mapping[str, str] = {}) -> str:
    lines = "".join(f"{name}: {value}\r\n" for name, value in fields.items())
    phrase = http.client.responses[status]
    return f"HTTP/1.1 {status} {phrase}\r\n{lines}Content-Length: {len(body)}\r\n\r\n{body}"


class Instance:
    """A server that notes each request, and answers with `status` and its own port.

    Replace `answer` to reply otherwise, or `serve` to take the whole connection over.
    """

    def __init__(self) -> None:
        self.status = 200
        self.requests: list[Message] = []
        self.open_connections = 0
        self.answer: Callable[[Wire, Message], object] = self._answer
        self.serve: Callable[[Wire], object] = self._serve
        self.listener = Listener(self._accept, "127.0.0.1", None)
        self.port = self.listener.port
        self.address = f"127.0.0.1:{self.port}"
        self.listener.start()

    def close(self) -> None:
        self.listener.stop()

    def _answer(self, wire: Wire, request: Message) -> None:
        text = response(self.status, str(self.port))
        wire.send(text.removesuffix(str(self.port)) if request.line.startswith("HEAD") else text)

    def _serve(self, wire: Wire) -> None:
        while wire.socket.fileno() >= 0:
            self.requests.append(request := wire.read())
            self.answer(wire, request)

    def _accept(self, peer: socket.socket) -> None:
        self.open_connections += 1
        try:
            with Wire(peer) as wire:
                self.serve(wire)
        except (EOFError, OSError):
            pass
        finally:
            self.open_connections -= 1


class Proxy:
    """The proxy of `agent`, which watches `tree`."""

    def __init__(self, agent: Agent, tree: Tree, port: int) -> None:
        self.agent, self.tree, self.port = agent, tree, port
        self.address = f"127.0.0.1:{port}"
        self.url = f"http://{self.address}"

    def add(self, name: str, port: int, **fields: Any) -> str:
        """Register an instance, wait until the agent has it, and return its id."""
        id = self.tree.put_instance(name, port=port, **fields)
        wait_until(lambda: id in self.agent.ids(name, "all=true"))
        return id

    def remove(self, name: str, id: str) -> None:
        self.tree.delete_instance(name, id)
        wait_until(lambda: id not in self.agent.ids(name, "all=true"))

    def connect(self) -> Wire:
        return Wire(socket.create_connection(("127.0.0.1", self.port)))

    def tunnel(self, authority: str) -> Wire:
        """A connection on which a CONNECT has succeeded."""
        wire = self.connect().send(f"CONNECT {authority} HTTP/1.1\r\nHost: {authority}\r\n\r\n")
        assert wire.read_head().status == 200
        return wire

    def call(self, target: str, method: str = "GET", *fields: str, body: str = "") -> Message:
        """One request on a new connection. A field is "Name: value"."""
        lines = [f"{method} {target} HTTP/1.1", *fields]
        if not any(field.lower().startswith("host:") for field in fields):
            lines.append(f"Host: {self.address}")
        if body:
            lines.append(f"Content-Length: {len(body)}")
        with self.connect() as wire:
            wire.send("\r\n".join(lines) + "\r\n\r\n" + body)
            return wire.read_head() if method == "HEAD" else wire.read()

    def metric(self, name: str, service: str | None = None) -> float:
        """The value of zkside_proxy_<name>; 0 if it has no such series."""
        series = f"zkside_proxy_{name}" + ("" if service is None else f'{{service="{service}"}}')
        return self.agent.metrics().get(series, 0)
