"""Faults injected into a real server's runner, each by a byte in the prompt."""

import sys
import threading

import pytest

from tests.support.server import COMPLETIONS, Server, wait_for

SABOTEUR = """
import sys, time, torch
import adapters.runners.loading
from gateway.cli import main

load = adapters.runners.loading.load_runner

def load_and_sabotage(*arguments):
    runner = load(*arguments)
    run = runner.run

    def faulty_run(step):
        prompts = [bytes(t for t in s.tokens if t < 128).decode() for s in step if not s.start]
        for prompt in prompts:
            if "!raise" in prompt:
                raise ValueError(prompt)
            if "!memory" in prompt:
                torch.empty(2**60, dtype=torch.uint8)
            if "!hang" in prompt:
                time.sleep(3)
            if "!die" in prompt:
                sys.exit()
        logits, row = run(step), 0
        for span in step:
            if not span.start and bytes(t for t in span.tokens if t < 128).startswith(b"!nan"):
                logits[row] = float("nan")
            row += span.num_logits
        return logits

    runner.run = faulty_run
    return runner

adapters.runners.loading.load_runner = load_and_sabotage
sys.exit(main())
"""


@pytest.fixture(scope="module")
def faulty(quick_model):
    with Server(
        quick_model, command=[sys.executable, "-c", SABOTEUR], env={"INHOUSE_HUNG_AFTER": "1"}
    ) as server:
        yield server


@pytest.mark.parametrize(
    ("fault", "words"), [("!raise", "ValueError"), ("!nan", "NaN"), ("!memory", "out of memory")]
)
def test_a_fault_ends_only_the_request_that_caused_it(faulty, fault, words):
    body = {"prompt": "x", "max_tokens": 1500, "ignore_eos": True, "stream": True, "temperature": 0}
    with faulty.http.stream(
        "POST", COMPLETIONS, json=body, headers={"x-test-unread": "1"}
    ) as bystander:
        assert words in faulty.refusal(COMPLETIONS, 500, prompt=f"{fault} Mrs Private")["message"]
        stream = faulty.http.post(COMPLETIONS, json={"prompt": fault, "stream": True})
        assert (stream.status_code, words in stream.text, "[DONE]" in stream.text) == (
            200,
            True,
            False,
        )
        assert bystander.read().endswith(b"data: [DONE]\n\n")
    assert "Private" not in faulty.log
    wait_for(lambda: faulty.http.get("/health").json()["models"][0]["kv_blocks_used"] == 0)


def test_health_sees_a_hung_engine_and_then_a_dead_one(faulty):
    def code():
        return faulty.http.get("/health").json().get("error", {}).get("code")

    slow = threading.Thread(target=faulty.complete, args=["!hang"])
    slow.start()
    wait_for(lambda: code() == "engine_hung")
    slow.join()
    assert code() is None
    assert faulty.refusal(COMPLETIONS, 503, prompt="!die")["code"] == "engine_dead"
    wait_for(lambda: code() == "engine_dead")
