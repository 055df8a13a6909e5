"""Wrappers, FP8, MXFP4 and LoRA on `packed` and `sequential`, against transformers' own pass."""

import json
import random
from itertools import pairwise

import pytest
import torch
import transformers
from safetensors.torch import load_file
from torch.utils._python_dispatch import TorchDispatchMode

from adapters.checkpoint import sizes
from adapters.checkpoint.config import Checkpoint
from adapters.checkpoint.wrappers import WRAPPERS, is_in_tower
from adapters.options import LoadOptions
from adapters.runner import Span
from adapters.runners.hf.packed import attention
from adapters.runners.loading import load_runner
from tests.support.server import Server, run, user
from tests.support.stored import FP8_LAYOUTS, edit_config, rewrite, save_fp8, save_lora, save_mxfp4
from tests.support.tiny import reference_logprobs, save_model
from tests.support.wrapped import EXPERTS, SLIDING, WRAPPED, save_wrapper

PROMPT = random.Random(0).choices(range(256), k=40)
RUNNERS = ("packed", "sequential")
GPT_OSS = SLIDING | {"head_dim": 16, "num_local_experts": 4, "num_experts_per_tok": 2}
ONLY_PARTS = (
    "{% for m in messages %}{{ m.role }}:{% for part in m.content %}{{ part['text'] }}{% endfor %}"
    "</s>{% endfor %}{% if add_generation_prompt %}assistant:{% endif %}"
)


def reference(folder, **options):
    is_wrapper = Checkpoint.read(folder).config["model_type"] in WRAPPERS
    kind = "AutoModelForImageTextToText" if is_wrapper else "AutoModelForCausalLM"
    return getattr(transformers, kind).from_pretrained(
        folder, dtype=torch.float32, attn_implementation="eager", **options
    )


def load(folder, runner, base=None, **options):
    options = LoadOptions(threads=1, runner=runner, **{"dtype": "float32"} | options)
    loaded = load_runner("model", Checkpoint.read(folder, base), options)
    loaded.allocate(8)
    return loaded


def check(runner, model, atol=1e-3):
    """A prompt in two chunks, and then a token at a time."""
    cuts = [0, 21, 37, 38, 39]
    spans = [
        Span(0, PROMPT[start:end], start, [2, 0, 5], end - start, len(PROMPT))
        for start, end in pairwise(cuts)
    ]
    ours = torch.cat([runner.run([span]) for span in spans]).float().log_softmax(-1)
    theirs = reference_logprobs(model, PROMPT[:1], PROMPT[1:])
    torch.testing.assert_close(ours, theirs, atol=atol, rtol=0)


def test_each_wrapper_has_a_sample():
    assert set(WRAPPED) == set(WRAPPERS)


@pytest.mark.parametrize("kind", WRAPPED)
def test_a_wrapper_serves_its_text_model_and_holds_no_tower(tmp_path, kind):
    folder = save_wrapper(tmp_path, kind)
    whole, checkpoint = reference(folder), Checkpoint.read(folder)
    text_modules = torch.nn.ModuleList([whole.get_decoder(), whole.lm_head])
    num_weights = sum(weight.numel() for weight in text_modules.parameters())
    assert any(map(is_in_tower, load_file(folder / "model.safetensors")))
    foreseen = sum(weight.count for weight in sizes.loaded_weights(checkpoint))
    assert foreseen == pytest.approx(num_weights, abs=8)  # Gemma 4 stores a few buffers

    sequential = load(folder, "sequential")
    check(sequential, whole)
    assert sum(weight.numel() for weight in sequential._model.parameters()) == num_weights
    if not kind.startswith("qwen3_5"):  # its layers are recurrent
        check(packed := load(folder, "packed"), whole)
        assert packed.kv_bytes_per_token == 4 * sizes.kv_numbers_per_token(checkpoint)


