"""The status page, in headless Chromium."""

import os
import re
import shutil
import signal
import sys
import time

import pytest
from kazoo.security import make_acl

from harness import free_port, wait_for_value, wait_until
from harness.proxy import Instance, Proxy

pytestmark = pytest.mark.large

MARKUP = "<img src=x onerror=\"document.title='broken'\"><b>bold"


class Page:
    def __init__(self, driver):
        self.driver = driver

    def open(self, agent, fragment="", width=1200, height=900, scheme="light"):
        metrics = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False}
        self.driver.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", metrics)
        feature = {"name": "prefers-color-scheme", "value": scheme}
        self.driver.execute_cdp_cmd("Emulation.setEmulatedMedia", {"features": [feature]})
        self.driver.get("about:blank")
        self.driver.get(f"{agent.url}/{fragment}")
        wait_until(lambda: self.text("#connection"))

    def run(self, script, *arguments):
        return self.driver.execute_script(script, *arguments)

    def texts(self, selector):
        script = "return [...document.querySelectorAll(arguments[0])].map(e => e.textContent)"
        return self.run(script, selector)

    def text(self, selector):
        return " ".join(self.texts(selector))

    def press(self, *keys):
        for key in keys:
            self.driver.switch_to.active_element.send_keys(key)

    def find(self, selector):
        return self.driver.find_element("css selector", selector)

    def choose(self, name):
        link = f'.service[href^="#service={name}"]'
        wait_until(lambda: self.texts(link))
        self.find(link).click()
        wait_for_value(lambda: self.text("#detail-name"), name)

    def states(self):
        """Each listed instance's id, and its badges."""
        return self.run("""const rows = [...document.querySelectorAll('.instance')];
            return Object.fromEntries(rows.map(row => [row.querySelector('.id').textContent,
                [...row.querySelectorAll('.badge')].map(e => e.textContent).join(', ')]))""")

    def green(self):
        """The texts of what is drawn in the colour of good health."""
        return self.run("""return [...document.querySelectorAll('.badge, .count')]
            .filter(e => getComputedStyle(e).color == 'rgb(20, 115, 60)')
            .filter(e => getComputedStyle(e.closest('section, header')).filter == 'none')
            .map(e => e.textContent)""")

    def sticking_out(self):
        return self.run("""return [...document.querySelectorAll('body *')]
            .filter(e => e.getBoundingClientRect().right > innerWidth).map(e => e.outerHTML)""")

    def in_view(self, selector):
        """Whether it is on the screen, with nothing over it."""
        script = """const e = document.querySelector(arguments[0]);
            const box = e && e.getBoundingClientRect();
            return !!e && e.contains(document.elementFromPoint(box.left + 5, box.top + 5))"""
        return self.run(script, selector)


ENTER, TAB, DOWN = "\ue007", "\ue004", "\ue015"  # WebDriver's codes.


@pytest.fixture(scope="module")
def chromium():
    from selenium import webdriver  # Only the large tests need it.
    from selenium.webdriver.chrome.service import Service

    options = webdriver.ChromeOptions()
    options.binary_location = shutil.which("chromium")
    for flag in [
        "--headless",
        "--disable-gpu",
        "--disable-quic",
        "--no-first-run",
        "--no-proxy-server",
        "--disable-background-networking",
        "--disable-component-update",
        "--disable-sync",
        "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
        *(["--no-sandbox"] if os.geteuid() == 0 else []),
    ]:
        options.add_argument(flag)
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    service = Service(shutil.which("chromedriver"), port=free_port())
    with webdriver.Chrome(service=service, options=options) as driver:
        yield driver


@pytest.fixture
def page(chromium):
    chromium.get_log("browser")
    yield Page(chromium)
    chromium.get("about:blank")
    # A script error or a breach of the policy. An agent that is away is the network's news.
    assert [line for line in chromium.get_log("browser") if line["source"] != "network"] == []


