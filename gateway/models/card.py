"""A model's card: all that can be known of it with no weight read. Nothing on it ever changes."""

import logging
from dataclasses import dataclass

from adapters.checkpoint.config import Checkpoint
from adapters.checkpoint.purpose import Purpose, purpose_of
from adapters.checkpoint.recipe import Recipe
from adapters.checkpoint.reranker import Scoring, is_reranker
from adapters.options import LoadOptions
from adapters.speech.files import read_preprocessor, text_window
from adapters.text.tokenizers import Tokenizer
from adapters.text.vocabulary import Vocabulary
from gateway.assets.find.encodings import Encodings
from gateway.contract.errors import InvalidRequest
from gateway.contract.requests import Chat
from gateway.contract.tasks import Counts, Task
from gateway.generation.prompt.prompter import Prompter
from gateway.generation.prompt.template import ChatTemplate
from gateway.models.ledger import Allotment, Need
from gateway.models.needs import full_window, warn_of_window
from gateway.models.vision import best_prompter
from gateway.settings import ModelSettings
from gateway.settings.errors import SettingsError
from gateway.settings.sources import read_text
from gateway.upstream.estimate import Estimate

log = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False, kw_only=True)
class Card:
    settings: ModelSettings
    tasks: frozenset[Task]
    window: int | None = None  # the one in force; only an upstream model's may be unknown
    tokenizer: Vocabulary | None = None  # only an upstream model may have none
    counter: Counts | None = None  # of a model that generates. It knows the template and dialect
    recipe: Recipe | None = None  # of a local model that embeds
    need: Need | None = None  # of a model that has weights to load
    why_blind: str = ""  # of a vision model that is served for text only

    @property
    def name(self) -> str:
        return self.settings.name

    @property
    def takes_images(self) -> bool | None:
        """None where only an upstream server knows."""
        return self.settings.vision if self.settings.upstream else "see" in self.tasks

    def require_tokenizer(self) -> Vocabulary:
        if self.tokenizer is None:
            raise InvalidRequest(
                f"{self.name} is served by an upstream, and cannot be counted here until the "
                "operator gives it a `tokenizer`.",
                param="model",
            )
        return self.tokenizer

    def count(self, chat: Chat, stop_after: int | None = None) -> int:
        """As in `Counts`."""
        self.require_tokenizer()
        assert self.counter is not None, "only a model that generates is asked"
        return self.counter.count(chat, stop_after)


def local_card(
    model: ModelSettings, checkpoint: Checkpoint, options: LoadOptions, allotment: Allotment | None
) -> Card:
    """There is no allotment on a server that only counts."""
    tokenizer, need = read_tokenizer(model, checkpoint), allotment.need if allotment else None
    if (purpose := purpose_of(checkpoint)) != "generate":
        if purpose == "transcribe" and need:  # now, and not at a load on demand
            read_preprocessor(model.name, checkpoint)
        tasks, window = frozenset[Task]({purpose}), _input_window(model, checkpoint, purpose)
        recipe = Recipe.read(checkpoint) if purpose == "embed" else None
        return Card(
            settings=model,
            tasks=tasks,
            window=window,
            tokenizer=tokenizer,
            recipe=recipe,
            need=need,
        )

    warn_of_window(model, checkpoint)
    window = full_window(model, checkpoint)
    if allotment and allotment.pool_tokens < window:
        log.warning(
            "%s: the KV pool holds %d tokens, so the window is lowered from %d to that. "
            "--kv-memory sets the pool's size.",
            *(model.name, allotment.pool_tokens, window),
        )
        window = allotment.pool_tokens
    prompter, why_blind = best_prompter(model, tokenizer, checkpoint, window, options)
    does: dict[Task, object] = {
        "generate": True,
        "see": prompter.sight,
        "rerank": is_reranker(checkpoint),
    }
    return Card(
        settings=model,
        tasks=frozenset(task for task, has in does.items() if has),
        window=window,
        tokenizer=tokenizer,
        counter=prompter,
        need=need,
        why_blind=why_blind,
    )


def _input_window(model: ModelSettings, checkpoint: Checkpoint, purpose: Purpose) -> int:
    """Of a model that does not generate."""
    if purpose == "transcribe":
        return text_window(checkpoint)
    window = (Scoring.read(checkpoint) if purpose == "rerank" else Recipe.read(checkpoint)).window
    return min(window, model.max_context or window)


def upstream_card(
    model: ModelSettings, checkpoint: Checkpoint | None, encodings: Encodings
) -> Card:
    """`checkpoint` is that of its `tokenizer`, where that setting names a model."""
    if model.defaults.max_reasoning_tokens is not None:
        raise SettingsError(
            f"{model.name}: an upstream server may ignore max_reasoning_tokens. Leave it out."
        )
    tokenizer: Vocabulary | None = None
    if checkpoint:
        tokenizer = read_tokenizer(model, checkpoint)
    elif model.tokenizer:
        tokenizer = encodings.get(model.tokenizer)
    counter: Counts = Estimate(tokenizer)
    if isinstance(tokenizer, Tokenizer) and tokenizer.has_template:
        eos_ids = () if tokenizer.eos_id is None else [tokenizer.eos_id]
        counter = ChatTemplate(tokenizer, model, eos_ids)
    tasks = frozenset[Task]({"generate", "see", "embed"})  # we cannot know which
    return Card(
        settings=model,
        tasks=tasks - {"see"} if model.vision is False else tasks,
        window=model.max_context or (checkpoint.window if checkpoint else None),
        tokenizer=tokenizer,
        counter=counter,
    )


def read_template(model: ModelSettings, checkpoint: Checkpoint) -> ChatTemplate | None:
    """As a card of this model would have it."""
    tokenizer = read_tokenizer(model, checkpoint)
    return Prompter(model, tokenizer, checkpoint, full_window(model, checkpoint)).template


def read_tokenizer(model: ModelSettings, checkpoint: Checkpoint) -> Tokenizer:
    template = read_text(model.template_file) if model.template_file else model.chat_template
    return Tokenizer(checkpoint.folder, template, model.trust_remote_code)
