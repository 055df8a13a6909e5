"""Other servers behind the gateway: a second inhouse, and mocks for what it would never do."""

import socket
import threading
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from tests.support.mock_engine import HELLO, MockEngine, chunk
from tests.support.server import (
    CHAT,
    COMPLETIONS,
    GRANITE,
    Server,
    streamed_text,
    text_of,
    user,
    wait_for,
)

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
WEATHER = {
    "type": "function",
    "function": {
        "name": "get_weather",
        "parameters": {
            "type": "object",
            "properties": {"city": {"type": "string"}},
            "required": ["city"],
        },
    },
}


@pytest.fixture(scope="module")
def engines():
    mocks = [MockEngine() for _ in range(3)]
    yield mocks
    for each in mocks:
        each.close()


@pytest.fixture
def mock(engines):
    for each in engines:
        each.reset()
    return engines[0]


@pytest.fixture(scope="module")
def front(granite, engines):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        nowhere = f"http://127.0.0.1:{closed.getsockname()[1]}/v1"
        config = f"""
            [[models]]
            name = "big"
            upstream = ["{nowhere}", "{granite.url}/v1"]
            upstream_model = "{GRANITE}"
            tokenizer = "{GRANITE}"
            [[models]]
            name = "vectors"
            upstream = "{granite.url}/v1"
            upstream_model = "{MINILM}"
            [[models]]
            name = "mock"
            upstream = ["{engines[0].url}"]
            upstream_key = "upstream-secret"
            tokenizer = "cl100k_base"
            max_context = 100
            [[models]]
            name = "pair"
            upstream = ["{engines[1].url}", "{engines[2].url}"]
            [[models]]
            name = "gone"
            upstream = ["{nowhere}"]
        """
        env = {"INHOUSE_API_KEY": "caller-secret", "HTTP_PROXY": nowhere, "http_proxy": nowhere}
        with Server(config=config, env=env, key="caller-secret") as running:
            yield running


def same_but_for_cache(ours, theirs):
    for reply in (ours, theirs):
        del reply["usage"]["prompt_tokens_details"]
    assert (ours["choices"], ours["usage"]) == (theirs["choices"], theirs["usage"])


def test_chat_and_completions_are_the_upstreams_own(front, granite):
    chat = {
        "messages": [user("Name a colour.")],
        "max_tokens": 6,
        "seed": 1,
        "n": 2,
        "temperature": 1,
    }
    chat |= {"logprobs": granite.client.models.retrieve(GRANITE).runner == "fused"}
    ours = front.post(CHAT, model="big", **chat)
    assert ours["model"] == "big"
    assert (
        front.post(f"{CHAT}/input_tokens", model="big", **chat)["input_tokens"]
        == ours["usage"]["prompt_tokens"]
    )
    assert streamed_text(front.chunks(CHAT, model="big", **chat), 1) == text_of(ours, 1)
    same_but_for_cache(ours, granite.post(CHAT, **chat))
    completion = {"prompt": ["One, two,", "A, B,"], "max_tokens": 3, "temperature": 0, "echo": True}
    completion |= {"logprobs": 1 if chat["logprobs"] else None}
    same_but_for_cache(
        front.post(COMPLETIONS, model="big", **completion), granite.post(COMPLETIONS, **completion)
    )


def test_tools_schemas_and_responses(front):
    options = {"model": "big", "temperature": 0, "messages": [user("Weather in Oslo?")]}
    with front.client.chat.completions.stream(tools=[WEATHER], **options) as stream:
        [call] = stream.get_final_completion().choices[0].message.tool_calls
    assert (call.function.name, "Oslo" in call.function.arguments) == ("get_weather", True)
    shape = {"type": "json_schema", "name": "x", "schema": {"enum": ["yes"]}}
    assert (
        front.client.responses.create(
            model="big", input="Well?", text={"format": shape}
        ).output_text
        == '"yes"'
    )
    assert front.refusal(CHAT, regex="a+", **options)["param"] == "regex"


