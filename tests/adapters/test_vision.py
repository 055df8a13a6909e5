"""Processors, towers and the sequential runner, against transformers' own whole pass."""

import json
import random
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import numpy as np
import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file

from adapters.checkpoint.config import Checkpoint
from adapters.checkpoint.wrappers import WRAPPERS, is_in_tower
from adapters.errors import AdapterError, LoadError, MediaError
from adapters.media.image import Pixels
from adapters.options import LoadOptions
from adapters.pictures import Picture
from adapters.runner import Span
from adapters.runners.loading import load_runner
from adapters.vision.loading import has_tower, load_tower, missing_files, read_sight, tower_bytes
from tests.support.seeing import (
    FAMILIES,
    WHOLE,
    noise,
    own_model,
    own_processor,
    reference,
    save_seeing,
)
from tests.support.server import SMOLVLM, folder_of
from tests.support.stored import edit_config
from tests.support.tiny import save_model

OPTIONS = LoadOptions(threads=1, device="cpu")
SEQUENTIAL = LoadOptions(threads=1, device="cpu", runner="sequential")
ODD_SIZES = [(1, 1), (5000, 1), (1, 5000), (3, 3), (3, 40), (40, 3), (200, 1), (64, 64)]
REPLY = list("é?!".encode())


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    return cache(lambda kind: Checkpoint.read(save_seeing(tmp_path_factory.mktemp(kind), kind)))


@pytest.fixture(autouse=True)
def no_search_for_garbage(monkeypatch):
    """After each load it takes longer than all the rest of a tiny model's test."""
    monkeypatch.setattr("adapters.system.placement.return_memory", lambda: None)


def pixels_of(image):
    return Pixels(*image.size, image.tobytes())


def asking(*parts):
    content = [
        {"type": "text", "text": part}
        if isinstance(part, str)
        else {"type": "image", "image": part}
        for part in parts
    ]
    return [{"role": "user", "content": content}]


def encode(sight, tower, image, detail="high"):
    return tower.encode(sight.prepare(pixels_of(image), detail), lambda: None)


def prompt_of(folder, sight, tower, messages, detail="high"):
    """The ids and pictures, made as the server makes them."""
    tokenizer = own_processor(folder).tokenizer
    text = tokenizer.apply_chat_template(messages, tokenize=False, add_generation_prompt=True)
    images = [part["image"] for part in messages[0]["content"] if part["type"] == "image"]
    layouts = [sight.layout(*image.size, detail) for image in images]
    first, *rest = text.split(sight.placeholder)
    text = first + "".join(layout.text + after for layout, after in zip(layouts, rest, strict=True))
    ids = tokenizer.encode(text, add_special_tokens=False)
    slots = (position for position, token in enumerate(ids) if token == sight.slot_id)
    pictures = [
        Picture(
            [next(slots) for _ in range(each.num_slots)], each, encode(sight, tower, image, detail)
        )
        for image, each in zip(images, layouts, strict=True)
    ]
    assert next(slots, None) is None
    return ids, pictures


def spans_of(sequence_id, ids, pictures, chunks):
    """The prompt, in chunks of 7 where they may be cut, and then the reply a token at a time."""
    inside = {at for each in pictures if each.layout.is_indivisible for at in each.slots[1:]}
    cuts = [at for at in range(7, len(ids), 7) if chunks and at not in inside]
    tokens, start = ids + REPLY, 0
    for end in [*cuts, *range(len(ids), len(tokens) + 1)]:
        yield Span(
            sequence_id, tokens[start:end], start, [], end - start, len(ids), pictures=pictures
        )
        start = end


def assert_close(logits, expected):
    torch.testing.assert_close(logits, expected, atol=1e-3, rtol=1e-3)


def test_each_wrapper_is_tested():
    assert set(FAMILIES) == set(WRAPPERS)


