"""Every failure, from any layer, as OpenAI's error body and a status."""

import logging
from typing import Any

from litestar import Request, Response
from litestar.exceptions import HTTPException
from msgspec import Struct

from adapters.errors import AdapterError, LoadError
from gateway import errors

log = logging.getLogger(__name__)

# The SDK retries 408, 409, 429 and 5xx, so a caller's mistake is never one of those.
STATUSES: dict[type[errors.GatewayError], int] = {
    errors.InvalidRequest: 400,
    errors.NotFound: 404,
    errors.TooLarge: 413,
    errors.Unavailable: 503,
}
RETRY_AFTER_S = 1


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
    return status, _body(status, error.message, error.param, error.code)


def handle(request: Request[Any, Any, Any], error: Exception) -> Response[ErrorBody]:
    headers: dict[str, str] = {}
    if isinstance(error, HTTPException) and error.status_code < 500:  # the router's own
        status, headers = error.status_code, error.headers or {}
        route = f"{request.method} {request.scope['path'][:200]}"
        message = {
            404: f"No such route: {route}. An OpenAI client's base_url must end in /v1.",
            405: f"{route} is not served. Use {headers.get('Allow', 'another method')}.",
        }.get(status, f"{route}: {error.detail}")
        body = _body(status, message, code={404: "unknown_url"}.get(status))
    else:
        status, body = translate(error)
    if status == 503:
        headers = {"Retry-After": str(RETRY_AFTER_S)}
    return Response(body, status_code=status, headers=headers, media_type="application/json")


def _body(
    status: int, message: str, param: str | None = None, code: str | None = None
) -> ErrorBody:
    kind = "server_error" if status >= 500 else "invalid_request_error"
    return ErrorBody(ErrorDetail(message, kind, param, code))
