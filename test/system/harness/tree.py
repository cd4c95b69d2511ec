"""A test's view of the nodes in ZooKeeper."""

import contextlib
import itertools
import json
import uuid
from typing import Any, Iterable, Iterator

from kazoo.client import KazooClient
from kazoo.exceptions import NoNodeError

from .security import Security
from .spring_format import spring_instance
from .waiting import TIMEOUT
from .watcher import Watcher
from .wire import TESTS_DIGEST

_BATCH_SIZE = 500  # Keeps a transaction of ordinary instances below the server's 1 MB limit.


class Tree:
    """The nodes below a chroot, which is created if need be. All paths are relative to it.

    `connect` is the connect string for the agent, and `client` a kazoo client on the chroot.
    `port` is the first server's. Set `root` if the registry is not at /services.
    """

    def __init__(
        self, ports: Iterable[int], chroot: str = "", security: Security | None = None
    ) -> None:
        self.security = security
        self.ports = list(ports)
        self.port = self.ports[0]
        self.chroot = chroot
        self.root = "/services"
        self.hosts = ",".join(f"127.0.0.1:{port}" for port in self.ports)
        self.connect = self.hosts + chroot
        self._cleanup = contextlib.ExitStack()
        self._instance_ports = itertools.count(1)
        self.client = self.new_client()
        self.client.ensure_path("/")

    def new_client(self, **options: Any) -> KazooClient:
        """Another session, connected. Its `stop()` takes its ephemeral nodes away."""
        retry = {"max_tries": -1, "delay": 0.05, "max_delay": 0.2}
        if self.security and self.security.sasl:
            options["auth_data"] = [("digest", TESTS_DIGEST), *options.get("auth_data", [])]
        client = KazooClient(self.connect, **{"timeout": 30, "connection_retry": retry} | options)
        self._cleanup.callback(client.close)
        self._cleanup.callback(client.stop)
        client.start(TIMEOUT)
        return client

    def put(self, path: str, data: bytes, **options: Any) -> None:
        """Set a node's data, or create it and its parents with kazoo's `create` options."""
        try:
            self.client.set(path, data)
        except NoNodeError:
            self.client.create(path, data, makepath=True, **options)

    def children(self, path: str) -> list[str]:
        """Sorted; empty if the node is missing."""
        try:
            return sorted(self.client.get_children(path))
        except NoNodeError:
            return []

    def path(self, name: str, id: str) -> str:
        return f"{self.root}/{name}/{id}"

    def ids(self, name: str) -> list[str]:
        """The node names of a service, sorted."""
        return self.children(f"{self.root}/{name}")

    def instances(self, name: str) -> dict[str, Any]:
        """The parsed data of a service's nodes, by node name."""
        found = {}
        for id in self.ids(name):
            with contextlib.suppress(NoNodeError):
                found[id] = json.loads(self.client.get(self.path(name, id))[0])
        return found

    def put_instance(
        self, name: str, id: str | None = None, ephemeral: bool = False, **fields: Any
    ) -> str:
        """Write or rewrite an instance, and return its id. `fields` go to `spring_instance`."""
        id = id or str(uuid.uuid4())
        self.put(self.path(name, id), self._instance(name, id, fields), ephemeral=ephemeral)
        return id

    def put_instances(self, name: str, count: int, **fields: Any) -> list[str]:
        """Create many instances quickly, and return their ids, sorted."""
        ids = sorted(str(uuid.uuid4()) for _ in range(count))
        self.create_many((self.path(name, id), self._instance(name, id, fields)) for id in ids)
        return ids

    def create_many(self, nodes: Iterable[tuple[str, bytes]]) -> None:
        """Create (path, data) pairs, and their parents, in large transactions."""
        remaining = iter(nodes)
        while batch := list(itertools.islice(remaining, _BATCH_SIZE)):
            for parent in {path.rpartition("/")[0] for path, _ in batch}:
                self.client.ensure_path(parent)
            transaction = self.client.transaction()
            for path, data in batch:
                transaction.create(path, data)
            errors = {repr(r) for r in transaction.commit() if isinstance(r, Exception)}
            assert not errors, errors

    def delete_instance(self, name: str, id: str) -> None:
        self.client.delete(self.path(name, id))

    def watch(self, path: str = "/") -> Watcher:
        """Start recording every change at or below `path`, on the first server."""
        watcher = Watcher(self.port, self.chroot, path)
        self._cleanup.callback(watcher.close)
        return watcher

    def last_write(self, path: str = "/") -> int:
        """The zxid of the latest create, delete or set below `path`.

        Unlike a watcher, it can be compared across a restart of the server.
        """
        children, stat = self.client.get_children(path, include_data=True)
        below = [self.last_write(f"{path.rstrip('/')}/{child}") for child in children]
        return int(max(stat.mzxid, stat.pzxid, *below))

    @contextlib.contextmanager
    def assert_no_writes(self, path: str = "/") -> Iterator[None]:
        """Fail, naming the changes, if anything is written while the block runs."""
        watcher = self.watch(path)
        yield
        assert not watcher.events, f"ZooKeeper was written to: {watcher.events}"

    def close(self) -> None:
        self._cleanup.close()

    def _instance(self, name: str, id: str, fields: dict[str, Any]) -> bytes:
        # Unless the test names a port, each gets its own, below those that tests listen on.
        fields = {"port": 1024 + next(self._instance_ports) % 8000, **fields}
        return spring_instance(name, id, **fields)
