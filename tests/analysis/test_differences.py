import pytest

from harnesslog.analysis.differences import describe


@pytest.mark.parametrize("shared", [200, 4094, 4095, 4096, 100_000])
def test_long_texts_are_shown_from_just_before_they_differ(shared):
    lead = "…" + "x" * 30
    assert describe("x" * shared + "old", "x" * shared + "new") == f'(the whole)\n  - {lead}old"\n  + {lead}new"'
