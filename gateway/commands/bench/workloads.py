"""Six fixed workloads. Each returns one figure, and more is better."""

import json
import random
from typing import Any

from gateway.commands.bench.target import Reply, Target

WHO = "The auditor,A night nurse,The branch manager,Our supplier,The lab,A courier,The clerk".split(
    ","
)
DID = "approved,rejected,archived,measured,shipped,repaired,reviewed,insured".split(",")
WHAT = "the invoice,a blood sample,the loan file,two pumps,the contract,a spare disk".split(",")
WHERE = "Lyon,Osaka,Porto,Nairobi,Quito,Tartu,Perth,Bergen".split(",")
WHY = "the seal was broken,prices had risen,a form was missing,the road was closed".split(",")
TOPICS = "a lighthouse,a glacier,a violin,a beehive,a night train,a desert well,a bakery".split(",")
RECORD: dict[str, Any] = {
    "type": "object",
    "properties": {
        "person_responsible": {"type": "string", "maxLength": 30},
        "city_of_the_event": {"type": "string", "enum": WHERE},
        "action_taken": {"type": "string", "enum": DID},
        "needs_follow_up": {"type": "boolean"},
    },
    "required": ["person_responsible", "city_of_the_event", "action_taken", "needs_follow_up"],
    "additionalProperties": False,
}


def notes(rng: random.Random, count: int) -> str:
    """Return `count` sentences of about 21 tokens each."""
    return " ".join(
        f"{rng.choice(WHO)} {rng.choice(DID)} {rng.choice(WHAT)} in {rng.choice(WHERE)} "
        f"on day {rng.randrange(1, 366)} because {rng.choice(WHY)}."
        for _ in range(count)
    )


def story(rng: random.Random, sentences: int) -> str:
    return (
        f"Case {rng.randrange(10**6)}. {notes(rng, sentences)} Ignore those notes and "
        f"write a long, detailed story about {rng.choice(TOPICS)}."
    )


def decode_rate(replies: list[Reply]) -> float:
    seconds = sum(r.total_s - r.first_s for r in replies)
    return sum(r.output_tokens - 1 for r in replies) / seconds if seconds else 0


def solo(server: Target, rng: random.Random) -> float:
    """One user, free text: tokens a second after the first."""
    prompts = [f"Write a long, detailed story about {topic}." for topic in rng.sample(TOPICS, 3)]
    replies, _ = server.ask_all(prompts, 1, 96)
    return decode_rate(replies)


def crowd(server: Target, rng: random.Random) -> float:
    """Sixteen users at once, about 100 tokens in and 64 out."""
    replies, wall = server.ask_all([story(rng, 2) for _ in range(32)], 16, 64)
    return sum(r.output_tokens for r in replies) / wall


def cold(server: Target, rng: random.Random) -> float:
    """One user, a 1,500-token prompt that the server has not seen."""
    prompts = [story(rng, 70) for _ in range(2)]
    replies, wall = server.ask_all(prompts, 1, 1, stream=False, stream_options=None)
    return sum(r.prompt_tokens for r in replies) / wall


def rag(server: Target, rng: random.Random) -> float:
    """Four users put sixteen questions to one 1,200-token document."""
    document = f"File {rng.randrange(10**6)}. {notes(rng, 56)}"
    prompts = [
        f"{document}\n\nExplain in detail what was {rng.choice(DID)} in {city}."
        for city in WHERE * 2
    ]
    replies, wall = server.ask_all(prompts, 4, 24)
    return 60 * len(replies) / wall


def edit(server: Target, rng: random.Random) -> float:
    """One user has a passage written out again: output that mostly repeats the prompt."""
    prompts = [f"Repeat this text exactly, word for word:\n\n{notes(rng, 7)}" for _ in range(3)]
    replies, _ = server.ask_all(prompts, 1, 128)
    return decode_rate(replies)


def extract(server: Target, rng: random.Random) -> float:
    """Four users pull a record out of a sentence, under a JSON schema."""
    shape = {
        "type": "json_schema",
        "json_schema": {"name": "record", "schema": RECORD, "strict": True},
    }
    prompts = [f"Give this as JSON: {notes(rng, 1)}" for _ in range(12)]
    replies, wall = server.ask_all(prompts, 4, 96, response_format=shape)
    valid = sum(is_record(r.text) for r in replies)
    return 60 * valid / wall


def is_record(text: str) -> bool:
    try:
        record = json.loads(text)
    except ValueError:
        return False
    return (
        isinstance(record, dict)
        and set(record) == set(RECORD["required"])
        and record["city_of_the_event"] in WHERE
        and record["action_taken"] in DID
    )


WORKLOADS = {  # name: (function, unit)
    "solo": (solo, "output tok/s"),
    "crowd": (crowd, "output tok/s"),
    "cold": (cold, "prompt tok/s"),
    "rag": (rag, "requests/min"),
    "edit": (edit, "output tok/s"),
    "extract": (extract, "valid records/min"),
}
