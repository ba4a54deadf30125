"""The console during incidents, in Chromium. The tests share one broker and one set of services."""

import asyncio
import json
import re
import signal
import time
from contextlib import contextmanager
from functools import partial

import msgspec
import pytest
from playwright.sync_api import expect

from inferbus.local.broker import EmbeddedKafka
from inferbus.runtime.clock import epoch_ms
from inferbus_schemas.activity import MINUTE_MS, Counts, Event, Series
from tests.gateway.browsing import MARKUP, TOKEN, confirm, look, press
from tests.gateway.serving import configure, start_gateway
from tests.support.bus import Bus
from tests.support.stub import StubModel, failure, rows
from tests.support.waiting import wait_for

pytestmark = [pytest.mark.heavy, pytest.mark.xdist_group("console")]

HOUR_MS = 60 * MINUTE_MS


def behave(site, call):
    """A row that starts with a word of `site.broken` fails with that word's status."""
    if "slow" in call.path:
        return asyncio.sleep(0.3)
    if "last" in call.path and site.broken.get("the last stage"):
        return failure(site.broken["the last stage"])
    word = str(call.rows[0]).split()[0]
    return failure(site.broken[word], MARKUP) if word in site.broken else None


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    with EmbeddedKafka(folder / "kafka") as broker, StubModel() as stub, Bus(broker.bootstrap, "site", folder) as site:
        site.broker, site.stub, site.broken = broker, stub, {"bad": 400, "mendable": 400, "poison": 500}
        stub.behaviour = partial(behave, site)
        step = {"url": stub.url, "protocol": "v1", "http_port": 0}
        models = {
            "busy": step | {"queues": {"bulk": {}}, "variants": {"v2": {"share": "50%", "model": "slow"}}},
            "guarded": step | {"ordering": "partition", "retry": {"errors_before_pause": 3, "backoff": "10ms"}},
            "watcher": step | {"source": {"topic": "orders"}, "results": "failures"},
        }
        branches = [{"name": "quick", "model": "quick"}, {"name": "slow", "model": "slow"}]
        stages = [
            step | {"name": "both", "parallel": branches},
            step | {"name": "last", "model": "last", "input": "request"},
        ]
        configure(site, models=models, pipelines={"panel": {"stages": stages}})
        entry = {"name": "ada", "token": TOKEN, "operator": True, "names": ["*"]}
        (folder / "tokens").write_text(json.dumps([entry]))
        site.create("orders")
        services = [site.start("forwarder", name) for name in models]
        services += [site.start("stage", "panel", each["name"]) for each in stages]
        site.gateway = start_gateway(site, "--tokens-file=tokens", token=TOKEN)
        for service in services:
            service.wait_ready()
        yield site
        broker.kill()


def visit(site, page, address=""):
    page.goto(f"{site.gateway.url}/#/{address}")
    page.get_by_label("An operator's token").fill(TOKEN)
    page.keyboard.press("Enter")
    expect(page.get_by_role("banner")).to_contain_text("Signed in as ada")


def act(page, label, notice):
    press(page.get_by_role("button", name=label, exact=True))
    confirm(page, label.split()[0], notice)


def keep_sending(send, locator, expected):
    """Figures cover the last seconds alone, so requests keep coming until the page shows what is expected."""

    def is_shown():
        send()
        locator.page.wait_for_timeout(500)
        return re.search(expected, " ".join(" ".join(locator.all_inner_texts()).split()))

    return wait_for(is_shown, lambda: f"{expected} in {locator.all_inner_texts()}")


def redraws(page):
    """Returns once the page has been given a new status twice."""
    for _ in range(2):
        page.wait_for_event("requestfinished", lambda request: request.url.endswith("/api/status"))


@contextmanager
def frozen(process):
    process.send_signal(signal.SIGSTOP)
    try:
        yield
    finally:
        process.send_signal(signal.SIGCONT)


def test_a_source_that_fails_in_part_stands_out_at_the_top_with_its_true_share(site, page):
    visit(site, page)
    events = {n: rows("bad" if n < 8 else "good") for n in range(20)}
    first = page.get_by_role("article").filter(has_not_text="not served").first
    keep_sending(partial(site.send_all, events, topic="orders"), first, "^watcher needs attention.*Errors 40%")
    assert page.locator("main img").count() == 0
    look(page, "overview")


def test_each_variant_and_queue_has_its_figures_and_the_slow_branch_is_marked(site, page):
    visit(site, page, "models/busy")
    send = partial(site.send_all, {n: rows(n) for n in range(8)}, topic="inferbus.busy.requests.bulk")
    row = r"{} [1-9]\d* 0% ([\d,]+) ms"
    expected = rf"default 0 – – –.*{row.format('bulk')}.*{row.format('main')}.* main 50%.*{row.format('v2')}"
    _, main, canary = keep_sending(send, page.locator(".figures"), expected).groups()
    assert int(main.replace(",", "")) < 280 <= int(canary.replace(",", ""))
    look(page, "figures")

    page.goto(f"{site.gateway.url}/#/models/panel")
    send = partial(site.send_all, {n: rows(n) for n in range(8)}, topic="inferbus.panel.requests")
    keep_sending(send, page.locator(".stage.bottleneck"), "^both bottleneck.*quick waits.*slow slowest")


