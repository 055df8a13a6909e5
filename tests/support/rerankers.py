"""Tiny random rerankers, and the scores that transformers gives with them."""

import json

import torch
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors

from adapters.text.tokenizers import BYTE_OF
from tests.support.tiny import SIZES

# As Qwen's model card has them.
OPENING = (
    "<|im_start|>system\nJudge whether the Document meets the requirements based on the Query and "
    'the Instruct provided. Note that the answer can only be "yes" or "no".<|im_end|>\n'
    "<|im_start|>user\n"
)
CLOSING = "<|im_end|>\n<|im_start|>assistant\n<think>\n\n</think>\n\n"
SEARCH = "Given a web search query, retrieve relevant passages that answer the query"
YES, NO = 257, 258
CLASSIFIER = transformers.AutoModelForSequenceClassification


def save_weights(folder, kind, auto_class=CLASSIFIER, dtype=torch.float32, **config):
    torch.manual_seed(0)
    config = SIZES | {"num_labels": 1, "pad_token_id": 260, "head_dim": 16} | config
    model = auto_class.from_config(transformers.AutoConfig.for_model(kind, **config))
    for weight in model.parameters():
        if weight.ndim == 1:
            weight.data += 0.2 * torch.randn_like(weight)
    model.to(dtype).save_pretrained(folder)
    return folder


def byte_tokenizer():
    """A token a byte, but for yes and no, and a space that joins the T after it."""
    vocabulary = BYTE_OF | {"ye": 256, "yes": YES, "no": NO, "ĠT": 259}
    backend = Tokenizer(models.BPE(vocabulary, [("y", "e"), ("ye", "s"), ("n", "o"), ("Ġ", "T")]))
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.decoder = decoders.ByteLevel()
    return backend


def save_cross_encoder(folder, kind, **config):
    backend = byte_tokenizer()
    backend.add_special_tokens(["<pad>", "<s>", "</s>"])
    if kind in ("bert", "electra", "deberta-v2"):
        backend.post_processor = processors.BertProcessing(("</s>", 262), ("<s>", 261))
    else:
        backend.post_processor = processors.RobertaProcessing(("</s>", 262), ("<s>", 261))
    transformers.PreTrainedTokenizerFast(tokenizer_object=backend).save_pretrained(folder)
    return save_weights(folder, kind, **config)


def save_qwen(folder, auto_class=transformers.AutoModelForCausalLM, template=None, **options):
    backend = byte_tokenizer()
    backend.add_special_tokens(["<|endoftext|>", "<|im_start|>", "<|im_end|>"])
    backend.add_tokens(["<think>", "</think>"])
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=backend)
    tokenizer.chat_template = template
    tokenizer.save_pretrained(folder)
    return save_weights(folder, "qwen3", auto_class, max_position_embeddings=2048, **options)


def add_modules(folder, *kinds, **general):
    """The files with which sentence-transformers saves a CrossEncoder."""
    modules = [
        {"path": f"{index}_{kind}" if index else "", "type": f"sentence_transformers.x.{kind}"}
        for index, kind in enumerate(kinds)
    ]
    (folder / "modules.json").write_text(json.dumps(modules))
    general = {"model_type": "CrossEncoder"} | general
    (folder / "config_sentence_transformers.json").write_text(json.dumps(general))
    if "LogitScore" in kinds:
        (folder / "1_LogitScore").mkdir()
        answers = {"true_token_id": YES, "false_token_id": NO}
        (folder / "1_LogitScore/config.json").write_text(json.dumps(answers))
    return folder


@torch.inference_mode()
def pair_scores(folder, query, documents):
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    tokenizer.no_padding()
    model, scores = CLASSIFIER.from_pretrained(folder, dtype=torch.float32), []
    for pair in (tokenizer.encode(query, document) for document in documents):
        types = {"token_type_ids": torch.tensor([pair.type_ids])} if any(pair.type_ids) else {}
        scores.append(model(torch.tensor([pair.ids]), **types).logits.sigmoid().item())
    return scores


@torch.inference_mode()
def question_scores(folder, query, documents, instruction=SEARCH):
    tokenizer, plain = Tokenizer.from_file(str(folder / "tokenizer.json")), byte_tokenizer()
    [name] = transformers.AutoConfig.from_pretrained(folder).architectures
    model, scores = getattr(transformers, name).from_pretrained(folder, dtype=torch.float32), []
    for document in documents:
        text = plain.encode(f"<Instruct>: {instruction}\n<Query>: {query}\n<Document>: {document}")
        ids = tokenizer.encode(OPENING).ids + text.ids + tokenizer.encode(CLOSING).ids
        logits = model(torch.tensor([ids])).logits[0]
        score = logits.sigmoid() if logits.ndim == 1 else logits[-1, [YES, NO]].softmax(0)[0]
        scores.append(score.item())
    return scores
