"""Five agents and three servers under a seeded schedule of overlapping faults.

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
from pathlib import Path
from signal import SIGCONT, SIGKILL, SIGSTOP, SIGTERM, SIGUSR2

import pytest
from kazoo.exceptions import KazooException
from kazoo.security import OPEN_ACL_UNSAFE, make_digest_acl

from harness import wait_for_value, wait_until, wire
from harness.backend import Backend
from harness.disk import Disk
from harness.faults import Fault, Host, Servers, carry_out, plan
from harness.spring_format import spring_instance

SEED = int(os.environ.get("ZKSIDE_TEST_SEED", 1))
FAULTS = int(os.environ.get("ZKSIDE_TEST_FAULTS", 60))

SESSION_TIMEOUT = 3
OUTAGE = SESSION_TIMEOUT + 1
HEALING_TIMEOUT = 90
WATCH_MODES = ["all", "on-demand", "all"]
# Each of these has a node of another producer that never goes, so no pick of it may ever fail.
ANCHORED = ["orders", "team/billing"]
# These have their ACLs closed now and then. Only the first has nodes of our agents.
GUARDED = ["search", "vault"]
NAMES = [*ANCHORED, *GUARDED, *(f"{kind}{n}" for kind in ("lone", "steady") for n in (1, 2, 3))]
FOREIGN = "java-"
DISK_FAULTS = [Disk.fill, Disk.make_read_only]


@dataclass
class Service:
    """What its agent has been told, and has acknowledged."""

    name: str
    port: int
    in_file: bool
    backend: Backend | None = None
    ttl: str | None = None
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
        checks = [{"ttl": self.ttl}] if self.ttl else [check] if self.backend else []
        return {
            "name": self.name,
            "port": self.port,
            "metadata": {"version": str(self.version)},
            "checks": checks,
        }


class Tenant:
    """A host's services: the changes that their owner makes, and the picks of a caller."""

    def __init__(self, host, disk, number, make_backend):
        self.host, self.agent, self.disk = host, host.agent, disk
        self.disk_is_broken = False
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
        self.beating = Service("beating", port + 5, True, ttl=f"{SESSION_TIMEOUT}s")
        self.passing = Service("team/billing", port + 6, True)
        self.services += [self.beating, self.passing]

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

    def sleep_through_session(self):
        """Pauses the agent for longer than its session and a ttl, while requests queue up."""
        pause, entry = self.host.pause(), f"/v1/local/{self.beating.key}"

        def begin():
            self._register(self.beating)
            self._acknowledged(self.agent.put(f"{entry}/heartbeat"))
            pause.begin()

        def end():
            heartbeat = self.agent.send("PUT", f"{entry}/heartbeat")
            lookup = self.agent.send("GET", "/v1/services/orders")
            pause.end()
            reply = lookup.reply()
            assert reply.status != 200 or reply.json["stale"], "fresh after a pause"
            self._acknowledged(heartbeat.reply())
            [check] = self.agent.get(entry).json["checks"]
            assert check["failures"] == 0, "the agent's pause counted against the service"
            self._deregister(self.beating)

        return Fault(self.host.name, "pause for longer than a session", begin, end, OUTAGE)

    def break_disk(self, how):
        def begin():
            self.disk_is_broken = True
            how(self.disk)

        def end():
            self.disk.heal()
            self.disk_is_broken = False

        return Fault(f"{self.host.name}'s disk", how.__name__, begin, end, OUTAGE)

    def crash_on_broken_disk(self, how):
        """Gets a node that cannot be recorded, is killed, and comes back without that service."""
        disk, crash = self.break_disk(how), self.host.restart(SIGKILL)

        def begin():
            disk.begin()
            self._register(self.passing)
            self.agent.get(f"/v1/local/{self.passing.key}?wait=1s")
            crash.begin()

        def end():
            self.passing.version = 0
            self._write_file()
            crash.end()
            disk.end()

        return Fault(self.host.name, f"{how.__name__} and SIGKILL", begin, end)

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

    def _write_file(self):
        self.agent.configure(services=[s.spec for s in self.services if s.in_file and s.version])

    def _apply(self, service, version):
        # A caller must not take the service for present until the agent has acknowledged it.
        drained, service.drained = service.drained, False
        before, service.version = service.version, version
        path = f"/v1/local/{service.key}"
        if service.in_file:
            self._write_file()
            self.agent.post("/v1/reload").expect(200)
        else:
            reply = self.agent.put(path, json=service.spec) if version else self.agent.delete(path)
            if not self._acknowledged(reply):
                service.version = before
        service.drained = drained

    def _drain_or_undrain(self, service):
        self.withdrew.add(service.name)
        path = f"/v1/local/{service.key}/drain"
        if service.drained:
            service.drained = False
            service.drain_changes += 1
            service.drained = not self._acknowledged(self.agent.delete(path))
        elif service.version:
            service.drained = self._acknowledged(self.agent.put(path))

    def _acknowledged(self, reply):
        """False if a broken disk made the agent refuse the change, which then has no effect."""
        assert reply.status in (200, 202, 204) or reply.status == 507 and self.disk_is_broken, reply
        return reply.status != 507


