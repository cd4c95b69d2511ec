"""Starting zkside's proxy, its peers, and the instances behind them.

Each peer is set to keep its connections to the instances. How it meets a failure is its default.
"""

import json
from pathlib import Path
from typing import Callable, NamedTuple, Sequence

from harness import free_port, wait_until
from harness.agent import Agent

from . import servers
from .estate import Shape
from .lab import Lab
from .servers import Server

SERVICE = "orders"
BODY_SIZES = {"small": 200, "large": 100_000}
GRPC_METHOD = "/bench.Orders/Get.grpc"  # nghttpd takes the media type from the ending.
GRPC_MESSAGE = b"\0" + (100).to_bytes(4, "big") + b"x" * 100

_POOL_SIZE = 1000

Ports = Sequence[int]


class Backend(NamedTuple):
    server: Server
    sick_file: Path  # While it exists, /fragile answers 503.


def http_backend(lab: Lab, measured: bool = False) -> Backend:
    folder, port = lab.path("backend"), free_port()
    folder.mkdir()
    (folder / "large").write_text("x" * BODY_SIZES["large"])
    small = f"return 200 {'x' * BODY_SIZES['small']};"
    site = f"""server {{
        listen 127.0.0.1:{port} backlog=4096; root {folder};
        location /small {{ {small} }}
        location /fragile {{ if (-f {folder}/sick) {{ return 503; }} {small} }}
    }}"""
    return Backend(servers.nginx_with(lab, site, port, measured), folder / "sick")


def http_instances(lab: Lab) -> Ports:
    return [http_backend(lab).server.port for _ in range(3)]


def grpc_backend(lab: Lab) -> Server:
    """It reads each call to its end, and answers with one message and a status of OK."""
    program = lab.require("nghttpd", "nghttpd", "--version")
    folder, port = lab.path("backend"), free_port()
    reply = folder / GRPC_METHOD[1:]
    reply.parent.mkdir(parents=True)
    reply.write_bytes(GRPC_MESSAGE)
    (folder / "types").write_text("application/grpc grpc\n")
    options = ["--no-tls", "--no-content-length", "--address=127.0.0.1", f"--htdocs={folder}"]
    options += [f"--mime-types-file={folder}/types", "--trailer=grpc-status: 0"]
    return servers.listening(lab.spawn([program, *options, port]), port)


def agent(lab: Lab, instances: Ports) -> Agent:
    tree, port = lab.shared(servers.zookeeper, Shape(0, 0)), free_port()
    for number, instance in enumerate(instances):
        tree.put_instance(SERVICE, f"{SERVICE}-{number}", port=instance)
    started = servers.new_agent(lab, tree.connect, proxy={"listen": port}).start()
    wait_until(lambda: len(started.ids(SERVICE)) == len(instances))
    return started


def zkside(lab: Lab, instances: Ports) -> Server:
    started = agent(lab, instances)
    return Server(started.process, started.config["proxy"]["listen"])


def _nginx(lab: Lab, instances: Ports, listen: str, location: str) -> Server:
    port = free_port()
    site = f"""
        upstream {SERVICE} {{
            {" ".join(f"server 127.0.0.1:{instance};" for instance in instances)}
            keepalive {_POOL_SIZE}; keepalive_requests 1000000000;
        }}
        server {{ listen 127.0.0.1:{port} backlog=4096 {listen}; location / {{ {location} }} }}"""
    return servers.nginx_with(lab, site, port)


def nginx(lab: Lab, instances: Ports) -> Server:
    """With buffers that hold a large body, which would otherwise go through a file."""
    location = f"""proxy_pass http://{SERVICE}; proxy_buffers 8 32k;
        proxy_http_version 1.1; proxy_set_header Connection "";"""
    return _nginx(lab, instances, "", location)


def nginx_grpc(lab: Lab, instances: Ports) -> Server:
    return _nginx(lab, instances, "http2", f"grpc_pass grpc://{SERVICE};")


def haproxy(lab: Lab, instances: Ports) -> Server:
    program = lab.require("HAProxy", "haproxy", "-v")
    config, port = lab.path("haproxy"), free_port()
    lines = ["global", "maxconn 12000", "no strict-limits"]
    lines += [f"listen {SERVICE}", "mode http", f"bind 127.0.0.1:{port}", "http-reuse always"]
    lines += [f"server at-{instance} 127.0.0.1:{instance}" for instance in instances]
    config.write_text("\n".join(lines) + "\n")
    return servers.listening(lab.spawn([*lab.pinned, program, "-db", "-f", config]), port)


def traefik(lab: Lab, instances: Ports) -> Server:
    program = lab.require_from_conda("Traefik")
    routes, port = lab.path("traefik").with_suffix(".yaml"), free_port()
    urls = [{"url": f"http://127.0.0.1:{instance}"} for instance in instances]
    http = {
        "routers": {SERVICE: {"rule": "PathPrefix(`/`)", "service": SERVICE}},
        "services": {SERVICE: {"loadBalancer": {"servers": urls}}},
    }
    routes.write_text(json.dumps({"http": http}))
    options = [
        "--global.checkNewVersion=false",
        "--global.sendAnonymousUsage=false",
        f"--entryPoints.web.address=127.0.0.1:{port}",
        f"--providers.file.filename={routes}",
        f"--serversTransport.maxIdleConnsPerHost={_POOL_SIZE}",
    ]
    return servers.answering(lab.spawn([*lab.pinned, program, *options]), port, "/small")


def caddy(lab: Lab, instances: Ports) -> Server:
    program = lab.require_from_conda("Caddy")
    folder, port = lab.path("caddy"), free_port()
    folder.mkdir()
    handler = {
        "handler": "reverse_proxy",
        "upstreams": [{"dial": f"127.0.0.1:{instance}"} for instance in instances],
        "transport": {"protocol": "http", "keep_alive": {"max_idle_conns_per_host": _POOL_SIZE}},
    }
    site = {
        "listen": [f"127.0.0.1:{port}"],
        "automatic_https": {"disable": True},
        "routes": [{"handle": [handler]}],
    }
    config = {"admin": {"disabled": True}, "apps": {"http": {"servers": {SERVICE: site}}}}
    (folder / "caddy.json").write_text(json.dumps(config))
    home = ["env", f"XDG_CONFIG_HOME={folder}", f"XDG_DATA_HOME={folder}"]
    command = [*home, *lab.pinned, program, "run", "--config", folder / "caddy.json"]
    return servers.answering(lab.spawn(command), port, "/small")


Start = Callable[[Lab, Ports], Server]
PEERS: dict[str, Start] = {"nginx": nginx, "HAProxy": haproxy, "Traefik": traefik, "Caddy": caddy}
