"""Real ZooKeeper servers, on loopback: Debian's, or a release that Maven fetches."""

import functools
import shutil
import signal
import socket
import subprocess
import tempfile
from pathlib import Path
from typing import Sequence

from .cache import REPOSITORY, built_once
from .java import JARS, JAVA, java_release_file
from .pipe import Pipe
from .ports import free_port, is_listening
from .process import Process
from .security import Security
from .tls import TlsPeer
from .tree import Tree
from .waiting import wait_until

RELEASES = {"3.4": "3.4.14", "3.9": "3.9.6"}
_START_TIMEOUT = 60
_SETTINGS = [
    "clientPortAddress=127.0.0.1",
    "admin.enableServer=false",
    "tickTime=200",
    "minSessionTimeout=400",
    "maxSessionTimeout=600000",
    "maxClientCnxns=0",
    "forceSync=no",
    "preAllocSize=1024",
    "4lw.commands.whitelist=*",
]
_JVM_FLAGS = [
    "-Xms16m",
    "-Xmx1g",
    "-Dzookeeper.jmx.log4j.disable=true",
    "-Dznode.container.checkIntervalMs=500",
]
# Debian's zookeeper.jar names only some of the jars that a secure port needs.
_NETTY = [
    JARS / f"netty-{part}.jar" for part in ("codec", "resolver", "transport-native-unix-common")
]


@functools.cache
def _class_archive() -> Path:
    """A class-data archive, which halves the cost of starting a server."""

    def build(folder: Path) -> None:
        security = Security(folder / "security", "DIGEST-MD5", client_certificates=True)
        server = ZooKeeper(folder / "trial", security=security)
        server.launch(f"-XX:ArchiveClassesAtExit={folder}/zookeeper.jsa")
        server.wait_until_serving()
        server.tree().put_instance("trial", ephemeral=True)
        server.close_trees()
        server.process.stop(timeout=120)
        server.close()

    inputs = [java_release_file(), JARS / "zookeeper.jar"]
    return built_once("zookeeper-classes", inputs, build) / "zookeeper.jsa"


@functools.cache
def _release_jars(version: str) -> Path:
    pom = REPOSITORY / "test/interop/server/pom.xml"

    def build(folder: Path) -> None:
        options = [f"-Dzookeeper.version={RELEASES[version]}", f"-DoutputDirectory={folder}"]
        command = ["mvn", "-B", "-q", "dependency:copy-dependencies", *options]
        subprocess.run(command, cwd=pom.parent, check=True)

    return built_once(f"zookeeper-{RELEASES[version]}", [pom], build)


class _TreeSource:
    def __init__(self, ports: Sequence[int], security: Security | None) -> None:
        self.ports = ports
        self.security = security
        self.connect = ",".join(f"127.0.0.1:{port}" for port in ports)
        self._trees: list[Tree] = []

    def tree(self, chroot: str = "") -> Tree:
        """A new client with its helpers. After a wipe or a restore, take a new one."""
        self._trees.append(Tree(self.ports, chroot, self.security))
        return self._trees[-1]

    def close_trees(self) -> None:
        while self._trees:
            self._trees.pop().close()


