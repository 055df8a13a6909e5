"""`inhouse replay`, end to end."""

import json
import random
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import pytest
import torch

from adapters.runners.fused.libraries import runnable_libraries
from adapters.runners.fused.passages import read_passages
from adapters.text.tokenizers import Tokenizer
from gateway.audit.finding import find_records
from gateway.audit.inputs import encode_input, request_of
from tests.support.audit import audited, id_of, records_in
from tests.support.files import noise, saved, url_of
from tests.support.keeping import ended, line, results_in, sdk, start_batch, upload
from tests.support.server import (
    CHAT,
    COMPLETIONS,
    MARCO,
    SMOLVLM,
    Server,
    folder_of,
    user,
    wait_for,
)
from tests.support.sounds import speak, wav
from tests.support.stored import save_lora
from tests.support.tiny import CHATML, save_model, save_tokenizer

NAME = "acme/chat"
CLOCKED = "{{ strftime_now('%d %b %Y %H:%M:%S.%f%z') }}" + CHATML
TEXTS = ["Wie spät ist es?", "今天天气很好", "Привет, мир", "مرحبا", '😀 \u2028 "quoted"\n']
SCHEMA = {
    "type": "object",
    "properties": {"z": {"type": "boolean"}, "a": {"type": "string", "maxLength": 5}},
    "required": ["z", "a"],
    "additionalProperties": False,
}
SAME = "the same, to the byte"


def tiny(folder, **config):
    return save_model(
        folder, template=CLOCKED, dtype=torch.bfloat16, max_position_embeddings=4096, **config
    )


def mixed_request(rng):
    text = rng.choice(TEXTS) * rng.randint(1, 9)
    shared = {"model": NAME, "stream": rng.random() < 0.5} | rng.choice(
        [{}, {}, {"temperature": 1.5, "top_p": 0.9}, {"temperature": 0.7}]
    )
    chat = shared | {"messages": [user(text)], "max_tokens": rng.randint(1, 60)}
    tool = {"type": "function", "function": {"name": "note", "parameters": SCHEMA}}
    as_json = {"type": "json_schema", "json_schema": {"name": "it", "schema": SCHEMA}}
    return rng.choice(
        [
            (CHAT, chat),
            (CHAT, chat | {"seed": rng.choice([-1, 2**64 - 1]), "logit_bias": {"65": 3}}),
            (CHAT, chat | {"n": 3, "stop": ["a", "b"], "frequency_penalty": 1}),
            (CHAT, chat | {"logprobs": True, "top_logprobs": 3}),
            (CHAT, chat | {"response_format": as_json}),
            (CHAT, chat | {"tools": [tool], "tool_choice": "required", "max_tokens": 120}),
            (CHAT, chat | {"prediction": {"type": "content", "content": text}}),
            (COMPLETIONS, shared | {"prompt": [text, text], "echo": True, "logprobs": 1}),
            (COMPLETIONS, shared | {"prompt": [72, 105]}),
            ("/v1/responses", shared | {"input": text, "max_output_tokens": 20}),
            ("/v1/messages", chat | {"temperature": 1}),
        ]
    )


def test_a_crowd_replays_after_a_kill_and_an_update(log, inhouse, tmp_path, monkeypatch):
    monkeypatch.setenv("INHOUSE_HOME", str(tmp_path / "home"))
    inhouse("import", tiny(tmp_path / "first"), "--name", NAME)
    rng, finished = random.Random(0), []
    waiting = [mixed_request(rng) for _ in range(200)]

    def crowd(kill_after=None):
        def send(request):
            try:
                finished.append(id_of(server.http.post(request[0], json=request[1])))
            except httpx.TransportError:
                return request
            if kill_after and len(finished) >= kill_after:
                server.process.kill()

        # With a flag that the replay is not given, and in another time zone.
        options = {"config": audited(log), "env": {"TZ": "NPT-5:45"}}
        with (
            Server(NAME, "--quantize", "int8", **options) as server,
            ThreadPoolExecutor(16) as pool,
        ):
            assert "runner fused" in server.log
            return list(filter(None, pool.map(send, waiting)))

    waiting = crowd(kill_after=100)
    assert 50 < len(waiting) <= 100
    inhouse("import", tiny(tmp_path / "second", initializer_range=0.2), "--name", NAME)
    assert crowd() == [] and len(finished) == 200

    inhouse("audit", "verify", log)
    records = find_records(log, finished)
    first, _ = dict.fromkeys(each.served_by.origin.version for each in records)
    assert sum(each.seed_was_drawn for each in records) > 150
    # On the build for the oldest CPUs, with weights that are quantised anew.
    monkeypatch.setenv("INHOUSE_INSTRUCTION_SET", list(runnable_libraries())[-1])
    monkeypatch.setenv("INHOUSE_CACHE_DIR", str(tmp_path / "cache"))
    assert inhouse("replay", log, *finished).out.splitlines() == [
        f"{each} (generate, {NAME}): {SAME}" for each in finished
    ]

    monkeypatch.setenv("INHOUSE_SIGNERS", str(tmp_path / "allowed"))
    assert "did not come in signed" in inhouse("replay", log, finished[0], status=1).out
    monkeypatch.delenv("INHOUSE_SIGNERS")
    inhouse("remove", "--old", NAME)
    longest = max(records[:100], key=lambda each: each.completion_tokens)
    said = inhouse("replay", log, longest.request_id, status=1).out
    assert f"It takes version {first} of {NAME}" in said and "part 'weights' differs" in said