def test_a_day_is_charted_with_its_events_from_what_services_wrote_and_not_from_results(site, page):
    now = epoch_ms()
    for kind in ("requests", "results", "dead-letter", "activity"):
        site.create(f"inferbus.past.{kind}")
    past = [
        Counts("a", "past", at, at, [Series("queue", "default", ends={"ok": 600}, ms={20: 600})], lag=0)
        for at in range(now - now % MINUTE_MS - 23 * HOUR_MS, now - MINUTE_MS, MINUTE_MS)
    ]
    version = Series("version", "7", ends={"ok": 3, "model_error": 1}, ms={9: 3})
    past.append(Counts("a", "past", now, now + MINUTE_MS, [version]))  # it stays recent, however slow the test is
    for entry in (*past, Event("outage", f"it is not serving: {MARKUP}", now - 12 * HOUR_MS)):
        site.queue(msgspec.json.encode(entry), topic="inferbus.past.activity", key=entry.key)
    result = {"arrival_ms": now, "finished_ms": now + 777}
    site.send(result, topic="inferbus.past.results")
    visit(site, page, "models/past")

    expect(page.get_by_role("row", name="7")).to_have_text("7 425%9 ms9 ms")
    expect(page.locator("figcaption").first).to_have_text("Rate0/s")
    rate = page.get_by_role("img", name="Rate over time, at most 10/s")
    expect(rate.locator(".mark.bad")).to_have_attribute("d", re.compile(r"^M4[78]\."))
    expect(page.get_by_role("list", name="Timeline")).to_contain_text(f"outageIt is not serving: {MARKUP}")
    look(page, "day")
    page.get_by_label("Charts of").select_option("1h")
    expect(page.locator("main")).to_contain_text("Nothing has happened in this time")


def test_failures_appear_while_it_is_open_and_leave_once_they_are_replayed(site, page, browser):
    visit(site, page, "models/busy")
    expect(page.locator("main")).to_contain_text("No failure of this time is still open")
    site.gateway.http.post("/api/models/busy/traffic", json={"percents": {"v2": 0}}).raise_for_status()
    expect(page.get_by_role("list", name="Timeline")).to_contain_text("The variant v2 has a share of 0%")
    site.send_all({id: rows(f"mendable {id}") for id in ("..", "50%", "a/b?c")}, topic="inferbus.busy.requests")
    press(page.locator("summary", has_text="3 ×"))
    expect(page.locator(".example")).to_have_count(3)

    lookup = browser.new_page()
    visit(site, lookup, "requests/50%")
    history = lookup.get_by_role("list", name="History").locator(".badge")
    expect(history).to_have_text(["sent", "failed"])
    act(page, "Replay this group", "Replayed 3 dead letters")
    expect(history).to_have_text(["sent", "failed", "replayed", "failed"])
    wait_for(lambda: len(site.watch("inferbus.busy.dead-letter").to_the_end()) == 6)
    redraws(page)
    expect(page.locator("summary")).to_contain_text(["3 ×"])

    del site.broken["mendable"]
    if not page.get_by_role("button", name="Replay this group").is_visible():  # the group was empty for a moment
        press(page.locator("summary"))
    other, calls = browser.new_page(), len(site.stub.calls)
    visit(site, other, "models/busy")
    press(other.locator("summary"))
    for tab in (page, other):
        press(tab.get_by_role("button", name="Replay this group"))
    for tab in (page, other):
        press(tab.get_by_role("dialog").get_by_role("button", name="Replay"))
    for tab in (page, other):
        expect(tab.get_by_role("status")).to_contain_text(re.compile("Replayed 3|all replayed before"))
        expect(tab.locator("main")).to_contain_text("No failure of this time is still open")
    other.close()
    expect(history).to_have_text(["sent", "failed", "replayed", "failed", "replayed", "ok"])
    expect(lookup.locator("time").first).to_have_text(re.compile(r"\w+ \d+, \d{4}, \d+:\d\d:\d\d"))
    assert wait_for(lambda: len(site.stub.calls) >= calls + 3) and len(site.stub.calls) == calls + 3
    look(lookup, "history")
    lookup.close()

    for id, words in (("   ", "Enter a request's id"), ("..", '["mendable .."]'), ("a/b?c", '["mendable a/b?c"]')):
        page.get_by_label("Request id").fill(id)
        page.keyboard.press("Enter")
        expect(page.locator("body")).to_contain_text(words)
    site.gateway.http.post("/api/models/busy/traffic", json={"reset": True}).raise_for_status()


def test_a_replay_to_a_later_stage_is_in_the_requests_history_too(site, page):
    site.broken["the last stage"] = 400
    site.send(rows(1), "staged", topic="inferbus.panel.requests")
    visit(site, page, "requests/staged")
    history = page.get_by_role("list", name="History").locator(".badge")
    expect(history).to_have_text(["sent", "failed"])
    del site.broken["the last stage"]
    site.run("replay", "panel")
    expect(history).to_have_text(["sent", "failed", "replayed", "ok"])


