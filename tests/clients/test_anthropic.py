import anthropic
import pytest

from tests.clients import tasks
from tests.support.server import GRANITE, user

SETTINGS = {"model": GRANITE, "max_tokens": 200}
WEATHER_TOOL = anthropic.beta_tool(tasks.get_weather)


@pytest.fixture
def client(server):
    with anthropic.Anthropic(base_url=server.url, api_key="none", max_retries=0) as opened:
        yield opened


def text_of(message):
    return "".join(block.text for block in message.content if block.type == "text")


@pytest.mark.parametrize("is_streamed", [False, True])
def test_a_tool_loop(client, is_streamed):
    runner = client.beta.messages.tool_runner(
        messages=[user(tasks.WEATHER)], tools=[WEATHER_TOOL], stream=is_streamed, **SETTINGS
    )
    first, last = (turn.get_final_message() if is_streamed else turn for turn in runner)
    assert (first.stop_reason, first.content[-1].input) == ("tool_use", {"city": "Paris"})
    assert last.stop_reason == "end_turn"
    assert "17" in text_of(last)
    assert last.usage.cache_read_input_tokens > last.usage.input_tokens


def test_each_event_and_the_whole_reply_fit_the_sdks_types(server):
    strict = anthropic.Anthropic(
        base_url=server.url, api_key="none", _strict_response_validation=True
    )
    asked = {"messages": [user(tasks.WEATHER)], "tools": [WEATHER_TOOL.to_dict()]}
    with strict, strict.messages.stream(**asked, **SETTINGS) as stream:
        streamed = stream.get_final_message()
        whole = strict.messages.create(**asked, **SETTINGS)
        counted = strict.messages.count_tokens(model=GRANITE, **asked).input_tokens
    assert streamed.content[-1].input == whole.content[-1].input
    for usage in (streamed.usage, whole.usage):
        assert usage.input_tokens + usage.cache_read_input_tokens == counted


def test_typed_output(client):
    message = client.messages.parse(
        messages=[user(tasks.EXTRACT)], output_format=tasks.Person, **SETTINGS
    )
    assert message.parsed_output == tasks.ADA


def test_too_long_a_prompt(client):
    with pytest.raises(anthropic.BadRequestError, match=r"too long: \d+ tokens > \d+") as caught:
        client.messages.create(messages=[user(tasks.TOO_LONG)], **SETTINGS)
    assert caught.value.request_id.startswith("req_")


def test_the_models_are_listed(client):
    assert GRANITE in [model.id for model in client.models.list()]
