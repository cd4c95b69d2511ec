"""Only a service that keeps failing is deregistered."""

import time
from signal import SIGCONT, SIGKILL, SIGSTOP

from harness import assert_stays, wait_until
from harness.local import checked, entry, reach, states, unchecked


def test_the_count_starts_again_after_passing_while_flapping(agent):
    service = unchecked(checks=[{"ttl": "1h"}], deregister_after="3s")
    agent.put("/v1/local/k", json=service)
    while entry(agent, "k")["state"] != "flapping":
        agent.put("/v1/local/k/heartbeat?status=fail").expect(200)
        agent.put("/v1/local/k/heartbeat").expect(200)
    assert_stays(lambda: states(agent) == {"k": "flapping"}, 3)
    agent.put("/v1/local/k/heartbeat?status=fail").expect(200)
    assert_stays(lambda: "k" in states(agent), 0.3)


def test_a_service_that_is_recovering_is_not_deregistered(agent, backend):
    service = checked(backend.port, rise=100, fall=1) | {"deregister_after": "2s"}
    agent.put("/v1/local/orders?wait=20s", json=service).expect(200)
    backend.status = 503
    reach(agent, "failing", "orders")
    backend.status = 200
    assert_stays(lambda: "orders" in states(agent), 2.5)
    backend.status = 503
    wait_until(lambda: states(agent) == {})


def test_a_pause_of_the_agent_does_not_count_as_failing(agent, backend):
    service = checked(backend.port, rise=1, fall=1) | {"deregister_after": "2s"}
    agent.put("/v1/local/orders?wait=20s", json=service).expect(200)
    backend.status = 503
    reach(agent, "failing", "orders")
    agent.signal(SIGSTOP)
    backend.hang()
    backend.status = 200
    time.sleep(2.5)  # The length of the pause.
    agent.signal(SIGCONT)
    assert_stays(lambda: "orders" in states(agent), 0.2)
    backend.resume()
    reach(agent, "registered", "orders")


def test_a_heartbeat_that_waited_out_a_pause_of_the_agent_counts(agent):
    agent.put("/v1/local/k", json=unchecked(checks=[{"ttl": "1h"}], deregister_after="2s"))
    agent.put("/v1/local/k/heartbeat?status=fail").expect(200)
    agent.signal(SIGSTOP)
    heartbeat = agent.send("PUT", "/v1/local/k/heartbeat")
    time.sleep(2.5)  # The length of the pause.
    agent.signal(SIGCONT)
    heartbeat.reply().expect(200)
    reach(agent, "registered", "k")
    agent.restart(SIGKILL)
    reach(agent, "registered", "k")
