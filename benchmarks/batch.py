"""A batch of extractions against the same from live clients, and what it costs a live user.

python benchmarks/batch.py [the arguments of `inhouse serve`]
"""

import json
import random
import statistics
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from openai import OpenAI
from serving import client_of

NUM_LINES, NUM_CLIENTS, NUM_PROBES = 500, 16, 30
KINDS = ("invoices", "insurance claims", "bank letters", "travel reports")
CITIES = ("Zurich", "Lyon", "Osaka", "Porto", "Graz", "Turin", "Leeds")
TASK = (
    "You extract fields from {}. Reply with JSON that has the reference, the city and the amount "
    "in euros. Copy each value exactly as it is written, and never guess one that is absent."
)
TEXT = {"type": "string", "maxLength": 20}
FIELDS = {"reference": TEXT, "city": TEXT, "amount": {"type": "integer"}}
SCHEMA = {
    "type": "object",
    "properties": FIELDS,
    "required": [*FIELDS],
    "additionalProperties": False,
}


def extractions(salt: str) -> list[dict[str, Any]]:
    """The same for each salt, which keeps one run from finding another's in the cache."""
    rng, bodies = random.Random(0), []
    for _ in range(NUM_LINES):
        letter = (
            f"Reference {rng.randrange(10**5)}: our office in {rng.choice(CITIES)} asks for "
            f"{rng.randrange(9000)} euros by Friday."
        )
        task = TASK.format(rng.choice(KINDS))
        bodies.append(
            {
                "messages": [
                    {"role": "system", "content": task},
                    {"role": "user", "content": letter},
                ],
                "response_format": {"type": "json_schema", "json_schema": {"schema": SCHEMA}},
                "temperature": 0,
                "max_tokens": 40,
                "cache_salt": salt,
            }
        )
    return bodies


def start(client: OpenAI, bodies: list[dict[str, Any]]) -> str:
    lines = (
        json.dumps({"custom_id": str(number), "url": "/v1/chat/completions", "body": body})
        for number, body in enumerate(bodies)
    )
    file = client.files.create(file=("in.jsonl", "\n".join(lines).encode()), purpose="batch")
    return client.batches.create(
        input_file_id=file.id, endpoint="/v1/chat/completions", completion_window="24h"
    ).id


def first_token_times(client: OpenAI, rng: random.Random) -> list[float]:
    times = []
    for _ in range(NUM_PROBES):
        time.sleep(rng.uniform(0.2, 0.8))
        question = f"{rng.randrange(10**6)}: name a river in Europe, and say why it matters."
        started = time.perf_counter()
        with client.chat.completions.create(
            model="", messages=[{"role": "user", "content": question}], stream=True
        ) as chunks:
            next(chunk for chunk in chunks if chunk.choices[0].delta.content)
            times.append(time.perf_counter() - started)
    return times


def compare(client: OpenAI) -> None:
    def ask(body: dict[str, Any]) -> Any:
        return client.post("/chat/completions", cast_to=object, body=body)

    started = time.perf_counter()
    with ThreadPoolExecutor(NUM_CLIENTS) as clients:
        live = list(clients.map(ask, extractions("live")))
    live_s, started = time.perf_counter() - started, time.perf_counter()
    batch_id = start(client, extractions("batch"))
    while not (output := client.batches.retrieve(batch_id).output_file_id):
        time.sleep(0.2)
    batch_s = time.perf_counter() - started
    batched = (
        json.loads(line)["response"]["body"] for line in client.files.content(output).iter_lines()
    )
    num_same = sum(a["choices"] == b["choices"] for a, b in zip(live, batched, strict=True))
    print(f"Live {live_s:.1f} s, batch {batch_s:.1f} s: {live_s / batch_s:.2f}x. Equal: {num_same}")


def main() -> None:
    rng = random.Random(1)
    with client_of(*sys.argv[1:]) as client:
        times = {"alone": first_token_times(client, rng)}
        compare(client)
        batch_id = start(client, [body for salt in "abcd" for body in extractions(salt)])
        times["beside a batch"] = first_token_times(client, rng)
        assert client.batches.cancel(batch_id).status == "cancelling"
    for label, each in times.items():
        print(
            f"First token {label}: median {statistics.median(each):.2f} s, most {max(each):.2f} s"
        )


if __name__ == "__main__":
    main()
