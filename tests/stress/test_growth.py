"""Ten times the input costs the gateway no more than ten times the work and memory.

Work is counted in Python's calls, since a test may not depend on a clock.
"""

import sys
import tracemalloc

import msgspec
import pytest
import torch

from adapters.checkpoint.config import Checkpoint
from adapters.runner import Sampling, Traits
from adapters.sampling.sampler import sample
from adapters.text.tokenizers import Tokenizer
from gateway.api.http.decoding import decode
from gateway.api.openai.chat import ChatBody, to_request
from gateway.api.openai.chat_reply import ChatWriter
from gateway.contract.events import Accepted
from gateway.engine.engine import Engine
from gateway.engine.sequence import Sequence
from gateway.generation.choice import Choice
from gateway.generation.prompt.prompter import Prompter
from gateway.settings import ModelSettings
from tests.support.server import GRANITE, folder_of, user


class Idle:
    """A runner that computes nothing, so that all that is measured is the gateway's own."""

    traits = Traits()

    def run(self, step):
        return torch.zeros(sum(span.num_logits for span in step), 6000)

    def release(self, sequence_id):
        pass


@pytest.fixture(scope="module")
def serve():
    folder = folder_of(GRANITE)
    tokenizer, model = Tokenizer(folder), ModelSettings(name="m", path="m")
    prompter = Prompter(model, tokenizer, Checkpoint.read(folder), 10**6)
    sampling = Sampling(top_p=0.9, logit_bias={1000: 1.0}, top_logprobs=2)

    def serve(words=100, messages=3, max_tokens=30):
        sent = {
            "messages": [user("word " * words)] * messages,
            "max_tokens": max_tokens,
            "stop": "the end",
        }
        body = decode(bytearray(msgspec.json.encode(sent)), ChatBody)
        request = to_request(body, hosted=None)
        [prompt] = prompter.prepare(request)
        choice, writer = (
            Choice(0, request, prompt, tokenizer),
            ChatWriter(
                body, Accepted("m", "", 0), logprobs=False, older_calls=False, custom_names=()
            ),
        )
        engine = Engine(Idle(), sample, 1 + (len(prompt.ids) + max_tokens) // 16, 1, drafts=True)
        engine.add([Sequence(prompt.ids, max_tokens, sampling, choice.read)])
        while not engine.is_idle:
            for read, progress in engine.step():
                assert all(list(writer.frames(event)) for event in read(progress))

    serve(max_tokens=5000)  # fills the caches
    return serve


def cost(work):
    calls = 0

    def count(*_):
        nonlocal calls
        calls += 1

    tracemalloc.start()
    sys.setprofile(count)
    try:
        work()
        return calls, tracemalloc.get_traced_memory()[1]
    finally:
        sys.setprofile(None)
        tracemalloc.stop()


@pytest.mark.parametrize(("size", "usual"), [("words", 300), ("messages", 10), ("max_tokens", 200)])
def test_ten_times_the_size(serve, size, usual):
    small, large = (cost(lambda n=n: serve(**{size: n})) for n in (usual, 10 * usual))
    assert large[0] <= 10 * small[0]
    assert large[1] <= 10.5 * small[1]  # a list grows in steps
