"""What coding agents use: their kinds of tool, reasoning that they keep, and compaction."""

import json
import time

import pytest

from tests.api.openai.test_responses import COUNT, RESPONSES, order, stream
from tests.support.by_heart import call, save_by_heart
from tests.support.mock_engine import MockEngine, chunk
from tests.support.server import CHAT, Server, user

COMPACT = f"{RESPONSES}/compact"
POEM = 'say "größe"\n' + "say 東京 😀 \\ \n" * 2 + "".join(f"say {n}\n" for n in range(12))
SAYINGS = 'start: ("say " /.+/ "\\n")+'
CUSTOM = {"type": "custom", "name": "speak"}
SPEAK = CUSTOM | {"format": {"type": "grammar", "syntax": "lark", "definition": SAYINGS}}
CHAT_SPEAK = {
    "type": "custom",
    "custom": {
        "name": "speak",
        "format": {"type": "grammar", "grammar": {"syntax": "lark", "definition": SAYINGS}},
    },
}
BALANCE = {"type": "function", "name": "balance", "parameters": {"required": ["konto"]}}
LEDGER = {"type": "namespace", "name": "ledger", "description": "Konten.", "tools": [BALANCE]}
PATCH = {"type": "update_file", "path": "ü.txt", "diff": "@@\n-alt\n+neu\n"}
REPLIES = {
    "answer": "Fertig: 東京.",
    "speak": call("speak", input=POEM),
    "balance": call("ledger__balance", konto="A1"),
    "shell": call("shell", commands=["ls", "cat ü"], timeout_ms=5.0),
    "local_shell": call("local_shell", command=["ls", "-l"]),
    "apply_patch": call("apply_patch", **PATCH),
    "tool_search": call("tool_search", query="Konto"),
    "thought": "<think>\nÜberlege.\n</think>\n\nJa.",
}
EXITED = {"stdout": "ä", "stderr": "", "outcome": {"type": "exit", "exit_code": 3}}
TIMED_OUT = {"stdout": "", "stderr": "ö", "outcome": {"type": "timeout"}}


@pytest.fixture(scope="module")
def agent(tmp_path_factory):
    folder = save_by_heart(tmp_path_factory.mktemp("models") / "heart", list(REPLIES.values()))
    engine = MockEngine()
    config = f"""
        ignored_tools = ["file_search", "Web_Search_Preview"]
        ping_interval = 0.2
        [[models]]
        path = '{folder}'
        tool_format = "hermes"
        [[models]]
        name = "mock"
        upstream = ["{engine.url}"]
    """
    with Server(config=config) as running:
        running.engine = engine
        yield running
    engine.close()


def saying(reply, **body):
    cue = {"cue": list(REPLIES).index(reply)}
    return {"model": "heart", "chat_template_kwargs": cue, "max_output_tokens": 99} | body


def seen(agent, **body):
    """What a model is shown of this request, as an upstream server is sent it."""
    agent.engine.reset()
    agent.post(RESPONSES, **body | {"model": "mock"})
    return agent.engine.requests[-1][2]


def upstream_calls(agent, *pieces, name="speak"):
    start = chunk(tool_calls=[{"index": 0, "id": "c", "function": {"name": name}}])
    rest = [chunk(tool_calls=[{"index": 0, "function": {"arguments": p}}]) for p in pieces]
    agent.engine.reset()
    agent.engine.script = [start, *rest, chunk("tool_calls")]


