import base64
import http.client
import json
import select
import time
from contextlib import closing

import numpy as np
import pytest
import torch
import transformers
from safetensors.torch import save_file
from torch import nn

from adapters.checkpoint.config import Checkpoint
from adapters.checkpoint.recipe import Recipe, is_embedder
from adapters.errors import LoadError
from adapters.options import LoadOptions
from adapters.runners.stages import Stages
from tests.support.marks import needs_core
from tests.support.server import CHAT, GPT2, T5, Server, folder_of, user, wait_for
from tests.support.tiny import BOS, SIZES, save_model, save_tokenizer

EMBEDDINGS = "/v1/embeddings"
MINILM = "sentence-transformers/all-MiniLM-L6-v2"
E5 = "intfloat/e5-small-v2"
TEXTS = [
    "The quick brown fox jumps over the lazy dog.",
    "",
    "Short",
    "Shorter one",
    "  Crème brûlée, 東京 and 🙂\n",
    "A passage about rivers, which goes on for a while. " * 12,
]
POOLINGS = ["cls", "max", "mean", "mean_sqrt_len_tokens", "weightedmean", "lasttoken"]


def save_embedder(folder, modules, pooling, general=None, encoder=None):
    """A tiny BERT with a token a byte, in sentence-transformers' layout."""
    torch.manual_seed(0)
    transformers.BertModel(transformers.BertConfig(**SIZES)).save_pretrained(folder)
    save_tokenizer(folder, template=None)
    kinds = ["Transformer", "Pooling", *modules]
    listed = [
        {"path": f"{i}_{kind}" if i else "", "type": f"sentence_transformers.models.{kind}"}
        for i, kind in enumerate(kinds)
    ]
    write_json(folder / "modules.json", listed)
    write_json(folder / "1_Pooling/config.json", pooling)
    write_json(folder / "config_sentence_transformers.json", general or {})
    write_json(folder / "sentence_bert_config.json", encoder or {})
    return folder


def write_json(path, value):
    path.parent.mkdir(exist_ok=True)
    path.write_text(json.dumps(value))


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    return tmp_path_factory.mktemp("embedders")


@pytest.fixture(scope="module")
def dense_weights():
    generator = torch.Generator().manual_seed(1)
    return {
        "linear.weight": torch.randn(24, 64, generator=generator) / 8,
        "linear.bias": torch.randn(24, generator=generator),
    }


@pytest.fixture(scope="module")
def served(root, dense_weights):
    save_model(root / "chat")
    prompts = {"prompts": {"query": "Q: ", "document": "Doc: "}, "default_prompt_name": "document"}
    save_embedder(root / "pooled", [], {"pooling_mode": POOLINGS, "include_prompt": False}, prompts)
    save_embedder(
        root / "dense",
        ["Dense", "Normalize"],
        {"pooling_mode_cls_token": True},
        prompts,
        {"max_seq_length": 32, "do_lower_case": True},
    )
    activation = {"activation_function": "torch.nn.modules.activation.Tanh"}
    write_json(root / "dense/2_Dense/config.json", activation)
    save_file(dense_weights, root / "dense/2_Dense/model.safetensors")
    config = f"""
        limits = {{ max_queue = 100 }}
        [[models]]
        path = '{root / "chat"}'
        [[models]]
        name = "{MINILM}"
        aliases = ["text-embedding-*"]
        long_inputs = "average"
        [[models]]
        name = "{E5}"
        token_inputs = "model"
        dtype = "float32"
        [[models]]
        path = '{root / "pooled"}'
        [[models]]
        name = "pooled in torch"
        path = '{root / "pooled"}'
        dtype = "float32"
        [[models]]
        path = '{root / "dense"}'
        long_inputs = "average"
    """
    with Server(config=config) as running:
        yield running


def embed(server, inputs, model=MINILM, **body):
    data = server.post(EMBEDDINGS, model=model, input=inputs, **body)["data"]
    assert [each["index"] for each in data] == list(range(len(data)))
    return np.array([each["embedding"] for each in data])


@torch.inference_mode()
def token_states(folder, rows):
    """transformers' own hidden states, a row at a time and so with no padding."""
    model = transformers.AutoModel.from_pretrained(folder, dtype=torch.float32)
    return [model(torch.tensor([row])).last_hidden_state[0].numpy() for row in rows]


def unit(vectors):
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)


@pytest.mark.parametrize(("model", "atol"), [(MINILM, 5e-4), (E5, 1e-5)])
def test_vectors_equal_a_plain_computation(served, model, atol):
    rows = transformers.AutoTokenizer.from_pretrained(folder_of(model))(TEXTS).input_ids
    expected = unit(np.array([each.mean(0) for each in token_states(folder_of(model), rows)]))
    reply = served.post(EMBEDDINGS, model=model, input=TEXTS)
    np.testing.assert_allclose([each["embedding"] for each in reply["data"]], expected, atol=atol)
    count = sum(map(len, rows))
    assert reply["usage"] == {"prompt_tokens": count, "total_tokens": count}
    assert [reply["object"], reply["data"][0]["object"]] == ["list", "embedding"]


