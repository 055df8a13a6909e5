"""Whether a finished text fits its tool's grammar."""

import json
from collections.abc import Callable
from functools import lru_cache

from adapters.errors import GrammarError
from adapters.text.grammar import TextChecker
from gateway.contract.requests import TextGrammar, Tool
from gateway.generation.dialects.dialect import JSON
from gateway.generation.grammar.constraints import cannot_enforce
from gateway.generation.grammar.rules import Rules
from gateway.generation.grammar.values import ValueGrammar
from gateway.generation.schema.language import read_language
from gateway.generation.schema.values import Values


def text_check(tool: Tool) -> Callable[[str], bool]:
    """It blocks, and so does the check."""
    if tool.grammar is None:
        return lambda _: True
    try:
        checker = _checker(tool.grammar)
    except (GrammarError, RecursionError) as error:
        raise cannot_enforce("tools", f"The grammar of the tool {tool.name}", error) from error
    return lambda text: checker.allows(json.dumps(text, ensure_ascii=False))


@lru_cache(64)
def _checker(grammar: TextGrammar) -> TextChecker:
    """Of the text as a JSON string, so that it means just what it does to most local models."""
    rules = Rules()
    return TextChecker(
        rules.text(ValueGrammar(rules, JSON).values(Values([read_language(grammar)])))
    )
