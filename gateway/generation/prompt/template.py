"""Fits any conversation that OpenAI accepts to a model's chat template."""

import logging
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from functools import cached_property, reduce
from typing import Any

from adapters.errors import TemplateError
from adapters.media.image import Image
from adapters.pictures import Picture
from adapters.text import pieces
from adapters.text.clock import templates_see
from adapters.text.marks import Marks
from adapters.text.tokenizers import Tokenizer
from adapters.vision.interface import Sight
from gateway.contract.errors import InvalidRequest
from gateway.contract.requests import Chat
from gateway.contract.results import with_results_in_order
from gateway.generation.dialects.dialect import TAG
from gateway.generation.prompt import declarations
from gateway.generation.prompt.detection import find_dialect
from gateway.generation.prompt.display import ToolDisplay
from gateway.generation.prompt.fitting import fit
from gateway.generation.prompt.images import ImageWriter
from gateway.generation.prompt.probe import ANSWER, FOLLOW_UP, QUESTION, Probe
from gateway.generation.prompt.tolerance import Tolerance, find_tolerance
from gateway.generation.prompt.turns import Turn, to_turns
from gateway.settings import ModelSettings

log = logging.getLogger(__name__)


class ChatTemplate:
    def __init__(
        self,
        tokenizer: Tokenizer,
        model: ModelSettings,
        eos_ids: Collection[int],
        sight: Sight | None = None,
    ) -> None:
        """With a `sight`, it raises LoadError if the template cannot show an image."""
        self._name, self._tokenizer, self._probe = model.name, tokenizer, Probe(tokenizer)
        self._shows_schema = model.show_schema and not model.upstream
        self.dialect = find_dialect(model, tokenizer, self._probe, eos_ids)
        thought = self.dialect.thought
        self.knows_thoughts = any(
            marker.strip() in tokenizer.template_source
            for marker in (thought.opening, thought.closing)
        )
        # By whether tools are offered. A model may have a second template for that.
        self._takes = {
            each: find_tolerance(self._probe, self.dialect, each) for each in (False, True)
        }
        self._tool_display = ToolDisplay(self._probe)
        self._image_writer = ImageWriter(sight, self._probe) if sight else None
        alone = self._probe.render([QUESTION], is_prompt=True)
        self._drops_questions = bool(alone) and QUESTION["content"] not in alone

        self.is_unrecognised = self.dialect.name == "generic" and model.tool_format is None
        if self.is_unrecognised:
            log.info(
                "%s: its template shows no known form of tool call; using 'generic'.", model.name
            )
        later = self._probe.render([QUESTION, ANSWER, FOLLOW_UP], is_prompt=True)
        if later and not all(turn["content"] in later for turn in (QUESTION, ANSWER, FOLLOW_UP)):
            log.warning("%s: its chat template leaves out turns of a conversation.", model.name)

    def count(self, chat: Chat, stop_after: int | None = None) -> int:
        return pieces.count(self.encode(chat), stop_after)

    def encode(self, chat: Chat) -> Iterator[list[int]]:
        """The prompt's ids, a run at a time."""
        if self._drops_questions:
            raise InvalidRequest(
                "The model's chat template leaves out what the user writes. Give the model "
                "another `chat_template` in the server's settings.",
                param="messages",
            )
        try:
            with templates_see(chat.now):
                text = self._render_any_way(chat)
            if images := _images_of(chat):
                assert self._image_writer, "only a model that can see is sent images"
                text = self._image_writer.expand(text, images, self._marks)
            yield from self._tokenizer.encode_rendered(text, self._marks)
        except TemplateError as error:
            raise InvalidRequest(
                f"The model's chat template refused these messages: {error}", param="messages"
            ) from error
        except RecursionError as error:
            raise InvalidRequest(
                "The arguments of a past call are nested too deeply.", param="messages"
            ) from error

    def pictures(self, chat: Chat, ids: Sequence[int]) -> dict[Picture, Image]:
        """Where in `ids`, which `encode` gave, the chat's images are."""
        images = _images_of(chat)
        return self._image_writer.locate(ids, images) if self._image_writer and images else {}

    @cached_property
    def _marks(self) -> Marks:
        markers = list(self.dialect.calls.markers)
        if self._image_writer:
            sight = self._image_writer.sight
            markers += [sight.placeholder, self._tokenizer.added.get(sight.slot_id, "")]
        return self._tokenizer.marks(markers)

    def _render_any_way(self, chat: Chat) -> str:
        """No probe foresees all that a template may raise at. Plain text says the same to any."""
        takes = self._takes[bool(chat.offered_tools)]
        if chat.continue_final_message and chat.messages[-1].calls:  # only its text is continued
            takes = replace(takes, calls=False, result_role="user")
        try:
            return self._render(chat, takes)
        except TemplateError as error:
            plain = Tolerance(system=takes.system, silence=takes.silence)
            try:
                text = self._render(chat, plain)
            except TemplateError:
                raise error from None
        log.warning("%s: its chat template took a conversation only as plain text.", self._name)
        return text

    def _render(self, chat: Chat, takes: Tolerance) -> str:
        """The caller's text is marked first, so that the markup which we add to it is not."""
        mark = self._marks.put
        options = mark(self._options(chat))
        turns = mark(list(to_turns(with_results_in_order(chat), short_ids=not takes.long_ids)))
        turns = list(map(self._with_markers_hidden, turns))
        entries = mark([tool.entry() for tool in chat.offered_tools])
        if entries and takes.tools == "variable":
            options["tools"] = list(map(self._tool_display.presentable, entries))
        elif entries and takes.tools == "system_field":
            turns = declarations.with_tools_as_field(turns, entries)
        elif entries:
            as_text = takes.result_role == "user"
            turns = declarations.with_tools_as_text(turns, entries, self.dialect.calls, as_text)
        if self._shows_schema and (text := declarations.described_schema(chat.answer_format)):
            turns = declarations.with_schema(turns, mark(text))
        fitted = fit(turns, takes, self.dialect, chat.continue_final_message)
        return self._probe.render_or_raise(fitted, **options)

    def _with_markers_hidden(self, turn: Turn) -> Turn:
        """Templates cut a thought out of a past answer, also where it only mentions a marker."""
        text, thought = turn["content"], self.dialect.thought
        tags = TAG.findall(thought.opening + thought.closing)
        if turn["role"] != "assistant" or not tags or tags[0] in text.lstrip()[: len(tags[0]) + 1]:
            return turn
        return turn | {"content": reduce(self._marks.hide, tags, text)}

    def _options(self, chat: Chat) -> dict[str, Any]:
        if reserved := self._tokenizer.reserved_options.intersection(chat.template_kwargs):
            raise InvalidRequest(
                f"chat_template_kwargs cannot set '{min(reserved)}'. It holds only variables for "
                "the model's own template, such as enable_thinking.",
                param="chat_template_kwargs",
            )
        if chat.continue_final_message and chat.messages[-1].role != "assistant":
            raise InvalidRequest(
                "continue_final_message needs the last message to be the assistant's.",
                param="continue_final_message",
            )
        options = self.dialect.say_effort(chat.reasoning_effort) | chat.template_kwargs
        options["add_generation_prompt"] = not chat.continue_final_message
        options["continue_final_message"] = chat.continue_final_message
        return options


def _images_of(chat: Chat) -> list[Image]:
    """In the order of the prompt."""
    if not any(message.images for message in chat.messages):
        return []
    return [image for message in with_results_in_order(chat) for image in message.images]
