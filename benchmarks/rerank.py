"""Ranks the same passages with inhouse, over HTTP, and with sentence-transformers, in a process.

python benchmarks/rerank.py PEER_PYTHON [--model MODEL] [--passages 100]

PEER_PYTHON is the Python of an environment that has sentence-transformers.
"""

import argparse
import statistics
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np
from embeddings import BATCH_SIZES, Run, make_passages, serving, theirs

from adapters.checkpoint.config import Checkpoint
from adapters.checkpoint.reranker import Scoring
from adapters.system import machine
from adapters.text.tokenizers import Tokenizer
from gateway.assets.find.models import find_model
from gateway.settings import load_settings

QUERIES = (
    "How do I catch an exception?",
    "what does the with statement do",
    "Which methods make an object behave like a sequence?",
    "difference between a class attribute and an instance attribute",
    "How are strings formatted?",
)
QUERY_ROOM = 32  # tokens, with those that go around a pair

# Each query is one call, as it is one request.
CROSS_ENCODER = """
import torch, sentence_transformers
torch.set_num_threads(threads)
model = sentence_transformers.CrossEncoder(folder, device="cpu", activation_fn=torch.nn.Sigmoid())
def encode(texts):
    queries, passages = texts
    pairs = ([(query, passage) for passage in passages] for query in queries)
    return numpy.stack([model.predict(each, batch_size=batch_size) for each in pairs])
"""


@contextmanager
def ours(folder: Path, threads: int, passages: list[str]) -> Iterator[Run]:
    def run() -> tuple[float, np.ndarray]:
        scores, started = np.empty((len(QUERIES), len(passages))), time.perf_counter()
        for row, query in zip(scores, QUERIES, strict=True):
            reply = client.post("/rerank", json={"query": query, "documents": passages})
            for result in reply.raise_for_status().json()["results"]:
                row[result["index"]] = result["relevance_score"]
        return time.perf_counter() - started, scores

    with serving(folder, threads) as client:
        yield run


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peer_python")
    parser.add_argument("--model", default="cross-encoder/ms-marco-MiniLM-L6-v2")
    parser.add_argument("--passages", type=int, default=100, help="for each of five queries")
    parser.add_argument("--threads", type=int, default=machine.cpu_count())
    parser.add_argument("--repeats", type=int, default=3)
    args = parser.parse_args()

    settings = load_settings(models=[args.model])
    folder = find_model(settings, settings.models[0])
    window = Scoring.read(Checkpoint.read(folder)).window
    passages = make_passages(args.passages, Tokenizer(folder), window - QUERY_ROOM)
    with ExitStack() as stack:
        runs = {"inhouse": stack.enter_context(ours(folder, args.threads, passages))}
        for size in BATCH_SIZES:
            arguments = [folder, None, args.threads, size]
            peer = theirs(args.peer_python, CROSS_ENCODER, arguments, [QUERIES, passages])
            runs[f"sentence-transformers, batches of {size}"] = stack.enter_context(peer)
        scores = {name: run()[1] for name, run in runs.items()}  # and the warm-up
        rounds = [{name: run()[0] for name, run in runs.items()} for _ in range(args.repeats)]

    print(f"{args.model}: {len(QUERIES)} x {len(passages)} pairs, {args.threads} threads")
    print(f"{'':38}    pairs/s  inhouse ÷ it (range)  largest difference")
    for name in runs:
        rate = scores[name].size / statistics.median(each[name] for each in rounds)
        ratios = [each[name] / each["inhouse"] for each in rounds]
        ratio = f"{statistics.median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})"
        difference = np.abs(scores[name] - scores["inhouse"]).max()
        print(f"{name:38} {rate:10.1f}  {ratio:20}  {difference:.6f}")


if __name__ == "__main__":
    main()
