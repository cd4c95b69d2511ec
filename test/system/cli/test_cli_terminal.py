"""Commands on a terminal, under a shell with job control."""

import pytest

from harness import wait_for_value, wait_until
from harness.agent import BINARY
from harness.terminal import CTRL_C, CTRL_Z, Terminal

RUN = "zkside run --name orders --port 1 --check none"


@pytest.fixture
def terminal(owner, agent):
    env = {**agent.program.environment, "ZKSIDE_AGENT": str(agent.socket)}
    env["PATH"] = f"{BINARY.parent}:{env['PATH']}"
    terminal = owner.own(Terminal(env, agent.folder))
    yield terminal
    assert "Sanitizer" not in terminal.screen and "runtime error" not in terminal.screen


def test_colour_appears_on_a_terminal_unless_it_is_turned_off(terminal):
    def is_coloured(command):
        terminal.type(command + "\n")
        return "\x1b[" in terminal.expect(r"(?s)ZooKeeper.*?\]\$ ")[0]

    assert is_coloured("zkside status")
    assert not is_coloured("NO_COLOR=1 zkside status")
    assert not is_coloured("TERM=dumb zkside status")
    assert not is_coloured("zkside status | cat")


def test_drain_counts_down_and_leaves_a_clean_line(agent, terminal):
    agent.cli("register", "--name", "orders", "--port", 1, "--check", "none")
    terminal.type("zkside drain orders --hold 1m\n")
    first = int(terminal.expect(r"\r\x1b\[K\S*?(\d+)s left")[1])
    assert int(terminal.expect(r"\r\x1b\[K\S*?(\d+)s left")[1]) < first <= 60
    terminal.type(CTRL_C)
    terminal.expect(r"\r\x1b\[K[^\r]*the drain stands")
    assert terminal.expect_prompt() == 130


@pytest.mark.parametrize("has_terminal", [False, True])
def test_ctrl_c_withdraws_a_program_that_is_slow_to_stop(zk, terminal, has_terminal):
    script = "trap 'echo stop$((1+1)); read line; exit 5' INT; echo up$((1+1)); sleep 60 & wait"
    redirection = "" if has_terminal else " >/dev/null"
    terminal.type(f'{RUN} -- sh -c "exec >&2; {script}"{redirection}\n')
    terminal.expect("up2")
    wait_until(lambda: zk.ids("orders"))
    terminal.type(CTRL_C)
    terminal.expect("stop2")
    wait_for_value(lambda: zk.ids("orders"), [])
    terminal.type("\n")
    assert terminal.expect_prompt() == 5


def test_ctrl_c_reaches_a_program_in_a_pipeline_once(zk, terminal):
    counter = (
        "import signal as s; s.pthread_sigmask(s.SIG_BLOCK, {2}); print('up', 1 + 1, flush=True);"
        "s.sigwait({2}); print('again:', s.sigtimedwait({2}, 0.5))"
    )
    terminal.type(f"{RUN} -- python3 -c \"{counter}\" | (trap '' INT; cat)\n")
    terminal.expect("up 2")
    terminal.type(CTRL_C)
    terminal.expect("again: None")


def test_a_program_that_stops_its_whole_group_returns_the_prompt(terminal):
    terminal.type(f"{RUN} -- sh -c 'kill -STOP 0; echo back$((1+1))'\n")
    terminal.expect("Stopped")
    terminal.type("fg\n")
    terminal.expect("back2")
    assert terminal.expect_prompt() == 0


def test_ctrl_c_also_ends_the_script_around_the_wrapper(terminal):
    terminal.type(f"bash -c 'while true; do {RUN} -- sleep 60; done'\n")
    terminal.expect("orders-1: registered")
    terminal.type(CTRL_C)
    assert terminal.expect_prompt() == 130


def test_a_program_reads_the_terminal_and_gives_it_back(terminal):
    reader = "echo up$((1+1)); read a </dev/tty; echo got-$a"
    terminal.type(f"sh -c '{RUN} -- sh -c \"$0\" </dev/null; read b; echo then-$b' '{reader}'\n")
    terminal.expect("up2")
    terminal.type("one\n")
    terminal.expect("got-one")
    terminal.type("two\n")
    terminal.expect("then-two")
    assert terminal.expect_prompt() == 0


@pytest.mark.parametrize("pipe", ["", "| cat >/dev/null"])
@pytest.mark.parametrize("reads", [False, True])
def test_ctrl_z_suspends_and_withdraws_until_fg(zk, terminal, reads, pipe):
    program = "sh -c 'exec tr a-z A-Z >&2'" if reads else "sleep 60"
    terminal.type(f"{RUN} -- {program} {pipe}\n")
    for word in ["one", "two"]:
        terminal.expect("orders-1: registered")
        if reads:
            terminal.type(word + "\n")
            terminal.expect(word.upper())
        terminal.type(CTRL_Z)
        terminal.expect("Stopped")
        terminal.expect_prompt()
        wait_for_value(lambda: zk.ids("orders"), [])
        terminal.type("fg\n")
    terminal.expect("orders-1: registered")
    terminal.type(CTRL_C)
    assert terminal.expect_prompt() == 130


@pytest.mark.parametrize("around", ["{}", "sh -c 'exec {}'", "sh -c '{}; exit'", "{} | cat"])
def test_a_full_screen_program_has_the_terminal_from_its_start(zk, terminal, around):
    terminal.type(around.format(f"{RUN} -- top") + "\n")
    terminal.expect("load average")
    wait_until(lambda: zk.ids("orders"))
    terminal.type("q")
    assert terminal.expect_prompt() == 0


def test_a_background_program_that_reads_waits_for_fg(terminal):
    terminal.type(f"{RUN} -- sh -c 'read a; echo got-$a' &\n")
    terminal.expect("Stopped")
    terminal.type("fg\n")
    terminal.expect("read a")
    terminal.type("one\n")
    terminal.expect("got-one")
    assert terminal.expect_prompt() == 0


def test_a_program_that_stops_itself_for_the_terminal_gets_it(terminal):
    script = "trap 'kill -STOP \\$\\$' TTIN; kill -TTIN 0; read a </dev/tty; echo got-\\$a"
    terminal.type(f'{RUN} -- sh -c "{script}" </dev/null\n')
    terminal.expect("orders-1: registered")
    terminal.type("one\n")
    terminal.expect("got-one")
    assert terminal.expect_prompt() == 0


def test_a_wrapper_in_the_background_shows_no_countdown(terminal):
    terminal.type(f"{RUN} --hold 500ms -- sleep 60 &\n")
    terminal.expect("orders-1: registered")
    terminal.type("kill %1\n")
    assert "s left" not in terminal.expect(r"(?s)holding.*Exit 143")[0]
