import pytest

import harnesslog
from harnesslog.sinks import MemorySink


@pytest.fixture
def runs(caplog):
    """The runs that have been delivered so far. A fault of ours that was swallowed fails the test."""
    sink = MemorySink()
    with harnesslog.instrument(sinks=[sink]):
        yield sink.runs
    assert not [record.getMessage() for record in caplog.get_records("call") if record.name == "harnesslog"]
