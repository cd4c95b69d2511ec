"""`zkside disable` and `enable`: who stops calling, and what is written to whose node."""

import json
import time
from signal import SIGKILL

import pytest
from kazoo.security import make_acl, make_digest_acl

from harness import Op, assert_stays, spring_instance, wait_for_value, wait_until
from harness.dns_client import DnsClient

RULES = "/zkside/services"
OUT = "OUT_OF_SERVICE"


def run(agent, *arguments, code=0):
    process = agent.cli(*arguments)
    assert process.returncode == code, process
    return process


def status(zk, id, name="orders"):
    return zk.instances(name)[id]["payload"]["metadata"].get("instance_status")


def add(zk, agent, name="orders", **instances):
    for id, fields in instances.items():
        zk.put_instance(name, id, **fields)
    wait_until(lambda: {*instances} <= {*agent.ids(name, "all=true")})


def wait_until_the_lock_is_gone(zk):
    """The server deletes the empty folder of the drains' lock when it gets round to it."""
    wait_until(lambda: not zk.client.exists("/zkside-drains"))


@pytest.fixture
def pair(zk, agent):
    add(zk, agent, a={"port": 1}, b={"port": 2})


def test_every_agent_leaves_it_out_of_lists_picks_and_dns(zk, agent, make_agent):
    dns = DnsClient()
    other = make_agent(dns=dns.settings)
    # A node that is only "host:port" cannot be marked, so the rule alone keeps it out.
    zk.put(zk.path("orders", "a"), b"127.0.0.1:1")
    add(zk, agent, b={"port": 2})
    wait_until(lambda: len(dns.records("orders", "SRV")) == 2)
    index = other.get("/v1/services/orders").json["index"]
    poll = other.send("GET", f"/v1/services/orders?index={index}&wait=30s")

    done = run(agent, "disable", "orders", "127.0.0.1:1", "--reason", "bad disk")

    assert "bad disk" in done.stdout and "127.0.0.1:1 still says that it is up" in done.stderr
    assert [i["id"] for i in poll.reply().json["instances"]] == ["b"]
    assert {other.get("/v1/pick/orders").json["id"] for _ in range(4)} == {"b"}
    assert [record.split()[2] for record in dns.records("orders", "SRV")] == ["2"]
    assert sorted(other.ids("orders", "all=true")) == ["a", "b"]
    [rule] = other.get("/v1/rules").json["services"][0]["disabled"]
    assert rule["reason"] == "bad disk" and "@" in rule["by"] and rule["until"] is None

    run(other, "enable", "orders", "a")
    wait_for_value(lambda: sorted(agent.ids("orders")), ["a", "b"])
    assert zk.children(RULES) == []


ODD = (
    b'{ "address":"127.0.0.1", "port" : 1, "x":{"metadata":{"instance_status":"UP"}},\n'
    b' "registrationTimeUTC":1.650099943035e12,"payload":{"metadata":{"v":1.10,"n":"\\u00e9",'
    b'"instance_status" : "up"},'
    b'"@class":"org.springframework.cloud.zookeeper.discovery.ZookeeperInstance"}}'
)


@pytest.mark.parametrize(
    "before, old, new",
    [
        (spring_instance("orders", "a", port=1), b'"UP"', b'"OUT_OF_SERVICE"'),
        (ODD, b'"up"', b'"OUT_OF_SERVICE"'),
        (
            spring_instance("orders", "a", port=1, status=None, metadata={"k": "v"}),
            b'{"k"',
            b'{"instance_status":"OUT_OF_SERVICE","k"',
        ),
    ],
    ids=["usual", "odd spelling", "no status"],
)
def test_a_spring_node_changes_in_its_status_alone_and_back(zk, agent, before, old, new):
    path = zk.path("orders", "a")
    zk.put(path, before, ephemeral=True)
    add(zk, agent, b={"port": 2})

    run(agent, "disable", "orders", "a")
    wait_for_value(lambda: zk.client.get(path)[0], before.replace(old, new))
    run(agent, "enable", "orders", "a")
    wait_for_value(lambda: zk.client.get(path)[0], before)

    stat = zk.client.exists(path)
    assert (stat.version, stat.ephemeralOwner) == (2, zk.client.client_id[0])
    wait_for_value(lambda: zk.children(RULES), [])


def test_it_is_marked_again_after_a_restart_with_a_new_id_or_a_write_of_up(zk, agent, pair):
    agent.put("/v1/rules/orders", json={"disabled": [{"id": "a"}]}).expect(200)
    wait_for_value(lambda: status(zk, "a"), OUT)
    zk.delete_instance("orders", "a")
    add(zk, agent, c={"port": 1})
    assert agent.ids("orders") == ["b"]
    wait_for_value(lambda: status(zk, "c"), OUT)
    zk.put_instance("orders", "c", port=1)
    wait_for_value(lambda: status(zk, "c"), OUT)

    run(agent, "enable", "orders", "c")
    wait_for_value(lambda: status(zk, "c"), "UP")


