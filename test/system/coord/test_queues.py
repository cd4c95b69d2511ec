"""Queues, and claims on their items."""

from signal import SIGCONT, SIGSTOP

import pytest
from kazoo.security import OPEN_ACL_UNSAFE, make_acl

from harness import Op, assert_stays, wait_for_value, wait_until
from harness.recipes import SHORT_SESSION, Asking, problem, take
from harness.wire import CREATES, LISTS

ADD, CLAIM = "/v1/queues/queues/a", "/v1/claims/queues/a"


def add(agent, *items):
    for item in items:
        agent.post(ADD, body=item).expect(201)


def test_an_item_is_deleted_only_when_its_claim_is_acknowledged(zk, make_agent):
    one, other = make_agent(), make_agent()
    add(one, "a", "b")
    first, second = take(one, CLAIM), take(other, CLAIM)
    assert [(c.json["item"], c.json["data"]) for c in (first, second)] == [
        ("qn-0000000000", "a"),
        ("qn-0000000001", "b"),
    ]
    other.post(CLAIM).expect(204)
    second.acknowledge()
    assert not zk.client.exists("/queues/a/qn-0000000001")
    first.release()
    assert take(other, CLAIM).json["data"] == "a"
    assert problem(one.post(f"{first.path}/ack")) == (410, "lease_lost")


def test_blocking_claims_are_served_in_order_even_before_the_queue_exists(zk, network, make_agent):
    agent = make_agent(network)
    first = Asking(agent, f"{CLAIM}?wait=20s")
    wait_until(lambda: network.seen(Op.EXISTS, "/queues/a"))
    second = Asking(agent, f"{CLAIM}?wait=20s")
    agent.post(f"{CLAIM}?wait=100ms").expect(204)
    network.requests.clear()
    assert_stays(lambda: not network.seen(list(Op), "/queues"), 0.6)
    add(agent, "a")
    assert first.granted().json["data"] == "a"
    assert not second.call.answered
    add(agent, "b")
    assert second.granted().json["data"] == "b"


def test_an_item_comes_back_when_its_lease_runs_out_or_its_agent_dies(make_agent):
    doomed, other = make_agent(zookeeper=SHORT_SESSION), make_agent()
    add(doomed, "job")
    take(doomed, f"{CLAIM}?ttl=100ms")
    take(doomed, f"{CLAIM}?wait=20s")
    doomed.kill()
    assert take(other, f"{CLAIM}?wait=20s").json["data"] == "job"


def test_an_add_whose_reply_was_lost_says_so(zk, network, make_agent):
    agent = make_agent(network)
    add(agent, "a")
    network.drop_reply(CREATES, "qn-")
    assert problem(agent.post(ADD, body="b")) == (504, "outcome_unknown")
    assert len(zk.children("/queues/a")) == 2


def test_claims_and_acknowledgements_survive_lost_replies(zk, network, make_agent):
    agent = make_agent(network)
    add(agent, "a", "b")
    losses = [network.drop_reply(CREATES, "taken-"), network.drop_reply(Op.MULTI, "qn-")]
    claim = take(agent, f"{CLAIM}?wait=10s")
    assert claim.json["data"] == "a"
    claim.acknowledge()
    wait_for_value(lambda: zk.children("/queues/a"), ["qn-0000000001"])
    assert all(loss.is_set() for loss in losses)


def test_a_claim_is_found_again_on_a_server_that_sheds_load(network, make_agent):
    agent = make_agent(network)
    add(agent, "job")
    faults = [network.drop_reply(CREATES, "taken-"), network.refuse_next(Op.EXISTS, "taken-")]
    assert take(agent, f"{CLAIM}?wait=3s").json["data"] == "job"
    assert all(fault.is_set() for fault in faults)


def test_a_release_whose_reply_was_lost_spares_the_next_consumers_claim(zk, network, make_agent):
    agent, other = make_agent(network), make_agent(zk)
    add(agent, "job")
    claim = take(agent, CLAIM)
    network.drop_reply(Op.DELETE, "taken-", then_cut=True)
    release = agent.send("DELETE", claim.path)
    next_claim = take(other, f"{CLAIM}?wait=20s")
    network.heal()
    release.reply().expect(204)
    next_claim.renew().expect(200)


