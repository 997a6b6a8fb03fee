"""What a program loads. A short job pays for each module, so it gets only those that it uses."""

import pytest

from harnesslog.testing import ScriptedClaude, ScriptedCodex, shell
from tests.support.collector import Receiver
from tests.support.programs import run_program

pytestmark = pytest.mark.binary

PROGRAM = """
import inspect, sys, threading, harnesslog

class Spy:
    def find_spec(self, name, path, target=None):
        if threading.current_thread().name.startswith("harnesslog"):
            print(name, "on", threading.current_thread().name, file=sys.stderr)

before = set(sys.modules)
sys.meta_path.insert(0, Spy())
recorder = harnesslog.instrument([{sink!r}])
with harnesslog.scope(track_files={track_files}) as scope:
    if inspect.iscoroutine(answer := ask("Go.")):
        asyncio.run(answer)
[run] = scope.wait(60)
assert recorder.close(60)
assert len(run.artifacts) == {track_files}, run.artifacts
open("modules", "w").write(" ".join(set(sys.modules) - before))
"""
NEVER = (
    *("requests", "urllib3", "google", "opentelemetry", "structlog", "rich", "typer", "genai_prices"),
    *("harnesslog.analysis", "harnesslog.ingest", "harnesslog.normalize.openai", "harnesslog.sinks.alerts"),
)
ONLY_FOR = {
    ScriptedClaude: ("harnesslog.normalize.claude", "harnesslog.harnesses.claude.tap"),
    ScriptedCodex: ("harnesslog.normalize.codex", "harnesslog.harnesses.codex.tap"),
    "otel": ("harnesslog.sinks.otel",),
    "store": ("harnesslog.store.writer", "sqlalchemy", "platformdirs"),
    True: ("harnesslog.files.pictures", "harnesslog.files.changes"),
}


@pytest.mark.parametrize(
    ("harness", "sink", "track_files"),
    [(ScriptedClaude, "otel", False), (ScriptedCodex, "otel", True), (ScriptedCodex, "store", False)],
)
def test_a_job_loads_only_what_it_uses_and_nothing_on_our_threads(harness, sink, track_files):
    code = PROGRAM.format(sink=sink, track_files=track_files)
    with harness([shell("echo new > file"), "Done."]) as model, Receiver() as collector:
        # Logfire's plugin would load much of this first, and so hide our own imports.
        run_program(model, code, PYDANTIC_DISABLE_PLUGINS="__all__", **collector.environment())
        loaded = set((model.cwd / "modules").read_text().split())
    watched = {*NEVER, *(name for names in ONLY_FOR.values() for name in names)}
    assert loaded & watched == {*ONLY_FOR[harness], *ONLY_FOR[sink], *ONLY_FOR.get(track_files, ())}
    assert bool(collector.spans) == (sink == "otel")