@pytest.mark.parametrize("kind", ["gemma3", "gemma4"])
def test_gemmas_tables_stay_in_16_bits_and_lose_nothing(tmp_path, kind, monkeypatch):
    monkeypatch.setattr("adapters.system.machine.cpu_flags", frozenset)
    # The tables' scales are square roots of these sizes, which bfloat16 then holds exactly.
    per_layer = {"hidden_size_per_layer_input": 16} if kind == "gemma4" else {}
    folder = save_wrapper(tmp_path, kind, dtype=torch.bfloat16, **per_layer)
    runner = load(folder, "packed", dtype="auto")
    assert runner._model.get_input_embeddings().weight.dtype == torch.bfloat16
    check(runner, reference(folder))


def test_a_wrapper_chats_by_its_processors_template(tmp_path):
    folder = save_wrapper(tmp_path / "seeing", "idefics3", template=None)
    (folder / "chat_template.json").write_text(json.dumps({"chat_template": ONLY_PARTS}))
    with Server(folder, "--runner", "packed") as server:
        options = {"max_tokens": 4, "logprobs": True, "ignore_eos": True}
        reply = server.chat(messages=[user("Hello")], **options)
    prompt = [256, *b"user:Hello", 257, *b"assistant:"]
    assert reply["usage"]["prompt_tokens"] == len(prompt)
    best = reference_logprobs(reference(folder), prompt, [0])[0].max().item()
    assert reply["choices"][0]["logprobs"]["content"][0]["logprob"] == pytest.approx(best, abs=1e-3)


@pytest.fixture
def no_quantiser(monkeypatch):
    """These two are all that would ask the Hub for a kernel."""
    from transformers.quantizers.auto import AUTO_QUANTIZER_MAPPING

    def forbid():
        for method in ("fp8", "mxfp4"):
            monkeypatch.setitem(AUTO_QUANTIZER_MAPPING, method, None)

    return forbid


@pytest.mark.parametrize("runner", RUNNERS)
@pytest.mark.parametrize("layout", FP8_LAYOUTS)
def test_fp8(tmp_path, runner, layout, no_quantiser):
    if layout == "tensor":  # as Ministral 3 has it
        source = save_wrapper(tmp_path / "source", "mistral3", dtype=torch.bfloat16)
    else:
        source = save_model(tmp_path / "source", "qwen3_moe", dtype=torch.bfloat16, **EXPERTS)
    folder, meant = save_fp8(source, tmp_path / "fp8", layout)
    no_quantiser()
    check(loaded := load(folder, runner), reference(rewrite(source, tmp_path / "meant", meant)))
    assert loaded.precision == "float32 from fp8"


@pytest.mark.parametrize("runner", RUNNERS)
def test_mxfp4(tmp_path, runner, no_quantiser):
    source = save_model(tmp_path / "source", "gpt_oss", dtype=torch.bfloat16, **GPT_OSS)
    folder = save_mxfp4(source, tmp_path / "mxfp4")
    model = reference(folder, quantization_config=transformers.Mxfp4Config(dequantize=True))
    no_quantiser()
    check(load(folder, runner), model.float())


@pytest.mark.parametrize("runner", RUNNERS)
@pytest.mark.parametrize("kind", ["llama", "gpt2", "gemma3", "qwen2_5_vl"])
def test_a_lora_names_modules_as_they_are_in_memory(tmp_path, runner, kind):
    save = save_wrapper if kind in WRAPPED else save_model
    model = reference(base := save(tmp_path / "base", kind))
    layers = {n: m for n, m in model.named_modules() if n.endswith(("q_proj", "c_proj", "qkv"))}
    flip = (lambda matrix: matrix.T) if kind == "gpt2" else (lambda matrix: matrix)
    shapes = {name: flip(layer.weight).shape for name, layer in layers.items()}
    for name, product in save_lora(tmp_path / "adapter", base, shapes).items():
        layers[name].weight.data += 2 * flip(product)
    check(load(tmp_path / "adapter", runner, base), model)


