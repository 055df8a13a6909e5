"""Every failure, from any layer, as a status and a body in the shape of its path's dialect."""

import logging
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import msgspec
from litestar import Request, Response
from litestar.exceptions import HTTPException
from litestar.response.base import ASGIResponse
from msgspec import Struct

from adapters.errors import AdapterError, LoadError
from gateway.contract import errors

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


@dataclass(frozen=True)
class ErrorShape:
    """How a dialect writes errors. It goes by the path, since most come before any handler."""

    paths: re.Pattern[str]
    struct: type[Struct]
    write: Callable[[int, errors.GatewayError, str], Struct]  # of a status, error and request's id


def shape_for(path: str, shapes: Sequence[ErrorShape]) -> ErrorShape:
    return next((shape for shape in shapes if shape.paths.fullmatch(path)), OPENAI_SHAPE)


def classify(error: Exception) -> tuple[int, errors.GatewayError]:
    """The status, and what the caller may be told. An error that is not our own is logged."""
    if isinstance(error, AdapterError) and not isinstance(error, LoadError):
        error = errors.InvalidRequest(str(error))  # a library gave up on what the caller sent
    if not isinstance(error, errors.GatewayError):
        log.error("A request failed.\n%s", errors.describe(error))
        error = errors.GenerationFailed.by(error)
    status = next((status for kind, status in STATUSES.items() if isinstance(error, kind)), 500)
    return status, error


def translate(error: Exception) -> tuple[int, ErrorBody]:
    status, known = classify(error)
    return status, _openai_body(status, known)


def _openai_body(status: int, error: errors.GatewayError, request_id: str = "") -> ErrorBody:
    kind = "server_error" if status >= 500 else "invalid_request_error"
    kind = "rate_limit_error" if status == 429 else kind
    return ErrorBody(ErrorDetail(error.message, kind, error.param, error.code))


OPENAI_SHAPE = ErrorShape(re.compile(".*"), ErrorBody, _openai_body)


def reply_for(error: Exception, scope: Any) -> ASGIResponse:
    """For the layers outside the router."""
    status, body = _answer(error, scope)
    return ASGIResponse(
        body=body, status_code=status, headers=_headers(error), media_type="application/json"
    )


def handle(request: Request[Any, Any, Any], error: Exception) -> Response[bytes]:
    if isinstance(error, HTTPException) and error.status_code < 500:
        error = _from_router(error, request.method, request.scope["path"])
    status, body = _answer(error, request.scope)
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


def _answer(error: Exception, scope: Any) -> tuple[int, bytes]:
    state = scope["state"]  # as `Envelope` filled it
    status, known = classify(error)
    state["caller"].error = known.code
    body = state["error_shape"].write(status, known, state["request_id"])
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
