"""Describing checks, and seeing what an agent makes of them."""

from concurrent.futures import ThreadPoolExecutor
from typing import Any

from .agent import Agent
from .ports import free_port
from .tls import Certificate
from .waiting import wait_until


def checked(name: str, port: int, *checks: dict[str, Any], **fields: Any) -> dict[str, Any]:
    """A service whose key is its name, and whose probes run ten times a second by default."""
    quick = [check if "ttl" in check else {"interval": "100ms", **check} for check in checks]
    return {"name": name, "key": name, "port": port, "checks": quick, **fields}


def local(agent: Agent, key: str) -> Any:
    """One local service, as a trusted caller sees it."""
    return agent.get(f"/v1/local/{key}", unix=True).expect().json


def wait_for_state(agent: Agent, key: str, state: str) -> Any:
    """The service, once it is in this state."""
    seen = {}

    def arrived() -> bool:
        seen.update(local(agent, key))
        return bool(seen["state"] == state)

    try:
        wait_until(arrived, what=f"{key} is {state}")
    except AssertionError as error:
        raise AssertionError(f"{error}; last seen: {seen}") from None
    return seen


def probed(agent: Agent, key: str, times: int = 1) -> Any:
    """The service's first check, once it has had this many results."""

    def check() -> Any:
        first = local(agent, key)["checks"][0]
        return first if first["passes"] + first["failures"] >= times else None

    return wait_until(check, what=f"{key} has been probed {times} times")


class GrpcServer:
    """A real gRPC server. `statuses` maps service names to the health protocol's numbers.

    With `statuses` None it does not offer that protocol. With `client`, it serves only
    callers that show that certificate.
    """

    SERVING, NOT_SERVING = 1, 2

    def __init__(
        self,
        statuses: dict[str, int] | None,
        certificate: Certificate | None = None,
        client: Certificate | None = None,
    ) -> None:
        # Imported here because it is slow to load, and few tests need it.
        import grpc

        def check(request: bytes, context: Any) -> bytes:
            assert statuses is not None
            name = request[2:].decode()  # Field 1, after its tag and a one-byte length.
            if name not in statuses:
                context.abort(grpc.StatusCode.NOT_FOUND, f"no such service: {name}")
            return bytes([0x08, statuses[name]])

        methods = {} if statuses is None else {"Check": grpc.unary_unary_rpc_method_handler(check)}
        handler = grpc.method_handlers_generic_handler("grpc.health.v1.Health", methods)
        self.port = free_port()
        self._server = grpc.server(ThreadPoolExecutor(2), [handler])
        address = f"127.0.0.1:{self.port}"
        if certificate:
            pair = certificate.key_file.read_bytes(), certificate.file.read_bytes()
            trusted = client.file.read_bytes() if client else None
            credentials = grpc.ssl_server_credentials([pair], trusted, bool(client))
            self._server.add_secure_port(address, credentials)
        else:
            self._server.add_insecure_port(address)
        self._server.start()

    def close(self) -> None:
        self._server.stop(0).wait()
