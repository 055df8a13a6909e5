"""A LoRA adapter is a model: it is found, pulled, carried and served together with its base."""

import json
import re
import shutil
from pathlib import Path

import pytest
import torch
import transformers

from gateway.assets.find.models import locate
from gateway.contract.errors import AssetError
from gateway.settings import load_settings
from tests.assets.samples import NAME, contents, safetensors, tiny_model, write
from tests.support.server import Server, run
from tests.support.shapes import edit_config, rewrite, save_shapes
from tests.support.stored import save_lora
from tests.support.tiny import reference_greedy, save_model

TUNED = "acme/tuned"
UP = "model.layers.1.mlp.up_proj"


def adapter(base=NAME, **config):
    config = {"peft_type": "LORA", "base_model_name_or_path": str(base)} | config
    return {
        "adapter_config.json": json.dumps(config).encode(),
        "adapter_model.safetensors": safetensors(b"lora"),
    }


def found(name=TUNED, config=None, weights=True):
    settings = load_settings(config, [str(name)])
    both = locate(settings, settings.models[0], weights=weights)
    return contents(both.folder), contents(both.base.folder)


def test_pull_and_bundle_carry_both(mirror, spawn, inhouse, home):
    mirror.publish(tiny_model())
    mirror.publish(adapter() | {"optimizer.pt": b"unwanted"}, TUNED)
    assert f"Its base, {NAME}" in spawn("pull", TUNED).out
    assert found() == (adapter(), tiny_model())

    shutil.rmtree(home)
    spawn("bundle", TUNED, "-o", "both.tar")
    shutil.rmtree(home)
    inhouse("import", "both.tar")
    assert found() == (adapter(), tiny_model())


def test_a_tokenizer_only_pull_brings_the_bases_tokenizer(mirror, spawn):
    mirror.publish(tiny_model())
    mirror.publish(adapter(), TUNED)
    spawn("pull", "--tokenizer-only", TUNED)
    assert mirror.downloads() == {"adapter_config.json", "config.json", "tokenizer.json"}
    assert "tokenizer.json" in found(weights=False)[1]


def test_an_adapters_own_tokenizer_is_enough_to_count_with(find, tmp_path, caplog):
    folder = write(tmp_path / "run", adapter() | {"tokenizer.json": b"{}"})
    assert find(folder, weights=False) == folder
    assert "without its base" in caplog.text


def test_a_pinned_base_goes_behind_the_one_in_use_and_is_kept(mirror, spawn, inhouse, find):
    old = mirror.publish(tiny_model(b"old"))
    mirror.publish(tiny_model(b"new"))
    mirror.publish(adapter(revision=old), TUNED)
    spawn("pull", NAME, TUNED)
    Path("inhouse.toml").write_text(f"[[models]]\nname = '{TUNED}'")
    inhouse("remove", NAME, "--old", "--config", "inhouse.toml")
    assert (contents(find()), found()[1]) == (tiny_model(b"new"), tiny_model(b"old"))


def test_a_base_that_is_a_folder_is_found_after_it_is_carried(inhouse, tmp_path):
    base = write(tmp_path / "training" / "base", tiny_model())
    inhouse("bundle", write(tmp_path / "training" / "run", adapter(base)), "-o", "both.tar")
    shutil.rmtree(tmp_path / "training")
    inhouse("import", "both.tar")
    assert found("run") == (adapter(base), tiny_model())


@pytest.mark.parametrize("pattern", ["./run{}/final", "run{}/final", "runs/{}/final"])
def test_bases_whose_folders_end_alike_stay_apart(inhouse, tmp_path, pattern):
    for name in "ab":
        write(tmp_path / pattern.format(name), tiny_model(name.encode()))
        write(tmp_path / name, adapter(pattern.format(name)))
    inhouse("bundle", "./a", "./b", "-o", "all.tar")
    for folder in ("a", "b", pattern.format("a"), pattern.format("b")):
        shutil.rmtree(tmp_path / folder)
    inhouse("import", "all.tar")
    assert [found(name)[1] for name in "ab"] == [tiny_model(b"a"), tiny_model(b"b")]


def carry(inhouse, name, *what):
    """Bundles a run whose base is ./out/final, removes the folders, and imports it."""
    write(Path("out/final"), tiny_model(name.encode()))
    write(Path(name), adapter("./out/final"))
    inhouse("bundle", *(what or [f"./{name}"]), "-o", f"{name}.tar")
    for folder in ("out", name):
        shutil.rmtree(folder)
    inhouse("import", f"{name}.tar")


