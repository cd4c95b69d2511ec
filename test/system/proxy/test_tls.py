"""Secure instances."""

import ssl
import textwrap

from harness import wait_until
from harness.http2 import Http2


def add_secure(proxy, name, backend, **fields):
    proxy.add(name, backend.port, sslPort=backend.port, **fields)


def test_the_authority_and_the_name_are_verified(
    make_proxy, make_backend, make_certificate, resolver
):
    authority = make_certificate("DNS:authority.test")
    proxy = make_proxy(ca_file=str(authority.file))
    resolver.set("orders.test", "127.0.0.1")
    for name, certificate, address, expected in [
        ("by-address", make_certificate("IP:127.0.0.1", issuer=authority), "127.0.0.1", 200),
        ("by-name", make_certificate("DNS:orders.test", issuer=authority), "orders.test", 200),
        ("other-name", make_certificate("DNS:other.test", issuer=authority), "orders.test", 502),
        ("other-address", make_certificate("IP:127.0.0.2", issuer=authority), "127.0.0.1", 502),
        ("other-authority", make_certificate("IP:127.0.0.1"), "127.0.0.1", 502),
    ]:
        backend = make_backend(tls=certificate.context, body="x" * 3_000_000)
        add_secure(proxy, name, backend, address=address)
        reply = proxy.call(f"http://{name}/", "POST", body="y" * 3_000_000)
        assert reply.status == expected, name
        if expected == 200:
            assert len(reply.body) == 3_000_000
        else:
            assert "TLS: " in reply.json["detail"] and backend.requests == []


def test_a_client_certificate_is_shown_and_a_renewed_authority_needs_no_restart(
    make_proxy, make_backend, make_certificate
):
    served, old, own = (make_certificate("IP:127.0.0.1") for _ in range(3))
    served.context.verify_mode = ssl.CERT_REQUIRED
    served.context.load_verify_locations(own.file)
    proxy = make_proxy(ca_file=str(old.file), cert_file=str(own.file), key_file=str(own.key_file))
    add_secure(proxy, "orders", make_backend(tls=served.context))
    assert proxy.call("http://orders/").status == 502
    old.file.write_bytes(served.file.read_bytes())
    wait_until(lambda: proxy.call("http://orders/").status == 200)

    anonymous = make_proxy(ca_file=str(served.file))
    assert anonymous.call("http://orders/").status == 502


def test_validate_says_why_a_file_is_unusable(zkside, make_certificate, tmp_path):
    pem = make_certificate("IP:127.0.0.1").file.read_text()
    ca_file, config = tmp_path / "ca.pem", tmp_path / "zkside.yaml"
    config.write_text(f"zookeeper: {{connect: 127.0.0.1}}\nproxy: {{ca_file: {ca_file}}}\n")
    for text, is_misplaced in [
        (textwrap.indent(pem, "  "), True),
        (pem.strip() + pem, True),
        (pem[:100], False),
    ]:
        ca_file.write_text(text)
        result = zkside.run("validate", config)
        assert result.returncode != 0 and f"{ca_file}: cannot read PEM" in result.stderr
        assert ("each -----BEGIN must start a line" in result.stderr) == is_misplaced
    ca_file.write_text(pem + pem)
    assert zkside.run("validate", config).returncode == 0


def test_an_http2_caller_reaches_a_secure_instance_that_speaks_http1(
    make_proxy, make_backend, make_certificate
):
    certificate = make_certificate("IP:127.0.0.1")
    proxy = make_proxy(ca_file=str(certificate.file))
    add_secure(proxy, "orders", make_backend(tls=certificate.context))
    with proxy.connect() as wire:
        caller = Http2(wire)
        caller.start()
        assert caller.read().body == b"ok"


def test_a_caller_that_does_its_own_tls_gets_a_tunnel(proxy, make_backend, make_certificate):
    certificate = make_certificate("DNS:orders")
    add_secure(proxy, "orders", make_backend(tls=certificate.context))
    context = ssl.create_default_context(cafile=certificate.file)
    with proxy.tunnel("orders:443") as wire:
        with context.wrap_socket(wire.socket, server_hostname="orders") as secure:
            secure.sendall(b"GET / HTTP/1.1\r\nHost: orders\r\n\r\n")
            assert secure.recv(12) == b"HTTP/1.1 200"
