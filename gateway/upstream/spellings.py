"""OpenAI's body, changed where TGI or llama.cpp would misread it."""

from gateway.settings.schema import EngineName
from gateway.upstream.outgoing import Body
from gateway.upstream.refusals import ANY_OBJECT


def respell(body: Body, engine: EngineName) -> Body:
    if engine == "llama.cpp":
        return _for_llama_cpp(dict(body))
    return _for_tgi(dict(body)) if engine == "tgi" else body


def schema_in(response_format: Body) -> Body:
    schema: Body = response_format.get("json_schema", {}).get("schema", ANY_OBJECT)
    return schema


def _for_llama_cpp(body: Body) -> Body:
    body["timings_per_token"] = True  # its counts so far, for a reply that we cut off at a stop
    if wanted := body.pop("response_format", None):
        if "prompt" in body:
            body["json_schema"] = schema_in(wanted)
        else:  # some builds enforce nothing for "json_object"
            whole = {"name": "response", "schema": schema_in(wanted)}
            body["response_format"] = {"type": "json_schema", "json_schema": whole}
    if effort := body.get("reasoning_effort"):  # older builds read only the template's arguments
        told = {"enable_thinking": False} if effort == "none" else {"reasoning_effort": effort}
        body["chat_template_kwargs"] = told | body.get("chat_template_kwargs", {})
    return body


def _for_tgi(body: Body) -> Body:
    # What is left of these after `refusals` changes nothing, and TGI would misread or refuse it.
    for key in ("presence_penalty", "logit_bias"):
        body.pop(key, None)
    if body.get("top_p") == 1:
        del body["top_p"]
    if "prompt" in body:
        return body
    if penalty := body.pop("repetition_penalty", None):
        body["presence_penalty"] = penalty - 2  # its chat adds 2, and takes that for this penalty
    if wanted := body.get("response_format"):
        body["response_format"] = {"type": "json", "value": schema_in(wanted)}
    body["messages"] = [each for message in body["messages"] for each in _text_or_calls(message)]
    return body


def _text_or_calls(message: Body) -> list[Body]:
    """TGI drops the calls of a message that has a `content`, even an empty one."""
    if "tool_calls" not in message:
        return [message]
    calls = {"role": "assistant", "tool_calls": message["tool_calls"]}
    said = {"role": "assistant", "content": message["content"]}
    return [said, calls] if message["content"] else [calls]
