"""What each kind of check sends, and what it takes for a pass."""

import base64
import contextlib
import gzip
import json
import os
import shutil
import ssl
from pathlib import Path

import pytest

from harness import free_port, wait_for_value, wait_until
from harness.checks import GrpcServer, checked, local, probed, wait_for_state
from harness.listener import Listener

ACTUATOR = "application/vnd.spring-boot.actuator.v3+json"


@pytest.fixture
def verdicts(zk, make_agent):
    """Run services until each has a result; check ZooKeeper against it; give the summaries."""

    def run(services, **options):
        run.agent = make_agent(services=services, **options)
        found = {service["key"]: probed(run.agent, service["key"]) for service in services}
        for name, check in found.items():
            wait_for_value(lambda: len(zk.ids(name)), int(check["up"]))
        return {name: (check["up"], check["summary"]) for name, check in found.items()}

    return run


def test_http_judges_status_and_text(verdicts, make_backend):
    def service(name, code, body="ok", **check):
        return checked(name, make_backend(status=code, body=body).port, {"http": "/", **check})

    assert verdicts([
        service("empty", 204, ""),
        service("busy", 503),
        service("missing", 404),
        service("found", 200, b"\0\xff all ready", body_contains="ready"),
        service("absent", 200, "warming up", body_contains="ready"),
        service("wanted", 401, status=[200, 401]),
        service("unwanted", 200, status=204),
    ]) == {
        "empty": (True, "status 204"),
        "busy": (False, "status 503"),
        "missing": (False, "status 404"),
        "found": (True, "status 200"),
        "absent": (False, "status 200, but the expected text is not in the body"),
        "wanted": (True, "status 401"),
        "unwanted": (False, "status 200"),
    }


def test_actuator_body_that_is_not_up_fails_despite_200(verdicts, make_backend):
    def service(name, document, path="/health", media_type="application/json"):
        backend = make_backend(body=json.dumps(document))
        backend.headers["Content-Type"] = media_type
        return checked(name, backend.port, {"http": path})

    found = verdicts([
        service("up", {"components": {"db": {"status": "DOWN"}}, "status": "UP"}),
        service("down", {"components": {"db": {"status": "UP"}}, "status": "DOWN"}),
        service("out", {"status": "OUT_OF_SERVICE"}),
        service("custom-type", {"status": "FATAL"}, media_type=ACTUATOR),
        service("custom-path", {"status": "FATAL"}, path="/actuator/health"),
        service("not-spring", {"status": "ok"}),
        service("large-up", {"status": "UP", "details": "x" * 200_000}),
        service("large-down", {"status": "DOWN", "details": "x" * 200_000}),
    ])
    assert {name for name, (up, _) in found.items() if up} == {"up", "not-spring", "large-up"}
    assert found["down"][1] == "status 200, but the body reports DOWN"


def test_a_body_that_says_down_fails_however_it_is_sent(verdicts, make_backend):
    def service(name, body, encoding=None, path="/health"):
        backend = make_backend(body=body)
        if encoding:
            backend.headers["Content-Encoding"] = encoding
        return checked(name, backend.port, {"http": path, "interval": "1s"})

    down, up = b'{"status":"DOWN"}', b'{"status":"UP"}'
    found = verdicts([
        service("word", '{"status":"unhealthy"}'),
        service("nested", '{"status":{"code":"DOWN"}}'),
        service("plain", "Unhealthy"),
        service("last", json.dumps({"components": {"db": "x" * 300_000}, "status": "DOWN"})),
        service("gzip", gzip.compress(down), "gzip"),
        service("mislabelled", down, "UTF-8"),
        service("gzip-up", gzip.compress(up), "gzip"),
        service("mislabelled-up", up, "UTF-8"),
        service("actuator-up", '{"status":"ok"}', path="/actuator/health"),
    ])
    assert {name for name, (up, _) in found.items() if up} == {n for n in found if "-up" in n}
    assert found["gzip"] == found["mislabelled"] == (False, "status 200, but the body reports DOWN")


def test_what_the_check_asks_for_outranks_the_body(verdicts, make_backend):
    def service(name, code, word, **check):
        body = json.dumps({"status": word, "components": {"db": {"status": "UP"}}})
        port = make_backend(status=code, body=body).port
        return checked(name, port, {"http": "/actuator/health", **check})

    found = verdicts([
        service("degraded", 200, "DEGRADED", body_contains="DEGRADED"),
        service("component", 200, "DOWN", body_contains='"db": {"status": "UP"}'),
        service("any-answer", 503, "DOWN", status=[200, 503]),
        service("unasked", 200, "DEGRADED"),
        service("wants-200", 200, "DOWN", status=200),
        service("wants-up", 200, "DOWN", body_contains='"status": "UP"'),
        service("wants-healthy", 200, "unhealthy", body_contains="healthy"),
    ])
    assert {n for n, (up, _) in found.items() if up} == {"degraded", "component", "any-answer"}


