import pytest

from harnesslog.normalize.drafts import Tool
from harnesslog.warnings.calls import Attempt


def failure(result):
    tool = Tool("id", "Bash", "shell", {"command": "make"}, "main", None, None, None, True, None, False, "")
    tool.status, tool.result = "error", result
    return Attempt(tool)


@pytest.mark.parametrize("piece", ["1", "a-f-c-", "0.", "id="])
def test_a_huge_line_is_compared_at_once(piece):
    """Any work that grows with the square of its length would never end."""
    assert not failure(piece * 2_000_000).repeats(failure(piece * 2_000_001))
    assert not failure(piece * 600 + "\nx").repeats(failure(piece * 600 + "\ny"))
