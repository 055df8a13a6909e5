import pytest

from adapters.text.tokenizers import Tokenizer
from gateway.service.keys import hash_of
from tests.support.families import FAMILIES
from tests.support.messages import SCRIPT_STARTS, SCRIPTS, WINDOW
from tests.support.mock_engine import MockEngine
from tests.support.server import Server
from tests.support.tiny import EOS, save_tape, save_tokenizer


def save_actor(folder):
    """It says a script, to a prompt that ends where the script starts. Elsewhere it says x."""
    family = FAMILIES["qwen3"]
    tokenizer = Tokenizer(save_tokenizer(folder, family.template, (), family.control.split()))
    tape = [ord("x")] * WINDOW
    for name, script in SCRIPTS.items():
        ids = [*tokenizer.encode(script, False), EOS]
        tape[SCRIPT_STARTS[name] : SCRIPT_STARTS[name] + len(ids)] = ids
    save_tape(folder, tape)
    return folder


@pytest.fixture(scope="session")
def shared_engine():
    engine = MockEngine()
    yield engine
    engine.close()


@pytest.fixture
def engine(shared_engine):
    """The upstream of the model "relayed". It shows what a model is given."""
    shared_engine.reset()
    return shared_engine


@pytest.fixture(scope="session")
def served(tmp_path_factory, shared_engine):
    config = f"""
        ignored_tools = ["web_search", "tool_search_tool_regex"]
        ping_interval = 0.2
        [limits]
        max_body = 1_000_000
        [[models]]
        name = "actor"
        path = '{save_actor(tmp_path_factory.mktemp("actor"))}'
        aliases = ["claude-*"]
        [[models]]
        name = "relayed"
        upstream = ["{shared_engine.url}"]
        [[keys]]
        name = "team"
        sha256 = "{hash_of("team-secret")}"
        [[keys]]
        name = "once"
        sha256 = "{hash_of("once-secret")}"
        requests_per_minute = 1
    """
    with Server(config=config, key="team-secret") as running:
        yield running
