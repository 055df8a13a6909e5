"""The routes of this dialect."""

from gateway.api.native import counting, generate, health, rerank

ROUTES = [
    counting.tokenize,
    counting.detokenize,
    counting.tokenizer_info,
    counting.tokenize_for,
    counting.detokenize_for,
    counting.tokenizer_info_for,
    counting.tiktoken_file,
    generate.generate,
    generate.generate_stream,
    rerank.rerank_v1,
    rerank.rerank_v2,
    rerank.rerank,
    health.health,
    health.metrics,
]