def test_it_follows_the_registry_this_host_and_the_connection(
    zk, network, make_agent, backend, page
):
    zk.put_instance("orders", "a", metadata={"version": "1.10"})
    check = {"http": "/health", "interval": "100ms"}
    agent = make_agent(network, services=[{"name": "web", "port": backend.port, "checks": [check]}])
    page.open(agent, "#service=orders")
    wait_for_value(lambda: page.texts("#instances .chip")[:1], ["version=1.10"])
    wait_for_value(lambda: page.text("#local summary .badge"), "registered")
    assert page.text("#connection") == "Live"

    zk.put_instance("orders", "b", status="OUT_OF_SERVICE")
    zk.put("/services/orders/junk", b"not an instance")
    backend.status = 503
    wait_for_value(lambda: page.texts("#instances .badge"), ["out of service", "healthy"])
    wait_for_value(lambda: page.text(".service[aria-current] .count"), "1 / 2")
    wait_until(lambda: "/services/orders/junk" in page.text("#unreadable"))
    wait_until(lambda: "503" in page.text("#local summary"))
    assert "http down" in page.text("#local .facts")

    network.cut()
    wait_for_value(lambda: page.text("#connection"), "Stale")
    assert "from memory" in page.text("#notices") and "1 unconfirmed" in page.text("#tiles")
    network.heal()
    agent.stop()
    wait_for_value(lambda: page.text("#connection"), "No agent")
    agent.start()
    zk.delete_instance("orders", "b")
    wait_for_value(lambda: page.text("#connection"), "Live")
    wait_for_value(lambda: page.texts("#instances .badge"), ["healthy"])


def test_text_from_the_registry_stays_text(zk, make_agent, page):
    zk.put_instance(MARKUP, MARKUP, metadata={MARKUP: MARKUP})
    zk.put(f"/services/other/{MARKUP}", b"not an instance")
    agent = make_agent(services=[{"name": "web", "port": 1, "checks": []}])
    agent.put("/v1/local/web-1/drain?reason=%3Cb%3Ebold")
    page.open(agent)
    wait_until(lambda: MARKUP in page.text("#services"))
    page.press("/", "bold", ENTER)

    wait_until(lambda: page.text("#instances").count(MARKUP) == 3)
    wait_until(lambda: MARKUP in page.text("#unreadable") and "<b>bold" in page.text("#local"))
    assert page.texts("main img, main b") == []
    facts = page.text("#local .facts")
    assert "ChecksNone" in facts and "drained · <b>bold" in facts
    assert "default-src 'none'" in agent.get("/").headers["Content-Security-Policy"]
    fetched = page.run("return performance.getEntriesByType('resource').map(e => e.name)")
    assert fetched and all(url.startswith(agent.url) for url in fetched)


def test_a_thousand_services_are_searched_and_walked_by_keyboard(zk, make_agent, page):
    zk.create_many((f"/services/app-{n:03}", b"") for n in range(1000))
    zk.put_instances("app-422", 250)
    page.open(make_agent())
    wait_for_value(lambda: len(page.texts(".service")), 1000)

    page.run("""window.redrawn = new Set();
        new MutationObserver(changes => changes.forEach(each => redrawn.add(each.target)))
            .observe(document.getElementById('services'),
                     {characterData: true, childList: true, subtree: true})""")
    zk.put_instance("app-007")
    wait_until(lambda: "app-0071 / 1" in page.texts(".service"))
    assert page.run("return redrawn.size") == 1

    page.press("/", "APP-42", DOWN, DOWN, DOWN, ENTER)
    assert len(page.texts(".service")) == 10
    wait_until(lambda: "200 of 250" in page.text("#instances-note"))
    zk.put_instance("app-422", "newcomer")
    wait_until(lambda: "200 of 251" in page.text("#instances-note"))
    page.press(TAB, "newcomer")
    assert len(page.texts(".instance")) == 1


