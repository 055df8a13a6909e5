"""Kills at random moments lose and double nothing that was acknowledged."""

import os
import random
import threading
import time
from contextlib import suppress
from itertools import count

import httpx
import openai

from tests.support.keeping import ended, line, results_in, server_on, start_batch, upload
from tests.support.server import text_of, wait_for

NUM_KILLS = 30 if os.environ.get("TEST_STRESS") else 6


def content_of(number):
    return "\n\n".join(f"Note n{number}x{part} " + "filler " * 40 for part in range(20)).encode()


def test_kills_while_uploading_indexing_and_in_a_batch(echo, tmp_path):
    rng, numbers, echo.pause_s = random.Random(0), count(), 0.04
    files, attached, said, progress = {}, set(), [], [0]
    lines = [line(number) for number in range(150 * NUM_KILLS)]

    def work(client):
        with suppress(openai.APIConnectionError, httpx.TransportError):
            for number in numbers:
                files[number] = upload(client, content_of(number), str(number)).id
                client.vector_stores.files.create(store, file_id=files[number])
                attached.add(files[number])
                client.responses.create(input=str(number), conversation=conversation)
                said.append(str(number))
                progress.append(client.batches.retrieve(batch.id).request_counts.completed)

    for kill in range(NUM_KILLS):
        with server_on(tmp_path, echo.config()) as server:
            if not kill:
                store = server.client.vector_stores.create().id
                conversation = server.client.conversations.create().id
                batch = start_batch(server.client, lines)
            (worker := threading.Thread(target=work, args=[server.client])).start()
            time.sleep(rng.uniform(0.05, 1.2))
            server.process.kill()
            worker.join()

    assert progress == sorted(progress) and 0 < progress[-1] < len(lines) and attached
    echo.pause_s = 0
    with server_on(tmp_path, echo.config()) as server:
        client = server.client
        batch = ended(client, batch, 300)
        results = results_in(client, batch.output_file_id)
        assert [text_of(each["response"]["body"]) for each in results] == [
            f"say {n}" for n in range(len(lines))
        ]
        assert (batch.request_counts.completed, batch.usage.output_tokens) == (
            len(lines),
            2 * len(lines),
        )

        listed = list(client.files.list(purpose="assistants"))
        assert len({each.filename for each in listed}) == len(listed)
        assert {each.id for each in listed} >= set(files.values())
        assert all(
            client.files.content(each.id).content == content_of(each.filename) for each in listed
        )

        wait_for(lambda: client.vector_stores.retrieve(store).status == "completed")
        indexed = list(client.vector_stores.files.list(store))
        assert {each.id for each in indexed if each.status == "completed"} >= attached
        for number in (number for number in files if files[number] in attached):
            options = {
                "hybrid_search": {"embedding_weight": 0, "text_weight": 1},
                "score_threshold": 0.1,
            }
            [hit] = client.vector_stores.search(
                store, query=f"n{number}x19", ranking_options=options
            )
            assert hit.file_id == files[number]

        texts = [
            each.content[0].text
            for each in client.conversations.items.list(conversation, order="asc")
        ]
        assert texts[::2] == texts[1::2] == sorted(set(texts), key=int) and set(texts) >= set(said)
        # And nothing else is left: the files, their indexes, and the batch's input and output.
        assert len(list((tmp_path / "blobs").iterdir())) == len(listed) + len(indexed) + 2
        assert len(list((tmp_path / "servers").iterdir())) == 1
