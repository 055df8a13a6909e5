"""Answer a question from a folder of text files, with LangChain.

pip install langchain-openai numpy
eval "$(inhouse env)"
OPENAI_API_KEY=none python examples/rag.py examples/handbook "What does parking cost?"
"""

import argparse
from pathlib import Path

from langchain_core.documents import Document
from langchain_core.vectorstores import InMemoryVectorStore
from langchain_openai import ChatOpenAI, OpenAIEmbeddings


def read_paragraphs(folder: Path) -> list[Document]:
    return [
        Document(paragraph.strip(), metadata={"file": str(file.relative_to(folder))})
        for file in sorted(folder.rglob("*.txt"))
        for paragraph in file.read_text("utf-8").split("\n\n")
        if paragraph.strip()
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description="Answer a question from a folder of text files.")
    parser.add_argument("folder", type=Path)
    parser.add_argument("question")
    args = parser.parse_args()
    if not (paragraphs := read_paragraphs(args.folder)):
        parser.error(f"{args.folder} holds no text in .txt files. Name a folder that does.")

    index = InMemoryVectorStore.from_documents(paragraphs, OpenAIEmbeddings())
    found = index.similarity_search(args.question, k=2)
    notes = "\n\n".join(each.page_content for each in found)
    prompt = f"{notes}\n\nAnswer from the text above, in one sentence. {args.question}"
    print(ChatOpenAI(model="gpt-4o", temperature=0).invoke(prompt).text)
    print("Sources:", ", ".join(dict.fromkeys(each.metadata["file"] for each in found)))


if __name__ == "__main__":
    main()