@pytest.mark.parametrize("kind", [*FAMILIES, *WHOLE])
def test_interleaved_sequences_get_the_models_own_ids_and_logits(saved, kind):
    checkpoint = saved(kind)
    assert has_tower(checkpoint) and not missing_files(checkpoint)
    sight, tower = read_sight(checkpoint, OPTIONS), load_tower(checkpoint, OPTIONS, "cpu")
    runner = load_runner(kind, checkpoint, SEQUENTIAL if kind in FAMILIES else OPTIONS)
    assert (runner.name, runner.traits.sees) == ("sequential", True)
    assert runner.traits.chunks == (kind in FAMILIES)

    conversations = [
        asking("Größe? ", noise(90, 40, 1), noise(30, 70, 2), " или ", noise(50, 50, 3), "?"),
        asking(noise(33, 80, 4), "これは何?"),
        asking("No image at all."),
    ]
    prompts = [prompt_of(checkpoint.folder, sight, tower, each) for each in conversations]
    queues = [list(spans_of(n, *prompt, runner.traits.chunks)) for n, prompt in enumerate(prompts)]
    rows = [[] for _ in prompts]
    while step := [queue.pop(0) for queue in queues if queue]:
        logits = runner.run(step).split([span.num_logits for span in step])
        for span, own in zip(step, logits, strict=True):
            rows[span.sequence_id].append(own)

    for messages, (ids, pictures), own in zip(conversations, prompts, rows, strict=True):
        expected_ids, expected = reference(checkpoint.folder, messages, REPLY)
        assert ids == expected_ids
        assert_close(torch.cat(own), expected)
        after_preemption = Span(0, ids + REPLY, 0, [], 6, len(ids), pictures=pictures)
        assert_close(runner.run([after_preemption]), expected[-6:])


@pytest.mark.parametrize("kind", ["idefics3", "llava"])
def test_a_model_may_write_a_slots_id_and_be_preempted(saved, kind):
    checkpoint = saved(kind)
    sight, tower = read_sight(checkpoint, OPTIONS), load_tower(checkpoint, OPTIONS, "cpu")
    runner = load_runner(kind, checkpoint, SEQUENTIAL)
    ids, pictures = prompt_of(checkpoint.folder, sight, tower, asking(noise(20, 20)))
    runner.run([Span(0, ids, 0, [], 1, len(ids), pictures=pictures)])
    expected = runner.run([Span(0, [sight.slot_id], len(ids), [], 1, len(ids), pictures=pictures)])
    again = Span(0, [*ids, sight.slot_id], 0, [], 1, len(ids), pictures=pictures)
    assert_close(runner.run([again]), expected)


@pytest.mark.parametrize(
    "kind", ["smolvlm", "qwen3_vl", "gemma3", "gemma4", "gemma4_unified", "mistral3", *WHOLE]
)
def test_a_layout_is_the_processors_at_any_size_or_both_refuse(saved, kind):
    checkpoint, rng = saved(kind), random.Random(0)
    sight, processor = read_sight(checkpoint, OPTIONS), own_processor(checkpoint.folder)
    sizes = ODD_SIZES + [(rng.randint(1, 150), rng.randint(1, 150)) for _ in range(25)]

    def ours(size):
        try:
            layout = sight.layout(*size, "high")
        except MediaError:
            return None
        sight.prepare(pixels_of(noise(*size)), "high")
        return layout

    with ThreadPoolExecutor(3) as threads:
        layouts = list(threads.map(ours, sizes))
    for size, layout in zip(sizes, layouts, strict=True):
        inputs = {"text": [sight.placeholder], "images": [noise(*size)]}
        if layout is None:
            with pytest.raises((ValueError, IndexError)):
                processor(**inputs)
            continue
        ids = processor(**inputs, add_special_tokens=False)["input_ids"][0]
        assert processor.tokenizer.encode(layout.text, add_special_tokens=False) == list(ids), size
        assert list(ids).count(sight.slot_id) == layout.num_slots


def test_real_smolvlms_layout_is_its_processors():
    folder = folder_of(SMOLVLM)
    sight = read_sight(Checkpoint.read(folder), OPTIONS)
    processor = transformers.AutoProcessor.from_pretrained(folder)
    for size in [(1, 1), (5000, 1), (1241, 1754), (513, 2049), (1000, 250)]:
        own = processor(text="<image>", images=[noise(*size)], add_special_tokens=False)
        layout = sight.layout(*size, "high")
        assert processor.tokenizer.encode(layout.text) == own["input_ids"][0]
        assert layout.num_slots == 64 * len(own["pixel_values"][0])
    assert sight.layout(512, 300, "low").num_slots == 64


