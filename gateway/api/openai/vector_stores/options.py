"""How to search, as the search route and the `file_search` tool both take it."""

from collections.abc import Sequence
from typing import Annotated, Literal, TypeAlias

from msgspec import Meta, Struct

from gateway.search.filters import Filter
from gateway.work.stores.searching import MAX_QUERIES, MAX_QUERY_CHARS, Scope

Query: TypeAlias = Annotated[str, Meta(max_length=MAX_QUERY_CHARS)]
Queries: TypeAlias = Annotated[list[Query], Meta(max_length=MAX_QUERIES)]
RankWeight: TypeAlias = Annotated[float, Meta(ge=0, le=1e9)]


class HybridWeights(Struct):
    embedding_weight: RankWeight
    text_weight: RankWeight

    def __post_init__(self) -> None:
        if not (self.embedding_weight or self.text_weight):
            raise ValueError("one of the weights must be above 0")


class RankingOptions(Struct, omit_defaults=True):
    ranker: Literal["none", "auto", "default-2024-11-15", "default-2024-08-21"] | None = None
    score_threshold: Annotated[float, Meta(ge=0, le=1)] | None = None
    hybrid_search: HybridWeights | None = None


class SearchOptions(Struct, kw_only=True, omit_defaults=True):
    max_num_results: Annotated[int, Meta(ge=1, le=50)] | None = None
    filters: Filter | None = None
    ranking_options: RankingOptions | None = None

    def scope(self, store_ids: Sequence[str], usual_count: int, param: str | None = None) -> Scope:
        ranking = self.ranking_options or RankingOptions()
        hybrid = ranking.hybrid_search or HybridWeights(1, 1)
        return Scope(
            store_ids=store_ids,
            count=self.max_num_results or usual_count,
            filter=self.filters,
            threshold=ranking.score_threshold or 0,
            reranks=ranking.ranker != "none",
            weights=(hybrid.embedding_weight, hybrid.text_weight),
            param=param,
        )
