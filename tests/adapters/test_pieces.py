"""A text gets the same ids in pieces as in one go, whatever the tokenizer."""

import random
import string

import pytest
import transformers
from tokenizers import Tokenizer as Backend
from tokenizers import decoders, models, normalizers, processors, trainers

from adapters.errors import AdapterError
from adapters.text import pieces, vocabulary
from adapters.text.tokenizers import Tokenizer
from gateway.assets.find.encodings import Encodings
from gateway.settings import load_settings
from tests.support.server import GPT2, GRANITE, SMOL, T5, folder_of, user

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
FRAGMENTS = [
    *(
        "The clerk's file ",
        "Zoë über Straße, ",
        "今天天气很好。",
        "สวัสดีครับ",
        "مرحبا بالعالم ",
        "Ελλάς ",
    ),
    *(
        "😀",
        "👩‍👩‍👧",
        "e\u0301",
        "7",
        "1234567",
        "٣",
        "a",
        "ab",
        "AB",
        "-",
        "=",
        " ",
        "\n",
        "\r\n",
        "\t",
    ),
    *("<|im_end|>", "<|end_of_text|>", "</s>", "<s>", "[SEP]", '{"k": [1, 2]}', "\u200b"),
]


def random_text(rng, num_fragments=60):
    repeats = (1, 1, 1, 2, 3, 7, 30, 400)
    return "".join(rng.choice(FRAGMENTS) * rng.choice(repeats) for _ in range(num_fragments))


def llama2_like(folder):
    """It merges across the whole text, and puts a space before whatever it is given."""
    backend = Backend(models.BPE(byte_fallback=True))
    backend.normalizer = normalizers.Sequence(
        [normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")]
    )
    backend.decoder = decoders.Sequence(
        [decoders.Replace("▁", " "), decoders.Fuse(), decoders.Strip(" ", 1)]
    )
    trainer = trainers.BpeTrainer(
        vocab_size=400,
        special_tokens=["<s>", "</s>"],
        max_token_length=16,
        show_progress=False,
        initial_alphabet=list(string.printable),
    )
    texts = [random_text(random.Random(seed)).replace("s>", "s >") for seed in range(20)]
    backend.train_from_iterator([*texts, "the quick brown fox"], trainer)
    backend.post_processor = processors.TemplateProcessing("<s> $A", None, [("<s>", 0)])
    transformers.PreTrainedTokenizerFast(
        tokenizer_object=backend, bos_token="<s>", eos_token="</s>"
    ).save_pretrained(folder)
    return Tokenizer(folder, "{% for m in messages %}<s>{{ m.content }}</s>{% endfor %}")


@pytest.fixture(scope="module", params=[SMOL, GRANITE, GPT2, T5, MINILM, "cl100k_base", "llama2"])
def tokenizer(request, tmp_path_factory):
    if request.param == "cl100k_base":
        return Encodings(load_settings()).get(request.param)
    if request.param == "llama2":
        return llama2_like(tmp_path_factory.mktemp("llama2"))
    return Tokenizer(folder_of(request.param))


@pytest.fixture(autouse=True)
def small_pieces(monkeypatch):
    monkeypatch.setattr(pieces, "PIECE_CHARS", 1500)
    monkeypatch.setattr(vocabulary, "DECODE_AT_ONCE", 21)


def test_pieces_give_the_ids_of_the_whole(tokenizer):
    rng, num_runs = random.Random(0), 0
    for index in range(40):
        text, add_special_tokens = random_text(rng), bool(index % 2)
        runs = list(tokenizer.encode_runs(text, add_special_tokens))
        [whole] = tokenizer.encode_short([text], add_special_tokens)
        assert list(pieces.collect(runs)) == whole
        assert "".join(tokenizer.decode_runs(whole)) == tokenizer.decode(whole)
        num_runs += len(runs)
    assert num_runs > 400


def test_a_word_longer_than_a_piece_keeps_every_character(tokenizer):
    rng = random.Random(4)
    for _ in range(30):
        word = rng.choice(["A", "0", "ab", "。", "~"]) * rng.randrange(900, 4000)
        word = rng.choice(["", "\x04" * 3]) + word  # SmolLM2 has no token for this byte
        text = f"{('The clerk filed it. ' * 80)[: rng.randrange(1500)]}\n{word}\n\n end of it." * 2
        assert tokenizer.encode(text) == tokenizer.encode_short([text], False)[0]


def encode_chat(tokenizer, messages, **options):
    marks = tokenizer.marks()
    text = tokenizer.render(marks.put(messages), **marks.put(options))
    return tokenizer.encode_rendered(text, marks)


@pytest.mark.parametrize("tokenizer", [GRANITE], indirect=True)
def test_a_control_token_in_a_schemas_key_stays_text(tokenizer):
    [token] = tokenizer.encode("<|end_of_role|>")

    def count_with(key):
        function = {"name": "f", "parameters": {"properties": {key: {}}}}
        runs = encode_chat(tokenizer, [user("Hi")], tools=[{"function": function}])
        return pieces.collect(runs).count(token)

    assert count_with("<|end_of_role|>") == count_with("plain")


def test_any_ids_decode_in_runs_as_they_do_whole(tokenizer):
    rng = random.Random(3)
    ids = [rng.randrange(rng.choice([300, tokenizer.vocab_size])) for _ in range(20_000)]
    ids = list(filter(tokenizer.has_token, ids))
    assert "".join(tokenizer.decode_runs(ids)) == tokenizer.decode(ids)


def test_a_list_keeps_its_order_and_its_rows(tokenizer):
    rng = random.Random(1)
    texts = [random_text(rng, rng.choice([0, 1, 1, 2, 30])) for _ in range(60)]
    rows = [list(pieces.collect(runs)) for runs in tokenizer.encode_each(texts, True)]
    assert rows == tokenizer.encode_short(texts, True)


@pytest.mark.parametrize("tokenizer", [SMOL, GRANITE, "llama2"], indirect=True)
def test_a_chat_gets_the_ids_that_transformers_gives_it(tokenizer):
    rng = random.Random(2)
    for _ in range(10):
        messages = [
            user(random_text(rng, 20)),
            {"role": "assistant", "content": random_text(rng, 5)},
        ]
        expected = tokenizer._hf.apply_chat_template(
            messages, return_dict=False, sanitize_control_tokens=True
        )
        assert list(pieces.collect(encode_chat(tokenizer, messages))) == expected


def test_a_run_that_cannot_be_cut_is_refused_past_its_limit():
    tokenizer = Tokenizer(folder_of(MINILM))
    assert len(tokenizer.encode("a" * 400_000)) == 1  # one unknown word
    with pytest.raises(AdapterError, match="no break"):
        tokenizer.encode("a" * 1_100_000)
