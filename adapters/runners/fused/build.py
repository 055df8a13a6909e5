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
SUFFIX = ".dylib" if sys.platform == "darwin" else ".so"
# No contraction: whether a multiply and an add are fused must not be the optimiser's choice.
FLAGS = (
    "-std=gnu11 -O3 -shared -fPIC -pthread -fvisibility=hidden -ffp-contract=off -fno-math-errno"
)


class InstructionSet(NamedTuple):
    machine: str
    header: str
    features: tuple[str, ...]  # what the CPU must have, as /proc/cpuinfo names it
    target: tuple[str, ...]  # what tells the compiler so
    defines: tuple[str, ...] = ()


def _x86(header: str, features: str, *defines: str) -> InstructionSet:
    target = tuple(f"-m{feature.replace('_', '')}" for feature in features.split())
    return InstructionSet("x86_64", header, tuple(features.split()), target, defines)


def _arm(*extensions: str) -> InstructionSet:
    target = "+".join(["-march=armv8.2-a", "dotprod", *extensions])
    defines = tuple(f"-DHAS_{extension.upper()}" for extension in extensions)
    return InstructionSet("aarch64", "isa_neon.h", ("asimddp", *extensions), (target,), defines)


_AVX512 = "avx2 fma avx512f avx512bw avx512dq avx512vl"
INSTRUCTION_SETS = {  # best first
    "avx512_bf16": _x86("isa_avx512.h", f"{_AVX512} avx512_vnni avx512_bf16", "-DHAS_BF16"),
    "avx512": _x86("isa_avx512.h", f"{_AVX512} avx512_vnni"),
    "avx2": _x86("isa_avx2.h", "avx2 fma"),
    "neon_bf16": _arm("i8mm", "bf16"),
    "neon_i8mm": _arm("i8mm"),
    "neon": _arm(),
}


class BuildError(Exception):
    """Why there is no core."""


def own_instruction_sets() -> list[str]:
    """Those of this kind of machine, whether or not its CPU has them."""
    machine = platform.machine().replace("arm64", "aarch64")
    is_supported = sys.platform in ("linux", "darwin")
    return [
        name for name, each in INSTRUCTION_SETS.items() if is_supported and each.machine == machine
    ]


def library_path(folder: Path, name: str) -> Path:
    return folder / f"core-{name}{SUFFIX}"


def compile_core(
    instructions: InstructionSet, output: Path, extra: Sequence[str] = (), cc: str | None = None
) -> None:
    compiler = shlex.split(cc or os.environ.get("CC") or "cc")
    command = [*compiler, *FLAGS.split(), f'-DISA_HEADER="{instructions.header}"']
    command += [*instructions.target, *instructions.defines, *extra]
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

    names = own_instruction_sets()
    with ThreadPoolExecutor() as pool:
        failures = dict(zip(names, pool.map(build, names), strict=True))
    made = [library_path(folder, name) for name, failure in failures.items() if not failure]
    reasons = [failure for failure in failures.values() if failure]
    if not names:
        here = f"{platform.machine()} {sys.platform}"
        reasons = [f"it is for Linux and macOS on x86-64 and ARM64, and this is {here}"]
    note = folder / FAILURE_NOTE
    note.unlink(missing_ok=True)
    if reasons:
        note.write_text(reasons[-1])
        made.append(note)
    return made


if __name__ == "__main__":
    print(*build_all(Path(__file__).parent), sep="\n")
