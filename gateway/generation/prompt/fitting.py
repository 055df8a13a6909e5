"""Reshapes a conversation's turns, only as far as a template needs.

For a template that has no system role and wants user and assistant to alternate:

    sent      system  user  assistant+call  tool               user
    demoted   user    user  assistant+call  tool               user
    bridged   user    user  assistant+call  tool  assistant("")  user
    merged    user          assistant+call  tool  assistant("")  user
"""

from collections.abc import Iterable, Iterator, Sequence

from gateway.generation.dialects.dialect import Dialect
from gateway.generation.prompt.tolerance import Tolerance
from gateway.generation.prompt.turns import Turn, calls_as_text, one_call_a_turn, results_as


def fit(
    turns: Iterable[Turn], takes: Tolerance, dialect: Dialect, is_continued: bool
) -> list[Turn]:
    if not takes.parallel_calls:
        turns = one_call_a_turn(turns)
    if not takes.calls:
        turns = calls_as_text(turns, dialect.calls)
    if takes.result_role == "user":
        turns = results_as(turns, "user")
    turns = _merged(_bridged(_demoted(list(turns), takes), takes), takes)
    if not takes.text_beside_calls:
        turns = _text_apart(list(turns), takes, dialect)
    *earlier, last = results_as(turns, takes.result_role)
    return [*_filled(earlier, takes), *([last] if is_continued else _filled([last], takes))]


def _demoted(turns: Sequence[Turn], takes: Tolerance) -> Iterator[Turn]:
    """A system turn that the template would refuse, drop or move becomes the user's."""
    last_role = turns[-1]["role"] if turns else "user"
    takes_system = takes.system and takes.system_before.get(last_role, True)
    is_leading = True
    for turn in turns:
        is_kept = (takes_system and (is_leading or takes.more_system)) or "tools" in turn
        if turn["role"] == "system" and not is_kept:
            turn = turn | {"role": "user"}
        is_leading = turn["role"] == "system"
        yield turn


def _bridged(turns: Iterable[Turn], takes: Tolerance) -> Iterator[Turn]:
    """An empty turn goes where the template expects the other side to have spoken."""
    previous_role = "system"
    for turn in turns:
        if turn["role"] == "assistant" and previous_role == "system":
            may_lead = takes.any_order and (takes.leading_call or "tool_calls" not in turn)
            if not may_lead:
                yield {"role": "user", "content": ""}
        if turn["role"] == "user" and previous_role == "tool" and not takes.any_order:
            yield {"role": "assistant", "content": ""}
        previous_role = turn["role"]
        yield turn


def _merged(turns: Iterable[Turn], takes: Tolerance) -> Iterator[Turn]:
    """Turns of one role in a row become one, where the template would not take them apart."""
    may_repeat = {"system": takes.more_system, "tool": True}
    runs: list[list[Turn]] = []
    for turn in turns:
        previous = runs[-1][-1] if runs else {}
        repeats = previous.get("role") == turn["role"] and "tool_calls" not in previous
        if repeats and not may_repeat.get(turn["role"], takes.any_order):
            runs[-1].append(turn)
        else:
            runs.append([turn])
    for run in runs:
        merged = {key: value for turn in run for key, value in turn.items()}
        for key in merged.keys() & {"content", "thought"}:
            merged[key] = "\n\n".join(turn[key] for turn in run if turn.get(key))
        yield merged


def _text_apart(turns: Sequence[Turn], takes: Tolerance, dialect: Dialect) -> Iterator[Turn]:
    """Text that the template would drop or move beside a call is put before it.

    Templates keep the thoughts of calls until a user speaks or an answer comes. A new turn would
    end that, so until then the text rides in the thought: as a preamble, in a dialect that has one.
    """
    said = (
        i for i, turn in enumerate(turns) if turn["role"] != "tool" and "tool_calls" not in turn
    )
    last_said = max(said, default=0)
    for index, turn in enumerate(turns):
        if "tool_calls" not in turn or not turn["content"]:
            yield turn
        elif takes.thought_beside_calls and index > last_said:
            thought = turn.get("thought", "")
            if dialect.preamble:
                thought += dialect.thought.closing + dialect.next_message + dialect.preamble.opening
            elif thought:
                thought += "\n\n"
            yield turn | {"content": "", "thought": thought + turn["content"]}
        else:
            yield {"role": "assistant", "content": turn["content"]}
            yield from [] if takes.any_order else [{"role": "user", "content": ""}]
            yield turn | {"content": ""}


def _filled(turns: Iterable[Turn], takes: Tolerance) -> Iterator[Turn]:
    for turn in turns:
        is_empty = turn["role"] == "assistant" and not (turn["content"] or "tool_calls" in turn)
        yield turn | {"content": takes.silence} if is_empty else turn
