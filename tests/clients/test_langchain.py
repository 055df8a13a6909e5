import numpy as np
import pytest
from langchain_core.exceptions import ContextOverflowError
from langchain_core.messages import HumanMessage
from langchain_core.output_parsers import StrOutputParser
from langchain_core.prompts import ChatPromptTemplate
from langchain_core.runnables import RunnablePassthrough
from langchain_core.tools import tool
from langchain_core.vectorstores import InMemoryVectorStore
from langchain_openai import ChatOpenAI, OpenAIEmbeddings

from tests.clients import tasks


@pytest.fixture
def llm(server):
    return ChatOpenAI(model=tasks.MODEL)


@pytest.fixture(params=[False, True], ids=["chat", "responses"])
def either_llm(server, request):
    return ChatOpenAI(model=tasks.MODEL, use_responses_api=request.param)


def test_chat_and_streaming(either_llm):
    answer = either_llm.invoke(tasks.CAPITAL)
    assert "Paris" in answer.text
    assert answer.usage_metadata["output_tokens"] > 0
    assert "".join(chunk.text for chunk in either_llm.stream(tasks.CAPITAL)) == answer.text


def test_bind_tools(either_llm):
    weather = tool(tasks.get_weather)
    model = either_llm.bind_tools([weather])
    asked = model.invoke(tasks.WEATHER)
    [call] = asked.tool_calls
    assert (call["name"], call["args"]) == ("get_weather", {"city": "Paris"})
    assert "17" in model.invoke([HumanMessage(tasks.WEATHER), asked, weather.invoke(call)]).text


@pytest.mark.parametrize("options", [{}, {"method": "function_calling"}], ids=["schema", "tool"])
def test_with_structured_output(llm, options):
    assert llm.with_structured_output(tasks.Person, **options).invoke(tasks.EXTRACT) == tasks.ADA


def test_embeddings_sent_as_token_ids_equal_those_of_the_text(server):
    texts = [tasks.FACTS[0], "", "A long passage about parking. " * 100]
    own = server.client.embeddings.create(model="text-embedding-3-small", input=texts).data
    vectors = OpenAIEmbeddings().embed_documents(texts)
    np.testing.assert_allclose(vectors, [each.embedding for each in own], atol=1e-3)


def test_a_retrieval_chain(llm):
    index = InMemoryVectorStore.from_texts(tasks.FACTS, OpenAIEmbeddings())
    best = index.as_retriever() | (lambda found: found[0].page_content)
    prompt = ChatPromptTemplate.from_template("{context}\n\nAnswer from the text. {question}")
    chain = {"context": best, "question": RunnablePassthrough()} | prompt | llm | StrOutputParser()
    assert "45" in chain.invoke(tasks.PARKING)


def test_the_context_overflow_error(either_llm):
    with pytest.raises(ContextOverflowError):
        either_llm.invoke(tasks.TOO_LONG)
