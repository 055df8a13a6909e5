import re

from tests.support.server import run


def test_two_servers_are_compared(server):
    urls = [f"{server.url}/v1#{model}" for model in ("tiny", "tiny", "strict")]
    result = run("bench", *urls, "--workloads", "solo,edit", "--rounds", "2", "--temperature", 1)
    rows = {line.split()[1]: line for line in result.stdout.splitlines() if line.startswith("|")}
    assert "A / B" in rows["workload"]
    assert re.search(r"\| \d+\.\d\d \(\d+\.\d\d-\d+\.\d\d\)", rows["solo"])
    assert "failed" in rows["edit"]  # the prompt is past the window of `strict`
    assert (result.returncode, "maximum context length" in result.stderr) == (1, True)


def test_mistakes_are_named():
    assert "solo, crowd" in run("bench", "--workloads", "slow").stderr
    assert "base URL" in run("bench", "localhost:8000").stderr
