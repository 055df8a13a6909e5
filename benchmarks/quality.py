"""How far each precision moves a model's predictions: mean KL divergence from float32.

    python benchmarks/quality.py MODEL [--text FILE ...] [--tokens N] [--quantize FORMAT ...]

llama.cpp's Q8_0 and Q4_0 are simulated with the `gguf` package, on the same texts.
"""

import argparse
from collections.abc import Iterator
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
from gateway.engine.pool import blocks_for
from gateway.settings import load_settings
from gateway.settings.sources import read_text

PEERS = {"int8": "Q8_0", "int4": "Q4_0"}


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


def by_transformers(
    checkpoint: Checkpoint, format_name: str | None, texts: list[list[int]]
) -> Iterator[Tensor]:
    options = LoadOptions(machine.cpu_count())
    model = load_model(checkpoint, options, torch.device("cpu"), torch.float32)
    if format_name:
        simulate(model, format_name)
    for tokens in texts:
        yield model(torch.tensor([tokens]), use_cache=False).logits[0]


def by_runner(checkpoint: Checkpoint, quantize: str, texts: list[list[int]]) -> Iterator[Tensor]:
    runner = load_runner("model", checkpoint, LoadOptions(machine.cpu_count(), quantize=quantize))
    blocks = list(range(blocks_for(max(map(len, texts)))))
    runner.allocate(len(blocks))
    for number, tokens in enumerate(texts):
        span = Span(number, tokens, 0, blocks, len(tokens), len(tokens), window_blocks=blocks)
        yield torch.as_tensor(runner.run([span]))


def divergence(truth: Tensor, logits: Tensor) -> float:
    return float((truth.exp() * (truth - logits.float().log_softmax(-1))).sum(-1).mean())


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model")
    licence = Path(__file__).parents[1] / "LICENSE"
    parser.add_argument("--text", nargs="+", type=Path, default=[licence])
    parser.add_argument("--tokens", type=int, default=1024)
    parser.add_argument("--quantize", nargs="+", default=["none", "int8", "int4"])
    args = parser.parse_args()

    settings = load_settings(models=[args.model])
    checkpoint = Checkpoint.read(find_model(settings, settings.models[0]))
    encode = Tokenizer(checkpoint.folder).encode
    texts = [encode(read_text(path), add_special_tokens=True)[: args.tokens] for path in args.text]
    truths = [logits.log_softmax(-1) for logits in by_transformers(checkpoint, None, texts)]
    results: dict[str, list[float]] = {}

    def show(name: str, cells: list[str]) -> None:
        print(f"{name:14}", *(f"{cell:>14}" for cell in cells), flush=True)

    def measure(name: str, outputs: Iterator[Tensor]) -> None:
        results[name] = list(map(divergence, truths, outputs))
        show(name, [f"{each:.7f}" for each in results[name]])

    show("", [path.name for path in args.text])
    for name in args.quantize:
        measure(name, by_runner(checkpoint, name, texts))
        if peer := PEERS.get(name):
            measure(peer, by_transformers(checkpoint, peer, texts))
            pairs = zip(results[name], results[peer], strict=True)
            show(f"{name} ÷ {peer}", [f"{ours / theirs:.2f}" for ours, theirs in pairs])


if __name__ == "__main__":
    main()