class Guard:
    """Another producer, which shuts the agents out of a node, changes it, and lets them in again.

    A server drops the watches of those who are shut out, and tells them nothing.
    """

    CLOSED = [make_digest_acl("guard", "secret", all=True)]

    def __init__(self, tree):
        self.tree = tree
        self.client = tree.new_client(auth_data=[("digest", "guard:secret")])
        self.closed = {}  # Path to service name, this round.
        self._version = 0
        for name in GUARDED:
            tree.put_instance(name, f"{FOREIGN}guarded", port=200)

    def close_service(self, name):
        folder = f"{self.tree.root}/{name}"

        def replace_instance():
            self.client.delete_async(f"{folder}/{FOREIGN}added{self._version % 2}")
            id = f"{FOREIGN}added{(self._version + 1) % 2}"
            self.client.create_async(f"{folder}/{id}", self._next_version(name, id, 201))

        return self._close(name, folder, replace_instance)

    def close_instance(self, name):
        path = self.tree.path(name, f"{FOREIGN}guarded")

        def rewrite():
            self.client.set_async(path, self._next_version(name, f"{FOREIGN}guarded", 200))

        return self._close(name, path, rewrite)

    def open_all(self):
        """Another fault may have lost the request that opened one. True once all are open."""
        with contextlib.suppress(KazooException):
            for path in self.closed:
                self.client.set_acls(path, OPEN_ACL_UNSAFE)
            return True

    def _next_version(self, name, id, port):
        self._version += 1
        return spring_instance(name, id, port=port, metadata={"version": str(self._version)})

    def _close(self, name, path, change):
        def begin():
            self.closed[path] = name
            self.client.set_acls_async(path, self.CLOSED)
            change()

        def end():
            self.client.set_acls_async(path, OPEN_ACL_UNSAFE)

        return Fault(path, "close its ACL and change it", begin, end)


