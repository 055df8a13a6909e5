"""Finds a model's dialect from its template."""

import json
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from adapters.errors import TemplateError
from adapters.text.marks import any_of
from adapters.text.tokenizers import Tokenizer
from gateway.contract.events import CallArguments, CallStarted
from gateway.generation.dialects.dialect import CallSyntax, Dialect
from gateway.generation.dialects.families import DIALECTS, FAMILIES, GENERIC, HERMES_CALLS, THOUGHTS
from gateway.generation.dialects.reader import ReplyReader
from gateway.generation.dialects.shape import ReplyShape
from gateway.generation.dialects.writer import PlainCall, write_calls
from gateway.generation.prompt import derivation
from gateway.generation.prompt.derivation import TYPED_CALL
from gateway.generation.prompt.probe import ANSWER, CALLS, ENTRIES, QUESTION, TOOLS, Probe
from gateway.generation.prompt.turns import call_turn
from gateway.settings import ModelSettings
from gateway.settings.errors import SettingsError


def find_dialect(
    model: ModelSettings, tokenizer: Tokenizer, probe: Probe, eos_ids: Collection[int]
) -> Dialect:
    detector = _Detector(tokenizer, probe, eos_ids)
    if model.tool_format is None:
        return detector.with_own_thought(next(detector.candidates(), GENERIC))
    if model.tool_format not in DIALECTS:
        raise SettingsError(
            f"{model.name}: there is no tool_format '{model.tool_format}'. Use one of "
            f"{', '.join(DIALECTS)}, or leave it unset to have it detected."
        )
    return detector.with_own_thought(DIALECTS[model.tool_format])


class _Detector:
    def __init__(self, tokenizer: Tokenizer, probe: Probe, eos_ids: Collection[int]) -> None:
        self._tokenizer, self._probe = tokenizer, probe
        self._end_tokens = [text for token, text in tokenizer.added.items() if token in eos_ids]

    def candidates(self) -> Iterator[Dialect]:
        """The surest first."""
        one, two, typed = map(self._reply_with, (CALLS[:1], CALLS, [TYPED_CALL]))
        derived = derivation.derive_calls(one, two, typed)
        for dialect in [*FAMILIES, *(Dialect(name="derived", calls=each) for each in derived)]:
            if _writes(dialect.calls, one) and _reads(dialect, typed, [TYPED_CALL]):
                is_parallel = _reads(dialect, two, CALLS)
                yield (
                    dialect
                    if is_parallel
                    else replace(dialect, calls=replace(dialect.calls, between=None))
                )
        evidence = " ".join([self._tokenizer.template_source, *self._tokenizer.added.values()])
        yield from (each for each in FAMILIES if any(sign in evidence for sign in each.signs))
        yield from (Dialect(name="declared", calls=syntax) for syntax in self._declared())

    def with_own_thought(self, dialect: Dialect) -> Dialect:
        """Models that write calls alike may differ in how they think."""
        if dialect.next_message:
            return dialect
        if derived := derivation.derive_thought(self._probe, dialect.calls, self._end_tokens):
            return replace(dialect, thought=derived[0], answer=derived[1] or dialect.answer)
        source = self._tokenizer.template_source
        named = (each for each in (dialect.thought, *THOUGHTS) if each.closing.strip() in source)
        return replace(dialect, thought=next(named, dialect.thought))

    def _reply_with(self, calls: Sequence[PlainCall]) -> str:
        """What the model itself writes of a turn with these calls, less the turn's end."""
        answer = self._probe.render([QUESTION, ANSWER], tools=ENTRIES)
        text = self._probe.render([QUESTION, call_turn("", calls)], tools=ENTRIES)
        before, _, after = answer.partition(QUESTION["content"])[2].partition(ANSWER["content"])
        reply = derivation.past_shared_start(text.partition(QUESTION["content"])[2], before)
        reply = reply.rpartition("</think>")[2].removesuffix(after).lstrip("\n")
        return any_of(self._end_tokens).split(reply)[0].rstrip()

    def _declared(self) -> Iterator[CallSyntax]:
        """Those whose sample the tokenizer's `response_template` parses to the right call."""
        tokenizer = self._tokenizer
        field = ((tokenizer.response_template or {}).get("fields") or {}).get("tool_calls") or {}
        if not field:
            return
        candidates = [dialect.calls for dialect in FAMILIES]
        if isinstance(field.get("open"), str) and isinstance(field.get("close"), str):
            head, tail = field["open"] + '{"name": "', "}" + field["close"]
            between = "" if field.get("repeats") else None
            candidates.append(
                replace(HERMES_CALLS, before_name=head, after_arguments=tail, between=between)
            )
        prefix = self._probe.render([QUESTION], is_prompt=True, tools=ENTRIES)
        for syntax in candidates:
            with suppress(TemplateError):
                sample = write_calls(syntax, CALLS[:1])
                parsed: Any = tokenizer.parse_response(sample, prefix, ENTRIES)
                if all(word in str(parsed.get("tool_calls")) for word in ("'probe_one'", "'Oslo'")):
                    yield syntax


def _writes(syntax: CallSyntax, sample: str) -> bool:
    """Whether the first probe call comes out as the template has it, in either of its spellings."""
    sample = sample.replace("'Oslo'", '"Oslo"').replace('{"city":"', '{"city": "')
    return sample.lstrip().startswith(write_calls(syntax, CALLS[:1]).lstrip())


def _reads(dialect: Dialect, sample: str, calls: Sequence[PlainCall]) -> bool:
    parts = ReplyReader(0, ReplyShape(dialect=dialect, tools=TOOLS)).push(sample, is_last=True)
    names = [part.name for part in parts if isinstance(part, CallStarted)]
    texts = [""] * len(names)
    for part in parts:
        if isinstance(part, CallArguments):
            texts[part.index] += part.text
    with suppress(ValueError):
        return list(zip(names, map(json.loads, texts), strict=True)) == [call[1:] for call in calls]
    return False
