"""The archive on a host with only busybox, and on Debian 13 under systemd.

Each host also has settings and libraries that would end the archive's program if it used them. The
tests of the install step tell one story, so they run in this order.
"""

import contextlib
import json
import re
import shutil
import socket
import threading
from pathlib import Path

import dns.message
import dns.rrset
import pytest

from harness import web
from harness.backend import Backend
from harness.callers import steady_callers
from harness.kdc import Kdc
from harness.ports import is_listening
from harness.security import Security
from harness.tls import Certificate
from harness.waiting import wait_for_value, wait_until
from harness.zookeeper import ZooKeeper
from machine import ADDRESS, BareMachine, Machine, run

pytestmark = [pytest.mark.large, pytest.mark.timeout(900)]

UNPACKED = "/srv/my tools"
ZKSIDE = "/srv/link"
NOBODY = 65534
SETTINGS = "/etc/zkside/zkside.yaml"
ROCKYS_BUNDLE = "/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem"
FOREIGN = "/srv/foreign/libyaml-0.so.2"
# No connection can be made with this, since there is no FIPS provider.
OPENSSL_CNF = "openssl_conf = a\n[a]\nalg_section = b\n[b]\ndefault_properties = fips=yes\n"


@pytest.fixture(scope="module")
def prepared(tmp_path_factory):
    with contextlib.closing(Machine(tmp_path_factory.mktemp("13") / "root", "trixie")) as debian:
        yield debian


