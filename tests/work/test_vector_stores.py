"""Vector stores: their files, and search."""

import io
import json
import zipfile
from itertools import pairwise

import openai
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gateway.search.chunks import cut
from gateway.search.terms import terms_of
from tests.support.files import noise, pdf, saved, scan, words
from tests.support.keeping import MINILM, sdk, server_on, store_of, upload
from tests.support.server import MARCO, Server, wait_for

PARTS = [
    f"Part XK-{4400 + n} is a valve for the pump, and is kept on shelf {n % 7}." for n in range(150)
]
LIBRARY = {
    "leave.md": "# Holidays\n\nEvery employee has thirty days of paid vacation a year.",
    "canteen.txt": "Lunch is served from noon, and there is always a vegetarian dish.",
    "工厂.txt": "北京工厂的冷却泵每三个月检查一次。",
    "parts.txt": "\n\n".join(PARTS),
}


@pytest.fixture(scope="module")
def real():
    with Server(MINILM, MARCO) as server:
        yield sdk(server)


@pytest.fixture(scope="module")
def library(real):
    return store_of(real, LIBRARY)


def found(client, store_id, query, **options):
    return client.vector_stores.search(store_id, query=query, **options).data


def word_file(text):
    space = "http://schemas.openxmlformats.org/wordprocessingml/2006/main"
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w") as archive:
        body = f"<w:body><w:p><w:r><w:t>{text}</w:t></w:r></w:p></w:body>"
        archive.writestr("word/document.xml", f'<w:document xmlns:w="{space}">{body}</w:document>')
    return data.getvalue()


@pytest.mark.parametrize("ranker", ["none", "auto"])
@pytest.mark.parametrize(
    ("query", "wanted"),
    [
        ("How much time off do workers get?", "thirty days"),
        ("XK-4471", "XK-4471"),
        ("where is xk-4503 kept", "XK-4503"),
        ("冷却泵多久检查一次", "三个月"),
    ],
)
def test_a_paraphrase_and_a_part_number_are_both_found(real, library, query, wanted, ranker):
    hits = found(real, library, query, ranking_options={"ranker": ranker})
    assert wanted in hits[0].content[0].text
    assert [hit.score for hit in hits] == sorted((hit.score for hit in hits), reverse=True)


def test_a_served_reranker_gives_half_of_each_score(real, library):
    reply = real.vector_stores.with_raw_response.search(library, query="food", max_num_results=3)
    page = reply.parse()
    texts = [hit.content[0].text for hit in page.data]
    ranked = real.post("/rerank", cast_to=object, body={"query": "food", "documents": texts})
    assert reply.headers["x-inhouse-reranker"] == MARCO
    plain = found(real, library, "food", max_num_results=20, ranking_options={"ranker": "none"})
    own = {hit.content[0].text: hit.score for hit in plain}
    results = sorted(ranked["results"], key=lambda each: each["index"])
    scores = [(own[texts[each["index"]]] + each["relevance_score"]) / 2 for each in results]
    assert [hit.score for hit in page.data] == pytest.approx(scores, abs=1e-4)


def test_each_query_gets_its_best_and_a_threshold_holds(real, library):
    hits = found(real, library, ["vacation days", "lunch"], max_num_results=2)
    assert {hit.filename for hit in hits} == {"leave.md", "canteen.txt"}
    options = {"ranker": "none", "score_threshold": 0.4}
    assert len(found(real, library, "paid vacation", ranking_options=options)) == 1
    assert not found(real, library, "orbital mechanics", ranking_options=options)


def test_chunks_fit_the_window_whatever_size_is_asked_for(real):
    sizes = {"max_chunk_size_tokens": 4000, "chunk_overlap_tokens": 2000}
    text = LIBRARY["parts.txt"][:3000] + "冷却泵" * 300
    store = store_of(real, {"a": text}, chunking_strategy={"type": "static", "static": sizes})
    [file] = real.vector_stores.files.list(store)
    assert file.chunking_strategy.static.max_chunk_size_tokens == 254
    hits = found(real, store, "pump", max_num_results=50, ranking_options={"ranker": "none"})
    chunks = [hit.content[0].text for hit in hits]
    real.embeddings.create(model=MINILM, input=chunks)  # which refuses what is past the window
    assert all(any(part in chunk for chunk in chunks) for part in PARTS[:40])


@given(st.text("ab 。.\n#語", max_size=400), st.integers(3, 60), st.floats(0, 0.5))
def test_no_character_is_left_out_of_the_chunks(text, size, overlap):
    chunks = list(cut(text, size, int(size * overlap), lambda part: len(part.encode())))
    covered = {index for chunk in chunks for index in range(chunk.start, chunk.stop)}
    assert covered >= {index for index, char in enumerate(text) if not char.isspace()}
    assert all(0 < len(text[chunk].encode()) <= size for chunk in chunks)
    assert all(first.stop < second.stop for first, second in pairwise(chunks))


