"""The README and the pages under docs/."""

import re

import pytest

from harness import wait_until
from harness.cache import REPOSITORY

PAGES = [REPOSITORY / "README.md", *sorted((REPOSITORY / "docs").glob("*.md"))]


def prose(page):
    return re.sub(r"^```.*?^```", "", page.read_text(), flags=re.M | re.S)


def anchors(page):
    """As GitHub makes them from headings."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def broken_links(page):
    for link in re.findall(r"\]\((?!https?:)([^)]*)\)", prose(page)):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            yield link


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_relative_link_and_anchor_resolves(page):
    assert list(broken_links(page)) == []


def test_a_broken_link_or_anchor_is_found(tmp_path):
    page = tmp_path / "a.md"
    page.write_text("## A pod's `key`\n[x](#a-pods-key) [x](a.md#other) [x](b.md)\n")
    assert list(broken_links(page)) == ["a.md#other", "b.md"]


def test_the_state_files_and_their_versions_are_those_that_an_agent_writes(agent):
    agent.cli("register", "--name", "orders", "--port", 1, "--check", "none", "--wait", "20s")
    agent.cli("drain", "orders", "--hold", 0)
    agent.cli("drain", "--all", "--hold", 0)
    agent.cli("split", "orders", "version=2", 5, "--force")
    wait_until((agent.state_dir / "catalog").exists)
    agent.stop()

    section = (REPOSITORY / "docs/operating.md").read_text().split("## State files")[1]
    described = set()
    for patterns, version in re.findall(r"^\| (`.*?) \| (\d+) \|", section.split("##")[0], re.M):
        for pattern in re.findall("`(.*?)`", patterns):
            (path,) = agent.state_dir.glob(pattern)
            assert path.read_bytes().startswith(f"zkside {path.name} {version} ".encode())
            described.add(path)
    assert {path for path in agent.state_dir.rglob("*") if path.is_file()} <= described


def test_the_architecture_names_every_module_and_only_files_that_exist():
    text = (REPOSITORY / "docs/architecture.md").read_text()
    named = set(re.findall(r"`((?:agent|api|include|docs)/[^`]*)`", text))
    modules = re.findall(r"zkside_module\((\S+)", (REPOSITORY / "CMakeLists.txt").read_text())
    assert [path for path in named if not (REPOSITORY / path).exists()] == []
    assert set(modules) - named == set()
