"""How a model is to be loaded."""

from dataclasses import dataclass


@dataclass(frozen=True)
class LoadOptions:
    threads: int
    device: str = "auto"
    dtype: str = "auto"
    runner: str = "auto"
    quantize: str = "none"
    instruction_set: str = "auto"
    trust_remote_code: bool = False
    allow_pickle: bool = False
