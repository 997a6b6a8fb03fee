import time
import uuid
from dataclasses import astuple

from harnesslog.normalize.codex.history import CodexHistory, in_time_order
from harnesslog.normalize.drafts import Header
from harnesslog.normalize.frames import Frame
from harnesslog.record.usage import TOKEN_FIELDS
from harnesslog.runtime.pipeline import Pipeline
from harnesslog.testing import call

DEADLINE = 60


def eventually(condition):
    deadline = time.monotonic() + DEADLINE
    while not (found := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)
    return found


def delivered(runs, count):
    eventually(lambda: len(runs) >= count)
    assert len(runs) == count
    return sorted(runs, key=lambda run: run.started_at)


def spent(*runs):
    return tuple(sum(getattr(run.metrics, name) or 0 for run in runs) for name in TOKEN_FIELDS)


def served(model):
    return astuple(model.ledger.total())[: len(TOKEN_FIELDS)]


def warned(run):
    return {warning.type for warning in run.warnings}


def collab(tool, id=None, **arguments):
    return call(tool, arguments, id=id, namespace="collaboration")


def after(gate, step):
    """Holds a reply back until the event is set."""
    return lambda request: gate.wait(DEADLINE) and step


class Offline:
    """Drives a normalizer with no recorder."""

    def __init__(self, normalizer, transcripts=None):
        self.pipeline = Pipeline(normalizer, self, transcripts)
        self.runs, self.skips, self.copied = [], [], []
        self._run_ids = {}

    def play(self, frames, closed_at=0):
        for frame in frames:
            self.pipeline.feed(frame)
        self.pipeline.close(closed_at)
        return self

    def header(self, opened):
        run_id = self._run_ids[opened.run] = str(uuid.uuid4())
        user, parent = getattr(opened.origin, "user", None), self._run_ids.get(opened.parent)
        return Header(run_id=run_id, started_at=1, user_id=user, parent_run_id=parent)

    def warned(self, fold, warning):
        pass

    def settled(self, fold, run):
        self.runs.append(run)
        self.copied.append(bool(fold.facts.copied))

    def skipped(self, reason):
        self.skips.append(reason)


def imported(*files):
    """Each file is a list of lines."""
    frames = [[Frame("line", 0, line, str(index)) for line in lines] for index, lines in enumerate(files)]
    return Offline(CodexHistory()).play(in_time_order(frames))


def rollouts(model):
    paths = sorted(model.codex_home.glob("sessions/**/*.jsonl"), key=lambda path: path.stem[-36:])
    return [path.read_bytes().splitlines(keepends=True) for path in paths]
