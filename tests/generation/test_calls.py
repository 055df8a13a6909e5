"""Calls in each dialect: detection, the grammar and the reader, with a script for a model."""

import json
import logging
from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gateway.contract.requests import Format, NamedTool, Tool
from gateway.generation.dialects.families import DIALECTS
from gateway.generation.dialects.reader import Content, ReplyReader
from gateway.generation.dialects.shape import ReplyShape
from gateway.generation.dialects.writer import PlainCall, write_calls
from gateway.settings.errors import SettingsError
from tests.support.families import FAMILIES, THOUGHT
from tests.support.scripted import Scripted, fold
from tests.support.tiny import CHATML

PROPERTIES = {
    "city": {"type": "string"},
    "days": {"type": "integer", "minimum": 1},
    "unit": {"$ref": "#/$defs/Unit", "description": "Of temperature"},
    "note": {"anyOf": [{"type": "string"}, {"type": "null"}]},
    "tags": {"type": "array", "items": {"$ref": "#/$defs/Unit"}},
}
UNIT = {"Unit": {"type": "string", "enum": ["C", "F"]}}
WEATHER = Tool(
    "weather", "Says it", {"properties": PROPERTIES, "required": ["city"], "$defs": UNIT}
)
TOOLS = [WEATHER, Tool("weather_now")]
OSLO = {"tags": ["F", "C"], "city": 'O"s}lo\n', "days": 2, "unit": "C", "note": None}
CALLS = [("abcdefgh1", "weather", OSLO), ("abcdefgh2", "weather_now", {})]


def parsed(reply):
    return [(name, json.loads(text)) for name, text in reply.calls]


class Speaker:
    """A family's model, which thinks first if it can."""

    def __init__(self, model, family):
        self.write, self.family, self._model = model.write, family, model
        self.calls = CALLS if family.calls[1] else CALLS[:1]

    def says(self, text, **options):
        return self._model.says(self.family.thought + text, **{"tools": TOOLS} | options)

    def answers(self, text, **options):
        return self.says(self.family.answer.format(text), **options)


@pytest.fixture(params=FAMILIES)
def model(request, families):
    """Its markers are text here. `test_families.py` has them as control tokens."""
    found, family = families(request.param, as_text=True), FAMILIES[request.param]
    assert found.dialect.name == family.dialect
    return Speaker(found, family)


@pytest.mark.parametrize("choice", ["auto", "required"])
def test_calls_are_allowed_and_read_back(model, choice):
    lead = "Let me see." if choice == "auto" and model.family.dialect != "harmony" else ""
    reply = model.says(lead + model.write(model.calls) + "\n", tool_choice=choice)
    assert (reply.content, parsed(reply)) == (lead, [call[1:] for call in model.calls])
    assert (reply.reason, reply.thought) == ("tool_calls", THOUGHT if model.family.thought else "")


def test_the_grammar_enforces_each_tool_choice(model):
    one, other = model.write(CALLS[:1]), model.write(CALLS[1:])
    assert model.answers("Hello {}").content == "Hello {}"
    assert model.answers("Hello", tool_choice="none").reason == "stop"
    assert not model.answers("Hello", tool_choice="required")
    assert not model.says(one, tool_choice="none")
    assert model.says(one, tool_choice=NamedTool("weather"))
    assert not model.says(other, tool_choice=NamedTool("weather"))
    assert model.says(other, parallel_tool_calls=False)
    assert not model.says(model.write(CALLS), parallel_tool_calls=False)


def test_arguments_must_fit_the_schema(model):
    for values in [{}, {"city": "a", "days": 0}, {"city": "a", "unit": "K"}]:
        assert not model.says(model.write([("abcdefgh1", "weather", values)]))


def test_with_tools_and_a_format_either_will_do_and_a_forced_tool_wins(model):
    options = {"request": {"format": Format(schema={"type": "object"})}}
    for answer in ('{"a": 1}', '{"name": "weather", "b": "<tool_call><all><|end|></response>"}'):
        assert model.answers(answer, **options).content == answer
        assert not model.answers(answer, tool_choice="required", **options)
    assert parsed(model.says(model.write(CALLS[:1]), **options)) == [CALLS[0][1:]]
    assert not model.answers("Hello", **options)


def test_a_call_that_is_cut_off_ends_with_length(model):
    reply = model.says(model.write(CALLS[:1]).partition("lo")[0], finish="length")
    assert (reply.reason, reply.content) == ("length", "")
    assert reply.calls == [("weather", '{"tags": ["F", "C"], "city": "O\\"s}')]


def test_markup_spelled_in_pieces_is_markup(families):
    model = families("granite4")
    invented = model.write([("", "invented", {})])
    assert not model.says(invented, tools=TOOLS)
    assert not model.says(invented.encode(), tools=TOOLS)
    assert model.says(b"<tool_call", tools=TOOLS, tool_choice="none")
    for markup in (b"<tool_call>", b"a </tool_call>"):
        assert not model.says(markup, tools=TOOLS, tool_choice="none")


def test_stops_and_logprobs_leave_calls_alone(families):
    model, request = families("granite4"), {"stop": ["city", ".x"], "top_logprobs": 0}
    reply = model.says("So.\n" + model.write(CALLS), tools=TOOLS, request=request)
    assert (reply.content, reply.scored, len(reply.calls)) == ("So.", b"So.", 2)


