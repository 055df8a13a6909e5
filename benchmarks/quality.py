"""How far each precision moves a model's predictions: mean KL divergence from float32.

    python benchmarks/quality.py MODEL [--text FILE] [--tokens N] [--quantize FORMAT ...]

llama.cpp's Q8_0 and Q4_0 are simulated with the `gguf` package, on the same text.
"""

import argparse
from pathlib import Path
from typing import Any

import gguf
import torch
from torch import Tensor

from adapters.checkpoint.config import Checkpoint
from adapters.options import LoadOptions
from adapters.runner import Span
from adapters.runners.hf.pretrained import load_model
from adapters.runners.loading import load_runner
from adapters.system import machine
from adapters.text.tokenizers import Tokenizer
from gateway.assets.find.models import find_model
from gateway.engine.scheduler import blocks_for
from gateway.settings import load_settings


def through(values: Tensor, format_name: str) -> Tensor:
    kind = gguf.GGMLQuantizationType[format_name]
    return torch.from_numpy(gguf.dequantize(gguf.quantize(values.numpy(), kind), kind))


def simulate(model: Any, format_name: str) -> None:
    """As llama.cpp computes: 8-bit inputs to every product, and 8 bits for the vocabulary."""
    tables = {model.get_input_embeddings().weight, model.get_output_embeddings().weight}
    for weight in model.parameters():
        if weight.ndim == 2:
            weight.copy_(through(weight, "Q8_0" if weight in tables else format_name))
    for layer in model.modules():
        if isinstance(layer, torch.nn.Linear):
            layer.register_forward_pre_hook(lambda _, inputs: through(inputs[0], "Q8_0"))


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model")
    parser.add_argument("--text", type=Path, default=Path(__file__).parents[1] / "LICENSE")
    parser.add_argument("--tokens", type=int, default=1024)
    parser.add_argument("--quantize", nargs="+", default=["none", "int8", "int4"])
    args = parser.parse_args()

    settings = load_settings(models=[args.model])
    checkpoint = Checkpoint.read(find_model(settings, settings.models[0]))
    text = " ".join(args.text.read_text().split())
    tokens = Tokenizer(checkpoint.folder).encode(text, add_special_tokens=True)[: args.tokens]
    threads = machine.cpu_count()

    def by_transformers(format_name: str | None) -> Tensor:
        model = load_model(checkpoint, LoadOptions(threads), torch.device("cpu"), torch.float32)
        if format_name:
            simulate(model, format_name)
        logits: Tensor = model(torch.tensor([tokens]), use_cache=False).logits[0]
        return logits

    def report(name: str, logits: Tensor) -> None:
        divergence = (truth.exp() * (truth - logits.float().log_softmax(-1))).sum(-1).mean()
        agreement = (truth.argmax(-1) == logits.argmax(-1)).float().mean()
        print(f"{name:28} KL {divergence:.7f}  same top token {agreement:.1%}", flush=True)

    truth = by_transformers(None).log_softmax(-1)
    for name in ("Q8_0", "Q4_0"):
        report(f"{name}, simulated", by_transformers(name))
    for name in args.quantize:
        runner = load_runner(args.model, checkpoint, LoadOptions(threads, quantize=name))
        blocks = list(range(blocks_for(len(tokens))))
        runner.allocate(len(blocks))
        logits = runner.run([Span(0, tokens, 0, blocks, len(tokens), len(tokens))])
        report(f"{runner.name}, {runner.precision}", logits)


if __name__ == "__main__":
    main()
