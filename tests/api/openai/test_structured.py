"""Replies in a schema, a pattern or a choice. The tiny model is random: only the grammar helps."""

import json
import re
from concurrent.futures import ThreadPoolExecutor
from enum import Enum
from typing import Literal

import jsonschema
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import BaseModel, Field

from tests.support.server import (
    CHAT,
    COMPLETIONS,
    GPT2,
    GRANITE,
    SMOL,
    T5,
    streamed_text,
    text_of,
    user,
)
from tests.support.tiny import EOS

# Makes the random model close what it opens.
BRIEF = {str(token): 5 for token in [*b'"]},', EOS]}


def in_schema(schema):
    return {"type": "json_schema", "json_schema": {"name": "reply", "schema": schema}}


def finished(server, schema, **body):
    """The values of the choices that ended by themselves."""
    body = {"temperature": 1.5, "max_tokens": 120, "seed": 1, "n": 4, "logit_bias": BRIEF} | body
    reply = server.chat(model="tiny", response_format=in_schema(schema), **body)
    ended = [each["index"] for each in reply["choices"] if each["finish_reason"] == "stop"]
    return [json.loads(text_of(reply, index)) for index in ended]


def objects(values):
    return st.dictionaries(st.sampled_from(["a", "ab", 'é"', "$ref"]), values, max_size=3).flatmap(
        lambda properties: st.integers(0, len(properties)).map(
            lambda n: {"type": "object", "properties": properties, "required": [*properties][:n]}
        )
    )


SCHEMAS = st.recursive(
    st.sampled_from(
        [
            {"type": "boolean"},
            {"type": "string", "minLength": 1, "maxLength": 4},
            {"type": "string", "pattern": "^[a-c]{2}\\d$"},
            {"type": "integer", "minimum": -3, "exclusiveMaximum": 40},
            {"type": "number", "minimum": 0, "maximum": 1},
            {"enum": ["x", 1, None, [1, {"k": 2}]]},
        ]
    ),
    lambda inner: (
        objects(inner)
        | inner.map(lambda s: {"type": "array", "items": s, "minItems": 1, "maxItems": 3})
        | inner.map(lambda s: {"anyOf": [s, {"type": "null"}]})
    ),
    max_leaves=5,
)


def test_replies_to_random_schemas_validate(server):
    values = []

    @settings(max_examples=30)
    @given(schema=SCHEMAS)
    def check(schema):
        for value in finished(server, schema, max_tokens=48):
            jsonschema.validate(value, schema)
            values.append(value)

    check()
    assert len(values) > 60


class Colour(Enum):
    RED = "red"
    BLUE = "blue"


class Node(BaseModel):
    colour: Colour = Field(description="A $ref with a sibling")
    code: str = Field(pattern=r"^[A-Z]{2}$")
    size: int = Field(ge=1, le=9)
    next: "Node | None"


def test_a_recursive_pydantic_schema(server):
    values = finished(server, Node.model_json_schema(), logit_bias={str(ord("n")): 2})
    assert [Node.model_validate(value) for value in values]


def test_json_object_is_an_object_without_runaway_whitespace(server):
    blanks = {str(token): 100 for token in b" \n\t\r"} | {str(ord("}")): 50}
    body = {"response_format": {"type": "json_object"}, "logit_bias": blanks, "max_tokens": 160}
    reply = server.chat(model="tiny", **body)
    assert (json.loads(text_of(reply)), reply["choices"][0]["finish_reason"]) == ({}, "stop")


@pytest.mark.parametrize("model", ["tiny", GPT2, T5, SMOL])
def test_regex_and_choice_on_every_runner(server, model):
    pattern = r"is \d{2}/[a-c] ok"
    assert re.fullmatch(pattern, text_of(server.complete(model=model, regex=pattern)))
    choices = ["yes", "yes sir", " no"]
    assert text_of(server.complete(model=model, choice=choices)) in choices


def test_a_long_dictated_text_comes_out_whole(server):
    text = "Zoë zählt 今天 😀. " * 100
    assert text_of(server.chat(model="tiny", choice=[text], max_tokens=3000)) == text


@pytest.mark.parametrize("regex", ["c{20000}", "[ab]c{20000}"])
def test_dictated_text_is_limited_only_for_many_choices(server, regex):
    body = {"model": "tiny", "regex": regex, "max_tokens": 4}
    assert text_of(server.chat(**body)).endswith("ccc")
    assert "fewer choices" in server.refusal(CHAT, messages=[user("x")], n=128, **body)["message"]


def test_each_of_a_crowd_keeps_its_own_grammar(server):
    def ask(index):
        body = {"model": "tiny", "messages": [user("Hi")], "regex": f"{index}[a-z]{{9}}{index}"}
        return streamed_text(server.chunks(CHAT, **body))

    with ThreadPoolExecutor(8) as pool:
        for index, text in enumerate(pool.map(ask, range(8))):
            assert re.fullmatch(f"{index}[a-z]{{9}}{index}", text)


def test_a_schema_cannot_loosen_its_own_enforcement(server):
    options = {"x-guidance": {"lenient": True, "whitespace_pattern": ".*", "key_separator": "="}}
    assert finished(server, {"const": {"a": 1}} | options) == [{"a": 1}] * 4
    unique = in_schema({"type": "array", "uniqueItems": True} | options)
    error = server.refusal(CHAT, model="tiny", messages=[user("Hi")], response_format=unique)
    assert "uniqueItems" in error["message"]


