"""GET /, and the files that it loads."""

from pathlib import Path

from litestar import Response, get

from gateway.contract.errors import NotFound

FILES = {path.name: path for path in Path(__file__).with_name("static").iterdir()}
MEDIA_TYPES = {
    ".html": "text/html",
    ".css": "text/css",
    ".js": "text/javascript",
    ".svg": "image/svg+xml",
}
HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
        "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
        "require-trusted-types-for 'script'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-cache",
}


@get("/")
async def page() -> Response[bytes]:
    return _file("index.html")


@get("/static/{name:str}")
async def static_file(name: str) -> Response[bytes]:
    return _file(name)


def _file(name: str) -> Response[bytes]:
    if name not in FILES:
        raise NotFound("The page has no such file.", code="unknown_url")
    path = FILES[name]
    return Response(path.read_bytes(), media_type=MEDIA_TYPES[path.suffix], headers=HEADERS)
