"""What the shells' completion scripts are told. test/package tries the scripts themselves."""

import re

from harness import wait_until


def offered(agent, *words, **options):
    result = agent.cli("--complete", *words, **options)
    assert result.stderr == ""
    return [line.split("\t")[0] for line in result.stdout.splitlines()]


def test_every_command_and_option_of_the_help_is_offered(agent):
    waiting = [[]]
    while waiting:
        words = waiting.pop()
        help = agent.cli(*words, "--help").stdout
        assert offered(agent, *words, "-") == re.findall(r"^  (--[\w-]+)", help, re.M)
        section = help.partition("\nCommands:\n")[2].partition("\n\n")[0]
        if commands := re.findall(r"^  (\w+)", section, re.M):
            assert offered(agent, *words, "") == commands
            waiting += [[*words, name] for name in commands]


def test_names_and_keys_come_from_the_agent_that_the_line_names(zk, make_agent):
    agent = make_agent(services=[{"name": "billing", "port": 1, "checks": []}])
    zk.put_instance("orders", port=2)
    wait_until(lambda: agent.ids("orders") and agent.ids("billing"))
    assert offered(agent, "pick", "--zone", "a", "") == ["billing", "orders"]
    assert offered(agent, "pick", "orders", "") == offered(agent, "pick", "--zone", "") == []
    assert offered(agent, "watch", "orders", "") == ["billing", "orders"]
    assert offered(agent, "drain", "--all", "") == ["billing-1"]

    elsewhere = {"ZKSIDE_AGENT": "./absent"}
    assert offered(agent, "drain", "", env=elsewhere) == offered(agent, "nonsense", "") == []
    assert offered(agent, "--agent", agent.socket, "drain", "", env=elsewhere) == ["billing-1"]
