"""Waits when the Hub answers 429, for as long as it asks."""

import logging
import time
from collections.abc import Mapping

from huggingface_hub import constants
from huggingface_hub.utils import parse_ratelimit_headers  # type: ignore[attr-defined]

from gateway.assets.fetch import network
from gateway.contract.errors import AssetError

log = logging.getLogger(__name__)

MAX_WAITS = 3  # for one request
MAX_WAIT_S = 330  # the Hub counts requests over five minutes


def wait_out(headers: Mapping[str, str], num_refusals: int) -> None:
    """Raises AssetError where waiting has not helped, or would take too long."""
    hub, asked = network.shown(constants.ENDPOINT), _seconds_asked(headers)
    seconds = 2 ** (num_refusals - 1) if asked is None else max(1, asked)
    if num_refusals > MAX_WAITS or seconds > MAX_WAIT_S:
        when = "later" if asked is None else f"in {seconds} s"
        raise AssetError(
            f"{hub} limits this machine's requests (429). Run the command again {when}, and it "
            "resumes. With HF_TOKEN set, the limit is your own and not your network's."
        )
    log.warning("%s limits this machine's requests (429). Waiting %d s.", hub, seconds)
    time.sleep(seconds)


def _seconds_asked(headers: Mapping[str, str]) -> int | None:
    """The Hub says it in RateLimit, and a proxy in Retry-After."""
    if (limit := parse_ratelimit_headers(headers)) and limit.remaining == 0:
        return limit.reset_in_seconds
    retry_after = headers.get("retry-after", "").strip()
    return int(retry_after) if retry_after.isdecimal() else None
