"""What the model is given, as an upstream server sees it."""

import pytest

from tests.support.messages import COUNT, MESSAGES, RING, WEATHER, assistant, relayed, text
from tests.support.server import user

BILLING = "x-anthropic-billing-header: cc_version=2.1.358.92c; cc_entrypoint=cli;"
DEFERRED = RING | {"defer_loading": True}


def use(call_id, **given):
    return {"type": "tool_use", "id": call_id, "name": "weather", "input": given}


def result(call_id, content=None, **more):
    return {"type": "tool_result", "tool_use_id": call_id, "content": content} | more


def system(content, **more):
    return {"role": "system", "content": content} | more


def change(kind, name):
    return system([{"type": kind, "tool": {"type": "tool_reference", "name": name}}])


def turns(chat):
    return [(each["role"], each["content"]) for each in chat["messages"]]


def offered(chat):
    return [each["function"]["name"] for each in chat["tools"]]


@pytest.mark.parametrize(
    ("sent", "kept"),
    [
        ([text(BILLING), text("Eins."), text("Zwei.")], "Eins.\nZwei."),
        (f"{BILLING}\nEins.", "Eins."),
        (BILLING, None),
        (f"{BILLING[:-1]}\r\nEins.", "Eins."),
        (f"{BILLING} Explain this.", f"{BILLING} Explain this."),
        ("x-anthropic-billing-header: what is it?", "x-anthropic-billing-header: what is it?"),
        ([text("Eins."), text(BILLING)], f"Eins.\n{BILLING}"),
    ],
)
def test_only_the_billing_line_at_the_head_is_left_out(served, engine, sent, kept):
    chat = relayed(served, engine, user(BILLING), system=sent)
    assert turns(chat) == [("system", kept)] * bool(kept) + [("user", BILLING)]


def test_turns_keep_their_order_and_those_of_one_role_are_combined(served, engine):
    messages = [user("Un"), user([text("Deux")]), system("Trois"), assistant("Quatre"), user("五")]
    assert turns(relayed(served, engine, *messages)) == [
        ("user", "Un\nDeux"),
        ("system", "Trois"),
        ("assistant", "Quatre"),
        ("user", "五"),
    ]


def test_a_system_message_may_last_only_until_the_user_speaks(served, engine):
    old, new = (system(each, clear_at="next_user_message") for each in ("alt", "neu"))
    chat = relayed(served, engine, user("1"), old, assistant("2"), user("3"), new)
    assert [content for _, content in turns(chat)] == ["1", "2", "3", "neu"]


def test_each_call_gets_its_own_result_and_learns_of_a_failure(served, engine):
    calls = assistant([use("a", city="Zürich"), use("b"), use("c"), use("d")])
    results = [
        result("b", [text("kaputt")], is_error=True),
        result("a", "17°", is_error=False),
        result("c", status="failed"),
        result("d"),
    ]
    chat = relayed(served, engine, user("?"), calls, user([*results, text("Weiter")]))
    assert chat["messages"][1]["tool_calls"][0]["function"]["arguments"] == '{"city":"Zürich"}'
    assert turns(chat)[2:] == [
        ("tool", "17°"),
        ("tool", "The tool failed.\nkaputt"),
        ("tool", "The tool failed."),
        ("tool", ""),
        ("user", "Weiter"),
    ]


def test_documents_and_search_results_are_given_as_text(served, engine):
    blocks = [
        {"type": "document", "title": "Menü", "source": {"type": "text", "data": "Suppe"}},
        {"type": "document", "source": {"type": "content", "content": [text("a"), text("b")]}},
        {"type": "search_result", "title": "T", "source": "wiki/1", "content": [text("Brot")]},
    ]
    [(_, content)] = turns(relayed(served, engine, user(blocks)))
    assert content == (
        "<document>\nTitle: Menü\nSuppe\n</document>\n<document>\na\nb\n</document>\n"
        "<search_result>\nTitle: T\nSource: wiki/1\nBrot\n</search_result>"
    )