def test_a_status_that_its_owner_set_is_never_undone(zk, agent):
    old = {"version": 1}
    add(
        zk,
        agent,
        early={"metadata": old, "status": OUT},
        late={"port": 2, "metadata": old},
        ours={"metadata": old},
        new={},
    )
    run(agent, "disable", "orders", "--meta", "version=1")
    wait_for_value(lambda: status(zk, "late"), OUT)
    zk.put_instance("orders", "late", port=2, metadata=old, status=OUT)

    run(agent, "enable", "orders", "--meta", "version=1")

    wait_for_value(lambda: zk.children(RULES), [])
    assert [status(zk, id) for id in ("early", "late", "ours")] == [OUT, OUT, "UP"]


def test_a_write_by_the_owner_in_between_is_not_lost(zk, network, make_agent):
    agent = make_agent(network)
    add(zk, agent, a={"port": 1}, b={"port": 2})
    held = network.hold_replies(Op.GET_DATA, zk.path("orders", "a"))
    agent.put("/v1/rules/orders", json={"disabled": [{"id": "a"}]}).expect(200)
    assert held.wait(20)
    zk.put_instance("orders", "a", port=1, metadata={"written": "meanwhile"})
    network.heal()
    wait_for_value(
        lambda: zk.instances("orders")["a"]["payload"]["metadata"],
        {"written": "meanwhile", "instance_status": OUT},
    )


@pytest.mark.parametrize("watch", ["all", "on-demand"])
def test_another_host_undoes_it_at_the_end_when_the_first_is_gone(
    zk, agent, pair, make_agent, watch
):
    run(agent, "disable", "orders", "a", "--for", "2s")
    agent.kill()
    assert status(zk, "a") == OUT
    make_agent(catalog={"watch": watch})
    wait_for_value(lambda: (status(zk, "a"), zk.children(RULES)), ("UP", []))


@pytest.mark.parametrize("how", ["node", "root", "data", "rules"])
def test_deleting_the_rules_by_hand_restores_the_statuses(zk, agent, pair, make_agent, how):
    add(zk, agent, c={"port": 3}, d={"port": 4, "status": OUT})
    for id in "acd":
        run(agent, "disable", "orders", id)
    make_agent()
    zk.client.set(zk.path("orders", "c"), spring_instance("orders", "c", port=3, status=OUT))
    if how in ("data", "rules"):
        zk.client.set(f"{RULES}/orders", b"" if how == "data" else b'{"disabled": []}')
    else:
        zk.client.delete(f"{RULES}/orders" if how == "node" else RULES, recursive=True)
    wait_for_value(lambda: status(zk, "a"), "UP")
    wait_for_value(lambda: zk.children(RULES), ["orders"] if how == "data" else [])
    wait_until_the_lock_is_gone(zk)
    with zk.assert_no_writes():
        assert_stays(lambda: status(zk, "c") == status(zk, "d") == OUT, 0.8)


def test_many_instances_are_marked_once_each_by_racing_agents(zk, agent, make_agent):
    others = [make_agent(), make_agent()]
    ids = zk.put_instances("team/orders", 100, metadata={"zone": "b"})
    add(zk, agent, "team/orders", stays={})

    def versions():
        return {zk.client.exists(zk.path("team/orders", id)).version for id in ids}

    run(agent, "disable", "team/orders", "--meta", "zone=b")
    wait_for_value(versions, {1})
    assert zk.children(RULES) == ["team%2Forders"]
    wait_until_the_lock_is_gone(zk)
    with zk.assert_no_writes():
        assert_stays(lambda: others[0].ids("team/orders") == ["stays"], 1)
    run(others[1], "enable", "team/orders", "--all")
    wait_for_value(lambda: (versions(), zk.children(RULES)), ({2}, []))


def test_a_node_that_may_not_be_written_does_not_hold_up_the_others(zk, agent):
    acl = [make_digest_acl("jvm", "secret", all=True), make_acl("world", "anyone", read=True)]
    data = spring_instance("orders", "a", port=1, metadata={"zone": "b"})
    zk.client.ensure_path("/services/orders")
    zk.client.create(zk.path("orders", "a"), data, acl=acl)
    add(zk, agent, b={"metadata": {"zone": "b"}}, c={})
    done = run(agent, "disable", "orders", "--meta", "zone=b")
    wait_for_value(lambda: status(zk, "b"), OUT)
    assert "127.0.0.1:1 still says" in done.stderr and agent.ids("orders") == ["c"]
    agent.wait_for_log("cannot change the status of orders/a.*ACL")


def test_an_agent_withdraws_its_own_node_and_keeps_it_out_across_restarts(zk, agent, make_agent):
    owner = make_agent(services=[{"name": "orders", "port": 1, "checks": []}])
    [ours] = wait_until(lambda: agent.ids("orders"))
    add(zk, agent, b={"port": 2})

    run(agent, "disable", "orders", ours, "--reason", "bad build")

    wait_for_value(lambda: zk.ids("orders"), ["b"])
    entry = owner.get("/v1/local/orders-1").json
    assert entry["state"] == "disabled" and "bad build" in entry["reason"]
    wait_until_the_lock_is_gone(zk)
    with zk.assert_no_writes():
        owner.restart(SIGKILL)
        assert_stays(lambda: owner.get("/v1/local/orders-1").json["state"] == "disabled", 0.5)
    run(agent, "enable", "orders", ours)
    wait_until(lambda: ours in zk.ids("orders"))
    assert zk.client.exists(zk.path("orders", ours)).version == 0


