"""Three agents and three servers under a seeded schedule of overlapping faults.

It goes in rounds, each with every kind of fault. After each, all is healed and judged. Nothing here
is timed: what must never happen is checked throughout, and what must happen is waited for.
"""

import contextlib
import http.client
import json
import os
import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from signal import SIGCONT, SIGKILL, SIGTERM, SIGUSR2

import pytest
from kazoo.exceptions import KazooException

from harness import wait_for_value, wait_until, wire
from harness.backend import Backend
from harness.faults import Fault, Servers, carry_out, plan
from harness.spring_format import spring_instance

SEED = int(os.environ.get("ZKSIDE_TEST_SEED", 1))
FAULTS = int(os.environ.get("ZKSIDE_TEST_FAULTS", 60))

SESSION_TIMEOUT = 3
HEALING_TIMEOUT = 90
WATCH_MODES = ["all", "on-demand", "all"]
# Each of these has a node of another producer that never goes, so no pick of it may ever fail.
ANCHORED = ["orders", "team/billing"]
NAMES = [*ANCHORED, "search", *(f"{kind}{n}" for kind in ("lone", "steady") for n in (1, 2, 3))]
FOREIGN = "java-"


@dataclass
class Service:
    """What its agent has been told, and has acknowledged."""

    name: str
    port: int
    in_file: bool
    backend: Backend | None = None
    version: int = 0  # 0 while the agent does not have it.
    drained: bool = False
    healthy: bool = True
    drain_changes: int = 0

    @property
    def key(self):
        return f"{self.name.replace('/', '_')}-{self.port}"

    @property
    def wanted(self):
        return self.version and self.healthy and not self.drained

    @property
    def spec(self):
        check = {"http": "/", "interval": "250ms", "timeout": "1m", "rise": 1, "fall": 1}
        return {
            "name": self.name,
            "port": self.port,
            "metadata": {"version": str(self.version)},
            "checks": [check] if self.backend else [],
        }


class Tenant:
    """A host's services: the changes that their owner makes, and the picks of a caller."""

    def __init__(self, host, number, make_backend):
        self.host, self.agent = host, host.agent
        backends = [make_backend(), make_backend()]
        port = 1000 * number
        self.changing = [
            Service("orders", backends[0].port, True, backends[0]),
            Service("search", backends[1].port, False, backends[1]),
            Service("team/billing", port + 1, False),
            Service("search", port + 2, True),
            Service(f"lone{number}", port + 3, False),
        ]
        self.services = [*self.changing, Service(f"steady{number}", port + 4, True)]
        self.withdrew = set()  # Names, this round. A host hides what it withdraws, even if cut off.
        self.failed_picks = {}
        self.picks = 0
        self._versions = 0
        for service in self.services:
            self._register(service)

    def register(self, service):
        return self._change("register", service, self._register)

    def deregister(self, service):
        return self._change("deregister", service, self._deregister)

    def drain_or_undrain(self, service):
        return self._change("drain or undrain", service, self._drain_or_undrain)

    def change_health(self, service, refuse):
        def begin():
            self.withdrew.add(service.name)
            service.healthy = not service.healthy
            service.backend.status = 200 if service.healthy else 503
            if service.healthy:
                service.backend.start()
            elif refuse:
                service.backend.stop()

        return Fault(service.key, "change health", begin)

    def stop_and_start(self):
        fault = self.host.restart(SIGTERM)

        def begin():
            self.withdrew.update(service.name for service in self.services)
            fault.begin()

        return fault._replace(begin=begin)

    def pick(self, name):
        era, failed = self.host.era, self.failed_picks
        drained = [(s, s.drain_changes) for s in self.services if s.drained and s.version]
        try:
            reply = self.agent.get(f"/v1/pick/{name}", timeout=HEALING_TIMEOUT)
        except (OSError, http.client.HTTPException):
            if era % 2 == 0 and era == self.host.era:
                raise
            return
        self.picks += 1
        if reply.status != 200:
            failed.setdefault(name, f"{time.strftime('%T', time.gmtime())} {reply}")
            return
        assert reply.json["name"] == name
        for service, changes in drained:
            still_drained = service.drain_changes == changes and service.version
            assert not (still_drained and reply.json["port"] == service.port), service

    def catalog(self):
        """(name, port, version) of all that it lists; None while any of it is stale."""
        lists = [self.agent.get(f"/v1/services/{name}?all=true") for name in NAMES]
        if any(reply.status != 200 or reply.json["stale"] for reply in lists):
            return None
        instances = [instance for reply in lists for instance in reply.json["instances"]]
        return {(i["name"], i["port"], i["metadata"].get("version")) for i in instances}

    def assert_nothing_was_forgotten(self):
        local = self.agent.get("/v1/local").expect(200).json
        versions = {s["key"]: int(s["metadata"]["version"]) for s in local["services"]}
        assert versions == {s.key: s.version for s in self.services if s.version}
        drains = [s["drain"] for s in local["services"] if s["drain"]] + local["unused_drains"]
        assert {d["key"] for d in drains} == {s.key for s in self.services if s.drained}

    def misreported(self):
        """The entries whose `registered` and `withdrawn` are not yet as they should be."""
        wanted = {service.key for service in self.services if service.wanted}
        entries = self.agent.get("/v1/local").expect(200).json["services"]
        for entry in entries:
            if entry["state"] == "flapping":  # Saves waiting a minute.
                self.agent.delete(f"/v1/local/{entry['key']}/drain")
        return [
            (self.host.name, entry["key"], entry["state"], entry["reason"])
            for entry in entries
            if not entry["registered" if entry["key"] in wanted else "withdrawn"]
        ]

    def _change(self, name, service, action):
        how = " by a reload" if service.in_file and "register" in name else ""
        return Fault(self.host.name, f"{name} {service.key}{how}", lambda: action(service))

    def _register(self, service):
        self._versions += 1
        service.drain_changes += 1
        self._apply(service, self._versions)

    def _deregister(self, service):
        self.withdrew.add(service.name)
        service.drain_changes += 1
        if service.version:
            self._apply(service, 0)

    def _apply(self, service, version):
        # A caller must not take the service for present until the agent has acknowledged it.
        drained, service.drained, service.version = service.drained, False, version
        if service.in_file:
            listed = [each.spec for each in self.services if each.in_file and each.version]
            self.agent.configure(services=listed)
            self.agent.post("/v1/reload").expect(200)
        elif version:
            self._acknowledged(self.agent.put(f"/v1/local/{service.key}", json=service.spec))
        else:
            self._acknowledged(self.agent.delete(f"/v1/local/{service.key}"))
        service.drained = drained

    def _drain_or_undrain(self, service):
        self.withdrew.add(service.name)
        path = f"/v1/local/{service.key}/drain"
        if service.drained:
            service.drained = False
            service.drain_changes += 1
            self._acknowledged(self.agent.delete(path))
        elif service.version:
            self._acknowledged(self.agent.put(path))
            service.drained = True

    @staticmethod
    def _acknowledged(reply):
        assert reply.status in (200, 202), reply


