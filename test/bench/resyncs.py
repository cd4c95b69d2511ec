"""Scenario: reading a large registry again, after a new session and after a restart."""

import itertools
import random
import time
from typing import Sequence

from harness import spring_instance, wait_until

from . import servers
from .estate import Instance
from .lab import Lab
from .model import Metric, Sample, Scenario, Share, Trial
from .registry import HUGE, TIMEOUT, look, milliseconds_until, registry

_IN_USE, _EVERYTHING = Metric("in use ms"), Metric("everything ms")
_COLD_MB, _RESYNC_MB, _RESTART_MB = Metric("cold MB"), Metric("resync MB"), Metric("restart MB")
_SERVICES_IN_USE = 10
_CHANGED_SHARE = 100  # One instance in so many changes while the agent is away.
_VERSIONS = itertools.count(1)


class _Follower:
    """An agent that holds the registry, and whose callers use a few services."""

    def __init__(self, lab: Lab) -> None:
        self._source = source = registry(lab, HUGE)
        self._chance = random.Random(lab.settings.seed)
        self._in_use = source.late_services(lab.settings.seed)[:_SERVICES_IN_USE]
        self._agent = servers.new_agent(lab, source.tree.connect, zookeeper=servers.SHORT_SESSION)
        self._cold_megabytes = self._start()
        self._agent.stop(timeout=TIMEOUT)

    def _megabytes_sent(self) -> float:
        return self._source.server.counters()["response_bytes"] / 1e6

    def _milliseconds_until_all_is_fresh(self, start: float) -> float:
        agent = self._agent
        return milliseconds_until(lambda: self._source.is_held_by(agent), start, agent.process)

    def _start(self) -> float:
        """Returns the megabytes that it took from ZooKeeper."""
        before = self._megabytes_sent()
        self._agent.launch()
        self._milliseconds_until_all_is_fresh(time.monotonic())
        return self._megabytes_sent() - before

    def _change_a_little(self) -> list[Instance]:
        """Returns the changed instances, with one from each service in use at the front."""
        estate, tree = self._source.estate, self._source.tree
        everyone = list(itertools.chain(*estate.values()))
        chosen = [self._chance.choice(estate[name]) for name in self._in_use]
        chosen += self._chance.sample(everyone, len(everyone) // _CHANGED_SHARE)
        version = {"version": f"9.0.{next(_VERSIONS)}"}
        changed = [each._replace(metadata=each.metadata | version) for each in chosen]
        for each in changed:
            tree.client.set(tree.path(each.service, each.id), spring_instance(*each))
        return changed

    def _is_fresh(self, changed: Instance) -> bool:
        """A list must always be whole, and one that is not stale must show the change."""
        answer = look(self._agent, f"/v1/services/{changed.service}")
        listed = {each["id"]: each["metadata"] for each in answer["instances"]}
        assert len(listed) == HUGE.size, answer
        assert answer["stale"] or listed[changed.id] == changed.metadata, answer
        return not answer["stale"]

    def _milliseconds_until_fresh(self, changed: Sequence[Instance], start: float) -> float:
        process = self._agent.process
        return max(milliseconds_until(lambda: self._is_fresh(c), start, process) for c in changed)

    def _sessions(self) -> int:
        return int(look(self._agent, "/v1/status")["zookeeper"]["sessions"])

    def _resync(self) -> Sample:
        for name in self._in_use:
            self._agent.get(f"/v1/pick/{name}").expect(200)
        sessions = self._sessions()
        with servers.paused_until_expired(self._agent, self._source.server):
            changed = self._change_a_little()
            before = self._megabytes_sent()
        # The agent first waits for a random time, so that a fleet does not all come at once.
        wait_until(lambda: self._sessions() > sessions, interval=0.001)
        start = time.monotonic()
        sample = {
            _IN_USE: self._milliseconds_until_fresh(changed[:len(self._in_use)], start),
            _EVERYTHING: self._milliseconds_until_all_is_fresh(start),
            _RESYNC_MB: self._megabytes_sent() - before,
        }
        self._milliseconds_until_fresh(changed, start)
        return sample

    def trial(self) -> Sample:
        changed = self._change_a_little()
        restart_megabytes = self._start()
        self._milliseconds_until_fresh(changed, time.monotonic())
        sample = {**self._resync(), _RESTART_MB: restart_megabytes, _COLD_MB: self._cold_megabytes}
        self._agent.stop(timeout=TIMEOUT)
        return sample


def _follower(lab: Lab) -> Trial:
    return _Follower(lab).trial


SCENARIOS = [
    Scenario(
        "resync",
        "reading 100,000 instances again, in a new session and after a restart, with 1% changed",
        _follower,
        {},
        shares=[
            Share(_IN_USE, _EVERYTHING, 1 / 20),
            Share(_RESYNC_MB, _COLD_MB, 1 / 4),
            Share(_RESTART_MB, _COLD_MB, 1 / 4),
        ],
        long=True,
    )
]
