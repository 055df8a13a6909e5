"""The page as people use it. `page` has a scripted model, and `granite` a real one."""

import os
import re
import signal
import subprocess
import sys
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect

from tests.support.files import bytes_in, noise, pdf, saved, words
from tests.support.keeping import sdk, store_of
from tests.support.mock_engine import chunk
from tests.support.server import GRANITE, Server

CODE = "def grüße(names):\n    for name in names:  # " + "a long comment " * 8 + "\n\tprint(name)"
MARKDOWN = f"""Here is **code**:

```python
{CODE}
```

3. third
   - inner `a<b`
4. fourth

| 名前 | {"wide " * 20} |
|---|--:|
| x | {"9" * 60} |
"""
HOSTILE = """<img src=x onerror="document.title='owned'"><script>document.title='owned'</script>

![secret](http://127.0.0.1:9/leak.png) [run](javascript:document.title='owned') [own](/metrics)

<iframe src="/"></iframe> &lt;b&gt;"""


def ask(page, text):
    """Returns the reply, once it has ended."""
    reply = page.locator(".assistant").nth(page.locator(".assistant").count())
    page.fill("#draft", text)
    page.press("#draft", "Enter")
    expect(reply.locator("footer")).to_be_visible()
    return reply


def copied(page, button):
    button.click()
    expect(button).to_have_text("Copied")
    return page.evaluate("navigator.clipboard.readText()")


def run_snippets(page, **variables):
    env = {name: value for name, value in os.environ.items() if name != "INHOUSE_API_KEY"}
    for language, command in (("python", [sys.executable]), ("curl", ["sh"])):
        code = copied(page, page.locator(f"#copy-{language}"))
        done = subprocess.run(
            command, input=code, capture_output=True, text=True, env=env | variables
        )
        yield done.stdout + done.stderr


def height_of(page, selector):
    return page.locator(selector).bounding_box()["height"]


def fits_the_width(page):
    selectors = "html, main, #messages, #options"
    return page.locator(selectors).evaluate_all(
        "all => all.every(e => e.scrollWidth <= e.clientWidth)"
    )


def as_file(name, media_type, data):
    return {"name": name, "mimeType": media_type, "buffer": data}


def test_a_chat_with_a_real_model(visit, granite):
    page = visit(granite)
    expect(page.locator("#window-text")).to_have_text("0 of 32,768 tokens")
    page.fill("#temperature", "0")
    expect(ask(page, "What is the capital of France?")).to_contain_text("Paris")
    expect(page.locator("#window-text")).to_have_text(re.compile(r"^\d\d of 32,768"))
    page.fill("#max_tokens", "12")
    reply = ask(page, "Erzähle eine sehr lange Geschichte.")
    figures = r"\d+\.\d tokens/s · first after .* · [1-9]\d of \d\d prompt tokens cached"
    expect(reply.locator(".speed")).to_have_text(re.compile(figures))
    expect(reply).to_contain_text("raise Max tokens")
    page.click("#tab-status")
    expect(page.locator("#cards .card").first).to_contain_text(GRANITE)


def test_it_follows_a_server_that_freezes_stops_and_starts_anew(visit, engine):
    with Server(config=engine.config(window=8000)) as server:
        page = visit(server)
        state, meter = page.locator("#state"), page.locator("#window-text")
        expect(meter).to_have_text("0 of 8,000 tokens")
        ask(page, "word " * 300)
        assert "route=/v1/chat/completions" in server.log and "/health" not in server.log
        server.process.send_signal(signal.SIGSTOP)
        expect(state).to_have_text("not answering")
        server.process.send_signal(signal.SIGCONT)
        expect(state).to_have_text("ready")

        engine.says("Half an", ...)
        page.fill("#draft", "Go on")
        page.click("#send")
        expect(page.locator(".answer").last).to_have_text("Half an")
    expect(state).to_have_text("unreachable")
    expect(page.locator(".assistant").last).to_contain_text("It broke off")
    page.fill("#draft", "Still there?")
    page.click("#send")
    expect(page.locator("#chat-error")).to_contain_text("The server cannot be reached")
    expect(page.locator("#draft")).to_have_value("Still there?")

    with Server("--port", urlsplit(server.url).port, config=engine.config(window=512)):
        expect(state).to_have_text("ready")
        expect(page.locator("#chat-error")).to_be_empty()
        expect(meter).to_contain_text("The window of 512 tokens is full. Shorten the message")
        page.click("#send")
        expect(page.locator("#chat-error")).to_have_text(re.compile("512 tokens.*start a new chat"))
        page.click("#clear")
        expect(meter).to_have_text(re.compile(r"^\d+ of 512 tokens"))
        expect(ask(page, "Wieder da")).to_contain_text("Wieder da")