def test_results_go_on_in_their_calls_order_and_a_budget_is_refused(front, mock):
    calls = [{"id": each, "function": {"name": "f"}} for each in "ab"]
    results = [{"role": "tool", "tool_call_id": each, "content": each} for each in "ba"]
    body = {"model": "mock", "messages": [{"role": "assistant", "tool_calls": calls}, *results]}
    front.post(CHAT, **body)
    assert [each["content"] for each in mock.requests[-1][2]["messages"][1:]] == ["a", "b"]
    assert front.refusal(CHAT, max_reasoning_tokens=9, **body)["param"] == "max_reasoning_tokens"


def test_embeddings_with_openais_token_ids(front, granite):
    ours = front.client.embeddings.create(model="vectors", input=[[9906, 11, 1268, 527, 499, 30]])
    theirs = granite.client.embeddings.create(model=MINILM, input="Hello, how are you?")
    assert ours.data[0].embedding == pytest.approx(theirs.data[0].embedding, abs=1e-5)
    assert (ours.model, ours.usage) == ("vectors", theirs.usage)


def test_torch_is_not_imported(front):
    front.chat(model="big", max_tokens=1)
    mapped = [each.path for each in psutil.Process(front.process.pid).memory_maps()]
    assert any("tokenizers" in path for path in mapped)
    assert not any("libtorch" in path for path in mapped)


def test_the_window_is_checked_here(front, mock):
    # As OpenAI counts: 3 a message, 1 for the role, 6 of text, and 3 for the reply.
    error = front.refusal(CHAT, model="mock", messages=[user("Hello, how are you?")], max_tokens=88)
    assert (error["code"], "13 in the messages" in error["message"]) == (
        "context_length_exceeded",
        True,
    )
    assert mock.requests == []
    assert "`tokenizer`" in front.refusal("/tokenize", model="pair", text="x")["message"]


def test_the_callers_key_stays_here_and_redirects_are_not_followed(front, mock, engines):
    front.chat(model="mock")
    [(path, headers, body)] = mock.requests
    assert (path, headers["Authorization"]) == ("/v1/chat/completions", "Bearer upstream-secret")
    assert "caller-secret" not in f"{headers} {body}"
    mock.status, mock.headers, mock.script = (
        307,
        {"Location": f"{engines[1].url}/chat/completions"},
        [],
    )
    front.refusal(CHAT, 502, model="mock", messages=[user("x")])
    assert engines[1].requests == []


@pytest.mark.parametrize(
    ("status", "body", "expected", "words"),
    [
        (
            400,
            {"error": {"message": "bad top_k", "type": "BadRequestError", "code": 400}},
            400,
            "bad top_k",
        ),
        (400, {"object": "error", "message": "bad top_k", "code": 400}, 400, "bad top_k"),
        (422, {"error": "bad top_k", "error_type": "validation"}, 400, "bad top_k"),
        (
            400,
            {"error": {"message": "exceeds the available context size"}},
            400,
            "context_length_exceeded",
        ),
        (401, {"error": "upstream-secret is wrong"}, 502, "upstream_key"),
        (500, {"error": {"message": "input (900 tokens) is too large to process"}}, 400, "900"),
        (429, {"error": "overloaded"}, 503, "429"),
        (500, {"error": {"message": "template failed"}}, 502, "template failed"),
    ],
)
def test_each_engines_error_becomes_ours(front, mock, status, body, expected, words):
    mock.refuse(status, body)
    message = front.refusal(CHAT, expected, model="mock", messages=[user("x")], stream=True)[
        "message"
    ]
    assert words in message
    assert "upstream-secret" not in message + front.log


@pytest.mark.parametrize(
    "words",
    [
        "max_tokens=900 cannot be greater than max_model_len=512.",
        "Input length (900 tokens) exceeds the maximum allowed length (512 tokens).",
        "Input validation error: `inputs` must have less than 512 tokens. Given: 900",
        "Input validation error: `inputs` tokens + `max_new_tokens` must be <= 512.",
    ],
)
def test_each_engines_words_for_an_overflow(front, mock, words):
    mock.refuse(400, {"error": {"message": words}})
    error = front.refusal(CHAT, model="mock", messages=[user("x")])
    assert error["code"] == "context_length_exceeded"


