"""What a server says when it is ready."""

import json
import shlex

from gateway.service.service import Service


def banner(service: Service, host: str, port: int) -> str:
    settings = service.settings
    url = settings.own_url(host, port)
    lines = [f"inhouse is ready at {url}/v1"]
    for entry in service.registry.entries:
        facts = [
            f"window {entry.card.window:,}" if entry.card.window else "",
            f"runner {entry.runner}",
            entry.backend.details if entry.backend else "",
        ]
        lines.append(f"  {entry.card.name}: {', '.join(filter(None, facts))}")
    if settings.encodings:
        lines.append(f"  encodings: {', '.join(settings.encodings)}")
    route, body = _example(service)
    key = ' -H "Authorization: Bearer $INHOUSE_API_KEY"' if service.keys else ""
    lines.append(f"Try it at {url}/ in a browser, or:")
    data = f"-d {shlex.quote(json.dumps(body))}" if body else "-F file=@recording.mp3"
    lines.append(f"  curl {shlex.quote(url + route)}{key} {data}")
    return "\n".join(lines)


def _example(service: Service) -> tuple[str, dict[str, object]]:
    if service.settings.count_only or not service.registry.entries:
        return "/tokenize", {"text": "Hello, how are you?"}
    cards = [entry.card for entry in service.registry.entries]
    card = next((card for card in cards if "generate" in card.tasks), cards[0])
    body: dict[str, object] = {"model": card.name}
    if "transcribe" in card.tasks:
        return "/v1/audio/transcriptions", {}
    if "rerank" in card.tasks:
        return "/v1/rerank", body | {"query": "Which is a fruit?", "documents": ["Oak", "Apple"]}
    if "generate" not in card.tasks:
        return "/v1/embeddings", body | {"input": "Hello!"}
    if card.settings.upstream or getattr(card.tokenizer, "has_template", False):
        messages = [{"role": "user", "content": "Hello!"}]
        return "/v1/chat/completions", body | {"messages": messages, "max_tokens": 32}
    return "/v1/completions", body | {"prompt": "Once upon a time"}
