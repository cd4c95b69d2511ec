"""Starting zkside and each of its peers. Whatever is to be measured is pinned."""

import contextlib
import json
from pathlib import Path
from signal import SIGCONT, SIGSTOP
from typing import Any, Iterator, NamedTuple, Sequence

from harness import free_port, spring_instance, wait_until, web
from harness.agent import Agent
from harness.dns_client import DnsClient
from harness.java import java_command
from harness.ports import is_listening
from harness.process import Process
from harness.resolver import Resolver
from harness.security import Security
from harness.tree import Tree
from harness.zookeeper import ZooKeeper

from .estate import Instance, Shape, generate
from .lab import Lab

SHORT_SESSION = {"session_timeout": "3s"}  # For `paused_until_expired`.

_LOAD_TIMEOUT = 300
_NGINX_LONGEST_STRING = 4000
_UNSCALED_SIZE = 3


class Server(NamedTuple):
    process: Process
    port: int


class Features:
    """The proxy, DNS and Consul's API, which `settings` turn on."""

    def __init__(self) -> None:
        self._dns, self.proxy_port, self.consul_port = DnsClient(), free_port(), free_port()
        self.settings = {
            "dns": self._dns.settings,
            "proxy": {"listen": f"127.0.0.1:{self.proxy_port}"},
            "consul": {"listen": f"127.0.0.1:{self.consul_port}"},
        }

    def use(self) -> None:
        """Asks each once, since a library's pages are not resident until its code has run."""
        assert self._dns.outcome("nobody") == ("NXDOMAIN", 0)
        web.request(self.proxy_port, "GET", "/nobody/").expect(503)
        web.request(self.consul_port, "GET", "/v1/health/service/nobody").expect(200)


def estate(lab: Lab, shape: Shape) -> dict[str, list[Instance]]:
    """The scale changes the number of services, or else the size of the only one."""
    if shape.services > 1:
        shape = shape._replace(services=max(2, lab.sized(shape.services)))
    elif shape.size > _UNSCALED_SIZE:
        shape = shape._replace(size=max(_UNSCALED_SIZE, lab.sized(shape.size)))
    return generate(shape, lab.settings.seed)


def first_service(lab: Lab, shape: Shape) -> str:
    return next(iter(lab.shared(estate, shape)))


def instance_count(lab: Lab, shape: Shape) -> int:
    return sum(map(len, lab.shared(estate, shape).values()))


def zookeeper_server(
    lab: Lab, config: Sequence[str] = (), security: Security | None = None
) -> ZooKeeper:
    lab.note_package("ZooKeeper", "libzookeeper-java")
    # The tests use only Java's quick compiler, whose code lacks the processor's AES instructions.
    flags = ["-XX:TieredStopAtLevel=4"] if security else []
    return lab.own(ZooKeeper(lab.path("zookeeper"), config, flags, security=security)).start()


def fill(lab: Lab, server: ZooKeeper, shape: Shape) -> Tree:
    tree = server.tree()
    tree.client.ensure_path(tree.root)
    tree.create_many(
        (tree.path(each.service, each.id), spring_instance(*each))
        for instances in lab.shared(estate, shape).values()
        for each in instances
    )
    return tree


def zookeeper(lab: Lab, shape: Shape, config: Sequence[str] = ()) -> Tree:
    """A server that holds a registry of this shape."""
    return fill(lab, zookeeper_server(lab, config), shape)


def new_agent(lab: Lab, connect: str, **config: Any) -> Agent:
    """An agent that is not yet started."""
    lab.require(lab.binary_name, lab.binary, "--version")
    config["zookeeper"] = {"connect": connect} | config.get("zookeeper", {})
    resolver = Resolver(lab.path("resolver"))
    # The tests turn off GLib's allocator for the sanitizers' sake; users do not.
    env = {"G_SLICE": None}
    agent = lab.own(Agent(lab.path("agent"), resolver, config, env=env, wrapper=lab.pinned))
    agent.program.binary = lab.binary
    agent.checks_replies = False
    return agent


def zkside(lab: Lab, shape: Shape, **config: Any) -> Agent:
    """An agent that has loaded a registry of this shape."""
    agent = new_agent(lab, lab.shared(zookeeper, shape).connect, **config)
    agent.launch()
    agent.wait_ready(_LOAD_TIMEOUT)
    loaded = sum(each["healthy"] for each in agent.get("/v1/services").json["services"])
    assert loaded == instance_count(lab, shape), f"zkside lists {loaded} instances of {shape}"
    return agent


@contextlib.contextmanager
def paused_until_expired(agent: Agent, server: ZooKeeper) -> Iterator[None]:
    """Ends the sessions of the server's only agent, with nothing between the two to slow them."""

    def is_expired() -> bool:
        # A session that ends takes its watches and nodes along, and only the agent has any.
        counters = server.counters()
        return counters["watch_count"] == counters["ephemerals_count"] == 0

    agent.signal(SIGSTOP)
    wait_until(is_expired, _LOAD_TIMEOUT, interval=0.2)
    yield
    agent.signal(SIGCONT)


def listening(process: Process, port: int) -> Server:
    wait_until(lambda: is_listening(port) or not process.running)
    assert process.running, process
    return Server(process, port)


