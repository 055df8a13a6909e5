"""Wires the routes to a service."""

from litestar import Litestar
from litestar.datastructures import State
from litestar.stores.base import Store

from gateway.api.http import errors, openapi
from gateway.api.http.access import Access
from gateway.api.http.envelope import Envelope
from gateway.api.http.exchange import Call
from gateway.api.native import counting, generate, health
from gateway.api.openai import chat, completions, embeddings, models
from gateway.api.openai.responses import routes as responses
from gateway.api.openai.responses.archive import STORE_NAME
from gateway.api.page import routes as page
from gateway.service.service import Service

ROUTES = [
    chat.create_chat_completion,
    completions.create_completion,
    counting.count_chat,
    counting.tokenize,
    counting.detokenize,
    counting.tiktoken_file,
    embeddings.create_embeddings,
    generate.generate,
    generate.generate_stream,
    health.health,
    health.metrics,
    models.list_models,
    models.get_model,
    openapi.openapi,
    page.page,
    page.static_file,
    *responses.ROUTES,
]


def create_app(service: Service, store: Store, listens_on_loopback: bool) -> Litestar:
    app = Litestar(
        ROUTES,
        state=State({"service": service, "background_tasks": set()}),
        stores={STORE_NAME: store},
        request_class=Call,
        exception_handlers={Exception: errors.handle},
        openapi_config=None,  # its pages load from a CDN
        logging_config=None,  # its tracebacks would quote prompts
    )
    # Litestar's own middleware runs after routing, and so would miss a 404.
    guarded = Access(app.asgi_handler, service, listens_on_loopback)
    app.asgi_handler = Envelope(guarded, service.metrics)
    return app