def test_a_large_page_is_read_to_its_end_and_closed_cleanly(verdicts, request):
    page, endings = b"x" * 300_000 + b"ready", []

    def serve(peer):
        peer.recv(4096)
        try:
            peer.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%s" % (len(page), page))
            endings.append(peer.recv(1))
        except OSError as error:
            endings.append(error)

    listener = Listener(serve, "127.0.0.1", None)
    listener.start()
    request.addfinalizer(listener.stop)
    found = verdicts([checked("page", listener.port, {"http": "/", "body_contains": "xready"})])
    wait_until(lambda: len(endings) >= 3)
    assert (found, endings[:3]) == ({"page": (True, "status 200")}, [b""] * 3)


def test_a_long_body_that_never_ends_is_judged_when_time_is_up(verdicts, backend):
    backend.body, backend.headers["Content-Length"] = "x" * 100_000, "200000"
    found = verdicts([checked("stream", backend.port, {"http": "/", "timeout": "1s"})])
    assert found == {"stream": (True, "status 200")}


def test_http_sends_headers_and_credentials_but_never_shows_them(make_agent, backend):
    backend.status, backend.body = 500, "stack trace"
    check = {
        "http": f"http://monitor:hunter2@{backend.address}/ready?deep=1",
        "headers": {"X-Key": "sesame", "Host": "orders.test"},
    }
    agent = make_agent(services=[checked("orders", backend.port, check)])
    seen = probed(agent, "orders")

    request = backend.requests[0]
    assert request.path == "/ready?deep=1"
    assert (request.headers["X-Key"], request.headers["Host"]) == ("sesame", "orders.test")
    assert base64.b64decode(request.headers["Authorization"].split()[1]) == b"monitor:hunter2"
    assert (seen["target"], seen["output"]) == (f"{backend.url}/ready?deep=1", "stack trace")
    for path in "/v1/local", "/v1/explain/orders":
        public, trusted = (agent.get(path, unix=unix).expect().text for unix in (False, True))
        assert "stack trace" in trusted and "deep=1" in trusted
        assert "stack trace" not in public and "deep=1" not in public
        assert "hunter2" not in trusted + agent.log and "sesame" not in trusted + agent.log


def test_http_follows_no_redirect_and_uses_no_proxy(verdicts, make_backend):
    elsewhere, moved = make_backend(), make_backend(status=302)
    moved.headers["Location"] = elsewhere.url
    proxies = {"http_proxy": elsewhere.url, "ALL_PROXY": elsewhere.url}
    found = verdicts([checked("orders", moved.port, {"http": "/"})], env=proxies)
    assert found == {"orders": (False, "status 302 (redirects are not followed)")}
    assert elsewhere.connections == 0


def test_http_copes_with_answers_that_are_not_proper(verdicts, request):
    def service(name, start, repeated=b"", **check):
        def serve(peer):
            peer.recv(4096)
            peer.sendall(start)
            while repeated:
                peer.sendall(repeated)

        listener = Listener(serve, "127.0.0.1", None)
        listener.start()
        request.addfinalizer(listener.stop)
        return checked(name, listener.port, {"http": "/", "interval": "1s", **check})

    head = b"HTTP/1.1 200 OK\r\n"
    found = verdicts([
        service("silent", b""),
        service("foreign", b"SSH-2.0-server\r\n"),
        service("cut", head + b"Content-Length: 100\r\n\r\nshort"),
        service("headers", head, b"X-More: " + b"x" * 1000 + b"\r\n"),
        service("endless", head + b"\r\n", b"x" * 8192),
        service("searched", head + b"\r\n", b"x" * 8192, body_contains="ready"),
    ])
    assert {name for name, (up, _) in found.items() if up} == {"endless"}
    assert found["silent"][1] == "the connection was closed with no answer"
    assert found["foreign"][1] == "the answer is not HTTP"
    assert found["headers"][1] == "sent more than 64 KiB of headers"
    assert "as much of the body as was read" in found["searched"][1]
    assert len(local(verdicts.agent, "endless")["checks"][0]["output"]) == 2048


