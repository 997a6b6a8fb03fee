from contextlib import ExitStack

import openai
import pytest

import harnesslog
from harnesslog import _log
from harnesslog.sinks import MemorySink
from harnesslog.testing import DUMMY_KEY, ScriptedCodex
from tests.scenarios.checker import invariants


class Rig:
    """A recorder, and the real client against a scripted model."""

    http = getattr(openai._base_client, "httpx2", None) or openai._base_client.httpx

    def __init__(self, stack):
        self.stack = stack
        self.sink = MemorySink()

    def start(self, script, **options):
        self.model = self.stack.enter_context(ScriptedCodex(script))
        self.recorder = self.stack.enter_context(harnesslog.instrument([self.sink], harnesses=["openai"], **options))
        return self.stack.enter_context(self.client())

    def client(self, kind=openai.OpenAI, **options):
        return kind(**{"base_url": self.model.url, "api_key": DUMMY_KEY, **options})

    def mocked(self, handler):
        """For answers that the scripted model cannot give."""
        self.start([])
        return self.client(http_client=self.http.Client(transport=self.http.MockTransport(handler)))

    def runs(self):
        assert self.recorder.close(30)
        assert [fault for run in self.sink.runs for fault in invariants(run)] == []
        return sorted(self.sink.runs, key=lambda run: run.started_at)

    def run(self):
        (run,) = self.runs()
        return run


@pytest.fixture
def rig():
    with ExitStack() as stack:
        yield Rig(stack)
    assert not _log.losses()
