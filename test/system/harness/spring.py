"""The real Spring Boot application in test/interop/spring/."""

import functools
import os
import shutil
import subprocess
import zipfile
from pathlib import Path
from typing import Any, Mapping, Sequence

from . import web
from .cache import REPOSITORY, built_once
from .java import JAVA
from .ports import free_port
from .process import Process

_SOURCE = REPOSITORY / "test/interop/spring"
_START_TIMEOUT = 150

# Versions of Spring Cloud Zookeeper. Each is a profile in pom.xml.
VERSIONS = OLDEST, USUAL, NEWEST = "2.2", "4.3", "5.1"
# A build is over before the optimising compiler pays off.
QUICK_MAVEN = {"MAVEN_OPTS": "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC"}


@functools.cache
def class_path(version: str) -> str:
    """Built with Maven on first use, and unpacked, since it starts faster that way."""
    inputs = [_SOURCE / "pom.xml", *filter(Path.is_file, (_SOURCE / "src").rglob("*"))]

    def build(folder: Path) -> None:
        project = shutil.copytree(_SOURCE, folder / "project")
        command = ["mvn", "-B", "-q", "-P", version, "package"]
        subprocess.run(command, cwd=project, env={**os.environ, **QUICK_MAVEN}, check=True)
        with zipfile.ZipFile(project / "target/neighbour.jar") as jar:
            jar.extractall(folder)
        shutil.rmtree(project)

    unpacked = built_once(f"spring-{version}", inputs, build) / "BOOT-INF"
    return f"{unpacked}/classes:{unpacked}/lib/*"


class SpringApp:
    """One running instance, which registers itself as `name` and answers "spring" at /.

    `cache_ttl` is how many seconds its load balancer keeps a list (Spring's default: 35).
    With `config=True` it imports its configuration from ZooKeeper, under `profiles`; only the
    usual `version` can.
    `properties` are any other Spring properties.
    """

    def __init__(
        self,
        files: Path,
        connect: str,
        name: str = "neighbour",
        version: str = USUAL,
        cache_ttl: float = 35,
        config: bool = False,
        profiles: Sequence[str] = (),
        properties: Mapping[str, object] = {},
    ) -> None:
        self.name = name
        self.port = free_port()
        settings = {
            "server.port": self.port,
            "spring.application.name": name,
            "spring.profiles.active": ",".join(profiles) or None,
            "spring.cloud.zookeeper.connect-string": connect,
            "spring.cloud.loadbalancer.cache.ttl": f"{cache_ttl * 1000:.0f}ms",
            "ribbon.ServerListRefreshInterval": f"{cache_ttl * 1000:.0f}",  # In the oldest.
            **properties,
        }
        flags = [f"--{key}={value}" for key, value in settings.items() if value is not None]
        env = {**os.environ, "NEIGHBOUR_IMPORT": "zookeeper:" if config else ""}
        main = ["-cp", class_path(version), "zkside.interop.Neighbour"]
        self.process = Process([*JAVA, *main, *flags], files, env)

    def wait_until_started(self) -> "SpringApp":
        self.process.wait_for_output("Started Neighbour", _START_TIMEOUT)
        return self

    def call(self, service: str) -> web.Reply:
        """GET / on a service through its load balancer, with no retry. A failure is a 502."""
        return web.request(self.port, "GET", f"/call/{service}")

    def instances(self, service: str) -> Any:
        """What its DiscoveryClient lists: [{"id", "host", "port", "secure", "uri", "metadata"}]."""
        return self._get(f"/instances/{service}")

    def set_status(self, status: str) -> None:
        web.request(self.port, "PUT", f"/status/{status}").expect(200)

    def properties(self) -> Any:
        """The properties that it took from ZooKeeper, merged."""
        return self._get("/properties")

    def resolved(self, key: str) -> Any:
        """One property's value, or None if a placeholder in it cannot be resolved."""
        return next(iter(self._get(f"/property?key={key}")), None)

    def contexts(self) -> Any:
        """The configuration contexts that it read, highest precedence first."""
        return self._get("/contexts")

    def close(self) -> None:
        self.process.close()

    def _get(self, path: str) -> Any:
        return web.request(self.port, "GET", path).expect(200).json


if __name__ == "__main__":
    for each in VERSIONS:
        class_path(each)