@pytest.mark.parametrize(
    ("reply", "tool", "item", "result", "told"),
    [
        (
            "speak",
            SPEAK,
            {"type": "custom_tool_call", "name": "speak", "input": POEM},
            {"type": "custom_tool_call_output", "output": [{"type": "input_text", "text": "gut"}]},
            "gut",
        ),
        (
            "balance",
            LEDGER,
            {"type": "function_call", "namespace": "ledger", "name": "balance"},
            {"type": "function_call_output", "output": "5 €"},
            "5 €",
        ),
        (
            "shell",
            {"type": "shell", "environment": {"type": "local"}},
            {"action": {"commands": ["ls", "cat ü"], "timeout_ms": 5, "max_output_length": None}},
            {"type": "shell_call_output", "output": [EXITED, TIMED_OUT]},
            "stdout:\nä\nExit code: 3\n\nstderr:\nö\nIt timed out.",
        ),
        (
            "local_shell",
            {"type": "local_shell"},
            {"type": "local_shell_call"},
            {"type": "local_shell_call_output", "output": "ü.txt"},
            "ü.txt",
        ),
        (
            "apply_patch",
            {"type": "apply_patch"},
            {"type": "apply_patch_call", "operation": PATCH},
            {"type": "apply_patch_call_output", "status": "failed", "output": "Keine Datei"},
            "The patch failed.\nKeine Datei",
        ),
        (
            "tool_search",
            {"type": "tool_search", "execution": "client", "parameters": {"required": ["query"]}},
            {"type": "tool_search_call", "arguments": {"query": "Konto"}},
            {"type": "tool_search_output", "execution": "client", "tools": [LEDGER]},
            "You can now call: ledger__balance",
        ),
    ],
)
def test_a_call_is_its_tools_own_item_and_goes_back_as_the_model_wrote_it(
    agent, reply, tool, item, result, told
):
    body = saying(reply, input="Los", tools=[tool])
    response = agent.post(RESPONSES, **body)
    [made] = response["output"]
    assert made.items() >= (item | {"status": "completed"}).items()
    *_, done, last = stream(agent, **body)
    assert last["response"]["output"] == [done["item"]]
    assert done["item"] | {"id": made["id"], "call_id": made["call_id"]} == made
    with agent.client.responses.stream(model="heart", input="Los", extra_body=body) as events:
        assert events.get_final_response().output[0].type == made["type"]

    result = result | {"call_id": made["call_id"]}
    sent = seen(agent, input=[user("Los"), made, result], tools=[tool], store=False)
    assert sent == seen(agent, input=[result], tools=[tool], previous_response_id=response["id"])
    function = sent["messages"][1]["tool_calls"][0]["function"]
    written = json.loads(REPLIES[reply].split("\n")[1])
    assert function | {"arguments": json.loads(function["arguments"])} == written
    assert sent["messages"][2]["content"] == told
    stored = agent.post(RESPONSES, **saying("answer", input=[user("Los"), made, result]))
    listed = agent.http.get(f"{RESPONSES}/{stored['id']}/input_items").json()["data"]
    assert [each["type"] for each in listed] == [result["type"], made["type"], "message"]


def test_a_text_streams_as_it_is_written_and_commands_have_their_events(agent):
    events = stream(agent, **saying("speak", input="Los", tools=[SPEAK]))
    deltas = [event["delta"] for event in events if "delta" in event]
    assert ("".join(deltas), len(deltas) > 1) == (POEM, True)
    assert order(events)[3:5] == ["custom_tool_call_input.delta", "custom_tool_call_input.done"]
    events = stream(agent, **saying("shell", input="Los", tools=[{"type": "shell"}]))
    done = [e["command"] for e in events if e["type"] == "response.shell_call_command.done"]
    assert done == ["ls", "cat ü"]


@pytest.mark.parametrize(
    ("reply", "tool"), [("speak", CUSTOM), ("apply_patch", {"type": "apply_patch"})]
)
def test_a_call_that_is_cut_off_is_never_done(agent, reply, tool):
    events = stream(agent, **saying(reply, input="Los", tools=[tool], max_output_tokens=1))
    assert "output_item.done" not in order(events)
    assert events[-1]["type"] == "response.incomplete"
    assert all(item["status"] == "incomplete" for item in events[-1]["response"]["output"])


def test_chat_has_custom_tools_too(agent):
    body = saying("speak", messages=[user("Los")], tools=[CHAT_SPEAK])
    message = agent.post(CHAT, **body)["choices"][0]["message"]
    [made] = message["tool_calls"]
    assert made == {"id": made["id"], "type": "custom", "custom": {"name": "speak", "input": POEM}}
    chunks = agent.client.chat.completions.create(
        model="heart", messages=[], stream=True, extra_body=body
    )
    pieces = [each.custom for c in chunks for each in c.choices[0].delta.tool_calls or ()]
    assert (pieces[0]["name"], "".join(piece["input"] for piece in pieces)) == ("speak", POEM)

    agent.engine.reset()
    result = {"role": "tool", "tool_call_id": made["id"], "content": "gut"}
    agent.post(CHAT, model="mock", messages=[user("Los"), message, result])
    function = agent.engine.requests[-1][2]["messages"][1]["tool_calls"][0]["function"]
    assert json.loads(function["arguments"]) == {"input": POEM}


def test_a_grammar_overrules_the_model(agent):
    digits = CUSTOM | {"format": {"type": "grammar", "syntax": "regex", "definition": "[0-9]{3}é"}}
    body = saying("speak", input="Los", tools=[digits, LEDGER], max_output_tokens=900)
    [made] = agent.post(RESPONSES, **body, tool_choice=CUSTOM, seed=1)["output"]
    assert (made["input"][:3].isdigit(), made["input"][3:]) == (True, "é")