def test_it_fits_a_narrow_screen_in_light_and_dark(zk, make_agent, page):
    name = "long" * 40
    zk.put_instance(name, metadata={"note": "wide" * 100})
    agent = make_agent(services=[{"name": "web" * 30, "port": free_port()}])
    backgrounds = []
    for scheme in ["light", "dark"]:
        page.open(agent, f"#service={name}", width=360, scheme=scheme)
        wait_until(lambda: page.text(".instance") and page.text("#local summary"))
        assert page.sticking_out() == []
        backgrounds.append(page.run("return getComputedStyle(document.body).backgroundColor"))
    assert backgrounds == ["rgb(245, 246, 248)", "rgb(16, 19, 24)"]


def test_a_hung_agent_is_reported_with_the_age_of_what_is_shown(zk, make_agent, page):
    zk.put_instance("orders", "a")
    agent = make_agent()
    page.open(agent, "#service=orders")
    wait_for_value(page.green, ["Live", "1 / 1", "healthy"])

    def age():
        return int(re.search(r"(\d+) s old", page.text("#age"))[1])

    agent.signal(signal.SIGSTOP)
    try:
        wait_for_value(lambda: page.text("#connection"), "No agent", timeout=10)
        assert page.green() == [] and page.states() == {"a": "healthy"}
        first_age = age()
        assert first_age >= 3
        wait_until(lambda: age() > first_age)
        zk.put_instance("orders", "b")
    finally:
        agent.signal(signal.SIGCONT)
    wait_for_value(page.green, ["Live", "2 / 2", "healthy", "healthy"])
    assert page.text("#notices") == page.text("#age") == ""


def test_a_silent_zookeeper_is_named_while_the_agent_is_still_connected(network, make_agent, page):
    agent = make_agent(network, zookeeper={"session_timeout": "40s"})
    page.open(agent)
    network.black_hole()
    wait_until(lambda: "ZooKeeper: " in page.text("#notices"))
    assert "Connected" in page.text("#tiles")
    wait_for_value(lambda: page.text("#connection"), "Stale")
    network.heal()


def test_a_drain_is_shown_after_its_program_has_ended(agent, page):
    program = [sys.executable, "-c", "import signal; signal.pause()"]
    service = ["--name", "worker", "--port", free_port(), "--hold", "0"]
    wrapper = agent.spawn_cli("run", *service, "--", *program)
    (entry,) = wait_until(lambda: agent.get("/v1/local").json["services"])
    agent.put(f"/v1/local/{entry['key']}/drain?reason=bad+disk")
    wrapper.stop()
    page.open(agent)
    wait_for_value(
        lambda: page.texts("#local summary > *"),
        ["worker", "not running", "drained", "drained: bad disk"],
    )
    assert "1 drained and not running" in page.text("#tiles")
    assert "none left out" not in page.text("#tiles") and page.text("#local-note") == ""
    assert f"zkside undrain {entry['key']}" in page.text("#local .facts")


def test_a_drain_of_the_whole_host_is_shown_though_it_has_no_service(agent, page):
    agent.put("/v1/drain?reason=new+kernel").expect()
    page.open(agent)
    assert page.text("#notices") == "This whole host is drained: new kernel"


def test_a_state_file_that_cannot_be_read_is_named(agent, page):
    agent.put("/v1/local/web", json={"name": "web", "port": 1, "checks": []})
    agent.stop()
    (file,) = agent.folder.glob("state/local/registration-*")
    file.write_bytes(bytes(100))
    agent.start()
    page.open(agent)
    wait_until(lambda: file.name in page.text("#notices"))


