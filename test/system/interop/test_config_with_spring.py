"""Merged configuration equals what a real Spring application sees."""

import itertools
import random
import re
from urllib.parse import quote, urlencode

import pytest

from harness import wait_for_value

pytestmark = pytest.mark.spring

PROFILES = ("", ",default", ",p1", ",p2", ",inactive")
# How Spring is told to read ZooKeeper, for each order.
SETUPS = {
    "profile-first": {"config": True},
    "application-first": {"properties": {"spring.config.import": "zookeeper:"}},
    "bootstrap": {"properties": {"spring.cloud.bootstrap.enabled": "true"}},
}
ODDITIES = {
    "app": b"data on the context itself",
    "app/db/pool/size": b"10",
    "app/db": b"a value and children",
    "app/padded": " naïve\n".encode(),
    "app/blank": b"",
    "app/null": None,
    "app/branch/leaf": b"x",
    "app/hosts[0]": b"first",
    "app/not-text": b"a\xffb",
    "application/blank": b"overridden by the empty leaf",
    "application/branch": b"not overridden by the empty parent",
    "application/db.pool.size": b"5",
}


@pytest.mark.parametrize(
    "order, name, profiles",
    [
        ("profile-first", "app", []),
        ("profile-first", "team/app", ["p1", "p2"]),
        ("application-first", "app", ["default", "p1"]),
        ("bootstrap", "app", []),
    ],
)
def test_properties_equal_springs(zk, agent, make_spring, order, name, profiles):
    contexts = [each + profile for each in (name, "application") for profile in PROFILES]
    # One key for every two contexts shows which of them wins.
    for number, pair in enumerate(itertools.combinations(contexts, 2)):
        for context in pair:
            zk.put(f"/config/{context}/duel{number}", context.encode())
    for path, data in ODDITIES.items():
        zk.put("/config/" + re.sub(r"^app\b", name, path), data)
    app = make_spring(name=name, profiles=profiles, **SETUPS[order])

    target = f"/v1/config/{name}?profile={','.join(profiles)}&order={order}"
    reply = agent.get(target, unix=True)
    assert reply.json["properties"] == app.properties()
    assert "disagree on duel" in reply.headers["Zkside-Warning"]

    agent.put(f"/v1/config-values/{name}/from/zkside", body="hello").expect(201)
    wait_for_value(app.properties, agent.get(target, unix=True).json["properties"])


ENVIRONMENT = {
    "ZT_HOST": "from the environment",
    "ZT_POOLSIZE": "joined",
    "ZT_MAX_AGE": "split",
    "ZT_LIST_0_NAME": "indexed",
    "ZT_CAMELCASE": "upper",
    "zt_lower": "lower",
    "ZT_EMPTY": "",
    "ZT_INDIRECT": "<${plain}>",
}
REFERRED_TO = {
    "app/plain": "P",
    "app/blank": "",
    "app/which": "plain",
    "app/zt.host": "from the tree",
    "app/a:b": "a key with a colon",
    "app/c:P": "another",
    "app/itemPrice": "camel",
    "application/item-price": "dashed, but shared",
    "app/under_score": "underscore",
    "app/hosts[0]": "first",
    "app/map[Key.1]": "bracketed",
    "app/chain": "(${plain})",
    "app/escaped": r"\${plain}",
    "app/ping": "${pong}",
    "app/pong": "${ping}",
}
TEMPLATES = r"""
    ${plain} a${plain}b${plain} ${blank:d} ${chain}${chain} ${escaped} é${plain}é
    ${no} ${no:} ${no:d} ${no:a:b} ${no:-d} ${:d} ${} ${no:{x}} ${no:{x} ${no:jdbc:h2://h/d}
    ${no:${plain}} ${no:${no2:${chain}}} ${no:${no2}} ${plain:${no}} ${${which}} ${${no:plain}:d}
    ${${no}:d} ${pl${blank}ain} ${ping} ${ping:d} ${plain:${ping}}
    $ $plain {plain} ${plain ${plain}} $${plain} ${${plain} #{1+1}
    \${plain} \\${plain} \${no:${plain}} \${plain a\b ${no:\${plain}} ${no:a\:b}
    ${a:b} ${a\:b} ${a\:c:d} ${c\:${plain}} ${c:${plain}}
    ${item-price} ${itemprice} ${itemPrice} ${ItemPrice:d} ${under-score} ${item.price:d}
    ${hosts[0]} ${hosts.0} ${map[Key.1]} ${map[key.1]:d}
    ${ZT_HOST} ${zt.host} ${zt_host} ${zt-host} ${zt.pool-size} ${zt.max-age} ${zt.maxAge:d}
    ${zt.list[0].name} ${zt.camelCase} ${zt.lower} ${ZT_LOWER:d} ${zt.empty:d} ${zt.indirect}
    ${spring.application.name} ${spring.profiles.active}
""".split()
PIECES = ["${", "${", "}", "}", "{", ":", "\\", "$", "plain", "no", "which", "chain", "a", "b"]


@pytest.mark.parametrize("order", ["profile-first", "bootstrap"])
def test_placeholders_resolve_as_in_spring(zk, agent, make_spring, monkeypatch, order):
    chance = random.Random(1)
    jumbles = ["".join(chance.choices(PIECES, k=chance.randint(3, 9))) for _ in range(150)]
    templates = TEMPLATES + jumbles
    for path, value in REFERRED_TO.items():
        zk.put(f"/config/{path}", value.encode())
    for number, template in enumerate(templates):
        zk.put(f"/config/app/case{number}", template.encode())
    for name, value in ENVIRONMENT.items():
        monkeypatch.setenv(name, value)
    app = make_spring(name="app", profiles=["p1"], **SETUPS[order])

    query = [("profile", "p1"), ("order", order), ("resolve", "true")]
    query += [("env", f"{name}={value}") for name, value in ENVIRONMENT.items()]
    target = f"/v1/config/app?{urlencode(query, quote_via=quote)}"
    ours, springs = {}, {}
    for number, template in enumerate(templates):
        reply = agent.get(f"{target}&key=case{number}", unix=True)
        ours[template] = None if reply.status == 409 else reply.json["value"]
        springs[template] = app.resolved(f"case{number}")
    assert ours == springs
    assert (ours["${no}"], ours["${ping}"], ours["${no:${plain}}"]) == (None, None, "P")
