"""Files as people really have them, and files that are damaged or hostile."""

import json
import re
import shutil
import tempfile
from pathlib import Path

import pytest
import zstandard
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from harnesslog import ImportFailed, import_runs
from harnesslog.cli.main import run
from harnesslog.ingest import reading
from harnesslog.sinks import MemorySink
from tests.ingest.support import rows_of, spent, stored, write_rows
from tests.support.runs import make_run


def read(data, **options):
    """The runs, and the lines that were skipped with their reasons."""
    sink = MemorySink()
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "input").write_bytes(data)
        summary = import_runs(Path(folder, "input"), sinks=[sink], **options)
    outline = [(run.run_id, run.status, run.content, run.metrics, run.tools) for run in sink.runs]
    return outline, [(skip.line, skip.reason) for skip in summary.skipped]


@pytest.mark.parametrize(
    "save",
    [
        lambda data: b"\xef\xbb\xbf" + data.replace(b"\n", b"\r\n"),
        lambda data: b"\n \n" + data.replace(b"\n", b"\n\n").rstrip(),
        lambda data: b"".join(
            json.dumps(json.loads(row), sort_keys=True).encode() + b"\n" for row in data.splitlines()
        ),
        lambda data: zstandard.compress(data[:500]) + zstandard.compress(data[500:]),
        lambda data: b"\x50\x2a\x4d\x18\x04\0\0\0size" + zstandard.compress(data),
    ],
    ids=["windows", "blank-lines", "rewritten", "zst", "pzstd"],
)
def test_a_file_reads_the_same_however_it_was_saved(sample, save):
    clean = read(sample)
    assert clean[0]
    assert read(save(sample)) == (clean[0], [])


@pytest.mark.parametrize(
    "junk", [b"Warning: low on disk", b'{"type":"user","mess', b'{"a":' * 100_000, b"\xff\x00\xfe", b"[1]", b"null"]
)
def test_a_bad_line_costs_only_itself_and_is_named(sample, junk):
    first, second, rest = sample.split(b"\n", 2)
    runs, skipped = read(b"\n".join([junk, first, second, junk, rest]))
    assert (runs, [line for line, _ in skipped]) == (read(sample)[0], [1, 4])


def test_an_unknown_row_and_a_torn_last_line_are_named(claude):
    data = claude.main.read_bytes()
    runs, skipped = read(data + b'{"type":"hologram"}\n{"type":"assist')
    last = data.count(b"\n")
    assert runs == read(data)[0]
    assert skipped == [(last + 1, "unknown row type 'hologram'"), (last + 2, "the last line is incomplete")]


def test_bytes_that_are_not_utf8_are_bad_input_wherever_they_are(sample, caplog):
    # Whole words only: a temporary folder's random name may hold these letters, and it is in every row.
    runs, skipped = read(re.sub(rb"One\.|Found it\.|\bhi\b", b"\xff", sample))
    assert (bool(runs), bool(skipped), caplog.records) == (True, True, [])


def test_a_line_of_twenty_megabytes_works_and_one_past_the_limit_is_skipped(claude, monkeypatch):
    data = claude.main.read_bytes().replace(b'"text":"One."', b'"text":"%b"' % (b"word " * 4_000_000), 1)
    [(_, _, content, *_), _], skipped = read(data)
    assert (len(content), skipped) == (20_000_000, [])
    monkeypatch.setattr(reading, "MAX_LINE", 1 << 20)
    [_, (_, _, content, *_)], [(_, reason)] = read(data)
    assert (content, reason) == ("Two.", "longer than 1 MB")


@pytest.mark.parametrize("filling", [b"\n", b"x", b"{}\n"])
def test_a_decompression_bomb_is_refused(codex, filling):
    bomb = zstandard.compress(codex.main.read_bytes()) + zstandard.compress(filling * (1 << 20)) * 300
    with pytest.raises(ImportFailed, match="unpacks to more than 200 times"):
        read(bomb)


def test_a_truncated_archive_gives_what_it_holds_and_is_named(codex):
    data = codex.main.read_bytes()
    cut = data.index(b"\n", data.index(b'"task_complete"')) + 1
    named = [(None, "the Zstandard data is cut short")]
    packed = zstandard.compress(data[:cut]) + zstandard.compress(data[cut:])[:-20]
    assert read(packed, strict=False) == (read(data)[0][:1], named)
    assert read(packed[:100], strict=False) == ([], named)


