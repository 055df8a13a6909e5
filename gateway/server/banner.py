"""What a server says when it is ready."""

import json
import shlex

from gateway.service.service import Service


def banner(service: Service, host: str, port: int) -> str:
    settings = service.settings
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    scheme = "https" if settings.tls_cert else "http"
    url = f"{scheme}://[{host}]:{port}" if ":" in host else f"{scheme}://{host}:{port}"
    lines = [f"inhouse is ready at {url}/v1"]
    for info in (entry.current.info for entry in service.registry.entries):
        facts = [
            f"window {info.window:,}" if info.window else "",
            f"runner {info.runner}",
            info.details,
        ]
        lines.append(f"  {info.name}: {', '.join(filter(None, facts))}")
    if settings.encodings:
        lines.append(f"  encodings: {', '.join(settings.encodings)}")
    route, body = _example(service)
    key = ' -H "Authorization: Bearer $INHOUSE_API_KEY"' if service.keys else ""
    lines.append(f"Try it at {url}/ in a browser, or:")
    lines.append(f"  curl {shlex.quote(url + route)}{key} -d {shlex.quote(json.dumps(body))}")
    return "\n".join(lines)


def _example(service: Service) -> tuple[str, dict[str, object]]:
    backends = [] if service.settings.count_only else [e.current for e in service.registry.entries]
    if not backends:
        return "/tokenize", {"text": "Hello, how are you?"}
    backend = min(backends, key=lambda each: each.info.kind == "embedding")
    body: dict[str, object] = {"model": backend.info.name}
    if backend.info.kind == "embedding":
        return "/v1/embeddings", body | {"input": "Hello!"}
    if backend.info.kind == "any" or getattr(backend.tokenizer, "has_template", False):
        messages = [{"role": "user", "content": "Hello!"}]
        return "/v1/chat/completions", body | {"messages": messages, "max_tokens": 32}
    return "/v1/completions", body | {"prompt": "Once upon a time"}
