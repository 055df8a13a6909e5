"""The texts that a tool's own grammar allows, whether it is in Lark or a regular expression."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache
from graphlib import CycleError, TopologicalSorter

from adapters.errors import GrammarError
from gateway.contract.requests import TextGrammar
from gateway.generation.schema import characters
from gateway.generation.schema.characters import Characters
from gateway.generation.schema.lark import IGNORED, START, Mention, Symbol, is_terminal, read_lark
from gateway.generation.schema.patterns import Pattern, read_whole_pattern

MAX_SYMBOLS = 30_000  # characters, sets, names and brackets


@dataclass(frozen=True, eq=False)
class Language:
    """The texts that a grammar allows."""

    definitions: dict[str, list[Symbol]]  # START, and those that it leads to
    # It is recursive or has comments, so it matters where each terminal ends. Any other is just a
    # regular expression.
    needs_lexer: bool

    def allow(self, value: object) -> bool:
        """As a kind of value. The text itself is checked once its call is whole."""
        return isinstance(value, str)

    @cached_property
    def rules(self) -> dict[str, list[Symbol]]:
        return {name: own for name, own in self.definitions.items() if not is_terminal(name)}

    @cached_property
    def terminals(self) -> dict[str, Pattern]:
        """Those that the rules mention, each with the others that it mentions written out."""
        names = dict.fromkeys(name for own in self.rules.values() for name in _mentions(own))
        return {n: Pattern(tuple(self._written_out(n))) for n in names if is_terminal(n)}

    def _written_out(self, name: str) -> Iterator[str | Characters]:
        for symbol in self.definitions[name]:
            if isinstance(symbol, Mention):
                yield from self._written_out(symbol.name)
            else:
                yield symbol


@lru_cache(64)
def read_language(grammar: TextGrammar) -> Language:
    if grammar.syntax == "regex":
        return Language(
            {START: [*read_whole_pattern(grammar.definition).pieces]}, needs_lexer=False
        )
    definitions = _reachable(read_lark(grammar.definition))
    terminals = {name: own for name, own in definitions.items() if is_terminal(name)}
    if not all(is_terminal(name) for own in terminals.values() for name in _mentions(own)):
        raise GrammarError("a terminal, whose name is in capitals, mentions a rule")
    if (sizes := _written_sizes(terminals)) is None:
        raise GrammarError("a terminal leads back to itself, which only a rule may")
    if sum(sizes.get(name, len(own)) for name, own in definitions.items()) > MAX_SYMBOLS:
        raise GrammarError(f"it comes to more than {MAX_SYMBOLS} symbols")
    sizes = _written_sizes(definitions)
    is_regular = sizes is not None and sizes[START] <= MAX_SYMBOLS
    return Language(definitions, needs_lexer=not is_regular or _has_comments(definitions))


def _has_comments(definitions: dict[str, list[Symbol]]) -> bool:
    """Whether it ignores anything but whitespace."""
    if IGNORED not in definitions:
        return False
    symbols = (symbol for own in _reachable(definitions, IGNORED).values() for symbol in own)
    space = characters.named(r"\s")
    return any(characters.without(each, space) for each in symbols if isinstance(each, tuple))


def _mentions(symbols: list[Symbol]) -> list[str]:
    return [symbol.name for symbol in symbols if isinstance(symbol, Mention)]


def _reachable(definitions: dict[str, list[Symbol]], first: str = START) -> dict[str, list[Symbol]]:
    found, due = {}, [first]
    while due:
        if (name := due.pop()) not in definitions:
            raise GrammarError(f"it does not define '{name[:80]}'")
        if name not in found:
            found[name] = definitions[name]
            due += _mentions(found[name])
    return found


def _written_sizes(definitions: dict[str, list[Symbol]]) -> dict[str, int] | None:
    """Of each, with all that it mentions written out. None if one leads back to itself."""
    mentions = {name: _mentions(own) for name, own in definitions.items()}
    sizes: dict[str, int] = {}
    try:
        for name in TopologicalSorter(mentions).static_order():
            sizes[name] = len(definitions[name]) + sum(sizes[each] for each in mentions[name])
    except CycleError:
        return None
    return sizes
