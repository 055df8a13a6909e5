"""The C core against transformers, and against itself bit for bit.

Each instruction set runs natively where the CPU has it, and otherwise emulated. TEST_CFLAGS adds
compiler flags, such as sanitizers, and then every build is a fresh one.
"""

import ctypes
import os
import random
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers

from adapters.checkpoint.config import Checkpoint
from adapters.errors import LoadError, UnsuitedRunner
from adapters.options import LoadOptions
from adapters.runner import Span
from adapters.runners.fused import build, native
from adapters.runners.fused.runner import FusedRunner
from adapters.runners.loading import load_runner
from adapters.system import machine
from tests.support.server import GRANITE, SMOL, folder_of
from tests.support.tiny import save_model

pytestmark = pytest.mark.skipif(
    "avx2" not in machine.cpu_flags() or not shutil.which("cc"), reason="needs AVX2 and a compiler"
)

ODD = {"hidden_size": 90, "intermediate_size": 133, "vocab_size": 301, "num_attention_heads": 5}
SCALES = {"embedding_multiplier": 3, "residual_multiplier": 0.4, "attention_multiplier": 0.1}
SCALES |= {"logits_scaling": 2, "tie_word_embeddings": True}


def rope(kind, **more):
    original = {"original_max_position_embeddings": 128} if kind != "linear" else {}
    return {
        "rope_parameters": {"rope_type": kind, "rope_theta": 5e3, "factor": 4.0} | original | more
    }


FAMILIES = {
    "llama": ("llama", {"num_key_value_heads": 4, "hidden_size": 256}),
    "odd": ("llama", ODD | {"num_key_value_heads": 1, "attention_bias": True, "mlp_bias": True}),
    "llama3": ("llama", rope("llama3", low_freq_factor=1.0, high_freq_factor=4.0)),
    "linear": ("llama", rope("linear")),
    "yarn": ("qwen2", rope("yarn")),
    "mistral": ("mistral", {"sliding_window": 21, "num_attention_heads": 14, "head_dim": 10}),
    "qwen2": ("qwen2", {"use_sliding_window": True, "sliding_window": 40, "max_window_layers": 1}),
    "qwen3": ("qwen3", {"head_dim": 48}),
    "granite": ("granite", SCALES),
    "granite4": (
        "granitemoehybrid",
        SCALES
        | {"layer_types": ["attention"] * 2, "num_local_experts": 0, "mamba_n_heads": 8}
        | {"position_embedding_type": "rope", "shared_intermediate_size": 72},
    ),
}
TOKENS = random.Random(0).choices(range(256), k=150)


@pytest.fixture(scope="module", params=build.INSTRUCTION_SETS)
def library(request, tmp_path_factory):
    name, extra = request.param, os.environ.get("TEST_CFLAGS", "").split()
    instructions = build.INSTRUCTION_SETS[name]
    if not machine.cpu_flags().issuperset(instructions.features):
        instructions = instructions._replace(features=build.INSTRUCTION_SETS["avx2"].features)
        extra += [
            "-isystem",
            str(Path(__file__).with_name("emulation")),
            "-Wno-psabi",
            "-O1",
            "-DUNROLL=",
        ]
    if not extra:
        return native.find_library(name)
    path = build.library_path(tmp_path_factory.mktemp("core"), name)
    build.compile_core(instructions, path, extra)
    return path


@pytest.fixture(autouse=True)
def exact_buffers(monkeypatch):
    """The address sanitizer sees past the end of malloc's memory, and not of mmap's."""
    if "sanitize" not in os.environ.get("TEST_CFLAGS", ""):
        return

    def allocate(num_bytes, huge_pages=False):
        address = ctypes.c_void_p()
        assert (
            ctypes.CDLL(None).posix_memalign(ctypes.byref(address), 64, ctypes.c_size_t(num_bytes))
            == 0
        )
        ctypes.memset(address, 0, num_bytes)
        return np.frombuffer((ctypes.c_uint8 * num_bytes).from_address(address.value), np.uint8)

    monkeypatch.setattr(native, "allocate", allocate)
    monkeypatch.setattr("adapters.runners.fused.runner.GROWTH", 1)


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    root = tmp_path_factory.mktemp("families")
    return {
        name: save_model(
            root / name, kind, dtype=torch.bfloat16, **{"initializer_range": 0.08} | config
        )
        for name, (kind, config) in FAMILIES.items()
    }


