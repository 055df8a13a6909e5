"""Loading on demand and unloading: the rules on a fake loader, the memory on real models."""

import asyncio
import shutil
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from adapters.errors import LoadError
from gateway.contract.errors import SettingsError, Unavailable
from gateway.models.registry import Registry
from gateway.settings import ModelSettings
from tests.support.server import COMPLETIONS, GPT2, SMOL, Server, wait_for


class FakeLoader:
    def __init__(self):
        self.loads, self.broken, self.now = [], set(), 0

    def load_front(self, settings):
        return "front"

    def memory_needed(self, settings):
        return 10

    def load(self, settings, front):
        self.loads.append(settings.name)
        if settings.name in self.broken:
            raise LoadError("damaged")
        return settings.name

    def return_memory(self):
        pass


def scenario(budget=None, **options):
    """Runs a test, written as a coroutine, on a registry of the models a, b and c."""

    def wrap(test):
        async def main():
            loader = FakeLoader()
            registry = Registry(loader, budget, lambda: loader.now)
            await registry.start(
                [ModelSettings(name=n, path=n, load="on_demand", **options) for n in "abc"]
            )

            async def use(name):
                loader.now += 1
                async with registry.lease(registry.find(name)) as model:
                    return model

            await test(registry, loader, use)

        return lambda: asyncio.run(main())

    return wrap


def loaded(registry):
    return "".join(entry.loaded or "" for entry in registry.entries)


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
