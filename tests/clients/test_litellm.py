import json

import litellm
import pytest
from openai import pydantic_function_tool

from tests.clients import tasks
from tests.support.server import GRANITE, user

litellm.telemetry = False
pytestmark = pytest.mark.usefixtures("server")


def complete(text, model=tasks.MODEL, **options):
    return litellm.completion(model=f"openai/{model}", messages=[user(text)], **options)


@pytest.mark.parametrize("model", [tasks.MODEL, GRANITE])
def test_chat_and_streaming(model):
    answer = complete(tasks.CAPITAL, model).choices[0].message.content
    chunks = complete(tasks.CAPITAL, model, stream=True)
    assert "Paris" in answer
    assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks) == answer


def test_a_schema():
    answer = complete(tasks.EXTRACT, response_format=tasks.Person).choices[0].message
    assert tasks.Person.model_validate_json(answer.content) == tasks.ADA


def test_a_forced_tool():
    tools = [pydantic_function_tool(tasks.Person)]
    answer = complete(tasks.EXTRACT, tools=tools, tool_choice="required").choices[0].message
    assert json.loads(answer.tool_calls[0].function.arguments) == tasks.ADA.model_dump()


def test_embeddings():
    reply = litellm.embedding(model="openai/text-embedding-3-small", input=tasks.FACTS)
    assert [len(each["embedding"]) for each in reply.data] == [384] * len(tasks.FACTS)


def test_the_context_overflow_error():
    with pytest.raises(litellm.ContextWindowExceededError):
        complete(tasks.TOO_LONG)
