import pytest

from tests.testing.rerun.support import CLAUDE, CODEX, Bench


@pytest.fixture
def bench(harness, tmp_path):
    return Bench(harness, tmp_path)


@pytest.fixture
def claude(tmp_path):
    return Bench(CLAUDE, tmp_path)


@pytest.fixture
def codex(tmp_path):
    return Bench(CODEX, tmp_path)
