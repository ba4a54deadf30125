"""The console, in headless Chromium."""

import asyncio
import json
import re

import msgspec
import openai
import pytest
from playwright.sync_api import expect

from inferbus_schemas.control import Layout, Versioned
from inferbus_schemas.fleets import Fleet, Model, Replica, Serving
from tests.gateway.browsing import MARKUP, TOKEN, confirm, look, press
from tests.gateway.serving import configure, serve, start_gateway, topic
from tests.support.chat import says
from tests.support.jobs import line, lines, start_job
from tests.support.stub import failure, rows
from tests.support.waiting import wait_for

pytestmark = pytest.mark.heavy


def test_whoever_is_on_call_sees_failures_replays_them_and_steers_by_keyboard(bus, stub, page):
    stub.behaviour = lambda call: failure(400, MARKUP if call.rows != ["other"] else "another cause")
    gateway = serve(bus, stub.url, queues={"bulk": {}}, variants={"v2": {"share": "0%"}})
    ids = [
        gateway.http.post("/models/m/requests?wait=60s", json=rows(row)).json()["id"]
        for row in (MARKUP, 10**25, "other")
    ]
    stub.behaviour = None
    page.goto(gateway.url)
    press(page.get_by_role("link", name="m", exact=True))

    press(page.locator("summary", has_text=f"2 × invalid_request {MARKUP}"))
    expect(page.locator(".example pre")).to_have_text(
        [json.dumps(rows(row), separators=(",", ":")) for row in (10**25, MARKUP)]
    )
    assert page.locator("main img").count() == 0
    press(page.get_by_role("button", name="Replay this group").first)
    confirm(page, "Replay", "Replayed 2 dead letters")
    wait_for(lambda: stub.times_called(MARKUP) == 2)

    page.get_by_label("Body").fill(json.dumps(rows(10**25)))
    press(page.get_by_role("button", name="Send"))
    expect(page.locator("form pre")).to_contain_text(f'"predictions": [{10**25}]')
    expect(page.locator(".waterfall")).to_contain_text("m/main")
    assert topic(bus, "requests").to_the_end()[-1].headers["inferbus-emit"] == b"false"

    press(pause := page.get_by_role("button", name="Pause m", exact=True))
    page.keyboard.press("Escape")
    expect(pause).to_be_focused()
    assert not json.loads(bus.run("status", "m", "--json").stdout)[0]["paused"]
    press(pause)
    page.keyboard.type("new weights")
    look(page, "asking")
    confirm(page, "Pause", "Paused m")
    expect(page.locator(".reason")).to_contain_text(["(new weights)"])
    press(page.get_by_role("button", name="Change shares"))
    page.get_by_label("v2, in percent").fill("25")
    confirm(page, "Change", "shares are changed")
    expect(page.get_by_role("row", name="v2")).to_contain_text("25%")
    assert json.loads(bus.run("traffic", "m", "--json").stdout)[0]["percent"] == 25
    look(page, "model")
    press(page.get_by_role("button", name="Resume m", exact=True))
    confirm(page, "Resume", "Resumed m")

    for id, words in ((ids[0], '"status":"ok"'), (ids[2], "another cause"), (MARKUP, "No request has this id")):
        page.get_by_label("Request id").fill(id)
        page.keyboard.press("Enter")
        expect(page.locator("main")).to_contain_text(words)
        look(page, "request")
    assert stub.times_called("other") == 1


