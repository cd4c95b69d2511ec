"""100,000 instances, far more watches than one packet holds."""

import uuid

import pytest

from harness import spring_instance, wait_for_value, wait_until
from harness.agent import BINARY
from harness.catalog import counts, status, wait_in_sync, wait_stale

pytestmark = pytest.mark.large

SIZES = {"biggest": 20_000} | {f"service-{n:02}-{'x' * 21}": 1000 for n in range(80)}
TIMEOUT = 120
MEMORY_LIMIT = 95_000_000


def fill(tree):
    for name, size in SIZES.items():
        data = spring_instance(name, str(uuid.uuid4()))
        tree.create_many((tree.path(name, str(uuid.uuid4())), data) for _ in range(size))


@pytest.mark.timeout(400)
def test_100000_instances_survive_a_reconnect_and_a_restart(make_zookeeper, make_agent):
    server = make_zookeeper()
    tree = server.tree()
    fill(tree)
    agent = make_agent(server, ready=False, services=[{"name": "own", "port": 1, "checks": []}])
    agent.wait_ready(TIMEOUT)
    wait_for_value(lambda: counts(agent), {**SIZES, "own": 1})
    written = tree.last_write("/services/own")

    server.close_trees()
    server.kill()
    wait_stale(agent)
    tree = server.start().tree()
    agent.put("/v1/local/late?wait=0", json={"name": "late", "port": 2, "checks": []})
    wait_until(lambda: tree.ids("late"))

    def caught_up():
        agent.get("/v1/pick/biggest").expect(200)
        return not status(agent)["stale"]

    wait_until(caught_up, TIMEOUT, interval=0.2)
    assert tree.last_write("/services/own") == written
    tree.delete_instance("biggest", tree.ids("biggest")[0])
    tree.put_instances("biggest", 2)
    expected = {**SIZES, "biggest": 20_001, "own": 1, "late": 1}
    wait_for_value(lambda: counts(agent), expected)
    wait_in_sync(agent)
    if b"libasan" not in BINARY.read_bytes():
        wait_until(lambda: agent.rss() < MEMORY_LIMIT)

    agent.configure(on_stop="keep")
    agent.post("/v1/reload").expect(200)
    server.close_trees()
    server.kill()
    agent.restart()
    assert counts(agent) == expected
