"""Bundles: the same bytes each time, and no damage to one gets into the store."""

import hashlib
import io
import json
import os
import random
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest

from tests.assets.samples import (
    NAME,
    contents,
    safetensors,
    safetensors_header,
    tiny_model,
    write,
)

# ru_maxrss is inherited from the parent; the kernel's own high-water mark starts afresh at exec.
PEAK_MEMORY = """
import sys
from gateway.cli import main
assert main(sys.argv[1:]) == 0
print(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
"""


@pytest.fixture
def kit(inhouse, add_model):
    """A bundle of a later version of a model that the store holds."""
    add_model(b"2" * 3000)
    inhouse("bundle", NAME, "-o", "kit.tar")
    inhouse("remove", NAME)
    add_model(b"1" * 3000)
    return Path("kit.tar").read_bytes()


def members(data):
    with tarfile.open(fileobj=io.BytesIO(data)) as tar:
        return [(member, tar.extractfile(member).read()) for member in tar]


def write_tar(items):
    with tarfile.open("kit.tar", "w") as tar:
        for member, data in items:
            member.size = len(data)
            tar.addfile(member, io.BytesIO(data))


@pytest.mark.parametrize("names", [[], [NAME]])
def test_a_drafter_is_pulled_and_bundled_with_its_model(
    mirror, spawn, find, monkeypatch, tmp_path, names
):
    mirror.publish(tiny_model(), NAME)
    mirror.publish(small := tiny_model(b"2" * 300), "acme/small")
    Path("c.toml").write_text(f'[[models]]\nname = "{NAME}"\ndraft = "acme/small"')
    assert "acme/small" in spawn("pull", "--config", "c.toml", *names).out
    spawn("bundle", "--config", "c.toml", "-o", "kit.tar", *names)
    monkeypatch.setenv("INHOUSE_HOME", str(tmp_path / "sealed"))
    spawn("import", "kit.tar")
    assert contents(find("acme/small")) == small


def test_what_the_config_names_is_pulled_and_crosses(mirror, spawn, find, cl100k, monkeypatch):
    granite, minilm = "ibm-granite/granite-4.0-350m", "sentence-transformers/all-MiniLM-L6-v2"
    mirror.publish(tiny_model(), granite)
    mirror.publish(tiny_model(b"2" * 3000), minilm)
    mirror.routes["/tiktoken/cl100k_base.tiktoken"] = cl100k
    result = spawn("bundle", "-o", "kit.tar")
    sha256 = hashlib.sha256(Path("kit.tar").read_bytes()).hexdigest()
    assert result.out == f"{sha256}  kit.tar\n"
    assert "without o200k_base" in result.err

    monkeypatch.setenv("INHOUSE_HOME", "sealed")
    mirror.requests.clear()
    assert sha256 in spawn("import", "kit.tar", "--sha256", "0" * 64, status=1).err
    spawn("import", "kit.tar", "--sha256", sha256.upper())
    assert contents(find(granite)) == tiny_model()
    again = spawn("bundle", "cl100k_base", minilm, granite, "-o", "again.tar")
    assert again.out.split()[0] == sha256
    assert mirror.requests == []


@pytest.mark.parametrize("seed", range(8))
def test_any_model_comes_back_the_same(inhouse, find, tmp_path, seed):
    rng = random.Random(seed)
    shards = {
        "".join(rng.choices("aé語 -", k=rng.randint(1, 70))) + f"{i}.safetensors": safetensors(
            rng.randbytes(rng.choice([0, 1, 443, 512, 10240, 1 << 20]))
        )
        for i in range(rng.randint(1, 4))
    }
    index = json.dumps({"weight_map": dict(enumerate(shards))}).encode()
    files = tiny_model() | shards | {"model.safetensors.index.json": index}
    del files["model.safetensors"]
    folder = write(tmp_path / "disk" / "tiny", files)
    first = inhouse("bundle", folder, "-o", "kit.tar").out
    os.utime(folder / "config.json", (seed, seed))
    (tmp_path / "disk").rename(tmp_path / "moved")
    assert inhouse("bundle", "moved/tiny", "-o", "kit.tar").out == first
    inhouse("import", "kit.tar")
    assert contents(find(folder)) == files  # the folder is gone; its name finds the stored copy


