"""Stands in for the processor of Mistral's models, which cannot be imported without torchvision."""

from typing import Any

from transformers import ProcessorMixin


class PillowPixtralProcessor(ProcessorMixin):
    """transformers picks the tokenizer's class by the "PixtralProcessor" in this one's name."""

    def __init__(
        self,
        image_processor: Any,
        tokenizer: Any,
        patch_size: int = 16,
        spatial_merge_size: int = 1,
        image_token: str = "[IMG]",
        image_break_token: str = "[IMG_BREAK]",
        image_end_token: str = "[IMG_END]",
        chat_template: Any = None,
    ) -> None:
        super().__init__(image_processor, tokenizer, chat_template=chat_template)  # type: ignore[no-untyped-call]
        self.image_token = image_token
        self._row_break, self._end = image_break_token, image_end_token
        self.slot_side = patch_size * spatial_merge_size  # in pixels
        self.images_kwargs: Any = {"patch_size": self.slot_side}

    def replace_image_token(self, image_inputs: Any, image_idx: int, **_: Any) -> str:
        rows, columns = (int(n) // self.slot_side for n in image_inputs["image_sizes"][image_idx])
        return self._row_break.join([self.image_token * columns] * rows) + self._end
