"""Clean systems: a Debian root, the same booted under its own systemd, and an empty one."""

import contextlib
import ctypes
import functools
import os
import platform
import shutil
import signal
import stat
import subprocess
import uuid
from pathlib import Path
from typing import Iterator, Mapping, Sequence

from harness.cache import built_once
from harness.process import Process
from harness.waiting import wait_until

ADDRESS = "10.0.0.1"  # Exists only inside private_network().
_CLONE_NEWNET = 0x40000000
_ENVIRONMENT = {
    "PATH": "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin",
    "DEBIAN_FRONTEND": "noninteractive",
    "LANG": "C.UTF-8",
    "HOME": "/root",
}


def run(*command: object) -> str:
    """The output of a command that has to succeed."""
    result = subprocess.run([str(word) for word in command], capture_output=True, text=True)
    assert result.returncode == 0, f"{command}\n{result.stdout[-4000:]}{result.stderr[-4000:]}"
    return result.stdout


def _own_release() -> str:
    return platform.freedesktop_os_release()["VERSION_CODENAME"]


@functools.cache
def _bootstrapped(release: str) -> Path:
    """A minimal system, from the mirror that this machine's apt uses."""
    wanted = ["Origin: Debian", f"Codename: {_own_release()}"]
    mirrors = run("apt-get", "indextargets", "--format", "$(REPO_URI)", *wanted).split()
    assert mirrors, "apt knows no Debian mirror; run apt-get update"

    def build(folder: Path) -> None:
        options = ["--variant=minbase", "--include=systemd,dbus"]
        run("mmdebstrap", *options, release, folder / "root", mirrors[0])

    return built_once(f"debian-{release}", [Path("/etc/os-release")], build) / "root"


class Root:
    """A fresh copy of a minimal Debian: this machine's release, or one such as "trixie".

    Its commands use this machine's network.
    """

    def __init__(self, folder: Path, release: str | None = None) -> None:
        self.folder = folder
        run("cp", "-a", _bootstrapped(release or _own_release()), folder)
        self.write("/etc/resolv.conf", Path("/etc/resolv.conf").read_text())
        self.write("/etc/apt/apt.conf.d/proxy", run("apt-config", "dump", "Acquire::http"))
        self.write("/etc/dpkg/dpkg.cfg.d/quick", "force-unsafe-io\n")
        self.sh("apt-get update")

    def path(self, inside: str) -> Path:
        return self.folder / inside.lstrip("/")

    def write(self, inside: str, text: str) -> None:
        self.path(inside).parent.mkdir(parents=True, exist_ok=True)
        self.path(inside).write_text(text)

    def attempt(self, script: str) -> subprocess.CompletedProcess[str]:
        """Run a script inside. Both of its outputs are in `stdout`."""
        command = [*self._entry_command(), "sh", "-ec", f"exec 2>&1 </dev/null\n{script}"]
        return subprocess.run(command, env=_ENVIRONMENT, capture_output=True, text=True)

    def sh(self, script: str) -> str:
        """The output of a script that has to succeed."""
        result = self.attempt(script)
        assert result.returncode == 0, f"{script}\n{result.stdout[-6000:]}{result.stderr}"
        return result.stdout.strip()

    def spawn(self, *command: object, user: int = 0, env: Mapping[str, str] = {}) -> Process:
        """Start a program in a booted system, with no shell and no other variables than these."""
        nsenter, *options = self._entry_command()
        entry = [shutil.which(nsenter), *options, f"--setuid={user}", f"--setgid={user}"]
        return Process([*entry, *command], self.folder.with_name(uuid.uuid4().hex), env)

    def close(self) -> None:
        shutil.rmtree(self.folder)

    def _entry_command(self) -> Sequence[str]:
        return ["chroot", str(self.folder)]


class Machine(Root):
    """A root that can also be booted, after which its commands run in the booted system."""

    _init: int | None = None

    @contextlib.contextmanager
    def booted(self) -> Iterator[None]:
        """It shares the network of the caller, who should be in `private_network()`."""
        command = ["systemd-nspawn", "--quiet", "--boot", "--register=no", "--console=pipe"]
        command += ["--link-journal=no", "--resolv-conf=off", "--directory", str(self.folder)]
        with _control_group() as launcher:
            nspawn = Process([*launcher, *command], self.folder.with_name("nspawn"))
            try:
                self._init = wait_until(lambda: _child_of(nspawn, "systemd"), 60, "systemd starts")
                wait_until(lambda: self._has_started(), 60, "the machine boots")
                yield
            finally:
                self._init = None
                try:
                    nspawn.stop(signal.SIGTERM, 90)
                finally:
                    nspawn.close()

    def show(self, name: str, unit: str = "zkside.service") -> str:
        """One of a unit's properties."""
        return self.sh(f"systemctl show --value --property {name} {unit}")

    def path(self, inside: str) -> Path:
        return Path(f"/proc/{self._init}/root{inside}") if self._init else super().path(inside)

    def _has_started(self) -> bool:
        return self.attempt("systemctl is-system-running").stdout.strip() in ("running", "degraded")

    def _entry_command(self) -> Sequence[str]:
        if not self._init:
            return super()._entry_command()
        return ["nsenter", f"--target={self._init}", "--mount", "--pid", "--uts", "--ipc"]


