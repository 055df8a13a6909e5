"""The routes of this dialect."""

from gateway.api.openai import (
    audio,
    batches,
    chat,
    codex,
    completions,
    conversations,
    embeddings,
    files,
    models,
    uploads,
)
from gateway.api.openai.responses import routes as responses
from gateway.api.openai.vector_stores import files as store_files
from gateway.api.openai.vector_stores import search, stores

ROUTES = [
    chat.create_chat_completion,
    chat.count_chat,
    completions.create_completion,
    completions.create_completion_for,
    embeddings.create_embeddings,
    audio.create_transcription,
    audio.create_translation,
    models.list_models,
    models.get_model,
    codex.list_codex_models,
    *responses.ROUTES,
    *conversations.ROUTES,
    *files.ROUTES,
    *uploads.ROUTES,
    *batches.ROUTES,
    *stores.ROUTES,
    *store_files.ROUTES,
    search.search_vector_store,
]
