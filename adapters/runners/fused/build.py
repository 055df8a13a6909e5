"""Compiles the core, once for each instruction set. Needs the standard library only."""

import os
import platform
import shlex
import subprocess
import sys
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

SOURCES = Path(__file__).with_name("core")
FAILURE_NOTE = "not-built.txt"
# No contraction: whether a multiply and an add are fused must not be the optimiser's choice.
FLAGS = "-std=gnu11 -O3 -shared -fPIC -fvisibility=hidden -ffp-contract=off -fno-math-errno"


class InstructionSet(NamedTuple):
    features: tuple[str, ...]  # as /proc/cpuinfo names them
    defines: tuple[str, ...] = ()


_AVX2 = ("avx2", "fma", "f16c")
_AVX512 = (*_AVX2, "avx512f", "avx512bw", "avx512dq", "avx512vl", "avx512_vnni")
INSTRUCTION_SETS = {  # best first
    "avx512_bf16": InstructionSet((*_AVX512, "avx512_bf16"), ("-DHAS_AVX512", "-DHAS_BF16")),
    "avx512": InstructionSet(_AVX512, ("-DHAS_AVX512",)),
    "avx2": InstructionSet(_AVX2),
}


class BuildError(Exception):
    """Why there is no core."""


def library_path(folder: Path, name: str) -> Path:
    return folder / f"core-{name}.so"


def compile_core(instructions: InstructionSet, output: Path, extra: Sequence[str] = ()) -> None:
    if (sys.platform, platform.machine()) != ("linux", "x86_64"):
        raise BuildError(f"it is for x86-64 Linux, and this is {platform.machine()} {sys.platform}")
    compiler = shlex.split(os.environ.get("CC") or "cc")
    command = [*compiler, *FLAGS.split(), *instructions.defines, *extra]
    command += [f"-m{feature.replace('_', '')}" for feature in instructions.features]
    command += [*map(str, sorted(SOURCES.glob("*.c"))), "-lm", "-o", str(output)]
    try:
        result = subprocess.run(command, capture_output=True, text=True)
    except OSError as error:
        raise BuildError(f"there was no C compiler ({compiler[0]}) at install") from error
    if result.returncode != 0:
        raise BuildError(f"{compiler[0]} failed: {result.stderr.strip()[:2000]}")


def build_all(folder: Path) -> list[Path]:
    """Returns the files made. What cannot be built is no failure, and leaves a note of why."""

    def build(name: str) -> str | None:
        library_path(folder, name).unlink(missing_ok=True)
        try:
            compile_core(INSTRUCTION_SETS[name], library_path(folder, name))
        except BuildError as error:
            return str(error)
        return None

    with ThreadPoolExecutor() as pool:
        failures = dict(zip(INSTRUCTION_SETS, pool.map(build, INSTRUCTION_SETS), strict=True))
    made = [library_path(folder, name) for name, failure in failures.items() if not failure]
    note = folder / FAILURE_NOTE
    note.unlink(missing_ok=True)
    if reasons := [failure for failure in failures.values() if failure]:
        note.write_text(reasons[-1])
        made.append(note)
    return made


if __name__ == "__main__":
    print(*build_all(Path(__file__).parent), sep="\n")
