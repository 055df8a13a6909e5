"""Which tokenizer a request means."""

from dataclasses import dataclass
from fnmatch import fnmatchcase

from msgspec import Struct

from adapters.system.helpers import in_helper
from adapters.text.encodings import encoding_name_for
from adapters.text.vocabulary import Vocabulary
from gateway.api.http.exchange import Exchange
from gateway.contract.errors import AssetError, InvalidRequest, NotFound
from gateway.models.card import Card


class TokenizerChoice(Struct, kw_only=True):
    model: str | None = None
    encoding: str | None = None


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
    if choice.model and not any(_claims(e.card, choice.model) for e in service.registry.entries):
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
            f"with /models/{_in_path(names[0])}, as `inhouse env --for lm-eval` does.",
            param="model",
            code="missing_required_parameter",
        )
    return await find_tokenizer(exchange, TokenizerChoice(model=next(iter(names), None)))


def model_in_path(exchange: Exchange, name: str, given: TokenizerChoice) -> str:
    """For a path that starts with /models/NAME."""
    service, caller = exchange.service, exchange.caller
    service.check_open()
    served = [entry.card.name for entry in service.visible(caller)]
    matches = [each for each in served if _in_path(each) == name]
    if len(matches) != 1:
        raise NotFound(
            f"'{name[:200]}' is not the name of one model here. In a path, the models are: "
            f"{', '.join(map(_in_path, served)) or 'none'}.",
            param="model",
            code="model_not_found",
        )
    if given.encoding or (
        given.model and service.find(caller, given.model).card.name != matches[0]
    ):
        param = "encoding" if given.encoding else "model"
        raise InvalidRequest(f"The path names {matches[0]}. Leave out '{param}'.", param=param)
    return matches[0]


def _in_path(name: str) -> str:
    return name.replace("/", "--")


def _claims(card: Card, name: str) -> bool:
    """An alias that is written like `[o]3` answers to o3, and leaves that name its encoding."""
    aliases = [each for each in card.settings.aliases if each != f"[{name[0]}]{name[1:]}"]
    return name in (card.name, *aliases) or any(fnmatchcase(name, each) for each in aliases)
