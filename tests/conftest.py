import os

import pytest
from hypothesis import HealthCheck, settings

import adapters  # noqa: F401  (seals transformers before a test imports it)
from tests.support.server import GPT2, GRANITE, SMOL, T5, Server

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")
os.environ["OPENAI_AGENTS_DISABLE_TRACING"] = "1"

# No system role, and turns that must alternate. It writes its own BOS.
STRICT = (
    "{{ bos_token }}{% for m in messages %}"
    "{% if m.role != ['user', 'assistant'][loop.index0 % 2] %}"
    "{{ raise_exception('roles must alternate') }}{% endif %}"
    "{% if 'forbidden' in m.content %}{{ raise_exception('no forbidden words') }}{% endif %}"
    "[{{ m.role }}]{{ m.content }}{% endfor %}{{ suffix }}"
)


@pytest.fixture(scope="session", autouse=True)
def own_cache(tmp_path_factory):
    """No test finds quantised weights from another run, or leaves any behind."""
    os.environ["INHOUSE_CACHE_DIR"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session")
def quick_model(tmp_path_factory):
    """A tiny model with a long window. In bfloat16, so that a server of it starts in seconds."""
    import torch

    from tests.support.tiny import save_model

    folder = tmp_path_factory.mktemp("models") / "quick"
    return save_model(folder, dtype=torch.bfloat16, max_position_embeddings=400_000)


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    """Small real models, and tiny random ones with a token a byte."""
    from tests.support.tiny import save_model

    root = tmp_path_factory.mktemp("models")
    save_model(root / "tiny", max_position_embeddings=4096)
    save_model(root / "strict", template=STRICT)
    save_model(
        root / "tuned",
        eos_token_id=ord("a"),
        generation={"do_sample": True, "top_k": 1, "eos_token_id": [ord("b"), ord("c")]},
    )
    config = f"""
        encodings = ["cl100k_base"]
        [[models]]
        name = "{SMOL}"
        aliases = ["gpt-3*", "small"]
        [[models]]
        name = "{GPT2}"
        [[models]]
        name = "{T5}"
        [[models]]
        path = '{root / "tiny"}'
        [[models]]
        path = '{root / "strict"}'
        max_context = 128
        [[models]]
        path = '{root / "tuned"}'
        [[models]]
        name = "configured"
        path = '{root / "tuned"}'
        max_context = 64
        chat_template = "{{{{ messages[-1].content }}}}"
        defaults = {{ max_tokens = 40, top_k = 0, temperature = 2 }}
    """
    with Server(config=config) as running:
        yield running


@pytest.fixture(scope="session")
def granite():
    """What a newcomer gets: the default config."""
    with Server() as running:
        assert GRANITE in running.log
        yield running


@pytest.fixture(scope="session")
def families(tmp_path_factory):
    from tests.support.scripted import scripted_families

    return scripted_families(tmp_path_factory)
