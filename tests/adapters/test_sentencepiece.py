"""A tokenizer that is published only as a SentencePiece file."""

import json
import shutil
import tomllib
from pathlib import Path

import sentencepiece

from adapters.text.tokenizers import Tokenizer
from tests.support.server import T5, folder_of

TEXTS = ["the quick brown fox", "Größe of the café: 12 😀", "jumps over the lazy dog"]


def test_an_install_brings_what_reads_it():
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    assert {"sentencepiece", "protobuf"} <= {d.partition(">")[0] for d in project["dependencies"]}


def test_a_unigram_file_gives_the_ids_of_its_tokenizer_json(tmp_path):
    for name in ("config.json", "spiece.model", "tokenizer_config.json"):
        shutil.copy(folder_of(T5) / name, tmp_path)
    converted, published = Tokenizer(tmp_path), Tokenizer(folder_of(T5))
    assert list(map(converted.encode, TEXTS)) == list(map(published.encode, TEXTS))


def test_a_bpe_file_gives_sentencepieces_own_ids(tmp_path):
    with (tmp_path / "tokenizer.model").open("wb") as file:
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter([TEXTS[0], TEXTS[2]] * 20),
            model_writer=file,
            model_type="bpe",
            vocab_size=320,
            byte_fallback=True,
            normalization_rule_name="identity",
            minloglevel=2,
        )
    (tmp_path / "config.json").write_text(json.dumps({"model_type": "llama"}))
    (tmp_path / "tokenizer_config.json").write_text('{"tokenizer_class": "LlamaTokenizer"}')
    own = sentencepiece.SentencePieceProcessor(str(tmp_path / "tokenizer.model"))
    ours = Tokenizer(tmp_path)
    assert [ours.encode(text, add_special_tokens=False) for text in TEXTS] == own.encode(TEXTS)
