"""`suffix` in completions."""

import pytest
from tokenizers import Tokenizer, decoders, models, normalizers, processors

from tests.support.server import COMPLETIONS, SMOL, Server, streamed_text, text_of
from tests.support.tiny import BOS, save_model, save_tokenizer

BEFORE, AFTER = "def größer(a, b):\n    if a > b:\n        return ", "\n    return b\n"
PREFIX, SUFFIX, MIDDLE, END = range(259, 263)
FAMILIES = {
    "granite": ["<|fim_prefix|>", "<|fim_suffix|>", "<|fim_middle|>", "<|fim_pad|>"],
    "qwen": ["<|fim_prefix|>", "<|fim_suffix|>", "<|fim_middle|>", "<|endoftext|>"],
    "codegemma": ["<|fim_prefix|>", "<|fim_suffix|>", "<|fim_middle|>", "<|file_separator|>"],
    "starcoder": ["<fim_prefix>", "<fim_suffix>", "<fim_middle>", "<file_sep>"],
    "deepseek": ["<｜fim▁begin｜>", "<｜fim▁hole｜>", "<｜fim▁end｜>", "<|EOT|>"],
    "codellama": ["▁<PRE>", "▁<SUF>", "▁<MID>", "▁<EOT>"],
    "codestral": ["[PREFIX]", "[SUFFIX]", "[MIDDLE]", "[UNUSED]"],
}
GREEDY = {"temperature": 0, "logprobs": 0, "max_tokens": 1}


def save_sentencepiece(folder):
    """As Code Llama's: a space goes before a text. A byte's id is the byte, and ▁ is 263."""
    from transformers import PreTrainedTokenizerFast

    names = [f"<0x{byte:02X}>" for byte in range(256)]
    names += ["<s>", "</s>", "<unk>", *FAMILIES["codellama"], "▁"]
    backend = Tokenizer(models.BPE({n: i for i, n in enumerate(names)}, [], byte_fallback=True))
    backend.normalizer = normalizers.Sequence(
        [normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")]
    )
    backend.decoder = decoders.Sequence(
        [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()]
    )
    backend.add_special_tokens(names[256:-1])
    backend.post_processor = processors.TemplateProcessing("<s> $A", None, [("<s>", BOS)])
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=backend, bos_token="<s>", eos_token="</s>")
    tokenizer.save_pretrained(folder)


@pytest.fixture(scope="module")
def fillers(tmp_path_factory):
    import torch

    root = tmp_path_factory.mktemp("fillers")
    for name, markers in FAMILIES.items():
        save_tokenizer(save_model(root / name, dtype=torch.bfloat16), added=markers)
    save_sentencepiece(save_model(root / "spaced", dtype=torch.bfloat16))
    with Server(*sorted(root.iterdir()), "--kv-memory", "2MB") as running:
        yield running


def outcome(server, model, prompt, **body):
    """A random model's logprob tells one prompt from any other."""
    reply = server.complete(prompt, model=model, ignore_eos=True, **GREEDY | body)
    return reply["usage"]["prompt_tokens"], reply["choices"][0]["logprobs"]["token_logprobs"]


def test_the_default_model_fills_a_gap(granite):
    body = {"prompt": BEFORE, "suffix": AFTER, "max_tokens": 40, "temperature": 0}
    reply = granite.post(COMPLETIONS, **body)
    assert (text_of(reply).split()[0], reply["choices"][0]["finish_reason"]) == ("a", "stop")
    assert streamed_text(granite.chunks(COMPLETIONS, **body)) == text_of(reply)
    framed = f"<|fim_prefix|>{BEFORE}<|fim_suffix|>{AFTER}<|fim_middle|>"
    assert outcome(granite, None, BEFORE, suffix=AFTER) == outcome(granite, None, framed)


