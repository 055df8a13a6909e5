"""Encoders in the C core, against transformers and against themselves bit for bit."""

import random

import numpy as np
import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file

from adapters.checkpoint.config import Checkpoint
from adapters.checkpoint.recipe import Recipe
from adapters.checkpoint.tensors import TensorFiles
from adapters.options import LoadOptions
from adapters.runners.fused import native
from adapters.runners.fused.encoders.encoder import Encoder
from adapters.runners.fused.encoders.families import read_blueprint
from adapters.runners.loading import load_embedder
from tests.support.cores import PASSAGES, TOKENS
from tests.support.marks import needs_core

pytestmark = needs_core

KINDS = ["bert", "roberta", "xlm-roberta", "camembert", "mpnet"]
SIZES = {  # none fills a vector
    "vocab_size": 260,
    "hidden_size": 70,
    "intermediate_size": 101,
    "num_hidden_layers": 2,
    "num_attention_heads": 5,
    "max_position_embeddings": 302,
    "initializer_range": 0.2,
}


def save_encoder(folder, kind, auto_class=transformers.AutoModel, dtype=torch.float32, **config):
    torch.manual_seed(0)
    model = auto_class.from_config(transformers.AutoConfig.for_model(kind, **SIZES | config))
    for name, weight in model.named_parameters():
        if weight.ndim == 1 or "relative" in name:
            weight.data += (0.2 if weight.ndim == 1 else 1) * torch.randn_like(weight)
    model.to(dtype).save_pretrained(folder)
    return folder


def open_encoder(folder, library, threads=2):
    checkpoint = Checkpoint.read(folder)
    tensors = TensorFiles(checkpoint.weight_files)
    return Encoder(native.Core(library, threads), read_blueprint(checkpoint.config), tensors)


@torch.inference_mode()
def error_of(encoder, folder, tokens):
    model = transformers.AutoModel.from_pretrained(folder, dtype=torch.float32)
    expected = model(torch.tensor([tokens]))[0][0].numpy()
    return np.linalg.norm(encoder.run([tokens])[0] - expected) / np.linalg.norm(expected)


@pytest.mark.parametrize("kind", KINDS)
def test_states_match_transformers(library, tmp_path, kind):
    """To the last position, and with the padding token among the others."""
    encoder = open_encoder(save_encoder(tmp_path, kind), library)
    for tokens in (TOKENS, [5, 1, 0, 7], [9]):
        assert error_of(encoder, tmp_path, tokens) < 0.001


@pytest.mark.parametrize("kind", ["bert", "roberta", "mpnet"])
def test_a_checkpoint_with_a_head_and_older_names_is_read(library, tmp_path, kind):
    save_encoder(tmp_path, kind, transformers.AutoModelForMaskedLM, torch.float16)
    tensors = load_file(file := tmp_path / "model.safetensors")
    assert error_of(newer := open_encoder(tmp_path, library), tmp_path, TOKENS[:40]) < 0.001
    renamed = {
        name.replace("Norm.weight", "Norm.gamma").replace("Norm.bias", "Norm.beta"): tensor.clone()
        for name, tensor in tensors.items()
    }
    save_file(renamed, file)
    assert np.array_equal(open_encoder(tmp_path, library).run([TOKENS]), newer.run([TOKENS]))


@pytest.mark.parametrize(
    ("precision", "tolerance"), [("int16", 0.001), ("int8", 0.06), ("int4", 0.6)]
)
def test_a_row_has_the_same_bits_alone_and_in_any_batch(library, tmp_path, precision, tolerance):
    rng, folder = random.Random(precision), save_encoder(tmp_path, "mpnet")
    alone, batched = open_encoder(folder, library, threads=1), open_encoder(folder, library, 3)
    if precision != "int16":
        alone.quantise(precision, PASSAGES)
        batched.quantise(precision, PASSAGES)
    assert tolerance / 100 < error_of(alone, folder, TOKENS[:50]) < tolerance
    for _ in range(4):
        lengths = rng.sample([1, 2, 13, 16, 33, 70, 290], rng.randint(2, 5))
        rows = [rng.choices(range(256), k=length) for length in lengths]
        for row, states in zip(rows, batched.run(rows), strict=True):
            assert np.array_equal(states, alone.run([row])[0])


def load(folder, **options):
    checkpoint = Checkpoint.read(folder)
    return load_embedder("it", checkpoint, Recipe.read(checkpoint), LoadOptions(1, **options))[0]


def test_what_the_core_lacks_goes_to_transformers_and_the_log_says_why(tmp_path, caplog):
    caplog.set_level("INFO")
    plain = save_encoder(tmp_path / "plain", "bert")
    other = save_encoder(tmp_path / "other", "bert", hidden_act="relu")
    assert load(plain).precision == "int16"
    assert load(plain, dtype="float32").precision == "float32"
    assert load(other, quantize="int8").precision == "float32"
    assert "lacks its hidden_act" in caplog.text
    assert "it is not quantised" in caplog.text


@pytest.mark.parametrize("kind", KINDS)
def test_the_window_ends_at_the_last_position(tmp_path, kind):
    folder = save_encoder(tmp_path, kind)
    window = Recipe.read(Checkpoint.read(folder)).window
    assert window == (302 if kind == "bert" else 300)
    assert len(load(folder).embed([[7] * window], [0])[0]) == 4 * 70