def nested(depth):
    return {"type": "array", "items": nested(depth - 1)} if depth else {}


def chain(length):
    links = {f"d{i}": {"$ref": f"#/$defs/d{i + 1}"} for i in range(length)}
    return {"$ref": "#/$defs/d0", "$defs": links}


@pytest.mark.parametrize(
    ("field", "value", "words"),
    [
        ("response_format", in_schema({"type": "wrong"}), "wrong"),
        ("response_format", in_schema({"not": {"type": "string"}}), "not"),
        ("response_format", in_schema({"$ref": "other.json"}), "$defs"),
        ("response_format", in_schema({"$ref": "#/$defs/absent"}), "absent"),
        ("response_format", in_schema({"$ref": "#"}), "cannot be enforced"),
        ("response_format", in_schema({"type": "integer", "minimum": 2, "maximum": 1}), "minimum"),
        ("response_format", in_schema({"properties": 3, "required": 4}), "cannot be enforced"),
        ("response_format", in_schema(chain(4000)), "cannot be enforced"),
        ("response_format", in_schema({"description": "x" * 300_000}), "limits.max_schema"),
        ("response_format", {"type": "json_schema"}, "required"),
        ("response_format", {"type": "yaml"}, "yaml"),
        ("response_format", in_schema({"properties": dict.fromkeys(range(501), True)}), "500"),
        ("regex", "a?" * 1001, "2000"),
        ("regex", "(a", "cannot be enforced"),
        ("regex", "a\\", "cannot be enforced"),
        ("choice", [], "length"),
    ],
)
def test_what_cannot_be_enforced_is_refused(server, field, value, words):
    error = server.refusal(CHAT, model="tiny", messages=[user("Hi")], stream=True, **{field: value})
    assert error["param"].startswith(field)
    assert words in error["message"]


def test_a_deeply_nested_schema_is_refused(server):
    error = server.refusal(CHAT, messages=[user("Hi")], response_format=in_schema(nested(200)))
    assert "limits.max_json_depth" in error["message"]


def test_fields_that_conflict_with_a_format(server):
    body = {"model": "tiny", "regex": "a"}
    assert server.refusal(COMPLETIONS, choice=["a"], **body)["param"] == "choice"
    assert server.refusal(COMPLETIONS, ignore_eos=True, **body)["param"] == "ignore_eos"
    messages = [user("Hi"), {"role": "assistant", "content": "a"}]
    error = server.refusal(CHAT, messages=messages, continue_final_message=True, **body)
    assert error["param"] == "continue_final_message"


def test_a_prediction_does_not_change_the_reply(server):
    plain = text_of(server.chat(model="tiny"))
    for content in (plain, [{"type": "text", "text": "something else"}]):
        prediction = {"type": "content", "content": content}
        assert text_of(server.chat(model="tiny", prediction=prediction)) == plain


def test_the_sdk_parses_and_arrays_are_not_driven_empty(granite):
    class Basket(BaseModel):
        kind: Literal["fruit", "tool"]
        names: list[str]

    reply = granite.client.chat.completions.parse(
        model=GRANITE, messages=[user("Name three fruits.")], response_format=Basket, temperature=0
    )
    assert len(reply.choices[0].message.parsed.names) == 3


def test_descriptions_are_counted_on_every_route(server):
    schema = {"type": "object", "description": "Größe in cm"}
    body = {"model": "tiny", "messages": [user("Hi")], "max_tokens": 1}
    plain = server.post(CHAT + "/input_tokens", **body)["input_tokens"]
    body["response_format"] = in_schema(schema)
    counted = server.post(CHAT + "/input_tokens", **body)["input_tokens"]
    assert server.post(CHAT, **body)["usage"]["prompt_tokens"] == counted > plain + 12
    text = {"format": {"type": "json_schema", "name": "r", "schema": schema}}
    body = {"model": "tiny", "input": "Hi", "text": text, "max_output_tokens": 1}
    assert server.post("/v1/responses/input_tokens", **body)["input_tokens"] == counted
    assert server.post("/v1/responses", **body)["usage"]["input_tokens"] == counted


def test_the_metrics_say_how_often_a_mask_overruled_the_model(server):
    def totals():
        return [
            server.metric(f"{kind}_tokens_total", model="tiny") for kind in ("masked", "overruled")
        ]

    before = totals()
    server.chat(model="tiny", choice=["aba"], logit_bias={str(ord("a")): 100})
    server.chat(model="tiny")
    assert [now - then for now, then in zip(totals(), before, strict=True)] == [4, 2]


def test_granite_keeps_its_accents_and_the_keys_that_it_writes_late(granite):
    keys = {
        "amount": {"type": "number"},
        "currency": {"type": "string"},
        "name": {"type": "string"},
    }
    wanted = in_schema({"type": "object", "properties": keys, "required": ["name"]})
    question = "François Lefèvre paid 80 CHF. Give JSON with name, amount, currency."
    reply = json.loads(text_of(granite.chat(question, response_format=wanted, max_tokens=60)))
    assert reply == {"name": "François Lefèvre", "amount": 80, "currency": "CHF"}
