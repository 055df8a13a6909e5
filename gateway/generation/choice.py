"""One choice's tokens to its events. Stops, logprobs and finish reasons are decided here alone."""

from collections import deque

from adapters.runner import Token
from adapters.text.tokenizers import Tokenizer
from gateway.contract.events import (
    CallArguments,
    CallStarted,
    Candidate,
    Event,
    Finished,
    FinishReason,
    Logprob,
    Reasoning,
    Text,
)
from gateway.contract.requests import Prompts, Request
from gateway.engine.sequence import Progress
from gateway.generation.dialects.reader import ReplyReader
from gateway.generation.prompt.prompter import Prompt
from gateway.generation.text import Detokenizer, Scanner


class Choice:
    def __init__(self, index: int, request: Request, prompt: Prompt, tokenizer: Tokenizer) -> None:
        self.index = index
        self.num_tokens = 0  # the EOS and a stop string's tokens count too
        self.num_reasoning_tokens = 0
        self.is_finished = False
        self._prompt, self._tokenizer = prompt, tokenizer
        self._is_completion = isinstance(request.input, Prompts)
        self._wants_logprobs = request.top_logprobs is not None
        self._owes_echo = isinstance(request.input, Prompts) and request.input.echo
        self._scored = [Token(prompt.ids[0])]
        hidden_ids = tokenizer.special_ids - prompt.markup_ids
        self._detokenizer = Detokenizer(tokenizer, hidden_ids, prompt.starts_text)
        self._reader = ReplyReader(index, prompt.shape)
        self._stops = Scanner(request.stop)
        self._num_chars = 0  # of the whole reply
        self._num_sent = 0  # of its content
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
                was_thinking = self._reader.is_thinking
                events += self._push(self._detokenizer.push(token.id))
                self.num_reasoning_tokens += was_thinking or self._reader.is_thinking
            if self._stops.found:
                return [*events, self._finish("stop")]
        if progress.finish:
            events += self._push(self._detokenizer.flush(), is_last=True)
            events.append(self._finish("stop" if self._stops.found else progress.finish))
        return events

    def _push(self, text: str, is_last: bool = False) -> list[Event]:
        self._num_chars += len(text)
        reader = self._reader
        parts = reader.push(text, is_last)
        thoughts = [part for part in parts if isinstance(part, Reasoning)]
        calls = [part for part in parts if isinstance(part, CallStarted | CallArguments)]
        content = self._content("".join(p.text for p in parts if isinstance(p, Text)), is_last)
        return [*thoughts, *content, *([] if self._stops.found else calls)]

    def _content(self, text: str, is_last: bool) -> list[Text]:
        """Stop strings and logprobs apply to the content alone."""
        if (start := self._reader.content_start) is None:
            return []
        text = self._stops.push(text)
        if is_last or self._reader.content_is_over:
            text += self._stops.flush()
        self._num_sent += len(text)
        sends_all = is_last and not (self._stops.found or self._reader.content_is_over)
        logprobs = []
        while self._logprobs and (sends_all or self._logprobs[0].offset < start + self._num_sent):
            if (logprob := self._logprobs.popleft()).offset >= start:
                logprobs.append(logprob)
        return [Text(self.index, text, logprobs)] if text or logprobs else []

    def _finish(self, reason: FinishReason) -> Finished:
        self.is_finished = True
        has_called = reason == "stop" and self._reader.num_calls and not self._stops.found
        return Finished(self.index, "tool_calls" if has_called else reason)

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
