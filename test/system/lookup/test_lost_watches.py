"""A server drops a watch without an event if the node's ACL is closed at that moment."""

import contextlib
import time
import uuid

import pytest
from kazoo.security import OPEN_ACL_UNSAFE, make_digest_acl

from harness import Op, assert_stays, spring_instance, wait_for_value, wait_until
from harness.catalog import counts
from harness.wire import LISTS

ONLY_ADMIN = [make_digest_acl("admin", "s3cret-word", all=True)]
HEALING = 30  # The comparison rests for 5 s between rounds, and then makes under 2 reads a second.


@pytest.fixture
def admin(zk):
    return zk.new_client(auth_data=[("digest", "admin:s3cret-word")])


@contextlib.contextmanager
def closed(admin, path):
    admin.set_acls(path, ONLY_ADMIN)
    yield
    admin.set_acls(path, OPEN_ACL_UNSAFE)


def ids(agent, name):
    """None while the service is refused, as it is if the agent finds it closed."""
    reply = agent.get(f"/v1/services/{name}")
    return sorted(i["id"] for i in reply.json["instances"]) if reply.status == 200 else None


def repairs(agent):
    return agent.metrics()["zkside_mirror_repairs_total"]


def test_an_instance_that_is_closed_and_deleted_goes_with_the_next_list(zk, admin, make_agent):
    # Too many for the background comparison to reach the last one in time.
    kept = zk.put_instances("orders", 300)
    zk.put_instance("orders", "z")
    agent = make_agent()
    admin.set_acls("/services/orders/z", ONLY_ADMIN)
    admin.delete("/services/orders/z")
    wait_for_value(lambda: ids(agent, "orders"), kept)
    assert repairs(agent) == 1


@pytest.mark.parametrize("watch", ["all", "on-demand"])
def test_what_changes_behind_an_acl_is_found_and_watched_again(zk, admin, make_agent, watch):
    zk.put_instance("orders", "a")
    zk.put_instance("orders", "b")
    agent = make_agent(catalog={"watch": watch})
    assert ids(agent, "orders") == ["a", "b"]
    with closed(admin, "/services/orders"):
        admin.create("/services/orders/c", spring_instance("orders", "c"))
    with closed(admin, "/services/orders/a"):
        admin.set("/services/orders/a", spring_instance("orders", "a", status="OUT_OF_SERVICE"))
    with closed(admin, "/services"):
        admin.create("/services/billing")
    wait_until(lambda: ids(agent, "orders") == ["b", "c"] and "billing" in counts(agent), HEALING)
    assert repairs(agent) == 3

    zk.put_instance("orders", "a")
    zk.put_instance("orders", "d")
    zk.put_instance("later", "a")
    wait_until(lambda: ids(agent, "orders") == list("abcd") and "later" in counts(agent))
    assert repairs(agent) == 3


def test_a_key_that_is_closed_and_changed_is_refused_and_then_read(zk, admin, agent):
    def read():
        return agent.get("/v1/config/orders", unix=True)

    zk.put("/config/orders/size", b"1")
    assert read().expect(200).json["properties"] == {"size": "1"}
    with closed(admin, "/config/orders/size"):
        admin.set("/config/orders/size", b"2")
        wait_until(lambda: read().status == 403, HEALING)
    wait_until(lambda: read().json.get("properties") == {"size": "2"})


def test_a_long_poll_hears_of_a_leader_that_came_behind_an_acl(zk, admin, agent):
    zk.client.ensure_path("/leaders/a")
    index = agent.get("/v1/elections/leaders/a").expect(200).json["index"]
    with agent.send("GET", f"/v1/elections/leaders/a?index={index}&wait=60s") as poll:
        assert_stays(lambda: not poll.answered, 0.1)
        with closed(admin, "/leaders/a"):
            name = f"/leaders/a/_c_{uuid.uuid4()}-latch-"
            admin.create(name, b"one", ephemeral=True, sequence=True)
        wait_until(lambda: poll.answered, HEALING)
        assert poll.reply().json["leader"] == "one"
    assert repairs(agent) == 1


def test_what_is_in_use_goes_first_at_under_two_reads_a_second(zk, admin, network, make_agent):
    zk.create_many((zk.path(f"other-{n}", "a"), b"127.0.0.1:1") for n in range(300))
    zk.put_instance("used", "a")
    zk.put("/config/used/size", b"1")
    agent = make_agent(network)
    assert ids(agent, "used") == ["a"]
    agent.get("/v1/config/used", unix=True).expect(200)
    with closed(admin, "/services/used"):
        admin.create("/services/used/b", spring_instance("used", "b"))
    wait_until(lambda: ids(agent, "used") == ["a", "b"], HEALING)

    start = time.monotonic()
    network.requests.clear()
    wait_until(lambda: len(network.seen((Op.GET_DATA, Op.EXISTS, *LISTS))) >= 8, HEALING)
    assert time.monotonic() - start >= 7 / 2
    assert repairs(agent) == 1


def test_a_busy_registry_needs_no_repair(zk, network, make_agent):
    zk.put_instance("orders", "stays")
    agent = make_agent(network)
    assert ids(agent, "orders") == ["stays"]

    def change():
        zk.put_instance("orders", "stays")
        zk.delete_instance("orders", zk.put_instance("orders"))
        return len([r for r in network.seen(Op.GET_DATA) if not r.watch]) >= 4

    wait_until(change, HEALING)
    assert_stays(lambda: repairs(agent) == 0, 0.2)


def test_a_service_that_is_opened_again_never_shows_a_part(zk, admin, make_agent):
    everyone = zk.put_instances("orders", 1000)
    with closed(admin, "/services/orders"):
        agent = make_agent()
        assert ids(agent, "orders") is None

    def is_open():
        found = ids(agent, "orders")
        assert found in (None, everyone)
        return found

    wait_until(is_open, interval=0.002)
