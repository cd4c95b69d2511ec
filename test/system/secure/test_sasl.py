"""DIGEST-MD5 and Kerberos, with and without TLS."""

import itertools
import struct
import uuid
from pathlib import Path
from signal import SIGKILL

import pytest
from kazoo.exceptions import NoAuthError
from kazoo.security import Permissions, make_acl

from harness import free_port, wait_for_value, wait_until, wire
from harness.catalog import status, wait_in_sync
from harness.causes import wait_for_cause
from harness.kdc import Kdc
from harness.local import owner_of, reach, registered_path, unchecked
from harness.pipe import Pipe
from harness.recipes import Asking, take
from harness.security import CLEAR, PASSWORDS

digest = pytest.mark.parametrize("sasl", ["DIGEST-MD5"])
kerberos = pytest.mark.parametrize("sasl", ["GSSAPI"])
both = pytest.mark.parametrize("sasl", ["DIGEST-MD5", "GSSAPI"])
on_both_versions = pytest.mark.parametrize(
    "version", [None, pytest.param("3.9", marks=pytest.mark.spring)]
)
NO_SASL = {"sasl_file": None, "kerberos": None}
JAAS = """Client {
  org.apache.zookeeper.server.auth.DigestLoginModule required
  username="host1" password="lonely-secret:1";
};"""


@pytest.fixture
def make_principal(security):
    """Each has a name of its own, since the KDC is shared."""
    return lambda **options: security.kdc.add(f"zkside/{uuid.uuid4().hex[:8]}", **options)


@pytest.fixture
def second_identity(security, make_principal, make_certificate, secret_file):
    if security.kdc:
        return {"kerberos": make_principal()}
    own = make_certificate(issuer=security.authority)  # Its subject is an identity too.
    return {
        "sasl_file": secret_file(f"host2:{PASSWORDS['host2']}"),
        "cert_file": str(own.file),
        "key_file": str(own.key_file),
    }


def reconnect(agent, network):
    connected_at = network.connected_at
    network.disconnect()
    wait_until(lambda: network.connected_at > connected_at)
    wait_in_sync(agent)


@on_both_versions
@pytest.mark.parametrize(
    "sasl, tls",
    [(None, True), *itertools.product(["DIGEST-MD5", "GSSAPI"], [False, True])],
)
def test_the_main_job_and_an_unseen_restart(zk, shared_zookeeper, make_agent, tls):
    port = shared_zookeeper.secure_port if tls else shared_zookeeper.port
    zk.put("/config/orders/colour", b"green")
    settings = {} if tls else CLEAR
    agent = make_agent(f"localhost:{port}{zk.chroot}", zookeeper=settings, services=[unchecked()])
    path = registered_path(agent, zk)
    ids = zk.put_instances("billing", 600)
    wait_for_value(lambda: agent.ids("billing"), ids)
    take(agent, "/v1/locks/locks/a").release()
    wait_until(lambda: "green" in agent.get("/v1/config/orders", unix=True).text)
    assert status(agent)["zookeeper"]["server"] == f"127.0.0.1:{port}"
    assert "lost the connection" not in agent.log

    session = owner_of(zk, path)
    with zk.assert_no_writes("/services"):
        agent.restart(SIGKILL)
        reach(agent, "registered")
    agent.put("/v1/local/k?wait=20s", json=unchecked("later")).expect(200)
    assert owner_of(zk, registered_path(agent, zk, "k")) == session
    agent.stop()
    assert zk.ids("orders") == []


@both
def test_our_node_is_for_our_identity_to_change(zk, connect, security, make_agent):
    path = registered_path(make_agent(connect(), services=[unchecked()]), zk)
    with pytest.raises(NoAuthError):
        zk.client.set(path, b"")
    name = security.settings["kerberos"]["principal"] if security.kdc else "host1"
    rights = {(acl.id.scheme, acl.id.id): acl.perms for acl in zk.client.get_acls(path)[0]}
    rights.pop(("x509", "CN=client"), None)
    assert rights == {("sasl", name): Permissions.ALL, ("world", "anyone"): Permissions.READ}