class Operator:
    """Disables and enables the instances of one service from any host, while JVMs register again.

    Once all has healed, every host has the last rules that were acknowledged, or some whose outcome
    was never learnt. Exactly the instances that those disable are out, for Java callers too.
    """

    NAME, PATH = "steered", "/v1/rules/steered"
    ANCHOR, JVMS, DOWN, OURS = 300, [301, 302], 303, 304  # Ports. DOWN is so by its owner's wish.

    def __init__(self, tree, hosts, owner):
        self.tree, self.hosts = tree, hosts
        self.acknowledged, self.in_doubt = frozenset(), set()
        self.under_way = {}  # By host: the orders that overlap with its own, and its own.
        for port in (self.ANCHOR, *self.JVMS, self.DOWN):
            status = "OUT_OF_SERVICE" if port == self.DOWN else "UP"
            tree.put_instance(self.NAME, str(port), port=port, status=status)
        service = {"name": self.NAME, "port": self.OURS, "checks": []}
        owner.agent.put(f"/v1/local/{self.NAME}", json=service)

    def draw_round(self, choose):
        def order():
            ports = choose.sample([*self.JVMS, self.DOWN, self.OURS], choose.randrange(1, 5))
            return self._order(choose.choice(self.hosts), ports[0], frozenset(ports[1:]))

        return [*(order() for _ in range(3)), self._register_again(choose.choice(self.JVMS))]

    def judge(self, excuse_lost_orders):
        wait_for_value(self._differences, [], HEALING_TIMEOUT)
        disabled = self._disabled(self.hosts[0])
        assert excuse_lost_orders or disabled in {self.acknowledged, *self.in_doubt}
        self.acknowledged, self.in_doubt = disabled, set()

    def _order(self, host, briefly, for_good):
        calls, overlapping = [], set()

        def begin():
            for others, ports in self.under_way.values():
                others.add(for_good)
                overlapping.add(ports)
            self.under_way[host.name] = overlapping, for_good
            rules = [{"endpoint": f"127.0.0.1:{port}"} for port in (briefly, *for_good)]
            rules[0]["until"] = int(time.time() * 1000) + 3000
            body = {"disabled": rules, "split": {"metadata": {"version": "2"}, "percent": 5}}
            calls.append(host.agent.send("PUT", self.PATH, json=body, headers={"If-Match": "*"}))

        def end():
            reply = calls.pop().reply()
            del self.under_way[host.name]
            assert reply.status in (200, 400, 503, 504), reply  # 400: its end came first.
            if reply.status == 200:
                # Orders overlap, so one that is acknowledged later may have been written earlier.
                self.in_doubt |= overlapping
                self.acknowledged = for_good
            elif reply.status == 504:
                self.in_doubt.add(for_good)

        return Fault(host.name, f"disable {sorted(for_good)}, and {briefly} for 3 s", begin, end)

    def _register_again(self, port):
        def begin():
            data = spring_instance(self.NAME, str(port), port=port)
            self.tree.client.set_async(self.tree.path(self.NAME, str(port)), data)

        return Fault("a JVM", f"register {port} again", begin)

    def _disabled(self, host):
        """None while the host's rules are stale, or one of them has yet to end."""
        reply = host.agent.get(self.PATH)
        rules = reply.json.get("disabled", [])
        if reply.status != 200 or reply.json["stale"] or any(rule["until"] for rule in rules):
            return None
        return frozenset(int(rule["endpoint"].rpartition(":")[2]) for rule in rules)

    def _differences(self):
        followed = {self._disabled(host) for host in self.hosts}
        if len(followed) > 1 or None in followed:
            return [("rules", followed)]
        up = {self.ANCHOR, *self.JVMS, self.OURS} - followed.pop()
        try:
            nodes = self.tree.instances(self.NAME).values()
        except KazooException as error:
            return [error]
        statuses = {node["port"]: node["payload"]["metadata"]["instance_status"] for node in nodes}
        expected = dict.fromkeys([*self.JVMS, self.DOWN], "OUT_OF_SERVICE")
        expected |= dict.fromkeys(up, "UP")
        found = [] if statuses == expected else [("statuses", statuses, expected)]
        for host in self.hosts:
            listed = host.agent.get(f"/v1/services/{self.NAME}").json.get("instances", [])
            if {instance["port"] for instance in listed} != up:
                found.append((host.name, listed))
        return found


class Election:
    """Hosts that each run `zkside elect` around a job whose worker has left its process group.

    A worker locks a file, and says so in a log if another has it. These hosts' sessions are never
    expired from outside, since no lease is safe from that.
    """

    WORKER = """
        trap '' TERM
        exec 9>>work
        flock -n 9 && echo "$HOST began" >>log || echo "$HOST began beside another" >>log
        exec tail --pid "$TEST_PID" -f /dev/null
    """

    def __init__(self, hosts, folder):
        self.hosts, self.folder = {host.name: host for host in hosts}, folder
        (folder / "log").touch()
        self.excused = 0  # Lines of the log.
        self.wrappers = {name: self._stand(name) for name in self.hosts}

    def draw_round(self, choose):
        def kill_wrapper(host):
            def stand_again():
                self.wrappers[host.name] = self._stand(host.name)

            return Fault("", "", self.wrappers[host.name].kill, stand_again)

        def pause_wrapper(host):
            signal = self.wrappers[host.name].signal
            return Fault("", "", lambda: signal(SIGSTOP), lambda: signal(SIGCONT))

        def kill_agent(host):
            return host.restart(SIGKILL)

        return [
            self._at_the_leader(choose.choice([kill_wrapper, pause_wrapper])),
            self._at_the_leader(choose.choice([kill_agent, Host.pause, Host.black_hole])),
        ]

    def judge(self, excuse_overlaps):
        def someone_works():
            assert all(wrapper.running for wrapper in self.wrappers.values()), self.wrappers
            # Trying the lock would make a worker that starts just then report an overlap.
            return f":{(self.folder / 'work').stat().st_ino} " in Path("/proc/locks").read_text()

        wait_until(lambda: self._log() and someone_works(), HEALING_TIMEOUT)
        log = self._log()
        if excuse_overlaps:
            self.excused = len(log)
        assert not [line for line in log[self.excused:] if "beside" in line], log

    def _log(self):
        return (self.folder / "log").read_text().splitlines()

    def _stand(self, name):
        job = 'cd "$0"; timeout 1d sh -c "$1" & wait'
        return self.hosts[name].agent.spawn_cli(
            *("elect", "/leaders/chaos", "--ttl", f"{SESSION_TIMEOUT}s"),
            *("--", "sh", "-c", job, self.folder, self.WORKER),
            env={"HOST": name, "TEST_PID": str(os.getpid())},
        )

    def _at_the_leader(self, make_fault):
        struck = []

        def begin():
            struck.append(make_fault(self.hosts[self._log()[-1].partition(" began")[0]]))
            struck[0].begin()

        return Fault("the job's owner", make_fault.__name__, begin, lambda: struck[0].end(), OUTAGE)


