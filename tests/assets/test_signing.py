"""Who vouches for a model: signed bundles, and the `signers` setting."""

import codecs
import json
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.assets.samples import NAME, contents, tiny_model, write
from tests.support.server import CHAT, Server, user, wait_for

pytestmark = pytest.mark.skipif(not shutil.which("ssh-keygen"), reason="it needs OpenSSH")
SIGNER = "ml@bank.example"


def keygen(*args, **options):
    return subprocess.run(["ssh-keygen", *args], check=True, capture_output=True, **options)


def allow(key="ours", options=""):
    Path("allowed").write_text(
        f"# the ML team\n\n{SIGNER} {options} {Path(f'{key}.pub').read_text()}"
    )


@pytest.fixture
def keys():
    for name in ("ours", "theirs"):
        keygen("-q", "-t", "ed25519", "-N", "", "-f", name)
    allow()


@pytest.fixture
def kit(keys, inhouse):
    inhouse(
        "bundle", write(Path("tiny"), tiny_model()).absolute(), "-o", "kit.tar", "--sign", "ours"
    )
    return Path("kit.tar")


def resign(key, namespace="inhouse"):
    signed = keygen("-Y", "sign", "-f", key, "-n", namespace, input=Path("kit.tar").read_bytes())
    Path("kit.tar.sig").write_bytes(signed.stdout)


def test_openssh_checks_it_and_the_bundle_is_the_same(kit, inhouse):
    check = ["-Y", "verify", "-f", "allowed", "-I", SIGNER, "-n", "inhouse", "-s", "kit.tar.sig"]
    assert b'Good "inhouse" signature' in keygen(*check, input=kit.read_bytes()).stdout
    inhouse("bundle", "./tiny", "-o", "plain.tar")
    assert Path("plain.tar").read_bytes() == kit.read_bytes()
    inhouse("bundle", "./tiny", "-o", "kit.tar", "--sign", "theirs")  # over the old signature
    assert "is foreign" in inhouse("import", kit, "--signers", "allowed", status=1).err


def test_a_key_that_is_only_in_an_agent_signs(keys, inhouse, monkeypatch, tmp_path_factory):
    """As a hardware key's does."""
    socket = tmp_path_factory.mktemp("a") / "s"
    agent = subprocess.Popen(["ssh-agent", "-D", "-a", socket], stdout=subprocess.DEVNULL)
    try:
        wait_for(socket.exists)
        monkeypatch.setenv("SSH_AUTH_SOCK", str(socket))
        subprocess.run(["ssh-add", "-q", "ours"], check=True)
        Path("ours").unlink()
        write(Path("tiny"), tiny_model())
        inhouse("bundle", "./tiny", "-o", "kit.tar", "--sign", "ours.pub")
    finally:
        agent.kill()
        agent.wait()
    assert f"signed by {SIGNER}" in inhouse("import", "kit.tar", "--signers", "allowed").out


def test_list_and_doctor_name_the_signer(kit, inhouse):
    assert "which was not checked" in inhouse("import", kit).err
    assert "SIGNER" not in inhouse("list").out
    inhouse("import", kit, "--signers", "allowed")
    assert inhouse("list").out.split()[-1] == SIGNER
    [listed] = json.loads(inhouse("list", "--json").out)
    assert listed["signer_key"] in keygen("-l", "-f", "ours.pub").stdout.decode().split()
    Path("none.toml").write_text("")
    assert f"signed by {SIGNER}" in inhouse("doctor", "--config", "none.toml", status=None).out


def test_files_that_were_saved_on_windows_do(kit, inhouse):
    for path in (Path("allowed"), Path("kit.tar.sig")):
        path.write_bytes(codecs.BOM_UTF8 + path.read_bytes().replace(b"\n", b"\r\n") + b"\r\n")
    assert f"signed by {SIGNER}" in inhouse("import", kit, "--signers", "allowed").out


def test_a_list_can_be_shared_with_git(kit, inhouse):
    key = Path("ours.pub").read_text()
    Path("allowed").write_text(
        f'dev namespaces="*,!inhouse" {key}{SIGNER} namespaces="git,in*" {key}'
    )
    assert f"signed by {SIGNER}" in inhouse("import", kit, "--signers", "allowed").out


def edit(name, change):
    Path(name).write_bytes(change(Path(name).read_bytes()))


