"""Counts for a model whose chat template is not here."""

import msgspec
from msgspec.structs import replace

from adapters.media.image import Image
from adapters.text import pieces
from adapters.text.vocabulary import Vocabulary
from gateway.contract.requests import Chat

CHARS_A_TOKEN = 4  # so that a key is charged for a prompt, even if it leaves before the usage
TOKENS_A_MESSAGE = 3  # the framing that OpenAI's own chat models count, and again for the reply
PIXELS_A_TOKEN = 32 * 32  # a guess: each family has its own way to cut up an image


class Estimate:
    """It `Counts`. With no tokenizer, it guesses from the number of characters."""

    def __init__(self, tokenizer: Vocabulary | None) -> None:
        self._tokenizer = tokenizer

    def count(self, chat: Chat, stop_after: int | None = None) -> int:
        texts = [msgspec.json.encode(tool.entry()).decode() for tool in chat.tools]
        for message in chat.messages:
            texts += [message.role, message.text, message.name or ""]
            texts += [call.name + call.arguments for call in message.calls]
        framing = TOKENS_A_MESSAGE * (len(chat.messages) + 1)
        return framing + self.count_texts(texts, False, stop_after)

    def count_texts(
        self, texts: list[str], add_special_tokens: bool, stop_after: int | None
    ) -> int:
        if self._tokenizer is None:
            return sum(len(text) // CHARS_A_TOKEN for text in texts)
        encoded = self._tokenizer.encode_each(texts, add_special_tokens)
        return pieces.count((run for runs in encoded for run in runs), stop_after)


def without_images(chat: Chat) -> Chat:
    """What can be counted here. The whole chat has at least as many tokens."""
    messages = [
        replace(message, parts=[part for part in message.parts if not isinstance(part, Image)])
        if message.images
        else message
        for message in chat.messages
    ]
    return replace(chat, messages=messages)


def guess_image_tokens(chat: Chat) -> int:
    return sum(1 + image.width * image.height // PIXELS_A_TOKEN for image in chat.images)