class BareMachine(Machine):
    """A root with only what the caller puts in it, and the kernel's /proc and /dev/null."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        for inside in ("dev", "proc"):
            (folder / inside).mkdir(parents=True)
        os.mknod(folder / "dev/null", stat.S_IFCHR, os.makedev(1, 3))
        (folder / "dev/null").chmod(0o666)

    @contextlib.contextmanager
    def running(
        self,
        command: Sequence[str],
        user: int = 0,
        env: Mapping[str, str] = {},
        writable: Sequence[str] = ("/",),
    ) -> Iterator[Process]:
        """Run a command as process 1. It shares the network of the caller, as in `booted`."""
        mounts = [f"mount --bind {self.folder} {self.folder}"]
        for inside in writable:
            mounts.append(f"mount --bind {self.path(inside)} {self.path(inside)}")
        if "/" not in writable:
            mounts.append(f"mount -o remount,bind,ro {self.folder}")
        script = "\n".join([*mounts, 'exec "$@"'])
        isolation = ["--pid", "--kill-child", "--mount-proc", f"--root={self.folder}"]
        isolation += [f"--setuid={user}", f"--setgid={user}"]
        variables = [f"{name}={value}" for name, value in env.items()]
        inner = ["env", "-i", *variables, shutil.which("unshare"), *isolation, *command]
        outer = ["unshare", "--mount", "sh", "-ec", script, "sh"]
        process = Process([*outer, *inner], self.folder.with_name("init"))
        with contextlib.closing(process):
            self._init = wait_until(lambda: _child_of(process, Path(command[0]).name))
            try:
                yield process
            finally:
                self._init = None

    def signal_init(self, number: int) -> None:
        assert self._init
        os.kill(self._init, number)

    def _entry_command(self) -> Sequence[str]:
        return [*super()._entry_command(), *(["--root", "--wd"] if self._init else [])]


def _child_of(parent: Process, name: str) -> int | None:
    assert parent.running, parent
    command = ["pgrep", "--exact", "--parent", str(parent.pid), name]
    found = subprocess.run(command, capture_output=True, text=True).stdout
    return int(found) if found else None


@contextlib.contextmanager
def _control_group() -> Iterator[list[str]]:
    """Where no systemd runs to give nspawn a control group, a command prefix that does."""
    if Path("/run/systemd/system").exists():
        yield []
        return
    mounts = [line.split() for line in Path("/proc/mounts").read_text().splitlines()]
    groups = [
        Path(place, f"zkside-test-{os.getpid()}")
        for _, place, kind, options, *_ in mounts
        if kind == "cgroup2" or (kind == "cgroup" and "name=systemd" in options)
    ]
    for group in groups:
        group.mkdir()
    try:
        joining = "".join(f"echo $$ >{group}/cgroup.procs\n" for group in groups)
        yield ["sh", "-ec", joining + 'exec "$@" --keep-unit', "sh"]
    finally:
        for group in groups:
            for folder, _, _ in os.walk(group, topdown=False):
                os.rmdir(folder)


@contextlib.contextmanager
def private_network() -> Iterator[None]:
    """Move this thread, and all that it starts, to a network with only loopback and `ADDRESS`."""
    libc = ctypes.CDLL(None, use_errno=True)
    with open("/proc/thread-self/ns/net") as outside:
        assert libc.unshare(_CLONE_NEWNET) == 0, os.strerror(ctypes.get_errno())
        try:
            run("ip", "link", "add", "lan", "type", "veth", "peer", "name", "lan-end")
            run("ip", "address", "add", f"{ADDRESS}/24", "dev", "lan")
            for link in ("lo", "lan", "lan-end"):
                run("ip", "link", "set", link, "up")
            yield
        finally:
            assert libc.setns(outside.fileno(), _CLONE_NEWNET) == 0
