"""The size at which a model is shown an image or a page."""

import hashlib
import math

from adapters.media.image import Detail, Image
from adapters.media.verdicts import PdfPage, Raster

LOW_SIDE = 512
AREA_OF: dict[Detail, int] = {"high": 2048**2, "original": 4096**2}
DPI_OF: dict[Detail, int] = {"low": 150, "high": 150, "original": 300}


def image_of(data: bytes, digest: bytes, raster: Raster, detail: Detail) -> Image:
    """`digest` is the file's."""
    width, height = fit(raster.width, raster.height, detail)
    return Image(
        data=data,
        width=width,
        height=height,
        detail=detail,
        digest=hashlib.sha256(digest + detail.encode()).digest(),
        is_plain=raster.is_plain and (width, height) == (raster.width, raster.height),
    )


def image_of_page(data: bytes, digest: bytes, index: int, page: PdfPage, detail: Detail) -> Image:
    scale = DPI_OF[detail] / 72
    width, height = fit(math.ceil(page.width * scale), math.ceil(page.height * scale), detail)
    return Image(
        data=data,
        page=index,
        width=width,
        height=height,
        detail=detail,
        digest=hashlib.sha256(digest + f"{detail} {index}".encode()).digest(),
    )


def fit(width: int, height: int, detail: Detail) -> tuple[int, int]:
    """It keeps the shape, and never scales up."""
    if detail == "low":
        longer = max(width, height, LOW_SIDE)
        width, height = width * LOW_SIDE // longer, height * LOW_SIDE // longer
    elif width * height > (area := AREA_OF[detail]):
        width, height = math.isqrt(area * width // height), math.isqrt(area * height // width)
    return max(1, width), max(1, height)
