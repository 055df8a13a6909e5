"""A grammar allows each valid value in each valid spelling, and nothing else."""

import json
import random
from decimal import Decimal
from enum import Enum
from fractions import Fraction
from functools import cache
from pathlib import Path
from typing import Literal

import jsonschema
import pytest
from pydantic import UUID4, BaseModel, Field

from gateway.contract.errors import InvalidRequest
from gateway.contract.requests import Format, Tool
from tests.support.scripted import Scripted
from tests.support.tiny import CHATML, EOS

TEXTS = [
    "",
    "a",
    "Zoë",
    "Lefèvre",
    "東京",
    "Ωmega",
    "😀",
    'a"b',
    "c:\\d",
    "1/2",
    "x\ny",
    "\x7f\x01",
]
KEYS = ["a", "ab", "first name", "größe", "名", "$ref", "k:1", "O'Neill (a, b)"]
PATTERNS = {
    r"^[A-ZÀ-Ý][a-zà-ÿ]+$": ["Émile", "Zoë"],
    r"^\d{2}/[^a]$": ["12/😀", '00/"', "31/\\"],
    r"ü|^x$": ["Zürich", "x"],
    r"^(東|西)京?\n.*": ["東京\n", "西\na\nb"],
}


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    return cache(lambda name: Scripted(tmp_path_factory.mktemp("t"), CHATML, tool_format=name))


@pytest.fixture
def takes(models):
    return lambda schema, text: bool(models("hermes").says(text, request=in_format(schema)))


def in_format(schema):
    return {"format": Format(schema=schema)}


def case(rng, depth=0):
    """A schema, and a function that makes values for it."""
    kinds = [a_string, a_pattern, a_number, an_integer, an_enum]
    if depth < 2:
        kinds += [an_array, an_object, an_object, a_map, a_union]
    return rng.choice(kinds)(rng, depth + 1)


def a_string(rng, _):
    least, most = rng.choice([(0, 99), (1, 3), (2, 99)])
    schema = {"type": "string"} | ({"minLength": least, "maxLength": most} if least else {})
    return schema, lambda: rng.choice([text for text in TEXTS if least <= len(text) <= most])


def a_pattern(rng, _):
    pattern = rng.choice(list(PATTERNS))
    return {"type": "string", "pattern": pattern}, lambda: rng.choice(PATTERNS[pattern])


def a_number(rng, _):
    numbers = sorted(rng.sample([-1e22, -12.5, -1, -0.03, 0, 1e-7, 0.25, 1, 99.95, 1500], 3))
    bounds = rng.sample([("minimum", numbers[0]), ("maximum", numbers[2])], rng.randint(0, 2))
    return {"type": "number", **dict(bounds)}, lambda: float(rng.choice(numbers))


def an_integer(rng, _):
    low = rng.randint(-120, 120)
    schema = {"type": "integer", "exclusiveMinimum": low - 1, "exclusiveMaximum": low + 30}
    return schema, lambda: low + rng.randrange(30)


def an_enum(rng, _):
    values = rng.sample([*TEXTS, None, True, 2, 0.5, -1200, 0.0, [1, {"é": None}]], 3)
    return {"enum": values}, lambda: rng.choice(values)


def an_array(rng, depth):
    (first, make_first), (rest, make), least = case(rng, depth), case(rng, depth), rng.randint(0, 2)
    schema = {"type": "array", "prefixItems": [first], "items": rest, "minItems": least}
    return schema | {"maxItems": 3}, lambda: [make_first(), make(), make()][: rng.randint(least, 3)]


def an_object(rng, depth):
    members = {key: case(rng, depth) for key in rng.sample(KEYS, rng.randint(1, 3))}
    required = rng.sample(list(members), rng.randint(0, len(members)))
    schema = {"properties": {key: each for key, (each, _) in members.items()}}

    def make():
        keys = [key for key in members if key in required or rng.random() < 0.7]
        if len(required) < len(members):
            rng.shuffle(keys)
        return {key: members[key][1]() for key in keys}

    rest = {"type": "object", "required": required}
    return rng.choice([schema | rest, {"allOf": [schema, rest]}]), make


