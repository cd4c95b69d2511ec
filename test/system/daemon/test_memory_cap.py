"""What callers can make the agent hold in memory."""

import contextlib
import re
from pathlib import Path

import pytest

from harness.dns_client import DnsClient
from harness import wait_for_value, web

MIB = 1024 * 1024
# ASan keeps freed memory aside, which would count as growth.
NO_QUARANTINE = {"ASAN_OPTIONS": "detect_leaks=1:verify_asan_link_order=0:quarantine_size_mb=1"}


def peak_memory(agent):
    facts = Path(f"/proc/{agent.process.pid}/status").read_text()
    return int(re.search(r"VmHWM:\s+(\d+) kB", facts)[1]) * 1024


@pytest.mark.parametrize(
    "path", ["/v1/services/big", "/v1/events", "/v1/events?service=big", "/v1/sd/prometheus"]
)
def test_readers_that_stall_get_no_copy_of_a_long_answer(zk, make_agent, path):
    zk.put_instances("big", 20, metadata={"padding": "x" * 40_000})
    zk.put_instances("big", 20, metadata={"padding": "y" * 40_000})
    agent = make_agent(env=NO_QUARANTINE)
    assert len(agent.get("/v1/services/big").body) > 1.5 * MIB
    before = peak_memory(agent)
    with contextlib.ExitStack() as stack:
        for _ in range(60):
            assert stack.enter_context(agent.send("GET", path, unix=True)).response.status == 200
        agent.get("/v1/pick/big").expect(200)
        assert peak_memory(agent) - before < 24 * MIB  # Copies would take 90.
        agent.stop()


@pytest.mark.large
def test_bad_callers_of_every_kind_at_once_stay_under_a_cap_while_picks_go_on(zk, make_agent):
    zk.put_instance("orders", "a")
    client = DnsClient()
    agent = make_agent(dns=client.settings, env=NO_QUARANTINE, wrapper=["prlimit", "--nofile=1024"])
    index = agent.get("/v1/services/orders").json["index"]
    end = " HTTP/1.1\r\nHost: localhost\r\n"
    put = f"PUT /v1/local/a{end}"
    kept_open = [
        "",
        f"GET /healthz{end}X: " + "x" * 6000,
        f"{put}Content-Length: 65536\r\n\r\n" + "x" * 60_000,
        f"GET /v1/services/orders?index={index}&wait=5m{end}\r\n",
    ]
    refused = [
        (f"{put}Content-Length: 1000000000\r\n\r\n", b"413"),
        (f"GET /healthz{end}X: " + "x" * 13_000, b"431"),
        (f"GET /healthz{end}no colon\r\n\r\n", b"400"),
    ]
    before = peak_memory(agent)

    with contextlib.ExitStack() as stack:
        for number in range(200):
            for request in kept_open:
                stack.enter_context(web.connect(agent.socket)).sendall(request.encode())
            for request, status in refused:
                with web.connect(agent.socket) as peer:
                    peer.sendall(request.encode())
                    assert peer.recv(12) == b"HTTP/1.1 " + status
            # Names and filters that nobody has asked for before.
            unique = f"{number}{'x' * 3000}"
            agent.get(f"/v1/pick/orders?meta.{unique}=1&exclude={unique}").expect(503)
            agent.get(f"/v1/pick/unknown-{number}").expect(503)
            assert client.outcome(f"unknown-{number}") == ("NXDOMAIN", 0)
            assert agent.get("/v1/pick/orders").json["id"] == "a"
    assert peak_memory(agent) - before < 48 * MIB
    wait_for_value(lambda: agent.get("/v1/status").json["api"], {"connections": 1, "waiting": 0})
