"""Gets a chat's images ready for another server.

Engines differ on EXIF, transparency and WebP, and a PDF's page is no file at all. So any image
that is not plain is drawn here, and the upstream sees what a local model would.
"""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing

from msgspec.structs import replace

from adapters.errors import MediaError
from adapters.media import images
from adapters.media.image import Image
from adapters.media.recent import Recent
from adapters.media.turns import Turns
from gateway.contract.errors import InvalidRequest, unusable_file
from gateway.contract.requests import Chat, Message, Part, TextPart

KEPT_BYTES = 64_000_000
MAX_DRAWN_BYTES = 100_000_000  # for one request


class Redrawer:
    def __init__(self, timeout_s: float) -> None:
        self._timeout_s = timeout_s
        self._recent, self._turns = Recent[bytes](KEPT_BYTES), Turns()

    async def with_plain_images(self, chat: Chat, tenant: str) -> Chat:
        wanted = [image for image in chat.images if not image.is_plain]
        if not wanted:
            return chat
        files = await self._turns.run(tenant, self._draw, wanted, tenant)
        messages = [
            replace(message, parts=[_plain(part, files) for part in message.parts])
            for message in chat.messages
        ]
        return replace(chat, messages=messages)

    def _draw(self, wanted: Sequence[Image], tenant: str) -> dict[bytes, bytes]:
        """A file for each digest. No process starts unless one is new."""
        distinct = {image.digest: image for image in wanted}
        files = {key: file for key in distinct if (file := self._recent.get(tenant, key))}
        new = [image for digest, image in distinct.items() if digest not in files]
        num_bytes = 0
        with closing(images.redraw(new, self._timeout_s)) as drawn:
            for digest, num_uses in Counter(image.digest for image in wanted).items():
                if digest not in files:
                    try:
                        files[digest] = file = next(drawn)
                    except MediaError as error:
                        raise unusable_file("messages", error) from error
                    self._recent.put(tenant, digest, file, len(file))
                num_bytes += num_uses * len(files[digest])
                if num_bytes > MAX_DRAWN_BYTES:
                    raise InvalidRequest(
                        f"The images and pages come to more than {MAX_DRAWN_BYTES} bytes, which is "
                        "the most that an upstream is sent. Send fewer, or set 'detail' to low.",
                        param="messages",
                        code="limit_exceeded",
                    )
        return files


def with_results_images_moved(messages: Sequence[Message]) -> Iterator[Message]:
    """OpenAI's chat takes no image in a result. So a user's message shows them, after the last.

    tool   Saved. (Image 1 is shown below.)
    user   Image 1, from a tool's result: [the image]
    """
    moved: list[Part] = []
    count = 0
    for message in messages:
        if message.role == "tool":
            parts = list(message.parts)
            for index, part in enumerate(parts):
                if isinstance(part, Image):
                    count += 1
                    parts[index] = TextPart(f"(Image {count} is shown below.)")
                    moved += [TextPart(f"Image {count}, from a tool's result:"), part]
            yield replace(message, parts=parts)
            continue
        if moved and message.role == "user":  # some templates refuse two of the user's in a row
            message = replace(message, parts=[*moved, *message.parts])
        elif moved:
            yield Message("user", moved)
        moved = []
        yield message
    if moved:
        yield Message("user", moved)


def _plain(part: Part, files: Mapping[bytes, bytes]) -> Part:
    if not isinstance(part, Image) or part.is_plain:
        return part
    return replace(part, data=files[part.digest], page=None, is_plain=True)
