"""What the tap took from old CLIs against a scripted model, and their transcripts' messages. One connection a file."""

import json
from pathlib import Path

import pytest

from harnesslog.normalize.base import seconds
from harnesslog.normalize.claude.live import ClaudeLive
from harnesslog.normalize.frames import Frame
from tests.harnesses.codex.helpers import Offline, warned
from tests.scenarios.checker import invariants


class Written:
    """Each row is in its file from its own time on."""

    def __init__(self, rows):
        self.now, self._unread = 0, sorted(rows, key=time_of)

    def read(self, session):
        while self._unread and time_of(self._unread[0]) <= self.now:
            row = self._unread.pop(0)
            yield Frame("line", 0, json.dumps(row["data"]).encode(), row["source"])

    def close(self):
        pass


def time_of(entry):
    return seconds((entry["data"] or {}).get("timestamp"))


def runs_of(name):
    entries = list(map(json.loads, (Path(__file__).parent / "old" / f"{name}.jsonl").read_text().splitlines()))
    rows = [entry for entry in entries if entry["kind"] == "line"]
    times, files = {row["data"]["uuid"]: time_of(row) for row in rows}, Written(rows)
    offline, files.now = Offline(ClaudeLive(settle_timeout=60), files), min(times.values()) - 0.01
    for entry in entries[: -len(rows)]:
        # The program reads each frame a little after its row was made.
        files.now = max(files.now + 0.001, times.get((entry["data"] or {}).get("uuid"), 0) + 0.02)
        data = json.dumps(entry["data"]).encode() if entry["data"] else b""
        offline.pipeline.feed(Frame(entry["kind"], files.now, data))
    assert [fault for run in offline.runs for fault in invariants(run)] == []
    return offline.runs


@pytest.mark.parametrize(
    ("cli", "slow_call"), [("2.1.81", "error"), ("2.1.191", "unfinished"), ("2.1.284", "unfinished")]
)
def test_an_interrupt_cancels_the_run_and_does_not_deny_the_call_that_was_running(cli, slow_call):
    interrupted, after = runs_of(f"{cli}-interrupt")
    assert (interrupted.status, interrupted.stop_reason, after.status) == ("cancelled", "aborted_tools", "completed")
    assert [tool.status for tool in interrupted.tools] == ["ok", slow_call]


def test_a_subagent_whose_answer_is_the_apis_error_has_failed():
    [run] = runs_of("2.1.81-subagent-fails")
    assert ([actor.status for actor in run.actors], warned(run)) == (["completed", "failed"], {"subagent_failed"})


def test_one_result_ends_both_a_turn_and_the_one_that_reports_its_background_agent():
    [run] = runs_of("2.1.81-background")
    assert (run.status, run.content, run.metrics.complete) == ("completed", "It reported.", True)
    assert (run.metrics.input_tokens, run.metrics.output_tokens) == (349 * 31, 13 * 31)
