"""What is refused and what is made up for, engine by engine."""

import json
import threading

import pytest

from tests.support.mock_engine import chunk
from tests.support.server import CHAT, COMPLETIONS, streamed_text, text_of, user, wait_for
from tests.upstream.replies import (
    CITY,
    RAIN,
    TOOLS,
    called,
    calls,
    ollama_says,
    says,
    shaped,
    usage,
)

ENDS_WITH_ASSISTANT = {"messages": [user("x"), {"role": "assistant", "content": "Så"}]}
CONTINUED = ENDS_WITH_ASSISTANT | {"continue_final_message": True}


@pytest.mark.parametrize(
    ("models", "fields", "param"),
    [
        ("tgi ollama", {"logit_bias": {"5": 9}}, "logit_bias"),
        ("tgi ollama", {"ignore_eos": True}, "ignore_eos"),
        ("tgi ollama", {"chat_template_kwargs": {"a": 1}}, "chat_template_kwargs"),
        ("tgi ollama llama", {"cache_salt": "s"}, "cache_salt"),
        ("tgi llama", ENDS_WITH_ASSISTANT, "messages"),
        ("tgi", CONTINUED | {"tools": TOOLS}, "continue_final_message"),
        ("tgi told", {"top_k": 5}, "top_k"),
        ("tgi", {"min_p": 0.1}, "min_p"),
        ("tgi", {"presence_penalty": 0.5}, "presence_penalty"),
        ("tgi", {"reasoning_effort": "low"}, "reasoning_effort"),
        ("tgi", {"response_format": {"type": "json_object"}}, "response_format"),
        ("tgi other", {"max_reasoning_tokens": 5}, "max_reasoning_tokens"),
        ("tgi ollama llama", {"prompt": "x", "echo": True, "logprobs": 1}, "echo"),
        ("tgi ollama llama", {"prompt": "x", "max_tokens": 0}, "max_tokens"),
        ("tgi ollama", {"prompt": [1, 2]}, "prompt"),
        ("tgi ollama", {"prompt": ""}, "prompt"),
        ("tgi", {"prompt": "x", "logprobs": 0}, "logprobs"),
    ],
)
def test_what_would_be_ignored_is_refused_and_not_sent(gateway, mocks, models, fields, param):
    path = COMPLETIONS if "prompt" in fields else CHAT
    body = fields if "prompt" in fields else {"messages": [user("x")]} | fields
    for model in models.split():
        assert gateway.refusal(path, model=model, stream=True, **body)["param"] == param
    assert not any(mock.requests for mock in mocks.values())


@pytest.mark.parametrize("model", ["other", "inhouse"])
def test_an_unknown_server_and_inhouse_get_the_request_as_it_is(gateway, mocks, model):
    mocks[model].script = [chunk("stop"), chunk("stop", 1)]
    fields = {"n": 2, "seed": -1, "stop": list("abcde"), "tool_choice": "none", "top_k": 3}
    gateway.chat(model=model, tools=TOOLS, **fields, **ENDS_WITH_ASSISTANT)
    [sent] = mocks[model].bodies
    assert (fields.items() <= sent.items(), len(sent["tools"])) == (True, 2)


def test_values_that_change_nothing_and_fields_that_the_operator_omits_pass(gateway, mocks):
    idle = {"top_k": 5, "presence_penalty": 0, "top_p": 1, "logit_bias": {"5": 0}}
    gateway.chat(model="told", reasoning_effort="low", max_reasoning_tokens=2, **idle)
    [sent] = mocks["other"].bodies
    assert not sent.keys() & {"presence_penalty", "top_p", "logit_bias", "reasoning_effort"}


@pytest.mark.parametrize("model", ["tgi", "llama"])
def test_choices_and_prompts_become_a_request_each(gateway, mocks, model):
    def answer(body):
        choice = {"text": f"·{body['seed']}", "finish_reason": "length"}
        return 200, [{"choices": [choice]}, usage(len(body["prompt"]), 1)]

    mocks[model].answer = answer
    reply = gateway.complete(["æ", "東京"], model=model, n=6, seed=3, echo=True)
    expected = [f"{prompt}·{seed}" for prompt in ("æ", "東京") for seed in range(3, 9)]
    assert [choice["text"] for choice in reply["choices"]] == expected
    assert (reply["usage"]["prompt_tokens"], reply["usage"]["completion_tokens"]) == (3, 12)
    assert not any(body.keys() & {"n", "echo"} for body in mocks[model].bodies)


