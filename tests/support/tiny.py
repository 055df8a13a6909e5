"""Tiny models with random weights, and tokenizers for them."""

import torch
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors

BOS, EOS = 256, 257
CHATML = (
    "{% for m in messages %}<|start|>{{ m.role }}\n{{ m.content }}</s>{% endfor %}"
    "{% if add_generation_prompt %}<|start|>assistant\n{% endif %}"
)
SIZES = {
    "vocab_size": 272,  # wider than the tokenizer, as many real models are
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 512,
    "initializer_range": 0.15,  # enough for attention to matter
    "bos_token_id": BOS,
    "eos_token_id": EOS,
    "pad_token_id": EOS,
}


def save_tokenizer(folder, template=CHATML, added=(), control=()):
    """A token a byte, whose id is the byte; then <s>, </s>, <|start|> and the others. Adds BOS."""
    from adapters.text.tokenizers import BYTE_OF

    backend = Tokenizer(models.BPE(BYTE_OF, []))
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.decoder = decoders.ByteLevel()
    backend.add_special_tokens(["<s>", "</s>", "<|start|>", *control])
    backend.add_tokens(list(added))
    backend.post_processor = processors.TemplateProcessing("<s> $A", None, [("<s>", BOS)])
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=backend, bos_token="<s>", eos_token="</s>"
    )
    tokenizer.chat_template = template
    tokenizer.save_pretrained(folder)
    return folder


def save_model(
    folder, kind="llama", template=CHATML, dtype=torch.float32, generation=None, **config
):
    torch.manual_seed(0)
    config = {key: value for key, value in (SIZES | config).items() if value is not None}
    model = transformers.AutoModelForCausalLM.from_config(
        transformers.AutoConfig.for_model(kind, **config)
    )
    for name, weight in model.named_parameters():  # these start as all ones or all zeros
        if weight.ndim == 1 and ("norm" in name or "bias" in name):
            weight.data += 0.2 * torch.randn_like(weight)
    for key, value in (generation or {}).items():
        setattr(model.generation_config, key, value)
    model.to(dtype).save_pretrained(folder)
    return save_tokenizer(folder, template)


@torch.inference_mode()
def reference_logprobs(model, prompt, output):
    """transformers' own logprobs, over the whole vocabulary, before each token of `output`."""
    if model.config.is_encoder_decoder:
        start = [model.config.decoder_start_token_id, *output[:-1]]
        logits = model(torch.tensor([prompt]), decoder_input_ids=torch.tensor([start])).logits[0]
    else:
        logits = model(torch.tensor([prompt + output[:-1]])).logits[0, len(prompt) - 1 :]
    return logits.float().log_softmax(-1)


@torch.inference_mode()
def reference_greedy(model, prompt, num_tokens):
    """transformers' own greedy tokens, past any EOS, and their logprobs."""
    result = model.generate(
        torch.tensor([prompt]),
        attention_mask=torch.ones(1, len(prompt), dtype=torch.long),
        max_new_tokens=num_tokens,
        do_sample=False,
        eos_token_id=[model.config.vocab_size + 1],
        output_logits=True,
        return_dict_in_generate=True,
    )
    tokens = result.sequences[0, -num_tokens:].tolist()
    return tokens, [
        row[0].log_softmax(-1)[t].item() for row, t in zip(result.logits, tokens, strict=True)
    ]


def save_tape(folder, tape):
    """A model that says `tape[p]` at position p, whatever came before. So it needs no training."""
    bits = (torch.arange(320)[:, None] >> torch.arange(10)) % 2 * 2.0 - 1
    codes = torch.cat([bits, -bits], dim=1)
    config = transformers.GPT2Config(
        vocab_size=len(codes),
        n_positions=len(tape),
        n_embd=codes.shape[1],
        n_layer=1,
        n_head=1,
        tie_word_embeddings=False,
        bos_token_id=BOS,
        eos_token_id=EOS,
    )
    model = transformers.GPT2LMHeadModel(config)
    model.transformer.wpe.weight.data = 10 * codes[[*tape[1:], EOS]]
    model.lm_head.weight.data = codes
    model.save_pretrained(folder)