def test_digits_are_the_same_in_every_script():
    assert list(terms_of("XK-٤٤٧١ २७ إجـــازة")) == list(terms_of("xk-4471 27 اجازة"))


def test_a_long_gap_leaves_no_scraps_of_the_chunk_before_it():
    text = "The pump is red. Ask for the key." + "\n" * 3000 + "Next page."
    assert [text[chunk] for chunk in cut(text, 200, 40, len)] == [text[:33], "Next page."]


@pytest.mark.parametrize(
    ("name", "content", "text"),
    [
        ("a.TXT", "\ufeffZürich\r\nBern", "Zürich\nBern"),
        ("a.txt", "Zürich".encode("utf-16"), "Zürich"),
        ("a.py", "def größe():\n    pass", "def größe():\n    pass"),
        ("a.HTML", "<h1>Zürich</h1><script>x</script><p>a &amp; <b>b</b>", "# Zürich\n\na & b"),
        (
            "b.html",
            "<details><summary>Days</summary>30</details><footer>1</footer>"
            "<table><tr><td><h3>5</h3><h3>6</h3>",
            "Days\n\n30\n\n1\n\n| 5  6 |\n| --- |",
        ),
        ("c.html", "<meta charset=ISO-8859-1>für 5 €", "für 5 €"),
        ("a.csv", "\ufeffOrt;PLZ\r\n\r\nZürich;8000\r\n", "Ort; PLZ\nOrt: Zürich; PLZ: 8000"),
        ("b.csv", 'sep=;\n \n"a, b";"c, d"\n1,5;2', "a, b; c, d\na, b: 1,5; c, d: 2"),
        ("c.csv", "Preise\nArt;Euro\nTee;1,50", "Preise\nArt;Euro\nTee;1,50"),
        ("a.json", json.dumps({"ort": {"name": "Zürich"}}), "ort.name: Zürich"),
        ("a.docx", word_file("Zürich"), "Zürich"),
        (
            "a.pdf",
            pdf(words("The first page"), words("The second")),
            "The first page\n\nThe second",
        ),
    ],
    ids=lambda value: str(value)[:8],
)
def test_each_format_is_read(client, name, content, text):
    store = store_of(client, {name: content})
    [file] = client.vector_stores.files.list(store)
    assert (file.status, file.last_error) == ("completed", None)
    [page] = client.vector_stores.files.content(file.id, vector_store_id=store)
    assert page.text.strip() == text


@pytest.mark.parametrize(
    ("name", "content", "code", "reason"),
    [
        ("a.png", saved(noise()), "unsupported_file", "PNG"),
        ("a.pdf", pdf(scan()), "invalid_file", "OCR"),
        ("a.pdf", b"%PDF-1.4 broken", "invalid_file", "PDF"),
        ("a.docx", word_file("x")[:-30], "invalid_file", "damaged"),
        ("a.json", '{\n"a": }', "invalid_file", "line 2"),
        ("a.html", "<p>à la carte".encode("cp1252"), "invalid_file", "UTF-8"),
        ("a.txt", " \n", "invalid_file", "no text"),
    ],
    ids=lambda value: str(value)[:8],
)
def test_a_file_that_cannot_be_read_fails_with_the_reason(client, name, content, code, reason):
    store = store_of(client, {name: content, "good.txt": "fine"})
    [file] = client.vector_stores.files.list(store, filter="failed")
    assert file.last_error.code == code and reason in file.last_error.message
    counts = client.vector_stores.retrieve(store).file_counts
    assert (counts.failed, counts.completed, counts.total) == (1, 1, 2)


def test_a_repeated_passage_does_not_crowd_out_the_others(client):
    notices = "\n\n".join(["pump legal notice " * 15] * 40)
    store = store_of(client, {"notices": notices, "other": "The pump is red."})
    assert found(client, store, "pump legal")[-1].filename == "other"