def a_map(rng, depth):
    values, make = case(rng, depth)
    names = rng.choice([{"type": "string"}, {"enum": KEYS}, {"minLength": 1}])
    schema = {"type": "object", "propertyNames": names, "additionalProperties": values}
    return schema, lambda: {key: make() for key in rng.sample(KEYS, rng.randint(0, 2))}


def a_union(rng, depth):
    options = [case(rng, depth), case(rng, depth), ({"type": "null"}, lambda: None)]
    return {"anyOf": [schema for schema, _ in options]}, lambda: rng.choice(options)[1]()


def spell(value, rng):
    """JSON, with the escapes, the forms of numbers and the whitespace chosen by chance."""

    def space():
        return rng.choice(["", "", " ", "\n", "\r\n\t\t", "\n        "])

    def joined(texts):
        return ",".join(space() + text + space() for text in texts) or space()

    def char(letter):
        units = letter.encode("utf-16-be").hex(" ", 2).split()
        escaped = "".join("\\u" + rng.choice([unit, unit.upper()]) for unit in units)
        plain = json.dumps(letter, ensure_ascii=False)[1:-1]
        is_plain = letter.isascii() and (letter.isalnum() or letter in "_-. ")
        return plain if is_plain else rng.choice([plain, escaped, plain.replace("/", "\\/")])

    match value:
        case str():
            return '"' + "".join(map(char, value)) + '"'
        case float():
            number = Decimal(repr(value)).normalize()
            return rng.choice([repr(value), f"{number:f}", f"{number:E}", f"{value:.6e}"])
        case int() if not isinstance(value, bool):
            return str(value) + rng.choice(["", "", ".0", ".00"])
        case list():
            return "[" + joined(spell(each, rng) for each in value) + "]"
        case dict():
            gap = rng.choice(["", " "])
            pairs = (f"{spell(k, rng)}{gap}:{space()}{spell(v, rng)}" for k, v in value.items())
            return "{" + joined(pairs) + "}"
    return json.dumps(value)


def brief(rng):
    """A model that picks by chance, and likes to close what it has opened."""
    liked = {*b"\"']}),<>\\/", EOS}

    def choose(allowed, _):
        ends = [token for token in allowed if token in liked]
        visible = [token for token in allowed if token not in {*b" \t\r\n"}] or allowed
        return rng.choice(
            ends if ends and rng.random() < 0.5 else rng.choice([visible] * 5 + [allowed])
        )

    return choose


@pytest.mark.parametrize("seed", range(6))
def test_any_valid_spelling_is_allowed_and_whatever_is_allowed_is_valid(models, takes, seed):
    rng, num_ended = random.Random(seed), 0
    for _ in range(25):
        schema, make = case(rng)
        for _ in range(3):
            text = spell(make(), rng)
            jsonschema.validate(json.loads(text), schema)
            assert takes(schema, text), (schema, text)
        reply = models("hermes").rambles(brief(rng), 200, request=in_format(schema))
        if reply.reason == "stop":
            jsonschema.validate(json.loads(reply.content), schema)
            num_ended += 1
    assert num_ended > 15


@pytest.mark.parametrize("name", ["hermes", "qwen-xml", "glm-4.7", "gemma4", "lfm2", "harmony"])
def test_the_same_holds_for_arguments_in_each_notation(models, name):
    model, rng, num_ended = models(name), random.Random(name), 0
    for _ in range(40):
        schema, make = rng.choice([an_object, an_object, a_map])(rng, 1)
        tool = Tool("f", parameters=schema, strict=True)
        options = {"tools": [tool], "tool_choice": "required", "parallel_tool_calls": False}
        options["reasoning_effort"] = "none"
        arguments = make()
        if not (name == "gemma4" and "k:1" in str(arguments)):  # its colon would end the key
            reply = model.says(model.write([("", "f", arguments)]), **options)
            assert reply, (schema, arguments)
            assert json.loads(reply.calls[0][1]) == arguments, schema
        reply = model.rambles(brief(rng), 300, **options)
        if reply.reason == "tool_calls":
            jsonschema.validate(json.loads(reply.calls[0][1]), schema)
            num_ended += 1
    assert num_ended > 8


