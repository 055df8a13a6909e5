"""A licence's name as CycloneDX wants it."""

from collections.abc import Iterable
from typing import Any

from packaging.licenses import InvalidLicenseExpression, canonicalize_license_expression


def licences(names: Iterable[str]) -> list[dict[str, Any]]:
    """SPDX's spelling where a name is SPDX's, as in `apache-2.0`. Else the name as it was given."""
    entries = []
    for name in (names := list(names)):
        try:
            spdx = canonicalize_license_expression(name)
        except InvalidLicenseExpression:
            spdx = None
        # The schema takes any expression, but only alone; and its list of ids is older than ours.
        entries.append(
            {"expression": spdx} if spdx and len(names) == 1 else {"license": {"name": name}}
        )
    return entries
