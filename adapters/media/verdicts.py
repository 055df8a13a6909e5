"""What a decoder is allowed, and what it finds in a sound file."""

from typing import Literal, TypeAlias

from msgspec import Struct

from adapters.errors import MediaError


class Bounds(Struct, frozen=True, kw_only=True):
    max_pixels: int  # of one image
    max_pages: int
    max_chars: int
    chars_limit: str = "max_counted_chars"  # the setting that gave it

    def check_pixels(self, width: int, height: int, verb: str = "has") -> None:
        if width * height > self.max_pixels:
            raise MediaError(
                f"{verb} {width} x {height} pixels, and limits.max_pixels is {self.max_pixels}. "
                "Scale it down"
            )


class Raster(Struct, frozen=True, tag=True):
    width: int  # upright
    height: int
    is_plain: bool  # an upright, opaque PNG or JPEG in 8-bit RGB, which any decoder reads alike


class PdfPage(Struct, frozen=True):
    width: float  # in points, 72 to the inch
    height: float
    text: str  # with its form fields and notes
    # A "scan" shows something and has no text. A "picture" has a few words, such as a fax's header.
    kind: Literal["text", "picture", "scan"]


class Pdf(Struct, frozen=True, tag=True):
    pages: list[PdfPage]

    @property
    def num_chars(self) -> int:
        return sum(len(page.text) for page in self.pages)


FileVerdict: TypeAlias = Raster | Pdf