def test_a_folder_replays_until_it_changes(log, inhouse, tmp_path):
    base, config = tiny(tmp_path / "base"), tmp_path / "inhouse.toml"
    save_lora(tmp_path / "tuned", base, {"model.layers.0.self_attn.q_proj": (64, 64)})
    (tmp_path / "own.jinja").write_text("Own. " + CHATML)
    entry = (
        f"[[models]]\npath = '{tmp_path / 'tuned'}'\nchat_template = '{tmp_path / 'own.jinja'}'\n"
    )
    config.write_text(audited(log) + entry + "defaults = { max_tokens = 30, top_k = 9 }")
    with Server("--config", config) as server:
        client = sdk(server)
        file = {"type": "file", "file": {"file_id": upload(client, "Befund: unauffällig").id}}
        asked = id_of(server.http.post(CHAT, json={"messages": [user([file])]}))
        batch = ended(client, start_batch(client, [line(1, messages=[user("Hi")], model="tuned")]))
        [result] = results_in(client, batch.output_file_id)

        twice = server.post(COMPLETIONS, prompt=["Hi", "Hi"], ignore_eos=True)["choices"]
        assert twice[0]["text"] != twice[1]["text"]
        seed = records_in(log)[-1]["seed"]
        again = server.complete("Hi", temperature=None, ignore_eos=True, seed=seed)
        assert again["choices"][0]["text"] == twice[0]["text"]

        endless = {"prompt": "Hi", "max_tokens": 4000, "n": 8, "ignore_eos": True, "stream": True}
        with httpx.stream("POST", server.url + COMPLETIONS, json=endless, trust_env=False) as reply:
            left = reply.headers["x-request-id"]
        wait_for(lambda: left in log.read_text())
    assert "its outcome is 'cancelled'" in inhouse("replay", log, left, status=1).out

    before = log.read_bytes()
    ids = asked, result["response"]["request_id"]
    assert inhouse("replay", log, *ids, "--config", config).out.count(SAME) == 2
    assert log.read_bytes() == before
    assert "part 'tokenizer_and_template' differs" in inhouse("replay", log, asked, status=1).out
    shutil.copytree(base, tmp_path / "kept")
    tiny(base, initializer_range=0.2)
    said = inhouse("replay", log, asked, "--config", config, status=1).out
    assert f"Its files were not those in {base}" in said
    config.write_text(entry + "base = './kept'")
    inhouse("replay", log, asked, "--config", config)

    log.write_bytes(before.replace(b'"top_k":9', b'"top_k":8'))
    assert "this record was changed" in inhouse("replay", log, asked, status=1).err


@pytest.mark.skipif(not shutil.which("espeak-ng"), reason="it needs espeak-ng")
def test_each_other_task_replays(log, inhouse):
    models = "intfloat/e5-small-v2", MARCO, "openai/whisper-tiny", SMOLVLM
    image = {"type": "image_url", "image_url": {"url": url_of(saved(noise())), "detail": "low"}}
    with Server(*models, config=audited(log)) as server:
        post = server.http.post
        replies = [
            post("/v1/embeddings", json={"input": TEXTS, "model": models[0], "dimensions": 64}),
            post("/v1/rerank", json={"query": "Wetter", "documents": TEXTS}),
            post(
                "/v1/audio/transcriptions",
                data={"model": "whisper-1"},
                files={"file": wav(speak("Buenos días", "es"))},
            ),
            post(CHAT, json={"messages": [user([image])], "max_tokens": 5}),
        ]
    tasks = ["embed", "rerank", "transcribe", "generate"]
    for record, task, model in zip(records_in(log), tasks, models, strict=True):
        assert record["task"] == task and record["prompt_tokens"] > 0
        assert record["served_by"]["origin"]["version"] == folder_of(model).parent.name
    assert inhouse("replay", log, *map(id_of, replies)).out.count(SAME) == 4


def test_calibration_sees_one_date_whatever_the_day(tmp_path):
    """Else int8's bits would change overnight."""
    tokenizer = Tokenizer(save_tokenizer(tmp_path, CLOCKED))
    assert "01 Jan 2026 00:00:00.000000<|start|>user" in tokenizer.decode(
        read_passages(tokenizer)[1]
    )


def test_a_log_of_version_1_still_gives_its_requests(inhouse):
    """A record's input is the contract's structs, so renaming a field of those fails this."""
    log = Path(__file__).with_name("version_1.jsonl")
    inhouse("audit", "verify", log)
    records = find_records(log, [each["request_id"] for each in records_in(log)])
    assert {each.task for each in records} == {"generate", "embed", "rerank", "transcribe"}
    for record in records:
        assert json.loads(encode_input(request_of(record))) == json.loads(bytes(record.input))
