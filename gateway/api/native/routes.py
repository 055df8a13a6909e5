"""The routes of this dialect."""

from gateway.api.native import counting, generate, health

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
    health.health,
    health.metrics,
]
