"""A request's input to token ids, and the check that they fit the window."""

from dataclasses import dataclass, field, replace

from adapters.checkpoint.config import Checkpoint
from adapters.text.encodings import Encoding
from adapters.text.grammar import Grammars, Matcher
from adapters.text.tokenizers import Tokenizer
from gateway.contract.errors import ContextLengthExceeded, InvalidRequest
from gateway.contract.requests import Chat, Prompts, Request
from gateway.generation.grammar.constraints import (
    chat_shape,
    check_size,
    check_tools,
    start_matcher,
)
from gateway.generation.grammar.shape import END_THINK, THINK, Shape
from gateway.generation.prompt.template import ChatTemplate
from gateway.settings import Limits, ModelSettings

COMPLETION_MAX_TOKENS = 16  # OpenAI's default
PROMPT_END_TOKENS = 16  # enough to spell `</think>` and the blank lines after it


@dataclass(frozen=True)
class Prompt:
    ids: list[int]
    text: str | None  # as the caller wrote it
    max_tokens: int
    starts_text: bool  # the output is a new text, and does not carry on from the prompt's
    shape: Shape = field(default_factory=Shape)
    markup_ids: frozenset[int] = frozenset()  # special tokens that the reply's reader must see
    matchers: tuple[Matcher, ...] = ()  # one a choice, if the reply is constrained
    prediction: list[int] = field(default_factory=list)


class Prompter:
    """Its methods block, so they belong on a thread."""

    def __init__(
        self,
        model: ModelSettings,
        limits: Limits,
        tokenizer: Tokenizer,
        checkpoint: Checkpoint,
        window: int,
        logits_width: int,
        like: "Prompter | None" = None,
    ) -> None:
        """`like` is one for the same model, whose template need not be probed again."""
        self._name, self._tokenizer, self._window = model.name, tokenizer, window
        self._default_max_tokens = model.defaults.max_tokens
        self.eos_ids = checkpoint.eos_ids.union(
            () if tokenizer.eos_id is None else [tokenizer.eos_id]
        )
        self._template: ChatTemplate | None = like._template if like else None
        if tokenizer.has_template and like is None:
            self._template = ChatTemplate(tokenizer, model, self.eos_ids)
        self._is_encoder_decoder = checkpoint.is_encoder_decoder
        self._vocab_size = logits_width
        starts = (tokenizer.bos_id, checkpoint.bos_id, tokenizer.eos_id, 0)
        self._start_id = next(token for token in starts if token is not None)
        self._max_schema = limits.max_schema
        self._thought_ids = self._special_ids_in(THINK + END_THINK)
        markup = self._template.call_format.markup if self._template else ""
        self._markup_ids = self._thought_ids | self._special_ids_in(markup)
        hidden = tokenizer.special_ids - self._markup_ids
        self._grammars = Grammars(tokenizer, logits_width, self.eos_ids, hidden)

    def prepare(self, request: Request) -> list[Prompt]:
        self.check_ids(list(request.logit_bias), "logit_bias")
        source = request.input
        check_size(source if isinstance(source, Chat) else None, request.format, self._max_schema)
        if isinstance(source, Chat):
            prompts = [self._prepare_chat(source, request)]
        else:
            prompts = [self._prepare_one(prompt, request) for prompt in source.prompts]
        self._refuse_huge(len(request.prediction or ""), request, "prediction")
        prediction = self._tokenizer.encode(request.prediction or "", add_special_tokens=False)
        return [self._constrain(replace(each, prediction=prediction), request) for each in prompts]

    def encode_chat(self, chat: Chat) -> list[int]:
        check_tools(chat)
        if self._template is None:
            raise InvalidRequest(
                f"{self._name} has no chat template. Use /v1/completions, or give the model a "
                "`chat_template` in the server's settings.",
                param="messages",
            )
        return self._template.encode(chat) or [self._start_id]

    def check_ids(self, ids: list[int], param: str) -> None:
        for token_id in ids:
            if not 0 <= token_id < self._vocab_size:
                raise InvalidRequest(
                    f"Token id {token_id} in '{param}' is outside the vocabulary of {self._name}, "
                    f"which runs from 0 to {self._vocab_size - 1}. /tokenize gives its ids.",
                    param=param,
                )

    def _prepare_chat(self, chat: Chat, request: Request) -> Prompt:
        calls = (call for message in chat.messages for call in message.tool_calls)
        texts = [
            *(message.content for message in chat.messages),
            *(call.arguments for call in calls),
            *(tool.description or "" for tool in chat.tools),
        ]
        self._refuse_huge(sum(map(len, texts)), request, "messages")
        ids = self.encode_chat(chat)
        assert self._template is not None
        max_tokens = self._max_tokens(ids, request, "messages")
        prompt_end = self._tokenizer.decode(ids[-PROMPT_END_TOKENS:])
        shape = chat_shape(chat, request.format, self._template, prompt_end)
        starts_text = not chat.continue_final_message
        return Prompt(ids, None, max_tokens, starts_text, shape, self._thought_ids)

    def _constrain(self, prompt: Prompt, request: Request) -> Prompt:
        if not prompt.shape.is_constrained:
            return prompt
        first = start_matcher(self._grammars, prompt.shape, request)
        return replace(
            prompt,
            matchers=(first, *(first.copy() for _ in range(request.n - 1))),
            # The client gets just the text that the grammar saw, a first space included.
            markup_ids=self._markup_ids,
            starts_text=prompt.starts_text and request.format is None,
        )

    def _special_ids_in(self, text: str) -> frozenset[int]:
        tokenizer = self._tokenizer
        return frozenset(i for i in tokenizer.special_ids if tokenizer.added[i] in text)

    def _prepare_one(self, prompt: str | list[int], request: Request) -> Prompt:
        text: str | None
        if isinstance(prompt, str):
            self._refuse_huge(len(prompt), request, "prompt")
            ids, text = self._tokenizer.encode(prompt, add_special_tokens=True), prompt
        else:
            ids, text = prompt, None if prompt else ""
        ids = ids or [self._start_id]
        max_tokens = self._max_tokens(ids, request, "prompt")
        self.check_ids(ids, "prompt")
        starts_text = self._is_encoder_decoder or not prompt
        return Prompt(ids, text, max_tokens, starts_text, Shape(format=request.format))

    def _refuse_huge(self, num_chars: int, request: Request, param: str) -> None:
        refuse_huge(num_chars, self._tokenizer, self._window, request.max_tokens, param)

    def _max_tokens(self, ids: list[int], request: Request, param: str) -> int:
        room = self._window - len(ids)
        if room < (request.max_tokens or 0):
            raise ContextLengthExceeded(self._window, len(ids), request.max_tokens or 0, param)
        if request.max_tokens is not None:
            return request.max_tokens
        fallback = COMPLETION_MAX_TOKENS if isinstance(request.input, Prompts) else room
        return min(room, self._default_max_tokens or fallback)


def refuse_huge(
    num_chars: int, tokenizer: Tokenizer | Encoding, window: int, max_tokens: int | None, param: str
) -> None:
    """Tokenizing megabytes takes seconds, so text that cannot fit is not counted exactly."""
    if num_chars > 1_000_000 and (fewest := num_chars // tokenizer.longest_token) > window:
        raise ContextLengthExceeded(window, fewest, max_tokens or 0, param, is_lower_bound=True)
