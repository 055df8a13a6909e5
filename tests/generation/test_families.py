"""Each family's markup, through a server. The prompt's length picks what its model says."""

import json

import pytest

from adapters.text.tokenizers import Tokenizer
from tests.support.families import ANALYSIS, ARGUMENTS, CALLS, FAMILIES, THOUGHT
from tests.support.server import CHAT, Server, run, user
from tests.support.tiny import EOS, save_tape, save_tokenizer

FIRST_SCRIPT, SCRIPT_LENGTH = 720, 288
ANSWER, RECORD = "東京 <b>", '{\n  "n": "\\u00e8"\n}'
TYPES = {"city": "string", "dry": "boolean", "zip": "string"}
PARAMETERS = {"type": "object", "properties": {key: {"type": each} for key, each in TYPES.items()}}
TOOLS = [
    {"type": "function", "function": {"name": "weather", "parameters": PARAMETERS}},
    {"type": "function", "function": {"name": "ring"}},
]
SCHEMA = {"type": "json_schema", "json_schema": {"name": "r", "schema": {"required": ["n"]}}}
PREAMBLE = "<|channel|>commentary<|message|>Moment.<|end|><|start|>assistant"


def scripts(family):
    thought, (one, two), (end, end_of_calls) = family.thought, family.calls, family.ends
    is_harmony = thought == ANALYSIS
    return {
        "one": thought + one + end_of_calls,
        "two": thought + (PREAMBLE + one if is_harmony else two or "") + end_of_calls,
        "record": thought + family.answer.format(RECORD) + end,
        "answer": thought + family.answer.format(ANSWER) + end,
    }


@pytest.fixture(scope="module")
def zoo(tmp_path_factory):
    root = tmp_path_factory.mktemp("families")
    for name, family in FAMILIES.items():
        tokenizer = Tokenizer(
            save_tokenizer(root / name, family.template, (), family.control.split())
        )
        tape = [EOS] * FIRST_SCRIPT
        for script in scripts(family).values():
            ids = tokenizer.encode(script)
            assert len(ids) < SCRIPT_LENGTH
            tape += ids + [ord("x")] * (SCRIPT_LENGTH - len(ids))  # a missed end would show
        save_tape(root / name, tape)
    with Server(*(root / name for name in FAMILIES), "--kv-memory", "2MB") as running:
        running.root = root
        yield running


class Talk:
    def __init__(self, server, name):
        self.server, self.name, self.family = server, name, FAMILIES[name]

    def ask(self, script, *history, last=None, **body):
        """The last message is padded until the prompt ends where the script starts."""
        last = last or user("Hi")
        body |= {"model": self.name, "messages": [*history, last], "temperature": 0}
        start = FIRST_SCRIPT + SCRIPT_LENGTH * list(scripts(self.family)).index(script)
        padding = start - self.server.post(CHAT + "/input_tokens", **body)["input_tokens"]
        last["content"] += "." * padding
        whole = self.server.post(CHAT, **body)
        self.messages, self.usage = body["messages"], whole["usage"]
        assert self.usage["prompt_tokens"] == start
        (choice,) = whole["choices"]
        self.message = choice["message"]
        streamed = [chunk["choices"][0] for chunk in self.server.chunks(CHAT, **body)]
        assert streamed[-1]["finish_reason"] == choice["finish_reason"]
        assert parts_of([each["delta"] for each in streamed]) == parts_of([self.message])
        return *parts_of([self.message]), choice["finish_reason"]


def parts_of(deltas):
    calls = []
    for call in (call["function"] for each in deltas for call in each.get("tool_calls", ())):
        calls += [[call["name"], ""]] if "name" in call else []
        calls[-1][1] += call["arguments"]
    thought, content = (
        "".join(each.get(key) or "" for each in deltas) for key in ("reasoning_content", "content")
    )
    return thought, content, [(name, json.loads(text)) for name, text in calls]


@pytest.mark.parametrize("name", FAMILIES)
def test_a_family(zoo, name):
    talk, family = Talk(zoo, name), FAMILIES[name]
    thought = THOUGHT if family.thought else ""
    assert talk.ask("answer") == (thought, ANSWER, [], "stop")
    assert talk.ask("record", response_format=SCHEMA) == (thought, RECORD, [], "stop")
    if family.calls[1]:
        assert talk.ask("two", tools=TOOLS) == (thought, "", CALLS, "tool_calls")
    assert talk.ask("one", tools=TOOLS, tool_choice=TOOLS[0]) == (
        thought,
        "",
        CALLS[:1],
        "tool_calls",
    )
    assert talk.ask("one", tools=TOOLS) == (thought, "", CALLS[:1], "tool_calls")

    num_known = (talk.usage["total_tokens"] - 1) // 16 * 16
    result = {"role": "tool", "tool_call_id": talk.message["tool_calls"][0]["id"], "content": "ok"}
    next_turn = talk.ask("answer", *talk.messages, talk.message, last=result, tools=TOOLS)
    assert next_turn == (thought, ANSWER, [], "stop")
    assert talk.usage["prompt_tokens_details"]["cached_tokens"] >= num_known * family.keeps_tokens


def test_a_preamble_is_content_and_goes_back_as_it_came(zoo):
    talk = Talk(zoo, "gpt-oss")
    assert talk.ask("two", tools=TOOLS) == (THOUGHT, "Moment.", CALLS[:1], "tool_calls")
    assert talk.message["tool_calls"][0]["function"]["arguments"] == ARGUMENTS
    num_known = (talk.usage["total_tokens"] - 1) // 16 * 16
    talk.message["reasoning"] = talk.message.pop("reasoning_content")
    result = {"role": "tool", "tool_call_id": talk.message["tool_calls"][0]["id"], "content": "ok"}
    talk.ask("answer", *talk.messages, talk.message, last=result, tools=TOOLS)
    assert talk.usage["prompt_tokens_details"]["cached_tokens"] >= num_known


@pytest.mark.parametrize("name", ["qwen3.5", "glm4.7"])
def test_a_budget_closes_the_thought_and_an_answer_follows(zoo, name):
    body = {
        "model": name,
        "logit_bias": {ord("a"): 100},
        "temperature": 0,
        "max_reasoning_tokens": 7,
    }
    reply = zoo.post(CHAT, messages=[user("Hi")], max_tokens=12, **body)
    message = reply["choices"][0]["message"]
    assert message["reasoning_content"] == "a" * 7 and message["content"].startswith("aaa")
    assert reply["usage"]["completion_tokens_details"]["reasoning_tokens"] in (8, 9)
    thought, answer = zoo.post(
        "/v1/responses", input="Hi", max_output_tokens=12, **body | {"temperature": 0}
    )["output"]
    assert (thought["type"], answer["type"]) == ("reasoning", "message")


def test_the_doctor_names_each_dialect_and_warns_of_the_generic_one(zoo, tmp_path):
    config = tmp_path / "inhouse.toml"
    config.write_text(
        "".join(f"[[models]]\npath = '{zoo.root / n}'\n" for n in ("gemma4", "plain"))
    )
    result = run(
        "doctor", "--json", "--config", config, env={"INHOUSE_HOME": str(tmp_path / "home")}
    )
    findings = {each["subject"]: each for each in json.loads(result.stdout)["checks"]}
    known, generic = findings["dialect of gemma4"], findings["dialect of plain"]
    assert (known["status"], generic["status"]) == ("ok", "warning")
    assert known["message"].startswith("gemma4") and "tool_format" in generic["message"]
