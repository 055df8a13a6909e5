"""How near the machine's limits a server comes, with random weights of real models' sizes.

python benchmarks/shapes.py [SHAPE ...] [--rounds N] [--keep FOLDER]
"""

import argparse
import json
import math
import random
import re
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median
from typing import Any

import httpx
import torch
import transformers
from server import compile_limits, machine_limits

from gateway.assets.find.models import find_model
from gateway.settings import load_settings

SHAPES: dict[str, dict[str, Any]] = {
    "qwen3.5-0.8b": {
        "model_type": "qwen3_5_text",
        "hidden_size": 1024,
        "intermediate_size": 3584,
        "num_hidden_layers": 24,
        "num_attention_heads": 8,
        "num_key_value_heads": 2,
        "linear_num_value_heads": 16,
        "tie_word_embeddings": True,
    },
    "gemma-3-1b": {
        "model_type": "gemma3_text",
        "vocab_size": 262_144,
        "hidden_size": 1152,
        "intermediate_size": 6912,
        "num_hidden_layers": 26,
        "num_attention_heads": 4,
        "num_key_value_heads": 1,
        "sliding_window": 512,
    },
}
PROMPT_TOKENS, REPLY_TOKENS = 1500, 64


def save(shape: str, folder: Path) -> tuple[int, int]:
    """Gives the bytes of its weights, and how many of them each token of a prompt meets."""
    config = transformers.AutoConfig.for_model(**SHAPES[shape])
    model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)  # type: ignore[no-untyped-call]
    model.save_pretrained(folder)
    settings = load_settings()  # any tokenizer will do, since the prompts are ids
    for file in find_model(settings, settings.models[0]).glob("tokenizer*"):
        shutil.copy(file, folder)
    # Most tokens of a prompt skip the head, and nearly all of the last layer.
    met = (each for each in model.model.layers[:-1].parameters() if each.ndim == 2)
    return 2 * model.num_parameters(), sum(math.prod(each.shape) for each in met)


def seconds_for(url: str, prompt: list[int], max_tokens: int) -> float:
    body = {"prompt": prompt, "max_tokens": max_tokens, "ignore_eos": True, "temperature": 0}
    started = time.perf_counter()
    httpx.post(f"{url}/completions", json=body, timeout=900).raise_for_status()
    return time.perf_counter() - started


def measure(url: str, limits: Path, num_bytes: int, num_met: int, rounds: int) -> dict[str, Any]:
    """Each figure beside its own measure of the limits, which drift."""
    rng, rows = random.Random(1), []
    seconds_for(url, rng.choices(range(1000), k=600), 8)
    for _ in range(rounds):
        reading = PROMPT_TOKENS / seconds_for(url, rng.choices(range(1000), k=PROMPT_TOKENS), 1)
        bandwidth, arithmetic = machine_limits(limits)
        decoding = REPLY_TOKENS / seconds_for(url, [rng.randrange(1000)], REPLY_TOKENS)
        shares = decoding * num_bytes / 1e9 / bandwidth, reading * 2 * num_met / 1e9 / arithmetic
        rows.append((decoding, 100 * shares[0], reading, 100 * shares[1]))
    names = ("one user, tokens/s", "% of bandwidth", "a prompt, tokens/s", "% of arithmetic")
    columns = zip(names, zip(*rows, strict=True), strict=True)
    return {name: f"{median(x):.1f} ({min(x):.1f} to {max(x):.1f})" for name, x in columns}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("shapes", nargs="*", default=list(SHAPES))
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--keep", type=Path, help="a folder to leave the models in")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        limits, config = compile_limits(Path(scratch)), Path(scratch, "inhouse.toml")
        for shape in args.shapes:
            folder = (args.keep or Path(scratch)).absolute() / shape
            sizes = save(shape, folder)
            # A random model repeats itself, and drafts would then flatter it.
            config.write_text(f"[[models]]\nname = {json.dumps(str(folder))}\ndrafts = false\n")
            command = [sys.executable, "-m", "gateway", "serve", "--port=0", f"--config={config}"]
            with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
                try:
                    assert server.stdout
                    ready = re.search(r"http\S+", server.stdout.readline())
                    assert ready, "the server did not start"
                    print(
                        shape, json.dumps(measure(ready[0], limits, *sizes, args.rounds), indent=2)
                    )
                finally:
                    server.kill()


if __name__ == "__main__":
    main()
