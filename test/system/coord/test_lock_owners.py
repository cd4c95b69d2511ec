"""Who has a lock and who waits: lock --show, its route, and what a busy lock says."""

import json
import time

import pytest
from kazoo.security import OPEN_ACL_UNSAFE, make_digest_acl

from harness import Op, wait_for_value
from harness.recipes import Asking, problem, take

LOCK = "/v1/locks/locks/a"
CLOSED = [make_digest_acl("agent", "secret", all=True)]


def modes(agent):
    shown = agent.get(LOCK).expect(200).json
    return [[each["mode"] for each in shown[role]] for role in ("owners", "waiting")]


def test_owners_and_waiters_are_shown_in_order(zk, agent):
    assert agent.get(LOCK).json == {"owners": [], "waiting": [], "count": 0}
    assert "nobody" in agent.cli("lock", "/locks/a", "--show").stderr
    assert not zk.client.exists("/locks")
    before = time.time()
    readers = [take(agent, f"{LOCK}?mode=read") for _ in range(2)]
    writer = Asking(agent, f"{LOCK}?mode=write&wait=20s")
    wait_for_value(lambda: modes(agent), [["read", "read"], ["write"]])
    late = Asking(agent, f"{LOCK}?mode=read&wait=20s")
    wait_for_value(lambda: modes(agent), [["read", "read"], ["write", "read"]])

    least = time.time() - max(zk.client.exists(f"/locks/a/{name}").created
                              for name in zk.children("/locks/a"))
    reply = agent.get(LOCK, unix=False)
    first = reply.json["owners"][0]
    assert (first["host"], int(first["fence"])) == ("127.0.0.1", readers[0].fence)
    assert least - 0.01 <= first["age_ms"] / 1000 <= time.time() - before + 0.01
    assert readers[0].json["lease"][-12:] not in reply.text
    rows = agent.cli("lock", "/locks/a", "--show").stdout.splitlines()
    assert [row.split()[1:3] for row in rows[2:4]] == [["owner", "read"], ["waiting", "write"]]
    assert json.loads(agent.cli("lock", "/locks/a", "--show", "--json").stdout)["count"] == 4
    assert "and by 1 more" in agent.post(f"{LOCK}?mode=write").json["detail"]

    for reader in readers:
        reader.release()
    lease = writer.granted()
    assert modes(agent) == [["write"], ["read"]]
    lease.release()
    late.granted()


def test_a_java_writer_that_also_reads_owns_both_of_its_nodes(zk, agent):
    for name in ("__WRIT__0000000000", "__READ__0000000000", "__READ__0000000001"):
        zk.put(f"/locks/a/{name}", b"")
    assert modes(agent) == [["write", "read"], ["read"]]


def test_a_crowd_is_cut_off_and_counted(zk, agent):
    zk.create_many((f"/locks/a/lock-{number:010}", b"host") for number in range(1005))
    shown = agent.cli("lock", "/locks/a", "--show")
    assert len(shown.stdout.splitlines()) == 1001 and "and 5 more" in shown.stderr


def test_showing_goes_with_no_program(agent):
    for words in ("", "--show -- true", "--show --wait 1s", "--json -- true"):
        assert agent.cli("lock", "/locks/a", *words.split()).returncode == 2
    assert problem(agent.get("/v1/locks/config/app")) == (400, "invalid_request")


def test_a_busy_lock_names_its_owner_as_plain_text(zk, agent):
    with zk.client.Lock("/locks/a", "batch-7\x1b[2J"):
        busy = agent.cli("lock", "/locks/a", "--", "true")
        shown = agent.cli("lock", "/locks/a", "--show")
    assert busy.returncode == 75 and "/locks/a is taken by batch-7" in busy.stderr
    assert "batch-7" in shown.stdout and "\x1b" not in busy.stderr + shown.stdout


def test_a_lock_is_busy_even_if_its_owner_cannot_be_read(zk, network, make_agent):
    agent = make_agent(network)
    zk.client.ensure_path("/locks/a")
    node = zk.client.create("/locks/a/lock-", b"hunter2", sequence=True, acl=CLOSED)
    reply = agent.post(LOCK)
    assert problem(reply) == (409, "busy") and "hunter2" not in reply.text
    zk.client.delete(node)
    take(agent, LOCK)
    network.drop_reply(Op.GET_DATA)
    assert problem(agent.post(LOCK)) == (409, "busy")


def test_an_outage_is_not_shown_as_a_free_lock(network, make_agent):
    agent = make_agent(network)
    agent.get(LOCK).expect(200)
    network.cut()
    assert problem(agent.get(LOCK)) == (503, "unavailable")


@pytest.mark.parametrize("closed", ["", "/lock-0000000000", "/lock-0000000001"])
@pytest.mark.parametrize("route", ["locks", "elections"])
def test_a_caller_with_no_token_is_refused_from_the_moment_that_an_acl_closes(
    zk, make_agent, tmp_path, route, closed
):
    digest = tmp_path / "digest"
    digest.write_text("agent:secret")
    digest.chmod(0o600)
    zk.client.add_auth("digest", "agent:secret")
    agent = make_agent(zookeeper={"digest_file": str(digest)})
    for _ in range(2):
        zk.client.create("/locks/a/lock-", b"hunter2", sequence=True, makepath=True)
    target = f"/v1/{route}/locks/a"
    for _ in range(2):
        assert "hunter2" in agent.get(target, unix=False).text
        zk.client.set_acls(f"/locks/a{closed}", CLOSED)
        reply = agent.get(target, unix=False)
        assert problem(reply) == (403, "not_authorised")
        assert "hunter2" not in reply.text and "lock-0" not in reply.text
        assert "hunter2" in agent.get(target, unix=True).text
        zk.client.set_acls(f"/locks/a{closed}", OPEN_ACL_UNSAFE)


def test_nothing_is_shown_of_a_path_that_is_no_lock(zk, agent):
    for number, child in enumerate(["unlock-0000000001", "payroll", "pin__lock__0000000001"]):
        zk.put(f"/vault{number}/{child}", b"hunter2")
        reply = agent.get(f"/v1/locks/vault{number}", unix=True)
        assert problem(reply) == (409, "conflict")
        assert "hunter2" not in reply.text and child not in reply.text
