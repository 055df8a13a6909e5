"""How each kind of item is built from its pieces, and told in a stream."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import asdict

from msgspec import UNSET

from gateway.api.http import opaque
from gateway.api.openai.chat_reply import TokenLogprob, token_logprobs
from gateway.api.openai.responses import built_in
from gateway.api.openai.responses.calls import CallItem, CustomCallItem, ShellCallItem, Status
from gateway.api.openai.responses.items import (
    CompactionItem,
    FileCitation,
    FileSearchItem,
    FoundPassage,
    MessageItem,
    OutputText,
    ReasoningItem,
    ReasoningText,
)
from gateway.api.openai.responses.teller import Teller
from gateway.api.openai.responses.tools import (
    BuiltInTool,
    CustomTool,
    FileSearchTool,
    FunctionTool,
    Member,
)
from gateway.contract.errors import InvalidCall
from gateway.contract.events import CallArguments, Reasoning, Text
from gateway.search.citations import sources_of
from gateway.work.stores.file_search import Searched


class ItemStream(ABC):
    """As it stands, it tells nothing before the item is whole."""

    def __init__(self, teller: Teller) -> None:
        self._tell = teller
        self._pieces: list[str] = []

    @property
    def text(self) -> str:
        return "".join(self._pieces)

    def open(self) -> Iterator[bytes]:
        yield from ()

    def add(self, event: Text | Reasoning | CallArguments) -> Iterator[bytes]:
        self._pieces.append(event.text)
        yield from self._delta(event)

    @abstractmethod
    def close(self, status: Status) -> Iterator[bytes]: ...

    def _delta(self, event: Text | Reasoning | CallArguments) -> Iterator[bytes]:
        yield from ()

    def _new_id(self, prefix: str) -> str:
        return self._tell.response.next_item_id(prefix)


class MessageStream(ItemStream):
    def __init__(self, teller: Teller, searches: Sequence[Searched]) -> None:
        super().__init__(teller)
        self._searches = searches

    def open(self) -> Iterator[bytes]:
        self._item = MessageItem(self._new_id("msg_"), "assistant", [], "in_progress")
        self._logprobs: list[TokenLogprob] = []
        yield self._tell.added(self._item)
        yield self._tell.of_item("content_part.added", content_index=0, part=OutputText(""))

    def _delta(self, event: Text | Reasoning | CallArguments) -> Iterator[bytes]:
        assert isinstance(event, Text)
        scores = token_logprobs(event.logprobs)
        self._logprobs += scores
        yield self._tell.of_item(
            "output_text.delta", delta=event.text, content_index=0, logprobs=scores
        )

    def close(self, status: Status) -> Iterator[bytes]:
        part = OutputText(self.text, self._citations(), self._logprobs)
        self._item.content, self._item.status = [part], status
        for index, citation in enumerate(part.annotations):
            yield self._tell.of_item(
                "output_text.annotation.added",
                content_index=0,
                annotation_index=index,
                annotation=citation,
            )
        yield self._tell.of_item(
            "output_text.done", content_index=0, text=part.text, logprobs=part.logprobs
        )
        yield self._tell.of_item("content_part.done", content_index=0, part=part)
        yield self._tell.done()

    def _citations(self) -> list[FileCitation]:
        passages = [each for search in self._searches for each in search.passages]
        queries = [each for search in self._searches for each in search.queries]
        sources = sources_of(self.text, [each.text for each in passages], queries)
        return [FileCitation(passages[n].file_id, passages[n].filename, end) for end, n in sources]


class ThoughtStream(ItemStream):
    def __init__(self, teller: Teller, is_wrapped: bool) -> None:
        super().__init__(teller)
        self._is_wrapped = is_wrapped

    def open(self) -> Iterator[bytes]:
        self._item = ReasoningItem(self._new_id("rs_"), [], status="in_progress")
        yield self._tell.added(self._item)
        yield self._tell.of_item("content_part.added", content_index=0, part=ReasoningText(""))

    def _delta(self, event: Text | Reasoning | CallArguments) -> Iterator[bytes]:
        yield self._tell.of_item("reasoning_text.delta", delta=event.text, content_index=0)

    def close(self, status: Status) -> Iterator[bytes]:
        part = ReasoningText(self.text)
        self._item.content, self._item.status = [part], status
        if self._is_wrapped:
            self._item.encrypted_content = opaque.wrap(part.text)
        yield self._tell.of_item("reasoning_text.done", content_index=0, text=part.text)
        yield self._tell.of_item("content_part.done", content_index=0, part=part)
        yield self._tell.done()


class SummaryStream(ItemStream):
    def close(self, status: Status) -> Iterator[bytes]:
        if status == "completed":
            yield self._tell.added(CompactionItem(self._new_id("cmp_"), opaque.wrap(self.text)))
            yield self._tell.done()


class CallStream(ItemStream, ABC):
    def __init__(self, teller: Teller, call_id: str, member: Member) -> None:
        super().__init__(teller)
        self._call_id, self._tool = call_id, member.tool
        self._namespace = member.namespace.name if member.namespace else UNSET


class FunctionStream(CallStream):
    _tool: FunctionTool

    def open(self) -> Iterator[bytes]:
        self._item = CallItem(
            self._new_id("fc_"), self._call_id, self._tool.name, "", "in_progress", self._namespace
        )
        yield self._tell.added(self._item)

    def _delta(self, event: Text | Reasoning | CallArguments) -> Iterator[bytes]:
        yield self._tell.of_item("function_call_arguments.delta", delta=event.text)

    def close(self, status: Status) -> Iterator[bytes]:
        item = self._item
        item.arguments, item.status = self.text, status
        yield self._tell.of_item(
            "function_call_arguments.done", name=item.name, arguments=item.arguments
        )
        yield self._tell.done()


class CustomStream(CallStream):
    _tool: CustomTool

    def open(self) -> Iterator[bytes]:
        self._item = CustomCallItem(
            self._new_id("ctc_"), self._call_id, self._tool.name, "", "in_progress", self._namespace
        )
        yield self._tell.added(self._item)

    def _delta(self, event: Text | Reasoning | CallArguments) -> Iterator[bytes]:
        yield self._tell.of_item("custom_tool_call_input.delta", delta=event.text)

    def close(self, status: Status) -> Iterator[bytes]:
        self._item.input, self._item.status = self.text, status
        # Codex runs a call that is done, whatever its status. Half a script may still be a script.
        if status == "completed":
            yield self._tell.of_item("custom_tool_call_input.done", input=self._item.input)
            yield self._tell.done()


class BuiltInStream(CallStream):
    """Its item has fields in place of a text, so one that is cut off makes no item."""

    _tool: BuiltInTool

    def close(self, status: Status) -> Iterator[bytes]:
        if status != "completed":
            return
        item_id = self._new_id(built_in.ID_PREFIXES[type(self._tool)])
        item = built_in.as_item(self._tool, item_id, self._call_id, self.text)
        item.status = "in_progress"
        if isinstance(item, ShellCallItem):
            yield from self._tell_commands(item)
        else:
            yield self._tell.added(item)
        item.status = status
        yield self._tell.done()

    def _tell_commands(self, item: ShellCallItem) -> Iterator[bytes]:
        commands, item.action.commands = item.action.commands, []
        yield self._tell.added(item)
        item.action.commands = commands
        for index, command in enumerate(commands):
            yield self._tell.of_output("shell_call_command.added", command_index=index, command="")
            yield self._tell.of_output(
                "shell_call_command.delta", command_index=index, delta=command
            )
            yield self._tell.of_output(
                "shell_call_command.done", command_index=index, command=command
            )


def tell_search(teller: Teller, search: Searched, shows_results: bool) -> Iterator[bytes]:
    item = FileSearchItem(teller.response.next_item_id("fs_"), search.queries, "in_progress")
    yield teller.added(item)
    for step in ("in_progress", "searching", "completed"):
        yield teller.of_item(f"file_search_call.{step}")
    item.status = "completed"
    if shows_results:
        item.results = [FoundPassage(**asdict(each)) for each in search.passages]
    yield teller.done()


def of_call(teller: Teller, call_id: str, member: Member) -> CallStream:
    if isinstance(member.tool, FileSearchTool):  # an upstream's model, which was not offered it
        raise InvalidCall(member.name)
    if isinstance(member.tool, BuiltInTool):
        return BuiltInStream(teller, call_id, member)
    kind = CustomStream if isinstance(member.tool, CustomTool) else FunctionStream
    return kind(teller, call_id, member)
