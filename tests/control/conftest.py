import pytest

import harnesslog
from harnesslog.sinks import StoreSink
from tests.control.agents import DEADLINE, ClaudeAgent, CodexAgent


@pytest.fixture
def db(tmp_path, caplog):
    """Records to a store. A fault of ours that was swallowed fails the test."""
    path = str(tmp_path / "runs.db")
    with harnesslog.instrument([StoreSink(path)], harnesses=["claude", "codex", "openai"]) as recorder:
        yield path
        assert recorder.close(DEADLINE)
    records = caplog.get_records("call")
    assert not [record.getMessage() for record in records if record.name == "harnesslog" and record.levelno > 30]


@pytest.fixture(params=[ClaudeAgent, CodexAgent], ids=["claude", "codex"])
def agent(request, db, binary):
    return request.param
