"""The package on a clean machine under systemd, watched from outside.

The tests tell one story, from installing to purging, so they run in this order and in one process.
"""

import contextlib
import json
import shutil

import dns.message
import dns.query
import pytest

from harness import web
from harness.backend import Backend
from harness.callers import steady_callers
from harness.ports import is_listening
from harness.waiting import assert_stays, wait_for_value, wait_until
from machine import ADDRESS, run

pytestmark = [pytest.mark.large, pytest.mark.timeout(900)]

SETTINGS = "/etc/zkside/zkside.yaml"
SERVICES = "/etc/zkside/services.d"
EXAMPLES = "/usr/share/doc/zkside/examples"
AS_NOBODY = "setpriv --reset-env --reuid=nobody --regid=nogroup"


@pytest.fixture(scope="module")
def prepared(root, deb, tmp_path_factory):
    """The package and its dependencies are at hand, as is a copy with a later version."""
    shutil.copy(deb, root.path("/srv/first.deb"))
    later = tmp_path_factory.mktemp("later")
    run("dpkg-deb", "--raw-extract", deb, later)
    run("sed", "-i", "/^Version:/s/$/+1/", later / "DEBIAN/control")
    run("dpkg-deb", "--build", "-Znone", "--root-owner-group", later, root.path("/srv/later.deb"))
    root.sh("apt-get install -y --download-only --no-install-recommends /srv/first.deb")


@pytest.fixture(scope="module")
def zk(zookeeper):
    return zookeeper.tree()


@pytest.fixture(scope="module")
def backend(zookeeper):
    with contextlib.closing(Backend(host=ADDRESS)) as server:
        yield server


@pytest.fixture(autouse=True)
def within_the_start_limit(machine):
    """The tests start the unit more often than systemd allows."""
    machine.sh("systemctl reset-failed")


@contextlib.contextmanager
def undisturbed(machine, zk):
    """The agent is replaced, and neither other hosts nor this one's callers can tell."""
    before = machine.show("MainPID")
    targets = [7181, machine.path("/run/zkside/api.sock")] * 2
    with zk.assert_no_writes("/services"):
        with steady_callers(targets, "/v1/pick/billing") as outcomes:
            yield
            machine.sh("zkside wait billing")
    assert list(outcomes) == [200], outcomes
    assert machine.show("MainPID") not in (before, "0")


def journal(machine):
    lines = machine.sh("journalctl --sync; journalctl -t zkside -o json --all").splitlines()
    return [(int(entry["PRIORITY"]), entry["MESSAGE"]) for entry in map(json.loads, lines)]


def test_a_fresh_install_starts_nothing_and_says_what_to_do(machine):
    output = machine.sh("apt-get install -y --no-install-recommends /srv/first.deb")
    assert f"set zookeeper.connect in {SETTINGS}" in output
    assert "systemctl enable --now zkside" in output
    assert machine.show("ActiveState") == machine.show("ActiveState", "zkside.socket") == "inactive"
    assert machine.show("UnitFileState") == "disabled"
    assert int(machine.sh("id -u zkside")) < 1000 and machine.sh("id -gn zkside") == "zkside"


def test_one_connect_string_gives_a_supervised_agent(machine, zookeeper):
    machine.sh(f"sed -i 's/^  connect:.*/  connect: zk:{zookeeper.port}/' {SETTINGS}")
    machine.sh("systemctl enable --now zkside")
    wait_until(lambda: web.request(7181, "GET", "/readyz").status == 200)
    status = machine.path(f"/proc/{machine.show('MainPID')}/status").read_text()
    assert "Seccomp:\t2" in status and "CapBnd:\t0000000000000000" in status
    assert f"Uid:\t{machine.sh('id -u zkside')}\t" in status
    assert [entry for entry in journal(machine) if entry[0] < 6] == []


