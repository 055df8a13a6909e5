"""Conversations as agents really have them. Each word in capitals must reach the model."""

import re

from gateway.contract.requests import Message, TextPart, ThoughtPart, Tool, ToolCall

PLACE = {"type": "object", "properties": {"STREET": {"type": ["string", "null"]}}}
TOOLS = [
    Tool(
        "weather",
        "DESCRIBED",
        {
            "type": "object",
            "properties": {"city": {"type": "string"}, "days": {"type": ["integer", "null"]}},
            "required": ["city"],
        },
    ),
    Tool("ring"),
    Tool(
        "send",
        parameters={
            "type": "object",
            "properties": {
                "to": {"anyOf": [{"$ref": "#/$defs/Place"}, {"anyOf": [{"enum": ["HOME"]}]}]},
                "anything": True,
            },
            "$defs": {"Place": PLACE},
        },
    ),
]


def said(role, text=""):
    return Message(role, [TextPart(text)])


def calls(*cities, before=()):
    made = [ToolCall(f"call_{c.lower()}", "weather", f'{{"city": "{c}"}}') for c in cities]
    return Message("assistant", [*before, *made])


def result(city):
    return Message("tool", [TextPart(f"RAIN{city}")], tool_call_id=f"call_{city.lower()}")


ASKED = said("user", "FIRST")
HISTORIES = {
    "a system turn": [said("system", "RULES"), ASKED],
    "a result": [said("system", "RULES"), ASKED, calls("OSLO"), result("OSLO")],
    "two results": [ASKED, calls("OSLO", "LIMA"), result("OSLO"), result("LIMA")],
    "a user after a result": [ASKED, calls("OSLO"), result("OSLO"), said("user", "SECOND")],
    "a call with no result": [ASKED, calls("OSLO"), said("user", "SECOND")],
    "text beside a call": [
        ASKED,
        calls("OSLO", before=[ThoughtPart("hm"), TextPart("LOOKING")]),
        result("OSLO"),
        said("assistant", "WET"),
        said("user", "SECOND"),
        calls("LIMA", before=[ThoughtPart("hm"), TextPart("AGAIN")]),
        result("LIMA"),
    ],
    "an empty answer": [ASKED, said("assistant"), said("user", "SECOND")],
    "two answers": [
        ASKED,
        said("assistant", "ONE"),
        said("assistant", "TWO"),
        said("user", "SECOND"),
    ],
    "a greeting": [said("system", "RULES"), said("assistant", "HELLO"), ASKED],
    "a late system turn": [ASKED, calls("OSLO"), result("OSLO"), said("system", "LATE")],
}


def lost_words(prompt, messages):
    """Those that are missing, or out of their order."""
    lost = [word for word in ("DESCRIBED", "ring", "STREET", "HOME") if word not in prompt]
    for message in messages:
        arguments = [call.arguments for call in message.calls]
        for word in re.findall("[A-Z]{3,}", " ".join([message.text, *arguments[:1]])):
            if word not in prompt:
                lost.append(word)
            elif word != "RULES":  # some templates put that into the last user turn
                prompt = prompt.partition(word)[2]
        lost += [
            word for word in re.findall("[A-Z]{3,}", "".join(arguments[1:])) if word not in prompt
        ]
    return lost
