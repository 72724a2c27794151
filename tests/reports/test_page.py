"""The HTML report, in headless Chromium with no network."""

import shutil

import pytest

from zicato.reports.html import write_report
from zicato.workspace.store import Workspace

playwright = pytest.importorskip("playwright.sync_api")
CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")


@pytest.mark.skipif(not CHROMIUM, reason="needs chromium on the PATH")
def test_the_page_in_a_browser(night):
    """One test, since a browser is slow to start."""
    workspace = Workspace(night / ".zicato")
    address = write_report(workspace, workspace.epoch()).as_uri()
    with playwright.sync_playwright() as driver:
        browser = driver.chromium.launch(
            executable_path=CHROMIUM, args=["--disable-gpu", "--disable-quic"]
        )
        page = browser.new_page(offline=True, viewport={"width": 1280, "height": 720})
        requests, complaints = [], []
        page.on("request", lambda request: requests.append(request.url))
        page.on("console", lambda message: complaints.append(message.text))
        page.on("pageerror", complaints.append)
        page.goto(address)
        answers_on_the_first_screen(page)
        opens_a_run_by_keyboard(page)
        keeps_recorded_text_as_text(page)
        is_light_and_dark(page)
        gives_the_command_for_a_choice(page)
        fits_a_phone(page)
        assert (requests, complaints) == ([address], [])


def answers_on_the_first_screen(page):
    assert page.inner_text("h1") == "v1 is better, and was promoted"
    tiles = page.inner_text(".tiles")
    for part in ("+40.0 points", "95% interval", "+50.0 points", "40% → 80%", "$0.24"):
        assert part in tiles
    box = page.locator("#trust").bounding_box()
    assert box["y"] + box["height"] < 720
    assert "1 entry did worse" in page.inner_text("#trust")
    assert "apply would add 1 edit to your files" in page.inner_text("#next")


def gives_the_command_for_a_choice(page):
    assert page.inner_text(".chosen output") == "zicato apply"
    page.uncheck("#changes input")
    assert f"zicato reject {page.input_value('#changes input')} --why" in page.inner_text(".chosen")
    folded = page.locator("#changes .edits .diff").bounding_box()["height"]
    page.click("#changes .opener")
    assert page.locator("#changes .edits .diff").bounding_box()["height"] > folded
    page.click("#modes .members summary")
    page.click("#modes .members button >> text=t6")
    assert page.inner_text("#run-title") == "t6"
    page.keyboard.press("Escape")


def fits_a_phone(page):
    page.set_viewport_size({"width": 390, "height": 700})
    page.evaluate("scrollTo(0, 0)")
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
    box = page.locator("#cost").bounding_box()
    assert box["y"] + box["height"] < 700
    assert page.locator("#failing tbody th").first.bounding_box()["width"] >= 160


def opens_a_run_by_keyboard(page):
    page.focus("#regressed summary")
    for key in ("Tab", "ArrowRight", "Enter"):
        page.keyboard.press(key)
    assert page.inner_text("#run-title") == "t6"
    assert page.inner_text("#run-expects") == "Expects expected_text: solved"
    assert page.inner_text("#run-sides [aria-pressed=true]").startswith("v1")
    assert page.inner_text("#run-steps .tool .drift").startswith("tool_error (warning) E42")
    for key in ("Shift+Tab", "Enter"):
        page.keyboard.press(key)
    assert page.inner_text("#run-steps .check p") == "passed, score 1"
    page.keyboard.press("Escape")
    assert not page.is_visible("#run")
    assert page.inner_text("#regressed :focus") == "1.23"
    page.keyboard.press("Tab")
    assert page.inner_text(":focus").startswith("Still failing")


def keeps_recorded_text_as_text(page):
    for part in ("#changes", "#tags", "#dropped", "#run-steps"):
        assert '</script></pre>"><img src=x' in page.text_content(part)
    assert "<img src=x" in page.text_content("#modes")
    assert page.locator("img").count() == 0
    assert page.evaluate("window.escaped") is None
    assert "\u202e" not in page.text_content("body")


def is_light_and_dark(page):
    def brightness():
        colour = page.evaluate("getComputedStyle(document.body).backgroundColor")
        return int(colour.removeprefix("rgb(").split(",")[0])

    assert brightness() > 200
    page.emulate_media(color_scheme="dark")
    assert brightness() < 50
    page.press("#theme", "Enter")
    assert brightness() > 200
