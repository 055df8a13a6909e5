"""Chooses among the builds of the core."""

import logging
from functools import cache
from pathlib import Path

from adapters.checkpoint.config import Checkpoint
from adapters.errors import LoadError, UnsuitedRunner
from adapters.options import LoadOptions
from adapters.runners.fused.answers import find_fault
from adapters.runners.fused.build import FAILURE_NOTE, INSTRUCTION_SETS, library_path
from adapters.system import machine, placement

log = logging.getLogger(__name__)

FOLDER = Path(__file__).parent
FAULT_CURE = "Install inhouse again, with another compiler in CC if the fault stays."


def runnable_libraries() -> dict[str, Path]:
    """The builds that are installed and that this CPU can run, best first."""
    flags = machine.cpu_flags()
    builds = {name: path for name, path in _built().items() if flags.issuperset(_features(name))}
    # The CPUs with AMX are Intel's, whose AVX-512 multiplies bfloat16 more slowly than floats.
    if "amx_bf16" in flags and "avx512" in builds:
        return {"avx512": builds["avx512"]} | builds
    return builds


def library_for(checkpoint: Checkpoint, options: LoadOptions) -> Path:
    """As `find_library`, after what rules out the core for a model of any shape."""
    if placement.choose_device(options.device) != "cpu":
        raise UnsuitedRunner("it runs only with --device cpu")
    if options.quantize.startswith("bnb") or options.spreads or options.compile:
        raise UnsuitedRunner("bitsandbytes, device_map and compile work through transformers")
    if not any(file.suffix == ".safetensors" for file in checkpoint.weight_files):
        raise UnsuitedRunner("it reads safetensors only")
    return find_library(options.instruction_set)


def find_library(wanted: str = "auto") -> Path:
    """The best build that gives the known answers on this CPU, or the one that is wanted."""
    if wanted != "auto" and (lacking := _features(wanted) - machine.cpu_flags()):
        raise LoadError(
            f"instruction_set is {wanted}, and this CPU lacks {', '.join(sorted(lacking))}. "
            "Leave the setting at auto."
        )
    candidates = {
        name: path for name, path in runnable_libraries().items() if wanted in ("auto", name)
    }
    for name, path in candidates.items():
        if not (fault := find_fault(path)):
            return path
        if wanted == name:
            raise LoadError(f"The core's {name} build {fault}. Leave instruction_set at auto.")
        _warn_once(f"The core's {name} build {fault}, and is not used. {FAULT_CURE}")
    if candidates:
        raise UnsuitedRunner("no build of its C core gives the known answers")
    if _built() and wanted == "auto":
        raise UnsuitedRunner("its C core needs a CPU with AVX2 and FMA, or with NEON's dot product")
    note = FOLDER / FAILURE_NOTE
    reason = note.read_text() if note.exists() else "it is missing from this installation"
    raise UnsuitedRunner(f"its C core was not built: {reason}")


def _built() -> dict[str, Path]:
    paths = {name: library_path(FOLDER, name) for name in INSTRUCTION_SETS}
    return {name: path for name, path in paths.items() if path.exists()}


def _features(name: str) -> set[str]:
    return set(INSTRUCTION_SETS[name].features)


@cache
def _warn_once(message: str) -> None:
    log.warning(message)