@pytest.mark.parametrize(
    ("kind", "own_options"),
    [
        ("idefics3", {"do_image_splitting": False, "do_resize": False}),
        ("gemma4", {"max_soft_tokens": 70}),
    ],
)
def test_low_detail_takes_fewer_tokens(saved, kind, own_options):
    checkpoint, messages = saved(kind), asking(noise(60, 50), "?")
    sight, tower = read_sight(checkpoint, OPTIONS), load_tower(checkpoint, OPTIONS, "cpu")
    assert sight.layout(60, 50, "low").num_slots < 0.6 * sight.layout(60, 50, "high").num_slots
    ids, pictures = prompt_of(checkpoint.folder, sight, tower, messages, "low")
    expected_ids, expected = reference(checkpoint.folder, messages, **own_options)
    assert ids == expected_ids
    span = Span(0, ids, 0, [], 1, len(ids), pictures=pictures)
    assert_close(load_runner(kind, checkpoint, SEQUENTIAL).run([span]), expected[-1:])


def changed(checkpoint, folder, name, **values):
    shutil.copytree(checkpoint.folder, folder, dirs_exist_ok=True)
    return Checkpoint.read(edit_config(folder, name, **values))


@pytest.mark.parametrize(("attention", "num_slots"), [("vision", 23 * 23), (None, 33 * 33)])
def test_only_an_indivisible_image_is_held_to_one_step(saved, tmp_path, attention, num_slots):
    checkpoint = changed(
        saved("gemma4"), tmp_path, "preprocessor_config.json", max_soft_tokens=1120
    )
    checkpoint.config["text_config"]["use_bidirectional_attention"] = attention
    (tmp_path / "config.json").write_text(json.dumps(checkpoint.config))
    layout = read_sight(checkpoint, OPTIONS).layout(100, 100, "high")
    assert (layout.num_slots, layout.is_indivisible) == (num_slots, bool(attention))


def test_a_tower_pauses_within_its_layers_and_survives_being_stopped(saved, monkeypatch):
    checkpoint = saved("gemma4")  # its attention has a mask
    sight, tower = read_sight(checkpoint, OPTIONS), load_tower(checkpoint, OPTIONS, "cpu")
    prepared, pauses, more = sight.prepare(pixels_of(noise(64, 64)), "low"), [], []
    features = tower.encode(prepared, lambda: pauses.append(None))
    assert (features.shape, features.dtype) == ((1, 64, 64), np.float32)
    with monkeypatch.context() as patch:
        patch.setattr("adapters.vision.pausing.QUERIES_AT_ONCE", 100)  # of 630
        assert np.allclose(tower.encode(prepared, lambda: more.append(None)), features, atol=1e-4)
    assert len(more) == len(pauses) + 6 > 10

    def leave():
        raise InterruptedError

    with pytest.raises(InterruptedError):
        tower.encode(prepared, leave)
    assert np.array_equal(tower.encode(prepared, lambda: None), features)


@pytest.mark.parametrize("kind", ["idefics3", "qwen3_5", "gemma3", "gemma4", "mistral3"])
@pytest.mark.parametrize("dtype", ["auto", "bfloat16"])
def test_a_tower_holds_what_was_foreseen_and_no_text_model(saved, kind, dtype):
    checkpoint, options = saved(kind), LoadOptions(threads=1, dtype=dtype)
    tower = load_tower(checkpoint, options, "cpu")
    weights, scratch = tower_bytes(checkpoint, options, "cpu")
    assert weights == sum(weight.nbytes for weight in tower._model.state_dict().values())
    assert scratch > 0
    assert np.isfinite(encode(read_sight(checkpoint, options), tower, noise(40, 30))).all()


def test_a_loras_changes_to_the_tower_count(saved, tmp_path):
    base, module = saved("idefics3"), "model.vision_model.encoder.layers.0.mlp.fc1"
    a, b = torch.randn(2, 32), torch.randn(32, 2)
    adapter, merged = tmp_path / "adapter", shutil.copytree(base.folder, tmp_path / "merged")
    adapter.mkdir()
    (adapter / "adapter_config.json").write_text('{"peft_type": "LORA", "r": 2, "lora_alpha": 2}')
    factors = {
        f"base_model.model.{module}.lora_{side}.weight": m
        for side, m in zip("AB", (a, b), strict=True)
    }
    save_file(factors, adapter / "adapter_model.safetensors")
    weights = load_file(base.folder / "model.safetensors")
    weights[f"{module}.weight"] += b @ a
    save_file(weights, merged / "model.safetensors")

    adapted, expected, plain = (
        encode(read_sight(each, OPTIONS), load_tower(each, OPTIONS, "cpu"), noise(30, 30))
        for each in (Checkpoint.read(adapter, base.folder), Checkpoint.read(merged), base)
    )
    assert np.allclose(adapted, expected, atol=1e-4) and not np.allclose(adapted, plain, atol=1e-2)


