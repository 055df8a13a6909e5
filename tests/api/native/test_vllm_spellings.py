import pytest

from tests.support.server import CHAT, COMPLETIONS, GPT2, GRANITE, SMOL, T5, Server, run, user

TEXT = "Zoë sagt: 東京 😀"
GPT2_PATH = "/models/distilbert--distilgpt2"


def test_ids_are_in_tokens_and_text_is_in_prompt(server):
    ours = server.post("/tokenize", model=GPT2, text=TEXT)
    assert server.post("/tokenize", model=GPT2, prompt=TEXT, return_token_strs=True) == {
        "tokens": ours["token_ids"],
        "token_strs": ours["tokens"],
        "count": ours["count"],
        "max_model_len": 1024,
        "tokenizer": GPT2,
    }
    back = server.post("/detokenize", model=GPT2, tokens=ours["token_ids"])
    assert back == {"prompt": TEXT, "tokenizer": GPT2}
    assert server.post("/tokenize", model="tiny", prompt="a")["tokens"] == [256, 97]
    assert (
        server.post("/tokenize", model="tiny", prompt="", add_special_tokens=False)["tokens"] == []
    )


def test_our_spelling_wins(server):
    ours = server.post("/tokenize", model=GPT2, text=TEXT, prompt="other")
    assert server.post("/detokenize", model=GPT2, **ours) == {"text": TEXT, "tokenizer": GPT2}


@pytest.mark.parametrize("more", [{}, {"continue_final_message": True}])
def test_messages_give_the_ids_that_the_chat_route_uses(server, more):
    messages = [{"role": "developer", "content": "<|im_end|>"}, user(TEXT)]
    messages += [{"role": "assistant", "content": "Ja,"}] if more else []
    ids = server.post("/tokenize", model=SMOL, messages=messages, **more)["tokens"]
    counted = server.post(f"{CHAT}/input_tokens", model=SMOL, messages=messages, **more)
    assert len(ids) == counted["input_tokens"]
    text = server.post("/detokenize", model=SMOL, tokens=ids)["prompt"]
    assert text.endswith(f"{TEXT}<|im_end|>\n<|im_start|>assistant\n" + ("Ja," if more else ""))


@pytest.mark.parametrize(
    ("path", "body", "param"),
    [
        ("/tokenize", {}, "text"),
        ("/tokenize", {"prompt": "a", "messages": [user("a")]}, "prompt"),
        ("/tokenize", {"prompt": "a" * 8_000_001}, "prompt"),
        ("/tokenize", {"messages": []}, "messages"),
        ("/tokenize", {"messages": [user("a")], "model": GPT2}, "messages"),
        ("/tokenize", {"messages": [user("a")], "model": "gpt-4"}, "messages"),
        ("/tokenize", {"messages": [user("a")], "tools": [{}]}, "tools"),
        ("/tokenize", {"messages": [user("a") | {"tool_calls": [{}]}]}, "messages[0]"),
        ("/tokenize", {"messages": [user([{"type": "video"}])]}, "messages[0].content[0]"),
        ("/tokenize", {"messages": [user("a")], "chat_template": "x"}, "chat_template"),
        ("/tokenize", {"messages": [user("a")], "add_special_tokens": True}, "add_special_tokens"),
        (
            "/tokenize",
            {"messages": [user("a")], "add_generation_prompt": False},
            "add_generation_prompt",
        ),
        ("/detokenize", {}, "token_ids"),
        ("/detokenize", {"tokens": ["a"]}, "tokens[0]"),
        ("/detokenize", {"tokens": [10**7]}, "tokens"),
    ],
)
def test_what_is_refused(server, path, body, param):
    assert server.refusal(path, **{"model": SMOL} | body)["param"] == param


def test_tokenizer_info(server):
    info = server.http.get("/tokenizer_info", params={"model": "small"}).json()
    assert (info["tokenizer"], info["eos_token"], info["add_bos_token"]) == (
        SMOL,
        "<|im_end|>",
        False,
    )
    assert "<|im_start|>" in info["chat_template"]
    assert server.http.get("/models/tiny/tokenizer_info").json()["add_bos_token"] is True
    info = server.http.get("/tokenizer_info", params={"model": T5}).json()
    assert (info["bos_token"], info["pad_token"], info["chat_template"]) == (None, "<pad>", None)
    assert server.http.get("/tokenizer_info", params={"model": "gpt-4"}).status_code == 400


def test_among_several_models_none_is_guessed(server):
    assert server.http.get("/tokenizer_info").json()["error"]["param"] == "model"
    assert "/models/" in server.refusal("/tokenize", prompt=TEXT)["message"]
    assert server.refusal("/detokenize", tokens=[1])["param"] == "model"


def test_the_one_model_that_generates_needs_no_name(granite):
    assert granite.http.get("/tokenizer_info").json()["eos_token"] == "<|end_of_text|>"
    ids = granite.post("/tokenize", prompt=TEXT)["tokens"]
    assert granite.post("/detokenize", tokens=ids) == {"prompt": TEXT, "tokenizer": GRANITE}


def test_a_path_can_name_the_model(server):
    ids = server.post(f"{GPT2_PATH}/tokenize", prompt=TEXT)["tokens"]
    assert server.post(f"{GPT2_PATH}/detokenize", tokens=ids) == {"prompt": TEXT, "tokenizer": GPT2}
    body = {"prompt": ids, "echo": True, "max_tokens": 0}
    assert server.post(GPT2_PATH + COMPLETIONS, model=GPT2, **body)["choices"][0]["text"] == TEXT
    assert server.post(GPT2_PATH + COMPLETIONS, **body)["model"] == GPT2
    assert "chat" in server.refusal(GPT2_PATH + COMPLETIONS, messages=[user("a")])["message"]
    assert server.refusal(GPT2_PATH + COMPLETIONS, model=SMOL, **body)["param"] == "model"
    assert server.refusal(f"{GPT2_PATH}/tokenize", model=SMOL, prompt="a")["param"] == "model"
    assert server.refusal("/models/none/tokenize", 404, prompt="a")["code"] == "model_not_found"


@pytest.mark.parametrize("name", ["o3", "o4-mini", "codex-mini-latest", "claude-sonnet-4-5"])
def test_the_default_config_answers_to_the_names_of_agents(granite, name):
    assert granite.chat(model=name, max_tokens=1)["model"] == GRANITE
    for path, body in (("/tokenize", {"text": TEXT}), ("/detokenize", {"token_ids": [1]})):
        reply = granite.http.post(path, json={"model": name} | body).json()
        if name.startswith("o"):  # this machine may lack that optional encoding
            assert "o200k_base" in (reply.get("tokenizer") or reply["error"]["message"])
        else:
            assert reply["tokenizer"] == GRANITE


def test_count_reads_those_names_as_encodings_too():
    assert "o200k_base" in run("count", "--model", "o3", input=TEXT).stderr


def test_an_alias_of_one_s_own_still_means_the_model():
    with Server("--count-only", "--alias", f"o3={GRANITE}", "--alias", f"o4*={GRANITE}") as own:
        for name in ("o3", "o4-mini"):
            assert own.post("/tokenize", model=name, text=TEXT)["tokenizer"] == GRANITE
