"""Scenarios: what the proxy costs, for a request and for an idle caller."""

import contextlib
import itertools
import re
import select
import socket
import subprocess

from harness.proxy import Wire

from . import proxies
from .lab import Lab
from .load import http_trial
from .model import CPU, MEMORY, RATE, Bound, Contender, Metric, Sample, Scenario, Target, Trial
from .proxies import BODY_SIZES, PEERS, SERVICE, Ports, Start

_IDLE_CALLERS = 10000
_HELD = Metric("callers held", more_is_better=True)


def _grpc_instances(lab: Lab) -> Ports:
    return [proxies.grpc_backend(lab).port for _ in range(3)]


def _call(port: int, body: str) -> Wire:
    """A connection on which one request has been answered."""
    wire = Wire(socket.create_connection(("127.0.0.1", port)))
    reply = wire.send(f"GET /{body} HTTP/1.1\r\nHost: {SERVICE}\r\n\r\n").read()
    assert (reply.status, len(reply.body)) == (200, BODY_SIZES[body]), reply
    return wire


def _http(body: str, kept: bool, connections: int) -> Scenario:
    headers = [f"Host: {SERVICE}"] + ([] if kept else ["Connection: close"])

    def contender(start: Start) -> Contender:
        def prepare(lab: Lab) -> Trial:
            proxy = start(lab, lab.shared(proxies.http_instances))
            _call(proxy.port, body).close()
            return http_trial(lab, *proxy, [f"/{body}"], headers, connections)

        return prepare

    kind = "kept" if kept else "new"
    advantages = {"nginx": 1, "HAProxy": 1, "Traefik": 3, "Caddy": 3}
    return Scenario(
        f"proxy-{body}-{kind}-{connections}",
        f"a proxied GET of {BODY_SIZES[body]:,} bytes, on {connections:,} {kind} connections",
        contender(proxies.zkside),
        {name: contender(start) for name, start in PEERS.items()},
        [Target(name, CPU, advantage) for name, advantage in advantages.items()],
        long=True,
    )


def _grpc(start: Start) -> Contender:
    def prepare(lab: Lab) -> Trial:
        h2load = lab.require("h2load", "h2load", "--version")
        process, port = start(lab, lab.shared(_grpc_instances))
        message = lab.path("message")
        message.write_bytes(proxies.GRPC_MESSAGE)
        headers = [f":authority: {SERVICE}", "content-type: application/grpc", "te: trailers"]
        command = [h2load, f"--data={message}", *(f"--header={header}" for header in headers)]
        command += ["--clients=4", "--max-concurrent-streams=4"]
        command += [f"http://127.0.0.1:{port}{proxies.GRPC_METHOD}"]

        def load(seconds: int) -> Sample:
            before = process.cpu_seconds()
            output = subprocess.check_output([*command, f"--duration={seconds}"], text=True)
            cpu_seconds = process.cpu_seconds() - before
            calls = int(re.findall(r"(\d+) succeeded", output)[0])
            # A failed call is also a 200, but has no message.
            messages = int(re.findall(r"\((\d+)\) data", output)[0]) // len(proxies.GRPC_MESSAGE)
            if not 0 < calls <= messages or " 0 failed" not in output:
                raise RuntimeError(f"calls failed:\n{output}\n{process}")
            return {CPU: cpu_seconds * 1e6 / calls, RATE: calls / seconds}

        load(1)
        return lambda: load(lab.settings.seconds)

    return prepare


def _idle(start: Start) -> Contender:
    def trial(lab: Lab) -> Sample:
        process, port = start(lab, lab.shared(proxies.http_instances))
        with contextlib.ExitStack() as stack:
            poller = select.poll()
            for _ in range(_IDLE_CALLERS):
                poller.register(stack.enter_context(_call(port, "small")).socket, select.POLLIN)
            sample = {MEMORY: process.rss() / 1e6, _HELD: _IDLE_CALLERS - len(poller.poll(0))}
        process.stop()
        return sample

    def prepare(lab: Lab) -> Trial:
        start(lab, lab.shared(proxies.http_instances)).process.stop()  # Finds a missing peer.
        return lambda: trial(lab)

    return prepare


SCENARIOS = [
    *itertools.starmap(_http, itertools.product(BODY_SIZES, (True, False), (16, 1000))),
    Scenario(
        "proxy-grpc",
        "a proxied gRPC call of 100 bytes each way, 16 at a time on 4 connections",
        _grpc(proxies.zkside),
        {"nginx": _grpc(proxies.nginx_grpc)},
        [Target("nginx", CPU, 1)],
    ),
    Scenario(
        "proxy-idle",
        f"the proxy with {_IDLE_CALLERS:,} idle callers that have each made a request",
        _idle(proxies.zkside),
        {name: _idle(start) for name, start in PEERS.items()},
        bounds=[Bound(MEMORY, 30), Bound(_HELD, _IDLE_CALLERS)],
        long=True,
    ),
]
