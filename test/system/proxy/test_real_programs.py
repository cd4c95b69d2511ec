"""Unchanged clients call real servers through the proxy. test_grpc.py has more of gRPC."""

import asyncio
import os
import random
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import requests
import websockets

from harness import free_port, wait_for_value, wait_until
from harness.ports import is_listening
from harness.peers import go, gunicorn, node, python

large = pytest.mark.large

SERVERS = {
    "gunicorn": gunicorn,
    "node": lambda port: node("serve", port),
    "go": lambda port: go("serve-http", port),
    "go-grpc": lambda port: go("serve-grpc", port),
    "redis": lambda port: ["redis-server", "--bind", "127.0.0.1", "--port", port, "--save", ""],
}


def environment(**variables):
    return {"PATH": os.environ["PATH"], **variables}


def run(*command, input=b"", **variables):
    words = [str(word) for word in command]
    env = environment(**variables)
    done = subprocess.run(words, input=input, env=env, capture_output=True, timeout=60)
    assert done.returncode == 0, done.stderr
    return done


def session_through(proxy):
    session = requests.Session()
    session.trust_env, session.proxies = False, {"http": proxy.url}
    return session


@pytest.fixture
def start_server(spawn, tmp_path):
    def start(kind, port):
        server = spawn(SERVERS[kind](port), cwd=tmp_path)
        wait_until(lambda: is_listening(port))
        return server

    return start


@pytest.fixture
def add_server(start_server):
    """`add_server(proxy, kind, name)` starts and registers one, and returns its port."""

    def add(proxy, kind, name="orders"):
        start_server(kind, port := free_port())
        proxy.add(name, port)
        return port

    return add


def curl_forms(proxy):
    """Each way to have curl call /echo: its arguments, its variables, and the version it gets."""
    by_proxy, url = {"http_proxy": proxy.url}, "http://orders/echo"
    by_base, by_host = f"{proxy.url}/orders/echo", f"http://orders.localhost:{proxy.port}/echo"
    return [
        ([url], by_proxy, "1.1"),
        (["--http1.0", url], by_proxy, "1.1"),
        (["--http2", url], by_proxy, "1.1"),
        (["-p", url], by_proxy, "1.1"),
        (["-p", "--http2", url], by_proxy, "1.1"),
        (["-p", "--http2-prior-knowledge", url], by_proxy, "2"),
        (["--http1.0", by_base], {}, "1.1"),
        (["--http2", by_base], {}, "1.1"),
        (["--http2-prior-knowledge", by_base], {}, "2"),
        (["-4", by_host], {}, "1.1"),
        (["-4", "--http2-prior-knowledge", by_host], {}, "2"),
    ]


@pytest.mark.parametrize(
    "kind", ["gunicorn", pytest.param("node", marks=large), pytest.param("go", marks=large)]
)
def test_curl_gets_its_upload_back_in_every_form_of_call(proxy, add_server, kind):
    port = add_server(proxy, kind)
    body = random.Random(1).randbytes(300_000)
    report = "%{stderr}%{http_version} %header{request-version} %header{zkside-instance}"
    uploads = [
        (["--data-binary", "@-"], b"small"),
        (["--data-binary", "@-", "-H", "Expect:"], body),
        # If no "100 Continue" came, curl would wait for longer than `run` does.
        (["--data-binary", "@-", "-H", "Expect: 100-continue", "--expect100-timeout", 100], body),
        (["--upload-file", "-"], body),  # In chunks.
    ]
    for form, variables, version in curl_forms(proxy):
        for upload, sent in uploads[: 2 if "--http1.0" in form else None]:
            done = run("curl", "-qfsS", "-w", report, *upload, *form, input=sent, **variables)
            onward = "HTTP/2.0" if (kind, version) == ("go", "2") else "HTTP/1.1"
            assert done.stderr.decode() == f"{version} {onward} 127.0.0.1:{port}", done.args
            assert done.stdout == sent, done.args


@pytest.mark.parametrize("options", [[], ["--http1.0"], ["-p", "--http2-prior-knowledge"]])
def test_curl_gets_each_server_sent_event_before_the_next_is_made(
    proxy, add_server, spawn, options
):
    add_server(proxy, "gunicorn")
    command = ["curl", "-qfsSN", *options, "http://orders/events"]
    curl = spawn(command, env=environment(http_proxy=proxy.url))
    for count in (1, 2, 3):
        wait_for_value(lambda: curl.stdout, "".join(f"data: {n}\n\n" for n in range(count)))
        assert proxy.call("http://orders/next").status == 200
    assert curl.wait() == 0


