"""A request's query and documents, as pairs that fit the model's window."""

from collections.abc import Iterator

from adapters.system.helpers import stop_if_abandoned
from adapters.text.pieces import Ids, collect
from gateway.contract.errors import InvalidRequest
from gateway.contract.ranking import RerankRequest
from gateway.contract.tasks import EXACT_TOKENS
from gateway.embedding.pieces import Window
from gateway.engine.embedding import Piece
from gateway.reranking.frames import PairFrame
from gateway.settings import ModelSettings
from gateway.settings.errors import SettingsError


class Pairer:
    def __init__(self, model: ModelSettings, frame: PairFrame, window: int) -> None:
        self._model, self._frame, self._window = model, frame, window
        self._exact_until = max(window, EXACT_TOKENS)
        if len(collect(frame.lead("a", None))) + len(frame.tail) >= window:
            raise SettingsError(
                f"{model.name}: a window of {window} tokens leaves no room for a query and a "
                "document beside the special tokens and the prompt. Raise max_context."
            )

    def pair(self, request: RerankRequest) -> Iterator[Window]:
        """Tokenizes and checks every text, which blocks. Windows are made as they are taken."""
        lead = collect(self._frame.lead(request.query, request.instruction), self._exact_until)
        room = self._window - len(lead) - len(self._frame.tail)
        if room < 1:
            raise self._query_too_long(room, "That leaves no room for a document")
        splits = self._model.long_inputs == "average" or bool(request.max_chunks_per_doc)
        most = _most_tokens(request, room)
        stop_after = most if splits else min(most or self._exact_until, self._exact_until)

        documents: list[Ids] = []
        for index, runs in enumerate(self._frame.documents(request.documents)):
            stop_if_abandoned()
            ids = collect(runs, stop_after)[:most]
            if len(ids) > room and not splits:
                raise self._document_too_long(index, len(ids), room)
            if len(ids) > room and room < self._window // 2:  # each part would be mostly query
                reason = f"Document {index} must be split, for which it needs half of the window"
                raise self._query_too_long(room, reason)
            documents.append(ids)
        return (
            Window(index, self._piece(lead, part), weight=1)
            for index, ids in enumerate(documents)
            for part in _parts(ids, room)
        )

    def _piece(self, lead: Ids, part: Ids) -> Piece:
        ids = [*lead, *part, *self._frame.tail]
        return Piece(ids, len(lead) if self._frame.has_token_types else len(ids))

    def _query_too_long(self, room: int, reason: str) -> InvalidRequest:
        problem = f"the query takes {self._about(self._window - room)} with what goes around it"
        return self._past_window(f"{problem}. {reason}. Shorten the query.", "query")

    def _document_too_long(self, index: int, num_tokens: int, room: int) -> InvalidRequest:
        return self._past_window(
            f"document {index} has {self._about(num_tokens)}, and the query leaves room for "
            f"{room}. Split it; or send max_tokens_per_doc to cut it, or max_chunks_per_doc to "
            'rank it by its best part; or have the operator set long_inputs = "average".',
            f"documents[{index}]",
        )

    def _about(self, num_tokens: int) -> str:
        return f"{'at least ' * (num_tokens > self._exact_until)}{num_tokens} tokens"

    def _past_window(self, problem: str, param: str) -> InvalidRequest:
        # LangChain and litellm match on the first sentence and on the code in the text.
        return InvalidRequest(
            f"This model's maximum context length is {self._window} tokens. However, {problem} "
            "(context_length_exceeded)",
            param=param,
            code="context_length_exceeded",
        )


def _most_tokens(request: RerankRequest, room: int) -> int | None:
    """Of a document. Nothing but the request's own fields ever cuts one."""
    in_chunks = room * (request.max_chunks_per_doc or 0)
    return min(filter(None, (request.max_tokens_per_doc, in_chunks)), default=None)


def _parts(ids: Ids, room: int) -> Iterator[Ids]:
    """The last part reaches back into the one before, so that no scrap is judged by itself."""
    last = max(0, len(ids) - room)
    return (ids[start : start + room] for start in (*range(0, last, room), last))
