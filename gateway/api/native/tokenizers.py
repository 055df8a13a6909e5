"""Which tokenizer a request means."""

from dataclasses import dataclass
from typing import TypeVar

from msgspec import Struct
from msgspec.structs import replace

from adapters.system.helpers import in_helper
from adapters.text.encodings import encoding_name_for
from adapters.text.vocabulary import Vocabulary
from gateway.api.http.exchange import Exchange
from gateway.api.http.model_paths import in_path, model_in_path
from gateway.contract.errors import AssetError, InvalidRequest
from gateway.models.card import Card


class TokenizerChoice(Struct, kw_only=True):
    model: str | None = None
    encoding: str | None = None


T = TypeVar("T", bound=TokenizerChoice)


@dataclass(frozen=True)
class NamedVocabulary:
    name: str
    vocabulary: Vocabulary
    card: Card | None = None  # an encoding has none


async def find_tokenizer(exchange: Exchange, choice: TokenizerChoice) -> NamedVocabulary:
    """A name that is served here, as an alias too, means that model's own tokenizer."""
    service = exchange.service
    service.check_open()
    if choice.model and choice.encoding:
        raise InvalidRequest("Give 'model' or 'encoding', and not both.", param="encoding")
    encoding = choice.encoding
    if choice.model and not service.registry.find(choice.model, by_tiktoken_alias=False):
        encoding = encoding_name_for(choice.model)
    elif not (choice.model or encoding or service.registry.entries):
        encoding = next(iter(service.settings.encodings), None)
    if not encoding:
        card = service.find(exchange.caller, choice.model).card
        return NamedVocabulary(card.name, card.require_tokenizer(), card)
    try:
        return NamedVocabulary(encoding, await in_helper(service.encodings.get, encoding))
    except AssetError as error:
        param = "model" if choice.model else "encoding"
        raise InvalidRequest(error.message, param=param, code="encoding_not_found") from error


async def find_without_guessing(exchange: Exchange, choice: TokenizerChoice) -> NamedVocabulary:
    """Clients of vLLM name no model, and then send the ids to the one that they have in mind.

    Another model's ids would give them wrong scores, and no error.
    """
    if choice.model or choice.encoding:
        return await find_tokenizer(exchange, choice)
    cards = [entry.card for entry in exchange.service.visible(exchange.caller)]
    names = [card.name for card in cards if "generate" in card.tasks]
    if len(names) > 1:
        raise InvalidRequest(
            f"Say whose tokenizer is meant: {', '.join(names)}. Give 'model', or start the path "
            f"with /models/{in_path(names[0])}, as `inhouse env --for lm-eval` does.",
            param="model",
            code="missing_required_parameter",
        )
    return await find_tokenizer(exchange, TokenizerChoice(model=next(iter(names), None)))


def for_path(exchange: Exchange, name: str, given: T) -> T:
    """Under /models/NAME."""
    if given.encoding:
        raise InvalidRequest("The path names a model. Leave out 'encoding'.", param="encoding")
    return replace(given, model=model_in_path(exchange, name, given.model))