FAULTS = {
    "no signature": (lambda: Path("kit.tar.sig").unlink(), "signature is missing"),
    "another key": (lambda: resign("theirs"), "is foreign"),
    "for git": (lambda: resign("ours", "git"), "is foreign"),
    "key only for git": (lambda: allow(options='namespaces="git"'), "is foreign"),
    "expired key": (lambda: allow(options='valid-before="20200101"'), "has expired"),
    "bare key": (lambda: shutil.copy("ours.pub", "allowed"), "a name and a public key"),
    "no list": (lambda: Path("allowed").unlink(), "Cannot read allowed"),
    "cut off": (lambda: edit("kit.tar.sig", lambda data: data[:150]), "is damaged"),
    "empty": (lambda: edit("kit.tar.sig", lambda data: b""), "is damaged"),
    "binary": (lambda: edit("kit.tar.sig", lambda data: b"\x80" + data), "is damaged"),
    "longer bundle": (lambda: edit("kit.tar", lambda data: data + b"\0"), "does not match"),
    "other weights": (lambda: edit("kit.tar", lambda d: d.replace(b"111", b"222")), "not match"),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_bad_signature_changes_nothing_and_is_named(kit, inhouse, add_model, home, fault):
    add_model()
    before, (spoil, words) = contents(home), FAULTS[fault]
    spoil()
    assert words in inhouse("import", kit, "--signers", "allowed", status=1).err
    assert contents(home) == before


def test_with_the_setting_nothing_unsigned_is_imported(kit, inhouse, cl100k, home):
    write(Path("etc"), {"inhouse.toml": b"signers = '../allowed'"})
    Path("ranks").write_bytes(cl100k)
    for source in ("tiny", "ranks"):
        refusal = inhouse("import", source, "--config", "etc/inhouse.toml", status=1)
        assert "nothing unsigned is imported" in refusal.err
    assert "is empty" in inhouse("import", kit, "--signers", "", status=1).err
    assert not home.exists()
    inhouse("import", kit, "--config", "etc/inhouse.toml")


def test_only_what_came_in_signed_is_served(keys, inhouse, spawn, quick_model, add_cl100k, home):
    def refusal(*models):
        return spawn("serve", "--port", 0, "--config", "sealed.toml", *models, status=1).err

    Path("sealed.toml").write_text(f"signers = 'allowed'\n[[models]]\nname = '{NAME}'")
    assert "outside the store" in refusal(quick_model)
    inhouse("import", quick_model, "--name", NAME)
    assert "did not come in signed" in refusal()
    assert "did not come in signed" in inhouse("doctor", "--config", "sealed.toml", status=1).out
    # One config serves both sides, so the setting does not stand in the way of packing.
    inhouse("bundle", "--config", "sealed.toml", "-o", "kit.tar", "--sign", "ours")
    inhouse("import", "kit.tar", "--config", "sealed.toml")

    allow(options='namespaces="git"')
    assert f"was signed by {SIGNER}" in refusal()
    allow()
    [files] = home.glob("versions/*/files")
    (files / "generation_config.json.new").touch()
    assert "did not come in the signed bundle" in refusal()
    (files / "generation_config.json.new").unlink()

    add_cl100k()
    config = f"signers = '{Path('allowed').absolute()}'\nload = 'on_demand'"
    with Server(NAME, config=config) as server:
        assert server.http.get("/health").json()["encodings"] == []
        assert server.http.get("/tiktoken/cl100k_base").status_code != 200
        weights = (files / "model.safetensors").read_bytes()
        (files / "model.safetensors").write_bytes(weights[:-1] + bytes([weights[-1] ^ 1]))
        assert server.refusal(CHAT, 503, messages=[user("Hi")])["code"] == "model_load_failed"
        wait_for(lambda: "model.safetensors has the wrong SHA-256" in server.log)
        inhouse("import", "kit.tar", "--config", "sealed.toml")
        assert server.chat()["usage"]["completion_tokens"] > 0


def test_a_receipt_does_not_pass_for_another_version(kit, inhouse, add_model, home):
    inhouse("import", kit, "--signers", "allowed")
    [receipt] = home.glob("versions/*/receipt.json")
    add_model(b"other weights")
    [other] = set(home.glob("versions/*")) - {receipt.parent}
    shutil.copy(receipt, other)
    Path("sealed.toml").write_text(f"signers = 'allowed'\n[[models]]\nname = '{NAME}'")
    assert (
        "receipt of another version" in inhouse("doctor", "--config", "sealed.toml", status=1).out
    )


@pytest.mark.parametrize(
    ("files", "has_licence"),
    [
        ({}, False),
        ({"README.md": b"---\nlicense: other\n---\n"}, False),
        ({"README.md": b"\xef\xbb\xbf---\r\nlicense:\r\n- mit\r\n---\r\n"}, True),
        ({"Licence.txt": b"Terms"}, True),
    ],
)
def test_a_bundle_carries_the_licence_or_says_that_there_is_none(inhouse, find, files, has_licence):
    folder = write(Path("source/tiny"), tiny_model() | files)
    said = inhouse("bundle", folder.absolute(), "-o", "kit.tar").err
    assert ("tiny has no licence" in said) != has_licence
    inhouse("import", "kit.tar")
    [listed] = json.loads(inhouse("list", "--json").out)
    assert (listed["licence"] == "mit" or (find("tiny") / "Licence.txt").exists()) == has_licence
