"""Each kind of layer through a real server: the same bytes, whatever else goes on."""

import random
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import pytest
import torch

from tests.support.marks import needs_core
from tests.support.server import EAGER, Server
from tests.support.shapes import EACH_KIND, reference, save_shapes

pytestmark = needs_core

FAMILIES = (*EACH_KIND[1:], "phi4_mini")
PROMPTS = [random.Random(n).choices(range(256), k=n) for n in (90, 1, 17, 120, 200, 33, 64, 150)]
PROMPTS += [[*PROMPTS[4][:130], 7], [5, 6, 7] * 30]


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    return save_shapes(tmp_path_factory.mktemp("kinds"), FAMILIES)


def config_for(folders, **settings):
    lines = "".join(f"{key} = {value}\n" for key, value in settings.items())
    return "version = 1\n" + "".join(
        f'[[models]]\nname = "{name}"\npath = "{folder}"\n' + lines.replace("ITSELF", f'"{folder}"')
        for name, folder in folders.items()
    )


@pytest.fixture(scope="module")
def plain(folders):
    with Server(config=config_for(folders, drafts="false")) as server:
        yield server


@pytest.fixture(scope="module")
def busy(folders):
    """Each model drafts for itself in 8 bits, in a pool so small that sequences are preempted."""
    config = config_for(folders, draft="ITSELF", max_context=256)
    small_pools = (
        "from gateway.models import needs; needs.POOL_TOKENS, needs.POOL_WINDOWS = 512, 2; "
    )
    with Server(config=config, command=[*EAGER[:2], small_pools + EAGER[2]]) as server:
        yield server


def ask(server, name, prompt, **options):
    options = {
        "max_tokens": 50,
        "logprobs": 1,
        "ignore_eos": True,
        "seed": 1,
        "temperature": 0.2,
    } | options
    return server.complete(prompt, model=name, **options)


@pytest.mark.parametrize("name", FAMILIES)
def test_the_same_bytes_alone_and_in_a_crowd_with_drafts_and_preemption(plain, busy, name):
    assert plain.client.models.retrieve(name).runner == "fused"
    expected = [ask(plain, name, p, cache_salt=str(n))["choices"] for n, p in enumerate(PROMPTS)]
    assert [ask(busy, name, prompt)["choices"] for prompt in PROMPTS[:5]] == expected[:5]
    with ThreadPoolExecutor(20) as crowd:
        assert list(crowd.map(lambda p: ask(busy, name, p)["choices"], 2 * PROMPTS)) == 2 * expected
    # These start together, and are sure to outgrow the pool.
    short = [[token] for token in range(10)]
    roomy, crowded = (ask(each, name, short, max_tokens=200)["choices"] for each in (plain, busy))
    assert crowded == roomy
    seen = partial(busy.metric, model=name)
    assert 0 < seen("accepted_drafts_total") < seen("drafted_tokens_total")
    assert seen("drafter_tokens_total") and seen("preemptions_total")


@pytest.mark.parametrize("name", FAMILIES)
def test_echo_gives_transformers_logprobs(plain, folders, name):
    prompt = PROMPTS[4]
    rows = reference(folders[name], tuple(prompt)).log_softmax(-1)
    expected = rows[range(len(prompt) - 1), prompt[1:]]
    scored = ask(plain, name, prompt, echo=True, max_tokens=0)["choices"][0]["logprobs"]
    assert (torch.tensor(scored["token_logprobs"][1:]) - expected).abs().median() < 0.02


def test_a_reply_that_crosses_long_ropes_boundary_is_right_on_both_sides(plain, folders):
    tokens = PROMPTS[3]
    reply = ask(plain, "phi4_mini", tokens, max_tokens=16, temperature=0)["choices"][0]["logprobs"]
    for logprob in reply["token_logprobs"]:
        best = reference(folders["phi4_mini"], tuple(tokens))[-1].log_softmax(-1).max(0)
        assert logprob == pytest.approx(best.values.item(), abs=0.02)
        tokens = [*tokens, best.indices.item()]


@pytest.mark.parametrize("name", ["qwen3_5_moe", "gemma4", "granite4_h", "lfm2"])
def test_a_chat_reads_only_what_is_new(plain, name):
    def num_read(messages):
        usage = plain.client.chat.completions.create(
            model=name, messages=messages, max_tokens=4
        ).usage
        return usage.prompt_tokens - usage.prompt_tokens_details.cached_tokens

    system = {"role": "system", "content": "Antworte kurz und höflich. 请简短地回答。" * 2}
    messages = [system, {"role": "user", "content": "Wie spät ist es in Zürich, bitte?"}]
    assert num_read(messages) > 150
    for _ in range(9):
        messages += [{"role": "assistant", "content": "Ja"}, {"role": "user", "content": "Und?"}]
        assert num_read(messages) < 14 + 11 + 11 + 16
    assert num_read([system, {"role": "user", "content": "你好"}]) < 13 + 11 + 16


def test_none_of_them_imports_torch(plain):
    for name in FAMILIES:
        ask(plain, name, PROMPTS[0])
    assert "libtorch" not in Path(f"/proc/{plain.process.pid}/maps").read_text()
