"""Puts images into a prompt, in four steps:

turn       "Is this signed?" + IMAGE     text, so that turns are fitted as they always are
rendered   Is this signed?<image>        the template is given it as a part, where it takes one
expanded   Is this signed?<s><i><i></s>  as the model's processor writes an image of that size
pictures   slots at 6 and 7              found in the token ids
"""

from collections.abc import Sequence
from dataclasses import replace

from adapters.errors import LoadError, MediaError
from adapters.media.image import Image
from adapters.pictures import Layout, Picture
from adapters.system.helpers import stop_if_abandoned
from adapters.text.marks import Marks, any_of
from adapters.vision.interface import Sight
from gateway.contract.errors import InvalidRequest
from gateway.generation.prompt.probe import CALLS, ENTRIES, QUESTION, Probe, exchange
from gateway.generation.prompt.turns import IMAGE, Turn

BEFORE, AFTER = "probebefore", "probeafter"


class ImageWriter:
    def __init__(self, sight: Sight, probe: Probe) -> None:
        """Tells the probe in which roles its template takes images. There must be one."""
        self.sight, self._probe = sight, probe
        probe.fields = replace(probe.fields, image_roles=frozenset({"user", "tool"}))
        self._markup = self._find_markup()
        *call, result = exchange(CALLS[:1])
        sent = [BEFORE, sight.placeholder, AFTER, sight.placeholder]
        shown = {"user": self._shown([], QUESTION), "tool": self._shown(call, result)}
        roles = frozenset(role for role in shown if sorted(shown[role]) == sorted(sent))
        moved = frozenset(role for role in roles if shown[role] != sent)
        probe.fields = replace(probe.fields, image_roles=roles, moves_images=moved)

    def expand(self, rendered: str, images: Sequence[Image], marks: Marks) -> str:
        first, *others = marks.split(rendered.replace(IMAGE, self._markup), self.sight.placeholder)
        if len(others) != len(images):
            raise _miscounted()
        texts = (self._layout(images, index).text + text for index, text in enumerate(others))
        return first + "".join(texts)

    def locate(self, ids: Sequence[int], images: Sequence[Image]) -> dict[Picture, Image]:
        slots = [position for position, token in enumerate(ids) if token == self.sight.slot_id]
        pictures, first = {}, 0
        for index, image in enumerate(images):
            layout = self._layout(images, index)
            pictures[Picture(slots[first : first + layout.num_slots], layout)] = image
            first += layout.num_slots
        if first != len(slots):
            raise _miscounted()
        return pictures

    def _layout(self, images: Sequence[Image], index: int) -> Layout:
        stop_if_abandoned()
        image = images[index]
        try:
            return self.sight.layout(image.width, image.height, image.detail)
        except MediaError as error:
            raise InvalidRequest(f"Image {index + 1} {error}.", param="messages") from error

    def _find_markup(self) -> str:
        """What the template writes for an image. It stands in where the template takes no part."""
        one, two = (
            self._probe.render([QUESTION | {"content": BEFORE + IMAGE * count + AFTER}], True)
            for count in (1, 2)
        )
        start = next((i for i, (a, b) in enumerate(zip(one, two, strict=False)) if a != b), 0)
        markup = two[start : start + len(two) - len(one)]
        if not one or markup.count(self.sight.placeholder) != 1:
            raise LoadError("Its chat template has no place for an image. Give it another.")
        return markup

    def _shown(self, earlier: list[Turn], last: Turn) -> list[str]:
        """What the template writes of two words and two images, in its order."""
        turns = [*earlier, last | {"content": BEFORE + IMAGE + AFTER + IMAGE}]
        options = {"tools": ENTRIES} if earlier else {}
        text = self._probe.render(turns, is_prompt=True, **options)
        return any_of([BEFORE, AFTER, self.sight.placeholder]).findall(text)


def _miscounted() -> InvalidRequest:
    return InvalidRequest(
        "The model's chat template does not show each of these images once. Send them in the "
        "user's last message.",
        param="messages",
    )
