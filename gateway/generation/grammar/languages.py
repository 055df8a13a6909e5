r"""The grammar of a string that must fit a tool's own grammar.

Where it can be, the whole string is one terminal. Else the rules stay rules, and the terminals need
care. After `abc`, the lexer would take the backslash of `\n` for the start of a `\"` that lengthens
`/[^\n]+/`, and it never goes back. In a bare string, it would swallow the closing marker. So no
terminal may go on into such a *sign* once it could end, and `/[^\n]+/` is cut in two:

    FIRST MORE*     FIRST: a character, and then any that have no backslash
                    MORE:  one that has a backslash, and then the same
"""

from dataclasses import replace

from adapters.errors import GrammarError
from adapters.text.regular import has_match
from gateway.generation.grammar.rules import ANY_BYTES, Rules, either, free_of, one_of, quote
from gateway.generation.grammar.strings import Spelling, expression
from gateway.generation.schema import characters
from gateway.generation.schema.characters import ALL, Characters
from gateway.generation.schema.language import Language
from gateway.generation.schema.lark import START
from gateway.generation.schema.loops import Looped, split_last_loop
from gateway.generation.schema.patterns import Pattern

NOT_ASCII = characters.without(ALL, ((0, 0x7E),))


def one_terminal(rules: Rules, language: Language, spelling: Spelling) -> str:
    """For a language that needs no lexer."""
    names = {name: rules.new_name("T") for name in language.definitions}
    for name, symbols in language.definitions.items():
        rules.define(names[name], expression(rules, symbols, spelling, rules.terminal, names))
    return names[START]


def closed_rule(rules: Rules, language: Language, spelling: Spelling, marker: str) -> str:
    """For any other: a rule's text, with the marker that ends the string."""
    spelling, tag = replace(spelling, is_sparing=True), marker.lstrip()
    space = marker.removesuffix(tag)
    cutter = _TerminalCutter(rules, spelling, space, tag)
    names = {name: cutter.rule_for(name, pattern) for name, pattern in language.terminals.items()}
    names |= {name: rules.new_name() for name in language.rules}
    for name, symbols in language.rules.items():
        rules.define(names[name], expression(rules, symbols, spelling, rules.rule, names))
    return " ".join([names[START], *map(quote, [*space, tag])])


class _TerminalCutter:
    def __init__(self, rules: Rules, spelling: Spelling, space: str, tag: str) -> None:
        self._rules, self._spelling, self._tag = rules, spelling, tag
        self._is_bare = spelling.escapes == "none"
        self._signs = space + tag[0] if self._is_bare else "\\"
        # The characters that can be written only with a sign, and those that may be.
        self._needing = self._taking = characters.of(self._signs)
        if not self._is_bare:
            self._needing = characters.without(ALL, spelling.plain + NOT_ASCII)
            self._taking = characters.without(ALL, spelling.plain)

    def rule_for(self, name: str, terminal: Pattern) -> str:
        options = [self._cut(name, option) for option in split_last_loop(terminal)]
        return self._rules.rule(either(options))

    def _cut(self, name: str, option: Looped) -> str:
        if option.loop and not self._is_bare and _takes_each_of(option.loop, self._taking):
            # Whatever follows a backslash then lengthens it, so the lexer is right to go on.
            return self._rules.terminal(
                f"{self._spelled(option.head)} {self._spelled(option.loop)}*"
            )
        parts = [part for part in option if part]
        if any(_goes_on_into(part, self._needing) for part in parts):
            raise GrammarError(
                f"the terminal {name[:80]} can end and can also go on, with a quote, a line "
                "break or the like. Close it with a delimiter that it cannot hold"
            )
        is_trimmed = any(_goes_on_into(part, self._taking) for part in parts)
        head = self._spelled(option.head)
        if option.loop is None:
            return self._terminal(head, is_trimmed)
        loop, no_sign = self._spelled(option.loop), self._rules.terminal(free_of(self._signs))
        run = f"({loop} & {no_sign})*"
        first = self._terminal(f"{head} {run}", is_trimmed)
        more = self._terminal(f"({loop} & ~{no_sign}) {run}", is_trimmed)
        return f"{first} {more}*"

    def _terminal(self, body: str, is_trimmed: bool) -> str:
        """Once a trimmed one could end, it takes no escape, but only the character itself."""
        name = self._rules.terminal(body)
        if is_trimmed:
            return self._rules.terminal(f"{name} & ~({name} {one_of(self._signs)} {ANY_BYTES})")
        return self._rules.terminal(f"{name} & {free_of([self._tag])}") if self._is_bare else name

    def _spelled(self, pattern: Pattern) -> str:
        rules = self._rules
        return f"({expression(rules, pattern.pieces, self._spelling, rules.terminal, {})})"


def _takes_each_of(pattern: Pattern, chars: Characters) -> bool:
    return not has_match((characters.as_class(chars),), (pattern.regex,))


def _goes_on_into(pattern: Pattern, chars: Characters) -> bool:
    """Whether a match can be lengthened by text that starts with one of these characters."""
    if all(piece in ("(", ")") for piece in pattern.pieces if isinstance(piece, str)):
        return False  # it has one length
    longer = f"({pattern.regex}){characters.as_class(chars)}(?s:.*)"
    return has_match((pattern.regex, longer), ())
