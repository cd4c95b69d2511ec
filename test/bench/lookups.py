"""Scenarios: picks and lists over HTTP."""

from typing import Sequence

from harness import free_port, wait_until, web

from . import servers
from .estate import TRACKS, ZONES, Shape
from .lab import Lab
from .load import http_trial
from .model import CPU, Contender, Scenario, Target, Trial
from .servers import first_service

_ONE, _TEN, _THOUSAND, _PAIR = Shape(1, 1), Shape(1, 10), Shape(1, 1000), Shape(2, 1000)
_PICK, _LIST = "/v1/pick/{}", "/v1/services/{}"
_HEALTH = "/v1/health/service/{}?passing&cached"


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
        path = _HEALTH.format(first_service(lab, shape))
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


def _consul_api(shape: Shape, times_consul: int) -> Scenario:
    def ours(lab: Lab) -> Trial:
        port, path = free_port(), _HEALTH.format(first_service(lab, shape))
        agent = servers.zkside(lab, shape, consul={"listen": f"127.0.0.1:{port}"})
        reply = web.request(port, "GET", path).expect(200)
        assert len(reply.json) == servers.instance_count(lab, shape), reply
        return http_trial(lab, agent.process, port, [path])

    return Scenario(
        f"consul-api-{shape.size}",
        f"Consul's health route, for a service of {shape.size:,}",
        ours,
        {"Consul": _consul(shape)},
        [Target("Consul", CPU, times_consul)],
    )


def _pick_under_rules(lab: Lab) -> Trial:
    """The plain pick has a service of its own, in the same agent."""
    agent = lab.shared(servers.zkside, _PAIR)
    name, instances = list(lab.shared(servers.estate, _PAIR).items())[-1]
    disabled = instances[0].id
    for command in (["split", name, "track=canary", "5%"], ["disable", name, disabled]):
        assert (done := agent.cli(*command)).returncode == 0, done
    wait_until(lambda: not agent.get(f"/v1/rules/{name}").json["settling"])
    assert disabled not in agent.ids(name)
    return http_trial(lab, agent.process, agent.port, [_PICK.format(name)])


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
    Scenario(
        "pick-rules",
        "a pick among 1,000 under a split and a disable, beside one with no rules",
        _pick_under_rules,
        {"plain": _zkside(_PAIR, _PICK)},
        [Target("plain", CPU, 1 / 1.2)],
    ),
    _consul_api(_ONE, times_consul=5),
    _consul_api(_THOUSAND, times_consul=50),
]
