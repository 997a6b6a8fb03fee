import pytest

from tests.testing.rerun.support import CLAUDE, CODEX, Bench


@pytest.fixture
def bench(harness, tmp_path, binary):
    return Bench(harness, tmp_path)


@pytest.fixture
def claude(tmp_path, binary):
    return Bench(CLAUDE, tmp_path)


@pytest.fixture
def codex(tmp_path, binary):
    return Bench(CODEX, tmp_path)
