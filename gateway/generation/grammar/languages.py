r"""The grammar of a string that must fit a tool's own grammar.

If that is regular, the whole string is one terminal. If not, its rules stay rules, and its
terminals need care.

After `abc`, the lexer would take the backslash of `\n` for the start of a `\"` that
lengthens `/[^\n]+/`, and it never goes back. In a bare string, it would swallow the closing marker.
So no terminal may go on into such a *sign* once it could end. `/[^\n]+/` becomes

    FIRST MORE*     FIRST: a character, and then any that have no backslash
                    MORE:  one that has a backslash, and then the same

Where a terminal cannot be cut like that, each character of the text is a terminal. That is slow.
"""

from dataclasses import replace

from adapters.text.regular import has_match
from gateway.generation.grammar.rules import Rules, either, free_of, quote
from gateway.generation.grammar.strings import UNESCAPED, Spelling, expression
from gateway.generation.schema import characters
from gateway.generation.schema.characters import Characters
from gateway.generation.schema.lark import START, Language
from gateway.generation.schema.patterns import Pattern, split_last_loop


def whole_text(rules: Rules, language: Language, spelling: Spelling) -> str:
    """A terminal if the language is regular, and else a rule of single characters."""
    prefix, name_group = ("T", rules.terminal) if language.is_regular else ("r", rules.rule)
    names = {name: rules.new_name(prefix) for name in language.definitions}
    for name, symbols in language.definitions.items():
        rules.define(names[name], expression(rules, symbols, spelling, name_group, names))
    return names[START]


def closed_text(rules: Rules, language: Language, spelling: Spelling, marker: str) -> str:
    """A rule's text for a language that is not regular, with the marker that ends the string."""
    spelling = replace(spelling, is_sparing=True)
    is_bare = spelling.escapes == "none"
    space, tag = marker.removesuffix(marker.lstrip()), marker.lstrip()
    signs = space + tag[0] if is_bare else "\\"
    signed = characters.of(signs) if is_bare else characters.complement(UNESCAPED)
    cuts = {name: [*split_last_loop(each)] for name, each in language.terminals.items()}
    parts = {part for options in cuts.values() for option in options for part in option if part}
    if any(_goes_on_into(part, signed) for part in parts):
        return " ".join([whole_text(rules, language, spelling), *map(quote, marker)])

    def spelled(pattern: Pattern) -> str:
        return f"({expression(rules, pattern.pieces, spelling, rules.terminal, {})})"

    def lexeme(body: str) -> str:
        return rules.terminal(f"({body}) & {free_of([tag])}" if is_bare else body)

    def cut(head: Pattern, loop: Pattern | None) -> str:
        if loop is None:
            return lexeme(spelled(head))
        unsigned = rules.terminal(free_of(signs))
        run = f"({spelled(loop)} & {unsigned})*"
        more = lexeme(f"({spelled(loop)} & ~{unsigned}) {run}")
        return f"{lexeme(f'{spelled(head)} {run}')} {more}*"

    names = {name: rules.rule(either(cut(*each) for each in own)) for name, own in cuts.items()}
    names |= {name: rules.new_name() for name in language.rules}
    for name, symbols in language.rules.items():
        rules.define(names[name], expression(rules, symbols, spelling, rules.rule, names))
    return " ".join([names[START], *map(quote, [*space, tag])])


def _goes_on_into(pattern: Pattern, signed: Characters) -> bool:
    """Whether a match can be lengthened by text that starts with one of these characters."""
    if all(piece in ("(", ")") for piece in pattern.pieces if isinstance(piece, str)):
        return False  # it has one length
    longer = f"({pattern.regex}){characters.as_class(signed)}(?s:.*)"
    return has_match((pattern.regex, longer), ())
