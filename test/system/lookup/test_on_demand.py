"""`catalog.watch: on-demand` watches only the services that are in use."""

import pytest

from harness import Op, assert_stays, wait_for_value, wait_until
from harness.catalog import counts, unseen, wait_stale


@pytest.fixture
def make_lazy(zk, make_agent):
    for name in ("billing", "orders"):
        zk.put_instance(name, "a")

    def make(via=None, idle="10m", **config):
        return make_agent(via, catalog={"watch": "on-demand", "idle": idle}, **config)

    return make


def test_only_what_is_asked_for_is_read(zk, network, make_lazy):
    agent = make_lazy(network)
    assert counts(agent) == {"billing": None, "orders": None}
    assert agent.ids("orders") == ["a"]
    assert agent.ids("later") == []
    for name in ("billing", "orders", "later", "unasked"):
        zk.put_instance(name, "b")
    expected = {"billing": None, "later": 1, "orders": 2, "unasked": None}
    wait_for_value(lambda: counts(agent), expected)
    assert not network.seen(list(Op), "billing")


def test_nested_names_may_be_asked_for_in_any_order(zk, make_lazy):
    for name in ("one/two", "first/second"):
        zk.put_instance(name, "a")
    agent = make_lazy()
    assert (agent.ids("one/two"), agent.ids("one")) == (["a"], [])
    assert (agent.ids("first"), agent.ids("first/second")) == ([], ["a"])


def test_an_instance_that_was_asked_for_as_a_service_stays_in_its_own(make_lazy):
    agent = make_lazy()
    assert (agent.ids("orders/a"), agent.ids("orders")) == ([], ["a"])


def test_an_idle_service_is_let_go_with_its_watches(zk, shared_zookeeper, make_lazy):
    def watched():
        return f"{zk.chroot}/services/orders" in shared_zookeeper.command("wchp")

    agent = make_lazy(idle="1s", services=[{"name": "local", "port": 1, "checks": []}])
    index = agent.get("/v1/services/billing").expect(200).json["index"]
    with agent.send("GET", f"/v1/services/billing?index={index}&wait=60s"):
        assert agent.ids("orders") == ["a"]
        assert watched()
        wait_for_value(lambda: counts(agent), {"billing": 1, "local": 1, "orders": None})
    wait_until(lambda: not watched())

    zk.put_instance("orders", "b")
    assert agent.ids("orders") == ["a", "b"]
    zk.delete_instance("orders", "a")
    wait_for_value(lambda: agent.ids("orders"), ["b"])


def test_nothing_is_let_go_or_made_up_while_disconnected(zk, network, make_lazy):
    agent = make_lazy(network, idle="1s")
    assert agent.ids("orders") == ["a"]
    with unseen(agent, network, expire=True):
        assert agent.get("/v1/pick/billing").expect(503).json["code"] == "not_ready"
        assert_stays(lambda: counts(agent)["orders"] == 1, 1.5)
        zk.put_instance("orders", "b")
    assert (agent.ids("orders"), agent.ids("billing")) == (["a", "b"], ["a"])


def test_the_snapshot_holds_what_was_watched(zk, network, make_lazy):
    agent = make_lazy(network)
    assert agent.ids("orders") == ["a"]
    network.cut()
    wait_stale(agent)
    agent.restart()
    assert counts(agent) == {"billing": None, "orders": 1}
    agent.get("/v1/services/billing").expect(503)
    zk.put_instance("orders", "b")
    network.heal()
    wait_for_value(lambda: counts(agent), {"billing": 1, "orders": 2})


def test_past_1000_services_a_new_one_is_refused(make_lazy):
    agent = make_lazy()
    assert agent.ids("orders") == ["a"]
    for number in range(999):
        agent.get(f"/v1/services/other-{number}").expect(200)
    assert "1000" in agent.get("/v1/services/billing").expect(429).json["detail"]
    assert agent.ids("orders") == ["a"]
