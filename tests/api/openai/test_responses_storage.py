"""Responses without a model: scripted events in, frames and stored records out."""

import asyncio
import json

import pytest

from gateway.api.openai.responses import event_log
from gateway.api.openai.responses.archive import Archive
from gateway.api.openai.responses.body import ResponseBody
from gateway.api.openai.responses.following import Follower
from gateway.api.openai.responses.output import Output
from gateway.api.openai.responses.response import Response
from gateway.api.openai.responses.run import BackgroundRun, Begun, Run
from gateway.api.openai.responses.toolbox import Toolbox
from gateway.api.openai.responses.transcript import to_messages
from gateway.api.openai.responses.truncation import turn_starts
from gateway.contract.errors import InvalidRequest, NotFound, TooLarge, Unavailable
from gateway.contract.events import CallArguments, CallStarted, Finished, Reasoning, Text, Usage
from gateway.contract.requests import Message, TextPart, ThoughtPart, ToolCall
from gateway.service.caller import Caller
from gateway.storage.memory import MemoryStorage
from gateway.work.background import Background
from tests.support.server import user
from tests.support.spec import validate_object

END = (Finished(0, "stop"), Usage(3, 2))


def make_run(archive, *script, **body):
    async def events():
        for step in script:
            if isinstance(step, Exception):
                raise step
            yield await step.wait() if isinstance(step, asyncio.Event) else step

    response = Response.begin(ResponseBody(**body), [], "model")
    output = Output(
        response, Toolbox([], []), wraps_thoughts=False, compacts=False, shows_results=False
    )
    return (BackgroundRun if response.background else Run)(
        Begun(output, [], events(), None), archive
    )


def make_archive(store=None, tenant=""):
    async def make_room(num_bytes):
        """There is always enough."""

    return Archive(store or MemoryStorage(100_000), tenant, 60, make_room)


async def read(frames):
    events = [json.loads(frame.partition(b"data: ")[2]) async for frame in frames]
    for event in events:
        validate_object(event, is_streamed=True)
    return events


def test_reasoning_text_and_calls_are_items_and_come_back_as_one_message():
    async def main():
        archive = make_archive()
        run = make_run(
            archive,
            *(Reasoning(0, "Hm"), Reasoning(0, "m."), Text(0, "Wait.")),
            *(CallStarted(0, 0, "a", "f"), CallArguments(0, 0, "{"), CallArguments(0, 0, "}")),
            *(CallStarted(0, 1, "b", "g"), CallArguments(0, 1, "{}")),
            *(Finished(0, "tool_calls"), Usage(3, 9, reasoning_tokens=2)),
        )
        events = await read(run.frames())
        done = [event for event in events if event["type"] == "response.output_item.done"]
        assert [event["output_index"] for event in done] == [0, 1, 2, 3]
        assert [event["item"] for event in done] == events[-1]["response"]["output"]
        calls = [ToolCall("a", "f", "{}"), ToolCall("b", "g", "{}")]
        assert to_messages(await archive.history(run.response.id)) == [
            Message("assistant", [ThoughtPart("Hmm."), TextPart("Wait."), *calls])
        ]

    asyncio.run(main())


@pytest.mark.parametrize("background", [False, True])
def test_a_failure_ends_the_stream_with_an_error_and_is_stored(background):
    async def main():
        archive = make_archive()
        run = make_run(archive, Text(0, "So"), Unavailable("Shut down."), background=background)
        frames = await run.detach(Background(), True, Caller(), 45) if background else run.frames()
        *_, error, last = await read(frames)
        assert (error["error"]["message"], last["type"]) == ("Shut down.", "response.failed")
        stored = (await archive.load(run.response.id)).response
        assert (stored.status, stored.output[0].status) == ("failed", "incomplete")

    asyncio.run(main())


def test_a_response_too_large_to_store_does_not_look_stored():
    async def main():
        archive = make_archive(MemoryStorage(100))
        with pytest.raises(TooLarge, match="max_stored_responses"):
            await make_run(archive, *END).whole()
        assert (await read(make_run(archive, *END).frames()))[-1]["type"] == "response.failed"

    asyncio.run(main())


def test_another_replica_polls_and_cancels_through_the_store_alone():
    async def main():
        store = MemoryStorage(100_000)
        other, tasks_before = make_archive(store), asyncio.all_tasks()
        run = make_run(make_archive(store), Text(0, "So"), asyncio.Event(), background=True)
        await run.detach(background := Background(), False, Caller(), 45)
        assert (await other.load(run.response.id)).response.is_running
        stopped = (await other.stop(run.response.id)).response
        assert (stopped.status, stopped.output[0].content[0].text) == ("cancelled", "So")
        await background.finish(10)
        assert asyncio.all_tasks() == tasks_before

    asyncio.run(main())


