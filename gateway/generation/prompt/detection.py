"""Finds out how a model writes calls, by having its template render some."""

import json
import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import takewhile
from typing import Any

from adapters.errors import TemplateError
from adapters.text.tokenizers import Tokenizer, any_of
from gateway.contract.events import CallArguments, CallStarted
from gateway.contract.requests import Tool
from gateway.generation.dialects.formats import FORMATS
from gateway.generation.dialects.reader import Reader
from gateway.generation.grammar.markup import HERMES, ID, TAG, Call, CallFormat
from gateway.generation.grammar.shape import Shape
from gateway.generation.prompt.turns import Turn, call_turn, result_turn, tool_entry

PARAMETERS = {"type": "object", "properties": {"city": {"type": "string", "description": "Where"}}}
TOOLS = [Tool(name, "probetool", PARAMETERS) for name in ("probe_one", "probe_two")]
CALLS: list[Call] = [
    ("probeid01", "probe_one", {"city": "Oslo"}),
    ("probeid02", "probe_two", {"city": "Lima"}),
]
QUESTION = {"role": "user", "content": "probequestion"}
ANSWER = {"role": "assistant", "content": "probeanswer"}


def render(tokenizer: Tokenizer, turns: list[Turn], is_prompt: bool = False) -> str:
    """Empty if the template refuses them."""
    try:
        tools = [tool_entry(tool) for tool in TOOLS]
        return tokenizer.render(turns, tools=tools, add_generation_prompt=is_prompt)
    except TemplateError:
        return ""


def exchange(calls: list[Call]) -> list[Turn]:
    results = [result_turn(call_id, name, "proberesult") for call_id, name, _ in calls]
    return [QUESTION, call_turn("", calls), *results]


def detect(tokenizer: Tokenizer, eos_ids: Collection[int]) -> tuple[str, CallFormat] | None:
    """A format's name and the format, if the template or the tokenizer shows one."""
    one, two = (render(tokenizer, [QUESTION, call_turn("", CALLS[:n])]) for n in (1, 2))
    end = any_of(text for token, text in tokenizer.added.items() if token in eos_ids)
    one, two = (end.split(_reply_in(tokenizer, text))[0].rstrip() for text in (one, two))
    for name, form in [*FORMATS.items(), *(("derived", each) for each in _derive(one, two))]:
        if one.startswith(form.write(CALLS[:1])) and _reads_back(form, one, CALLS[:1]):
            if not (two.startswith(form.write(CALLS)) and _reads_back(form, two, CALLS)):
                form = replace(form, between=None)
            return name, form
    return next((("declared", form) for form in _declared(tokenizer)), None)


def _reply_in(tokenizer: Tokenizer, text: str) -> str:
    """What the model itself would write of the last turn, less any thought and the turn's end."""
    before, _, after = render(tokenizer, [QUESTION, ANSWER]).partition(ANSWER["content"])
    for prefix in (before, render(tokenizer, [QUESTION], is_prompt=True)):
        prefix = prefix.partition(QUESTION["content"])[2].partition("<think>")[0].rstrip()
        _, found, reply = text.partition(QUESTION["content"] + prefix)
        if found:
            reply = reply.rpartition("</think>")[2].removesuffix(after).strip()
            return reply.replace('{"city":"', '{"city": "')  # the grammar has one layout
    return ""


def _derive(one: str, two: str) -> Iterator[CallFormat]:
    """The literals around the samples' names and JSON arguments."""
    marks = [re.escape(mark) for _, name, values in CALLS for mark in (name, json.dumps(values))]
    single, double = (
        re.split("|".join(marks), re.sub(r"probeid0\d", ID, text)) for text in (one, two)
    )
    if len(single) != 3:
        return
    head, after_name, tail = single
    if not head or not after_name.partition(ID)[0] or ID in head:
        return
    if ID in after_name and not (TAG.match(head) and after_name.rpartition(ID)[2]):
        return
    joint = double[2] if len(double) == 5 else ""
    before_name = _shared_start(head[::-1], joint[::-1])[::-1]
    if not before_name:
        yield CallFormat(
            before_name=head, after_name=after_name, after_arguments=tail, between=None
        )
        return
    after_arguments = _shared_start(tail, joint.removesuffix(before_name))
    yield CallFormat(
        opening=head.removesuffix(before_name),
        before_name=before_name,
        after_name=after_name,
        after_arguments=after_arguments,
        between=joint.removesuffix(before_name).removeprefix(after_arguments),
        closing=tail.removeprefix(after_arguments),
    )


def _shared_start(first: str, second: str) -> str:
    pairs = takewhile(lambda pair: pair[0] == pair[1], zip(first, second, strict=False))
    return "".join(char for char, _ in pairs)


def _declared(tokenizer: Tokenizer) -> Iterator[CallFormat]:
    """The formats whose sample the tokenizer's `response_template` parses to the right call."""
    field = ((tokenizer.response_template or {}).get("fields") or {}).get("tool_calls") or {}
    candidates = list(FORMATS.values())
    if isinstance(field.get("open"), str) and isinstance(field.get("close"), str):
        head, tail = field["open"] + '{"name": "', "}" + field["close"]
        between = "" if field.get("repeats") else None
        candidates.append(replace(HERMES, before_name=head, after_arguments=tail, between=between))
    prefix = render(tokenizer, [QUESTION], is_prompt=True)
    for form in candidates if field else ():
        with suppress(TemplateError):
            tools = [tool_entry(tool) for tool in TOOLS]
            parsed: Any = tokenizer.parse_response(form.write(CALLS[:1]), prefix, tools)
            if all(word in str(parsed.get("tool_calls")) for word in ("'probe_one'", "'Oslo'")):
                yield form


def _reads_back(form: CallFormat, text: str, calls: list[Call]) -> bool:
    parts = Reader(0, Shape(call_format=form, tools=TOOLS)).push(text, is_last=True)
    names = [part.name for part in parts if isinstance(part, CallStarted)]
    arguments = "".join(part.text for part in parts if isinstance(part, CallArguments))
    expected = "".join(json.dumps(values) for _, _, values in calls)
    return names == [name for _, name, _ in calls] and arguments == expected
