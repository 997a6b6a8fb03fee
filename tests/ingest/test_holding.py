"""An import applies the events of many rows together, which must change nothing."""

import json
import tracemalloc
from pathlib import Path

import pytest

from benchmarks.corpus import write_corpus
from harnesslog import import_runs
from harnesslog._zstd import zstd
from harnesslog.ingest import reading
from harnesslog.normalize import events as e
from harnesslog.normalize.base import Normalizer, Unreadable
from harnesslog.normalize.claude import entries
from harnesslog.normalize.codex import rollout
from harnesslog.normalize.frames import Frame
from harnesslog.runtime import pipeline
from tests.harnesses.codex.helpers import Offline
from tests.ingest.support import spent, stored

CAPTURES = Path(__file__).parents[1] / "normalize"


class Words(Normalizer):
    """Each line is a run, unless it is `skip` or `fault`."""

    def take(self, frame):
        if frame.data == b"skip":
            self.out.append(e.Skipped("of no use"))
        elif frame.data == b"fault":
            raise Unreadable("damaged")
        elif frame.data:
            run = int(frame.data)
            self.out += [
                e.Settled(run - 1, 1),
                e.RunOpened(run, 1, sdk="toy"),
                e.TurnEnded(run, 1, outcome="completed"),
            ]


@pytest.mark.slow
def test_the_runs_are_those_that_one_row_at_a_time_gives(tmp_path, monkeypatch):
    write_corpus(tmp_path / "made", 0.3, seed=1)
    paths = [tmp_path / "made", *CAPTURES.glob("*/reported")]
    together = import_runs(paths, db=tmp_path / "together.db", jobs=1)
    monkeypatch.setattr(pipeline, "_HELD_BYTES", 0)
    assert import_runs(paths, db=tmp_path / "apart.db", jobs=1) == together
    assert together.added > 20
    assert stored(tmp_path / "together.db") == stored(tmp_path / "apart.db")


def test_parsing_a_line_ahead_changes_nothing_in_damaged_files(tmp_path, monkeypatch):
    write_corpus(tmp_path / "made", 0.3, seed=1)
    for path in (tmp_path / "made").rglob("*.jsonl"):
        lines = path.read_bytes().splitlines(keepends=True)
        lines[5::11] = [line[:-1] for line in lines[5::11]]
        lines[7::13] = [line[: len(line) // 2] for line in lines[7::13]]
        path.write_bytes(b"".join(lines))
    ahead = import_runs(tmp_path / "made", db=tmp_path / "ahead.db", jobs=1)
    monkeypatch.setattr(reading, "ParsesAhead", type(None))
    assert import_runs(tmp_path / "made", db=tmp_path / "in_turn.db", jobs=1) == ahead
    assert ahead.added and ahead.skipped
    assert stored(tmp_path / "ahead.db") == stored(tmp_path / "in_turn.db")


def test_a_fault_while_parsing_ahead_does_not_cost_the_file(tmp_path, monkeypatch):
    write_corpus(tmp_path / "made", 0.3, seed=1)
    whole = import_runs(tmp_path / "made", db=tmp_path / "whole.db", jobs=1)
    entry_of = entries.entry_of
    monkeypatch.setattr(entries, "entry_of", lambda line: 1 / 0 if b"tool_result" in line else entry_of(line))
    monkeypatch.setitem(rollout.DECODERS, b"reasoning", lambda line: 1 / 0)
    faulty = import_runs(tmp_path / "made", db=tmp_path / "faulty.db", jobs=1)
    assert faulty.added == whole.added
    assert {skip.reason for skip in faulty.skipped} == {"a line frame raised ZeroDivisionError"}


@pytest.mark.parametrize(("line", "marked"), [(b"skip", []), (b"fault", [2])])
def test_a_bad_row_is_told_of_at_once_and_marks_only_the_run_that_was_open(line, marked):
    offline, told_before = Offline(Words()), []

    def frames():
        for data in (b"1", b"2", line, b"3"):
            told_before.append(len(offline.skips))
            yield Frame("line", 0, data)

    list(offline.pipeline.feed_saved(frames()))
    offline.pipeline.close(1)
    assert told_before == [0, 0, 0, 1]
    assert len(offline.runs) == 3
    assert [number for number, run in enumerate(offline.runs, 1) if run.warnings] == marked


def test_runs_do_not_pile_up_while_a_long_file_is_read(monkeypatch):
    monkeypatch.setattr(pipeline, "_HELD_BYTES", 10)
    offline = Offline(Words())
    frames = (Frame("line", 0, b"%d" % number) for number in range(10, 30))
    assert [len(offline.runs) for _ in offline.pipeline.feed_saved(frames)] == [4, 9, 14, 19]


@pytest.mark.parametrize("useless", [b'[{"a":}]\n', b'{"type":\n'], ids=["array", "row"])
def test_the_rows_before_too_many_useless_lines_still_count(codex, tmp_path, monkeypatch, useless):
    monkeypatch.setattr(reading, "MAX_SKIPPED_LINES", 50)
    (tmp_path / "rollout.jsonl").write_bytes(codex.main.read_bytes() + useless * 200 + b"{}\n")
    summary = import_runs(tmp_path / "rollout.jsonl", strict=False)
    assert [run.status for run in stored()] == ["completed", "completed"]
    assert spent(stored()) == codex.served
    assert [skip.reason for skip in summary.skipped if not skip.line] == ["more than 50 of its lines are of no use"]
    assert len(summary.skipped) == 51


def peak_megabytes(path):
    tracemalloc.start()
    try:
        return import_runs(path, jobs=1).added, tracemalloc.get_traced_memory()[1] >> 20
    finally:
        tracemalloc.stop()


def test_the_runs_of_a_compressed_file_do_not_pile_up(tmp_path, monkeypatch):
    monkeypatch.setattr("harnesslog.harnesses.history_files.MAX_UNPACKED_RATIO", 100_000)
    run = {"schema_version": 2, "started_at": 1, "status": "completed", "content": "long " * 200_000}
    lines = "".join(json.dumps({"run_id": f"run-{number}", **run}) + "\n" for number in range(40))
    (tmp_path / "runs.jsonl.zst").write_bytes(zstd.compress(lines.encode()))
    added, peak = peak_megabytes(tmp_path / "runs.jsonl.zst")
    assert added == 40
    assert peak < 40
