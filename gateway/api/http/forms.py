"""A multipart body to a struct, as it arrives. Only a `Spooled` file ever reaches a disk."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Generic, TypeVar, get_args

import msgspec
from multipart import MultipartError, MultipartSegment, PushMultipartParser, parse_options_header

from gateway.api.http.decoding import invalid_value
from gateway.contract.errors import InvalidRequest
from gateway.storage.data.incoming import Incoming

T = TypeVar("T", bound="Form")

MULTIPART = "multipart/form-data"
MAX_PARTS = 1000
MAX_TEXT_BYTES = 250_000  # of all the fields that are not files


class Form(msgspec.Struct):
    """The base of a body that is sent as multipart.

    A list is sent as `name[]`, repeated, and an optional struct as `name[field]`.
    """


class Upload:
    """The type of a form's field that is a file."""

    def __init__(self, filename: str, data: bytes) -> None:
        self.filename, self.data = filename, data


class SpooledForm(Form):
    """One that has a `Spooled` field."""


class Spooled:
    """The type of a form's one field that is a file to be stored."""

    def __init__(self, filename: str, blob: Incoming) -> None:
        self.filename, self.blob = filename, blob


class FormReader(Generic[T]):
    """`extend` it with the body's bytes, as one would a bytearray, and then `finish`."""

    def __init__(self, kind: type[T], content_type: str, blob: Incoming | None = None) -> None:
        """`blob` is for a `SpooledForm`. The caller writes to it what `take_spooled` gives."""
        media_type, options = parse_options_header(content_type)
        if media_type != MULTIPART or not options.get("boundary"):
            raise InvalidRequest(
                f"The body must be {MULTIPART}, with its boundary in the Content-Type, as `curl -F "
                "file=@NAME` sends it. Send the file's bytes: a URL is never fetched.",
                code="invalid_form",
            )
        with _as_invalid_form():
            self._parser = PushMultipartParser(options["boundary"], max_segment_count=MAX_PARTS)
        self._kind, self._blob, self._spooled = kind, blob, bytearray()
        self._types = {field.name: field.type for field in msgspec.structs.fields(kind)}
        self._values: dict[str, Any] = {}
        self._num_bytes = self._num_text_bytes = 0
        self._name, self._content = "", io.BytesIO()  # of the part that is arriving
        self._filename: str | None = None

    def __len__(self) -> int:
        return self._num_bytes

    def extend(self, data: bytes, /) -> None:
        self._num_bytes += len(data)
        if not data or self._parser.closed:  # to the parser, no bytes means the end
            return
        with _as_invalid_form():
            for event in self._parser.parse(data):
                if isinstance(event, MultipartSegment):
                    self._name, self._filename = event.name or "", event.filename
                elif event:
                    self._add(event)
                else:
                    self._end_part()

    def take_spooled(self) -> bytearray:
        piece, self._spooled = self._spooled, bytearray()
        return piece

    def finish(self) -> T:
        with _as_invalid_form():
            self._parser.close()
        try:
            return msgspec.convert(self._values, self._kind, strict=False)  # "0.5" is a number
        except msgspec.ValidationError as error:
            raise invalid_value(error, "") from error

    @property
    def _is_file(self) -> bool:
        return self._types.get(self._name) in (Upload, Spooled)

    def _add(self, data: bytes | bytearray) -> None:
        self._num_text_bytes += 0 if self._is_file else len(data)
        if self._num_text_bytes > MAX_TEXT_BYTES:
            files = ", ".join(
                f"'{name}'" for name, kind in self._types.items() if kind in (Upload, Spooled)
            )
            raise self._refusal(f"only {files} may take the form past {MAX_TEXT_BYTES} bytes")
        if self._blob and self._is_file:
            self._spooled += data
        else:
            self._content.write(data)

    def _end_part(self) -> None:
        content, self._content = self._content.getvalue(), io.BytesIO()
        name, bracket, key = self._name.partition("[")
        if name not in self._types or not (content or self._is_file):  # empty means absent
            return
        value = self._as_upload(content) if self._is_file else self._as_text(content)
        if getattr(self._types[name], "__origin__", None) is list:
            self._values.setdefault(name, []).append(value)
        elif bracket and any(
            hasattr(each, "__struct_fields__") for each in get_args(self._types[name])
        ):
            members = self._values.setdefault(name, {})
            if isinstance(members, dict):  # or else its plain value is refused in the end
                members[key.removesuffix("]")] = value
        elif bracket:
            raise self._refusal("it takes one plain value")
        elif self._values.setdefault(name, value) != value:
            raise self._refusal("it is given twice")

    def _as_upload(self, content: bytes) -> Upload | Spooled:
        if self._filename is None:
            raise self._refusal(
                f"it must be a file's bytes with a filename, as `curl -F {self._name}=@NAME` "
                "sends them. A URL or a path is never opened"
            )
        return (
            Spooled(self._filename, self._blob) if self._blob else Upload(self._filename, content)
        )

    def _as_text(self, content: bytes) -> str:
        try:
            return content.decode()
        except UnicodeDecodeError as error:
            raise self._refusal("the text is not valid UTF-8") from error

    def _refusal(self, problem: str) -> InvalidRequest:
        param = self._name.partition("[")[0][:200]
        return InvalidRequest(f"Invalid '{param}': {problem}.", param=param, code="invalid_value")


@contextmanager
def _as_invalid_form() -> Iterator[None]:
    try:
        yield
    except MultipartError as error:
        raise InvalidRequest(
            f"The body is not a whole {MULTIPART} form of at most {MAX_PARTS} parts "
            f"({error.args[0]}). Send it again.",
            code="invalid_form",
        ) from error
