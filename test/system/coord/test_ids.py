"""Ids from a shared counter."""

import struct

from harness import Op, wait_for_value
from harness.recipes import problem

IDS = "/v1/ids/ids/a"


def test_ids_follow_the_counter_with_all_64_bits(zk, agent):
    assert agent.post(IDS).json == {"first": "1", "count": 1}
    assert agent.post(f"{IDS}?count=10").json == {"first": "2", "count": 10}
    assert zk.client.get("/ids/a")[0] == struct.pack(">q", 11)
    zk.put("/ids/a", struct.pack(">q", 2**63 - 3))
    assert agent.cli("id", "/ids/a", "--count", 2).stdout == f"{2**63 - 2}\n{2**63 - 1}\n"
    assert problem(agent.post(IDS)) == (409, "conflict")
    for count in ("0", "1000001", "many"):
        assert problem(agent.post(f"{IDS}?count={count}")) == (400, "invalid_request")


def test_a_node_that_is_no_counter_is_left_alone(zk, agent):
    zk.put("/ids/text", b"42")
    zk.put("/ids/parent/child", b"")
    zk.put("/ids/ephemeral", bytes(8), ephemeral=True)
    zk.put("/ids/empty", b"")
    with zk.assert_no_writes():
        for name in ("text", "parent", "ephemeral"):
            assert problem(agent.post(f"/v1/ids/ids/{name}")) == (409, "conflict")
    assert agent.post("/v1/ids/ids/empty").json["first"] == "1"


def test_a_block_whose_write_was_not_confirmed_is_discarded(network, make_agent):
    agent = make_agent(network)
    agent.post(IDS).expect(200)
    network.drop_reply(Op.SET_DATA, "/ids/a")
    assert agent.post(f"{IDS}?count=5").json["first"] == "7"


def test_concurrent_requests_share_a_write(network, make_agent):
    agent = make_agent(network)
    agent.post(IDS).expect(200)
    network.black_hole()
    calls = [agent.send("POST", f"{IDS}?count=2") for _ in range(30)]
    wait_for_value(lambda: agent.metrics()["zkside_http_waiting_callers"], 30)
    network.heal()
    assert sorted(int(call.reply().json["first"]) for call in calls) == list(range(2, 62, 2))
    assert len(network.seen(Op.SET_DATA, "/ids/a")) == 1