def test_text_models_and_stripped_wrappers_have_no_tower(saved, tmp_path):
    assert not has_tower(Checkpoint.read(save_model(tmp_path / "text")))
    folder = shutil.copytree(saved("gemma3").folder, tmp_path / "stripped")
    weights = load_file(folder / "model.safetensors")
    save_file(
        {k: v for k, v in weights.items() if not is_in_tower(k)}, folder / "model.safetensors"
    )
    assert not has_tower(Checkpoint.read(folder))


def test_missing_processor_files_are_named(saved, tmp_path):
    ignore = shutil.ignore_patterns("*processor_config.json")
    older = Checkpoint.read(shutil.copytree(saved("gemma3").folder, tmp_path / "m", ignore=ignore))
    assert missing_files(older) == ["preprocessor_config.json", "processor_config.json"]
    with pytest.raises(LoadError, match=r"lacks preprocessor_config\.json.*Pull or import"):
        read_sight(older, OPTIONS)


def test_settings_may_be_nested_in_the_processors_file(saved, tmp_path):
    flat = saved("qwen3_5")
    settings = json.loads((flat.folder / "preprocessor_config.json").read_text())
    nested = changed(flat, tmp_path, "processor_config.json", image_processor=settings)
    (tmp_path / "preprocessor_config.json").unlink()
    ours, expected = (read_sight(each, OPTIONS).layout(500, 300, "high") for each in (nested, flat))
    assert ours == expected


def test_a_processor_that_does_not_suit_its_tower_gives_no_features(saved, tmp_path):
    checkpoint = changed(saved("idefics3"), tmp_path, "processor_config.json", image_seq_len=3)
    sight, tower = read_sight(checkpoint, OPTIONS), load_tower(checkpoint, OPTIONS, "cpu")
    with pytest.raises(AdapterError, match=r"gave 4 tokens .* wrote 3"):
        encode(sight, tower, noise(9, 9), "low")


def test_a_processor_that_needs_torchvision_says_so(saved, tmp_path):
    if transformers.utils.is_torchvision_available():
        pytest.skip("torchvision is installed")
    settings = {"image_processor_type": "Lfm2VlImageProcessor"}
    checkpoint = changed(saved("llava"), tmp_path, "preprocessor_config.json", **settings)
    with pytest.raises(LoadError, match="needs torchvision"):
        read_sight(checkpoint, OPTIONS)


def test_a_model_that_we_would_misprompt_is_refused_images_and_serves_text(saved):
    checkpoint = saved("paligemma")
    with pytest.raises(LoadError, match="changes more of a prompt"):
        read_sight(checkpoint, OPTIONS)
    logits = load_runner("m", checkpoint, OPTIONS).run([Span(0, REPLY, 0, [], 4, 4)])
    assert_close(logits, own_model(checkpoint.folder)(torch.tensor([REPLY])).logits[0])


@pytest.mark.parametrize("kind", ["mllama", "florence2"])
def test_cross_attention_is_refused_images(saved, tmp_path, kind):
    config = {"model_type": kind, "is_encoder_decoder": kind == "florence2"}
    with pytest.raises(LoadError, match=f"cannot show images to a model of type {kind}"):
        read_sight(changed(saved("llava"), tmp_path, "config.json", **config), OPTIONS)


@pytest.mark.parametrize("runner", ["fused", "packed"])
def test_other_runners_decline_a_model_that_runs_whole(saved, runner):
    with pytest.raises(LoadError, match=f"The {runner} runner cannot serve"):
        load_runner("m", saved("llava"), LoadOptions(threads=1, runner=runner))


def test_looking_at_a_models_files_imports_neither_torch_nor_pillow(saved):
    script = """
import pathlib, sys
from adapters.vision.loading import Checkpoint, LoadOptions, has_tower, missing_files, tower_bytes
model = Checkpoint.read(pathlib.Path(sys.argv[1]))
assert has_tower(model) and not missing_files(model)
assert tower_bytes(model, LoadOptions(1), "cpu")[0]
assert not {"torch", "PIL", "transformers"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script, saved("qwen3_5").folder], check=True)
