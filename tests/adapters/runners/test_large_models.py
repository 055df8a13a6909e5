"""bitsandbytes, offloading, `compile`, and the path that a GPU takes, all on the CPU."""

import json
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import transformers
from torch.utils._python_dispatch import TorchDispatchMode

from adapters.checkpoint.config import Checkpoint
from adapters.errors import LoadError
from adapters.options import LoadOptions
from adapters.runner import Draw, Sampling, Span
from adapters.runners.loading import load_runner
from adapters.sampling.sampler import sample
from tests.support.server import SMOL, Server, text_of
from tests.support.tiny import save_model, save_tokenizer


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    return save_model(tmp_path_factory.mktemp("plain"), intermediate_size=128)


@pytest.fixture(scope="module")
def varied(tiny, tmp_path_factory):
    saved, offload = tmp_path_factory.mktemp("saved"), tmp_path_factory.mktemp("offload")
    nf4 = transformers.BitsAndBytesConfig(load_in_4bit=True, bnb_4bit_quant_type="nf4")
    model = transformers.AutoModelForCausalLM.from_pretrained(
        tiny, quantization_config=nf4, device_map="cpu"
    )
    model.save_pretrained(saved)
    entries = {
        "bnb-8bit": (SMOL, "quantize = 'bnb-8bit'"),
        "bnb-4bit": (SMOL, "quantize = 'bnb-4bit'"),
        "saved": (save_tokenizer(saved), ""),
        "at-load": (tiny, "quantize = 'bnb-4bit'\nbnb_double_quant = false"),
        "plain": (tiny, ""),
        "on-disk": (tiny, f"max_memory = {{ cpu = '250kB' }}\noffload_folder = '{offload}'"),
    }
    config = "".join(
        f"[[models]]\nname = '{n}'\npath = '{p}'\n{x}\n" for n, (p, x) in entries.items()
    )
    with Server(config=config) as server:
        yield server


@pytest.mark.parametrize("name", ["bnb-8bit", "bnb-4bit"])
def test_bitsandbytes_answers_sensibly_in_a_batch_and_quietly(varied, name):
    assert varied.client.models.retrieve(name).runner == "packed"
    prompts = {"Monday, Tuesday, Wednesday,": "Thursday", "1, 2, 3, 4,": "5"}
    with ThreadPoolExecutor() as crowd:
        replies = crowd.map(
            lambda prompt: varied.complete(prompt, model=name, max_tokens=3), prompts
        )
    assert all(
        word in text_of(reply) for word, reply in zip(prompts.values(), replies, strict=True)
    )
    assert "MatMul8bit" not in varied.log
    assert len([line for line in varied.log.splitlines() if "id=req_" not in line]) < 30


def test_a_checkpoint_saved_by_bitsandbytes_loads_as_it_is(varied):
    saved, at_load, plain = (
        text_of(varied.complete(model=n, ignore_eos=True)) for n in ("saved", "at-load", "plain")
    )
    assert saved == at_load != plain


def test_weights_left_on_the_disk_give_the_same_text(varied, tiny):
    assert varied.client.models.retrieve("on-disk").runner == "sequential"
    assert varied.complete(model="on-disk")["choices"] == varied.complete(model="plain")["choices"]
    runner = load(tiny, max_memory={"cpu": 250_000})
    assert "disk" in runner._model.hf_device_map.values()


def load(folder, **options):
    return load_runner("model", Checkpoint.read(folder), LoadOptions(threads=2, **options))


def test_a_missing_package_is_named(tiny, tmp_path, monkeypatch):
    folder = shutil.copytree(tiny, tmp_path / "awq")
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(
        json.dumps(config | {"quantization_config": {"quant_method": "awq"}})
    )
    monkeypatch.setitem(sys.modules, "gptqmodel", None)
    with pytest.raises(LoadError, match="pip install gptqmodel"):
        load(folder)


def decoding(num_users):
    return [Span(user, [user], 0, [user], 1, 1) for user in range(num_users)]


class Recorder(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.names = []

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        self.names.append(str(function))
        return function(*args, **(kwargs or {}))


def test_a_step_neither_loops_over_sequences_nor_reads_a_tensor_back(tiny):
    runner, counts = load(tiny), []
    runner.allocate(64)
    for num_users in (2, 50):
        with Recorder() as recorder:
            runner.run(decoding(num_users))
        counts.append(len(recorder.names))
        assert not [
            name
            for name in recorder.names
            if "_local_scalar" in name or "nonzero" in name or ".item" in name
        ]
    assert counts[0] == counts[1]


def test_the_sampler_stays_on_the_device_until_its_one_copy(monkeypatch):
    """A tensor on `meta` has no values, so any earlier look at one would raise."""
    copies = []
    monkeypatch.setattr(torch.Tensor, "cpu", lambda t: copies.append(t) or torch.ones(t.shape))
    kinds = [
        {"temperature": 0},
        {},
        {"top_p": 0.9, "top_logprobs": 2},
        {"repetition_penalty": 2, "logit_bias": {1: 1}},
    ]
    draws = [Draw(Sampling(**kind), 0.5, [1], [2], mask=b"\xff" * 250) for kind in kinds]
    assert len(sample(torch.empty(4, 2000, device="meta"), draws)) == 4
    assert len(copies) == 1


@pytest.mark.skipif(not shutil.which("g++"), reason="torch.compile needs a C++ compiler")
def test_compiled_decoding_is_warm_and_gives_the_same_logits(tiny):
    from torch._dynamo.utils import counters

    plain, compiled = load(tiny), load(tiny, compile=True)
    assert counters["stats"]["unique_graphs"] > 0
    with torch.compiler.set_stance("fail_on_recompile"):
        for runner in (plain, compiled):
            runner.allocate(16)
        for num_users in (1, 2, 9):
            assert torch.allclose(
                compiled.run(decoding(num_users)), plain.run(decoding(num_users)), atol=1e-4
            )


def test_compile_with_no_compiler_is_refused(tiny, monkeypatch):
    monkeypatch.setenv("CXX", "no-such-compiler")
    with pytest.raises(LoadError, match="no-such-compiler"):
        load(tiny, compile=True, device="cpu")


def test_the_selfcheck_needs_only_torch_and_transformers():
    absent = "gateway litestar msgspec psutil llguidance tiktoken bitsandbytes accelerate".split()
    code = f"import sys; sys.modules |= dict.fromkeys({absent}); "
    code += "from adapters.selfcheck import main; sys.exit(main())"
    result = subprocess.run(
        [sys.executable, "-c", code, "--layers", "2", "--width", "256"],
        capture_output=True,
        text=True,
    )
    assert (result.returncode, "own pass: same" in result.stdout) == (0, True), result.stderr
