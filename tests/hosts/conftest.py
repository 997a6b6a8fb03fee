import pytest


@pytest.fixture(autouse=True)
def whole_programs(binary):
    """The programs in this folder drive the real harnesses."""