def test_retained_and_avoided_instances_are_marked(make_zookeeper, make_agent, backend, page):
    server = make_zookeeper()
    tree = server.tree()
    tree.put_instance("orders", "alive", port=backend.port)
    tree.put_instance("orders", "dead", port=free_port())
    agent = make_agent(server, zookeeper={"session_timeout": "2s"})
    server.kill()
    server.wipe()
    server.start()
    wait_until(lambda: agent.get("/v1/status/orders").json["conditions"], timeout=60)
    page.open(agent, "#service=orders")
    wait_for_value(page.states, {"alive": "retained", "dead": "retained, avoided"})
    wait_until(lambda: "2 retained, 1 avoided" in page.text("#tiles"))
    assert page.green() == []


def test_the_last_instance_is_marked_as_avoided_though_it_gets_traffic(zk, make_agent, page):
    zk.put_instance("orders", "dead", port=free_port())
    zk.put_instance("orders", "idle", metadata={"weight": "0"})
    agent = make_agent()
    page.open(agent, "#service=orders")
    wait_for_value(page.states, {"dead": "healthy", "idle": "weight 0"})
    agent.get("/v1/pick/orders?failed=dead")
    wait_for_value(page.states, {"dead": "avoided", "idle": "weight 0"})
    assert agent.ids("orders") == ["dead"]


def test_one_services_instances_never_show_under_anothers_name(zk, make_agent, page):
    zk.put_instance("orders", "a")
    zk.put_instance("billing", "b")
    agent = make_agent()
    page.open(agent, "#service=orders")
    wait_for_value(page.states, {"a": "healthy"})
    agent.stop()
    page.choose("billing")
    page.find("#filter").send_keys("127")
    wait_for_value(lambda: page.text("#instances-note"), "The agent does not answer.")
    assert page.states() == {}


def test_a_service_that_may_no_longer_be_read_loses_its_rows(zk, make_agent, page):
    zk.put_instance("orders", "a")
    agent = make_agent()
    page.open(agent, "#service=orders")
    wait_for_value(page.states, {"a": "healthy"})
    agent.stop()
    zk.client.set_acls("/services/orders", [make_acl("world", "anyone", admin=True)])
    agent.start()
    problem = wait_until(lambda: agent.get("/v1/services/orders").json.get("detail"))
    wait_for_value(lambda: page.text("#instances-note"), problem)
    assert page.states() == {}


def test_the_address_holds_the_whole_view(zk, make_agent, page):
    zk.put_instance("orders", "a&1")
    zk.put_instance("orders", "b")
    zk.put_instance("borders", "c")
    agent = make_agent(services=[{"name": "web", "port": 1, "checks": []}])

    def view():
        boxes = [page.find(box).get_property("value") for box in ("#search", "#filter")]
        return *boxes, list(page.states()), page.texts("details[open] strong")

    page.open(agent)
    page.choose("orders")
    page.find("#search").send_keys("ord")
    page.find("#filter").send_keys("a&1")
    page.find("#local summary strong").click()
    filtered = ("ord", "a&1", ["a&1"], ["web"])
    wait_for_value(view, filtered)
    link = page.run("return location.hash")

    page.choose("borders")
    wait_for_value(view, ("ord", "", ["c"], ["web"]))
    page.driver.back()
    wait_for_value(view, filtered)
    page.open(agent, link)
    wait_for_value(view, filtered)


def test_enter_opens_the_exact_name(zk, make_agent, page):
    for name in ("Orders", "back-orders", "orders", "orders-eu"):
        zk.put_instance(name)
    page.open(make_agent())
    page.press("/", "orders", ENTER)
    wait_for_value(lambda: page.text("#detail-name"), "orders")
    assert page.texts(".service .name") == ["orders", "Orders", "orders-eu", "back-orders"]


def test_long_values_and_large_counts_are_shown_in_full(zk, make_agent, page):
    zk.put_instances("many", 1200)
    zk.put_instance("orders", metadata={"note": "a long value " * 200})
    agent = make_agent()
    cut = """return [...document.querySelectorAll('.chip, .count, .service')]
        .filter(e => e.scrollWidth > e.clientWidth || e.scrollHeight > e.clientHeight)
        .map(e => e.textContent)"""
    for width in (1200, 360):
        page.open(agent, "#service=orders", width=width)
        wait_until(lambda: page.texts(".chip") and "1,200 / 1,200" in page.texts(".count"))
        assert page.run(cut) == []


