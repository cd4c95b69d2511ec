"""What an agent says is wrong with ZooKeeper."""

from .agent import Agent
from .catalog import status
from .waiting import wait_until


def everyone_says(agent: Agent, words: str) -> bool:
    """Whether status, explain and doctor all have these words, and doctor fails."""
    commands = [agent.cli(*each) for each in (["status"], ["explain", "orders"], ["doctor"])]
    said = [" ".join((command.stdout + command.stderr).split()) for command in commands]
    return all(" ".join(words.split()) in text for text in said) and commands[-1].returncode != 0


def wait_for_cause(agent: Agent, words: str = "") -> str:
    """Why an agent is not connected, once that has these words and everyone says it."""
    seen = [""]

    def is_named() -> bool:
        seen[0] = status(agent)["zookeeper"]["problem"] or ""
        has_words = words in seen[0] and seen[0] not in ("", "still connecting")
        return has_words and everyone_says(agent, seen[0])

    try:
        wait_until(is_named, what=f"everyone says {words!r}")
    except AssertionError as error:
        raise AssertionError(f"{error}; last seen: {seen[0]}") from None
    return seen[0]