@both
def test_hosts_with_different_identities_share_services_locks_and_rules(
    zk, connect, security, make_agent, second_identity
):
    first = make_agent(connect(), services=[unchecked(port=1)])
    reach(first, "registered", "orders-1")
    second = make_agent(connect(), zookeeper=second_identity, services=[unchecked(port=2)])
    wait_until(lambda: len(first.ids("orders")) == len(second.ids("orders")) == 2)

    lease = take(first, "/v1/locks/locks/a")
    waiter = Asking(second, "/v1/locks/locks/a?wait=20s")
    wait_until(lambda: len(zk.children("/locks/a")) == 2)
    lease.release()
    assert waiter.granted().fence > lease.fence

    assert first.cli("disable", "orders", "127.0.0.1:2").returncode == 0
    reach(second, "disabled", "orders-2")
    # Rules belong to the user that made them, but not to one host's principal.
    change = second.cli("enable", "orders", "127.0.0.1:2")
    addition = second.put("/v1/rules/billing", json={"disabled": [{"id": "a"}]})
    assert (change.returncode, addition.status) == ((0, 200) if security.kdc else (1, 403))
    assert ("may change the traffic rules" in first.log) == bool(security.kdc)
    notes = [(note["kind"], note["path"]) for note in second.get("/v1/doctor").json["notes"]]
    assert notes == ([("open_rules", "/zkside/services")] if security.kdc else [])


@kerberos
def test_a_digest_protects_the_rules_of_hosts_with_their_own_principals(
    zk, connect, secret_file, second_identity, make_agent
):
    digest = {"digest_file": secret_file("fleet:secret")}
    first = make_agent(connect(), zookeeper=digest)
    first.put("/v1/rules/orders", json={"disabled": [{"id": "a"}]}).expect(200)
    assert "may change the traffic rules" not in first.log
    for settings, answer in [(second_identity, 403), (second_identity | digest, 200)]:
        agent = make_agent(connect(), zookeeper=settings)
        agent.put("/v1/rules/billing", json={"disabled": [{"id": "b"}]}).expect(answer)
        agent.delete("/v1/rules/orders", headers={"If-Match": "*"}).expect(answer)


@kerberos
def test_the_acl_of_the_rules_root_says_who_may_change_rules(
    zk, connect, security, make_principal, make_agent
):
    colleague, outsider = make_principal(), make_principal()
    allowed = [security.settings["kerberos"]["principal"], colleague["principal"]]
    acl = [make_acl("sasl", name, all=True) for name in allowed]
    zk.put("/zkside/services", b"")
    zk.client.set_acls("/zkside/services", [*acl, make_acl("world", "anyone", read=True)])
    make_agent(connect()).put("/v1/rules/orders", json={"disabled": [{"id": "a"}]}).expect(200)
    for identity, answer in [(outsider, 403), (colleague, 200)]:
        agent = make_agent(connect(), zookeeper={"kerberos": identity})
        rules = {"disabled": [{"id": "b"}]}
        agent.put("/v1/rules/orders", json=rules, headers={"If-Match": "*"}).expect(answer)


@both
def test_no_secret_is_shown(zk, network, security, secret_file, make_agent):
    agent = make_agent(
        f"localhost:{network.port}{zk.chroot}", services=[unchecked()], log={"level": "debug"}
    )
    take(agent, "/v1/locks/locks/a")
    reach(agent, "registered")
    reconnect(agent, network)
    agents, secrets = [agent], [PASSWORDS["host1"], security.client.key_file.read_text().split()[3]]
    if not security.kdc:
        wrong = {"sasl_file": secret_file("host1:mistyped-secret")}
        agents.append(make_agent(network, zookeeper=wrong, log={"level": "debug"}, ready=False))
        wait_for_cause(agents[-1], "wrong user or password")
        secrets.append("mistyped-secret")

    shown = ""
    for each in agents:
        for route in ("/v1/local", "/v1/status", "/v1/explain/orders", "/metrics"):
            shown += each.get(route, unix=True).text
        shown += repr(each.cli("doctor")) + repr(each.cli("validate", each.config_file)) + each.log
        for name in ("cmdline", "environ"):
            shown += Path(f"/proc/{each.process.pid}/{name}").read_text()
    shown += (agent.state_dir / "session").read_text()
    assert [secret for secret in secrets if secret in shown] == []
    assert not [s for s in network.sessions.values() if s.password.hex() in agent.log]


@both
def test_an_agent_without_sasl_is_told_which_keys_to_set(connect, make_agent):
    wait_for_cause(make_agent(connect(), zookeeper=NO_SASL, ready=False), "zookeeper.sasl_file")


