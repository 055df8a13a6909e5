"""One choice's tokens to its events. Stops, logprobs and finish reasons are decided here alone."""

from collections import deque

from adapters.runner import Token
from adapters.tokenizers import Tokenizer
from gateway.engine.sequence import Progress
from gateway.generation.backend import (
    Candidate,
    Event,
    Finished,
    FinishReason,
    Logprob,
    Prompts,
    Request,
    Text,
)
from gateway.generation.prompt import Prompt
from gateway.generation.text import Detokenizer, Scanner


class Choice:
    def __init__(self, index: int, request: Request, prompt: Prompt, tokenizer: Tokenizer) -> None:
        self.index = index
        self.num_tokens = 0  # the EOS and a stop string's tokens count too
        self.is_finished = False
        self._prompt, self._tokenizer = prompt, tokenizer
        self._is_completion = isinstance(request.input, Prompts)
        self._wants_logprobs = request.top_logprobs is not None
        self._owes_echo = isinstance(request.input, Prompts) and request.input.echo
        self._scored = [Token(prompt.ids[0])]
        self._detokenizer = Detokenizer(tokenizer, tokenizer.special_ids, prompt.starts_text)
        self._stops = Scanner(request.stop)
        self._num_chars = 0  # sent, or held back as the start of a stop
        self._num_sent = 0
        self._logprobs: deque[Logprob] = deque()  # each waits until its text is sent

    def read(self, progress: Progress) -> list[Event]:
        self._scored += progress.scored
        if self.is_finished or not (progress.tokens or progress.finish):
            return []
        events: list[Event] = [self._echo()] if self._owes_echo else []
        for position, token in enumerate(progress.tokens, 1):
            self.num_tokens += 1
            is_eos = progress.finish == "stop" and position == len(progress.tokens)
            # Evaluation harnesses take a completion's last logprob to be the generated token's.
            if self._wants_logprobs and (self._is_completion or not is_eos):
                self._logprobs.append(_logprob(token, self._detokenizer, self._num_chars))
            if not is_eos:
                events += self._push(self._detokenizer.push(token.id))
            if self._stops.found:
                return [*events, self._finish("stop")]
        if progress.finish:
            events += self._push(self._detokenizer.flush(), is_last=True)
            events.append(self._finish("stop" if self._stops.found else progress.finish))
        return events

    def _push(self, text: str, is_last: bool = False) -> list[Event]:
        self._num_chars += len(text)
        text = self._stops.push(text)
        if is_last:
            text += self._stops.flush()
        self._num_sent += len(text)
        sends_all = is_last and not self._stops.found
        logprobs = []
        while self._logprobs and (sends_all or self._logprobs[0].offset < self._num_sent):
            logprobs.append(self._logprobs.popleft())
        return [Text(self.index, text, logprobs)] if text or logprobs else []

    def _finish(self, reason: FinishReason) -> Finished:
        self.is_finished = True
        return Finished(self.index, reason)

    def _echo(self) -> Text:
        text, tokenizer = self._prompt.text, self._tokenizer
        if text is None:
            text = tokenizer.decode(self._prompt.ids)
        self._owes_echo = False
        self._num_chars = self._num_sent = len(text)
        if not self._wants_logprobs:
            return Text(self.index, text)
        # A BOS that the tokenizer added takes no room in the text.
        specials = tokenizer.special_ids.intersection(self._prompt.ids)
        added = {token_id for token_id in specials if tokenizer.added[token_id] not in text}
        detokenizer = Detokenizer(tokenizer, added, starts_text=True)
        logprobs, offset = [], 0
        for token in self._scored:
            logprobs.append(_logprob(token, detokenizer, offset))
            offset += len(detokenizer.push(token.id))
        return Text(self.index, text, logprobs)


def _logprob(token: Token, detokenizer: Detokenizer, offset: int) -> Logprob:
    top = [Candidate(detokenizer.spell(token_id), logprob) for token_id, logprob in token.top]
    return Logprob(detokenizer.spell(token.id), token.logprob, top, offset)