def test_the_last_instance_goes_only_by_force(zk, agent, pair, make_agent):
    other = make_agent()
    racers = [agent.spawn_cli("disable", "orders", "a"), other.spawn_cli("disable", "orders", "b")]
    assert sorted(racer.wait() for racer in racers) == [0, 1]
    assert "no instance that takes traffic" in racers[0].stderr + racers[1].stderr
    [left] = wait_until(lambda: len(ids := agent.ids("orders")) == 1 and ids)

    run(agent, "disable", "orders", left, "--force")

    assert agent.get("/v1/pick/orders").expect(503).json["reason"] == "disabled"


@pytest.mark.parametrize(
    "arguments, code, words",
    [
        ("disable order a", 1, 'Did you mean "orders"'),
        ("disable orders --meta v=1 --meta v=2", 2, "given twice"),
        ("disable orders 127.0.0.1:3", 1, "no instance of orders matches"),
        ("disable orders --meta zone=nowhere", 1, "no instance of orders matches"),
        ("disable orders", 2, "name either"),
        ("disable orders a --meta k=v", 2, "name either"),
        ("disable orders a --for 0", 2, "--for"),
        ("disable orders --meta instance_status=UP", 2, "cannot choose by instance_status"),
        ("enable orders 127.0.0.1:3", 1, "no rule for"),
        ("enable orders a --all", 2, "--all"),
        ("enable order --all", 1, 'Did you mean "orders"'),
        ("rules order", 1, 'Did you mean "orders"'),
        ("split order --clear", 1, 'Did you mean "orders"'),
        ("split orders =2 5", 2, "version=2"),
        ("split orders version=2 101", 2, "percentage"),
        ("split orders version=2 0.001", 2, "two decimals"),
        ("split orders version 5", 2, "version=2"),
        ("split orders", 2, "--clear"),
        ("split order version=2 5", 1, 'Did you mean "orders"'),
    ],
)
def test_a_slip_changes_nothing(zk, agent, pair, arguments, code, words):
    assert words in run(agent, *arguments.split(), code=code).stderr
    assert zk.children("/") == ["services"]


def test_an_empty_id_is_refused_and_one_in_zookeeper_is_reported(zk, agent, pair):
    # As from a shell variable that is not set.
    assert "id: " in run(agent, "disable", "orders", "", "--force", code=2).stderr
    assert zk.children("/") == ["services"]

    zk.put(f"{RULES}/orders", b'{"version":1,"disabled":[{"id":""}]}')
    wait_until(lambda: agent.get("/v1/status/orders").json["rules_problem"])
    assert sorted(agent.ids("orders")) == ["a", "b"]


def test_a_service_whose_nodes_are_all_withdrawn_is_not_called_unknown(zk, agent, make_agent):
    make_agent(services=[{"name": "orders", "port": 1, "checks": []}])
    wait_until(lambda: agent.ids("orders"))
    run(agent, "disable", "orders", "127.0.0.1:1", "--force", "--reason", "bad disk")
    # ZooKeeper removes the empty container.
    wait_until(lambda: not agent.get("/v1/status/orders").json["known"])

    assert "bad disk" in run(agent, "services", "orders").stderr
    assert "disabled" in run(agent, "pick", "orders", code=1).stderr
    explained = run(agent, "explain", "orders", code=1).stdout
    assert "zkside enable" in explained and "spelling" not in explained
    run(agent, "enable", "orders", "--all")
    wait_until(lambda: agent.ids("orders"))


def test_rules_hold_and_end_on_time_after_a_restart_with_zookeeper_away(zk, network, make_agent):
    agent = make_agent(network)
    for port, id in enumerate("abc", 1):
        zk.put(zk.path("orders", id), f"127.0.0.1:{port}".encode())
    wait_until(lambda: len(agent.ids("orders")) == 3)
    until = int(time.time() * 1000) + 3000
    rules = {"disabled": [{"id": "a"}, {"id": "b", "until": until}]}
    agent.put("/v1/rules/orders", json=rules).expect(200)
    network.cut()
    agent.restart()

    listed = agent.ids("orders")
    assert listed == ["c"] or time.time() * 1000 >= until
    wait_for_value(lambda: sorted(agent.ids("orders")), ["b", "c"])
    assert time.time() * 1000 >= until
    assert json.loads(run(agent, "rules", "--json").stdout)["stale"]
    run(agent, "enable", "orders", "a", code=1)

    zk.client.delete("/zkside", recursive=True)
    network.heal()
    wait_for_value(lambda: sorted(agent.ids("orders")), ["a", "b", "c"])
