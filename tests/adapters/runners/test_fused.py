"""The C core's decoder against transformers, and against itself bit for bit."""

import random
import shutil
from itertools import product
from pathlib import Path

import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file

from adapters.checkpoint.config import Checkpoint
from adapters.checkpoint.sizes import weight_bytes
from adapters.errors import LoadError, UnsuitedRunner
from adapters.options import LoadOptions
from adapters.runner import Span, StatePlan
from adapters.runners.fused import build, libraries, native
from adapters.runners.fused.answers import find_fault
from adapters.runners.fused.libraries import find_library
from adapters.runners.fused.passages import read_passages
from adapters.runners.fused.preparation import Preparation
from adapters.runners.fused.runner import FusedRunner
from adapters.runners.loading import load_runner
from adapters.system import machine
from adapters.text.tokenizers import Tokenizer
from gateway.commands.doctor import check_core
from gateway.settings import load_settings
from tests.support.cores import BUILDS, PASSAGES, TOKENS, WARNINGS, bits_of, own_build
from tests.support.marks import needs_core
from tests.support.server import GRANITE, SMOL, folder_of
from tests.support.shapes import EACH_KIND, SHAPES, reference, rewrite, save_shapes
from tests.support.tiny import save_model

pytestmark = needs_core


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    return save_shapes(tmp_path_factory.mktemp("shapes"))


@pytest.mark.parametrize("name", BUILDS)
def test_the_real_intrinsics_compile_without_a_warning(name, tmp_path):
    flags = [*WARNINGS, "-fsyntax-only"]
    build.compile_core(build.INSTRUCTION_SETS[name], tmp_path / "unused", flags)
    assert build.library_path(libraries.FOLDER, name).exists(), "the install did not build it"


def test_each_build_gives_the_known_answers(library):
    assert find_fault(library) is None


def open_runner(folder, library, precision="bfloat16", threads=2, passages=PASSAGES):
    runner = FusedRunner(Checkpoint.read(folder), library, precision, threads, passages)
    runner.allocate(64)
    return runner


def run(runner, *spans):
    return torch.tensor(runner.run(spans))


def whole(runner, tokens=TOKENS):
    blocks = list(range(20))
    return run(
        runner, Span(0, tokens, 0, blocks, len(tokens), 0, blocks, is_long=len(tokens) > 128)
    )


def usual_error(logits, expected):
    """The median token's. Rounding tips a few to another expert, which would swamp a mean."""
    return ((logits - expected).norm(dim=1) / expected.norm(dim=1)).median()


@pytest.mark.parametrize("family", SHAPES)
def test_logits_match_transformers(library, folders, family):
    """Each precision is held against how far transformers' own bfloat16 is from its float32."""
    expected, theirs = (
        reference(folders[family], dtype=each) for each in (torch.float32, torch.bfloat16)
    )
    for precision, times in (("bfloat16", 1), ("int8", 5), ("int4", 40)):
        logits = whole(open_runner(folders[family], library, precision))
        assert usual_error(logits, expected) < min(times * usual_error(theirs, expected), 0.5), (
            precision
        )
        if precision == "bfloat16" and "bf16" not in library.name:  # which rounds its inputs
            assert (logits - expected).norm() < 0.05 * (theirs - expected).norm()


def test_long_rope_is_right_on_its_short_side_too(library, folders):
    expected = reference(folders["phi4_mini"], tuple(TOKENS[:128]))
    error = whole(open_runner(folders["phi4_mini"], library), TOKENS[:128]) - expected
    assert error.norm() < 0.01 * expected.norm()


# Each format and each kind of layer. The two meet only in the products, which all kinds share.
@pytest.mark.parametrize(
    ("family", "precision"),
    [*product(EACH_KIND[:3], ("bfloat16", "int4")), *product(EACH_KIND, ["int8"])],
)
def test_logits_depend_on_nothing_but_the_tokens(library, folders, family, precision):
    """Not on chunks, neighbours, threads, where blocks lie, snapshots, or drafts, kept or not."""
    expected = whole(open_runner(folders[family], library, precision, threads=1))
    rng = random.Random(family)
    runner = open_runner(folders[family], library, precision, threads=rng.choice([2, 5]))
    blocks, window_blocks = rng.sample(range(64), 64), rng.sample(range(64), 64)
    start, origin = 0, None
    while start < len(TOKENS):
        tokens = TOKENS[start : start + rng.choice([1, 1, 2, 7, 13, 40])]
        wrong, num_logits = rng.choices(range(256), k=rng.randrange(4)), rng.randint(0, len(tokens))
        others = rng.choices(range(256), k=rng.randint(1, 40))
        neighbour = Span(1, others, 0, blocks[20:], 1, 0, window_blocks[20:], StatePlan(0, 1))
        plan = StatePlan(1, start + rng.randint(1, len(tokens)), origin)
        if takes_snapshot := origin is None and rng.random() < 0.3:
            plan.snapshots[plan.settled] = 2
        own = Span(
            0, tokens + wrong, start, blocks, num_logits + len(wrong), 0, window_blocks, plan
        )
        end = start + len(tokens)
        assert torch.equal(
            run(runner, neighbour, own)[1 : 1 + num_logits], expected[end - num_logits : end]
        )
        start, origin = (plan.settled, 2) if takes_snapshot else (end, None)