def test_a_server_without_sasl_is_named(connect, secret_file, make_agent):
    agent = make_agent(connect(), zookeeper={"sasl_file": secret_file("a:b")}, ready=False)
    wait_for_cause(agent, "does not offer SASL")


# DIGEST-MD5


@digest
@pytest.mark.parametrize("form", ["{}", "{}\n", "{}\r\n", "\ufeff{}\r\n", "{}\n\n"])
def test_the_file_as_people_save_it(connect, secret_file, make_agent, form):
    """This password has a colon, a space and a letter outside ASCII."""
    path = secret_file(form.format(f"host2:{PASSWORDS['host2']}"))
    make_agent(connect(), zookeeper={"sasl_file": path})


@digest
@pytest.mark.parametrize(
    "content, words",
    [
        ("lonely-secret\n", "user:password"),
        (":lonely-secret", "user:password"),
        (JAAS, "is a JAAS file"),
        (JAAS.replace("\n", " "), "is a JAAS file"),
    ],
)
def test_a_wrong_file_is_named_and_not_quoted(connect, secret_file, make_agent, content, words):
    agent = make_agent(connect(), zookeeper={"sasl_file": secret_file(content)}, start=False)
    agent.launch()
    assert agent.wait() != 0
    assert words in agent.log and "lonely-secret" not in agent.log


@digest
@on_both_versions
@pytest.mark.parametrize("content", ["host1:wrong", "nobody:wrong"])
def test_a_wrong_password_is_named(zk, connect, secret_file, make_agent, content):
    settings = {"sasl_file": secret_file(content)}
    agent = make_agent(connect(), zookeeper=settings, services=[unchecked()], ready=False)
    wait_for_cause(agent, "wrong user or password")
    assert zk.ids("orders") == []


@digest
@pytest.mark.large
def test_a_server_that_lets_failed_logins_in_is_not_used_anonymously(
    make_zookeeper, secret_file, make_agent
):
    server = make_zookeeper(config=["enforce.auth.enabled=false", "allowSaslFailedClients=true"])
    make_agent(server, zookeeper=NO_SASL)
    agent = make_agent(server, zookeeper={"sasl_file": secret_file("host1:wrong")}, ready=False)
    wait_for_cause(agent, "wrong user or password")


@digest
def test_a_password_that_stops_working_frees_our_nodes_until_it_is_corrected(
    zk, network, secret_file, make_agent
):
    """Each refused attempt renews the session, so they could stay for ever."""
    right = f"host1:{PASSWORDS['host1']}"
    path = Path(secret_file(right))
    settings = {"sasl_file": str(path), "session_timeout": "2s"}
    agent = make_agent(network, zookeeper=settings, services=[unchecked()])
    registered_path(agent, zk)
    path.write_text("host1:wrong")
    network.disconnect()
    wait_for_cause(agent, "wrong user or password")
    wait_for_value(lambda: zk.ids("orders"), [])
    path.write_text(right)
    wait_until(lambda: zk.ids("orders"))


@digest
def test_a_reload_says_that_a_new_user_needs_a_restart(connect, secret_file, make_agent):
    path = Path(secret_file(f"host1:{PASSWORDS['host1']}"))
    agent = make_agent(connect(), zookeeper={"sasl_file": str(path)})
    for content, keys in [("host1:new", []), ("host2:new", ["zookeeper.sasl_file"])]:
        path.write_text(content)
        assert agent.post("/v1/reload").expect(200).json == {"needs_restart": keys}


def test_a_server_that_does_not_know_the_password_is_sent_no_request(
    listen, secret_file, make_agent
):
    ops = []

    def agree_to_everything(peer):
        wire.receive(peer)
        peer.sendall(wire.sized(struct.pack(">iiq", 0, 30000, 1) + wire.sized(bytes(16)) + b"\0"))
        challenge = b'realm="zk-sasl-md5",nonce="abc",charset=utf-8,algorithm=md5-sess'
        for token in (challenge, b"rspauth=" + b"0" * 32, b""):
            xid, op = struct.unpack_from(">ii", wire.receive(peer))
            ops.append(op)
            peer.sendall(wire.sized(struct.pack(">iqi", xid, 0, 0) + wire.sized(token)))

    settings = CLEAR | {"sasl_file": secret_file("a:b")}
    agent = make_agent(listen(agree_to_everything), zookeeper=settings, ready=False)
    wait_for_cause(agent, "by SASL who it is")
    assert set(ops) - {wire.Op.CLOSE} == {wire.Op.SASL}