def test_an_upstreams_text_is_read_in_any_pieces_and_checked(agent):
    body = {"model": "mock", "input": "Los", "tools": [SPEAK]}
    for spelled in (
        json.dumps({"input": POEM}),
        json.dumps({"input": POEM}).replace("inp", "\\u0069np"),
    ):
        upstream_calls(agent, *spelled)
        events = stream(agent, **body)
        assert "".join(event.get("delta", "") for event in events) == POEM
    for arguments in (
        '{"input": "shout"}',
        '{"text": "say x\\n"}',
        '{"input": "x", "input": "say x\\n"}',
        '{"input": "say x\\n", "b": ""}',
        "say",
    ):
        upstream_calls(agent, arguments)
        assert agent.refusal(RESPONSES, 502, **body)["code"] == "invalid_tool_call"
        assert order(stream(agent, **body))[-2:] == ["error", "failed"]
        assert "output_item.done" not in order(stream(agent, **body))
    bad = CUSTOM | {"format": {"type": "grammar", "syntax": "lark", "definition": "start: x"}}
    assert agent.refusal(RESPONSES, **body | {"tools": [bad]}, stream=True)["param"] == "tools"


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("apply_patch", {"type": "create_file", "path": "a", "content": "ü"}),
        ("local_shell", {"command": ["ls"], "user": "root"}),
    ],
)
def test_an_upstreams_call_with_a_key_of_its_own_is_not_passed_on(agent, name, arguments):
    upstream_calls(agent, json.dumps(arguments), name=name)
    error = agent.refusal(RESPONSES, 502, model="mock", input="Los", tools=[{"type": name}])
    assert error["code"] == "invalid_tool_call"


def test_an_upstreams_text_does_not_split_a_call(agent):
    upstream_calls(agent, '{"input": "say', ' ü\\n"}')
    agent.engine.script.insert(2, chunk(content="Moment."))
    for tool in (SPEAK, {"name": "speak"}):
        made, said = agent.post(RESPONSES, model="mock", input="Los", tools=[tool])["output"]
        assert "say ü" in made.get("input", made.get("arguments"))
        assert said["content"][0]["text"] == "Moment."


def test_tools_in_items_join_the_request_and_a_later_one_wins(agent):
    default = {"type": "namespace", "name": "functions", "description": "", "tools": [CUSTOM]}
    first = {"type": "additional_tools", "role": "developer", "tools": [default, LEDGER]}
    later = first | {"tools": [default | {"tools": [SPEAK]}]}
    items = [first, user("Los"), later]
    speak, balance = (each["function"] for each in seen(agent, input=items)["tools"])
    assert (speak["name"], balance["name"]) == ("speak", "ledger__balance")
    assert SAYINGS in speak["parameters"]["properties"]["input"]["description"]
    assert "Konten." in balance["description"]
    [made] = agent.post(RESPONSES, **saying("speak", input=items))["output"]
    assert (made["namespace"], made["name"]) == ("functions", "speak")


@pytest.mark.parametrize(
    ("choice", "names"),
    [
        ({"type": "function", "name": "balance"}, ["ledger__balance"]),
        ({"type": "function", "name": "ledger.balance"}, ["ledger__balance"]),
        ({"type": "shell"}, ["shell"]),
        (
            {
                "type": "allowed_tools",
                "mode": "auto",
                "tools": [CUSTOM, {"type": "namespace", "name": "ledger"}],
            },
            ["speak", "ledger__balance"],
        ),
    ],
)
def test_a_choice_names_any_kind_of_tool(agent, choice, names):
    tools = [SPEAK, LEDGER, {"type": "shell"}]
    offered = [
        each
        for each, name in zip(tools, ["speak", "ledger__balance", "shell"], strict=True)
        if name in names
    ]
    counts = [
        agent.post(COUNT, input="Los", **each)
        for each in ({"tools": offered}, {"tools": tools, "tool_choice": choice})
    ]
    if choice["type"] == "allowed_tools":
        assert counts[0] == counts[1]
    else:
        body = saying(names[0].rpartition("_")[2], input="Los", tools=tools, tool_choice=choice)
        assert len(agent.post(RESPONSES, **body)["output"]) == 1


