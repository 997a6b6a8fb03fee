import pytest

from harnesslog.sinks.store import StoreSink
from harnesslog.store import Store
from tests.support.postgres import db, postgres_url  # noqa: F401


@pytest.fixture
def sink(db):  # noqa: F811
    sink = StoreSink(db)
    yield sink
    sink.close()


@pytest.fixture
def store(db):  # noqa: F811
    with Store(db) as store:
        yield store


@pytest.fixture
def later(monkeypatch):
    """Moves the store's clock on by some seconds."""
    from harnesslog.store import times

    def move(seconds):
        before = times.now
        monkeypatch.setattr(times, "now", lambda: before() + seconds * times.SECOND)

    return move
