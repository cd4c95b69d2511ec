"""A follower that has lost its leader goes on answering reads, as if all were well."""

import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import wait_for_value, wait_until
from harness.catalog import is_stale, status, wait_in_sync
from harness.local import owner_of, registered_path, unchecked
from harness.recipes import Asking, Lease, take
from harness.zookeeper import Ensemble

pytestmark = pytest.mark.large

LOCK = "/v1/locks/locks/a"
SESSION = {"session_timeout": "3s"}
SYNC_LIMIT = 8  # Seconds: time enough for a session to expire behind the follower's back.


def renew_until_refused(lease):
    """Returns the latest moment until which it was valid."""
    validities = [lease.valid_until]

    def is_refused():
        asked_at = time.monotonic()
        reply = lease.renew()
        if reply.status == 200:
            validities.append(Lease(lease.agent, reply, asked_at).valid_until)
        return reply.status != 200

    wait_until(is_refused)
    return max(validities)


def is_marked_while_connected(agent, moment):
    time.sleep(max(moment - time.monotonic(), 0))
    return is_stale(agent, "billing") and status(agent)["zookeeper"]["connected"]


def test_it_gets_no_lease_renewed_and_is_left_when_it_gives_up(
    owner, security, make_network, make_agent
):
    config = [f"syncLimit={SYNC_LIMIT * 5}"]
    ensemble = Ensemble(owner.path("ensemble"), config, divisible=True, security=security)
    owner.own(ensemble).start()
    leader, follower = ensemble.leader(), ensemble.followers()[0]
    truth, illusion = leader.tree(), follower.tree()
    truth.put_instance("billing", "old")
    near, far = make_network(follower), make_network(leader)
    far.cut()
    agent = make_agent(f"{near.address},{far.address}", zookeeper=SESSION, services=[unchecked()])
    path = registered_path(agent, truth)
    lease = take(agent, f"{LOCK}?ttl=1m")
    held = truth.children("/locks/a")
    waiter = Asking(make_agent(leader), f"{LOCK}?wait=30s")
    wait_until(lambda: len(truth.children("/locks/a")) == 2)

    # With so long a session, it will not lose its connection first.
    reader = make_agent(follower, zookeeper={"session_timeout": "60s"})

    ensemble.cut_off_from_leader(follower)
    cut_at = time.monotonic()
    truth.put_instance("billing", "new")
    with ThreadPoolExecutor() as pool:
        valid_until = pool.submit(renew_until_refused, lease)
        marked = pool.submit(is_marked_while_connected, reader, cut_at + 3)
        assert waiter.granted().fence > lease.fence
        granted_at = time.monotonic()
        assert set(held) <= set(illusion.children("/locks/a"))
        assert owner_of(illusion, path) and agent.ids("billing") == ["old"]
        assert valid_until.result() <= granted_at
        assert marked.result()

    def is_marked():
        agent.get("/v1/pick/billing").expect(200)
        return is_stale(agent, "billing")

    wait_until(is_marked, cut_at + SYNC_LIMIT + 2 - time.monotonic())
    far.heal()
    wait_in_sync(agent)
    assert status(agent)["zookeeper"]["server"] == far.address
    assert agent.ids("billing") == ["new", "old"]
    wait_until(lambda: owner_of(truth, path) in far.sessions)
    wait_for_value(lambda: lease.renew().status, 410)
