"""Times `inhouse count` beside a bare tiktoken script, each as a whole process, on one file.

inhouse pull cl100k_base && python benchmarks/count.py [--megabytes 50] [--file FILE]
"""

import argparse
import os
import statistics
import subprocess
import sys
import sysconfig
import tempfile
import time
from pathlib import Path

from adapters.text.encodings import FILES
from gateway.assets.find.encodings import Encodings, base_name
from gateway.settings import load_settings

BARE = """
import sys, tiktoken
text = open(sys.argv[2], encoding="utf-8", newline="").read()
print(len(tiktoken.get_encoding(sys.argv[1]).encode_ordinary(text)))
"""


def write_sample(path: Path, size: int) -> None:
    """Code and prose that every machine has: Python's own library, repeated to size."""
    sources = sorted(Path(sysconfig.get_path("stdlib")).glob("*.py"))
    data = b"".join(source.read_bytes() for source in sources)
    path.write_bytes((data * (size // len(data) + 1))[:size].decode(errors="ignore").encode())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--megabytes", type=float, default=50)
    parser.add_argument("--file", type=Path, help="count this UTF-8 file, not the sample")
    parser.add_argument("--encoding", default="cl100k_base")
    parser.add_argument("--repeats", type=int, default=3)
    args = parser.parse_args()

    with tempfile.TemporaryDirectory() as scratch:
        # The bare script gets checked files, so that it has no reason to download.
        for file in FILES[base_name(args.encoding)]:
            cache_name, data = Encodings(load_settings()).file(file.name)
            Path(scratch, cache_name).write_bytes(data)
        path = args.file or Path(scratch, "sample.txt")
        if args.file is None:
            write_sample(path, int(args.megabytes * 1e6))
        ours = ["-m", "gateway", "count", "--encoding", args.encoding, path]
        runs = {
            "bare tiktoken": (["-c", BARE, args.encoding, path], {"TIKTOKEN_CACHE_DIR": scratch}),
            "inhouse count": (ours, {}),
            "inhouse count, 1 thread": (ours, {"INHOUSE_THREADS": "1"}),
        }
        times: dict[str, list[float]] = {name: [] for name in runs}
        counts = set()
        for _ in range(args.repeats):  # in turns, so that a busy spell slows all alike
            for name, (command, env) in runs.items():
                start = time.perf_counter()
                output = subprocess.check_output([sys.executable, *command], env=os.environ | env)
                times[name].append(time.perf_counter() - start)
                counts.add(int(output.split()[0]))
        if len(counts) != 1:
            sys.exit(f"The counts differ: {sorted(counts)}")
        print(f"{path.stat().st_size / 1e6:.1f} MB, {counts.pop():,} tokens of {args.encoding}")

    bare_s = statistics.median(times["bare tiktoken"])
    for name, samples in times.items():
        median_s = statistics.median(samples)
        print(f"{name:24} {median_s:6.2f} s  {median_s / bare_s:.2f}x the bare script's time")


if __name__ == "__main__":
    main()