@pytest.mark.parametrize(
    "kind, keep_alive", [("gunicorn", 2), pytest.param("node", 5, marks=large)]
)
def test_a_post_never_meets_the_end_of_a_servers_keep_alive(
    proxy, start_server, resolver, kind, keep_alive
):
    """Each pause calls the server by a host name of its own, so that none shares a connection."""
    start_server(kind, port := free_port())
    pauses = [0] + [keep_alive + step / 10 for step in range(-12, 13, 2)]
    for number in range(len(pauses)):
        resolver.set(f"host{number}.test", "127.0.0.1")
        proxy.add(f"orders{number}", port, address=f"host{number}.test")

    def connections_used(number):
        with session_through(proxy) as session:
            first = session.post(f"http://orders{number}/echo", b"first")
            time.sleep(pauses[number])
            second = session.post(f"http://orders{number}/echo", b"second")
        assert (first.text, second.text) == ("first", "second")
        return len({first.headers["Peer-Port"], second.headers["Peer-Port"]})

    with ThreadPoolExecutor(len(pauses)) as threads:
        used = dict(zip(pauses, threads.map(connections_used, range(len(pauses)))))
    assert used[0] == 1
    # The proxy gives a connection up a second before the server would.
    assert {count for pause, count in used.items() if pause > keep_alive - 0.9} == {2}


@pytest.mark.parametrize("inside_connect", [False, True])
def test_a_websocket_carries_messages_pings_and_its_close_code(proxy, inside_connect):
    async def echo(peer):
        await peer.send(getattr(peer, "request", peer).path)  # It moved in websockets 14.
        async for message in peer:
            if message == "bye":
                await peer.close(4000, "as asked")
            else:
                await peer.send(message)

    async def talk():
        async with websockets.serve(echo, "127.0.0.1", port := free_port(), subprotocols=["v1"]):
            id = proxy.add("chat", port)
            if inside_connect:
                url, options = "ws://chat/room?a=1", {"sock": proxy.tunnel("chat:80").socket}
            else:
                url, options = f"ws://{proxy.address}/chat/room?a=1", {}
            async with websockets.connect(url, subprotocols=["v1"], **options) as peer:
                assert (peer.subprotocol, await peer.recv()) == ("v1", "/room?a=1")
                proxy.remove("chat", id)  # What is under way goes on.
                for message in ("héllo", random.Random(1).randbytes(900_000)):
                    await peer.send(message)
                    assert await peer.recv() == message
                await (await peer.ping())
                await peer.send("bye")
                await peer.wait_closed()
                assert (peer.close_code, peer.close_reason) == (4000, "as asked")

    asyncio.run(talk())
    wait_for_value(lambda: proxy.metric("connections"), 0)


@large
def test_redis_cli_works_through_a_forward_port(make_proxy, add_server, spawn):
    local = free_port()
    proxy = make_proxy(forward=[{"listen": f"127.0.0.1:{local}", "service": "redis"}])
    add_server(proxy, "redis", "redis")
    proxy.add("redis", free_port())  # Listed, and dead.
    cli = ["redis-cli", "-h", "127.0.0.1", "-p", local]

    value = random.Random(1).randbytes(5_000_000)
    assert run(*cli, "-x", "set", "big", input=value).stdout == b"OK\n"
    assert run(*cli, "get", "big").stdout == value + b"\n"
    assert b"errors: 0, replies: 9999" in run(*cli, "--pipe", input=b"incr n\r\n" * 9999).stdout
    subscriber = spawn([*cli, "subscribe", "news"])
    wait_for_value(lambda: run(*cli, "publish", "news", "hello").stdout, b"1\n")
    subscriber.wait_for_output("^hello$")
    subscriber.kill()
    wait_for_value(lambda: proxy.metric("connections"), 0)


def curl_posts(*arguments):
    """curl makes a call for each number in brackets, all on one connection."""
    *options, url = arguments
    posts = ["-d", "order", "--rate", "300/s", "-w", "\n", f"{url}?[1-50000]"]
    return ["stdbuf", "-oL", "curl", "-qfsS", "--fail-early", *options, *posts]