def test_resuming_a_name_keeps_a_queues_pause_and_a_pending_request_then_shows_its_result(site, page):
    visit(site, page, "models/busy")
    act(page, "Pause the queue bulk of busy", "Paused the queue bulk")
    act(page, "Pause busy", "Paused busy")
    act(page, "Resume busy", "The queue bulk stays paused, until inferbus resume busy --queue bulk.")
    expect(page.locator("main .badge").first).to_have_text("partly paused")
    act(page, "Change shares", "No share was changed")

    site.send(rows("held"), "held", topic="inferbus.busy.requests.bulk")
    page.goto(f"{site.gateway.url}/#/requests/held")
    expect(page.get_by_role("article")).to_contain_text("pending")
    site.gateway.http.post("/api/models/busy/resume", json={"all": True}).raise_for_status()
    expect(page.get_by_role("article")).to_contain_text('"status":"ok"')


def test_a_name_that_has_paused_itself_can_be_resumed(site, page):
    site.send_all({n: rows("poison" if n < 10 else "last") for n in range(11)}, topic="inferbus.guarded.requests")
    visit(site, page, "models/guarded")
    act(page, "Resume guarded", "those requests now end as errors")
    wait_for(lambda: site.stub.times_called("last"))
    expect(page.get_by_role("button", name="Resume guarded")).to_have_count(0)


def test_a_double_click_sends_once_and_a_redraw_keeps_a_selection_and_a_click(site, page):
    visit(site, page, "models/busy")
    page.get_by_label("Body").fill(json.dumps(rows("once")))
    send = page.get_by_role("button", name="Send")
    send.click()
    expect(page.locator("form pre")).to_contain_text("once")
    page.mouse.down(click_count=2)  # the second click, which a quick answer has overtaken
    page.mouse.up(click_count=2)

    page.get_by_role("columnheader", name="Oldest").select_text()
    page.get_by_role("button", name="Pause busy").hover()
    page.mouse.down()
    redraws(page)
    assert page.evaluate("getSelection().toString()").strip() == "Oldest"
    page.mouse.up()
    expect(page.get_by_role("dialog")).to_be_visible()
    assert site.stub.times_called("once") == 1


def test_no_dialog_stays_over_the_sign_in_form_and_signing_out_forgets_the_token(site, page):
    visit(site, page, "models/busy")
    press(page.get_by_role("button", name="Pause busy"))
    page.evaluate("sessionStorage.setItem('token', 'one that has been revoked')")
    expect(page.locator("main")).to_contain_text("That token is not known")
    expect(page.get_by_role("dialog")).to_have_count(0)

    for address in ("constructor", "models/..", "models/%E0%A4%A", "requests/"):
        visit(site, page, address)
        expect(page.get_by_role("heading", level=1)).to_be_visible()
        press(page.get_by_role("button", name="Sign out"))
        expect(page.get_by_role("heading", name="Sign in")).to_be_visible()
        assert not page.evaluate("sessionStorage.getItem('token')")


def test_a_frozen_gateway_is_stale_within_ten_seconds_and_what_was_sent_cannot_be_cancelled(site, page):
    visit(site, page, "models/panel")
    press(page.get_by_role("button", name="Pause panel"))
    dialog, state = page.get_by_role("dialog"), page.locator("main .badge").first
    with frozen(site.gateway.process):
        began = time.monotonic()
        press(dialog.get_by_role("button", name="Pause"))
        expect(dialog.get_by_role("button", name="Cancel")).to_be_disabled()
        look(page, "waiting")
        page.keyboard.press("Escape")
        expect(page.get_by_role("status")).to_contain_text("has been sent, and is still under way")
        expect(state).to_have_text("stale")
        assert time.monotonic() - began < 10
        look(page, "stale")
    expect(page.get_by_role("status")).to_contain_text("Paused panel")
    expect(state).to_have_text("paused")
    act(page, "Resume panel", "Resumed panel")


@pytest.mark.parametrize("trouble", ["frozen", "down"])
def test_it_says_when_kafka_does_not_answer_and_recovers_by_itself(site, page, trouble):
    @contextmanager
    def down():
        site.broker.kill()
        yield
        site.broker.start()

    visit(site, page, "models/busy")
    state = page.locator("main .badge").first
    expect(state).not_to_have_text("stale")
    with down() if trouble == "down" else frozen(site.broker._child.process):
        expect(page.locator("#connection")).to_contain_text(re.compile("Kafka.*This page is stale"))
        expect(state).to_have_text("stale")
        press(page.get_by_role("button", name="Pause busy"))
        press(page.get_by_role("dialog").get_by_role("button", name="Pause"))
        expect(page.get_by_role("dialog").get_by_role("alert")).to_contain_text("Kafka")
        look(page, f"kafka-{trouble}")
    expect(page.locator("#connection")).to_have_count(0, timeout=120_000)
    expect(state).not_to_have_text(re.compile("stale|paused"))
