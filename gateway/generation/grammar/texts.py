"""Whether a finished text fits its tool's grammar."""

from collections.abc import Callable
from functools import lru_cache

from adapters.errors import GrammarError
from adapters.text.grammar import TextChecker
from gateway.contract.requests import TextGrammar, Tool
from gateway.generation.grammar.constraints import cannot_enforce
from gateway.generation.grammar.languages import whole_text
from gateway.generation.grammar.rules import Rules
from gateway.generation.grammar.strings import BARE
from gateway.generation.schema.lark import read_language


def text_check(tool: Tool) -> Callable[[str], bool]:
    """It blocks, and so does the check."""
    if tool.grammar is None:
        return lambda _: True
    try:
        checker = _checker(tool.grammar)
    except (GrammarError, RecursionError) as error:
        raise cannot_enforce("tools", f"The grammar of the tool {tool.name}", error) from error
    return lambda text: checker.allows(f"<{text}>")


@lru_cache(64)
def _checker(grammar: TextGrammar) -> TextChecker:
    rules, language = Rules(), read_language(grammar)
    # The brackets keep it from being empty, which a terminal cannot be.
    text = f'"<" {whole_text(rules, language, BARE)} ">"'
    return TextChecker(rules.text(rules.terminal(text) if language.is_regular else text))
