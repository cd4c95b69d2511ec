"""When ZooKeeper will not do its part, the agent names the right cause."""

import json
import os
import signal
import socket
import ssl
import time

import pytest

from harness import Op, assert_stays, free_port, wait_until
from harness.catalog import status, wait_in_sync
from harness.causes import everyone_says, wait_for_cause
from harness.local import reach, unchecked
from harness.recipes import take

DEMAND_DIGEST = ["-Dzookeeper.enforce.auth.enabled=true", "-Dzookeeper.enforce.auth.schemes=digest"]
in_the_clear = pytest.mark.parametrize("security", [None])  # Also with ZKSIDE_TEST_SECURE.


def problem_of(make_agent, via):
    return wait_for_cause(make_agent(via, ready=False, services=[unchecked()]))


def test_a_closed_port(make_agent):
    assert "Connection refused" in problem_of(make_agent, f"127.0.0.1:{free_port()}")


@in_the_clear
def test_a_server_that_demands_sasl(make_zookeeper, make_agent):
    provider = "org.apache.zookeeper.server.auth.SASLAuthenticationProvider"
    flags = ["-Dzookeeper.sessionRequireClientSASLAuth=true"]
    server = make_zookeeper(config=[f"authProvider.1={provider}"], jvm_flags=flags)
    assert "SASL" in problem_of(make_agent, server)


@in_the_clear
def test_a_server_that_demands_a_digest(make_zookeeper, make_agent, tmp_path):
    server = make_zookeeper(jvm_flags=DEMAND_DIGEST)
    assert "zookeeper.digest_file" in problem_of(make_agent, server)

    digest = tmp_path / "digest"
    digest.write_text("user:secret\n")
    digest.chmod(0o600)
    settings = {"digest_file": str(digest)}
    # Whether a request overtakes the digest is a race, so one start would prove little.
    for _ in range(5):
        agent = make_agent(server, zookeeper=settings, services=[unchecked()])
        reach(agent, "registered")
        assert "warning" not in agent.log
        agent.stop(signal.SIGINT)


@in_the_clear
def test_a_tls_port(listen, make_agent):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    problem = problem_of(make_agent, listen(lambda peer: context.wrap_socket(peer, True)))
    assert "TLS" in problem and "no server" not in problem


@in_the_clear
def test_a_server_at_its_limit_of_connections(make_zookeeper, make_agent):
    server = make_zookeeper(config=["maxClientCnxns=1"])

    def take_the_only_place():
        peer = socket.create_connection(("127.0.0.1", server.port), 0.3)
        try:
            peer.recv(1)
        except TimeoutError:
            return peer
        peer.close()

    with wait_until(take_the_only_place):
        problem = problem_of(make_agent, server)
    assert "maxClientCnxns" in problem and "no server" not in problem


def test_a_server_without_a_quorum(make_zookeeper, make_agent):
    peers = [f"server.{n}=127.0.0.1:{free_port()}:{free_port()}" for n in (1, 2, 3)]
    server = make_zookeeper(config=["initLimit=50", "syncLimit=20", *peers], start=False)
    (server.data / "myid").write_text("1\n")
    server.launch()

    def listens():
        try:
            return server.command("srvr")
        except OSError:
            return False

    wait_until(listens, 60)
    assert "no quorum" in problem_of(make_agent, server)


@in_the_clear
def test_a_port_of_another_program(listen, make_agent):
    def serve(peer):
        peer.recv(100)
        peer.sendall(b"\0\0\0\0\x1b[31m not ZooKeeper\n")

    assert "as ZooKeeper would" in problem_of(make_agent, listen(serve))


@pytest.mark.parametrize("existing", ["/services", "/services/orders"])
def test_a_hard_quota(make_zookeeper, make_agent, existing):
    server = make_zookeeper(jvm_flags=["-Dzookeeper.enforceQuota=true"])
    tree = server.tree()
    tree.put(existing, b"")
    quota = "/zookeeper/quota/services"
    tree.put(f"{quota}/zookeeper_limits", b"count=-1,bytes=-1=;countHardLimit=1;byteHardLimit=-1")
    tree.put(f"{quota}/zookeeper_stats", b"count=0,bytes=0")
    agent = make_agent(server, services=[unchecked()])
    assert "quota" in reach(agent, "refused")["reason"]
    assert everyone_says(agent, "quota")

    tree.client.delete(quota, recursive=True)
    reach(agent, "registered")
    assert agent.cli("doctor").returncode == 0


