"""The status page, in headless Chromium."""

import os
import shutil

import pytest

from harness import free_port, wait_for_value, wait_until

pytestmark = pytest.mark.large

MARKUP = "<img src=x onerror=\"document.title='broken'\"><b>bold"


class Page:
    def __init__(self, driver):
        self.driver = driver

    def open(self, agent, fragment="", width=1200, scheme="light"):
        metrics = {"width": width, "height": 900, "deviceScaleFactor": 1, "mobile": False}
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


def test_it_follows_the_registry_this_host_and_the_connection(zk, relay, make_agent, backend, page):
    zk.put_instance("orders", "a", metadata={"version": "1.10"})
    check = {"http": "/health", "interval": "100ms"}
    agent = make_agent(relay, services=[{"name": "web", "port": backend.port, "checks": [check]}])
    page.open(agent, "#service=orders")
    wait_for_value(lambda: page.texts("#instances .chip")[:1], ["version1.10"])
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

    relay.cut()
    wait_for_value(lambda: page.text("#connection"), "Stale")
    assert "from memory" in page.text("#notices") and "1 unconfirmed" in page.text("#tiles")
    relay.heal()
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
            .observe(document.getElementById('services'), {childList: true, subtree: true})""")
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
        sticking_out = """return [...document.querySelectorAll('body *')]
            .filter(e => e.getBoundingClientRect().right > 360).map(e => e.outerHTML)"""
        assert page.run(sticking_out) == []
        backgrounds.append(page.run("return getComputedStyle(document.body).backgroundColor"))
    assert backgrounds == ["rgb(245, 246, 248)", "rgb(16, 19, 24)"]
