"""A file's bytes, out of a body. They must be in it: no URL is ever fetched."""

import re
from base64 import b64decode
from typing import Annotated, TypeAlias

from msgspec import Meta

from gateway.contract.errors import InvalidRequest, unsupported

FileId: TypeAlias = Annotated[str, Meta(min_length=1, max_length=200)]

DATA_URL = re.compile(r"\s{0,64}data:([^,]{0,1024}),", re.IGNORECASE)
OTHER_URL = re.compile(r"\s{0,64}[a-z][a-z0-9+.-]{0,32}:", re.IGNORECASE)
# The alphabet for URLs is taken too.
TO_STANDARD, SPACES = bytes.maketrans(b"-_", b"+/"), b" \t\r\n"


def from_data_url(url: str, param: str) -> bytes:
    """Its media type is not read, since the bytes tell the format."""
    head = DATA_URL.match(url)
    if head is None:
        raise not_fetched(param)
    if not head[1].strip().lower().endswith(";base64"):
        raise _invalid(param, "must be in base64, as in 'data:image/png;base64,iVBORw0...'")
    return from_base64(url[head.end() :], param)


def from_data_url_or_base64(text: str, param: str) -> bytes:
    return from_data_url(text, param) if OTHER_URL.match(text) else from_base64(text, param)


def from_base64(text: str, param: str) -> bytes:
    """It may have line breaks, and may lack its padding."""
    letters = text.encode().translate(TO_STANDARD, SPACES)
    try:
        return b64decode(letters + b"=" * (-len(letters) % 4), validate=True)
    except ValueError:
        raise _invalid(param, "is not base64, or is cut off. Encode the whole file") from None


def not_fetched(param: str) -> InvalidRequest:
    return unsupported(
        param,
        "this server fetches no URL and opens no path. Send the file's bytes in base64, as in "
        "'data:image/png;base64,iVBORw0...' or a source of type 'base64'",
    )


def _invalid(param: str, problem: str) -> InvalidRequest:
    return InvalidRequest(f"'{param}' {problem}.", param=param, code="invalid_value")
