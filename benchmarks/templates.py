"""Checks the server's reading of chat templates: python -m benchmarks.templates FOLDER...

Each `*.jinja` goes on a tokenizer with a token a byte. A template passes if all of these hold:
each history below renders with all its words, the dialect's own reply is allowed and read back,
and any markers of a thought in which the template puts past reasoning are known.
"""

import json
import sys
import tempfile
from collections import Counter
from pathlib import Path

from gateway.contract.errors import InvalidRequest
from gateway.generation.prompt.probe import ANSWER, QUESTION, THOUGHT, Probe
from tests.support.histories import HISTORIES, TOOLS, lost_words
from tests.support.scripted import Scripted

CALL = ("abcdefgh1", "weather", {"city": "Zürich", "days": 2})


def faults(model: Scripted) -> list[str]:
    found = []
    for name, messages in HISTORIES.items():
        try:
            if lost := lost_words(model.prompt(messages, tools=TOOLS), messages):
                found.append(f"{name} loses {lost}")
        except InvalidRequest as error:
            found.append(f"{name} is refused: {str(error)[-50:]}")
    if found:
        return found
    thought = model.dialect.thought
    is_open = model.prepare(tools=TOOLS)[1].shape.thought == "open"
    reply = model.says((thought.closing if is_open else "") + model.write([CALL]), tools=TOOLS)
    if not reply or [(name, json.loads(text)) for name, text in reply.calls] != [CALL[1:]]:
        found.append("its call is not read back")
    past = Probe(model.tokenizer).render([QUESTION, ANSWER | THOUGHT], enable_thinking=True)
    if "probethought" in past and thought.closing.strip() not in past.partition("probethought")[2]:
        found.append("its thought is not understood")
    return found


def main() -> None:
    counts: Counter[str] = Counter()
    for file in sorted(file for folder in sys.argv[1:] for file in Path(folder).glob("*.jinja")):
        with tempfile.TemporaryDirectory() as folder:
            model = Scripted(Path(folder), file.read_text("utf-8"))
        dialect, found = model.dialect, faults(model)
        counts["fail" if found else "pass, generic" if dialect.name == "generic" else "pass"] += 1
        thought = dialect.thought.opening if model.prompter.template.knows_thoughts else ""
        print(f"{file.stem:52} {dialect.name:13} {thought!r:32} {'; '.join(found)[:200]}")
    print(dict(counts))


if __name__ == "__main__":
    main()
