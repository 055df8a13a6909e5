"""Reshapes a conversation's turns, only as far as a template needs.

For a template that has no system role and wants user and assistant to alternate:

    sent      system  user  assistant+call  tool               user
    demoted   user    user  assistant+call  tool               user
    bridged   user    user  assistant+call  tool  assistant("")  user
    merged    user          assistant+call  tool  assistant("")  user
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from adapters.errors import TemplateError
from adapters.text.tokenizers import Tokenizer
from gateway.generation.prompt.detection import ANSWER, CALLS, QUESTION, exchange, render
from gateway.generation.prompt.turns import Turn


@dataclass(frozen=True, kw_only=True)
class Tolerance:
    """What a template takes. Some raise at a turn that they do not expect, and some drop it."""

    tools: bool
    calls: bool  # and their results
    parallel_calls: bool
    long_ids: bool
    system: bool  # as the first turn
    system_before: dict[str, bool]  # by the last turn's role, which some templates put it into
    more_system: bool  # several, or one in the middle
    any_order: bool  # of the user's and the assistant's turns
    leading_call: bool  # Llama's takes the first turn for the user's, if there are tools

    @classmethod
    def probe(cls, tokenizer: Tokenizer, has_call_format: bool) -> "Tolerance":
        """Render sample conversations, and look for their words in what comes out."""

        def shows(turns: list[Turn], *words: str) -> bool:
            text = render(tokenizer, turns)
            return bool(text) and all(word in text for word in words)

        one_call = exchange(CALLS[:1])
        tools = has_call_format and shows(one_call, "probetool")
        system = {"role": "system", "content": "probesystem"}
        system_words = ["probesystem", "probetool"] if tools else ["probesystem"]
        return cls(
            tools=tools,
            calls=has_call_format and shows(one_call, "Oslo", "proberesult"),
            parallel_calls=shows(exchange(CALLS), "Lima"),
            long_ids=shows(exchange([("call_1", *CALLS[0][1:])])),
            system=_shows_roles(tokenizer, "system user"),
            system_before={
                "system": shows([system], *system_words),
                "assistant": shows([system, QUESTION, ANSWER], *system_words),
                "tool": shows([system, *one_call], *system_words),
            },
            more_system=_shows_roles(tokenizer, "system system user assistant system user"),
            any_order=_shows_roles(tokenizer, "assistant user user assistant assistant user"),
            leading_call=shows(one_call[1:], "Oslo"),
        )


def _shows_roles(tokenizer: Tokenizer, roles: str) -> bool:
    turns = [{"role": role, "content": f"probe{i}x"} for i, role in enumerate(roles.split())]
    try:
        text = tokenizer.render(turns, add_generation_prompt=True)
    except TemplateError:
        return False
    return all(turn["content"] in text for turn in turns)


def fit(turns: Sequence[Turn], takes: Tolerance) -> list[Turn]:
    return list(_merged(_bridged(_demoted(turns, takes), takes), takes))


def _demoted(turns: Sequence[Turn], takes: Tolerance) -> Iterator[Turn]:
    """A system turn that the template would refuse or drop becomes the user's."""
    last_role = turns[-1]["role"] if turns else "user"
    takes_system = takes.system and takes.system_before.get(last_role, True)
    is_leading = True
    for turn in turns:
        if turn["role"] == "system" and not (takes_system and (is_leading or takes.more_system)):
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
        fields = {key: value for turn in run for key, value in turn.items()}
        yield fields | {"content": "\n\n".join(turn["content"] for turn in run if turn["content"])}
