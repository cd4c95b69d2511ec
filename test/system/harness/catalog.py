"""Reading an agent's catalog, and bringing about the events that it must survive."""

import contextlib
from typing import Any, Iterator

from .agent import Agent
from .network import Network
from .waiting import TIMEOUT, wait_for_value, wait_until


def status(agent: Agent) -> Any:
    return agent.get("/v1/status").expect(200).json


def counts(agent: Agent) -> dict[str, int | None]:
    """The number of instances of each listed service."""
    services = agent.get("/v1/services").expect(200).json["services"]
    return {service["name"]: service["instances"] for service in services}


def is_stale(agent: Agent, name: str) -> bool:
    return bool(agent.get(f"/v1/services/{name}").expect(200).json["stale"])


def wait_in_sync(agent: Agent, timeout: float = TIMEOUT) -> None:
    def in_sync() -> bool:
        facts = status(agent)
        return bool(facts["ready"] and not facts["stale"])

    wait_until(in_sync, timeout, "the catalog is in sync")


def wait_stale(agent: Agent) -> None:
    wait_until(lambda: status(agent)["stale"], what="the catalog is stale")


def wait_disconnected(agent: Agent) -> None:
    """Each of its connections notices a cut in its own time; `wait_stale` tells only of one."""

    def connected() -> list[str]:
        prefix = "zkside_zookeeper_connected{"
        return [name for name, up in agent.metrics().items() if name.startswith(prefix) and up]

    wait_for_value(connected, [])


@contextlib.contextmanager
def unseen(agent: Agent, network: Network, expire: bool = False) -> Iterator[None]:
    """Cut the agent off while the block runs, then wait until it has caught up."""
    network.cut()
    wait_stale(agent)
    if expire:
        network.expire()
    yield
    network.heal()
    wait_in_sync(agent)
