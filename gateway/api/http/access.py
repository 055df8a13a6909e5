"""Who may come in. It stands before the router, so a new route is closed without a word."""

import ipaddress
import re
from contextlib import suppress
from fnmatch import fnmatchcase
from typing import Any
from urllib.parse import urlsplit

from litestar.types import ASGIApp
from starlette.datastructures import Headers
from starlette.middleware.cors import CORSMiddleware

from gateway.api.http import errors
from gateway.contract.errors import Forbidden, GatewayError, Unauthorized
from gateway.service.caller import Caller
from gateway.service.service import Service

PUBLIC_PATHS = re.compile(r"/|/health|/static/[^/]+")  # the page, and its own files
RATE_HEADERS = [
    f"x-ratelimit-{figure}-{unit}"
    for figure in ("limit", "remaining", "reset")
    for unit in ("requests", "tokens")
]


def is_public(path: str) -> bool:
    return PUBLIC_PATHS.fullmatch(path) is not None


def is_loopback(host: str) -> bool:
    with suppress(ValueError):
        return ipaddress.ip_address(host).is_loopback
    return host == "localhost" or host.endswith(".localhost")


class Access:
    def __init__(self, app: ASGIApp, service: Service, listens_on_loopback: bool) -> None:
        self._app, self._service, self._settings = app, service, service.settings
        self._checks_host = listens_on_loopback or bool(self._settings.allowed_hosts)
        # Outside the key check: a preflight has no key, and a page must be able to read a 401.
        self._cors = CORSMiddleware(
            self._admit,
            allow_origins=self._settings.cors_origins,
            allow_methods=["*"],
            allow_headers=["*"],
            expose_headers=[
                "x-request-id",
                "request-id",
                "retry-after",
                "x-inhouse-ignored-tools",
                "x-inhouse-reranker",
                *RATE_HEADERS,
            ],
        )

    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        if scope["state"]["caller"].job:  # the server's own request, for a key that it knows
            return await self._admit(scope, receive, send)
        headers = Headers(scope=scope)
        if not self._service.keys:
            self._check_host(headers.get("host", "localhost"))
        if "origin" in headers and (not self._service.keys or scope["method"] == "OPTIONS"):
            self._check_origin(headers["origin"], headers.get("host", ""))
        is_listed = "origin" in headers and self._cors.is_allowed_origin(headers["origin"])
        await (self._cors if is_listed else self._admit)(scope, receive, send)

    async def _admit(self, scope: Any, receive: Any, send: Any) -> None:
        caller: Caller = scope["state"]["caller"]
        path: str = scope["path"]
        try:
            if self._service.keys and not caller.job:
                self._identify(caller, Headers(scope=scope), path)
            if not (is_public(path) or path == "/metrics"):
                await self._service.rates.admit_request(caller)
        except GatewayError as error:
            await errors.reply_for(error, scope)(scope, receive, send)
        else:
            await self._app(scope, receive, send)

    def _identify(self, caller: Caller, headers: Headers, path: str) -> None:
        """Anthropic's clients may send both headers, with a placeholder in either."""
        scheme, _, token = headers.get("authorization", "").partition(" ")
        secrets = [token if scheme.lower() == "bearer" else "", headers.get("x-api-key", "")]
        keys = [self._service.keys.identify(secret.strip()) for secret in secrets if secret]
        key = next(filter(None, keys), None)
        if key is not None:
            caller.key = key
        elif not is_public(path):
            raise Unauthorized(
                "Incorrect API key provided. Send the key that this server's operator gave you, "
                "as the header 'Authorization: Bearer KEY' or 'x-api-key: KEY'.",
                code="invalid_api_key",
            )

    def _check_host(self, host: str) -> None:
        """A page can point its own name at this address, and would then be of our own origin."""
        name = _host_name(host)
        if self._checks_host and not (is_loopback(name) or self._is_allowed_host(name)):
            raise Forbidden(
                "This server has no API key, so it answers only to names of its own. "
                "Behind a proxy, add the name in the Host header to `allowed_hosts`.",
                code="host_not_allowed",
            )

    def _check_origin(self, origin: str, host: str) -> None:
        # A proxy may change the Host, so a name that is allowed to the letter is our own too.
        own_names = [name.lower() for name in (host, *self._settings.allowed_hosts)]
        is_own = origin.partition("://")[2].lower() in own_names
        if not (is_own or self._cors.is_allowed_origin(origin)):
            raise Forbidden(
                "A page of this origin may not use the server. Add it to `cors_origins`.",
                code="origin_not_allowed",
            )

    def _is_allowed_host(self, name: str) -> bool:
        patterns = self._settings.allowed_hosts
        return bool(name) and any(fnmatchcase(name, pattern.lower()) for pattern in patterns)


def _host_name(host: str) -> str:
    try:
        return urlsplit(f"//{host}").hostname or ""
    except ValueError:
        return ""
