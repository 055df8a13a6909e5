from tests.support.server import GPT2, text_of


def parse_sse(text):
    """As the HTML standard says to."""
    return [
        "\n".join(line.removeprefix("data:").removeprefix(" ") for line in event.split("\n"))
        for event in text.split("\n\n")[:-1]
    ]


def test_generate_returns_fifty_new_tokens(server):
    reply = server.post("/generate", model=GPT2, prompt="Once upon a time", do_sample=False)
    expected = text_of(server.complete("Once upon a time", model=GPT2, max_tokens=50))
    assert reply == {"generated_text": expected, "generated_texts": [expected]}


def test_generate_samples_several(server):
    reply = server.post(
        "/generate", prompt="A list of words:", num_return_sequences=4, max_new_tokens=12
    )
    assert len(reply["generated_texts"]) == 4
    assert len(set(reply["generated_texts"])) > 1


def test_the_stream_keeps_spaces_and_newlines(server):
    body = {"prompt": "def add(a, b):\n", "do_sample": False, "max_new_tokens": 20}
    whole = server.post("/generate", **body)["generated_text"]
    *pieces, done = parse_sse(server.http.post("/generate_stream", json=body).text)
    assert ("".join(pieces), done) == (whole, "[DONE]")
    assert "\n" in whole
    assert any(piece.startswith(" ") for piece in pieces)


def test_the_stream_carries_one_text(server):
    error = server.refusal("/generate_stream", prompt="x", num_return_sequences=2)
    assert error["param"] == "num_return_sequences"
