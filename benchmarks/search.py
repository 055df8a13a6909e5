"""Indexes 10,000 chunks and then 100,000, and times searches through the openai SDK.

python benchmarks/search.py [EMBEDDER]
"""

import random
import re
import statistics
import sys
import time
from pathlib import Path

from openai import OpenAI
from openai.types import StaticFileChunkingStrategyObjectParam
from serving import client_of

SIZES, CHUNKS_A_FILE, NUM_QUERIES = (10_000, 100_000), 100, 100
# A paragraph has about 75 tokens, so each is one chunk.
WORDS_A_CHUNK = 60
CHUNKING: StaticFileChunkingStrategyObjectParam = {
    "type": "static",
    "static": {"max_chunk_size_tokens": 100, "chunk_overlap_tokens": 0},
}
# With their repeats, so that common words are common.
PAGES = sorted(Path(__file__).parents[1].glob("docs/*.md"))
WORDS = re.findall(r"\b[a-z]+\b", " ".join(page.read_text() for page in PAGES))


def grow(client: OpenAI, store_id: str, numbers: range, rng: random.Random) -> None:
    def upload(first: int) -> str:
        paragraphs = (
            f"Part XK-{number} {' '.join(rng.choices(WORDS, k=WORDS_A_CHUNK))}."
            for number in range(first, first + CHUNKS_A_FILE)
        )
        content = "\n\n".join(paragraphs).encode()
        return client.files.create(file=(f"{first}.txt", content), purpose="assistants").id

    started, file_ids = time.perf_counter(), list(map(upload, numbers[::CHUNKS_A_FILE]))
    batch = client.vector_stores.file_batches.create_and_poll(
        store_id, file_ids=file_ids, chunking_strategy=CHUNKING
    )
    assert batch.file_counts.completed == len(file_ids)
    rate = len(numbers) / (time.perf_counter() - started)
    size = client.vector_stores.retrieve(store_id).usage_bytes / 1e6
    print(f"{numbers.stop} chunks: indexed at {rate:.0f} a second, in {size:.0f} MB")


def measure(client: OpenAI, store_id: str, size: int, rng: random.Random) -> None:
    times = []
    for _ in range(1 + NUM_QUERIES):
        started = time.perf_counter()
        client.vector_stores.search(store_id, query=" ".join(rng.choices(WORDS, k=10)))
        times.append(1000 * (time.perf_counter() - started))
    first, *later = times
    print(f"  ms: first {first:.0f}, median {statistics.median(later):.0f}, most {max(later):.0f}")
    parts = [f"XK-{number}" for number in rng.sample(range(size), NUM_QUERIES)]
    best = (client.vector_stores.search(store_id, query=part).data[0] for part in parts)
    num_found = sum(
        f"{part} " in hit.content[0].text for part, hit in zip(parts, best, strict=True)
    )
    print(f"  {num_found} of {NUM_QUERIES} part numbers come first", flush=True)


def main() -> None:
    rng = random.Random(0)
    with client_of(*sys.argv[1:] or ["sentence-transformers/all-MiniLM-L6-v2"]) as client:
        store_id = client.vector_stores.create().id
        for done, size in zip((0, *SIZES), SIZES, strict=False):
            grow(client, store_id, range(done, size), rng)
            measure(client, store_id, size, rng)


if __name__ == "__main__":
    main()
