"""The `file_search` tool of Responses."""

import json
import re
import sys
from pathlib import Path

import openai
import pytest

from gateway.search.citations import sources_of
from tests.support.keeping import sdk, store_of
from tests.support.mock_engine import chunk
from tests.support.server import Server, run, user

FILES = {
    "pump.txt": "The pump XK-4471 needs 45 Nm of torque.",
    "büro.txt": "Das Büro in Zürich öffnet um acht Uhr.",
}
RESULTS = ["file_search_call.results"]
WEATHER = {"type": "function", "name": "weather", "parameters": {"type": "object"}}


@pytest.fixture(scope="module")
def tool(keeper, running_echo):
    running_echo.reset()
    return {"type": "file_search", "vector_store_ids": [store_of(sdk(keeper), FILES)]}


def says(text):
    return 200, [
        chunk(content=text),
        chunk("stop"),
        {"usage": {"prompt_tokens": 10, "completion_tokens": 3}, "choices": []},
    ]


def calls(*pairs):
    made = [
        {"index": n, "id": f"c{n}", "function": {"name": name, "arguments": json.dumps(arguments)}}
        for n, (name, arguments) in enumerate(pairs)
    ]
    return 200, [chunk(tool_calls=made), chunk("tool_calls"), says("")[1][-1]]


def search(*queries):
    return "file_search", {"queries": queries}


def kinds(response):
    return [item.type for item in response.output]


def test_the_only_tool_is_used_at_once_and_cited(client, echo, tool):
    answer = "Es öffnet um acht Uhr. Bananas ripen quickly. XK-4471 needs 45 Nm."
    echo.replies = [says(answer)]
    question = "Wann öffnet das Büro?"
    with client.responses.stream(
        model="echo", input=question, tools=[tool], include=RESULTS
    ) as stream:
        events = [event.type.removeprefix("response.") for event in stream]
        response = stream.get_final_response()
    call, message = response.output
    assert (call.queries, call.status) == ([question], "completed")
    assert [each.text for each in call.results] == list(FILES.values())[::-1]
    assert FILES["büro.txt"] in echo.chats[0]["messages"][-1]["content"]
    cited = [(each.filename, answer[: each.index][-4:]) for each in message.content[0].annotations]
    assert cited == [("büro.txt", "Uhr."), ("pump.txt", " Nm.")]
    steps = [f"file_search_call.{step}" for step in ("in_progress", "searching", "completed")]
    assert events[2:7] == ["output_item.added", *steps, "output_item.done"]
    assert events.count("output_text.annotation.added") == 2
    assert client.responses.retrieve(response.id).output[0] == call


def test_instructions_may_follow_the_question(client, tool):
    items = [user("pump"), {"role": "developer", "content": "Be brief"}]
    assert client.responses.create(input=items, tools=[tool]).output[0].queries == ["pump"]


def test_only_what_was_retrieved_is_cited(client, echo, tool):
    echo.replies = [says(FILES["pump.txt"])]
    response = client.responses.create(input="Büro Zürich", tools=[tool | {"max_num_results": 1}])
    assert response.output[0].results is None and response.output[1].content[0].annotations == []


@pytest.mark.parametrize(
    ("answer", "cited"),
    [
        ("### 1. Cats sleep\n**2.** Kiwis grow.\n3. Open the valve.", ["valve."]),
        ("Öffnen Sie z. B. das Ventil. Danke.", ["entil."]),
        ("他说：“每月检查阀门。”香蕉很好吃。", ["检查阀门。”"]),
    ],
)
def test_a_citation_ends_a_sentence_and_a_lists_number_earns_none(answer, cited):
    passage = "Open the valve 1 or 2. Öffnen Sie das Ventil. 每月检查阀门。"
    assert [answer[:end][-6:] for end, _ in sources_of(answer, [passage], [])] == cited


def test_the_model_searches_again_until_the_tool_is_withdrawn(client, echo, tool):
    echo.replies = [calls(search("torque")), calls(search("a"), search("b")), says("45 Nm")]
    one = tool | {"max_num_results": 1}
    response = client.responses.create(
        input="Büro", tools=[one], max_output_tokens=50, include=RESULTS
    )
    assert [item.queries for item in response.output[:-1]] == [["Büro"], ["torque"], ["a", "b"]]
    assert [len(item.results) for item in response.output[:-1]] == [1, 1, 0]
    assert "those above" in echo.chats[-1]["messages"][-1]["content"]
    assert ["tools" in body for body in echo.chats] == [True, True, False]
    assert [body["max_tokens"] for body in echo.chats] == [50, 47, 44]
    assert (response.usage.input_tokens, response.usage.output_tokens) == (30, 9)


