"""A message's content as OpenAI writes it, in chat's spelling or that of Responses."""

from typing import Any, Literal, TypeAlias

from msgspec import Struct, structs

from adapters.media.image import Detail
from gateway.api.http import files
from gateway.api.http.decoding import convert
from gateway.api.http.files import FileId
from gateway.contract.errors import InvalidRequest, unsupported
from gateway.contract.requests import Attachment, TextPart

WireDetail: TypeAlias = Literal["auto", "low", "high", "original"]

TEXT_TYPES = (None, "text", "input_text", "output_text", "refusal")
IMAGE_TYPES, FILE_TYPES = ("image_url", "input_image"), ("file", "input_file")


class ImageUrl(Struct):
    url: str | None = None
    detail: WireDetail | None = None


class WireFile(Struct, kw_only=True):
    file_data: str | None = None
    filename: str | None = None
    detail: WireDetail | None = None
    file_id: FileId | None = None
    file_url: str | None = None  # only a data URL


class FilePart(WireFile, kw_only=True):
    """Chat has a file's fields under `file`, and Responses has them in the part itself."""

    image_url: str | ImageUrl | None = None
    file: WireFile | None = None


class ContentPart(Struct):
    """Not a tagged union: clients often leave the tag out."""

    type: str | None = None
    text: str | None = None
    refusal: str | None = None
    # Those of a `FilePart`. On a text they are a client's own, and may hold anything.
    image_url: Any = None
    file: Any = None
    file_data: Any = None
    filename: Any = None
    detail: Any = None
    file_id: Any = None
    file_url: Any = None


WireContent: TypeAlias = str | list[str | ContentPart] | None


def parts_of(content: WireContent, param: str, role: str) -> list[TextPart | Attachment]:
    if not isinstance(content, list):
        return [TextPart(content)] if content else []
    takes_files = role in ("user", "tool", "function")
    return [_part(part, f"{param}[{index}]", takes_files) for index, part in enumerate(content)]


def texts_of(content: WireContent, param: str) -> list[str]:
    """For a place that takes no files."""
    return [part.text for part in parts_of(content, param, "") if isinstance(part, TextPart)]


def to_detail(detail: WireDetail | None) -> Detail:
    return "high" if detail is None or detail == "auto" else detail


def _part(part: str | ContentPart, param: str, takes_files: bool) -> TextPart | Attachment:
    if isinstance(part, str):
        return TextPart(part)
    kind = part.type or _implied_type(part, param)
    if kind in TEXT_TYPES:
        text = part.refusal if kind == "refusal" else part.text
        return TextPart(_required(text, f"{param}.text"))
    if kind == "input_audio":
        raise unsupported(param, "a chat takes no sound. Get its text at /v1/audio/transcriptions")
    if kind not in IMAGE_TYPES + FILE_TYPES:
        raise unsupported(param, f"send text, images and files, and not '{str(kind)[:40]}' parts")
    if not takes_files:
        raise unsupported(param, "only a user's message or a tool's result holds images and files")
    sent: FilePart = convert(structs.asdict(part), FilePart, param)
    return _image(sent, param) if kind in IMAGE_TYPES else _file(sent, param)


def _implied_type(part: ContentPart, param: str) -> str | None:
    has_file = part.file_data or part.file_id or isinstance(part.file, dict)
    kind = "image_url" if part.image_url else "file" if has_file else None
    if kind and part.text:
        raise InvalidRequest(
            f"'{param}' has both a text and a file. Send them as two parts, each with its 'type'.",
            param=f"{param}.type",
        )
    return kind


def _image(part: FilePart, param: str) -> Attachment:
    if part.file_id and not part.image_url:
        return Attachment(
            kind="image", file_id=part.file_id, param=param, detail=to_detail(part.detail)
        )
    if isinstance(part.image_url, ImageUrl):
        url, place = part.image_url.url, f"{param}.image_url.url"
        detail = part.image_url.detail or part.detail
    else:
        url, place, detail = part.image_url, f"{param}.image_url", part.detail
    data = files.from_data_url(_required(url, place), place)
    return Attachment(kind="image", data=data, param=param, detail=to_detail(detail))


def _file(part: FilePart, param: str) -> Attachment:
    file, place = (part.file, f"{param}.file") if part.file else (part, param)
    detail, name = to_detail(file.detail or part.detail), file.filename
    if file.file_data is None and file.file_id:
        return Attachment(
            kind="document", file_id=file.file_id, param=param, detail=detail, name=name
        )
    if file.file_data is None and file.file_url:
        data = files.from_data_url(file.file_url, f"{place}.file_url")
    else:
        place += ".file_data"
        data = files.from_data_url_or_base64(_required(file.file_data, place), place)
    return Attachment(kind="document", data=data, param=param, detail=detail, name=name)


def _required(value: str | None, param: str) -> str:
    if value is None:
        raise InvalidRequest(f"'{param}' is required.", param=param)
    return value
