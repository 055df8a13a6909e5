"""A URL's query to a struct."""

import re
from typing import TypeVar

from msgspec import Struct, inspect

from gateway.api.http.decoding import convert
from gateway.api.http.exchange import Exchange

S = TypeVar("S", bound=Struct)


def read_query(exchange: Exchange, kind: type[S]) -> S:
    described = inspect.type_info(kind)
    assert isinstance(described, inspect.StructType)
    texts = exchange.query_params
    given = {f.name: _typed(texts[f.name], f.type) for f in described.fields if f.name in texts}
    query: S = convert(given, kind, "")
    return query


def _typed(text: str, kind: inspect.Type) -> object:
    """A query has only text."""
    if isinstance(kind, inspect.BoolType):
        return text.lower() in ("true", "1")
    is_number = isinstance(kind, inspect.IntType) and re.fullmatch(r"-?\d{1,9}", text)
    return int(text) if is_number else text
