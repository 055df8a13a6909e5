"""Tells which engine a server is, from its own answers."""

from collections.abc import Awaitable, Callable
from urllib.parse import urlsplit

import msgspec
from msgspec import Struct

from gateway.settings.schema import EngineName

BY_OWNER: dict[str | None, EngineName] = {
    "vllm": "vllm",
    "llamacpp": "llama.cpp",
    "inhouse": "inhouse",
    "sglang": "other",
}


class ListedModel(Struct):
    owned_by: str | None = None


class ListedModels(Struct):
    data: list[ListedModel] | None = None


def root_of(url: str) -> str:
    parts = urlsplit(url)
    return parts._replace(path=parts.path.removesuffix("/v1")).geturl()


async def identify(url: str, get: Callable[[str], Awaitable[bytes]]) -> EngineName:
    """`get` gives a page's body, which is empty if there is no such page."""
    if (owner := _owner(await get(f"{url}/models"))) in BY_OWNER:
        return BY_OWNER[owner]
    # In the lists of these two, the owner is part of the model's name.
    if await get(f"{root_of(url)}/") == b"Ollama is running":
        return "ollama"
    if b'"text-generation-router"' in await get(f"{root_of(url)}/info"):
        return "tgi"
    return "other"


def _owner(listing: bytes) -> str | None:
    """None for a proxy whose models are of several engines."""
    try:
        models = msgspec.json.decode(listing, type=ListedModels).data or []
    except (msgspec.DecodeError, UnicodeError):
        return None
    owners = {model.owned_by for model in models}
    return owners.pop() if len(owners) == 1 else None
