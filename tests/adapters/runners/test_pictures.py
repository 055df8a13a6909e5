"""Prompts with images on `fused` and `packed`, against transformers' whole pass."""

import random
from dataclasses import replace
from functools import cache
from itertools import pairwise

import numpy as np
import pytest
import torch

from adapters.checkpoint.config import Checkpoint
from adapters.options import LoadOptions
from adapters.runner import Span, StatePlan
from adapters.runners.fused.libraries import find_library
from adapters.runners.fused.runner import FusedRunner
from adapters.runners.loading import load_runner
from adapters.runners.slots import read_slot_rules
from tests.support.cores import BUILDS, PASSAGES, own_build
from tests.support.marks import needs_core
from tests.support.pictured import CASES, make_pictured
from tests.support.tiny import save_model

pytestmark = needs_core

ON_FUSED = [name for name in CASES if name not in ("qwen2_vl", "gemma4_unified")]
ON_PACKED = [name for name in CASES if not name.startswith("qwen3_5")]
NUM_BLOCKS = 40  # for each of two sequences


@pytest.fixture(scope="module")
def pictured(tmp_path_factory):
    return cache(lambda name, **more: make_pictured(tmp_path_factory.mktemp(name), name, **more))


@pytest.fixture(params=BUILDS[-1:])
def plainest(request, scratch):
    """The build that every CPU has. It does not round its inputs to bfloat16."""
    return own_build(request.param, scratch)


def open_fused(folder, library, precision="bfloat16", threads=2):
    runner = FusedRunner(Checkpoint.read(folder), library, precision, threads, PASSAGES)
    runner.allocate(2 * NUM_BLOCKS)
    return runner


def open_packed(folder):
    options = LoadOptions(threads=1, runner="packed", dtype="float32")
    runner = load_runner("model", Checkpoint.read(folder), options)
    runner.allocate(2 * NUM_BLOCKS)
    return runner


def span_of(case, start, end, sequence=0, num_logits=None):
    """As the engine makes one: a picture that has no slot in it may have no features."""
    blocks = list(range(sequence, 2 * NUM_BLOCKS, 2))
    pictures = [
        each if each.rows_within(start, end) else replace(each, features=None)
        for each in case.pictures
    ]
    num_logits = end - start if num_logits is None else num_logits
    state = StatePlan(sequence, settled=end)
    tokens = case.tokens[start:end]
    return Span(sequence, tokens, start, blocks, num_logits, 0, blocks, state, pictures=pictures)


def run(runner, *spans):
    return torch.tensor(np.asarray(runner.run(spans)))


def may_end_at(case, end):
    return not any(p.layout.is_indivisible and p.start < end < p.end for p in case.pictures)


def check_against_transformers(runner, case, tolerance):
    """In chunks, one of which ends within a picture if it may, and then a token at a time."""
    assert runner.traits.sees
    first, second = case.pictures
    cuts = [0, first.start + 7, first.end + 1, *range(second.end + 2, len(case.tokens) + 1)]
    text = Span(1, [1, 2, 3], 0, [1], 0, 0, [1], StatePlan(1, 3))
    steps = pairwise(cut for cut in cuts if may_end_at(case, cut))
    logits = torch.cat([run(runner, text, span_of(case, *bounds)) for bounds in steps])
    errors = (logits - case.logits).norm(dim=1) / case.logits.norm(dim=1)
    assert errors.max() < tolerance


@pytest.mark.parametrize("name", ON_FUSED)
def test_fused_gives_transformers_logits(pictured, name):
    library = find_library(BUILDS[-1])
    check_against_transformers(open_fused(pictured(name).folder, library), pictured(name), 0.01)


