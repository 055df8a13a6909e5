"""The routes of this dialect."""

from gateway.api.openai import audio, chat, codex, completions, embeddings, models
from gateway.api.openai.responses import routes as responses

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
]
