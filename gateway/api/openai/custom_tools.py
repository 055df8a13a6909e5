"""A custom tool takes a text. Models know only functions, so they see it as one with one string."""

import json

from gateway.contract.requests import TEXT_ARGUMENT, TextGrammar, Tool, closed_object


def custom_tool(name: str, description: str | None, grammar: TextGrammar | None) -> Tool:
    told = "The tool's whole input, as plain text."
    if grammar:
        kind = "Lark grammar" if grammar.syntax == "lark" else "regular expression"
        told += f" It must match this {kind}:\n{grammar.definition.strip()}"
    parameters = closed_object({TEXT_ARGUMENT: {"type": "string", "description": told}})
    return Tool(name, description, parameters, takes_text=True, grammar=grammar)


def arguments_of(text: str) -> str:
    return json.dumps({TEXT_ARGUMENT: text}, ensure_ascii=False)
