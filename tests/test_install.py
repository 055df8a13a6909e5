"""inhouse works when installed outside the checkout, and as the Dockerfile runs it."""

import importlib.util
import json
import os
import platform
import re
import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path
from urllib.parse import urlsplit

import pytest

from tests.support.server import Server

ROOT = Path(__file__).parents[1]
DOCKERFILE = (ROOT / "Dockerfile").read_text().replace("\\\n", " ")
STRANGER = 54321  # a UID with no passwd entry
# In a mount namespace: every disk read-only, and a /tmp that is too. Then another UID.
READ_ONLY = f"""
    for folder in "$PWD" "$INHOUSE_HOME" /tmp /var/tmp /; do
        mount -o remount,bind,ro "$(findmnt -no TARGET -T "$folder" | tail -1)" || exit
    done
    exec unshare --map-user={STRANGER} --map-group=0 "$@"
"""


def call(*command, **options):
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def instructions(name):
    return re.findall(rf"^{name} +(.*)$", DOCKERFILE, re.MULTILINE)


def pip(python, command, *args):
    no_fetch = ["--no-build-isolation"] if importlib.util.find_spec("hatchling") else []
    call(python, "-m", "pip", command, "--no-deps", "--no-cache-dir", *no_fetch, *args)


def install(folder, requirement):
    """A new environment, which borrows this one's libraries but not its link to the checkout."""
    venv.create(folder, symlinks=True)
    site = Path(sysconfig.get_path("purelib", vars={"base": folder}))
    (site / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    python = folder / "bin/python"
    pip(python, "install", "--ignore-installed", requirement)
    located = call(python, "-c", "import gateway; print(gateway.__file__)", cwd=folder)
    assert Path(located.strip()).is_relative_to(folder)
    return folder / "bin"


@pytest.fixture(scope="module")
def model(tmp_path_factory, quick_model):
    return shutil.copytree(quick_model, tmp_path_factory.mktemp("models") / "tiny")


@pytest.fixture(scope="module")
def from_wheel(tmp_path_factory):
    """The wheel is built from no more than what the Dockerfile copies."""
    source, folder = tmp_path_factory.mktemp("source"), tmp_path_factory.mktemp("wheel")
    allowed = (ROOT / ".dockerignore").read_text().split()
    for line in (line for line in instructions("COPY") if not line.startswith("--from")):
        for name in line.split()[:-1]:
            assert f"!{name}" in allowed
            (source / name).parent.mkdir(exist_ok=True)
            if (ROOT / name).is_dir():
                ignore = shutil.ignore_patterns("__pycache__", "*.so")
                shutil.copytree(ROOT / name, source / name, ignore=ignore)
            else:
                shutil.copy(ROOT / name, source / name)
    pip(sys.executable, "wheel", "--wheel-dir", folder, source)
    return install(folder / "venv", *folder.glob("*.whl"))


def test_a_wheel_has_the_default_config(from_wheel, tmp_path):
    printed = call(from_wheel / "inhouse", "config", cwd=tmp_path)
    assert printed == (ROOT / "config/default.toml").read_text()


@pytest.mark.skipif(
    platform.machine() != "x86_64" or not shutil.which("cc"), reason="has no C core"
)
def test_a_wheel_suits_any_python_and_an_old_glibc(from_wheel):
    [wheel] = from_wheel.parents[1].glob("*.whl")
    assert wheel.name.endswith("-py3-none-manylinux_2_28_x86_64.whl")
    report = " ".join(call(sys.executable, "-m", "auditwheel", "show", wheel).split())
    assert int(re.search(r'platform tag: "manylinux_2_(\d+)', report)[1]) <= 28


def test_it_serves_when_installed_from_a_git_url_with_no_compiler(model, tmp_path, monkeypatch):
    if not (ROOT / ".git").exists():
        pytest.skip("this is not a Git checkout")
    monkeypatch.setenv("CC", "false")
    commands = install(tmp_path / "venv", f"git+{ROOT.as_uri()}")
    with Server(model, command=[commands / "inhouse"], cwd=tmp_path) as server:
        assert server.chat(ignore_eos=True)["usage"]["completion_tokens"] == 8


def test_a_wheel_serves_as_the_image_does_as_any_uid_and_read_only(from_wheel, model, tmp_path):
    [variables], [entrypoint], [command] = map(instructions, ("ENV", "ENTRYPOINT", "CMD"))
    store = tmp_path / "store"
    env = dict(pair.split("=") for pair in variables.split()) | {
        "PATH": f"{from_wheel}:{os.environ['PATH']}",
        "INHOUSE_HOME": str(store),
        "INHOUSE_CACHE_DIR": str(tmp_path / "cache"),
        "INHOUSE_HOST": "127.0.0.1",
    }
    env |= {name: os.environ[name] for name in ["INHOUSE_THREADS"] if name in os.environ}
    call("inhouse", "import", model, "--name", "acme/tiny", env=env, umask=0o022)
    assert all(path.stat().st_mode & 0o004 for path in store.rglob("*")), "any UID must read it"

    clean = ["env", "-i", *(f"{name}={value}" for name, value in env.items())]
    confined = [*clean, "unshare", "-rm", "sh", "-c", READ_ONLY, "sh"]
    probe = subprocess.run([*confined, "true"], capture_output=True, text=True, cwd=tmp_path)
    if probe.returncode == 0:
        check = f'test "$(id -u)" = {STRANGER} && ! id -un && ! touch store/a && ! touch /tmp/a'
        call(*confined, "sh", "-c", check, cwd=tmp_path)
    start = (clean if probe.returncode else confined) + json.loads(entrypoint)

    assert json.loads(command) == ["serve"]  # which Server adds
    with Server("acme/tiny", "--quantize", "int8", command=start, cwd=tmp_path) as server:
        assert server.chat(ignore_eos=True)["usage"]["completion_tokens"] == 8
        assert probe.returncode or "Cannot keep the quantised weights" in server.log
        health_check = json.loads(instructions("HEALTHCHECK")[0].partition("CMD")[2])
        env["INHOUSE_PORT"] = str(urlsplit(server.url).port)
        call(*health_check, env=env)
    assert subprocess.run(health_check, env=env, capture_output=True).returncode == 1
    if probe.returncode:
        pytest.skip(f"it served, but unconfined, for want of namespaces: {probe.stderr}")