def test_bounds_hold_to_the_last_digit(takes):
    rng = random.Random(0)

    def number():
        digits = rng.choice(["0", "1", "2", "19", "199", "2001", "9"])
        return Decimal(f"{rng.choice('+-')}{digits}e{rng.randint(-3, 1)}") + 0

    for _ in range(40):
        keyword, bound = (
            rng.choice(["minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"]),
            number(),
        )
        for value in [bound, *(number() for _ in range(5))]:
            is_valid = value > bound if "inimum" in keyword else value < bound
            is_valid |= value == bound and keyword.startswith("m")
            for text in (f"{value:f}", f"{value:.5f}", f"{float(value):e}"):
                assert takes({"type": "number", keyword: float(bound)}, text) == is_valid, (
                    keyword,
                    bound,
                    text,
                )


@pytest.mark.parametrize("step", [5, 3, 20, 0.01, 0.02, 0.25, 2.5])
def test_multiples(takes, step):
    for text in [
        "0",
        "10",
        "-15",
        "12",
        "12.5",
        "12.50",
        "10.0",
        "10.00",
        "12.500",
        "0.75",
        "0.001",
    ]:
        is_valid = Fraction(text) % Fraction(str(step)) == 0
        assert takes({"type": "number", "multipleOf": step}, text) == is_valid, text


class Colour(Enum):
    RED = "röd"
    BLUE = "blå"


class Cat(BaseModel):
    kind: Literal["cat"] = "cat"


class Dog(BaseModel):
    kind: Literal["dog"] = "dog"


def of(annotation, **field):
    class Model(BaseModel):
        v: annotation = Field(**field)

    return Model.model_json_schema()


def string(**keywords):
    return {"type": "string", **keywords}


UUID = "8f14e45f-ceea-467f-a0e6-1c2d3e4f5a6b"
AB = {"type": "object", "properties": {"a": {"type": "integer"}, "b": {"type": "integer"}}}
LINKS = {
    f"d{i}": {"type": "object", "properties": {"next": {"$ref": f"#/$defs/d{(i + 1) % 900}"}}}
    for i in range(900)
}
CHAIN = {"$ref": "#/$defs/d0", "$defs": LINKS}
MANY = {"type": "object", "properties": {f"k{i}": {"const": 0} for i in range(500)}}


