"""How a model is to be loaded. Most fields are the setting of that name."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

CALIBRATED = ("int8", "int4")  # the values of `quantize` that the C core serves


@dataclass(frozen=True)
class LoadOptions:
    threads: int  # for a runner's own team; torch's count belongs to `system.threads`
    device: str = "auto"
    dtype: str = "auto"
    runner: str = "auto"
    quantize: str = "none"
    bnb_double_quant: bool = True
    bnb_compute_dtype: str = "auto"
    compile: bool = False
    device_map: str | Mapping[str, str | int] | None = None
    max_memory: Mapping[str, int] | None = None
    offload_folder: str | None = None
    instruction_set: str = "auto"
    trust_remote_code: bool = False
    allow_pickle: bool = False
    cache_dir: Path | None = None  # with none, quantised weights are not kept
    cache_size: int = 0
    max_context: int | None = None
    is_drafter: bool = False
    must_see: bool = False  # a runner that cannot compute its images is passed over
    passages: Sequence[Sequence[int]] = ()  # the tokens that int8 and int4 are calibrated on

    @property
    def is_calibrated(self) -> bool:
        return self.quantize in CALIBRATED

    @property
    def spreads(self) -> bool:
        """The weights may lie on several devices, or on the disk."""
        return bool(self.device_map or self.max_memory)