def test_quantised_logits_are_the_same_bits_on_each_build(library, folders, scratch):
    chosen = [folders[name] for name in (*EACH_KIND, "yarn", "gemma2", "gemma4_moe", "ministral3")]
    assert bits_of(library, chosen, threads=3) == bits_of(
        own_build("avx2", scratch), chosen, threads=1
    )


@pytest.mark.parametrize("precision", ["int8", "int4"])
def test_an_expert_that_calibration_did_not_reach_is_safe(library, tmp_path, precision):
    """The shorter text cannot reach more than half of them."""
    config = {"num_local_experts": 64, "num_experts_per_tok": 1, "num_hidden_layers": 1}
    expected = reference(save_model(tmp_path, "mixtral", dtype=torch.bfloat16, **config))
    errors = [
        usual_error(whole(open_runner(tmp_path, library, precision, passages=passages)), expected)
        for passages in ([range(32)], [TOKENS] * 5)
    ]
    assert errors[0] < 1.5 * errors[1] < 0.5


@pytest.mark.parametrize("precision", ["int8", "int4"])
def test_a_channel_that_calibration_left_quiet_is_safe(library, tmp_path, precision):
    """Half of the stream's channels are 0 for every token of the text, and loud for the others."""
    file = save_model(tmp_path, dtype=torch.bfloat16, num_hidden_layers=1) / "model.safetensors"
    tensors = load_file(file)
    tensors["model.embed_tokens.weight"][:128, ::2] = 0
    save_file(tensors, file)
    expected = reference(tmp_path)
    errors = [
        (whole(open_runner(tmp_path, library, precision, passages=[tokens])) - expected).norm()
        for tokens in (range(128), range(256))
    ]
    assert errors[0] < 2 * errors[1] < expected.norm()


@pytest.mark.parametrize("precision", native.PRECISIONS)
@pytest.mark.parametrize("family", ["odd", "qwen3_5_moe", "gpt_oss_mxfp4"])
def test_nan_comes_through_and_stays_in_its_sequence(library, tmp_path, family, precision):
    def span(number, tokens, place):
        return Span(number, tokens, 0, [place], 1, 0, [place], StatePlan(place, len(tokens)))

    folder = save_shapes(tmp_path, [family])[family]
    rewrite(folder, lambda tensors: tensors["model.embed_tokens.weight"][7].fill_(torch.nan))
    runner = open_runner(folder, library, precision)
    spoiled, sound = run(runner, span(0, [1, 7, 2] * 5, 0), span(1, [1, 2], 1))
    assert spoiled.isnan().all() and not sound.isnan().any()
    assert torch.equal(run(runner, span(2, [1, 2], 0))[0], sound)


@pytest.mark.parametrize("model", [SMOL, GRANITE])
def test_real_models_stay_close_to_float32(model):
    folder = folder_of(model)
    text = Path(__file__).parents[3].joinpath("LICENSE").read_text()
    tokens = transformers.AutoTokenizer.from_pretrained(folder).encode(" ".join(text.split()))[:128]
    expected = reference(folder, tuple(tokens)).log_softmax(-1)
    passages = read_passages(Tokenizer(folder))[::4]  # to be quick
    # A text that a model knows by heart is the hard case. BF16 instructions round their inputs.
    wide_limit = 0.001 if "bf16" in find_library().name else 0.00005
    for precision, limit in (("bfloat16", wide_limit), ("int8", 0.03), ("int4", 0.7)):
        runner = open_runner(folder, find_library(), precision, passages=passages)
        logprobs = whole(runner, tokens).log_softmax(-1)
        assert (expected.exp() * (expected - logprobs)).sum(-1).mean() < limit, precision


