"""Scenarios: the slowest answers of an agent that is busy following changes and being scraped."""

import contextlib
import itertools
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from typing import Iterator, Sequence

from harness import wait_for_value, wait_until, web
from harness.agent import Agent

from . import proxies, servers
from .estate import Shape
from .lab import Lab
from .load import one_caller_trial
from .model import P99, RATE, Bound, Contender, Metric, Sample, Scenario, Target, Trial
from .programs import program

_ESTATE = Shape(500, 20)
_CHANGES_PER_SECOND, _WAITERS, _REQUESTS_PER_SECOND = 1000, 5000, 2000
_PICK_BYTES = 300
_CHANGING_SHARE = 10  # One service in so many changes, and callers wait on the rest.
_CHANGES = Metric("changes/s", more_is_better=True, compared=False)
_SCRAPES = Metric("scrapes/s", more_is_better=True, compared=False)


def _features(lab: Lab, build: str) -> servers.Features:
    """Each build that is measured needs ports of its own."""
    return servers.Features()


def _agent(lab: Lab) -> Agent:
    connect = lab.shared(servers.zookeeper, _ESTATE).connect
    agent = servers.new_agent(lab, connect, **lab.shared(_features, lab.binary_name).settings)
    agent.start()
    wait_until(lambda: not agent.get("/v1/status").json["stale"])
    return agent


def _steady_caller(lab: Lab, port: int, path: str) -> Trial:
    trial = one_caller_trial(lab, lab.shared(_agent).process, port, path, _REQUESTS_PER_SECOND)
    return lambda: {metric: value for metric, value in trial().items() if metric in (P99, RATE)}


def _picks(lab: Lab) -> Trial:
    """Of a service that is among those that change."""
    path = f"/v1/pick/{servers.first_service(lab, _ESTATE)}"
    return _steady_caller(lab, lab.shared(_agent).port, path)


def _fixed_replies(lab: Lab) -> Trial:
    return _steady_caller(lab, servers.nginx(lab, _PICK_BYTES).port, "/")


def _proxied_service(lab: Lab) -> list[int]:
    """Its instances run on the agent's core. On the other, they would wait for ZooKeeper."""
    agent, tree = lab.shared(_agent), lab.shared(servers.zookeeper, _ESTATE)
    ports = [proxies.http_backend(lab, measured=True).server.port for _ in range(3)]
    for port in ports:
        tree.put_instance(proxies.SERVICE, port=port, metadata={"version": "1.0.0"})
    wait_until(lambda: len(agent.ids(proxies.SERVICE)) == 3)
    return ports


def _proxied_requests(lab: Lab) -> Trial:
    lab.shared(_proxied_service)
    port = lab.shared(_features, lab.binary_name).proxy_port
    return _steady_caller(lab, port, f"/{proxies.SERVICE}/small")


def _requests_through_nginx(lab: Lab) -> Trial:
    return _steady_caller(lab, proxies.nginx(lab, lab.shared(_proxied_service)).port, "/small")


@contextlib.contextmanager
def _waiting_callers(agent: Agent, polls: Sequence[str], count: int) -> Iterator[None]:
    def waiting() -> int:
        return int(agent.get("/v1/status").json["api"]["waiting"])

    with contextlib.ExitStack() as stack:
        for number in range(count):
            request = f"GET {polls[number % len(polls)]} HTTP/1.1\r\nHost: localhost\r\n\r\n"
            stack.enter_context(web.connect(agent.port)).sendall(request.encode())
        wait_for_value(waiting, count)
        yield
        assert waiting() == count, "a caller was woken by a change to another service"
    wait_for_value(waiting, 0)


def _while_scraping(lab: Lab, trial: Trial) -> Sample:
    """Each list is asked for once a second, or as often as the agent can answer."""
    port, consul_port = lab.shared(_agent).port, lab.shared(_features, lab.binary_name).consul_port
    lists = [(port, "/metrics"), (port, "/v1/sd/prometheus"), (port, "/v1/services")]
    lists += [(consul_port, "/v1/catalog/services"), (consul_port, "/v1/health/state/any")]
    ended = threading.Event()

    def scrape() -> float:
        start = time.monotonic()
        for done in itertools.count():
            if ended.wait(start + (done + 0.5) / len(lists) - time.monotonic()):
                break
            target, path = lists[done % len(lists)]
            web.request(target, "GET", path).expect(200)
        return done / (time.monotonic() - start)

    with ThreadPoolExecutor(1) as scraper:
        rate = scraper.submit(scrape)
        try:
            sample = trial()
        finally:
            ended.set()
        return {**sample, _SCRAPES: rate.result()}


def _busy(lab: Lab, requests: Trial) -> Trial:
    agent, tree = lab.shared(_agent), lab.shared(servers.zookeeper, _ESTATE)
    estate = lab.shared(servers.estate, _ESTATE)
    names = list(estate)
    changing = names[::_CHANGING_SHARE]
    # Interleaved, so that consecutive changes go to different services.
    rows = zip(*(estate[name] for name in changing))
    nodes = [tree.path(each.service, each.id) for row in rows for each in row]
    nodes += [tree.path(proxies.SERVICE, id) for id in tree.ids(proxies.SERVICE)]
    lists = [f"/v1/services/{name}" for name in names if name not in changing]
    polls = [f"{path}?wait=10m&index={agent.get(path).json['index']}" for path in lists]
    # The extra second lets the changes begin before the requests and end after them.
    writer = [program(lab, "rewrite_instances"), tree.connect, _CHANGES_PER_SECOND]
    writer += [lab.settings.seconds + 1, *nodes]

    def versions_listed() -> dict[str, str]:
        listed = agent.get(f"/v1/services/{changing[0]}").json["instances"]
        return {each["id"]: each["metadata"]["version"] for each in listed}

    def trial() -> Sample:
        with _waiting_callers(agent, polls, lab.sized(_WAITERS)):
            process = lab.spawn(writer)
            process.wait_for_output("^started")
            time.sleep(0.4)
            sample = _while_scraping(lab, requests)
            assert process.wait(60) == 0, process
        written = tree.instances(changing[0]).items()
        wait_for_value(
            versions_listed, {id: node["payload"]["metadata"]["version"] for id, node in written}
        )
        # Keeps the last save of the snapshot out of the next round at rest.
        time.sleep(1.2 + servers.instance_count(lab, _ESTATE) / 10000)
        return {**sample, _CHANGES: float(process.wait_for_output(r"^rate (\S+)")[1])}

    trial()  # Lets ZooKeeper's JVM compile.
    return trial


def _scenario(name: str, what: str, requests: Contender, of_nginx: Contender) -> Scenario:
    """nginx does none of the agent's work, so it shows what merely sharing the core costs."""
    return Scenario(
        name,
        f"{what} during 1,000 changes a second and scrapes, with 5,000 callers waiting",
        lambda lab: _busy(lab, requests(lab)),
        {
            "at rest": requests,
            "nginx beside it": lambda lab: _busy(lab, of_nginx(lab)),
            "nginx at rest": of_nginx,
        },
        [Target("at rest", P99, 1 / 1.5, in_every_round=True)],
        [Bound(_CHANGES, 0.98 * _CHANGES_PER_SECOND)],
    )


SCENARIOS = [
    _scenario("pick-churn", "picks", _picks, _fixed_replies),
    _scenario("proxy-churn", "proxied requests", _proxied_requests, _requests_through_nginx),
]