def test_an_adapter_keeps_its_base_when_another_takes_that_name(inhouse, home):
    def bases():
        return [found(name)[1] for name in ("früh", "spät")]

    expected = [tiny_model(name.encode()) for name in ("früh", "spät")]
    carry(inhouse, "früh")
    carry(inhouse, "spät")
    assert bases() == expected

    write(Path("out/final"), tiny_model(b"a third run"))
    listed = json.loads(inhouse("list", "--json").out)
    [name] = {each["base"]["name"] for each in listed if each["version"] == 2}
    assert "is the base of früh" in inhouse("remove", "--old", name).out
    inhouse("rollback", name)
    assert bases() == expected

    inhouse("bundle", "früh", "spät", "-o", "again.tar")
    shutil.rmtree(home)
    inhouse("import", "again.tar")
    assert bases() == expected

    assert "früh has lost its base" in inhouse("remove", name).out
    with pytest.raises(AssetError, match="Import its bundle again"):
        bases()


def test_the_setting_replaces_a_bundled_base_if_it_names_another(inhouse):
    def base_with(setting):
        write(Path("site"), {"b.toml": f"[[models]]\npath = 'run'\nbase = '{setting}'".encode()})
        return found("run", "site/b.toml")[1]

    Path("a.toml").write_text("[[models]]\npath = './run'\nbase = './out/final'")
    carry(inhouse, "run", "--config", "a.toml")
    assert base_with("./out/final") == tiny_model(b"run")  # the same config, in another folder
    write(Path("site/out/final"), tiny_model(b"folder"))
    assert base_with("./out/final") == tiny_model(b"folder")
    for name in (NAME, "基础模型", "my base"):
        inhouse("import", write(Path("other"), tiny_model(name.encode())), "--name", name)
        assert base_with(name) == tiny_model(name.encode())
    for absent in ("/unmounted/other", "acme/absent", "基础模型@0123456789abcdef"):
        with pytest.raises(AssetError, match="leave `base` out"):
            base_with(absent)


def test_pulling_a_tied_adapter_again_keeps_its_base(mirror, spawn, inhouse, home):
    mirror.publish(adapter("./out/final"), TUNED)
    write(Path("out/final"), tiny_model(b"own"))
    spawn("bundle", TUNED, "-o", "tuned.tar")
    shutil.rmtree(home)
    inhouse("import", "tuned.tar")
    carry(inhouse, "other")
    spawn("pull", TUNED)
    assert found()[1] == tiny_model(b"own")


def test_an_adapter_with_no_tie_is_warned_of_bases_that_share_a_name(inhouse, caplog):
    carry(inhouse, "one")
    carry(inhouse, "two")
    found(write(Path("three"), adapter("./out/final")))
    assert "Several folders were stored as final-" in caplog.text


def test_the_id_that_pinned_an_adapter_pins_it_after_a_bundle(inhouse, home):
    inhouse("import", write(Path("a"), tiny_model()), "--name", "basis")
    inhouse("import", write(Path("b"), adapter("basis")), "--name", "run")
    pinned = "run@" + json.loads(inhouse("list", "--json").out)[1]["id"]
    inhouse("bundle", pinned, "-o", "run.tar")
    shutil.rmtree(home)
    inhouse("import", "run.tar")
    assert found(pinned) == (adapter("basis"), tiny_model())


def test_the_error_says_under_which_name_to_import_a_base(inhouse):
    folder = write(Path("run"), adapter("/training/out/final"))
    with pytest.raises(AssetError) as caught:
        found(folder)
    [name] = re.findall(r"`inhouse import FOLDER --name (\S+)`", str(caught.value))
    inhouse("import", write(Path("final"), tiny_model()), "--name", name)
    assert found(folder)[1] == tiny_model()


def test_a_missing_base_is_named_and_the_setting_replaces_it(tmp_path):
    folder = write(tmp_path / "run", adapter())
    with pytest.raises(AssetError, match=rf"(?s)needs its base.*inhouse pull {NAME}.*set `base`"):
        found(folder)
    write(tmp_path, {"a.toml": b"[[models]]\npath = './run'\nbase = './whole'"})
    write(tmp_path / "whole", tiny_model())
    assert found("run", "a.toml")[1] == tiny_model()


@pytest.mark.parametrize(
    ("files", "options", "words"),
    [
        (adapter(""), {}, "does not name its base"),
        (adapter("./run"), {}, "an adapter too"),
        ({"adapter_config.json": b"{}", "adapter_model.bin": b"PK"}, {}, "pickled"),
        (tiny_model(), {"base": NAME}, "no LoRA adapter"),
    ],
)
def test_refusals(find, tmp_path, files, options, words):
    with pytest.raises(AssetError, match=words):
        find(write(tmp_path / "run", files), **options)