@pytest.mark.parametrize("name", build.INSTRUCTION_SETS)
def test_the_real_intrinsics_compile_without_a_warning(name, tmp_path):
    flags = ["-Wall", "-Wextra", "-Werror", "-fsyntax-only"]
    build.compile_core(build.INSTRUCTION_SETS[name], tmp_path / "unused", flags)
    assert build.library_path(native.FOLDER, name).exists(), "the install did not build it"


def open_runner(folder, library, precision="bfloat16", threads=2):
    runner = FusedRunner(Checkpoint.read(folder), library, precision, threads)
    runner.allocate(64)
    return runner


def whole(runner, tokens=TOKENS):
    return runner.run([Span(0, tokens, 0, list(range(64)), len(tokens), 0)]).clone()


@torch.inference_mode()
def reference(folder, tokens=TOKENS):
    model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    return model(torch.tensor([tokens]), use_cache=False).logits[0]


@pytest.mark.parametrize("family", FAMILIES)
def test_logits_match_transformers(library, folders, family):
    expected = reference(folders[family])
    rounds_inputs = "bf16" in library.name
    for precision, tolerance in (
        ("bfloat16", 0.02 if rounds_inputs else 0.002),
        ("int8", 0.05),
        ("int4", 0.5),
    ):
        error = whole(open_runner(folders[family], library, precision)) - expected
        assert error.norm() < tolerance * expected.norm(), precision


@pytest.mark.parametrize("precision", native.FORMATS)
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
            logits = runner.run([neighbour, own])[1 : 1 + num_logits]
            assert torch.equal(logits, expected[start - num_logits : start])


@pytest.mark.parametrize("precision", native.FORMATS)
def test_nan_comes_through_and_stays_in_its_sequence(library, tmp_path, precision):
    from safetensors.torch import load_file, save_file

    file = save_model(tmp_path, dtype=torch.bfloat16) / "model.safetensors"
    tensors = load_file(file)
    tensors["model.embed_tokens.weight"][7] = torch.nan
    save_file(tensors, file)
    runner = open_runner(tmp_path, library, precision)
    spoiled, sound = runner.run(
        [Span(0, [1, 7, 2] * 5, 0, [0], 1, 0), Span(1, [1, 2], 0, [1], 1, 0)]
    ).clone()
    assert spoiled.isnan().all()
    assert torch.equal(runner.run([Span(2, [1, 2], 0, [0], 1, 0)])[0], sound)


@pytest.mark.parametrize("model", [SMOL, GRANITE])
def test_real_models_stay_close_to_float32(model):
    folder = folder_of(model)
    text = Path(__file__).parents[3].joinpath("LICENSE").read_text()
    tokens = transformers.AutoTokenizer.from_pretrained(folder).encode(" ".join(text.split()))[:128]
    expected = reference(folder, tokens).log_softmax(-1)
    # A text that a model knows by heart is the hard case. BF16 instructions round their inputs.
    wide_limit = 0.001 if "bf16" in native.find_library().name else 0.00005
    for precision, limit in (("bfloat16", wide_limit), ("int8", 0.03), ("int4", 1.5)):
        logprobs = whole(open_runner(folder, native.find_library(), precision), tokens).log_softmax(
            -1
        )
        assert (expected.exp() * (expected - logprobs)).sum(-1).mean() < limit, precision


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
    monkeypatch.setattr(native, "FOLDER", tmp_path)
    assert [path.name for path in build.build_all(tmp_path)] == [build.FAILURE_NOTE]
    assert load(folders["llama"]).name == "packed"
    assert "no C compiler" in caplog.text


def test_weights_that_do_not_fit_the_config_never_reach_c(folders):
    checkpoint = Checkpoint.read(folders["llama"])
    checkpoint.config["intermediate_size"] += 1
    with pytest.raises(UnsuitedRunner, match="gate_proj"):
        FusedRunner(checkpoint, native.find_library(), "bfloat16", 1)
