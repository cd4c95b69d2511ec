"""Spring's configuration tree: merged properties and single values."""

import json
import os
import re
import subprocess
from concurrent.futures import ThreadPoolExecutor

from kazoo.security import OPEN_ACL_UNSAFE, make_acl, make_digest_acl

from harness import Op, assert_stays, wait_for_value, wait_until
from harness.agent import BINARY
from harness.cache import REPOSITORY
from harness.recipes import problem

VALUES = "/v1/config-values"


def read(agent, target="app"):
    return agent.get(f"/v1/config/{target}", unix=True)


def properties(agent, target="app"):
    return read(agent, target).expect(200).json["properties"]


def test_contexts_are_merged_and_followed(zk, agent):
    assert properties(agent, "app?profile=prod") == {}
    zk.put("/config/application/db/url", b"shared")
    zk.put("/config/application/colour", b" red\n")
    zk.put("/config/app,prod/db.url", b"prod")
    zk.put("/config/other/colour", b"blue")
    expected = {"db.url": "prod", "colour": " red\n"}
    wait_for_value(lambda: properties(agent, "app?profile=prod"), expected)
    zk.client.delete("/config/app,prod", recursive=True)
    wait_for_value(lambda: properties(agent, "app?profile=prod")["db.url"], "shared")


def test_a_long_poll_wakes_only_for_a_change_that_shows(zk, agent):
    zk.put("/config/app/key", b"own")
    index = read(agent).json["index"]
    poll = agent.send("GET", f"/v1/config/app?index={index}&wait=20s", unix=True)
    zk.put("/config/application/key", b"hidden")
    assert_stays(lambda: not poll.answered, 0.2)
    zk.put("/config/app/key", b"new")
    assert poll.reply().json["properties"] == {"key": "new"}


def test_an_outage_is_served_from_memory_and_secrets_stay_there(zk, network, make_agent):
    agent = make_agent(network, log={"level": "debug"})
    zk.put("/config/app/gone", b"x")
    agent.put(f"{VALUES}/app/password", body="hunter2").expect(201)
    assert read(agent).json["stale"] is False
    for expired in (False, True):
        network.cut()
        wait_until(lambda: read(agent).json["stale"])
        assert "Zkside-Stale" in read(agent).headers
        assert properties(agent) == {"password": "hunter2", "gone": "x"}
        if expired:
            network.expire()
            zk.client.delete("/config/app/gone")
        network.heal()
        wait_until(lambda: not read(agent).json["stale"])
    assert properties(agent) == {"password": "hunter2"}
    assert agent.get("/v1/config/app", unix=False).status in (401, 403)
    assert agent.get(f"{VALUES}/app/password", unix=False).status in (401, 403)
    agent.stop()
    assert "hunter2" not in agent.log
    assert not any(b"hunter2" in file.read_bytes() for file in agent.state_dir.iterdir())


def test_what_was_never_read_is_not_ready_rather_than_empty(network, make_agent):
    agent = make_agent(network)
    network.cut()
    calls = [agent.send("GET", f"/v1/{path}", unix=True) for path in ("config/a", "elections/a")]
    assert [problem(call.reply()) for call in calls] == [(503, "not_ready")] * 2


def test_an_unreadable_value_is_an_error_rather_than_a_fallback(zk, agent):
    zk.put("/config/application/password", b"default")
    zk.client.ensure_path("/config/app")
    zk.client.create("/config/app/password", b"real", acl=[make_digest_acl("u", "p", all=True)])
    assert problem(read(agent)) == (403, "not_authorised")
    zk.client.delete("/config/app/password")
    wait_for_value(lambda: read(agent).json.get("properties"), {"password": "default"})


