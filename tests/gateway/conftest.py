import pytest
from playwright.sync_api import sync_playwright

from inferbus.local.broker import EmbeddedKafka
from tests.support.bus import Bus
from tests.support.environments import program


@pytest.fixture
def bus(kafka, bus):
    """With a prefix of its own, or its gateway would follow the topics of every other test."""
    bus.env["INFERBUS_KAFKA__PREFIX"] = bus.name
    return bus


@pytest.fixture
def lone_bus(tmp_path):
    """On a broker that the test may stop."""
    with EmbeddedKafka(tmp_path / "kafka") as broker, Bus(broker.bootstrap, "lone", tmp_path) as bus:
        bus.broker = broker
        yield bus
        broker.kill()


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program("chromium"))


@pytest.fixture
def page(browser):
    """No script may fail, and nothing may be asked of another host."""
    page, troubles = browser.new_page(), []
    page.set_default_timeout(60_000)
    page.on("pageerror", lambda error: troubles.append(error))
    page.on("request", lambda request: request.url.startswith("http://127.0.0.1:") or troubles.append(request.url))
    yield page
    page.close()
    assert troubles == []
