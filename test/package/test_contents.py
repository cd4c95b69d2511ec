"""The package and the units as files. Nothing here needs root."""

import re
import subprocess

from harness.cache import REPOSITORY
from machine import run


def test_lintian_finds_no_error(deb):
    run("lintian", "--fail-on", "error", deb)


def test_dependencies_are_computed_and_include_no_java(deb):
    depends = run("dpkg-deb", "--field", deb, "Depends")
    assert "libzookeeper-mt2" in depends and "libmicrohttpd12 (>= " in depends
    assert not re.search("java|jre|python", depends)


def test_the_settings_are_a_conffile(files):
    assert (files / "DEBIAN/conffiles").read_text() == "/etc/zkside/zkside.yaml\n"


def test_the_program_is_hardened(files):
    program = files / "usr/bin/zkside"
    elf = run("readelf", "--wide", "--segments", "--dynamic", "--dyn-syms", program)
    assert re.search(r"\(FLAGS_1\) +Flags: NOW PIE", elf)
    assert "GNU_RELRO" in elf
    assert re.search(r"GNU_STACK .* RW  ", elf)
    assert "__stack_chk_fail" in elf
    assert "printf_chk" in elf
    assert not re.search("RPATH|RUNPATH|TEXTREL", elf)


def test_no_file_names_the_checkout(files):
    paths = [path for path in files.rglob("*") if path.is_file()]
    assert [path for path in paths if bytes(REPOSITORY / "build") in path.read_bytes()] == []


def page(files, name):
    (path,) = files.glob(f"usr/share/man/man?/{name}.?.gz")
    result = subprocess.run(["man", "--warnings", "-l", path], capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, ""), name
    return result.stdout


def test_each_command_has_a_man_page_with_its_options(files):
    waiting, seen = [[]], 0
    while waiting:
        words = waiting.pop()
        help = run(files / "usr/bin/zkside", *words, "--help")
        text = page(files, "-".join(["zkside", *words]))
        assert all(option in text for option in re.findall(r"--[a-z-]+", help)), words
        commands = help.partition("\nCommands:\n")[2].partition("\n\n")[0]
        waiting += [[*words, name] for name in re.findall(r"^  (\w+)", commands, re.M)]
        seen += 1
    assert seen == len(list(files.glob("usr/share/man/man1/*"))) > 20


def test_the_configuration_page_has_every_key_and_no_markdown(files):
    text = page(files, "zkside.yaml")
    keys = re.findall(r"^\| `([\w.]+)`", (REPOSITORY / "docs/configuration.md").read_text(), re.M)
    assert len(keys) > 30 and all(key in text for key in keys)
    assert not re.search(r"`|\]\(|\|--", text)


def test_systemd_understands_every_line_of_the_units(files, tmp_path):
    units = [*files.glob("lib/systemd/system/*"), *files.glob("usr/share/doc/**/*.service")]
    assert len(units) == 4
    for unit in units:
        text = re.sub("/usr/bin/zkside|/opt/orders/server", "/bin/true", unit.read_text())
        (tmp_path / unit.name).write_text(text)
    command = ["systemd-analyze", "verify", "--man=no", "--recursive-errors=no"]
    result = subprocess.run([*command, *tmp_path.iterdir()], capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "")


def test_the_sandbox_scores_2_or_lower(files):
    unit = files / "lib/systemd/system/zkside.service"
    run("systemd-analyze", "security", "--offline=true", "--threshold=20", unit)


def test_the_yaml_examples_pass_yamllint():
    rules = "{extends: relaxed, rules: {line-length: {max: 100}}}"
    folders = [REPOSITORY / "examples" / name for name in ("docker", "kubernetes", "systemd")]
    run("yamllint", "--strict", "--config-data", rules, *folders)
