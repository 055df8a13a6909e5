"""A request's tools and format: their checks, the shape of its reply, and its grammar."""

import re
from dataclasses import replace

import msgspec

from adapters.errors import GrammarError
from adapters.text.grammar import Grammars, Matcher
from gateway.contract.errors import InvalidRequest
from gateway.contract.requests import Chat, Format, NamedTool, Request
from gateway.generation.grammar.lark import Lark
from gateway.generation.grammar.shape import END_THINK, THINK, Shape, Thought
from gateway.generation.prompt.template import ChatTemplate

TOOL_NAME = re.compile(r"[a-zA-Z0-9_.:-]{1,128}")


def check_tools(chat: Chat) -> None:
    names: set[str] = set()
    for index, tool in enumerate(chat.tools):
        param = f"tools[{index}]"
        if not TOOL_NAME.fullmatch(tool.name) or tool.name in names:
            raise InvalidRequest(
                f"The name of '{param}' must be its own, and 1 to 128 letters, digits or "
                f"characters of '_-.:'. It is {tool.name[:140]!r}.",
                param=param,
            )
        if (tool.parameters or {}).get("type", "object") != "object":
            raise InvalidRequest(
                f"The parameters of {tool.name} must be a schema of type 'object'.", param=param
            )
        names.add(tool.name)
    choice = chat.tool_choice
    if choice == "required" and not names:
        raise InvalidRequest("'tool_choice' demands a call: give 'tools'.", param="tool_choice")
    if isinstance(choice, NamedTool) and choice.name not in names:
        raise InvalidRequest(
            f"'tool_choice' names {choice.name[:140]!r}, which is not among the 'tools'.",
            param="tool_choice",
        )


def check_size(chat: Chat | None, wanted: Format | None, max_bytes: int) -> None:
    total = 0
    tools = [("tools", tool.parameters) for tool in chat.tools] if chat else []
    formats = [(wanted.param, wanted.schema or wanted.regex or wanted.choice)] if wanted else []
    for param, value in [*tools, *formats]:
        total += len(msgspec.json.encode(value))
        if total > max_bytes:
            raise InvalidRequest(
                f"The request's schemas and patterns are past limits.max_schema, which is "
                f"{max_bytes} bytes. Shorten '{param}'.",
                param=param,
            )


def chat_shape(chat: Chat, wanted: Format | None, template: ChatTemplate, prompt_end: str) -> Shape:
    choice = chat.tool_choice
    shape = Shape(format=wanted, call_format=template.call_format, tools=chat.tools)
    if isinstance(choice, NamedTool):
        named = [tool for tool in chat.tools if tool.name == choice.name]
        shape = replace(shape, tools=named, calling="required", is_parallel=False)
    else:
        shape = replace(shape, calling=choice, is_parallel=chat.parallel_tool_calls)
    is_forced = wanted is not None or shape.calling == "required"
    if is_forced and chat.continue_final_message:
        raise InvalidRequest(
            "A format or a forced call starts a new message. Leave out continue_final_message.",
            param="continue_final_message",
        )
    thought: Thought = "optional"
    if prompt_end.rstrip().endswith(THINK):
        thought = "open"
    elif prompt_end.rstrip().endswith(END_THINK) or chat.continue_final_message:
        thought = "never"
    elif is_forced and (chat.reasoning_effort == "none" or not template.knows_thoughts):
        thought = "never"  # a thought would be a way round the grammar
    return replace(shape, thought=thought)


def start_matcher(grammars: Grammars, shape: Shape, request: Request) -> Matcher:
    if request.ignore_eos:
        raise InvalidRequest(
            "With tools or a format, nothing can follow the reply's end. Leave out ignore_eos.",
            param="ignore_eos",
        )
    try:
        return grammars.start(Lark(shape).text)
    except (GrammarError, RecursionError) as error:
        param, subject = _culprit(grammars, shape)
        reason = error if isinstance(error, GrammarError) else "it is nested too deeply"
        raise InvalidRequest(
            f"{subject} cannot be enforced: {reason}. Change or remove that part.",
            param=param,
            code="invalid_schema",
        ) from error


def _culprit(grammars: Grammars, shape: Shape) -> tuple[str, str]:
    """The field at fault, and what to call it."""
    if shape.format and not shape.tools:
        return shape.format.param, f"'{shape.format.param}'"
    for tool in shape.tools:
        try:
            grammars.start(Lark(replace(shape, format=None, tools=[tool])).text)
        except (GrammarError, RecursionError):
            return "tools", f"The parameters of the tool {tool.name}"
    if shape.format:
        return shape.format.param, f"'{shape.format.param}'"
    return "tools", "This many tools together"
