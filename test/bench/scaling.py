"""Study: whether any route or command costs more than its work explains, on a large site."""

import itertools
import statistics
import subprocess
import time
from typing import Callable, NamedTuple, Sequence

from harness import free_port, spring_instance, wait_for_value, web

from . import servers
from .estate import Shape, generate
from .lab import Lab
from .model import Study
from .report import number, print_table, print_verdict
from .scaling_calls import COMMANDS, CONSUL_ROUTES, ROUTES, Call

# The large site. The small one has a hundredth of each.
_SIZES = {
    "services": 5000,
    "instances of one": 10000,
    "local services": 1000,
    "queue items": 10000,
    "properties": 5000,
}
_FACTOR = 100
_TOLERANCE = 2  # For noise, and for memory that no longer fits the processor's cache.
_LEAST_REPEATS, _MOST_REPEATS, _SECONDS_PER_CYCLE = 3, 25, 0.1
_TOKEN = "token-for-the-scaling-benchmark"
_TIMEOUT = 120


class _Cost(NamedTuple):
    milliseconds: float
    agent_cpu_milliseconds: float


class _Site:
    """An agent and its ZooKeeper, with so many of everything."""

    def __init__(self, lab: Lab, sizes: Sequence[int]) -> None:
        services, instances, local, items, properties = sizes
        tree = servers.zookeeper(lab, Shape(0, 0))
        (big,) = generate(Shape(1, instances), lab.settings.seed).values()
        others = generate(Shape(services, 1), lab.settings.seed).values()
        # Distinct endpoints, or the doctor would find duplicates.
        everyone = [each._replace(port=1024 + n) for n, each in enumerate(big)]
        everyone += [each._replace(service=f"other-{each.service}") for (each,) in others]
        tree.create_many((tree.path(e.service, e.id), spring_instance(*e)) for e in everyone)
        tree.create_many((f"/config/shop/key{n}", b"a usual value") for n in range(properties))
        # Creating them moves the parent's counter past their numbers.
        tree.create_many((f"/queues/mail/qn-{n:010}", b"item") for n in range(items))

        token_file = lab.path("token")
        token_file.write_text(_TOKEN)
        token_file.chmod(0o600)
        names = [f"local-{n}" for n in range(local)]
        self._consul_port = free_port()
        self.agent = servers.new_agent(
            lab,
            tree.connect,
            api={"token_file": str(token_file)},
            consul={"listen": f"127.0.0.1:{self._consul_port}"},
            services=[{"key": name, "name": name, "port": 7000, "checks": []} for name in names],
        )
        self.agent.launch()
        self.agent.wait_ready(_TIMEOUT)
        wait_for_value(self._registered, local, _TIMEOUT)
        self._numbers = itertools.count()
        self._words = {"big": big[0].service, "id": big[0].id, "file": str(self.agent.config_file)}

    def _registered(self) -> int:
        return int(self.agent.get("/v1/status", token=_TOKEN).json["local"]["registered"])

    def request(self, call: Call, unix: bool) -> None:
        method, path = call.text.format(n=next(self._numbers), **self._words).split()
        options = {"body": call.body, "token": _TOKEN, "timeout": _TIMEOUT}
        headers = {"If-Match": "*"} if path.startswith("/v1/rules") else {}
        with self.agent.send(method, path, unix, headers=headers, **options) as sent:
            if path == "/v1/events":
                assert b"event: synced\n" in sent.response, "the stream ended early"
                return
            reply = sent.reply()
        assert reply.status in (200, 201, 204), (call, reply)
        if method == "POST" and b'"lease"' in reply.body:
            self._words["lease"] = reply.json["lease"]

    def consul_request(self, call: Call, unix: bool) -> None:
        method, path = call.text.format_map(self._words).split()
        web.request(self._consul_port, method, path, body=call.body, token=_TOKEN).expect(200)

    def command(self, call: Call, unix: bool) -> None:
        target = str(self.agent.socket) if unix else self.agent.url
        done = subprocess.run(
            [self.agent.program.binary, *call.text.format_map(self._words).split()],
            env=self.agent.program.environment
            | {"ZKSIDE_AGENT": target, "ZKSIDE_TOKEN": _TOKEN, "G_SLICE": ""},
            cwd=self.agent.folder,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_TIMEOUT,
        )
        assert done.returncode == 0, done


_Make = Callable[[_Site, Call, bool], None]


def _costs(site: _Site, make: _Make, cycle: Sequence[Call], unix: bool) -> list[_Cost]:
    """The median cost of each call of a cycle."""

    def cost(call: Call) -> _Cost:
        cpu, start = site.agent.process.cpu_seconds(), time.monotonic()
        make(site, call, unix)
        seconds = time.monotonic() - start
        time.sleep(0.0005)  # A process's CPU clock lags until it goes back to sleep.
        return _Cost(seconds * 1000, (site.agent.process.cpu_seconds() - cpu) * 1000)

    repeats: list[list[_Cost]] = []
    end = time.monotonic() + _SECONDS_PER_CYCLE
    while len(repeats) < (_MOST_REPEATS if time.monotonic() < end else _LEAST_REPEATS):
        repeats.append([cost(call) for call in cycle])
    return [
        _Cost(*(statistics.median(values) for values in zip(*costs))) for costs in zip(*repeats)
    ]


def _row(call: Call, interface: str, small: _Cost, large: _Cost, factor: float) -> list[str]:
    work = factor if call.grows else 1
    cells, flagged = [call.text, interface, f"{work:.0f}x"], False
    for before, after in zip(small, large):
        if before < 0.001:  # The agent took no part.
            cells += ["", ""]
            continue
        cells += [f"{number(before)} > {number(after)}", f"{after / before:.1f}x"]
        flagged |= after / before > work * _TOLERANCE
    return [*cells, "FASTER THAN ITS WORK" if flagged else ""]


def _run(lab: Lab) -> None:
    large_sizes = [lab.sized(size) for size in _SIZES.values()]
    small_sizes = [max(1, size // _FACTOR) for size in large_sizes]
    factor = max(large / small for small, large in zip(small_sizes, large_sizes))
    for name, few, many in zip(_SIZES, small_sizes, large_sizes):
        print(f"  {name}: {few:,} > {many:,}")
    sites = _Site(lab, small_sizes), _Site(lab, large_sizes)

    rows = []
    for make, cycles, interfaces in (
        (_Site.request, ROUTES, ["TCP", "socket"]),
        (_Site.consul_request, CONSUL_ROUTES, ["Consul's API"]),
        (_Site.command, COMMANDS, ["TCP", "socket"]),
    ):
        for cycle in cycles:
            for interface in interfaces:
                unix = interface == "socket"
                small, large = (_costs(site, make, cycle, unix) for site in sites)
                rows += [_row(c, interface, s, g, factor) for c, s, g in zip(cycle, small, large)]
    print_table([["", "by", "work", "ms/call", "growth", "agent's CPU ms", "growth", ""], *rows])
    flagged = any(row[-1] for row in rows)
    print_verdict(f"that no cost grows over {_TOLERANCE} times as much as its work", not flagged)


SCENARIOS = [Study("scaling", "every route and command, on a small and a large site", _run)]
