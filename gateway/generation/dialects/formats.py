"""The call formats that are known by name. `tool_format` takes these names."""

from gateway.generation.grammar.markup import HERMES, ID, CallFormat, Pairs

FORMATS = {
    "hermes": HERMES,
    "qwen-xml": CallFormat(
        before_name="<tool_call>\n<function=",
        after_name=">\n",
        after_arguments="</function>\n</tool_call>",
        between="\n",
        pairs=Pairs("<parameter=", ">\n", "\n</parameter>\n"),
    ),
    "llama3": CallFormat(
        before_name='{"name": "', after_name='", "parameters": ', after_arguments="}", between=None
    ),
    "mistral": CallFormat(
        opening="[TOOL_CALLS][",
        before_name='{"name": "',
        after_name='", "arguments": ',
        after_arguments=f', "id": "{ID}"}}',
        between=", ",
        closing="]",
    ),
    "mistral-args": CallFormat(before_name="[TOOL_CALLS]", after_name=f"[CALL_ID]{ID}[ARGS]"),
    "generic": HERMES,  # taught in the system turn, whatever the template knows of tools
}