@needs_core
def test_a_vector_has_the_same_bits_alone_and_in_a_batch(served):
    for model in (MINILM, "pooled", "dense"):
        alone = [embed(served, text, model)[0] for text in TEXTS[:5]]
        assert np.array_equal(embed(served, TEXTS[:5], model), alone)


@needs_core
def test_only_its_own_entry_quantises_an_embedder(served, tmp_path):
    config = f"""
        quantize = "int8"
        [[models]]
        name = "{MINILM}"
        [[models]]
        name = "quantised"
        path = "{MINILM}"
        quantize = "int8"
    """
    expected, results = embed(served, TEXTS), []
    (site := tmp_path / "site.txt").write_text("Befund: unauffällig. " * 500)
    for_all = {"QUANTIZE": "int4", "RUNNER": "packed", "CALIBRATION_TEXT": str(site)}
    for env in ({}, {f"INHOUSE_{name}": value for name, value in for_all.items()}):
        with Server(config=config, env=env) as server:
            assert (embed(server, TEXTS) * expected).sum(1).min() > 0.99999
            assert "only in its own [[models]] entry" in server.log
            results.append(embed(server, TEXTS, "quantised"))
    assert np.array_equal(*results)
    assert 0.998 < (results[0] * expected).sum(1).min() < 0.99999


@pytest.mark.parametrize(("model", "atol"), [("pooled", 5e-3), ("pooled in torch", 1e-4)])
def test_every_pooling_leaves_out_the_prompt_when_told(served, root, model, atol):
    texts = ["one text", "another", "a longer one than those"]
    expected = []
    for states in token_states(root / "pooled", [[BOS, *f"Q: {t}".encode()] for t in texts]):
        kept, weights = states[4:], np.arange(5, len(states) + 1)
        means = kept.mean(0), kept.sum(0) / len(kept) ** 0.5, np.average(kept, 0, weights)
        expected.append(np.concatenate([kept[0], kept.max(0), *means, kept[-1]]))
    actual = embed(served, texts, model, prompt_name="query")
    np.testing.assert_allclose(actual, expected, atol=atol)


def test_long_inputs_average_their_windows_after_the_dense_layer(served, root, dense_weights):
    text = "Thirty-Six Bytes Make Two Windows..."
    parts = [text[:26].lower(), text[26:].lower()]  # beside BOS and the default prompt
    states = token_states(root / "dense", [[BOS, *f"doc: {part}".encode()] for part in parts])
    weight, bias = (each.numpy() for each in dense_weights.values())
    windows = unit(np.tanh(np.array([each[0] for each in states]) @ weight.T + bias))
    expected = [unit(np.average(windows, 0, [26, 10])), windows[0]]
    np.testing.assert_allclose(embed(served, [text, text[:26]], "dense"), expected, atol=5e-4)


def test_the_layers_after_the_pooling_are_torchs(tmp_path):
    folder = save_embedder(tmp_path, ["Dense", "LayerNorm"], {"pooling_mode": "mean"})
    linear, residual, norm = nn.Linear(64, 9), nn.Linear(64, 9, bias=False), nn.LayerNorm(9)
    nn.init.normal_(norm.weight), nn.init.normal_(norm.bias)
    config = {"activation_function": "torch.nn.modules.activation.GELU", "use_residual": True}
    write_json(folder / "2_Dense/config.json", config)
    write_json(folder / "3_LayerNorm/config.json", {})
    dense = nn.ModuleDict({"linear": linear, "residual": residual})
    save_file(dense.state_dict(), folder / "2_Dense/model.safetensors")
    torch.save(norm.state_dict(prefix="norm."), folder / "3_LayerNorm/pytorch_model.bin")

    stages = Stages(Recipe.read(Checkpoint.read(folder)), LoadOptions(1, allow_pickle=True))
    x = torch.randn(3, 64)
    expected = norm(nn.GELU()(linear(x)) + residual(x)).detach()
    actual = [np.frombuffer(each, "<f4") for each in stages.finish(x.numpy())]
    np.testing.assert_allclose(actual, expected, atol=1e-5)


def test_the_window_may_be_filled_and_not_passed(served):
    assert served.post(EMBEDDINGS, model=E5, input="a " * 510)["usage"]["prompt_tokens"] == 512
    error = served.refusal(EMBEDDINGS, model=E5, input=["fits", "a " * 511])
    assert error["code"] == "context_length_exceeded"
    assert error["message"].startswith("This model's maximum context length is 512 tokens")
    assert "input 1 has 513 tokens" in error["message"]


