"""tiktoken's files: pulled, rebuilt, found and loaded, with counts equal to tiktoken's own."""

import io
import json
import os
import random
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from adapters.text.encodings import FILES, encoding_name_for
from gateway.assets.find.encodings import NAMES, Encodings
from gateway.commands.count import cut_safely, decode_blocks
from gateway.contract.errors import AssetError
from gateway.settings import Settings, load_settings
from tests.assets.samples import tiny_model, write

HELLO, HELLO_IDS = "Hello, how are you?", [9906, 11, 1268, 527, 499, 30]
CACHE_NAME = "9b5ad71b2ce5302211f9c61530b329a4922fc6a4"
PARTS = [
    "a",
    "The",
    "'s",
    "'",
    " ",
    "  ",
    "\n",
    "\r\n",
    "\t",
    "12",
    "7",
    ".",
    "/",
    "_",
    "é",
    "\u0301",
]
PARTS += ["語", "。", "🙂", "\u00a0", "\x1c", "<|endoftext|>"]
TEXT = "".join(random.Random(0).choices(PARTS, k=20_000))
# tiktoken as it ships. The hook ends the process if it should try the network.
UNMODIFIED = """
import json, os, sys, tiktoken
sys.addaudithook(lambda event, _: event in ("socket.getaddrinfo", "socket.connect") and os._exit(9))
text = json.load(sys.stdin)
print(json.dumps([tiktoken.get_encoding(name).encode_ordinary(text) for name in sys.argv[1:]]))
"""


def assert_equal_to_tiktoken(inhouse, names):
    lines = inhouse("env").out.splitlines()
    variables = dict(shlex.split(line)[1].split("=", 1) for line in lines)
    assert variables["OPENAI_BASE_URL"] == "http://127.0.0.1:8000/v1"
    output = subprocess.check_output(
        [sys.executable, "-c", UNMODIFIED, *names],
        input=json.dumps(TEXT).encode(),
        env=os.environ | variables,
    )
    encodings = Encodings(load_settings())
    for name, expected in zip(names, json.loads(output), strict=True):
        encoding = encodings.get(name)
        assert encoding.encode_short([TEXT, ""], False) == [expected, []]
        assert encoding.decode(expected) == TEXT
        pieces = list(cut_safely(TEXT[start : start + 5] for start in range(0, len(TEXT), 5)))
        assert len(pieces) > 500
        assert [token for piece in pieces for token in encoding.encode(piece)] == expected


def test_five_encodings_are_rebuilt_from_the_hub(mirror, spawn, inhouse, real_files):
    # distilgpt2 has GPT-2's own tokenizer files.
    for name, donor in (
        ("openai-community/gpt2", real_files["distilgpt2"]),
        ("ibm-granite/granite-4.0-350m", real_files["granite"]),
    ):
        mirror.publish({f: (donor / f).read_bytes() for f in ("vocab.json", "merges.txt")}, name)
    names = ["cl100k_base", "gpt2", "p50k_base", "p50k_edit", "r50k_base"]
    assert "Rebuilding cl100k_base" in spawn("pull", *names).err
    assert Encodings(load_settings()).available() == names
    assert_equal_to_tiktoken(inhouse, names)


def test_o200k(inhouse):
    if not (folder := os.environ.get("TEST_TIKTOKEN_DIR")):
        pytest.skip("set TEST_TIKTOKEN_DIR to a folder with o200k_base; it cannot be rebuilt")
    inhouse("import", folder)
    assert_equal_to_tiktoken(inhouse, ["o200k_base", "o200k_harmony"])


def test_the_table_of_files_is_tiktokens():
    from tiktoken_ext import openai_public

    source = Path(openai_public.__file__).read_text()
    assert set(NAMES) == openai_public.ENCODING_CONSTRUCTORS.keys()
    assert all(f.url in source and f.sha256 in source for files in FILES.values() for f in files)


@pytest.mark.parametrize("path", ["cl100k_base.tiktoken", CACHE_NAME])
def test_a_flat_mirror_serves(mirror, spawn, cl100k, path):
    mirror.routes[f"/tiktoken/{path}"] = cl100k
    assert "Rebuilding" not in spawn("pull", "cl100k_base").err
    assert Encodings(load_settings()).file("cl100k_base") == (CACHE_NAME, cl100k)


