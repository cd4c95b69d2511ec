"""Faults of servers, networks and agents, and seeded schedules in which they overlap."""

import contextlib
import random
import threading
import time
from signal import SIGCONT, SIGKILL, SIGSTOP, Signals
from typing import Callable, Collection, Iterable, NamedTuple, Sequence

from . import wire
from .agent import Agent
from .network import Network
from .waiting import wait_until
from .zookeeper import Ensemble, ZooKeeper

Action = Callable[[], object]


class Fault(NamedTuple):
    """Two faults with the same `subject` never overlap. One with no `end` is over at once.

    A plan lets it last for `shortest` seconds or more.
    """

    subject: str
    name: str
    begin: Action
    end: Action | None = None
    shortest: float = 0

    def strike(self, seconds: float = 0) -> None:
        self.begin()
        time.sleep(seconds)
        if self.end:
            self.end()


def _tree_size(server: ZooKeeper) -> tuple[float, float]:
    counters = server.counters()
    return counters["znode_count"], counters["ephemerals_count"]


class Servers:
    """The faults of an ensemble. With no `number`, they hit the leader if there is one."""

    def __init__(self, ensemble: Ensemble) -> None:
        self.all = ensemble.servers
        self._ensemble = ensemble
        self._paused: set[ZooKeeper] = set()

    def kill(self, number: int | None = None) -> Fault:
        def begin(server: ZooKeeper) -> None:
            self._paused.discard(server)
            server.kill()

        def end(server: ZooKeeper) -> None:
            if not server.running:
                server.launch()

        return self._fault(number, "kill", begin, end)

    def pause(self, number: int | None = None) -> Fault:
        def begin(server: ZooKeeper) -> None:
            self._paused.add(server)
            server.pause()

        def end(server: ZooKeeper) -> None:
            self._paused.discard(server)
            server.resume()

        return self._fault(number, "pause", begin, end)

    def awake(self) -> list[ZooKeeper]:
        return [server for server in self.all if server.running and server not in self._paused]

    def mend_divergence(self) -> bool:
        """Rebuild each follower whose tree is not the leader's, and tell whether there was one.

        Elections that are cut short can leave a ZooKeeper 3.8.0 follower with transactions that
        were never committed. It then serves another tree for good, which no client can put right.
        """

        def dissenters() -> list[ZooKeeper] | None:
            try:
                sizes = {server: _tree_size(server) for server in self.all}
            except (OSError, KeyError):  # There is an election.
                return None
            leader = self._ensemble.leader()
            return [server for server in self.all if sizes[server] != sizes[leader]]

        with contextlib.suppress(AssertionError):
            wait_until(lambda: dissenters() == [], interval=0.25)
            return False
        found = dissenters() or []
        for server in found:
            print(f"{server.folder.name} has diverged from the leader, and is rebuilt")
            server.kill()
            server.wipe()
            server.start()
        return bool(found)

    def _fault(
        self,
        number: int | None,
        name: str,
        begin: Callable[[ZooKeeper], None],
        end: Callable[[ZooKeeper], None],
    ) -> Fault:
        victims: list[ZooKeeper] = []

        def choose_and_begin() -> None:
            if number is None:
                victims[:] = [server for server in self.awake() if server.mode() == "leader"]
            else:
                victims[:] = [server for server in [self.all[number]] if server.running]
            for server in victims:
                begin(server)

        def end_all() -> None:
            for server in victims:
                end(server)

        subject = "the leader" if number is None else f"server {number + 1}"
        return Fault(subject, name, choose_and_begin, end_all)


