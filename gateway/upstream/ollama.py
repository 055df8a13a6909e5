"""OpenAI's bodies and chunks, to and from Ollama's own API.

Its /v1 cannot be told to leave a long prompt whole, puts a completion's prompt in the chat
template, and has no field for `top_k`, `min_p` or `repeat_penalty`. Its /api has all of these.
"""

from collections.abc import AsyncIterable, AsyncIterator
from typing import Any

import msgspec

from gateway.contract.errors import InvalidRequest
from gateway.contract.requests import closed_object
from gateway.upstream.incoming import broken
from gateway.upstream.outgoing import Body, given
from gateway.upstream.spellings import schema_in

OPTIONS = "seed stop temperature top_p top_k min_p presence_penalty frequency_penalty".split()
LAST_WORDS = "and so on"
THINK = {"none": False, "minimal": "low", "xhigh": "high"}  # it takes the other efforts by name


def write(body: Body) -> tuple[str, Body]:
    """The path and the body."""
    options = {key: body.get(key) for key in OPTIONS}
    options |= {"num_predict": body.get("max_tokens"), "repeat_penalty": body.get("repeat_penalty")}
    own: Body = {
        "model": body["model"],
        "options": given(options),
        "format": schema_in(body["response_format"]) if "response_format" in body else None,
        "truncate": False,
        "shift": False,
        "logprobs": "logprobs" in body or None,
    }
    if "prompt" in body:
        suffix = body.get("suffix")  # only the model's template knows where that goes
        own |= {"prompt": body["prompt"], "suffix": suffix, "raw": not suffix}
        return "/api/generate", given(own | {"top_logprobs": body.get("logprobs"), "think": False})
    effort = "none" if body.get("max_reasoning_tokens") == 0 else body.get("reasoning_effort", "")
    own |= {
        "messages": _messages(body["messages"]),
        "tools": body.get("tools"),
        "think": THINK.get(effort, effort or None),
        "top_logprobs": body.get("top_logprobs"),
    }
    if _forces_call(body):  # it has no `tool_choice`, so the reply is made to be a call in JSON
        own["format"] = _schema_of_call(body["tools"])
    return "/api/chat", given(own)


def rendering_of(body: Body) -> Body:
    """A body that asks for a chat's prompt alone, with a known text in its last message."""
    *earlier, last = body["messages"]
    messages = [*earlier, last | {"content": LAST_WORDS}]
    return body | {"messages": messages, "_debug_render_only": True, "stream": False}


def continues(rendering: bytes) -> bool:
    """From the answer to `rendering_of`."""
    try:
        prompt: str = msgspec.json.decode(rendering)["_debug_info"]["rendered_template"]
    except (LookupError, TypeError, ValueError) as error:
        raise broken("did not show how its template ends a prompt; it may be too old") from error
    return prompt.rstrip().endswith(LAST_WORDS)


async def chunks(lines: AsyncIterable[bytes], body: Body) -> AsyncIterator[bytes]:
    """The reply to what `write` made of `body`."""
    reply = _Translation(body)
    async for line in lines:
        if line.strip():
            try:
                chunk = reply.chunk(msgspec.json.decode(line))
            except (AttributeError, LookupError, TypeError, ValueError) as error:
                raise broken("sent something that is not a reply of Ollama's API") from error
            yield msgspec.json.encode(chunk)


def _forces_call(body: Body) -> bool:
    return body.get("tool_choice") == "required"


def _messages(messages: list[Body]) -> list[Body]:
    written = []
    names: dict[str | None, str] = {}  # of the calls, by id
    for message in messages:
        if isinstance(message["content"], list):
            written += _with_images(message["role"], message["content"])
            continue
        calls = message.get("tool_calls", [])
        names |= {call["id"]: call["function"]["name"] for call in calls}
        answered = message.get("tool_call_id")
        own = {
            "role": message["role"],
            "content": message["content"],
            "thinking": message.get("reasoning"),
            "tool_calls": [_past_call(call) for call in calls] or None,
            "tool_call_id": answered,
            "tool_name": names.get(answered),
        }
        written.append(given(own))
    return written


