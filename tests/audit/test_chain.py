"""`inhouse audit verify`, on logs that were tampered with, torn and rotated."""

import codecs
import gzip
import hashlib
import json
import random
import shutil

import pytest

from gateway.audit.appending import Appender
from gateway.audit.chain import Link, seal


def append(log, count):
    """As a server that starts, serves and stops. Some records span several blocks of a read."""
    texts = ("Grüße " * (4000 if index == 2 else 3) for index in range(count))
    appender = Appender(log)
    appender.append(json.dumps({"version": 1, "text": text}).encode() for text in texts)
    appender.sync()
    return log.read_bytes().splitlines(keepends=True)


@pytest.fixture
def check(inhouse, tmp_path):
    """Verifies these lines alone, as a reviewer does who has a copy of the log and no more."""

    def run(lines, *flags, status=1):
        (tmp_path / "copy").write_bytes(b"".join(lines))
        return inhouse("audit", "verify", tmp_path / "copy", *flags, status=status)

    return run


def test_the_chain_is_as_the_docs_say(log, inhouse):
    append(log, 2)
    previous = "0" * 64
    for number, line in enumerate(append(log, 2), 1):
        record = json.loads(line)
        assert (record["number"], record["previous"]) == (number, previous)
        previous = hashlib.sha256(line.rpartition(b',"hash":')[0]).hexdigest()
        assert record["hash"] == previous
    assert inhouse("audit", "verify", log).out == previous + "\n"


def test_any_changed_byte_is_found(log, check):
    lines, rng = append(log, 2), random.Random(0)
    text, noted = b"".join(lines), json.loads(lines[-1])["hash"]
    for place in rng.sample(range(len(text) - 1), 60):
        changed = text[:place] + bytes([text[place] ^ 1]) + text[place + 1 :]
        assert not check([changed], *(["--hash", noted] if place >= len(lines[0]) - 1 else [])).out


def test_each_kind_of_tampering_is_named(log, check):
    a, b, c, d, e = append(log, 5)
    assert "line 2: this record was changed" in check([a, b.replace(b"Gr", b"Kr"), c, d, e]).err
    assert "line 2: before this, records 2 to 3 were removed" in check([a, d, e]).err
    assert "line 1: before this, record 1 was removed" in check([b, c, d, e]).err
    swapped = check([a, d, b, c, e]).err
    assert "line 3: record 2 was reordered" in swapped and "removed" not in swapped
    assert "record 2 was reordered or repeated" in check([a, b, b, c]).err
    assert "line 2: this is no record" in check([a, b"{}\n", b]).err
    for tail in (b[:-2] + b" }\n", b[:-1] + b"x\n"):  # whole, but not as a record ends
        assert "line 2: this is no record" in check([a, tail]).err
    assert "no kill explains it" in check([a, b[:50] + b"\n", b, c]).err
    forged, _ = seal(b'{"version":1}', Link(1, json.loads(a)["hash"]), False, 0)
    assert "line 3: the record before this one was changed" in check([a, forged, c]).err


def test_a_noted_hash_finds_a_cut_off_end_and_a_rewritten_log(log, check, tmp_path):
    lines = append(log, 4)
    noted = check(lines[:3], status=0).out
    check(lines, "--hash", noted.upper(), status=0)
    for rest in (
        lines[:2],
        [*lines[:2], lines[2][:80]],
        lines[3:],
        [],
        append(tmp_path / "new", 2),
    ):
        assert "cut off" in check(rest, "--hash", noted).err
    assert "64 hex digits" in check(lines, "--hash", "").err


def test_a_server_does_not_build_on_an_end_that_was_cut_off(log, inhouse):
    lines = append(log, 4)
    log.write_bytes(b"".join(lines)[:-20])
    assert "end is cut off: record 4 was" in inhouse("audit", "verify", log, status=1).err
    append(log, 1)
    assert "record 4 was removed" in inhouse("audit", "verify", log, status=1).err


@pytest.mark.parametrize("length", [1, 30, 20_000, -30, -2, -1])
@pytest.mark.parametrize("then", ["restart", "tear again", "rotate"])
def test_a_torn_record_is_not_tampering(log, inhouse, length, then):
    """A kill leaves the start of a write, and a head that is behind."""
    head = log.with_name("audit.jsonl.head")

    def tear():
        size, old_head = log.stat().st_size, head.read_bytes()
        append(log, 3)
        whole, torn = log.read_bytes().removesuffix(b"\n").rsplit(b"\n", 1)
        assert len(whole) > size
        log.write_bytes(whole + b"\n" + (torn + b"\n")[:length])
        head.write_bytes(old_head)

    append(log, 1)
    tear()
    is_torn = length != -1  # without only its newline, it is whole
    assert ("a torn record" in inhouse("audit", "verify", log).err) == is_torn
    if then == "tear again":
        log.write_bytes(log.read_bytes() + b'\n{"vers')
    elif then == "rotate":
        log.rename(f"{log}.1")
    append(log, 2)
    said = inhouse("audit", "verify", log).err
    assert said.count("a torn record") == is_torn + (then == "tear again")
    assert f"chain of {6 - is_torn} records" in said


def test_the_chain_runs_through_rotation(log, inhouse, tmp_path):
    append(log, 2)
    oldest = log.with_name("audit.jsonl-20270131.gz")
    oldest.write_bytes(gzip.compress(log.read_bytes()))
    log.unlink()
    append(log, 2)
    middle = log.rename(f"{log}.1")
    append(log, 2)
    assert "chain of 6 records" in inhouse("audit", "verify", log).err
    assert "chain of 6 records" in inhouse("audit", "verify", *log.parent.iterdir()).err

    archived = shutil.move(middle, tmp_path / "archive")
    assert "records 3 to 4 were removed" in inhouse("audit", "verify", log, status=1).err
    inhouse("audit", "verify", log, archived)
    oldest.write_bytes(oldest.read_bytes()[:-9])
    assert f"Cannot read {oldest}" in inhouse("audit", "verify", log, status=1).err
    oldest.unlink()
    assert "Records 1 to 4 were in older files" in inhouse("audit", "verify", log).err


def test_a_copy_that_went_through_windows_is_the_same_log(log, check):
    lines = append(log, 3)
    saved = [codecs.BOM_UTF8, *(line.replace(b"\n", b"\r\n\r\n") for line in lines)]
    assert check(saved, status=0).out == check(lines, status=0).out
