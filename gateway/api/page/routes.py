"""GET /, and the files that it loads."""

from pathlib import Path

from litestar.response.base import ASGIResponse
from litestar.types import ASGIApp

from gateway.api.http.exchange import Exchange
from gateway.api.http.routing import route
from gateway.contract.errors import NotFound

FILES = {path.name: path for path in Path(__file__).with_name("static").iterdir()}
MEDIA_TYPES = {
    ".html": "text/html",
    ".css": "text/css",
    ".js": "text/javascript",
    ".txt": "text/plain",
    ".svg": "image/svg+xml",
}
HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; "
        "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
        "require-trusted-types-for 'script'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "X-DNS-Prefetch-Control": "off",  # of the links in an answer
    "Cache-Control": "no-cache",
}


@route("GET", "/", "Show the page", other_types=("text/html",))
async def page(exchange: Exchange) -> ASGIApp:
    return _file("index.html")


@route("GET", "/static/{name:str}", "Fetch one of the page's files", other_types=("*/*",))
async def static_file(exchange: Exchange, name: str) -> ASGIApp:
    return _file(name)


def _file(name: str) -> ASGIApp:
    if name not in FILES:
        raise NotFound("The page has no such file.", code="unknown_url")
    path = FILES[name]
    return ASGIResponse(
        body=path.read_bytes(), media_type=MEDIA_TYPES[path.suffix], headers=HEADERS
    )


ROUTES = [page, static_file]
