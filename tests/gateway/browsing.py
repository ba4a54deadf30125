"""Works the console as its user does. INFERBUS_TEST_SHOTS names a folder for screenshots."""

import os

from playwright.sync_api import expect

MARKUP = '<img src=x onerror="document.title=1">'
TOKEN = "on-call-0123456789abcdef"

expect.set_options(timeout=60_000)


def look(page, name):
    """Each page fits a phone too."""
    for width in (375, 1200):
        page.set_viewport_size({"width": width, "height": 720})
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        if folder := os.environ.get("INFERBUS_TEST_SHOTS"):
            page.screenshot(path=f"{folder}/{name}-{width}.png", full_page=True)


def press(control):
    control.press("Enter")


def confirm(page, verb, notice):
    press(page.get_by_role("dialog").get_by_role("button", name=verb))
    expect(page.get_by_role("status")).to_contain_text(notice)
