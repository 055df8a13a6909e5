"""Builds of the C core, and what they make of a model. With no torch, so that it runs under qemu:

python -m tests.support.cores BUILDS MODEL...
"""

import json
import os
import random
import sys
from functools import cache
from pathlib import Path

from adapters.checkpoint.config import Checkpoint
from adapters.runner import Span, StatePlan
from adapters.runners.fused import build, libraries
from adapters.runners.fused.answers import digest, find_fault
from adapters.runners.fused.decoder import Decoder
from adapters.runners.fused.native import Core
from adapters.runners.fused.preparation import Preparation
from adapters.system import machine

BUILDS = build.own_instruction_sets()
TOKENS = random.Random(0).choices(range(256), k=300)  # more than one stretch of attention
PASSAGES = [random.Random(seed).choices(range(256), k=20) for seed in (1, 2, 3)]
WARNINGS = ["-Wall", "-Wextra", "-Wshadow", "-Werror"]
EMULATION = ["-isystem", str(Path(__file__).with_name("emulation")), "-Wno-psabi", "-O1"]


@cache
def own_build(name, scratch):
    """The installed one. It is made afresh for TEST_CFLAGS, and emulated if this CPU lacks it."""
    instructions, extra = build.INSTRUCTION_SETS[name], os.environ.get("TEST_CFLAGS", "").split()
    if not machine.cpu_flags().issuperset(instructions.features):
        instructions = instructions._replace(target=build.INSTRUCTION_SETS["avx2"].target)
        extra += [*EMULATION, "-DUNROLL="]
    if not extra:
        return libraries.find_library(name)
    build.compile_core(instructions, build.library_path(scratch, name), extra)
    return build.library_path(scratch, name)


def logits_of(folder, library, precision, threads=2):
    """From calibration on: a prompt, and then a few tokens one by one."""
    core = Core(library, threads)
    preparation = Preparation(Checkpoint.read(folder), core, precision, PASSAGES)
    decoder = Decoder(core, preparation.geometry, preparation.make())
    decoder.allocate(20)
    blocks = list(range(20))
    for start, end in ((0, 297), (297, 298), (298, 299), (299, 300)):
        span = Span(
            0, TOKENS[start:end], start, blocks, min(end - start, 5), 0, blocks, StatePlan(0, end)
        )
        yield digest(decoder.run([span]))


def bits_of(library, folders, threads=2):
    return {
        f"{folder.name} in {precision}": list(logits_of(folder, library, precision, threads))
        for folder in folders
        for precision in ("int8", "int4")
    }


if __name__ == "__main__":
    libraries.FOLDER, *models = map(Path, sys.argv[1:])
    chosen = libraries.find_library()
    faults = {name: find_fault(path) for name, path in libraries.runnable_libraries().items()}
    print(json.dumps({"chosen": chosen.name, "faults": faults, "bits": bits_of(chosen, models)}))