def test_a_long_queue_is_not_listed_for_every_claim(zk, network, make_agent):
    zk.create_many((f"/queues/a/qn-{n:010}", str(n).encode()) for n in range(2000))
    agent = make_agent(network)
    for number in range(60):
        claim = take(agent, CLAIM)
        assert claim.json["data"] == str(number)
        claim.acknowledge()
    assert len(network.seen(LISTS, "/queues/a")) < 30


def test_locks_and_queues_do_not_mix(agent):
    lock = take(agent, "/v1/locks/queues/a")
    assert problem(agent.post(ADD, body="a")) == (409, "conflict")
    assert problem(agent.post(f"{lock.path}/ack")) == (400, "invalid_request")


@pytest.mark.large
def test_a_queue_stays_short_enough_for_java_to_list(zk, agent):
    zk.create_many((f"/queues/a/qn-{n:010}", b"") for n in range(49_999))
    add(agent, "last")
    assert problem(agent.post(ADD, body="one more")) == (429, "limit_reached")
    assert take(agent, CLAIM).json["item"] == "qn-0000000000"


def test_the_command_deletes_an_item_only_if_its_program_succeeds(zk, agent):
    assert agent.cli("queue", "add", "/queues/a", input="line\n\0end").returncode == 0
    assert agent.cli("queue", "add", "/queues/a", "second").returncode == 0
    assert agent.cli("queue", "take", "/queues/a", "--", "sh", "-c", "exit 3").returncode == 3
    taken = agent.cli("queue", "take", "/queues/a", "--", "sh", "-c", "echo $ZKSIDE_ITEM; cat")
    assert (taken.returncode, taken.stdout) == (0, "qn-0000000000\nline\n\0end")
    assert agent.cli("queue", "take", "/queues/a").stdout == "second"
    assert agent.cli("queue", "take", "/queues/a", "--wait", "100ms").returncode == 75
    assert zk.children("/queues/a") == []


def make_anew(zk, agent):
    """The queue is deleted, so that its next item has the name of its first."""
    zk.client.delete("/queues/a", recursive=True)
    assert agent.post(ADD, body="new").expect(201).json["item"] == "qn-0000000000"


@pytest.mark.parametrize("next_agent", [None, 0, 1], ids=["unclaimed", "same agent", "another"])
@pytest.mark.parametrize("ending", ["ack", "release"])
def test_an_old_claim_spares_a_new_item_of_the_same_name(zk, make_agent, ending, next_agent):
    agents = [make_agent(), make_agent()] if next_agent else [make_agent()]
    add(agents[0], "old")
    old = take(agents[0], CLAIM)
    make_anew(zk, agents[0])
    new = None if next_agent is None else take(agents[next_agent], CLAIM)
    if ending == "ack":
        assert problem(agents[0].post(f"{old.path}/ack")) == (410, "lease_lost")
    else:
        old.release()
    new = new or take(agents[0], CLAIM)
    assert new.json["data"] == "new"
    new.renew().expect(200)
    new.acknowledge()
    assert zk.children("/queues/a") == []


@pytest.mark.parametrize("op", [Op.EXISTS, Op.SET_DATA], ids=["read", "write"])
def test_an_ack_spares_an_item_that_takes_the_name_while_it_runs(zk, network, make_agent, op):
    agent, other = make_agent(network), make_agent(zk)
    add(agent, "old")
    old = take(agent, CLAIM)
    held = network.hold_replies(op, "taken-")
    ack = agent.send("POST", f"{old.path}/ack")
    wait_until(held.is_set)
    make_anew(zk, other)
    new = take(other, CLAIM)
    network.heal()
    assert problem(ack.reply()) == (410, "lease_lost")
    assert zk.client.get("/queues/a/qn-0000000000")[0] == b"new"
    new.acknowledge()