def test_https_verifies_the_authority_and_the_name(verdicts, make_backend, make_certificate):
    by_address, by_name = make_certificate("IP:127.0.0.1"), make_certificate("DNS:orders.test")
    system = make_certificate("IP:127.0.0.1")

    def service(name, served, trusted=None, **check):
        if trusted:
            check["ca_file"] = str(trusted.file)
        port = make_backend(tls=served and served.context).port
        return checked(name, port, {"http": "/", "interval": "1s", **check}, secure=True)

    rejected = (False, "the certificate was not accepted")
    assert verdicts([
        service("trusted", by_address, by_address),
        service("named", by_name, by_name, server_name="orders.test"),
        service("system", system),
        service("unknown", by_address),
        service("only-the-file", system, by_address),
        service("wrong-name", by_name, by_name),
        service("other-name", by_name, by_name, server_name="billing.test"),
    ], env={"SSL_CERT_FILE": str(system.file)}) == {
        "trusted": (True, "status 200"),
        "named": (True, "status 200"),
        "system": (True, "status 200"),
        "unknown": rejected,
        "only-the-file": rejected,
        "wrong-name": rejected,
        "other-name": rejected,
    }


def test_a_certificate_with_no_names_is_trusted_only_if_it_is_the_ca_file(
    verdicts, make_backend, make_certificate
):
    own, twin = make_certificate(common_name="Unknown"), make_certificate(common_name="Unknown")
    issued = make_certificate(issuer=own)

    def service(name, served, trusted=own, **check):
        check = {"http": "/", "interval": "1s", "ca_file": str(trusted.file), **check}
        return checked(name, make_backend(tls=served.context).port, check, secure=True)

    found = verdicts([
        service("itself", own),
        service("issued-itself", issued, issued),
        service("issued-for-host", make_certificate("IP:127.0.0.1", issuer=own)),
        service("issued-for-common-name", make_certificate(common_name="127.0.0.1", issuer=own)),
        service("twin", twin),
        service("issued", issued),
        service("issued-for-other", make_certificate("IP:127.0.0.2", issuer=own)),
        service("name-demanded", own, server_name="orders.test"),
    ])
    rejected = {name for name, (_, why) in found.items() if "certificate was not accepted" in why}
    assert rejected == {"twin", "issued", "issued-for-other", "name-demanded"}
    assert all(up for name, (up, _) in found.items() if name not in rejected)


@pytest.mark.parametrize("kind", ["http", "grpc"])
def test_a_client_certificate_is_shown_and_comes_only_from_files(
    verdicts, owner, make_backend, make_certificate, kind
):
    served, client = make_certificate("IP:127.0.0.1"), make_certificate("DNS:monitor.test")
    if kind == "http":
        served.context.verify_mode = ssl.CERT_REQUIRED
        served.context.load_verify_locations(client.file)
        target, port = "/", make_backend(tls=served.context).port
    else:
        target, port = "", owner.own(GrpcServer({"": GrpcServer.SERVING}, served, client)).port

    def service(name, certificate=None, key=None):
        check = {kind: target, "interval": "1s", "ca_file": str(served.file)}
        if certificate:
            check |= {"cert_file": str(certificate.file), "key_file": str(key.key_file)}
        return checked(name, port, check, secure=True)

    found = verdicts([
        service("shown", client, client), service("none"), service("wrong-key", client, served)
    ])
    assert {name for name, (up, _) in found.items() if up} == {"shown"}
    assert "expected the PEM key of" in probed(verdicts.agent, "wrong-key")["output"]
    refusal = verdicts.agent.put("/v1/local/asked", json=service("asked", client, client))
    assert "only in the agent's own files" in refusal.expect(400).json["detail"]


def test_every_probe_verifies_the_certificate_anew(make_agent, make_backend, make_certificate):
    served, other = make_certificate("IP:127.0.0.1"), make_certificate("IP:127.0.0.1")
    backend = make_backend(tls=served.context)
    check = {"http": f"{backend.url}/", "ca_file": str(served.file)}
    agent = make_agent(services=[checked("orders", backend.port, check)])
    assert probed(agent, "orders", 3)["up"]
    os.replace(other.file, served.file)
    assert "certificate was not accepted" in wait_for_state(agent, "orders", "failing")["reason"]
    assert served.context.session_stats()["hits"] == 0


def test_ca_file_is_read_again_only_when_it_changes(
    make_agent, make_backend, make_certificate, tmp_path
):
    served, stale = make_certificate("IP:127.0.0.1"), make_certificate("IP:127.0.0.1")
    backend = make_backend(tls=served.context)
    bundle, padding = tmp_path / "bundle.pem", "# filler\n" * 100_000
    bundle.write_text(padding + stale.file.read_text())
    check = {"http": f"{backend.url}/", "ca_file": str(bundle)}
    agent = make_agent(services=[checked("orders", backend.port, check)])
    assert not probed(agent, "orders")["up"]

    def bytes_read():
        return int(Path(f"/proc/{agent.process.pid}/io").read_text().split()[1])

    before = bytes_read()
    assert before > len(padding)
    probed(agent, "orders", probed(agent, "orders")["failures"] + 12)
    assert bytes_read() - before < len(padding) / 10

    shutil.copy(served.file, bundle)
    wait_for_state(agent, "orders", "registered")
    bundle.unlink()
    assert "the CA file cannot be read" in wait_for_state(agent, "orders", "failing")["reason"]


