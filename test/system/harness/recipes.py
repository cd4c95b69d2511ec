"""Curator's recipes, and leases as an agent's callers use them."""

import json
import subprocess
import time
from typing import Any

from .agent import Agent
from .java import java_command
from .web import Reply

# Leases that are valid for a second at most, and sessions that expire soon.
SHORT_SESSION = {"session_timeout": "2s"}


class Recipes:
    """One JVM. Each method is a call of test/interop/recipes/Recipes.java, with its keywords."""

    def __init__(self) -> None:
        self._jvm = subprocess.Popen(
            java_command("recipes", "Recipes"),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            encoding="utf-8",
        )

    def call(self, name: str, **arguments: Any) -> Any:
        assert self._jvm.stdin and self._jvm.stdout
        print(json.dumps({"call": name, **arguments}), file=self._jvm.stdin, flush=True)
        answer = json.loads(self._jvm.stdout.readline())
        assert "error" not in answer, answer["error"]
        return answer["result"]

    def lock(self, path: str, mode: str = "exclusive", wait: float = 0) -> bool:
        return bool(self.call("lock", path=path, mode=mode, wait_ms=int(wait * 1000)))

    def unlock(self, path: str, mode: str = "exclusive") -> None:
        self.call("unlock", path=path, mode=mode)

    def close(self) -> None:
        self._jvm.kill()
        self._jvm.communicate()


class Lease:
    """A grant. `valid_until` is on the clock of `time.monotonic()`."""

    def __init__(self, agent: Agent, reply: Reply, asked_at: float) -> None:
        self.agent = agent
        self.json = reply.expect(200).json
        self.path = f"/v1/leases/{self.json['lease']}"
        self.fence = int(self.json["fence"])
        self.valid_until = asked_at + (self.json["waited_ms"] + self.json["valid_for_ms"]) / 1000

    def renew(self) -> Reply:
        return self.agent.put(self.path)

    def release(self) -> None:
        self.agent.delete(self.path).expect(204)

    def acknowledge(self) -> None:
        self.agent.post(f"{self.path}/ack").expect(204)


class Asking:
    """A request for a lease, sent and not yet answered."""

    def __init__(self, agent: Agent, path: str) -> None:
        self.agent = agent
        self.asked_at = time.monotonic()
        self.call = agent.send("POST", path)

    def granted(self) -> Lease:
        return Lease(self.agent, self.call.reply(), self.asked_at)

    def outcome(self) -> Lease | None:
        """None if it was not granted in time, or for want of ZooKeeper."""
        reply = self.call.reply()
        if reply.status in (204, 503) or (reply.status == 409 and reply.json["code"] == "busy"):
            return None
        return Lease(self.agent, reply, self.asked_at)


def take(agent: Agent, path: str) -> Lease:
    return Asking(agent, path).granted()


def problem(reply: Reply) -> tuple[int, str]:
    """The status and code of a refusal."""
    return reply.status, reply.json.get("code")
