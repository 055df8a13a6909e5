"""Known answers: what a sound build makes of two small decoders, an encoder and some draws.

All are made of hashes, so they are the same everywhere. No size fills a vector evenly, and the
widest row is rotated in runs of every length.
"""

import hashlib
import math
from collections.abc import Sequence
from functools import cache
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from adapters.errors import UnsuitedRunner
from adapters.runner import Draw, Sampling, Span, StatePlan
from adapters.runners.fused import native
from adapters.runners.fused.calibration import calibrate
from adapters.runners.fused.decoder import Decoder
from adapters.runners.fused.encoders.encoder import Encoder
from adapters.runners.fused.encoders.families import list_stacks, read_blueprint
from adapters.runners.fused.families.design import Design, read_design
from adapters.runners.fused.families.family import TOGETHER, Names
from adapters.runners.fused.families.whole import list_operands
from adapters.runners.fused.geometry import Attention, Experts, Gate, Geometry, Layer, Recurrence
from adapters.runners.fused.sampler import CoreSampler
from adapters.runners.fused.source import Source, tensors_of
from adapters.runners.fused.weights import Treatment, pack

# Of the results' bytes. They are also the arithmetic's version, in fingerprints and in the cache.
ANSWERS = {
    "int8": "f02dcc963a273546e41467e7f76dc118",
    "int4": "577a00d43468b45dca605199a6fa65aa",
    "kinds": "f901756c9e3d74009e6d079b6d52e23d",
    "encoder": "b07d8509b9a71269de85cfdd58926713",
    "sampler": "6430d8c2f8b4ca04ebc67b3e8855f36e",
}
BFLOAT16_TOLERANCE = 0.1  # its bits differ between builds, so it is held against int8

CONFIG = {
    "model_type": "qwen3",
    "vocab_size": 250,
    "hidden_size": 70,
    "intermediate_size": 901,
    "num_hidden_layers": 2,
    "num_attention_heads": 3,
    "num_key_value_heads": 1,
    "head_dim": 22,
    "max_position_embeddings": 512,
    "tie_word_embeddings": True,
    "use_sliding_window": True,
    "sliding_window": 40,
    "max_window_layers": 1,
}
# Steps of each size that has code of its own, and then one token that sees two stretches.
STEP_SIZES = (*range(1, 13), 200, 1)
ENCODER_CONFIG = {
    "model_type": "mpnet",
    "vocab_size": 250,
    "hidden_size": 70,
    "intermediate_size": 101,
    "num_hidden_layers": 1,
    "num_attention_heads": 5,
    "max_position_embeddings": 270,
}
SAMPLINGS = (
    Sampling(temperature=0, repetition_penalty=1.3, frequency_penalty=0.4, top_logprobs=3),
    Sampling(temperature=1.5, presence_penalty=-2, logit_bias={249: 5}, top_logprobs=0),
    Sampling(temperature=0.8, top_k=30, top_p=0.7, min_p=0.1, top_logprobs=0),
)


class HashedTensors:
    def __init__(self, shapes: dict[str, tuple[int, ...]]) -> None:
        self.shapes = shapes

    def read(self, name: str, index: int | None = None) -> NDArray[Any]:
        noise = _noise(name, math.prod(self.shapes[name])).reshape(self.shapes[name])
        noise = noise if index is None else noise[index]
        if name.endswith(("_blocks", "_scales")):  # MXFP4
            return noise if name.endswith("_blocks") else 120 + noise % 4
        return (noise / 512 + (0.75 if "norm" in name else -0.25)).astype(np.float32)


@cache
def find_fault(library: Path) -> str | None:
    """What is wrong with a build, on this CPU."""
    try:
        core = native.Core(library, num_threads=1)
    except UnsuitedRunner as error:
        return f"does not load ({error.__cause__})"
    logits = {precision: compute_logits(core, precision) for precision in native.PRECISIONS}
    results = logits | {"kinds": compute_kinds(core), "encoder": compute_states(core)}
    results["sampler"] = compute_draws(core)
    wrong = [name for name in ANSWERS if digest(results[name]) != ANSWERS[name]]
    distance = np.linalg.norm(logits["bfloat16"] - logits["int8"])
    if not (wrong or distance < BFLOAT16_TOLERANCE * np.linalg.norm(logits["int8"])):
        wrong = ["bfloat16"]
    return f"gives wrong answers in {' and '.join(wrong)}" if wrong else None


