"""A custom tool's grammar holds for its text, however a dialect spells that text."""

import itertools
import json
import random
import re

import pytest

from gateway.api.openai.custom_tools import custom_tool
from gateway.contract.errors import InvalidRequest
from gateway.contract.requests import TextGrammar
from gateway.generation.grammar.texts import text_check
from tests.support.families import FAMILIES

LINES = (
    'start: "BEGIN" LF line+ "END" LF?\nline: ("+" | "-") /(.*)/ LF -> change\n%import common.LF'
)
LINE = 'Größe "a"\n'
ANY_TEXT = r"start: /[\s\S]+/"
# Its line can hold a quote, and so goes on after a backslash, as the line break does.
TREE = r"""
start: node
node: "(" node* ")" | LINE "\n"
LINE: /[^()\n]+/
"""
SUMS = """
?start: sum  // with its own comment
?sum: atom | sum "+" atom
    | sum "-" atom
atom: NUMBER | "(" sum ")" | ESCAPED_STRING
%import common (NUMBER, ESCAPED_STRING)
%import common.WS_INLINE -> GAP
%ignore GAP
"""
# Its name cannot be cut at a last loop.
PATHS = r"""
start: NAME "\n" | "(" start ")"
NAME: /[a-zé]+(\.[a-zé]+)?/
"""
QUOTES = r"""
start: /[^()]*/ ["(" start ")" start]
"""
TAGS = 'start: (tag "\\n")+\ntag: "<" /[a-z]+/ ">" tag? "</" /[a-z]+/ ">"'
QUERY = r"""
start: "SELECT" NAME "FROM" (NAME | "(" start ")") ("WHERE" NAME "=" STRING)? "LIMIT" INT
STRING: /'([^']|'')*'/
NAME: /[a-zé]+(\.[a-z]+)*/
%import common (INT, WS, SQL_COMMENT)
%ignore WS
%ignore SQL_COMMENT
"""
TEXTS = [
    ('start: "t:" /.{1,4}/ "\\n"?\n%ignore " "', ['t: "é"\n'], ["t:abcde"]),
    ('start: /.{2,}/ "\\n" start?', ['a"\n<b\n'], ["a\n"]),
    (
        QUERY,
        ["SELECT é.b\nFROM t -- <x>\nWHERE a = 'it''s \"x\"'\nLIMIT 5"],
        ["SELECT a FROM t -- LIMIT 5"],
    ),
    (TAGS, ["<a><b></b></a>\n<p></p>\n"], ["<a>\n"]),
    (PATHS, ["(é\n)", "a.é\n"], ["(a\n", "a.\n"]),
    (QUOTES, ['a\n</b>("\\")<\n', "()", "x</", ""], ["(a"]),
    (
        LINES,
        ['BEGIN\n+say("größe 😀\\")\n-\t<b>\nEND\n', "BEGIN\n+\nEND"],
        ["BEGIN\nx\nEND", "BEGIN\n+x\n"],
    ),
    (ANY_TEXT, ["a</b>\n\n", "12", "true"], [""]),
    (TREE, ['(東京 "x"\n(a\\\n<b>\n)())', "x\n"], ["(x\n", "(x)", "())"]),
    (SUMS, [' 1.5 + ("a\\"b" - (2)) ', "7"], ["1 +", "(1", "1 2"]),
]


def tool(definition, syntax="lark"):
    return custom_tool("edit", None, TextGrammar(syntax, definition))


def text_of(reply):
    [(_, arguments)] = reply.calls
    return json.loads(arguments)["input"]


@pytest.mark.parametrize("name", FAMILIES)
def test_each_dialect_can_write_just_what_the_grammar_allows(families, name):
    model, family = families(name, as_text=True), FAMILIES[name]
    for definition, allowed, forbidden in TEXTS:
        for text in [*allowed, *forbidden]:
            script = family.thought + model.write([("abcdefgh1", "edit", {"input": text})])
            reply = model.says(script, tools=[tool(definition)])
            assert (reply and text_of(reply)) == (text if text in allowed else None)
            assert text_check(tool(definition))(text) == (text in allowed)


@pytest.mark.parametrize("definition", [LINES, TREE])
def test_a_character_may_be_escaped(families, definition):
    text = "BEGIN\n+è😀/\nEND\n"
    spelled = json.dumps(text)
    script = f'<tool_call>\n{{"name": "edit", "arguments": {{"input": {spelled}}}}}\n</tool_call>'
    if definition == TREE:
        script, text = script.replace('"BEGIN', '"(BEGIN').replace('\\n"}', '\\n)"}'), f"({text})"
    assert text_of(families("qwen3", as_text=True).says(script, tools=[tool(definition)])) == text


