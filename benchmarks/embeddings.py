"""Embeds the same passages with inhouse, over HTTP, and with sentence-transformers, in process.

python benchmarks/embeddings.py PEER_PYTHON [--model MODEL] [--passages 1000]

PEER_PYTHON is the Python of an environment that has sentence-transformers.
"""

import argparse
import base64
import json
import os
import random
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from pydoc_data.topics import topics

import httpx
import numpy as np

from adapters.checkpoint.config import Checkpoint
from adapters.checkpoint.recipe import Recipe
from adapters.system import machine
from adapters.text.tokenizers import Tokenizer
from gateway.assets.find.models import find_model
from gateway.settings import load_settings

Run = Callable[[], tuple[float, np.ndarray]]  # seconds, and the vectors

# It embeds the passages once for each line that it reads, and times only `encode`.
PEER = """
import json, sys, time, numpy, torch
from sentence_transformers import SentenceTransformer
folder, threads, passages, output = sys.argv[1:]
torch.set_num_threads(int(threads))
model, texts = SentenceTransformer(folder, device="cpu"), json.load(open(passages))
for _ in sys.stdin:
    started = time.perf_counter()
    vectors = model.encode(texts)
    elapsed_s = time.perf_counter() - started
    numpy.save(output, vectors)
    print(elapsed_s, flush=True)
"""


def make_passages(count: int, tokenizer: Tokenizer, window: int) -> list[str]:
    """Queries, sentences and paragraphs, in equal shares, from Python's own reference manual.

    All fit the window, because sentence-transformers cuts off what does not.
    """
    words, rng = " ".join(topics.values()).split(), random.Random(0)
    passages: list[str] = []
    while len(passages) < count:
        length = rng.randint(*[(3, 12), (12, 50), (50, 180)][len(passages) % 3])
        start = rng.randrange(len(words) - length)
        text = " ".join(words[start : start + length])
        if len(tokenizer.encode(text, add_special_tokens=True)) <= window:
            passages.append(text)
    return passages


@contextmanager
def ours(folder: Path, threads: int, passages: list[str]) -> Iterator[Run]:
    flags = ["--port", "0", "--device", "cpu", "--threads", str(threads)]
    command = [sys.executable, "-m", "gateway", "serve", str(folder), *flags]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            assert server.stdout is not None
            if not (ready := re.search(r"ready at (\S+)", server.stdout.readline())):
                sys.exit("inhouse did not start.")

            def run() -> tuple[float, np.ndarray]:
                body = {"input": passages, "encoding_format": "base64"}
                started = time.perf_counter()
                data = client.post("/embeddings", json=body).raise_for_status().json()["data"]
                rows = [np.frombuffer(base64.b64decode(each["embedding"]), "<f4") for each in data]
                return time.perf_counter() - started, np.stack(rows)

            with httpx.Client(base_url=ready[1], timeout=None, trust_env=False) as client:
                yield run
        finally:
            server.terminate()


@contextmanager
def theirs(python: str, folder: Path, threads: int, passages: list[str]) -> Iterator[Run]:
    with tempfile.TemporaryDirectory() as scratch:
        texts, output = Path(scratch, "passages.json"), Path(scratch, "vectors.npy")
        texts.write_text(json.dumps(passages))
        with subprocess.Popen(
            [python, "-c", PEER, str(folder), str(threads), str(texts), str(output)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            env=os.environ | {"HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_TELEMETRY": "1"},
        ) as peer:

            def run() -> tuple[float, np.ndarray]:
                assert peer.stdout is not None
                print(file=peer.stdin, flush=True)
                if not (line := peer.stdout.readline()):
                    sys.exit(f"sentence-transformers did not run in {python}.")
                return float(line), np.load(output)

            yield run


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peer_python")
    parser.add_argument("--model", default="sentence-transformers/all-MiniLM-L6-v2")
    parser.add_argument("--passages", type=int, default=1000)
    parser.add_argument("--threads", type=int, default=machine.cpu_count())
    parser.add_argument("--repeats", type=int, default=3)
    args = parser.parse_args()

    settings = load_settings(models=[args.model])
    folder = find_model(settings, settings.models[0])
    window = Recipe.read(Checkpoint.read(folder)).window
    passages = make_passages(args.passages, Tokenizer(folder), window)
    with (
        ours(folder, args.threads, passages) as run_ours,
        theirs(args.peer_python, folder, args.threads, passages) as run_theirs,
    ):
        (_, a), (_, b) = run_ours(), run_theirs()  # the warm-up
        rounds = [(run_ours()[0], run_theirs()[0]) for _ in range(args.repeats)]

    print(f"{args.model}: {len(passages)} passages, {args.threads} threads")
    times = dict(zip(("inhouse", "sentence-transformers"), zip(*rounds, strict=True), strict=True))
    for name, seconds in times.items():
        median, spread = statistics.median(seconds), f"{min(seconds):.2f} to {max(seconds):.2f}"
        print(f"{name:22} {len(passages) / median:7.1f} passages/s  {median:.2f} s ({spread})")
    a, b = a.astype(float), b.astype(float)
    cosines = (a * b).sum(1) / np.linalg.norm(a, axis=1) / np.linalg.norm(b, axis=1)
    print(f"lowest cosine          {cosines.min():.8f}")


if __name__ == "__main__":
    main()
