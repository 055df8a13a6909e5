"""Gets a picture its features: from the cache, or by the decoder, the processor and the tower."""

import asyncio
from collections import OrderedDict, defaultdict
from functools import partial
from typing import Any, TypeAlias
from weakref import WeakValueDictionary

from adapters.errors import MediaError
from adapters.media.image import Image
from adapters.media.images import read_pixels
from adapters.pictures import CACHE_BYTES, Features
from adapters.system.helpers import in_helper
from adapters.vision.interface import Sight, Tower
from gateway.contract.errors import InvalidRequest
from gateway.contract.requests import Request
from gateway.engine.errands import Errands

IMAGES_AT_ONCE = 2  # of a tenant: one is prepared while the other is in the tower

# Tenant, salt and digest. As with blocks, timing must not tell one caller what another has sent.
FeatureKey: TypeAlias = tuple[str, str, bytes]


class Seer:
    """Only the event loop calls it."""

    def __init__(self, sight: Sight, tower: Tower, errands: Errands, timeout_s: float) -> None:
        self._sight, self._tower, self._timeout_s = sight, tower, timeout_s
        self.errands = errands
        self.num_encoded = 0
        self._cache: OrderedDict[FeatureKey, Features] = OrderedDict()  # the latest used is last
        self._cached_bytes = 0
        self._locks: WeakValueDictionary[FeatureKey, asyncio.Lock] = WeakValueDictionary()
        self._gates: dict[tuple[str, bool], asyncio.Semaphore] = defaultdict(
            lambda: asyncio.Semaphore(IMAGES_AT_ONCE)
        )

    async def features(self, image: Image, request: Request) -> Features:
        key = request.tenant, request.cache_salt, image.digest
        async with self._locks.setdefault(key, asyncio.Lock()):  # whoever else has it waits
            if key in self._cache:
                self._cache.move_to_end(key)
                return self._cache[key]
            async with self._gates[request.tenant, request.can_wait]:
                prepared = await in_helper(self._prepare, image)
                encode = partial(self._tower.encode, prepared)
                features = await self.errands.run(request.tenant, encode, request.can_wait)
            self.num_encoded += 1
            self._remember(key, features)
            return features

    def _prepare(self, image: Image) -> Any:
        try:
            return self._sight.prepare(read_pixels(image, self._timeout_s), image.detail)
        except MediaError as error:
            subject = "An image" if image.page is None else f"Page {image.page + 1} of a PDF"
            raise InvalidRequest(f"{subject} {error}.", param="messages") from error

    def _remember(self, key: FeatureKey, features: Features) -> None:
        self._cache[key] = features
        self._cached_bytes += features.nbytes
        while self._cached_bytes > CACHE_BYTES:
            self._cached_bytes -= self._cache.popitem(last=False)[1].nbytes
