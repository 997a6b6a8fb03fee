import pytest

from tests.support.stages import OnClaude, OnCodex, Stage


@pytest.fixture
def claude(binary):
    return Stage(OnClaude())


@pytest.fixture
def codex(binary):
    return Stage(OnCodex())


@pytest.fixture(params=["claude", "codex"])
def either(request, binary):
    return request.getfixturevalue(request.param)
