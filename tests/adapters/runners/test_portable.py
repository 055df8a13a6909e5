"""Other compilers and another kind of CPU, against the installed build. `make test-portable`."""

import json
import os
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from adapters.runners.fused import build
from adapters.runners.fused.answers import find_fault
from adapters.runners.fused.libraries import find_library, runnable_libraries
from tests.support.cores import WARNINGS, bits_of
from tests.support.shapes import save_shapes

ARM_ROOT = os.environ.get("TEST_ARM_ROOT")
pytestmark = pytest.mark.skipif(not ARM_ROOT, reason="make test-portable installs what it needs")

ARM_COMPILERS = {"gcc": "aarch64-linux-gnu-gcc", "clang": "clang --target=aarch64-linux-gnu"}


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    """Between them: odd sizes, biases, windows, scaled RoPE, a tied head and each kind of layer."""
    names = (
        "odd",
        "mistral",
        "yarn",
        "qwen3_5_moe",
        "gemma4",
        "gpt_oss_mxfp4",
        "granite4_h",
        "lfm2",
    )
    return list(save_shapes(tmp_path_factory.mktemp("shapes"), names).values())


@pytest.fixture(scope="module")
def expected(models):
    return bits_of(find_library(), models)


def build_for(machine, compiler, folder):
    def compile_one(name):
        path = build.library_path(folder, name)
        build.compile_core(build.INSTRUCTION_SETS[name], path, WARNINGS, compiler)

    names = [name for name, each in build.INSTRUCTION_SETS.items() if each.machine == machine]
    with ThreadPoolExecutor() as pool:
        list(pool.map(compile_one, names))
    return folder


def run_on_arm(cpu, builds, models):
    python = f"{ARM_ROOT}/usr/bin/python3"
    command = ["qemu-aarch64", "-cpu", cpu, "-L", ARM_ROOT, python, "-m", "tests.support.cores"]
    env = os.environ | {"PYTHONPATH": f"{ARM_ROOT}/site"}
    root = Path(__file__).parents[3]
    return subprocess.run(
        [*command, builds, *models], env=env, cwd=root, capture_output=True, text=True
    )


def test_clang_gives_the_same_bits(tmp_path, models, expected):
    build_for("x86_64", "clang", tmp_path)
    assert runnable_libraries()
    for name in runnable_libraries():
        assert find_fault(build.library_path(tmp_path, name)) is None
        assert bits_of(build.library_path(tmp_path, name), models) == expected


@pytest.fixture(scope="module", params=ARM_COMPILERS)
def arm_builds(request, tmp_path_factory):
    return build_for("aarch64", ARM_COMPILERS[request.param], tmp_path_factory.mktemp("arm"))


@pytest.mark.parametrize(
    ("cpu", "usable"),
    [("neoverse-n1", ["neon"]), ("max,sve=off", ["neon_bf16", "neon_i8mm", "neon"])],
)
def test_arm_gives_the_same_bits_by_the_best_build_it_has(
    arm_builds, cpu, usable, models, expected
):
    if len(usable) == 1:  # the other CPU runs this build's known answers, and qemu is slow
        models = models[:1]
        expected = bits_of(find_library(), models)
    result = run_on_arm(cpu, arm_builds, models)
    assert result.returncode == 0, result.stderr
    assert json.loads(result.stdout) == {
        "chosen": f"core-{usable[0]}.so",
        "faults": dict.fromkeys(usable),
        "bits": expected,
    }


def test_an_arm_cpu_with_no_dot_product_is_told_so(arm_builds):
    assert "or with NEON's dot product" in run_on_arm("cortex-a72", arm_builds, []).stderr
