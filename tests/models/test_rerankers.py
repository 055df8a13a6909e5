"""Which checkpoints are taken for rerankers, and what the commands make of them."""

import json
import sys
from pathlib import Path

import pytest
import torch
import yaml

from adapters.checkpoint.config import Checkpoint
from adapters.checkpoint.purpose import purpose_of
from adapters.checkpoint.reranker import Scoring, is_reranker
from adapters.errors import LoadError
from gateway.commands.doctor import check_models
from gateway.commands.prepare import prepare_all
from gateway.settings import load_settings
from tests.support.marks import needs_core
from tests.support.rerankers import add_modules, save_qwen
from tests.support.server import MARCO, Server, run

ONE_LABEL = {"id2label": {"0": "relevant"}}
BERT = {"model_type": "bert", "architectures": ["BertForSequenceClassification"]}
QWEN = {"model_type": "qwen3", "architectures": ["Qwen3ForCausalLM"]}
LLAMA = {"model_type": "llama", "architectures": ["LlamaForCausalLM"]}
REWARD = QWEN | ONE_LABEL | {"architectures": ["Qwen3ForSequenceClassification"]}


@pytest.mark.parametrize(
    ("config", "name", "task", "purpose"),
    [
        (BERT | ONE_LABEL, "any", "auto", "rerank"),
        (QWEN, "Qwen/Qwen3-Reranker-4B@main", "auto", "generate and rerank"),
        (QWEN, "Qwen/Qwen3-Reranker-4B", "generate", "generate"),
        (QWEN, "Qwen/Qwen3-4B", "auto", "generate"),
        (QWEN, "runs/chat-about-rerankers", "auto", "generate"),
        (QWEN, "qwen3-reranker/baseline", "auto", "generate"),
        (LLAMA, "taught-by-qwen3-reranker", "auto", "generate"),
    ],
)
def test_what_a_checkpoint_is_taken_for(tmp_path, config, name, task, purpose):
    checkpoint = Checkpoint(tmp_path, config, {}, name=name, task=task)
    assert purpose_of(checkpoint) == purpose.split()[0]
    assert is_reranker(checkpoint) == ("rerank" in purpose)


def test_an_embedding_model_with_a_classifiers_config_still_embeds(tmp_path):
    add_modules(tmp_path, "Transformer", "Pooling", model_type="SentenceTransformer")
    assert purpose_of(Checkpoint(tmp_path, BERT | ONE_LABEL, {})) == "embed"


@pytest.mark.parametrize(
    ("config", "modules", "words"),
    [
        (BERT, ["Transformer"], "with 2 labels, and a reranker has one"),
        (REWARD, ["Transformer"], 'set task = "rerank"'),
        (LLAMA, ["Transformer", "LogitScore"], "neither a classifier"),
        (BERT | ONE_LABEL, ["Transformer", "Dense"], "is made of Transformer, Dense"),
    ],
)
def test_a_model_whose_scores_would_mean_nothing_is_refused(tmp_path, config, modules, words):
    checkpoint = Checkpoint(add_modules(tmp_path, *modules), config, {})
    assert purpose_of(checkpoint) == "rerank"
    with pytest.raises(LoadError, match=words):
        Scoring.read(checkpoint)


@needs_core
def test_doctor_and_prepare(tmp_path):
    folder = save_qwen(tmp_path / "Qwen3-Reranker", dtype=torch.bfloat16)
    entries = (f"[[models]]\npath = '{path}'\nquantize = 'int8'\n" for path in (MARCO, folder))
    (config := tmp_path / "inhouse.toml").write_text("".join(entries))
    settings = load_settings(config=str(config))
    assert [finding.status for finding in check_models(settings)] == ["ok"] * 3
    [line] = prepare_all(settings)
    assert "Qwen3-Reranker: int8 is ready" in line

    own = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(own | BERT | {"id2label": {0: "a", 1: "b"}}))
    assert "with 2 labels" in list(check_models(settings))[1].message


@needs_core
@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_a_cross_encoder_needs_no_torch_and_serves_beside_a_chat_model(quick_model):
    with Server(MARCO, quick_model, "--device", "cpu") as server:
        reply = server.post("/v1/rerank", query="Which is a fruit?", documents=["Oak", "Apple"])
        assert reply["results"][0]["index"] == 1
        assert "libtorch" not in Path(f"/proc/{server.process.pid}/maps").read_text()
        error = server.refusal("/v1/rerank", model="quick", query="a", documents=["b"])
        assert error["message"] == f"quick is not a model for reranking. Use {MARCO}."
        printed = yaml.safe_load(run("env", "--for", "continue", "--url", server.url).stdout)
        roles = {each["model"]: each["roles"][0] for each in printed["models"]}
        assert roles == {"quick": "chat", MARCO: "rerank"}
