"""How a route is declared. The declaration also reads its body, and describes it to OpenAPI."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any, Literal, cast

from litestar.handlers import HTTPRouteHandler
from litestar.types import ASGIApp

from gateway.api.http.exchange import Exchange
from gateway.api.http.forms import Form, SpooledForm
from gateway.api.http.reply import json_reply
from gateway.api.http.spooling import spooled_form

SSE = "text/event-stream"


@dataclass(frozen=True)
class Operation:
    summary: str
    body: Any  # its struct; JSON, unless that is a `Form`
    reply: Any  # its struct, if it is JSON
    other_types: tuple[str, ...]  # that the reply may have instead
    query: Any  # its struct
    needs_body: bool


def route(
    method: Literal["GET", "POST", "DELETE"],
    path: str,
    summary: str,
    *,
    body: Any = None,
    reply: Any = None,
    other_types: tuple[str, ...] = (),
    query: Any = None,
    needs_body: bool = True,
) -> Callable[[Callable[..., Awaitable[object]]], HTTPRouteHandler]:
    """The handler gets the `Exchange`, the decoded body if there is one, and the path's parameters.

    It returns a struct, or a ready reply. One that has a body is cancelled if its client leaves.
    """

    def declare(handler: Callable[..., Awaitable[object]]) -> HTTPRouteHandler:
        async def handle(request: Exchange) -> ASGIApp:
            request.caller.route = path
            if body is None:
                result = await handler(request, **request.path_params)
            elif issubclass(body, SpooledForm):
                async with spooled_form(request, body) as form:
                    result = await handler(request, form, **request.path_params)
            else:
                if issubclass(body, Form):
                    sent = await request.read_form(body)
                else:
                    sent = await request.read(body, may_be_empty=not needs_body)
                work = handler(request, sent, **request.path_params)
                result = await request.unless_hung_up(work)
            return cast(ASGIApp, result) if callable(result) else json_reply(result)

        handle.__name__ = handler.__name__
        options = {"operation": Operation(summary, body, reply, other_types, query, needs_body)}
        return HTTPRouteHandler(path, http_method=method, status_code=200, opt=options)(handle)

    return declare
