"""The routes of this dialect."""

from gateway.api.native import counting, generate, health

ROUTES = [
    counting.tokenize,
    counting.detokenize,
    counting.tiktoken_file,
    generate.generate,
    generate.generate_stream,
    health.health,
    health.metrics,
]
