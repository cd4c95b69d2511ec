"""A registry that comes back empty does not empty the callers' lists."""

import pytest

from harness import assert_stays, spring_instance, wait_for_value, wait_until
from harness.catalog import counts, is_stale, status, unseen, wait_stale

IDS = list("abcd")


@pytest.fixture
def orders(zk, backend):
    """Four instances that pass a probe, as retained ones must to stay in a list."""
    for id in IDS:
        zk.put_instance("orders", id, port=backend.port)


def remove(zk, ids):
    for id in ids:
        zk.delete_instance("orders", id)


@pytest.mark.parametrize("expire", [False, True])
def test_the_missing_are_retained_until_half_are_back(
    zk, network, make_agent, orders, backend, expire
):
    zk.put_instance("billing", "x")
    agent = make_agent(network)
    with unseen(agent, network, expire):
        zk.client.delete("/services/orders", recursive=True)
    assert agent.ids("orders") == IDS
    assert "Zkside-Stale" in agent.get("/v1/pick/orders").expect(200).headers
    assert not is_stale(agent, "billing")

    zk.put_instance("orders", "a", port=backend.port)
    wait_for_value(lambda: status(agent)["catalog"]["held"], 3)
    assert agent.ids("orders") == IDS
    zk.put_instance("orders", "e")
    wait_for_value(lambda: agent.ids("orders"), ["a", "e"])
    assert not is_stale(agent, "orders")


def test_nothing_is_retained_when_half_are_found(zk, network, make_agent, orders):
    agent = make_agent(network)
    with unseen(agent, network):
        remove(zk, "ab")
    assert agent.ids("orders") == ["c", "d"]
    assert not is_stale(agent, "orders")


def test_the_grace_ends_retention_but_not_during_an_outage(zk, network, make_agent, orders):
    agent = make_agent(network, catalog={"grace": "2s"})
    with unseen(agent, network):
        zk.client.delete("/services", recursive=True)
    with unseen(agent, network):
        assert_stays(lambda: agent.ids("orders") == IDS, 2.2)
    assert agent.ids("orders") == IDS
    wait_for_value(lambda: counts(agent), {})


def test_removals_seen_live_are_never_retained(zk, orders, make_agent):
    agent = make_agent()
    remove(zk, "abc")
    wait_for_value(lambda: agent.ids("orders"), ["d"])
    remove(zk, "d")
    wait_for_value(lambda: agent.ids("orders"), [])
    assert not is_stale(agent, "orders")


def test_a_last_instance_that_registers_again_is_never_missed(zk, make_agent):
    zk.put_instance("orders", "a", port=1)
    agent = make_agent()
    index = agent.get("/v1/services/orders").json["index"]
    poll = agent.send("GET", f"/v1/services/orders?index={index}&wait=20s")
    wait_for_value(lambda: status(agent)["api"]["waiting"], 1)

    again = zk.client.transaction()
    again.delete(zk.path("orders", "a"))
    again.create(zk.path("orders", "a"), spring_instance("orders", "a", port=2))
    again.commit()
    assert [instance["port"] for instance in poll.reply().json["instances"]] == [2]


def test_what_this_host_withdrew_is_hidden_and_not_retained(network, make_agent):
    agent = make_agent(network, services=[{"name": "orders", "port": 1, "checks": []}])
    wait_until(lambda: agent.ids("orders"))
    with unseen(agent, network, expire=True):
        agent.put("/v1/local/orders-1/drain").expect(202)
        assert agent.ids("orders") == []
    assert agent.ids("orders") == []
    assert status(agent)["catalog"]["held"] == 0


def test_a_retained_instance_that_is_dead_gets_no_traffic(zk, network, make_agent, make_backend):
    old = [make_backend() for _ in IDS]
    for id, backend in zip(IDS, old):
        zk.put_instance("orders", id, port=backend.port)
    agent = make_agent(network)
    with unseen(agent, network):
        remove(zk, IDS)
        for backend in old:
            backend.stop()
        zk.put_instance("orders", "new", port=make_backend().port)
    wait_for_value(lambda: agent.ids("orders"), ["new"])
    assert agent.ids("orders", "all=true") == [*IDS, "new"]


def test_answers_carry_their_age_while_zookeeper_is_away(network, make_agent, orders):
    agent = make_agent(network)
    assert "Zkside-Stale" not in agent.get("/v1/pick/orders").headers
    network.cut()
    wait_stale(agent)
    wait_until(lambda: int(agent.get("/v1/pick/orders").expect(200).headers["Zkside-Stale"]) >= 1)
    assert agent.ids("orders") == IDS
    agent.get("/readyz").expect(200)