def test_it_detects_its_address_and_runs_checks_in_the_sandbox(machine, zk, backend):
    script = "mktemp && getent hosts zk && cat /proc/1/comm && ! touch /var/lib/outside"
    checks = [{"http": "/", "interval": "200ms"}, {"command": ["/bin/sh", "-c", script]}]
    service = {"name": "billing", "port": backend.port, "checks": checks}
    machine.write(f"{SERVICES}/billing.yaml", json.dumps(service))
    machine.sh("systemctl reload zkside; zkside wait billing --timeout 20s")
    assert [each["address"] for each in zk.instances("billing").values()] == [ADDRESS]
    entry = web.request(machine.path("/run/zkside/api.sock"), "GET", "/v1/local").json
    assert "Read-only file system" in entry["services"][0]["checks"][1]["output"]

    zk.put_instance("java", address="127.0.0.9", port=9000)
    wait_until(lambda: machine.attempt("zkside pick java").stdout == "127.0.0.9:9000\n")


def test_anyone_may_look_up_but_only_the_group_may_change(machine, backend):
    assert machine.sh(f"{AS_NOBODY} --clear-groups zkside pick billing").endswith(str(backend.port))
    register = "zkside register --name reports --port 1 --check none --wait 20s"
    refusal = machine.attempt(f"{AS_NOBODY} --clear-groups {register}")
    assert refusal.returncode == 1 and "group" in refusal.stdout, refusal
    machine.sh(f"{AS_NOBODY} --groups zkside {register}")
    assert machine.sh("find /var/lib/zkside -mindepth 1 -perm /077") == ""


def test_a_restart_disturbs_nobody(machine, zk):
    with undisturbed(machine, zk):
        machine.sh("systemctl restart zkside")


def test_systemd_holds_the_proxys_socket_through_a_restart(machine):
    with steady_callers([7180] * 2, "/billing/") as outcomes:
        machine.sh("systemctl restart zkside; zkside wait billing")
    assert list(outcomes) == [200], outcomes


def test_an_upgrade_disturbs_nobody_and_keeps_the_settings(machine, zk):
    settings = machine.path(SETTINGS).read_text()
    with undisturbed(machine, zk):
        machine.sh("apt-get install -y /srv/later.deb")
    assert machine.sh("dpkg-query -W zkside").endswith("+1")
    assert machine.path(SETTINGS).read_text() == settings
    assert machine.show("UnitFileState") == "enabled"


def test_with_a_bad_file_a_reload_fails_and_an_upgrade_leaves_the_agent_running(machine):
    before = machine.show("MainPID")
    machine.write(f"{SERVICES}/bad.yaml", "name: bad\nprot: 1\n")
    assert machine.attempt("systemctl reload zkside").returncode != 0
    assert "the previous version is still running" in machine.sh("dpkg -i /srv/later.deb")
    assert machine.show("MainPID") == before
    machine.path(f"{SERVICES}/bad.yaml").unlink()


def test_a_killed_agent_comes_back_to_its_nodes(machine, zk):
    before = machine.show("MainPID")
    with zk.assert_no_writes("/services"):
        machine.sh(f"kill -KILL {before}")
        wait_until(lambda: machine.show("MainPID") not in (before, "0"))
        machine.sh("zkside wait billing")


def test_the_watchdog_spares_a_working_agent_and_replaces_a_stuck_one(machine, zk):
    drop_in = "/etc/systemd/system/zkside.service.d/quick.conf"
    machine.write(drop_in, "[Service]\nWatchdogSec=3s\n")
    machine.sh("systemctl daemon-reload; systemctl restart zkside")
    before = machine.show("MainPID")
    assert_stays(lambda: machine.show("MainPID") == before, 5, interval=0.5)
    machine.sh(f"rm {drop_in}; kill -STOP {before}")
    wait_until(lambda: machine.show("MainPID") not in (before, "0"), interval=0.5)
    assert "Watchdog timeout" in machine.sh("journalctl -u zkside")
    machine.sh("systemctl daemon-reload; systemctl restart zkside; zkside wait billing")


def test_the_journal_has_each_lines_priority(machine, zk, backend):
    backend.status = 503
    wait_for_value(lambda: zk.ids("billing"), [])
    backend.status = 200
    machine.sh("zkside wait billing")
    priorities = {": ".join(text.split(": ")[:2]): level for level, text in journal(machine)}
    assert priorities[f"billing-{backend.port}: not registered"] == 4
    assert priorities["reloaded the configuration"] == 6


