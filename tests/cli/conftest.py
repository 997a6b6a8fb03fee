from contextlib import closing

import pytest

from harnesslog.cli.main import run
from harnesslog.sinks.store import StoreSink


@pytest.fixture
def sink():
    with closing(StoreSink()) as sink:
        yield sink


@pytest.fixture
def cli(capsys):
    def call(*arguments, code=0):
        assert run(arguments) == code
        out, err = capsys.readouterr()
        return out + err

    return call
