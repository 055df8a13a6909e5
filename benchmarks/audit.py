"""What an audit log with its texts costs the crowd workload.

python benchmarks/audit.py [MODEL]

A shared machine's speed drifts, within seconds, by more than the log costs. So a server with a log
and one without do the same work at once, and are stopped and continued in turns of 0.2 s.
"""

import math
import os
import random
import statistics
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from unittest.mock import patch

import psutil
from serving import client_of

from gateway.commands.bench.target import Target
from gateway.commands.bench.workloads import crowd

NUM_PAIRS, NUM_ROUNDS, TURN_S = 10, 3, 0.2


def work(target: Target, seed: int) -> None:
    rng = random.Random(seed)
    for _ in range(NUM_ROUNDS):
        crowd(target, rng)


def seconds_taken(
    servers: dict[bool, tuple[Target, psutil.Process]], seed: int
) -> dict[bool, float]:
    """Each server's own time, which is the sum of its turns."""
    taken = dict.fromkeys(servers, 0.0)
    for _, process in servers.values():
        process.suspend()
    with ThreadPoolExecutor() as pool:
        jobs = {key: pool.submit(work, target, seed) for key, (target, _) in servers.items()}
        while jobs:
            for key, job in list(jobs.items()):
                started = time.perf_counter()
                servers[key][1].resume()
                try:
                    job.result(TURN_S)
                    del jobs[key]
                except TimeoutError:
                    pass
                servers[key][1].suspend()
                taken[key] += time.perf_counter() - started
    return taken


def main(model: str = "HuggingFaceTB/SmolLM2-135M-Instruct") -> None:
    arguments = model, "--quantize=int8", "--kv-memory=200MB"
    with client_of(*arguments):  # so that each later server maps the same quantised weights
        pass
    ratios = []
    for pair in range(NUM_PAIRS):
        with tempfile.TemporaryDirectory(dir=".") as folder, ExitStack() as stack:
            audited = {"INHOUSE_AUDIT_LOG": f"{folder}/audit", "INHOUSE_AUDIT_CONTENT": "true"}
            servers = {}
            for has_log in (True, False) if pair % 2 else (False, True):
                others = set(psutil.Process().children())
                with patch.dict(os.environ, audited if has_log else {}):
                    client = stack.enter_context(client_of(*arguments))
                [process] = set(psutil.Process().children()) - others
                servers[has_log] = Target(str(client.base_url).rstrip("/")), process
            taken = seconds_taken(servers, pair)
        ratios.append(taken[False] / taken[True])
        print(f"Pair {pair + 1}: {ratios[-1]:.3f}", file=sys.stderr)
    error = statistics.stdev(ratios) / math.sqrt(NUM_PAIRS)
    print(
        f"Speed with the log / without: {statistics.mean(ratios):.3f}, standard error {error:.3f}"
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
