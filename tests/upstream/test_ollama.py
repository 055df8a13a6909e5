"""Ollama, by its own API."""

import json

import pytest

from gateway.upstream.ollama import LAST_WORDS
from tests.support.server import CHAT, text_of, user
from tests.upstream.replies import RAIN, TOOLS, called, ollama_lines, ollama_says, shaped

WHOLE = {"truncate": False, "shift": False}


@pytest.fixture
def ollama(mocks):
    mocks["ollama"].script = ollama_says("Hei")
    return mocks["ollama"]


def test_a_chat_is_never_cut_and_has_every_sampling_field(gateway, ollama):
    ollama.script = ollama_lines({"message": {"thinking": "Hm"}}, {"message": {"content": '"ø"'}})
    call = {"id": "c", "function": {"name": "rain", "arguments": '{"city":"Bodø"}'}}
    result = {"role": "tool", "tool_call_id": "c", "content": "ja"}
    messages = [user("x"), {"role": "assistant", "tool_calls": [call]}, result]
    sampling = {"top_k": 3, "min_p": 0.1, "temperature": 1, "seed": 4}
    shape = shaped({"enum": ["ø"]})
    reply = gateway.chat(model="ollama", messages=messages, response_format=shape, **sampling)
    assert (text_of(reply), reply["choices"][0]["message"]["reasoning_content"]) == ('"ø"', "Hm")
    assert (reply["usage"]["prompt_tokens"], reply["usage"]["completion_tokens"]) == (9, 2)
    [(path, _, sent)] = ollama.requests
    assert (path, WHOLE.items() <= sent.items()) == ("/api/chat", True)
    assert (sent["options"], sent["format"]) == (sampling | {"num_predict": 8}, {"enum": ["ø"]})
    assert sent["messages"][1]["tool_calls"][0]["function"]["arguments"] == {"city": "Bodø"}
    assert sent["messages"][2]["tool_name"] == "rain"


@pytest.mark.parametrize("ending", ["", "</s>assistant\n"])
def test_its_template_decides_whether_a_last_message_is_continued(gateway, ollama, ending):
    rendering = json.dumps(
        {"_debug_info": {"rendered_template": f"x assistant\n{LAST_WORDS}{ending}"}}
    ).encode()
    ollama.answer = lambda body: (
        200,
        [rendering] if "_debug_render_only" in body else ollama.script,
    )
    body = {"model": "ollama", "messages": [user("x"), {"role": "assistant", "content": "Så"}]}
    assert text_of(gateway.post(CHAT, **body, continue_final_message=not ending)) == "Hei"
    assert (
        "continue" in gateway.refusal(CHAT, **body, continue_final_message=bool(ending))["message"]
    )


def test_a_completion_gets_no_template(gateway, ollama):
    line = {"response": "ß", "logprobs": [{"token": "ß", "logprob": -1}]}
    ollama.script = ollama_lines(line, reason="length")
    reply = gateway.complete("Stra", model="ollama", logprobs=0, n=2)
    assert [choice["logprobs"]["tokens"] for choice in reply["choices"]] == [["ß"], ["ß"]]
    assert [(path, sent["raw"]) for path, _, sent in ollama.requests] == [
        ("/api/generate", True)
    ] * 2


def test_a_forced_call_is_enforced_by_a_schema(gateway, ollama):
    ollama.script = ollama_says('{"name": "rain", "argum', 'ents": {"city": "東京"}}')
    for choice, num_tools in (("required", 2), (RAIN, 1)):
        reply = gateway.chat(model="ollama", tools=TOOLS, tool_choice=choice)
        assert (called(reply), text_of(reply)) == ([("rain", {"city": "東京"})], None)
        schema = ollama.bodies[-1]["format"]
        assert len(schema["anyOf"]) == num_tools
        assert schema["$defs"]["tool0"]["properties"]["city"]["$ref"] == "#/$defs/tool0/$defs/name"
    ollama.script = ollama_says("No.")
    body = {"model": "ollama", "messages": [user("x")], "tools": TOOLS, "tool_choice": "required"}
    assert gateway.refusal(CHAT, 502, **body)["param"] == "tool_choice"


@pytest.mark.parametrize(("parallel", "names"), [(True, ["sun", "rain"]), (False, ["sun"])])
def test_a_reply_ends_at_its_first_call_where_only_one_may_come(gateway, ollama, parallel, names):
    made = [{"function": {"name": name, "arguments": {}}} for name in ("sun", "rain")]
    ollama.script = ollama_lines(*({"message": {"tool_calls": [call]}} for call in made))
    reply = gateway.chat(model="ollama", tools=TOOLS, parallel_tool_calls=parallel)
    assert [name for name, _ in called(reply)] == names


def test_an_effort_is_left_out_for_a_model_that_cannot_think(gateway, ollama):
    refusal = 400, [json.dumps({"error": '"m" does not support thinking'}).encode()]
    ollama.answer = lambda body: refusal if body.get("think") else (200, ollama_says("Hei"))
    assert text_of(gateway.chat(model="ollama", reasoning_effort="low")) == "Hei"
    gateway.chat(model="ollama", max_reasoning_tokens=0)
    assert [body.get("think") for body in ollama.bodies] == ["low", None, False]


@pytest.mark.parametrize(
    "script", [[b'{"error": "boom"}\n'], [b"[]\n"], ollama_lines(reason="load")]
)
def test_a_broken_reply_is_an_error(gateway, ollama, script):
    ollama.script = script
    error = gateway.refusal(CHAT, 502, model="ollama", messages=[user("x")])
    assert error["code"] == "upstream_failed"


def test_an_embeddings_input_is_never_cut(gateway, ollama):
    ollama.script = [json.dumps({"embeddings": [[1, 0], [0, 1]], "prompt_eval_count": 7}).encode()]
    reply = gateway.client.embeddings.create(model="ollama", input=["å", "b"])
    assert ([row.embedding for row in reply.data], reply.usage.prompt_tokens) == (
        [[1, 0], [0, 1]],
        7,
    )
    [(path, _, sent)] = ollama.requests
    assert (path, sent["truncate"]) == ("/api/embed", False)
