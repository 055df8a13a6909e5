"""Guesses the punctuation and whitespace that a model will write next in JSON.

A grammar allows any layout, so it dictates nothing between a value and the next key. But a model
keeps to one layout, and a right guess lets one step take in all of `,\\n  "next_key":`.
"""

import re

PAST_KEY = re.compile(rb'(?:\{(\s+)|,(\s*))"')
NEXT_KEY = re.compile(rb"(?:\{(\n\s*)|,(\s*))\Z")


def guesses(text: bytes, is_dictated: bool) -> list[bytes]:
    """What may follow this text, the likeliest first. `is_dictated` is about its end."""
    spaces = [first or later for first, later in PAST_KEY.findall(text)]
    space = spaces[-1] if spaces else b" "
    if begun := NEXT_KEY.search(text):
        if begun[1] is not None:  # a new level of an indented layout
            space = (space if b"\n" in space else b"\n") + b"  "
        so_far = begun[1] or begun[2]
        return [space.removeprefix(so_far) + b'"'] if space.startswith(so_far) else []
    if is_dictated and text.endswith(b'"'):  # the end of a key, or of a choice
        return [b": " if space else b":", b"," + space + b'"']
    return []