def test_a_tapped_or_linked_service_is_brought_into_view(zk, make_agent, page):
    for number in range(40):
        zk.put_instance(f"app-{number:02}")
    services = [{"name": "web", "port": port, "checks": []} for port in range(1, 12)]
    agent = make_agent(services=services)
    page.open(agent, width=360, height=640)
    page.choose("app-00")
    wait_until(lambda: page.in_view("#detail-name") and page.in_view(".instance"))

    for width, height in ((360, 640), (1200, 700)):
        page.open(agent, "#service=app-39", width=width, height=height)
        wait_until(lambda: page.in_view("#detail-name") and page.in_view(".instance"))
        assert page.in_view("#connection")
    assert page.in_view(".service[aria-current]")


def test_a_selected_address_is_alone_and_outlasts_changes(zk, make_agent, backend, page):
    from selenium.webdriver import ActionChains

    zk.put_instance("orders", "a", port=8080, status="OUT_OF_SERVICE")
    zk.put_instance("orders", "b", status="OUT_OF_SERVICE")
    zk.put_instance("orders", "c", status="OUT_OF_SERVICE")
    check = {"http": "/health", "interval": "100ms"}
    agent = make_agent(services=[{"name": "web", "port": backend.port, "checks": [check]}])
    page.open(agent, "#service=orders")
    wait_until(page.states)

    def selected():
        return page.run("return getSelection().toString()")

    ActionChains(page.driver).double_click(page.find(".instance .address")).perform()
    assert selected() == "http://127.0.0.1:8080"
    zk.put_instance("orders", "a", port=8080)
    wait_for_value(lambda: page.texts(".instance .id"), ["b", "c", "a"])
    assert selected() == "http://127.0.0.1:8080"

    page.find("#local .address").click()
    facts = page.text("#local .facts")
    wait_until(lambda: page.text("#local .facts") != facts)
    assert selected() == f"127.0.0.1:{backend.port}"


def test_an_unknown_name_differs_from_an_empty_service(zk, make_agent, page):
    zk.client.ensure_path("/services/orders")
    page.open(make_agent(), "#service=ordrs")
    wait_until(lambda: "no service of this name" in page.text("#instances-note"))
    page.choose("orders")
    wait_for_value(lambda: page.text("#instances-note"), "It has no instance.")


def test_more_windows_do_not_slow_each_other(zk, make_agent, page):
    names = ["billing", "orders", "search"]
    for name in names:
        zk.put_instance(name, name)
    agent = make_agent()
    home = page.driver.current_window_handle
    try:
        for _ in range(4):
            page.driver.switch_to.new_window("window")
            page.open(agent, "#service=search")
            wait_until(page.states)
        assert agent.get("/v1/status").json["api"]["waiting"] == 0
        waits = []
        for name in names:
            start = time.monotonic()
            page.choose(name)
            wait_for_value(page.states, {name: "healthy"})
            waits.append(time.monotonic() - start)
        assert min(waits) < 2  # The least, since a busy machine may delay any one of them.
    finally:
        for window in set(page.driver.window_handles) - {home}:
            page.driver.switch_to.window(window)
            page.driver.close()
        page.driver.switch_to.window(home)


def test_tab_reaches_the_results_and_the_filter_matches_what_is_shown(zk, make_agent, page):
    zk.put_instance("billing")
    zk.put_instance("orders", "a", metadata={"version": "2"})
    zk.put_instance("orders", "b", status="OUT_OF_SERVICE")
    agent = make_agent()
    for fragment in ("", "#service=billing"):
        page.open(agent, fragment)
        page.press("/", "ord", TAB, ENTER)
        wait_for_value(page.states, {"b": "out of service", "a": "healthy"})
    for text, ids in (("Out of service", ["b"]), ("healthy", ["a"]), ("version=2", ["a"])):
        page.find("#filter").clear()
        page.find("#filter").send_keys(text)
        assert list(page.states()) == ids


