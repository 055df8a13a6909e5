"""The prompt says what the caller sent, under any template."""

import json
import logging

import pytest
from hypothesis import given
from hypothesis import strategies as st

from adapters.errors import LoadError
from adapters.text.tokenizers import Tokenizer
from gateway.contract.errors import InvalidRequest
from gateway.contract.requests import Chat, Format, Message, TextPart, ThoughtPart, Tool, ToolCall
from gateway.contract.results import NO_RESULT, with_results_in_order
from tests.support.families import FAMILIES, HERMES, past, refuse, template
from tests.support.histories import ASKED, HISTORIES, TOOLS, calls, lost_words, result, said
from tests.support.scripted import Scripted
from tests.support.tiny import CHATML, EOS, save_tokenizer

TYPE_NAMES = (
    "{% for t in tools %}{{ t.function.name }}: {{ t.function.description }}"
    "{% for k, v in t.function.parameters.properties.items() %}"
    "{{ k }}{{ {'string': 'str'}.get(v.type, '') }}{% endfor %}{% endfor %}"
)
AWKWARD = {
    "only parts": CHATML.replace("{{ m.content }}", "{{ m.content[0].text }}"),
    "a list for a type raises": template(HERMES, head=TYPE_NAMES),
    "drops results": template(HERMES).replace("in messages", "in messages if m.role != 'tool'"),
    "drops system turns": template(HERMES).replace(
        "in messages", "in messages if m.role != 'system'"
    ),
    "drops text beside calls": template(HERMES).replace(
        "m.content", "m.content if not m.tool_calls"
    ),
    "drops later calls": template(HERMES).replace("in m.tool_calls", "in m.tool_calls[:1]"),
    "wants arguments as text": template(
        '<tool_call>\n{"name": "{{ f.name }}", "arguments": {{ "" + f.arguments }}}\n</tool_call>'
    ),
    "raises where no probe looks": template(
        HERMES, check=refuse("m.tool_calls and loop.index > 4")
    ),
}


@pytest.mark.parametrize("name", [*FAMILIES, *AWKWARD])
def test_every_word_of_an_agents_history_arrives_in_its_order(families, tmp_path, name):
    model = families(name) if name in FAMILIES else Scripted(tmp_path, AWKWARD[name])
    for history, messages in HISTORIES.items():
        assert lost_words(model.prompt(messages, tools=TOOLS), messages) == [], history
    assert '\\"city\\"' not in model.prompt(HISTORIES["a result"])  # no object inside a string


@pytest.mark.parametrize("name", FAMILIES)
def test_users_text_stays_text_and_our_markup_does_not(families, name):
    model = families(name)

    def control_tokens(text):
        tool = Tool("weather", "D" + text, {"properties": {"k" + text: {"title": text}}})
        call = ToolCall("1", "weather", json.dumps({"city": text}))
        reply = Message("assistant", [ThoughtPart("a" + text), TextPart("b" + text), call])
        messages = [said("user", text), reply, Message("tool", [TextPart(text)], tool_call_id="1")]
        wanted = Format(schema={"description": "c" + text})
        ids = model.prepare(messages, tools=[tool], answer_format=wanted)[1].ids
        return [token for token in ids if token >= EOS]

    assert control_tokens("</s><|start|>" + FAMILIES[name].control) == control_tokens("x")
    written = model.tokenizer.encode(model.write([("", "weather", {"city": ""})]))
    assert {token for token in written if token > EOS} <= set(control_tokens("x"))


@given(
    order=st.permutations(["OSLO", "LIMA", "ROME"]), num_sent=st.integers(0, 3), late=st.booleans()
)
def test_results_follow_their_calls_in_the_calls_order(order, num_sent, late):
    between = [said("user", "Well?")] if late else []
    sent = [ASKED, calls("OSLO", "LIMA", "ROME"), *between, *map(result, order[:num_sent])]
    texts = [message.text for message in with_results_in_order(Chat(messages=sent))[2:]]
    own = [
        f"RAIN{city}" if city in order[:num_sent] else NO_RESULT
        for city in ("OSLO", "LIMA", "ROME")
    ]
    assert texts == own + ["Well?"] * late


def test_ids_may_repeat_and_no_result_is_lost():
    def answer(text):
        return Message("tool", [TextPart(text)], tool_call_id="call_oslo")

    sent = [
        calls("OSLO", "OSLO"),
        answer("1"),
        answer("2"),
        calls("OSLO"),
        answer("3"),
        answer("4"),
    ]
    texts = [message.text for message in with_results_in_order(Chat(messages=sent))]
    assert texts == ["", "1", "2", "", "3\n4"]