def test_one_choices_failure_ends_the_others(gateway, mocks):
    closed = threading.Event()
    waits = [chunk(content="a"), lambda handler: handler.rfile.read(1) or closed.set()]
    mocks["llama"].answer = lambda body: (500, [b"boom"]) if body["seed"] else (200, waits)
    error = gateway.refusal(CHAT, 502, model="llama", messages=[user("x")], n=2, seed=0)
    assert ("boom" in error["message"], closed.wait(20)) == (True, True)


def test_a_hang_up_ends_every_choice(gateway, mocks):
    closed = []
    mocks["llama"].script = [chunk(content="a"), lambda h: h.rfile.read(1) or closed.append(1)]
    body = {"model": "llama", "messages": [user("x")], "stream": True, "n": 3}
    with gateway.http.stream("POST", CHAT, json=body, headers={"x-test-unread": "1"}):
        wait_for(lambda: len(mocks["llama"].requests) == 3)
    wait_for(lambda: len(closed) == 3, 20)
    assert len(mocks["llama"].requests) == 3


@pytest.mark.parametrize("model", ["tgi", "llama", "vllm"])
def test_a_stop_string_is_found_here_and_never_leaks(gateway, mocks, model):
    script = [chunk(reasoning="終わり"), *says("a終", "b 終", "わ", "りc", "d")]
    mocks[model].script = script
    body = {"model": model, "messages": [user("x")], "stop": ["終わり", *"VWXY"]}
    reply = gateway.post(CHAT, **body)
    assert text_of(reply) == streamed_text(gateway.chunks(CHAT, **body)) == "a終b "
    assert (reply["usage"]["prompt_tokens"], reply["usage"]["completion_tokens"]) == (9, 5)
    assert "stop" not in mocks[model].bodies[0]
    mocks[model].script = says("a", "終わ")
    assert text_of(gateway.post(CHAT, **body)) == "a終わ"


def test_llama_cpps_own_counts_outlast_a_stop_that_is_found_here(gateway, mocks):
    def counted(text, num_tokens):
        return chunk(content=text) | {
            "timings": {"cache_n": 5, "prompt_n": 2, "predicted_n": num_tokens}
        }

    mocks["llama"].script = [counted("🦒", 3), counted("終", 5), *says("more")]
    used = gateway.chat(model="llama", stop="終")["usage"]
    assert (used["prompt_tokens"], used["completion_tokens"], len(mocks["llama"].requests)) == (
        7,
        5,
        1,
    )
    assert used["prompt_tokens_details"]["cached_tokens"] == 5


def test_a_replica_that_honours_a_field_stands_in_for_one_that_does_not(gateway, mocks):
    assert all(text_of(gateway.chat(str(n), model="mixed", ignore_eos=True)) for n in range(6))


def test_logprobs_end_where_a_stop_cuts_the_text(gateway, mocks):
    def scored(token):
        entry = {"token": token, "logprob": -1, "top_logprobs": [{"token": "z", "logprob": -1}]}
        return {"choices": [{"delta": {"content": token}, "logprobs": {"content": [entry]}}]}

    mocks["llama"].script = [*map(scored, ["é", "<", "b", "<", "/"]), chunk("stop")]
    [choice] = gateway.chat(model="llama", stop="</", logprobs=True)["choices"]
    entries = [(each["token"], each["top_logprobs"]) for each in choice["logprobs"]["content"]]
    assert entries == [("é", []), ("<", []), ("b", [])]
    assert mocks["llama"].bodies[0]["top_logprobs"] == 1


@pytest.mark.parametrize("model", ["tgi", "llama", "vllm"])
def test_tools_that_may_not_be_called_are_not_shown(gateway, mocks, model):
    gateway.chat(model=model, tools=TOOLS, tool_choice="none", seed=-1)
    [sent] = mocks[model].bodies
    assert ("tools" in sent, "tool_choice" in sent, sent["seed"] >= 0) == (False, False, True)


