"""The families' records against transformers' configs, and checkpoints as they are published."""

import dataclasses
import inspect
import json

import pytest
import torch
import transformers

from adapters.checkpoint.config import Checkpoint
from adapters.checkpoint.wrappers import WRAPPERS
from adapters.errors import UnsuitedRunner
from adapters.runner import Span
from adapters.runners.fused.families.design import FAMILIES, TYING_WRAPPERS, read_design
from adapters.runners.fused.families.family import read_attention
from adapters.runners.fused.families.rope import read_rope
from adapters.runners.fused.libraries import find_library
from adapters.runners.fused.runner import FusedRunner
from tests.support.cores import TOKENS
from tests.support.marks import needs_core
from tests.support.shapes import SHAPES, edit_config, rewrite, save_shapes
from tests.support.tiny import SIZES

pytestmark = needs_core

# For training, for the tokenizer, or sizes that follow from others.
INERT = {
    *(
        "initializer_range",
        "use_cache",
        "pretraining_tp",
        "pad_token_id",
        "bos_token_id",
        "eos_token_id",
    ),
    *(
        "attention_dropout",
        "resid_pdrop",
        "embd_pdrop",
        "router_aux_loss_coef",
        "router_jitter_noise",
    ),
    *("output_router_logits", "mamba_chunk_size", "mamba_d_head", "vocab_size_per_layer_input"),
}
BY_PRESENCE = {
    "attention_bias",
    "mlp_bias",
    "qkv_bias",
    "conv_bias",
    "mamba_conv_bias",
    "mamba_proj_bias",
}


@pytest.mark.parametrize("kind", FAMILIES)
def test_a_records_defaults_are_transformers(kind):
    config = transformers.AutoConfig.for_model(kind)
    saved = (config.rope_parameters or {}) | config.to_dict() | {"rope_theta": config.default_theta}
    family = FAMILIES[kind]
    for key, value in family.defaults.items():
        assert saved.get(key) == value or getattr(type(config), key) == value, key
    for key, value in family.expected.items():
        assert (saved.get(key, value) or None) == (value or None), key


@pytest.mark.parametrize("kind", FAMILIES)
def test_a_record_knows_each_key_that_transformers_does(kind):
    """So a key that a new release of transformers brings fails here, and is not ignored."""
    readers = (FAMILIES[kind].read, read_attention, read_rope, read_design)
    code = "".join(inspect.getsource(inspect.getmodule(each)) for each in readers)
    own, common = transformers.CONFIG_MAPPING[kind], transformers.PreTrainedConfig
    keys = {each.name for each in dataclasses.fields(own)} - {
        each.name for each in dataclasses.fields(common)
    }
    assert not {key for key in keys - INERT - BY_PRESENCE if f'"{key}"' not in code}


@pytest.mark.parametrize("kind", [kind for kind, text in WRAPPERS.items() if text in FAMILIES])
def test_a_wrappers_defaults_are_transformers(kind):
    config = transformers.AutoConfig.for_model(kind)
    assert config.text_config.model_type == WRAPPERS[kind]
    assert type(config).tie_word_embeddings == (kind in TYING_WRAPPERS)


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"hidden_act": "relu"}, "lacks its hidden_act"),
        ({"is_causal": False}, "lacks its is_causal"),
        ({"qk_clip": 8.0}, "does not know what its qk_clip does"),
        ({"rope_parameters": {"rope_type": "dynamic", "factor": 2}}, r"RoPE scaling \(dynamic\)"),
        ({"rope_parameters": {"wobble": 2}}, "does not know its RoPE's wobble"),
        ({"partial_rotary_factor": 0.5}, "only a part of each head"),
        ({"layer_types": ["conv", "full_attention"]}, "layers of type conv"),
        ({"head_dim": 514}, "heads of width 514"),
        ({"hidden_size": None}, "lacks a plain value"),
    ],
)
def test_what_the_core_cannot_follow_goes_to_another_runner(change, reason):
    with pytest.raises(UnsuitedRunner, match=reason):
        read_design(SIZES | {"model_type": "llama"} | change)


