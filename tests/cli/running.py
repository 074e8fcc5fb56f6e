import io
import sys
from typing import NamedTuple

import pytest

from pcfg_torch.cli import main


class Result(NamedTuple):
    out: str
    err: str

    @property
    def lines(self):
        return self.out.splitlines()


@pytest.fixture
def pcfg(capsys, monkeypatch, tmp_path):
    """Run a command in this process, in an empty folder, and check its exit status."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))

    def run(*arguments, stdin="", status=0):
        content = stdin.encode() if isinstance(stdin, str) else stdin
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(content)))
        capsys.readouterr()
        with pytest.raises(SystemExit) as stop:
            main([str(argument) for argument in arguments])
        result = Result(*capsys.readouterr())
        assert stop.value.code == status, f"{arguments}: {result.err}"
        return result

    return run
