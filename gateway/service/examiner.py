"""Finds out whether a request's images and PDFs are sound, and what is in them."""

from collections.abc import Mapping
from contextlib import closing

from adapters.errors import MediaError
from adapters.media import images
from adapters.media.recent import Recent
from adapters.media.turns import Turns
from adapters.media.verdicts import Bounds, FileVerdict, Pdf
from gateway.contract.errors import LimitExceeded, unusable_file
from gateway.contract.requests import Attachment
from gateway.settings import Limits

KEPT_BYTES = 64_000_000
CHAR_BYTES, PAGE_BYTES = 4, 200  # the most that each takes in memory


class Examiner:
    def __init__(self, limits: Limits) -> None:
        self._timeout_s = limits.decode_timeout
        self._bounds = Bounds(
            max_pixels=limits.max_pixels,
            max_pages=limits.max_pages,
            max_chars=max(limits.max_counted_chars, Limits().max_counted_chars),
        )
        self._recent, self._turns = Recent[FileVerdict](KEPT_BYTES), Turns()

    async def verdicts(
        self, tenant: str, files: Mapping[bytes, Attachment]
    ) -> dict[bytes, FileVerdict]:
        """By digest, as the files are. All the new ones share one process."""
        known = {key: verdict for key in files if (verdict := self._recent.get(tenant, key))}
        if new := {digest: file for digest, file in files.items() if digest not in known}:
            known |= await self._turns.run(tenant, self._examine, tenant, new)
        return known

    def check_totals(self, num_pages: int, num_chars: int) -> None:
        """Of all the documents in one request."""
        for amount, subject, limit, most in (
            (num_pages, "The number of pages", "max_pages", self._bounds.max_pages),
            (num_chars, "The text", "max_counted_chars", self._bounds.max_chars),
        ):
            if amount > most:
                raise LimitExceeded(
                    f"{subject} in the request's documents", limit, most, "messages"
                )

    def _examine(self, tenant: str, files: Mapping[bytes, Attachment]) -> dict[bytes, FileVerdict]:
        found: dict[bytes, FileVerdict] = {}
        num_pages = num_chars = 0
        contents = [file.data for file in files.values()]
        with closing(images.examine(contents, self._bounds, self._timeout_s)) as verdicts:
            for digest, file in files.items():
                try:
                    found[digest] = verdict = next(verdicts)
                except MediaError as error:
                    raise unusable_file(file.param, error) from error
                num_bytes = 0
                if isinstance(verdict, Pdf):
                    num_pages += len(verdict.pages)
                    num_chars += verdict.num_chars
                    num_bytes = CHAR_BYTES * verdict.num_chars + PAGE_BYTES * len(verdict.pages)
                self._recent.put(tenant, digest, verdict, num_bytes)
                self.check_totals(num_pages, num_chars)  # before the next is unpacked
        return found
