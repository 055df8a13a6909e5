"""lm-eval, with the settings that `inhouse env` prints and no tokenizer of its own."""

import json
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tests.clients.installed import INHOUSE, client_variables, output_of
from tests.clients.namespace import with_only_loopback
from tests.support.server import GPT2, SMOL, Server

WINDOW = 64
# The model under test comes second, so the first one's tokenizer would give other scores.
CONFIG = f"""
    load = "on_demand"
    dtype = "float32"  # as the reference computes, on any CPU
    [[models]]
    name = "{GPT2}"
    [[models]]
    name = "{SMOL}"
"""
DOCUMENTS = [
    {
        "start": "The ferry leaves at dawn, so the passengers must get up",
        "endings": ["early.", "a herring.", "never"],
        "text": "The harbour office opens at six. Tickets bought on board cost a little more.",
    },
    {
        "start": "Die Fähre legt früh ab, also müssen die Gäste früh",
        "endings": ["aufstehen.", "Hering.", "東京"],
        "text": "Das Büro am Hafen öffnet um sechs. Le café d'à côté ouvre plus tôt. "
        "港の事務所は六時に開きます。 Паром отходит на рассвете, и билеты продают на борту.",
    },
]
TOLERANCE = 0.005
TASKS = {
    "choice": {
        "output_type": "multiple_choice",
        "doc_to_text": "start",
        "doc_to_choice": "endings",
        "doc_to_target": 0,
        "metric_list": [{"metric": "acc"}],
    },
    "rolling": {
        "output_type": "loglikelihood_rolling",
        "doc_to_text": "",
        "doc_to_target": "text",
        "metric_list": [{"metric": "bits_per_byte"}],
    },
    "generation": {
        "output_type": "generate_until",
        "doc_to_text": "start",
        "doc_to_target": "{{endings[0]}}",
        "generation_kwargs": {"until": ["."], "max_gen_toks": 10},
        "metric_list": [{"metric": "exact_match"}],
    },
}
OFFLINE = {"HF_HUB_OFFLINE": "1", "HF_DATASETS_OFFLINE": "1", "HF_HUB_DISABLE_TELEMETRY": "1"}


def write_tasks(folder):
    (data := folder / "documents.json").write_text(json.dumps(DOCUMENTS))
    source = {"dataset_path": "json", "dataset_kwargs": {"data_files": {"test": str(data)}}}
    for name, task in TASKS.items():
        task = {"task": name, "test_split": "test"} | source | task
        (file := folder / f"{name}.yaml").write_text(json.dumps(task))
        yield file


def evaluate(folder):
    with Server("--max-context", WINDOW, config=CONFIG, command=[INHOUSE]) as server:
        variables = client_variables("--for", "lm-eval", "--url", server.url, "--model", SMOL)
        output_of(
            *(sys.executable, "-m", "lm_eval", "run", "--model", "local-completions"),
            *("--model_args", variables["LM_EVAL_MODEL_ARGS"], "--tasks", *write_tasks(folder)),
            *("--log_samples", "--output_path", folder / "results"),
            env=os.environ | OFFLINE | {"HF_HOME": str(folder / "cache")},
        )

    return {name: read_replies(folder, name) for name in TASKS}


def read_replies(folder, task):
    [file] = folder.glob(f"results/*/samples_{task}_*.jsonl")
    samples = map(json.loads, file.read_text("utf-8").splitlines())
    return [reply for sample in samples for [reply] in sample["resps"]]


def ask_transformers(folder):
    options = TASKS["generation"]["generation_kwargs"]
    requests = {
        "choice": [(each["start"], f" {end}") for each in DOCUMENTS for end in each["endings"]],
        "rolling": [(each["text"],) for each in DOCUMENTS],
        "generation": [(each["start"], options) for each in DOCUMENTS],
    }
    (file := folder / "requests.json").write_text(json.dumps(requests))
    command = Path(INHOUSE).with_name("python"), "-m", "tests.clients.reference_scores"
    return json.loads(output_of(*command, SMOL, str(WINDOW), file))


def score_both_ways(folder):
    """Side by side, since most of the time goes on imports."""
    with ThreadPoolExecutor() as pool:
        reference = pool.submit(ask_transformers, folder)
        return evaluate(folder), reference.result()


@pytest.fixture(scope="module")
def scores(tmp_path_factory):
    return with_only_loopback(score_both_ways, tmp_path_factory.mktemp("lm-eval"))


def test_loglikelihoods_equal_transformers(scores):
    served, reference = (each["choice"] for each in scores)
    assert len(served) == 6
    for (logprob, is_greedy), expected in zip(served, reference, strict=True):
        assert float(logprob) == pytest.approx(expected[0], abs=TOLERANCE)
        assert str(is_greedy) == str(expected[1])


def test_rolling_loglikelihoods_equal_transformers_past_the_window_too(scores):
    served, reference = (each["rolling"] for each in scores)
    assert len(served) == 2
    assert list(map(float, served)) == pytest.approx(reference, abs=TOLERANCE * 2)


def test_generations_equal_transformers(scores):
    served, reference = (each["generation"] for each in scores)
    assert all(served) and served == reference