def test_the_example_unit_drains_on_stop_and_undrains_on_start(machine, zk):
    server = """#!/usr/bin/perl
        use IO::Socket::INET;
        my $listener = IO::Socket::INET->new(LocalPort => 8080, Listen => 9, ReuseAddr => 1);
        $SIG{PIPE} = 'IGNORE';
        while (my $peer = $listener->accept) {
            while (<$peer>) { last if /^\\r$/ }
            print $peer "HTTP/1.0 200 OK\\r\\n\\r\\n";
        }
    """
    machine.write("/opt/orders/server", server)
    machine.sh(f"""
        chmod +x /opt/orders/server
        cp {EXAMPLES}/systemd/orders.service /etc/systemd/system
        cp {EXAMPLES}/systemd/orders.yaml {SERVICES}
        sed -i 's/^#hold:.*/hold: 3s/' {SETTINGS}
        systemctl reload zkside; systemctl start orders""")
    assert zk.ids("orders")

    machine.sh("systemctl stop --no-block orders")
    wait_for_value(lambda: zk.ids("orders"), [])
    assert is_listening(8080)
    wait_for_value(lambda: machine.show("ActiveState", "orders"), "inactive")
    assert "drained: its unit is stopped" in machine.sh("zkside status")
    machine.sh("systemctl start orders")
    assert zk.ids("orders")
    machine.sh(f"systemctl stop orders; rm {SERVICES}/orders.yaml")


def test_a_stop_removes_the_nodes_and_no_caller_undoes_it(machine, zk):
    with steady_callers([7181], "/healthz"):
        machine.sh("systemctl stop zkside")
    assert zk.ids("billing") == zk.ids("reports") == []
    assert not is_listening(7181)
    assert "no agent" in machine.attempt(f"{AS_NOBODY} --clear-groups zkside status").stdout
    assert machine.show("ActiveState") == machine.show("ActiveState", "zkside.socket") == "inactive"


def test_an_upgrade_leaves_a_stopped_agent_stopped(machine):
    machine.sh("dpkg -i /srv/later.deb")
    assert machine.show("ActiveState") == machine.show("ActiveState", "zkside.socket") == "inactive"


def test_a_draining_stop_may_outlast_the_units_timeout(machine):
    drop_in = "/etc/systemd/system/zkside.service.d/drain.conf"
    machine.write(drop_in, "[Service]\nEnvironment=ZKSIDE_ON_STOP=drain\nTimeoutStopSec=2s\n")
    machine.sh("systemctl daemon-reload; systemctl start zkside; zkside wait reports")
    machine.sh("systemctl stop zkside")
    assert machine.show("Result") == "success"
    machine.sh(f"rm {drop_in}; systemctl daemon-reload")


def test_the_dns_socket_unit_gives_it_port_53(machine):
    listeners = "".join(f"Listen{kind}=127.0.0.1:53\n" for kind in ("Stream", "Datagram"))
    drop_in = "/etc/systemd/system/zkside-dns.socket.d/port.conf"
    machine.write(drop_in, "[Socket]\nListenStream=\n" + listeners)
    machine.sh(f"""
        sed -i 's/#listen: 127.0.0.1:7153/listen: 127.0.0.1:53/' {SETTINGS}
        systemctl enable zkside-dns.socket; systemctl start zkside; zkside wait billing""")
    question = dns.message.make_query("billing.service.zk.", "A")
    for ask in (dns.query.udp, dns.query.tcp):
        assert str(ask(question, "127.0.0.1", timeout=20).answer[0][0]) == ADDRESS


def test_it_starts_while_zookeeper_is_down(machine, zookeeper):
    zookeeper.stop()
    machine.sh("systemctl restart zkside")
    assert machine.show("ActiveState") == "active"
    zookeeper.start()
    machine.sh("zkside wait billing")


def test_removing_stops_it_and_purging_deletes_its_state(machine, zookeeper):
    machine.sh("apt-get remove -y zkside")
    assert zookeeper.tree().ids("billing") == []
    assert not is_listening(7181)
    assert machine.path(SETTINGS).exists() and machine.path("/var/lib/zkside/local").exists()
    machine.sh("apt-get purge -y zkside")
    assert not machine.path(SETTINGS).exists() and not machine.path("/var/lib/zkside").exists()
    assert machine.path(f"{SERVICES}/billing.yaml").exists() and machine.sh("id -u zkside")
    assert machine.sh("find /etc/systemd -type l -name 'zkside*'") == ""