@pytest.mark.parametrize("name", ON_PACKED)
def test_packed_gives_transformers_logits(pictured, name):
    case, runner = pictured(name), open_packed(pictured(name).folder)
    check_against_transformers(runner, case, 1e-3)
    # From within a picture whose start is cached, behind another sequence's pictures.
    start, end = case.pictures[0].start + 10, len(case.tokens)
    logits = run(runner, span_of(case, 0, end, sequence=1), span_of(case, start, end))
    expected = torch.cat([case.logits, case.logits[start:]])
    torch.testing.assert_close(logits, expected, atol=2e-3, rtol=0)


@pytest.mark.parametrize("name", ["smolvlm", "qwen3_vl", "qwen3_5", "gemma3", "gemma4"])
def test_logits_depend_on_no_chunk_neighbour_or_build(pictured, plainest, name):
    case, rng = pictured(name), random.Random(name)
    length = len(case.tokens)
    expected = run(open_fused(case.folder, find_library(), "int8", 1), span_of(case, 0, length))
    runner = open_fused(case.folder, plainest, "int8", threads=3)
    others = [replace(each, features=-each.features) for each in case.pictures]
    neighbour = span_of(case._replace(pictures=others), 0, length, sequence=1, num_logits=1)
    ends = [end for end in range(1, length) if may_end_at(case, end)]
    for _ in range(4):
        for start, end in pairwise([0, *sorted(rng.sample(ends, 5)), length]):
            num_logits = rng.randint(0, end - start)
            logits = run(runner, neighbour, span_of(case, start, end, num_logits=num_logits))
            assert torch.equal(logits[1:], expected[end - num_logits : end])


def test_a_span_may_start_within_a_picture_that_reaches_into_another_stretch(pictured, plainest):
    """Its slots see three stretches, where text sees two. Many threads share those out."""
    case = pictured("gemma3", text_before=500, sliding_window=247)
    picture = case.pictures[0]
    expected = run(open_fused(case.folder, plainest, threads=1), span_of(case, 0, picture.end))
    torch.testing.assert_close(expected, case.logits[: picture.end], atol=0.02, rtol=0)
    runner = open_fused(case.folder, plainest, threads=6)
    runner.run([span_of(case, 0, picture.end)])
    for start in picture.slots:
        assert torch.equal(run(runner, span_of(case, start, picture.end)), expected[start:])


@pytest.fixture(params=["fused", "packed"])
def open_runner(request):
    if request.param == "packed":
        return open_packed
    return lambda folder: open_fused(folder, find_library())


def test_a_picture_that_would_be_computed_wrongly_is_refused(pictured, open_runner):
    case = pictured("gemma3")
    runner, picture = open_runner(case.folder), case.pictures[0]
    with pytest.raises(ValueError, match="ends within"):
        runner.run([span_of(case, 0, picture.end - 1)])
    for change, message in (
        ({"features": None}, "do not fill"),
        ({"features": picture.features[:, 1:]}, "do not fill"),
        ({"features": picture.features[:, :, 1:]}, "do not fill"),
        ({"layout": replace(picture.layout, is_indivisible=False)}, "another family"),
        ({"layout": replace(picture.layout, grid=(4, 4))}, "another family"),
    ):
        changed = case._replace(pictures=[replace(picture, **change)])
        with pytest.raises(ValueError, match=message):
            runner.run([span_of(changed, 0, picture.end)])


def test_a_text_model_does_not_see(pictured, open_runner, tmp_path):
    runner = open_runner(save_model(tmp_path))
    assert not runner.traits.sees
    with pytest.raises(ValueError, match="cannot compute"):
        runner.run([span_of(pictured("smolvlm"), 0, 20)])


@pytest.mark.parametrize(
    ("kind", "text"),
    [
        ("llava", {"model_type": "llama"}),
        ("idefics3", {"model_type": "granite"}),  # it would scale the features
        ("qwen3_vl", {"model_type": "qwen3"}),
        ("gemma4", {"use_bidirectional_attention": "all"}),
    ],
)
def test_no_rules_are_guessed_for_other_models(kind, text):
    assert read_slot_rules({"model_type": kind, "text_config": text}) is None