def test_nothing_without_the_official_hash_is_kept(mirror, spawn):
    mirror.routes["/tiktoken/cl100k_base.tiktoken"] = b"<html>Sign in</html>"
    mirror.publish(tiny_model() | {"vocab.json": b'{"a": 0}'}, "ibm-granite/granite-4.0-350m")
    assert spawn("pull", "cl100k_base", status=1).err.count("official SHA-256") == 2
    assert Encodings(load_settings()).available() == []


@pytest.mark.parametrize(
    ("variable", "name"),
    [
        ("TIKTOKEN_CACHE_DIR", CACHE_NAME),
        ("DATA_GYM_CACHE_DIR", CACHE_NAME),
        ("INHOUSE_TIKTOKEN_DIR", "cl100k_base.tiktoken"),
    ],
)
def test_other_folders_serve_and_damage_is_never_deleted(monkeypatch, cl100k, variable, name):
    monkeypatch.setenv(variable, "files")
    for data, message in ((cl100k[:-9], "damaged"), (cl100k.replace(b"\n", b"\r\n"), "line ends")):
        write(Path("files"), {name: data})
        with pytest.raises(AssetError, match=f"{name}.*{message}.*inhouse pull cl100k_base"):
            Encodings(load_settings()).get("cl100k_base")
        assert Path("files", name).read_bytes() == data
    write(Path("files"), {name: cl100k})
    assert Encodings(load_settings()).get("cl100k_base").encode(HELLO) == HELLO_IDS


def test_required_encodings_fail_and_optional_ones_log(add_cl100k, caplog, home):
    with pytest.raises(AssetError, match="inhouse pull cl100k_base"):
        Encodings(load_settings()).load_configured()
    add_cl100k()
    Encodings(load_settings()).load_configured()
    assert "inhouse pull o200k_base" in caplog.text
    with pytest.raises(AssetError, match="nearest is 'o200k_base'"):
        Encodings(Settings(home=str(home), optional_encodings=["o200k"])).load_configured()


def test_an_encoding_loads_once_and_knows_its_tokens(add_cl100k, cl100k):
    add_cl100k()
    encodings = Encodings(load_settings())
    with ThreadPoolExecutor(4) as pool:
        [encoding] = set(pool.map(encodings.get, ["cl100k_base"] * 8))
    known = [i for i in (-1, 0, 100256, 100257, 100276, 100277, 2**70) if encoding.has_token(i)]
    assert (known, encoding.vocab_size) == ([0, 100257, 100276], 100277)
    assert encoding.token_bytes(1268) == b" how"
    assert encodings.file(CACHE_NAME) == (CACHE_NAME, cl100k)
    assert (encoding_name_for("gpt-4o-mini"), encoding_name_for("llama")) == ("o200k_base", None)


def test_count_is_like_wc(add_cl100k, inhouse, spawn):
    add_cl100k()
    write(Path(), {"a": HELLO.encode(), "b": b"", "image": b"\x89PNG\0", "latin": b"caf\xe9 noir"})
    result = inhouse("count", "--model", "gpt-4", "a", "image", "latin", "gone", "b", "a", status=1)
    assert result.out.split() == ["6", "a", "0", "b", "6", "a", "12", "total"]
    assert all(f"error: {name}: " in result.err for name in ("image", "latin", "gone"))
    assert spawn("count", "--encoding", "cl100k_base", input=HELLO.encode()).out == "6\n"


def test_count_of_a_long_file_equals_the_count_of_its_whole_text(add_cl100k, inhouse):
    add_cl100k()
    Path("long").write_bytes((TEXT * 15).encode("utf-16"))
    expected = len(Encodings(load_settings()).get("cl100k_base").encode(TEXT * 15))
    assert inhouse("count", "long").out.split() == [str(expected), "long"]


def test_count_with_a_models_tokenizer(inhouse, real_files):
    Path("a").write_text("Hello world")
    assert inhouse("count", "--model", real_files["distilgpt2"], "a").out.split() == ["2", "a"]


@pytest.mark.parametrize("codec", ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"])
def test_a_byte_order_mark_is_not_text(codec):
    assert "".join(decode_blocks(io.BytesIO(f"\ufeff{TEXT}".encode(codec)))) == TEXT


@pytest.mark.parametrize("codec", ["utf-16-le", "utf-16-be"])
def test_utf16_needs_no_mark(codec):
    assert "".join(decode_blocks(io.BytesIO(HELLO.encode(codec)))) == HELLO
