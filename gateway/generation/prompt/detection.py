"""Finds out how a model writes calls, by having its template render some."""

import json
import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import takewhile
from typing import Any

from adapters.errors import TemplateError
from adapters.text.marks import any_of
from adapters.text.tokenizers import Tokenizer
from gateway.contract.events import CallArguments, CallStarted
from gateway.contract.requests import Tool
from gateway.generation.dialects.formats import FORMATS
from gateway.generation.dialects.reader import ReplyReader
from gateway.generation.grammar.markup import HERMES, ID, TAG, CallFormat, PlainCall
from gateway.generation.grammar.shape import ReplyShape
from gateway.generation.prompt.turns import Turn, call_turn, result_turn

PARAMETERS = {"type": "object", "properties": {"city": {"type": "string", "description": "Where"}}}
TOOLS = [Tool(name, "probetool", PARAMETERS) for name in ("probe_one", "probe_two")]
CALLS: list[PlainCall] = [
    ("probeid01", "probe_one", {"city": "Oslo"}),
    ("probeid02", "probe_two", {"city": "Lima"}),
]
QUESTION = {"role": "user", "content": "probequestion"}
ANSWER = {"role": "assistant", "content": "probeanswer"}


def render(tokenizer: Tokenizer, turns: list[Turn], is_prompt: bool = False) -> str:
    """Empty if the template refuses them."""
    try:
        tools = [tool.entry() for tool in TOOLS]
        return tokenizer.render(turns, tools=tools, add_generation_prompt=is_prompt)
    except TemplateError:
        return ""


def exchange(calls: list[PlainCall]) -> list[Turn]:
    results = [result_turn(call_id, name, "proberesult") for call_id, name, _ in calls]
    return [QUESTION, call_turn("", calls), *results]


def detect(tokenizer: Tokenizer, eos_ids: Collection[int]) -> tuple[str, CallFormat] | None:
    """A format's name and the format, if the template or the tokenizer shows one."""
    end_of_turn = any_of(text for token, text in tokenizer.added.items() if token in eos_ids)

    def reply_with(calls: list[PlainCall]) -> str:
        reply = _reply_in(tokenizer, render(tokenizer, [QUESTION, call_turn("", calls)]))
        return end_of_turn.split(reply)[0].rstrip()

    one, two = reply_with(CALLS[:1]), reply_with(CALLS)
    candidates = list(FORMATS.items())
    if derived := _derive(one, two):
        candidates.append(("derived", derived))
    for name, form in candidates:
        if _explains(form, one, CALLS[:1]):
            return name, form if _explains(form, two, CALLS) else replace(form, between=None)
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


def _derive(one: str, two: str) -> CallFormat | None:
    """A format that no record has, from a reply with one call and a reply with two.

        one:  <all><do probe_one>{"city": "Oslo"}</do></all>
              head              after_name      tail
        two:  <all><do probe_one>{"city": "Oslo"}</do>;<do probe_two>{"city": "Lima"}</do></all>
                                                 joint

    The joint ends as the head does (`<do `), and starts as the tail does (`</do>`). Those parts
    belong to each call. What is left of the three is the opening, the separator and the closing.
    """
    single, double = _literals(one), _literals(two)
    if len(single) != 3:
        return None
    head, after_name, tail = single
    if not _is_readable(head, after_name):
        return None

    joint = double[2] if len(double) == 5 else ""
    before_name = _shared_end(head, joint)
    if not before_name:  # the template takes one call at most
        return CallFormat(
            before_name=head, after_name=after_name, after_arguments=tail, between=None
        )
    joint = joint.removesuffix(before_name)
    after_arguments = _shared_start(tail, joint)
    return CallFormat(
        opening=head.removesuffix(before_name),
        before_name=before_name,
        after_name=after_name,
        after_arguments=after_arguments,
        between=joint.removeprefix(after_arguments),
        closing=tail.removeprefix(after_arguments),
    )


def _literals(reply: str) -> list[str]:
    """What stands around the sample calls' names and JSON arguments, with `ID` for each id."""
    samples = [text for _, name, values in CALLS for text in (name, json.dumps(values))]
    return any_of(samples).split(re.sub(r"probeid0\d", ID, reply))


def _is_readable(head: str, after_name: str) -> bool:
    """The reader finds the start of a name, its end, and the end of an id, each by a literal."""
    before_id, has_id, after_id = after_name.partition(ID)
    if not head or ID in head or not before_id:
        return False
    return not has_id or bool(TAG.match(head) and after_id.rpartition(ID)[2])


def _shared_end(first: str, second: str) -> str:
    return _shared_start(first[::-1], second[::-1])[::-1]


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
            tools = [tool.entry() for tool in TOOLS]
            parsed: Any = tokenizer.parse_response(form.write(CALLS[:1]), prefix, tools)
            if all(word in str(parsed.get("tool_calls")) for word in ("'probe_one'", "'Oslo'")):
                yield form


def _explains(form: CallFormat, text: str, calls: list[PlainCall]) -> bool:
    """Whether the format writes these calls as this text, and reads them back from it."""
    if not text.startswith(form.write(calls)):
        return False
    parts = ReplyReader(0, ReplyShape(call_format=form, tools=TOOLS)).push(text, is_last=True)
    names = [part.name for part in parts if isinstance(part, CallStarted)]
    arguments = "".join(part.text for part in parts if isinstance(part, CallArguments))
    expected = "".join(json.dumps(values) for _, _, values in calls)
    return names == [name for _, name, _ in calls] and arguments == expected