def test_the_sdk_gets_little_endian_base64(served):
    floats = embed(served, "Hello")[0].tolist()
    reply = served.client.embeddings.create(model="text-embedding-3-small", input="Hello")
    assert (reply.data[0].embedding, reply.model) == (floats, MINILM)
    [packed] = embed(served, "Hello", encoding_format="base64")
    assert np.frombuffer(base64.b64decode(packed), "<f4").tolist() == floats


def test_dimensions_cut_and_normalise_again(served):
    expected = unit(embed(served, TEXTS)[:, :50])
    np.testing.assert_allclose(embed(served, TEXTS, dimensions=50), expected, atol=1e-5)


def test_token_ids_are_cl100k_base_as_langchain_sends_them(served):
    ids, expected = [9906, 11, 1268, 527, 499, 30], embed(served, ["Hello, how are you?", ""])
    np.testing.assert_allclose(embed(served, ids), expected[:1], atol=1e-5)
    np.testing.assert_allclose(embed(served, [ids, []]), expected, atol=1e-5)
    assert np.linalg.norm(embed(served, [ids * 200])) == pytest.approx(1)


def test_token_ids_can_be_the_models_own(served):
    ids = served.post("/tokenize", model=E5, text="Hello there")["token_ids"]
    expected = embed(served, ["Hello there"] * 2, E5)
    np.testing.assert_allclose(embed(served, [ids, ids[1:-1]], E5), expected, atol=1e-5)


@pytest.mark.parametrize(
    ("body", "param", "words"),
    [
        ({"input": []}, "input", "empty"),
        ({"input": None}, "input", "null"),
        ({"input": ["a", 1]}, "input[1]", "Expected"),
        ({"input": ["a"] * 2049}, "input", "max_embedding_inputs"),
        ({"input": [-1]}, "input", "cl100k_base"),
        ({"input": [2**70]}, "input", "cl100k_base"),
        ({"input": [40_000], "model": E5}, "input", "token_inputs"),
        ({"dimensions": 0}, "dimensions", ">= 1"),
        ({"dimensions": 385}, "dimensions", "384"),
        ({"encoding_format": "hex"}, "encoding_format", "hex"),
        ({"prompt_name": "title", "model": "dense"}, "prompt_name", "query, document"),
        ({"model": "chat"}, "model", MINILM),
    ],
)
def test_bad_requests_name_the_field(served, body, param, words):
    error = served.refusal(EMBEDDINGS, **{"input": "Hello"} | body)
    assert error["param"] == param
    assert words in error["message"]


def test_an_embedder_does_not_chat(served):
    assert "Use chat" in served.refusal(CHAT, model=MINILM, messages=[user("Hi")])["message"]


def test_a_bulk_request_stalls_no_one_bounds_the_queue_and_ends_when_dropped(served):
    def status():
        return served.http.post(EMBEDDINGS, json={"input": "a"}).status_code

    def start_bulk():
        link = http.client.HTTPConnection(served.url.removeprefix("http://"))
        link.request("POST", EMBEDDINGS, json.dumps({"input": ["word " * 250] * 2000}))
        time.sleep(2)
        return closing(link)

    with start_bulk() as bulk:  # half a million tokens
        assert status() == 200
        assert served.chat(max_tokens=2, ignore_eos=True)["usage"]["completion_tokens"] == 2
        with start_bulk():
            wait_for(lambda: time.sleep(1) or status() == 503)
        assert not select.select([bulk.sock], [], [], 0)[0]
    wait_for(lambda: status() == 200, timeout_s=5)


def test_the_kind_is_detected(tmp_path):
    def detect(**config):
        return is_embedder(Checkpoint(tmp_path, config, {}))

    assert is_embedder(Checkpoint.read(folder_of(MINILM)))
    assert not any(is_embedder(Checkpoint.read(folder_of(model))) for model in (GPT2, T5))
    assert detect(model_type="bert", architectures=["BertForMaskedLM"])
    assert not detect(model_type="bert", architectures=["BertForSequenceClassification"])
    assert not detect(model_type="bert", architectures=["BertLMHeadModel"], is_decoder=True)


@pytest.mark.parametrize(
    ("modules", "pooling", "general", "words"),
    [
        (["LSTM"], {"pooling_mode": "mean"}, {}, "Transformer, Pooling, LSTM"),
        ([], {"pooling_mode": "median"}, {}, "pools by 'median'"),
        ([], {}, {}, "has no config.json"),
        ([], {"pooling_mode": "mean"}, {"model_type": "SparseEncoder"}, "is a SparseEncoder"),
    ],
)
def test_files_that_cannot_be_followed_are_refused(tmp_path, modules, pooling, general, words):
    with pytest.raises(LoadError, match=words):
        Recipe.read(Checkpoint.read(save_embedder(tmp_path, modules, pooling, general)))


def test_a_model_that_embeds_through_its_chat_template_is_refused(tmp_path):
    write_json(tmp_path / "sentence_bert_config.json", {"modality_config": {"message": {}}})
    with pytest.raises(LoadError, match="a chat template"):
        Recipe.read(Checkpoint.read(tmp_path))
