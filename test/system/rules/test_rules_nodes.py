"""Where rules are kept, who may change them, and what happens when they cannot be read."""

import json

import pytest
from kazoo.exceptions import NoAuthError
from kazoo.security import OPEN_ACL_UNSAFE, make_digest_acl

from harness import Op, assert_stays, wait_for_value, wait_until

RULES = "/zkside/services"
SPLIT = {"split": {"metadata": {"version": "2"}, "percent": 5}}


@pytest.fixture
def pair(zk):
    for port, id in enumerate("ab", 1):
        zk.put(zk.path("orders", id), f"127.0.0.1:{port}".encode())


def test_a_site_with_no_rules_gets_no_node_and_no_file(zk, pair, make_agent):
    with zk.assert_no_writes():
        agent = make_agent()
        assert agent.get("/v1/rules").json == {"stale": False, "problem": None, "services": []}
        assert agent.get("/v1/rules/orders").json["disabled"] == []
        assert "No rules" in agent.cli("rules").stdout
        assert agent.cli("enable", "orders", "--all").returncode == 0
        assert agent.cli("split", "orders", "--clear").returncode == 0
        agent.stop()
    assert not (agent.state_dir / "rules").exists()


def test_a_change_needs_the_tag_of_what_it_replaces(agent, make_agent):
    other = make_agent()
    empty = {"If-Match": agent.get("/v1/rules/orders").headers["ETag"]}
    first = agent.put("/v1/rules/orders", json=SPLIT, headers=empty).expect(200)

    for headers in (empty, {}):
        other.put("/v1/rules/orders", json={}, headers=headers).expect(412)
        other.delete("/v1/rules/orders", headers=headers).expect(412)

    seen = {"If-Match": first.headers["ETag"]}
    again = other.put("/v1/rules/orders", json=first.json, headers=seen).expect(200)
    assert again.json == first.json
    other.delete("/v1/rules/orders", headers=seen).expect(200)
    wait_for_value(lambda: agent.get("/v1/rules").json["services"], [])


def test_operators_who_act_at_once_all_keep_their_change(zk, agent, make_agent):
    hosts = [agent, make_agent()]
    ids = zk.put_instances("orders", 9)
    wait_until(lambda: all(len(host.ids("orders")) == 9 for host in hosts))
    commands = [hosts[n % 2].spawn_cli("disable", "orders", id) for n, id in enumerate(ids[1:])]
    assert [command.wait() for command in commands] == [0] * 8
    wait_for_value(lambda: agent.ids("orders"), ids[:1])


@pytest.mark.parametrize(
    "data, words",
    [
        (b"\xff{", "JSON"),
        (b'{"version":2,"disabled":[]}', "newer zkside"),
        (b'{"version":1,"mirror":{}}', 'unknown member "mirror"'),
    ],
)
def test_unreadable_rules_are_reported_and_change_nothing(zk, pair, make_agent, data, words):
    agent = make_agent()
    agent.put("/v1/rules/orders", json={"disabled": [{"id": "a"}]}).expect(200)
    zk.put(f"{RULES}/orders", data)
    newcomer = make_agent()

    for host, ids in ((agent, ["b"]), (newcomer, ["a", "b"])):
        wait_until(lambda: words in host.cli("rules").stderr)
        assert sorted(host.ids("orders")) == ids
    assert "cannot read" in agent.cli("enable", "orders", "--all").stderr
    assert zk.client.get(f"{RULES}/orders")[0] == data

    assert agent.cli("enable", "orders", "--all", "--force").returncode == 0
    wait_for_value(lambda: newcomer.get("/v1/rules").json["services"], [])


@pytest.mark.parametrize("path", [RULES, f"{RULES}/orders"])
def test_rules_behind_an_acl_are_reported_and_followed_once_it_opens(zk, pair, make_agent, path):
    zk.put(f"{RULES}/orders", json.dumps({"version": 1, "disabled": [{"id": "a"}]}).encode())
    guard = zk.new_client(auth_data=[("digest", "guard:secret")])
    guard.set_acls(path, [make_digest_acl("guard", "secret", all=True)])
    agent = make_agent()

    assert "ACL" in agent.get("/v1/rules/orders").json["problem"]
    assert sorted(agent.ids("orders")) == ["a", "b"]
    guard.set_acls(path, OPEN_ACL_UNSAFE)
    wait_for_value(lambda: agent.ids("orders"), ["b"])
    assert agent.get("/v1/rules/orders").json["problem"] is None


def test_with_a_digest_others_follow_rules_but_cannot_change_them(zk, pair, make_agent):
    owner = make_agent(start=False, zookeeper={"digest_file": "digest"})
    (owner.folder / "digest").write_text("zkside:secret\n")
    owner.start().put("/v1/rules/orders", json={"disabled": [{"id": "a"}]}).expect(200)
    other = make_agent()

    assert other.ids("orders") == ["b"]
    other.delete("/v1/rules/orders", headers={"If-Match": "*"}).expect(403)
    other.put("/v1/rules/billing", json=SPLIT).expect(403)
    with pytest.raises(NoAuthError):
        zk.client.set(f"{RULES}/orders", b"")
    owner.put("/v1/rules/billing", json=SPLIT).expect(200)


def test_open_callers_and_read_only_agents_change_nothing(zk, agent, make_agent):
    agent.put("/v1/rules/orders", json=SPLIT, unix=False).expect(403)
    zk.put_instance("orders", "a", port=1)
    zk.put(f"{RULES}/orders", b'{"disabled":[{"id":"a"}]}')
    agent.stop()
    zk.put_instance("orders", "a", port=1)
    with zk.assert_no_writes():
        reader = make_agent(read_only=True)
        assert reader.put("/v1/rules/billing", json=SPLIT).json["code"] == "read_only"
        assert_stays(lambda: reader.ids("orders") == [], 0.8)


def test_rules_are_never_kept_inside_the_registry(zk, make_agent, zkside):
    env = {"ZKSIDE_ZOOKEEPER_CONNECT": zk.connect, "ZKSIDE_ZOOKEEPER_RULES_ROOT": "/services/rules"}
    assert "overlaps zookeeper.root" in zkside.run("validate", env=env).stderr

    agent = make_agent(zookeeper={"root": "/zkside"})
    assert "set zookeeper.rules_root" in agent.put("/v1/rules/orders", json=SPLIT).json["detail"]
    moved = make_agent(zookeeper={"root": "/zkside", "rules_root": "/rules"})
    moved.put("/v1/rules/orders", json=SPLIT).expect(200)
    assert zk.children("/") == ["rules"]


@pytest.mark.parametrize("saved", [None, b"damaged"])
@pytest.mark.parametrize("server", ["down", "hangs on the rules"])
def test_a_snapshot_answers_with_no_saved_rules(zk, pair, network, make_agent, saved, server):
    agent = make_agent(network)
    wait_until((agent.state_dir / "catalog").exists)
    agent.stop()
    if saved:
        (agent.state_dir / "rules").write_bytes(saved)
    if server == "down":
        network.cut()
        agent.start()
    else:
        held = network.hold_replies(Op.GET_DATA, RULES)
        agent.start()
        assert held.wait(20)
    assert sorted(agent.ids("orders")) == ["a", "b"]
    network.heal()
