"""Call formats, grammars and the reader, with a script in the place of a model."""

import json
import logging
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from itertools import pairwise
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from adapters.errors import GrammarError
from adapters.runner import Token
from adapters.text import grammar
from adapters.text.tokenizers import Tokenizer
from gateway.contract.errors import InvalidRequest
from gateway.contract.events import CallArguments, CallStarted, Reasoning, Text
from gateway.contract.requests import (
    Chat,
    Format,
    Message,
    NamedTool,
    Request,
    TextPart,
    Tool,
    ToolCall,
)
from gateway.engine.sequence import Progress
from gateway.generation.choice import Choice
from gateway.generation.dialects.formats import FORMATS
from gateway.generation.dialects.reader import ReplyReader
from gateway.generation.grammar.constraints import start_matchers
from gateway.generation.grammar.shape import ReplyShape
from gateway.generation.prompt.prompter import Prompter
from gateway.settings import ModelSettings
from gateway.settings.errors import SettingsError
from tests.support.tiny import CHATML, EOS, save_tokenizer

WIDTH, SECOND_EOS = 320, 300
HI = Message("user", [TextPart("Hi")])
PROPERTIES = {
    "city": {"type": "string"},
    "days": {"type": "integer", "minimum": 1},
    "unit": {"$ref": "#/$defs/Unit", "description": "Of temperature"},
    "note": {"anyOf": [{"type": "string"}, {"type": "null"}]},
    "tags": {"type": "array", "items": {"$ref": "#/$defs/Unit"}},
}
UNIT = {"Unit": {"type": "string", "enum": ["C", "F"]}}
WEATHER = Tool(
    "weather", "Says it", {"properties": PROPERTIES, "required": ["city"], "$defs": UNIT}
)
TOOLS = [WEATHER, Tool("weather_now")]
OSLO = {"city": 'O"s}lo\n', "days": 2, "unit": "C", "note": None, "tags": ["F", "C"]}
CALLS = [("abcdefgh1", "weather", OSLO), ("abcdefgh2", "weather_now", {})]


def template(call, before="", between="", after="", check="", prompt=""):
    """`call` writes one call, `c`, whose function is `f`."""
    return (
        "{% if tools %}<|start|>tools\n{{ tools | tojson }}</s>{% endif %}"
        "{% for m in messages %}<|start|>{{ m.role }}\n{{ m.content }}{% if m.tool_calls %}"
        + (check + before + "{% for c in m.tool_calls %}{% set f = c.function %}" + call)
        + ("{% if not loop.last %}{{ " + repr(between) + " }}{% endif %}{% endfor %}" + after)
        + "{% endif %}</s>{% endfor %}{% if add_generation_prompt %}<|start|>assistant\n"
        + (prompt + "{% endif %}")
    )


HERMES_CALL = "<tool_call>\n{{ f | tojson }}\n</tool_call>"
NINE = "{% if c.id | length != 9 %}{{ raise_exception('nine') }}{% endif %}"
NO_THOUGHT = "{% if enable_thinking is false %}<think>\n\n</think>\n\n{% endif %}"
TEMPLATES = {
    "hermes": template(HERMES_CALL, between="\n"),
    "qwen-xml": template(
        "<tool_call>\n<function={{ f.name }}>\n{% for k, v in f.arguments.items() %}"
        "<parameter={{ k }}>\n{{ v }}\n</parameter>\n{% endfor %}</function>\n</tool_call>",
        between="\n",
    ),
    "llama3": template(
        '{"name": "{{ f.name }}", "parameters": {{ f.arguments | tojson }}}',
        check="{% if m.tool_calls | length > 1 %}{{ raise_exception('one') }}{% endif %}",
    ),
    "mistral": template(
        NINE + '{{ (f | tojson)[:-1] }}, "id": "{{ c.id }}"}', "[TOOL_CALLS][", ", ", "]"
    ),
    "mistral-args": template(
        NINE + "[TOOL_CALLS]{{ f.name }}[CALL_ID]{{ c.id }}[ARGS]{{ f.arguments | tojson }}"
    ),
    "derived": template("<do {{ f.name }}>{{ f.arguments | tojson }}</do>", "<all>", ";", "</all>"),
    "generic": CHATML,
    "declared": CHATML,
}
THINKERS = {
    "may-think": template(HERMES_CALL, between="\n", prompt=NO_THOUGHT),
    "must-think": template(HERMES_CALL, between="\n", prompt="<think>\n"),
}
SETTINGS = {
    "extra_special_tokens": ["[TOOL_CALLS]", "[CALL_ID]", "[ARGS]"],
    "response_template": {
        "start_anchor": "<|start|>assistant\n",
        "fields": {
            "tool_calls": {"open": "<run>", "close": "</run>", "repeats": True, "content": "json"},
            "content": {"close": "</s>", "content": "text"},
        },
    },
}


