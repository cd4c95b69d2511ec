"""Merged configuration equals what a real Spring application sees."""

import itertools
import re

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
