"""The fields that rerank clients send, and the request that they come to."""

from typing import Annotated, Any

from msgspec import Meta, Struct
from msgspec.json import encode

from gateway.contract.errors import InvalidRequest, unsupported
from gateway.contract.ranking import RerankRequest

NO_CUTS = "a query is never cut. Send max_tokens_per_doc to cut documents"
ONLY_SIGMOID = "a score is always the sigmoid of the logit"
# Other servers' fields, each of which would change the reply.
REFUSED_FIELDS = {
    "truncate_prompt_tokens": NO_CUTS,
    "max_tokens_per_query": NO_CUTS,
    "truncation": NO_CUTS,
    "max_doc_length": "send max_tokens_per_doc in its place",
    "top_k": "send top_n in its place",
    "chat_template_kwargs": "send instruction in its place",
    "relevant_spans": "a document is scored as a whole",
    "raw_scores": ONLY_SIGMOID,
    "return_embeddings": "a reranker makes no vectors. Use /v1/embeddings",
}


class RerankBody(Struct, kw_only=True):
    query: str
    documents: list[str | dict[str, Any]]
    model: str | None = None
    top_n: Annotated[int, Meta(ge=0)] | None = None  # to vLLM's clients, 0 means no limit
    return_documents: bool | None = None
    rank_fields: Annotated[list[str], Meta(max_length=64)] | None = None
    max_tokens_per_doc: Annotated[int, Meta(ge=0, lt=2**31)] | None = None  # likewise
    max_chunks_per_doc: Annotated[int, Meta(ge=1, lt=2**31)] | None = None
    instruction: str | None = None
    # Known, and refused.
    use_activation: bool | None = None
    activation: bool | None = None  # its name in older releases of vLLM
    truncate_prompt_tokens: Any = None
    max_tokens_per_query: Any = None
    truncation: Any = None
    max_doc_length: Any = None
    top_k: Any = None
    chat_template_kwargs: Any = None
    relevant_spans: Any = None
    raw_scores: Any = None
    return_embeddings: Any = None


def to_request(body: RerankBody) -> RerankRequest:
    for name, reason in REFUSED_FIELDS.items():
        if getattr(body, name):
            raise unsupported(name, reason)
    for name in ("use_activation", "activation"):
        if getattr(body, name) is False:
            raise unsupported(name, ONLY_SIGMOID)
    if not body.query or body.query.isspace():
        raise InvalidRequest("'query' is empty. Say what to rank by.", param="query")
    fields = list(dict.fromkeys(body.rank_fields or ["text"]))
    return RerankRequest(
        model=body.model,
        query=body.query,
        documents=[
            each if isinstance(each, str) else _text_of(each, fields, f"documents[{index}]")
            for index, each in enumerate(body.documents)
        ],
        instruction=body.instruction,
        max_tokens_per_doc=body.max_tokens_per_doc or None,
        max_chunks_per_doc=body.max_chunks_per_doc,
    )


def _text_of(document: dict[str, Any], fields: list[str], param: str) -> str:
    """One field is ranked as it is. Several become lines: "title: Dune", "year: 1965"."""
    texts = {
        name: value if isinstance(value, str) else encode(value).decode()
        for name in fields
        if (value := document.get(name)) is not None
    }
    if not texts:
        wanted = " or ".join(repr(name[:100]) for name in fields)
        raise InvalidRequest(
            f"'{param}' has no {wanted}, and only text can be ranked. Give it some, or name its "
            "fields in 'rank_fields'.",
            param=param,
        )
    if len(fields) == 1:
        return texts[fields[0]]
    return "\n".join(f"{name}: {text}" for name, text in texts.items())