@pytest.mark.parametrize("change", ["claim deleted", "item rewritten", "item replaced"])
def test_an_ack_deletes_only_what_was_read_under_a_claim_that_stands(zk, agent, change):
    add(agent, "old")
    claim = take(agent, CLAIM)
    if change == "claim deleted":
        zk.client.delete("/queues/a/taken-0000000000")
    elif change == "item rewritten":
        zk.client.set("/queues/a/qn-0000000000", b"new")
    else:
        zk.client.delete("/queues/a/qn-0000000000")
        zk.client.create("/queues/a/qn-0000000000", b"new")
    assert problem(agent.post(f"{claim.path}/ack")) == (410, "lease_lost")
    assert take(agent, f"{CLAIM}?wait=10s").json["item"] == "qn-0000000000"


def test_a_claim_that_no_lease_accounts_for_is_swept_after_a_reconnect(zk, network, make_agent):
    agent, other = make_agent(network), make_agent(zk)
    add(agent, "a", "b", "c")
    stray, ours, theirs = (take(each, f"{CLAIM}?ttl=1m") for each in (agent, agent, other))
    zk.client.set_acls("/queues/a", [make_acl("world", "anyone", read=True, admin=True)])
    assert problem(agent.delete(stray.path)) == (403, "not_authorised")
    zk.client.set_acls("/queues/a", OPEN_ACL_UNSAFE)
    network.disconnect()
    assert take(other, f"{CLAIM}?wait=10s").json["data"] == "a"
    ours.acknowledge()
    theirs.acknowledge()


@pytest.mark.large
def test_a_released_claim_does_not_return_with_a_restored_backup(make_zookeeper, make_agent):
    server = make_zookeeper()
    agent = make_agent(server, zookeeper={"session_timeout": "1m"})
    add(agent, "job")
    claim = take(agent, CLAIM)
    backup = server.copy_data()
    claim.release()
    # The agent is refused by a server whose zxid is behind the last one that it saw.
    agent.signal(SIGSTOP)
    server.kill()
    server.restore_data(backup)
    tree = server.start().tree()
    for _ in range(20):
        tree.put("/elsewhere", b"")
    assert "taken-0000000000" in tree.children("/queues/a")
    agent.signal(SIGCONT)
    assert take(agent, f"{CLAIM}?wait=20s").json["data"] == "job"


@pytest.mark.parametrize(
    "child, count, name",
    [
        ("queue-", 1, "DistributedQueue"),
        ("queue-", 200, "DistributedQueue"),
        ("queue-|id|", 1, "DistributedQueue"),
        ("entry-100-", 1, "kazoo's Queue"),
        ("_c_1-lock-", 40, "exclusive lock"),
    ],
)
def test_a_path_in_another_format_is_refused_by_name(zk, agent, child, count, name):
    zk.create_many((f"/queues/a/{child}{n:010}", b"") for n in range(count))
    with zk.assert_no_writes():
        for reply in (agent.post(ADD, body="a"), agent.post(CLAIM), agent.post(ADD, body="a")):
            assert problem(reply) == (409, "conflict") and name in reply.json["detail"]


def test_a_consumer_whose_watch_the_server_dropped_still_gets_an_item(zk, network, make_agent):
    zk.client.create("/queues/a", makepath=True)
    consumer = Asking(make_agent(network), f"{CLAIM}?wait=30s")
    wait_until(lambda: len(network.seen(LISTS, "/queues/a")) == 2)
    zk.client.set_acls("/queues/a", [make_acl("world", "anyone", create=True, admin=True)])
    zk.client.create("/queues/a/qn-", b"job", sequence=True)
    zk.client.set_acls("/queues/a", OPEN_ACL_UNSAFE)
    assert consumer.granted().json["data"] == "job"


@pytest.mark.parametrize("step", [1, 50])
def test_a_long_queue_is_claimed_oldest_first_whatever_the_gaps(zk, agent, step):
    zk.create_many((f"/queues/a/qn-{n * step:010}", b"%d" % n) for n in range(300))
    claimed = [agent.post("/v1/claims/queues/a").expect(200).json["data"] for _ in range(30)]
    assert claimed == [str(n) for n in range(30)]
