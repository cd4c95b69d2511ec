"""Study: the longest turn of the agent's loop, during each kind of work on a large site."""

import contextlib
import math
import re
import time
from typing import Iterator

from harness import spring_instance, wait_until, web

from . import servers
from .lab import Lab
from .model import Study
from .report import print_table, print_verdict
from .sites import TIMEOUT, TOKEN, Site, large_sizes

_LIMIT_SECONDS = 0.001
_REPEATS = 3
_GRACE_SECONDS = 8  # It should outlast the resync that begins it.
_BUCKET = re.compile(r'^zkside_loop_turn_cpu_seconds_bucket\{le="(.+)"\} (\S+)$', re.MULTILINE)
_SCRAPES = ["/metrics", "/v1/sd/prometheus", "/v1/services"]
_CONSUL_LISTS = [
    "/v1/catalog/services",
    "/v1/catalog/nodes",
    "/v1/health/state/any",
    "/v1/agent/services",
]
_PROPERTIES = ["", "?format=env", "?resolve=true&origins=true"]


class _Watch:
    def __init__(self, lab: Lab) -> None:
        grace = {"grace": f"{_GRACE_SECONDS}s"}
        self.site = Site(lab, large_sizes(lab), catalog=grace, zookeeper=servers.SHORT_SESSION)
        self.rows: list[list[str]] = []

    def _turns_by_bound(self) -> dict[float, float]:
        text = self.site.agent.get("/metrics", unix=True, timeout=TIMEOUT).expect(200).text
        return {float(bound): float(count) for bound, count in _BUCKET.findall(text)}

    @contextlib.contextmanager
    def phase(self, name: str) -> Iterator[None]:
        """It also holds the end of the scrape that begins it, and the start of the next."""
        before = self._turns_by_bound()
        yield
        grown = {bound: count - before[bound] for bound, count in self._turns_by_bound().items()}
        turns = grown[math.inf]
        longest = min(bound for bound, count in grown.items() if count == turns)
        over = turns - grown[_LIMIT_SECONDS]
        verdict = "MISSED" if over else ""
        self.rows.append([name, f"{turns:,.0f}", f"{longest * 1000:g}", f"{over:.0f}", verdict])

    def requests(self, name: str, port: int, method: str, path: str) -> None:
        with self.phase(name):
            for _ in range(_REPEATS):
                self.site.change(self.site.others[0])  # So that no kept answer will do.
                web.request(port, method, path, token=TOKEN, timeout=TIMEOUT).expect(200)

    def filter(self) -> None:
        site = self.site
        with self.phase("Consul's filter on the largest service"):
            for number in range(_REPEATS):
                path = f"/v1/health/service/{site.big[0].service}?filter=Service.Port!={number}"
                web.request(site.ports["consul"], "GET", path, timeout=TIMEOUT).expect(200)

    def properties(self) -> None:
        agent = self.site.agent
        wait_until(lambda: agent.get("/v1/config/shop?key=key0", unix=True).status == 200, TIMEOUT)
        with self.phase("merging and reading properties"):
            for query in _PROPERTIES * _REPEATS:
                agent.put("/v1/config-values/shop/key0", body=query).expect(200)
                agent.get(f"/v1/config/shop{query}", unix=True, timeout=TIMEOUT).expect(200)

    def drain(self) -> None:
        """Each of the host's services gets an instance elsewhere, for the guard to count."""
        site = self.site
        local = site.agent.get("/v1/local", unix=True, timeout=TIMEOUT).json["services"]
        names = {site.tree.path(each["name"], "other"): each["name"] for each in local}
        site.tree.create_many((path, spring_instance(names[path], "other")) for path in names)
        site.wait_until_it_lists(site.count + len(names))
        with self.phase("a guarded drain of the host"):
            site.agent.put("/v1/drain?min_healthy=1&wait=60s", timeout=TIMEOUT).expect(200)
        site.agent.delete("/v1/drain?wait=60s", timeout=TIMEOUT).expect(200)
        for deletion in [site.tree.client.delete_async(path) for path in names]:
            deletion.get()
        site.wait_until_it_lists(site.count)

    def snapshot(self) -> None:
        file = self.site.agent.state_dir / "catalog"
        wait_until(file.exists, TIMEOUT)
        with self.phase("a snapshot"):
            before = file.stat().st_mtime_ns
            self.site.change(self.site.others[0])
            wait_until(lambda: file.stat().st_mtime_ns != before, TIMEOUT)

    def outages(self) -> None:
        """In the second, most instances of the big service go, and half of the other services."""
        site = self.site
        sessions = site.status()["zookeeper"]["sessions"]
        with self.phase("a resync, with the host's services registered again"):
            with servers.paused_until_expired(site.agent, site.server):
                pass
            wait_until(lambda: site.status()["zookeeper"]["sessions"] > sessions, TIMEOUT)
            wait_until(lambda: not site.status()["stale"], TIMEOUT)
            site.wait_until_it_lists(site.count)
        lost = site.big[len(site.big) // 3:] + site.others[::2]

        def is_retaining() -> bool:
            """On a slow machine, the first service's grace ends before the last is read."""
            catalog = site.status()["catalog"]
            return bool(catalog["held"] >= len(lost) or catalog["instances"] < site.count)

        with self.phase("a resync that begins a retention"):
            with servers.paused_until_expired(site.agent, site.server):
                paths = [site.tree.path(each.service, each.id) for each in lost]
                for deletion in [site.tree.client.delete_async(path) for path in paths]:
                    deletion.get()
            wait_until(is_retaining, TIMEOUT)
        with self.phase("the end of that retention"):
            assert site.status()["catalog"]["held"], "it ended too soon to be measured"
            site.wait_until_it_lists(site.count - len(lost))


def _run(lab: Lab) -> None:
    watch = _Watch(lab)
    port, consul_port = watch.site.agent.port, watch.site.ports["consul"]
    watch.snapshot()
    with watch.phase("at rest"):
        time.sleep(lab.settings.seconds)
    for path in _SCRAPES:
        watch.requests(path, port, "GET", path)
    for path in _CONSUL_LISTS:
        watch.requests(f"Consul's {path}", consul_port, "GET", path)
    watch.filter()
    watch.properties()
    watch.drain()
    watch.requests("doctor", port, "GET", "/v1/doctor")
    watch.requests("a reload", port, "POST", "/v1/reload")
    watch.outages()
    limit = f"{_LIMIT_SECONDS * 1000:g} ms"
    print_table([["", "turns", "longest is at most, ms", f"over {limit}", ""], *watch.rows])
    print_verdict(f"that no turn takes over {limit} of CPU", not any(r[-1] for r in watch.rows))


SCENARIOS = [Study("turns", "the loop's longest turn, during heavy work on a large site", _run)]
