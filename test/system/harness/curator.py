"""Curator's service discovery, driven through test/interop/curator/Discovery.java."""

import json
from typing import Any, Mapping

from .process import Process
from .waiting import wait_until


class CuratorError(Exception):
    """What Curator threw."""


class Curator:
    """A Java process with one Curator session. Its payload class has Spring's name and fields.

    Instances come back as Java sees them:
    {"name", "id", "address", "port", "sslPort", "serviceType", "enabled", "uri", "metadata"}.
    """

    def __init__(self, process: Process) -> None:
        self.process = process
        self._calls = 0

    def names(self) -> Any:
        return self._call(call="names")

    def query(self, name: str) -> Any:
        """`queryForInstances`, as Spring calls it: one bad node raises CuratorError."""
        return self._call(call="query", name=name)

    def provide(self, name: str) -> Any:
        """What a `ServiceProvider` offers. The first call for a name starts its cache."""
        return self._call(call="provide", name=name)

    def register(
        self, name: str, port: int, metadata: Mapping[str, str] | None = None, **fields: object
    ) -> Any:
        """Register an instance and return its id. With no metadata its payload is null.

        `fields` may be id, address, sslPort, serviceType and uriSpec.
        """
        return self._call(call="register", name=name, port=port, metadata=metadata, **fields)

    def unregister(self, id: str) -> None:
        self._call(call="unregister", id=id)

    def _call(self, **request: object) -> Any:
        self.process.send(json.dumps(request) + "\n")
        self._calls += 1

        def answered() -> bool:
            assert self.process.running, self.process
            return self.process.stdout.count("\n") >= self._calls

        wait_until(answered, 60, f"Curator answers {request}")
        answer = json.loads(self.process.stdout.split("\n")[self._calls - 1])
        if "error" in answer:
            raise CuratorError(answer["error"])
        return answer["result"]