def test_a_silent_server(network, make_agent):
    agent = make_agent(network, zookeeper={"session_timeout": "60s"})
    network.black_hole()
    wait_until(lambda: status(agent)["zookeeper"]["fault"])
    assert everyone_says(agent, "has not answered")
    network.heal()


def test_a_parent_that_is_shed_is_not_a_missing_chroot(network, make_agent):
    refusals = [network.refuse_next(Op.CREATE_CONTAINER, "/services") for _ in range(8)]
    agent = make_agent(network, services=[unchecked()])
    reach(agent, "registered")
    assert refusals[-1].is_set() and "chroot" not in agent.log


def test_two_unrelated_ensembles(make_zookeeper, make_network, make_agent):
    first, second = make_network(make_zookeeper()), make_network(make_zookeeper())
    second.cut()
    agent = make_agent(f"{first.address},{second.address}")
    first.refuse_new_connections()
    second.heal()
    agent.put("/v1/local/orders", json=unchecked())
    wait_until(lambda: everyone_says(agent, "see different trees"))
    assert "milliseconds" not in agent.cli("explain", "orders").stdout


def test_two_servers_of_one_ensemble_are_no_fault(zk, make_network, make_agent):
    first, second = make_network(zk), make_network(zk)
    second.cut()
    agent = make_agent(f"{first.address},{second.address}{zk.chroot}")
    first.refuse_new_connections()
    second.heal()
    agent.put("/v1/local/orders", json=unchecked())
    reach(agent, "registered", "orders")
    wait_until(lambda: len(second.seen(Op.EXISTS, "/services")) >= 3)
    assert status(agent)["zookeeper"]["fault"] is None


def test_every_session_is_shown(network, make_agent):
    agent = make_agent(network, services=[unchecked()])
    take(agent, "/v1/locks/locks/a")
    wait_until(lambda: agent.get("/v1/config/orders", unix=True).status == 200)
    purposes = ["watching", "registration", "coordination", "configuration"]
    assert list(status(agent)["zookeeper"]["connections"]) == purposes
    for purpose in purposes:
        assert agent.metrics()[f'zkside_zookeeper_connected{{connection="{purpose}"}}'] == 1
    assert json.loads(agent.cli("status", "--json").stdout)["zookeeper"]["connections"]

    coordination = list(network.sessions)[-2]
    network.refuse_new_connections()
    network.expire(coordination)
    wait_until(lambda: "not connected" in agent.cli("status").stdout)


@pytest.mark.parametrize(
    "op, path",
    [(Op.SYNC, ""), (Op.EXISTS, ""), (Op.GET_DATA, "/orders"), (Op.GET_CHILDREN2, "/services")],
    ids=["greeting", "chroot", "read", "list"],
)
def test_a_server_that_sheds_load_is_asked_less_and_less(zk, network, make_agent, op, path):
    zk.put_instance("orders", "a")
    refusals = [network.refuse_next(op, path) for _ in range(7)]
    agent = make_agent(network, ready=False)
    wait_until(refusals[-1].is_set)
    assert time.time() - network.connected_at > 0.5
    agent.wait_ready()
    assert agent.ids("orders") == ["a"]


def test_reconnecting_does_not_wait_for_the_disk(network, make_agent):
    agent = make_agent(network, env={"UV_THREADPOOL_SIZE": "1"})
    # The only worker blocks in opening the file, as it would in fsync() on a slow disk.
    agent.config_file.unlink()
    os.mkfifo(agent.config_file)
    agent.signal(signal.SIGHUP)
    try:
        assert_stays(lambda: "reload" not in agent.log, 0.2)
        network.expire()
        wait_until(lambda: status(agent)["zookeeper"]["sessions"] == 2)
        wait_in_sync(agent)
    finally:
        os.close(os.open(agent.config_file, os.O_WRONLY | os.O_NONBLOCK))


@pytest.mark.spring
@in_the_clear
def test_a_server_older_than_3_5(make_zookeeper, make_agent):
    server = make_zookeeper(version="3.4")
    server.tree().put_instance("billing", "a")
    agent = make_agent(server, services=[unchecked()])
    assert "3.5 or later" in reach(agent, "refused")["reason"]
    wait_until(lambda: everyone_says(agent, "needs ZooKeeper 3.5 or later"))
    assert_stays(lambda: agent.ids("billing") == ["a"], 2)
    assert status(agent)["local"]["connection"]["sessions"] == 1
    assert agent.log.count("lost the connection") <= 3
    assert "3.5 or later" in agent.post("/v1/locks/locks/a?wait=5s").text
