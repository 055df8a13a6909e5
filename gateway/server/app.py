"""Wires the routes to a service."""

from litestar import Litestar
from litestar.datastructures import State
from litestar.plugins import PluginProtocol

from gateway.api.anthropic import routes as anthropic
from gateway.api.anthropic.errors import ANTHROPIC_SHAPE
from gateway.api.http import errors
from gateway.api.http.access import Access
from gateway.api.http.envelope import Envelope
from gateway.api.http.exchange import Exchange
from gateway.api.http.openapi import openapi
from gateway.api.native import routes as native
from gateway.api.native.rerank import RERANK_SHAPE
from gateway.api.openai import routes as openai
from gateway.api.page import routes as page
from gateway.service.service import Service
from gateway.work.background import Background
from gateway.work.foreman import Foreman
from gateway.work.stores.searching import Searcher

ROUTES = [*openai.ROUTES, *anthropic.ROUTES, *native.ROUTES, *page.ROUTES, openapi]
ERROR_SHAPES = [ANTHROPIC_SHAPE, RERANK_SHAPE]  # any other path has OpenAI's


class App(Litestar):
    @staticmethod
    def _get_default_plugins(plugins: list[PluginProtocol]) -> list[PluginProtocol]:
        """Not those for pydantic and attrs, which no route uses and which are slow to import."""
        return plugins


def create_app(
    service: Service, background: Background, foreman: Foreman, listens_on_loopback: bool
) -> Litestar:
    state = {
        "service": service,
        "background": background,
        "foreman": foreman,
        "searcher": Searcher(service),
        "error_shapes": ERROR_SHAPES,
    }
    app = App(
        ROUTES,
        state=State(state),
        request_class=Exchange,
        exception_handlers={Exception: errors.handle},
        openapi_config=None,  # its pages load from a CDN
        logging_config=None,  # its tracebacks would quote prompts
    )
    # Litestar's own middleware runs after routing, and so would miss a 404.
    guarded = Access(app.asgi_handler, service, listens_on_loopback)
    app.asgi_handler = Envelope(guarded, service.metrics, ERROR_SHAPES)
    return app
