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

# The SDK retries 408, 409, 429 and 5xx, so a caller's mistake is never one of those.
STATUSES: dict[type[errors.GatewayError], int] = {
    errors.InvalidRequest: 400,
    errors.Unauthorized: 401,
    errors.Forbidden: 403,
    errors.NotFound: 404,
    errors.WrongMethod: 405,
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
    return ASGIResponse(body=body, status_code=status, media_type="application/json")


def handle(request: Request[Any, Any, Any], error: Exception) -> Response[bytes]:
    caller: Caller = request.scope["state"]["caller"]
    if isinstance(error, HTTPException) and error.status_code < 500:  # the router's own
        route = f"{request.method} {request.scope['path'][:200]}"
        if error.status_code == 404:
            message = f"No such route: {route}. An OpenAI client's base_url must end in /v1."
            error = errors.NotFound(message, code="unknown_url")
        elif error.status_code == 405:
            caller.headers["allow"] = (error.headers or {}).get("allow", "")
            error = errors.WrongMethod(f"{route} is not served. Use {caller.headers['allow']}.")
        else:
            error = errors.InvalidRequest(f"{route}: {error.detail}")
    status, body = _answer(error, caller)
    return Response(body, status_code=status, media_type="application/json")


def _answer(error: Exception, caller: Caller) -> tuple[int, bytes]:
    status, body = translate(error)
    caller.error = body.error.code
    if isinstance(error, errors.RateLimited | errors.Unavailable):
        caller.headers["retry-after"] = str(error.retry_after_s)
    if isinstance(error, errors.Unauthorized):
        caller.headers["www-authenticate"] = "Bearer"
    return status, msgspec.json.encode(body)