def test_with_tools_and_a_format_the_model_calls_or_else_answers_in_the_format(gateway, mocks):
    mock, both = mocks["vllm"], {"model": "vllm", "tools": TOOLS, "response_format": shaped(CITY)}
    mock.answer = lambda body: (200, says("Bergen" if "tools" in body else '{"city":"Bergen"}'))
    assert text_of(gateway.chat(**both)) == '{"city":"Bergen"}'
    mock.answer = lambda _: (200, [chunk(reasoning="Hm"), chunk(content="Well"), *calls("rain")])
    for choice in ("auto", RAIN):
        reply = gateway.chat(tool_choice=choice, **both)
        assert called(reply) == [("rain", {"city": "Tromsø"})]
        assert reply["choices"][0]["message"]["reasoning_content"] == "Hm"
        assert text_of(reply) == "Well"
    assert ["response_format" in body for body in mock.bodies] == [False, True, False, False]


def test_tgis_spellings(gateway, mocks):
    mocks["tgi"].script = says('{"city":"Oslo"}')
    call = {"id": "1", "function": {"name": "rain", "arguments": "{}"}}
    history = [user("x"), {"role": "assistant", "content": "Vent", "tool_calls": [call]}]
    gateway.chat(
        model="tgi", messages=history, repetition_penalty=1.5, response_format=shaped(CITY)
    )
    [sent] = mocks["tgi"].bodies
    assert sent["response_format"] == {"type": "json", "value": CITY}
    assert sent["presence_penalty"] == -0.5
    said, made = sent["messages"][1:3]
    assert (said["content"], sorted(made)) == ("Vent", ["role", "tool_calls"])
    assert gateway.refusal("/v1/embeddings", model="tgi", input="x")["param"] == "model"


def test_llama_cpps_spellings(gateway, mocks):
    mocks["llama"].script = says("{}")
    gateway.chat(model="llama", response_format={"type": "json_object"}, reasoning_effort="none")
    [sent] = mocks["llama"].bodies
    assert sent["response_format"]["json_schema"]["schema"] == {"type": "object"}
    assert sent["chat_template_kwargs"] == {"enable_thinking": False}


@pytest.mark.parametrize(
    ("model", "field"),
    [
        ("vllm", "thinking_token_budget"),
        ("llama", "thinking_budget_tokens"),
        ("inhouse", "max_reasoning_tokens"),
    ],
)
def test_a_thoughts_budget_goes_by_the_engines_name_for_it(gateway, mocks, model, field):
    gateway.chat(model=model, max_reasoning_tokens=3)
    assert mocks[model].bodies[0][field] == 3


def test_a_budget_that_limits_nothing_is_no_reason_to_refuse(gateway, mocks):
    assert text_of(gateway.chat(model="other", max_tokens=32000, max_reasoning_tokens=31999))
    mocks["vllm"].refuse(400, {"error": {"message": "thinking_token_budget is set but ..."}})
    error = gateway.refusal(CHAT, model="vllm", messages=[user("x")], max_reasoning_tokens=3)
    assert (error["param"], "upstream_omits" in error["message"]) == ("max_reasoning_tokens", True)


def test_a_model_that_always_thinks_is_served_as_a_local_one_would_be(gateway, mocks):
    refusal = 400, [b"Harmony does not support reasoning_effort='none'"]
    mocks["vllm"].answer = lambda body: refusal if "reasoning_effort" in body else (200, says("ø"))
    assert text_of(gateway.chat(model="vllm", reasoning_effort="none")) == "ø"


@pytest.mark.parametrize("down", ["ollama", "vllm"])
def test_replicas_of_two_engines_stand_in_for_each_other(gateway, mocks, down):
    mocks["ollama"].script, mocks["vllm"].script = ollama_says("ollama"), says("vllm")
    mocks[down].status, mocks[down].script = 503, [json.dumps({}).encode()]
    texts = {text_of(gateway.chat(str(number), model="mixed")) for number in range(4)}
    assert texts == {"ollama", "vllm"} - {down}