@pytest.mark.parametrize(
    ("files", "words"),
    [
        (tiny_model() | adapter(), "adapter is not merged"),
        (adapter("./base") | {"chat_template.jinja": b"x"}, "base's template is used"),
        (
            adapter("./base") | {"tokenizer_config.json": b'{"chat_template": "x"}'},
            "base's template",
        ),
        (adapter("./base") | {"config.json": b'{"rope_theta": 5}'}, "the base's is used"),
    ],
)
def test_a_file_that_goes_unused_is_warned_of(find, tmp_path, caplog, files, words):
    write(tmp_path / "base", tiny_model())
    find(write(tmp_path / "run", files))
    assert words in caplog.text


def test_a_server_runs_an_adapter_beside_its_base(inhouse, tmp_path):
    base = save_model(tmp_path / "base")
    model = transformers.AutoModelForCausalLM.from_pretrained(base)
    expected = {"base": reference_greedy(model, [1, 2, 3], 6)[1]}
    product = save_lora(tmp_path / "tuned", base, {UP: (96, 64)})[UP]
    model.get_submodule(UP).weight.data += 2 * product
    expected["tuned"] = reference_greedy(model, [1, 2, 3], 6)[1]
    assert expected["tuned"] != pytest.approx(expected["base"], abs=1e-2)

    with Server("./base", "./tuned", "--runner", "packed") as server:
        options = {"max_tokens": 6, "logprobs": 0, "ignore_eos": True}
        replies = {name: server.complete([1, 2, 3], model=name, **options) for name in expected}
    for name, reply in replies.items():
        logprobs = reply["choices"][0]["logprobs"]["token_logprobs"]
        assert logprobs == pytest.approx(expected[name], abs=1e-3)
    assert replies["base"]["system_fingerprint"] != replies["tuned"]["system_fingerprint"]

    save_lora(tmp_path / "dora", base, {UP: (96, 64)}, use_dora=True)
    write(tmp_path, {"a.toml": b"[[models]]\npath = './dora'"})
    assert "use_dora" in inhouse("doctor", "--config", "a.toml", status=1).out

    shutil.rmtree(tmp_path / "dora")
    save_lora(tmp_path / "dora", base, {UP: (96, 64)}, rank_pattern={"*.up_proj": 4})
    assert "Correct its adapter_config" in inhouse("doctor", "--config", "a.toml", status=1).out


@pytest.mark.parametrize(
    ("stated", "words"),
    [
        ({"quant_method": "other"}, "quantised with other"),
        ({"quant_algo": "FP8"}, "quantised with an unnamed method"),
        ({"quant_method": "mxfp4"}, "quantised to F8_E4M3"),
        (None, "quantised to F8_E4M3"),
    ],
)
def test_fp8_that_nothing_would_scale_is_refused(inhouse, tmp_path, stated, words):
    folder = save_model(tmp_path / "model", dtype=torch.bfloat16)
    cast_to_fp8(folder, f"{UP}.weight", is_scaled=True)
    edit_config(folder, quantization_config=stated)
    assert words in inhouse("doctor", folder, status=1).out


def test_stacked_experts_in_fp8_with_no_config_are_refused_at_the_start(tmp_path):
    folder = save_shapes(tmp_path, ["gpt_oss"])["gpt_oss"]
    cast_to_fp8(folder, "model.layers.0.mlp.experts.down_proj", is_scaled=True)
    assert "quantised to F8_E4M3" in run("serve", folder, "--port", "0").stderr


def test_a_plain_cast_to_fp8_answers_as_the_same_numbers_do_in_16_bits(tmp_path):
    name, cast = f"{UP}.weight", save_model(tmp_path / "cast", dtype=torch.bfloat16)
    cast_to_fp8(cast, name, is_scaled=False)
    wide = shutil.copytree(cast, tmp_path / "wide")
    rewrite(wide, lambda tensors: tensors.update({name: tensors[name].bfloat16()}))
    with Server(cast, wide) as server:
        options = {"max_tokens": 4, "logprobs": 0, "ignore_eos": True}
        replies = [server.complete(model=model, **options) for model in ("cast", "wide")]
    ours, expected = (reply["choices"][0]["logprobs"]["token_logprobs"] for reply in replies)
    assert ours == pytest.approx(expected, abs=0.05)


def cast_to_fp8(folder, name, is_scaled):
    def change(tensors):
        tensors[name] = tensors[name].to(torch.float8_e4m3fn)
        if is_scaled:
            tensors[f"{name}_scale"] = torch.ones(1)

    rewrite(folder, change)
