"""A request's input to token ids, and the check that they fit the window."""

from dataclasses import dataclass

from adapters.checkpoint import Checkpoint
from adapters.tokenizers import Tokenizer
from gateway.errors import ContextLengthExceeded, InvalidRequest
from gateway.generation.backend import Chat, Prompts, Request
from gateway.generation.template import ChatTemplate
from gateway.settings import Limits, ModelSettings

COMPLETION_MAX_TOKENS = 16  # OpenAI's default


@dataclass(frozen=True)
class Prompt:
    ids: list[int]
    text: str | None  # as the caller wrote it
    max_tokens: int
    starts_text: bool  # the output is a new text, and does not carry on from the prompt's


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
    ) -> None:
        self._name, self._tokenizer, self._window = model.name, tokenizer, window
        self._default_max_tokens = model.defaults.max_tokens
        self.eos_ids = checkpoint.eos_ids.union(
            () if tokenizer.eos_id is None else [tokenizer.eos_id]
        )
        self._template = ChatTemplate(tokenizer) if tokenizer.has_template else None
        self._is_encoder_decoder = checkpoint.is_encoder_decoder
        self._vocab_size = logits_width
        starts = (tokenizer.bos_id, checkpoint.bos_id, tokenizer.eos_id, 0)
        self._start_id = next(token for token in starts if token is not None)

    def prepare(self, request: Request) -> list[Prompt]:
        self.check_ids(list(request.logit_bias), "logit_bias")
        source = request.input
        if isinstance(source, Chat):
            self._refuse_huge(sum(len(m.content) for m in source.messages), request, "messages")
            ids = self.encode_chat(source)
            starts_text = not source.continue_final_message
            return [Prompt(ids, None, self._max_tokens(ids, request, "messages"), starts_text)]
        return [self._prepare_one(prompt, request) for prompt in source.prompts]

    def encode_chat(self, chat: Chat) -> list[int]:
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
        return Prompt(ids, text, max_tokens, starts_text=self._is_encoder_decoder or not prompt)

    def _refuse_huge(self, num_chars: int, request: Request, param: str) -> None:
        """Tokenizing megabytes takes seconds, so text that cannot fit is not counted exactly."""
        fewest = num_chars // self._tokenizer.longest_token
        if num_chars > 1_000_000 and fewest > self._window:
            raise ContextLengthExceeded(
                self._window, fewest, request.max_tokens or 0, param, is_lower_bound=True
            )

    def _max_tokens(self, ids: list[int], request: Request, param: str) -> int:
        room = self._window - len(ids)
        if room < (request.max_tokens or 0):
            raise ContextLengthExceeded(self._window, len(ids), request.max_tokens or 0, param)
        if request.max_tokens is not None:
            return request.max_tokens
        fallback = COMPLETION_MAX_TOKENS if isinstance(request.input, Prompts) else room
        return min(room, self._default_max_tokens or fallback)