class ZooKeeper(_TreeSource):
    """One server, not yet started. It keeps its port and data across restarts.

    `config` is extra lines for zoo.cfg, which win over the usual ones. Sessions may be as short
    as 400 ms, and empty containers are reaped twice a second.
    `version` is a key of RELEASES, in place of Debian's server; mark such a test `spring`.
    With `security`, `secure_port` takes only TLS, and `port` takes both TLS and clear text.
    """

    process: Process

    def __init__(
        self,
        folder: Path,
        config: Sequence[str] = (),
        jvm_flags: Sequence[str] = (),
        version: str | None = None,
        security: Security | None = None,
    ) -> None:
        self.port = free_port()
        super().__init__([self.port], security)
        self.folder = folder
        self.config = list(config)
        self.jvm_flags = list(jvm_flags)
        if security:
            self.secure_port = free_port()
            self.config[:0] = [f"secureClientPort={self.secure_port}", *security.server_config]
            self.jvm_flags[:0] = security.jvm_flags
        self.version = version
        self.data = folder / "data"
        self.data.mkdir(parents=True)

    @property
    def running(self) -> bool:
        return hasattr(self, "process") and self.process.running

    def launch(self, archive_flag: str | None = None) -> None:
        """Start it without waiting."""
        assert not self.running
        lines = [f"dataDir={self.data}", f"clientPort={self.port}", *_SETTINGS, *self.config]
        (self.folder / "zoo.cfg").write_text("\n".join(lines) + "\n")
        in_ensemble = (self.data / "myid").exists()
        main = "quorum.QuorumPeerMain" if in_ensemble else "ZooKeeperServerMain"
        classes: list[object]
        if self.version:
            classes = ["-cp", _release_jars(self.version) / "*"]
        else:
            archive_flag = archive_flag or f"-XX:SharedArchiveFile={_class_archive()}"
            classes = [archive_flag, "-cp", ":".join(map(str, [JARS / "zookeeper.jar", *_NETTY]))]
        command = [
            *JAVA,
            *_JVM_FLAGS,
            *self.jvm_flags,
            *classes,
            f"org.apache.zookeeper.server.{main}",
            self.folder / "zoo.cfg",
        ]
        self.process = Process(command, self.folder / "server")

    def wait_until_serving(self) -> None:
        wait_until(lambda: not self.running or self.mode(), _START_TIMEOUT, "ZooKeeper serves")
        assert self.running, self.process
        if self.security:
            self._warm_up(self.security)

    def start(self) -> "ZooKeeper":
        self.launch()
        self.wait_until_serving()
        return self

    def stop(self) -> None:
        self.process.stop()
        self.process.close()

    def kill(self) -> None:
        self.process.close()

    def pause(self) -> None:
        self.process.signal(signal.SIGSTOP)

    def resume(self) -> None:
        self.process.signal(signal.SIGCONT)

    def wipe(self) -> None:
        """Delete the data of a stopped server."""
        assert not self.running
        shutil.rmtree(self.data / "version-2")

    def copy_data(self) -> Path:
        """A backup for `restore_data`. The server may be running, if nothing is being written."""
        copy = Path(tempfile.mkdtemp(dir=self.folder, prefix="backup-"))
        shutil.copytree(self.data / "version-2", copy, dirs_exist_ok=True)
        return copy

    def restore_data(self, copy: Path) -> None:
        self.wipe()
        shutil.copytree(copy, self.data / "version-2")

    def command(self, word: str, timeout: float = 10) -> str:
        """The answer to a four-letter command, such as "cons" or "wchs"."""
        with socket.create_connection(("127.0.0.1", self.port), timeout) as server:
            server.sendall(word.encode())
            with server.makefile() as answer:
                return answer.read()

    def counters(self) -> dict[str, float]:
        """The numbers of "mntr" without their prefix: packets_received, watch_count and so on."""
        rows = (line.partition("\t") for line in self.command("mntr").splitlines())
        return {
            name.removeprefix("zk_"): float(value)
            for name, _, value in rows
            if value.replace(".", "", 1).isdigit()
        }

    def mode(self) -> str | None:
        """One of "standalone", "leader" and "follower", or None if it is not serving."""
        try:
            return self.command("srvr", timeout=1).partition("Mode: ")[2].split("\n")[0] or None
        except OSError:
            return None

    def close(self) -> None:
        self.close_trees()
        if hasattr(self, "process"):
            self.kill()

    def _warm_up(self, security: Security) -> None:
        """A JVM's first TLS handshake can take longer than a short session."""
        wait_until(lambda: is_listening(self.secure_port), _START_TIMEOUT, "the TLS port opens")
        with socket.create_connection(("127.0.0.1", self.secure_port), _START_TIMEOUT) as peer:
            TlsPeer(peer, security.client_context)


class Ensemble(_TreeSource):
    """Three `servers`, not yet started. Bring one back with its own `start()`.

    If it is `divisible`, each reaches the others through pipes, for `cut_off_from_leader`.
    """

    def __init__(
        self,
        folder: Path,
        config: Sequence[str] = (),
        divisible: bool = False,
        security: Security | None = None,
    ) -> None:
        ports = {number: (free_port(), free_port()) for number in (1, 2, 3)}
        lines = ["initLimit=50", "syncLimit=20", *config]
        self.servers: list[ZooKeeper] = []
        self._pipes: list[tuple[ZooKeeper, Pipe]] = []
        for number in ports:
            server = ZooKeeper(folder / f"server{number}", lines, security=security)
            (server.data / "myid").write_text(f"{number}\n")
            for peer, (leading, election) in ports.items():
                if divisible and peer != number:
                    pipe = Pipe(leading)
                    self._pipes.append((server, pipe))
                    leading = pipe.port
                server.config.append(f"server.{peer}=127.0.0.1:{leading}:{election}")
            self.servers.append(server)
        super().__init__([server.port for server in self.servers], security)

    def start(self) -> "Ensemble":
        """Start those that are not running, and wait until all serve."""
        for server in self.servers:
            if not server.running:
                server.launch()
        for server in self.servers:
            server.wait_until_serving()
        return self

    def leader(self) -> ZooKeeper:
        """Waits for an election if need be."""
        leaders: list[ZooKeeper] = wait_until(lambda: self._in_mode("leader"), _START_TIMEOUT)
        return leaders[0]

    def followers(self) -> list[ZooKeeper]:
        return self._in_mode("follower")

    def cut_off_from_leader(self, follower: ZooKeeper) -> None:
        """Their packets vanish from now on. Its clients still reach it."""
        for server, pipe in self._pipes:
            if server is follower:
                pipe.black_hole()

    def close(self) -> None:
        self.close_trees()
        for server in self.servers:
            server.close()
        for _, pipe in self._pipes:
            pipe.close()

    def _in_mode(self, mode: str) -> list[ZooKeeper]:
        return [server for server in self.servers if server.mode() == mode]


if __name__ == "__main__":
    for each in RELEASES:
        _release_jars(each)
