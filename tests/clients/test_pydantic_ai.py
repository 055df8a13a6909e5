import asyncio

from pydantic_ai import Agent

from tests.clients import tasks

MODEL = f"openai:{tasks.MODEL}"


def test_a_tool_loop(server):
    result = asyncio.run(Agent(MODEL, tools=[tasks.get_weather]).run(tasks.WEATHER))
    assert "17" in result.output
    assert result.response.provider_response_id.startswith("resp_")


def test_typed_output(server):
    result = asyncio.run(Agent(MODEL, output_type=tasks.Person).run(tasks.EXTRACT))
    assert result.output == tasks.ADA


def test_streaming(server):
    async def stream():
        async with Agent(MODEL).run_stream(tasks.CAPITAL) as result:
            return "".join([text async for text in result.stream_text(delta=True)])

    assert "Paris" in asyncio.run(stream())
