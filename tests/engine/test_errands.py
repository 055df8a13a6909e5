"""Long computations give way to other work, take turns, and end when their client leaves."""

import asyncio
import time

import pytest

from gateway.contract.errors import GenerationFailed, Unavailable
from gateway.engine.errands import Errands
from gateway.engine.worker import Worker


def with_worker(scenario):
    async def main():
        worker = Worker(asyncio.get_running_loop(), lambda _: None)
        try:
            async with asyncio.timeout(30):
                return await scenario(worker)
        finally:
            worker.stop()
            assert not worker.is_alive

    return asyncio.run(main())


def until(flags):
    def errand(pause):
        while not flags:
            time.sleep(0.01)
            pause()
        return "done"

    return errand


def test_another_model_runs_in_the_middle_of_an_errand():
    async def scenario(worker):
        flags = []
        long = asyncio.create_task(Errands(worker).run("", until(flags)))
        await asyncio.sleep(0.02)
        await Errands(worker).run("", lambda _: flags.append(1))
        return await long

    assert with_worker(scenario) == "done"


@pytest.mark.parametrize(("sent", "expected"), [("aabb", "baba"), ("wwbbbbbb", "bbbbwbbw")])
def test_tenants_take_turns_and_what_can_wait_gets_one_in_five(sent, expected):
    async def scenario(worker):
        errands, order, flags = Errands(worker), [], []
        first = asyncio.create_task(errands.run("a", until(flags)))
        await asyncio.sleep(0.02)
        runs = [
            errands.run(name, lambda _, name=name: order.append(name), can_wait=name == "w")
            for name in sent
        ]
        others = asyncio.gather(*runs)
        while errands.num_waiting < len(sent):  # noqa: ASYNC110
            await asyncio.sleep(0.01)
        flags.append(1)
        await asyncio.gather(first, others)
        return "".join(order)

    assert with_worker(scenario) == expected


def test_a_cancelled_aborted_or_failed_errand_makes_way_for_the_next():
    async def scenario(worker):
        errands = Errands(worker)
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(errands.run("", until([])), 0.05)
        endless = asyncio.create_task(errands.run("", until([])))
        await asyncio.sleep(0.02)
        worker.abort(errands, Unavailable.shut_down())
        with pytest.raises(Unavailable):
            await endless
        with pytest.raises(GenerationFailed):
            await errands.run("", lambda _: 1 / 0)
        return await errands.run("", lambda _: "next")

    assert with_worker(scenario) == "next"
