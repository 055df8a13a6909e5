"""What a template takes. Some raise at a turn that they do not expect, and some drop it."""

from dataclasses import dataclass, field
from typing import Any, Literal

from gateway.generation.dialects.dialect import Dialect
from gateway.generation.prompt.probe import (
    ANSWER,
    CALLS,
    ENTRIES,
    FOLLOW_UP,
    QUESTION,
    SYSTEM,
    THOUGHT,
    Probe,
    exchange,
)
from gateway.generation.prompt.turns import Turn, calls_as_text, results_as

TOOL_WORDS = "probe_one", "probe_two", "probetool"
ONE_CALL = exchange(CALLS[:1])


@dataclass(frozen=True, kw_only=True)
class Tolerance:
    """By default, only the plain text of a user and an assistant who take turns."""

    tools: Literal["variable", "system_field"] | None = None  # where it reads them
    calls: bool = False
    result_role: str = "user"
    parallel_calls: bool = False
    text_beside_calls: bool = True
    thought_beside_calls: bool = False
    long_ids: bool = False
    system: bool = False  # as the first turn
    # By the last turn's role, which some templates put it into.
    system_before: dict[str, bool] = field(default_factory=dict)
    more_system: bool = False  # several, or one in the middle
    any_order: bool = False  # of the user's and the assistant's turns
    leading_call: bool = False  # Llama's takes the first turn for the user's, if there are tools
    silence: str = " "  # the least that an assistant's turn may hold


def find_tolerance(probe: Probe, dialect: Dialect, has_tools: bool) -> Tolerance:
    return _Trial(probe, dialect, has_tools).tolerance()


class _Trial:
    """Renders sample conversations, and looks for their words in what comes out."""

    def __init__(self, probe: Probe, dialect: Dialect, has_tools: bool) -> None:
        self._probe, self._syntax = probe, dialect.calls
        is_known = dialect.name != "generic"
        self._tools = self._where_tools_go() if is_known and has_tools else None
        self._options: dict[str, Any] = {"tools": ENTRIES} if self._tools == "variable" else {}
        self._calls = is_known and probe.shows(
            ONE_CALL, "probequestion probe_one Oslo", **self._options
        )
        for role in ("tool", "tool_response", "user") if is_known else ("user",):
            self._result_role = role
            if self._shows(ONE_CALL, "Oslo proberesult0"):
                break

    def tolerance(self) -> Tolerance:
        spoken = [*exchange(CALLS[:1], content="probetext", **THOUGHT), ANSWER, FOLLOW_UP]
        endings = {"system": [], "assistant": [QUESTION, ANSWER], "tool": ONE_CALL}
        parallel_calls = self._shows(exchange(CALLS), "Oslo Lima proberesult0 proberesult1")
        any_order = self._shows_roles("assistant user user assistant assistant user")
        return Tolerance(
            tools=self._tools,
            calls=self._calls,
            result_role=self._result_role,
            parallel_calls=parallel_calls if self._calls else self._syntax.between is not None,
            text_beside_calls=not self._calls or self._shows(spoken, "probetext Oslo"),
            thought_beside_calls=self._shows(exchange(CALLS[:1], **THOUGHT), "probethought Oslo"),
            long_ids=self._calls
            and self._shows(exchange([CALLS[0]._replace(id="call_1")]), "Oslo"),
            system=self._keeps_system([QUESTION]),
            system_before={role: self._keeps_system(turns) for role, turns in endings.items()},
            more_system=self._shows_roles("system system user assistant system user"),
            any_order=any_order and self._heads_each_answer(),
            leading_call=self._shows(ONE_CALL[1:], "Oslo"),
            silence=next((text for text in ("", " ") if self._takes_as_answer(text)), "..."),
        )

    def _shows(self, turns: list[Turn], words: str) -> bool:
        """With calls and results in the form that they will have."""
        shaped = turns if self._calls else calls_as_text(turns, self._syntax)
        return self._probe.shows(
            list(results_as(shaped, self._result_role)), words, **self._options
        )

    def _where_tools_go(self) -> Literal["variable", "system_field"] | None:
        if all(self._probe.shows([QUESTION], word, tools=ENTRIES) for word in TOOL_WORDS):
            return "variable"
        is_field = self._probe.shows([SYSTEM | {"tools": "probetool"}, QUESTION], "probetool")
        return "system_field" if is_field else None

    def _keeps_system(self, later_turns: list[Turn]) -> bool:
        """Some templates write either the caller's system turn or their own, with the tools."""
        words = ["probesystem", *(TOOL_WORDS if self._options else ())]
        return all(self._shows([SYSTEM, *later_turns], word) for word in words)

    def _shows_roles(self, roles: str) -> bool:
        turns = [{"role": role, "content": f"probe{i}x"} for i, role in enumerate(roles.split())]
        return self._shows(turns, " ".join(turn["content"] for turn in turns))

    def _heads_each_answer(self) -> bool:
        """Some templates say who speaks only after a user's turn."""
        text = self._probe.render([QUESTION, ANSWER, ANSWER, FOLLOW_UP], **self._options)
        before_each = text.split(ANSWER["content"])[:2]
        return len({each[-4:] for each in before_each}) == 1

    def _takes_as_answer(self, text: str) -> bool:
        return self._shows([QUESTION, ANSWER | {"content": text}, FOLLOW_UP], "probefollowup")
