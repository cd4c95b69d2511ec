"""The program under test, as an agent and as a command."""

import functools
import itertools
import os
import re
from pathlib import Path
from signal import SIGINT, SIGKILL, SIGTERM
from typing import Any, Mapping, Sequence

import yaml

from . import web
from .cache import REPOSITORY
from .contract import check_reply
from .ports import free_port
from .process import Process
from .resolver import Resolver
from .waiting import TIMEOUT, wait_until

BINARY = Path(os.environ.get("ZKSIDE_BINARY", REPOSITORY / "build/zkside")).resolve()

_SANITIZER_REPORT = re.compile(r"==\d+==ERROR: |\w+Sanitizer:|: runtime error: |GLib-CRITICAL")
_ENVIRONMENT = {
    "PATH": os.environ["PATH"],
    "LANG": "C.UTF-8",
    # The resolver stub is loaded ahead of ASan's runtime, which ASan would refuse.
    "ASAN_OPTIONS": "detect_leaks=1:verify_asan_link_order=0",
    "UBSAN_OPTIONS": "halt_on_error=1:print_stacktrace=1",
    "G_SLICE": "always-malloc",
}

# Loops of picks and polls get the same few replies over and over.
_check_reply_once = functools.lru_cache(maxsize=256)(check_reply)