def test_a_request_may_name_any_ca_file_and_is_shown_none(
    agent, make_backend, make_certificate, tmp_path
):
    certificate = make_certificate("IP:127.0.0.1")
    backend = make_backend(tls=certificate.context)

    def output(name, path):
        service = checked(name, backend.port, {"http": "/", "ca_file": str(path)}, secure=True)
        assert agent.put(f"/v1/local/{name}", json=service).status < 300
        return probed(agent, name)["output"].removeprefix(f"{path}: ")

    output("trusted", certificate.file)
    wait_for_state(agent, "trusted", "registered")

    os.mkfifo(tmp_path / "pipe")
    for name, text in {"empty": "", "large": "x" * (4 * 2**20 + 1), "secret": "hunter2"}.items():
        (tmp_path / name).write_text(text)
    expected = {
        "pipe": "not a regular file",
        "empty": "it is empty",
        "large": "over the limit of 4 MiB",
        "secret": "cannot read PEM certificates from it",
        "missing": "No such file or directory",
    }
    assert {name: output(name, tmp_path / name) for name in expected} == expected


def test_grpc_asks_the_health_service(verdicts, zk, owner, backend, make_certificate):
    certificate = make_certificate("DNS:orders.test")
    statuses = {"": GrpcServer.SERVING, "a.Up": GrpcServer.SERVING, "a.Out": GrpcServer.NOT_SERVING}
    plain = owner.own(GrpcServer(statuses))
    secure = owner.own(GrpcServer(statuses, certificate))
    bare = owner.own(GrpcServer(None))
    trust = {"ca_file": str(certificate.file), "server_name": "orders.test"}

    found = verdicts([
        checked("whole", plain.port, {"grpc": ""}),
        checked("named", plain.port, {"grpc": "a.Up"}),
        checked("out", plain.port, {"grpc": "a.Out"}),
        checked("unknown", plain.port, {"grpc": "a.Typo"}),
        checked("bare", bare.port, {"grpc": ""}),
        checked("tls", secure.port, {"grpc": "a.Up", **trust}, secure=True),
        checked("untrusted", secure.port, {"grpc": "a.Up", "interval": "1s"}, secure=True),
        checked("web", backend.port, {"grpc": "", "interval": "1s"}),
    ])
    assert {name for name, (up, _) in found.items() if up} == {"whole", "named", "tls"}
    assert found["out"][1] == "NOT_SERVING"
    assert "does not know" in found["unknown"][1]
    assert "does not offer" in found["bare"][1]
    assert probed(verdicts.agent, "unknown")["output"] == "no such service: a.Typo"
    for key in "whole", "named", "tls":
        assert probed(verdicts.agent, key, 5)["failures"] == 0

    statuses["a.Up"] = GrpcServer.NOT_SERVING
    wait_for_value(lambda: zk.ids("named") + zk.ids("tls"), [])
    plain.close()
    wait_until(lambda: probed(verdicts.agent, "whole")["outcome"] == "refused")


def test_a_host_passes_if_one_of_its_addresses_answers(verdicts, resolver, backend):
    resolver.set("localhost", "::1", "127.0.0.3", "127.0.0.1")
    dead = free_port()
    found = verdicts([
        checked("tcp", backend.port, {"tcp": f"localhost:{backend.port}"}),
        checked("http", backend.port, {"http": f"http://localhost:{backend.port}/"}),
        checked("dead-tcp", dead, {"tcp": f"localhost:{dead}"}),
        checked("dead-http", dead, {"http": f"http://localhost:{dead}/"}),
        checked("nameless", dead, {"tcp": f"nowhere.test:{dead}"}),
    ])
    assert found == {
        "tcp": (True, "connected"),
        "http": (True, "status 200"),
        "dead-tcp": (False, "connection refused"),
        "dead-http": (False, "connection refused"),
        "nameless": (False, "the host's name cannot be resolved"),
    }
    assert backend.requests[0].headers["Host"] == f"localhost:{backend.port}"


