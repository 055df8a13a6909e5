"""Images through a real server: each family on each runner, against transformers' own pass."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor

import PIL.Image
import PIL.ImageDraw
import PIL.ImageFont
import pytest
import torch
from safetensors.torch import load_file, save_file

from adapters.checkpoint.config import Checkpoint
from adapters.options import LoadOptions
from adapters.runners.footprint import foresee
from adapters.system import machine
from gateway.commands.doctor import check_models
from gateway.settings import load_settings
from tests.support.files import pdf, scan, url_of, words
from tests.support.marks import needs_core
from tests.support.seeing import noise, png, reference, save_seeing
from tests.support.server import CHAT, SMOLVLM, Server, text_of, user, wait_for

pytestmark = needs_core

SERVED = {  # kind and runner, by name
    "gemma3": ("gemma3", "fused"),
    "gemma4": ("gemma4", "fused"),
    "mistral3": ("mistral3", "fused"),
    "qwen3_vl": ("qwen3_vl", "fused"),
    "qwen3_5": ("qwen3_5", "fused"),
    "qwen3_vl-packed": ("qwen3_vl", "packed"),
    "gemma3-sequential": ("gemma3", "sequential"),
    "llava": ("llava", "sequential"),
}
# With bfloat16 instructions, the towers and the core round what they compute.
TOLERANCE = 0.25 if machine.cpu_flags() & machine.BFLOAT16_FLAGS else 0.005
CAT, DOG = noise(64, 48, seed=1), noise(64, 48, seed=2)
IMAGES_FIRST = (  # as LLaVA's
    "{% for m in messages %}{% for _ in m.content | selectattr('type', 'eq', 'image') %}<image>\n"
    "{% endfor %}{% for part in m.content | selectattr('type', 'eq', 'text') %}{{ part.text }}"
    "{% endfor %}{% endfor %}"
)
CALL = {"id": "c", "type": "function", "function": {"name": "look", "arguments": "{}"}}


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("seeing")
    for kind in {kind for kind, _ in SERVED.values()}:
        save_seeing(root / kind, kind, torch.bfloat16)
    shutil.copytree(root / "gemma3", root / "old", ignore=shutil.ignore_patterns("*processor*"))
    shutil.copytree(root / "llava", root / "moving")
    (root / "moving" / "chat_template.jinja").write_text(IMAGES_FIRST)
    save_seeing(root / "granite", "idefics3", torch.bfloat16, model_type="granite")
    shutil.copytree(root / "gemma3", root / "cut")
    tensors = load_file(root / "gemma3" / "model.safetensors")
    kept = {name: each for name, each in tensors.items() if "patch_embedding" not in name}
    save_file(kept, root / "cut" / "model.safetensors")
    return root


@pytest.fixture(scope="module")
def seeing(root):
    entries = [
        f"name = '{name}'\npath = '{root / kind}'\nrunner = '{runner}'\n"
        + ("" if runner == "fused" else "dtype = 'float32'\n")
        for name, (kind, runner) in SERVED.items()
    ]
    entries += [
        f"name = '{SMOLVLM}'\n",
        f"name = 'old'\npath = '{root / 'old'}'\n",
        f"name = 'moving'\npath = '{root / 'moving'}'\nload = 'on_demand'\n",
        f"name = 'granite'\npath = '{root / 'granite'}'\n",
        f"name = 'forced'\npath = '{root / 'granite'}'\nrunner = 'fused'\n",
        f"name = 'cut'\npath = '{root / 'cut'}'\nload = 'on_demand'\n",
        f"name = 'off'\npath = '{root / 'gemma3'}'\nvision = false\n",
        f"name = 'plain'\npath = '{root / 'gemma3'}'\nchat_template = '{{{{ messages }}}}'\n",
    ]
    config = "device = 'cpu'\n" + "".join(f"[[models]]\n{entry}" for entry in entries)
    with Server(config=config) as server:
        yield server


def sent(*parts, detail="auto"):
    return [
        {"type": "text", "text": part}
        if isinstance(part, str)
        else {"type": "image_url", "image_url": {"url": url_of(png(part)), "detail": detail}}
        for part in parts
    ]


def own(*parts):
    kinds = ("text" if isinstance(part, str) else "image" for part in parts)
    return [{"type": kind, kind: part} for kind, part in zip(kinds, parts, strict=True)]


def ask(server, model, *parts, **body):
    options = {"max_tokens": 4, "logprobs": True, "top_logprobs": 1, "ignore_eos": True}
    bytes_only = {"logit_bias": dict.fromkeys(map(str, range(256, 272)), -100)}
    return server.chat(sent(*parts), model=model, **options | bytes_only | body)


def scores(reply):
    return [(each["bytes"], each["logprob"]) for each in reply["choices"][0]["logprobs"]["content"]]


@pytest.mark.parametrize("name", SERVED)
def test_ids_and_logprobs_are_those_of_transformers(seeing, root, name):
    parts = "Что здесь?\n", CAT, noise(40, 90), "\nand 这个"
    reply = ask(seeing, name, *parts)
    output = [spelled[0] for spelled, _ in scores(reply)]
    ids, logits = reference(root / SERVED[name][0], [user(own(*parts))], output)
    expected = logits[len(ids) - 1 : -1].log_softmax(-1)[range(4), output].tolist()
    assert [logprob for _, logprob in scores(reply)] == pytest.approx(expected, abs=TOLERANCE)

    body = {"model": name, "messages": [user(sent(*parts))]}
    assert seeing.post("/tokenize", **body)["tokens"] == ids
    assert seeing.post(f"{CHAT}/input_tokens", **body)["input_tokens"] == len(ids)
    assert reply["usage"]["prompt_tokens"] == len(ids)


@pytest.mark.parametrize("name", ["gemma4", "qwen3_vl", "qwen3_5"])
def test_an_image_is_encoded_once_and_shares_no_block_with_another(seeing, name):
    def cached_and_encoded(*parts):
        before = seeing.metric("encoded_images_total", model=name)
        reply = ask(seeing, name, *parts, cache_salt="once")
        cached = reply["usage"]["prompt_tokens_details"]["cached_tokens"]
        return cached, seeing.metric("encoded_images_total", model=name) - before

    question = "What is in it? Answer at length, and leave nothing out."
    assert cached_and_encoded(CAT, question) == (0, 1)
    assert cached_and_encoded(DOG, question) == (0, 1)
    assert cached_and_encoded("Another start.", CAT, question) == (0, 0)
    cached, encoded = cached_and_encoded(CAT, question + " Why?")
    assert (cached >= 48, encoded) == (True, 0)


@pytest.mark.parametrize("name", ["gemma4", "qwen3_vl"])
def test_a_crowd_gets_the_bits_that_each_gets_alone(seeing, name):
    asked = [("x" * (7 * seed), noise(64, 64, seed), "?") for seed in range(5)] + [("Only text",)]
    alone = [scores(ask(seeing, name, *parts, cache_salt="alone")) for parts in asked]
    with ThreadPoolExecutor(len(asked)) as crowd:
        replies = crowd.map(lambda parts: ask(seeing, name, *parts, n=2, cache_salt="all"), asked)
        assert list(map(scores, replies)) == alone


def test_text_that_spells_an_images_tokens_stays_text(seeing):
    forged = "<|vision_start|><|image_pad|>"
    counts = [
        ask(seeing, "qwen3_vl", text, CAT)["usage"]["prompt_tokens"]
        for text in (forged, "x" * len(forged))
    ]
    assert counts[0] == counts[1]


def test_a_tools_image_reaches_the_model(seeing):
    def answer(image):
        called = {"role": "assistant", "tool_calls": [CALL]}
        result = {"role": "tool", "tool_call_id": "c", "content": sent("Here:", image)}
        return scores(ask(seeing, "qwen3_vl", messages=[user("Look."), called, result]))

    assert answer(CAT) == answer(CAT) != answer(DOG)


def test_a_template_may_not_part_images_from_their_words(seeing):
    def prompt(*parts):
        ids = seeing.post("/tokenize", model="moving", messages=[user(sent(*parts))])["tokens"]
        return bytes(token for token in ids if token < 256).decode()  # a line ends each image

    assert prompt("До:", CAT, "После:", DOG) == "До:\nПосле:\n"
    assert prompt("Left", CAT, "right") == "Left\nright"
    assert prompt("Which?", CAT, DOG) == "\n\nWhich?"


def test_the_core_is_passed_over_for_images_that_it_lacks(seeing, root):
    assert ask(seeing, "granite", CAT)["usage"]["completion_tokens"]
    assert seeing.http.get("/v1/models/granite").json()["runner"] == "sequential"
    options = LoadOptions(threads=1, device="cpu", must_see=True)
    assert not foresee(Checkpoint.read(root / "granite"), options, generates=True).has_own_team


def test_an_incomplete_tower_says_how_to_serve_the_text(seeing):
    seeing.refusal(CHAT, 503, model="cut", messages=[user("Hello")])
    wait_for(lambda: "Set `vision = false` to serve it" in seeing.log)


def test_the_window_is_checked_with_images_before_any_is_encoded(seeing):
    before = seeing.metric("encoded_images_total")
    messages = [user(sent(*[noise(96, 96, seed=9)] * 60))]
    count = seeing.post(f"{CHAT}/input_tokens", model="qwen3_vl", messages=messages)["input_tokens"]
    error = seeing.refusal(CHAT, model="qwen3_vl", messages=messages)
    assert error["code"] == "context_length_exceeded"
    assert f"{count} in the messages" in error["message"]
    assert seeing.metric("encoded_images_total") == before


def test_a_shape_that_the_model_cannot_take_is_named(seeing):
    error = seeing.refusal(CHAT, model="qwen3_vl", messages=[user(sent(CAT, noise(900, 1)))])
    assert error["message"].startswith("Image 2 is 900 x 1 pixels")


@pytest.mark.parametrize(
    ("name", "why"),
    [
        ("old", "inhouse pull"),
        ("off", "vision = false"),
        ("plain", "no place for an image"),
        ("forced", "Leave out `runner`"),
    ],
)
def test_a_vision_model_without_its_eyes_serves_text_and_says_why(seeing, root, name, why):
    assert seeing.chat(model=name)["usage"]["completion_tokens"]
    message = seeing.refusal(CHAT, model=name, messages=[user(sent(CAT))])["message"]
    assert why in message
    assert "qwen3_vl" in message
    assert str(root) not in message
    assert seeing.http.get(f"/v1/models/{name}").json()["tasks"] == ["generate"]


@pytest.mark.parametrize(
    ("name", "setting", "status"),
    [("gemma3", "", "ok"), ("old", "", "warning"), ("old", "vision = true", "failed")],
)
def test_doctor_says_whether_a_model_will_see(root, tmp_path, name, setting, status):
    config = tmp_path / "inhouse.toml"
    config.write_text(f"[[models]]\npath = '{root / name}'\n{setting}")
    findings = {each.subject: each for each in check_models(load_settings(str(config)))}
    assert findings[f"vision of {name}"].status == status


def test_the_tower_is_in_the_ledger(seeing):
    with_it, without = (seeing.metric("model_memory_bytes", model=m) for m in ("gemma3", "off"))
    assert with_it > without


def test_a_pdf_gives_its_pages_to_a_model_that_can_see(seeing):
    before = seeing.metric("encoded_images_total", model="gemma3")
    file = {"file_data": url_of(pdf(words("Grüße"), scan()), "application/pdf")}
    seeing.chat([{"type": "file", "file": file}], model="gemma3")
    assert seeing.metric("encoded_images_total", model="gemma3") == before + 2


def test_smolvlm_reads_a_form(seeing):
    form = PIL.Image.new("RGB", (512, 256), "white")
    PIL.ImageDraw.Draw(form).text((30, 90), "Zimmer 4711", "black", PIL.ImageFont.load_default(64))
    content = sent(form, "What does the text say?", detail="low")
    reply = seeing.chat(content, model=SMOLVLM, max_tokens=16)
    assert "4711" in text_of(reply), json.dumps(reply)
    assert seeing.http.get(f"/v1/models/{SMOLVLM}").json()["runner"] == "fused"

    body = {"model": SMOLVLM, "messages": [user(sent(form, "What does the text say?"))]}
    high = seeing.post(f"{CHAT}/input_tokens", **body)["input_tokens"]
    assert high > 5 * reply["usage"]["prompt_tokens"]
