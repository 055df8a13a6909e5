"""`draft`: how it is named, what it adds to the ledger, and why a drafter may not suit."""

import json

import pytest
import torch

from gateway.settings import load_settings
from tests.support.marks import needs_core
from tests.support.server import EAGER, GPT2, SMOL, T5, Server, run, text_of
from tests.support.tiny import save_model

pytestmark = needs_core

MINILM = "sentence-transformers/all-MiniLM-L6-v2"


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("drafters")
    save_model(root / "large", dtype=torch.bfloat16, num_hidden_layers=6)
    save_model(root / "in-torch", num_hidden_layers=6)
    save_model(root / "narrow", dtype=torch.bfloat16, num_hidden_layers=1, vocab_size=259)
    save_model(root / "wide", dtype=torch.bfloat16, num_hidden_layers=1, vocab_size=400)
    save_model(root / "other", "gpt_neox", num_key_value_heads=None, num_hidden_layers=1)
    save_model(root / "stateful", "mamba", num_hidden_layers=1)
    return root


def test_any_pair_of_runners_and_widths_gives_the_models_own_text(root):
    pairs = [("large", "narrow"), ("large", "wide"), ("large", "other"), ("in-torch", "wide")]
    entries = [f"path = '{root / model}'" for model in ("large", "in-torch")]
    entries += [f"name = '{m}+{d}'\npath = '{root / m}'\ndraft = '{root / d}'" for m, d in pairs]
    requests = [
        {},
        {"temperature": 1, "seed": 1, "repetition_penalty": 1.2},
        {"response_format": {"type": "json_object"}},
        {"logit_bias": {"270": 100}},
    ]
    with Server(
        config="".join(f"[[models]]\n{entry}\n" for entry in entries), command=EAGER
    ) as server:
        assert "drafts by other (float32)" in server.log
        for model, drafter in pairs:
            for request in requests:
                plain, drafted = (
                    text_of(server.chat("JSON für 東京", model=name, max_tokens=40, **request))
                    for name in (model, f"{model}+{drafter}")
                )
                assert drafted == plain
            assert server.metric("drafter_tokens_total", model=f"{model}+{drafter}") > 0
        assert "failed" not in server.log


def test_the_ledger_counts_its_weights_and_its_share_of_each_block(root):
    config = f"""
        kv_memory = "2MB"
        [[models]]
        name = "alone"
        path = '{root / "large"}'
        [[models]]
        name = "drafted"
        path = '{root / "large"}'
        draft = "alone"
    """
    with Server(config=config) as server:
        blocks, memory = (
            [server.metric(name, model=model) for model in ("alone", "drafted")]
            for name in ("kv_blocks", "model_memory_bytes")
        )
    assert blocks[1] == blocks[0] // 2
    assert (memory[1] - 2e6) / (memory[0] - 2e6) == pytest.approx(1.5, abs=0.1)


@pytest.mark.parametrize(
    ("model", "drafter", "words"),
    [
        (SMOL, "narrow", "vocabularies differ (token"),
        ("narrow", "large", "no smaller"),
        ("large", MINILM, "does not generate"),
        (GPT2, T5, "encoder-decoder"),
        ("large", "stateful", "cannot take a guess back"),
        ("large", "acme/absent", "inhouse pull acme/absent"),
    ],
)
def test_a_drafter_that_does_not_suit_is_an_error_that_says_why(root, model, drafter, words):
    result = run("serve", model, "--draft", drafter, "--port", 0, cwd=root)
    assert result.returncode != 0
    assert words in result.stderr
    assert "Traceback" not in result.stderr


def test_doctor_and_prepare_see_to_it(root, tmp_path):
    (config := root / "c.toml").write_text("[[models]]\npath = 'large'\ndraft = 'narrow'")
    env = {"INHOUSE_CACHE_DIR": str(tmp_path), "INHOUSE_HOME": str(tmp_path / "home")}
    report = json.loads(run("doctor", "--json", "--config", config, env=env).stdout)
    [finding] = [each for each in report["checks"] if each["subject"] == "drafter of large"]
    assert finding["status"] == "ok"
    assert "narrow: int8 is ready" in run("prepare", "--config", config, env=env).stdout
    with Server("--config", config, env=env) as server:
        assert "Quantising" not in server.log


def test_the_flag_passes_over_models_that_take_no_drafts(root):
    config = f"""
        [[models]]
        path = '{root / "large"}'
        [[models]]
        name = "off"
        path = '{root / "large"}'
        drafts = false
        [[models]]
        name = "{MINILM}"
        [[models]]
        path = '{root / "narrow"}'
        aliases = ["small"]
    """
    with Server("--draft", "small", config=config) as server:
        assert server.log.count("drafts by narrow") == 1
        assert "off: drafts is false" in server.log


def test_a_derived_field_is_no_setting(tmp_path):
    (config := tmp_path / "c.toml").write_text("[[models]]\nname = 'a'\ndrafter = 'b'")
    with pytest.raises(Exception, match=r"Unknown key 'drafter'.*'draft"):
        load_settings(str(config))