def test_variables_are_safe_to_source(zk, agent, tmp_path):
    nasty = "it's $(touch made) `touch made`\n\\ \"end\""
    zk.put("/config/app/db/pool-size", nasty.encode())
    zk.put("/config/app/path", b"/nowhere")
    zk.put("/config/app/x;touch made", b"1")
    script = read(agent, "app?format=env").text + 'env printf %s "$CONFIG_DB_POOL_SIZE"'
    assert subprocess.check_output(["sh", "-ec", script], cwd=tmp_path, text=True) == nasty
    assert not (tmp_path / "made").exists()
    assert "\nMY_PATH='/nowhere'\n" in read(agent, "app?format=env&prefix=MY_").text
    zk.put("/config/odd/9lives", b"a")
    zk.put("/config/odd/\u00e9", b"b")
    assert read(agent, "odd?format=env&prefix=").text == "_='b'\n_9LIVES='a'\n"
    assert problem(read(agent, "app?format=env&prefix=a%3Bb")) == (400, "invalid_request")


def test_writes_take_a_version(zk, agent):
    key = f"{VALUES}/app/db/url"
    assert problem(agent.get(key, unix=True)) == (404, "not_found")
    assert problem(agent.put(key, body="x", headers={"If-Match": "*"}))[0] == 412
    created = agent.put(key, body=b"\xff\0", headers={"If-None-Match": "*"}).expect(201)
    assert problem(agent.put(key, body="x", headers={"If-None-Match": "*"}))[0] == 412
    reply = agent.get(key, unix=True)
    assert (reply.body, reply.headers["ETag"]) == (b"\xff\0", created.headers["ETag"])
    agent.get(key, unix=True, headers={"If-None-Match": reply.headers["ETag"]}).expect(304)

    condition = {"If-Match": reply.headers["ETag"]}
    with ThreadPoolExecutor(8) as pool:
        racers = pool.map(lambda n: agent.put(key, body=str(n), headers=condition).status, range(8))
    assert sorted(racers) == [200] + [412] * 7
    assert problem(agent.delete(key, headers=condition)) == (412, "version_mismatch")
    assert problem(agent.put(key, body="x", headers={"If-Match": '"-1"'}))[0] == 400
    assert problem(agent.delete(f"{VALUES}/app/db")) == (409, "conflict")
    assert problem(agent.put(f"{VALUES}/../services/a", body="x"))[0] == 400
    agent.delete(key, headers={"If-Match": '"1"'}).expect(204)
    assert problem(agent.delete(key)) == (404, "not_found")


def test_a_caller_sees_its_own_writes_and_a_deletion_leaves_no_empty_key(zk, agent):
    zk.put("/config/application/db", b"shared")
    assert properties(agent) == {"db": "shared"}
    for value in map(str, range(10)):
        agent.put(f"{VALUES}/app/db/pool/size", body=value).expect(201)
        assert properties(agent) == {"db": "shared", "db.pool.size": value}
        agent.delete(f"{VALUES}/app/db/pool/size").expect(204)
        assert properties(agent) == {"db": "shared"}


def test_a_parents_own_value_outlives_its_children(zk, agent):
    agent.put(f"{VALUES}/app/db/url", body="x").expect(201)
    agent.put(f"{VALUES}/app/db", body="own").expect(200)
    agent.delete(f"{VALUES}/app/db/url").expect(204)
    assert_stays(lambda: properties(agent) == {"db": "own"}, 0.8)


def test_a_write_whose_reply_was_lost_says_so(zk, network, make_agent):
    zk.put("/config/app/key", b"old")
    agent = make_agent(network)
    network.drop_reply(Op.SET_DATA)
    assert problem(agent.put(f"{VALUES}/app/key", body="new")) == (504, "outcome_unknown")


def test_contexts_are_limited_in_size_and_number(zk, agent):
    for number in range(5):
        zk.put(f"/config/big/key{number}", b"x" * 900_000)
    assert problem(read(agent, "big")) == (429, "limit_reached")
    profiles = ",".join(f"p{n}" for n in range(16))
    statuses = [read(agent, f"app{n}?profile={profiles}").status for n in range(14)]
    assert statuses == [200] * 13 + [429]