def answering(process: Process, port: int, path: str) -> Server:
    """For a server that listens before it has read its routes."""
    server = listening(process, port)
    wait_until(lambda: web.request(port, "GET", path).status == 200)
    return server


def nginx_with(lab: Lab, site: str, port: int, measured: bool = True) -> Server:
    """One process with no log. `site` is the rest of its `http` block, and listens on `port`."""
    program = lab.require("nginx", "nginx", "-v")
    folder = lab.path("nginx")
    folder.mkdir()
    kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    (folder / "nginx.conf").write_text(f"""
        daemon off; master_process off; pid nginx.pid;
        events {{ worker_connections 12000; }}
        http {{
            {" ".join(f"{kind}_temp_path {kind};" for kind in kinds)}
            access_log off; keepalive_requests 1000000000; default_type application/json;
            sendfile on; tcp_nopush on; open_file_cache max=10;
            {site}
        }}""")
    command = [program, "-p", folder, "-e", "stderr", "-c", "nginx.conf"]
    return listening(lab.spawn([*(lab.pinned if measured else []), *command]), port)


def nginx(lab: Lab, size: int, socket: Path | None = None) -> Server:
    """Answers / with `size` bytes: from its configuration if they fit, else by sendfile."""
    folder, port, body = lab.path("site"), free_port(), "x" * size
    folder.mkdir()
    (folder / "body").write_text(body)
    answer = f"return 200 {body}" if size <= _NGINX_LONGEST_STRING else "try_files /body =404"
    listen = f"listen 127.0.0.1:{port};" + (f" listen unix:{socket};" if socket else "")
    site = f"server {{ {listen} root {folder}; location / {{ {answer}; }} }}"
    server = nginx_with(lab, site, port)
    assert len(web.request(port, "GET", "/").expect(200).body) == size, server.process
    return server


def _consul_agent(lab: Lab, gossip_port: int, measured: bool, **settings: Any) -> Server:
    program = lab.require_from_conda("Consul")
    folder, port = lab.path("consul"), free_port()
    folder.mkdir()
    ports = {"http": port, "server": free_port(), "serf_lan": gossip_port}
    settings = settings | {
        "node_name": folder.name,
        "data_dir": str(folder / "data"),
        "bind_addr": "127.0.0.1",
        "client_addr": "127.0.0.1",
        "ports": ports | {"serf_wan": -1, "dns": -1, "grpc": -1} | settings.get("ports", {}),
        "disable_update_check": True,
        "limits": {"http_max_conns_per_client": 20000},
        "log_level": "warn",
    }
    (folder / "agent.json").write_text(json.dumps(settings))
    command = [program, "agent", "-config-file", folder / "agent.json"]
    process = lab.spawn([*(lab.pinned if measured else []), *command])

    def knows_its_leader() -> bool:
        assert process.running, process
        with contextlib.suppress(ConnectionError):
            reply = web.request(port, "GET", "/v1/status/leader")
            return reply.status == 200 and bool(reply.json)
        return False

    wait_until(knows_its_leader, 60)
    return Server(process, port)


def consul_server(lab: Lab, shape: Shape) -> int:
    """The gossip port of a server that holds this shape, with one node and check an instance."""
    gossip_port = free_port()
    fast_election = {"raft_multiplier": 1}
    server = _consul_agent(
        lab, gossip_port, False, server=True, bootstrap_expect=1, performance=fast_election
    )
    for instances in lab.shared(estate, shape).values():
        for each in instances:
            service = {"Service": each.service, "Port": each.port, "Meta": each.metadata}
            entry = {
                "Node": f"host-{each.id[:13]}",
                "Address": each.address,
                "Service": service | {"ID": each.id},
                "Check": {"Name": "http", "Status": "passing", "ServiceID": each.id},
            }
            web.request(server.port, "PUT", "/v1/catalog/register", json=entry).expect(200)
    return gossip_port


def consul(lab: Lab, shape: Shape, **settings: Any) -> Server:
    """A client agent, which is what runs on each host, joined to one server."""
    seed = f"127.0.0.1:{lab.shared(consul_server, shape)}"
    return _consul_agent(lab, free_port(), True, retry_join=[seed], retry_interval="1s", **settings)


def wait_for_consul_sync(agent: Server) -> None:
    """Until its first full sync, an agent holds registrations back."""

    def is_synced() -> bool:
        name = web.request(agent.port, "GET", "/v1/agent/self").json["Config"]["NodeName"]
        entry = web.request(agent.port, "GET", f"/v1/catalog/node/{name}").expect(200).json
        return bool(entry and entry["Node"]["TaggedAddresses"])

    wait_until(is_synced, 60)


def curator_command(lab: Lab, tree: Tree) -> list[str]:
    lab.require("Java", "java", "-version")
    lab.note_package("Curator", "libcurator-discovery-java")
    return [*lab.pinned, *java_command("curator", "CacheEverything", tree.connect, tree.root)]


def curator(lab: Lab, shape: Shape) -> Process:
    """A JVM whose Curator caches hold a registry of this shape."""
    process = lab.spawn(curator_command(lab, lab.shared(zookeeper, shape)))
    loaded = int(process.wait_for_output(r"^cached (\d+)\n", _LOAD_TIMEOUT)[1])
    assert loaded == instance_count(lab, shape), f"Curator holds {loaded} instances of {shape}"
    return process