def compute_logits(core: native.Core, precision: str) -> NDArray[np.float32]:
    source = _hashed_source(read_design(CONFIG), "model.layers.{}.self_attn.o_proj.bias")
    tokens = (_noise("tokens", sum(STEP_SIZES)) % 250).tolist()
    treatments = {}
    if precision != "bfloat16":
        treatments = calibrate(source, core, precision, [tokens[-30:]], lambda _: None)
    return _run_steps(core, source, treatments, STEP_SIZES)


def compute_kinds(core: native.Core) -> NDArray[np.float32]:
    """Of a model that no one would train, since it has every other kind of layer."""
    experts = Experts(count=3, num_active=2, width=32, renormalises=False)
    attention = Attention(
        2, 1, 10, scale=0.5, cap=2, is_gated=True, has_sinks=True, growth=0.1, growth_span=5
    )
    layers = [
        Layer(Recurrence("delta_net", 4, 70, num_heads=2, num_key_heads=1, key_width=9), 21),
        Layer(Recurrence("mamba", 3, 22, num_heads=2, num_key_heads=1, key_width=7), 21),
        Layer(attention, 21, experts),
        Layer(Recurrence("short_convolution", 2, 32), 21),
    ]
    geometry = Geometry(250, 32, layers, 1e-6, Gate("tanh_gelu"), logit_cap=3, reminder_width=6)
    names = Names(feed_post_norm="last_norm", experts=(TOGETHER,), gated_shared_expert="shared")
    source = _hashed_source(
        Design(geometry, names, True), "model.layers.{}.mlp.experts.down_proj_blocks"
    )
    plain = {
        name: Treatment("int8", np.ones(source.shape(name)[1], np.float32))
        for name in source.quantisable()
    }
    return _run_steps(core, source, plain, STEP_SIZES[:12])


def _hashed_source(design: Design, optional: str) -> Source:
    """`optional` is a tensor that a layer need not have, and here does."""
    present = {optional.format(index): () for index in range(len(design.geometry.layers))}
    operands = dict(list_operands(design, present, "model.", None))
    return Source(HashedTensors(tensors_of(operands)), design.geometry, operands, lambda _: False)


def _run_steps(
    core: native.Core, source: Source, treatments: dict[str, Treatment], sizes: Sequence[int]
) -> NDArray[np.float32]:
    decoder = Decoder(core, source.geometry, pack(source, core, source.names(), treatments))
    decoder.allocate(20)
    tokens, blocks = (_noise("tokens", sum(sizes)) % 250).tolist(), list(range(20))
    logits, start = [], 0
    for size in sizes:
        span = Span(0, tokens[start : start + size], start, blocks, min(size, 12), 0, blocks)
        span.state = StatePlan(slot=0, settled=start + 1)
        logits.append(decoder.run([span]).copy())
        start += size
    return np.concatenate(logits)


def compute_states(core: native.Core) -> NDArray[np.float32]:
    blueprint = read_blueprint(ENCODER_CONFIG)
    shapes = {part: shape for _, stack in list_stacks(blueprint) for part, shape in stack.items()}
    encoder = Encoder(core, blueprint, HashedTensors(shapes))
    tokens = (_noise("tokens", 260) % 250).tolist()
    return np.concatenate([encoder.run([tokens[:size]])[0].copy() for size in (*range(1, 13), 260)])


def compute_draws(core: native.Core) -> NDArray[np.float32]:
    """The ids and logprobs of some draws with each of SAMPLINGS."""
    draws = [
        Draw(sampling, index / 16, range(50), [7, 7, 60], _noise(f"mask {index}", 32).tobytes())
        for sampling in SAMPLINGS
        for index in range(16)
    ]
    logits = (_noise("logits", len(draws) * 250) / 32).astype(np.float32).reshape(-1, 250)
    numbers: list[float | None] = []
    for token in filter(None, CoreSampler(core, 250)(logits, draws)):
        numbers += [token.id, token.logprob, token.is_overruled, *chain(*token.top)]
    return np.array(numbers, np.float32)


def digest(result: NDArray[np.float32]) -> str:
    return hashlib.sha256(result.tobytes()).hexdigest()[:32]


def _noise(seed: str, count: int) -> NDArray[np.uint8]:
    return np.frombuffer(hashlib.shake_128(seed.encode()).digest(count), np.uint8)
