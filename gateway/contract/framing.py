"""Sets a document off from the words around it, since no chat template has a place for one."""

from collections.abc import Iterable

from gateway.contract.requests import Part, TextPart


def framed(tag: str, parts: Iterable[Part], **labels: str | None) -> list[Part]:
    head = [TextPart(f"{label}: {value}") for label, value in labels.items() if value]
    return [TextPart(f"<{tag}>"), *head, *parts, TextPart(f"</{tag}>")]
