"""zkside watch: what it prints, the files that it keeps and the command that it runs."""

import json
import re
import shutil
import signal

import pytest
from kazoo.security import make_acl

from harness import assert_stays, wait_for_value, wait_until

PLACEHOLDER = ["127.0.0.1:1 down"]


@pytest.fixture
def out(tmp_path):
    return tmp_path / "lists"


@pytest.fixture
def command(tmp_path):
    """Notes the time of each run. It fails while `broken` exists."""

    class Command:
        log, broken = tmp_path / "runs", tmp_path / "broken"
        words = ["--", "sh", "-c", f"date +%s.%N >> {log}; ! test -e {broken} || exit 7"]

        def times(self):
            return [float(line) for line in self.log.read_text().split()]

        def runs(self):
            return len(self.times())

    Command.log.touch()
    return Command()


def keep(out, *names, format="nginx"):
    return ["watch", *names, "--format", format, "--out-dir", out, "--interval", "200ms"]


def servers(path):
    return re.findall(r"^server (.*?);", path.read_text(), re.MULTILINE) if path.exists() else None


def test_it_shows_what_comes_changes_and_goes(zk, make_agent):
    zk.put_instance("orders", "a", port=8001)
    watch = make_agent().spawn_cli("watch", "orders")
    watch.wait_for_output(r"orders: 1 instance\n  \+ 127.0.0.1:8001  a\n")
    zk.put_instance("billing", "x")
    zk.put_instance("orders", "b", address="::1", port=8002)
    watch.wait_for_output(r"orders: 2 instances\n  \+ \[::1\]:8002  b\n")
    zk.put_instance("orders", "a", port=8001, metadata={"version": 2})
    watch.wait_for_output(r"orders: 2 instances\n  ~ 127.0.0.1:8001  a\n")
    zk.delete_instance("orders", "a")
    watch.wait_for_output(r"orders: 1 instance\n  - 127.0.0.1:8001  a\n")
    assert watch.stop(signal.SIGINT) == 0
    assert len(watch.stdout.splitlines()) == 8


def test_json_lines_cover_every_service_and_take_filters(zk, make_agent):
    zk.put_instance("orders", "a", metadata={"track": "a&b=c"})
    zk.put_instance("orders", "b")
    zk.put_instance("billing", "c")
    watch = make_agent().cli("watch", "--once", "--json", "--meta", "track=a&b=c")
    lists = [json.loads(line) for line in watch.stdout.splitlines()]
    found = {each["name"]: [instance["id"] for instance in each["instances"]] for each in lists}
    assert (watch.returncode, found) == (0, {"orders": ["a"], "billing": []})


def test_once_writes_a_file_for_each_service(zk, make_agent, out):
    zk.put_instance("orders", "a", port=8001, metadata={"weight": 3})
    zk.put_instance("orders", "b", address="::1", port=8002, metadata={"weight": "1; evil"})
    zk.put_instance("orders", "c", metadata={"weight": 0})
    zk.put_instance("orders", "d", status="OUT_OF_SERVICE")
    agent = make_agent()
    long_names = ["é" * 100 + ending for ending in "ab"]
    names = ["orders", "team/orders", ".hidden", *long_names]
    assert agent.cli(*keep(out, *names), "--once").returncode == 0

    assert servers(out / "orders.conf") == ["127.0.0.1:8001 weight=3", "[::1]:8002 weight=1"]
    assert servers(out / "team%2Forders.conf") == servers(out / "%2Ehidden.conf") == PLACEHOLDER
    assert len(list(out.iterdir())) == len(names)

    assert agent.cli(*keep(out, "orders", format="json"), "--once").returncode == 0
    listed = agent.get("/v1/services/orders?order=id").json["instances"]
    assert json.loads((out / "orders.json").read_text()) == {"name": "orders", "instances": listed}


def test_the_command_runs_only_for_changes_to_the_files(zk, make_agent, out, command):
    zk.put_instance("orders", "a", port=8001)
    watch = make_agent().spawn_cli(*keep(out, "orders", "billing"), *command.words)
    wait_for_value(command.runs, 1)
    assert servers(out / "billing.conf") == PLACEHOLDER

    zk.put_instance("orders", "a", port=8001, metadata={"version": 2})
    watch.wait_for_output("  ~ ")
    assert_stays(lambda: command.runs() == 1, 0.6)
    with open(out / "orders.conf") as reader:
        zk.delete_instance("orders", "a")
        wait_for_value(command.runs, 2)
        assert servers(out / "orders.conf") == PLACEHOLDER
        assert "8001" in reader.read()  # The file was replaced, not rewritten under its readers.
    assert watch.stop() == 0


def test_a_storm_of_changes_runs_the_command_at_a_bounded_rate(zk, agent, out, command):
    watch = agent.spawn_cli(*keep(out, "orders"), *command.words)
    wait_for_value(command.runs, 1)
    ids = []
    wait_until(lambda: ids.append(zk.put_instance("orders")) or command.runs() > 4, interval=0.01)
    wait_for_value(lambda: len(servers(out / "orders.conf")), len(ids))
    times = command.times()
    assert min(later - earlier for earlier, later in zip(times, times[1:])) >= 0.19
    assert watch.stop() == 0


