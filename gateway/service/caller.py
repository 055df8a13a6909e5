"""Who sent one HTTP request, and what it has come to so far. Its log line is made from this."""

import time
from dataclasses import dataclass, field
from fnmatch import fnmatchcase

from gateway.service.keys import ANONYMOUS
from gateway.settings import KeySettings, ModelSettings


@dataclass(eq=False)
class Caller:
    key: KeySettings = field(default_factory=lambda: ANONYMOUS)
    started: float = field(default_factory=time.monotonic)
    headers: dict[str, str] = field(default_factory=dict)  # for the reply
    model: str = ""  # a served model's own name, never the caller's text
    prompt_tokens: int = 0
    completion_tokens: int = 0
    cached_tokens: int = 0
    queue_s: float | None = None
    first_token_s: float | None = None
    error: str | None = None  # a code of ours, also where the status was sent before it

    def may_use(self, model: ModelSettings) -> bool:
        return any(
            pattern == model.name
            or fnmatchcase(model.name, pattern)
            or any(fnmatchcase(pattern, alias) for alias in model.aliases)
            for pattern in self.key.models
        )