def test_markdown_is_drawn_on_a_phone(page, engine):
    page.set_viewport_size({"width": 390, "height": 800})
    engine.says(*(MARKDOWN[start : start + 7] for start in range(0, len(MARKDOWN), 7)))
    reply = ask(page, "Code, please")
    block = reply.locator("pre")
    assert block.text_content() == CODE == copied(page, reply.locator(".code button"))
    style = block.locator("code").evaluate("e => ({...getComputedStyle(e)})")
    assert "monospace" in style["fontFamily"]
    assert height_of(page, "pre") < 4.5 * float(style["lineHeight"].removesuffix("px"))
    expect(reply.locator("ol > li[value='3'] > ul > li")).to_have_text("inner a<b")
    expect(reply.locator("th").first).to_have_text("名前")
    assert fits_the_width(page) and "`" not in reply.text_content()
    assert copied(page, reply.locator("footer button")) == MARKDOWN


def test_a_models_text_stays_text_and_nothing_is_fetched(page, engine):
    reply = ask(page, HOSTILE)
    expect(reply).to_contain_text(HOSTILE.splitlines()[0])
    expect(page.locator(".user")).to_have_text(HOSTILE)
    assert page.locator("#messages :is(img, script, iframe, b)").count() == 0
    [link] = reply.locator("a").all()
    assert (link.text_content(), page.title()) == ("[Image: secret]", "inhouse")
    engine.says(">" * 20_000 + " deep")
    expect(ask(page, "Nest")).to_contain_text("deep")


def test_markdown_takes_no_sign_that_was_meant(page):
    literal = [
        "2*3*4 = 24, a*b + (c)*d, 2**3 + 4**5",
        "~5 to ~10 min; 3~5天, 7~9天",
        r"C:\Users\_x\.git \\server \(x_{1}\) __init__",
        "def f():\n  x = 1  \n    y",
        "| a | b |\n|---|---|\n| 1 | 2 | 3 |",
        "[1]: http://127.0.0.1:9/a",
    ]
    reply = ask(page, "\n\n".join([*literal, "**注意：**见http://127.0.0.1:9/b，*好* ~~no~~"]))
    assert reply.locator(".answer p").all_inner_texts()[:-1] == literal
    drawn = reply.locator(":is(strong, a, em, del)").all_inner_texts()
    assert drawn == ["注意：", "http://127.0.0.1:9/b", "好", "no"]


def test_each_character_shows_its_tokens(page):
    page.set_viewport_size({"width": 360, "height": 640})
    page.focus("#tab-chat")
    page.keyboard.press("ArrowRight")
    page.select_option("#tokenizer", "cl100k_base")
    page.fill("#text", "Hello 今天天气很好😀🎉")
    expect(page.locator(".piece span")).to_have_text(["Hello", " ", *"今天天气很好😀🎉"])
    parts = [each.split(" + ") for each in page.locator(".piece small").all_text_contents()]
    assert [each for ids in parts for each in ids] == page.inner_text("#ids").split()
    assert len(parts[-1]) == 3 and fits_the_width(page)
    page.fill("#text", "a 🎉")  # one token has the space and a part of the emoji
    expect(page.locator(".piece span")).to_have_text(["a", " ", "🎉"])
    _, space, emoji = page.locator(".piece small").all_text_contents()
    assert emoji.startswith(f"{space} + ")


def test_typing_goes_on_where_it_was_when_an_answer_ends(page, engine):
    engine.says("One", ..., " two")
    page.fill("#draft", "Count")
    page.click("#send")
    page.click("#system")
    page.keyboard.type("Be br")
    engine.gate.set()
    expect(page.locator("footer")).to_be_visible()
    page.keyboard.type("ief")
    assert (page.input_value("#system"), page.input_value("#draft")) == ("Be brief", "")


