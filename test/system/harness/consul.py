"""A client of Consul's API, and a real Consul agent that talks to nothing but loopback."""

import json
from pathlib import Path
from typing import Any

from . import web
from .ports import free_port
from .process import Process
from .programs import program
from .waiting import wait_for_value


def start_consul(folder: Path, node: str = "127.0.0.1") -> tuple[Process, int]:
    """A one-node cluster that has elected itself, and its HTTP port. The caller closes it."""
    port = free_port()
    ports = {"http": port, "server": free_port(), "serf_lan": free_port()}
    settings = {
        "node_name": node,
        "bind_addr": "127.0.0.1",
        "client_addr": "127.0.0.1",
        "ports": {**ports, "serf_wan": -1, "dns": -1, "grpc": -1},
        "disable_update_check": True,
        "disable_coordinates": True,
        "connect": {"enabled": False},
        "limits": {"http_max_conns_per_client": 10000},
        "log_level": "info",
    }
    file = folder / "consul.json"
    file.write_text(json.dumps(settings))
    process = Process([program("consul"), "agent", "-dev", "-config-file", file], folder / "consul")
    process.wait_for_output("Synced node info")
    return process, port


class ConsulApi:
    """Consul's HTTP API on a port, whether Consul or zkside answers there."""

    def __init__(self, port: int, token: str = "") -> None:
        self.port, self.token = port, token
        self.address = f"127.0.0.1:{port}"

    def send(self, path: str) -> web.Call:
        """Start a read, with no token."""
        return web.Call(self.port, "GET", f"/v1/{path}")

    def get(self, path: str) -> web.Reply:
        return self.send(path).reply()

    def read(self, path: str) -> Any:
        return self.get(path).expect().json

    def put(self, path: str, body: object = None) -> web.Reply:
        headers = {"X-Consul-Token": self.token}
        return web.request(self.port, "PUT", f"/v1/{path}", json=body, headers=headers)

    def register(self, **fields: object) -> web.Reply:
        return self.put("agent/service/register", fields)

    def ids(self, name: str, query: str = "passing") -> list[str]:
        entries = self.read(f"health/service/{name}?{query}")
        return sorted(entry["Service"]["ID"] for entry in entries)


def index_of(reply: web.Reply) -> int:
    return int(reply.expect().headers["X-Consul-Index"])


def park(api: Any, path: str) -> tuple[web.Call, int]:
    """A blocking query that `api.agent` has begun to hold, and the index that it waits on."""

    def waiting() -> int:
        return int(api.agent.get("/v1/status").json["api"]["waiting"])

    index, before = index_of(api.get(path)), waiting()
    call = api.send(f"{path}{'&' if '?' in path else '?'}index={index}")
    wait_for_value(waiting, before + 1)
    return call, index


def consul_settings(token_file: Path) -> tuple[ConsulApi, dict[str, Any]]:
    """A client, and the settings that make an agent answer it."""
    api = ConsulApi(free_port(), "token-for-consul-clients")
    token_file.write_text(api.token)
    token_file.chmod(0o600)
    return api, {"consul": {"listen": api.address}, "api": {"token_file": str(token_file)}}
