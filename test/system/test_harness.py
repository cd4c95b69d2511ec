"""The harness's faults and observers do what other tests rely on."""

import subprocess

import pytest
from kazoo.exceptions import ConnectionLoss

from harness import Op, assert_stays, wait_for_value, wait_until, web
from harness.ports import is_listening
from harness.tree import Tree
from harness.wire import CREATES


@pytest.fixture
def networked(network, zk, owner):
    return owner.own(Tree([network.port], zk.chroot)).client


def test_the_watcher_sees_every_write_under_its_chroot(zk):
    watcher, before = zk.watch(), zk.last_write()
    zk.put("/a", b"1")
    zk.put("/a", b"2")
    zk.client.delete("/a")
    assert watcher.events == [("created", "/a"), ("changed", "/a"), ("deleted", "/a")]
    assert zk.last_write() > before
    with pytest.raises(AssertionError, match="/b"), zk.assert_no_writes():
        zk.put("/b", b"")


def test_a_dropped_reply_leaves_the_write_done(zk, network, networked):
    dropped = network.drop_reply(CREATES, "/lost")
    networked.create("/kept")
    with pytest.raises(ConnectionLoss):
        networked.create("/lost")
    assert dropped.is_set() and zk.children("/") == ["kept", "lost"]
    assert [request.path for request in network.seen(Op.CREATE)] == ["/kept", "/lost"]


def test_a_black_hole_delays_requests_until_it_heals(zk, network, networked):
    network.black_hole()
    networked.create_async("/late")
    assert_stays(lambda: not zk.children("/"), 0.2)
    network.heal()
    wait_for_value(lambda: zk.children("/"), ["late"])


def test_a_session_survives_a_cut_but_not_expiry(zk, network, networked):
    networked.create("/mine", ephemeral=True)
    network.cut()
    wait_until(lambda: not networked.connected)
    assert not is_listening(network.port)
    network.heal()
    wait_until(lambda: networked.connected)
    network.expire(zk.client.exists("/mine").ephemeralOwner)
    wait_for_value(lambda: zk.children("/"), [])


def test_the_stub_resolver_knows_only_its_table(resolver):
    def addresses(name, timeout=20):
        command = ["/usr/bin/getent", "ahosts", name]
        done = subprocess.run(
            command, env=resolver.environment, capture_output=True, text=True, timeout=timeout
        )
        return {line.split()[0] for line in done.stdout.splitlines()}

    resolver.set("two.test", "127.0.0.2", "127.0.0.3")
    assert addresses("two.test") == {"127.0.0.2", "127.0.0.3"}
    assert addresses("other.test") == set()
    assert resolver.lookups() == ["two.test", "other.test"]
    resolver.hang("two.test")
    with pytest.raises(subprocess.TimeoutExpired):
        addresses("two.test", timeout=0.3)


def test_a_backend_hangs_stops_and_returns(backend):
    backend.hang()
    call = web.Call(backend.port, "GET", "/slow")
    wait_until(lambda: backend.requests)
    assert not call.answered
    backend.status = 503
    backend.resume()
    assert call.reply().status == 503
    backend.stop()
    assert not is_listening(backend.port)
    backend.start()
    assert web.request(backend.port, "GET", "/").text == "ok"
