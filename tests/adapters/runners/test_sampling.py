"""Both samplers, each by itself and against the other."""

import math
import random
from collections import Counter

import pytest
import torch
from transformers import MinPLogitsWarper, TopKLogitsWarper, TopPLogitsWarper

from adapters.runner import Draw, Sampling
from adapters.runners.fused.libraries import runnable_libraries
from adapters.runners.fused.native import Core
from adapters.runners.fused.sampler import CoreSampler
from adapters.sampling import sampler
from tests.support.cores import BUILDS, own_build
from tests.support.marks import needs_core


def in_core(library):
    core = Core(library, 3)
    return lambda logits, draws: CoreSampler(core, logits.shape[1])(logits.numpy(), draws)


@pytest.fixture(
    scope="module", params=["torch", *(each for each in BUILDS if runnable_libraries())]
)
def sample(request, scratch):
    if request.param == "torch":
        return sampler.sample
    return in_core(own_build(request.param, scratch))


@pytest.fixture
def pick(sample):
    return lambda logits, **draw: sample(torch.tensor([logits]), [Draw(**draw)])[0]


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"top_p": 0.3},
        {"top_p": 0.95},
        {"top_k": 5},
        {"top_k": 100, "top_p": 0.7},
        {"min_p": 0.02},
    ],
)
def test_the_distribution_is_the_one_that_transformers_defines(sample, options):
    logits = torch.randn(1, 300, generator=torch.Generator().manual_seed(1)) * 1.5
    sampling, count = Sampling(temperature=0.8, **options), 10_000
    expected = logits / 0.8
    for key, warper in (
        ("top_k", TopKLogitsWarper),
        ("top_p", TopPLogitsWarper),
        ("min_p", MinPLogitsWarper),
    ):
        expected = warper(options[key])(None, expected) if key in options else expected
    expected = expected[0].softmax(-1)

    draws = [Draw(sampling, (index + 0.5) / count) for index in range(count)]
    seen = Counter(token.id for token in sample(logits.repeat(count, 1), draws))
    assert all(expected[token] > 0 for token in seen)
    # Pearson's test, to four standard deviations. The rare tokens count as one.
    counts, means = torch.tensor([seen[token] for token in range(300)]), count * expected
    is_rare = means < 5
    pairs = [*zip(counts[~is_rare], means[~is_rare], strict=True)]
    pairs += [(counts[is_rare].sum(), means[is_rare].sum() + 1e-9)]
    distance = sum((got - mean) ** 2 / mean for got, mean in pairs)
    assert distance < len(pairs) + 4 * math.sqrt(2 * len(pairs))


