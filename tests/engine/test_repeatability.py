"""On `fused`, the same request gives the same bytes."""

import random
from concurrent.futures import ThreadPoolExecutor

import pytest

from adapters.runners.fused.libraries import runnable_libraries
from adapters.system import machine
from tests.support.server import CHAT, COMPLETIONS, EAGER, SMOL, Server, user

pytestmark = pytest.mark.skipif("avx2" not in machine.cpu_flags(), reason="needs the fused runner")

PASSAGE = "The clerk archived the loan file in Porto on day 12 because a form was missing. " * 2
RECORD = {
    "type": "object",
    "properties": {"person_responsible": {"type": "string"}, "city": {"enum": ["Porto", "Lyon"]}},
    "required": ["person_responsible", "city"],
    "additionalProperties": False,
}
LOGPROBS = {"logprobs": True, "top_logprobs": 3, "max_tokens": 40}
REQUESTS = [
    (CHAT, LOGPROBS | {"messages": [user(f"Repeat this:\n{PASSAGE}")], "temperature": 0}),
    (CHAT, LOGPROBS | {"messages": [user("Tell a story.")], "seed": 1, "top_p": 0.9, "n": 2}),
    (
        CHAT,
        LOGPROBS
        | {"messages": [user(f"Fix the grammar:\n{PASSAGE}")], "seed": 2, "temperature": 0.5}
        | {"frequency_penalty": 0.3, "prediction": {"type": "content", "content": PASSAGE}},
    ),
    (
        CHAT,
        LOGPROBS
        | {"messages": [user(f"As JSON: {PASSAGE}")], "seed": 3}
        | {
            "response_format": {
                "type": "json_schema",
                "json_schema": {"name": "r", "schema": RECORD},
            }
        },
    ),
    (COMPLETIONS, {"prompt": PASSAGE, "echo": True, "logprobs": 2, "max_tokens": 30, "seed": 4}),
    # Its choices start together and outgrow the small pool, in whatever order a crowd arrives.
    (COMPLETIONS, {"prompt": "Once", "n": 4, "max_tokens": 72, "ignore_eos": True, "seed": 5}),
]


def ask(server, request, model=SMOL):
    reply = server.post(request[0], model=model, **request[1])
    return reply["choices"], reply["system_fingerprint"]


def test_alone_or_in_a_crowd_cached_or_cold_preempted_or_not(server):
    assert server.client.models.retrieve(SMOL).runner == "fused"
    # One thread, no drafts, and a pool of 256 tokens.
    flags = ("--threads", "1", "--kv-memory", 256 * 30 * 3 * 64 * 4)
    with Server(SMOL, *flags, env={"INHOUSE_DRAFTS": "false"}) as plain:
        expected = [ask(plain, request) for request in REQUESTS]
        order = random.Random(1).sample([*range(len(REQUESTS))] * 2, 2 * len(REQUESTS))
        for each in (plain, server):
            with ThreadPoolExecutor(len(order)) as crowd:
                replies = crowd.map(ask, [each] * len(order), [REQUESTS[i] for i in order])
            assert list(replies) == [expected[index] for index in order]
        assert plain.metric("preemptions_total") > 0
        assert server.metric("accepted_drafts_total", model=SMOL) > 0
    assert [ask(server, request) for request in REQUESTS] == expected


def test_a_drafter_changes_no_bit(server):
    """The model drafts for itself, in int8."""
    expected = [ask(server, request) for request in REQUESTS]
    flags = ("--draft", SMOL, "--kv-memory", 2 * 256 * 30 * 3 * 64 * 4)
    with Server(SMOL, *flags, command=EAGER) as drafting:
        assert f"drafts by {SMOL} (int8)" in drafting.log
        for request, reply in zip(REQUESTS, expected, strict=True):
            before = drafting.metric("drafter_tokens_total")
            assert ask(drafting, request) == reply
            assert drafting.metric("drafter_tokens_total") > before
        assert (
            drafting.metric("accepted_drafts_total") > drafting.metric("drafted_tokens_total") / 2
        )
        with ThreadPoolExecutor(len(REQUESTS)) as crowd:
            assert list(crowd.map(ask, [drafting] * len(REQUESTS), REQUESTS)) == expected
        assert drafting.metric("preemptions_total") > 0


def test_a_quantised_model_gives_the_same_reply_on_each_build():
    entry = f"[[models]]\nname = '{{0}}'\npath = '{SMOL}'\ninstruction_set = '{{0}}'\n"
    builds = list(dict.fromkeys(["auto", *runnable_libraries()]))
    config = "".join(map(entry.format, builds))
    with Server("--quantize", "int8", config=config) as server:
        for request in REQUESTS[:5]:
            expected, *others = (ask(server, request, model) for model in builds)
            assert others == [expected] * len(others)


def test_the_fingerprint_follows_weights_and_precision(tmp_path):
    import torch

    from tests.support.tiny import save_model

    first = save_model(tmp_path / "first", dtype=torch.bfloat16)
    other = save_model(tmp_path / "other", dtype=torch.bfloat16, initializer_range=0.1)
    entries = {
        "plain": (first, ""),
        "same": (first, "drafts = false"),
        "other": (other, ""),
        "int8": (first, "quantize = 'int8'"),
        "int4": (first, "quantize = 'int4'"),
    }
    config = "".join(
        f"[[models]]\nname = '{n}'\npath = '{p}'\n{x}\n" for n, (p, x) in entries.items()
    )
    with Server(config=config) as server:
        prints = {name: server.chat(model=name)["system_fingerprint"] for name in entries}
    assert prints.pop("same") == prints["plain"]
    assert len(set(prints.values())) == 4
