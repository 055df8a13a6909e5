"""The encoders that the core knows: their sizes, and which of their tensors make what."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from adapters.checkpoint.recipe import padding_position
from adapters.checkpoint.tensors import Tensors
from adapters.errors import UnsuitedRunner
from adapters.runners.fused.geometry import Attention, Geometry, Layer
from adapters.runners.fused.source import Excerpt, Operand, Source

Stack = dict[str, tuple[int, ...]]  # tensors that lie one below the other, and their shapes

DISTANCE_BUCKETS = 32
# A pooler, the heads that predict words, and tables that only count from 0.
SPARE_PARTS = (
    "pooler.",
    "cls.",
    "lm_head.",
    "embeddings.position_ids",
    "embeddings.token_type_ids",
)


@dataclass(frozen=True)
class EncoderFamily:
    prefix: str  # of its tensors, where they were saved with a head
    # These three are within a layer's `attention`.
    qkv: tuple[str, ...] = ("self.query", "self.key", "self.value")
    out: str = "output.dense"
    norm: str = "output.LayerNorm"
    has_token_types: bool = True
    has_distance_biases: bool = False
    # A classifier's head: a dense layer on the first token, an activation, and the labels' layer.
    head: tuple[str, str] = ("classifier.dense", "classifier.out_proj")
    head_activation: str = "tanh"


ROBERTA = EncoderFamily("roberta.")
FAMILIES = {
    "bert": EncoderFamily("bert.", head=("pooler.dense", "classifier")),
    "roberta": ROBERTA,
    "xlm-roberta": ROBERTA,
    "camembert": ROBERTA,
    "mpnet": EncoderFamily(
        "mpnet.",
        qkv=("attn.q", "attn.k", "attn.v"),
        out="attn.o",
        norm="LayerNorm",
        has_token_types=False,
        has_distance_biases=True,
    ),
}
# An index may hold the vectors that transformers makes with these, so only their classifiers move.
CLASSIFIER_FAMILIES = FAMILIES | {"electra": EncoderFamily("electra.", head_activation="gelu")}
# A config that has any of these otherwise asks for arithmetic that the core lacks.
EXPECTED = {
    "hidden_act": "gelu",
    "position_embedding_type": "absolute",
    "is_decoder": False,
    "relative_attention_num_buckets": DISTANCE_BUCKETS,
    "auto_map": None,
    "quantization_config": None,
}


@dataclass(frozen=True)
class Blueprint:
    """All that a config says of an encoder."""

    family: EncoderFamily
    geometry: Geometry
    num_positions: int
    num_token_types: int
    padding_id: int | None  # only where positions count from it
    has_head: bool  # it is read as a classifier with one label


def read_blueprint(config: dict[str, Any], has_head: bool = False) -> Blueprint:
    """Raises UnsuitedRunner for a model that the core cannot run."""
    families = CLASSIFIER_FAMILIES if has_head else FAMILIES
    if (family := families.get(config.get("model_type", ""))) is None:
        raise UnsuitedRunner(f"its type, {config.get('model_type')}, is not BERT-shaped")
    for key, value in EXPECTED.items():
        if config.get(key, value) != value:
            raise UnsuitedRunner(f"the core lacks its {key}")
    try:
        return Blueprint(
            family=family,
            geometry=_read_geometry(config),
            num_positions=config["max_position_embeddings"],
            num_token_types=config.get("type_vocab_size", 2),
            padding_id=padding_position(config),
            has_head=has_head,
        )
    except (KeyError, TypeError, ArithmeticError) as error:
        raise UnsuitedRunner(f"its config lacks a plain value ({error})") from error


def _read_geometry(config: dict[str, Any]) -> Geometry:
    width, num_heads = config["hidden_size"], config["num_attention_heads"]
    head_width = width // num_heads
    if width % (2 * num_heads):
        raise UnsuitedRunner(f"it has {num_heads} heads of width {head_width}")
    attention = Attention(num_heads, num_heads, head_width, scale=1 / math.sqrt(head_width))
    return Geometry(
        vocab_size=config["vocab_size"],
        width=width,
        layers=[Layer(attention, config["intermediate_size"])] * config["num_hidden_layers"],
        epsilon=config.get("layer_norm_eps", 1e-12),
        is_causal=False,
    )


def encoder_source(tensors: Tensors, blueprint: Blueprint) -> Source:
    def as_saved(name: str) -> str:
        """With the family's prefix, and with the norms' names that older checkpoints have."""
        older = name.replace("Norm.weight", "Norm.gamma").replace("Norm.bias", "Norm.beta")
        spellings = (prefix + each for prefix in prefixes for each in (name, older))
        return next((each for each in spellings if each in tensors.shapes), name)

    prefixes = ("", blueprint.family.prefix)
    operands = {}
    for name, stack in list_stacks(blueprint):
        excerpts = [Excerpt(as_saved(part), shape) for part, shape in stack.items()]
        operands[name] = Operand(excerpts, "float32" if len(excerpts[0].shape) == 1 else None)
    spare = tuple(prefix + part for prefix in prefixes for part in SPARE_PARTS)
    return Source(tensors, blueprint.geometry, operands, lambda name: name.startswith(spare))


def list_stacks(blueprint: Blueprint) -> Iterator[tuple[str, Stack]]:
    """Norms are numbered in the order in which they are applied."""
    family, geometry = blueprint.family, blueprint.geometry
    width, mlp_width = geometry.width, geometry.layers[0].dense_width

    def norm(number: int, module: str) -> Iterator[tuple[str, Stack]]:
        yield f"layers.norm {number}.gain", {f"{module}.weight": (width,)}
        yield f"layers.norm {number}.shift", {f"{module}.bias": (width,)}

    def linear(name: str, shape: tuple[int, int], *modules: str) -> Iterator[tuple[str, Stack]]:
        yield f"layers.{name}", {f"{module}.weight": shape for module in modules}
        yield f"layers.{name}.bias", {f"{module}.bias": shape[:1] for module in modules}

    yield "words", {"embeddings.word_embeddings.weight": (geometry.vocab_size, width)}
    yield "positions", {"embeddings.position_embeddings.weight": (blueprint.num_positions, width)}
    if family.has_token_types:
        shape = (blueprint.num_token_types, width)
        yield "token_types", {"embeddings.token_type_embeddings.weight": shape}
    if family.has_distance_biases:
        shape = (DISTANCE_BUCKETS, geometry.attentions[0].num_heads)
        yield "distances", {"encoder.relative_attention_bias.weight": shape}
    yield from norm(0, "embeddings.LayerNorm")
    for index in range(len(geometry.layers)):
        layer, attention = f"encoder.layer.{index}", f"encoder.layer.{index}.attention"
        qkv = (f"{attention}.{module}" for module in family.qkv)
        yield from linear(f"{index}.qkv", (width, width), *qkv)
        yield from linear(f"{index}.out", (width, width), f"{attention}.{family.out}")
        yield from norm(2 * index + 1, f"{attention}.{family.norm}")
        yield from linear(f"{index}.up", (mlp_width, width), f"{layer}.intermediate.dense")
        yield from linear(f"{index}.down", (width, mlp_width), f"{layer}.output.dense")
        yield from norm(2 * index + 2, f"{layer}.output.LayerNorm")
    if blueprint.has_head:
        sizes = {"head.dense": width, "head.out": 1}
        for (name, size), module in zip(sizes.items(), family.head, strict=True):
            yield name, {f"{module}.weight": (size, width)}
            yield f"{name}.bias", {f"{module}.bias": (size,)}
