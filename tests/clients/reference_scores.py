"""Scores lm-eval's requests with transformers. It runs in the server's environment, for torch.

Arguments: the model, its window, and a JSON file with each kind's requests.
"""

import json
import sys
from pathlib import Path

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from tests.support.server import folder_of

name, window, file = sys.argv[1:]
tokenizer = AutoTokenizer.from_pretrained(folder_of(name))
model = AutoModelForCausalLM.from_pretrained(folder_of(name), dtype=torch.float32)


def score_end(ids, num_tokens):
    logprobs = model(torch.tensor([ids[:-1]])).logits[0].log_softmax(-1)
    return logprobs[range(len(ids) - 1), ids[1:]][-num_tokens:].sum().item()


def choice(context, continuation):
    ids = tokenizer.encode(context + continuation)
    start = len(tokenizer.encode(context))
    likeliest = model(torch.tensor([ids[:-1]])).logits[0, start - 1 :].argmax(-1).tolist()
    return score_end(ids, len(ids) - start), likeliest == ids[start:]


def rolling(text):
    """In stretches that each see as much as fits. lm-eval keeps two tokens of a window spare."""
    ids, stretch = [tokenizer.bos_token_id, *tokenizer.encode(text)], int(window) - 2
    total = 0
    for start in range(1, len(ids), stretch):
        end = min(start + stretch, len(ids))
        total += score_end(ids[max(0, end - stretch - 1) : end], end - start)
    return total


def generation(context, options):
    inputs = tokenizer(context, return_tensors="pt")
    ids = model.generate(**inputs, do_sample=False, max_new_tokens=options["max_gen_toks"])
    text = tokenizer.decode(ids[0, inputs.input_ids.shape[1] :], skip_special_tokens=True)
    return text.split(options["until"][0])[0]


requests = json.loads(Path(file).read_text("utf-8"))
with torch.inference_mode():
    scores = {
        kind.__name__: [kind(*each) for each in requests[kind.__name__]]
        for kind in (choice, rolling, generation)
    }
print(json.dumps(scores))
