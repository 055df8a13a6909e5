"""Works out the markers of a family that has no record, from what its template writes."""

import re
from collections.abc import Collection, Iterator
from dataclasses import replace
from os.path import commonprefix

from gateway.generation.dialects.dialect import ID, JSON, PYTHON, TAG, CallSyntax, Pairs, Section
from gateway.generation.dialects.writer import PlainCall
from gateway.generation.prompt.probe import ANSWER, CALLS, ENTRIES, QUESTION, THOUGHT, Probe
from gateway.generation.prompt.turns import Turn, call_turn

TYPED_CALL = PlainCall("probeid01", "probe_one", {"city": "Oslo", "days": 4711, "exact": True})
NAME = "probe_one|probe_two"
JSON_ARGUMENTS = r'\{\s*"city":\s*"\w+"\s*\}'


def derive_calls(one: str, two: str, typed: str) -> Iterator[CallSyntax]:
    """Guesses, from a reply with one call, a reply with two, and a reply with `TYPED_CALL`."""
    single, double = _cut(one, NAME, JSON_ARGUMENTS), _cut(two, NAME, JSON_ARGUMENTS)
    if len(single) == 3:
        head, after_name, tail = single
        yield from _around_arguments(head, after_name, tail, double[2] if len(double) == 5 else "")
    elif len(pieces := _cut(typed, NAME, "city|Oslo|days|4711|exact|[tT]rue")) == 8:
        yield from _with_pairs(pieces, _cut(two, NAME, "Oslo"), "True" in typed)


def _around_arguments(head: str, after_name: str, tail: str, joint: str) -> Iterator[CallSyntax]:
    """
        one:  <all><do probe_one>{"city": "Oslo"}</do></all>
              head              after_name      tail
        two:  <all><do probe_one>{"city": "Oslo"}</do>;<do probe_two>{"city": "Lima"}</do></all>
                                                 joint

    The joint ends as the head does (`<do `), and starts as the tail does (`</do>`). Those parts
    belong to each call. What is left of the three is the opening, the separator and the closing.
    """
    head = head.lstrip()
    if not _is_readable(head, after_name):
        return
    syntax = CallSyntax(lead="\n", before_name=head, after_name=after_name, after_arguments=tail)
    if not (before_name := _shared_end(head, joint)):  # the template takes one call at most
        yield replace(syntax, between=None)
        return
    joint = joint.removesuffix(before_name)
    after_arguments = tail.removesuffix(past_shared_start(tail, joint))
    yield replace(
        syntax,
        opening=head.removesuffix(before_name),
        before_name=before_name,
        after_arguments=after_arguments,
        between=joint.removeprefix(after_arguments),
        closing=tail.removeprefix(after_arguments),
    )


def _with_pairs(pieces: list[str], double: list[str], is_python: bool) -> Iterator[CallSyntax]:
    """
    <do probe_one><arg city>Oslo</arg><arg days>4711</arg><arg exact>true</arg></do>
    head         to_key    after_key                                     tail
                                to_next_key
    """
    head, to_key, after_key, to_next_key, *_, tail = pieces
    before_key = _shared_end(to_key, to_next_key)
    after_value = to_next_key.removesuffix(before_key)
    joint = double[2].removeprefix(after_value) if len(double) == 4 else ""
    after_name, tail = to_key.removesuffix(before_key), tail.removeprefix(after_value)
    pairs = Pairs(before_key, after_key, after_value, PYTHON if is_python else JSON)
    for syntax in _around_arguments(head, after_name, tail, joint):
        if all(
            each.strip() for each in (before_key, after_key, after_value, syntax.after_arguments)
        ):
            yield replace(syntax, arguments=pairs)


def derive_thought(
    probe: Probe, syntax: CallSyntax, end_tokens: Collection[str]
) -> tuple[Section, Section | None] | None:
    """The markers of a thought, and any of the answer, if the template writes past thoughts.

        plain:  <assistant>probeanswer
        text:   <assistant><muse>probethought</muse>probeanswer
                           opening           closing

    Some templates keep a thought only beside a call, so that is tried too.
    """
    for turn, follower in ((ANSWER, "probeanswer"), (call_turn("", CALLS[:1]), syntax.starts[0])):
        text, plain = _reply(probe, turn | THOUGHT), _reply(probe, turn)
        before, has_thought, rest = text.partition("probethought")
        closing, has_follower, after = rest.partition(follower)
        if not (has_thought and has_follower and closing.strip()):
            continue
        answer = None
        if len(tags := list(TAG.finditer(closing))) > 1:  # the second opens the answer
            closing, answer_opening = closing[: tags[1].start()], closing[tags[1].start() :]
            if (end := TAG.match(after)) and end[0] not in end_tokens:
                answer = Section(answer_opening, end[0])
        if closing.strip() in plain:  # it writes an empty thought where there is none
            opening = before[
                max((tag.start() for tag in TAG.finditer(before)), default=len(before)) :
            ]
        else:  # it may write the opening only as the end of a prompt
            prompt = _reply(probe, None)
            opening = past_shared_start(before, plain) or past_shared_start(prompt, plain)
        if opening.strip():
            return Section(opening.lstrip(), closing), answer
    return None


def _reply(probe: Probe, turn: Turn | None) -> str:
    """All that follows the question. With no turn, that is the end of the prompt."""
    turns = [QUESTION, turn] if turn else [QUESTION]
    text = probe.render(turns, is_prompt=not turn, tools=ENTRIES, enable_thinking=True)
    return text.partition(QUESTION["content"])[2]


def past_shared_start(text: str, other: str) -> str:
    """The text from where it differs from the other, or from the start of the tag that does."""
    at = len(commonprefix([text, other]))  # noqa: RUF071 (these are no paths)
    return text[next((t.start() for t in TAG.finditer(text) if t.start() < at < t.end()), at) :]


def _shared_end(text: str, other: str) -> str:
    """It starts at no tag's middle."""
    at = len(text) - len(commonprefix([text[::-1], other[::-1]]))  # noqa: RUF071
    shared = text[at:]
    return shared[shared.index("<") :] if re.match("[^<]*>[^<]*<", shared) else shared


def _cut(reply: str, *samples: str) -> list[str]:
    """What stands around the samples, with `ID` for each id."""
    return re.split("|".join(samples), re.sub(r"probeid0\d", ID, reply))


def _is_readable(head: str, after_name: str) -> bool:
    """The reader finds the start of a name, its end, and the end of an id, each by a marker."""
    before_id, has_id, after_id = after_name.partition(ID)
    if not head or ID in head:
        return False
    return not has_id or bool(before_id and TAG.match(head) and after_id.rpartition(ID)[2])
