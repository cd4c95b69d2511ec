"""Effective values, placeholders, the list of applications, and a file that is kept current."""

import json
import stat

import pytest
from kazoo.security import make_digest_acl

from harness import assert_stays, wait_for_value, wait_until
from harness.recipes import problem


def read(agent, target):
    return agent.get(f"/v1/config/{target}", unix=True)


def put(agent, path, value):
    assert agent.put(f"/v1/config-values/{path}", body=value).status in (200, 201)


def test_placeholders_are_resolved_only_on_request(zk, agent):
    zk.put("/config/application/db.url", b"jdbc://${db.host}/${ZT_NAME:${spring.application.name}}")
    zk.put("/config/orders/db/host", b"db1")
    zk.put("/config/application/db-host", b"makes the same variable, and loses")

    def listed(*options, **env):
        return agent.cli("config", "list", "orders", *options, env=env).stdout

    assert "db.url=jdbc://${db.host}/" in listed()
    assert "db.url=jdbc://db1/orders\n" in listed("--resolve")
    variables = "X_DB_HOST='db1'\nX_DB_URL='jdbc://db2/n'\n"
    options = ("--resolve", "--format", "env", "--prefix", "X_")
    assert listed(*options, DB_HOST="db2", ZT_NAME="n") == variables
    target = "orders?resolve=true&format=env&prefix=X_&env=DB_HOST=db2&env=ZT_NAME=n"
    assert read(agent, target).text == variables
    assert json.loads(listed("--resolve", "--json")) == read(agent, "orders?resolve=true").json
    assert "jdbc://db1/" in listed("--resolve", "--order", "bootstrap", DB_HOST="db2")


def test_the_agents_own_environment_is_not_read(zk, agent):
    zk.put("/config/app/key", b"${PATH:unset}")
    assert read(agent, "app?resolve=true").json["properties"] == {"key": "unset"}


@pytest.mark.parametrize("value, cause", [("${nowhere}", "no value"), ("${bad}", "circular")])
def test_a_placeholder_that_fails_is_named_and_nothing_is_printed(zk, agent, value, cause):
    zk.put("/config/app/good", b"1")
    zk.put("/config/application/bad", value.encode())
    listed = agent.cli("config", "list", "app", "--resolve")
    assert (listed.returncode, listed.stdout) == (1, "")
    assert all(word in listed.stderr for word in ("bad in application", value, cause))
    assert problem(read(agent, "app?resolve=true")) == (409, "conflict")
    assert agent.cli("config", "get", "app", "good", "--resolve").stdout == "1"


def test_parameters_that_do_not_go_together_are_refused(agent):
    for query in ("env=A=b", "resolve=true&env=A", "key=a&format=env", "origins=true&format=env"):
        assert problem(read(agent, f"app?{query}")) == (400, "invalid_request")
    for words in ("get app/a --profile p", "list --resolve", "list app --resolve --format xml"):
        assert agent.cli("config", *words.split()).returncode == 2


def test_an_effective_value_comes_with_its_context(zk, agent):
    zk.put("/config/application/db/url", b"shared")
    zk.put("/config/orders,prod/db.url", b"${db.host:prod}")

    def get(*words):
        return agent.cli("config", "get", "orders", *words)

    assert (get("db.url").stdout, get("db.url").returncode) == ("shared", 0)
    resolved = get("db.url", "--profile", "prod", "--resolve")
    assert resolved.stdout == "prod" and "comes from orders,prod" in resolved.stderr
    expected = {"key": "db.url", "value": "${db.host:prod}", "context": "orders,prod"}
    assert json.loads(get("db.url", "--profile", "prod", "--json").stdout) == expected
    assert read(agent, "orders?profile=prod&key=db.url").json.items() >= expected.items()
    missing = get("db")
    assert (missing.returncode, missing.stdout) == (1, "") and "orders,default" in missing.stderr
    assert problem(read(agent, "orders?key=db")) == (404, "not_found")


def test_a_long_poll_for_one_key_wakes_for_its_value_or_its_context(agent):
    put(agent, "application/a", "1")
    index = read(agent, "app?key=a").json["index"]
    poll = agent.send("GET", f"/v1/config/app?key=a&index={index}&wait=20s", unix=True)
    put(agent, "app/b", "2")
    assert_stays(lambda: not poll.answered, 0.2)
    put(agent, "app/a", "1")
    assert poll.reply().json["context"] == "app"
    assert read(agent, "app?origins=true").json["origins"] == {"a": "app", "b": "app"}


