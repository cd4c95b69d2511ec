"""Scenarios: DNS, metrics, Prometheus's discovery and the event stream."""

import contextlib
import itertools
import re
import subprocess
import time

from harness.dns_client import DnsClient
from harness import wait_until
from harness.process import Process

from . import servers
from .estate import Shape
from .lab import Lab
from .load import http_trial
from .model import CPU, RATE, Contender, Metric, Sample, Scenario, Target, Trial
from .servers import first_service

_THREE, _HUNDRED, _HUGE = Shape(1, 3), Shape(1, 100), Shape(1, 20000)
_LISTENERS = 100
_CPU_PER_EVENT = Metric("CPU µs/event")
_EVENT_RATE = Metric("events/s", more_is_better=True)


def _dns_trial(lab: Lab, server: Process, client: DnsClient, name: str, least: int) -> Trial:
    """Asks for SRV records by UDP, once the answer is seen to hold at least `least` of them."""
    dnsperf = lab.require("dnsperf", "dnsperf", "-h")
    lab.note_package("dnsperf", "dnsperf")
    wait_until(lambda: len(client.records(name, "SRV")) >= least)
    questions = lab.path("questions")
    questions.write_text(f"{name} SRV\n")

    def load(seconds: int) -> Sample:
        options = {"s": "127.0.0.1", "p": client.port, "d": questions, "l": seconds}
        command = [dnsperf, f"-q{lab.settings.connections}"]
        command += [f"-{letter}{value}" for letter, value in options.items()]
        before = server.cpu_seconds()
        output = subprocess.run(command, check=True, capture_output=True, text=True).stdout
        cpu_seconds = server.cpu_seconds() - before
        report = dict(re.findall(r"^ +([^:\n]+): +(.*)$", output, re.MULTILINE))
        answered = int(report["Queries completed"].split()[0])
        all_good = report["Response codes"] == f"NOERROR {answered} (100.00%)"
        if not all_good or answered != int(report["Queries sent"]):
            raise RuntimeError(f"questions about {name} failed:\n{output}\n{server}")
        return {CPU: cpu_seconds * 1e6 / answered, RATE: float(report["Queries per second"])}

    load(1)
    return lambda: load(lab.settings.seconds)


def _zkside_dns(shape: Shape) -> Contender:
    def prepare(lab: Lab) -> Trial:
        client = DnsClient()
        agent = servers.zkside(lab, shape, dns=client.settings)
        name = f"{first_service(lab, shape)}.service.zk."
        return _dns_trial(lab, agent.process, client, name, _THREE.size)

    return prepare


def _consul_dns(lab: Lab) -> Trial:
    """From the client agent's cache, which is not Consul's default but is its cheapest way."""
    client = DnsClient()
    cached = {"use_cache": True, "allow_stale": True}
    agent = servers.consul(lab, _THREE, ports={"dns": client.port}, dns_config=cached)
    name = f"{first_service(lab, _THREE)}.service.consul."
    return _dns_trial(lab, agent.process, client, name, _THREE.size)


def _route(name: str, title: str, path: str) -> Scenario:
    def ours(lab: Lab) -> Trial:
        agent = lab.shared(servers.zkside, _HUNDRED)
        return http_trial(lab, agent.process, agent.port, [path])

    def floor(lab: Lab) -> Trial:
        size = len(lab.shared(servers.zkside, _HUNDRED).get(path).expect(200).body)
        return http_trial(lab, *servers.nginx(lab, size), ["/"])

    return Scenario(name, title, ours, {"nginx": floor})


def _events(lab: Lab) -> Trial:
    """Each change is made once every listener has read the one before, so none are merged."""
    agent, tree = servers.zkside(lab, _THREE), lab.shared(servers.zookeeper, _THREE)
    name = first_service(lab, _THREE)
    versions = itertools.count()

    def trial() -> Sample:
        with contextlib.ExitStack() as stack:
            path = f"/v1/events?service={name}"
            streams = [stack.enter_context(agent.send("GET", path)) for _ in range(_LISTENERS)]

            def expect(kind: str) -> None:
                for stream in streams:
                    event = stream.next_event()
                    assert event and event.name == kind, event

            expect("service")
            expect("synced")
            events, start, before = 0, time.monotonic(), agent.process.cpu_seconds()
            while (elapsed := time.monotonic() - start) < lab.settings.seconds:
                tree.put_instance(name, "changing", metadata={"version": next(versions)})
                expect("service")
                events += len(streams)
            cpu_seconds = agent.process.cpu_seconds() - before
        return {_CPU_PER_EVENT: cpu_seconds * 1e6 / events, _EVENT_RATE: events / elapsed}

    return trial


SCENARIOS = [
    Scenario(
        "dns",
        "SRV records of 3 instances, over UDP",
        _zkside_dns(_THREE),
        {"Consul": _consul_dns},
        [Target("Consul", CPU, 5)],
    ),
    Scenario(
        "dns-20000",
        "a full 512-byte SRV reply from 20,000 instances, beside the same from 100",
        _zkside_dns(_HUGE),
        {"100": _zkside_dns(_HUNDRED)},
    ),
    _route("metrics", "a scrape of the agent's metrics", "/metrics"),
    _route("discovery", "Prometheus's discovery of 100 instances", "/v1/sd/prometheus"),
    Scenario("events", f"changes streamed to {_LISTENERS} listeners", _events, {}),
]