@pytest.mark.parametrize(
    ("event", "status", "code"),
    [
        (
            {"error": "Input validation error: `inputs` must have less than 5 tokens."},
            400,
            "context_length_exceeded",
        ),
        ({"error": {"object": "error", "message": "bad top_k", "code": 400}}, 400, None),
        ({"object": "error", "message": "bad top_k", "code": 400}, 400, None),
        ({"error": "Model is overloaded", "error_type": "overloaded"}, 503, "upstream_unavailable"),
        ({"error": {"message": "out of memory", "code": 500}}, 502, "upstream_failed"),
    ],
)
def test_a_refusal_after_a_200_keeps_its_kind(front, mock, event, status, code):
    mock.script = [event]
    body = {"model": "mock", "messages": [user("x")]}
    error = front.refusal(CHAT, status, **body)
    assert error["code"] == code
    text = front.http.post(CHAT, json=body | {"stream": True}).text
    assert (error["message"] in text, "[DONE]" in text) == (True, False)


def usage(prompt, completion, **more):
    return {"usage": {"prompt_tokens": prompt, "completion_tokens": completion, **more}}


def test_tgis_completions_have_a_usage_each_and_spell_out_eos(front, mock):
    def piece(index, text, finish=""):
        return {"choices": [{"index": index, "text": text, "finish_reason": finish}]}

    mock.script = [piece(0, "a"), piece(1, "b"), piece(0, "</s>", "eos_token") | usage(3, 2)]
    mock.script += [piece(1, "c", "length") | usage(4, 2)]
    reply = front.complete(["x", "y"], model="mock")
    endings = [(choice["text"], choice["finish_reason"]) for choice in reply["choices"]]
    assert endings == [("a", "stop"), ("bc", "length")]
    assert (reply["usage"]["prompt_tokens"], reply["usage"]["completion_tokens"]) == (7, 4)


@pytest.mark.parametrize(
    "script",
    [
        [chunk("stop"), usage(9, 2), chunk("stop", 1), usage(9, 3)],
        [chunk("stop"), chunk("stop", 1), usage(9, 5)],
        [chunk("stop") | usage(9, 2), chunk("stop", 1) | usage(9, 3), usage(9, 5)],
    ],
    ids=["for each choice", "a total", "both"],
)
def test_usage_of_several_choices(front, mock, script):
    mock.script = script
    counts = front.chat(model="mock", n=2)["usage"]
    assert (counts["prompt_tokens"], counts["completion_tokens"]) == (9, 5)


def test_sglangs_reasoning_tokens_and_top_k(front, mock):
    mock.script = [*HELLO, usage(9, 5, reasoning_tokens=4)]
    counts = front.chat(model="mock", top_k=0)["usage"]
    assert counts["completion_tokens_details"]["reasoning_tokens"] == 4
    assert mock.requests[0][2]["top_k"] == -1


def test_a_whole_call_and_usage_need_no_finish_reason(front, mock):
    def call(arguments, name=None):
        function = {"name": name, "arguments": arguments}
        return chunk(tool_calls=[{"index": 0, "id": "", "function": function}])

    mock.script = [call("{", "get_weather"), call('"city":"Oslo"}'), usage(9, 5)]
    named = {"type": "function", "function": {"name": "get_weather"}}
    tools = [WEATHER, {"type": "function", "function": {"name": "other"}}]
    [choice] = front.chat(model="mock", tools=tools, tool_choice=named)["choices"]
    assert choice["message"]["tool_calls"][0]["function"]["arguments"] == '{"city":"Oslo"}'
    sent = mock.requests[0][2]
    assert (sent["tool_choice"], len(sent["tools"])) == ("required", 1)
    for script in ([call("{", "get_weather"), usage(9, 5)], [call("{}", "get_weather")]):
        mock.script = script
        front.refusal(CHAT, 502, model="mock", messages=[user("x")])