def test_the_sdks_helpers(client):
    stores = client.vector_stores
    store = stores.create(name="Verträge", metadata={"a": "b"})
    file = stores.files.upload_and_poll(
        vector_store_id=store.id, file=("a.txt", b"one"), poll_interval_ms=20
    )
    assert file.status == "completed" and file.usage_bytes
    again = stores.files.create_and_poll(file.id, vector_store_id=store.id, attributes={"n": 1})
    assert again.attributes == {"n": 1} and again.created_at == file.created_at
    files = [(f"{n}.txt", b"text %d" % n) for n in range(5)]
    batch = stores.file_batches.upload_and_poll(store.id, files=files, poll_interval_ms=20)
    assert (batch.status, batch.file_counts.completed) == ("completed", 5)
    listed = list(stores.file_batches.list_files(batch.id, vector_store_id=store.id, limit=2))
    assert list(stores.files.list(store.id, limit=4)) == [*listed, again]
    assert stores.files.list(store.id, before=listed[3].id, limit=2).data == listed[1:3]

    changed = stores.update(store.id, expires_after={"anchor": "last_active_at", "days": 2})
    assert (changed.name, changed.expires_at) == ("Verträge", changed.last_active_at + 2 * 86_400)
    assert stores.update(store.id, expires_after=None).expires_at is None
    assert stores.files.delete(file.id, vector_store_id=store.id).deleted
    client.files.delete(listed[0].id)
    assert len(found(client, store.id, "one text")) == 4
    assert stores.delete(store.id).deleted and client.files.retrieve(listed[1].id)


def test_a_file_batch_is_added_whole_or_not_at_all_and_can_be_cancelled(client, echo):
    store, batches = client.vector_stores.create().id, client.vector_stores.file_batches
    ids = [upload(client, f"text {n}").id for n in range(12)]
    with pytest.raises(openai.NotFoundError, match="file-absent"):
        batches.create(store, file_ids=[*ids, "file-absent"])
    assert not client.vector_stores.files.list(store).data
    echo.pause_s = 0.3
    batch = batches.cancel(batches.create(store, file_ids=ids).id, vector_store_id=store)
    assert batch.status == "cancelled" and batch.file_counts.cancelled > 6
    echo.pause_s = 0
    assert len(found(client, store, "text", max_num_results=50)) == batch.file_counts.completed
    assert (
        batches.create_and_poll(store, file_ids=ids, poll_interval_ms=20).file_counts.completed
        == 12
    )


def test_a_file_counts_in_each_batch_that_named_it(client):
    store, batches = client.vector_stores.create().id, client.vector_stores.file_batches
    ids = [upload(client, f"text {n}").id for n in range(4)]
    first = batches.create(store, file_ids=ids[:3])
    second = batches.create(store, file_ids=ids[1:])
    for batch, named in ((first, ids[:3]), (second, ids[1:])):
        done = batches.poll(batch.id, vector_store_id=store, poll_interval_ms=20)
        assert done.file_counts.completed == done.file_counts.total == 3
        listed = batches.list_files(batch.id, vector_store_id=store, order="asc", limit=2)
        assert [file.id for file in listed] == named


def test_filters(client):
    store = client.vector_stores.create().id
    attributes = [{"year": 2020, "ort": "Zürich"}, {"year": 2024.5, "open": True}, {"year": "2030"}]
    files = [
        {"file_id": upload(client, "x", str(n)).id, "attributes": a}
        for n, a in enumerate(attributes)
    ]
    client.vector_stores.file_batches.create_and_poll(store, files=files, poll_interval_ms=20)

    def names(filters):
        return "".join(sorted(hit.filename for hit in found(client, store, "x", filters=filters)))

    recent, zurich = (
        {"type": "gt", "key": "year", "value": 2020},
        {"type": "eq", "key": "ort", "value": "Zürich"},
    )
    assert (names(recent), names(zurich), names(zurich | {"type": "ne"})) == ("1", "0", "12")
    assert names({"type": "or", "filters": [recent, zurich]}) == "01"
    assert names({"type": "and", "filters": [recent, zurich]}) == ""
    assert names({"type": "in", "key": "year", "value": [2020, "2030"]}) == "02"
    assert names({"type": "eq", "key": "open", "value": 1}) == ""
    client.vector_stores.files.update(
        files[2]["file_id"], vector_store_id=store, attributes={"year": 2030}
    )
    assert names(recent) == "12"
    with pytest.raises(openai.BadRequestError, match="filters"):
        names({"type": "eq", "key": "year"})


def test_a_store_never_mixes_two_embedders(echo, tmp_path):
    with server_on(tmp_path, echo.config()) as server:
        client = sdk(server)
        store = store_of(client, {"a": "text"})
        vector = [1.0] * 64
        echo.answer = lambda body: (
            200,
            [
                json.dumps(
                    {"data": [{"index": i, "embedding": vector} for i in range(len(body["input"]))]}
                ).encode()
            ],
        )
        with pytest.raises(openai.BadRequestError, match="other vectors"):
            found(client, store, "text")
        client.vector_stores.files.create(store, file_id=upload(client, "more").id)
        [file] = wait_for(lambda: client.vector_stores.files.list(store, filter="failed").data)
        assert "other vectors" in file.last_error.message
    with (
        server_on(tmp_path, echo.config().replace('"words"', '"other"')) as server,
        pytest.raises(openai.BadRequestError, match="needs the embedding model words"),
    ):
        found(server.client, store, "text")
