"""A request's input to token ids, and the check that they fit the window."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace

from adapters.checkpoint.config import Checkpoint
from adapters.media.image import Image
from adapters.pictures import Picture
from adapters.text import pieces
from adapters.text.tokenizers import Tokenizer
from adapters.vision.interface import Sight
from gateway.contract.errors import ContextLengthExceeded, InvalidRequest, unsupported
from gateway.contract.requests import (
    COMPLETION_MAX_TOKENS,
    Chat,
    Format,
    NamedTool,
    Prompts,
    Request,
)
from gateway.contract.tasks import EXACT_TOKENS
from gateway.generation.dialects.shape import ReplyShape, Thought
from gateway.generation.prompt.infill import Infill, find_infill
from gateway.generation.prompt.template import ChatTemplate
from gateway.settings import ModelSettings

PROMPT_END_TOKENS = 48  # enough to spell a thought's marker byte by byte


@dataclass(frozen=True)
class Prompt:
    ids: Sequence[int]
    text: str | None  # as the caller wrote it
    max_tokens: int
    starts_text: bool  # the output is a new text, and does not carry on from the prompt's
    shape: ReplyShape = field(default_factory=ReplyShape)
    markup_ids: frozenset[int] = frozenset()  # special tokens that the reply's reader must see
    end_ids: frozenset[int] = frozenset()  # that end the output, beside the model's EOS
    pictures: dict[Picture, Image] = field(default_factory=dict)


class Prompter:
    """It needs no weights. Its methods block, so they belong on a helper thread."""

    def __init__(
        self,
        model: ModelSettings,
        tokenizer: Tokenizer,
        checkpoint: Checkpoint,
        window: int,
        sight: Sight | None = None,
    ) -> None:
        self._name, self._tokenizer, self._window = model.name, tokenizer, window
        self._defaults, self.sight = model.defaults, sight
        self._is_encoder_decoder = checkpoint.is_encoder_decoder
        self._stop_after = max(window, EXACT_TOKENS)
        starts = (tokenizer.bos_id, checkpoint.bos_id, tokenizer.eos_id, 0)
        self._start_id = next(token for token in starts if token is not None)

        own_eos = () if tokenizer.eos_id is None else [tokenizer.eos_id]
        self.eos_ids = checkpoint.eos_ids.union(own_eos)
        self.template = (
            ChatTemplate(tokenizer, model, self.eos_ids, sight) if tokenizer.has_template else None
        )
        self.infill = None if self._is_encoder_decoder else find_infill(tokenizer)
        self._section_ids = self.markup_ids = frozenset[int]()
        if self.template:
            dialect = self.template.dialect
            self.eos_ids |= {i for i, text in tokenizer.added.items() if text in dialect.end_tokens}
            self._section_ids = self._special_ids_in(dialect.section_markers)
            self.markup_ids = self._section_ids | self._special_ids_in(dialect.calls.markers)

    def count(self, chat: Chat, stop_after: int | None = None) -> int:
        return self._require_template().count(chat, stop_after) or 1  # none starts from BOS

    def prepare(self, request: Request) -> list[Prompt]:
        if isinstance(request.input, Chat):
            prompts = [self._prepare_chat(request.input, request)]
        elif request.input.suffix:
            prompts = self._prepare_gaps(request.input, request)
        else:
            prompts = [self._prepare_one(prompt, request) for prompt in request.input.prompts]
        return [self._under_grammar(p) if p.shape.is_constrained else p for p in prompts]

    def encode_prediction(self, text: str) -> Sequence[int]:
        """No output is longer than the window, so no more of a prediction is looked at."""
        runs = self._tokenizer.encode_runs(text, add_special_tokens=False)
        return pieces.collect(runs, stop_after=self._window)[: self._window]

    def _prepare_chat(self, chat: Chat, request: Request) -> Prompt:
        template = self._require_template()
        ids = self._collect(template.encode(chat), request, "messages") or [self._start_id]
        max_tokens = self._max_tokens(ids, request, "messages")
        prompt_end = self._tokenizer.decode(ids[-PROMPT_END_TOKENS:])
        shape = _chat_shape(chat, request.format, template, prompt_end)
        if shape.thought == "open" or shape.may_open_thought:
            shape = replace(shape, max_thought_tokens=self._max_thought_tokens(chat, request))
        starts_text = not chat.continue_final_message
        shown_ids = self._section_ids if shape.dialect is template.dialect else frozenset()
        pictures = template.pictures(chat, ids)
        return Prompt(ids, None, max_tokens, starts_text, shape, shown_ids, pictures=pictures)

    def _max_thought_tokens(self, chat: Chat, request: Request) -> int | None:
        if chat.max_reasoning_tokens is not None or request.ignore_eos:
            return chat.max_reasoning_tokens
        return self._defaults.max_reasoning_tokens

    def _prepare_one(self, prompt: str | list[int], request: Request) -> Prompt:
        text: str | None
        if isinstance(prompt, str):
            runs = self._tokenizer.encode_runs(prompt, add_special_tokens=True)
            ids, text = self._collect(runs, request, "prompt") or [self._start_id], prompt
        else:
            ids, text = prompt or [self._start_id], None if prompt else ""
        max_tokens = self._max_tokens(ids, request, "prompt")
        starts_text = self._is_encoder_decoder or not prompt
        return Prompt(ids, text, max_tokens, starts_text, ReplyShape(format=request.format))

    def _prepare_gaps(self, source: Prompts, request: Request) -> list[Prompt]:
        infill = self._require_infill()
        if source.echo:
            raise unsupported("echo", "with a 'suffix', the prompt is not one text. Leave one out")
        suffix = self._collect(infill.encode_suffix(source.suffix or ""), request, "suffix")
        self._max_tokens(suffix, request, "suffix")  # if it alone is too long, the error names it
        shape, prompts = ReplyShape(format=request.format), []
        for prompt in source.prompts:
            prefix = pieces.collect(infill.encode_prefix(prompt), self._stop_after)
            ids = self._collect(infill.frame(prefix, suffix), request, "prompt")
            max_tokens = self._max_tokens(ids, request, "prompt")
            starts_text = infill.continues_prefix and not prefix
            prompts.append(
                Prompt(ids, None, max_tokens, starts_text, shape, end_ids=infill.end_ids)
            )
        return prompts

    def _under_grammar(self, prompt: Prompt) -> Prompt:
        """The client gets just the text that the grammar saw, a first space included.

        The grammar knows only the model's EOS, so no other token may cut its text short.
        """
        starts_text = prompt.starts_text and prompt.shape.format is None
        return replace(
            prompt, markup_ids=self.markup_ids, starts_text=starts_text, end_ids=frozenset()
        )

    def _collect(self, runs: Iterable[list[int]], request: Request, param: str) -> Sequence[int]:
        ids = pieces.collect(runs, self._stop_after)
        if len(ids) > self._stop_after:
            raise ContextLengthExceeded(
                self._window, len(ids), request.reserved_tokens, param, is_lower_bound=True
            )
        return ids

    def _max_tokens(self, ids: Sequence[int], request: Request, param: str) -> int:
        room = self._window - len(ids)
        if room < request.reserved_tokens:
            raise ContextLengthExceeded(self._window, len(ids), request.reserved_tokens, param)
        if request.max_tokens is not None:
            return min(room, request.max_tokens)
        fallback = COMPLETION_MAX_TOKENS if isinstance(request.input, Prompts) else room
        return min(room, self._defaults.max_tokens or fallback)

    def _require_template(self) -> ChatTemplate:
        if self.template is None:
            raise InvalidRequest(
                f"{self._name} has no chat template. Use /v1/completions, or give the model a "
                "`chat_template` in the server's settings.",
                param="messages",
            )
        return self.template

    def _require_infill(self) -> Infill:
        if self.infill is None:
            raise unsupported(
                "suffix",
                f"{self._name} has no fill-in tokens that this server knows. Use a model that "
                "has, or write the model's own in the prompt",
            )
        return self.infill

    def _special_ids_in(self, markers: Iterable[str]) -> frozenset[int]:
        tokenizer, text = self._tokenizer, " ".join(markers)
        return frozenset(i for i in tokenizer.special_ids if tokenizer.added[i] in text)


def _chat_shape(
    chat: Chat, wanted: Format | None, template: ChatTemplate, prompt_end: str
) -> ReplyShape:
    choice, dialect = chat.tool_choice, template.dialect
    shape = ReplyShape(dialect=dialect, format=wanted, tools=chat.tools)
    if isinstance(choice, NamedTool):
        named = [tool for tool in chat.tools if tool.name == choice.name]
        shape = replace(shape, tools=named, calling="required", is_parallel=False)
    else:
        shape = replace(shape, calling=choice, is_parallel=chat.parallel_tool_calls)
    if not shape.is_free and chat.continue_final_message:
        raise InvalidRequest(
            "A format or a forced call starts a new message. Leave out continue_final_message.",
            param="continue_final_message",
        )
    if chat.continue_final_message and dialect.next_message:
        return ReplyShape()  # the rest of a final message, which nothing can follow
    thought: Thought = "optional"
    if prompt_end.rstrip().endswith(dialect.thought.openings):
        thought = "open"
    elif prompt_end.rstrip().endswith(dialect.thought.closing.strip()):
        thought = "closed"
    elif chat.continue_final_message:
        thought = "never"
    elif not shape.is_free and (chat.reasoning_effort == "none" or not template.knows_thoughts):
        thought = "never"  # a thought would be a way round the grammar
    return replace(shape, thought=thought)