def test_a_question_that_got_no_answer_comes_back(page, engine):
    paste, one_line = "  Zeile\n" * 400, height_of(page, "#draft")
    engine.says("\n", ...)
    page.fill("#draft", paste)
    assert 4 * one_line < height_of(page, "#draft") < 350
    page.keyboard.press("Enter")
    page.keyboard.type("word")
    page.keyboard.press("Escape")
    expect(page.locator("#draft")).to_have_value(f"{paste}\n\nword")
    expect(page.locator("article")).to_have_count(0)
    engine.replies = []
    engine.says(...)
    page.keyboard.press("Enter")
    page.click("#clear")
    expect(page.locator("#stop")).to_be_hidden()
    expect(page.locator("#draft")).to_have_value(f"{paste}\n\nword")


def test_a_double_click_sends_once(page, engine):
    engine.says(..., "Done")
    page.fill("#draft", "Hi")
    page.dblclick("#send", delay=50)
    engine.gate.set()
    expect(page.locator(".answer")).to_have_text("Done")
    assert len(engine.chats) == 1


def test_a_reload_keeps_all_in_this_tab_only(page, engine, visit, gateway):
    settings = {"#system": "Sei knapp.", "#temperature": "0,5", "#seed": "7"}
    for field, value in settings.items():
        page.fill(field, value)
    page.select_option("#model", index=2)
    model = page.input_value("#model")
    ask(page, "**你好**")
    engine.says("Half", ...)
    page.fill("#draft", "More")
    page.keyboard.press("Enter")
    expect(page.locator(".answer").last).to_have_text("Half")
    page.keyboard.type("unsent")
    page.reload()
    expect(page.locator(".answer")).to_have_text(["你好", "Half"])
    for field, value in (settings | {"#model": model, "#draft": "unsent"}).items():
        expect(page.locator(field)).to_have_value(value)
    ask(page, "Last")
    sent = engine.chats[-1]
    texts = ["Sei knapp.", "**你好**", "**你好**", "More", "Half", "Last"]
    assert [each["content"] for each in sent["messages"]] == texts
    assert (sent["temperature"], sent["seed"]) == (0.5, 7)

    other = visit(gateway)
    expect(other.locator("#model")).to_have_value("echo")
    assert other.locator("article").count() == 0 and other.input_value("#system") == ""


def test_with_a_key(visit, engine):
    with Server(config=engine.config("api_key = 'right'")) as server:
        page = visit(server)
        for key, complaint in (("wrong", ""), ("right", "That key was not accepted.")):
            expect(page.locator("#key")).to_be_visible()
            expect(page.locator("#key-error")).to_have_text(complaint)
            page.fill("#key", key)
            page.keyboard.press("Enter")
        expect(page.locator("#model")).to_have_value("echo")
        expect(page.locator("#key-hint")).to_contain_text("Set INHOUSE_API_KEY")
        ask(page, "It's $HOME \\ `ü`\nJSON")
        assert all("Set INHOUSE_API_KEY" in said for said in run_snippets(page))
        assert all("It's $HOME" in said for said in run_snippets(page, INHOUSE_API_KEY="right"))
        first, *copies = engine.chats
        assert [each["messages"] for each in copies] == [first["messages"]] * 2


def test_a_small_phone(visit, gateway, engine):
    page = visit(gateway, 360, 640)
    expect(page.locator("#model")).to_have_value("echo")
    page.click("#options summary")
    page.select_option("#model", index=2)
    name = page.locator("#model + span")
    expect(name).to_have_text(page.input_value("#model"))
    assert name.bounding_box()["height"] > 30 and fits_the_width(page)
    assert height_of(page, "#messages") > 220
    expect(page.locator("#send")).to_be_in_viewport(ratio=1)

    page.evaluate("delete Navigator.prototype.clipboard")
    page.click("#copy-curl")
    expect(page.locator("#code")).to_have_value(re.compile("^curl"))
    expect(page.locator("#code-close")).to_be_in_viewport(ratio=1)
    page.click("#code-close")
    expect(page.locator("#code-dialog")).to_be_hidden()