# Kerberos


@pytest.fixture
def way_to_kdc(security, owner):
    """A `Pipe` to the shared KDC, which an agent uses if it is given its `environment`."""
    pipe = owner.own(Pipe(security.kdc.port))
    pipe.environment = {"KRB5_CONFIG": str(Kdc.write_config(owner.path("krb5.conf"), pipe.port))}
    return pipe


@kerberos
def test_a_ticket_is_renewed_before_it_is_needed(
    zk, network, security, way_to_kdc, make_principal, make_agent
):
    identity = make_principal(ticket_seconds=2)
    agent = make_agent(
        f"localhost:{network.port}{zk.chroot}",
        zookeeper={"kerberos": identity},
        env=way_to_kdc.environment,
        log={"level": "debug"},
    )
    security.kdc.admin("modify_principal", "-maxlife", "1h", identity["principal"])
    agent.wait_for_log("got a Kerberos ticket for localhost, valid for 1h")
    assert "lost the connection" not in agent.log
    way_to_kdc.black_hole()
    reconnect(agent, network)
    assert status(agent)["zookeeper"]["sessions"] == 1


@kerberos
def test_the_first_login_to_another_server_needs_no_kdc(
    zk, resolver, way_to_kdc, make_network, make_agent
):
    """The KDC knows only one of the two names, so that one is kept out of reach at first."""
    resolver.set("zk.test", "127.0.0.1")
    first, second = make_network(zk), make_network(zk)
    second.cut()
    agent = make_agent(
        f"zk.test:{first.port},localhost:{second.port}{zk.chroot}",
        env=way_to_kdc.environment,
        log={"level": "debug"},
        ready=False,
    )
    agent.wait_for_log("warning cannot prepare the next login to zk.test: no Kerberos ticket")
    agent.wait_for_log("got a Kerberos ticket for localhost")
    way_to_kdc.black_hole()
    second.heal()
    agent.wait_ready()


@kerberos
def test_a_valid_ticket_is_used_again(zk, network, security, make_principal, make_agent):
    identity = make_principal()
    agent = make_agent(f"localhost:{network.port}{zk.chroot}", zookeeper={"kerberos": identity})
    security.kdc.admin("delete_principal", "-force", identity["principal"])
    reconnect(agent, network)


@kerberos
def test_an_outdated_keytab_is_named_and_its_successor_needs_no_restart(
    connect, security, make_principal, make_agent
):
    identity = make_principal()
    security.kdc.admin("change_password", "-randkey", identity["principal"])
    agent = make_agent(connect(), zookeeper={"kerberos": identity}, ready=False)
    wait_for_cause(agent, "no Kerberos ticket")
    security.kdc.admin("ktadd", "-k", identity["keytab"], identity["principal"])
    agent.wait_ready()


@kerberos
def test_other_reasons_for_a_missing_ticket_are_named(connect, resolver, make_agent, tmp_path):
    resolver.set("zk.test", "127.0.0.1")
    agent = make_agent(connect("zk.test"), ready=False)
    assert "no Kerberos ticket" in wait_for_cause(agent, "zookeeper/zk.test")

    no_kdc = {"KRB5_CONFIG": str(Kdc.write_config(tmp_path / "krb5.conf", free_port()))}
    agent = make_agent(connect(), env=no_kdc, ready=False)
    assert "no Kerberos ticket" in wait_for_cause(agent, "Cannot contact any KDC")


@kerberos
def test_a_ticket_that_the_server_cannot_read_is_named(connect, owner, make_agent):
    """Another KDC, with other keys for the same names."""
    kdc = owner.own(Kdc(owner.path("kdc")))
    kdc.add("zookeeper/localhost")
    settings = {"kerberos": kdc.add("zkside/host1")}
    agent = make_agent(connect(), zookeeper=settings, env=kdc.environment, ready=False)
    wait_for_cause(agent, "refuses the Kerberos ticket")
    # Had the server's key just changed, a new ticket would work.
    wait_until(lambda: kdc.logins(settings["kerberos"]["principal"]) >= 2)


@kerberos
def test_the_users_own_ticket_cache_is_left_alone(connect, make_agent, tmp_path):
    make_agent(connect(), env={"KRB5CCNAME": f"FILE:{tmp_path}/cache"}).stop()
    assert not (tmp_path / "cache").exists()
