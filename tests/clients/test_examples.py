import os
import re
import sys
import tempfile

from tests.clients import tasks
from tests.clients.installed import ROOT, inhouse, output_of
from tests.clients.namespace import UNSHARE, require_namespaces


def test_the_rag_app_runs_from_the_default_bundle_with_only_loopback():
    require_namespaces()
    with tempfile.TemporaryDirectory() as home:  # not tmp_path, which would keep the gigabytes
        inhouse("bundle", "-o", bundle := f"{home}/default.tar")
        # No variable that leads to a store, a Hub cache or a tiktoken cache.
        kept = ("PATH", "OPENAI_API_KEY", "LANGSMITH_TRACING", "INHOUSE_THREADS", "TEST_INHOUSE")
        env = {name: os.environ[name] for name in kept if name in os.environ}
        output = output_of(
            *(*UNSHARE, sys.executable, "-m", "tests.clients.sealed", bundle),
            *(sys.executable, "examples/rag.py", "examples/handbook", tasks.PARKING),
            env=env | {"HOME": home, "TMPDIR": home},
        )
    assert "45" in output
    assert "Sources: parking.txt" in output


def test_the_agent(server):
    output = output_of(sys.executable, "examples/agent.py", "What is 23 times 37?")
    call, answer = output.split("\n", 1)
    assert call == "Multiply(a=23 b=37) -> 851"
    assert "851" in answer


def test_the_lines_in_the_docs(server):
    page = (ROOT / "docs/clients.md").read_text("utf-8")
    blocks = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    assert "name='Ada' age=36" in output_of(sys.executable, "-c", "\n".join(blocks))
