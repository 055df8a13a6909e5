"""What a family's record holds, and the readings that most records share.

A config is read from the file itself, since transformers' config classes import torch.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from adapters.errors import UnsuitedRunner
from adapters.runners.fused.families.rope import Config, read_rope, rope_parameters
from adapters.runners.fused.geometry import NO_WINDOW, Attention, Experts, Geometry, Layer

FULL, SLIDING, LINEAR = "full_attention", "sliding_attention", "linear_attention"
OLD_LAYER_TYPES = {"attention": FULL, "mamba": LINEAR}


class ExpertNames(NamedTuple):
    """One way to save experts: apart, with `{}` for their number, or all in one tensor."""

    router: str
    gate_up: tuple[str, ...]
    down: str
    is_interleaved: bool = False  # gpt-oss: inputs come first, and gate and up take turns


APART = ExpertNames(
    "mlp.gate",
    ("mlp.experts.{}.gate_proj.weight", "mlp.experts.{}.up_proj.weight"),
    "mlp.experts.{}.down_proj.weight",
)
TOGETHER = ExpertNames("mlp.gate", ("mlp.experts.gate_up_proj",), "mlp.experts.down_proj")


@dataclass(frozen=True)
class Names:
    """Of the modules in a layer. The defaults are Llama's, and None is a part that it lacks."""

    final_norm: str = "norm"  # beside the layers
    norms_add_one: bool = False  # a norm's gain is 1 + its weight

    mixer_norm: str = "input_layernorm"
    qkv: tuple[str, ...] = ("self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj")
    head_norms: tuple[str, str] | None = None  # of queries and keys
    out: str = "self_attn.o_proj"
    mixer_post_norm: str | None = None

    feed_norm: str = "post_attention_layernorm"
    gate_up: tuple[str, ...] = ("mlp.gate_proj", "mlp.up_proj")
    down: str = "mlp.down_proj"
    feed_post_norm: str | None = None
    stream_scale: str | None = None

    experts: tuple[ExpertNames, ...] = (APART, TOGETHER)  # whichever a checkpoint has
    gated_shared_expert: str | None = None  # the dense part beside experts, if not as above
    # Gemma 4: the experts, their router and the dense part each have norms of their own.
    has_parallel_norms: bool = False


@dataclass(frozen=True)
class Family:
    read: Callable[[Config], Geometry]
    defaults: Config  # as in transformers. A size needs none, since the tensors' shapes are checked
    names: Names = Names()
    # Keys for which the core has no other value.
    expected: Config = field(default_factory=lambda: {"hidden_act": "silu"})


def read_head_width(config: Config) -> int:
    width: int = config.get("head_dim") or config["hidden_size"] // config["num_attention_heads"]
    return width


def read_attention(config: Config, **own: Any) -> Attention:
    """Llama's, but for the fields in `own`."""
    num_heads, head_width = config["num_attention_heads"], read_head_width(config)
    if "rope" not in own:
        own["rope"] = read_rope(rope_parameters(config), head_width)
    usual: dict[str, Any] = {
        "num_heads": num_heads,
        "num_kv_heads": config.get("num_key_value_heads") or num_heads,
        "head_width": head_width,
        "scale": 1 / math.sqrt(head_width),
    }
    return Attention(**usual | own)


def read_experts(config: Config) -> Experts:
    count, num_active = config["num_local_experts"], config["num_experts_per_tok"]
    return Experts(count, num_active, config["intermediate_size"])


def make_geometry(config: Config, layers: list[Layer], **own: Any) -> Geometry:
    usual: dict[str, Any] = {"epsilon": config.get("rms_norm_eps")} | own
    return Geometry(
        config["vocab_size"], config["hidden_size"], layers, float(usual.pop("epsilon")), **usual
    )


def read_layer_types(config: Config, known: set[str], usual: Callable[[int], str]) -> list[str]:
    """`usual` gives the type of a layer where the config lists none."""
    num_layers = config["num_hidden_layers"]
    stated = config.get("layer_types") or map(usual, range(num_layers))
    types = [OLD_LAYER_TYPES.get(each, each) for each in stated]
    if others := set(types) - known:
        raise UnsuitedRunner(f"it has layers of type {', '.join(sorted(others))}")
    if len(types) != num_layers:
        raise UnsuitedRunner(f"its layer_types are {len(types)}, and its layers {num_layers}")
    return types


def full_in_every(period: int, other: str) -> Callable[[int], str]:
    return lambda index: other if (index + 1) % period else FULL


def window_of(config: Config, layer_type: str = SLIDING) -> int:
    window = config.get("sliding_window") if layer_type == SLIDING else None
    return min(window or NO_WINDOW, NO_WINDOW)
