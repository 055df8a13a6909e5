"""POST /v1/vector_stores/{id}/search."""

from urllib.parse import quote

from litestar.types import ASGIApp
from msgspec import Struct

from gateway.api.http.exchange import Exchange
from gateway.api.http.reply import json_reply
from gateway.api.http.routing import route
from gateway.api.openai.vector_stores.objects import STORE
from gateway.api.openai.vector_stores.options import Queries, Query, SearchOptions
from gateway.contract.errors import InvalidRequest
from gateway.storage.data.things import Attributes

USUAL_RESULTS = 10


class SearchBody(SearchOptions):
    query: Query | Queries


class TextContent(Struct):
    text: str
    type: str = "text"


class SearchHit(Struct):
    file_id: str
    filename: str
    score: float
    attributes: Attributes
    content: list[TextContent]


class SearchPage(Struct):
    search_query: list[str]
    data: list[SearchHit]
    has_more: bool = False
    next_page: None = None
    object: str = "vector_store.search_results.page"


@route("POST", f"{STORE}/search", "Search a vector store", body=SearchBody, reply=SearchPage)
async def search_vector_store(
    exchange: Exchange, body: SearchBody, vector_store_id: str
) -> ASGIApp:
    queries = [body.query] if isinstance(body.query, str) else body.query
    if not (queries and all(map(str.strip, queries))):
        raise InvalidRequest("'query' is empty. Give the text to search for.", param="query")
    scope = body.scope([vector_store_id], USUAL_RESULTS)
    found = await exchange.searcher.search(exchange.caller, scope, queries)
    hits = [
        SearchHit(
            each.file_id, each.filename, each.score, each.attributes, [TextContent(each.text)]
        )
        for each in found.passages
    ]
    headers = {"x-inhouse-reranker": quote(found.reranker)} if found.reranker else {}
    return json_reply(SearchPage(queries, hits), headers)
