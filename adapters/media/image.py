"""An image that is known to be sound, and its pixels. Importing this imports no decoder."""

from typing import Literal, TypeAlias

from msgspec import Struct

Detail: TypeAlias = Literal["low", "high", "original"]


class Image(Struct, frozen=True, kw_only=True, tag="image"):
    """Its pixels are not kept: most images are ones that the model has seen before."""

    data: bytes  # the file, as it was sent
    page: int | None = None  # of a PDF, from 0
    width: int  # upright, and scaled down as `detail` asks
    height: int
    detail: Detail
    digest: bytes  # equal only where the pixels and `detail` are
    is_plain: bool = False  # any decoder gets just these pixels from `data`


class Pixels(Struct, frozen=True):
    width: int
    height: int
    rgb: bytes  # 8 bits each, row after row
