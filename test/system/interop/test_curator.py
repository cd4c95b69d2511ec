"""Debian's Curator reads what we write, and we read what it writes."""

from harness import wait_for_value, wait_until


def test_curator_reads_our_instances(zk, make_agent, curator):
    metadata = {"version": "1.10", "note": 'caf\u00e9 "\\ \U0001f600'}
    make_agent(
        zone="eu-1a",
        services=[
            {"name": "orders", "port": 8080, "metadata": metadata, "checks": []},
            {"name": "vault", "port": 8443, "secure": True, "checks": []},
            {"name": "six", "address": "::1", "port": 8080, "checks": []},
            {"name": "first/second", "port": 9000, "checks": []},
        ],
    )
    wait_until(lambda: all(map(zk.ids, ["orders", "vault", "six", "first/second"])))

    assert curator.names() == ["first", "orders", "six", "vault"]
    assert curator.query("orders") == [
        {
            "name": "orders",
            "id": zk.ids("orders")[0],
            "address": "127.0.0.1",
            "port": 8080,
            "sslPort": None,
            "serviceType": "DYNAMIC",
            "enabled": True,
            "uri": "http://127.0.0.1:8080",
            "metadata": {**metadata, "zone": "eu-1a", "instance_status": "UP"},
        }
    ]
    uris = [curator.query(name)[0]["uri"] for name in ("vault", "six", "first/second")]
    assert uris == ["https://127.0.0.1:8443", "http://[::1]:8080", "http://127.0.0.1:9000"]


def test_curators_provider_follows_our_health_checks(make_agent, backend, curator):
    def offered():
        return [each["port"] for each in curator.provide("orders")]

    assert offered() == []
    check = {"tcp": backend.port, "interval": "200ms"}
    make_agent(services=[{"name": "orders", "port": backend.port, "checks": [check]}])
    wait_for_value(offered, [backend.port])
    backend.stop()
    wait_for_value(offered, [])
    backend.start()
    wait_for_value(offered, [backend.port])


def test_we_read_curators_instances(agent, curator):
    plain = curator.register("orders", 8080)
    labelled = curator.register("orders", 8081, {"version": "2"}, sslPort=8443)
    static = curator.register("orders", 8082, serviceType="STATIC")
    curator.register("orders", 8083, {"instance_status": "OUT_OF_SERVICE"})
    wait_until(lambda: len(agent.ids("orders", "all=true")) == 4)

    instances = agent.get("/v1/services/orders").json["instances"]
    assert {each["id"]: (each["uri"], each["metadata"]) for each in instances} == {
        plain: ("http://127.0.0.1:8080", {}),
        labelled: ("https://127.0.0.1:8443", {"version": "2"}),
        static: ("http://127.0.0.1:8082", {}),
    }

    curator.unregister(plain)
    wait_for_value(lambda: agent.ids("orders"), sorted([labelled, static]))
    curator.process.close_input()  # It closes its session and exits.
    wait_for_value(lambda: agent.ids("orders", "all=true"), [static])


def test_uri_is_the_one_that_curator_builds(agent, curator):
    cases = [
        {"uriSpec": "{scheme}://{address}:{port}/shop"},
        {"uriSpec": "https://{address}:{port}"},
        {"uriSpec": "http://{address}:{port}/", "sslPort": 80},
        {"uriSpec": "{scheme}://{address}:{ssl-port}/shop", "sslPort": 8443},
        {"uriSpec": "{scheme}://{ address }/{name}/{id}/{service-type}{unknown}"},
        {"uriSpec": "{scheme}://{address}:{port}/{registration-time-utc}", "address": "[::1]"},
        {"uriSpec": "grpcs://{address}:{port}"},
    ]
    for case in cases:
        curator.register("orders", 80, **case)
    wait_until(lambda: len(agent.ids("orders")) == len(cases))

    ours = agent.get("/v1/services/orders").json["instances"]
    assert {each["id"]: (each["uri"], each["secure"]) for each in ours} == {
        each["id"]: (each["uri"], each["uri"].startswith(("https:", "grpcs:")))
        for each in curator.query("orders")
    }
