"""Scheduling, blocks and faults, in the engine alone."""

import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from adapters.pictures import Layout, Picture
from adapters.runner import BLOCK_SIZE, Traits
from gateway.engine.budget import StepBudget
from gateway.engine.drafts.repeats import Repeats, as_text
from gateway.engine.scheduler import MAX_SCORED_TOKENS, TRICKLE_TOKENS
from tests.support.bench import (
    FAULT,
    LONG_ROPE,
    PAGED,
    PLAIN,
    POISON,
    RECURRENT,
    SECRET,
    SLIDING,
    Bench,
    Script,
    expected_output,
)

arrivals = st.fixed_dictionaries(
    {
        "stem": st.integers(0, 2),
        "length": st.integers(1, 90),
        "max_tokens": st.integers(0, 38),
        "tenant": st.sampled_from("ab"),
        "request_id": st.integers(0, 3),
        "scores_prompt": st.booleans(),
        "can_wait": st.booleans(),
        "picture": st.none() | st.tuples(st.integers(0, 50), st.integers(1, 40), st.booleans()),
    }
)


def with_picture(start, size, is_indivisible, digest=b"cat"):
    slots = range(start, start + size)
    picture = Picture(slots, Layout("", size, is_indivisible=is_indivisible))
    return {"pictures": [picture], "stands_for": dict.fromkeys(slots, digest)}


@settings(max_examples=750)
@given(
    actions=st.lists(st.one_of(arrivals, arrivals, st.integers(-8, 12)), max_size=30),
    traits=st.sampled_from([PAGED, PLAIN, SLIDING, RECURRENT, LONG_ROPE]),
    num_blocks=st.integers(8, 20),
    max_running=st.integers(1, 6),
)
def test_in_any_order_of_events_all_end_rightly_and_no_block_leaks(
    actions, traits, num_blocks, max_running
):
    bench, cancelled = Bench(traits, num_blocks, max_running, drafts=True), set()
    for action in actions:
        if isinstance(action, dict):
            options = dict(action)
            stem, length = options.pop("stem"), options.pop("length")
            options["request_id"] += 10 * ord(options["tenant"]) + 5 * options["can_wait"]
            if (picture := options.pop("picture")) and picture[0] + picture[1] <= length:
                options |= with_picture(*picture) | {"scores_prompt": False}
            bench.add([(stem + i * i) % 7 for i in range(length)], **options)
        elif action > 0:
            bench.step(action)
        elif bench.reports:
            victim = list(bench.reports)[action % len(bench.reports)]
            cancelled.add(victim)
            bench.engine.remove([victim])
    bench.finish()

    for sequence, reports in bench.reports.items():
        output, expected = (
            bench.output(sequence),
            expected_output(sequence.prompt, sequence.max_tokens),
        )
        assert not any(progress.error for progress in reports)
        assert output == expected[: len(output)]
        if sequence not in cancelled:
            assert output == expected
            assert [p.finish for p in reports] == [None] * (len(reports) - 1) + ["length"]
            scored = [token.logprob for progress in reports for token in progress.scored]
            assert scored == (
                list(range(1, len(sequence.prompt))) if sequence.scores_prompt else []
            )


def test_a_prefix_that_arrives_together_is_computed_once():
    bench = Bench()
    sequences = [bench.add([1] * 160 + [index], 1) for index in range(5)]
    bench.finish()
    assert bench.num_tokens_run() == 160 + 5
    assert [sequence.num_cached for sequence in sequences] == [0, 160, 160, 160, 160]


@pytest.mark.parametrize(("num_blocks", "max_running"), [(12, 8), (64, 4)])
def test_a_live_sequence_takes_no_more_steps_beside_a_batch(num_blocks, max_running):
    bench = Bench(num_blocks=num_blocks, max_running=max_running)
    lines = [bench.add([index] * 30, 60, can_wait=True) for index in range(7)]
    bench.step(6)
    live, before = bench.add([6, 5] * 20, 20), sum(len(bench.output(each)) for each in lines)
    bench.step(20)
    assert bench.output(live) == expected_output(live.prompt, 20)
    assert 0 < sum(len(bench.output(each)) for each in lines) - before <= 20 * TRICKLE_TOKENS
    bench.finish()
    assert all(bench.output(each) == expected_output(each.prompt, 60) for each in lines)


