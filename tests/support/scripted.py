"""A model's prompts, grammars and reader, with a script in the place of its weights."""

import json
from functools import cache
from types import SimpleNamespace

from adapters.runner import Token, allows
from adapters.text.grammar import Grammars
from adapters.text.tokenizers import Tokenizer
from gateway.contract.events import CallArguments, CallStarted, Reasoning, Text
from gateway.contract.requests import Chat, Message, Request, TextPart
from gateway.engine.sequence import Progress
from gateway.generation.choice import Choice
from gateway.generation.dialects.writer import PlainCall, write_calls
from gateway.generation.grammar.constraints import start_constraints
from gateway.generation.prompt.prompter import Prompter
from gateway.settings import ModelSettings
from tests.support.families import FAMILIES
from tests.support.tiny import EOS, save_tokenizer

WIDTH, SECOND_EOS = 320, 300
HI = Message("user", [TextPart("Hi")])


class Scripted:
    def __init__(self, folder, template, control=(), added=(), config=None, **settings):
        save_tokenizer(folder, template, added, control)
        path = folder / "tokenizer_config.json"
        path.write_text(json.dumps(json.loads(path.read_text()) | (config or {})))
        self.tokenizer = Tokenizer(folder)
        checkpoint = SimpleNamespace(
            eos_ids=frozenset([SECOND_EOS]), is_encoder_decoder=False, bos_id=None
        )
        model = ModelSettings(name="scripted", path="scripted", **settings)
        self.prompter = Prompter(model, self.tokenizer, checkpoint, 99_999)
        self.dialect = self.prompter.template.dialect
        hidden = self.tokenizer.special_ids - self.prompter.markup_ids
        self.grammars = Grammars(self.tokenizer, WIDTH, self.prompter.eos_ids, hidden)

    def write(self, calls):
        return write_calls(self.dialect.calls, [PlainCall(*call) for call in calls])

    def prepare(self, messages=None, request=None, **chat):
        chat = Chat(messages=messages or [HI], **chat)
        request = Request(model=None, input=chat, **request or {})
        return request, self.prompter.prepare(request)[0]

    def constraints(self, request, prompt):
        is_constrained = prompt.shape.is_constrained
        return start_constraints(self.grammars, prompt.shape, request) if is_constrained else []

    def prompt(self, messages=None, **chat):
        return self.tokenizer.decode(self.prepare(messages, **chat)[1].ids)

    def says(self, script, finish="stop", **options):
        """What comes of these words; None if the grammar does not let the model say them."""
        request, prompt = self.prepare(**options)
        ids = self.tokenizer.encode(script, False) if isinstance(script, str) else list(script)
        ids += [EOS] if finish == "stop" else []
        for constraint in self.constraints(request, prompt):
            if not accepts(constraint, ids):
                return None
        return self.read(request, prompt, ids, finish)

    def rambles(self, choose, max_tokens=400, **options):
        """What comes of `choose(allowed tokens, tokens so far)`, with the script as its `ids`."""
        request, prompt = self.prepare(**options)
        (constraint,), ids = self.constraints(request, prompt), []
        while len(ids) < max_tokens and ids[-1:] != [EOS]:
            mask = constraint.mask()
            allowed = [token for token in range(self.tokenizer.vocab_size) if allows(mask, token)]
            ids.append(
                choose([t for t in allowed if t == EOS or t not in self.prompter.eos_ids], ids)
            )
            if ids[-1] != EOS:
                constraint.advance(ids[-1])
        return self.read(request, prompt, ids, "stop" if ids[-1] == EOS else "length")

    def read(self, request, prompt, ids, finish):
        choice = Choice(0, request, prompt, self.tokenizer)
        events = choice.read(Progress(None, tokens=[Token(i, -1.0) for i in ids], finish=finish))
        reply = fold(events)
        reply.reason, reply.num_reasoning_tokens = events[-1].reason, choice.num_reasoning_tokens
        reply.script = self.tokenizer.decode(ids)
        return reply


def accepts(constraint, ids):
    for token in ids:
        if not allows(constraint.mask(), token):
            return False
        if token != EOS:
            constraint.advance(token)
    return True


def fold(events, content=Text):
    def text(kind, index=None):
        return "".join(
            e.text for e in events if isinstance(e, kind) and getattr(e, "index", None) == index
        )

    return SimpleNamespace(
        thought=text(Reasoning),
        content=text(content),
        scored=b"".join(p.piece for e in events if isinstance(e, Text) for p in e.logprobs),
        calls=[(e.name, text(CallArguments, e.index)) for e in events if type(e) is CallStarted],
    )


def scripted_families(tmp_path_factory):
    """A function from a family's name to its model. `as_text` leaves it no control tokens."""

    @cache
    def model(name, as_text=False, **settings):
        family, folder = FAMILIES[name], tmp_path_factory.mktemp("tokenizer")
        return Scripted(
            folder, family.template, () if as_text else family.control.split(), **settings
        )

    return model
