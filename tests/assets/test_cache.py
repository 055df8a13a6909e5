"""`inhouse prepare`, and the cache of quantised weights."""

import gc
import json
import os
import random
import re
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest
import torch

from adapters.runners.fused.cache import Cache
from adapters.runners.fused.libraries import runnable_libraries
from adapters.system import machine
from tests.support.server import Server
from tests.support.tiny import save_model

pytestmark = pytest.mark.skipif(not runnable_libraries(), reason="needs the fused runner")

SITE_TEXT = "Der Patient klagt über Schwindel.\n\n患者は頭痛を訴えている。\n"


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    return save_model(tmp_path_factory.mktemp("original"), dtype=torch.bfloat16)


@pytest.fixture(autouse=True)
def cache(home, original, monkeypatch, tmp_path):
    shutil.copytree(original, "model")
    monkeypatch.setenv("INHOUSE_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("INHOUSE_DEVICE", "cpu")
    return tmp_path / "cache"


@pytest.fixture
def prepare(inhouse):
    """Returns whether the work was done afresh, and the entry."""

    def run(quantize="int8", model="./model"):
        line = inhouse("prepare", model, "--quantize", quantize).out
        tense, path = re.fullmatch(r".*: int\d (is|was) ready, .* in (.*)\n", line).groups()
        return tense == "is", Path(path)

    return run


def answer(server):
    reply = server.chat("Grüß dich! 你好", logprobs=True, ignore_eos=True)
    return reply["choices"], reply["system_fingerprint"]


def test_a_server_maps_what_was_prepared_and_answers_alike_with_nowhere_to_write(inhouse, cache):
    assert "100%" in inhouse("prepare", "./model", "--quantize", "int4").err
    [entry] = cache.glob("*.weights")
    with Server("./model", "--quantize", "int4") as server:
        assert "Quantising" not in server.log
        assert str(entry) in Path(f"/proc/{server.process.pid}/maps").read_text()
        shutil.rmtree(cache)
        expected = answer(server)

    cache.write_text("a file, which even root cannot write into")
    with Server("./model", "--quantize", "int4") as server:
        assert re.search(r"Cannot keep .* each load takes \d+ s more\. Set cache_dir", server.log)
        assert answer(server) == expected
    assert "Set cache_dir" in inhouse("prepare", "./model", "--quantize", "int4", status=1).err


def test_a_server_fills_the_cache_itself(prepare):
    with Server("./model", "--quantize", "int8") as server:
        assert "`inhouse prepare` does this ahead of time" in server.log
    assert not prepare()[0]


def test_all_that_shapes_the_weights_is_in_the_key(prepare, monkeypatch):
    entries = [prepare(), prepare("int4")]

    weights = Path("model/model.safetensors")  # one bit, with the same size and date
    before, data = weights.stat(), bytearray(weights.read_bytes())
    data[len(data) // 4 * 2] ^= 1
    weights.write_bytes(data)
    os.utime(weights, ns=(before.st_atime_ns, before.st_mtime_ns))
    entries.append(prepare())

    config = Path("model/config.json")
    config.write_text(json.dumps(json.loads(config.read_text()) | {"rms_norm_eps": 0.01}))
    entries.append(prepare())
    Path("model/chat_template.jinja").write_text("{{ messages[0].content }}")
    entries.append(prepare())
    Path("site.txt").write_text(SITE_TEXT)
    monkeypatch.setenv("INHOUSE_CALIBRATION_TEXT", "site.txt")
    entries.append(prepare())
    for name in list(runnable_libraries())[1:]:
        monkeypatch.setenv("INHOUSE_INSTRUCTION_SET", name)
        entries.append(prepare())

    assert all(is_new for is_new, _ in entries)
    assert len(set(entries)) == len(entries)


def test_where_a_model_lies_and_the_threads_are_not(prepare, monkeypatch):
    _, entry = prepare()
    shutil.copytree("model", "modèle")
    monkeypatch.setenv("INHOUSE_THREADS", "3")
    assert prepare(model="./modèle") == (False, entry)


def test_a_damaged_entry_is_made_again(prepare, caplog):
    (_, entry), (_, other) = prepare(), prepare("int4")
    sound, rng = entry.read_bytes(), random.Random(0)
    damaged = [b"", sound[:10], sound[:-1], sound + b"\0", other.read_bytes()]
    for at in (0, *rng.sample(range(len(sound)), 3), *range(len(sound) - 25, len(sound), 4)):
        damaged.append(sound[:at] + bytes([sound[at] ^ 0x10]) + sound[at + 1 :])
    for data in damaged:
        entry.write_bytes(data)
        assert prepare() == (True, entry)
        assert "quantised again" in caplog.text
        assert entry.read_bytes() == sound


def test_the_least_recently_used_goes_first_and_others_files_stay(prepare, cache, monkeypatch):
    _, first = prepare()
    _, second = prepare("int4")
    (left_by_a_crash := cache / f"{first.name}.0123abcd.partial").write_bytes(bytes(50_000))
    (foreign := cache / "notes.weights").write_bytes(bytes(1_000_000))
    for old in (first, second, left_by_a_crash, foreign):
        os.utime(old, (1, 1))
    assert prepare() == (False, first)

    monkeypatch.setenv("INHOUSE_CACHE_SIZE", str(2 * first.stat().st_size + 1000))
    Path("model/chat_template.jinja").write_text("{{ messages[0].content }}")
    _, third = prepare()
    assert set(cache.glob("*.weights*")) == {first, third, foreign}


def test_a_server_with_a_smaller_bound_still_uses_an_entry(prepare, monkeypatch):
    _, entry = prepare()
    shutil.copytree("model", "copy")
    monkeypatch.setenv("INHOUSE_CACHE_SIZE", "1KB")
    assert prepare(model="./copy") == (False, entry)


def test_mapped_weights_are_not_free_memory(prepare, cache, monkeypatch):
    _, entry = prepare()
    steady = psutil.virtual_memory()._replace(available=10**10)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: steady)
    gc.collect()
    before = machine.available_memory(root=cache)  # which has no cgroups
    weights = Cache(cache, 0).open(entry.stem)
    assert machine.available_memory(root=cache) == before - entry.stat().st_size
    del weights
    assert machine.available_memory(root=cache) == before


def test_processes_that_prepare_at_once_leave_one_sound_entry(spawn, prepare, cache):
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda _: spawn("prepare", "./model", "--quantize", "int8"), range(2)))
    assert sorted(path.suffix for path in cache.iterdir()) == [".digest", ".weights"]
    assert not prepare()[0]