@pytest.mark.slow
def test_an_exported_run_may_be_longer_than_a_native_line():
    text = "word " * 7_000_000
    [(_, _, content, *_)], skipped = read(make_run(input=text, content=text).model_dump_json().encode())
    assert (len(content), skipped) == (len(text), [])


def test_a_record_from_a_newer_release_or_of_the_wrong_shape_is_named(tmp_path):
    good = make_run("a").model_dump(mode="json")
    write_rows(tmp_path / "runs", [{**good, "run_id": "b", "schema_version": 99}, {**good, "status": "odd"}, good])
    summary = import_runs(tmp_path / "runs")
    assert [skip.reason[:18] for skip in summary.skipped] == ["written by a newer", "not a run (status:"]
    assert [run.run_id for run in stored()] == ["a"]


def test_a_result_printed_as_one_object_or_one_array_is_a_run(claude):
    rows = rows_of(claude.streams[0])
    [(_, _, _, whole, _)], _ = read(claude.streams[0].read_bytes())
    for printed in (rows[-1], rows):
        [(_, status, content, metrics, _)], _ = read(json.dumps(printed).encode())
        assert (status, content, metrics.input_tokens, metrics.cost) == (
            "completed",
            "One.",
            whole.input_tokens,
            whole.cost,
        )


def test_a_foreign_file_is_named_and_is_an_error_only_when_asked_for(codex, tmp_path, capsys):
    folder = shutil.copytree(codex.folder, tmp_path / "history")
    (folder / "notes\x1b[31m.txt").write_text("hello\n")
    assert run(["import", str(folder)]) == 0
    assert "notes\\x1b[31m.txt: not a transcript" in capsys.readouterr().out
    assert run(["import", str(folder / "notes\x1b[31m.txt")]) == 1
    assert "cannot import" in capsys.readouterr().err
    assert run(["import", str(tmp_path / "absent")]) == 1
    assert "absent: No such file" in capsys.readouterr().err


def test_the_screen_shows_a_few_skipped_lines_and_json_shows_all(codex, tmp_path, capsys):
    (tmp_path / "rollout").write_bytes(codex.main.read_bytes() + b"junk\n" * 500)
    assert run(["import", str(tmp_path / "rollout"), "--db", str(tmp_path / "a.db")]) == 0
    assert "and 495 more" in capsys.readouterr().out
    assert run(["import", str(tmp_path / "rollout"), "--json"]) == 0
    assert len(json.loads(capsys.readouterr().out)["skipped"]) == 500


def test_with_no_path_the_harnesses_own_folders_are_read(claude, codex, tmp_path, monkeypatch):
    assert import_runs().files_read == 0
    shutil.copytree(claude.folder, tmp_path / "c/projects")
    shutil.copytree(codex.folder, tmp_path / "x/archived_sessions")
    monkeypatch.setenv("CLAUDE_CONFIG_DIR", str(tmp_path / "c"))
    monkeypatch.setenv("CODEX_HOME", str(tmp_path / "x"))
    import_runs()
    assert spent(stored()) == tuple(map(sum, zip(claude.served, codex.served, strict=True)))


def test_secrets_are_masked_on_the_way_in(claude):
    [(_, _, content, *_), _], _ = read(
        claude.main.read_bytes().replace(b'"One."', b'"sk-ant-%b Ada"' % (b"a1" * 20)),
        redact=lambda text: text.replace("Ada", "someone"),
    )
    assert content == "[REDACTED] someone"


ODD_VALUES = st.sampled_from([None, True, -1, 2**70, 1e300, "", "\ud800", "9999-12-31T23:59:59Z", [], [[]], {}])


@settings(derandomize=True, max_examples=25, deadline=None, suppress_health_check=list(HealthCheck))
@given(st.data())
def test_no_damage_to_a_row_makes_an_import_fail_or_log_a_fault(sample, caplog, data):
    rows = [json.loads(line) for line in sample.splitlines()]
    for _ in range(10):
        value = data.draw(st.sampled_from(rows[1:]))
        while isinstance(value, dict | list) and value:
            holder = value
            place = data.draw(st.sampled_from(list(value) if isinstance(value, dict) else range(len(value))))
            value = holder[place] if data.draw(st.integers(0, 3)) else None
        holder[place] = json.loads(json.dumps(data.draw(ODD_VALUES)))
    _, skipped = read("".join(json.dumps(row) + "\n" for row in rows).encode(), strict=False)
    assert [reason for _, reason in skipped if "raised" in reason] == []
    assert caplog.records == []