def test_with_no_name_the_applications_are_listed(zk, agent):
    assert agent.get("/v1/config", unix=True).json == {"applications": []}
    assert "empty" in agent.cli("config", "list").stderr
    for context in ("orders,prod", "orders+", "orders", "orders,dev", "billing,eu", "application"):
        zk.put(f"/config/{context}/key", b"hunter2")
    rows = [line.split(None, 1) for line in agent.cli("config", "list").stdout.splitlines()]
    assert rows[1:] == [
        ["application", "-"], ["billing", "eu"], ["orders", "dev, prod"], ["orders+", "-"]
    ]
    listed = json.loads(agent.cli("config", "list", "--json").stdout)
    assert listed["applications"][2] == {"name": "orders", "profiles": ["dev", "prod"]}
    assert agent.get("/v1/config", unix=False).status in (401, 403)
    zk.client.set_acls("/config", [make_digest_acl("u", "p", all=True)])
    assert problem(agent.get("/v1/config", unix=True)) == (403, "not_authorised")


class KeptFile:
    """`config watch --out`, with a command that records the file as it finds it."""

    def __init__(self, agent, folder):
        self.agent, self.path, self.log = agent, folder / "conf/app.properties", folder / "runs"
        self.refuse = folder / "refuse"
        self.log.touch()

    def words(self, *options):
        script = f"test ! -e {self.refuse} && cat {self.path} >> {self.log}"
        return ("config", "watch", "app", "--out", self.path, "--interval", "0s", *options,
                "--", "sh", "-c", script)

    def runs(self):
        return self.log.read_text().split()


@pytest.fixture
def kept(agent, tmp_path):
    return KeptFile(agent, tmp_path)


def test_a_file_is_kept_current_and_private(agent, kept):
    put(agent, "app/a", "hunter2")
    watch = agent.spawn_cli(*kept.words())
    wait_for_value(kept.runs, ["a=hunter2"])
    assert stat.S_IMODE(kept.path.stat().st_mode) == 0o600
    kept.path.chmod(0o660)
    agent.restart()
    put(agent, "application/a", "hidden")
    put(agent, "app/a", "2")
    wait_for_value(kept.runs, ["a=hunter2", "a=2"])
    assert stat.S_IMODE(kept.path.stat().st_mode) == 0o660
    wait_for_value(lambda: list(kept.path.parent.iterdir()), [kept.path])
    assert "hunter2" not in watch.stdout + watch.stderr


def test_the_command_runs_only_for_a_change_and_until_it_has_succeeded(agent, kept):
    put(agent, "app/a", "1")
    kept.refuse.touch()
    assert agent.cli(*kept.words("--once")).returncode == 1
    kept.refuse.unlink()
    for _ in range(2):
        assert agent.cli(*kept.words("--once")).returncode == 0
        assert kept.runs() == ["a=1"]


def test_the_file_stands_while_the_tree_is_broken_or_closed(zk, agent, kept):
    put(agent, "app/a", "${b}")
    assert agent.cli(*kept.words("--resolve")).returncode == 1
    assert not kept.path.exists()
    put(agent, "app/a", "${b:1}")
    watch = agent.spawn_cli(*kept.words("--resolve"))
    wait_for_value(kept.runs, ["a=1"])
    put(agent, "app/a", "${b}")
    watch.wait_for_output("changing nothing.*has no value")
    zk.client.create("/config/app/c", acl=[make_digest_acl("u", "p", all=True)])
    watch.wait_for_output("denies reading")
    assert kept.path.read_text() == "a=1\n"
    put(agent, "app/b", "2")
    zk.client.delete("/config/app/c")
    wait_until(lambda: kept.runs() == ["a=1", "a=2", "b=2"])


def test_only_a_plain_file_is_replaced(agent, tmp_path):
    (tmp_path / "link").symlink_to("elsewhere")
    for path in (tmp_path, tmp_path / "link"):
        assert agent.cli("config", "watch", "app", "--once", "--out", path).returncode == 2
    assert agent.cli("config", "watch", "app", "--once", "--out", tmp_path / "new").returncode == 0
    assert (tmp_path / "new").read_text() == ""
