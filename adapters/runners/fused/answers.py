"""Known answers: what a sound build makes of a small decoder, an encoder and some draws.

All are made of hashes, so they are the same everywhere. No size fills a vector evenly, and the
widest row is rotated in runs of every length.
"""

import hashlib
import math
from functools import cache
from itertools import chain
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from adapters.errors import UnsuitedRunner
from adapters.runner import Draw, Sampling, Span
from adapters.runners.fused import native
from adapters.runners.fused.calibration import calibrate
from adapters.runners.fused.decoder import Decoder
from adapters.runners.fused.encoders.encoder import Encoder
from adapters.runners.fused.encoders.families import list_stacks, read_blueprint
from adapters.runners.fused.geometry import read_geometry
from adapters.runners.fused.llama import llama_source
from adapters.runners.fused.sampler import CoreSampler
from adapters.runners.fused.weights import pack

# Of the results' bytes. They are also the arithmetic's version, in fingerprints and in the cache.
ANSWERS = {
    "int8": "f02dcc963a273546e41467e7f76dc118",
    "int4": "577a00d43468b45dca605199a6fa65aa",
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
LAYER_SHAPES = {
    "input_layernorm.weight": (70,),
    "post_attention_layernorm.weight": (70,),
    "self_attn.q_norm.weight": (22,),
    "self_attn.k_norm.weight": (22,),
    "self_attn.q_proj.weight": (66, 70),
    "self_attn.k_proj.weight": (22, 70),
    "self_attn.v_proj.weight": (22, 70),
    "self_attn.o_proj.weight": (70, 66),
    "self_attn.o_proj.bias": (70,),
    "mlp.gate_proj.weight": (901, 70),
    "mlp.up_proj.weight": (901, 70),
    "mlp.down_proj.weight": (70, 901),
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

    def read(self, name: str) -> NDArray[np.float32]:
        shape = self.shapes[name]
        numbers = _noise(name, math.prod(shape)) / 512 + (0.75 if "norm" in name else -0.25)
        return numbers.astype(np.float32).reshape(shape)


@cache
def find_fault(library: Path) -> str | None:
    """What is wrong with a build, on this CPU."""
    try:
        core = native.Core(library, num_threads=1)
    except UnsuitedRunner as error:
        return f"does not load ({error.__cause__})"
    logits = {precision: compute_logits(core, precision) for precision in native.PRECISIONS}
    results = logits | {"encoder": compute_states(core), "sampler": compute_draws(core)}
    wrong = [name for name in ANSWERS if digest(results[name]) != ANSWERS[name]]
    distance = np.linalg.norm(logits["bfloat16"] - logits["int8"])
    if not (wrong or distance < BFLOAT16_TOLERANCE * np.linalg.norm(logits["int8"])):
        wrong = ["bfloat16"]
    return f"gives wrong answers in {' and '.join(wrong)}" if wrong else None


def compute_logits(core: native.Core, precision: str) -> NDArray[np.float32]:
    shapes: dict[str, tuple[int, ...]] = {
        f"model.layers.{index}.{name}": shape
        for index in range(2)
        for name, shape in LAYER_SHAPES.items()
    }
    shapes |= {"model.embed_tokens.weight": (250, 70), "model.norm.weight": (70,)}
    source = llama_source(HashedTensors(shapes), read_geometry(CONFIG))
    tokens = (_noise("tokens", sum(STEP_SIZES)) % 250).tolist()
    treatments = {}
    if precision != "bfloat16":
        treatments = calibrate(source, core, precision, [tokens[-30:]], lambda _: None)
    decoder = Decoder(core, source.geometry, pack(source, core, source.names(), treatments))
    decoder.allocate(20)
    logits, start = [], 0
    for size in STEP_SIZES:
        span = Span(0, tokens[start : start + size], start, list(range(20)), min(size, 12), 0)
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
