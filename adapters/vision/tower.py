"""A family's tower and projector, in transformers' own modules."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache
from typing import Any

import torch
import transformers
from torch import Tensor, nn

from adapters.checkpoint import wrappers
from adapters.checkpoint.config import Checkpoint
from adapters.errors import AdapterError
from adapters.options import LoadOptions
from adapters.pictures import Features
from adapters.runners.hf import classes
from adapters.runners.hf.pretrained import load_class
from adapters.system import devices, placement
from adapters.vision.families import FAMILIES
from adapters.vision.memory import tiles_at_once
from adapters.vision.pausing import Pausing
from adapters.vision.sight import Patches


class TorchTower:
    def __init__(self, checkpoint: Checkpoint, options: LoadOptions, device: str) -> None:
        self._device = devices.pick_device(device)
        stored = devices.dtype_named(checkpoint.dtype)
        self._dtype = devices.pick_dtype(options.dtype, stored, self._device)
        options = replace(options, quantize="none", device_map=None, max_memory=None)
        config = classes.load_config(checkpoint, options)
        auto_class = transformers.AutoModelForImageTextToText
        tower_class = _only_tower(classes.find_class(checkpoint, config, options, auto_class))
        model = load_class(tower_class, config, checkpoint, options, self._device, self._dtype)
        self._model = model.base_model
        self._family = FAMILIES[config.model_type]
        placement.return_memory()

    @torch.inference_mode()
    def encode(self, prepared: Patches, pause: Callable[[], None]) -> Features:
        with Pausing(pause):
            parts = [self._encode_batch(batch) for batch in self._batches(prepared)]
        features = torch.cat(parts, dim=1)
        if features.shape[1] != prepared.num_slots:
            raise AdapterError(
                f"The model's tower gave {features.shape[1]} tokens for an image, and its "
                f"processor wrote {prepared.num_slots}. Pull or import the model again."
            )
        return features.numpy()

    def _batches(self, prepared: Patches) -> Iterator[dict[str, Tensor]]:
        inputs = {name: torch.from_numpy(array) for name, array in prepared.inputs.items()}
        if not self._family.is_tiled:
            yield inputs
            return
        for tiles in inputs["pixel_values"].split(tiles_at_once(self._device.type), dim=1):
            yield {"pixel_values": tiles}

    def _encode_batch(self, batch: dict[str, Tensor]) -> Tensor:
        """(1 + deep layers, slots, width)"""
        inputs = {
            name: tensor.to(self._device, self._dtype if tensor.is_floating_point() else None)
            for name, tensor in batch.items()
        }
        output = self._model.get_image_features(**inputs, return_dict=True)
        sets = [output.pooler_output, *output.get("deepstack_features", ())]
        return torch.stack([by_image[0] for by_image in sets]).to("cpu", torch.float32)


@cache
def _only_tower(wrapper: Any) -> Any:
    """The rest goes while it is still only shapes, so none of its weights is read."""

    def build(model: Any, config: Any) -> None:
        wrapper.__init__(model, config)
        # A quantiser takes the last weight for the head, and spares it. So an empty one stays.
        model.lm_head, model.all_tied_weights_keys = nn.ParameterList([torch.empty(0)]), {}
        model._keys_to_ignore_on_load_missing = {"^lm_head"}
        for name, _ in list(model.base_model.named_children()):
            if name not in wrappers.IMAGE_TOWERS:
                setattr(model.base_model, name, None)
        model.get_input_embeddings = lambda: None
        model._keys_to_ignore_on_load_unexpected = {"."}

    # transformers finds a class's renamings of tensors by its name and its module.
    return type(wrapper.__name__, (wrapper,), {"__init__": build, "__module__": wrapper.__module__})
