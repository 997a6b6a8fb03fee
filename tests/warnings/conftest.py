import pytest

from tests.support.stages import OnClaude, OnCodex, Stage


@pytest.fixture
def claude():
    return Stage(OnClaude())


@pytest.fixture
def codex():
    return Stage(OnCodex())


@pytest.fixture(params=["claude", "codex"])
def either(request):
    return request.getfixturevalue(request.param)
