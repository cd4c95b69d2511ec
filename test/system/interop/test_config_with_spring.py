"""Merged configuration equals what a real Spring application sees."""

import itertools

import pytest

from harness import wait_for_value

pytestmark = pytest.mark.spring

CONTEXTS = [
    name + profile
    for name in ("app", "application")
    for profile in ("", ",default", ",p1", ",p2", ",inactive")
]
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


@pytest.mark.parametrize("profiles", [[], ["p1", "p2"]], ids=["no profile", "two profiles"])
def test_properties_equal_springs(zk, agent, make_spring, profiles):
    # One key for every two contexts shows which of them wins.
    for number, pair in enumerate(itertools.combinations(CONTEXTS, 2)):
        for context in pair:
            zk.put(f"/config/{context}/duel{number}", context.encode())
    for path, data in ODDITIES.items():
        zk.put(f"/config/{path}", data)
    app = make_spring(name="app", config=True, profiles=profiles)

    target = f"/v1/config/app?profile={','.join(profiles)}"
    assert agent.get(target, unix=True).json["properties"] == app.properties()

    agent.put("/v1/config-values/app/from/zkside", body="hello").expect(201)
    wait_for_value(app.properties, agent.get(target, unix=True).json["properties"])