def random_draw(rng, width):
    def some(count):
        return rng.choices(range(min(width, rng.choice([5, width]))), k=rng.randrange(count))

    options = {
        "temperature": rng.choice([0, 1e-4, 0.3, 0.8, 2]),
        "top_p": rng.choice([0, rng.random(), 0.95]),
        "top_k": rng.choice([-1, 1, 2, 40, width - 1, 2**40]),
        "min_p": rng.choice([0.001, 0.2, 1]),
        "presence_penalty": rng.uniform(-2, 2),
        "frequency_penalty": rng.uniform(-2, 2),
        "repetition_penalty": rng.choice([0.5, 1.3]),
        "logit_bias": {token: rng.choice([-100, 100, rng.uniform(-5, 5)]) for token in some(4)},
        "top_logprobs": rng.choice([0, 1, 20]),
    }
    sampling = Sampling(**{name: value for name, value in options.items() if rng.random() < 0.4})
    allowed = rng.choice([0, rng.getrandbits(width)]) | 1 << rng.randrange(width)
    mask = allowed.to_bytes(-(-width // 8), "little") if rng.random() < 0.3 else None
    if rng.random() < 0.1:
        return Draw(sampling, given=rng.randrange(width))
    return Draw(sampling, rng.random(), some(30), some(30), mask)


@pytest.mark.parametrize("width", [3, 37, 1001, 20_000])
@needs_core
def test_the_core_draws_what_torch_draws(library, width):
    rng = random.Random(width)
    logits = torch.randn(400, width, generator=torch.Generator().manual_seed(width)) * 3
    logits[::2] = (logits[::2] * 2).round() / 2  # many ties
    draws = [random_draw(rng, width) for _ in logits]
    tokens = in_core(library)(logits, draws)
    for row, token, expected in zip(
        logits, tokens, sampler.sample(logits.clone(), draws), strict=True
    ):
        assert (token.id, token.is_overruled) == (expected.id, expected.is_overruled)
        assert token.logprob == pytest.approx(expected.logprob, abs=1e-4)
        assert [*dict(token.top).values()] == pytest.approx(
            [*dict(expected.top).values()], abs=1e-4
        )
        ranked = row.sort(descending=True, stable=True).indices[: len(token.top)]
        assert list(dict(token.top)) == ranked.tolist()


@pytest.mark.parametrize(("options", "kept"), [({"top_k": 2}, {0, 1}), ({"top_p": 0}, {0})])
def test_of_equal_tokens_the_lower_ids_are_kept(sample, options, kept):
    draws = [Draw(Sampling(**options), index / 50) for index in range(50)]
    assert {token.id for token in sample(torch.zeros(50, 100), draws)} == kept


def test_a_row_does_not_depend_on_its_neighbours(sample):
    logits = torch.randn(40, 5000, generator=torch.Generator().manual_seed(2))
    kinds = [
        {"temperature": 0},
        {"top_p": 0.9},
        {"top_k": 7},
        {"top_logprobs": 3},
        {"top_logprobs": 9},
    ]
    draws = [Draw(Sampling(**kinds[row % 5]), row / 40) for row in range(40)]
    alone = [sample(logits[row : row + 1].clone(), [draws[row]])[0] for row in range(40)]
    assert sample(logits, draws) == alone


@pytest.mark.parametrize(("runner_up", "winner"), [(3.49, 0), (3.51, 1)])
def test_penalties_follow_openais_formula(pick, runner_up, winner):
    # 6 - 3 * 0.5 - 1 = 3.5. The prompt does not count.
    sampling = Sampling(temperature=0, frequency_penalty=0.5, presence_penalty=1)
    assert pick([6.0, runner_up], sampling=sampling, prompt=[1], output=[0, 0, 0]).id == winner


@pytest.mark.parametrize(("runner_up", "winner"), [(2.99, 0), (3.01, 1)])
def test_a_bias_and_a_penalty_add_up(pick, runner_up, winner):
    sampling = Sampling(temperature=0, presence_penalty=2, logit_bias={0: 4})
    assert pick([1.0, runner_up], sampling=sampling, output=[0]).id == winner


def test_repetition_penalty_counts_the_prompt_and_lowers_either_sign(pick):
    sampling = Sampling(temperature=0, repetition_penalty=2)
    assert pick([3.0, 2.0], sampling=sampling, prompt=[0]).id == 1
    assert pick([-2.0, -3.0], sampling=sampling, output=[0]).id == 1


@pytest.mark.parametrize("uniform", [0, 0.5, 1 - 2**-24])
def test_a_masked_token_is_never_drawn(pick, uniform):
    assert pick([9.0, 0.0, 9.0], sampling=Sampling(), uniform=uniform, mask=b"\x02").id == 1


def test_logprobs_are_finite(pick):
    token = pick([0.0, -math.inf], sampling=Sampling(top_logprobs=2), given=1)
    assert (token.logprob, token.top) == (-9999, [(0, 0), (1, -9999)])


@pytest.mark.parametrize("options", [{}, {"temperature": 0}, {"top_p": 0.5}])
def test_nan_spoils_only_its_row(sample, options):
    logits = torch.tensor([[1.0, math.nan], [0.0, 50.0]])
    spoiled, sound = sample(logits, [Draw(Sampling(**options), 0.5)] * 2)
    assert (spoiled, sound.id) == (None, 1)