def test_an_address_or_a_name_that_hangs_does_not_hide_the_rest(verdicts, resolver, make_backend):
    good = make_backend()
    make_backend(host="127.0.0.2", port=good.port).hang()
    resolver.set("pair.test", "127.0.0.2", "127.0.0.1")
    resolver.hang("slow.test")
    assert verdicts([
        checked("pair", good.port, {"http": f"http://pair.test:{good.port}/", "timeout": "2s"}),
        checked("slow", good.port, {"http": f"http://slow.test:{good.port}/", "timeout": "300ms"}),
    ]) == {
        "pair": (True, "status 200"),
        "slow": (False, "the host's name was not resolved within 300ms"),
    }


def command(name, *words, **check):
    return checked(name, 8080, {"command": list(words), "interval": "1m", **check})


def test_command_passes_on_exit_status_zero_and_its_output_is_capped(verdicts):
    found = verdicts([
        command("literal", "echo", "a; b", "*"),
        command("fails", "sh", "-c", "echo broken >&2; exit 3"),
        command("missing", "/no/such/program"),
        command("chatty", "sh", "-c", "yes | head -c 1000000"),
        command("endless", "yes", timeout="15s"),
    ])
    assert found == {
        "literal": (True, "exit status 0"),
        "fails": (False, "exit status 3"),
        "missing": (False, "the command cannot be started"),
        "chatty": (True, "exit status 0"),
        "endless": (False, "wrote more than 16 MiB"),
    }
    output = {key: probed(verdicts.agent, key)["output"] for key in found}
    assert (output["literal"], output["fails"]) == ("a; b *", "broken")
    assert "/no/such/program" in output["missing"]
    assert output["chatty"] == ("y\n" * 1024).strip()


def test_command_inherits_no_secret_and_no_descriptor(make_agent):
    services = [command("env", "env"), command("files", "ls", "/proc/self/fd")]
    agent = make_agent(services=services, env={"DB_PASSWORD": "hunter2"})
    variables = dict(line.split("=", 1) for line in probed(agent, "env")["output"].split("\n"))
    assert set(variables) == {
        "PATH", "HOME", "LANG", "SERVICE_NAME", "SERVICE_ADDRESS", "SERVICE_PORT"
    }
    assert (variables["SERVICE_ADDRESS"], variables["SERVICE_PORT"]) == ("127.0.0.1", "8080")
    assert probed(agent, "files")["output"].split() == ["0", "1", "2", "3"]  # 3 is the listing's.


def is_alive(pid):
    with contextlib.suppress(FileNotFoundError, ProcessLookupError):
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    return False


@pytest.mark.parametrize("ending, outcome", [("wait", "timed_out"), ("exit 0", "passed")])
def test_command_leaves_nothing_of_its_process_group(make_agent, tmp_path, ending, outcome):
    script = tmp_path / "check.sh"
    script.write_text(f"trap '' TERM\nsleep 100 &\necho $$ $!\n{ending}\n")
    agent = make_agent(services=[command("orders", "sh", str(script), timeout="1s")])
    check = probed(agent, "orders")
    shell, sleeper = check["output"].split()
    assert check["outcome"] == outcome
    wait_until(lambda: not Path(f"/proc/{shell}").exists() and not is_alive(sleeper))


def test_a_command_that_hangs_does_not_outlive_a_killed_agent(make_agent, tmp_path):
    ids, script = tmp_path / "ids", tmp_path / "check.sh"
    script.write_text(f"sleep 30 &\necho $$ $! >{ids}.new\nmv {ids}.new {ids}\nwait\n")
    agent = make_agent(services=[command("orders", "sh", str(script), timeout="1m")])
    wait_until(ids.exists)
    local(agent, "orders")  # The agent has finished starting it.
    group = ids.read_text().split()
    assert [is_alive(pid) for pid in group] == [True, True]
    agent.kill()
    wait_for_value(lambda: [is_alive(pid) for pid in group], [False, False], timeout=10)


def test_ttl_is_fed_by_heartbeats(zk, make_agent):
    agent = make_agent(services=[checked("orders", 8080, {"ttl": "1500ms"})])
    assert local(agent, "orders")["state"] == "starting"

    def beat(query=""):
        assert agent.put(f"/v1/local/orders/heartbeat{query}").status < 300
        return local(agent, "orders")

    wait_until(lambda: beat()["registered"])
    failed = beat("?status=fail&note=disk+full")
    assert (failed["state"], failed["checks"][0]["output"]) == ("failing", "disk full")
    wait_for_value(lambda: zk.ids("orders"), [])

    assert beat()["checks"][0]["up"]
    assert "no heartbeat for" in wait_for_state(agent, "orders", "failing")["reason"]
    wait_for_value(lambda: zk.ids("orders"), [])