def test_tenants_share_no_prefix():
    bench = Bench()
    bench.add([1] * 50, 1, tenant="a")
    bench.finish()
    other, same = bench.add([1] * 50, 1, tenant="b"), bench.add([1] * 50, 1, tenant="a")
    bench.finish()
    assert (other.num_cached, same.num_cached) == (0, 48)


def test_the_youngest_is_preempted_and_recomputed():
    bench = Bench(num_blocks=6)
    old, young = bench.add([1] * 20, 70), bench.add([2] * 20, 70)
    bench.finish()
    starts = {
        s: [x.start for step in bench.runner.steps for x in step if x.sequence_id == s.id]
        for s in (old, young)
    }
    assert starts[old] == sorted(starts[old])
    assert starts[young] != sorted(starts[young])
    assert bench.output(young) == expected_output(young.prompt, 70)


def test_a_long_prompt_stalls_neither_a_stream_nor_a_short_prompt():
    bench = Bench(num_blocks=200)
    stream = bench.add([1], 500)
    bench.step()
    long, short = bench.add([2] * 2000, 1), bench.add([3] * 10, 1)
    bench.step(10)
    assert (len(bench.reports[stream]), len(bench.output(short)), bench.output(long)) == (11, 1, [])
    assert all(sum(len(span.tokens) for span in step) <= 40 for step in bench.runner.steps)


@pytest.mark.parametrize("num_blocks", [8, 200])
def test_one_requests_choices_do_not_hold_up_its_tenants_next_request(num_blocks):
    bench = Bench(num_blocks=num_blocks, max_running=4)
    choices = [bench.add([index] * 10, 30, request_id=0) for index in range(100)]
    bench.step(10)
    newcomer = bench.add([1, 2], 2)
    bench.step(2)
    assert len(bench.output(newcomer)) == 2
    bench.finish()
    assert all(bench.output(each) == expected_output(each.prompt, 30) for each in choices)


def test_requests_of_one_choice_start_in_order_and_displace_no_one():
    bench = Bench(max_running=2)
    sequences = [bench.add([index], 5) for index in range(9)]
    bench.finish()
    seen = [span.sequence_id for step in bench.runner.steps for span in step if span.start == 0]
    assert seen == [sequence.id for sequence in sequences]


def test_one_tenants_backlog_does_not_starve_another():
    bench = Bench(num_blocks=200, max_running=4)
    for index in range(500):
        bench.add([index], 300, tenant="batch")
    bench.step(3)
    urgent = bench.add([1, 2], 2, tenant="ward")
    bench.step(2)
    assert len(bench.output(urgent)) == 2


@pytest.mark.parametrize("traits", [Traits(), Traits(chunks=False)])
def test_scoring_never_asks_for_many_rows_at_once(traits):
    bench = Bench(traits, num_blocks=200)
    for stem in range(3):
        bench.add([stem] * 600, 0, scores_prompt=True)
    bench.finish()
    assert (
        max(sum(s.num_logits for s in step) for step in bench.runner.steps) <= MAX_SCORED_TOKENS + 3
    )


def test_nan_ends_only_its_sequence():
    bench = Bench()
    spoiled, sound = bench.add([POISON], 5), bench.add([1], 5)
    bench.finish()
    assert "NaN" in bench.reports[spoiled][-1].error.message
    assert len(bench.output(sound)) == 5


@pytest.mark.parametrize("traits", [PAGED, PLAIN])
def test_a_failed_step_ends_only_the_request_at_fault_and_logs_no_text(caplog, traits):
    bench = Bench(traits)
    running = [bench.add([stem], 9) for stem in range(3)]
    bench.step(3)
    failed, later = bench.add([FAULT], 5), bench.add([1], 5)
    bench.finish()
    assert "RuntimeError" in bench.reports[failed][-1].error.message
    for sound in (*running, later):
        assert bench.output(sound) == expected_output(sound.prompt, sound.max_tokens)
    assert "RuntimeError" in caplog.text
    assert SECRET not in caplog.text


