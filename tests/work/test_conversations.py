"""Conversations, and `conversation` in Responses."""

import openai
import pytest

from tests.support.keeping import sdk, upload
from tests.support.mock_engine import chunk
from tests.support.server import Server, user, wait_for


def texts(client, conversation_id):
    items = client.conversations.items.list(conversation_id, order="asc", limit=3)
    return [item.content[0].text for item in items]


def test_items_and_metadata(client):
    conversations = client.conversations
    made = conversations.create(items=[user("Grüße") | {"id": "same"}], metadata={"a": "b"})
    added = conversations.items.create(
        made.id, items=[user(str(n)) | {"id": "same"} for n in range(4)]
    )
    assert texts(client, made.id) == ["Grüße", "0", "1", "2", "3"]
    third = added.data[2]
    assert conversations.items.retrieve(third.id, conversation_id=made.id) == third
    assert conversations.items.delete(third.id, conversation_id=made.id) == made
    assert texts(client, made.id) == ["Grüße", "0", "1", "3"]
    assert conversations.update(made.id, metadata={"c": "d"}).metadata == {"c": "d"}
    with pytest.raises(openai.BadRequestError, match=r"items\[1\]"):
        conversations.items.create(made.id, items=[user("good"), {"role": "nobody"}])
    assert len(texts(client, made.id)) == 4
    assert conversations.delete(made.id).deleted
    with pytest.raises(openai.NotFoundError):
        texts(client, made.id)


def test_it_needs_no_body_and_keeps_an_answers_citations(client, keeper):
    conversation = keeper.http.post("/v1/conversations").json()["id"]
    cited = [{"type": "file_citation", "file_id": "file-1", "filename": "ü.txt", "index": 5}]
    part = {"type": "output_text", "text": "45 Nm", "annotations": cited}
    client.conversations.items.create(
        conversation, items=[{"role": "assistant", "content": [part]}]
    )
    [item] = client.conversations.items.list(conversation)
    assert [each.to_dict() for each in item.content[0].annotations] == cited


def test_each_kind_of_response_reads_and_extends_its_conversation(client, echo):
    conversation = client.conversations.create(items=[user("eins")]).id
    first = client.responses.create(
        input="zwei", conversation=conversation, instructions="Be brief", store=False
    )
    list(client.responses.create(input="三", conversation={"id": conversation}, stream=True))
    last = client.responses.create(input="vier", conversation=conversation, background=True)
    wait_for(lambda: client.responses.retrieve(last.id).status == "completed")
    assert first.conversation.id == conversation
    assert texts(client, conversation) == ["eins", "zwei", "zwei", "三", "三", "vier", "vier"]
    assert [each["content"] for each in echo.chats[-1]["messages"]] == texts(client, conversation)[
        :-1
    ]
    assert client.conversations.items.retrieve(first.output[0].id, conversation_id=conversation)


def test_a_failed_response_leaves_no_trace(client, echo):
    conversation = client.conversations.create().id
    echo.replies = [(200, [chunk(content="Half")])] * 2
    with pytest.raises(openai.APIStatusError):
        client.responses.create(input="a", conversation=conversation)
    with pytest.raises(openai.APIError):
        list(client.responses.create(input="a", conversation=conversation, stream=True))
    assert texts(client, conversation) == []


def test_what_cannot_go_with_a_conversation(client, keeper):
    body = {"input": "a", "conversation": client.conversations.create().id}
    assert (
        keeper.refusal("/v1/responses", previous_response_id="r", **body)["param"] == "conversation"
    )
    assert keeper.refusal("/v1/responses/compact", **body)["param"] == "conversation"
    assert (
        keeper.refusal("/v1/responses", 404, input="a", conversation="absent")["param"]
        == "conversation"
    )


def test_a_deleted_file_is_blamed_on_the_conversation(client, keeper):
    file = upload(client, "text")
    item = user([{"type": "input_file", "file_id": file.id}])
    conversation = client.conversations.create(items=[item]).id
    client.files.delete(file.id)
    error = keeper.refusal("/v1/responses", 404, input="a", conversation=conversation)
    assert error["param"] == "conversation" and file.id in error["message"]


def test_truncation_drops_nothing_from_it_and_its_size_is_bounded(echo):
    with Server(config=echo.config("limits = { max_body = 20000 }", window=300)) as server:
        client = sdk(server)
        conversation = client.conversations.create(items=[user("word " * 2000)]).id
        client.responses.create(input="a", conversation=conversation, truncation="auto")
        assert len(echo.chats[0]["messages"]) == 1 and len(texts(client, conversation)) == 3
        client.conversations.items.create(conversation, items=[user("word " * 2000)])
        with pytest.raises(openai.BadRequestError, match="max_body"):
            client.responses.create(input="a", conversation=conversation, truncation="auto")
