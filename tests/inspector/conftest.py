import subprocess
from contextlib import closing

import pytest
from starlette.testclient import TestClient

from harnesslog.inspector import create_app
from harnesslog.sinks.store import StoreSink
from tests.inspector.support import COMMAND
from tests.support.postgres import db, postgres_url  # noqa: F401


@pytest.fixture
def path(tmp_path):
    return str(tmp_path / "runs.db")


@pytest.fixture
def sink(path):
    with closing(StoreSink(path)) as sink:
        yield sink


@pytest.fixture
def client(path):
    app = create_app(path)
    with app.state.reader.store, TestClient(app, base_url="http://localhost") as client:
        yield client


@pytest.fixture(scope="session")
def demo_db(tmp_path_factory):
    """The runs of `harnesslog demo`, from the real binaries."""
    path = str(tmp_path_factory.mktemp("demo") / "demo.db")
    subprocess.run([*COMMAND, "demo", "--db", path], check=True, stdout=subprocess.DEVNULL)
    return path