@pytest.mark.parametrize("family", FAMILIES)
def test_each_family_gets_its_frame_and_text_cannot_break_it(fillers, family):
    before, after = (
        "é = '{1}{2}</s>".format(*FAMILIES[family]),
        "{0}{3}'東".format(*FAMILIES[family]),
    )
    first, second = [PREFIX, *before.encode()], [SUFFIX, *after.encode()]
    ids = [BOS, *second, *first] if family == "codestral" else [BOS, *first, *second, MIDDLE]
    if family == "codestral":  # its fourth token is none of the family's, and no control token
        at = ids.index(ord("["), 3)
        ids[at : at + len("[UNUSED]")] = [END]
    assert outcome(fillers, family, before, suffix=after) == outcome(fillers, family, ids)


def test_sentencepiece_puts_its_space_before_the_prefix_alone(fillers):
    ids = [BOS, PREFIX, 263, *b"a(", SUFFIX, *b")", 263, *b"b", MIDDLE]
    assert outcome(fillers, "spaced", "a(", suffix=") b") == outcome(fillers, "spaced", ids)


@pytest.mark.parametrize("family", FAMILIES)
def test_the_family_s_tokens_end_the_middle(fillers, family):
    for token in (PREFIX, MIDDLE if family == "codestral" else END):
        body = {"model": family, "max_tokens": 2, "logit_bias": {str(token): 100}}
        [filled] = fillers.complete("a", suffix="b", **body)["choices"]
        assert (filled["text"], filled["finish_reason"]) == ("", "stop")
        assert fillers.complete("a", **body)["choices"][0]["finish_reason"] == "length"


def test_they_do_not_cut_a_format_short(fillers):
    body = {"model": "qwen", "suffix": "b", "logit_bias": {str(END): 100}, "max_tokens": 40}
    assert text_of(fillers.complete("a", choice=["<|endoftext|>ü"], **body)) == "<|endoftext|>ü"


def test_each_prompt_of_a_list_gets_the_suffix_whether_text_or_ids(fillers):
    prompts = ["añ", [*"añ".encode()], [BOS, *"añ".encode()], ""]
    reply = fillers.complete(prompts, model="qwen", suffix="z", n=2, **GREEDY)
    logprobs = [choice["logprobs"]["token_logprobs"] for choice in reply["choices"]]
    full, empty = (outcome(fillers, "qwen", prompt, suffix="z") for prompt in ("añ", ""))
    assert logprobs == [full[1]] * 6 + [empty[1]] * 2
    assert (full[0], empty[0], reply["usage"]["prompt_tokens"]) == (8, 5, 29)


def test_an_empty_suffix_is_none(fillers, server):
    assert outcome(fillers, "qwen", "a", suffix="", echo=True) == outcome(
        fillers, "qwen", "a", echo=True
    )
    assert outcome(server, SMOL, "a", suffix="") == outcome(server, SMOL, "a")


def test_a_model_with_no_such_tokens_says_so(fillers, server):
    error = server.refusal(COMPLETIONS, model=SMOL, prompt="a", suffix="b")
    assert (error["param"], error["code"]) == ("suffix", "unsupported_parameter")
    assert server.http.get(f"/v1/models/{SMOL}").json()["takes_suffix"] is False
    assert fillers.http.get("/v1/models/qwen").json()["takes_suffix"] is True


@pytest.mark.parametrize(
    ("change", "param", "code"),
    [
        ({"echo": True}, "echo", "unsupported_parameter"),
        ({"prompt": [97, SUFFIX]}, "prompt", None),
        ({"prompt": [97, 2**40]}, "prompt", None),
        ({"prompt": "a" * 254, "suffix": "b" * 254}, "prompt", "context_length_exceeded"),
        ({"suffix": "b" * 600}, "suffix", "context_length_exceeded"),
        ({"suffix": "b" * 9_000_000}, "suffix", "context_length_exceeded"),
    ],
)
def test_what_is_refused(fillers, change, param, code):
    body = {"model": "qwen", "prompt": "a", "suffix": "b", "max_tokens": 1} | change
    error = fillers.refusal(COMPLETIONS, **body)
    assert (error["param"], error["code"]) == (param, code)


def test_the_frame_and_the_output_may_fill_the_window(fillers):
    assert outcome(fillers, "qwen", "a" * 254, suffix="b" * 253)[0] == 511