def test_no_replica_is_a_503(front):
    assert (
        front.refusal(CHAT, 503, model="gone", messages=[user("x")])["code"]
        == "upstream_unavailable"
    )


def test_reasoning_interleaved_calls_and_missing_usage(front, mock):
    def call(index, arguments, name=None):
        return chunk(
            tool_calls=[{"index": index, "function": {"name": name, "arguments": arguments}}]
        )

    mock.script = [b": ping\n\n", chunk(reasoning="Hm"), chunk(reasoning_content="m.")]
    mock.script += [
        call(0, '{"a":', "first"),
        call(1, '{"b":', "second"),
        call(0, "1}"),
        call(1, "2}"),
        chunk("stop"),
    ]
    reply = front.chat(model="mock")
    [choice] = reply["choices"]
    calls = choice["message"]["tool_calls"]
    assert [(c["function"]["name"], c["function"]["arguments"]) for c in calls] == [
        ("first", '{"a":1}'),
        ("second", '{"b":2}'),
    ]
    assert len({c["id"] for c in calls}) == 2
    assert (choice["message"]["reasoning_content"], choice["finish_reason"]) == (
        "Hmm.",
        "tool_calls",
    )
    assert (reply["usage"]["prompt_tokens"], reply["usage"]["completion_tokens"]) == (8, 6)
    output = front.client.responses.create(model="mock", input="x").output
    assert [item.arguments for item in output if item.type == "function_call"] == [
        '{"a":1}',
        '{"b":2}',
    ]


@pytest.mark.parametrize(
    "ending", [[], [{"error": {"message": "boom"}}], [b"data: {oops\n\n"], [chunk("abort")]]
)
def test_a_stream_that_breaks_ends_with_an_error_and_is_not_retried(front, mock, engines, ending):
    engines[1].script = engines[2].script = [chunk(content="Hel"), *ending]
    text = front.http.post(
        CHAT, json={"model": "pair", "messages": [user("x")], "stream": True}
    ).text
    assert ('"Hel"' in text, "upstream_failed" in text, "[DONE]" in text) == (True, True, False)
    assert len(engines[1].requests + engines[2].requests) == 1


def test_a_hang_up_is_passed_on(front, mock):
    closed = threading.Event()
    mock.script = [chunk(content="Hel"), lambda handler: handler.rfile.read(1) or closed.set()]
    body = {"model": "mock", "messages": [user("x")], "stream": True}
    with front.http.stream("POST", CHAT, json=body, headers={"x-test-unread": "1"}) as reply:
        next(reply.iter_lines())
    assert closed.wait(20)


def test_a_prefix_keeps_its_replica_until_that_is_much_busier_or_fails(front, mock, engines):
    pair = engines[1:]

    def ask(document, question=0):
        front.chat(
            model="pair", messages=[{"role": "system", "content": document}, user(str(question))]
        )

    def take_counts():
        counts = [len(each.requests) for each in pair]
        for each in pair:
            each.reset()
        return counts

    for number in range(30):
        ask(f"document {number}")
    assert min(take_counts()) > 3
    for question in range(6):
        ask("the handbook", question)
    counts = take_counts()
    assert sorted(counts) == [0, 6]

    release = threading.Event()
    for each in pair:
        each.script = [lambda _: release.wait(30), *HELLO]
    with ThreadPoolExecutor(12) as crowd:
        done = crowd.map(ask, ["the handbook"] * 12)
        wait_for(lambda: sum(len(each.requests) for each in pair) == 12)
        release.set()
        list(done)
    assert min(take_counts()) >= 3

    home = pair[counts.index(6)]
    home.refuse(503, {})
    for _ in range(3):
        ask("the handbook")
    assert len(home.requests) == 1
    take_counts()
    wait_for(lambda: ask("the handbook") or home.requests)
