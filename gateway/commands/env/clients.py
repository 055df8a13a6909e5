"""What each client needs, in its own form: a file's text, or a shell's assignments."""

import json
import logging

from gateway.api.openai.models import Model
from gateway.commands.env.quoting import KEY, KEY_VARIABLE, assignments, quoted
from gateway.commands.env.running import RunningServer, window_of

log = logging.getLogger(__name__)

CLAUDE_LEAST_WINDOW = 32_000  # its first prompt, and the room that it keeps for compacting

CODEX = """\
model = {model}
model_provider = "inhouse"
model_context_window = {window}
web_search = "disabled"
check_for_update_on_startup = false
analytics.enabled = false
feedback.enabled = false
otel.metrics_exporter = "none"
features.plugins = false
features.apps = false
features.goals = false
features.view_image = {sees}
agents.enabled = false

[model_providers.inhouse]
name = "inhouse"
base_url = {base_url}
model_catalog_url = {catalog_url}"""

CONTINUE = """\
name: inhouse
version: 1.0.0
schema: v1
models:"""
CONTINUE_CHAT = """\
    provider: openai
    roles: [chat, edit, apply]
    capabilities: [{capabilities}]
    defaultCompletionOptions:
      contextLength: {window}
      maxTokens: {max_tokens}"""
CONTINUE_AUTOCOMPLETE = """\
    provider: llamastack  # it sends `suffix` to /v1/completions, which openai does not
    roles: [autocomplete]
    defaultCompletionOptions:
      contextLength: {window}
      maxTokens: {max_tokens}
    autocompleteOptions:
      template: {template}  # so that Continue writes no model's tokens itself
      maxPromptTokens: {max_prompt_tokens}
      modelTimeout: 1000  # ms; the default, 150, cuts a CPU's suggestions short"""
CONTINUE_EMBED = """\
    provider: openai
    roles: [embed]
    embedOptions:
      maxChunkSize: {chunk_tokens}  # less than the window, since Continue counts in other tokens"""
CONTINUE_RERANK = """\
    provider: cohere  # it reads `results`, which openai does not
    roles: [rerank]"""


def settings_for(client: str, server: RunningServer, model: Model, shell: str) -> str:
    if client == "codex":
        return _codex(server, model)
    if client == "continue":
        return _continue(server, model)
    variables = _claude(server, model) if client == "claude" else _lm_eval(server, model)
    return assignments(variables, shell)


def _codex(server: RunningServer, model: Model) -> str:
    text = CODEX.format(
        model=quoted(model.id),
        window=window_of(model),
        sees=json.dumps(bool(model.takes_images)),
        base_url=quoted(f"{server.url}/v1"),
        catalog_url=quoted(f"{server.url}/v1/codex/models"),
    )
    # Codex stops if the variable that it is told of is not set.
    return f'{text}\nenv_key = "{KEY_VARIABLE}"' if server.needs_key else text


def _claude(server: RunningServer, model: Model) -> dict[str, str]:
    """By the model's own name: for one that it knows, Claude Code ignores the window given."""
    window = window_of(model)
    if window < CLAUDE_LEAST_WINDOW:
        log.warning(
            "Claude Code needs a window of about %d tokens or more, and %s has %d. Raise "
            "--max-context or --kv-memory, or serve another model.",
            *(CLAUDE_LEAST_WINDOW, model.id, window),
        )
    return {
        "ANTHROPIC_BASE_URL": server.url,
        "ANTHROPIC_AUTH_TOKEN": KEY if server.needs_key else "none",
        "ANTHROPIC_MODEL": model.id,
        **{f"ANTHROPIC_DEFAULT_{size}_MODEL": model.id for size in ("OPUS", "SONNET", "HAIKU")},
        "CLAUDE_CODE_MAX_CONTEXT_TOKENS": str(window),
        # It keeps this much of the window free, and so would compact a small one on every turn.
        "CLAUDE_CODE_MAX_OUTPUT_TOKENS": str(min(32_000, window // 8)),
        "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
        "DISABLE_TELEMETRY": "1",
        "DISABLE_ERROR_REPORTING": "1",
        "DISABLE_AUTOUPDATER": "1",
    }


def _continue(server: RunningServer, model: Model) -> str:
    def entry(served: Model, purpose: str, rest: str) -> str:
        key = f"${{{{ secrets.{KEY_VARIABLE} }}}}" if server.needs_key else "none"
        return (
            f"  - name: {quoted(f'{served.id} ({purpose})')}\n"
            f"    model: {quoted(served.id)}\n"
            f"    apiBase: {quoted(f'{server.url}/v1')}\n"
            f"    apiKey: {key}\n{rest}"
        )

    window = window_of(model)
    capabilities = "tool_use, image_input" if model.takes_images else "tool_use"
    chat = CONTINUE_CHAT.format(
        capabilities=capabilities, window=window, max_tokens=min(4096, window // 4)
    )
    entries = [entry(model, "chat", chat)]
    if filler := next((each for each in (model, *server.models) if each.takes_suffix), None):
        entries.append(entry(filler, "autocomplete", _continue_autocomplete(window_of(filler))))
    else:
        log.warning("No model here is known to take `suffix`, so autocomplete is left out.")
    if embedder := next((each for each in server.models if each.kind == "embedding"), None):
        embed = CONTINUE_EMBED.format(chunk_tokens=min(500, window_of(embedder) // 2))
        entries.append(entry(embedder, "embed", embed))
    if reranker := next((each for each in server.models if "rerank" in each.tasks), None):
        entries.append(entry(reranker, "rerank", CONTINUE_RERANK))
    return "\n".join([CONTINUE, *entries])


def _continue_autocomplete(window: int) -> str:
    return CONTINUE_AUTOCOMPLETE.format(
        window=window,
        max_tokens=min(256, window // 4),
        max_prompt_tokens=min(1024, window // 2),
        template=quoted("{{{prefix}}}{{{suffix}}}"),
    )


def _lm_eval(server: RunningServer, model: Model) -> dict[str, str]:
    if server.tokenizer_info(model).add_bos_token:
        log.warning(
            "The texts of %s start with a BOS token, which lm-eval leaves out when a server "
            "tokenizes. Its scores will be those of add_bos_token=False, and may be far lower.",
            model.id,
        )
    arguments = {
        "model": model.id,
        "base_url": f"{server.url_for(model)}/v1/completions",
        "tokenizer_backend": "remote",
        "max_length": window_of(model),
    }
    text = json.dumps(arguments)
    if server.needs_key:  # its tokenizer does not read the variable, as its other requests do
        text = f'{text.removesuffix("}")}, "auth_token": "{KEY}"}}'
    return {"LM_EVAL_MODEL_ARGS": text}