def test_a_response_whose_server_died_has_failed():
    async def main():
        now = 0
        archive = make_archive(MemoryStorage(100_000, lambda: now))
        response = Response.begin(ResponseBody(background=True), [], "model")
        await archive.claim(response.id).take()
        await archive.save([], response)
        assert (await archive.load(response.id)).response.status == "queued"
        now = 31
        assert (await archive.stop(response.id)).response.status == "failed"
        now = 61
        with pytest.raises(NotFound):
            await archive.load(response.id)

    asyncio.run(main())


def test_another_replica_follows_a_stream_over_its_pages_and_deletes_them(monkeypatch):
    async def main():
        store = MemoryStorage(1_000_000)
        other, words = make_archive(store), [Text(0, f"{n}語 ") for n in range(90)]

        class Slow(asyncio.Event):
            async def wait(self):
                await asyncio.sleep(0.3)
                return Text(0, "…")

        script = [*words[:30], Slow(), *words[30:], Slow(), *END]
        run = make_run(make_archive(store), *script, background=True)
        direct = await run.detach(Background(), True, Caller(), 45)
        followed = await read(await Follower(other, run.response.id, -1).start())
        assert followed == await read(direct)
        assert (await other.load(run.response.id)).num_pages > 2
        for after in (0, 50, len(followed) - 2, len(followed)):
            resumed = await read(await Follower(other, run.response.id, after).start())
            assert resumed == followed[after + 1 :]

        await store.delete(f"responses:events::{run.response.id}:1")
        *_, last = await read(await Follower(other, run.response.id, -1).start())
        assert last["code"] == "events_not_found"
        await other.delete(run.response.id)
        assert store.num_bytes == 0

    monkeypatch.setattr(event_log, "PAGE_BYTES", 2000)
    asyncio.run(main())


def test_a_follower_learns_that_the_server_died():
    async def main():
        now = 0
        archive = make_archive(MemoryStorage(100_000, lambda: now))
        response = Response.begin(ResponseBody(background=True), [], "model")
        await archive.claim(response.id).take()
        await archive.save([], response)
        with pytest.raises(NotFound, match="not kept"):  # as the last release leaves it
            await Follower(archive, response.id, -1).start()
        await archive.event_log(response.id).flush()
        frames = await Follower(archive, response.id, -1).start()
        now = 31
        assert [event["type"] for event in await read(frames)] == ["error", "response.failed"]

    asyncio.run(main())


def test_a_record_is_of_the_first_format_unless_it_needs_the_second():
    async def version(**body):
        store, body = MemoryStorage(100_000), ResponseBody(**body)
        tools, items = body.read(None)
        response = Response.begin(body, tools, "model")
        await make_archive(store).save(items, response)
        assert (await make_archive(store).load(response.id)).input == items
        return json.loads(await store.get(f"responses:record::{response.id}"))["version"]

    call = {"type": "function_call", "call_id": "c", "name": "f", "arguments": "{}"}
    output = {"type": "function_call_output", "call_id": "c", "output": "ok"}
    assert asyncio.run(version(input=[user("a"), call, output], tools=[{"name": "f"}])) == 1
    assert asyncio.run(version(input=[call | {"namespace": "n"}])) == 2
    assert asyncio.run(version(input=[output | {"type": "custom_tool_call_output"}])) == 2
    assert asyncio.run(version(tools=[{"type": "shell"}])) == 2


def test_a_tenant_reaches_only_its_own_responses():
    async def main():
        store = MemoryStorage(100_000)
        owner, other = make_archive(store, "a:b"), make_archive(store, "a")
        response = await make_run(owner, *END).whole()
        for action in (other.load, other.stop, other.delete):
            for response_id in (response.id, f"b:{response.id}"):
                with pytest.raises(NotFound):
                    await action(response_id)
        with pytest.raises(InvalidRequest):
            await other.item(response.output[0].id)
        assert await owner.item(response.output[0].id) == response.output[0]

    asyncio.run(main())


def test_a_record_of_another_format_is_refused_by_its_version():
    async def main():
        store = MemoryStorage(100_000)
        await store.set("responses:record::resp_1", b'{"version": 5}', 60)
        with pytest.raises(InvalidRequest, match="format 5"):
            await make_archive(store).load("resp_1")

    asyncio.run(main())


def test_the_store_is_bounded_in_size_and_age():
    async def main():
        now = 0
        store = MemoryStorage(30, lambda: now)
        for key in "abcd":
            await store.set(key, b"123456789", 10)
        assert [await store.exists(key) for key in "abcd"] == [False, True, True, True]
        now = 5
        assert await store.get("b", renew_s=10) == b"123456789"
        now = 12
        assert (await store.get("c"), await store.exists("b")) == (None, True)
        assert store.num_bytes == 10

    asyncio.run(main())


def test_no_turn_starts_between_a_call_and_its_output():
    call = {"type": "function_call", "call_id": "c", "name": "f", "arguments": "{}"}
    output = {"type": "function_call_output", "call_id": "c", "output": "ok"}
    sent = [user("a"), call, user("hurry"), output, user("b"), call, output, user("c")]
    assert turn_starts(ResponseBody(input=sent).read(None)[1]) == [0, 4, 7]
