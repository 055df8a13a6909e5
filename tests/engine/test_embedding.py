"""The embedding loop, on an encoder that echoes each row and a clock that counts its tokens."""

from hypothesis import given
from hypothesis import strategies as st

from gateway.contract.errors import Unavailable
from gateway.engine.embedding import EmbeddingEngine, Job, Piece

TOKENS_PER_S = 2000


class Rig:
    max_batch_tokens, has_own_team = 1024, False

    def __init__(self, pads=True):
        self.pads = pads
        self.now, self.batches, self.outcomes = 0.0, [], {}
        self.engine = EmbeddingEngine(self, lambda: self.now)

    def embed(self, rows, num_unpooled):
        self.batches.append(rows)
        num_tokens = len(rows) * max(map(len, rows)) if self.pads else sum(map(len, rows))
        assert num_tokens <= self.max_batch_tokens
        self.now += num_tokens / TOKENS_PER_S
        return [bytes(row) for row in rows]

    def add(self, mark, lengths, tenant="", can_wait=False):
        pieces = [Piece([mark] * length) for length in lengths]
        job = Job(pieces, tenant, lambda outcome: self.outcomes.update({mark: outcome}), can_wait)
        self.engine.add(job)
        return job

    def step(self):
        for report, outcome in self.engine.step(is_alone=True):
            report(outcome)


@given(
    st.lists(st.lists(st.integers(1, 256), min_size=1, max_size=40), min_size=1, max_size=6),
    st.booleans(),
)
def test_each_job_gets_its_vectors_in_order_in_short_steps_with_little_padding(jobs, pads):
    rig = Rig(pads)
    for mark, lengths in enumerate(jobs):
        rig.add(mark, lengths, tenant=str(mark % 2))
    while not rig.engine.is_idle:
        started = rig.now
        rig.step()
        assert rig.now - started <= 0.5
    assert rig.outcomes == {m: [bytes([m] * n) for n in ns] for m, ns in enumerate(jobs)}
    for lengths in ([len(row) for row in rows] for rows in rig.batches):
        assert not pads or max(lengths) - min(lengths) <= max(4, max(lengths) / 10)


def test_requests_share_a_batch():
    rig = Rig()
    for mark in range(5):
        rig.add(mark, [8 + mark % 2], tenant=str(mark))
    while not rig.engine.is_idle:
        rig.step()
    assert len(rig.batches) == 2


def test_pieces_of_any_length_share_a_batch_where_nothing_is_padded():
    rig = Rig(pads=False)
    rig.add(1, [40, 3])
    rig.add(2, [1, 17])
    rig.step()
    assert [sorted(map(len, rows)) for rows in rig.batches] == [[1, 3, 17, 40]]


def test_a_tenant_with_many_jobs_gets_no_more_turns():
    rig = Rig()
    for mark in range(1, 10):
        rig.add(mark, [100] * 200, tenant="many")
    rig.add(0, [100] * 200, tenant="one")
    for _ in range(20):
        rig.step()
    marks = [row[0] for rows in rig.batches for row in rows]
    assert 0.45 < marks.count(0) / len(marks) < 0.55


def test_a_job_that_can_wait_gets_one_turn_in_five_beside_live_ones():
    rig, leaders = Rig(), []
    rig.add(0, [100] * 200, can_wait=True)
    rig.add(1, [100] * 200)
    for _ in range(10):
        rig.step()
        leaders.append(rig.batches[-1][0][0])
    assert leaders == [1, 1, 1, 1, 0] * 2


def test_a_removed_job_is_not_run_and_an_abort_ends_the_rest():
    rig, error = Rig(), Unavailable("stop")
    dropped = rig.add(1, [100] * 50)
    rig.add(2, [100] * 50)
    rig.engine.remove(dropped)
    rig.step()
    assert {row[0] for rows in rig.batches for row in rows} == {2}
    assert [outcome for _, outcome in rig.engine.abort(error)] == [error]
    assert rig.engine.is_idle
