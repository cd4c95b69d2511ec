"""Reading and awaiting an election's leader."""

import contextlib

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


def test_the_leader_is_marked_stale_during_an_outage_and_read_again_after(zk, relay, make_agent):
    agent = make_agent(relay)
    zk.put("/leaders/a/latch-0000000000", b"old")
    assert agent.get(ELECTION).json["stale"] is False
    relay.cut()
    wait_until(lambda: "Zkside-Stale" in agent.get(ELECTION).headers)
    assert agent.get(ELECTION).json["leader"] == "old"
    relay.expire()
    zk.client.delete("/leaders/a/latch-0000000000")
    zk.put("/leaders/a/latch-0000000001", b"new \xff")
    relay.heal()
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
    wait_for_value(lambda: agent.get(f"{ELECTION}-more").status, 200)
