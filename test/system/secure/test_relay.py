"""The agent's relay serves only the agent, and no peer of it holds the agent up."""

import contextlib
import os
import socket
import struct
import threading
import time
from pathlib import Path

import pytest

from harness import free_port, wait_for_value, wait_until, wire
from harness.catalog import is_stale, status, wait_in_sync
from harness.causes import wait_for_cause
from harness.kdc import Kdc
from harness.listener import Listener
from harness.local import owner_of, registered_path, unchecked
from harness.recipes import take
from harness.tls import TlsPeer
from harness.waiting import TIMEOUT

LISTENING, LOOPBACK = "0A", "0100007F"  # As /proc/net/tcp has them.
GRANT = wire.sized(struct.pack(">iiq", 0, 30000, 1) + wire.sized(bytes(16)) + b"\0")


@pytest.fixture
def sasl():
    return "DIGEST-MD5"


def relay_ports(agent):
    """Every port that this agent listens on, but for its API's."""
    owned = set()
    for descriptor in Path(f"/proc/{agent.process.pid}/fd").iterdir():
        with contextlib.suppress(FileNotFoundError):
            owned.add(os.readlink(descriptor))
    rows = [line.split() for line in Path("/proc/net/tcp").read_text().splitlines()]
    ours = [r[1].split(":") for r in rows if r[3] == LISTENING and f"socket:[{r[9]}]" in owned]
    assert {host for host, _ in ours} == {LOOPBACK}
    ports = {int(port, 16) for _, port in ours} - {agent.port}
    assert ports
    return ports


def answer_to(port, message):
    with socket.create_connection(("127.0.0.1", port), TIMEOUT) as peer:
        with contextlib.suppress(ConnectionError):
            peer.sendall(message)
            return peer.recv(100)
    return b""


def test_another_process_gets_no_session_through_it(zk, network, make_agent):
    """Not even with a session's real password, which a server derives from its id."""
    agent = make_agent(network, services=[unchecked()])
    path = registered_path(agent, zk)
    session = owner_of(zk, path)
    claims = [wire.Session(0, bytes(16), 9000), wire.Session(session, bytes(16), 9000)]
    messages = [wire.greeting(each) for each in [*claims, *network.sessions.values()]]
    connections = network.connections
    for port in relay_ports(agent):
        for message in [*messages, b"srvr\n".ljust(64), b"\xff" * 64]:
            assert answer_to(port, message) == b""
    assert network.connections == connections
    assert owner_of(zk, path) == session and "lost the connection" not in agent.log


def test_idle_connections_do_not_crowd_the_agent_out(zk, network, owner, make_agent):
    agent = make_agent(network, services=[unchecked()], wrapper=["prlimit", "--nofile=256"])
    path = registered_path(agent, zk)
    session = owner_of(zk, path)
    for port in relay_ports(agent):
        for _ in range(200):
            owner.own(socket.create_connection(("127.0.0.1", port), TIMEOUT))
    network.disconnect()
    zk.put_instance("billing", "a")
    wait_for_value(lambda: agent.ids("billing"), ["a"])
    agent.put("/v1/local/k?wait=20s", json=unchecked("later")).expect(200)
    assert owner_of(zk, registered_path(agent, zk, "k")) == session
    take(agent, "/v1/locks/locks/a")


def test_a_proxy_at_its_limit_leaves_room_to_reconnect(zk, network, listen, owner, make_agent):
    port, never_answers = free_port(), listen(lambda peer: peer.makefile("rb").read())
    zk.put_instance("slow", port=int(never_answers.split(":")[1]))
    agent = make_agent(
        network, proxy={"listen": f"127.0.0.1:{port}"}, wrapper=["prlimit", "--nofile=256"]
    )
    callers = owner.own(contextlib.ExitStack())
    for _ in range(300):
        with contextlib.suppress(ConnectionError):
            caller = callers.enter_context(socket.create_connection(("127.0.0.1", port), TIMEOUT))
            caller.sendall(b"GET http://slow/ HTTP/1.1\r\nHost: slow\r\n\r\n")
    agent.wait_for_log("the proxy is at its limit")
    assert "lost the connection" not in agent.log
    network.disconnect()
    zk.put_instance("billing", "a")
    wait_for_value(lambda: agent.ids("billing"), ["a"])
    agent.put("/v1/local/k?wait=20s", json=unchecked()).expect(200)
    callers.close()


