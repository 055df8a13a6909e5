"""Speech, with whisper-tiny and the voice of espeak-ng."""

import json
import re

import numpy as np
import openai
import psutil
import pytest

from gateway.service.keys import hash_of
from tests.support.server import Server, folder_of, run, wait_for
from tests.support.sounds import RATE, encode, hiss, speak, wav
from tests.support.spec import validate

WHISPER = "openai/whisper-tiny"
TRANSCRIPTIONS, TRANSLATIONS = "/v1/audio/transcriptions", "/v1/audio/translations"
BETTER = "The patient is feeling much better today."
CALL = "The doctor will call you next week."
LETTER = (
    "Good morning. The patient is feeling much better today, and can go home tomorrow. Please take "
    "two tablets with water every evening. The doctor will call you next week to talk about the "
    "results. If the pain comes back, come to the hospital at once. We have changed the dressing "
    "on the left knee. There is no sign of infection. Her daughter will bring the car at ten in "
    "the morning. Thank you very much for your help, and have a good weekend. The next meeting is "
    "on Monday in the small room."
)


def copy_of_whisper(folder, left_out=(), **generation):
    folder.mkdir()
    for path in folder_of(WHISPER).iterdir():
        if path.name == "generation_config.json":
            (folder / path.name).write_text(json.dumps(json.loads(path.read_text()) | generation))
        elif path.name not in left_out:
            (folder / path.name).symlink_to(path)
    return folder


@pytest.fixture(scope="module")
def ears(tmp_path_factory, quick_model):
    english = copy_of_whisper(tmp_path_factory.mktemp("models") / "en", is_multilingual=False)
    config = f"""
        quantize = "int8"
        limits = {{ max_body = "100kB", max_upload = "9MB", max_sound_seconds = 200 }}
        keys = [
            {{ name = "all", sha256 = "{hash_of("all")}" }},
            {{ name = "chat", sha256 = "{hash_of("chat")}", models = ["chat"] }},
        ]
        [[models]]
        name = "chat"
        path = '{quick_model}'
        quantize = "none"
        aliases = ["gpt-*"]
        [[models]]
        name = "{WHISPER}"
        [[models]]
        name = "english"
        path = '{english}'
        aliases = ["gpt-transcribe"]
        load = "on_demand"
    """
    with Server(config=config, key="all") as server:
        yield server


def send(server, recording, route=TRANSCRIPTIONS, headers=None, **fields):
    return server.http.post(route, files={"file": recording}, data=fields, headers=headers)


def verbose(server, recording, **fields):
    reply = send(server, recording, response_format="verbose_json", **fields).json()
    validate(reply, "CreateTranscriptionResponseVerboseJson")
    return reply


def test_the_sdk_gets_text_under_openais_names_and_it_is_booked(ears):
    recording = ("secret.wav", encode(speak(BETTER), "webm", is_live=True, live="1"))
    reply = ears.client.audio.transcriptions.create(file=recording, model="gpt-4o-transcribe")
    validate(reply.to_dict(), "CreateTranscriptionResponseJson")
    assert (reply.text, reply.usage.seconds) == (BETTER, 4)
    wait_for(lambda: f"{TRANSCRIPTIONS} status=200 key=all model={WHISPER} prompt_" in ears.log)
    assert "secret" not in ears.log and "patient" not in ears.log
    assert ears.metric("tokens_total", model=WHISPER, kind="completion") > 8

    models = ears.client.models
    assert (models.retrieve("whisper-1").id, models.retrieve("whisper-1").kind) == (
        WHISPER,
        "speech",
    )
    assert [models.retrieve(name).id for name in ("gpt-transcribe", "gpt-4o")] == [
        "english",
        "chat",
    ]
    other_key = {"Authorization": "Bearer chat"}
    assert send(ears, recording, model="whisper-1", headers=other_key).status_code == 404


def test_a_long_recording_is_written_as_transformers_writes_it(ears):
    import transformers

    samples = speak(LETTER)
    assert len(samples) > 30 * RATE
    processor = transformers.WhisperProcessor.from_pretrained(folder_of(WHISPER))
    model = transformers.WhisperForConditionalGeneration.from_pretrained(folder_of(WHISPER))
    whole = {"truncation": False, "padding": "longest", "return_attention_mask": True}
    inputs = processor(samples / 2**15, sampling_rate=RATE, return_tensors="pt", **whole)
    [expected] = model.generate(
        **inputs, return_timestamps=True, return_segments=True, condition_on_prev_tokens=True
    )["segments"]

    reply = verbose(ears, wav(samples))
    assert (reply["language"], reply["duration"]) == ("english", round(len(samples) / RATE, 3))
    assert reply["segments"][-1]["seek"] > 0
    for ours, theirs in zip(reply["segments"], expected, strict=True):
        assert ours["text"] == processor.decode(theirs["tokens"], skip_special_tokens=True)
        times = float(theirs["start"]), float(theirs["end"])
        assert (ours["start"], ours["end"]) == pytest.approx(times, abs=0.3)


