"""Many workers at once, Java's and the agents', with and without faults."""

import contextlib
import http.client
import itertools
import os
import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from signal import SIGCONT, SIGKILL, SIGSTOP, SIGTERM

import pytest

from harness import wait_until
from harness.faults import Servers
from harness.recipes import SHORT_SESSION, Asking

STOCK = 1000
SEED = int(os.environ.get("ZKSIDE_TEST_SEED", 1))
OUTAGE = 2.6  # Seconds: longer than an agent's session, far shorter than Java's.
TTL = "4s"  # Longer than that session too, so that the session is what limits each lease.
AGENT_DOWN = (OSError, http.client.HTTPException)


class Arena:
    """The files in which the workers meet, and the threads of those that use an agent."""

    def __init__(self, folder):
        self.folder = folder
        self.ledger = folder / "ledger"
        self.ledger.touch()
        self.over = threading.Event()
        self._pool = ThreadPoolExecutor(20)
        self._workers = []

    def record(self, line):
        with self.ledger.open("a") as ledger:
            ledger.write(f"{line}\n")

    def lines(self):
        return self.ledger.read_text().split("\n")[:-1]

    def repeat(self, step, *arguments):
        """Have a worker take this step again and again. Its agent may be down at any time."""

        def work():
            while not self.over.is_set():
                try:
                    step(*arguments)
                except AGENT_DOWN:
                    self.over.wait(0.05)

        self._workers.append(self._pool.submit(work))

    def wait_for(self, condition, timeout=60):
        wait_until(lambda: condition() or any(worker.done() for worker in self._workers), timeout)

    def close(self):
        (self.folder / "over").touch()
        self.over.set()
        self._pool.shutdown()
        for worker in self._workers:
            worker.result()


@pytest.fixture
def arena(tmp_path):
    with contextlib.closing(Arena(tmp_path)) as arena:
        yield arena


class Shop:
    """Sells by a read, a pause and a write, which is right only if the lock excludes."""

    def __init__(self, arena):
        self.arena = arena
        self.stock = arena.folder / "stock"
        self.stock.write_text(f"{STOCK:08}")
        self.pause = 0.001
        self.slow_agent = None
        self.slow_sale_began = threading.Event()

    def sell(self, agent):
        if not (lease := Asking(agent, f"/v1/locks/locks/stock?wait=2s&ttl={TTL}").outcome()):
            time.sleep(0.05)
            return
        with self.stock.open("r+b", buffering=0) as file:
            left = int(file.read())
            pause = self.pause
            if self.slow_agent is agent:
                self.slow_agent = None
                self.slow_sale_began.set()
                pause = max(lease.valid_until - time.monotonic() - 0.1, 0)
            time.sleep(pause)
            if left > 0 and time.monotonic() < lease.valid_until:
                os.pwrite(file.fileno(), b"%08d" % (left - 1), 0)
                self.arena.record(f"{left} agent {lease.fence}")
        agent.delete(lease.path)

    def begin_slow_sale(self, agent):
        """Return while a sale through this agent is using up the whole of its validity."""
        self.slow_sale_began.clear()
        self.slow_agent = agent
        self.arena.wait_for(self.slow_sale_began.is_set)

    def open(self, java, servers, agents):
        self.sellers = java("recipes", "Contenders", "sell", servers, "/locks/stock", 10,
                            self.arena.folder)
        self.sellers.wait_for_output("^ready", 60)
        for agent in agents * 5:
            self.arena.repeat(self.sell, agent)

    def assert_sells_out_exactly(self):
        assert self.sellers.wait(120) == 0
        self.arena.close()
        sales = [line.split() for line in self.arena.lines()]
        assert [int(sale[0]) for sale in sales] == list(range(STOCK, 0, -1))
        fences = [int(sale[2]) for sale in sales if sale[1] == "agent"]
        assert fences == sorted(set(fences))
        assert STOCK / 10 < len(fences) < STOCK * 9 / 10


def test_twenty_workers_never_oversell(zk, make_agent, java, arena):
    shop = Shop(arena)
    shop.open(java, zk.connect, [make_agent(), make_agent()])
    shop.assert_sells_out_exactly()


@pytest.mark.large
def test_twenty_workers_never_oversell_under_faults(ensemble, make_host, java, arena):
    """Each fault strikes while a sale is under way through the agent that it concerns."""
    choose = random.Random(SEED)
    hosts, servers = [make_host(zookeeper=SHORT_SESSION) for _ in range(2)], Servers(ensemble)
    faults = [
        lambda host: host.restart(SIGKILL).strike(),
        lambda host: host.restart(SIGTERM).strike(),
        lambda host: host.pause().strike(OUTAGE),
        lambda host: host.cut().strike(0.3),
        lambda host: host.cut().strike(OUTAGE),  # Its sessions expire.
        lambda host: host.black_hole().strike(OUTAGE),
        lambda _: servers.kill().strike(0.5),
        lambda _: servers.pause(choose.randrange(3)).strike(OUTAGE),
    ]
    choose.shuffle(faults)

    shop = Shop(arena)
    brisk, shop.pause = shop.pause, 0.04  # So that the stock outlasts the faults on any machine.
    shop.open(java, ensemble.connect, [host.agent for host in hosts])
    for fault in faults:
        host = choose.choice(hosts)
        ensemble.start()
        shop.begin_slow_sale(host.agent)
        assert len(arena.lines()) < STOCK, "sold out before the last fault"
        fault(host)
    shop.pause = brisk
    shop.assert_sells_out_exactly()


