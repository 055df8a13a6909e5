"""The outermost layer. It covers replies that no handler wrote: an id, a log line, a count."""

import asyncio
import logging
import time
from collections.abc import Sequence
from http import HTTPMethod
from typing import Any

from litestar.types import ASGIApp
from sse_starlette.sse import SendTimeoutError

from adapters.system.helpers import limit_helpers
from gateway.api.http import errors
from gateway.contract.errors import Unavailable
from gateway.contract.ids import new_id
from gateway.service.caller import Caller
from gateway.service.metrics import Metrics

log = logging.getLogger(__name__)

HUNG_UP = 499  # nginx's number for it; only logs and metrics see it


class Envelope:
    def __init__(self, app: ASGIApp, metrics: Metrics, shapes: Sequence[errors.ErrorShape]) -> None:
        self._app, self._metrics, self._shapes = app, metrics, shapes

    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        request_id = new_id("req_")
        caller: Caller = scope.setdefault("state", {}).get("job_caller") or Caller()
        caller.request_id = request_id
        shape = errors.shape_for(scope["path"], self._shapes)
        scope["state"].update(caller=caller, request_id=request_id, error_shape=shape)
        if not caller.job:  # a task can inherit the limit from its connection's last request
            limit_helpers(None)
        status: int | None = None
        is_complete = False

        async def send_and_note(message: Any) -> None:
            nonlocal status, is_complete
            if message["type"] == "http.response.start":
                status = message["status"]
                message["headers"] = [*message["headers"], *_headers(request_id, caller)]
            else:
                is_complete = not message.get("more_body")
            await send(message)

        try:
            await self._app(scope, receive, send_and_note)
        except asyncio.CancelledError:  # by the request's job, or the end of a drain
            if caller.job:
                raise
            if status is None:
                await errors.reply_for(Unavailable.shut_down(), scope)(
                    scope, receive, send_and_note
                )
        except Exception as error:
            if isinstance(error.__cause__ or error, SendTimeoutError):
                caller.error = "send_timeout"
            elif status is None:
                await errors.reply_for(error, scope)(scope, receive, send_and_note)
            else:
                errors.classify(error)  # logs it
        finally:
            if caller.share:
                caller.share.give_back()
            has_left = not is_complete or caller.error == "hung_up"
            self._record(scope, request_id, caller, HUNG_UP if has_left or not status else status)

    def _record(self, scope: Any, request_id: str, caller: Caller, status: int) -> None:
        """Nothing here is the caller's own text: not the path, and not the model as it was sent."""
        route, total_s = scope.get("path_template", "other"), time.monotonic() - caller.started
        self._metrics.requests.labels(route, caller.model, status, caller.key.name).inc()
        if not caller.can_wait:
            self._metrics.duration.labels(route).observe(total_s)
        if not caller.is_logged:
            return
        fields = {
            "id": request_id,
            "method": scope["method"] if scope["method"] in HTTPMethod.__members__ else "other",
            "route": route,
            "status": status,
            "error": caller.error,
            "key": caller.key.name,
            "job": caller.job,
            "model": caller.model,
            "prompt_tokens": caller.prompt_tokens,
            "cached_tokens": caller.cached_tokens,
            "completion_tokens": caller.completion_tokens,
            "queue_s": caller.queue_s and round(caller.queue_s, 3),
            "first_token_s": caller.first_token_s and round(caller.first_token_s, 3),
            "total_s": max(0.001, round(total_s, 3)),
        }
        log.info(
            "request", extra={"fields": {key: value for key, value in fields.items() if value}}
        )


def _headers(request_id: str, caller: Caller) -> list[tuple[bytes, bytes]]:
    headers = {"x-request-id": request_id, "request-id": request_id}  # OpenAI's, Anthropic's
    if caller.ignored_tools:
        headers["x-inhouse-ignored-tools"] = ", ".join(caller.ignored_tools)
    for unit, allowance in caller.allowances.items():
        headers[f"x-ratelimit-limit-{unit}"] = str(allowance.limit)
        headers[f"x-ratelimit-remaining-{unit}"] = str(allowance.remaining)
        headers[f"x-ratelimit-reset-{unit}"] = f"{allowance.reset_s}s"
    return [(name.encode(), value.encode()) for name, value in headers.items()]