def test_a_bundle_cut_anywhere_is_refused(inhouse, kit, home):
    before = contents(home)
    for size in [*range(0, len(kit), 512), *random.Random(0).sample(range(len(kit)), 30)]:
        Path("kit.tar").write_bytes(kit[:size])
        assert "kit.tar" in inhouse("import", "kit.tar", status=1).err
        assert contents(home) == before


def test_a_changed_byte_is_refused_or_was_padding(inhouse, kit, home, find):
    rng, before, refused = random.Random(0), contents(home), 0
    for _ in range(100):
        data = bytearray(kit)
        data[rng.randrange(rng.choice([1500, len(kit)]))] ^= 1 << rng.randrange(8)
        Path("kit.tar").write_bytes(data)
        if inhouse("import", "kit.tar", status=None).status == 0:
            assert contents(find()) == tiny_model(b"2" * 3000)
            inhouse("rollback", NAME)
            inhouse("remove", "--old", NAME)
        else:
            refused += 1
        assert contents(home) == before
    assert refused > 50


def test_an_altered_file_is_named(inhouse, kit):
    Path("kit.tar").write_bytes(kit.replace(b"2" * 99, b"3" * 99))
    assert f"model.safetensors of {NAME}" in inhouse("import", "kit.tar", status=1).err


@pytest.mark.parametrize("name", ["../../../evil", "{tmp}/evil", "a\\..\\evil", "C:evil", "evil"])
def test_a_member_that_is_not_listed_is_named(inhouse, kit, home, tmp_path, name):
    before = contents(home)
    write_tar([*members(kit), (tarfile.TarInfo(name.format(tmp=tmp_path)), b"x")])
    assert "evil" in inhouse("import", "kit.tar", status=1).err
    assert contents(home) == before and list(tmp_path.rglob("*evil")) == []


@pytest.mark.parametrize("kind", [tarfile.SYMTYPE, tarfile.LNKTYPE, tarfile.FIFOTYPE])
def test_a_member_that_is_not_a_file_is_named(inhouse, kit, kind):
    *others, (last, _) = members(kit)
    last.type, last.linkname = kind, "../outside"
    write_tar([*others, (last, b"")])
    assert last.name in inhouse("import", "kit.tar", status=1).err


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (b'"version": 1', b'"version": 2', "Upgrade inhouse"),
        (b'"config.json"', b'"../config.json"', "outside the store"),
        (b'"model"', b'"encoding"', "wrong files"),
    ],
)
def test_a_bad_listing_is_refused(inhouse, kit, old, new, message):
    (first, listing), *others = members(kit)
    write_tar([(first, listing.replace(old, new)), *others])
    assert message in inhouse("import", "kit.tar", status=1).err


def test_a_tokenizer_bundle_does_not_displace_the_weights(inhouse, add_model, find):
    files = add_model()
    inhouse("bundle", NAME, "--tokenizer-only", "-o", "kit.tar")
    assert len(members(Path("kit.tar").read_bytes())) == 3
    inhouse("import", "kit.tar")
    assert contents(find()) == files


def test_a_failed_bundle_keeps_the_old_file(inhouse, add_model, find, monkeypatch):
    add_model()
    (find() / "model.safetensors").write_bytes(safetensors(b"2" * 3000))
    # Real weights are not small.
    monkeypatch.setattr("gateway.assets.find.places.SMALL_FILE", 1000)
    write(Path("out"), {"kit.tar": b"old"})
    assert "wrong SHA-256" in inhouse("bundle", NAME, "-o", "out/kit.tar", status=1).err
    assert contents(Path("out")) == {"kit.tar": b"old"}


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_memory_stays_under_200_mb(inhouse):
    size, weights = 250_000_000, write(Path("big"), tiny_model()) / "model.safetensors"
    weights.write_bytes(safetensors_header(size))
    os.truncate(weights, weights.stat().st_size + size)
    for args in (["bundle", "big", "-o", "kit.tar"], ["import", "kit.tar"], ["import", "big"]):
        output = subprocess.check_output([sys.executable, "-c", PEAK_MEMORY, *args])
        assert int(output.split()[-1]) * 1024 < 200_000_000
    Path("kit.tar").unlink()
    inhouse("remove", "big")
