"""One choice's tokens to its events. Stops, logprobs and finish reasons are decided here alone."""

from collections import deque
from collections.abc import Sequence

from adapters.runner import Token
from adapters.text.tokenizers import Tokenizer
from gateway.contract.events import (
    Candidate,
    Event,
    Finished,
    FinishReason,
    Logprob,
    Text,
)
from gateway.contract.requests import Prompts, Request
from gateway.contract.scanner import Scanner
from gateway.engine.sequence import Progress
from gateway.generation.dialects.reader import Content, ReplyReader
from gateway.generation.prompt.prompter import Prompt
from gateway.generation.text import Detokenizer


class Choice:
    def __init__(self, index: int, request: Request, prompt: Prompt, tokenizer: Tokenizer) -> None:
        self.index = index
        self.num_tokens = 0  # the EOS and a stop string's tokens count too
        self.num_reasoning_tokens = 0
        self.is_finished = False
        self.prompt, self._tokenizer = prompt, tokenizer
        self._is_completion = isinstance(request.input, Prompts)
        self._wants_logprobs = request.top_logprobs is not None
        self._owes_echo = isinstance(request.input, Prompts) and request.input.echo
        self._scored = [Token(prompt.ids[0])]
        hidden_ids = tokenizer.special_ids - prompt.markup_ids
        self._detokenizer = Detokenizer(tokenizer, hidden_ids, prompt.starts_text)
        self._reader = ReplyReader(index, prompt.shape)
        self._stops = Scanner(request.stop)
        self._num_chars = 0  # of the whole reply
        self._echo_length = 0
        self._num_said = self._num_sent = 0  # of its content; a part of a stop string may wait
        # A logprob waits until its token is known to be content, and then until that text is sent.
        self._unplaced: deque[Logprob] = deque()
        self._placed: deque[tuple[int, Logprob]] = deque()  # with its place in the content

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
                self._unplaced.append(_logprob(token, self._detokenizer, self._num_chars))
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
        events: list[Event] = []
        for part in self._reader.push(text, is_last):
            if isinstance(part, Content):
                events += self._content(part)
            else:  # it ends any content, so what was held back is no stop string
                events += self._send(self._stops.flush())
                events.append(part)
            if self._stops.found:
                return events
        if is_last and self._reader.is_answering:  # tokens at the end may have given no text
            textless = [each for each in self._unplaced if each.offset == self._num_chars]
            events += self._send(self._stops.flush(), textless)
        elif not self._reader.is_answering:
            events += self._send(self._stops.flush())
        return events

    def _content(self, content: Content) -> list[Text]:
        """Stop strings and logprobs apply to the content alone."""
        if content.start is not None:
            start = content.start + self._echo_length
            while self._unplaced and self._unplaced[0].offset < start + len(content.text):
                if (logprob := self._unplaced.popleft()).offset >= start:
                    self._placed.append((self._num_said + logprob.offset - start, logprob))
        self._num_said += len(content.text)
        return self._send(self._stops.push(content.text))

    def _send(self, text: str, last: Sequence[Logprob] = ()) -> list[Text]:
        self._num_sent += len(text)
        logprobs = []
        while self._placed and self._placed[0][0] < self._num_sent:
            logprobs.append(self._placed.popleft()[1])
        return [Text(self.index, text, [*logprobs, *last])] if text or logprobs or last else []

    def _finish(self, reason: FinishReason) -> Finished:
        self.is_finished = True
        has_called = reason == "stop" and self._reader.num_calls and not self._stops.found
        return Finished(self.index, "tool_calls" if has_called else reason, self._stops.found)

    def _echo(self) -> Text:
        text, tokenizer = self.prompt.text, self._tokenizer
        if text is None:
            text = tokenizer.decode(self.prompt.ids)
        self._owes_echo = False
        self._num_chars = self._echo_length = len(text)
        if not self._wants_logprobs:
            return Text(self.index, text)
        # A BOS that the tokenizer added takes no room in the text.
        specials = tokenizer.special_ids.intersection(self.prompt.ids)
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
