"""The page, in headless Chromium."""

import shutil
import threading

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support.keeping import Echo
from tests.support.mock_engine import chunk
from tests.support.server import Server

CHROMIUM = (
    shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
)
QUIET = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]
expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def browser():
    if not CHROMIUM:
        pytest.skip("needs Chromium on the PATH")
    with sync_playwright() as playwright:
        running = playwright.chromium.launch(executable_path=CHROMIUM, args=QUIET)
        yield running
        running.close()


@pytest.fixture
def visit(browser):
    """Opens a server's page, and later checks that it asked no other host and broke no rule."""
    context = browser.new_context(permissions=["clipboard-read", "clipboard-write"])
    problems = []

    def visit(server, width=1100, height=700):
        page, own = context.new_page(), (server.url, "data:")
        page.set_viewport_size({"width": width, "height": height})
        page.on("request", lambda sent: sent.url.startswith(own) or problems.append(sent.url))
        page.on("pageerror", lambda error: problems.append(error))
        page.on(
            "console",
            lambda line: "Content Security Policy" in line.text and problems.append(line.text),
        )
        assert "default-src 'none'" in page.goto(server.url).headers["content-security-policy"]
        return page

    yield visit
    context.close()
    assert problems == []


class Scripted(Echo):
    def reset(self):
        super().reset()
        self.gate = threading.Event()

    def says(self, *parts, finish="stop"):
        """The next reply. A part is a text, a chunk, or `...` to wait for `gate`."""
        gate = self.gate
        script = [chunk(content=each) if isinstance(each, str) else each for each in parts]
        script = [(lambda _: gate.wait(60)) if each is ... else each for each in script]
        self.replies.append((200, [*script, chunk(finish)]))


@pytest.fixture(scope="module")
def running_engine():
    engine = Scripted()
    yield engine
    engine.close()


@pytest.fixture
def engine(running_engine):
    running_engine.reset()
    yield running_engine
    running_engine.gate.set()


@pytest.fixture(scope="module")
def gateway(running_engine):
    blind = f"""
        [[models]]
        name = "an-organisation-with-a-long-name/And-A-Model-That-Cannot-See-70B-Instruct-2512"
        upstream = "{running_engine.url}"
        vision = false
    """
    with Server(config=running_engine.config("encodings = ['cl100k_base']") + blind) as server:
        yield server


@pytest.fixture
def page(visit, gateway, engine):
    page = visit(gateway)
    expect(page.locator("#model")).to_have_value("echo")
    return page
