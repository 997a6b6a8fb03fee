from contextlib import ExitStack, closing

import pytest

from tests.cli.conftest import cli  # noqa: F401
from tests.sinks.alerts.support import Hook, Program
from tests.store.conftest import later, store  # noqa: F401
from tests.support.postgres import db, postgres_url  # noqa: F401


@pytest.fixture
def hook():
    with closing(Hook()) as hook:
        yield hook


@pytest.fixture
def start(db, hook):  # noqa: F811
    """Starts a program with these rules."""
    with ExitStack() as stack:
        yield lambda *rules, url=hook.url, **more: stack.enter_context(closing(Program(db, url, rules, **more)))


@pytest.fixture
def path(tmp_path):
    return str(tmp_path / "runs.db")
