"""Scenarios: picks and lists over HTTP."""

from typing import Sequence

from harness import web

from . import servers
from .estate import TRACKS, ZONES, Shape
from .lab import Lab
from .load import http_trial
from .model import CPU, Contender, Scenario, Target, Trial
from .servers import first_service

_ONE, _TEN, _THOUSAND = Shape(1, 1), Shape(1, 10), Shape(1, 1000)
_PICK, _LIST = "/v1/pick/{}", "/v1/services/{}"


def _zkside(shape: Shape, route: str, queries: Sequence[str] = ("",)) -> Contender:
    def prepare(lab: Lab) -> Trial:
        agent = lab.shared(servers.zkside, shape)
        paths = [route.format(first_service(lab, shape)) + query for query in queries]
        return http_trial(lab, agent.process, agent.port, paths)

    return prepare


def _nginx(shape: Shape, route: str) -> Contender:
    """The floor: a fixed body of the size of zkside's answer."""

    def prepare(lab: Lab) -> Trial:
        answer = lab.shared(servers.zkside, shape).get(route.format(first_service(lab, shape)))
        return http_trial(lab, *servers.nginx(lab, len(answer.expect(200).body)), ["/"])

    return prepare


def _consul(shape: Shape) -> Contender:
    def prepare(lab: Lab) -> Trial:
        agent = servers.consul(lab, shape)
        path = f"/v1/health/service/{first_service(lab, shape)}?passing&cached"
        web.request(agent.port, "GET", path).expect(200)
        reply = web.request(agent.port, "GET", path)
        assert len(reply.json) == servers.instance_count(lab, shape), reply
        assert reply.headers["X-Cache"] == "HIT", reply
        return http_trial(lab, *agent, [path])

    return prepare


def _list(shape: Shape, times_consul: int) -> Scenario:
    return Scenario(
        f"list-{shape.size}",
        f"a list of {shape.size:,} instances",
        _zkside(shape, _LIST),
        {"nginx": _nginx(shape, _LIST), "Consul": _consul(shape)},
        [Target("Consul", CPU, times_consul)],
    )


def _special_pick(kind: str, shape: Shape, queries: Sequence[str]) -> Scenario:
    return Scenario(
        f"pick-{kind}",
        f"a {kind} pick among {shape.size:,}, beside a plain pick among {_TEN.size}",
        _zkside(shape, _PICK, queries),
        {"plain": _zkside(_TEN, _PICK)},
        [Target("plain", CPU, 1 / 1.3)],
    )


SCENARIOS = [
    Scenario(
        "pick",
        "a pick among 10 (Consul has no pick, so it lists a service of one instance)",
        _zkside(_TEN, _PICK),
        {"nginx": _nginx(_TEN, _PICK), "Consul": _consul(_ONE)},
        [Target("nginx", CPU, 1 / 1.1)],
    ),
    _list(_TEN, times_consul=15),
    _list(_THOUSAND, times_consul=100),
    _special_pick("weighted", _THOUSAND._replace(weighted=True), [""]),
    _special_pick("filtered", _THOUSAND, [f"?meta.track={track}" for track in TRACKS]),
    _special_pick("zoned", _THOUSAND, [f"?zone={zone}" for zone in ZONES]),
    _special_pick("sticky", _THOUSAND, [f"?key=customer-{n}" for n in range(5000)]),
]
