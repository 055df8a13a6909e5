"""Which version is in use, and what a config needs on the sealed side."""

import json
import os
import re
import shutil
from pathlib import Path

import pytest

from gateway.assets.find.models import find_model
from gateway.commands.doctor import check_templates
from gateway.settings import load_settings
from tests.assets.samples import NAME, contents, tiny_model, write, write_hub_cache
from tests.support.server import Server


def configure(path, more=""):
    Path("c.toml").write_text(f'[[models]]\nname = "mine"\npath = "{path}"\n{more}')
    return load_settings("c.toml")


def test_remove_old_keeps_what_the_config_pins(inhouse, add_model, find):
    first = add_model(b"1")
    pin = f"{NAME}@{find().parent.name}"
    add_model(b"2")
    last = add_model(b"3")
    configure(pin)
    assert f"Kept {pin}" in inhouse("remove", "--old", NAME, "--config", "c.toml").out
    assert (contents(find(pin)), contents(find())) == (first, last)
    assert len(json.loads(inhouse("list", "--json").out)) == 2


def test_a_changed_tokenizer_does_not_displace_the_weights(inhouse, add_model, find):
    files = add_model()
    write(Path("other"), tiny_model(changed=True))
    result = inhouse("import", "other", "--name", NAME, "--tokenizer-only")
    assert "Keeping the whole" in result.err and "Imported" not in result.out
    inhouse("remove", "--old", NAME)
    assert contents(find()) == files


@pytest.mark.parametrize("step", [1, -1])
def test_the_unpinned_revision_goes_in_use(mirror, spawn, inhouse, find, step):
    main, old = [tiny_model(b"1"), tiny_model(b"2")][::step]
    mirror.publish(main)
    mirror.publish(old, ref="old")
    names = [NAME, f"{NAME}@old"][::step]
    spawn("bundle", *names, "-o", "kit.tar")
    assert contents(find()) == main
    spawn("pull", *names)
    assert contents(find()) == main
    inhouse("remove", NAME)
    inhouse("import", "kit.tar")
    assert (contents(find()), contents(find(f"{NAME}@old"))) == (main, old)


def test_a_relative_folder_is_found_by_its_name(inhouse):
    write(Path("models/ft"), tiny_model())
    configure("models/ft")
    inhouse("bundle", "mine", "--config", "c.toml", "-o", "kit.tar")
    shutil.rmtree("models")
    inhouse("import", "kit.tar")
    settings = configure("models/ft")
    assert contents(find_model(settings, settings.models[0])) == tiny_model()


def test_a_tag_on_mains_commit_crosses(inhouse, find, hub_cache):
    snapshot = write_hub_cache(hub_cache, tiny_model())
    write(snapshot.parents[1], {"refs/v2": snapshot.name.encode()})
    inhouse("bundle", f"{NAME}@v2", "-o", "kit.tar")
    shutil.rmtree(hub_cache)
    inhouse("import", "kit.tar")
    assert contents(find(f"{NAME}@v2")) == tiny_model()


def test_doctor_reads_the_chat_template():
    settings = configure(NAME, 'chat_template = "chat.jinja"')
    assert [finding.status for finding in check_templates(settings)] == ["failed"]
    Path("chat.jinja").write_text("{{ messages }}")
    assert [finding.status for finding in check_templates(settings)] == ["ok"]


def test_import_takes_a_sha256sum_line_and_no_pipe(inhouse, add_model):
    add_model()
    line = inhouse("bundle", NAME, "-o", "kit.tar").out
    inhouse("import", "kit.tar", "--sha256", line)
    assert "64 hex digits" in inhouse("import", "kit.tar", "--sha256", line[:63], status=1).err
    os.mkfifo("pipe")
    assert "not a regular file" in inhouse("import", "pipe", status=1).err


BOTH = f'[[models]]\nname = "new"\npath = "{NAME}"\n[[models]]\nname = "old"\npath = "{NAME}@old"\n'


@pytest.mark.parametrize("way", ["pull", "import"])
@pytest.mark.parametrize("config", [BOTH, ""])
def test_a_pinned_revision_takes_the_plain_name_only_with_a_word(
    mirror, spawn, inhouse, find, way, config
):
    main, old = tiny_model(b"1"), tiny_model(b"2")
    mirror.publish(main)
    mirror.publish(old, ref="old")
    spawn("bundle", f"{NAME}@old", "-o", "old.tar", env=os.environ | {"INHOUSE_HOME": "other"})
    spawn("pull", NAME)
    Path("c.toml").write_text(config)
    said = spawn(way, f"{NAME}@old" if way == "pull" else "old.tar", "--config", "c.toml").err
    if config:
        inhouse("remove", "--old", NAME, "--config", "c.toml")
        assert "stays in use" in said
    else:
        assert f"{NAME} now means" in said and contents(find()) == old
        inhouse(*re.search(r"`inhouse (.*?)` undoes", said)[1].split())
    assert (contents(find()), contents(find(f"{NAME}@old"))) == (main, old)


def test_a_pin_does_not_hide_a_plain_name_that_is_in_the_hub_cache(mirror, spawn, find, hub_cache):
    main, old = tiny_model(b"1"), tiny_model(b"2")
    write_hub_cache(hub_cache, main)
    mirror.publish(old, ref="old")
    Path("c.toml").write_text(BOTH)
    spawn("pull", "--missing", "--config", "c.toml")
    assert (contents(find()), contents(find(f"{NAME}@old"))) == (main, old)


@pytest.mark.parametrize("flags", [["--old"], []])
def test_what_a_running_server_may_load_outlasts_its_removal(
    inhouse, add_model, find, home, quick_model, flags
):
    inhouse("import", quick_model, "--name", NAME)
    first = find()
    with Server(NAME, env={"INHOUSE_LOAD": "on_demand"}) as server:
        add_model()
        assert "running server" in inhouse("remove", *flags, NAME).out
        assert server.complete()["choices"]
    add_model()
    inhouse("remove", "--old", NAME)
    assert not first.exists()
