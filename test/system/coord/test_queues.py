"""Queues, and claims on their items."""

import pytest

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


def test_blocking_claims_are_served_in_order_even_before_the_queue_exists(zk, relay, make_agent):
    agent = make_agent(relay)
    first = Asking(agent, f"{CLAIM}?wait=20s")
    wait_until(lambda: relay.seen(Op.EXISTS, "/queues/a"))
    second = Asking(agent, f"{CLAIM}?wait=20s")
    agent.post(f"{CLAIM}?wait=100ms").expect(204)
    relay.requests.clear()
    assert_stays(lambda: not relay.seen(list(Op), "/queues"), 0.6)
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


def test_an_add_whose_reply_was_lost_says_so(zk, relay, make_agent):
    agent = make_agent(relay)
    add(agent, "a")
    relay.drop_reply(CREATES, "qn-")
    assert problem(agent.post(ADD, body="b")) == (504, "outcome_unknown")
    assert len(zk.children("/queues/a")) == 2


def test_claims_and_acknowledgements_survive_lost_replies(zk, relay, make_agent):
    agent = make_agent(relay)
    add(agent, "a", "b")
    losses = [relay.drop_reply(CREATES, "taken-"), relay.drop_reply(Op.DELETE, "qn-")]
    claim = take(agent, f"{CLAIM}?wait=10s")
    assert claim.json["data"] == "a"
    claim.acknowledge()
    wait_for_value(lambda: zk.children("/queues/a"), ["qn-0000000001"])
    assert all(loss.is_set() for loss in losses)


def test_a_claim_is_found_again_on_a_server_that_sheds_load(relay, make_agent):
    agent = make_agent(relay)
    add(agent, "job")
    faults = [relay.drop_reply(CREATES, "taken-"), relay.refuse_next(Op.EXISTS, "taken-")]
    assert take(agent, f"{CLAIM}?wait=3s").json["data"] == "job"
    assert all(fault.is_set() for fault in faults)


def test_a_release_whose_reply_was_lost_spares_the_next_consumers_claim(zk, relay, make_agent):
    agent, other = make_agent(relay), make_agent(zk)
    add(agent, "job")
    claim = take(agent, CLAIM)
    relay.drop_reply(Op.DELETE, "taken-", then_cut=True)
    release = agent.send("DELETE", claim.path)
    next_claim = take(other, f"{CLAIM}?wait=20s")
    relay.heal()
    release.reply().expect(204)
    next_claim.renew().expect(200)


def test_a_long_queue_is_not_listed_for_every_claim(zk, relay, make_agent):
    zk.create_many((f"/queues/a/qn-{n:010}", str(n).encode()) for n in range(2000))
    agent = make_agent(relay)
    for number in range(60):
        claim = take(agent, CLAIM)
        assert claim.json["data"] == str(number)
        claim.acknowledge()
    assert len(relay.seen(LISTS, "/queues/a")) < 30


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
