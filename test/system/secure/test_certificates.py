"""TLS to ZooKeeper: which servers an agent trusts, and how it shows who it is."""

import os
import shutil
import subprocess

import pytest
from kazoo.security import make_acl

from harness import wait_for_value, wait_until
from harness.catalog import status
from harness.causes import wait_for_cause
from harness.local import reach, unchecked
from harness.pipe import Pipe
from harness.security import CLEAR
from harness.terminal import Terminal

STORE_PASSWORD = "changeit"
needs_certificate = pytest.mark.parametrize("sasl", ["DIGEST-MD5"])  # That server demands one.


def identity(certificate):
    return {"cert_file": str(certificate.file), "key_file": str(certificate.key_file)}


def refusal(agent):
    """Why it will not start, as both it and `validate` say."""
    verdict = agent.cli("validate", agent.config_file)
    agent.launch()
    assert verdict.returncode != 0 and agent.wait() != 0
    reason = verdict.stderr.removeprefix("zkside: ").strip()
    assert reason in agent.log
    return reason


def test_the_name_in_the_connect_string_is_verified(connect, resolver, make_agent):
    for name in ("zk.test", "zk.test.", "other.test", "shop_zk_1"):
        resolver.set(name, "127.0.0.1")
    for host in ("zk.test", "ZK.test", "zk.test.", "127.0.0.1"):
        make_agent(connect(host))
    # The certificate has the address that this name resolves to, which must not count.
    wait_for_cause(make_agent(connect("other.test"), ready=False), "another name")
    # Java would refuse to be greeted by this name, before it had shown its certificate.
    wait_for_cause(make_agent(connect("shop_zk_1"), ready=False), "another name")


@pytest.mark.parametrize(
    "names, host, trusted",
    [
        (["DNS:*.zk.test"], "one.zk.test", True),
        (["DNS:*.zk.test"], "deep.one.zk.test", False),
        (["IP:127.0.0.2"], "127.0.0.1", False),
        (["DNS:localhost"], "127.0.0.1", False),
    ],
)
def test_a_server_is_told_nothing_unless_its_certificate_has_the_name(
    zk, network, security, resolver, make_certificate, make_agent, names, host, trusted
):
    network.certificate = make_certificate(*names, issuer=security.authority)
    resolver.set(host, "127.0.0.1")
    agent = make_agent(f"{host}:{network.port}{zk.chroot}", ready=trusted)
    if not trusted:
        wait_for_cause(agent, "another name")
    assert bool(network.sessions) == trusted


def test_each_server_is_held_to_its_own_name(
    zk, security, resolver, make_network, make_certificate, make_agent
):
    one, two = make_network(zk), make_network(zk)
    for name in ("one.test", "two.test"):
        resolver.set(name, "127.0.0.1")
    one.certificate = two.certificate = make_certificate("DNS:one.test", issuer=security.authority)
    agent = make_agent(f"one.test:{one.port},two.test:{two.port}{zk.chroot}")
    one.cut()
    refused = two.connections
    wait_until(lambda: two.connections >= refused + 2)
    assert not two.sessions

    two.certificate = make_certificate("DNS:two.test", issuer=security.authority)
    wait_for_value(lambda: status(agent)["zookeeper"]["server"], two.address)


def test_one_bad_certificate_among_good_ones_is_logged_and_passed_over(
    zk, security, make_network, make_certificate, make_agent
):
    bad, *good = networks = [make_network(zk) for _ in range(3)]
    bad.certificate = make_certificate("IP:127.0.0.1", issuer=security.authority, expired=True)
    agent = make_agent(",".join(n.address for n in networks) + zk.chroot, services=[unchecked()])
    reach(agent, "registered")
    for network in good:
        network.cut()
    agent.wait_for_log(f"{bad.address}: TLS: the server's certificate has expired")
    good[0].heal()
    wait_for_value(lambda: status(agent)["zookeeper"]["server"], good[0].address)
    assert status(agent)["zookeeper"]["sessions"] == 1 and not bad.sessions


def test_the_systems_bundle_is_trusted_unless_there_is_a_ca_file(
    connect, security, make_certificate, make_agent
):
    bundle = {"SSL_CERT_FILE": str(security.authority.file)}
    make_agent(connect(), zookeeper={"ca_file": None}, env=bundle)
    for ca_file, env in [(None, {}), (str(make_certificate().file), bundle)]:
        agent = make_agent(connect(), zookeeper={"ca_file": ca_file}, env=env, ready=False)
        wait_for_cause(agent, "not trusted")


def test_an_expired_server_is_named_and_used_once_it_has_renewed(
    network, security, make_certificate, make_agent
):
    network.certificate = make_certificate("IP:127.0.0.1", issuer=security.authority, expired=True)
    agent = make_agent(network, ready=False)
    wait_for_cause(agent, "the server's certificate has expired")
    network.certificate = security.server
    agent.wait_ready()
    assert status(agent)["zookeeper"]["problem"] is None


def test_tls_on_one_side_only_is_named(shared, connect, make_agent):
    plain = shared.zookeeper(None, None)
    wait_for_cause(make_agent(plain, ready=False), "does not speak TLS")
    wait_for_cause(make_agent(connect(), zookeeper=CLEAR, ready=False), "TLS")


@needs_certificate
@pytest.mark.parametrize("version", [None, pytest.param("3.9", marks=pytest.mark.spring)])
def test_what_is_wrong_with_our_certificate_is_named(
    connect, security, make_certificate, make_agent
):
    expired = make_certificate(issuer=security.authority, expired=True)
    for settings, words in [
        ({"cert_file": None, "key_file": None}, "demands a client certificate"),
        (identity(make_certificate()), "refuses this host's certificate"),
        (identity(expired), "this host's certificate has expired"),
    ]:
        agent = make_agent(connect(), zookeeper=settings, ready=False)
        assert words in wait_for_cause(agent)
        agent.stop()