def test_a_failed_command_is_run_until_it_succeeds(agent, out, command):
    command.broken.touch()
    watch = agent.spawn_cli(*keep(out, "orders"), *command.words)
    wait_until(lambda: command.runs() >= 2)
    watch.wait_for_output("sh failed with status 7")
    command.broken.unlink()
    wait_for_value(lambda: [path.name for path in out.iterdir()], ["orders.conf"])
    runs = command.runs()
    assert_stays(lambda: command.runs() == runs, 0.7)
    assert watch.stop() == 0


def test_a_reload_that_is_owed_outlasts_the_process(agent, out, command):
    arguments = [*keep(out, "orders"), "--once", *command.words]
    command.broken.touch()
    assert agent.cli(*arguments).returncode == 7
    command.broken.unlink()
    assert (agent.cli(*arguments).returncode, command.runs()) == (0, 2)
    assert (agent.cli(*arguments).returncode, command.runs()) == (0, 2)


def test_a_command_that_hangs_is_killed_and_a_missing_one_ends_it(agent):
    hung = agent.cli("watch", "orders", "--once", "--timeout", "100ms", "--", "sleep", "100")
    assert hung.returncode == 128 + signal.SIGKILL and "--timeout" in hung.stderr
    missing = agent.cli("watch", "orders", "--", "no-such-program")
    assert missing.returncode == 127 and "no-such-program" in missing.stderr


def test_a_file_that_cannot_be_written_holds_up_no_other(agent, out):
    (out / "orders.conf").mkdir(parents=True)
    assert agent.cli(*keep(out, "orders"), "--once").returncode == 1
    watch = agent.spawn_cli(*keep(out, "orders", "billing"))
    watch.wait_for_output("orders.conf.*trying again")
    assert servers(out / "billing.conf") == PLACEHOLDER
    (out / "orders.conf").rmdir()
    wait_for_value(lambda: servers(out / "orders.conf"), PLACEHOLDER)
    assert watch.stop() == 0


def test_files_stay_while_the_agent_is_away_or_not_ready(zk, network, make_agent, out, command):
    zk.put_instance("orders", "a", port=8001)
    zk.put_instance("billing", "b", port=8002)
    agent = make_agent(network, start=False)
    assert agent.cli(*keep(out), "--once").returncode == 1
    watch = agent.spawn_cli(*keep(out), *command.words)
    watch.wait_for_output("trying again")
    agent.start()
    wait_for_value(command.runs, 1)

    agent.stop()
    network.cut()
    agent.configure(state_dir=str(agent.folder / "without-snapshot"))
    zk.client.delete("/services/billing", recursive=True)
    agent.start(ready=False)
    assert_stays(lambda: command.runs() == 1 and "8002" in servers(out / "billing.conf")[0], 1)
    network.heal()
    wait_for_value(command.runs, 2)
    assert servers(out / "billing.conf") == PLACEHOLDER
    assert servers(out / "orders.conf") == ["127.0.0.1:8001 weight=1"]
    assert watch.stop() == 0


def test_a_service_that_may_no_longer_be_read_keeps_its_file(zk, make_agent, out):
    zk.put_instance("orders", port=8001)
    agent = make_agent()
    watch = agent.spawn_cli(*keep(out))
    wait_for_value(lambda: servers(out / "orders.conf"), ["127.0.0.1:8001 weight=1"])
    agent.stop()
    shutil.rmtree(agent.state_dir)
    zk.client.set_acls("/services/orders", [make_acl("world", "anyone", admin=True)])
    zk.put_instance("billing")
    agent.start()
    wait_until(lambda: servers(out / "billing.conf"))
    assert_stays(lambda: servers(out / "orders.conf") == ["127.0.0.1:8001 weight=1"], 0.3)
    assert "not authorised to read /services/orders" in watch.stderr


def test_a_host_name_joins_the_file_once_it_resolves(zk, make_agent, resolver, out):
    zk.put_instance("orders", "a", address="one.test", port=8001)
    zk.put_instance("orders", "b", address="two.test", port=8002)
    resolver.set("one.test", "::1", "127.0.0.9", "127.0.0.3")
    watch = make_agent().spawn_cli(*keep(out, "orders"))
    assert wait_until(lambda: servers(out / "orders.conf")) == ["127.0.0.3:8001 weight=1"]
    watch.wait_for_output('leaving out 1 of 2 instances.*"two.test"')
    resolver.set("two.test", "127.0.0.4")
    wait_until(lambda: "127.0.0.4:8002 weight=1" in servers(out / "orders.conf"))
    assert watch.stop() == 0


def test_a_start_while_the_resolver_is_down_keeps_the_old_file(zk, make_agent, resolver, out):
    zk.put_instance("orders", address="one.test", port=8001)
    resolver.set("one.test", "127.0.0.3")
    agent = make_agent()
    agent.cli(*keep(out, "orders"), "--once")
    resolver.fail("one.test")
    assert "one.test" in agent.cli(*keep(out, "orders"), "--once").stderr
    assert servers(out / "orders.conf") == ["127.0.0.3:8001 weight=1"]


def test_wrong_calls_say_what_would_do(agent, out):
    for arguments, hint in [
        (["--format", "nginx"], "--out-dir"),
        (["--format", "xml", "--out-dir", out], "nginx or json"),
        (["--meta", "version"], "KEY=VALUE"),
        (["a//b", "--", "true"], "name"),
    ]:
        watch = agent.cli("watch", *arguments)
        assert watch.returncode == 2 and hint in watch.stderr, watch
