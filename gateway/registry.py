"""Names and aliases to loaded models."""

import asyncio
from collections.abc import AsyncIterator, Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Generic, TypeVar

from gateway.errors import NotFound, Unavailable
from gateway.settings import ModelSettings

Model = TypeVar("Model")


@dataclass(eq=False)
class Entry(Generic[Model]):
    settings: ModelSettings
    model: Model | None = None
    num_leases: int = 0


class Registry(Generic[Model]):
    def __init__(
        self, models: Sequence[ModelSettings], load: Callable[[ModelSettings], Model]
    ) -> None:
        self.entries = [Entry[Model](settings) for settings in models]
        self._load = load

    async def load_all(self) -> None:
        for entry in self.entries:
            # A thread of its own: when it ends, so does the thread pool that torch gave it.
            thread = ThreadPoolExecutor(1, "load")
            loading = thread.submit(self._load, entry.settings)
            thread.shutdown(wait=False)
            entry.model = await asyncio.wrap_future(loading)

    def find(self, name: str) -> Entry[Model] | None:
        """A model's own name wins over an alias, and an exact alias over a glob."""
        tests: list[Callable[[ModelSettings], bool]] = [
            lambda model: name == model.name,
            lambda model: name in model.aliases or name == model.path,
            lambda model: any(fnmatchcase(name, alias) for alias in model.aliases),
        ]
        return next((e for test in tests for e in self.entries if test(e.settings)), None)

    def resolve(self, name: str) -> Entry[Model]:
        if entry := self.find(name):
            return entry
        served = ", ".join(entry.settings.name for entry in self.entries) or "none"
        raise NotFound(
            f"The model '{name[:200]}' is not served here. The models are: {served}.",
            param="model",
            code="model_not_found",
        )

    @asynccontextmanager
    async def lease(self, entry: Entry[Model]) -> AsyncIterator[Model]:
        if entry.model is None:
            raise Unavailable(f"{entry.settings.name} is still loading. Try again shortly.")
        entry.num_leases += 1
        try:
            yield entry.model
        finally:
            entry.num_leases -= 1