def logits_of(folder):
    runner, blocks = (
        FusedRunner(Checkpoint.read(folder), find_library(), "bfloat16", 1),
        list(range(5)),
    )
    runner.allocate(5)
    return torch.tensor(runner.run([Span(0, TOKENS[:80], 0, blocks, 80, 0, blocks)]))


def stack_experts(tensors, is_turned=False):
    for name in [name for name in tensors if name.endswith("experts.0.down_proj.weight")]:
        stem = name.removesuffix(".0.down_proj.weight")
        gate, up, down = (
            torch.stack([tensors.pop(f"{stem}.{number}.{part}_proj.weight") for number in range(7)])
            for part in ("gate", "up", "down")
        )
        both = {"gate_up_proj": torch.cat([gate, up], dim=1), "down_proj": down}
        tensors |= {f"{stem}.{part}": each.mT if is_turned else each for part, each in both.items()}


def add_borrowers_matrices(tensors):
    for part in ("k_proj", "v_proj", "k_norm"):
        own = tensors[f"model.layers.1.self_attn.{part}.weight"]
        tensors[f"model.layers.3.self_attn.{part}.weight"] = torch.randn_like(own)


NESTED, AROUND = "model.language_model.", "language_model.model."
PUBLISHED = {  # by wrapper: the shape, its prefix, other tensors, and any further change
    "gemma3": ("gemma3", AROUND, ["vision_tower.x", "multi_modal_projector.x"], None),
    "gemma4": (
        "gemma4",
        NESTED,
        ["model.audio_tower.x", "model.embed_vision.x"],
        add_borrowers_matrices,
    ),
    "idefics3": ("odd", "model.text_model.", ["model.vision_model.x", "model.connector.x"], None),
    "mistral3": ("ministral3", AROUND, ["vision_tower.x"], None),
    "qwen2_5_vl": ("yarn", "model.", ["visual.x"], None),
    "qwen3_5": ("qwen3_5", NESTED, ["model.visual.x", "mtp.fc.weight"], None),
    "qwen3_5_moe": ("qwen3_5_moe", NESTED, ["model.visual.x"], stack_experts),
    "qwen3_vl": ("qwen3", NESTED, ["model.visual.x"], None),
    "qwen3_vl_moe": (
        "qwen3_moe",
        NESTED,
        [],
        lambda tensors: stack_experts(tensors, is_turned=True),
    ),
}


@pytest.mark.parametrize("wrapper", PUBLISHED)
def test_a_published_wrapper_gives_its_text_models_logits(tmp_path, wrapper):
    shape, prefix, others, change = PUBLISHED[wrapper]
    folder = save_shapes(tmp_path, [shape])[shape]
    expected = logits_of(folder)

    def wrap(tensors):
        if change:
            change(tensors)
        for name in list(tensors):
            head = "language_model." * (prefix == AROUND) + name
            tensors[prefix + name[6:] if name.startswith("model.") else head] = tensors.pop(name)
        tensors |= {name: torch.ones(3) for name in others}

    rewrite(folder, wrap)
    text = json.loads((folder / "config.json").read_text())
    if wrapper.startswith("qwen"):
        text["model_type"] = WRAPPERS[wrapper]
    outer = text if wrapper == "qwen2_5_vl" else {"text_config": text}
    (folder / "config.json").write_text(json.dumps(outer | {"model_type": wrapper}))
    assert torch.equal(logits_of(folder), expected)


def test_a_head_of_its_own_is_used_whatever_the_config_says(tmp_path):
    folder = save_shapes(tmp_path, ["odd"])["odd"]
    expected = logits_of(folder)
    edit_config(folder, tie_word_embeddings=True)
    assert torch.equal(logits_of(folder), expected)


def test_older_spellings_of_a_config_mean_the_same(tmp_path):
    folder = save_shapes(tmp_path, ["gemma4_moe"])["gemma4_moe"]
    expected, path = logits_of(folder), folder / "config.json"
    config = json.loads(path.read_text())
    del config["per_layer_config"]
    path.write_text(json.dumps(config | SHAPES["gemma4_moe"][1]))
    assert torch.equal(logits_of(folder), expected)