def test_int4_takes_at_most_five_bits_a_weight_outside_the_vocabulary():
    core = native.Core(find_library(), 2)
    weights = Preparation(Checkpoint.read(folder_of(SMOL)), core, "int4", PASSAGES).make()
    layers = [place for name, place in weights.places.items() if name[0].isdigit()]
    assert {place.format for place in layers} == {"int4", "int8", "float32"}
    num_bytes = weights.memory.nbytes - core.matrix_bytes(weights.matrix("head"))
    assert 4.5 < 8 * num_bytes / sum(place.num_out * place.num_in for place in layers) <= 5
    checkpoint, options = Checkpoint.read(folder_of(SMOL)), LoadOptions(2, quantize="int4")
    for foreseen in (
        weight_bytes(checkpoint, options),
        FusedRunner.foresee(checkpoint, options).weights,
    ):
        assert foreseen == pytest.approx(weights.memory.nbytes, rel=0.02)


@pytest.mark.parametrize("quantize", ["none", "int8"])
@pytest.mark.parametrize("family", EACH_KIND)
def test_the_weights_take_just_what_was_foreseen(folders, family, quantize):
    checkpoint, precision = Checkpoint.read(folders[family]), quantize.replace("none", "bfloat16")
    weights = Preparation(checkpoint, native.Core(find_library(), 1), precision, PASSAGES).make()
    assert (
        FusedRunner.foresee(checkpoint, LoadOptions(1, quantize=quantize)).weights
        == weights.memory.nbytes
    )
    if family == "gpt_oss_mxfp4":
        assert weights.places["1.experts.downs.4"].format == "mxfp4"


def test_a_build_that_fails_the_known_answers_is_not_used(folders, tmp_path, monkeypatch, caplog):
    """The fault is a real one: a compiler that fuses multiplies and adds where it likes."""
    faulty = build.library_path(tmp_path, "avx2")
    build.compile_core(build.INSTRUCTION_SETS["avx2"], faulty, ["-O2", "-ffp-contract=fast"])
    sound = find_library("avx2")
    monkeypatch.setattr(libraries, "FOLDER", tmp_path)
    assert load(folders["llama"]).name == "packed"
    assert "avx2 build gives wrong answers in int8 and int4" in caplog.text
    with pytest.raises(LoadError, match="no build of its C core gives the known answers"):
        load(folders["llama"], quantize="int8")
    with pytest.raises(LoadError, match="wrong answers"):
        load(folders["llama"], instruction_set="avx2")
    found = {each.subject: each.status for each in check_core(load_settings())}
    assert found == {"core avx2": "failed", "fused runner": "warning"}

    (ranked := tmp_path / "ranked").mkdir()  # the next best takes its place
    shutil.copy(faulty, build.library_path(ranked, "avx512"))
    shutil.copy(sound, ranked)
    monkeypatch.setattr(libraries, "FOLDER", ranked)
    monkeypatch.setattr(machine, "cpu_flags", lambda: {*build.INSTRUCTION_SETS["avx512"].features})
    assert find_library() == ranked / sound.name


def test_the_bfloat16_build_comes_first_only_where_it_is_faster(monkeypatch):
    flags = {*build.INSTRUCTION_SETS["avx512_bf16"].features}
    monkeypatch.setattr(machine, "cpu_flags", lambda: flags)
    assert list(libraries.runnable_libraries()) == ["avx512_bf16", "avx512", "avx2"]
    flags.add("amx_bf16")
    assert list(libraries.runnable_libraries()) == ["avx512", "avx512_bf16", "avx2"]


def load(folder, **options):
    return load_runner("model", Checkpoint.read(folder), LoadOptions(threads=1, **options))


def test_which_runner_serves(folders, tmp_path, caplog):
    caplog.set_level("INFO")
    assert load(folders["llama"]).name == "fused"
    assert load(folders["llama"], dtype="float32").name == "packed"
    assert load(save_model(tmp_path / "single")).name == "packed"
    assert load(save_model(tmp_path / "half", dtype=torch.float16)).name == "fused"
    assert "from float16 to bfloat16" in caplog.text
    with pytest.raises(LoadError, match=r"not one that the C core has.*--quantize int8"):
        load(save_model(tmp_path / "other", "gpt_neox"), quantize="int8")


def test_with_no_compiler_packed_serves_and_the_log_says_why(
    folders, tmp_path, monkeypatch, caplog
):
    caplog.set_level("INFO")
    monkeypatch.setenv("CC", "no-such-compiler")
    monkeypatch.setattr(libraries, "FOLDER", tmp_path)
    assert [path.name for path in build.build_all(tmp_path)] == [build.FAILURE_NOTE]
    assert load(folders["llama"]).name == "packed"
    assert "no C compiler" in caplog.text


def test_weights_that_do_not_fit_the_config_never_reach_c(folders):
    checkpoint = Checkpoint.read(folders["llama"])
    checkpoint.config["intermediate_size"] += 1
    with pytest.raises(UnsuitedRunner, match="gate_proj"):
        FusedRunner(checkpoint, find_library(), "bfloat16", 1)