def test_rules_and_their_reasons_are_shown_as_they_come_and_go(zk, make_agent, page):
    for id, version in (("a", "1"), ("b", "1"), ("c", "2")):
        zk.put_instance("orders", id, metadata={"version": version})
    zk.put_instance("billing")
    agent = make_agent()
    page.open(agent, "#service=orders", width=360)
    wait_until(page.states)
    assert not page.find("#traffic-section").is_displayed()

    reason = MARKUP + "wide" * 40
    assert agent.cli("disable", "orders", "a", "--reason", reason, "--for", "1h").returncode == 0
    assert agent.cli("split", "orders", "version=2", "100").returncode == 0
    wait_for_value(page.states, {"a": "disabled", "c": "canary, healthy", "b": "no share, healthy"})
    assert re.match(rf"disabled by \S+ until .+{re.escape(reason)}", page.text(".why"))
    assert page.texts("#rules p") == agent.get("/v1/status/orders").json["rules"]
    wait_for_value(lambda: page.texts(".service:has(.chip) .name"), ["orders"])
    assert page.texts("main img, main b") == page.sticking_out() == []

    agent.cli("enable", "orders", "--all")
    agent.cli("split", "orders", "--clear")
    wait_for_value(page.states, dict.fromkeys("abc", "healthy"))
    wait_for_value(lambda: page.texts("#rules p, .why, .service .chip"), [])

    zk.put("/zkside/services/orders", b"not rules")
    wait_until(lambda: "orders" in page.text("#notices") and page.text("#rules .bad"))


def test_calls_made_before_the_page_was_opened_are_drawn(zk, make_agent, owner, page):
    port = free_port()
    proxy = Proxy(make_agent(proxy={"listen": f"127.0.0.1:{port}"}), zk, port)
    page.open(proxy.agent)
    assert page.text("#traffic-note") == "No request in the last 5 min."
    page.driver.get("about:blank")

    stable, canary = owner.own(Instance()), owner.own(Instance())
    canary.status = 500
    long_name = "long" * 15
    proxy.add("orders", stable.port, id="stable")
    proxy.add("orders", canary.port, id="canary", metadata={"version": "2"})
    proxy.add(long_name, stable.port)
    proxy.agent.cli("split", "orders", "version=2", "25")
    for name in ["orders"] * 40 + [long_name]:
        proxy.call(f"/{name}/")
    wait_until(lambda: long_name in proxy.agent.get("/v1/traffic").text)

    bar_heights = """return [...document.querySelectorAll('.called svg path')]
        .map(e => e.getBoundingClientRect().height > 20)"""
    for width in (1200, 360):
        page.open(proxy.agent, width=width, height=640)
        assert page.texts(".called .name") == [long_name, "orders"]
        assert page.texts(".errors strong") == ["0%", "25%"]
        assert all(re.fullmatch(r"[\d.]+/s", text) for text in page.texts(".rate strong"))
        assert "99% within" in page.text(".latency")
        assert page.run(bar_heights) == [True, False, True, True, True, True]

        page.find('.called a[href="#service=orders"]').click()
        wait_for_value(lambda: page.texts(".share strong"), ["25%", "75%"])
        assert page.texts(".share .bad") == ["10 failed", ""]
        assert "The canary got 25%" in page.text("#rules")
        assert page.in_view("#detail-name") and page.sticking_out() == []

    # A new period moves the bars of the page that is open, and leaves the focus where it is.
    page.run("document.querySelector('.called a').focus()")
    outline = page.find(".called path").get_attribute("d")
    wait_until(lambda: page.find(".called path").get_attribute("d") != outline)
    assert page.run("return document.activeElement.textContent") == long_name
