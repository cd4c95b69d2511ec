"""Making a call on a site through each interface, and finding what no call covers."""

import itertools
import random
import re
import socket
import subprocess
from typing import Callable, Iterator, NamedTuple, Sequence

import dns.message
import dns.rcode
from harness import web
from harness.cache import REPOSITORY
from harness.contract import description
from harness.http2 import Http2
from harness.proxy import Wire

from . import scaling_calls as calls
from .scaling_calls import Call
from .sites import TIMEOUT, TOKEN, Site


class Caller:
    def __init__(self, site: Site, seed: int) -> None:
        self.site = site
        self._numbers = itertools.count()
        chance = random.Random(seed)
        self._chosen = {"{big}": chance.choice(site.big), "{other}": chance.choice(site.others)}
        big, other = self._chosen.values()
        self._words = {
            "big": big.service,
            "id": big.id,
            "address": big.address,
            "port": str(big.port),
            "other": other.service,
            "payload": site.payload,
            "file": str(site.agent.config_file),
        }

    def _filled(self, text: str) -> str:
        words = self._words | {"n": str(next(self._numbers))}
        return re.sub(r"\{(\w+)\}", lambda blank: words[blank[1]], text)

    def make(self, call: Call, interface: "Interface") -> None:
        if call.text.startswith("CHANGE "):
            self.site.change(self._chosen[call.text.split()[1]])
        else:
            body = call.body and self._filled(call.body)
            filled = call._replace(text=self._filled(call.text), body=body)
            interface.make(self, filled, interface.listener)

    def request(self, call: Call, listener: str) -> None:
        method, path = call.text.split()
        site = self.site
        target: web.Target = site.agent.socket if listener == "socket" else site.ports[listener]
        headers = {"If-Match": "*"} if path.startswith("/v1/rules") else {}
        with web.Call(target, method, path, None, call.body, headers, TOKEN, TIMEOUT) as sent:
            if path.startswith("/v1/events"):
                assert b"event: synced\n" in sent.response, "the stream ended early"
                return
            reply = sent.reply()
        assert reply.status in call.statuses, (call, reply)
        if method == "POST" and b'"lease"' in reply.body:
            self._words["lease"] = reply.json["lease"]

    def command(self, call: Call, listener: str) -> None:
        agent = self.site.agent
        target = str(agent.socket) if listener == "socket" else agent.url
        done = subprocess.run(
            [agent.program.binary, *call.text.split()],
            env=agent.program.environment
            | {"ZKSIDE_AGENT": target, "ZKSIDE_TOKEN": TOKEN, "G_SLICE": ""},
            cwd=agent.folder,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=TIMEOUT,
        )
        assert done.returncode == 0, done

    def question(self, call: Call, transport: str) -> None:
        """Only the reply's header is parsed, since dnspython is slow over a thousand records."""
        name, record_type = call.text.split()
        question = dns.message.make_query(name, record_type).to_wire()
        kind = socket.SOCK_DGRAM if transport == "udp" else socket.SOCK_STREAM
        with socket.socket(type=kind) as peer:
            peer.settimeout(TIMEOUT)
            peer.connect(("127.0.0.1", self.site.ports["dns"]))
            if transport == "udp":
                peer.send(question)
                reply = peer.recv(65535)
            else:
                peer.sendall(len(question).to_bytes(2, "big") + question)
                with peer.makefile("rb") as stream:
                    reply = stream.read(int.from_bytes(stream.read(2), "big"))
        expected = dns.rcode.NXDOMAIN if call.text.startswith("nobody") else dns.rcode.NOERROR
        assert reply[3] & 0xF == expected, (call, reply)

    def proxied(self, call: Call, listener: str) -> None:
        line, *fields = call.text.split(" | ")
        method, target = line.split()
        with Wire(web.connect(self.site.ports[listener])) as wire:
            if method == "CONNECT":
                opened = wire.send(f"{line} HTTP/1.1\r\nHost: {target}\r\n\r\n").read_head()
                assert opened.status == 200, (call, opened)
                line, fields = "GET /", [f"Host: {target}"]
            if method == "HTTP/2":
                connection = Http2(wire)
                head = {":method": "GET", ":scheme": "http", ":authority": target, ":path": "/"}
                connection.h2.send_headers(1, head.items(), end_stream=True)
                reply = connection.read()
            else:
                reply = wire.send("\r\n".join([f"{line} HTTP/1.1", *fields, "", ""])).read()
        assert reply.status in call.statuses, (call, reply)


class Interface(NamedTuple):
    name: str
    cycles: Sequence[Sequence[Call]]
    make: Callable[[Caller, Call, str], None]
    listener: str


INTERFACES = [
    Interface("TCP", calls.ROUTES, Caller.request, "api"),
    Interface("socket", calls.ROUTES, Caller.request, "socket"),
    Interface("monitor", calls.MONITOR_ROUTES, Caller.request, "monitor"),
    Interface("Consul's API", calls.CONSUL_ROUTES, Caller.request, "consul"),
    Interface("DNS, UDP", calls.UDP_QUESTIONS, Caller.question, "udp"),
    Interface("DNS, TCP", calls.QUESTIONS, Caller.question, "tcp"),
    Interface("proxy", calls.PROXIED, Caller.proxied, "proxy"),
    Interface("forward port", calls.FORWARDED, Caller.proxied, "forward"),
    Interface("command, TCP", calls.COMMANDS, Caller.command, "api"),
    Interface("command, socket", calls.COMMANDS, Caller.command, "socket"),
]


def _routes() -> Iterator[str]:
    for path, operations in description()["paths"].items():
        yield from (f"{method.upper()} {path}" for method in operations if method != "parameters")


def _consul_routes() -> Iterator[str]:
    """Only their tables in the source list them."""
    for file in (REPOSITORY / "api/consul").glob("*.c"):
        for kind, path in re.findall(r'\b(READ|WRITE)\("(.+?)"', file.read_text()):
            yield f"{'GET' if kind == 'READ' else 'PUT'} /v1/{path}"


def _commands(site: Site, *group: str) -> Iterator[str]:
    listed = site.agent.cli(*group, "--help").stdout.partition("\nCommands:\n")[2].split("\n\n")[0]
    if not listed:
        yield " ".join(group)
    for name in re.findall(r"^  (\S+)", listed, re.MULTILINE):
        yield from _commands(site, *group, name)


def without_a_call(site: Site) -> list[str]:
    """The routes and commands that the product has and scaling_calls.py lacks."""
    missing = []
    for known, cycles in (
        (list(_routes()), calls.ROUTES),
        (list(_consul_routes()), calls.CONSUL_ROUTES),
        ([name for name in _commands(site) if name not in calls.LEFT_OUT], calls.COMMANDS),
    ):
        assert known, f"found no list to hold these against: {cycles[0]}"
        # A call covers only the most exact of the routes that match it.
        known.sort(key=lambda name: len(re.sub(r"\{\w+\}", "", name)), reverse=True)
        patterns = {name: re.sub(r"\{\w+\}", "[^?]+", name) + r"($|[? ])" for name in known}
        covered = {
            next((name for name in known if re.match(patterns[name], call.text)), None)
            for cycle in cycles
            for call in cycle
        }
        missing += [name for name in known if name not in covered]
    return missing