def test_a_conversation_may_hold_thoughts_that_only_anthropic_can_read(served, engine):
    sealed = [
        {"type": "redacted_thinking", "data": "EmwK"},
        {"type": "thinking", "thinking": "", "signature": "EqQB"},
    ]
    chat = relayed(served, engine, user("1"), assistant([*sealed, text("2")]), user("3"))
    assert chat["messages"][1] == assistant("2")


@pytest.mark.parametrize(
    ("thinking", "effort", "sent"),
    [
        (None, None, "none"),
        (None, "low", "low"),
        ("adaptive", None, "medium"),
        ("adaptive", "high", "high"),
        ("disabled", "high", "none"),
    ],
)
def test_thinking_and_effort(served, engine, thinking, effort, sent):
    fields = {"thinking": thinking and {"type": thinking}, "output_config": {"effort": effort}}
    assert relayed(served, engine, **fields)["reasoning_effort"] == sent


def test_a_system_message_may_change_the_effort(served, engine):
    later = {"role": "system", "output_config": {"effort": "low"}}
    chat = relayed(served, engine, user("Hi"), later, output_config={"effort": "high"})
    assert (chat["reasoning_effort"], turns(chat)) == ("low", [("user", "Hi")])


def test_only_a_last_message_with_text_is_a_prefill(served, engine):
    def is_continued(content, **fields):
        chat = relayed(served, engine, user("Hi"), assistant(content), **fields)
        return chat.get("continue_final_message", False)

    pieces = relayed(served, engine, user("Hi"), assistant([text("Bon"), text("jour")]))
    assert turns(pieces)[-1] == ("assistant", "Bonjour")
    assert is_continued("Bon")
    assert not is_continued("")
    assert not is_continued("Bon", continue_final_message=False)


def test_a_tools_examples_join_its_description(served, engine):
    chat = relayed(served, engine, tools=[RING | {"input_examples": [{"ton": "höher"}]}])
    assert chat["tools"][0]["function"]["description"] == 'Läutet.\nExample input: {"ton":"höher"}'


def test_a_deferred_tool_is_offered_once_the_conversation_brings_it_in(served, engine):
    def names(*messages, **fields):
        fields = {"tools": [WEATHER, DEFERRED]} | fields
        return offered(relayed(served, engine, user("Hi"), *messages, **fields))

    found = result("a", [{"type": "tool_reference", "tool_name": "ring"}])
    assert names() == ["weather"]
    assert names(assistant([use("a")]), user([found])) == ["weather", "ring"]
    assert names(change("tool_addition", "ring"), change("tool_removal", "weather")) == ["ring"]
    search = {"type": "tool_search_tool_regex_20251119", "name": "tool_search_tool_regex"}
    assert names(tools=[search, DEFERRED]) == ["ring"]


@pytest.mark.parametrize("path", [MESSAGES, COUNT])
def test_a_server_tool_that_the_operator_lists_is_left_out_and_named(served, path):
    tools = [{"type": "web_search_20250305", "name": "web_search"}, RING]
    body = {"model": "actor", "max_tokens": 1, "messages": [user("Hi")], "tools": tools}
    reply = served.http.post(path, json=body)
    assert reply.status_code == 200
    assert reply.headers["x-inhouse-ignored-tools"] == "web_search_20250305"


def test_what_changes_nothing_is_accepted(served, engine):
    plain = {"model": "relayed", "max_tokens": 9, "messages": [user("Hi")]}
    nulls = dict.fromkeys(
        ["system", "tools", "tool_choice", "thinking", "stop_sequences", "stream"]
    )
    extras = {
        "metadata": {"user_id": "u"},
        "cache_control": {"type": "ephemeral"},
        "context_management": {"edits": [{"type": "clear_thinking_20251015", "keep": "all"}]},
        "mcp_servers": [],
        "resumption": {"type": "disabled"},
    }
    headers = {"anthropic-version": "2023-06-01", "anthropic-beta": "claude-code-20250219"}
    reply = served.http.post(f"{MESSAGES}?beta=true", json=plain | nulls | extras, headers=headers)
    assert reply.status_code == 200
    assert engine.requests[0][2] == relayed(served, engine)
