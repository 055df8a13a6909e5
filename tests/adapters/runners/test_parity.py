"""In float32, the server says what transformers says: alone and in a crowd, cached and not."""

import random
import re
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import transformers

from adapters.text.tokenizers import Tokenizer
from gateway.api.http.fields import token_text
from tests.support.server import GPT2, GRANITE, SMOL, T5, Server, folder_of, run
from tests.support.tiny import reference_greedy, reference_logprobs, save_model

SLIDING = {"sliding_window": 8, "layer_types": ["sliding_attention", "full_attention"]}
EXPERTS = {"num_experts_per_tok": 2, "moe_intermediate_size": 32}
DYNAMIC = {"rope_type": "dynamic", "factor": 2.0, "rope_theta": 10000.0}
ARCHITECTURES = {  # name: (runner, model type, config)
    "llama": ("packed", "llama", {}),
    "mistral": ("packed", "mistral", {"sliding_window": 8}),
    "qwen2": ("packed", "qwen2", {}),
    "qwen3": ("packed", "qwen3", {"head_dim": 24}),
    "phi3": ("packed", "phi3", {}),
    "gemma2": ("packed", "gemma2", SLIDING | {"head_dim": 16, "attn_logit_softcapping": 1.0}),
    "gemma3": ("packed", "gemma3_text", SLIDING | {"head_dim": 16}),
    "gpt_oss": ("packed", "gpt_oss", SLIDING | EXPERTS | {"head_dim": 16, "num_local_experts": 4}),
    "gpt2": ("packed", "gpt2", {"num_key_value_heads": None}),
    "gpt_neox": ("packed", "gpt_neox", {"num_key_value_heads": None}),
    "opt": ("packed", "opt", {"ffn_dim": 96, "word_embed_proj_dim": 64, "init_std": 0.15}),
    "deepseek_v3": (
        "packed",
        "deepseek_v3",
        {"num_key_value_heads": 4, "q_lora_rank": 16, "kv_lora_rank": 16, "v_head_dim": 8}
        | {"qk_rope_head_dim": 8, "qk_nope_head_dim": 8},
    ),
    "lfm2": ("sequential", "lfm2", {"layer_types": ["conv", "full_attention"]}),
    "mamba": ("sequential", "mamba", {"state_size": 4}),
    "bloom": ("sequential", "bloom", {}),
    "dynamic_rope": ("sequential", "llama", {"rope_parameters": DYNAMIC}),
}


@pytest.fixture(scope="module")
def zoo(tmp_path_factory):
    root = tmp_path_factory.mktemp("zoo")
    folders = [save_model(root / name, kind, **c) for name, (_, kind, c) in ARCHITECTURES.items()]
    # A pool too small for the crowd, so that sequences are preempted too.
    with Server(*folders, "--dtype", "float32", "--kv-memory", "160kB") as running:
        yield running, root


@pytest.fixture(scope="module")
def real():
    with Server(SMOL, GRANITE, GPT2, T5, "--dtype", "float32") as running:
        yield running


def check(server, name, folder, model, prompts, num_tokens):
    tokenizer = Tokenizer(folder)
    expected = [reference_greedy(model, prompt, num_tokens) for prompt in prompts]

    def ask(index):
        options = {"max_tokens": num_tokens, "logprobs": 0, "ignore_eos": True}
        reply = server.complete(prompts[index], model=name, **options)
        logprobs, (tokens, values) = reply["choices"][0]["logprobs"], expected[index]
        spelled = [token_text(tokenizer.token_bytes(token)) for token in tokens]
        assert [t.strip() for t in logprobs["tokens"]] == [t.strip() for t in spelled]
        assert logprobs["token_logprobs"] == pytest.approx(values, abs=1e-3)
        return reply["usage"]["prompt_tokens_details"]["cached_tokens"]

    assert ask(0) == 0
    cached = ask(0)
    with ThreadPoolExecutor(len(prompts)) as crowd:
        list(crowd.map(ask, range(len(prompts))))
    return cached


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_a_tiny_model_of_each_architecture(zoo, name):
    server, root = zoo
    runner = server.client.models.retrieve(name).runner
    assert runner == ARCHITECTURES[name][0], server.log
    model = transformers.AutoModelForCausalLM.from_pretrained(
        root / name, attn_implementation="eager"
    )
    rng = random.Random(name)
    prompts = [rng.choices(range(256), k=length) for length in (90, 1, 17, 48, 70, 33)]
    cached = check(server, name, root / name, model, prompts, 24)
    assert cached == (80 if runner == "packed" else 0)

    scored = server.complete(prompts[0], model=name, echo=True, logprobs=0, max_tokens=0)
    rows = reference_logprobs(model, prompts[0][:1], prompts[0][1:])
    own = [row[token].item() for row, token in zip(rows, prompts[0][1:], strict=True)]
    assert scored["choices"][0]["logprobs"]["token_logprobs"][1:] == pytest.approx(own, abs=1e-3)


@pytest.mark.parametrize("name", [SMOL, GRANITE, GPT2, T5])
def test_a_real_model(real, name):
    folder = folder_of(name)
    auto = transformers.AutoModelForSeq2SeqLM if name == T5 else transformers.AutoModelForCausalLM
    model = auto.from_pretrained(folder, dtype=torch.float32)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    texts = [
        "Summarize: " + "The ferry left at dawn, and the fog lifted over the harbour." * 6,
        "The capital of France is",
        "translate English to German: Where is the station?",
    ]
    prompts = [tokenizer.encode(text) for text in texts]
    assert real.post("/tokenize", model=name, text=texts)["token_ids"] == prompts
    assert (check(real, name, folder, model, prompts, 8) > 0) == (name != T5)


def test_pools_are_foreseen_and_hold_the_window_even_where_they_are_not(zoo):
    """OPT and BLOOM ignore the `num_key_value_heads` that their configs are given here."""
    server, _ = zoo
    assert re.findall(r"(\w+) keeps more for each token", server.log) == ["opt", "bloom"]
    for model in server.http.get("/health").json()["models"]:
        window = server.client.models.retrieve(model["name"]).max_model_len
        assert window == 16 * model["kv_blocks"] or window == 512 < 16 * model["kv_blocks"], model


def test_a_forced_runner_that_does_not_fit_says_why(zoo):
    result = run("serve", zoo[1] / "lfm2", "--runner", "packed", "--port", "0")
    assert result.returncode == 1
    assert "layers of type conv" in result.stderr


def test_a_window_that_only_the_masks_know_is_left_to_the_model(tmp_path):
    from adapters.checkpoint.config import Checkpoint
    from adapters.options import LoadOptions
    from adapters.runners.loading import load_runner

    config = SLIDING | EXPERTS | {"use_sliding_window": True, "num_experts": 4}
    folder = save_model(tmp_path, "qwen2_moe", shared_expert_intermediate_size=32, **config)
    assert load_runner("moe", Checkpoint.read(folder), LoadOptions(threads=1)).name == "sequential"