class Estate:
    def __init__(self, ensemble, tree, tenants):
        self.ensemble, self.tree, self.tenants = ensemble, tree, tenants
        self.servers = Servers(ensemble)
        self.nodes = {}  # Path to (instance, stat), as of the last healing.

    def draw_round(self, choose):
        def tenant():
            return choose.choice(self.tenants)

        def routes():
            return choose.sample(range(3), choose.choice([1, 2, 3, 3, 3]))

        def change(action):
            owner = tenant()
            return action(owner, choose.choice(owner.changing))

        def change_health():
            owner = tenant()
            return owner.change_health(choose.choice(owner.changing[:2]), choose.random() < 0.5)

        server = choose.choice([None, 0, 1, 2])
        return [
            self.servers.kill(server),
            self.servers.pause(choose.choice([None, 0, 1, 2])),
            *(tenant().host.cut(routes()) for _ in range(2)),
            *(tenant().host.black_hole(routes()) for _ in range(2)),
            tenant().host.lose_reply(wire.WRITES),
            tenant().host.lose_reply(choose.choice([wire.LISTS, [wire.Op.GET_DATA]])),
            *(tenant().host.expire(self.servers) for _ in range(2)),
            *(tenant().host.restart(number) for number in (SIGKILL, SIGKILL, SIGUSR2)),
            choose.choice([tenant().host.pause(), tenant().stop_and_start()]),
            *(change(Tenant.register) for _ in range(5)),
            *(change(Tenant.deregister) for _ in range(2)),
            *(change(Tenant.drain_or_undrain) for _ in range(3)),
            *(change_health() for _ in range(3)),
            self.meddle(choose.random(), choose.random() < 0.5),
            *(self.come_or_go(choose.choice(NAMES[:3]), choose.randrange(3)) for _ in range(2)),
        ]

    def meddle(self, share, overwrite):
        def begin():
            paths = sorted(path for path in self.nodes if FOREIGN not in path)
            path = paths[int(share * len(paths))]
            if overwrite:
                self.tree.client.set_async(path, spring_instance(self.nodes[path][0]["name"], "x"))
                # Its data is not the agent's for a while, so it does not count as kept.
                del self.nodes[path]
            else:
                self.tree.client.delete_async(path)

        return Fault("an outsider", "overwrite a node" if overwrite else "delete a node", begin)

    def come_or_go(self, name, number):
        id = f"{FOREIGN}{number}"
        path, client = self.tree.path(name, id), self.tree.client

        def begin():
            if path in self.nodes:
                client.delete_async(path)
            else:
                data = spring_instance(name, id, port=100 + number)
                client.create_async(path, data, makepath=True)

        return Fault("another producer", f"add or remove {name}/{id}", begin)

    def read_tree(self):
        client, nodes = self.tree.client, {}
        client.sync("/")
        for name in NAMES:
            for path in (self.tree.path(name, id) for id in self.tree.ids(name)):
                data, stat = client.get(path)
                nodes[path] = json.loads(data), stat
        return nodes

    def differences(self):
        """What is not yet as it should be once all has healed."""
        found = [entry for tenant in self.tenants for entry in tenant.misreported()]
        try:
            self.nodes = self.read_tree()
        except KazooException as error:
            return [error]
        tree = {
            path: (node["name"], node["port"], node["payload"]["metadata"].get("version"))
            for path, (node, _) in self.nodes.items()
        }
        ours = sorted((facts for path, facts in tree.items() if FOREIGN not in path), key=str)
        services = [service for tenant in self.tenants for service in tenant.services]
        wanted = sorted(((s.name, s.port, str(s.version)) for s in services if s.wanted), key=str)
        if ours != wanted:
            found.append(("tree", {"lacks": {*wanted} - {*ours}, "extra": {*ours} - {*wanted}}))
        for tenant in self.tenants:
            if (catalog := tenant.catalog()) != {*tree.values()}:
                difference = "stale" if catalog is None else catalog ^ {*tree.values()}
                found.append((f"{tenant.host.name}'s catalog", difference))
        return found

    def snapshots_hold_the_tree(self):
        """What a snapshot lacks may be unknown after a kill, so the next round waits for that."""
        saved = [tenant.agent.state_dir / "catalog" for tenant in self.tenants]
        ids = [path.rpartition("/")[2].encode() for path in self.nodes]
        return all(file.exists() and all(id in file.read_bytes() for id in ids) for file in saved)

    def heal_and_judge(self):
        before = self.nodes
        self.ensemble.start()
        for tenant in self.tenants:
            tenant.host.wait_for_expiries()
            tenant.assert_nothing_was_forgotten()
        if self.servers.mend_divergence():
            before = {}  # The servers do not agree on which nodes were kept.
        wait_for_value(
            lambda: self.differences() or ([] if self.snapshots_hold_the_tree() else ["snapshots"]),
            [],
            HEALING_TIMEOUT,
        )

        def begin_round(tenant):
            failed, withdrew = tenant.failed_picks, tenant.withdrew
            tenant.failed_picks, tenant.withdrew = {}, set()
            return failed, withdrew

        # Taken before the tree is read again, so that each failure lies between the two readings.
        outcomes = [begin_round(tenant) for tenant in self.tenants]
        after = wait_until(self.try_reading_tree, HEALING_TIMEOUT)
        kept = [
            node
            for path, (node, stat) in before.items()
            if path in after and after[path][1].czxid == stat.czxid
        ]
        assert not before or {node["name"] for node in kept} >= {*ANCHORED}
        for tenant, (failed, withdrew) in zip(self.tenants, outcomes):
            hidden = {service.port for service in tenant.services if service.name in withdrew}
            for name in {node["name"] for node in kept if node["port"] not in hidden}:
                assert name not in failed, (tenant.host.name, name, failed[name])

    def try_reading_tree(self):
        with contextlib.suppress(KazooException):
            return self.read_tree()