@pytest.mark.parametrize(("max_tool_calls", "may_search_again"), [(None, False), (2, True)])
def test_an_answer_in_a_format_follows_one_search(
    client, echo, tool, max_tool_calls, may_search_again
):
    echo.replies = [says("{}")] * 2  # an upstream gets tools and a format in two steps
    text = {"format": {"type": "json_object"}}
    client.responses.create(input="pump", tools=[tool], text=text, max_tool_calls=max_tool_calls)
    assert ("tools" in echo.chats[0]) == may_search_again


def test_beside_a_clients_tool_the_model_chooses_and_the_turn_keeps_its_results(client, echo, tool):
    echo.replies = [calls(search("torque"), ("weather", {})), says(FILES["pump.txt"]), says("Bye")]
    first = client.responses.create(input="Hi", tools=[tool, WEATHER])
    assert (
        kinds(first) == ["function_call", "file_search_call"]
        and len(echo.chats[0]["messages"]) == 1
    )
    result = {"type": "function_call_output", "call_id": first.output[0].call_id, "output": "rain"}
    history = [user("Hi"), *(item.to_dict() for item in first.output), result]
    second = client.responses.create(input=history, tools=[tool, WEATHER])
    assert kinds(second) == ["message"] and second.output[0].content[0].annotations
    assert [each["role"] for each in echo.chats[1]["messages"]] == [
        "user",
        "assistant",
        "tool",
        "tool",
    ]
    client.responses.create(input="Thanks", previous_response_id=second.id, tools=[tool, WEATHER])
    assert "From pump.txt" in str(echo.chats[1]) and "From pump.txt" not in str(echo.chats[2])


@pytest.mark.parametrize(
    ("options", "is_searched"),
    [
        ({"tool_choice": {"type": "file_search"}}, True),
        ({"tool_choice": "none"}, False),
        (
            {
                "tool_choice": {
                    "type": "allowed_tools",
                    "mode": "auto",
                    "tools": [{"type": "file_search"}],
                }
            },
            True,
        ),
        ({"max_tool_calls": 0}, False),
        ({"max_tool_calls": -1, "tool_choice": {"type": "file_search"}}, False),
    ],
)
def test_tool_choice(client, tool, options, is_searched):
    response = client.responses.create(input="pump", tools=[WEATHER, tool], **options)
    assert kinds(response) == ["file_search_call"] * is_searched + ["message"]


def test_a_missing_store_is_a_real_status_even_in_a_stream(client, tool):
    with pytest.raises(openai.NotFoundError, match="vs_absent"):
        client.responses.create(
            input="Hi", tools=[tool | {"vector_store_ids": ["vs_absent"]}, WEATHER], stream=True
        )


def test_results_are_dropped_until_they_fit_the_window(echo):
    with Server(config=echo.config(window=600)) as server:
        client = sdk(server)
        store = store_of(client, {"a": " ".join(f"pump {n}." for n in range(900))})
        tools = [{"type": "file_search", "vector_store_ids": [store], "max_num_results": 20}]
        echo.replies = [says("ok")] * 2
        response = client.responses.create(
            input="pump", tools=tools, include=RESULTS, max_output_tokens=100
        )
        shown = echo.chats[0]["messages"][-1]["content"]
        assert 0 < len(response.output[0].results) == shown.count("From a:") < 20

        history = [user("word " * 380), {"role": "assistant", "content": "ok"}, user("pump")]
        with pytest.raises(openai.BadRequestError, match="no room for a result"):
            client.responses.create(input=history, tools=tools)
        assert (
            client.responses.create(input=history, tools=tools, truncation="auto").output_text
            == "ok"
        )


def test_the_operator_can_still_have_it_left_out(echo, tool):
    with Server(config=echo.config('ignored_tools = ["file_search"]')) as server:
        reply = server.http.post("/v1/responses", json={"input": "Hi", "tools": [tool]})
        assert reply.headers["x-inhouse-ignored-tools"] == "file_search"


def test_the_readmes_example_works_on_the_default_models(granite, tmp_path):
    readme = (Path(__file__).parents[2] / "README.md").read_text()
    [code] = [
        each
        for each in re.findall(r"```python\n(.*?)```", readme, re.DOTALL)
        if "file_search" in each
    ]
    assert len(code.strip().splitlines()) <= 10
    text = (
        "# Leave\n\nEvery employee has 27 days of paid holiday a year.\n\n# Lunch\n\nIt is at noon."
    )
    (tmp_path / "handbook.md").write_text(text)
    code = code.replace("http://127.0.0.1:8000", granite.url).replace(
        "http://localhost:8000", granite.url
    )
    result = run("-c", code, command=[sys.executable], cwd=tmp_path)
    assert "27" in result.stdout and "handbook.md" in result.stdout, result.stderr
