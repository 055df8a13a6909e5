"""The Hub's rate limit, and the cache in which its library shares large files between models."""

import shutil
import time

import pytest
from huggingface_hub.utils._shared_blobs import publish_blob_to_shared_store

from tests.assets.samples import NAME, contents, hub_id, tiny_model, write_hub_cache

XET_HASH = "ab" * 32
WEIGHTS = tiny_model()["model.safetensors"]


def test_a_rate_limit_is_waited_out_for_as_long_as_it_asks(mirror, spawn, find):
    mirror.publish(tiny_model())
    mirror.limits["/revision/"] = [{"RateLimit": '"api";r=0;t=3'}]
    mirror.limits["/model.safetensors"] = [{"Retry-After": "2"}, {}]
    started = time.monotonic()
    log = spawn("pull", NAME).err
    assert time.monotonic() - started > 7
    assert (log.count("Waiting 3 s"), log.count("Waiting 2 s")) == (1, 2)
    assert contents(find()) == tiny_model()


@pytest.mark.parametrize(("seconds", "num_tries"), [(3600, 1), (1, 4)])
def test_a_rate_limit_that_lasts_says_what_to_do(mirror, spawn, seconds, num_tries):
    mirror.limits["/"] = [{"Retry-After": str(seconds)}] * 10
    log = spawn("pull", NAME, status=1).err
    assert f"again in {seconds} s" in log and "HF_TOKEN" in log
    assert len(mirror.requests) == num_tries


@pytest.fixture
def shared(hub_cache):
    """The model's folder in a cache whose shared blob was put there by the library itself."""
    repo = write_hub_cache(hub_cache, tiny_model()).parents[1]
    blob = repo / "blobs" / hub_id("model.safetensors", WEIGHTS)
    assert publish_blob_to_shared_store(
        blob_path=str(blob), xet_hash=XET_HASH, cache_dir=hub_cache, expected_size=len(WEIGHTS)
    )
    return repo


def carry(hub_cache, tmp_path, links):
    copy = shutil.move(hub_cache, tmp_path / "carried")
    for link in [path for path in copy.rglob("*") if path.is_symlink() and links != "whole"]:
        target = link.readlink()
        link.unlink()
        if links == "text":
            link.write_text(str(target))
        else:
            link.symlink_to(hub_cache.joinpath(link.parent.relative_to(copy), target).resolve())
    return copy


def test_a_shared_blob_is_served_where_it_lies(shared, find):
    assert contents(find()) == tiny_model()


@pytest.mark.parametrize("links", ["whole", "text", "absolute"])
def test_a_shared_blob_is_imported_and_checked(shared, hub_cache, tmp_path, inhouse, find, links):
    copy = carry(hub_cache, tmp_path, links)
    inhouse("import", copy)
    assert contents(find()) == tiny_model()
    blob = copy / "blobs" / XET_HASH[:2] / XET_HASH
    blob.chmod(0o644)
    blob.write_bytes(WEIGHTS[:-1] + b"2")
    assert "was altered" in inhouse("import", copy, status=1).err


def test_a_models_folder_that_left_its_shared_blob_behind_says_so(shared, tmp_path, inhouse):
    alone = shutil.copytree(shared, tmp_path / "usb" / shared.name, symlinks=True)
    error = inhouse("import", alone, status=1).err
    assert XET_HASH in error and "beside the models" in error
