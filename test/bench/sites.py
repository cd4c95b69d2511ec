"""A host with many of everything: services, instances, local services, items and properties."""

import http.server
import ipaddress
import itertools
import random
import socket
import threading
from typing import Any, NamedTuple

from harness import free_port, spring_instance, wait_for_value, wait_until

from . import servers
from .estate import Instance, Shape, generate
from .lab import Lab

TOKEN = "token-for-the-benchmark"
TIMEOUT = 120


class Sizes(NamedTuple):
    services: int = 5000
    instances_of_one: int = 10000
    local_services: int = 1000
    queue_items: int = 10000
    properties: int = 5000


def large_sizes(lab: Lab) -> Sizes:
    return Sizes(*map(lab.sized, Sizes()))


class _Answer(http.server.BaseHTTPRequestHandler):
    """It keeps no connection, so a proxied call costs the same among few instances as many."""

    def log_message(self, format: str, *arguments: Any) -> None:
        """The proxy tries HTTP/2 on an instance first, which would be logged as an error."""

    def do_GET(self) -> None:
        self.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\nConnection: close\r\n\r\nok")


class _Backend(http.server.HTTPServer):
    """Every instance at once: it answers on one port of each loopback address, and no other."""

    def __init__(self) -> None:
        self.port = free_port()
        super().__init__(("0.0.0.0", self.port), _Answer)
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def server_bind(self) -> None:
        self.socket.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, b"lo")
        self.socket.bind(self.server_address)

    def close(self) -> None:
        self.shutdown()
        self.server_close()


class Site:
    """An agent with every listener on, and its ZooKeeper.

    `big` is the instances of the largest service, and `others` the only instance of each other.
    """

    def __init__(self, lab: Lab, sizes: Sizes, **config: Any) -> None:
        self.server = servers.zookeeper_server(lab)
        self.tree = tree = self.server.tree()
        self.big, self.others = _instances(lab, sizes)
        everyone = self.big + self.others
        tree.create_many((tree.path(e.service, e.id), spring_instance(*e)) for e in everyone)
        # Its length depends on the seed alone, so that a small site has the same as a large one.
        self.payload = "v" * random.Random(lab.settings.seed).randint(5, 200)
        data = self.payload.encode()
        tree.create_many((f"/config/shop/key{n}", data) for n in range(sizes.properties))
        # Creating them moves the parent's counter past their numbers.
        tree.create_many((f"/queues/mail/qn-{n:010}", data) for n in range(sizes.queue_items))

        token_file = lab.path("token")
        token_file.write_text(TOKEN)
        token_file.chmod(0o600)
        self.ports = {name: free_port() for name in ("consul", "dns", "monitor", "proxy")}
        listeners: dict[str, Any] = {name: {"listen": port} for name, port in self.ports.items()}
        self.ports["forward"] = free_port()
        listeners["proxy"]["forward"] = [
            {"listen": self.ports["forward"], "service": self.big[0].service}
        ]
        names = [f"local-{n}" for n in range(sizes.local_services)]
        # The service that is drained has an instance elsewhere, for `--min-healthy` to count.
        tree.put_instance(names[0], "elsewhere", port=self.big[0].port)
        self.agent = servers.new_agent(
            lab,
            tree.connect,
            api={"token_file": str(token_file)},
            services=[{"key": name, "name": name, "port": 7000, "checks": []} for name in names],
            **listeners,
            **config,
        )
        self.ports["api"] = self.agent.port
        self._versions = itertools.count()
        self.agent.launch()
        self.agent.wait_ready(TIMEOUT)
        self._local_services = len(names)
        self.count = len(everyone) + 1
        self.wait_until_it_lists(self.count)

    def status(self) -> Any:
        return self.agent.get("/v1/status", unix=True, timeout=TIMEOUT).expect(200).json

    def change(self, instance: Instance) -> None:
        """Rewrites it in ZooKeeper, and waits until the agent shows that."""
        version = f"9.0.{next(self._versions)}"
        changed = instance._replace(metadata=instance.metadata | {"version": version})
        self.tree.put(self.tree.path(instance.service, instance.id), spring_instance(*changed))
        path = f"/v1/pick/{instance.service}?meta.version={version}"
        wait_until(lambda: self.agent.get(path, unix=True).status == 200, TIMEOUT)

    def wait_until_it_lists(self, instances: int, retained: int = 0) -> None:
        """So many from other hosts, of which some are retained, and all of its own."""

        def counts() -> tuple[int, int, int]:
            status = self.status()
            catalog = status["catalog"]
            return catalog["instances"], catalog["held"], status["local"]["registered"]

        local = self._local_services
        wait_for_value(counts, (instances + local, retained, local), TIMEOUT)


def _instances(lab: Lab, sizes: Sizes) -> tuple[list[Instance], list[Instance]]:
    """The big service's have distinct endpoints, or the doctor would find duplicates."""
    port, first = lab.own(_Backend()).port, ipaddress.IPv4Address("127.1.0.1")
    (big,) = generate(Shape(1, sizes.instances_of_one), lab.settings.seed).values()
    others = generate(Shape(sizes.services, 1), lab.settings.seed).values()
    return (
        [each._replace(address=str(first + n), port=port) for n, each in enumerate(big)],
        [each._replace(service=f"other-{each.service}", port=port) for (each,) in others],
    )
