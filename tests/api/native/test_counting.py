import os

import pytest

from tests.support.server import CHAT, GPT2, SMOL, T5, Server, user

HELLO = "Hello, how are you?"
HELLO_CL100K = [9906, 11, 1268, 527, 499, 30]


def test_a_chat_is_counted_even_when_it_is_too_long(server):
    reply = server.post(f"{CHAT}/input_tokens", model="strict", messages=[user("x" * 500)])
    assert (reply["input_tokens"], reply["max_model_len"]) == (507, 128)


def test_tokens_are_text(server):
    assert server.post("/tokenize", model=GPT2, text=HELLO) == {
        "tokens": ["Hello", ",", " how", " are", " you", "?"],
        "token_ids": [15496, 11, 703, 389, 345, 30],
        "attention_mask": [1] * 6,
        "count": 6,
        "tokenizer": GPT2,
    }
    assert server.post("/tokenize", model=T5, text="how are")["tokens"] == [" how", " are", "</s>"]


def test_a_list_is_not_padded(server):
    reply = server.post("/tokenize", model="tiny", text=["ab", "c", ""], add_special_tokens=False)
    assert reply["token_ids"] == [[97, 98], [99], []]
    assert (reply["attention_mask"], reply["count"]) == ([[1, 1], [1], []], 3)


@pytest.mark.parametrize("choice", [{}, {"model": GPT2}, {"encoding": "cl100k_base"}])
def test_the_round_trip(server, choice):
    text = "  Zoë's 😀 , 東京\r\n<|endoftext|>"
    ids = server.post("/tokenize", text=text, **choice)["token_ids"]
    assert server.post("/detokenize", token_ids=ids, **choice)["text"] == text
    for bad in (-1, 10**7, 2**70):
        assert server.refusal("/detokenize", token_ids=[bad], **choice)["param"] == "token_ids"


def test_an_openai_name_means_its_encoding_unless_it_is_served(server):
    reply = server.post("/tokenize", model="gpt-4", text=[HELLO, "<|endoftext|>"])
    assert (reply["token_ids"][0], reply["tokenizer"]) == (HELLO_CL100K, "cl100k_base")
    assert len(reply["token_ids"][1]) > 1
    assert server.post("/tokenize", model="gpt-3.5-turbo", text=HELLO)["tokenizer"] == SMOL
    assert server.refusal("/tokenize", encoding="cl100k", text="x")["param"] == "encoding"
    assert server.refusal("/tokenize", 404, model="nothing", text="x")["code"] == "model_not_found"


def test_an_unmodified_tiktoken_loads_the_served_file(server, tmp_path, monkeypatch):
    import tiktoken.load
    from tiktoken_ext.openai_public import cl100k_base

    reply = server.http.get("/tiktoken/cl100k_base")
    (tmp_path / reply.headers["content-disposition"].split('"')[1]).write_bytes(reply.content)
    monkeypatch.setenv("TIKTOKEN_CACHE_DIR", str(tmp_path))
    monkeypatch.delattr(tiktoken.load, "read_file")  # its way to the network
    assert tiktoken.Encoding(**cl100k_base()).encode(HELLO) == HELLO_CL100K
    assert server.http.get("/tiktoken/..%2Fsecret").status_code == 404


def has_loaded(server, library):
    import psutil

    return any(library in each.path for each in psutil.Process(server.process.pid).memory_maps())


@pytest.mark.skipif(not os.path.exists("/proc"), reason="reads a process's memory maps")  # noqa: PTH110
def test_count_only_with_encodings_alone_is_small():
    import psutil

    with Server("--count-only", "cl100k_base") as counter:
        assert counter.post("/tokenize", text=HELLO)["token_ids"] == HELLO_CL100K
        assert has_loaded(counter, "tiktoken")
        assert not has_loaded(counter, "libtorch")
        assert psutil.Process(counter.process.pid).memory_info().rss < 250e6


def test_count_only_counts_as_the_full_server_does(server):
    body = {"model": SMOL, "messages": [user(HELLO)]}
    with Server("--count-only", SMOL) as counter:
        assert counter.post(f"{CHAT}/input_tokens", **body) == server.post(
            f"{CHAT}/input_tokens", **body
        )
        assert "--count-only" in counter.refusal(CHAT, **body)["message"]


@pytest.mark.parametrize("choice", [{"model": SMOL}, {"encoding": "cl100k_base"}])
def test_a_long_text_makes_the_round_trip_in_pieces(server, choice):
    texts = ["", 'Zoë "sagt": 今天天气很好 😀 1234567\\\n' * 9000, "x"]
    reply = server.post("/tokenize", text=texts, **choice)
    lengths = list(map(len, reply["token_ids"]))
    assert (lengths[1] > 100_000, sum(lengths)) == (True, reply["count"])
    assert list(map(len, reply["tokens"])) == list(map(sum, reply["attention_mask"])) == lengths
    assert server.post("/detokenize", token_ids=reply["token_ids"][1], **choice)["text"] == texts[1]
