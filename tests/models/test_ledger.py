"""Pools are sized together, before any load, and nothing on a card changes afterwards."""

import json
import re
import sys

import pytest
import torch
from hypothesis import assume, given
from hypothesis import strategies as st

from adapters.checkpoint.config import Checkpoint
from adapters.options import LoadOptions
from adapters.runners.footprint import Footprint, foresee
from adapters.runners.loading import load_runner
from gateway.models.ledger import Ledger, Need
from tests.support.server import GPT2, GRANITE, SMOL, T5, Server, folder_of, run, user
from tests.support.tiny import save_model

GB = 10**9
# `inhouse`, on a machine that has as many bytes free as its first argument says.
SMALL_MACHINE = """
import sys
from adapters.system import machine
from gateway.cli import main
free = int(sys.argv.pop(1))
machine.available_memory = lambda: free
sys.exit(main())
"""


def on_machine_with(free):
    return [sys.executable, "-c", SMALL_MACHINE, str(free)]


def need(weights, kv_bytes, window, kv_memory=None):
    footprint = Footprint(
        device="cpu", weights=weights, scratch=GB // 10, kv_bytes_per_token=kv_bytes
    )
    return Need(footprint, window, 4 * window, kv_memory)


def plan(needs, free, budget=None):
    ledger = Ledger(budget)
    ledger.plan(dict(enumerate(needs)), lambda _: free)
    return ledger


NEEDS = st.builds(need, st.integers(1, 8 * GB), st.integers(1, 200_000), st.integers(16, 10**6))


@given(st.lists(NEEDS, min_size=1, max_size=6), st.integers(GB, 200 * GB))
def test_full_pools_fit_beside_the_weights_and_windows_come_first(needs, free):
    least = sum(n.footprint.weights + n.footprint.scratch + 2 * n.least_pool for n in needs)
    assume(least + sum(n.footprint.weights for n in needs) < free)
    ledger = plan(needs, free)
    assert ledger.peak("cpu") <= free
    spans = [(each.pool_tokens, each.need.window) for each in ledger.allotments.values()]
    if any(tokens < window for tokens, window in spans):
        assert all(tokens < window + 16 for tokens, window in spans)


def test_under_a_budget_each_model_is_sized_to_have_it_alone():
    needs = [need(GB, 100_000, 10_000), need(3 * GB, 100_000, 10_000)]
    ledger = plan(needs, 100 * GB, budget=5 * GB)
    assert [each.pool_tokens for each in ledger.allotments.values()] == [40_000, 20_000]
    assert ledger.peak("cpu") == 5 * GB + GB // 5


@pytest.mark.parametrize("dtype", ["auto", "float32"])
@pytest.mark.parametrize("model", [SMOL, GRANITE, GPT2, T5])
def test_what_is_foreseen_of_a_token_is_what_the_runner_finds(model, dtype):
    checkpoint, options = Checkpoint.read(folder_of(model)), LoadOptions(2, dtype=dtype)
    foreseen, runner = foresee(checkpoint, options, True), load_runner("m", checkpoint, options)
    assert foreseen.kv_bytes_per_token == runner.kv_bytes_per_token
    assert foreseen.has_own_team == runner.traits.has_own_team


def test_three_long_windows_share_the_machine_and_doctor_agrees(tmp_path):
    folder = save_model(tmp_path / "long", dtype=torch.bfloat16, max_position_embeddings=10**8)
    config = "".join(f"[[models]]\nname = '{name}'\npath = '{folder}'\n" for name in "abc")
    with Server(config=config, command=on_machine_with(6 * GB)) as server:
        pools = server.metric("memory_bytes", device="cpu", use="pools")
        assert 2.9 * GB < pools < 3 * GB
        weights = server.metric("memory_bytes", use="weights")
        assert server.metric("model_memory_bytes") == weights + pools
        assert len({model.max_model_len for model in server.client.models.list()}) == 1
        report = run(
            "doctor", "--json", "--config", server.config_file, command=on_machine_with(6 * GB)
        )
    [found] = [c for c in json.loads(report.stdout)["checks"] if "memory" in c["subject"]]
    assert re.match(r"cpu: 3.0 GB needed, 6.0 GB free .*pools 3.0 GB", found["message"])


def test_a_model_that_cannot_fit_is_refused_with_the_options():
    result = run(
        "serve", SMOL, "--port", 0, "--device", "cpu", command=on_machine_with(200_000_000)
    )
    assert re.search(r"need 269 MB .* 200 MB is free.*int8 \(1\d\d MB\)", result.stderr)


def test_the_window_is_the_same_before_and_after_the_load():
    with Server(SMOL, "--kv-memory", "20MB", env={"INHOUSE_LOAD": "on_demand"}) as server:
        before = server.client.models.retrieve(SMOL)
        assert (before.runner, before.max_model_len < 1000) == ("not loaded", True)
        turns = [user("Die Akte liegt in Zürich. " * 30) for _ in range(9)]
        server.post("/v1/responses", input=turns, truncation="auto", max_output_tokens=2)
        assert server.client.models.retrieve(SMOL).max_model_len == before.max_model_len
        server.complete([1000] * (before.max_model_len - 1), max_tokens=1)
