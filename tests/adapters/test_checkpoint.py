from pathlib import Path

import pytest
import transformers

from adapters.checkpoint.config import DEFAULT_WINDOWS, Checkpoint
from adapters.checkpoint.recipe import Recipe
from adapters.checkpoint.sizes import GEMMA3_DEFAULTS
from adapters.checkpoint.wrappers import WRAPPERS
from adapters.system import machine

ORIGINAL = "original_max_position_embeddings"


def scaled(window, kind, factor, **more):
    return {
        "max_position_embeddings": window,
        "rope_scaling": {"rope_type": kind, "factor": factor, **more},
    }


@pytest.mark.parametrize(
    ("config", "window"),
    [
        ({"n_positions": 1024}, 1024),
        ({"text_config": {"max_position_embeddings": 8192}}, 8192),
        (scaled(4096, "linear", 4), 16384),
        (scaled(32768, "yarn", 4, **{ORIGINAL: 32768}), 131072),
        (scaled(131072, "yarn", 32, **{ORIGINAL: 4096}), 131072),
        (scaled(131072, "llama3", 8, **{ORIGINAL: 8192}), 131072),
        ({"model_type": "gemma3", "text_config": scaled(131072, "linear", 8)}, 131072),
        ({"model_type": "gemma3", "text_config": scaled(None, "linear", 8)}, 131072),
        ({"model_type": "mamba"}, None),
    ],
)
def test_the_window(config, window):
    assert Checkpoint(Path(), config, {}).window == window


@pytest.mark.parametrize("kind", [*DEFAULT_WINDOWS, *WRAPPERS])
def test_a_window_that_is_left_out_is_the_config_classs(kind):
    default = transformers.AutoConfig.for_model(kind).get_text_config().max_position_embeddings
    assert Checkpoint(Path(), {"model_type": kind}, {}).window == default


def test_robertas_514_positions_hold_512_tokens(tmp_path):
    config = {"model_type": "roberta", "max_position_embeddings": 514}
    assert Recipe.read(Checkpoint(tmp_path, config, {})).window == 512


def test_a_quantised_checkpoint_that_states_no_dtype_is_not_widened():
    config = {"quantization_config": {"quant_method": "mxfp4"}}
    assert (Checkpoint(Path(), config, {}).dtype, Checkpoint(Path(), {}, {}).dtype) == (
        "bfloat16",
        "float32",
    )


def test_gemma_3s_heads_default_to_the_config_classs():
    assert GEMMA3_DEFAULTS.items() <= transformers.Gemma3TextConfig().to_dict().items()


@pytest.mark.parametrize(
    "files",
    [
        {
            "proc/self/cgroup": "0::/pod/app\n",
            "sys/fs/cgroup/pod/app/cpu.max": "max 100000",
            "sys/fs/cgroup/pod/cpu.max": "150000 100000",
            "sys/fs/cgroup/pod/memory.max": "9000",
            "sys/fs/cgroup/pod/memory.current": "5000",
            "sys/fs/cgroup/pod/memory.stat": "anon 4000\ninactive_file 1000\n",
        },
        {
            "proc/self/cgroup": "4:cpu,cpuacct:/docker/a\n3:memory:/docker/a\n",
            "sys/fs/cgroup/cpu/cpu.cfs_quota_us": "50000",
            "sys/fs/cgroup/cpu/cpu.cfs_period_us": "100000",
            "sys/fs/cgroup/memory/memory.limit_in_bytes": "9000",
            "sys/fs/cgroup/memory/memory.usage_in_bytes": "4000",
        },
    ],
    ids=["cgroup2", "cgroup1"],
)
def test_a_containers_limits(tmp_path, files):
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert (machine.cpu_count(tmp_path), machine.available_memory(tmp_path)) == (1, 5000)