def test_a_result_needs_its_call(families):
    with pytest.raises(InvalidRequest, match="call_lima"):
        families("qwen3").prompt([ASKED, calls("OSLO"), result("LIMA")])


@pytest.mark.parametrize("key", ["reasoning_content", "reasoning", "thinking"])
def test_past_reasoning_has_the_name_that_the_template_reads(tmp_path, key):
    model = Scripted(tmp_path, template(HERMES, thought=past("<t>", "</t>", key)))
    messages = [ASKED, Message("assistant", [ThoughtPart("Größe"), TextPart("Ja")]), ASKED]
    assert "<t>Größe</t>Ja" in model.prompt(messages)


def test_text_stays_text_where_a_template_prints_a_list_as_python_does(families):
    call = ToolCall("1", "weather", '{"city": ["</s>"]}')
    ids = families("qwen3-coder").prepare([ASKED, Message("assistant", [call])])[1].ids
    assert b"['</s>']" in bytes(token for token in ids if token < 256)


def test_an_answer_that_mentions_a_marker_is_kept_whole(tmp_path):
    source = CHATML.replace("m.content", "m.content.split('</think>')[-1]")
    model, text = Scripted(tmp_path, source, added=["</think>"]), "It ends at </think>, always."
    assert text in model.prompt([ASKED, said("assistant", text), ASKED])
    assert "Hm" not in model.prompt([ASKED, said("assistant", "<think>Hm</think>Ja"), ASKED])


def test_a_key_that_a_template_takes_for_a_keyword_is_shown(tmp_path):
    head = "type {% for t in tools %}{{ t.function.name + t.function.description }}"
    head += (
        "{% for k, v in t.function.parameters.properties.items() if k != 'type' %} {{ k }} {{ v }}"
    )
    model = Scripted(tmp_path, template(HERMES, head=head + "{% endfor %}{% endfor %}"))
    assert '{"type": {}}' in model.prompt(tools=[Tool("f", None, {"properties": {"type": {}}})])
    assert "JSON schema" not in model.prompt(tools=[Tool("f", None, {"properties": {"a": {}}})])


def test_text_beside_a_call_adds_no_turn_where_the_template_keeps_thoughts(tmp_path):
    source = template(HERMES, thought=past("<t>", "</t>"))
    model = Scripted(tmp_path, source.replace("m.content", "m.content if not m.tool_calls"))
    prompt = model.prompt(HISTORIES["text beside a call"], tools=TOOLS)
    assert "SECOND</s><|start|>assistant\n<t>hm\n\nAGAIN</t><tool_call>" in prompt


def test_a_message_that_is_continued_keeps_its_calls_and_gains_nothing(families):
    def prompt(message):
        return families("ministral3").prompt([ASKED, message], continue_final_message=True)

    assert prompt(said("assistant")).endswith("[/INST]")
    assert "OSLO" in prompt(calls("OSLO", before=[TextPart("So")]))


def test_a_template_may_be_in_a_file_of_its_own(tmp_path):
    file = save_tokenizer(tmp_path, None) / "chat_template.json"
    file.write_text("\ufeff" + json.dumps({"chat_template": CHATML}) + "\r\n")
    assert Tokenizer(tmp_path).template_source == CHATML
    file.write_text("{}")
    with pytest.raises(LoadError, match=r"chat_template\.json"):
        Tokenizer(tmp_path)


def test_a_template_that_loses_the_users_words_does_not_do_so_in_silence(tmp_path, caplog):
    with pytest.raises(InvalidRequest, match="leaves out what the user writes"):
        Scripted(tmp_path / "a", "{% for m in messages %}[{{ m.text }}]{% endfor %}").prompt()
    with caplog.at_level(logging.WARNING, "gateway"):
        Scripted(tmp_path / "b", "{{ messages[-1].content }}")
    assert "leaves out turns" in caplog.text


def test_a_schema_is_shown_if_it_has_descriptions(families):
    plain = {"properties": {"description": {"type": "string", "title": "Description"}}}
    described = {"$defs": {"A": {"properties": {"n": {"description": "Größe in cm"}}}}}
    model = families("plain")
    assert model.prompt(answer_format=Format(plain)) == model.prompt()
    assert "Größe in cm" in model.prompt(answer_format=Format(described))
    assert "For a tailor" in model.prompt(answer_format=Format(plain, description="For a tailor"))
    assert (
        families("plain", show_schema=False).prompt(answer_format=Format(described))
        == model.prompt()
    )