def test_a_value_may_be_a_negative_number_or_hold_a_nul(agent):
    assert agent.cli("config", "set", "app/offset", "-5").returncode == 0
    assert agent.cli("config", "get", "app/offset").stdout == "-5"
    assert agent.cli("config", "set", "app/bytes", input="a\0b").returncode == 0
    assert agent.cli("config", "get", "app/bytes").stdout == "a\0b"
    shown = agent.cli("config", "get", "app/bytes", "--json")
    assert json.loads(shown.stdout)["value"] == "a\ufffdb"


def test_the_commands_get_set_list_and_watch(agent):
    watch = agent.spawn_cli("config", "watch", "app", "--profile", "prod", "--json")
    watch.wait_for_output('"properties":{}')
    assert agent.cli("config", "set", "app,prod/a.b", "1", "--create").returncode == 0
    assert agent.cli("config", "set", "app,prod/a.b", "2", "--if-version", 7).returncode == 1
    assert agent.cli("config", "set", "app,prod/a.b", "--if-version", 0, input="3").returncode == 0
    assert agent.cli("config", "get", "app,prod/a.b").stdout == "3"
    shown = agent.cli("config", "get", "app,prod/a.b", "--json")
    assert json.loads(shown.stdout) == {"value": "3", "version": 1}
    assert agent.cli("config", "list", "app", "--profile", "prod").stdout == "a.b=3\n"
    assert agent.cli("config", "set", "/config/app/a", "1").returncode == 2
    watch.wait_for_output('"a.b":"3"')
    wait_until(lambda: agent.metrics()["zkside_http_waiting_callers"] == 1)
    assert_stays(lambda: agent.metrics()["zkside_http_waiting_callers"] == 1, 0.2)

    agent.restart()
    assert agent.cli("config", "delete", "app,prod/a.b").returncode == 0
    wait_for_value(lambda: json.loads(watch.stdout.splitlines()[-1])["properties"], {})


def test_keys_that_make_one_variable_go_by_precedence(zk, agent):
    zk.put("/config/application/cache.max.size", b"1")
    zk.put("/config/orders,prod/cache.max-size", b"500")
    listed = agent.cli("config", "list", "orders", "--profile", "prod", "--format", "env")
    assert (listed.stdout, listed.stderr) == ("CONFIG_CACHE_MAX_SIZE='500'\n", "")


def test_the_order_can_be_chosen_and_the_command_warns_when_it_matters(zk, agent):
    def listed(*options):
        return agent.cli("config", "list", "orders", "--profile", "prod", *options)

    zk.put("/config/orders/k\u00e9y", b"own")
    assert listed().stderr == ""
    agent.put(f"{VALUES}/application,prod/k%C3%A9y", body="shared").expect(201)
    for options, value in [
        ((), "shared"),
        (("--json",), "shared"),
        (("--format", "env"), "shared"),
        (("--order", "application-first"), "own"),
    ]:
        result = listed(*options)
        assert value in result.stdout and "disagree" in result.stderr
        assert "own" not in result.stderr and "shared" not in result.stderr
    assert listed("--order", "alphabetical").returncode == 2


def test_an_application_may_have_a_nested_name(zk, agent):
    zk.put("/config/team/own", b"the team's")
    zk.put("/config/team/orders/db/url", b"plain")
    zk.put("/config/team/orders,prod/size", b"3")
    assert properties(agent, "team/orders?profile=prod") == {"db.url": "plain", "size": "3"}
    assert properties(agent, "team")["orders.db.url"] == "plain"
    agent.put(f"{VALUES}/team/orders/db/url", body="new").expect(200)
    zk.client.create("/config/team/billing", acl=[make_digest_acl("u", "p", all=True)])
    wait_for_value(lambda: read(agent, "team/billing").status, 403)
    assert agent.cli("config", "list", "team/orders").stdout == "db.url=new\n"


def test_a_value_that_changes_while_it_is_closed_is_not_served_as_it_was(zk, agent):
    zk.put("/config/app/db/url", b"old")
    assert properties(agent) == {"db.url": "old"}
    zk.client.set_acls("/config/app/db/url", [make_acl("world", "anyone", write=True, admin=True)])
    zk.client.set("/config/app/db/url", b"new")
    wait_for_value(lambda: read(agent).status, 403)
    zk.client.set_acls("/config/app/db/url", OPEN_ACL_UNSAFE)
    wait_for_value(lambda: read(agent).json.get("properties"), {"db.url": "new"})


