"""The store's versions, its atomic changes, and `inhouse doctor`."""

import json
import resource
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from gateway.assets.store.reading import Store
from gateway.contract.errors import AssetError
from gateway.settings import Settings
from tests.assets.samples import NAME, contents, safetensors, tiny_model, write, write_hub_cache

INHOUSE = [sys.executable, "-m", "gateway"]


def state(home):
    """What the index names, with every file checked."""
    store = Store(Settings(home=str(home)))
    for name in store.index().assets:
        for version_id in store.version_ids(name):
            store.verify(store.manifest(name, version_id))
    return store.index()


def with_mounts(script):
    """Runs a shell script in a mount namespace of its own."""
    unshare = ["unshare", "--map-root-user", "--mount"]
    if not shutil.which("unshare") or subprocess.run([*unshare, "true"]).returncode:
        pytest.skip("no mount namespace can be made here")
    command = [*unshare, "sh", "-ec", script, "-", *INHOUSE]
    return subprocess.run(command, capture_output=True, text=True)


def findings(inhouse, *args, status):
    report = json.loads(inhouse("doctor", "--json", *args, status=status).out)
    assert (report["version"], report["ok"]) == (1, status == 0)
    return {check["subject"]: (check["status"], check["message"]) for check in report["checks"]}


def test_rollback_and_remove(inhouse, add_model, find, home):
    first, second = add_model(b"1"), add_model(b"2")
    assert contents(find()) == second
    inhouse("rollback", NAME)
    assert contents(find()) == first
    assert "no earlier version" in inhouse("rollback", NAME, status=1).err
    add_model(b"3")
    listed = json.loads(inhouse("list", "--json").out)
    assert [entry["state"] for entry in listed] == ["in use", "earlier", "rolled back"]
    assert contents(find(f"{NAME}@{listed[2]['id']}")) == second
    inhouse("rollback", NAME)
    inhouse("remove", "--old", NAME)
    assert contents(find()) == first and len(list((home / "versions").iterdir())) == 1
    assert f"holds {NAME}" in inhouse("remove", NAME, "other", status=1).err
    inhouse("remove", NAME)
    assert contents(home).keys() == {"index.json"}


def test_rollback_to_a_damaged_version_is_refused(inhouse, add_model, find):
    add_model(b"1")
    (find() / "model.safetensors").write_bytes(safetensors(b"x"))
    second = add_model(b"2")
    assert "wrong SHA-256" in inhouse("rollback", NAME, status=1).err
    assert contents(find()) == second


@pytest.mark.parametrize("path", ["config.json", "model.safetensors", "../manifest.json"])
def test_damage_fails_at_start_and_importing_repairs_it(add_model, find, path):
    files = add_model()
    damaged = find() / path
    damaged.write_bytes(damaged.read_bytes().replace(b"o", b"0"))
    with pytest.raises(AssetError, match=f"{damaged.name}.*Import {NAME} again"):
        find()
    add_model()
    assert contents(find()) == files


@pytest.mark.parametrize(
    ("index", "message"), [('{"version": 2}', "Upgrade"), ("{", "damaged"), (None, "is missing")]
)
def test_a_store_that_cannot_be_read_is_not_changed(inhouse, add_model, home, index, message):
    add_model()
    (home / "index.json").unlink()
    if index is not None:
        (home / "index.json").write_text(index)
    before = contents(home)
    assert message in inhouse("import", "source", status=1).err
    assert contents(home) == before


def test_the_default_store_is_in_the_data_folder(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "data"))
    assert Store(Settings()).home == tmp_path / "data" / "inhouse"


