"""Sliding windows and recurrent states, in the engine alone: what is held, and what is reused."""

import random
from dataclasses import replace

import pytest

from adapters.side_pool import StateSlots, WindowBlocks
from tests.support.bench import FAULT, LONG_ROPE, PAGED, RECURRENT, SLIDING, Bench, expected_output

ROOMY = replace(PAGED, side=WindowBlocks(1, window=20, blocks_per_sequence=20))


def text(seed, length):
    return random.Random(seed).choices(range(7), k=length)


def serve(bench, prompt, max_tokens, **options):
    sequence = bench.add(prompt, max_tokens, **options)
    bench.finish()
    assert bench.output(sequence) == expected_output(prompt, max_tokens)
    return sequence


@pytest.mark.parametrize("traits", [SLIDING, RECURRENT])
@pytest.mark.parametrize("drafts", [False, True])
def test_the_tenth_turn_of_a_chat_reads_only_what_is_new(traits, drafts):
    bench, history = Bench(traits, num_blocks=100, drafts=drafts), []
    for turn in range(10):
        sequence = serve(bench, history + text(turn, 37), 50)
        assert len(history) - sequence.num_cached <= (32 if drafts else 16)
        history = list(sequence.tokens)


def test_a_new_chat_reuses_the_system_turn():
    bench, system = Bench(RECURRENT, num_blocks=100), text("system", 200)
    serve(bench, system + text(1, 90), 40, turn_ends=[200, 285])
    assert serve(bench, system + text(2, 90), 1).num_cached == 192


def test_a_template_that_drops_the_last_reply_still_finds_the_users_turn():
    bench, first = Bench(RECURRENT, num_blocks=100), text(1, 100)
    serve(bench, first + text("opening of a thought", 20), 60, turn_ends=[30, 100])
    assert serve(bench, first + text(2, 90), 1).num_cached == 96


def test_where_two_requests_parted_the_third_takes_up():
    bench, document = Bench(RECURRENT, num_blocks=200), text("document", 700)
    cached = [serve(bench, document + text(n, 60), 1).num_cached for n in range(3)]
    assert cached == [0, 512, 688]


@pytest.mark.parametrize("traits", [ROOMY, RECURRENT])
def test_a_prefix_that_arrives_together_is_computed_once(traits):
    bench = Bench(traits, num_blocks=200)
    sequences = [bench.add([1] * 160 + [index] * 40, 1) for index in range(2, 7)]
    bench.finish()
    assert [sequence.num_cached for sequence in sequences] == [0, 160, 160, 160, 160]


def test_a_reply_leaves_one_snapshot_however_long_it_is():
    bench = Bench(RECURRENT, num_blocks=40)  # 14 slots, and 25 blocks of reply
    prompt = text(1, 40)
    serve(bench, prompt, 400)
    assert serve(bench, prompt, 1).num_cached == 32


def test_a_running_sequence_holds_only_its_window():
    bench = Bench(ROOMY, num_blocks=200)
    pool, prompt, held = bench.engine.scheduler.keeper.pool, text(1, 1000), []
    bench.add(prompt, 100)
    while not bench.engine.is_idle:
        bench.step()
        held.append(pool.num_held)
    assert max(held) <= 4
    assert (
        serve(bench, prompt[:500] + text(2, 9), 1).num_cached == 496
    )  # what it let go of is there


def test_a_prefix_whose_window_is_gone_is_computed_again():
    bench, prompt = Bench(SLIDING, num_blocks=100), text(1, 1000)
    serve(bench, prompt, 1)
    assert serve(bench, prompt[:500] + text(2, 9), 1).num_cached == 0


@pytest.mark.parametrize(
    ("traits", "num_chats", "length"), [(SLIDING, 2, 1000), (RECURRENT, 20, 60)]
)
def test_what_no_one_will_take_up_at_does_not_push_out_what_someone_will(traits, num_chats, length):
    """The side pool holds a fifth of the sliding layers' tokens, or 2.5 snapshots for each chat."""
    side = replace(traits.side, most=50) if traits is RECURRENT else traits.side
    bench = Bench(replace(traits, side=side), num_blocks=800 if traits is RECURRENT else 400)
    histories = [text("system", 40) + text(number, length) for number in range(num_chats)]
    for turn in range(4):
        for number, history in enumerate(histories):
            prompt = history + text(f"{turn} {number}", 50)
            sequence = serve(bench, prompt, 30, turn_ends=[40, len(prompt) - 20])
            assert turn == 0 or len(history) - sequence.num_cached <= 16
            histories[number] = list(sequence.tokens)


@pytest.mark.parametrize(
    ("side", "expected"), [(StateSlots(1, 4, most=96), 1024), (WindowBlocks(1, 64, 9, 10**6), 1088)]
)
def test_a_pool_full_of_finished_chats_still_reuses_a_new_prefix(side, expected):
    bench, examples = Bench(replace(PAGED, side=side), num_blocks=2000), text("examples", 1100)
    for number in range(80):
        serve(bench, text(number, 133), 30, turn_ends=[40, 130])
    cached = [serve(bench, examples + text(f"q{n}", 200), 30).num_cached for n in range(2)]
    assert cached == [0, expected]


def test_window_blocks_go_to_one_long_sequence_first_and_then_to_a_crowd():
    side = WindowBlocks(1, 1024, blocks_per_sequence=100, context_blocks=8000)
    assert [side.size(each) for each in (50, 8000, 10_000, 32_000)] == [50, 600, 2725, 8400]


def test_a_sequence_that_grows_long_starts_again_and_shares_only_with_long_ones():
    bench, prompt = Bench(LONG_ROPE, drafts=True), text(1, 40)
    serve(bench, prompt, 11)
    assert not any(span.is_long for step in bench.runner.steps for span in step)
    assert serve(bench, prompt + text(2, 20), 1).num_cached == 0
    assert serve(bench, prompt, 30).num_cached == 32
    assert bench.runner.steps[-1][0].is_long


def test_a_failed_step_does_not_take_tokens_into_a_state_twice():
    bench = Bench(RECURRENT)
    sound = bench.add(text(1, 30), 40)
    bench.step(5)
    faulty = bench.add([FAULT], 1)
    bench.finish()
    assert bench.reports[faulty][-1].error
    assert bench.output(sound) == expected_output(sound.prompt, 40)