@pytest.mark.parametrize("name", ["qwen3", "qwen3-coder", "gemma4", "lfm2"])
def test_whatever_a_model_says_under_a_recursive_grammar_fits_it(families, name):
    def is_balanced(text):
        while "[]" in text:
            text = text.replace("[]", "")
        return not text

    def choose(allowed, _):
        return chance.choice([t for t in allowed if chr(t) not in "\\ \t\r"] or allowed)

    model, chance = families(name, as_text=True), random.Random(1)
    options = {"tool_choice": "required", "parallel_tool_calls": False, "reasoning_effort": "none"}
    tools = [tool('start: pair+\npair: "[" pair? pair? "]"')]
    replies = [model.rambles(choose, 200, tools=tools, **options) for _ in range(8)]
    texts = [text_of(reply) for reply in replies if reply.reason == "tool_calls"]
    assert len(texts) > 3
    assert all(text and is_balanced(text) for text in texts)


@pytest.mark.parametrize(
    ("definition", "pattern"),
    [
        ('start: "a"~2 "b"~0..1 | "c"{2,} | "b"{,2} "c"{0}', "aab?|cc+|b{0,2}"),
        ('start: ["a" | "b"] ("c" |) ""', "[ab]?c?"),
        ('start: "A"i "a".."b"+ /C/i', "a[ab]+c"),
        (
            '\ufeff\r\n#\r\nstart.2: X \\\r\n X //\r\n\r\n  | "\\x63"\r\nX: "a" | "\\u0062"\r\n',
            "[ab]{2}|c",
        ),
        ('start: X "b"\nX: "a" "a"\n%ignore "c"', "c*aac*bc*"),
        ('start: "a" start | "b"\n%ignore "c"', "(c*a)*c*bc*"),
        ("start: /a+/ /a/ _rest\n_rest: /b|c/*\nunused: missing", "aa+[bc]*"),
    ],
)
def test_a_grammar_means_what_this_pattern_does(definition, pattern):
    check = text_check(tool(definition))
    for text in ("".join(each) for n in range(6) for each in itertools.product("abc", repeat=n)):
        assert check(text) == bool(re.fullmatch(pattern, text)), text


def test_a_string_may_name_any_character():
    assert text_check(tool(r'start: "\U0001F600\xe9\u00e9\d"'))("😀éé\\d")


def test_a_long_text_is_checked_a_terminal_at_a_time():
    check = text_check(tool('start: "<p>" (/[^<]+/ | start)* "</p>"'))
    assert check(f"<p>{LINE * 5000}</p>")


def test_a_regex_is_of_the_whole_text_and_knows_every_script():
    check = text_check(tool(r"^\w+ \d|none$", "regex"))
    texts = ["Größe ٣", "none", "x none", "a 1 ", ""]
    assert list(map(check, texts)) == [True, True, False, False, False]


@pytest.mark.parametrize(
    ("definition", "reason"),
    [
        ("", "does not define 'start'"),
        ("start: other", "does not define 'other'"),
        ('start: "a"\nstart: "b"', "twice"),
        ('start: "a"\nb: ("b"', "line 2"),
        ('start: "a', "line 1"),
        ("start: X\n%import .secrets.X", "'common'"),
        ("start: X\n%import common.X", "no terminal 'X'"),
        ("start: X\n%declare X", "line 2"),
        ('start: X\nX: "a" X?', "leads back to itself"),
        ("start: /'.*?'/", "lazy"),
        (r"start: /[\w--\d]/", "in a class"),
        ("start: /[a[bc]]/", "in a class"),
        ('start: /.*;/ | "(" start ")"', r"the terminal /\.\*;/ can end"),
        ('start: X\nX: y\ny: "a"', "mentions a rule"),
        pytest.param(f'start: "{"a" * 40_000}"', "30000 symbols", id="long"),
        ("start: /a(?=b)/", "look-around"),
        ('start: "a"~3..2', "impossible count"),
        ('start: "b".."a"', "impossible range"),
        ("start: " + "(" * 50 + '"a"' + ")" * 50, "deep"),
        pytest.param("".join(f'r{n}: "a"\n' for n in range(1001)), "more than 1000", id="many"),
    ],
)
def test_a_bad_grammar_is_refused_with_its_reason(families, definition, reason):
    with pytest.raises(InvalidRequest, match=f"grammar of the tool edit.*{reason}"):
        families("qwen3", as_text=True).says("Hi", tools=[tool(definition)])
