import asyncio

import pytest
from agents import (
    Agent,
    FileSearchTool,
    ModelSettings,
    OpenAIConversationsSession,
    Runner,
    function_tool,
)

from tests.clients import tasks


@pytest.fixture(scope="module")
def run(server):
    """One loop for all tests, because the library keeps one pool of connections."""
    with asyncio.Runner() as runner:
        yield runner.run


def test_a_tool_loop_whole_and_streamed(run):
    agent = Agent("assistant", model=tasks.MODEL, tools=[function_tool(tasks.get_weather)])

    async def streamed():
        result = Runner.run_streamed(agent, tasks.WEATHER)
        events = [event async for event in result.stream_events()]
        return result, [event.name for event in events if event.type == "run_item_stream_event"]

    result, steps = run(streamed())
    assert steps == ["tool_called", "tool_output", "message_output_created"]
    assert "17" in result.final_output
    assert "17" in run(Runner.run(agent, tasks.WEATHER)).final_output


def test_file_search_in_a_conversation(run, server):
    stores, text = server.client.vector_stores, b"The pump needs 45 Nm. The valve needs 12 Nm."
    store = stores.create().id
    stores.files.upload_and_poll(vector_store_id=store, file=("manual.txt", text))
    agent = Agent(
        "assistant",
        model=tasks.MODEL,
        tools=[FileSearchTool([store])],
        model_settings=ModelSettings(temperature=0),
    )
    session = OpenAIConversationsSession()
    for question, answer in (("What torque does the pump need?", "45"), ("And the valve?", "12")):
        assert answer in run(Runner.run(agent, question, session=session)).final_output
    kinds = [item["type"] for item in run(session.get_items())]
    assert kinds == ["message", "file_search_call", "message"] * 2


def test_typed_output(run):
    agent = Agent("extractor", model=tasks.MODEL, output_type=tasks.Person)
    assert run(Runner.run(agent, tasks.EXTRACT)).final_output == tasks.ADA
