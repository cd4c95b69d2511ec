"""Which host or service a request goes to, and what is refused."""

import pytest

from harness import free_port
from harness.proxy import response


@pytest.mark.parametrize(
    "target, host, seen",
    [
        ("http://orders/a%2Fb/../c?x=%20&y", "anything", "/a%2Fb/../c?x=%20&y"),
        ("HTTP://Orders:8443", "orders", "/"),
        ("http://orders.service.zk.?q", "orders", "/?q"),
        ("/x", "orders", "/x"),
        ("//x", "ORDERS.service.zk:80", "//x"),
        ("/x", "orders.localhost:7180", "/x"),
        ("/orders/x?y", "127.0.0.1:7180", "/x?y"),
        ("/orders", "localhost", "/"),
        ("/orders?y", "[::1]:7180", "/?y"),
    ],
)
def test_each_form_of_call_reaches_the_instance(proxy, instance, target, host, seen):
    reply = proxy.call(target, "GET", f"Host: {host}")
    assert (reply.status, reply.field("Zkside-Instance")) == (200, instance.address)
    assert instance.requests[0][:2] == (f"GET {seen} HTTP/1.1", [("Host", instance.address)])


@pytest.mark.parametrize("target", ["http://shop.cart.service.zk/", "/Shop%2FCart/"])
def test_a_nested_name_is_reached(proxy, make_instance, target):
    instance = make_instance(proxy, "Shop/Cart")
    assert proxy.call(target).body == str(instance.port).encode()


def test_an_unknown_service_is_a_problem_document(proxy):
    reply = proxy.call("http://nothing/")
    assert (reply.status, reply.json["reason"]) == (503, "unknown_name")
    assert reply.field("Proxy-Status") == "zkside; error=destination_not_found"
    assert proxy.call("nothing:80", "CONNECT").status == 503


def test_a_registered_name_cannot_capture_another_host(proxy, make_instance):
    instance = make_instance(proxy, "api.example.test")
    for reply in (
        proxy.call("http://api.example.test/"),
        proxy.call("/", "GET", "Host: api.example.test"),
        proxy.call("api.example.test:443", "CONNECT"),
    ):
        assert reply.status == 403
        assert "no_proxy" in reply.json["detail"] and "pass_through" in reply.json["detail"]
    assert instance.listener.accepted == 0


def test_hosts_that_pass_through_are_called_as_they_are(make_proxy, make_instance, resolver):
    proxy, server = make_proxy(pass_through=[".example.test", "127.0.0.0/30"]), make_instance()
    resolver.set("api.example.test", "127.0.0.1")
    for authority in (f"api.example.test:{server.port}", server.address):
        reply = proxy.call(f"http://{authority}/x")
        assert (reply.status, reply.field("Zkside-Instance")) == (200, None)
        assert server.requests[-1].field("Host") == authority
        with proxy.tunnel(authority) as wire:
            assert wire.send("GET /y HTTP/1.1\r\nHost: mine\r\n\r\n").read().status == 200
        assert server.requests[-1].field("Host") == "mine"
    assert proxy.call(f"http://notexample.test:{server.port}/").status == 403
    assert proxy.call(f"http://127.0.0.4:{server.port}/").status == 403


def test_a_request_that_leads_back_to_the_proxy_is_refused(make_proxy):
    forwarded = free_port()
    proxy = make_proxy(pass_through="*", forward=[{"listen": forwarded, "service": "mirror"}])
    proxy.add("mirror", forwarded)
    for target in ("http://mirror/", f"{proxy.url}/", f"http://0.0.0.0:{proxy.port}/"):
        reply = proxy.call(target)
        assert reply.status == 508
        assert reply.field("Proxy-Status") == "zkside; error=proxy_loop_detected"


@pytest.mark.parametrize("field", ["Origin: https://evil.test", "Sec-Fetch-Site: cross-site"])
def test_a_web_page_cannot_call_services_but_a_backend_can_pass_its_fields_on(
    proxy, instance, field
):
    assert proxy.call("/orders/", "POST", field).status == 403
    assert proxy.call("/", "POST", "Host: orders.localhost", field).status == 403
    assert proxy.call("/", "POST", f"Host: orders.service.zk:{proxy.port}", field).status == 403
    assert instance.requests == []
    assert proxy.call("http://orders/", "POST", "Host: orders", field).status == 200
    assert proxy.call("/", "POST", "Host: orders", field).status == 200
    assert proxy.call("/orders/", "POST", "Origin: http://localhost:3000").status == 200


def test_the_proxys_own_fields_choose_and_are_not_passed_on(proxy, make_instance):
    old = make_instance(proxy, metadata={"version": "1", "zone": "a"})
    new = make_instance(proxy, metadata={"version": "2", "zone": "b"})

    def chosen(field):
        replies = [proxy.call("http://orders/", "GET", field) for _ in range(4)]
        return {reply.field("Zkside-Instance") for reply in replies}

    assert chosen("Zkside-Meta: version=2") == {new.address}
    assert chosen("Zkside-Zone: a") == {old.address}
    for key in "abcdef":
        picked = proxy.agent.get(f"/v1/pick/orders?key={key}&format=text").text.strip()
        assert chosen(f"Zkside-Key: {key}") == {picked}
    assert {name for seen in old.requests + new.requests for name, _ in seen.fields} == {"Host"}
    assert proxy.call("http://orders/", "GET", "Zkside-Meta: v=3").json["reason"] == "filtered"
    assert proxy.call("http://orders/", "GET", "Zkside-Meta: version").status == 400


@pytest.mark.parametrize(
    "target, location, rewritten",
    [
        ("http://orders:80/", "http://{instance}/a?b", "http://orders:80/a?b"),
        ("/orders/", "http://{instance}/a", "http://{proxy}/orders/a"),
        ("/orders/", "/a", "/orders/a"),
        ("http://orders/", "/a", "/a"),
        ("/orders/", "a", "a"),
        ("/orders/", "http://{instance}0/a", "http://{instance}0/a"),
        ("/orders/", "//other.test/a", "//other.test/a"),
    ],
)
def test_a_location_that_names_the_instance_is_turned_back(
    proxy, instance, target, location, rewritten
):
    names = {"instance": instance.address, "proxy": proxy.address}
    fields = {"Location": location.format(**names)}
    instance.answer = lambda wire, _: wire.send(response(302, fields=fields))
    assert proxy.call(target).field("Location") == rewritten.format(**names)
