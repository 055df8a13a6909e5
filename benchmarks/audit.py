"""What an audit log with its texts costs the crowd workload.

python benchmarks/audit.py [MODEL]

A round can differ from the next by more than the log costs, and so can one process from another.
So it takes many rounds, on fresh pairs of servers.
"""

import math
import os
import statistics
import sys
import tempfile
from contextlib import ExitStack
from unittest.mock import patch

from serving import client_of

from gateway.commands.bench.table import measure
from gateway.commands.bench.target import Target

NUM_PAIRS, NUM_ROUNDS = 12, 10


def main(model: str = "HuggingFaceTB/SmolLM2-135M-Instruct") -> None:
    arguments = model, "--quantize=int8", "--kv-memory=200MB"
    with client_of(*arguments):  # so that each later server maps the same quantised weights
        pass
    ratios = []
    for pair in range(NUM_PAIRS):
        with tempfile.TemporaryDirectory(dir=".") as folder, ExitStack() as servers:
            audited = {"INHOUSE_AUDIT_LOG": f"{folder}/audit", "INHOUSE_AUDIT_CONTENT": "true"}
            targets = {}
            for has_log in (True, False) if pair % 2 else (False, True):
                with patch.dict(os.environ, audited if has_log else {}):
                    client = servers.enter_context(client_of(*arguments))
                targets[has_log] = Target(str(client.base_url).rstrip("/"))
            seeds = range(pair * NUM_ROUNDS, (pair + 1) * NUM_ROUNDS)
            with_log, without = measure([targets[True], targets[False]], "crowd", seeds)
        ratios.append(
            statistics.geometric_mean(a / b for a, b in zip(with_log, without, strict=True))
        )
    error = statistics.stdev(ratios) / math.sqrt(NUM_PAIRS)
    print(f"With the log / without: {statistics.mean(ratios):.3f}, standard error {error:.3f}")


if __name__ == "__main__":
    main(*sys.argv[1:])
