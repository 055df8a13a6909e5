"""Checks and times the packed runner on whatever device there is. Downloads nothing.

    python -m adapters.selfcheck [--device DEVICE] [--dtype DTYPE] [--compile] [--layers N]

The model has random weights and the shape of Llama 3.2 1B. It needs only torch and transformers.
"""

import argparse
import random
import time
from typing import Any

import torch
import transformers

from adapters.runner import BLOCK_SIZE, Draw, Sampling, Span
from adapters.runners.hf.packed import PackedRunner
from adapters.runners.hf.packed.linear import pack_weights
from adapters.runners.hf.probe import agrees
from adapters.sampling.sampler import sample
from adapters.system import devices

NUM_USERS, CONTEXT, PROMPT = 16, 64, 256
BLOCKS_A_USER = PROMPT // BLOCK_SIZE


def build(num_layers: int, width: int, device: torch.device, dtype: torch.dtype) -> Any:
    config = transformers.LlamaConfig(
        vocab_size=128_256 * width // 2048,
        hidden_size=width,
        intermediate_size=4 * width,
        num_hidden_layers=num_layers,
        num_attention_heads=32,
        num_key_value_heads=8,
        tie_word_embeddings=True,
    )
    torch.manual_seed(0)
    with device:
        return transformers.AutoModelForCausalLM.from_config(config, dtype=dtype).eval()


def span(user: int, tokens: list[int], start: int, num_logits: int = 1) -> Span:
    blocks = list(range(user * BLOCKS_A_USER, (user + 1) * BLOCKS_A_USER))
    return Span(user, tokens, start, blocks, num_logits, CONTEXT)


def seconds(runner: PackedRunner, step: list[Span], repeats: int) -> float:
    """The best time of a whole step, sampling included, which waits for the device."""
    draws = [Draw(Sampling(temperature=0.8, top_p=0.9), 0.5)] * len(step)
    times = []
    for _ in range(repeats):
        started = time.perf_counter()
        sample(runner.run(step), draws)
        times.append(time.perf_counter() - started)
    return min(times)


@torch.no_grad()
def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--device", default="auto")
    parser.add_argument(
        "--dtype", default="auto", choices=["auto", "float32", "bfloat16", "float16"]
    )
    parser.add_argument("--compile", action="store_true")
    parser.add_argument("--layers", type=int, default=16)
    parser.add_argument("--width", type=int, default=2048)
    args = parser.parse_args()

    device = devices.pick_device(args.device)
    dtype = devices.pick_dtype(args.dtype, torch.bfloat16, device)
    model = build(args.layers, args.width, device, torch.bfloat16).to(dtype)
    arithmetic = devices.describe_arithmetic(device, dtype)
    print(f"{model.num_parameters() / 1e9:.2f}B parameters; {arithmetic}")
    rng = random.Random(0)
    texts = [rng.choices(range(1000), k=rng.randint(4, CONTEXT)) for _ in range(NUM_USERS)]
    own = [
        model(torch.tensor([text], device=device), logits_to_keep=1).logits[0] for text in texts[:4]
    ]

    if device.type == "cpu" and not args.compile:
        pack_weights(model, dtype)
    runner = PackedRunner(model, dtype)
    if args.compile:
        runner.compile()
    runner.allocate(NUM_USERS * BLOCKS_A_USER)
    runner.run([span(user, text[:-1], 0, 0) for user, text in enumerate(texts)])
    crowd = [span(user, text[-1:], len(text) - 1) for user, text in enumerate(texts)]
    is_right = agrees(runner.run(crowd)[:4], torch.cat(own), dtype)
    verdict = "same" if is_right else "DIFFERENT"
    print(f"A batch of {NUM_USERS} against transformers' own pass: {verdict}")

    print(f"1 user: {1 / seconds(runner, crowd[:1], 10):.1f} tokens/s")
    print(f"{NUM_USERS} users: {NUM_USERS / seconds(runner, crowd, 5):.1f} tokens/s")
    print(f"A prompt: {PROMPT / seconds(runner, [span(0, [1] * PROMPT, 0)], 2):.1f} tokens/s")
    return 0 if is_right else 1


if __name__ == "__main__":
    raise SystemExit(main())