def test_it_asks_for_a_token_and_says_when_it_is_empty_or_has_lost_its_connection(bus, stub, page):
    (bus.folder / "tokens").write_text(json.dumps([{"name": "me", "token": TOKEN, "operator": True}]))
    gateway = start_gateway(bus, "--tokens-file=tokens")
    page.goto(gateway.url)
    for token, words in (("wrong", "That token is not known"), (TOKEN, "No model has topics here yet")):
        page.get_by_label("An operator's token").fill(token)
        page.keyboard.press("Enter")
        expect(page.locator("main")).to_contain_text(words)
    look(page, "empty")

    press(page.get_by_role("link", name="Fleets"))
    expect(page.locator("main")).to_contain_text("No fleet is known")
    desired, serving = {"ranker": Model("/m", (7,), {"stable": 7})}, {"ranker": Serving([6], {"stable": 6})}
    for record in (Fleet("search", 1, ["a:1"], desired), Replica("search", "a:1", "failed", 1, serving, MARKUP)):
        bus.send(msgspec.json.encode(record), topic=f"{bus.name}.fleets.status")
    expect(page.get_by_role("row", name="a:1")).to_have_text(f"a:1failed {MARKUP}6:stable")
    triton = Fleet("risk", 1, [], {"scorer": Model("", (1,), {"stable": 1})}, server="triton")
    bus.send(msgspec.json.encode(triton), topic=f"{bus.name}.fleets.status")
    versioned = [Versioned("s", "scorer", "risk", "stable"), Versioned("s/next", mlflow="models:/churn@champion")]
    layout = Layout(*(f"{bus.name}.s.{kind}" for kind in ("requests", "results", "dead-letter", "group")))
    for name in (layout.requests, layout.results, f"{bus.name}.fleets.heartbeats"):
        bus.create(name)
    layout.versioned = versioned
    bus.send(msgspec.json.encode(layout), key=b"layout", topic=f"{bus.name}.s.control")
    expect(page.locator("section", has_text="risk (Triton)")).to_contain_text("scorer:stable")
    expect(page.locator("section", has_text="From MLflow")).to_contain_text("models:/churn@champion")
    expect(page.locator("main")).to_contain_text("No reloader has been heard")
    look(page, "fleets")

    configure(bus, models={"m": {"url": stub.url, "http_port": 0}})
    bus.start("forwarder", "m").wait_ready().stop()
    press(page.get_by_role("link", name="Models"))
    expect(page.get_by_role("article").filter(has=page.get_by_role("link", name="m", exact=True))).to_contain_text(
        re.compile("not served.*No forwarder or stage is reading")
    )
    gateway.kill()
    expect(page.get_by_role("alert")).to_contain_text("Connection lost")
    look(page, "lost")


def test_the_demo_keeps_a_model_and_a_pipeline_busy(bus, page):
    demo = bus.start("demo", "--console", "--port=0", env={"INFERBUS_BOOTSTRAP": ""})
    page.goto(demo.wait_for_log(r"The console is at (\S+)", timeout=180)[1])
    expect(page.get_by_role("article").filter(has_text="-demo").filter(has_text="serving")).to_have_count(
        2, timeout=180_000
    )
    press(page.get_by_role("link", name="second-opinion-demo"))
    expect(page.locator(".stage")).to_have_text([re.compile("^read"), re.compile("^review.*left.*right")])
    expect(page.locator(".bottleneck")).to_have_count(1)
    look(page, "pipeline")
    assert demo.stop() == 0


def test_a_language_models_tokens_are_shown(bus, stub, page):
    stub.behaviour = lambda call: says("Hello")
    gateway = serve(bus, stub.url, protocol="openai", prompt={"user": "{{ request }}"})
    assert gateway.http.post("/models/m/requests?wait=60s", json="Hi").json()["output"] == "Hello"
    page.goto(gateway.url)
    expect(page.get_by_text("10 prompt and 1 completion tokens")).to_be_visible()
    look(page, "tokens")


def test_the_jobs_page_shows_progress_and_cancels(bus, stub, page):
    stub.behaviour = lambda call: asyncio.sleep(0.2, says("yes"))
    gateway = serve(bus, stub.url, protocol="openai", concurrency=2, others={"batches": {"folder": "files"}})
    bus.start("batch-worker")
    client = openai.OpenAI(base_url=f"{gateway.url}/v1", api_key="unused")
    start_job(client, line("a", model=MARKUP))
    job = start_job(client, lines(map(str, range(5000))))
    page.goto(gateway.url)
    press(page.get_by_role("link", name="Jobs"))

    row = page.get_by_role("row").filter(has_text=job.id)
    expect(row).to_contain_text(re.compile(r"[1-9]\d* of 5,000\d+ min"))
    expect(page.get_by_role("table")).to_contain_text(MARKUP)
    look(page, "jobs")
    press(row.get_by_role("button", name="Cancel job"))
    confirm(page, "Stop the job", "keeps what was finished")
    expect(row).to_contain_text("cancelled")
