"""Prints a model's foreseen memory on a CPU under Linux, and what a process then grows by.

python -m tests.support.measure FOLDER RUNNER [DTYPE]
"""

import json
import random
import re
import sys
from pathlib import Path

import torch

from adapters.checkpoint.config import Checkpoint
from adapters.options import LoadOptions
from adapters.runner import BLOCK_SIZE, Span, StatePlan
from adapters.runners.footprint import foresee
from adapters.runners.hf import classes
from adapters.runners.loading import load_runner
from adapters.side_pool import side_bytes
from adapters.system.placement import return_memory

NUM_TOKENS, NUM_LOGITS = 1024, 128  # a full step


def status(field):
    return 1024 * int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1])


def measure(folder, runner_name, dtype="auto"):
    """`weights` stands against `loaded`; `need`, with scratch and the step's KV, against `peak`."""
    checkpoint = Checkpoint.read(Path(folder))
    options = LoadOptions(threads=2, device="cpu", runner=runner_name, dtype=dtype)
    footprint = foresee(checkpoint, options, generates=True)
    need = footprint.weights + footprint.scratch + NUM_TOKENS * footprint.kv_bytes_per_token
    need += side_bytes(footprint.side, NUM_TOKENS // BLOCK_SIZE)
    classes.generator_class(checkpoint, classes.load_config(checkpoint, options), options)
    before = status("VmRSS")  # with the libraries imported

    runner = load_runner("model", checkpoint, options)
    with torch.inference_mode():
        for weight in () if runner_name == "fused" else runner._model.parameters():
            weight.sum()  # a mapped page is resident once it is read
    return_memory()
    loaded = status("VmRSS") - before

    Path("/proc/self/clear_refs").write_text("5")  # the peak starts from here
    blocks = list(range(NUM_TOKENS // BLOCK_SIZE))
    runner.allocate(len(blocks))
    side = runner.traits.side
    ring = [block % side.size(len(blocks)) for block in blocks] if side else []
    tokens = random.Random(0).choices(range(256), k=NUM_TOKENS)
    for start in range(0, NUM_TOKENS, runner.traits.max_step_tokens):
        chunk = tokens[start : start + runner.traits.max_step_tokens]
        state = StatePlan(slot=0, settled=NUM_TOKENS)
        runner.run([Span(0, chunk, start, blocks, NUM_LOGITS, NUM_TOKENS, ring, state)])
    peak = status("VmHWM") - before
    return {"weights": footprint.weights, "loaded": loaded, "need": need, "peak": peak}


if __name__ == "__main__":
    print(json.dumps(measure(*sys.argv[1:])))
