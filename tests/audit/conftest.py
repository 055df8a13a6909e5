from types import SimpleNamespace

import pytest

from gateway.cli import main


@pytest.fixture
def log(tmp_path):
    return tmp_path / "logs" / "audit.jsonl"


@pytest.fixture
def inhouse(capsys):
    """The command, in this process."""

    def run(*args, status=0):
        capsys.readouterr()
        result = main([str(arg) for arg in args])
        out, err = capsys.readouterr()
        assert result == status, (out, err)
        return SimpleNamespace(out=out, err=err)

    return run
