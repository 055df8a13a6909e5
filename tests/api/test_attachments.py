"""Images and documents, from each dialect to a mock upstream, which shows what a model gets."""

import base64
import hashlib
import socket
import sys
from pathlib import Path

import PIL.Image
import pytest

from tests.support import files
from tests.support.files import bytes_in, encoded, noise, opened, pdf, saved, scan, url_of, words
from tests.support.mock_engine import HELLO, MockEngine
from tests.support.server import CHAT, SMOL, Server, user
from tests.upstream.replies import ollama_says

RESPONSES, MESSAGES = "/v1/responses", "/v1/messages"
PNG, OTHER_PNG = saved(noise()), saved(noise(seed=1))
LETTER = pdf(words("Grüße aus Zürich"), b"")
MIXED = pdf(words("Findings"), scan())
MODELS = {
    "sees": "vision = true",
    "blind": "vision = false",
    "unknown": "",
    "counted": f"vision = true\ntokenizer = '{SMOL}'\nmax_context = 400",
    "ollama": "upstream_engine = 'ollama'",
    "vllm": "upstream_engine = 'vllm'",
    "inhouse": "upstream_engine = 'inhouse'",
}
KEYS = {"main": "", "other": "", "narrow": "models = ['blind']", "poor": "tokens_per_minute = 1"}
# The server, with a line in its log for each decoder that it starts.
WATCHED = [
    sys.executable,
    "-c",
    "import os, sys\n"
    "sys.addaudithook(lambda event, args: event == 'subprocess.Popen'"
    " and 'adapters.media.child' in args[1] and os.write(2, b'DECODER\\n'))\n"
    "import gateway.__main__",
]


@pytest.fixture(scope="module")
def running():
    mock = MockEngine()
    config = "[limits]\nmax_images = 4\nmax_pages = 6\n"
    for name, rest in MODELS.items():
        config += f"[[models]]\nname = '{name}'\nupstream = '{mock.url}'\n{rest}\n"
    for name, rest in KEYS.items():
        digest = hashlib.sha256(name.encode()).hexdigest()
        config += f"[[keys]]\nname = '{name}'\nsha256 = '{digest}'\n{rest}\n"
    with Server(config=config, command=WATCHED, key="main") as server:
        yield server, mock
    mock.close()


@pytest.fixture
def server(running):
    running[1].reset()
    running[1].answer = lambda body: (200, ollama_says("Hi") if "options" in body else HELLO)
    return running[0]


@pytest.fixture
def sent(running):
    """The messages that the upstream got last."""
    return lambda: running[1].bodies[-1]["messages"]


def text(words):
    return {"type": "text", "text": words}


def image(data=PNG, detail="high"):
    return {"type": "image_url", "image_url": {"url": url_of(data), "detail": detail}}


def file(data, name="a.pdf"):
    return {"type": "file", "file": {"filename": name, "file_data": url_of(data, "any/thing")}}


def input_image(data=PNG):
    return {"type": "input_image", "image_url": url_of(data)}


def block(data=PNG, kind="image"):
    return {"type": kind, "source": {"type": "base64", "media_type": "", "data": encoded(data)}}


def refused(server, *parts, model="sees"):
    return server.refusal(CHAT, model=model, messages=[user(list(parts))], stream=True)


def as_key(server, key, model, *parts):
    body = {"model": model, "messages": [user(list(parts))]}
    return server.http.post(CHAT, json=body, headers={"Authorization": f"Bearer {key}"})


def test_each_dialect_passes_images_in_their_places(server, sent):
    expected = [user([text("Сравни"), image(), text("和"), image(OTHER_PNG)])]
    server.client.chat.completions.create(model="sees", messages=expected)
    assert sent() == expected
    parts = [text("Сравни"), input_image(), text("和"), input_image(OTHER_PNG)]
    server.client.responses.create(model="sees", input=[user(parts)])
    assert sent() == expected
    parts = [text("Сравни"), block(), text("和"), block(OTHER_PNG)]
    server.post(MESSAGES, model="sees", max_tokens=9, messages=[user(parts)])
    assert sent() == expected


@pytest.mark.parametrize(
    "part",
    [
        {"type": "image_url", "image_url": url_of(PNG, "image/jpeg")},
        {"image_url": {"url": "DATA:;name=a;BASE64," + base64.encodebytes(PNG).decode()}},
        {"image_url": "data:;base64," + base64.urlsafe_b64encode(PNG).decode().rstrip("=")},
        {"type": "file", "file": {"file_data": encoded(PNG)}},
    ],
)
def test_an_image_is_known_by_its_bytes(server, sent, part):
    server.chat([part], model="unknown")
    assert sent() == [user([image()])]


