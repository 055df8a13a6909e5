"""The list of models in Codex's own form. It offers no patch tool to a model that it lacks."""

from typing import Any

from msgspec import Struct

from gateway.api.http.exchange import Exchange
from gateway.api.http.routing import route
from gateway.models.card import Card

MAX_RESULT_TOKENS = 10_000  # of one command's output; at most an eighth of the window
# Codex requires these of a list. Its own take 3,500 tokens, which a CPU would have to read first.
INSTRUCTIONS = """You are a coding agent. You work in the user's folder, through your tools.

- Look before you change anything: list, search and read files with shell commands.
- Follow any AGENTS.md that you are shown, and the style of the code around you.
- Make the smallest change that does the whole task, and then run its tests if there are any.
- Do not undo the user's own changes, delete their work or commit, unless they ask.
- Carry on until the task is done or you need the user.
- At the end, say briefly what you did, and what you could not check.
- Answer in the user's language.

Edit files with the apply_patch tool. Its input looks like this:

*** Begin Patch
*** Add File: notes.txt
+Each line of a new file comes after a plus.
*** Update File: src/main.py
@@
 a line that stays, to show the place
-a line to remove
+a line to add
*** Delete File: old.txt
*** End Patch"""


class Shortening(Struct):
    limit: int
    mode: str = "tokens"


class CodexModel(Struct, kw_only=True):
    slug: str
    display_name: str
    priority: int
    context_window: int | None
    truncation_policy: Shortening
    base_instructions: str = INSTRUCTIONS
    apply_patch_tool_type: str = "freeform"
    shell_type: str = "unified_exec"
    input_modalities: tuple[str, ...]
    visibility: str = "list"
    supported_in_api: bool = True
    support_verbosity: bool = False
    supported_reasoning_levels: list[Any] = []
    experimental_supported_tools: list[str] = []


class CodexModels(Struct):
    models: list[CodexModel]


@route("GET", "/v1/codex/models", "List the models, for Codex", reply=CodexModels)
async def list_codex_models(exchange: Exchange) -> CodexModels:
    service = exchange.service
    service.check_open()
    cards = [e.card for e in service.visible(exchange.caller) if "generate" in e.card.tasks]
    return CodexModels([_describe(card, index) for index, card in enumerate(cards)])


def _describe(card: Card, priority: int) -> CodexModel:
    result_tokens = min(MAX_RESULT_TOKENS, card.window // 8) if card.window else MAX_RESULT_TOKENS
    return CodexModel(
        slug=card.name,
        display_name=card.name,
        priority=priority,
        context_window=card.window,
        input_modalities=("text", "image") if card.takes_images else ("text",),
        truncation_policy=Shortening(result_tokens),
    )
