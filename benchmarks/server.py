"""Figures of one server that `inhouse bench` cannot see from outside.

    python benchmarks/server.py MODEL [flags of `inhouse serve`]

It starts the server itself, with a stopwatch around the C core.
"""

import json
import random
import re
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from pathlib import Path
from statistics import median
from typing import Any

import httpx
import psutil

from gateway.commands.bench import workloads

STOPWATCH = """
import sys, threading, time
from adapters.runners.fused.native import Core
from gateway.cli import main
log, step, sizes = open(sys.argv.pop(1), "w", buffering=1), Core.step, {}
def bytes_read(core, model):  # by a step: of weights, and for each token of context
    layers = model.layers[: model.n_layers]
    matrices = [m for each in layers for m in (getattr(each.mixer, "in"), each.mixer.out)]
    matrices += [m for each in layers for m in (each.dense.gate_up, each.dense.down)]
    attention = layers[0].mixer.attention
    per_block = len(layers) * attention.n_kv_heads * core.block_bytes(attention.head_width)
    return sum(map(core.matrix_bytes, [*matrices, model.head])), per_block // 16
def timed(core, model, arguments):
    if core not in sizes:
        sizes[core] = bytes_read(core, model)
    tokens, start = arguments.n_tokens, time.time()
    step(core, model, arguments)
    clocks = start, time.time(), time.clock_gettime(loop_clock), sampling_s[0]
    lines.append([tokens, *clocks, *sizes[core]])
def write_lines():  # not in the engine's thread, whose time is being measured
    for _ in sys.stdin:
        log.write("".join(f"{line}\\n" for line in lines))
        lines.clear()
        print("written", flush=True)
def timed_sample(core, sampling, sample=Core.sample):
    start = time.time()
    sample(core, sampling)
    sampling_s[0] += time.time() - start
Core.step, Core.sample, sampling_s = timed, timed_sample, [0.0]
loop_clock, lines = time.pthread_getcpuclockid(threading.get_ident()), []
threading.Thread(target=write_lines, daemon=True).start()
main()
"""


def arrivals(url: str, prompt: Any, max_tokens: int, **options: Any) -> list[float]:
    """When each piece of a stream came."""
    body = {"prompt": prompt, "max_tokens": max_tokens, "stream": True, "ignore_eos": True}
    with httpx.stream("POST", f"{url}/completions", json=body | options, timeout=900) as reply:
        reply.raise_for_status()
        return [time.time() for line in reply.iter_lines() if line.startswith("data: {")]


def compile_limits(folder: Path) -> Path:
    source, program = Path(__file__).with_name("limits.c"), folder / "limits"
    subprocess.run(["cc", "-O2", "-march=native", "-fopenmp", source, "-o", program], check=True)
    return program


def machine_limits(program: Path) -> list[float]:
    """GB/s and GFLOP/s, just now."""
    return [float(figure) for figure in subprocess.check_output(program).split()]


def measure(url: str, server: subprocess.Popen[str], steps_file: Path, limits: Path) -> None:
    rng = random.Random(1)
    text = [rng.randrange(1000, 20000) for _ in range(8000)]

    def steps_since(start: float) -> list[list[float]]:
        assert server.stdout
        print(file=server.stdin, flush=True)
        next(line for line in server.stdout if line == "written\n")
        steps = map(json.loads, steps_file.read_text().splitlines())
        return [step for step in steps if step[1] >= start]

    start = time.time()
    with ThreadPoolExecutor(16) as pool:
        options = {"temperature": 0.8, "top_p": 0.9}
        list(pool.map(lambda _: arrivals(url, workloads.story(rng, 2), 100, **options), range(16)))
    pairs = [(a, b) for a, b in pairwise(steps_since(start)) if 16 <= a[0] < 20 and 16 <= b[0] < 20]
    sampling = sum(b[4] - a[4] for a, b in pairs)  # in the core
    between = sum(b[1] - a[2] for a, b in pairs) - sampling
    event_loop = sum(b[3] - a[3] for a, b in pairs)  # HTTP, which overlaps the next step
    wall = sum(b[2] - a[2] for a, b in pairs)
    print(f"A 16-user step: {1000 * wall / len(pairs):.1f} ms, of which Python", end=" ")
    print(f"{between / wall:.1%} between steps and {event_loop / wall:.1%} for HTTP;", end=" ")
    print(f"the core's sampler {sampling / wall:.1%}")

    with ThreadPoolExecutor() as pool:
        stream = pool.submit(arrivals, url, "Once upon a time", 150, temperature=1, seed=1)
        time.sleep(0.3)
        arrivals(url, text[:4000], 1)
    pause = max(b - a for a, b in pairwise(stream.result()))
    print(f"Longest pause of a stream while 4,000 tokens are read: {pause:.2f} s")

    for length in (500, 4000, 8000):
        rates, shares, core_shares = [], [], []
        for seed in range(5):  # each beside its own figure of the bandwidth, which drifts
            start = time.time()
            arrivals(url, text[:length], 64, temperature=2, seed=seed)
            steps = steps_since(start)[-48:]
            *_, weight_bytes, kv_bytes = steps[-1]
            rates.append(47 / (steps[-1][2] - steps[0][2]))
            least_s = (weight_bytes + length * kv_bytes) / 1e9 / machine_limits(limits)[0]
            shares.append(least_s * rates[-1])
            core_shares.append(least_s / median(step[2] - step[1] for step in steps))
        print(f"Decoding at {length:,} tokens: {median(rates):.1f} tok/s,", end=" ")
        print(f"{median(shares):.0%} of the bandwidth; {median(core_shares):.0%} within the core")


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        compiled = compile_limits(Path(scratch))
        print("This machine: {} GB/s, {} GFLOP/s".format(*machine_limits(compiled)))

        steps_file, start = Path(scratch, "steps"), time.time()
        command = [sys.executable, "-c", STOPWATCH, steps_file, "serve", "--port=0", *sys.argv[1:]]
        with subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        ) as server:
            try:
                assert server.stdout
                ready = re.search(r"http\S+", server.stdout.readline())
                assert ready, "the server did not start"
                seconds, resident = (
                    time.time() - start,
                    psutil.Process(server.pid).memory_info().rss,
                )
                peak = re.findall(r"VmHWM:\s+(\d+)", Path(f"/proc/{server.pid}/status").read_text())
                print(f"Ready in {seconds:.1f} s; {resident / 1e6:.0f} MB resident,", end=" ")
                print(f"{int(peak[0]) * 1024 / 1e6:.0f} MB at the peak")
                measure(ready[0], server, steps_file, compiled)
            finally:
                server.kill()


if __name__ == "__main__":
    main()