def test_an_upstream_is_sent_what_a_local_model_would_see(server, sent):
    turned = saved(noise(), "WEBP", lossless=True, exif=files.oriented(3))
    server.chat([image(turned, "original"), image(saved(noise(1024, 8)), "low")], model="vllm")
    first, second = (part["image_url"] for part in sent()[0]["content"])
    assert opened(first["url"]).tobytes() == noise().rotate(180).tobytes()
    assert first["url"].startswith("data:image/png;") and first["detail"] == "high"
    assert (opened(second["url"]).size, second["detail"]) == ((512, 4), "low")


def test_ollama_gets_images_in_order_in_its_own_field(server, sent):
    server.chat([text("a"), image(), image(OTHER_PNG), text("b"), image()], model="ollama")
    assert sent() == [
        user("a"),
        user("b") | {"images": [encoded(PNG), encoded(OTHER_PNG)]},
        user("") | {"images": [encoded(PNG)]},
    ]


def test_a_results_image_follows_all_the_results(server, sent):
    calls = [{"id": each, "function": {"name": "look"}} for each in "ab"]
    results = [
        {"role": "tool", "tool_call_id": "a", "content": [text("Saved."), image()]},
        {"role": "tool", "tool_call_id": "b", "content": "Done."},
    ]
    messages = [user("Look"), {"role": "assistant", "tool_calls": calls}, *results]
    uses = [{"type": "tool_use", "id": each, "name": "look", "input": {}} for each in "ab"]
    blocks = [
        {"type": "tool_result", "tool_use_id": "a", "content": [text("Saved."), block()]},
        {"type": "tool_result", "tool_use_id": "b", "content": "Done."},
    ]
    turns = [user("Look"), {"role": "assistant", "content": uses}, user(blocks)]
    items = [
        user("Look"),
        {"type": "custom_tool_call", "call_id": "a", "name": "look", "input": ""},
        {"type": "function_call", "call_id": "b", "name": "look", "arguments": "{}"},
        {"type": "custom_tool_call_output", "call_id": "a", "output": [text("Saved."), image()]},
        {"type": "function_call_output", "call_id": "b", "output": "Done."},
    ]
    for path, body in (
        (CHAT, {"messages": messages}),
        (MESSAGES, {"messages": turns, "max_tokens": 9}),
        (RESPONSES, {"input": items}),
    ):
        server.post(path, model="sees", **body)
        assert [(each["role"], each["content"]) for each in sent()[2:]] == [
            ("tool", "Saved.\n(Image 1 is shown below.)"),
            ("tool", "Done."),
            ("user", [text("Image 1, from a tool's result:"), image()]),
        ]
    server.post(CHAT, model="inhouse", messages=messages)
    assert sent()[2:] == results


def test_a_stored_response_keeps_its_files(server, sent):
    note = {"type": "input_file", "filename": "n.txt", "file_data": url_of(b"Hi", "text/plain")}
    items = [
        user([input_image(), note]),
        {"type": "function_call", "call_id": "c", "name": "look", "arguments": "{}"},
        {"type": "function_call_output", "call_id": "c", "output": [input_image(OTHER_PNG)]},
    ]
    first = server.post(RESPONSES, model="inhouse", input=items)
    before = sent()
    server.post(RESPONSES, model="inhouse", input="And?", previous_response_id=first["id"])
    assert sent()[:3] == before and before[2]["content"] == [image(OTHER_PNG)]
    listed = server.http.get(f"{RESPONSES}/{first['id']}/input_items?order=asc").json()["data"]
    assert listed[0]["content"] == [each | {"detail": "high"} for each in (input_image(), note)]
    error = server.refusal(RESPONSES, model="blind", input="?", previous_response_id=first["id"])
    assert (error["param"], error["code"]) == ("previous_response_id", "model_cannot_see")
    compacted = server.post(f"{RESPONSES}/compact", model="sees", input=items)["output"]
    server.post(RESPONSES, model="sees", input=compacted)
    assert sent()[0] == before[0]


def test_truncation_drops_old_images(server, sent):
    large = saved(PIL.Image.new("RGB", (600, 600)))
    for old in ([input_image(large)], [input_image()] * 4):  # past the window; past max_images
        turns = [user(old), {"role": "assistant", "content": "Yes"}, user([input_image()])]
        server.post(RESPONSES, model="counted", input=turns, truncation="auto")
        assert sent() == [user([image()])]