@pytest.mark.parametrize("tokens_per_s", [50, 400, 1500])
def test_the_budget_settles_at_half_a_second(tokens_per_s):
    budget = StepBudget(4096)
    for _ in range(20):
        for size in (budget.tokens(is_alone=False), 1):
            budget.record(size, 0.02 + size / tokens_per_s)
    assert 0.02 + budget.tokens(is_alone=False) / tokens_per_s == pytest.approx(0.5, abs=0.05)


def test_drafts_save_steps_where_text_repeats():
    plain, drafting = Bench(), Bench(drafts=True)
    for bench in (plain, drafting):
        sequence = bench.add(range(20), 300)
        bench.finish()
        assert bench.output(sequence) == expected_output(range(20), 300)
    assert len(drafting.runner.steps) < 0.7 * len(plain.runner.steps)


def test_a_right_prediction_goes_through_in_few_steps():
    bench, expected = Bench(drafts=True), expected_output(range(20), 200)
    sequence = bench.add(range(20), 200, prediction=expected)
    bench.finish()
    assert bench.output(sequence) == expected
    assert len(bench.runner.steps) < 25


def test_drafting_backs_off_where_guesses_fail():
    rng, drafter, proposed = random.Random(1), Repeats(as_text([0]), ""), 0
    for _ in range(2000):  # so few different tokens that there is always a match, and a wrong one
        drafter.observe(rng.randrange(30))
        proposed += len(drafter.propose(min_chance=1 / 6))
    assert proposed < 100


@pytest.mark.parametrize("traits", [PAGED, Traits(rewinds=False, shares_prefixes=False)])
def test_forced_text_goes_through_in_one_step(traits):
    bench, forced = Bench(traits), expected_output([1, 2], 20)
    sequence = bench.add([1, 2], 21, constraint=Script(forced))
    bench.finish()
    assert (bench.output(sequence), len(bench.runner.steps)) == (expected_output([1, 2], 21), 1)


def test_a_grammar_that_gives_up_ends_only_its_sequence():
    bench = Bench()
    failed, sound = bench.add([1], 5, constraint=Script([FAULT])), bench.add([2], 5)
    bench.finish()
    assert bench.reports[failed][-1].error.message == "too complex"
    assert len(bench.output(sound)) == 5


def test_forced_text_of_a_crowd_stays_near_the_budget():
    bench, forced = Bench(num_blocks=200), expected_output([1, 2], 30)
    crowd = [bench.add([1, 2], 31, constraint=Script(forced)) for _ in range(8)]
    bench.finish()
    assert all(bench.output(sequence) == expected_output([1, 2], 31) for sequence in crowd)
    assert max(sum(len(span.tokens) for span in step) for step in bench.runner.steps) <= 40


def test_a_picture_whose_blocks_are_in_the_pool_is_not_asked_for():
    bench, counts = Bench(), []
    for digest, question in [(b"cat", 1), (b"cat", 2), (b"dog", 1)]:
        bench.add([0] * 40 + [question] * 9, 1, **with_picture(2, 30, True, digest))
        bench.finish()
        counts.append(bench.num_encoded)
    assert counts == [1, 1, 2]


def test_tokens_that_stand_for_different_things_share_no_block():
    bench = Bench()

    def num_cached(stands_for):
        sequence = bench.add(range(3 * BLOCK_SIZE + 1), 1, stands_for=stands_for)
        bench.finish()
        return sequence.num_cached // BLOCK_SIZE

    cat, dog = {BLOCK_SIZE + 1: b"cat"}, {BLOCK_SIZE + 1: b"dog"}
    assert [num_cached(each) for each in (cat, dog, {}, cat)] == [0, 1, 1, 3]