@pytest.mark.parametrize(
    ("schema", "text", "value"),
    [
        ({"type": "string"}, "true", "true"),
        ({"type": "boolean"}, "False", False),
        ({"type": ["string", "null"]}, "None", None),
        ({"type": ["string", "null"]}, "None at all", "None at all"),
        ({"type": ["string", "null"], "minLength": 5}, "null", None),
        ({"type": ["string", "integer"], "minimum": 5}, "7", 7),
        ({"type": ["string", "integer"], "minimum": 5}, "3", "3"),
        ({"type": "string", "pattern": "^é+$"}, "éé", "éé"),
        ({"type": "array"}, "['a\\'', None, {'b': True}]", ["a'", None, {"b": True}]),
        ({"type": "array"}, '["</parameter>"]', ["</parameter>"]),
        ({}, "[urgent] 1", "[urgent] 1"),
        ({}, "[1", "[1"),
        ({}, "[10 000]", "[10 000]"),
        ({"enum": ["None", "Low", None]}, "None", "None"),
        ({}, "007", "007"),
        ({}, '{"a": [1.5]}', {"a": [1.5]}),
    ],
)
def test_a_bare_value_takes_its_type_from_the_schema(families, schema, text, value):
    model, tools = families("qwen3-coder"), [Tool("f", None, {"properties": {"v": schema}})]
    reply = model.says(model.write([("", "f", {"v": text})]), tools=tools)
    assert parsed(reply) == [("f", {"v": value})]


def test_in_a_union_a_bare_value_has_the_type_that_its_option_gives_it(families):
    options = [
        {"properties": {"v": {"type": kind}, "is": {"const": kind}}, "required": ["v", "is"]}
        for kind in ("string", "integer")
    ]
    model, tools = families("glm4.7"), [Tool("f", None, {"oneOf": options}, strict=True)]
    for arguments in ({"v": "8001", "is": "string"}, {"v": 8001, "is": "integer"}):
        reply = model.says("</think>" + model.write([("", "f", arguments)]), tools=tools)
        assert parsed(reply) == [("f", arguments)]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("llama3", '{"name":"weather_now","parameters":{}}'),
        ("llama3", '<|python_tag|>{"type": "function", "name": "weather_now", "parameters": {}}'),
        ("qwen3-coder", "<function=weather_now>\n</function>\n</tool_call>"),
    ],
)
def test_other_ways_in_which_models_start_a_call(families, name, text):
    assert parsed(families(name).says(text, tools=TOOLS)) == [("weather_now", {})]


def test_a_family_that_writes_json_words_means_none_as_text(families):
    model, arguments = families("glm4.6"), {"city": "a", "note": "None"}
    reply = model.says(model.write([("", "weather", arguments)]), tools=TOOLS)
    assert parsed(reply) == [("weather", arguments)]


def test_the_dialect_can_be_set_and_the_fallback_is_logged(families, tmp_path, caplog):
    assert "<function=tool_name>" in families("plain", tool_format="qwen-xml").prompt(tools=TOOLS)
    assert "<|start|>tools" not in families("qwen3", tool_format="generic").prompt(tools=TOOLS)
    with pytest.raises(SettingsError, match="hermes, qwen-xml"):
        families("qwen3", tool_format="other")
    with caplog.at_level(logging.INFO, "gateway"):
        Scripted(tmp_path, CHATML)
    assert "using 'generic'" in caplog.text


def test_a_tokenizer_can_declare_its_calls(tmp_path):
    fields = {
        "tool_calls": {"open": "<run>", "close": "</run>", "repeats": True, "content": "json"},
        "content": {"close": "</s>", "content": "text"},
    }
    declared = {"start_anchor": "<|start|>assistant\n", "fields": fields}
    model = Scripted(tmp_path, CHATML, config={"response_template": declared})
    reply = model.says('<run>{"name": "weather_now", "arguments": {}}</run>' * 2, tools=TOOLS)
    assert (model.dialect.name, parsed(reply)) == ("declared", [("weather_now", {})] * 2)


PIECES = [*"a é\n\"'\\{}[]<>", "<tool", "</think", "</param", "<|", "null"]
TEXTS = (
    st.lists(st.sampled_from(PIECES))
    .map("".join)
    .filter(lambda text: "</think>" not in text and text.strip() != "null")
)


@settings(max_examples=400)
@given(
    dialect=st.sampled_from(list(DIALECTS.values())),
    thought=TEXTS,
    content=TEXTS,
    values=st.lists(st.fixed_dictionaries({"city": TEXTS, "note": st.none() | TEXTS}), max_size=3),
    cuts=st.sets(st.integers(0, 400)),
    length=st.integers(0, 400),
)
def test_any_split_reads_the_same(dialect, thought, content, values, cuts, length):
    shape = ReplyShape(thought="optional", dialect=dialect, tools=TOOLS)
    calls = [PlainCall("abcdefgh1", "weather", each) for each in values]
    calls = calls[:1] if dialect.calls.between is None else calls
    text = f"{dialect.thought.opening}.{thought}.{dialect.thought.closing}{dialect.next_message}"
    if said := dialect.preamble:
        text += f"{said.opening}.{content}.{said.closing}{dialect.next_message}"
    else:
        text += f".{content}."
    text += write_calls(dialect.calls, calls) if calls else ""

    def read(text, cuts):
        edges, reader = [0, *sorted(cuts), len(text)], ReplyReader(0, shape)
        parts = [part for a, b in pairwise(edges) for part in reader.push(text[a:b])]
        return fold(parts + reader.push("", is_last=True), Content)

    whole = read(text, ())
    assert (whole.thought, whole.content) == (f".{thought}.", f".{content}.")
    assert parsed(whole) == [call[1:] for call in calls]
    assert read(text, cuts) == read(text, range(len(text))) == whole
    assert read(text[:length], cuts) == read(text[:length], ())