def test_an_upstreams_images_are_not_counted_and_refuse_nothing(server):
    messages = [user([image(saved(PIL.Image.new("RGB", (900, 900))))])]
    for path in (f"{CHAT}/input_tokens", "/tokenize", f"{MESSAGES}/count_tokens"):
        turns = [user([block()])] if path.startswith(MESSAGES) else messages
        error = server.refusal(path, model="counted", messages=turns)
        assert "only that knows an image's tokens" in error["message"]
    server.post(CHAT, model="counted", messages=messages)
    assert "at least" in refused(server, image(), text("a " * 500), model="counted")["message"]


def test_a_documents_text_is_counted(server, sent):
    messages = [user([file("Grüße".encode())])]
    server.post(CHAT, model="counted", messages=messages)
    expected = server.post(f"{CHAT}/input_tokens", model="counted", messages=sent())["input_tokens"]
    assert server.post("/tokenize", model="counted", messages=messages)["count"] == expected
    counted = server.post(f"{RESPONSES}/input_tokens", model="counted", input=messages)
    assert counted["input_tokens"] == expected
    error = refused(server, file(b"word " * 500), model="counted")
    assert error["code"] == "context_length_exceeded"


def test_a_pdf_gives_its_text_and_its_pages_to_a_model_that_sees(server, sent):
    whole = "<document>\nTitle: a.pdf\nPage 1:\nGrüße aus Zürich\nPage 2:\n</document>"
    for model in ("blind", "unknown"):
        server.chat([file(LETTER)], model=model)
        assert sent() == [user(whole)]
    document = block(LETTER, "document") | {"title": "a.pdf", "context": "Ward 3"}
    server.post(MESSAGES, model="sees", max_tokens=9, messages=[user([document])])
    head, first, middle, second, _ = sent()[0]["content"]
    assert head == text("<document>\nTitle: a.pdf\nContext: Ward 3\nPage 1:")
    assert middle == text("Grüße aus Zürich\nPage 2:")
    printed, blank = (opened(each["image_url"]["url"]).convert("L") for each in (first, second))
    assert (printed.size, printed.getextrema()[0] < 50) == ((600, 300), True)
    assert blank.getextrema() == (255, 255)