def add_foreign_files(host):
    host.path(FOREIGN).parent.mkdir(parents=True)
    run("gcc", "-shared", "-fPIC", "-o", host.path(FOREIGN), Path(__file__).with_name("foreign.c"))
    libraries = host.path(f"/usr/lib/{run('gcc', '-print-multiarch').strip()}")
    for name in ("libnss_foreign.so.2", "ossl-modules/legacy.so", "sasl2/libforeign.so"):
        (libraries / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(host.path(FOREIGN), libraries / name)
    host.write("/etc/ld.so.preload", FOREIGN)
    host.write("/etc/nsswitch.conf", "hosts: foreign files dns\npasswd: foreign files\n")
    host.write("/etc/gss/mech.d/foreign.conf", f"foreign 1.2.3.4 {FOREIGN} <interposer>\n")
    host.write("/usr/lib/ssl/openssl.cnf", OPENSSL_CNF)


@pytest.fixture(scope="module", params=["busybox", "debian13"])
def host(request, prepared, zookeeper, archive, tmp_path_factory):
    with contextlib.ExitStack() as stack:
        if request.param == "busybox":
            host = BareMachine(tmp_path_factory.mktemp("busybox") / "root")
            stack.callback(host.close)
            host.path("/bin").mkdir()
            shutil.copy("/bin/busybox", host.path("/bin"))
            run("chroot", host.folder, "/bin/busybox", "--install", "-s", "/bin")
            host.write("/etc/passwd", "root:x:0:0::/:/bin/sh\ntaken:x:999:999::/:/bin/sh\n")
            life = host.running(["/bin/sh", "-c", "while :; do sleep 1000; done"])
        else:
            host, life = prepared, prepared.booted()
        host.has_systemd = host is prepared
        add_foreign_files(host)
        host.write("/etc/hosts", f"127.0.0.1 localhost\n{ADDRESS} zk\n")
        host.write("/etc/resolv.conf", f"nameserver {ADDRESS}\n")
        shutil.copy(archive, host.path("/srv"))
        stack.enter_context(life)
        host.sh(f"""
            cd /srv; tar -xzf {archive.name}; mv {archive.name.removesuffix(".tar.gz")} '{UNPACKED}'
            ln -s '{UNPACKED}/bin/zkside' {ZKSIDE}""")
        yield host


@pytest.fixture(scope="module", autouse=True)
def name_server(zookeeper):
    """Knows only zk.test, which is 127.0.0.1."""

    def serve():
        while (packet := server.recvfrom(512))[0]:
            reply = dns.message.make_response(dns.message.from_wire(packet[0]))
            if reply.question[0].to_text() == "zk.test. IN A":
                reply.answer.append(dns.rrset.from_text("zk.test.", 60, "IN", "A", "127.0.0.1"))
            server.sendto(reply.to_wire(), packet[1])

    with socket.socket(type=socket.SOCK_DGRAM) as server:
        server.bind((ADDRESS, 53))
        thread = threading.Thread(target=serve, daemon=True)
        thread.start()
        yield
        server.sendto(b"", (ADDRESS, 53))
        thread.join()


@pytest.fixture(scope="module")
def backend(zookeeper):
    with contextlib.closing(Backend(host=ADDRESS)) as server:
        yield server


class Unpacked:
    """Runs the unpacked program through a link, as a user with no name, and with no variables."""

    def __init__(self, host, name, stack):
        self.host, self._stack = host, stack
        self.folder = f"/srv/{name}"
        host.sh(f"mkdir {self.folder}; chown {NOBODY} {self.folder}")

    def spawn(self, *arguments, env={}):
        process = self.host.spawn(ZKSIDE, *arguments, user=NOBODY, env=env)
        return self._stack.enter_context(contextlib.closing(process))

    def agent(self, zookeeper, services=(), env={}):
        settings = {"zookeeper": zookeeper | {"root": self.folder}, "services": list(services)}
        settings |= {"state_dir": self.folder, "address": ADDRESS, "hold": "0s"}
        self.host.write(f"{self.folder}.yaml", json.dumps(settings))
        agent = self.spawn("agent", "--config", f"{self.folder}.yaml", env=env)
        wait_until(lambda: not agent.running or is_listening(7181))
        assert agent.running, agent
        return agent

    def output(self, verb, *arguments, env={}):
        process = self.spawn(verb, "--agent", f"{self.folder}/api.sock", *arguments, env=env)
        assert process.wait(40) == 0, process
        return process.stdout

    def tree(self, server):
        tree = server.tree()
        tree.root = self.folder
        return tree


@pytest.fixture
def unpacked(host, tmp_path):
    with contextlib.ExitStack() as stack:
        yield Unpacked(host, tmp_path.name, stack)
    wait_until(lambda: not is_listening(7181))


def agents(host):
    """The /proc folders of what ps shows as a zkside agent."""
    folders = host.sh("grep -lx zkside /proc/[0-9]*/comm || true").replace("/comm", "").split()
    return [each for each in map(host.path, folders) if b"\0agent\0" in command_line(each)]


def command_line(process):
    with contextlib.suppress(OSError):
        return (process / "cmdline").read_bytes()
    return b""


def assert_agent_runs_only_code_from(host, folder):
    (agent,) = agents(host)
    files = re.findall(r" r-xp .*? (/.*)", (agent / "maps").read_text())
    assert len(files) > 40 and [file for file in files if f"{folder}/lib" not in file] == []


@pytest.mark.parametrize("name", ["zk", "zk.test"], ids=["hosts-file", "dns"])
def test_it_registers_withdraws_and_looks_up(host, unpacked, zookeeper, backend, name):
    check = {"http": "/", "interval": "200ms"}
    orders = {"name": "orders", "port": backend.port, "checks": [check]}
    unpacked.agent({"connect": f"{name}:{zookeeper.port}"}, [orders])
    unpacked.output("wait", "orders")
    zk = unpacked.tree(zookeeper)
    assert [each["port"] for each in zk.instances("orders").values()] == [backend.port]
    backend.status = 503
    wait_for_value(lambda: zk.ids("orders"), [])
    backend.status = 200

    zk.put_instance("java", address="127.0.0.9", port=9000)
    wait_until(lambda: web.request(7181, "GET", "/v1/pick/java").status == 200)
    assert unpacked.output("pick", "java") == "127.0.0.9:9000\n"
    unpacked.output("disable", "java", "127.0.0.9:9000", "--force")  # Looks up the user's name.
    (agent,) = agents(host)
    typed = f"{ZKSIDE}\0agent\0--config\0{unpacked.folder}.yaml"
    assert command_line(agent).rstrip(b"\0").decode() == typed
    assert_agent_runs_only_code_from(host, UNPACKED)


def test_a_command_check_runs_with_none_of_the_archives_variables(unpacked, zookeeper):
    check = {"command": ["/bin/sh", "-c", "env; cat /proc/$PPID/cmdline"]}
    orders = {"name": "orders", "port": 1, "checks": [check]}
    unpacked.agent({"connect": f"zk:{zookeeper.port}"}, [orders], {"LD_PRELOAD": FOREIGN})
    unpacked.output("wait", "orders")
    socket = unpacked.host.path(f"{unpacked.folder}/api.sock")
    output = web.request(socket, "GET", "/v1/local").json["services"][0]["checks"][0]["output"]
    assert "SERVICE_NAME=orders" in output and "watchdog" in output
    assert not re.search("LD_|zkside|my tools", output, re.I), output


@pytest.mark.parametrize(
    "own", [{}, {"LD_LIBRARY_PATH": "/srv/foreign", "LD_PRELOAD": FOREIGN, "LAST": "a b"}]
)
def test_a_wrapped_program_gets_the_users_variables_and_no_others(unpacked, zookeeper, own):
    unpacked.agent({"connect": f"zk:{zookeeper.port}"})
    unpacked.tree(zookeeper).put_instance("java")
    wait_until(lambda: web.request(7181, "GET", "/v1/pick/java").status == 200)
    env = "/usr/bin/env" if unpacked.host.has_systemd else "/bin/env"
    for wrapper in (
        ["run", "--name", "orders", "--port", "8080", "--check", "none"],
        ["lock", "/locks/report"],
        ["watch", "java", "--once", "--format", "json", "--out-dir", f"{unpacked.folder}/lists"],
    ):
        output = unpacked.output(*wrapper, "--", env, env=own)
        got = dict(re.findall(r"^(\w+)=(.*)", output, re.M))
        documented = {name for name in got if name.startswith(("SERVICE_", "ZKSIDE_"))}
        assert {name: got[name] for name in got.keys() - documented} == own, wrapper
        assert UNPACKED not in output


def test_checks_and_commands_trust_the_bundle_where_rocky_keeps_it(unpacked, zookeeper, tmp_path):
    certificate = Certificate(tmp_path / "server", f"IP:{ADDRESS}")
    untrusted = Certificate(tmp_path / "untrusted", f"IP:{ADDRESS}")
    unpacked.host.write(ROCKYS_BUNDLE, certificate.file.read_text())
    with contextlib.ExitStack() as stack:
        good, bad = (
            stack.enter_context(contextlib.closing(Backend(host=ADDRESS, tls=each.context)))
            for each in (certificate, untrusted)
        )
        services = [
            {"name": name, "port": server.port, "secure": True, "checks": [{"http": "/"}]}
            for name, server in (("good", good), ("bad", bad))
        ]
        unpacked.agent({"connect": f"zk:{zookeeper.port}"}, services)
        unpacked.output("wait", "good")
        wait_until(lambda: re.search("bad.*certificate", unpacked.output("status")))
        for server in (good, bad):
            unpacked.spawn("services", "--agent", server.url).wait()
        assert any(each.path.startswith("/v1/") for each in good.requests)
        assert bad.requests == []


@pytest.fixture(scope="module")
def secure_servers(zookeeper, tmp_path_factory):
    """By SASL mechanism, a server that demands it, TLS and a client certificate."""
    folder, servers = tmp_path_factory.mktemp("secure"), {}
    with contextlib.ExitStack() as stack:
        kdc = stack.enter_context(contextlib.closing(Kdc(folder / "kdc")))
        for sasl, its_kdc in (("DIGEST-MD5", None), ("GSSAPI", kdc)):
            security = Security(folder / f"{sasl}-files", sasl, True, its_kdc)
            server = ZooKeeper(folder / sasl, security=security)
            servers[sasl] = stack.enter_context(contextlib.closing(server)).start()
        yield servers


def secure_settings(host, server, owner):
    """What goes under `zookeeper` for this server, with its files copied into the host."""
    security = server.security

    def copied(match):
        inside = f"/srv/{owner}{match[0].replace('/', '_')}"
        shutil.copy(match[0], host.path(inside))
        host.sh(f"chown {owner} {inside}; chmod 400 {inside}")
        return inside

    if security.kdc:
        host.write("/etc/krb5.conf", security.kdc.config_file.read_text())
    settings = json.loads(re.sub(r'(?<=")/[^"]+', copied, json.dumps(security.settings)))
    return settings | {"connect": f"localhost:{server.secure_port}"}


@pytest.mark.parametrize("sasl", ["DIGEST-MD5", "GSSAPI"])
def test_it_registers_over_tls_and_sasl(host, unpacked, secure_servers, backend, sasl):
    server = secure_servers[sasl]
    unpacked.agent(secure_settings(host, server, NOBODY), [{"name": "a", "port": backend.port}])
    unpacked.output("wait", "a")
    assert len(unpacked.tree(server).ids("a")) == 1
    assert_agent_runs_only_code_from(host, UNPACKED)


# The install step


def versions(host):
    return sorted(host.sh("ls /opt/zkside | grep -vx current").split())


def install_another(host, version):
    """Installs a copy with another version, which only its owner could read, and deletes it."""
    return host.attempt(f"""
        umask 077; cp -R '{UNPACKED}' /srv/next; trap 'rm -r /srv/next' EXIT
        echo {version} >/srv/next/VERSION; /srv/next/install""")


def test_the_install_step_needs_root_and_spares_another_installation(host):
    attempt = host.spawn(f"{UNPACKED}/install", user=NOBODY, env={"PATH": "/usr/bin:/bin"})
    assert attempt.wait() == 1 and "needs root" in attempt.stderr
    host.write("/usr/bin/zkside", "from a package")
    assert "installed in another way" in host.attempt(f"'{UNPACKED}/install'").stdout
    assert host.path("/usr/bin/zkside").read_text() == "from a package"
    host.sh("rm /usr/bin/zkside; test ! -e /opt/zkside")


def test_a_fresh_install_starts_nothing_and_says_what_to_do(host):
    output = host.sh(f"'{UNPACKED}/install'")
    assert f"set zookeeper.connect in {SETTINGS}" in output
    assert ("systemctl enable --now zkside" in output) == host.has_systemd
    assert 0 < int(host.sh("id -u zkside")) < 1000
    assert host.sh("id -gn zkside") == "zkside"
    assert host.sh("cut -d : -f 3 /etc/passwd | sort | uniq -d") == ""
    host.sh("test -s /usr/local/share/man/man1/zkside-agent.1.gz")
    assert agents(host) == []


def test_the_installed_agent_runs_as_its_user_with_kerberos(host, secure_servers, backend):
    zookeeper = secure_settings(host, secure_servers["GSSAPI"], "zkside")
    settings = {"zookeeper": zookeeper, "address": ADDRESS, "services_dir": "services.d"}
    host.write(SETTINGS, json.dumps(settings))
    billing = {"name": "billing", "port": backend.port, "checks": [{"command": ["/bin/true"]}]}
    host.write("/etc/zkside/services.d/billing.yaml", json.dumps(billing))
    if host.has_systemd:
        host.sh("systemctl enable --now zkside")
    else:
        advised = host.sh(f"'{UNPACKED}/install'").splitlines()[-1].strip()
        host.sh(f"su -s /bin/sh -c 'exec {advised}' zkside >/srv/log 2>&1 &")
    host.sh("zkside wait billing --timeout 30s")
    (agent,) = agents(host)
    status = (agent / "status").read_text()
    assert f"Uid:\t{host.sh('id -u zkside')}\t" in status
    assert not host.has_systemd or "CapBnd:\t0000000000000000" in status


def test_installing_again_changes_nothing(host):
    def state():
        return agents(host), versions(host), host.sh(f"cat /etc/passwd /etc/group {SETTINGS}")

    before = state()
    host.sh(f"'{UNPACKED}/install'; /opt/zkside/current/install")
    assert state() == before


def test_an_upgrade_leaves_a_running_agent_its_files(host, secure_servers):
    """Without systemd it is not restarted, and with it not while its settings fail the check."""
    before, (first,) = agents(host), versions(host)
    host.write("/etc/zkside/services.d/bad.yaml", "name: bad\nprot: 1\n")
    result = install_another(host, "9-second")
    assert ("the previous version is still running" in result.stdout) == host.has_systemd
    assert ("SIGUSR2" in result.stdout) != host.has_systemd
    assert (result.returncode, versions(host)) == (int(host.has_systemd), [first, "9-second"])
    assert host.sh("readlink /usr/bin/zkside") == "/opt/zkside/9-second/bin/zkside"
    host.path("/etc/zkside/services.d/bad.yaml").unlink()

    # The old agent has to start a process from its own version for this new check.
    launcher = host.sh("grep -l ^watchdog-launch /proc/[0-9]*/comm").split("/")[2]
    host.sh(f"kill -KILL {launcher}")
    reports = {"name": "reports", "port": 1, "checks": [{"command": ["/bin/true"]}]}
    host.write("/etc/zkside/services.d/reports.yaml", json.dumps(reports))
    host.sh(f"kill -HUP {before[0].name}; zkside wait reports --timeout 30s")
    launcher = host.sh("grep -l ^watchdog-launch /proc/[0-9]*/comm").split("/")[2]
    assert host.sh(f"readlink /proc/{launcher}/exe").endswith(f"/{first}/libexec/zkside")
    assert agents(host) == before


def test_an_upgrade_disturbs_nobody_and_removes_unused_versions(host, secure_servers):
    settings, first = host.path(SETTINGS).read_text(), versions(host)[0]
    with secure_servers["GSSAPI"].tree().assert_no_writes("/services"):
        with steady_callers([7181] * 2, "/v1/pick/billing") as outcomes:
            result = install_another(host, "9-third")
            host.sh("zkside wait billing --timeout 30s")
    assert result.returncode == 0 and list(outcomes) == [200], (result, outcomes)
    assert host.path(SETTINGS).read_text() == settings
    running = "9-third" if host.has_systemd else first
    assert versions(host) == sorted({running, "9-third"})
    assert_agent_runs_only_code_from(host, f"/opt/zkside/{running}")


def test_uninstalling_leaves_only_the_user_the_settings_and_the_state(host, secure_servers):
    if not host.has_systemd:
        host.sh(f"kill {agents(host)[0].name}")
        wait_until(lambda: not host.attempt("ls -l /proc/[0-9]*/exe | grep /opt/zkside").stdout)
    host.sh("/opt/zkside/current/install --uninstall")
    assert secure_servers["GSSAPI"].tree().ids("billing") == [] and not is_listening(7181)
    left = host.sh("find /etc /opt /usr /var/lib -name '*zkside*' | sort").split()
    assert left == ["/etc/zkside", SETTINGS, "/var/lib/zkside"]
    host.sh("id zkside")
