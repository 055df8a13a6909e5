"""Loading on demand and unloading: the rules on a fake loader, the memory on real models."""

import asyncio
import random
import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import psutil
import pytest

from adapters.errors import LoadError
from adapters.runners.footprint import Footprint
from gateway.contract.errors import Unavailable
from gateway.models.card import Card
from gateway.models.ledger import Ledger, Need
from gateway.models.registry import Registry
from gateway.settings import ModelSettings
from gateway.settings.errors import SettingsError
from tests.support.server import COMPLETIONS, GPT2, SMOL, Server, wait_for


class FakeLoader:
    """Of the models a, b and c, which take 10 bytes each. A backend is the model's name."""

    def __init__(self, ledger, options):
        self.loads, self.broken, self.now = [], set(), 0
        self._ledger, self._options = ledger, options

    def read_cards(self):
        need = Need(
            Footprint(device="cpu", weights=10, scratch=0, kv_bytes_per_token=0), 1, 1, None
        )
        self._ledger.plan(dict.fromkeys("abc", need), lambda _: 1000)
        models = [ModelSettings(name=n, path=n, load="on_demand", **self._options) for n in "abc"]
        return [Card(settings=model, tasks=frozenset(), need=need) for model in models]

    def load(self, card):
        self.loads.append(card.name)
        if card.name in self.broken:
            raise LoadError("damaged")
        return card.name

    def return_memory(self):
        pass


def scenario(budget=None, **options):
    """Runs a test, written as a coroutine, on a registry of the models a, b and c."""

    def wrap(test):
        async def main():
            ledger = Ledger(budget)
            loader = FakeLoader(ledger, options)
            registry = Registry(loader, ledger, lambda: loader.now)
            await registry.start()

            async def use(name, duration_s=0):
                loader.now += 1
                async with registry.lease(registry.find(name)) as model:
                    assert 10 * len(loaded(registry)) <= (budget or 30)
                    await asyncio.sleep(duration_s)
                    assert model in loaded(registry)
                    return model

            async with asyncio.timeout(30):
                await test(registry, loader, use)

        return lambda: asyncio.run(main())

    return wrap


def loaded(registry):
    return "".join(entry.backend or "" for entry in registry.entries)


@scenario()
async def test_requests_that_arrive_together_cause_one_load(registry, loader, use):
    assert loaded(registry) == ""
    leaver = asyncio.create_task(use("a"))
    await asyncio.sleep(0)
    leaver.cancel()
    assert await asyncio.gather(*(use("a") for _ in range(9))) == ["a"] * 9
    assert loader.loads == ["a"]


@scenario()
async def test_a_failed_load_fails_only_its_requests_and_is_tried_again(registry, loader, use):
    loader.broken = {"a"}
    failed, sound = await asyncio.gather(use("a"), use("b"), return_exceptions=True)
    assert (type(failed), sound, registry.find("a").state) == (Unavailable, "b", "failed")
    loader.broken = set()
    assert await use("a") == "a"


@scenario(budget=10)
async def test_a_failed_load_gives_its_room_back(registry, loader, use):
    loader.broken = {"a"}
    with pytest.raises(Unavailable):
        await use("a")
    assert await asyncio.wait_for(use("b"), 5) == "b"


@scenario(budget=20)
async def test_the_least_recently_used_makes_room(registry, loader, use):
    for name in "abac":
        await use(name)
    assert loaded(registry) == "ac"


@scenario(budget=10, idle_unload=5)
async def test_a_model_in_use_is_never_unloaded(registry, loader, use):
    async with registry.lease(registry.find("a")):
        waiting = asyncio.create_task(use("b"))
        await asyncio.sleep(0.05)
        loader.now += 60
        await registry.unload_expired()
        assert (loaded(registry), waiting.done()) == ("a", False)
    assert (await waiting, loaded(registry)) == ("b", "b")
    await registry.unload_expired()
    assert loaded(registry) == "b"
    loader.now += 5
    await registry.unload_expired()
    assert loaded(registry) == ""


@scenario(budget=10)
async def test_a_busy_model_gives_way_to_one_that_waits(registry, loader, use):
    async def keep_busy(delay_s):
        await asyncio.sleep(delay_s)
        while True:
            await use("a", 0.03)

    clients = [asyncio.create_task(keep_busy(0.01 * index)) for index in range(3)]
    await asyncio.sleep(0.1)
    assert await use("b") == "b"
    assert await use("a") == "a"
    assert not any(client.done() for client in clients)
    assert loader.loads == ["a", "b", "a"]


@scenario(budget=10)
async def test_a_model_stays_if_no_one_waits_for_its_room_any_more(registry, loader, use):
    async with registry.lease(registry.find("a")):
        leaver = asyncio.create_task(use("b"))
        await asyncio.sleep(0.01)
        held_up = asyncio.create_task(use("a"))
        await asyncio.sleep(0.01)
        assert not held_up.done()
        leaver.cancel()
        assert await held_up == "a"
    await asyncio.sleep(0.01)
    assert loader.loads == ["a"]


@scenario(budget=20)
async def test_every_request_of_a_random_crowd_is_served_within_the_budget(registry, loader, use):
    rng = random.Random(0)

    async def client():
        for name in rng.choices("abc", k=30):
            patience_s = rng.choice([None, None, 0.002])
            with suppress(TimeoutError):
                assert await asyncio.wait_for(use(name, rng.random() / 300), patience_s) == name

    await asyncio.gather(*(client() for _ in range(8)))
    assert len(loader.loads) > 10
    assert not any(entry.num_leases for entry in registry.entries)


def test_a_model_past_the_whole_budget_is_refused_at_start():
    with pytest.raises(SettingsError, match="memory_budget"):
        scenario(budget=9)(None)()


def test_unloading_returns_the_memory_and_a_damaged_model_can_recover(quick_model, tmp_path):
    fragile = shutil.copytree(quick_model, tmp_path / "fragile")
    config = f"""
        load = "on_demand"
        idle_unload = 1
        [[models]]
        name = "{SMOL}"
        [[models]]
        name = "{GPT2}"
        [[models]]
        path = '{fragile}'
    """
    with Server(config=config) as server:

        def states():
            return {model["state"] for model in server.http.get("/health").json()["models"]}

        def resident():
            return psutil.Process(server.process.pid).memory_info().rss

        assert server.post("/tokenize", model=SMOL, text="x")["count"] == 1
        assert states() == {"unloaded"}
        for round_number, model in enumerate((SMOL, GPT2), 1):  # on fused, and on packed
            with ThreadPoolExecutor(4) as crowd:
                list(crowd.map(lambda name: server.complete(model=name, max_tokens=4), [model] * 4))
            before = resident()
            wait_for(lambda count=round_number: server.log.count("Unloaded") == count)
            assert before - resident() > 250e6

        weights = fragile / "model.safetensors"
        sound = weights.read_bytes()
        weights.write_bytes(sound[:1000])
        assert (
            server.refusal(COMPLETIONS, 503, model="fragile", prompt="x")["code"]
            == "model_load_failed"
        )
        weights.write_bytes(sound)
        assert server.complete(model="fragile")["choices"]
        metrics = server.http.get("/metrics").text
        assert f'inhouse_load_seconds_count{{kind="model",name="{SMOL}"}} 1.0' in metrics
        assert 'inhouse_load_failures_total{kind="model",name="fragile"} 1.0' in metrics
