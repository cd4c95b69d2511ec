"""Everything that can come and go does, and the agent stays the size that it was."""

import os
import time
from pathlib import Path

import pytest

from harness.dns_client import DnsClient
from harness import free_port, wait_for_value, wait_until
from harness.catalog import unseen
from harness.local import reach
from harness.recipes import Asking

SECONDS = float(os.environ.get("ZKSIDE_TEST_CHURN_SECONDS", 4))
CYCLE_SECONDS = 0.1  # At the least, so that a long run leaves the machine usable.
SAMPLES = 10
ALLOWED_GROWTH = 512 * 1024
# DNS keeps its rotations for up to 10,000 names, gone or not, so it is asked about only a few.
RETURNING_NAMES = 10


def private_memory(agent):
    """Resident bytes, less the program's own code, which is paged in as it is first used."""
    status = Path(f"/proc/{agent.process.pid}/status").read_text()
    return int(status.partition("RssAnon:")[2].split()[0]) * 1024


class Churn:
    def __init__(self, zk, network, agent, dns, backend):
        self.zk, self.network, self.agent, self.dns, self.backend = zk, network, agent, dns, backend
        self.dead_port = free_port()
        self.cycles = 0
        zk.put_instance("orders", port=backend.port)

    def run(self, seconds):
        end = time.monotonic() + seconds
        while (began := time.monotonic()) < end:
            self.cycle()
            time.sleep(max(began + CYCLE_SECONDS - time.monotonic(), 0))

    def cycle(self):
        self.cycles += 1
        number = self.cycles
        self.follow_a_new_service(f"new{number}/nested" if number % 2 else f"new{number}")
        self.look_up(f"returning{number % RETURNING_NAMES}")
        self.register(f"local{number}")
        self.coordinate(f"churn/{number}")
        if number % 5 == 0:
            self.lose_touch(expire=number % 10 == 0)

    def follow_a_new_service(self, name):
        agent, cycle = self.agent, self.cycles
        query = f"meta.cycle={cycle}"
        listing = f"/v1/services/{name}?{query}"
        index = wait_until(lambda: agent.get(listing).json.get("index"))
        with agent.send("GET", f"/v1/events?service={name}&{query}") as stream:
            poll = agent.send("GET", f"{listing}&index={index}")
            abandoned = agent.send("GET", f"/v1/services/absent{cycle}?index={index}&wait=10m")
            self.zk.put_instance(name, "live", port=self.backend.port, metadata={"cycle": cycle})
            self.zk.put_instance(name, "dead", port=self.dead_port, metadata={"cycle": cycle})
            self.zk.put(self.zk.path(name, "unreadable"), b"{")
            poll.reply().expect(200)
            abandoned.close()
            while len(stream.next_event().data.get("instances", [])) < 2:
                pass
        assert agent.get(f"/v1/pick/{name}?failed=dead").expect(200).json["id"] == "live"
        agent.get(f"/v1/pick/{name}").expect(200)
        self.zk.client.delete(f"{self.zk.root}/{name.partition('/')[0]}", recursive=True)

    def look_up(self, name):
        id = self.zk.put_instance(name)
        wait_until(lambda: id in self.agent.get(f"/v1/services/{name}").text)
        self.agent.get(f"/v1/pick/{name}?key={self.cycles}").expect(200)
        assert self.dns.records(name) and self.dns.records(name, "SRV", tcp=True)
        self.dns.ask(f"absent{self.cycles}")
        self.agent.get(f"/v1/nothing-{self.cycles}").expect(404)
        for path in ("/v1/services", "/v1/status", "/v1/local", "/metrics"):
            self.agent.get(path).expect(200)
        self.zk.client.delete(f"{self.zk.root}/{name}", recursive=True)

    def register(self, name):
        agent, path = self.agent, f"/v1/local/{name}"
        checks = [{"http": "/"}, {"tcp": self.backend.port}, {"ttl": "1m"}]
        service = {"name": name, "port": self.backend.port, "checks": checks}
        agent.put(f"{path}?wait=20s", json=service).expect(200)
        agent.put(f"{path}/heartbeat").expect(200)
        agent.put(f"{path}/drain?wait=20s&reason=churn").expect(200)
        agent.delete(f"{path}?wait=20s").expect(200)
        agent.delete(f"{path}/drain").expect(200)
        with agent.send("PUT", f"{path}?attach=true", json=service | {"checks": []}):
            reach(agent, "registered", name)
        agent.configure(services=[{"name": "from-file", "port": 1 + self.cycles, "checks": []}])
        agent.post("/v1/reload").expect(200)
        self.backend.requests.clear()

    def coordinate(self, path):
        lease = wait_until(lambda: Asking(self.agent, f"/v1/locks/{path}?wait=5s").outcome())
        with self.agent.send("POST", f"/v1/locks/{path}?wait=10m"):
            assert self.agent.post(f"/v1/locks/{path}").status != 200
        self.agent.delete(lease.path)

    def lose_touch(self, expire):
        id = self.zk.put_instance("held")
        wait_until(lambda: id in self.agent.get("/v1/services/held").text)
        with unseen(self.agent, self.network, expire):
            self.zk.delete_instance("held", id)
            if expire:
                self.network.sessions.clear()
        self.network.requests.clear()

    def totals_add_up(self):
        listed = self.agent.get("/v1/services").json["services"]
        sums = {key: sum(each[key] or 0 for each in listed) for key in ("instances", "healthy")}
        expected = sums | {"services": len(listed), "held": 0, "unreadable": 0}
        return expected.items() <= self.agent.get("/v1/status").json["catalog"].items()

    def descriptors_at_rest(self):
        """The fewest over a moment, since probes and saves hold some briefly."""
        counts = []
        for _ in range(20):
            counts.append(self.agent.descriptor_count())
            time.sleep(0.01)
        return min(counts)


@pytest.mark.large
@pytest.mark.timeout(300 + 2 * SECONDS)
@pytest.mark.parametrize("watch", ["all", "on-demand"])
def test_memory_and_descriptors_stay_flat(zk, network, make_agent, backend, watch):
    dns = DnsClient()
    catalog = {"watch": watch, "idle": "2s", "grace": "1s"}
    agent = make_agent(network, dns=dns.settings, catalog=catalog)
    churn = Churn(zk, network, agent, dns, backend)
    wait_until(lambda: agent.get("/v1/pick/orders").status == 200)
    for _ in range(RETURNING_NAMES + 1):
        churn.cycle()
    # Withdrawals are remembered for up to 20 s, so a long run takes that long to level out.
    churn.run(SECONDS / SAMPLES)

    descriptors = churn.descriptors_at_rest()
    sizes = []
    for _ in range(SAMPLES):
        churn.run(SECONDS / SAMPLES)
        sizes.append(private_memory(agent))
        print(
            f"{watch}: {churn.cycles} cycles, {sizes[-1] // 1024} KiB private,"
            f" {agent.rss() // 1024} KiB resident, {agent.descriptor_count()} descriptors"
        )

    assert min(sizes[-3:]) - min(sizes[:3]) <= ALLOWED_GROWTH, sizes
    wait_for_value(lambda: max(churn.descriptors_at_rest(), descriptors), descriptors)
    wait_for_value(lambda: agent.get("/v1/status").json["api"]["waiting"], 0)
    wait_until(churn.totals_add_up)
