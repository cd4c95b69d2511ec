"""Scenarios: how fast one lock passes among four contenders, and what a long queue for it costs.

For hand-offs, one Java program drives all three products. Its contenders use two agents, or with
Curator a session each. ZooKeeper syncs its log to disk there, because Consul's server always does.
"""

import re
import selectors
from typing import Sequence

from harness import wait_for_value, wait_until
from harness.java import java_command
from harness.zookeeper import ZooKeeper

from . import servers
from .estate import Shape
from .lab import Lab
from .model import Metric, Sample, Scenario, Share, Target, Trial

HAND_OFFS = Metric("hand-offs/s", more_is_better=True)

_FEW, _MANY = 200, 2000
_FEW_CPU, _MANY_CPU = Metric(f"CPU ms for {_FEW}"), Metric(f"CPU ms for {_MANY:,}")
_AGENTS, _CONTENDERS_PER_AGENT = 2, 2
_TOKEN = "token-for-the-lock-benchmark"


def _zookeeper(lab: Lab) -> ZooKeeper:
    return servers.zookeeper_server(lab, ["forceSync=yes"])


def _driver(lab: Lab, kind: str, targets: Sequence[object], wrapper: Sequence[str] = ()) -> Trial:
    contenders = list(targets) * _CONTENDERS_PER_AGENT
    process = lab.spawn([*wrapper, *java_command("recipes", "Handoffs", kind, _TOKEN, *contenders)])

    def rates() -> list[str]:
        assert process.running, process
        return re.findall(r"^rate (\S+)\n", process.stdout, re.MULTILINE)

    def trial() -> Sample:
        done = len(rates())
        process.send(f"{lab.settings.seconds}\n")
        return {HAND_OFFS: float(wait_until(lambda: rates()[done:], lab.settings.seconds + 90)[0])}

    trial()  # Lets the JVMs compile.
    return trial


def _zkside(lab: Lab) -> Trial:
    token_file = lab.path("token")
    token_file.write_text(_TOKEN)
    token_file.chmod(0o600)
    connect, api = lab.shared(_zookeeper).connect, {"token_file": str(token_file)}
    ports = [servers.new_agent(lab, connect, api=api).start().port for _ in range(_AGENTS)]
    return _driver(lab, "zkside", ports)


def _curator(lab: Lab) -> Trial:
    lab.note_package("Curator", "libcurator-recipes-java")
    return _driver(lab, "curator", [lab.shared(_zookeeper).connect] * _AGENTS, lab.pinned)


def _consul(lab: Lab) -> Trial:
    """Its lock is not fair. Every grant counts, even to the contender that had it last."""
    return _driver(lab, "consul", [servers.consul(lab, Shape(0, 0)).port for _ in range(_AGENTS)])


def _waiters(lab: Lab) -> Trial:
    agent, tree = servers.zkside(lab, Shape(0, 0)), lab.shared(servers.zookeeper, Shape(0, 0))
    path = "/v1/locks/locks/stock"

    def cpu_milliseconds(count: int) -> float:
        """From the first request to the last release. The first keeps it until all are waiting."""
        before = agent.process.cpu_seconds()
        lease = agent.post(f"{path}?ttl=5m").expect(200).json["lease"]
        with selectors.EpollSelector() as waiting:
            for _ in range(count - 1):
                call = agent.send("POST", f"{path}?wait=5m")
                waiting.register(call.socket, selectors.EVENT_READ, call)
            wait_for_value(lambda: tree.client.exists("/locks/stock").numChildren, count, 120)
            for _ in range(count - 1):
                agent.delete(f"/v1/leases/{lease}").expect(204)
                ((granted, _),) = waiting.select(60)
                waiting.unregister(granted.fileobj)
                lease = granted.data.reply().expect(200).json["lease"]
        agent.delete(f"/v1/leases/{lease}").expect(204)
        return (agent.process.cpu_seconds() - before) * 1000

    few = min(lab.sized(_FEW), _FEW)  # An agent takes no more than _MANY.
    cpu_milliseconds(few)  # Opens the session.
    return lambda: {
        _FEW_CPU: cpu_milliseconds(few),
        _MANY_CPU: cpu_milliseconds(few * _MANY // _FEW),
    }


SCENARIOS = [
    Scenario(
        "lock-hand-off",
        "one exclusive lock among four contenders",
        _zkside,
        {"Curator": _curator, "Consul": _consul},
        [Target("Curator", HAND_OFFS, 0.8), Target("Consul", HAND_OFFS, 2)],
    ),
    Scenario(
        "lock-waiters",
        f"queueing and serving {_MANY:,} waiters of one lock on one agent, beside {_FEW}",
        _waiters,
        {},
        shares=[Share(_MANY_CPU, _FEW_CPU, 12)],
        long=True,
    ),
]
