"""The C core's decoder against transformers, and against itself bit for bit."""

import random
import shutil
from pathlib import Path

import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file

from adapters.checkpoint.config import Checkpoint
from adapters.checkpoint.sizes import weight_bytes
from adapters.errors import LoadError, UnsuitedRunner
from adapters.options import LoadOptions
from adapters.runner import Span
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
from tests.support.shapes import SHAPES, save_shapes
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
    return run(runner, Span(0, tokens, 0, list(range(64)), len(tokens), 0))


@torch.inference_mode()
def reference(folder, tokens=TOKENS):
    model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    return model(torch.tensor([tokens]), use_cache=False).logits[0]


@pytest.mark.parametrize("family", SHAPES)
def test_logits_match_transformers(library, folders, family):
    expected = reference(folders[family])
    rounds_inputs = "bf16" in library.name
    for precision, tolerance in (
        ("bfloat16", 0.02 if rounds_inputs else 0.002),
        ("int8", 0.08),
        ("int4", 0.5),
    ):
        error = whole(open_runner(folders[family], library, precision)) - expected
        assert error.norm() < tolerance * expected.norm(), precision


@pytest.mark.parametrize("precision", native.PRECISIONS)
@pytest.mark.parametrize("family", ["odd", "mistral", "qwen3"])
def test_logits_depend_on_nothing_but_the_tokens(library, folders, family, precision):
    """Not on chunks, neighbours, threads, where blocks lie, or drafts that were thrown away."""
    expected = whole(open_runner(folders[family], library, precision, threads=1))
    rng = random.Random(family)
    for threads in (2, 5):
        runner, blocks = (
            open_runner(folders[family], library, precision, threads),
            rng.sample(range(64), 64),
        )
        start = 0
        while start < len(TOKENS):
            tokens = TOKENS[start : start + rng.choice([1, 1, 2, 7, 13, 40])]
            drafts, num_logits = (
                rng.choices(range(256), k=rng.randrange(4)),
                rng.randint(0, len(tokens)),
            )
            neighbour = Span(
                1, rng.choices(range(256), k=rng.randint(1, 110)), 0, blocks[20:], 1, 0
            )
            own = Span(0, tokens + drafts, start, blocks[:20], num_logits + len(drafts), 0)
            start += len(tokens)
            logits = run(runner, neighbour, own)[1 : 1 + num_logits]
            assert torch.equal(logits, expected[start - num_logits : start])


def test_quantised_logits_are_the_same_bits_on_each_build(library, folders, scratch):
    expected = bits_of(own_build("avx2", scratch), folders.values(), threads=1)
    assert bits_of(library, folders.values(), threads=3) == expected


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
def test_nan_comes_through_and_stays_in_its_sequence(library, tmp_path, precision):
    file = save_model(tmp_path, dtype=torch.bfloat16) / "model.safetensors"
    tensors = load_file(file)
    tensors["model.embed_tokens.weight"][7] = torch.nan
    save_file(tensors, file)
    runner = open_runner(tmp_path, library, precision)
    spoiled, sound = run(
        runner, Span(0, [1, 7, 2] * 5, 0, [0], 1, 0), Span(1, [1, 2], 0, [1], 1, 0)
    )
    assert spoiled.isnan().all()
    assert torch.equal(run(runner, Span(2, [1, 2], 0, [0], 1, 0))[0], sound)


@pytest.mark.parametrize("model", [SMOL, GRANITE])
def test_real_models_stay_close_to_float32(model):
    folder = folder_of(model)
    text = Path(__file__).parents[3].joinpath("LICENSE").read_text()
    tokens = transformers.AutoTokenizer.from_pretrained(folder).encode(" ".join(text.split()))[:128]
    expected = reference(folder, tokens).log_softmax(-1)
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
    foreseen = weight_bytes(Checkpoint.read(folder_of(SMOL)), LoadOptions(2, quantize="int4"))
    assert foreseen == pytest.approx(weights.memory.nbytes, rel=0.02)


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
    with pytest.raises(LoadError, match=r"not Llama-shaped.*--quantize int8"):
        load(save_model(tmp_path / "other", "phi3"), quantize="int8")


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