def test_a_scan_is_shown_or_refused(server, sent):
    server.chat([file(MIXED)], model="unknown")
    head, page, _ = sent()[0]["content"]
    assert head["text"].endswith("Findings\nPage 2:")
    assert opened(page["image_url"]["url"]).getpixel((9, 9)) == (64, 64, 64)
    assert "on page 2, and blind cannot" in refused(server, file(MIXED), model="blind")["message"]
    for only in (scan(), scan() + words("Fax 1/1"), b""):
        assert "no text" in refused(server, file(pdf(only)), model="blind")["message"]
    server.chat([file(pdf(scan() + words("Cover"), words("Findings")))], model="blind")
    assert "Page 1:\n(Most of this page is a picture" in sent()[0]["content"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32"])
def test_plain_text_gives_its_text(server, sent, encoding):
    mark = "\ufeff" if encoding.endswith("be") else ""
    server.chat([file(f"{mark}血压\r\n😀".encode(encoding), "记录.txt")], model="blind")
    assert sent() == [user("<document>\nTitle: 记录.txt\n血压\n😀\n</document>")]


def test_a_texts_unknown_fields_are_ignored(server, sent):
    own = {"detail": "short", "file": "a.py", "filename": 3}
    server.post(CHAT, model="sees", messages=[user([text("Hi") | own, {"text": "you"} | own])])
    assert sent() == [user("Hi\nyou")]


def test_a_blind_model_names_only_those_that_the_key_may_use(server):
    error = refused(server, text("?"), image(), model="blind")
    assert error["param"] == "messages[0].content[1]" and "Use sees, unknown," in error["message"]
    assert "No model here can" in as_key(server, "narrow", "blind", image()).text


def test_clients_are_told_which_models_see(server):
    listed = server.http.get("/v1/models").json()["data"]
    assert [each["takes_images"] for each in listed[:3]] == [True, False, None]
    listed = server.http.get("/v1/codex/models").json()["models"]
    assert ["image" in each["input_modalities"] for each in listed[:3]] == [True, False, False]


def test_no_url_is_fetched(server):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/a.png"
        source = {"source": {"type": "url", "url": url}}
        for path, part in (
            (CHAT, {"type": "image_url", "image_url": {"url": url}}),
            (CHAT, {"type": "image_url", "image_url": {"url": Path(__file__).as_uri()}}),
            (CHAT, {"type": "file", "file": {"file_data": url}}),
            (RESPONSES, {"type": "input_image", "image_url": url}),
            (RESPONSES, {"type": "input_file", "file_url": url}),
            (MESSAGES, {"type": "image"} | source),
            (MESSAGES, {"type": "document"} | source),
        ):
            turns = {"input" if path == RESPONSES else "messages": [user([part])]}
            error = server.refusal(path, model="sees", max_tokens=9, **turns)
            assert "fetches no URL" in error["message"]
        listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.accept()


def cut_off(kind):
    data = saved(noise(64, 64), kind)
    return image(data[: len(data) * 3 // 4])


def animation(kind):
    return image(saved(noise(), kind, save_all=True, append_images=[noise(seed=1)]))


BAD_PARTS = [
    *((cut_off(kind), "cut off") for kind in ("PNG", "JPEG", "WEBP", "GIF")),
    *((animation(kind), "animation") for kind in ("PNG", "WEBP", "GIF")),
    (image(files.claiming(60_000, 60_000)), "limits.max_pixels"),
    (image(files.claiming(10**8, 1)), "has a side"),
    (image(saved(noise(), "TIFF")), "format TIFF"),
    (image(b"<svg/>"), "is not an image"),
    (image(b""), "is empty"),
    ({"image_url": "data:image/png;base64,a*b="}, "not base64"),
    ({"image_url": "data:image/png,abc"}, "must be in base64"),
    ({"type": "file", "file": {"file_id": ""}}, "file_id"),
    ({"text": "Hi", "image_url": url_of(PNG)}, "both a text and a file"),
    (image(detail="tiny"), "detail"),
    ({"type": "input_audio", "input_audio": {}}, "/v1/audio/transcriptions"),
    (file(LETTER[:-40]), "cut off"),
    (file(LETTER + b"9 0 obj\n<<"), "cut off"),
    (file(b"%PDF-1.7\n%%EOF"), "damaged"),
    (file(files.locked_pdf()), "locked"),
    (file(pdf(scan(60_000, 60_000))), "limits.max_pixels"),
    (file(pdf(*[b""] * 7)), "limits.max_pages"),
    (file(pdf(b"", catalog="/NeedsRendering true /AcroForm <</Fields [] /XFA []>>")), "XFA"),
    (file("café".encode("latin-1")), "byte 3"),
    (file("Hi".encode("utf-16-le")), "byte order mark"),
    (file(b"PK\x03\x04"), "Word"),
]


@pytest.mark.parametrize(("part", "cause"), BAD_PARTS, ids=[cause for _, cause in BAD_PARTS])
def test_a_bad_part_is_named_before_any_status(server, part, cause):
    error = refused(server, image(), part)
    assert cause in error["message"] and error["param"].startswith("messages[0].content[1]")


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux bounds a decoder's memory")
def test_a_crash_ends_one_request_and_the_server_holds_no_decoder(server):
    error = refused(server, image(saved(noise(seed=2))), file(files.pdf_bomb(2000)))
    assert "unpack to too much" in error["message"] and error["param"].endswith("content[1]")
    server.chat([image(saved(noise(seed=2)))], model="sees")
    libraries = Path(f"/proc/{server.process.pid}/maps").read_text()
    assert "pdfium" not in libraries


def test_limits_are_for_the_whole_request(server):
    assert "limits.max_images" in refused(server, *[image()] * 3, file(LETTER))["message"]
    assert "limits.max_pages" in refused(server, *[file(LETTER)] * 4, model="blind")["message"]
    assert "limits.max_pages" in refused(server, *[file(b"Hi")] * 7)["message"]
    error = server.refusal(CHAT, messages=[{"role": "system", "content": [image()]}])
    assert "only a user's message" in error["message"]


def test_a_repeat_starts_no_decoder_and_keys_share_nothing(server, sent):
    def num_started(key, status=200):
        before = server.log.count("DECODER")
        assert as_key(server, key, "sees", *parts).status_code == status
        return server.log.count("DECODER") - before

    parts = [image(saved(noise(seed=3))), image(saved(noise(), "GIF")), file(pdf(words("New")))]
    # One examines them all, and one draws those that the upstream cannot take as they are.
    assert [num_started(key) for key in ("main", "main", "other")] == [2, 0, 2]
    assert bytes_in(sent()[0]["content"][0]["image_url"]["url"]) == saved(noise(seed=3))
    as_key(server, "poor", "sees", text("This uses up its minute."))
    assert num_started("poor", 429) == 0
