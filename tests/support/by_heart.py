"""A model that knows its replies by heart, after a prompt of any length. It needs no training.

Its template ends each prompt with a cue. A reply is a chain of long tokens, and the model's only
knowledge is which token follows which.

    python -m tests.support.by_heart FOLDER REPLY...
"""

import json
import sys
from itertools import pairwise

# The variable `cue` picks the reply. By default, the number of tool results so far does.
TEMPLATE = (
    "{% if tools %}<|start|>tools\n{{ tools | tojson }}</s>{% endif %}"
    "{% for m in messages %}<|start|>{{ m.role }}\n"
    "{% if m.reasoning_content %}<think>\n{{ m.reasoning_content }}\n</think>\n\n{% endif %}"
    "{{ m.content }}{% for c in m.tool_calls or [] %}"
    "<tool_call>\n{{ c.function | tojson }}\n</tool_call>{% endfor %}</s>{% endfor %}"
    "{% if add_generation_prompt %}<|start|>assistant\n"
    "<cue {{ cue | default(messages | selectattr('role', 'eq', 'tool') | list | length) }}>"
    "{% endif %}"
)
TOKEN_CHARS = 50


def call(name, **arguments):
    text = json.dumps({"name": name, "arguments": arguments}, ensure_ascii=False)
    return f"<tool_call>\n{text}\n</tool_call>"


def save_by_heart(folder, replies):
    import torch
    import transformers

    from tests.support.tiny import BOS, EOS, save_tokenizer

    cues = [f"<cue {number}>" for number in range(len(replies))]
    chains = [_pieces(reply) for reply in replies]
    pieces = [piece for chain in chains for piece in chain]
    assert len(set(pieces)) == len(pieces), "a piece can have only one successor"
    save_tokenizer(folder, TEMPLATE, pieces, cues)
    ids = transformers.PreTrainedTokenizerFast.from_pretrained(folder).get_vocab()
    successors = {}
    for cue, chain in zip(cues, chains, strict=True):
        tokens = [ids[cue], *map(ids.get, chain), EOS]
        successors |= dict(pairwise(tokens))

    config = transformers.LlamaConfig(
        vocab_size=len(ids),
        hidden_size=64,
        intermediate_size=32,
        num_hidden_layers=1,
        num_attention_heads=1,
        head_dim=16,
        max_position_embeddings=65_536,
        bos_token_id=BOS,
        eos_token_id=EOS,
    )
    model = transformers.LlamaForCausalLM(config).requires_grad_(False)
    for name, weight in model.named_parameters():
        weight.fill_("norm" in name)
    for channel, (token, successor) in enumerate(successors.items()):
        model.model.embed_tokens.weight[token, channel] = 1
        model.lm_head.weight[successor, channel] = 8
    model.to(torch.bfloat16).save_pretrained(folder)
    return folder


def _pieces(reply):
    """The last is the longest, so that it holds more than a closing marker."""
    starts = range(0, max(1, len(reply) - TOKEN_CHARS), TOKEN_CHARS)
    return [reply[a:b] for a, b in zip(starts, [*starts[1:], None], strict=True)]


if __name__ == "__main__":
    save_by_heart(sys.argv[1], sys.argv[2:])
