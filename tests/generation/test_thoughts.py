"""Thoughts: where they end, how they are switched off, and their budget."""

import random

import pytest

from gateway.contract.requests import Format, Tool
from gateway.settings.schema import ModelDefaults
from tests.support.families import ANALYSIS, FAMILIES, THOUGHT
from tests.support.scripted import Scripted
from tests.support.tiny import EOS

TOOLS = [Tool("ring")]
THINKERS = [name for name, family in FAMILIES.items() if family.thought]


@pytest.mark.parametrize(("name", "opener"), [("qwen3", "<think>\n"), ("qwen3.5", "")])
def test_grammars_stops_and_logprobs_start_after_the_thought(families, name, opener):
    model, thought = families(name), opener + "END <tool_call>?\n</think>\n\n"
    request = {"stop": ["END"], "top_logprobs": 0}
    reply = model.says(thought + "Yes END no", request=request, tools=TOOLS)
    assert (reply.thought, reply.content, reply.scored) == ("END <tool_call>?", "Yes ", b"Yes ")
    assert reply.num_reasoning_tokens == len(model.tokenizer.encode(thought.rstrip(), False))
    in_format = {"format": Format(schema={"type": "object"})}
    assert model.says(thought + "{}", request=in_format).content == "{}"
    assert not model.says(thought + "Yes", request=in_format)
    assert not model.says(thought + "<tool_call>x", tools=TOOLS)
    assert model.says(opener + "Hm", finish="length", tools=TOOLS).thought == "Hm"


def test_thinking_can_be_off(families):
    in_format, script = {"format": Format(choice=["a"])}, "<think>Hm</think>a"
    assert families("qwen3").prompt(reasoning_effort="none").endswith("</think>\n\n")
    assert families("qwen3").says(script, request=in_format).content == "a"
    assert not families("qwen3").says(script, request=in_format, reasoning_effort="none")
    assert not families("granite4").says(script, request=in_format)


@pytest.mark.parametrize(
    ("effort", "word"), [("none", "low"), ("medium", "medium"), ("max", "high")]
)
def test_an_effort_is_said_in_the_familys_words(families, effort, word):
    assert f"<|message|>{word} " in families("gpt-oss").prompt(reasoning_effort=effort)


def test_several_messages_of_a_kind_are_kept_apart(families):
    preamble = "<|channel|>commentary<|message|>So.<|end|><|start|>assistant"
    script = f"{ANALYSIS}{preamble}{ANALYSIS}<|channel|>final<|message|>Ja.<|end|>"
    reply = families("gpt-oss").says(script, tools=TOOLS, request={"top_logprobs": 0})
    assert (reply.thought, reply.content) == (f"{THOUGHT}\n\n{THOUGHT}", "So.\n\nJa.")
    assert reply.scored == b"So.Ja."


def test_no_header_is_content_even_if_it_is_unknown_or_cut_off(families):
    model = families("gpt-oss")
    reply = model.says("<|channel|>analysis to=python code<|message|>print(1)")
    assert (reply.thought, reply.content) == ("print(1)", "")
    assert model.says("<|channel|>final <|constrain|>JSON<|message|>{}").content == "{}"
    assert model.says(ANALYSIS + "<|channel|>fin", finish="length").content == ""


def test_a_thought_after_one_that_the_prompt_closed_is_no_content(families):
    reply = families("qwen3").says("<think>\nHm\n</think>\n\nJa", reasoning_effort="none")
    assert (reply.thought, reply.content) == ("Hm", "Ja")


def test_a_tag_that_the_user_asked_for_is_no_marker(families):
    assert families("granite3").says("<response>1</response>").content == "<response>1</response>"


@pytest.mark.parametrize("as_text", [False, True])
@pytest.mark.parametrize("name", THINKERS)
def test_a_budget_closes_any_thought_and_gets_an_answer(families, name, as_text):
    model, family, rng = families(name, as_text=as_text), FAMILIES[name], random.Random(name)
    opening = model.tokenizer.encode(family.thought.partition(THOUGHT)[0])
    endless = opening + list(("東" * 50).encode())

    def choose(allowed, ids):
        """It would think for ever, and then say nothing."""
        wanted = [*endless[len(ids) : len(ids) + 1] * (ids == endless[: len(ids)]), EOS, ord("a")]
        return next((token for token in wanted if token in allowed), allowed[-1])

    budget = rng.randrange(1, 20)
    reply = model.rambles(choose, max_reasoning_tokens=budget)
    assert (
        reply.thought == "東" * len(reply.thought)
        and budget - 1 <= 3 * len(reply.thought) < budget + 3
    )
    assert (reply.reason, reply.content) == ("stop", "a"), reply.script


def test_a_budget_leaves_a_short_thought_alone_and_finishes_a_marker_that_has_begun(families):
    model = families("qwen3", as_text=True)
    assert model.says("<think>\nab\n</think>\n\nc", max_reasoning_tokens=5).thought == "ab"
    assert not model.says("<think>\nabcde\n</think>\n\nc", max_reasoning_tokens=5)
    assert model.says("c", max_reasoning_tokens=0).content == "c"


def test_a_budget_can_be_a_models_default(tmp_path):
    defaults, script = ModelDefaults(max_reasoning_tokens=1), "abc\n</think>\n\nd"
    model = Scripted(tmp_path, FAMILIES["qwen3.5"].template, defaults=defaults)
    assert not model.says(script)
    assert model.says(script, max_reasoning_tokens=9).content == "d"