def test_the_manuals_script_stops_when_the_agent_is_down(zk, agent, tmp_path):
    manual = (REPOSITORY / "docs/coordination.md").read_text()
    (recipe,) = re.findall(r"```sh\n([^`]*--format env[^`]*)```", manual)
    (tmp_path / "zkside").symlink_to(BINARY)
    (tmp_path / "server").write_text('#!/bin/sh\necho "pool of $CONFIG_DB_POOL_SIZE"\n')
    (tmp_path / "server").chmod(0o755)
    env = {"PATH": f"{tmp_path}:{os.defpath}", "ZKSIDE_AGENT": str(agent.socket)}

    def run():
        ran = subprocess.run(["sh", "-c", recipe], cwd=tmp_path, env=env, capture_output=True)
        return ran.returncode == 0, ran.stdout

    zk.put("/config/orders/db.pool.size", b"10")
    assert run() == (True, b"pool of 10\n")
    agent.stop()
    assert run() == (False, b"")


def test_many_properties_are_merged_and_read_while_they_change(zk, agent):
    """Each of these answers takes many turns."""
    keys = sorted(f"key{number}" for number in range(1500))
    zk.create_many((f"/config/app/{key}", b"${base}") for key in keys)
    zk.put("/config/application,p/key0", b"rival")
    zk.put("/config/application/base", b"0")
    first = wait_until(lambda: read(agent, "app?resolve=true").json.get("index"))

    def ask(query):
        return agent.send("GET", f"/v1/config/app?{query}", unix=True, check=None)

    poll = ask(f"resolve=true&index={first}&wait=1m")
    for value in "123":
        earlier = ask("resolve=true&origins=true")
        ask("profile=p&format=env").close()
        agent.put(f"{VALUES}/application/base", body=value).expect(200)
        plain, one = ask("profile=p"), ask("key=key-7&resolve=true")
        variables = ask("format=env&resolve=true")
        expected = dict.fromkeys(keys, "${base}") | {"base": value, "key0": "rival"}
        reply = plain.reply()
        assert reply.json["properties"] == expected
        assert "disagree on key0;" in reply.headers["Zkside-Warning"]
        assert one.reply().json["value"] == value
        assert variables.reply().text.count(f"='{value}'\n") == len(expected)
        whole = earlier.reply().json
        assert len(set(whole["properties"].values())) == 1
        assert whole["origins"] == dict.fromkeys(keys, "app") | {"base": "application"}
    assert poll.reply().json["properties"]["key1"] != "0"
    zk.put(f"/config/app/{keys[-1]}", b"${unknown}")
    wait_for_value(lambda: read(agent, "app?resolve=true").status, 409)


def test_long_polls_of_many_resolved_properties_rest_and_miss_nothing(zk, agent):
    """Their index is known only after long work, which they must not repeat without a change."""
    zk.create_many((f"/config/app/key{number}", b"${base:0}") for number in range(1000))
    polls = []
    for query in ["resolve=true", "key=key1&resolve=true"] * 3:
        index = wait_until(lambda: read(agent, f"app?{query}").json.get("index"))
        polls.append(agent.send("GET", f"/v1/config/app?{query}&index={index}&wait=1m", unix=True))

    def turns():
        return agent.metrics()["zkside_loop_turn_cpu_seconds_count"]

    def rests():
        """For longer than the longest pause between two looks."""
        before = turns()
        assert_stays(lambda: not any(poll.answered for poll in polls), 1.1)
        return turns() - before < 100

    wait_until(rests)
    # The first change does not show, and the second comes during the work that it causes.
    agent.put(f"{VALUES}/application/key1", body="hidden").expect(201)
    read(agent, "app?resolve=true").expect(200)
    agent.put(f"{VALUES}/application/base", body="1").expect(201)
    for whole, one in zip(polls[::2], polls[1::2]):
        assert whole.reply().json["properties"]["key1"] == one.reply().json["value"] == "1"
