"""The extension fields mean the same on every route that generates."""

import pytest

from tests.support.server import CHAT, COMPLETIONS, user

TEXT = "Une phrase salée, assez longue pour remplir des blocs. "
BODIES = {
    CHAT: {"messages": [user(TEXT)], "max_tokens": 6},
    COMPLETIONS: {"prompt": TEXT, "max_tokens": 6},
    "/v1/responses": {"input": TEXT, "max_output_tokens": 6},
    "/v1/messages": {"messages": [user(TEXT)], "max_tokens": 6},
    "/generate": {"prompt": TEXT, "max_new_tokens": 6},
}


@pytest.mark.parametrize("path", BODIES)
def test_two_salts_share_no_prefix(server, path):
    def cached(salt):
        before = server.metric("tokens_total", model="tiny", kind="cached")
        server.post(path, model="tiny", cache_salt=path + salt, **BODIES[path])
        return server.metric("tokens_total", model="tiny", kind="cached") > before

    assert [cached(salt) for salt in "abab"] == [False, False, True, True]


@pytest.mark.parametrize("path", BODIES)
def test_regex_and_choice_are_enforced_and_a_seed_is_checked(server, path):
    assert "süß" in str(server.post(path, model="tiny", choice=["süß"], **BODIES[path]))
    assert "QQQ" in str(server.post(path, model="tiny", regex="Q{3}", **BODIES[path]))
    error = server.refusal(path, model="tiny", seed=2**64, **BODIES[path])
    assert "'seed'" in error["message"]
    assert error.get("param", "seed") == "seed"  # Anthropic's shape has none


def test_a_response_can_continue_its_last_message(server):
    turns = [user("Hi"), {"role": "assistant", "content": "Well"}]
    body = {"model": "tiny", "continue_final_message": True}
    as_chat = server.post(f"{CHAT}/input_tokens", messages=turns, **body)["input_tokens"]
    assert server.post("/v1/responses/input_tokens", input=turns, **body)["input_tokens"] == as_chat
