import codecs
import tomllib

import pytest

from gateway.settings import load_settings
from gateway.settings.errors import SettingsError
from tests.support.server import GRANITE, run

FILE = """
port = 1
host = "file"
threads = 1
dtype = "float16"
[[models]]
name = "a"
path = "org/a"
dtype = "float32"
aliases = ["x"]
[[models]]
path = "org/b"
kv_memory = "1.5GiB"
"""


@pytest.fixture
def load(tmp_path):
    def load(text=FILE, environ=None, **options):
        path = tmp_path / "inhouse.toml"
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return load_settings(str(path), environ=environ or {}, **options)

    return load


def test_flags_beat_variables_which_beat_the_file(load):
    settings = load(
        environ={"INHOUSE_PORT": "2", "INHOUSE_HOST": "env"}, flags={"port": "3", "host": None}
    )
    assert (settings.port, settings.host, settings.threads) == (3, "env", 1)
    assert [model.dtype for model in settings.models] == ["float32", "float16"]
    assert (settings.models[1].name, settings.models[1].kv_memory) == ("org/b", 3 * 2**29)
    assert {model.dtype for model in load(environ={"INHOUSE_DTYPE": "bfloat16"}).models} == {
        "bfloat16"
    }


def test_a_named_model_keeps_its_entry(load):
    settings = load(models=["a", "org/c@v2"], aliases=["x=org/c"])
    assert [(m.name, m.path, m.aliases) for m in settings.models] == [
        ("a", "org/a", []),
        ("org/c", "org/c@v2", ["x"]),
    ]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("prot = 1", "'prot' .* 'port'"),
        ("[[models]]\nname = 'a'\nalias = ['x']", "'alias' .* 'aliases'"),
        ("[[models]]\nname = 'a'\n[models.defaults]\ntemprature = 1", "'temperature'"),
        ("[models]\nname = 'a'", r"\[\[models\]\]"),
        ("[[models]]\ndtype = 'float32'", "`name` or a `path`"),
        ("[[models]]\nname = 'a'\n[[models]]\nname = 'b'\naliases = ['a']", "Two models"),
        ("dtype = 'fp16'", "dtype.*float16"),
        ("kv_memory = 'lots'", "kv_memory.*2GiB"),
        ("[[models]]\nname = 'a'\naliases = 'gpt-*'", "is a list"),
        ("port = 70000", "port"),
        ("version = 2", "Upgrade"),
        ('version = "one"', r"1\. Write version = 1"),
        ('home = "C:\\Users"', "single quotes"),
    ],
)
def test_a_mistake_is_named(load, text, words):
    with pytest.raises(SettingsError, match=words):
        load(text)


def test_an_unknown_variable_is_named_but_not_those_of_kubernetes(load, caplog):
    with pytest.raises(SettingsError, match="INHOUSE_THREADS"):
        load(environ={"INHOUSE_THREDS": "2"})
    injected = {
        "INHOUSE_PORT": "tcp://10.0.0.1:80",
        "INHOUSE_SERVICE_HOST": "10.0.0.1",
        "INHOUSE_PORT_80_TCP_PROTO": "tcp",
    }
    assert load(environ=injected) == load()
    assert "INHOUSE_PORT" in caplog.text


@pytest.mark.parametrize(("start", "encoding"), [(codecs.BOM_UTF8, "utf-8"), (b"", "utf-16")])
def test_a_file_from_windows_reads_the_same(load, start, encoding):
    assert load(start + FILE.replace("\n", "\r\n").encode(encoding)) == load()


def test_paths_start_from_the_file(load, tmp_path):
    [model] = load("[[models]]\npath = './models/m'\nchat_template = 't.jinja'").models
    assert (model.name, model.path) == ("m", str(tmp_path / "models/m"))
    assert model.chat_template == str(tmp_path / "t.jinja")


def test_the_default_config_applies_only_when_nothing_is_named(load):
    printed = run("config").stdout
    assert load(printed) == load_settings(environ={})
    first = tomllib.loads(printed)["models"][0]
    assert (first["name"], first["aliases"], first["defaults"]) == (
        GRANITE,
        ["gpt-*", "codex-*", "claude-*"],
        {"max_tokens": 2048},
    )
    assert [m.aliases for m in load_settings(models=[GRANITE], environ={}).models] == [[]]


def test_the_version_may_stand_in_quotes(tmp_path):
    (tmp_path / "c.toml").write_text('version = "1"')
    assert load_settings(str(tmp_path / "c.toml"), environ={}).version == 1