def test_silence_gives_no_words_and_keeps_its_time(ears):
    assert send(ears, wav(hiss(20), hiss(40, 60)), response_format="text").text == "\n"
    recording = wav(hiss(10, 30), speak(BETTER), hiss(118.6, 30), speak(CALL), hiss(20))
    subtitles = send(ears, recording, response_format="srt").text
    cues = re.findall(r"(\d)\n(\S+),\d{3} --> \S+,\d{3}\n(.*)\n\n", subtitles)
    assert cues == [("1", "00:00:09", BETTER), ("2", "00:02:11", CALL)]


def test_a_stream_has_whole_characters(ears):
    recording = wav(speak("ni3 hao3. xie4 xie4", "cmn-latn-pinyin"))
    reply = send(ears, recording, language="zh-CN", prompt="你好。謝謝。", stream="true")
    *lines, end = re.findall(r"^data: (.*)$", reply.text, re.MULTILINE)
    *deltas, done = events = [json.loads(line) for line in lines]
    for event in events:
        validate(event, "CreateTranscriptionResponseStreamEvent")
    assert "".join(each["delta"] for each in deltas) == done["text"] and end == "[DONE]"
    assert re.search("[\u4e00-\u9fff]", done["text"]) and "\ufffd" not in done["text"]
    assert done["usage"]["input_token_details"]["text_tokens"] > 0


def test_russian_is_written_down_or_translated(ears):
    recording, audio = (
        wav(speak("Доброе утро. Сегодня очень хорошая погода.", "ru")),
        ears.client.audio,
    )
    assert "утро" in audio.transcriptions.create(
        file=recording, model="whisper-1", languages=["ru", "zh"], response_format="text"
    )
    subtitles = send(ears, recording, TRANSLATIONS, language="ru", response_format="vtt").text
    assert re.match(r"WEBVTT\n\n00:00:00\.000 --> 00:00:0\d\.\d{3}\n[ -~]*morning", subtitles)


def test_chat_goes_on_meanwhile_and_leaving_ends_the_decoder(ears):
    recording = wav(np.tile(speak(LETTER), 5))
    decoders = psutil.Process(ears.process.pid).children
    with ears.client.audio.transcriptions.create(file=recording, model="whisper-1", stream=True):
        wait_for(decoders)
        assert ears.chat(model="chat")["usage"]["completion_tokens"]
        assert decoders()
    wait_for(lambda: not decoders() and "status=499" in ears.log)


@pytest.mark.parametrize(
    ("fields", "param", "words"),
    [
        ({"response_format": "diarized_json"}, "response_format", "speakers"),
        ({"response_format": "xml"}, "response_format", "xml"),
        ({"timestamp_granularities[]": ["segment", "word"]}, "timestamp_granularities", "words"),
        ({"include[]": "logprobs"}, "include", "logprobs"),
        ({"chunking_strategy[threshold]": "0.1"}, "chunking_strategy", "auto"),
        ({"stream": "true", "response_format": "srt"}, "stream", "srt"),
        ({"temperature": "nan"}, "temperature", "float"),
        ({"language": ["en", "de"]}, "language", "twice"),
        ({"language": "xx"}, "language", "de, el, en"),
        ({"prompt": "<|en|>" * 200}, "prompt", "takes 223"),
        ({"prompt": "a" * 300_000}, "prompt", "bytes"),
        ({"model": "chat"}, "model", WHISPER),
        ({"model": "english", "language": "de"}, "language", "one of: en."),
        ({"model": "english", "route": TRANSLATIONS}, "model", "translate"),
    ],
)
def test_what_cannot_be_honoured_is_named(ears, fields, param, words):
    reply = send(ears, wav(hiss(1)), **fields)
    error = reply.json()["error"]
    assert (reply.status_code, error["param"]) == (400, param) and words in error["message"]


def test_a_bad_file_is_refused_before_a_stream_starts(ears):
    cut = encode(np.tile(speak(BETTER), 5), "flac")[:-3000]
    with pytest.raises(openai.BadRequestError, match="cut off"):
        ears.client.audio.transcriptions.create(file=cut, model="whisper-1", stream=True)
    assert "max_sound_seconds" in send(ears, wav(hiss(202))).text
    reply = send(ears, bytes(9_000_001))
    assert reply.status_code == 413 and "max_upload" in reply.text


def test_a_body_that_is_no_whole_form_is_refused(ears):
    url = "http://127.0.0.1:9/a.mp3"
    assert "multipart/form-data" in ears.refusal(TRANSCRIPTIONS, file=url)["message"]
    assert "never opened" in send(ears, (None, url)).text
    assert "'file' is required" in ears.http.post(TRANSCRIPTIONS, files={"a": b"b"}).text
    whole = ears.http.build_request("POST", TRANSCRIPTIONS, files={"file": wav(hiss(4))})
    headers = {"content-type": whole.headers["content-type"]}
    for body, status in ((whole.read(), 200), (whole.read()[:-20], 400)):
        chunked = iter([body[:1000], body[1000:]])
        assert (
            ears.http.post(TRANSCRIPTIONS, content=chunked, headers=headers).status_code == status
        )


def test_a_model_without_its_preprocessor_says_how_to_get_it(tmp_path):
    result = run("serve", copy_of_whisper(tmp_path / "old", left_out=["preprocessor_config.json"]))
    assert result.returncode and "inhouse pull" in result.stderr
