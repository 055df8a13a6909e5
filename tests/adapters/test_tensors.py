"""`open_tensors`: FP8 and LoRA against torch's arithmetic, and what it refuses."""

import subprocess
import sys

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

from adapters.checkpoint import fp8
from adapters.checkpoint.config import Checkpoint
from adapters.checkpoint.opening import open_tensors
from adapters.checkpoint.tensors import to_float32
from adapters.errors import LoadError, UnsuitedRunner
from tests.support.stored import FP8_LAYOUTS, edit_config, rewrite, save_fp8, save_lora, save_mxfp4
from tests.support.tiny import save_model, save_tokenizer

QUERY, UP = "model.layers.0.self_attn.q_proj", "model.layers.1.mlp.up_proj"
MODULES = {QUERY: (64, 64), UP: (96, 64)}


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    return save_model(tmp_path_factory.mktemp("base"))


@pytest.fixture(scope="module")
def experts(tmp_path_factory):
    sizes = {"num_local_experts": 4, "num_experts_per_tok": 2, "head_dim": 16}
    return save_model(tmp_path_factory.mktemp("oss"), "gpt_oss", dtype=torch.bfloat16, **sizes)


def floats(tensors, name, index=None):
    return torch.tensor(to_float32(tensors.read(name, index)))


@pytest.mark.parametrize(
    ("name", "dtype"), [("F8_E4M3", torch.float8_e4m3fn), ("F8_E5M2", torch.float8_e5m2)]
)
def test_each_fp8_byte_has_torchs_value(name, dtype):
    expected = torch.arange(256, dtype=torch.uint8).view(dtype).float().numpy()
    np.testing.assert_array_equal(fp8.VALUES[name], expected)


@pytest.mark.parametrize("layout", FP8_LAYOUTS)
def test_fp8_is_dequantised_whole_and_by_slices(experts, tmp_path, layout):
    folder, meant = save_fp8(experts, tmp_path / "fp8", layout)
    tensors = open_tensors(Checkpoint.read(folder))
    assert tensors.shapes == {name: weight.shape for name, weight in meant.items()}
    for name, weight in meant.items():
        assert torch.equal(floats(tensors, name), weight.float()), name
        assert torch.equal(floats(tensors, name, len(weight) - 1), weight[-1].float()), name


def test_fp8_with_no_scale_is_refused(base, tmp_path):
    folder, _ = save_fp8(base, tmp_path / "fp8", "block")
    stored = load_file(folder / "model.safetensors")
    del stored[f"{UP}.weight_scale_inv"]
    with pytest.raises(LoadError, match=f"{UP}.weight has no"):
        open_tensors(Checkpoint.read(rewrite(folder, tmp_path / "cut", stored)))


def test_mxfp4_stays_bytes_and_other_formats_are_left_to_others(experts, tmp_path):
    folder, name = (
        save_mxfp4(experts, tmp_path / "mx"),
        "model.layers.1.mlp.experts.down_proj_blocks",
    )
    tensors = open_tensors(Checkpoint.read(folder))
    stored = load_file(folder / "model.safetensors")[name].numpy()
    np.testing.assert_array_equal(tensors.read(name, 2), stored[2], strict=True)
    with pytest.raises(IndexError):
        tensors.read(name, 4)
    edit_config(folder, quantization_config={"quant_method": "awq"})
    with pytest.raises(UnsuitedRunner, match="awq"):
        open_tensors(Checkpoint.read(folder))


@pytest.mark.parametrize(
    ("config", "scales"),
    [({}, (2, 2)), ({"use_rslora": True}, (4, 4)), ({"alpha_pattern": {"up_proj": 2}}, (2, 0.5))],
)
def test_a_lora_is_merged(base, tmp_path, config, scales):
    head = torch.randn(272, 64)
    products = save_lora(tmp_path / "a", base, MODULES, {"lm_head.weight": head}, **config)
    expected = load_file(base / "model.safetensors") | {"lm_head.weight": head}
    for module, scale in zip(MODULES, scales, strict=True):
        expected[f"{module}.weight"] += scale * products[module]
    tensors = open_tensors(Checkpoint.read(tmp_path / "a", base))
    for name, weight in expected.items():
        torch.testing.assert_close(floats(tensors, name), weight, atol=1e-6, rtol=0)
        assert torch.equal(floats(tensors, name, 5), floats(tensors, name)[5])


@pytest.mark.parametrize(
    ("modules", "tensors", "config", "named"),
    [
        (MODULES, {}, {"use_dora": True}, "use_dora"),
        (MODULES, {}, {"a_later_feature": 3}, "a_later_feature"),
        (MODULES, {}, {"init_lora_weights": "pissa"}, "pissa"),
        (MODULES, {}, {"peft_type": "IA3"}, "IA3"),
        (MODULES, {}, {"rank_pattern": {"q_proj": 2}}, "at rank 2"),
        ({"model.layers.7.mlp.up_proj": (96, 64)}, {}, {}, "layers.7.* matches no weight"),
        ({UP: (64, 64)}, {}, {}, "another base"),
        ({}, {f"{UP}.lora_A.weight": torch.ones(4, 64)}, {}, "one of the two"),
        ({}, {"lm_head.weight": torch.ones(300, 64)}, {}, r"\(300, 64\)"),
        ({}, {}, {}, "holds no tensor"),
    ],
)
def test_what_is_not_merged_is_refused_by_name(base, tmp_path, modules, tensors, config, named):
    save_lora(tmp_path / "a", base, modules, tensors, **config)
    with pytest.raises(LoadError, match=named):
        open_tensors(Checkpoint.read(tmp_path / "a", base))


def test_one_half_of_a_tied_matrix_is_not_changed(tmp_path):
    tied = save_model(tmp_path / "tied", tie_word_embeddings=True)
    save_lora(tmp_path / "a", tied, {"lm_head": (272, 64)})
    with pytest.raises(LoadError, match="tie_word_embeddings"):
        open_tensors(Checkpoint.read(tmp_path / "a", tied))


def test_a_loras_checkpoint_is_its_bases_but_for_its_own_files(base, tmp_path):
    save_lora(adapter := tmp_path / "a", base, MODULES)
    plain, adapted = Checkpoint.read(base), Checkpoint.read(adapter, base)
    assert (adapted.folder, adapted.config) == (base, plain.config)
    digests = {plain.digest(), adapted.digest()}
    edit_config(adapter, "adapter_config.json", lora_alpha=9)
    assert len(digests | {adapted.digest()}) == 3
    assert Checkpoint.read(save_tokenizer(adapter), base).folder == adapter


def test_no_torch_is_imported():
    code = "import sys, adapters.checkpoint.opening; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
