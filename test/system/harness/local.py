"""Shorthands for an agent's own services."""

import ctypes
import json
from pathlib import Path
from typing import Any

from .agent import Agent
from .tree import Tree
from .waiting import wait_for_value


def unchecked(name: str = "orders", port: int = 8080, **fields: Any) -> dict[str, Any]:
    """A service with no checks, so nothing need listen. Its key is `<name>-<port>`."""
    return {"name": name, "port": port, "checks": [], **fields}


def checked(port: int, interval: str = "100ms", **check: Any) -> dict[str, Any]:
    """The service `orders`, with the key `orders` and a quick HTTP check."""
    checks = [{"http": "/health", "interval": interval, "timeout": "5s", **check}]
    return {"name": "orders", "key": "orders", "port": port, "checks": checks}


def entry(agent: Agent, key: str = "orders-8080") -> Any:
    return agent.get(f"/v1/local/{key}").expect(200).json


def states(agent: Agent) -> dict[str, str]:
    return {each["key"]: each["state"] for each in agent.get("/v1/local").json["services"]}


def reach(agent: Agent, state: str, key: str = "orders-8080") -> Any:
    """Wait until the service is in this state, and return the entry that showed it."""
    seen: dict[str, Any] = {}

    def read_state() -> Any:
        nonlocal seen
        seen = agent.get(f"/v1/local/{key}").json
        return seen.get("state")

    wait_for_value(read_state, state)
    return seen


def registered_path(agent: Agent, tree: Tree, key: str = "orders-8080") -> str:
    """Wait until the service is registered, and return the path of its node."""
    service = reach(agent, "registered", key)
    return tree.path(service["name"], service["id"])


def owner_of(tree: Tree, path: str) -> int | None:
    """The session that has a node; None if it is missing."""
    stat = tree.client.exists(path)
    return int(stat.ephemeralOwner) if stat else None


def edit_state_file(path: Path, **changes: Any) -> None:
    """Change members of a state file's JSON, keeping its checksum right."""
    header, _, payload = path.read_bytes().partition(b"\n")
    payload = json.dumps(json.loads(payload) | changes).encode()
    xxh3 = ctypes.CDLL("libxxhash.so.0").XXH3_64bits
    xxh3.restype, xxh3.argtypes = ctypes.c_uint64, [ctypes.c_char_p, ctypes.c_size_t]
    checksum = b"%016x" % xxh3(payload, len(payload))
    path.write_bytes(header.rpartition(b" ")[0] + b" " + checksum + b"\n" + payload)
