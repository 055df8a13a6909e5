"""Embeds the same passages with inhouse, over HTTP, and with its peers, each in a process.

python benchmarks/embeddings.py PEER_PYTHON [--model MODEL] [--onnx FILE] [--passages 1000]

PEER_PYTHON is the Python of an environment that has sentence-transformers. With `--onnx`, which
names the same model in float32, it needs onnxruntime and onnx too.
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
from contextlib import ExitStack, contextmanager
from itertools import product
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

# A peer embeds the passages once for each line that it reads, and times only `encode`.
TIMER = """
for _ in sys.stdin:
    started = time.perf_counter()
    vectors = encode(texts)
    elapsed_s = time.perf_counter() - started
    numpy.save(output, vectors)
    print(elapsed_s, flush=True)
"""
OPENING = """
import json, sys, time, numpy
folder, onnx, threads, batch_size, passages, output = sys.argv[1:]
threads, batch_size, texts = int(threads), int(batch_size), json.load(open(passages))
"""
SENTENCE_TRANSFORMERS = """
import torch, sentence_transformers
torch.set_num_threads(threads)
model = sentence_transformers.SentenceTransformer(folder, device="cpu")
def encode(texts):
    return model.encode(texts, batch_size=batch_size)
"""
# At its best: with its own fusions for BERT, and batches of like length. It pools by the mean.
ONNX_RUNTIME = """
import onnxruntime, tokenizers
from onnxruntime.transformers import optimizer
graph = optimizer.optimize_model(onnx, "bert").model.SerializeToString()
options = onnxruntime.SessionOptions()
options.intra_op_num_threads = threads
session = onnxruntime.InferenceSession(graph, options)
tokenizer = tokenizers.Tokenizer.from_file(f"{folder}/tokenizer.json")
tokenizer.no_padding(), tokenizer.no_truncation()
def encode(texts):
    rows, vectors = [each.ids for each in tokenizer.encode_batch_fast(texts)], [None] * len(texts)
    order = sorted(range(len(rows)), key=lambda index: -len(rows[index]))
    for start in range(0, len(rows), batch_size):
        batch = order[start : start + batch_size]
        lengths = numpy.array([len(rows[index]) for index in batch])
        mask = numpy.arange(lengths[0]) < lengths[:, None]
        ids = numpy.zeros(mask.shape, numpy.int64)
        ids[mask] = numpy.concatenate([rows[index] for index in batch])
        known = {"input_ids": ids, "attention_mask": mask * 1, "token_type_ids": ids * 0}
        states = session.run(None, {each.name: known[each.name] for each in session.get_inputs()})
        for index, row, length in zip(batch, states[0], lengths):
            vectors[index] = row[:length].mean(0)
    return numpy.stack(vectors)
"""
BATCH_SIZES = (8, 32)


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
def serving(folder: Path, threads: int) -> Iterator[httpx.Client]:
    flags = ["--port", "0", "--device", "cpu", "--threads", str(threads)]
    command = [sys.executable, "-m", "gateway", "serve", str(folder), *flags]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            assert server.stdout is not None
            if not (ready := re.search(r"ready at (\S+)", server.stdout.readline())):
                sys.exit("inhouse did not start.")
            with httpx.Client(base_url=ready[1], timeout=None, trust_env=False) as client:
                yield client
        finally:
            server.terminate()


@contextmanager
def ours(folder: Path, threads: int, passages: list[str]) -> Iterator[Run]:
    def run() -> tuple[float, np.ndarray]:
        body = {"input": passages, "encoding_format": "base64"}
        started = time.perf_counter()
        data = client.post("/embeddings", json=body).raise_for_status().json()["data"]
        rows = [np.frombuffer(base64.b64decode(each["embedding"]), "<f4") for each in data]
        return time.perf_counter() - started, np.stack(rows)

    with serving(folder, threads) as client:
        yield run


@contextmanager
def theirs(python: str, program: str, arguments: list[object], passages: object) -> Iterator[Run]:
    with tempfile.TemporaryDirectory() as scratch:
        texts, output = Path(scratch, "passages.json"), Path(scratch, "vectors.npy")
        texts.write_text(json.dumps(passages))
        with subprocess.Popen(
            [python, "-c", OPENING + program + TIMER, *map(str, [*arguments, texts, output])],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            env=os.environ | {"HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_TELEMETRY": "1"},
        ) as peer:

            def run() -> tuple[float, np.ndarray]:
                assert peer.stdout is not None
                print(file=peer.stdin, flush=True)
                if not (line := peer.stdout.readline()):
                    sys.exit(f"A peer did not run in {python}.")
                return float(line), np.load(output)

            yield run


def lowest_cosine(a: np.ndarray, b: np.ndarray) -> float:
    a, b = a.astype(float), b.astype(float)
    return float(((a * b).sum(1) / np.linalg.norm(a, axis=1) / np.linalg.norm(b, axis=1)).min())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peer_python")
    parser.add_argument("--model", default="sentence-transformers/all-MiniLM-L6-v2")
    parser.add_argument("--onnx", metavar="FILE")
    parser.add_argument("--passages", type=int, default=1000)
    parser.add_argument("--threads", type=int, default=machine.cpu_count())
    parser.add_argument("--repeats", type=int, default=3)
    args = parser.parse_args()

    settings = load_settings(models=[args.model])
    folder = find_model(settings, settings.models[0])
    window = Recipe.read(Checkpoint.read(folder)).window
    passages = make_passages(args.passages, Tokenizer(folder), window)
    programs = {"sentence-transformers": SENTENCE_TRANSFORMERS}
    programs |= {"ONNX Runtime": ONNX_RUNTIME} if args.onnx else {}
    with ExitStack() as stack:
        runs = {"inhouse": stack.enter_context(ours(folder, args.threads, passages))}
        for (name, program), size in product(programs.items(), BATCH_SIZES):
            peer = theirs(
                args.peer_python, program, [folder, args.onnx, args.threads, size], passages
            )
            runs[f"{name}, batches of {size}"] = stack.enter_context(peer)
        vectors = {name: run()[1] for name, run in runs.items()}  # and the warm-up
        rounds = [{name: run()[0] for name, run in runs.items()} for _ in range(args.repeats)]

    print(f"{args.model}: {len(passages)} passages, {args.threads} threads")
    print(f"{'':38} passages/s  inhouse ÷ it (range)  lowest cosine")
    for name in runs:
        rate = len(passages) / statistics.median(each[name] for each in rounds)
        ratios = [each[name] / each["inhouse"] for each in rounds]
        ratio = f"{statistics.median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})"
        cosine = lowest_cosine(vectors["inhouse"], vectors[name])
        print(f"{name:38} {rate:10.1f}  {ratio:20}  {cosine:.8f}")


if __name__ == "__main__":
    main()
