"""One sequence's place in a grammar, and the cache of grammars."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from adapters.errors import GrammarError
from adapters.runner import allows
from adapters.text import grammar
from gateway.contract.requests import Format, Tool
from tests.support.scripted import SECOND_EOS, WIDTH, accepts
from tests.support.tiny import EOS


def test_a_matcher_forces_rolls_back_and_knows_every_eos(families):
    model = families("granite4")
    first, second = model.constraints(
        *model.prepare(request={"format": Format(choice=["a</s>"]), "n": 2})
    )
    start, forced = first.mask(), first.expected()
    assert len(start) * 8 >= WIDTH
    assert bytes(forced) == b"a</s>"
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
def test_patterns_and_choices_are_quoted(families, wanted, good, bad):
    assert families("granite4").says(good, request={"format": wanted}).content == good
    assert not families("granite4").says(bad, request={"format": wanted})


def test_grammars_are_cached_and_one_that_compiles_holds_up_no_other(families, monkeypatch):
    built, is_building, may_finish = [], threading.Event(), threading.Event()
    build = grammar._build

    def slow_build(vocabulary, lark):
        built.append(lark)
        if "slow" in lark:
            is_building.set()
            assert may_finish.wait(30)
        return build(vocabulary, lark)

    def say(word):
        return families("granite4").says(word, request={"format": Format(choice=[word])}).content

    monkeypatch.setattr(grammar, "_build", slow_build)
    with ThreadPoolExecutor(1) as pool:
        slow = pool.submit(say, "slow")
        assert is_building.wait(30)
        assert say("quick") == say("quick") == "quick"
        may_finish.set()
        assert slow.result() == "slow"
    assert len(built) == 2


def test_a_draft_can_be_taken_back_across_markers(families):
    model = families("qwen3")
    (matcher,) = model.constraints(*model.prepare(tools=[Tool("ring")], max_reasoning_tokens=1))
    masks = []
    script = "<think>a\n</think>b" + model.write([("", "ring", {})] * 2)
    for token in model.tokenizer.encode(script, False):
        masks.append(matcher.mask())
        matcher.advance(token)
    for mask in reversed(masks):
        matcher.rollback(1)
        assert matcher.mask() == mask


@pytest.mark.parametrize(
    ("said", "expected"),
    [
        ('{"', 'name":'),
        ("{\n", '  "name":'),
        ('{"name": "Zoë",', ' "town":'),
        ('{\n\t"name": "Zoë",\n', '\t"town":'),
        ('{"name": "Zoë", "town": "O', 'slo", "zip":'),
        ('{"name": "Zoë,', ""),
    ],
)
def test_the_next_key_is_guessed_in_the_layout_so_far(families, said, expected):
    properties = {"name": {"type": "string"}, "town": {"enum": ["Oslo", "Lima"]}, "zip": {}}
    schema = {"type": "object", "properties": properties, "required": list(properties)}
    model = families("plain")
    (matcher,) = model.constraints(*model.prepare(request={"format": Format(schema)}))
    assert accepts(matcher, said.encode())
    mask = matcher.mask()
    assert (bytes(matcher.expected()), matcher.mask()) == (expected.encode(), mask)
