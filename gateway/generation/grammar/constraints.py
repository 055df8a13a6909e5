"""Compiles a reply's shape, or says which of the request's fields cannot be enforced."""

from dataclasses import replace

from adapters.errors import GrammarError
from adapters.runner import Constraint
from adapters.text.grammar import Grammars
from gateway.contract.errors import InvalidRequest
from gateway.contract.requests import Request
from gateway.generation.dialects.shape import ReplyShape
from gateway.generation.grammar.budget import ThoughtBudget
from gateway.generation.grammar.reply import reply_grammar


def start_constraints(grammars: Grammars, shape: ReplyShape, request: Request) -> list[Constraint]:
    """One for each of the request's choices."""
    if request.ignore_eos:
        raise InvalidRequest(
            "With tools, a format or max_reasoning_tokens, nothing can follow the reply's end. "
            "Leave out ignore_eos.",
            param="ignore_eos",
        )
    try:
        first = grammars.start(reply_grammar(shape), request.num_choices)
    except (GrammarError, RecursionError) as error:
        raise cannot_enforce(*_culprit(grammars, shape), error) from error
    matchers = [first, *(first.copy() for _ in range(request.num_choices - 1))]
    if shape.max_thought_tokens is None:
        return [*matchers]
    return [ThoughtBudget(each, shape, grammars.tokenizer, grammars.tokenize) for each in matchers]


def cannot_enforce(param: str, subject: str, error: Exception) -> InvalidRequest:
    reason = error if isinstance(error, GrammarError) else "it is nested too deeply"
    return InvalidRequest(
        f"{subject} cannot be enforced: {reason}. Change or remove that part.",
        param=param,
        code="invalid_schema",
    )


def _culprit(grammars: Grammars, shape: ReplyShape) -> tuple[str, str]:
    """The field at fault, and what to call it."""
    for tool in shape.tools:
        try:
            grammars.start(reply_grammar(replace(shape, format=None, tools=[tool])))
        except (GrammarError, RecursionError):
            return (
                "tools",
                f"The {'grammar' if tool.grammar else 'parameters'} of the tool {tool.name}",
            )
    if shape.format:
        return shape.format.param, f"'{shape.format.param}'"
    if shape.tools:
        return "tools", "This many tools together"
    return "max_reasoning_tokens", "'max_reasoning_tokens'"
