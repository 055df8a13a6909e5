"""Reads from a config whether the core can run a model, and with what sizes and scales.

Powers and logarithms are taken in `Decimal`, since no two C libraries agree on their last bit.
"""

import math
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

import numpy as np
from numpy.typing import NDArray

from adapters.errors import UnsuitedRunner
from adapters.runners.fused.native import MAX_HEAD_WIDTH, MAX_INPUTS

FAMILIES = ("llama", "mistral", "qwen2", "qwen3", "granite", "granitemoehybrid")
NO_WINDOW = 2**30


@dataclass(frozen=True)
class Geometry:
    vocab_size: int
    width: int
    mlp_width: int
    num_heads: int
    num_kv_heads: int
    head_width: int
    windows: list[int]  # one a layer
    epsilon: float
    attention_scale: float
    is_causal: bool = True  # if not, each token sees the whole of its span
    frequencies: NDArray[np.float32] | None = None  # of RoPE
    ties_head: bool = False
    embedding_scale: float = 1
    residual_scale: float = 1
    logit_scale: float = 1
    rope_scale: float = 1

    @property
    def query_width(self) -> int:
        return self.num_heads * self.head_width

    @property
    def key_width(self) -> int:
        return self.num_kv_heads * self.head_width


def read_geometry(config: dict[str, Any]) -> Geometry:
    """From the file itself, since transformers' config classes take seconds to import."""
    family = config.get("model_type")
    if family not in FAMILIES:
        raise UnsuitedRunner(f"its type, {family}, is not Llama-shaped")
    if "quantization_config" in config:
        raise UnsuitedRunner("its checkpoint is quantised already")
    if config.get("auto_map") or config.get("hidden_act", "silu") != "silu":
        raise UnsuitedRunner("it has its own code or activation")
    is_hybrid = family == "granitemoehybrid"
    if is_hybrid and (config.get("num_local_experts", 8) or not config.get("layer_types")):
        raise UnsuitedRunner("it has experts or state-space layers")
    if is_hybrid and config.get("position_embedding_type") != "rope":
        raise UnsuitedRunner("it does not use RoPE")
    try:
        geometry = _read_sizes(config, family)
        if geometry.attention_scale <= 0:
            raise UnsuitedRunner("its attention_multiplier is not above 0")
    except (KeyError, TypeError, ArithmeticError) as error:
        raise UnsuitedRunner(f"its config lacks a plain value ({error})") from error
    if max(geometry.width, geometry.query_width, geometry.mlp_width) > MAX_INPUTS:
        raise UnsuitedRunner(f"it has a layer with more than {MAX_INPUTS:,} inputs")
    return geometry


def _read_sizes(config: dict[str, Any], family: str) -> Geometry:
    width, num_heads = config["hidden_size"], config["num_attention_heads"]
    num_kv_heads = config.get("num_key_value_heads") or num_heads
    head_width = config.get("head_dim") or (128 if family == "qwen3" else width // num_heads)
    if head_width % 2 or head_width > MAX_HEAD_WIDTH or num_heads % num_kv_heads:
        raise UnsuitedRunner(f"it has {num_heads} heads of width {head_width}")
    usual = {"attention_multiplier": 1 / math.sqrt(head_width)}
    granite = config if family.startswith("granite") else usual
    frequencies, rope_scale = _read_rope(config, head_width)
    return Geometry(
        vocab_size=config["vocab_size"],
        width=width,
        mlp_width=config[f"{'shared_' * (family == 'granitemoehybrid')}intermediate_size"],
        num_heads=num_heads,
        num_kv_heads=num_kv_heads,
        head_width=head_width,
        windows=_read_windows(config, family),
        frequencies=frequencies,
        ties_head=config.get("tie_word_embeddings", False),
        epsilon=config.get("rms_norm_eps", 1e-6),
        embedding_scale=granite.get("embedding_multiplier", 1),
        attention_scale=granite.get("attention_multiplier", 1),
        residual_scale=granite.get("residual_multiplier", 1),
        logit_scale=1 / granite.get("logits_scaling", 1),
        rope_scale=rope_scale,
    )


def _read_windows(config: dict[str, Any], family: str) -> list[int]:
    num_layers = config["num_hidden_layers"]
    kinds = config.get("layer_types") or []
    if others := set(kinds) - {"attention", "full_attention", "sliding_attention"}:
        raise UnsuitedRunner(f"it has layers of type {', '.join(sorted(others))}")
    if family == "mistral":
        first_sliding = 0
    elif family.startswith("qwen") and config.get("use_sliding_window"):
        first_sliding = config.get("max_window_layers", 28)
    else:
        return [NO_WINDOW] * num_layers
    slides = [kind == "sliding_attention" for kind in kinds]
    slides = slides or [index >= first_sliding for index in range(num_layers)]
    window = min(config.get("sliding_window", 4096) or NO_WINDOW, NO_WINDOW)
    return [window if slides[index] else NO_WINDOW for index in range(num_layers)]


def _read_rope(config: dict[str, Any], head_width: int) -> tuple[NDArray[np.float32], float]:
    """The angle that each pair of a head turns by from one position to the next, and a scale."""
    rope = config | (config.get("rope_scaling") or config.get("rope_parameters") or {})
    kind, theta = rope.get("rope_type", rope.get("type", "default")), rope.get("rope_theta", 1e4)
    if rope.get("partial_rotary_factor", 1) != 1:
        raise UnsuitedRunner("it rotates only a part of each head")
    pairs = np.arange(head_width // 2)
    exponents = (Decimal(-2 * pair) / head_width for pair in range(len(pairs)))
    frequencies, scale = np.array([float(Decimal(theta) ** each) for each in exponents]), 1.0
    original = rope.get("original_max_position_embeddings", config["max_position_embeddings"])

    # Each scaling slows some pairs by its factor: all, or those that turn too slowly to have been
    # seen all the way round in training, with a ramp between.
    slowed: Any
    if kind == "default":
        return frequencies.astype(np.float32), scale
    if kind == "linear":
        slowed = 1
    elif kind == "llama3":
        turns = original * frequencies / (2 * math.pi)
        slowed = 1 - _ramp(turns, rope["low_freq_factor"], rope["high_freq_factor"])
    elif kind == "yarn" and not rope.keys() & {"mscale", "truncate", "beta_fast", "beta_slow"}:
        fast, slow = (
            _log(original / (2 * math.pi * n)) / _log(theta) * len(pairs) for n in (32, 1)
        )
        slowed = _ramp(pairs, max(math.floor(fast), 0), min(math.ceil(slow), head_width - 1))
        scale = rope.get("attention_factor") or 1 + 0.1 * _log(max(rope["factor"], 1))
    else:
        raise UnsuitedRunner(f"the core lacks its RoPE scaling ({kind})")
    return (frequencies * (1 - slowed + slowed / rope["factor"])).astype(np.float32), scale


def _ramp(x: NDArray[Any], start: float, end: float) -> NDArray[np.float64]:
    """0 up to `start`, and 1 from `end` on."""
    return np.asarray((x - start) / max(end - start, 0.001)).clip(0, 1)


def _log(number: float) -> float:
    return float(Decimal(number).ln())