def companies(ledger):
    """Each set of (mode, side) that was inside at once. Fails if a writer was not alone."""
    inside, found = {}, set()
    for action, mode, name in map(str.split, ledger):
        if action == "leave":
            del inside[name]
            continue
        inside[name] = mode
        assert len(inside) == 1 or "write" not in inside.values(), inside
        found.add(frozenset((mode, name.split("-")[0]) for name, mode in inside.items()))
    return found


def test_readers_overlap_and_writers_never_do(zk, make_agent, java, arena):
    choose = random.Random(SEED)

    def visit(agent, mode, name):
        # Or all would keep their places in the round, perhaps with a writer between the two sides.
        time.sleep(choose.uniform(0, 0.05))
        lease = Asking(agent, f"/v1/locks/locks/rw?mode={mode}&wait=20s").granted()
        arena.record(f"enter {mode} {name}")
        time.sleep(0.01)
        arena.record(f"leave {mode} {name}")
        lease.release()

    theirs = java("recipes", "Contenders", "read-write", zk.connect, "/locks/rw", 3, arena.folder)
    theirs.wait_for_output("^ready", 60)
    agents = [make_agent(), make_agent()]
    for number, mode in enumerate(["read", "read", "read", "write"]):
        arena.repeat(visit, agents[number % 2], mode, f"agent-{number}")
    arena.wait_for(lambda: arena.lines().count("leave write agent-3") >= 20)
    arena.wait_for(lambda: {("read", "java"), ("read", "agent")} in companies(arena.lines()))
    arena.close()
    assert theirs.wait() == 0
    assert {("write", "java")} in companies(arena.lines())


@pytest.mark.large
def test_there_are_never_two_leaders(zk, make_network, make_agent, java, arena):
    """Each leader signs the ledger while it leads, so no term may come back once another began."""
    sign = f"trap '' TERM; while echo $0-$ZKSIDE_FENCE >> {arena.ledger}; do sleep 0.02; done"
    networks = [make_network(zk), make_network(zk)]
    agents = [make_agent(network, zookeeper=SHORT_SESSION) for network in networks]
    wrappers = [
        agent.spawn_cli("elect", "/leaders/a", "--ttl", TTL, "--", "sh", "-c", sign, f"agent{n}")
        for n, agent in enumerate(agents)
    ]
    java("recipes", "Contenders", "lead", zk.connect, "/leaders/a", 2, arena.folder)
    wait_until(lambda: len(zk.children("/leaders/a")) == 4)

    faults = [
        (lambda n: agents[n].kill(), lambda n: agents[n].start()),
        (lambda n: agents[n].stop(), lambda n: agents[n].start()),
        (lambda n: agents[n].signal(SIGSTOP), lambda n: agents[n].signal(SIGCONT)),
        (lambda n: networks[n].black_hole(), lambda n: networks[n].heal()),
        (lambda n: wrappers[n].signal(SIGSTOP), lambda n: wrappers[n].signal(SIGCONT)),
    ]
    random.Random(SEED).shuffle(faults)
    for begin, end in faults:
        term = wait_until(lambda: [x for x in arena.lines()[-1:] if x.startswith("agent")])[0]
        number = int(term[len("agent")])
        begin(number)
        wait_until(lambda: arena.lines()[-1] != term)
        end(number)

    terms = [term for term, _ in itertools.groupby(arena.lines())]
    assert len(terms) == len(set(terms)), terms
    assert any(term.startswith("java") for term in terms)


def disturb(agents, networks, arena):
    """Kill the agents and break their connections, each time after some more work is done."""
    choose = random.Random(SEED)
    for number in range(8):
        goal = len(arena.lines()) + choose.randrange(20, 60)
        arena.wait_for(lambda: len(arena.lines()) >= goal)
        if number % 2:
            choose.choice(agents).restart(SIGKILL)
        else:
            choose.choice(networks).disconnect()


def test_no_id_repeats_across_kills(zk, make_network, make_agent, arena):
    def take_ids(agent, count):
        reply = agent.post(f"/v1/ids/ids/a?count={count}")
        if reply.status != 503:
            arena.record(f"{count} {reply.expect(200).json['first']}")

    networks = [make_network(zk), make_network(zk)]
    agents = [make_agent(network) for network in networks]
    for count in range(1, 7):
        arena.repeat(take_ids, agents[count % 2], count)
    disturb(agents, networks, arena)
    arena.close()

    blocks = [tuple(map(int, line.split())) for line in arena.lines()]
    ids = [id for count, first in blocks for id in range(first, first + count)]
    assert len(ids) == len(set(ids))
    for worker in range(1, 7):
        firsts = [first for count, first in blocks if count == worker]
        assert firsts and firsts == sorted(firsts)


def test_no_item_is_lost_across_kills(zk, make_network, make_agent, arena):
    numbers, added, adding = itertools.count(), set(), threading.Event()
    adding.set()

    def produce(agent):
        item = str(next(numbers))
        if adding.is_set() and agent.post("/v1/queues/queues/a", body=item).status == 201:
            added.add(item)
        time.sleep(0.005)

    def consume(agent):
        claim = Asking(agent, "/v1/claims/queues/a?wait=200ms&ttl=500ms").outcome()
        if claim and claim.fence % 10:  # The others stand for consumers that die.
            arena.record(claim.json["data"])
            agent.post(f"{claim.path}/ack")

    networks = [make_network(zk), make_network(zk)]
    agents = [make_agent(network, zookeeper=SHORT_SESSION) for network in networks]
    for agent in agents:
        for step in (produce, consume, consume):
            arena.repeat(step, agent)
    disturb(agents, networks, arena)
    adding.clear()
    arena.wait_for(lambda: not zk.children("/queues/a") and added <= set(arena.lines()))
    assert len(added) > 100
