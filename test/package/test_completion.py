"""Tab is pressed in real shells, which find the completion where the package puts it."""

import contextlib
import os
import re
import shutil

import pytest

from harness.terminal import Terminal

# Each shows "ready" when it has been set up.
SHELLS = {
    "bash": "XDG_DATA_DIRS=$SHARE:/usr/share bash --rcfile "
            "<(echo '. /usr/share/bash-completion/bash_completion; PS1=rea\"dy> \"')",
    "zsh": "ZDOTDIR=$HOME zsh",
    "fish": "XDG_DATA_DIRS=$SHARE fish -C 'function fish_prompt; echo rea\"dy> \"; end'",
}
ZSHRC = "fpath=($SHARE/zsh/vendor-completions $fpath); autoload compinit; compinit -uD; " \
        "bindkey -e; PS1='ready> '"
# What is typed before Tab, and the last word afterwards.
CASES = {
    "und": "undrain",
    "config de": "delete",
    "--agent /absent queue take --wa": "--wait",
    "run --port auto --tim": "--timeout",
    "agent --config /etc/os-r": "/etc/os-release",
    "agent --state-dir set": "settled/",
    "validate setti": "settings.yaml",
    "run --name setti": "setti",
    "run --name orders -- dpkg-dive": "dpkg-divert",
    "run --name orders -- zkside und": "undrain",
    "pick ord": "orders",
    "pick db:m": "db:main",
}
HOSTILE = "x$(touch ran)(touch ran);touch ran"


@pytest.fixture(params=SHELLS)
def press_tab(request, files, tmp_path):
    """Returns the words of a line after Tab. The names for `pick` are made up."""
    program = tmp_path / "bin/zkside"
    program.parent.mkdir()
    program.write_text(
        f'#!/bin/sh\n[ "$2" = pick ] || exec {files}/usr/bin/zkside "$@"\n'
        f"printf '%s\\t\\n' orders db:main '{HOSTILE}'\n"
    )
    program.chmod(0o755)
    (tmp_path / ".zshrc").write_text(ZSHRC)
    (tmp_path / "settings.yaml").touch()
    (tmp_path / "settled").mkdir()
    # Without this, fish starts to make completions from all man pages.
    (tmp_path / ".local/share/fish/generated_completions").mkdir(parents=True)
    assert shutil.which(request.param)
    env = {"PATH": f"{program.parent}:{os.environ['PATH']}", "HOME": str(tmp_path)}
    env |= {"SHARE": f"{files}/usr/share", "LANG": "C.UTF-8"}

    def press(line):
        # Ctrl-A goes to the start of the line, which then prints its words.
        terminal.type(f"zkside {line}\t\x01printf '<%s>' \n")
        printed = terminal.expect(r"<zkside>(<[^>]*>)+[^<]")[0]
        terminal.expect("ready> ")
        return re.findall("<([^>]*)>", printed)

    with contextlib.closing(Terminal(env, tmp_path)) as terminal:
        terminal.type(SHELLS[request.param] + "\n")
        terminal.expect("ready> ")
        yield press


def test_tab_completes_commands_options_files_and_names(press_tab):
    completed = {line: press_tab(line)[-1].rstrip("/") for line in CASES}
    assert completed == {line: word.rstrip("/") for line, word in CASES.items()}


def test_a_name_from_the_registry_stays_text(press_tab, tmp_path):
    assert press_tab("pick x") in (["zkside", "pick", "x"], ["zkside", "pick", HOSTILE])
    assert not (tmp_path / "ran").exists()