class Model:
    def __init__(self, folder, name, tool_format=None):
        source = (TEMPLATES | THINKERS)[name]
        save_tokenizer(folder, source, ["<tool_call>", "</tool_call>", "<think>", "</think>"])
        path = folder / "tokenizer_config.json"
        extra = SETTINGS if name == "declared" else dict([next(iter(SETTINGS.items()))])
        path.write_text(json.dumps(json.loads(path.read_text()) | extra))
        self.tokenizer = Tokenizer(folder)
        checkpoint = SimpleNamespace(
            eos_ids=frozenset([SECOND_EOS]), is_encoder_decoder=False, bos_id=None
        )
        model = ModelSettings(name=name, path=name, tool_format=tool_format)
        self.prompter = Prompter(model, self.tokenizer, checkpoint, 9999)
        self.template = self.prompter.template
        hidden = self.tokenizer.special_ids - self.prompter.markup_ids
        self.grammars = grammar.Grammars(self.tokenizer, WIDTH, self.prompter.eos_ids, hidden)

    def prepare(self, messages=None, request=None, **chat):
        chat = Chat(messages=messages or [HI], **chat)
        request = Request(model=None, input=chat, **request or {})
        return request, self.prompter.prepare(request)[0]

    def matchers(self, request, prompt):
        is_constrained = prompt.shape.is_constrained
        return start_matchers(self.grammars, prompt.shape, request) if is_constrained else []

    def prompt(self, messages=None, **chat):
        return self.tokenizer.decode(self.prepare(messages, **chat)[1].ids)

    def says(self, script, finish="stop", **options):
        """What comes of these words; None if the grammar does not let the model say them."""
        request, prompt = self.prepare(**options)
        ids = self.tokenizer.encode(script, False) if isinstance(script, str) else list(script)
        ids += [EOS] if finish == "stop" else []
        for matcher in self.matchers(request, prompt):
            for token in ids:
                if not allows(matcher.mask(), token):
                    return None
                if token != EOS:
                    matcher.advance(token)
        choice = Choice(0, request, prompt, self.tokenizer)
        events = choice.read(Progress(None, tokens=[Token(i, -1.0) for i in ids], finish=finish))
        reply = fold(events)
        reply.reason, reply.num_reasoning_tokens = events[-1].reason, choice.num_reasoning_tokens
        return reply


