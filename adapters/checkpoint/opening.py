"""The one way to a checkpoint's weights, whichever form they are stored in."""

from adapters.checkpoint import quantized
from adapters.checkpoint.config import Checkpoint
from adapters.checkpoint.fp8 import Fp8Tensors
from adapters.checkpoint.merged import MergedTensors
from adapters.checkpoint.tensors import TensorFiles, Tensors
from adapters.errors import UnsuitedRunner


def open_tensors(checkpoint: Checkpoint) -> Tensors:
    """The tensors under their stored names. It reads only headers.

    FP8 weights come as bfloat16, and their scales are hidden. A LoRA is merged. MXFP4's `_blocks`
    and `_scales` come as the bytes that they are.
    """
    if method := quantized.foreign_format(checkpoint):
        raise UnsuitedRunner(f"it is quantised with {method}")
    if any(file.suffix != ".safetensors" for file in checkpoint.base_files):
        raise UnsuitedRunner("its weights are not in safetensors")
    files = TensorFiles(checkpoint.base_files)
    tensors: Tensors = files
    if quantized.own_format(checkpoint) == "fp8":
        tensors = Fp8Tensors(files, quantized.stored_config(checkpoint))
    elif any(dtype.startswith("F8_") for dtype in files.dtypes.values()):
        raise UnsuitedRunner("it has weights in FP8, and its config does not say so")
    return MergedTensors(tensors, checkpoint) if checkpoint.lora else tensors
