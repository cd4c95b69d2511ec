"""What an agent says is wrong with ZooKeeper."""

from .agent import Agent
from .catalog import status
from .waiting import wait_until


def everyone_says(agent: Agent, words: str) -> bool:
    """Whether status, explain and doctor all have these words, and doctor fails."""
    commands = [agent.cli(*each) for each in (["status"], ["explain", "orders"], ["doctor"])]
    said = [" ".join((command.stdout + command.stderr).split()) for command in commands]
    return all(words in text for text in said) and commands[-1].returncode != 0


def named_problem(agent: Agent) -> str:
    """The first cause that an agent gives for not being connected, once everyone says it."""

    def problem() -> str | None:
        text: str | None = status(agent)["zookeeper"]["problem"]
        return None if text == "still connecting" else text

    text: str = wait_until(problem)
    wait_until(lambda: everyone_says(agent, text), what=f"everyone says: {text}")
    return text
