"""Embedding inputs that are token ids. OpenAI's clients send cl100k_base ids to any model."""

from collections import Counter

from msgspec.structs import replace

from adapters.text.vocabulary import Vocabulary
from gateway.assets.find.encodings import Encodings
from gateway.contract.errors import AssetError, InvalidRequest
from gateway.contract.requests import EmbeddingRequest
from gateway.models.card import Card
from gateway.service.size import SizeGuard


def make_readable(
    request: EmbeddingRequest, card: Card, encodings: Encodings, guard: SizeGuard
) -> EmbeddingRequest:
    """The request with only text and the model's own ids in it. Blocks."""
    rows = [each for each in request.inputs if isinstance(each, list)]
    if card.settings.token_inputs == "model":
        if card.tokenizer and not card.settings.upstream:  # an upstream checks its own
            _check_known(rows, card.tokenizer, card.name)
        return request
    try:
        encoding = encodings.get("cl100k_base")
    except AssetError as error:
        raise InvalidRequest(
            f"Token ids are read as cl100k_base; text needs no encoding. {error.message}",
            param="input",
            code="encoding_not_found",
        ) from error
    _check_known(rows, encoding, encoding.name)
    guard.check_decoded_ids(_decoded_bytes(rows, encoding))
    texts = [each if isinstance(each, str) else encoding.decode(each) for each in request.inputs]
    return replace(request, inputs=texts)


def _check_known(rows: list[list[int]], vocabulary: Vocabulary, name: str) -> None:
    for row in rows:
        if (unknown := vocabulary.find_unknown(row)) is not None:
            raise InvalidRequest(
                f"{unknown} is not a token id of {name}. Send text, or have the operator set "
                "this model's token_inputs to the kind of ids that you send.",
                param="input",
            )


def _decoded_bytes(rows: list[list[int]], vocabulary: Vocabulary) -> int:
    counts: Counter[int] = Counter()
    for row in rows:
        counts.update(row)
    return sum(count * len(vocabulary.token_bytes(token)) for token, count in counts.items())
