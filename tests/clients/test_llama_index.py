import pytest
from llama_index.core import Document, VectorStoreIndex
from llama_index.embeddings.openai import OpenAIEmbedding
from llama_index.embeddings.openai_like import OpenAILikeEmbedding
from llama_index.llms.openai import OpenAI
from llama_index.llms.openai_like import OpenAILike

from tests.clients import tasks
from tests.support.server import GRANITE


@pytest.mark.parametrize("names", ["openai", "own"])
def test_an_index_and_a_query(server, names):
    if names == "openai":
        llm, embedder = OpenAI(model=tasks.MODEL), OpenAIEmbedding()
    else:  # OpenAILike calls /v1/completions
        address = {"api_base": f"{server.url}/v1", "api_key": "none"}
        llm = OpenAILike(model=GRANITE, **address)
        embedder = OpenAILikeEmbedding("sentence-transformers/all-MiniLM-L6-v2", **address)
    documents = [Document(text=fact) for fact in tasks.FACTS]
    index = VectorStoreIndex.from_documents(documents, embed_model=embedder)
    answer = index.as_query_engine(llm=llm).query(tasks.PARKING)
    assert answer.source_nodes[0].text == tasks.FACTS[1]
    assert "45" in answer.response
