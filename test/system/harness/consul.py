"""A real Consul agent, which talks to nothing but loopback."""

import json
from pathlib import Path

from .ports import free_port
from .process import Process
from .programs import program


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
