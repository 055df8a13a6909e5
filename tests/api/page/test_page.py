"""The page, in headless Chromium."""

import shutil
import subprocess
import sys

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support.mock_engine import MockEngine, chunk
from tests.support.server import GRANITE, Server

CHROMIUM = (
    shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
)
pytestmark = pytest.mark.skipif(not CHROMIUM, reason="needs Chromium on the PATH")
expect.set_options(timeout=60_000)

HOSTILE = (
    "<img src=x onerror=\"document.title='owned'\"><script>document.title='owned'</script> it's"
)


@pytest.fixture(scope="module")
def browser():
    quiet = [
        "--disable-background-networking",
        "--disable-component-update",
        "--disable-sync",
        "--disable-quic",
    ]
    with sync_playwright() as playwright:
        running = playwright.chromium.launch(executable_path=CHROMIUM, args=quiet)
        yield running
        running.close()


@pytest.fixture
def visit(browser):
    """Opens a server's page, and later checks that it asked no other host and broke no rule."""
    context = browser.new_context(permissions=["clipboard-read", "clipboard-write"])
    page, problems = context.new_page(), []

    def visit(server):
        page.on(
            "request", lambda sent: sent.url.startswith(server.url) or problems.append(sent.url)
        )
        page.on("pageerror", problems.append)
        page.on(
            "console",
            lambda line: "Content Security Policy" in line.text and problems.append(line.text),
        )
        assert "default-src 'none'" in page.goto(server.url).headers["content-security-policy"]
        return page

    yield visit
    context.close()
    assert problems == []


def test_a_chat_from_the_keyboard(visit, granite):
    page = visit(granite)
    expect(page.locator("#window-text")).to_have_text("0 of 32,768 tokens")
    page.fill("#temperature", "0")
    page.focus("#draft")
    page.keyboard.type("What is the capital of France?")
    page.keyboard.press("Enter")
    expect(page.locator(".assistant")).to_contain_text("Paris")
    expect(page.locator("#send")).to_be_visible()
    expect(page.locator("#speed")).to_contain_text("tokens/s")
    assert page.locator("#window").evaluate("meter => meter.value") > 0

    for language, command in (("python", [sys.executable]), ("curl", ["sh"])):
        page.click(f"#copy-{language}")
        expect(page.locator(f"#copy-{language}")).to_have_text("Copied")
        code = page.evaluate("navigator.clipboard.readText()")
        assert "Paris" in subprocess.run(command, input=code, capture_output=True, text=True).stdout

    page.fill("#draft", "Write a very long story.")
    page.keyboard.press("Enter")
    expect(page.locator(".assistant").nth(1)).not_to_be_empty()
    page.keyboard.press("Escape")
    expect(page.locator("#send")).to_be_visible()


def test_tokens_and_status_on_a_phone(visit, granite):
    page = visit(granite)
    page.set_viewport_size({"width": 360, "height": 700})
    expect(page.locator("#tokenizer option", has_text="cl100k_base")).to_be_attached()
    page.focus("#tab-chat")
    page.keyboard.press("ArrowRight")
    page.select_option("#tokenizer", "cl100k_base")
    page.fill("#text", "Hello, how are you?")
    expect(page.locator("#ids")).to_have_text("9906 11 1268 527 499 30")
    assert page.locator("#pieces span").all_text_contents() == [
        "Hello",
        ",",
        " how",
        " are",
        " you",
        "?",
    ]
    for tab in ("tokens", "chat", "status"):
        page.click(f"#tab-{tab}")
        assert page.evaluate("document.querySelector('main').scrollWidth") <= 360
    expect(page.locator("#cards .card").first).to_contain_text(GRANITE)


def test_it_asks_for_a_key_and_a_models_output_stays_text(visit):
    engine = MockEngine()
    engine.script = [chunk(content=HOSTILE), chunk("stop")]
    config = f"api_key = 'right'\n[[models]]\nname = 'mock'\nupstream = '{engine.url}'"
    with Server(config=config) as server:
        page = visit(server)
        for key, complaint in (("wrong", ""), ("right", "That key was not accepted.")):
            expect(page.locator("#key-error")).to_have_text(complaint)
            page.fill("#key", key)
            page.keyboard.press("Enter")
        expect(page.locator("#model")).to_have_value("mock")
        page.fill("#draft", HOSTILE)
        page.click("#send")
        expect(page.locator(".assistant")).to_have_text(HOSTILE)
        assert (page.title(), page.locator("#messages img").count()) == ("inhouse", 0)
    engine.close()