@pytest.mark.parametrize("command", [["import", "kit.tar"], ["rollback", NAME], ["remove", NAME]])
def test_a_kill_at_any_step_leaves_the_old_state_or_the_new(
    inhouse, add_model, home, monkeypatch, command
):
    add_model(b"3")
    add_model(b"4", "acme/other")
    inhouse("bundle", NAME, "acme/other", "-o", "kit.tar")
    inhouse("remove", NAME, "acme/other")
    add_model(b"1")
    add_model(b"2")
    script = Path(__file__).with_name("kill_at_each_step.py")
    subprocess.run([sys.executable, script, home, "copies", *command], check=True)

    *killed, finished = sorted(Path("copies").iterdir())
    old, new = state(home), state(finished)
    assert old != new and len(killed) > 5
    for copy in killed:
        assert state(copy) in (old, new)
        if state(copy) == old:  # running it again finishes the job, and leaves no litter
            monkeypatch.setenv("INHOUSE_HOME", str(copy))
            inhouse(*command)
            assert contents(copy) == contents(finished)


def test_changes_made_at_once_all_land(home):
    runs = []
    for index in range(4):
        write(Path(f"m{index}"), tiny_model(bytes([index]) * 2_000_000))
        command = [*INHOUSE, "import", f"m{index}", "--name", f"model{index % 2}"]
        runs.append(subprocess.Popen(command))
    assert [run.wait() for run in runs] == [0] * 4
    assert [len(versions.history) for versions in state(home).assets.values()] == [2, 2]


def test_a_write_that_fails_midway_changes_nothing(add_model, spawn, home):
    add_model()
    before = contents(home)
    write(Path("big"), tiny_model(bytes(3_000_000)))

    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (1_500_000, 1_500_000))

    assert "Free some space" in spawn("import", "big", status=1, preexec_fn=limit).err
    assert contents(home) == before


def test_a_full_disk_changes_nothing(inhouse, add_model, home):
    add_model()
    write(Path("big"), tiny_model(bytes(3_000_000)))
    inhouse("bundle", "big", "-o", "kit.tar")
    result = with_mounts(
        "mv home before; mkdir home; mount -t tmpfs -o size=1m none home; cp -a before/. home;"
        '"$@" import big || "$@" import kit.tar || cp -a home after'
    )
    assert result.stderr.count("No space left on device") == 2, result.stderr
    assert contents(Path("after")) == contents(Path("before"))


def test_a_read_only_store_serves(add_model, add_cl100k):
    add_model()
    add_cl100k()
    result = with_mounts(
        "mount --bind home home; mount -o remount,bind,ro home;"
        f'printf Hello | "$@" count; "$@" pull --missing {NAME}; "$@" remove {NAME}'
    )
    assert result.stdout.startswith(f"1\n{NAME} is in "), result.stderr
    assert "Run as a user who can write there" in result.stderr


def test_doctor_passes_a_sound_machine(inhouse, add_cl100k, real_files):
    add_cl100k()
    path = json.dumps(str(real_files["distilgpt2"]))
    config = f'optional_encodings = ["o200k_base"]\n[[models]]\nname = "m"\npath = {path}\n'
    Path("c.toml").write_text(config)
    found = findings(inhouse, "--config", "c.toml", status=0)
    assert "6 tokens" in found["model m"][1]
    assert found["encoding o200k_base"][0] == "warning"

    for line, cure in (('kv_memory = "99TB"', "lower kv_memory"), ('device = "cuda:99"', "driver")):
        Path("c.toml").write_text(config + line)
        assert cure in findings(inhouse, "--config", "c.toml", status=1)["devices and memory"][1]


def test_doctor_reports_every_failure_with_its_cure(
    inhouse, add_model, add_cl100k, find, home, hub_cache
):
    add_model()
    add_cl100k()
    (find() / "model.safetensors").write_bytes(safetensors(b"2" * 3000))
    next((home / "tiktoken").iterdir()).write_bytes(b"x")
    snapshot = write_hub_cache(hub_cache, tiny_model(), "acme/cached")
    (snapshot / "model.safetensors").write_bytes(safetensors(b"2" * 3000))
    found = findings(inhouse, "acme/absent", "acme/cached", status=1)
    failed = {
        subject: message for subject, (status, message) in found.items() if status == "failed"
    }
    assert failed.keys() == {
        f"stored {NAME}",
        "stored cl100k_base",
        "model acme/absent",
        "model acme/cached",
    }
    assert all("inhouse pull" in message for message in failed.values())
    assert "gone.toml" in findings(inhouse, "--config", "gone.toml", status=1)["settings"][1]
