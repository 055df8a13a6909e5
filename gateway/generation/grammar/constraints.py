"""Compiles a reply's shape, or says which of the request's fields cannot be enforced."""

from dataclasses import replace

from adapters.errors import GrammarError
from adapters.system.helpers import stop_if_abandoned
from adapters.text.grammar import Grammars, Matcher
from gateway.contract.errors import InvalidRequest
from gateway.contract.requests import Request
from gateway.generation.grammar.lark import Lark
from gateway.generation.grammar.shape import ReplyShape


def start_matchers(grammars: Grammars, shape: ReplyShape, request: Request) -> list[Matcher]:
    """One for each choice of a prompt."""
    if request.ignore_eos:
        raise InvalidRequest(
            "With tools or a format, nothing can follow the reply's end. Leave out ignore_eos.",
            param="ignore_eos",
        )
    try:
        first = grammars.start(Lark(shape).text, request.num_choices)
    except (GrammarError, RecursionError) as error:
        param, subject = _culprit(grammars, shape)
        reason = error if isinstance(error, GrammarError) else "it is nested too deeply"
        raise InvalidRequest(
            f"{subject} cannot be enforced: {reason}. Change or remove that part.",
            param=param,
            code="invalid_schema",
        ) from error
    return [first, *(first.copy() for _ in range(request.n - 1))]


def _culprit(grammars: Grammars, shape: ReplyShape) -> tuple[str, str]:
    """The field at fault, and what to call it."""
    if shape.format and not shape.tools:
        return shape.format.param, f"'{shape.format.param}'"
    for tool in shape.tools:
        stop_if_abandoned()
        try:
            grammars.start(Lark(replace(shape, format=None, tools=[tool])).text)
        except (GrammarError, RecursionError):
            return "tools", f"The parameters of the tool {tool.name}"
    if shape.format:
        return shape.format.param, f"'{shape.format.param}'"
    return "tools", "This many tools together"