def merged(base: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """`base` with `changes` applied at every depth. None removes a key."""
    result = dict(base)
    for key, value in changes.items():
        if value is None:
            result.pop(key, None)
        elif isinstance(value, Mapping):
            result[key] = merged(result.get(key, {}), value)
        else:
            result[key] = value
    return result


class Program:
    """Runs zkside in `folder`, with the stub resolver and none of the user's own variables."""

    def __init__(self, folder: Path, resolver: Resolver) -> None:
        assert BINARY.exists(), f"{BINARY} is missing: run ./dev build, or set ZKSIDE_BINARY"
        folder.mkdir(parents=True)
        self.folder = folder
        self.binary = BINARY
        self.environment = {**_ENVIRONMENT, **resolver.environment, "HOME": str(folder)}
        self.processes: list[Process] = []
        self._numbers = itertools.count(1)

    def spawn(
        self, *arguments: object, env: Mapping[str, Any] = {}, wrapper: Sequence[object] = ()
    ) -> Process:
        """Start `zkside ARGUMENTS`. `wrapper` is a command that execs it, such as prlimit."""
        files = self.folder / f"zkside-{next(self._numbers)}"
        command = [*wrapper, self.binary, *arguments]
        process = Process(command, files, merged(self.environment, env), self.folder)
        self.processes.append(process)
        return process

    def run(
        self, *arguments: object, input: str = "", timeout: float = TIMEOUT, **options: Any
    ) -> Process:
        """Run `zkside ARGUMENTS` to its end. See its `returncode`, `stdout` and `stderr`."""
        process = self.spawn(*arguments, **options)
        process.send(input)
        process.close_input()
        process.wait(timeout)
        return process

    def close(self) -> None:
        """Kill what still runs, and fail if a sanitizer reported anything."""
        for process in self.processes:
            process.close()
        for process in self.processes:
            assert not _SANITIZER_REPORT.search(process.stderr), process.stderr[-20000:]


class Agent:
    """`zkside agent` with its own `folder`, `state_dir`, TCP `port` and Unix `socket`.

    `config` is merged over those settings and `address: 127.0.0.1`; None removes a key.
    `args`, `env` and `wrapper` apply to each start. The running program is `process`.
    Every reply is held against api/openapi.yaml, unless `checks_replies` is set to False.
    """

    process: Process
    checks_replies = True

    def __init__(
        self,
        folder: Path,
        resolver: Resolver,
        config: Mapping[str, Any],
        args: Sequence[object] = (),
        env: Mapping[str, Any] = {},
        wrapper: Sequence[object] = (),
    ) -> None:
        self.program = Program(folder, resolver)
        self.folder = folder
        self.args, self.env, self.wrapper = list(args), dict(env), list(wrapper)
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.socket = folder / "api.sock"
        self.state_dir = folder / "state"
        self.config_file = folder / "zkside.yaml"
        self.config: dict[str, Any] = {
            "address": "127.0.0.1",
            "state_dir": str(self.state_dir),
            "api": {"listen": f"127.0.0.1:{self.port}", "socket": str(self.socket)},
        }
        self.configure(config)
        self._runs: list[Process] = []
        self._end_expected = True

    def configure(self, changes: Mapping[str, Any] = {}, **more: Any) -> None:
        """Merge changes into the configuration file. A running agent is not told."""
        self.config = merged(self.config, {**changes, **more})
        draft = self.config_file.with_suffix(".new")
        draft.write_text(yaml.safe_dump(self.config, sort_keys=False))
        draft.replace(self.config_file)

    # Its life

    def launch(self) -> None:
        """Start it without waiting. If it should refuse to start, follow with `wait()`."""
        arguments = ["agent", "--config", self.config_file, *self.args]
        self.process = self.program.spawn(*arguments, env=self.env, wrapper=self.wrapper)
        self._runs.append(self.process)
        self._end_expected = False

    def start(self, ready: bool = True) -> "Agent":
        """Start it and wait for /readyz, or with `ready=False` only for /healthz."""
        self.launch()
        self._wait_for("/readyz" if ready else "/healthz")
        return self

    def wait_ready(self, timeout: float = TIMEOUT) -> None:
        self._wait_for("/readyz", timeout)

    def signal(self, number: int) -> None:
        self.process.signal(number)

    def wait(self, timeout: float = TIMEOUT) -> int:
        """Wait for it to exit, and return the code, which is now the test's to judge."""
        self._end_expected = True
        return self.process.wait(timeout)

    def stop(self, number: int = SIGTERM, timeout: float = TIMEOUT) -> None:
        """Send a signal, and require a clean exit."""
        self._end_expected = True
        assert self.process.stop(number, timeout) == 0, self.process

    def kill(self) -> None:
        assert self.process.running, self.process
        self._end_expected = True
        self.process.kill()

    def restart(self, number: int = SIGTERM, ready: bool = True) -> None:
        """End it with any signal, SIGKILL included, and start it again."""
        if number == SIGKILL:
            self.kill()
        else:
            self.stop(number)
        self.start(ready)

    def close(self) -> None:
        try:
            if not self._end_expected:
                # SIGTERM would wait out the hold.
                drains = self.config.get("on_stop") == "drain"
                self.stop(SIGINT if drains else SIGTERM)
        finally:
            self.program.close()

    # Requests. Options: json, body, headers, token, timeout, and unix to choose the listener.

    def send(self, method: str, path: str, unix: bool | None = None, **options: Any) -> web.Call:
        """Send a request without waiting, as for a long poll or a stream.

        Unless `unix` says otherwise, reads and requests with a token go by TCP, and other writes
        by the socket.
        """
        if unix is None:
            unix = method not in ("GET", "HEAD", "OPTIONS") and "token" not in options

        def check(reply: web.Reply) -> None:
            media_type = reply.headers.get_content_type()
            _check_reply_once(method, path, reply.status, media_type, reply.body)

        target: web.Target = self.socket if unix else self.port
        options.setdefault("check", check if self.checks_replies else None)
        return web.Call(target, method, path, **options)

    def request(self, method: str, path: str, **options: Any) -> web.Reply:
        return self.send(method, path, **options).reply()

    def get(self, path: str, **options: Any) -> web.Reply:
        return self.request("GET", path, **options)

    def put(self, path: str, **options: Any) -> web.Reply:
        return self.request("PUT", path, **options)

    def post(self, path: str, **options: Any) -> web.Reply:
        return self.request("POST", path, **options)

    def delete(self, path: str, **options: Any) -> web.Reply:
        return self.request("DELETE", path, **options)

    def ids(self, name: str, query: str = "") -> list[str]:
        """The ids that it lists for a service, sorted."""
        reply = self.get(f"/v1/services/{name}{'?' if query else ''}{query}").expect(200)
        return sorted(instance["id"] for instance in reply.json["instances"])

    def metrics(self) -> dict[str, float]:
        """One scrape. A series is named as it is written there, with its labels."""
        lines = self.get("/metrics").expect(200).text.split("\n")
        pairs = [line.rpartition(" ") for line in lines if line and not line.startswith("#")]
        found = {series: float(value) for series, _, value in pairs}
        assert len(found) == len(pairs), "a series is repeated"
        return found

    # Client commands, aimed at this agent's socket

    def cli(self, *arguments: object, env: Mapping[str, Any] = {}, **options: Any) -> Process:
        """Run a command to its end. See its `returncode`, `stdout` and `stderr`."""
        return self.program.run(*arguments, env=self._client_env(env), **options)

    def spawn_cli(self, *arguments: object, env: Mapping[str, Any] = {}, **options: Any) -> Process:
        return self.program.spawn(*arguments, env=self._client_env(env), **options)

    # Observation

    @property
    def log(self) -> str:
        """All that it has printed, over every start."""
        return "".join(run.stdout + run.stderr for run in self._runs)

    def wait_for_log(self, pattern: str, timeout: float = TIMEOUT) -> re.Match[str]:
        """Wait for a regular expression in the log of the latest start."""
        return self.process.wait_for_output(pattern, timeout)

    def rss(self) -> int:
        return self.process.rss()

    def descriptor_count(self) -> int:
        return self.process.descriptor_count()

    def _client_env(self, env: Mapping[str, Any]) -> dict[str, Any]:
        return {"ZKSIDE_AGENT": str(self.socket), **env}

    def _wait_for(self, path: str, timeout: float = TIMEOUT) -> None:
        has_socket = self.config.get("api", {}).get("socket") == str(self.socket)

        def answers() -> bool:
            assert self.process.running, self.process
            try:
                return self.get(path, unix=has_socket).status == 200
            except (ConnectionError, FileNotFoundError):
                return False

        wait_until(answers, timeout, f"the agent answers {path}")
