"""Every failure, from any layer, as OpenAI's error body and a status."""

import logging
from typing import Any

import msgspec
from litestar import Request, Response
from litestar.exceptions import HTTPException
from litestar.response.base import ASGIResponse
from msgspec import Struct

from adapters.errors import AdapterError, LoadError
from gateway.contract import errors
from gateway.service.caller import Caller

log = logging.getLogger(__name__)


class HungUp(errors.InvalidRequest):
    """The client went away, so no one will read this."""

    def __init__(self) -> None:
        super().__init__("The client closed the connection.", code="hung_up")


class BodyTimeout(errors.InvalidRequest):
    def __init__(self, timeout_s: float) -> None:
        super().__init__(
            f"The body did not arrive within limits.body_timeout, {timeout_s:g} s. "
            "Check its Content-Length, or send less at a time.",
            code="body_timeout",
        )


class WrongMethod(errors.GatewayError):
    def __init__(self, route: str, allowed: str) -> None:
        super().__init__(f"{route} is not served. Use {allowed}.")
        self.allowed = allowed


# The SDK retries 408, 409, 429 and 5xx, so a caller's mistake is never one of those.
STATUSES: dict[type[errors.GatewayError], int] = {
    errors.InvalidRequest: 400,
    errors.Unauthorized: 401,
    errors.Forbidden: 403,
    errors.NotFound: 404,
    WrongMethod: 405,
    errors.TooLarge: 413,
    errors.RateLimited: 429,
    errors.BadGateway: 502,
    errors.Unavailable: 503,
}


class ErrorDetail(Struct):
    message: str
    type: str
    param: str | None = None
    code: str | None = None


class ErrorBody(Struct):
    error: ErrorDetail


def translate(error: Exception) -> tuple[int, ErrorBody]:
    if isinstance(error, AdapterError) and not isinstance(error, LoadError):
        error = errors.InvalidRequest(str(error))  # a library gave up on what the caller sent
    if not isinstance(error, errors.GatewayError):
        log.error("A request failed.\n%s", errors.describe(error))
        error = errors.GenerationFailed.by(error)
    status = next((status for kind, status in STATUSES.items() if isinstance(error, kind)), 500)
    kind = "server_error" if status >= 500 else "invalid_request_error"
    kind = "rate_limit_error" if status == 429 else kind
    return status, ErrorBody(ErrorDetail(error.message, kind, error.param, error.code))


def reply_for(error: Exception, caller: Caller) -> ASGIResponse:
    """For the layers outside the router."""
    status, body = _answer(error, caller)
    return ASGIResponse(
        body=body, status_code=status, headers=_headers(error), media_type="application/json"
    )


def handle(request: Request[Any, Any, Any], error: Exception) -> Response[bytes]:
    if isinstance(error, HTTPException) and error.status_code < 500:
        error = _from_router(error, request.method, request.scope["path"])
    status, body = _answer(error, request.scope["state"]["caller"])
    _let_go(error)
    return Response(
        body, status_code=status, headers=_headers(error), media_type="application/json"
    )


def _from_router(error: HTTPException, method: str, path: str) -> errors.GatewayError:
    route = f"{method} {path[:200]}"
    if error.status_code == 405:
        return WrongMethod(route, (error.headers or {}).get("allow", ""))
    if error.status_code != 404:
        return errors.InvalidRequest(f"{route}: {error.detail}")
    if path.startswith("/v1/v1/"):
        cure = "The path has /v1 twice: take one off the client's base_url."
    elif path == "/v1" or path.startswith("/v1/"):
        cure = "This server does not have it; GET /openapi.json lists the routes that it has."
    else:
        cure = "An OpenAI client's base_url must end in /v1."
    return errors.NotFound(f"No such route: {route}. {cure}", code="unknown_url")


def _answer(error: Exception, caller: Caller) -> tuple[int, bytes]:
    status, body = translate(error)
    caller.error = body.error.code
    return status, msgspec.json.encode(body)


def _headers(error: Exception) -> dict[str, str]:
    match error:
        case errors.RateLimited() | errors.Unavailable():
            return {"retry-after": str(error.retry_after_s)}
        case errors.Unauthorized():
            return {"www-authenticate": "Bearer"}
        case WrongMethod():
            return {"allow": error.allowed}
        case BodyTimeout():
            return {"connection": "close"}
    return {}


def _let_go(error: Exception) -> None:
    """An error's frames hold the request, in cycles that would wait for the garbage collector."""
    error.__traceback__ = error.__cause__ = error.__context__ = None