@contextlib.contextmanager
def callers(tenants):
    """Picks every name on every host, over and over. Gives a function that raises their errors."""
    over = threading.Event()

    def call(tenant):
        while not over.is_set():
            for name in NAMES:
                tenant.pick(name)
                over.wait(0.01)

    with ThreadPoolExecutor(len(tenants)) as pool:
        running = [pool.submit(call, tenant) for tenant in tenants]
        try:
            yield lambda: [caller.result() for caller in running if caller.done()]
        finally:
            over.set()
            for tenant in tenants:
                tenant.agent.signal(SIGCONT)  # A failure may have left it paused.


@pytest.mark.large
@pytest.mark.timeout(300 + 3 * FAULTS)
def test_the_registry_heals_and_picks_go_on(ensemble, make_host, make_backend):
    print(f"ZKSIDE_TEST_SEED={SEED} ZKSIDE_TEST_FAULTS={FAULTS}")
    choose = random.Random(SEED)
    tree = ensemble.tree()
    for name in ANCHORED:
        tree.put_instance(name, f"{FOREIGN}anchor", port=99)
    tenants = []
    for number, watch in enumerate(WATCH_MODES, 1):
        host = make_host(
            zookeeper={"session_timeout": f"{SESSION_TIMEOUT}s"},
            catalog={"watch": watch, "grace": "1s"},
        )
        tenants.append(Tenant(host, number, make_backend))
    estate = Estate(ensemble, tree, tenants)
    estate.heal_and_judge()

    with callers(tenants) as check_callers:
        done = 0
        while done < FAULTS:
            faults = estate.draw_round(choose)
            carry_out(plan(faults, choose, outage=SESSION_TIMEOUT + 1))
            estate.heal_and_judge()
            check_callers()
            done += len(faults)
            print(f"healed after {done} faults and {sum(t.picks for t in tenants)} picks")
    assert all(tenant.picks for tenant in tenants)
