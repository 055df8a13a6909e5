"""From a config to the angles by which a head's numbers turn.

Powers and logarithms are taken in `Decimal`, since no two C libraries agree on their last bit.
"""

import math
from decimal import Decimal
from typing import Any

import numpy as np
from numpy.typing import NDArray

from adapters.errors import UnsuitedRunner
from adapters.runners.fused.geometry import Rope

Config = dict[str, Any]

ORIGINAL = "original_max_position_embeddings"
# The keys that begin with `mrope` are for images: see `seeing.py`.
ROPE_KEYS = {
    *("rope_type", "type", "rope_theta", "partial_rotary_factor", "factor", ORIGINAL),
    *("low_freq_factor", "high_freq_factor", "short_factor", "long_factor", "attention_factor"),
    *("beta_fast", "beta_slow", "truncate", "mscale", "mscale_all_dim", "llama_4_scaling_beta"),
    *("max_position_embeddings", "finetuned", "mrope_section", "mrope_interleaved"),
}


def rope_parameters(config: Config) -> Config:
    """Older configs have some of them at the top."""
    outer = {key: config[key] for key in ("rope_theta", "partial_rotary_factor") if key in config}
    parameters = outer | (config.get("rope_scaling") or config.get("rope_parameters") or {})
    original = config.get(ORIGINAL) or parameters.get(ORIGINAL)
    return parameters | {ORIGINAL: original or config["max_position_embeddings"]}


def kind_of(parameters: Config) -> str:
    return str(parameters.get("rope_type", parameters.get("type", "default")))


def read_rope(parameters: Config, head_width: int, may_be_partial: bool = False) -> Rope:
    if unknown := parameters.keys() - ROPE_KEYS:
        raise UnsuitedRunner(f"the core does not know its RoPE's {min(unknown)}")
    kind, share = kind_of(parameters), parameters.get("partial_rotary_factor", 1)
    if share != 1 and not (may_be_partial or kind == "proportional"):
        raise UnsuitedRunner("it rotates only a part of each head")
    width = head_width if kind == "proportional" else int(head_width * share)
    if width % 2:
        raise UnsuitedRunner(f"it rotates {width} numbers of each head, which make no pairs")
    theta, pairs = Decimal(parameters["rope_theta"]), range(width // 2)
    frequencies = np.array([float(theta ** (Decimal(-2 * pair) / width)) for pair in pairs])

    if kind in ("default", "mrope"):
        return Rope(frequencies.astype(np.float32))
    if kind == "proportional":  # the slowest pairs stand still
        frequencies[int(share * head_width // 2) :] = 0
        return Rope((frequencies / parameters.get("factor", 1)).astype(np.float32))
    if kind == "longrope":
        return _long_rope(parameters, frequencies)

    # The others slow some pairs by their factor: all, or those that turn too slowly to have been
    # seen all the way round in training, with a ramp between.
    slowed: Any = 1
    scale = 1.0
    if kind == "llama3":
        turns = parameters[ORIGINAL] * frequencies / (2 * math.pi)
        slowed = 1 - _ramp(turns, parameters["low_freq_factor"], parameters["high_freq_factor"])
    elif kind == "yarn":
        slowed, scale = _yarn_ramp(parameters, width), _yarn_scale(parameters)
    elif kind != "linear":
        raise UnsuitedRunner(f"the core lacks its RoPE scaling ({kind})")
    frequencies *= 1 - slowed + slowed / parameters["factor"]
    return Rope(frequencies.astype(np.float32), scale)


def _long_rope(parameters: Config, frequencies: NDArray[np.float64]) -> Rope:
    """Each pair has a factor of its own: one for short sequences, and one for long."""
    short, long = (
        (frequencies / np.reshape(parameters[key], frequencies.shape)).astype(np.float32)
        for key in ("short_factor", "long_factor")
    )
    growth = _log(max(parameters["factor"], 1)) / _log(parameters[ORIGINAL])
    return Rope(short, parameters.get("attention_factor") or math.sqrt(1 + growth), long)


def _yarn_ramp(parameters: Config, width: int) -> NDArray[np.float64]:
    def pair_that_turns(times: float) -> float:
        wavelength = parameters[ORIGINAL] / (2 * math.pi * times)
        return _log(wavelength) / _log(parameters["rope_theta"]) * (width // 2)

    fast = pair_that_turns(parameters.get("beta_fast") or 32)
    slow = pair_that_turns(parameters.get("beta_slow") or 1)
    if parameters.get("truncate", True):
        fast, slow = math.floor(fast), math.ceil(slow)
    return _ramp(np.arange(width // 2), max(fast, 0), min(slow, width - 1))


def _yarn_scale(parameters: Config) -> float:
    growth = 0.1 * _log(max(parameters["factor"], 1))
    above, below = parameters.get("mscale"), parameters.get("mscale_all_dim")
    usual = (1 + above * growth) / (1 + below * growth) if above and below else 1 + growth
    return float(parameters.get("attention_factor") or usual)


def _ramp(x: NDArray[Any], start: float, end: float) -> NDArray[np.float64]:
    """0 up to `start`, and 1 from `end` on."""
    return np.asarray((x - start) / max(end - start, 0.001)).clip(0, 1)


def _log(number: float) -> float:
    return float(Decimal(number).ln())
