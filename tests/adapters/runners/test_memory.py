"""What each runner is foreseen to hold, against what a process grows by."""

import json
import subprocess
import sys

import pytest
import torch

from tests.support.stored import save_fp8, save_mxfp4
from tests.support.tiny import save_model
from tests.support.wrapped import save_wrapper

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")

# Large enough that the libraries' own few tens of megabytes are within the margin.
LARGE = {"hidden_size": 1024, "num_attention_heads": 8, "vocab_size": 80_000}
LARGE |= {"dtype": torch.bfloat16, "initializer_range": 0.02}


def mxfp4(root):
    experts = {"num_local_experts": 8, "num_experts_per_tok": 1, "intermediate_size": 1024}
    return save_mxfp4(save_model(root / "a", "gpt_oss", **LARGE, **experts), root / "b")


def fp8(root):
    source = save_model(root / "a", "qwen3", intermediate_size=8192, **LARGE)
    return save_fp8(source, root / "b", "tensor")[0]


def gemma4(root):
    """It has stored buffers, any one of which could keep the whole file mapped."""
    sizes = {"intermediate_size": 4096, "vocab_size_per_layer_input": LARGE["vocab_size"]}
    return save_wrapper(root, "gemma4", **LARGE, **sizes)


@pytest.mark.parametrize(
    ("save", "runner"),
    [(mxfp4, "packed"), (fp8, "sequential"), (gemma4, "packed"), (mxfp4, "fused")],
)
def test_weights_take_what_was_foreseen(tmp_path, save, runner):
    command = [sys.executable, "-m", "tests.support.measure", save(tmp_path), runner]
    figures = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    assert figures["weights"] == pytest.approx(figures["loaded"], rel=0.15)
