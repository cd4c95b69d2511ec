"""An answer that ZooKeeper may have overtaken is marked, also while the connection looks sound."""

import signal
import time

import pytest

from harness import assert_stays, wait_until
from harness.catalog import status
from harness.wire import WRITES

READS = ["/v1/services/orders", "/v1/config/orders", "/v1/elections/elections/a"]


def is_marked(reply):
    return reply.expect(200).json["stale"]


def marks(agent):
    return [is_marked(agent.get(path, unix=True)) for path in READS]


@pytest.fixture
def make_reader(zk, network, make_agent):
    def make(session_timeout):
        zk.put_instance("orders", "a")
        zk.put("/config/orders/key", b"value")
        agent = make_agent(network, zookeeper={"session_timeout": session_timeout})
        wait_until(lambda: all(agent.get(path, unix=True).status == 200 for path in READS))
        wait_until(lambda: not any(marks(agent)))
        return agent

    return make


def test_a_silent_server_is_marked_within_3_seconds(network, make_reader):
    agent = make_reader("60s")
    network.black_hole()
    time.sleep(3)  # The limit under test. Polling could only show that it is marked some time.
    assert all(marks(agent))
    assert status(agent)["zookeeper"]["connected"]

    network.heal()
    wait_until(lambda: not any(marks(agent)))
    assert "lost the connection" not in agent.log


def test_a_stream_is_told_of_a_silent_server(network, make_reader):
    agent = make_reader("60s")
    with agent.send("GET", "/v1/events?service=orders") as stream:
        assert not stream.next_event().data["stale"]
        assert stream.next_event().name == "synced"
        network.black_hole()
        assert stream.next_event().data["stale"]
    network.heal()


def test_an_agent_at_rest_stays_fresh_and_writes_nothing(network, make_reader):
    agent = make_reader("60s")
    assert_stays(lambda: not any(marks(agent)), 3.5)
    assert not network.seen(WRITES)
    assert network.heartbeats < 30


def test_look_ups_that_queued_up_during_a_pause_are_stale(zk, network, make_reader):
    agent = make_reader("2s")
    agent.signal(signal.SIGSTOP)
    try:
        network.cut()
        zk.delete_instance("orders", "a")
        calls = [agent.send("GET", path, unix=True) for path in READS]
        time.sleep(2.2)  # The pause.
    finally:
        agent.signal(signal.SIGCONT)
    replies = [call.reply() for call in calls]
    assert all(map(is_marked, replies))
    assert int(replies[0].headers["Zkside-Stale"]) >= 2
