"""Rewrites a tiny model in the forms that models are published in: FP8, MXFP4, and LoRA."""

import json
import shutil

import torch
from safetensors.torch import load_file, save_file

FP8_MAX = 448
FP8_WEIGHTS = {"type": "float", "num_bits": 8, "symmetric": True, "strategy": "channel"}
FP8_LAYOUTS = {  # quantization_config, and the suffix of a weight's scales
    "block": ({"quant_method": "fp8", "weight_block_size": [24, 40]}, "_scale_inv"),
    "tensor": ({"quant_method": "fp8", "activation_scheme": "static"}, "_scale_inv"),
    "channel": (
        {
            "quant_method": "compressed-tensors",
            "format": "float-quantized",
            "config_groups": {"group_0": {"weights": FP8_WEIGHTS, "targets": ["Linear"]}},
        },
        "_scale",
    ),
}


def edit_config(folder, name="config.json", **changes):
    file = folder / name
    file.write_text(json.dumps(json.loads(file.read_text()) | changes))
    return folder


def rewrite(source, folder, tensors, **config):
    shutil.copytree(source, folder)
    tensors = {name: tensor.contiguous() for name, tensor in tensors.items()}
    save_file(tensors, folder / "model.safetensors", {"format": "pt"})
    return edit_config(folder, **config)


def save_fp8(source, folder, layout):
    """Returns the folder, and the weights that it stands for, in bfloat16."""
    quantization, suffix = FP8_LAYOUTS[layout]
    stored, meant = load_file(source / "model.safetensors"), {}
    for name, weight in list(stored.items()):
        meant[name] = weight
        if weight.ndim < 2 or "_proj" not in name or "bias" in name:
            continue
        *stack, rows, columns = weight.shape
        blocks = {"block": (24, 40), "tensor": (rows, columns), "channel": (1, columns)}
        height, width = blocks[layout]
        grid = (*stack, -(-rows // height), -(-columns // width))
        scales = (1 + torch.rand(grid)) * weight.abs().max().float() / FP8_MAX
        each = scales.repeat_interleave(height, -2).repeat_interleave(width, -1)
        each = each[..., :rows, :columns]
        stored[name] = (weight / each).to(torch.float8_e4m3fn)
        meant[name] = (stored[name].float() * each).bfloat16()
        stored[name + suffix] = scales.reshape(stack) if layout == "tensor" else scales
        if layout == "tensor":
            stored[name.removesuffix("weight").rstrip(".") + ".activation_scale"] = torch.ones(())
    return rewrite(source, folder, stored, quantization_config=quantization), meant


def save_mxfp4(source, folder):
    """gpt-oss, with random 4-bit experts."""
    stored = load_file(source / "model.safetensors")
    for name in [name for name in stored if name.endswith(("gate_up_proj", "down_proj"))]:
        experts, inputs, outputs = stored.pop(name).shape
        groups = (experts, outputs, inputs // 32)
        stored[f"{name}_blocks"] = torch.randint(256, (*groups, 16), dtype=torch.uint8)
        stored[f"{name}_scales"] = torch.randint(120, 124, groups, dtype=torch.uint8)
    return rewrite(source, folder, stored, quantization_config={"quant_method": "mxfp4"})


def save_lora(folder, base, modules, tensors=(), **config):
    """`modules` gives the (outputs, inputs) of each. Returns each one's B @ A, unscaled."""
    config = {"peft_type": "LORA", "r": 4, "lora_alpha": 8, "task_type": "CAUSAL_LM"} | config
    stored, products = dict(tensors), {}
    for module, (outputs, inputs) in modules.items():
        a, b = 0.1 * torch.randn(config["r"], inputs), 0.1 * torch.randn(outputs, config["r"])
        stored |= {f"{module}.lora_A.weight": a, f"{module}.lora_B.weight": b}
        products[module] = b @ a
    folder.mkdir(parents=True)
    named = {f"base_model.model.{name}": tensor for name, tensor in stored.items()}
    save_file(named, folder / "adapter_model.safetensors")
    config["base_model_name_or_path"] = str(base)
    (folder / "adapter_config.json").write_text(json.dumps(config))
    return products
