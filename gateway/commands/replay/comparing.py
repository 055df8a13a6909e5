"""Compares a request's record with that of its replay, and says what may explain a difference."""

from dataclasses import dataclass, field
from itertools import zip_longest

from gateway.audit.record import AuditRecord, Origin, Provenance

EXCERPT_BYTES = 40
CURES = {
    "release": "Install that release",
    "tokenizer_and_template": "Give the config that has its `chat_template`",
    "arithmetic": (
        "At 16 bits, it takes the same `instruction_set`; with int8 or int4, the same "
        "`calibration_text`"
    ),
}


@dataclass(frozen=True)
class Result:
    record: AuditRecord
    verdict: str
    reasons: list[str] = field(default_factory=list)
    is_same: bool = False


def not_run(record: AuditRecord, reason: str) -> Result:
    return Result(record, "not run", [reason])


def why_unfit(record: AuditRecord) -> str | None:
    """Why a record cannot be replayed at all."""
    if record.outcome != "done" or record.served_by is None:
        return f"It did not finish: its outcome is '{record.outcome}'."
    if record.served_by.origin is None:
        return "The runner was an upstream server, not fused. Only that server knows its weights."
    if not record.has_content:
        return "Its texts were not kept. Only requests made with audit_content = true have them."
    return None


def compare(old: AuditRecord, new: AuditRecord) -> Result:
    assert old.served_by is not None and new.served_by is not None
    differences = _differences(old.served_by, new.served_by)
    then, now = bytes(old.output), bytes(new.output)
    if then == now:
        return Result(old, "the same, to the byte", differences, is_same=True)
    if (runner := old.served_by.fingerprint_parts["runner"]) != "fused":
        differences.append(
            f"The runner was {runner}, not fused, so its last bits depend on the machine and on "
            "the requests beside it."
        )
    elif "image_settings" in old.served_by.fingerprint_parts:
        differences.append(
            "If it had an image: a vision tower runs in torch, not in fused, so its last bits "
            "depend on the CPU and the number of threads."
        )
    start = next(index for index, (a, b) in enumerate(zip_longest(then, now)) if a != b)
    excerpts = (text[max(0, start - 10) : start + EXCERPT_BYTES] for text in (then, now))
    was, is_now = (repr(each.decode(errors="ignore")) for each in excerpts)
    verdict = f"differs from byte {start} on: it was {was}, and is now {is_now}"
    return Result(old, verdict, differences or ["Nothing that is recorded explains it."])


def _differences(old: Provenance, new: Provenance) -> list[str]:
    differences = [
        _other_files(then, now)
        for then, now in ((old.origin, new.origin), (old.base, new.base))
        if then and (now is None or then.files_sha256 != now.files_sha256)
    ]
    for name in old.fingerprint_parts | new.fingerprint_parts:
        was, is_now = old.fingerprint_parts.get(name), new.fingerprint_parts.get(name)
        if was != is_now:
            cure = f" {CURES[name]}." if name in CURES else ""
            differences.append(
                f"The fingerprint's part '{name}' differs: it was {was}, and is now {is_now}.{cure}"
            )
    if (window := old.settings["max_context"]) != new.settings["max_context"]:
        differences.append(f"The window was {window}, and is now {new.settings['max_context']}.")
    return differences


def _other_files(then: Origin, now: Origin | None) -> str:
    used = f"those in {now.folder}" if now else "those that were used now"
    return f"Its files were not {used}. {missing_version(then)}"


def missing_version(origin: Origin) -> str:
    revision = f" (revision {origin.revision})" if origin.revision else ""
    return (
        f"It takes version {origin.version} of {origin.name}{revision}: import that, or name its "
        "folder in the config."
    )
