import cohere
import pytest
from langchain_cohere import CohereRerank
from langchain_core.documents import Document
from llama_index.core.schema import NodeWithScore, TextNode
from llama_index.postprocessor import cohere_rerank, jinaai_rerank

from tests.clients.installed import INHOUSE
from tests.clients.tasks import FACTS, PARKING
from tests.support.server import MARCO, Server


@pytest.fixture(scope="module")
def url():
    with Server(MARCO, "--alias", f"rerank-*={MARCO}", command=[INHOUSE]) as running:
        yield running.url


def test_langchain(url):
    reranker = CohereRerank(model="rerank-v3.5", base_url=url, cohere_api_key="none", top_n=1)
    [best] = reranker.compress_documents([Document(fact) for fact in FACTS], PARKING)
    assert best.page_content == FACTS[1] and best.metadata["relevance_score"] > 0.9


def test_llama_index(url):
    nodes = [NodeWithScore(node=TextNode(text=fact)) for fact in FACTS]
    as_cohere = cohere_rerank.CohereRerank(top_n=1, base_url=url, api_key="none")
    as_jina = jinaai_rerank.JinaRerank(top_n=1, model=MARCO, base_url=f"{url}/v1", api_key="none")
    for reranker in (as_cohere, as_jina):
        [best] = reranker.postprocess_nodes(nodes, query_str=PARKING)
        assert best.text == FACTS[1] and best.score > 0.9
    with pytest.raises(RuntimeError, match="Shorten the query"):
        as_jina.postprocess_nodes(nodes, query_str="word " * 600)


def test_coheres_first_client(url):
    documents = [{"text": fact, "source": "handbook"} for fact in FACTS]
    reply = cohere.Client("none", base_url=url).rerank(query=PARKING, documents=documents)
    assert (reply.results[0].index, reply.results[0].document.text) == (1, FACTS[1])
    assert reply.meta.tokens.input_tokens > 0