def light_clients(proxy):
    by_proxy = {"http_proxy": proxy.url}
    return [
        (curl_posts("http://orders/"), by_proxy),
        (curl_posts("-p", "http://orders/"), by_proxy),
        (python("requests", "http://orders/"), by_proxy),
        (python("urllib", "http://orders/"), by_proxy),
    ]


def http_clients(proxy):
    return [
        *light_clients(proxy),
        (go("call-http", "http://orders/"), {"http_proxy": proxy.url}),
        (node("call-fetch", f"{proxy.url}/orders/"), {}),
        (node("call-http", f"{proxy.url}/orders/"), {}),
    ]


def grpc_clients(proxy):
    return [
        (python("grpcio", "orders"), {"http_proxy": proxy.url}),
        (go("call-grpc", "orders"), {"https_proxy": proxy.url}),
    ]


class Load:
    """Clients that call without end. Each makes one call at a time, and none tries again."""

    def __init__(self, spawn, clients):
        self.clients = [spawn(command, env=environment(**more)) for command, more in clients]

    def answers(self):
        for client in self.clients:
            assert client.running, client
        return [client.stdout.split("\n")[:-1] for client in self.clients]

    def next_answers(self, count=20):
        """What each client is told in calls that begin after this moment."""
        starts = [len(answers) + 1 for answers in self.answers()]

        def fresh():
            return [answers[start:] for answers, start in zip(self.answers(), starts)]

        wait_until(lambda: min(map(len, fresh())) >= count)
        return fresh()

    def wait_until_each_reaches(self, ports):
        wait_until(lambda: all(set(each) == set(map(str, ports)) for each in self.next_answers()))


@pytest.mark.parametrize(
    "kinds, clients",
    [
        (["gunicorn", "gunicorn"], light_clients),
        pytest.param(["gunicorn", "node", "go"], http_clients, marks=large),
        pytest.param(["go-grpc", "go-grpc"], grpc_clients, marks=large),
    ],
    ids=["light", "http", "grpc"],
)
def test_a_rolling_deploy_fails_no_request(make_proxy, start_server, spawn, kinds, clients):
    kind_at = {free_port(): kind for kind in kinds}
    servers = {port: start_server(kind, port) for port, kind in kind_at.items()}
    checks = [{"tcp": None, "interval": "200ms", "timeout": "10s"}]
    services = [{"name": "orders", "port": port, "checks": checks} for port in servers]
    proxy = make_proxy(agent={"services": services})
    wait_until(lambda: len(proxy.agent.ids("orders")) == len(servers))
    load = Load(spawn, clients(proxy))
    load.wait_until_each_reaches(servers)

    for port, kind in kind_at.items():
        assert proxy.agent.cli("drain", f"orders-{port}", "--hold", 0).returncode == 0
        assert not any(str(port) in answers for answers in load.next_answers())
        servers[port].close()
        load.next_answers()
        servers[port] = start_server(kind, port)
        assert proxy.agent.cli("undrain", f"orders-{port}").returncode == 0
        load.wait_until_each_reaches(servers)

    assert all(set(answers) == set(map(str, servers)) for answers in load.answers())
    assert proxy.metric("errors_total", "orders") == 0


@pytest.mark.spring
def test_a_spring_application_is_called_by_name_until_it_goes_out_of_service(
    proxy, make_spring, add_server
):
    spring = make_spring(name="shop")
    orders = add_server(proxy, "gunicorn")
    wait_until(lambda: proxy.call("http://shop/").status == 200)
    for options in ([], ["--http1.0"], ["-p"], ["-p", "--http2-prior-knowledge"]):
        done = run("curl", "-qfsS", *options, "http://shop/call/orders", http_proxy=proxy.url)
        assert done.stdout == b"%d" % orders

    other = add_server(proxy, "gunicorn", "shop")
    with session_through(proxy) as session:
        assert {session.get("http://shop/").text for _ in range(10)} == {"spring", str(other)}
        spring.set_status("OUT_OF_SERVICE")
        wait_until(lambda: len(proxy.agent.ids("shop")) == 1)
        assert {session.get("http://shop/").text for _ in range(10)} == {str(other)}
