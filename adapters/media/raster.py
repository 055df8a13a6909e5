"""Decodes images with Pillow. Only a decoder's process imports this."""

from collections.abc import Iterator
from contextlib import contextmanager
from io import BytesIO

import PIL.Image
from PIL.ExifTags import Base as Tag
from PIL.Image import Resampling, Transpose

from adapters.errors import MediaError
from adapters.media.formats import IMAGE_FORMATS
from adapters.media.verdicts import Bounds, Raster

PIL.Image.MAX_IMAGE_PIXELS = None  # `Bounds` has the limit

MAX_SIDE = 65_500  # pixels, as in JPEG
MAX_LOSSLESS_BYTES = 1_000_000
# What makes an image upright, by its EXIF orientation. From 5 on, the sides change places.
TURNS = {
    2: Transpose.FLIP_LEFT_RIGHT,
    3: Transpose.ROTATE_180,
    4: Transpose.FLIP_TOP_BOTTOM,
    5: Transpose.TRANSPOSE,
    6: Transpose.ROTATE_270,
    7: Transpose.TRANSVERSE,
    8: Transpose.ROTATE_90,
}


def examine(data: bytes, bounds: Bounds) -> Raster:
    with _opened(data) as image:
        width, height = image.size
        bounds.check_pixels(width, height)
        if max(width, height) > MAX_SIDE:
            raise MediaError(f"has a side of more than {MAX_SIDE} pixels. Cut it into pieces")
        # The further frames of a phone's JPEG are previews and depth maps.
        if image.format != "MPO" and getattr(image, "is_animated", False):
            raise MediaError("is an animation. Send the frames that matter, each as an image")
        image.draft(None, (1, 1))  # a JPEG is then read to its end at an eighth of its size
        image.load()
        orientation = _orientation(image)
        is_plain = (
            image.format in ("PNG", "JPEG")
            and image.mode == "RGB"
            and not image.has_transparency_data
            and orientation == 1
        )
    return Raster(height, width, False) if orientation >= 5 else Raster(width, height, is_plain)


def draw(data: bytes, width: int, height: int) -> PIL.Image.Image:
    """Upright, in RGB, and at this size."""
    with _opened(data) as image:
        orientation = _orientation(image)
        size = (height, width) if orientation >= 5 else (width, height)
        drafted = image.draft(None, (2 * size[0], 2 * size[1]))
        flat = _on_white(image).resize(size, Resampling.LANCZOS, drafted[1] if drafted else None)
    return (flat.transpose(TURNS[orientation]) if orientation in TURNS else flat).convert("RGB")


def as_file(image: PIL.Image.Image) -> bytes:
    """A PNG if that is small, as it is for print and drawings. Otherwise a JPEG."""
    file = BytesIO()
    image.save(file, "PNG", compress_level=3, icc_profile=None)
    if file.tell() > MAX_LOSSLESS_BYTES:
        file = BytesIO()
        image.save(file, "JPEG", quality=92, subsampling=0)
    return file.getvalue()


@contextmanager
def _opened(data: bytes) -> Iterator[PIL.Image.Image]:
    """Only its header has been read so far."""
    try:
        yield PIL.Image.open(BytesIO(data), formats=IMAGE_FORMATS)
    except (MediaError, MemoryError):
        raise
    except Exception as error:  # Pillow's formats raise errors of many kinds
        raise MediaError("is cut off or damaged. Send the whole file, or save it again") from error


def _orientation(image: PIL.Image.Image) -> int:
    try:
        orientation = image.getexif().get(Tag.Orientation)
    except (SyntaxError, ValueError):  # viewers too show a photo whose tags are garbled as it lies
        return 1
    return int(orientation) if orientation in TURNS else 1


def _on_white(image: PIL.Image.Image) -> PIL.Image.Image:
    """In RGB or 8-bit grey."""
    if image.mode == "I;16":  # `convert` would clip it
        clear = image.info.get("transparency")
        greys = [255 if grey == clear else round(grey / 257) for grey in range(2**16)]
        return image.convert("I").point(greys, "L")
    if image.has_transparency_data:
        layer = image if image.mode == "RGBA" else image.convert("RGBA")
        paper = PIL.Image.new("RGB", image.size, "white")
        paper.paste(layer, mask=layer)
        return paper
    if image.mode in ("RGB", "L"):
        return image
    return image.convert("L" if image.mode == "1" else "RGB")
