"""Reading and awaiting an election's leader."""

import contextlib

import pytest
from kazoo.security import OPEN_ACL_UNSAFE, make_digest_acl

from harness import assert_stays, wait_for_value, wait_until
from harness.recipes import problem, take

ELECTION = "/v1/elections/leaders/a"


def test_a_long_poll_follows_the_leader_from_before_the_path_exists(zk, agent):
    before = agent.get(ELECTION).expect(200).json
    assert (before["leader"], before["candidates"]) == (None, [])
    agent.get(ELECTION, headers={"If-None-Match": f'"{before["index"]}"'}).expect(304)
    for id in ("one", "two"):
        poll = agent.send("GET", f"{ELECTION}?index={before['index']}&wait=20s")
        assert_stays(lambda: not poll.answered, 0.1)
        lease = take(agent, f"{ELECTION}?id={id}")
        assert poll.reply().json["leader"] == id
        lease.release()
        wait_for_value(lambda: agent.get(ELECTION).json, before)
        wait_until(lambda: not zk.client.exists("/leaders/a"))


def test_anyone_may_look_but_standing_needs_trust(agent):
    assert agent.post(ELECTION, unix=False).status in (401, 403)
    take(agent, ELECTION)
    assert agent.get(ELECTION, unix=False).json["leader"] == "127.0.0.1"


def test_the_leader_is_marked_stale_during_an_outage_and_read_again_after(zk, network, make_agent):
    agent = make_agent(network)
    zk.put("/leaders/a/latch-0000000000", b"old")
    assert agent.get(ELECTION).json["stale"] is False
    network.cut()
    wait_until(lambda: "Zkside-Stale" in agent.get(ELECTION).headers)
    assert agent.get(ELECTION).json["leader"] == "old"
    network.expire()
    zk.client.delete("/leaders/a/latch-0000000000")
    zk.put("/leaders/a/latch-0000000001", b"new \xff")
    network.heal()
    wait_for_value(lambda: agent.get(ELECTION).json["candidates"], ["new \ufffd"])
    assert agent.get(ELECTION).json["stale"] is False


def test_a_path_that_is_no_election_is_not_read_out(zk, agent):
    zk.put("/leaders/a/password", b"secret")
    assert problem(agent.get(ELECTION)) == (409, "conflict")
    assert problem(agent.get("/v1/elections/config/app")) == (400, "invalid_request")
    zk.client.delete("/leaders/a/password")
    wait_for_value(lambda: agent.get(ELECTION).status, 200)


def test_only_elections_that_are_waited_on_count_toward_the_limit(agent):
    indexes = [agent.get(f"{ELECTION}{n}").expect(200).json["index"] for n in range(260)]
    with contextlib.ExitStack() as polls:
        for n in range(256):
            polls.enter_context(agent.send("GET", f"{ELECTION}{n}?index={indexes[n]}&wait=1m"))
        wait_for_value(lambda: agent.get(f"{ELECTION}-more").status, 429)
        agent.get(f"{ELECTION}-trusted", unix=True).expect(200)
        agent.get(f"{ELECTION}-another").expect(429)
    wait_for_value(lambda: agent.get(f"{ELECTION}-more").status, 200)


CLOSED = [make_digest_acl("agent", "secret", all=True)]


@pytest.fixture
def privileged(zk, make_agent, tmp_path):
    """An agent that may read what `CLOSED` protects. So may the test's client."""
    digest = tmp_path / "digest"
    digest.write_text("agent:secret")
    digest.chmod(0o600)
    zk.client.add_auth("digest", "agent:secret")
    zk.client.ensure_path("/leaders/a")
    return make_agent(zookeeper={"digest_file": str(digest)})


@pytest.mark.parametrize("acl", [CLOSED, OPEN_ACL_UNSAFE], ids=["closed", "open"])
def test_nothing_is_shown_of_a_path_that_is_no_election(zk, privileged, acl):
    for number, child in enumerate(["unlock-0000000001", "payroll", "payroll-latch-0000000001"]):
        zk.client.create(f"/vault{number}/{child}", b"hunter2", acl=acl, makepath=True)
        for unix in (False, True):
            reply = privileged.get(f"/v1/elections/vault{number}", unix=unix)
            assert reply.status in (403, 409)
            assert "hunter2" not in reply.text and child not in reply.text


@pytest.mark.parametrize("closed", ["", "/latch-0000000000", "/latch-0000000001"])
def test_an_open_read_shows_only_what_an_anonymous_client_could_read(zk, privileged, closed):
    for id in (b"one", b"two"):
        zk.client.create("/leaders/a/latch-", id, sequence=True)
    zk.client.set_acls(f"/leaders/a{closed}", CLOSED)
    assert privileged.get(ELECTION, unix=True).json["candidates"] == ["one", "two"]
    assert problem(privileged.get(ELECTION, unix=False)) == (403, "not_authorised")
    zk.client.set_acls(f"/leaders/a{closed}", OPEN_ACL_UNSAFE)
    wait_for_value(lambda: privileged.get(ELECTION, unix=False).json.get("leader"), "one")


def test_an_open_long_poll_is_not_told_of_a_closed_candidate(zk, privileged):
    index = privileged.get(ELECTION, unix=False).json["index"]
    poll = privileged.send("GET", f"{ELECTION}?index={index}&wait=20s", unix=False)
    zk.client.create("/leaders/a/latch-", b"hunter2", sequence=True, acl=CLOSED)
    assert problem(poll.reply()) == (403, "not_authorised")


def test_an_election_that_is_closed_after_it_was_read_is_hidden(zk, privileged):
    zk.client.create("/leaders/a/latch-", b"one", sequence=True)
    privileged.get(ELECTION, unix=False).expect(200)
    zk.client.set_acls("/leaders/a", CLOSED)
    wait_for_value(lambda: privileged.get(ELECTION, unix=False).status, 403)


def test_an_election_is_followed_below_a_path_that_was_asked_about(zk, agent):
    zk.put("/leaders/a/latch-0000000001", b"one")
    for path in (f"{ELECTION}/latch-0000000001", "/v1/elections/leaders"):
        agent.get(path)
    assert agent.get(ELECTION).json["leader"] == "one"
    zk.put("/leaders/a/latch-0000000000", b"two")
    wait_for_value(lambda: agent.get(ELECTION).json["leader"], "two")