def test_a_bad_setting_is_told_in_plain_words(page, engine):
    page.fill("#draft", "Hi")
    for field, value, rule in [
        ("#max_tokens", "1.5", "Max tokens must be a whole number"),
        ("#temperature", "warm", "from 0 to 2"),
        ("#seed", "9" * 17, "up to 15 digits"),
    ]:
        page.fill(field, value)
        page.press("#draft", "Enter")
        expect(page.locator("#chat-error")).to_contain_text(rule)
        page.fill(field, "")
        expect(page.locator("#chat-error")).to_be_empty()
    page.fill("#max_tokens", "9000")
    page.press("#draft", "Enter")
    expect(page.locator("#chat-error")).to_contain_text("lower Max tokens")
    assert engine.chats == [] and page.input_value("#draft") == "Hi"


def test_a_thought_is_folded(page, engine):
    engine.says(chunk(reasoning_content="Hmm, <b>well"), ..., "Yes")
    page.fill("#draft", "Think")
    page.keyboard.press("Enter")
    expect(page.locator(".thought summary")).to_have_text("Thinking…")
    expect(page.get_by_text("Hmm, <b>well")).to_be_hidden()
    page.click(".thought summary")
    engine.gate.set()
    expect(page.locator(".answer")).to_have_text("Yes")
    expect(page.get_by_text("Hmm, <b>well")).to_be_visible()


def test_files_go_with_a_message(page, engine):
    image = as_file("Röntgen.png", "image/png", saved(noise()))
    large = as_file("large.png", "image/png", saved(noise(1200, 1100)))
    page.select_option("#model", index=2)
    page.set_input_files("#file", [image, as_file("a.pdf", "application/pdf", pdf(words("Hello")))])
    expect(page.locator("#chat-error")).to_contain_text("cannot see images. Choose echo")
    expect(page.locator("#attached .chip")).to_have_text(["a.pdf×"])
    ask(page, "Read it")
    assert "Hello" in str(engine.chats[-1]["messages"])

    page.click("#clear")
    page.select_option("#model", "echo")
    page.set_input_files("#file", [large, image, image])
    page.get_by_label("Remove Röntgen.png").nth(1).click()
    for reloads in (False, True):
        if reloads:
            page.reload()
            expect(page.locator(".user .error")).to_contain_text("large.png was too large to keep")
        engine.says("I see")
        ask(page, "Look")
        urls = [each for each in engine.chats[-1]["messages"][0]["content"] if "image_url" in each]
        expected = [image] if reloads else [large, image]
        assert [bytes_in(each["image_url"]["url"]) for each in urls] == [
            e["buffer"] for e in expected
        ]
    assert page.locator(".user img").evaluate("image => image.naturalWidth") == 24
    page.select_option("#model", index=2)
    page.fill("#draft", "And you?")
    page.click("#send")
    words_of_error = re.compile("^Röntgen.png is an image.* start a new chat.$")
    expect(page.locator("#chat-error")).to_have_text(words_of_error)


@pytest.mark.parametrize("is_deleted", [False, True])
def test_a_question_to_a_vector_store_shows_its_sources(page, engine, gateway, is_deleted):
    fact = "Der Urlaub beträgt dreißig Tage im Jahr."
    files = {"<b>Urlaub.md": fact, "Kantine.md": "Die Kantine öffnet im Jahr um zwölf."}
    store = store_of(sdk(gateway), files, name="Handbuch")
    page.focus("#store")
    page.select_option("#store", store)
    if is_deleted:
        sdk(gateway).vector_stores.delete(store)
        page.reload()
        expect(page.locator("#chat-error")).to_contain_text("vector store that was chosen is gone")
        return
    page.fill("#seed", "1")
    engine.says(fact)
    sources = ask(page, "Wie viel Urlaub im Jahr?").locator(".sources details")
    expect(sources.locator("summary")).to_have_text(["<b>Urlaub.md cited", "Kantine.md"])
    sources.first.click()
    expect(sources.first.locator("blockquote")).to_be_visible()
    expect(sources.first.locator("blockquote")).to_have_text(fact)
    assert all("dreißig" in said for said in run_snippets(page))