@pytest.mark.parametrize(
    ("schema", "good", "bad"),
    [
        (AB, [{"b": 1, "a": 2}, {}], ['{"a": 1, "a": 1}', {"c": 1}]),
        (AB | {"required": ["b", "a"]}, [{"a": 1, "b": 2}], [{"b": 2, "a": 1}]),
        (
            AB | {"additionalProperties": True},
            [{"x": "", "b": 1, "y": [], "a": 1}],
            ['{"\\u0061": ""}'],
        ),
        (AB | {"minProperties": 1, "maxProperties": 1}, [{"b": 1}], [{}, {"a": 1, "b": 1}]),
        (AB | {"required": ["b"], "maxProperties": 1}, [{"b": 1}], ['{"a"']),
        (MANY, [{"k3": 0, "k499": 0}, {"k0": 0}], [{"k4": 0, "k3": 0}]),
        (
            {"type": "object", "minProperties": 1, "maxProperties": 2},
            [{"a": 1}],
            [{}, dict.fromkeys("abc")],
        ),
        ({"patternProperties": {"^x": {"const": 1}}}, [{"x": 1, "y": 2}], [{"xy": 2}]),
        (of(UUID4), [{"v": UUID}], [{"v": UUID.replace("467f", "167f")}]),
        (of(Path), [{"v": "/tmp/ü"}], [{"v": 1}]),
        (of(dict[Colour, int]), [{"v": {"blå": 1, "röd": 2}}], [{"v": {"gul": 1}}]),
        (of(Cat | Dog, discriminator="kind"), [{"v": {"kind": "dog"}}], [{"v": {}}]),
        (string(format="starts_with", pattern="^né.*"), ['"n\\u00e9e"'], ['"ne"']),
        (string(pattern=r"^\p{Lu}\p{Ll}+$"), ['"\\u0416ук"'], ['"\\u0436ук"']),
        (string(pattern="(?i)^é(,|$)"), ['"\\u00c9"', '"é,x"'], ['"éx"']),
        (string(pattern=r"^\[[^]]{,3}\]$"), ['"[abc]"'], ['"[a]]', '"[abcd']),
        (string(pattern="^[a-c&&[^b]]{2}{2}$"), ['"acca"'], ['"b', '"ac"']),
        (
            AB | {"anyOf": [{"properties": {key: {}}} for key in "xy"]},
            [{"x": 1, "y": 1}],
            [{"a": ""}],
        ),
        ({"oneOf": [{"const": f"c{i}", "title": "t"} for i in range(2000)]}, ['"c1999"'], ['"d']),
        (CHAIN, [{"next": {"next": {}}}], [{"next": 1}]),
        (string(maxLength=1), ['"\\ud83d\\ude00"'], ['"\\ud83d"', '"\\u0061b"']),
        (string(format="date"), ['"2024-02-29"'], ['"2026-02-29"', '"2026-04-31"']),
        (string(format="date-time"), ['"2026-03-04T05:06:07.8+01:00"'], ['"2026-03-04"']),
        (string(format="duration"), ['"P1DT2H"', '"PT1.5S"'], ['"P"', '"PT"']),
        (string(format="uri"), ['"https:\\/\\/a.example/b?c=%C3#d"'], ['"a b"']),
        (string(format="email"), ['"a.b+c@d.example"'], ['"a..b@c"']),
        (string(format="ipv6"), ['"::1"', '"fe80::"', '"1:2::8"'], ['"1::2::3"', '"1:2"']),
        ({"type": "integer", "minimum": -(2**63), "maximum": 2**63 - 1}, [2**63 - 1], [2**63, 2.5]),
        ({"type": "number", "maximum": 3.4e38}, [3.4e38, -1e300], [3.41e38]),
        ({"type": "string", "enum": ["a", "bb", 1], "maxLength": 1}, ['"a"'], ['"bb"', 1]),
        ({"type": "array", "items": {"$ref": "#"}}, [[[], [[]]]], [[1]]),
        ({"type": "array"}, [[0] * 3000], ["[" + " " * 200 + "]"]),
        ({"anyOf": [string(pattern="^a$", minLength=2), {"type": "null"}]}, [None], ['"']),
    ],
)
def test_keywords(models, takes, schema, good, bad):
    for value in good:
        assert takes(schema, value if isinstance(value, str) else json.dumps(value)), value
    for value in bad:
        text, finish = (value, "length") if isinstance(value, str) else (json.dumps(value), "stop")
        assert not models("hermes").says(text, finish, request=in_format(schema)), value


@pytest.mark.parametrize("name", ["hermes", "qwen-xml"])
@pytest.mark.parametrize(
    "odd",
    [
        {"$ref": "#/$defs/absent"},
        {"$ref": "other.json"},
        {"type": "any"},
        {"enum": []},
        {"type": "integer", "minimum": 2, "maximum": 1},
        {"type": "array", "uniqueItems": True, "items": "boolean"},
        {"properties": 3, "required": True},
        {"pattern": "(?<=a)b", "format": "iban"},
        {"pattern": "\\x{110000}"},
        "string",
        False,
    ],
)
def test_an_odd_keyword_in_a_lax_tool_loosens_only_its_value(models, name, odd):
    model = models(name)
    schema = {"properties": {"odd": odd, "even": {"type": "integer"}}, "required": ["odd", "even"]}

    def says(arguments, strict=False):
        tools = [Tool("f", parameters=schema, strict=strict)]
        return model.says(model.write([("", "f", arguments)]), tools=tools)

    assert json.loads(says({"odd": [True], "even": 2}).calls[0][1]) == {"odd": [True], "even": 2}
    assert not says({"odd": [True], "even": "x"})
    assert not says({"even": 2})
    with pytest.raises(InvalidRequest, match="the tool f"):
        says({}, strict=True)


@pytest.mark.parametrize(
    "odd",
    [
        {"if": {"required": ["a"]}, "then": {"properties": {"x": {}}}},
        {"allOf": [{"$ref": "#/components/Base"}]},
        {"patternProperties": {"^(?!a)": {"type": "null"}}, "additionalProperties": False},
    ],
)
def test_a_part_that_is_left_out_takes_no_keys_away(models, odd):
    model, tools = models("hermes"), [Tool("f", parameters=AB | odd)]
    assert model.says(model.write([("", "f", {"a": 1, "x": None})]), tools=tools)
    assert not model.says(model.write([("", "f", {"a": None})]), tools=tools)
