"""Books one request's tokens and timings: to its caller, its key's rate, and the metrics."""

import time
from collections.abc import AsyncGenerator
from contextlib import aclosing
from functools import cached_property
from typing import TypeVar

from prometheus_client import Histogram

from gateway.contract.errors import GatewayError
from gateway.contract.events import Accepted, Generated, Usage
from gateway.service.caller import Caller
from gateway.service.metrics import Metrics
from gateway.service.rates import Rates

E = TypeVar("E")

CHARGE_EVERY = 64  # tokens, so that long streams count against their key while they run


class Meter:
    def __init__(self, caller: Caller, rates: Rates, metrics: Metrics) -> None:
        self._caller, self._rates, self._metrics = caller, rates, metrics
        self._num_charged = 0
        self._last_token_at: dict[int, float] = {}  # by choice

    async def watch(self, events: AsyncGenerator[E, None]) -> AsyncGenerator[E, None]:
        """Passes on every event but `Generated`."""
        is_accepted = False
        try:
            async with aclosing(events):
                async for event in events:
                    await self._note(event)
                    is_accepted = True
                    if not isinstance(event, Generated):
                        yield event
        except Exception as error:
            if is_accepted:  # the status may have been sent, so this is the only trace
                code = error.code if isinstance(error, GatewayError) else None
                self._caller.error = code or "generation_failed"
                self._metrics.failures.labels(self._caller.model).inc()
            raise
        finally:
            self.close()

    def close(self) -> None:
        """Book what the caller has used, whether or not it stayed to the end."""
        caller = self._caller
        self._charge()
        for kind in ("prompt", "completion", "cached"):
            counter = self._metrics.tokens.labels(caller.model, caller.key.name, kind)
            counter.inc(getattr(caller, f"{kind}_tokens"))

    async def _note(self, event: object) -> None:
        caller = self._caller
        if isinstance(event, Generated):
            self._note_tokens(event)
        elif isinstance(event, Accepted):
            await self._rates.admit_tokens(caller, event.prompt_tokens)
            caller.prompt_tokens = self._num_charged = event.prompt_tokens
        elif isinstance(event, Usage):
            caller.prompt_tokens, caller.cached_tokens = event.prompt_tokens, event.cached_tokens
            caller.completion_tokens = event.completion_tokens

    def _note_tokens(self, event: Generated) -> None:
        caller = self._caller
        if not caller.can_wait:  # its waits say nothing of how live requests fare
            self._note_times(event)
        caller.completion_tokens += event.num_tokens
        if caller.prompt_tokens + caller.completion_tokens - self._num_charged >= CHARGE_EVERY:
            self._charge()

    def _note_times(self, event: Generated) -> None:
        caller, metrics, now = self._caller, self._metrics, time.monotonic()
        if caller.first_token_s is None:
            caller.first_token_s, caller.queue_s = now - caller.started, event.queue_s
            metrics.first_token.labels(caller.model).observe(caller.first_token_s)
            if event.queue_s is not None:
                metrics.queue_time.labels(caller.model).observe(event.queue_s)
        if event.choice in self._last_token_at:
            self._token_gap.observe(now - self._last_token_at[event.choice])
        self._last_token_at[event.choice] = now

    @cached_property
    def _token_gap(self) -> Histogram:
        return self._metrics.token_gap.labels(self._caller.model)

    def _charge(self) -> None:
        used = self._caller.prompt_tokens + self._caller.completion_tokens
        self._rates.charge_tokens(self._caller, used - self._num_charged)
        self._num_charged = used