@pytest.mark.parametrize("path", [RESPONSES, CHAT])
def test_a_hosted_tool_is_left_out_by_name_or_refused(agent, path):
    body = saying("answer", input="Los", messages=[user("Los")])
    offline = {"type": "web_search", "external_web_access": False}
    tools = [offline, {"type": "file_search"}, {"type": "web_search_preview_2025_03_11"}, offline]
    plain, reply = (agent.http.post(path, json=body | {"tools": each}) for each in ([], tools))
    assert "x-inhouse-ignored-tools" not in plain.headers
    assert reply.headers["x-inhouse-ignored-tools"] == ", ".join(each["type"] for each in tools[:3])
    assert reply.json()["usage"]["total_tokens"] == plain.json()["usage"]["total_tokens"]
    dated = [{"type": f"file_search_{20250101 + day}"} for day in range(20)]
    assert agent.refusal(path, **body, tools=dated)["param"] == "tools"
    container = {"type": "shell", "environment": {"type": "container_auto"}}
    for tool in ({"type": "web_search"}, container, {"type": "tool_search"}, {"type": "a\r\nb"}):
        error = agent.refusal(path, **body, tools=[tool])
        assert (error["param"], "ignored_tools" in error["message"]) == ("tools[0].type", True)


def test_a_client_may_keep_a_thought_in_either_field(agent):
    thought, answer = agent.post(RESPONSES, **saying("thought", input="Los", store=False))["output"]
    for kept in ({"content": None}, {"encrypted_content": None}, {}):
        sent = seen(agent, input=[user("Los"), thought | kept, answer, user("Und?")], store=False)
        assert sent["messages"][1]["reasoning_content"] == "Überlege."
    damaged = thought | {"content": None, "encrypted_content": thought["encrypted_content"][:-3]}
    assert agent.refusal(RESPONSES, input=[damaged])["param"] == "input[0].encrypted_content"


def test_a_summary_takes_the_place_of_replies_and_results(agent):
    made = {"type": "function_call", "call_id": "c", "name": "f", "arguments": "{}"}
    result = {"type": "function_call_output", "call_id": "c", "output": "sehr lang " * 500}
    items = [{"role": "developer", "content": "Kurz."}, user("Los"), made, result, user("Weiter")]
    compacted = agent.client.responses.compact(
        model="heart", extra_body=saying("answer", input=items)
    )
    assert [item.type for item in compacted.output] == ["message"] * 3 + ["compaction"]
    assert compacted.usage.input_tokens > 5000
    sent = seen(agent, input=[item.to_dict() for item in compacted.output])["messages"]
    assert [each["content"] for each in sent[:3]] == ["Kurz.", "Los", "Weiter"]
    assert sent[3]["content"].endswith(REPLIES["answer"])

    events = stream(agent, **saying("thought", input=[*items, {"type": "compaction_trigger"}]))
    assert [item["type"] for item in events[-1]["response"]["output"]] == ["compaction"]
    chained = seen(agent, previous_response_id=events[-1]["response"]["id"])["messages"]
    assert (chained[:3], chained[3]["content"][-4:]) == (sent[:3], "\nJa.")


def test_no_summary_is_cut_off_or_guessed_at(agent):
    error = agent.refusal(COMPACT, **saying("speak", input="Los", max_output_tokens=1))
    assert error["code"] == "incomplete_summary"
    assert agent.refusal(COMPACT, input="Los", truncation="auto")["param"] == "truncation"
    foreign = {"type": "compaction", "encrypted_content": "gAAAAB"}
    assert agent.refusal(RESPONSES, input=[foreign])["code"] == "invalid_encrypted_content"
    assert agent.refusal(COMPACT, model="heart")["param"] == "input"


@pytest.mark.parametrize("background", [False, True])
def test_a_silent_stream_has_real_events_and_a_background_one_can_be_read_again(agent, background):
    agent.engine.reset()
    agent.engine.script = [b": ok\n\n", lambda _: time.sleep(1), *agent.engine.script]
    events = stream(agent, model="mock", input="Los", background=background)
    assert [event["type"] for event in events].count("response.in_progress") > 1
    if background:
        again = agent.client.responses.retrieve(
            events[0]["response"]["id"], stream=True, starting_after=1
        )
        assert [event.to_dict() for event in again] == events[2:]


def test_a_stream_starts_though_its_upstream_withholds_a_status(agent):
    agent.engine.reset()
    agent.engine.answer = lambda _: time.sleep(1) or (400, [b'{"error": "zu lang"}'])
    events = stream(agent, model="mock", input="Los")
    assert order(events) == ["created", "in_progress", "error", "failed"]
    assert agent.refusal(RESPONSES, model="mock", input="Los")["message"] == "zu lang"


def test_codex_is_told_of_each_models_window(agent):
    models = agent.http.get("/v1/codex/models?client_version=1").json()["models"]
    windows = {each.id: each.max_model_len for each in agent.client.models.list()}
    assert {each["slug"]: each["context_window"] for each in models} == windows
