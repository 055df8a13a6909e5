"""However a text is split into tokens and steps, the same text comes out."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from adapters.runner import Token
from adapters.text.tokenizers import Tokenizer
from gateway.contract.events import Finished, Text
from gateway.contract.requests import Prompts, Request
from gateway.engine.sequence import Progress
from gateway.generation.choice import Choice
from gateway.generation.prompt.prompter import Prompt
from tests.support.server import GPT2, SMOL, T5, folder_of


class Pieces:
    """A tokenizer whose tokens are whatever pieces it is given."""

    special_ids = frozenset()

    def __init__(self, pieces):
        self.token_bytes = self.first_token_bytes = pieces.__getitem__


def read(tokenizer, ids, stop=(), per_step=1):
    request = Request(model=None, input=Prompts(prompts=[""]), stop=stop, top_logprobs=0)
    choice, events = Choice(0, request, Prompt([0], "", len(ids), starts_text=True), tokenizer), []
    for start in range(0, len(ids), per_step):
        tokens = [Token(token_id, -1.0) for token_id in ids[start : start + per_step]]
        finish = "length" if start + per_step >= len(ids) else None
        events += choice.read(Progress(None, tokens=tokens, finish=finish))
    *texts, last = events
    assert isinstance(last, Finished)
    assert all(isinstance(each, Text) for each in texts)
    return "".join(each.text for each in texts), last.reason, [p for t in texts for p in t.logprobs]


ALPHABET = "ab é😀\n"


@settings(max_examples=1000)
@given(
    text=st.text(ALPHABET, min_size=1, max_size=30),
    cuts=st.sets(st.integers(1, 60)),
    stops=st.lists(st.text(ALPHABET, min_size=1, max_size=4), max_size=6),
    per_step=st.integers(1, 4),
)
def test_any_split_gives_the_whole_and_no_stop_leaks(text, cuts, stops, per_step):
    data = text.encode()
    edges = [0, *sorted(cut for cut in cuts if cut < len(data)), len(data)]
    pieces = [data[start:end] for start, end in zip(edges, edges[1:], strict=False)]  # noqa: RUF007

    expected = text, "length"
    for end in range(len(text), 0, -1):
        if lengths := [len(stop) for stop in stops if text[:end].endswith(stop)]:
            expected = text[: end - max(lengths)], "stop"

    output, reason, logprobs = read(Pieces(pieces), range(len(pieces)), stops, per_step)
    assert (output, reason) == expected
    assert b"".join(each.piece for each in logprobs).startswith(output.encode())
    assert all(each.offset < len(output) for each in logprobs)


@pytest.mark.parametrize("model", [SMOL, GPT2, T5])
def test_any_tokens_read_as_their_tokenizer_decodes_them(model):
    tokenizer = Tokenizer(folder_of(model))
    ordinary = st.integers(0, tokenizer.vocab_size - 1) | st.integers(0, 400)

    @settings(max_examples=300)
    @given(
        st.lists(ordinary.filter(lambda i: i not in tokenizer.special_ids), min_size=1, max_size=12)
    )
    def check(ids):
        assert read(tokenizer, ids)[0] == tokenizer.decode(ids)

    check()


def test_sentencepiece_with_byte_fallback(tmp_path):
    import tokenizers
    from tokenizers import decoders, models, pre_tokenizers

    vocab = [f"<0x{byte:02X}>" for byte in range(256)] + ["▁", *"abcdefghijklmnopqrstuvwxyz", "▁a"]
    backend = tokenizers.Tokenizer(
        models.BPE({token: i for i, token in enumerate(vocab)}, [("▁", "a")], byte_fallback=True)
    )
    backend.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first")
    backend.decoder = decoders.Sequence(
        [
            decoders.Replace("▁", " "),
            decoders.ByteFallback(),
            decoders.Fuse(),
            decoders.Strip(" ", 1),
        ]
    )
    backend.save(str(tmp_path / "tokenizer.json"))
    tokenizer, text = Tokenizer(tmp_path), "a 東京  an 😀 , ok"
    assert read(tokenizer, tokenizer.encode(text, add_special_tokens=False))[0] == text
