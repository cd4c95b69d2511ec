"""The commands of docs/tutorial.md, typed into one shell, print what the page shows."""

import os
import re
import shutil

import pytest

from harness import free_port
from harness.agent import BINARY
from harness.cache import REPOSITORY
from harness.java import JAVA
from harness.ports import is_listening
from harness.spring import QUICK_MAVEN

pytestmark = [pytest.mark.spring, pytest.mark.timeout(600)]


def test_the_tutorial_works_as_written(owner, spawn):
    shown_ports = ["7180", "7181", "7190", "7191", "7192"]
    ports = dict(zip(shown_ports, sorted(free_port() for _ in shown_ports)))
    page = (REPOSITORY / "docs/tutorial.md").read_text()
    page = re.sub("|".join(ports), lambda match: str(ports[match[0]]), page)
    typed = "".join(re.findall(r"^```console\n(.*?)^```$", page, re.MULTILINE | re.DOTALL))
    steps = re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", typed, re.MULTILINE)
    assert len(steps) > 15

    clone = owner.path("clone")
    shutil.copytree(REPOSITORY / "examples/demo", clone / "examples/demo")
    (clone / "build").mkdir()
    (clone / "build/zkside").symlink_to(BINARY.resolve())
    environment = {
        **os.environ,
        **QUICK_MAVEN,
        "PATH": f"{clone}/build:{os.environ['PATH']}",
        "JDK_JAVA_OPTIONS": " ".join(JAVA[1:]),
        "no_proxy": "127.0.0.1",
        "SERVER_PORT": str(ports["7190"]),
        "ZKSIDE_API_LISTEN": f"127.0.0.1:{ports['7181']}",
        "ZKSIDE_API_SOCKET": f"{clone}/api.sock",
        "ZKSIDE_AGENT": f"{clone}/api.sock",
    }
    # A shell with no terminal starts its background jobs with SIGINT ignored, unless it has -m.
    shell = spawn(["bash", "-m"], env=environment, cwd=clone)
    shell.send("trap 'kill -INT $(jobs -p) 2>/dev/null; wait' EXIT\n")
    try:
        for number, (command, shown) in enumerate(steps):
            shell.send(f"echo '<{number}>'; {command}\necho \"</{number}> $?\"\n")
            done = shell.wait_for_output(rf"(?s)<{number}>\n(.*)</{number}> (\d+)", timeout=300)
            pattern = ".*".join(map(re.escape, shown.strip().split("…")))
            assert re.fullmatch(pattern, done[1].strip(), re.DOTALL), (command, done[1])
            # `explain` finds a fault, and `wait` reports a program that a signal ended.
            fails = command.startswith(("zkside explain", "kill $shop"))
            assert (done[2] != "0") == fails, (command, done[0])
    finally:
        shell.close_input()
        shell.wait()
    assert not any(map(is_listening, ports.values()))