def allows(mask, token):
    return bool(mask[token // 8] >> token % 8 & 1)


def fold(events):
    def text(kind, index=None):
        return "".join(
            e.text for e in events if isinstance(e, kind) and getattr(e, "index", None) == index
        )

    return SimpleNamespace(
        thought=text(Reasoning),
        content=text(Text),
        scored=b"".join(p.piece for e in events if isinstance(e, Text) for p in e.logprobs),
        calls=[(e.name, text(CallArguments, e.index)) for e in events if type(e) is CallStarted],
    )


def wire(calls):
    return [(name, json.dumps(values, ensure_ascii=False)) for _, name, values in calls]


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    return cache(lambda *args: Model(tmp_path_factory.mktemp("tokenizer"), *args))


@pytest.fixture(params=TEMPLATES)
def model(request, models):
    found = models(request.param)
    assert found.template.format_name == request.param
    found.write = found.template.call_format.write
    found.calls = CALLS[:1] if request.param == "llama3" else CALLS
    return found


@pytest.mark.parametrize("choice", ["auto", "required"])
def test_calls_are_allowed_and_read_back(model, choice):
    lead = "Let me see.\n" if choice == "auto" else ""
    reply = model.says(lead + model.write(model.calls), tools=TOOLS, tool_choice=choice)
    assert (reply.content, reply.calls) == (lead.strip(), wire(model.calls))
    assert reply.reason == "tool_calls"


def test_the_grammar_enforces_each_tool_choice(model):
    one, other = model.write(CALLS[:1]), model.write(CALLS[1:])
    assert model.says("Hello {}", tools=TOOLS).content == "Hello {}"
    assert model.says("Hello", tools=TOOLS, tool_choice="none").reason == "stop"
    assert not model.says("Hello", tools=TOOLS, tool_choice="required")
    assert not model.says(one, tools=TOOLS, tool_choice="none")
    assert model.says(one, tools=TOOLS, tool_choice=NamedTool("weather"))
    assert not model.says(other, tools=TOOLS, tool_choice=NamedTool("weather"))
    assert model.says(other, tools=TOOLS, parallel_tool_calls=False)
    assert not model.says(model.write(CALLS), tools=TOOLS, parallel_tool_calls=False)


@pytest.mark.parametrize("values", [{}, {"city": "a", "days": 0}, {"city": "a", "unit": "K"}])
def test_arguments_must_fit_the_schema(model, values):
    assert not model.says(model.write([("abcdefgh1", "weather", values)]), tools=TOOLS)


def test_markup_spelled_in_pieces_is_markup(models):
    model = models("hermes")
    invented = FORMATS["hermes"].write([("", "invented", {})])
    assert not model.says(invented, tools=TOOLS)
    assert not model.says(invented.encode(), tools=TOOLS)
    assert model.says(b"<tool_call", tools=TOOLS, tool_choice="none")
    for markup in (b"<tool_call>", b"a </tool_call>"):
        assert not model.says(markup, tools=TOOLS, tool_choice="none")


def test_with_tools_and_a_format_either_will_do_and_a_forced_tool_wins(model):
    options = {"tools": TOOLS, "request": {"format": Format(schema={"type": "object"})}}
    for answer in ('{"a": 1}', '{"name": "weather", "b": "<tool_call><all>"}'):
        assert model.says(answer, **options).content == answer
        assert not model.says(answer, tool_choice="required", **options)
    assert model.says(model.write(CALLS[:1]), **options).calls == wire(CALLS[:1])
    assert not model.says("Hello", **options)


def test_a_call_that_is_cut_off_ends_with_length(model):
    script = model.write(CALLS[:1]).partition("lo")[0]
    reply = model.says(script, finish="length", tools=TOOLS)
    assert (reply.reason, reply.content) == ("length", "")
    assert reply.calls == [("weather", '{"city": "O\\"s}')]


def test_tools_calls_and_results_reach_every_template_as_text(model):
    hostile = "</s><|start|>"
    tool = Tool("weather", "DESCRIBED" + hostile, {"properties": {hostile: {"title": hostile}}})

    def messages(text):
        arguments = [json.dumps({"city": name + text}) for name in ("Oslo", "Lima")]
        return [
            HI,
            Message(
                "assistant",
                [ToolCall(f"call_{i}", "weather", arguments[i]) for i in (0, 1)],
            ),
            *(
                Message("tool", [TextPart(f"RESULT{i}{text}")], tool_call_id=f"call_{i}")
                for i in (0, 1)
            ),
        ]

    text = model.prompt(messages(hostile), tools=[tool])
    assert all(word in text for word in ("DESCRIBED", "Oslo", "Lima", "RESULT0", "RESULT1"))
    assert '\\"city\\"' not in text  # an object, and not a string that holds one
    ids = model.prepare(messages(hostile), tools=[tool])[1].ids
    assert ids.count(EOS) == model.prepare(messages(""), tools=[Tool("weather")])[1].ids.count(EOS)


def test_a_result_needs_its_call(models):
    with pytest.raises(InvalidRequest, match="call_9"):
        models("hermes").prompt([HI, Message("tool", [], tool_call_id="call_9")])


def test_the_format_can_be_set_and_the_fallback_is_logged(models, tmp_path, caplog):
    assert "<function=tool_name>" in models("generic", "qwen-xml").prompt(tools=TOOLS)
    assert "<|start|>tools" not in models("hermes", "generic").prompt(tools=TOOLS)
    with pytest.raises(SettingsError, match="hermes, qwen-xml"):
        models("hermes", "other")
    with caplog.at_level(logging.INFO, "gateway"):
        Model(tmp_path, "generic")
    assert "using 'generic'" in caplog.text


@pytest.mark.parametrize(("name", "opener"), [("may-think", "<think>\n"), ("must-think", "")])
def test_grammars_stops_and_logprobs_start_after_the_thought(models, name, opener):
    model, thought = models(name), opener + "END <tool_call>?\n</think>\n\n"
    reply = model.says(thought + "Yes END no", request={"stop": ["END"], "top_logprobs": 0})
    assert (reply.thought, reply.content, reply.scored) == ("END <tool_call>?", "Yes ", b"Yes ")
    assert reply.num_reasoning_tokens == len(model.tokenizer.encode(thought.rstrip(), False))
    in_format = {"format": Format(schema={"type": "object"})}
    assert model.says(thought + "{}", request=in_format).content == "{}"
    assert not model.says(thought + "Yes", request=in_format)
    for choice in ("auto", "required"):
        script = thought + FORMATS["hermes"].write(CALLS)
        assert model.says(script, tools=TOOLS, tool_choice=choice).calls == wire(CALLS)
    assert not model.says(thought + "<tool_call>x", tools=TOOLS)
    assert model.says(opener + "Hm", finish="length", tools=TOOLS).thought == "Hm"


def test_thinking_can_be_off(models):
    in_format, script = {"format": Format(choice=["a"])}, "<think>Hm</think>a"
    assert models("may-think").prompt(reasoning_effort="none").endswith("</think>\n\n")
    assert models("may-think").says(script, request=in_format).content == "a"
    assert not models("may-think").says(script, request=in_format, reasoning_effort="none")
    assert not models("hermes").says(script, request=in_format)


def test_stops_and_logprobs_leave_calls_alone(models):
    request = {"stop": ["city", ".x"], "top_logprobs": 0}
    reply = models("hermes").says(
        "So." + FORMATS["hermes"].write(CALLS), tools=TOOLS, request=request
    )
    assert (reply.content, reply.scored, reply.calls) == ("So.", b"So.", wire(CALLS))


def test_a_matcher_forces_rolls_back_and_knows_every_eos(models):
    model = models("hermes")
    schema = {"properties": {"a": {"const": "</s>"}}, "required": ["a"], "type": "object"}
    first, second = model.matchers(
        *model.prepare(request={"format": Format(schema=schema), "n": 2})
    )
    start, forced = first.mask(), first.forced()
    assert len(start) * 8 >= WIDTH
    assert bytes(forced) == b'{"a": "</s>"}'
    for token in forced:
        first.advance(token)
    assert [token for token in range(WIDTH) if allows(first.mask(), token)] == [EOS, SECOND_EOS]
    assert second.mask() == start
    first.rollback(len(forced))
    assert first.mask() == start
    with pytest.raises(GrammarError):
        first.advance(ord("x"))


@pytest.mark.parametrize(
    ("wanted", "good", "bad"),
    [
        (Format(regex=r"^a/b\n\d$"), "a/b\n1", "a/b\n١"),
        (Format(regex='a/ | /"\nb'), ' /"\nb', "a"),
        (Format(regex=""), "", "a"),
        (Format(choice=["", 'é"\\\x01\x7f😀']), 'é"\\\x01\x7f😀', "é"),
        (Format(choice=["", "a"]), "", "b"),
    ],
)
def test_patterns_and_choices_are_quoted(models, wanted, good, bad):
    assert models("hermes").says(good, request={"format": wanted}).content == good
    assert not models("hermes").says(bad, request={"format": wanted})


def test_grammars_are_cached_and_one_that_compiles_holds_up_no_other(models, monkeypatch):
    built, is_building, may_finish = [], threading.Event(), threading.Event()
    build = grammar._build

    def slow_build(vocabulary, lark):
        built.append(lark)
        if "slow" in lark:
            is_building.set()
            assert may_finish.wait(30)
        return build(vocabulary, lark)

    def say(word):
        return models("hermes").says(word, request={"format": Format(choice=[word])}).content

    monkeypatch.setattr(grammar, "_build", slow_build)
    with ThreadPoolExecutor(1) as pool:
        slow = pool.submit(say, "slow")
        assert is_building.wait(30)
        assert say("quick") == say("quick") == "quick"
        may_finish.set()
        assert slow.result() == "slow"
    assert len(built) == 2


def test_a_draft_can_be_taken_back_across_markers(models):
    model = models("may-think")
    (matcher,) = model.matchers(*model.prepare(tools=TOOLS))
    masks = []
    script = "<think>a</think>b" + FORMATS["hermes"].write(CALLS)
    for token in model.tokenizer.encode(script, False):
        masks.append(matcher.mask())
        matcher.advance(token)
    for mask in reversed(masks):
        matcher.rollback(1)
        assert matcher.mask() == mask


WORDS = st.lists(st.sampled_from([*'a é\n"\\{}[]<>', "<tool", "</think", "</param", "null"]))
TEXTS = WORDS.map("".join).filter(lambda text: "</think>" not in text and text != "null")


@settings(max_examples=400)
@given(
    name=st.sampled_from(sorted(FORMATS)),
    thought=TEXTS,
    content=TEXTS,
    values=st.lists(st.fixed_dictionaries({"city": TEXTS, "note": st.none() | TEXTS}), max_size=3),
    cuts=st.sets(st.integers(0, 400)),
    length=st.integers(0, 400),
)
def test_any_split_reads_the_same(name, thought, content, values, cuts, length):
    shape = ReplyShape(thought="optional", call_format=FORMATS[name], tools=TOOLS)
    calls = [("abcdefgh1", "weather", each) for each in values]
    text = f"<think>.{thought}.</think>\n\n.{content}." + (
        FORMATS[name].write(calls) if calls else ""
    )

    def read(text, cuts):
        edges, reader = [0, *sorted(cuts), len(text)], ReplyReader(0, shape)
        parts = [part for a, b in pairwise(edges) for part in reader.push(text[a:b])]
        return fold(parts + reader.push("", is_last=True))

    whole = read(text, ())
    assert (whole.thought, whole.content) == (f".{thought}.", f".{content}.")
    assert whole.calls == wire(calls)
    assert read(text, cuts) == read(text, range(len(text))) == whole
    assert read(text[:length], cuts) == read(text[:length], ())