def alone_with(address):
    """A wrapper for a network of its own, where nothing listens. It has the real getaddrinfo(),
    which looks at the host's addresses."""
    setup = f'ip link set lo up && ip address add {address} dev lo && exec "$@"'
    environment = ["env", "-u", "LD_PRELOAD", f"PATH={os.environ['PATH']}:/usr/sbin"]
    return [*environment, "unshare", "--map-root-user", "--net", "sh", "-c", setup, "sh"]


def test_the_address_is_that_of_the_route_to_the_real_server(make_agent):
    wrapper = alone_with("192.0.2.7/24")
    agent = make_agent("192.0.2.1:2281", address=None, wrapper=wrapper, ready=False)
    agent.wait_for_log(r"advertising 192\.0\.2\.7: .* ZooKeeper at 192\.0\.2\.1$")


def test_a_host_with_only_ipv6_tries_its_servers(make_agent):
    agent = make_agent("[2001:db8::7]:2281", wrapper=alone_with("2001:db8::7/64"), ready=False)
    agent.wait_for_log(r"\[2001:db8::7\]:2281: Connection refused")


# Servers that go wrong before a session is ready


def silent_in_the_handshake(peer, security):
    pass


def slow_in_the_handshake(peer, security):
    for byte in b"\x16\x03\x03\x10\x00" + bytes(400):
        peer.sendall(bytes([byte]))
        time.sleep(0.05)


def silent_after_the_handshake(peer, security):
    TlsPeer(peer, security.server.context)


def after_the_grant(data):
    def serve(peer, security):
        secure = TlsPeer(peer, security.server.context)
        wire.receive(secure)
        secure.sendall(GRANT)
        xid = wire.receive(secure)[:4]
        secure.sendall(data.replace(b"XID.", xid))

    return serve


SERVERS = {
    "silent in the handshake": silent_in_the_handshake,
    "slow in the handshake": slow_in_the_handshake,
    "silent after the handshake": silent_after_the_handshake,
    "silent in SASL": after_the_grant(b""),
    "an endless reply": after_the_grant(b"\x7f\xff\xff\xffXID." + bytes(100_000)),
    "a short reply": after_the_grant(wire.sized(b"XID.")),
    "a token past the reply": after_the_grant(wire.sized(b"XID." + bytes(12) + b"\x7f\0\0\0")),
    "a token of noise": after_the_grant(wire.sized(b"XID." + bytes(12) + wire.sized(b'="\xff'))),
}


@pytest.mark.parametrize("kind", SERVERS)
def test_a_broken_server_holds_up_no_look_up_no_failover_and_no_exit(
    zk, network, security, owner, make_agent, kind
):
    reached = threading.Event()

    def serve(peer):
        reached.set()
        SERVERS[kind](peer, security)
        while peer.recv(4096):
            pass

    broken = owner.own(Listener(serve, "127.0.0.1", None))
    zk.put_instance("orders", "a")
    agent = make_agent(
        f"127.0.0.1:{broken.port},{network.connect}", zookeeper={"session_timeout": "3s"}
    )
    broken.start()

    def strand():
        reached.clear()
        network.cut()
        wait_until(reached.is_set)
        assert agent.ids("orders") == ["a"] and is_stale(agent, "orders")

    strand()
    network.heal()
    wait_in_sync(agent)
    assert status(agent)["zookeeper"]["server"] == network.address
    strand()
    agent.stop(timeout=10)


@pytest.mark.parametrize("sasl", ["GSSAPI"])
def test_a_silent_kdc_holds_up_no_look_up_no_write_and_no_exit(zk, connect, owner, make_agent):
    zk.put_instance("orders", "a")
    agent = make_agent(connect(), zookeeper={"session_timeout": "3s"})
    agent.stop()

    kdc = owner.own(socket.socket(type=socket.SOCK_DGRAM))
    kdc.bind(("127.0.0.1", free_port()))
    kdc.settimeout(TIMEOUT)
    owner.own(socket.create_server(kdc.getsockname()))
    config = Kdc.write_config(owner.path("krb5.conf"), kdc.getsockname()[1])
    # One worker, so that a wait for the KDC on it would stop the writing of state files.
    agent.env |= {"KRB5_CONFIG": str(config), "UV_THREADPOOL_SIZE": "1"}
    agent.start(ready=False)
    kdc.recv(4096)
    assert agent.ids("orders") == ["a"]
    assert agent.put("/v1/local/k", json=unchecked(), timeout=10).status in (200, 202)
    wait_for_cause(agent, "no Kerberos ticket")
    agent.stop(timeout=10)