class Host:
    """The faults of an agent that has a network of its own to each server.

    `era` is even while the agent should answer, and grows whenever that changes.
    """

    def __init__(self, name: str, agent: Agent, networks: Sequence[Network]) -> None:
        self.name, self.agent, self.networks = name, agent, networks
        self.network_name = f"{name}'s network"
        self.era = 0
        self._expiries: list[threading.Thread] = []

    def restart(self, number: Signals) -> Fault:
        def stop() -> None:
            if number == SIGKILL:
                self.agent.kill()
            else:
                self.agent.stop(number)

        return self._absence(number.name, stop, lambda: self.agent.start(ready=False))

    def pause(self) -> Fault:
        signal = self.agent.signal
        return self._absence("pause", lambda: signal(SIGSTOP), lambda: signal(SIGCONT))

    def cut(self, servers: Collection[int] = (0, 1, 2)) -> Fault:
        return self._outage(Network.cut, servers)

    def black_hole(self, servers: Collection[int] = (0, 1, 2)) -> Fault:
        return self._outage(Network.black_hole, servers)

    def lose_reply(self, ops: Sequence[wire.Op]) -> Fault:
        """On each route, the next such request is carried out but never answered."""
        name = f"lose a reply to {ops[0].name}"
        return Fault(self.network_name, name, lambda: [n.drop_reply(ops) for n in self.networks])

    def expire(self, servers: Servers) -> Fault:
        """Ends its sessions in the background, since that takes a majority."""

        def end_sessions(port: int, sessions: Iterable[wire.Session]) -> None:
            with contextlib.suppress(AssertionError):  # Another fault kept that server away.
                for session in sessions:
                    wire.expire(port, session)

        def begin() -> None:
            sessions = {n.sessions.pop(id) for n in self.networks for id in list(n.sessions)}
            port = (servers.awake() or servers.all)[0].port
            thread = threading.Thread(target=end_sessions, args=(port, sessions), daemon=True)
            self._expiries.append(thread)
            thread.start()

        return Fault(f"{self.name}'s sessions", "expire", begin)

    def wait_for_expiries(self) -> None:
        while self._expiries:
            self._expiries.pop().join()

    def _absence(self, name: str, leave: Action, come_back: Action) -> Fault:
        def begin() -> None:
            self.era += 1
            leave()

        def end() -> None:
            come_back()
            self.era += 1

        return Fault(self.name, name, begin, end)

    def _outage(self, how: Callable[[Network], None], servers: Collection[int]) -> Fault:
        networks = [self.networks[number] for number in servers]

        def apply(action: Callable[[Network], None]) -> None:
            for network in networks:
                action(network)

        name = f"{how.__name__} to servers {sorted(number + 1 for number in servers)}"
        return Fault(self.network_name, name, lambda: apply(how), lambda: apply(Network.heal))


class Step(NamedTuple):
    at: float
    label: str
    action: Action


def plan(faults: Iterable[Fault], choose: random.Random, outage: float) -> list[Step]:
    """The faults in a random order, several a second. One in five lasts for `outage` seconds."""
    steps, now = [], 0.0
    free_at: dict[str, float] = {}
    shuffled = list(faults)
    choose.shuffle(shuffled)
    for fault in shuffled:
        now += choose.choice([0, choose.uniform(0, 0.02), choose.uniform(0, 0.8)])
        at = max(now, free_at.get(fault.subject, 0))
        label = f"{fault.subject}: {fault.name}"
        steps.append(Step(at, label, fault.begin))
        if fault.end:
            length = outage if choose.random() < 0.2 else choose.uniform(0, 1) ** 2
            at += max(length, fault.shortest)
            steps.append(Step(at, f"{label} ends", fault.end))
        free_at[fault.subject] = at
    return sorted(steps, key=lambda step: step.at)


def carry_out(steps: Iterable[Step]) -> None:
    """Prints each step as it is taken. A slow machine stretches the plan, but keeps its order."""
    previous = 0.0
    for step in steps:
        time.sleep(step.at - previous)
        previous = step.at
        now = time.time()
        print(f"{time.strftime('%T', time.gmtime(now))}.{int(now % 1 * 1000):03} {step.label}")
        step.action()
