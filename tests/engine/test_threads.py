"""No model changes how many threads another computes on."""

import re
import sys

from tests.support.server import Server

REPORTER = """
import sys, torch
from adapters.runners.fused.runner import FusedRunner
from adapters.runners.hf.embedder import TorchEmbedder
from gateway.cli import main

def report(kind, name):
    method = getattr(kind, name)
    def reporting(*arguments):
        print(f"<{name} on {torch.get_num_threads()}>", flush=True)
        return method(*arguments)
    setattr(kind, name, reporting)

report(FusedRunner, "run")
report(TorchEmbedder, "embed")
sys.exit(main())
"""


def test_embeddings_keep_their_threads_after_a_chat_in_the_core(quick_model):
    config = f"""
        [[models]]
        path = '{quick_model}'
        [[models]]
        name = "sentence-transformers/all-MiniLM-L6-v2"
        dtype = "float32"
    """
    with Server("--threads", 3, config=config, command=[sys.executable, "-c", REPORTER]) as server:
        for _ in range(2):
            server.chat(max_tokens=1)
            server.post("/v1/embeddings", input="Grüße")
        reports = re.findall(r"<(\w+) on (\d+)>", server.log)
    assert (set(reports), reports[-1]) == ({("run", "1"), ("embed", "3")}, ("embed", "3"))
