import math
from collections import Counter

import pytest
import torch
from transformers import MinPLogitsWarper, TopKLogitsWarper, TopPLogitsWarper

from adapters.runner import Draw, Sampling
from adapters.sampling.sampler import sample


def pick(logits, **draw):
    return sample(torch.tensor([logits]), [Draw(**draw)])[0]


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
def test_the_distribution_is_the_one_that_transformers_defines(options):
    logits = torch.randn(1, 3000, generator=torch.Generator().manual_seed(1)) * 1.5
    sampling, count = Sampling(temperature=0.8, **options), 2000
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
    assert all(abs(seen[token] - count * p) <= 1.01 for token, p in enumerate(expected.tolist()))


def test_a_row_does_not_depend_on_its_neighbours():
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
def test_penalties_follow_openais_formula(runner_up, winner):
    # 6 - 3 * 0.5 - 1 = 3.5. The prompt does not count.
    sampling = Sampling(temperature=0, frequency_penalty=0.5, presence_penalty=1)
    assert pick([6.0, runner_up], sampling=sampling, prompt=[1], output=[0, 0, 0]).id == winner


@pytest.mark.parametrize(("runner_up", "winner"), [(2.99, 0), (3.01, 1)])
def test_a_bias_and_a_penalty_add_up(runner_up, winner):
    sampling = Sampling(temperature=0, presence_penalty=2, logit_bias={0: 4})
    assert pick([1.0, runner_up], sampling=sampling, output=[0]).id == winner


def test_repetition_penalty_counts_the_prompt_and_lowers_either_sign():
    sampling = Sampling(temperature=0, repetition_penalty=2)
    assert pick([3.0, 2.0], sampling=sampling, prompt=[0]).id == 1
    assert pick([-2.0, -3.0], sampling=sampling, output=[0]).id == 1


@pytest.mark.parametrize("uniform", [0, 0.5, 1 - 2**-24])
def test_a_masked_token_is_never_drawn(uniform):
    assert pick([9.0, 0.0, 9.0], sampling=Sampling(), uniform=uniform, mask=b"\x02").id == 1


def test_logprobs_are_finite():
    token = pick([0.0, -math.inf], sampling=Sampling(top_logprobs=2), given=1)
    assert (token.logprob, token.top) == (-9999, [(0, 0), (1, -9999)])


@pytest.mark.parametrize("options", [{}, {"temperature": 0}, {"top_p": 0.5}])
def test_nan_spoils_only_its_row(options):
    logits = torch.tensor([[1.0, math.nan], [0.0, 50.0]])
    spoiled, sound = sample(logits, [Draw(Sampling(**options), 0.5)] * 2)
    assert (spoiled, sound.id) == (None, 1)