def _with_images(role: str, content: list[Body]) -> list[Body]:
    """Ollama puts a message's images before its text. So an image after a text starts a new one."""
    messages: list[Body] = []
    for part in content:
        if not messages or messages[-1]["content"]:
            messages.append({"role": role, "content": ""})
        if part["type"] == "text":
            messages[-1]["content"] = part["text"]
        else:
            _, _, encoded = part["image_url"]["url"].partition(",")
            messages[-1].setdefault("images", []).append(encoded)
    return messages


def _past_call(call: Body) -> Body:
    name = call["function"]["name"]
    try:
        arguments = msgspec.json.decode(call["function"]["arguments"] or "{}", type=dict)
    except msgspec.DecodeError:
        problem = f"The arguments of an earlier call of {name[:140]} must be a JSON object."
        raise InvalidRequest(problem, param="messages") from None
    return {"id": call["id"], "function": {"name": name, "arguments": arguments}}


def _schema_of_call(tools: list[Body]) -> Body:
    """Of {"name": "get_weather", "arguments": {"city": "Oslo"}}, for any of the tools."""
    calls, definitions = [], {}
    for index, tool in enumerate(tools):
        home = f"#/$defs/tool{index}"
        parameters = _moved(tool["function"]["parameters"], home)
        definitions[f"tool{index}"] = {"type": "object"} | parameters
        properties = {"name": {"const": tool["function"]["name"]}, "arguments": {"$ref": home}}
        calls.append(closed_object(properties))
    return {"anyOf": calls, "$defs": definitions}


def _moved(schema: Any, home: str) -> Any:
    """With its references to itself pointing at `home`."""
    if isinstance(schema, list):
        return [_moved(each, home) for each in schema]
    if not isinstance(schema, dict):
        return schema
    moved = {key: _moved(value, home) for key, value in schema.items()}
    if isinstance(target := schema.get("$ref"), str) and target.startswith("#"):
        moved["$ref"] = home + target[1:]
    return moved


class _Translation:
    def __init__(self, body: Body) -> None:
        self._is_forced = _forces_call(body)
        self._forced_text = ""
        self._num_calls = 0

    def chunk(self, sent: Body) -> Body:
        if "error" in sent:
            return sent
        message = sent.get("message") or {"content": sent.get("response")}
        text, calls = message.get("content") or "", message.get("tool_calls") or []
        reason = sent.get("done_reason", "stop") if sent.get("done") else None
        if reason not in (None, "stop", "length"):
            raise broken(f"made no reply ({reason})")
        if self._is_forced:
            self._forced_text, text = self._forced_text + text, ""
            if reason == "stop" and not (calls or self._num_calls):
                calls = self._forced_call()
        delta = {
            "content": text,
            "reasoning": message.get("thinking"),
            "tool_calls": self._numbered(calls),
        }
        logprobs = None if self._is_forced else {"content": sent.get("logprobs")}
        chunk: Body = {"choices": [{"delta": delta, "logprobs": logprobs, "finish_reason": reason}]}
        if reason:
            counts = sent.get("prompt_eval_count"), sent.get("eval_count")
            chunk["usage"] = {"prompt_tokens": counts[0], "completion_tokens": counts[1]}
        return chunk

    def _forced_call(self) -> list[Body]:
        """Empty if the schema was not enforced. `promises` reports that."""
        try:
            call = msgspec.json.decode(self._forced_text, type=dict)
        except msgspec.DecodeError:
            return []
        is_call = call.keys() == {"name", "arguments"} and isinstance(call["arguments"], dict)
        return [{"function": call}] if is_call else []

    def _numbered(self, calls: list[Body]) -> list[Body]:
        numbered = []
        for call in calls:
            function = call["function"] | {"arguments": call["function"]["arguments"] or {}}
            numbered.append(call | {"index": self._num_calls, "function": function})
            self._num_calls += 1
        return numbered