def test_weights_that_we_read_can_be_offloaded_and_quantised(tmp_path):
    source = save_model(tmp_path / "source", intermediate_size=128)
    folder, meant = save_fp8(source, tmp_path / "fp8", "block")
    plain = rewrite(source, tmp_path / "meant", meant)
    on_disk = {"max_memory": {"cpu": 250_000}, "offload_folder": str(tmp_path / "offload")}
    check(runner := load(folder, "sequential", **on_disk), reference(plain))
    assert "disk" in runner._model.hf_device_map.values()
    step = [Span(0, PROMPT, 0, [0, 1, 2], 1, len(PROMPT))]
    ours, theirs = (load(each, "packed", quantize="bnb-4bit").run(step) for each in (folder, plain))
    assert torch.equal(ours, theirs)


class LargestFloats(TorchDispatchMode):
    size = 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **(kwargs or {}))
        if isinstance(result, torch.Tensor) and result.dtype != torch.bool:
            self.size = max(self.size, result.numel())
        return result


@pytest.mark.parametrize(
    ("kind", "config"),
    [("gemma2", SLIDING | {"head_dim": 16, "attn_logit_softcapping": 1.0}), ("gpt_oss", GPT_OSS)],
)
def test_soft_capping_and_sinks_never_hold_all_the_scores(tmp_path, kind, config):
    folder = save_model(tmp_path, kind, max_position_embeddings=2048, **config)
    runner, tokens = load(folder, "packed"), random.Random(0).choices(range(256), k=2000)
    runner.allocate(125)
    with LargestFloats() as largest:
        logits = runner.run([Span(0, tokens, 0, list(range(125)), 50, len(tokens))])
    assert largest.size <= attention.MAX_SCORES < len(tokens) ** 2
    with torch.inference_mode():
        expected = reference(folder)(torch.tensor([tokens])).logits[0, -50:]
    torch.testing.assert_close(logits, expected, atol=1e-3, rtol=0)


@pytest.mark.parametrize(("device", "waits"), [("cuda", False), ("mps", True), ("cpu", True)])
def test_only_a_copy_to_cuda_is_not_waited_for(monkeypatch, device, waits):
    asked = []
    monkeypatch.setattr(torch.Tensor, "to", lambda _, __, non_blocking: asked.append(non_blocking))
    attention.Batch([Span(0, [1], 0, [0], 1, 1)], attention.TensorPool(1), torch.device(device))
    assert asked == [not waits]


@pytest.mark.parametrize(
    ("kind", "architecture", "cure"),
    [
        ("clip", "CLIPModel", "Name a chat"),
        ("bert", "BertForSequenceClassification", "Name a chat"),
        ("from_next_year", "FutureForCausalLM", "Upgrade transformers"),
    ],
)
def test_a_model_that_cannot_be_served_gets_two_lines(tmp_path, kind, architecture, cure):
    folder = save_model(tmp_path)
    edit_config(folder, model_type=kind, architectures=[architecture])
    result = run("serve", folder, "--port", "0")
    what, what_to_do = result.stderr.splitlines()[-2:]
    assert result.returncode == 1 and "Traceback" not in result.stderr
    assert f"of type {kind} ({architecture})" in what and what_to_do.startswith(cure)
    assert len(what + what_to_do) < 400


OWN_CODE = """
import transformers

class OwnConfig(transformers.LlamaConfig):
    model_type = "own"

class OwnModel(transformers.LlamaForCausalLM):
    config_class = OwnConfig
"""


def test_a_models_own_code_runs_with_a_lora(tmp_path, monkeypatch):
    monkeypatch.setattr("transformers.dynamic_module_utils.HF_MODULES_CACHE", str(tmp_path / "m"))
    model, head = reference(base := save_model(tmp_path / "base")), {"lm_head": (272, 64)}
    (base / "own.py").write_text(OWN_CODE)
    classes = {"AutoConfig": "own.OwnConfig", "AutoModelForCausalLM": "own.OwnModel"}
    edit_config(base, model_type="own", auto_map=classes)
    check(runner := load(base, "sequential", trust_remote_code=True), model)
    assert type(runner._model).__name__ == "OwnModel"
    model.lm_head.weight.data += 2 * save_lora(tmp_path / "adapter", base, head)["lm_head"]
    check(load(tmp_path / "adapter", "sequential", base, trust_remote_code=True), model)
