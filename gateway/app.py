"""Wires the routes to a service."""

from litestar import Litestar
from litestar.datastructures import State

from gateway.api import chat, completions, counting, errors, generate, health, models
from gateway.api.call import Call
from gateway.api.envelope import with_request_id
from gateway.generation.service import Service

ROUTES = [
    chat.create_chat_completion,
    completions.create_completion,
    counting.count_chat,
    counting.tokenize,
    counting.detokenize,
    counting.tiktoken_file,
    generate.generate,
    generate.generate_stream,
    health.health,
    models.list_models,
    models.get_model,
]


def create_app(service: Service) -> Litestar:
    app = Litestar(
        ROUTES,
        state=State({"service": service}),
        request_class=Call,
        exception_handlers={Exception: errors.handle},
        openapi_config=None,  # its pages load from a CDN
        logging_config=None,  # its tracebacks would quote prompts
    )
    app.asgi_handler = with_request_id(app.asgi_handler)
    return app
