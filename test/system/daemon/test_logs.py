"""What the agent logs, and in what form."""

import json
import re
from datetime import datetime, timezone
from signal import SIGHUP

import pytest

from harness.local import checked, reach, unchecked
from harness.manager import Manager
from harness.waiting import assert_stays, wait_until

LINE = re.compile(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{3}Z (error|warning|info|debug) +(\S.*)")
FORGERY = "2030-01-01T00:00:00.000Z error   forged"
NASTY = f'start\n{FORGERY}\r\n<0>x\x1b[2J\x07\x9b31m\u2028\u202e"}}\\ %s%n end'


def events(agent):
    """(level, message) for each line, all of which must be well formed."""
    lines = agent.log.split("\n")[:-1]
    assert all(map(LINE.fullmatch, lines)), lines
    return [LINE.fullmatch(line).groups() for line in lines]


def log_at_each_level(agent):
    """Cause a line of each level, from debug to error."""
    agent.put("/v1/local/beat", json={"name": "beat", "port": 1, "checks": [{"ttl": "1h"}]})
    reach(agent, "registered", "beat")
    agent.configure(catalog={"grace": "61s"})
    agent.post("/v1/reload").expect(200)
    agent.configure(unknown_key=1)
    assert agent.post("/v1/reload").status >= 400


def test_each_event_in_a_services_life_is_one_line(make_agent, backend):
    agent = make_agent(services=[checked(backend.port, fall=1, rise=1)])
    agent.wait_for_log("orders: registered")
    wait_until(lambda: agent.log.count("connected to") == 2)
    seen = len(events(agent))

    def expect(level, pattern):
        nonlocal seen
        wait_until(lambda: len(events(agent)) > seen)
        found_level, message = events(agent)[seen]
        assert found_level == level and re.search(pattern, message), events(agent)[seen:]
        seen += 1

    backend.status = 503
    expect("warning", "^orders: not registered: .*503")
    probes = backend.connections
    wait_until(lambda: backend.connections > probes + 3)
    backend.status = 200
    expect("info", "^orders: registered as /services/orders/")
    agent.put("/v1/local/orders/drain?reason=deploy")
    expect("info", "^orders: not registered: drained: deploy")
    agent.delete("/v1/local/orders/drain")
    expect("info", "^orders: registered")
    agent.put("/v1/local/billing", json=unchecked("billing"))
    expect("info", "^billing: registered")
    agent.delete("/v1/local/billing")
    expect("info", "^billing: deregistered")
    agent.signal(SIGHUP)
    expect("info", "^reloaded")
    agent.stop()
    expect("info", "^SIGTERM: removing")
    assert events(agent)[seen:] == []


def test_look_ups_probes_and_other_hosts_changes_are_not_logged(zk, make_agent, backend):
    agent = make_agent(services=[checked(backend.port)])
    agent.wait_for_log("orders: registered")
    before, probes = agent.log, backend.connections
    zk.put_instances("billing", 20)
    wait_until(lambda: len(agent.ids("billing")) == 20 and backend.connections > probes + 2)
    agent.get("/v1/pick/nobody").expect(503)
    assert agent.log == before


def test_an_outage_is_a_few_lines_however_many_services_it_hits(make_agent, network):
    agent = make_agent(network, services=[unchecked(port=port) for port in range(1, 31)])
    wait_until(lambda: agent.log.count(": registered as") == 30)
    seen = len(events(agent))

    network.cut()
    reach(agent, "disconnected", "orders-30")
    assert_stays(lambda: len(events(agent)) <= seen + 4, 1)
    assert {level for level, _ in events(agent)[seen:]} == {"warning"}
    seen = len(events(agent))

    network.heal()
    wait_until(lambda: agent.log.count("same session") == 2)
    reach(agent, "registered", "orders-30")
    assert [level for level, _ in events(agent)[seen:]].count("info") == 2, events(agent)[seen:]


@pytest.mark.parametrize(
    "level, shown",
    [
        ("error", {"error"}),
        ("warning", {"error", "warning"}),
        ("info", {"error", "warning", "info"}),
        ("debug", {"error", "warning", "info", "debug"}),
    ],
)
def test_a_level_hides_those_below_it(make_agent, level, shown):
    agent = make_agent(log={"level": level})
    log_at_each_level(agent)
    assert {level for level, _ in events(agent)} == shown
    assert agent.process.stdout == ""


def test_a_reload_switches_to_json_with_the_time_in_utc(make_agent):
    agent = make_agent(env={"TZ": "XYZ-9"})
    seen = len(events(agent))
    agent.configure(log={"format": "json"})
    agent.post("/v1/reload").expect(200)
    log_at_each_level(agent)

    entries = [json.loads(line) for line in agent.log.splitlines()[seen:]]
    assert {entry["level"] for entry in entries} == {"info", "warning", "error"}
    for entry in entries:
        assert entry.keys() == {"time", "level", "message"}
        age = datetime.now(timezone.utc) - datetime.fromisoformat(entry["time"])
        assert abs(age.total_seconds()) < 600


def agent_on_a_stream(make_agent, owner, named=True, **log):
    manager = owner.own(Manager(owner.path("manager")))
    manager.capture_journal(named)
    log_at_each_level(make_agent(wrapper=manager.wrapper, env=manager.env, log=log))
    return manager.journal


def test_the_journal_gets_priorities_in_place_of_times_and_levels(make_agent, owner):
    lines = agent_on_a_stream(make_agent, owner, level="debug")
    assert {line[:3] for line in lines} == {"<3>", "<4>", "<6>", "<7>"}
    assert "<6>reloaded the configuration" in lines
    assert "<4>catalog.grace has changed, which needs a restart" in lines


def test_json_in_the_journal_has_priorities_too(make_agent, owner):
    lines = agent_on_a_stream(make_agent, owner, format="json")
    pairs = {(line[:3], json.loads(line[3:])["level"]) for line in lines}
    assert pairs == {("<3>", "error"), ("<4>", "warning"), ("<6>", "info")}


def test_a_stream_that_is_not_the_journals_gets_ordinary_lines(make_agent, owner):
    lines = agent_on_a_stream(make_agent, owner, named=False)
    assert lines and all(map(LINE.fullmatch, lines)), lines


@pytest.mark.parametrize("format", ["text", "json"])
def test_text_from_outside_forges_no_line_and_sends_no_escape(zk, make_agent, format):
    agent = make_agent(log={"format": format}, services=[unchecked()])
    reach(agent, "registered")
    # ZooKeeper refuses control characters in a name, but not these.
    zk.put("/services/billing/bad\u2028\u202e%n" + "x" * 5000, NASTY.encode())
    zk.put("/services/billing/field", json.dumps({"name": "billing", NASTY: NASTY}).encode())
    zk.put_instance("billing", "address", address=NASTY)
    agent.wait_for_log(r"skipping /services/billing/bad\\+u2028\\+u202e%nxxx")
    agent.wait_for_log("skipping /services/billing/address")
    agent.configure({NASTY: 1})
    agent.post("/v1/reload")
    agent.wait_for_log(r"error.*start\\+n2030")

    lines = agent.log.split("\n")[:-1]
    assert all(line.isprintable() and len(line) < 2500 for line in lines), lines
    assert not any(line.startswith((FORGERY, "<")) for line in lines)
    if format == "json":
        assert all(json.loads(line)["message"].isprintable() for line in lines)
    else:
        assert events(agent)


def test_a_flood_of_bad_nodes_does_not_flood_the_log(zk, make_agent):
    zk.create_many((f"/services/billing/bad{number}", b"{") for number in range(200))
    assert make_agent().log.count("skipping /services/billing/") == 5