class Estate:
    def __init__(self, ensemble, tree, tenants, election):
        self.ensemble, self.tree, self.tenants, self.election = ensemble, tree, tenants, election
        self.guard = Guard(tree)
        owner, *_ = election.hosts.values()
        self.operator = Operator(tree, [tenant.host for tenant in tenants], owner)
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
        one, another = choose.sample(self.tenants, 2)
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
            tenant().sleep_through_session(),
            one.break_disk(choose.choice(DISK_FAULTS)),
            another.crash_on_broken_disk(choose.choice(DISK_FAULTS)),
            self.guard.close_service(choose.choice(GUARDED)),
            self.guard.close_instance(choose.choice(GUARDED)),
            *self.election.draw_round(choose),
            *self.operator.draw_round(choose),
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
        wait_until(self.guard.open_all, HEALING_TIMEOUT)
        diverged = self.servers.mend_divergence()
        if diverged:
            before = {}  # The servers do not agree on which nodes were kept.
        wait_for_value(
            lambda: self.differences() or ([] if self.snapshots_hold_the_tree() else ["snapshots"]),
            [],
            HEALING_TIMEOUT,
        )
        self.election.judge(excuse_overlaps=diverged)
        self.operator.judge(excuse_lost_orders=diverged)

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
        closed, self.guard.closed = {*self.guard.closed.values()}, {}
        for tenant, (failed, withdrew) in zip(self.tenants, outcomes):
            hidden = {service.port for service in tenant.services if service.name in withdrew}
            for name in {node["name"] for node in kept if node["port"] not in hidden} - closed:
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
@pytest.mark.timeout(300 + 4 * FAULTS)
def test_the_registry_heals_and_picks_go_on(ensemble, make_host, make_backend, make_disk, tmp_path):
    print(f"ZKSIDE_TEST_SEED={SEED} ZKSIDE_TEST_FAULTS={FAULTS}")
    choose = random.Random(SEED)
    tree = ensemble.tree()
    for name in ANCHORED:
        tree.put_instance(name, f"{FOREIGN}anchor", port=99)
    zookeeper = {"session_timeout": f"{SESSION_TIMEOUT}s"}
    tenants = []
    for number, watch in enumerate(WATCH_MODES, 1):
        host = make_host(zookeeper=zookeeper, catalog={"watch": watch, "grace": "1s"}, start=False)
        disk = make_disk(host.agent.state_dir)
        host.agent.start()
        tenants.append(Tenant(host, disk, number, make_backend))
    election = Election([make_host(zookeeper=zookeeper) for _ in range(2)], tmp_path)
    estate = Estate(ensemble, tree, tenants, election)
    estate.heal_and_judge()

    with callers(tenants) as check_callers:
        done = 0
        while done < FAULTS:
            faults = estate.draw_round(choose)
            carry_out(plan(faults, choose, OUTAGE))
            estate.heal_and_judge()
            check_callers()
            done += len(faults)
            print(f"healed after {done} faults and {sum(t.picks for t in tenants)} picks")
    assert all(tenant.picks for tenant in tenants)