def test_what_cannot_be_prepared_says_why(inhouse, prepare, monkeypatch):
    def refusal(*args):
        return inhouse("prepare", *args, status=1).err

    assert "Add --quantize int8" in refusal("./model")
    save_model(Path("other"), "gpt_neox", num_key_value_heads=None)
    assert "not one that the C core has" in refusal("./other", "--quantize", "int8")

    monkeypatch.setenv("INHOUSE_CACHE_SIZE", str(prepare()[1].stat().st_size + 1000))
    save_model(Path("second"), initializer_range=0.1)
    assert "do not fit cache_size" in refusal("./model", "./second", "--quantize", "int8")
    monkeypatch.setenv("INHOUSE_CACHE_SIZE", "1KB")
    assert "raise cache_size" in refusal("./model", "--quantize", "int4")


def test_a_sites_text_is_read_as_people_save_it(inhouse, prepare, monkeypatch):
    monkeypatch.setenv("INHOUSE_CALIBRATION_TEXT", "site.txt")
    Path("site.txt").write_text(SITE_TEXT)
    _, entry = prepare()
    untidy = "\n" + SITE_TEXT.replace("\n\n", "\n \n\n") + "\n"
    for encoding in ("utf-8-sig", "utf-16"):
        Path("site.txt").write_text(untidy, encoding, newline="\r\n")
        assert prepare() == (False, entry)

    for data, words in (
        (b" \n", "is empty"),
        ("Müller".encode("latin-1"), "not UTF-8"),
        (b"a" * 50_001, "more than 50,000 characters"),
    ):
        Path("site.txt").write_bytes(data)
        assert words in inhouse("prepare", "./model", "--quantize", "int8", status=1).err


def test_doctor_runs_the_known_answers_and_looks_at_the_cache(inhouse, cache, monkeypatch):
    def findings():
        report = json.loads(inhouse("doctor", "--json", "./model", status=None).out)
        return {check["subject"]: check["status"] for check in report["checks"]}

    monkeypatch.setenv("INHOUSE_QUANTIZE", "int8")
    sound = {f"core {name}": "ok" for name in runnable_libraries()} | {"cache": "ok"}
    assert sound.items() <= findings().items()
    cache.write_text("in the way")
    monkeypatch.setenv("INHOUSE_CALIBRATION_TEXT", "absent.txt")
    assert {"cache": "warning", "calibration text of model": "failed"}.items() <= findings().items()
