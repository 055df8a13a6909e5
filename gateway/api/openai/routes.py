"""The routes of this dialect."""

from gateway.api.openai import chat, codex, completions, embeddings, models
from gateway.api.openai.responses import routes as responses

ROUTES = [
    chat.create_chat_completion,
    chat.count_chat,
    completions.create_completion,
    completions.create_completion_for,
    embeddings.create_embeddings,
    models.list_models,
    models.get_model,
    codex.list_codex_models,
    *responses.ROUTES,
]