def test_a_renewed_ca_file_needs_no_restart(connect, security, make_certificate, make_agent):
    trusted = make_certificate().file
    agent = make_agent(connect(), zookeeper={"ca_file": str(trusted)}, ready=False)
    wait_for_cause(agent, "not trusted")
    trusted.write_text(trusted.read_text() + security.authority.file.read_text())
    agent.wait_ready()


@needs_certificate
def test_a_renewed_certificate_is_shown_on_the_next_connection(
    zk, shared_zookeeper, security, owner, make_certificate, make_agent
):
    old, new = (make_certificate(common_name=n, issuer=security.authority) for n in ("old", "new"))
    zk.put("/services/orders", b"")
    only_new = [make_acl("x509", "CN=new", all=True), make_acl("world", "anyone", read=True)]
    zk.client.set_acls("/services/orders", only_new)
    pipe = owner.own(Pipe(shared_zookeeper.secure_port))
    agent = make_agent(
        f"localhost:{pipe.port}{zk.chroot}", zookeeper=identity(old), services=[unchecked()]
    )
    reach(agent, "refused")

    # A connection may come between the renewal of one file and that of the other.
    shutil.copy(new.file, old.file)
    pipe.disconnect()
    agent.wait_for_log("lost the connection")
    shutil.copy(new.key_file, old.key_file)
    pipe.disconnect()
    reach(agent, "registered")
    assert status(agent)["zookeeper"]["sessions"] == 1


@needs_certificate
def test_pem_files_as_people_save_them(
    connect, security, make_certificate, secret_file, make_agent
):
    intermediate = make_certificate(issuer=security.authority)
    own = make_certificate(issuer=intermediate)

    def from_windows(*paths):
        text = "".join(path.read_text() for path in paths)
        return secret_file("\ufeff" + text.replace("\n", "\r\n"))

    everything = from_windows(own.key_file, own.file, intermediate.file)
    settings = {"cert_file": everything, "key_file": everything}
    make_agent(connect(), zookeeper=settings | {"ca_file": from_windows(security.authority.file)})


@needs_certificate
def test_a_file_that_cannot_work_is_named(connect, security, make_agent, tmp_path):
    locked = tmp_path / "locked.pem"
    command = ["openssl", "pkey", "-in", security.client.key_file, "-aes128", "-passout", "pass:x1"]
    subprocess.run([*command, "-out", locked], check=True)
    for key, path, words in [
        ("ca_file", tmp_path / "missing.pem", "No such file"),
        ("ca_file", security.client.key_file, "cannot read PEM certificates"),
        ("key_file", security.server.key_file, "the key does not match"),
        ("key_file", locked, "the key is encrypted"),
    ]:
        agent = make_agent(connect(), zookeeper={key: str(path)}, start=False)
        assert f"{path}: {words}" in refusal(agent)


@needs_certificate
def test_a_der_file_gets_a_command_that_converts_it(connect, security, make_agent, tmp_path):
    agent = make_agent(connect(), start=False)
    for key, reader in [("ca_file", "x509"), ("cert_file", "x509"), ("key_file", "pkey")]:
        der = tmp_path / f"the {key}"
        writing = ["-in", security.settings[key], "-outform", "DER", "-out", der]
        subprocess.run(["openssl", reader, *writing], check=True)
        agent.configure(zookeeper={key: str(der)})
        command = refusal(agent).partition("DER, expected PEM; convert it with: ")[2]
        subprocess.run(command, shell=True, cwd=tmp_path, check=True)
        agent.configure(zookeeper={key: str(tmp_path / command.split()[-1])})
    agent.start()


def run_at_a_terminal(terminal, command):
    """Gives the password whenever it is asked for, and overwrites nothing."""
    terminal.type(f"{command}\n")
    while not (prompt := terminal.expect(r"(?i)(password: *$)|\[no\]: *$|\[(\d+)\]\$ $"))[2]:
        terminal.type(f"{STORE_PASSWORD if prompt[1] else ''}\n")
    assert prompt[2] == "0", terminal.screen


@pytest.mark.large
@needs_certificate
@pytest.mark.parametrize("kind", ["JKS", "PKCS12"])
def test_a_java_key_store_gets_a_command_that_converts_it(
    connect, security, owner, make_agent, tmp_path, kind
):
    trust, keys, client = tmp_path / "the trust store", tmp_path / "host's keys", security.client
    for command in [
        ["openssl", "pkcs12", "-export", "-in", client.file, "-inkey", client.key_file,
         "-out", "source", "-passout", f"pass:{STORE_PASSWORD}"],
        ["keytool", "-importkeystore", "-srckeystore", "source", "-srcstorepass", STORE_PASSWORD,
         "-destkeystore", keys, "-deststoretype", kind, "-deststorepass", STORE_PASSWORD],
        ["keytool", "-importcert", "-noprompt", "-file", security.authority.file,
         "-keystore", trust, "-storetype", kind, "-storepass", STORE_PASSWORD],
    ]:
        subprocess.run(command, cwd=tmp_path, check=True, capture_output=True)
    stores = {"ca_file": str(trust), "cert_file": str(keys), "key_file": str(keys)}
    agent = make_agent(connect(), zookeeper=stores, start=False)
    terminal = owner.own(Terminal({"PATH": os.environ["PATH"], "LANG": "C.UTF-8"}, tmp_path))

    for key, store in stores.items():
        problem = refusal(agent)
        assert f"{store}: a Java key store" in problem
        command = problem.partition("convert it with: ")[2]
        run_at_a_terminal(terminal, command)
        agent.configure(zookeeper={key: str(tmp_path / command.split()[-1])})
    agent.start()
