"""Rows that are not one to a line: in arrays, indented, run together, or behind the times of a CI log."""

import json
import subprocess
import tracemalloc

import pytest
import zstandard
from hypothesis import given, settings
from hypothesis import strategies as st

from harnesslog import ImportFailed, import_runs
from harnesslog.ingest import json_rows
from tests.ingest.support import DEADLINE, HARNESSLOG, rows_of, spent, stored
from tests.ingest.test_input import read


def parsed(data):
    return [json.loads(line) for line in data.splitlines()]


def indented(value, **options):
    return json.dumps(value, **{"indent": 2, "ensure_ascii": False} | options).encode()


def logged(prefix, data):
    return b"".join(prefix + line for line in data.splitlines(keepends=True))


LAYOUTS = {
    "indented array": lambda data: indented(parsed(data)),
    "windows array": lambda data: b"\xef\xbb\xbf" + indented(parsed(data)).replace(b"\n", b"\r\n") + b"\r\n",
    "tabs": lambda data: indented(parsed(data), indent="\t"),
    "no indentation": lambda data: indented(parsed(data), indent=0),
    "packed array": lambda data: zstandard.compress(indented(parsed(data))),
    "array on one line": lambda data: indented(parsed(data), indent=None),
    "array with a row on each line": lambda data: b"[" + b",\n".join(data.splitlines()) + b"]",
    "two arrays": lambda data: indented(parsed(data)[:3]) + b"\n" + indented(parsed(data)[3:]),
    "arrays joined": lambda data: indented(parsed(data)[:3]) + indented(parsed(data)[3:]),
    "indented rows joined": lambda data: b"".join(map(indented, parsed(data))),
    "each row indented": lambda data: b"\n".join(map(indented, parsed(data))),
    "all on one line": lambda data: data.replace(b"\n", b""),
    "carriage returns": lambda data: data.replace(b"\n", b"\r"),
    "zeros between rows": lambda data: data.replace(b"\n", b"\0\0\0", 3),
    "github": lambda data: b"\xef\xbb\xbf" + logged(b"2026-06-10T05:46:10.1234567Z ", data),
    "github, indented": lambda data: logged(b"2026-06-10T05:46:10.1234567Z ", indented(parsed(data))),
    "gh run view": lambda data: logged(b"review\tRun the agent\t2026-06-10T05:46:10.1234567Z ", data),
    "gitlab": lambda data: logged(b"2026-06-10T05:46:10.123456Z 01O ", data),
    "jenkins": lambda data: logged(b"[2026-06-10T05:46:10.123Z] ", data),
    "clock": lambda data: logged(b"05:46:10  ", data),
    "ts": lambda data: logged(b"Jun 10 05:46:10 ", data),
    "containerd": lambda data: logged(b"2026-06-10T05:46:10.123456789+02:00 stdout F ", data),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_file_reads_the_same_in_any_layout(sample, layout):
    assert read(LAYOUTS[layout](sample)) == (read(sample)[0], [])


@pytest.mark.parametrize("layout", ["indented array", "each row indented", "all on one line", "github"])
def test_an_export_reads_the_same_in_any_layout(claude, layout):
    import_runs(claude.folder)
    export = "".join(run.model_dump_json() + "\n" for run in stored()).encode()
    assert len(read(export)[0]) == 3
    assert read(LAYOUTS[layout](export)) == read(export)


@pytest.mark.parametrize("part", [slice(None), -1], ids=["array", "result"])
def test_indented_output_is_imported_from_standard_input(claude, part):
    rows = rows_of(claude.streams[0])
    subprocess.run([*HARNESSLOG, "import", "-"], input=indented(rows[part]), check=True, timeout=DEADLINE)
    [run] = stored()
    [(*_, whole, _)], _ = read(claude.streams[0].read_bytes())
    assert (run.content, spent([run])) == ("One.", (whole.input_tokens, whole.output_tokens))
    assert run.metrics.cost == pytest.approx(rows[-1]["total_cost_usd"])


def test_the_other_lines_of_a_ci_log_are_named_and_cost_nothing(claude):
    data = claude.streams[0].read_bytes()
    log = logged(b"2026-06-10T05:46:10.1234567Z ", b"##[group]Run claude\n\n[INFO] ready\n" + data + b"Cleaning up\n")
    runs, skipped = read(log)
    assert (runs, [line for line, _ in skipped]) == (read(data)[0], [1, 3, log.count(b"\n")])


@pytest.mark.parametrize("layout", ["indented array", "array on one line", "array with a row on each line"])
def test_an_array_that_is_cut_anywhere_is_refused(claude, layout, tmp_path):
    data = LAYOUTS[layout](claude.streams[0].read_bytes())
    for size in [*range(40, len(data), len(data) // 23), len(data) - 1]:
        (tmp_path / "cut").write_bytes(data[:size])
        with pytest.raises(ImportFailed, match="the JSON array is cut short"):
            import_runs(tmp_path / "cut")
    assert stored() == []


@pytest.mark.parametrize(("old", "new"), [(b'",', b'"'), (b'",', b","), (b": ", b": }}")])
def test_a_damaged_array_is_refused_with_the_line(claude, old, new):
    lines = indented(rows_of(claude.streams[0])).split(b"\n")
    assert old in lines[2]
    lines[2] = lines[2].replace(old, new)
    with pytest.raises(ImportFailed, match=r"the JSON array is damaged on line [34]$"):
        read(b"\n".join(lines))


def test_a_result_that_is_cut_is_refused(claude):
    with pytest.raises(ImportFailed, match="its JSON is cut short"):
        read(indented(rows_of(claude.streams[0])[-1])[:-30])


def test_a_cut_array_costs_only_itself_where_another_follows(claude):
    first, second = (indented(rows_of(path)) for path in claude.streams[:2])
    assert read(first[: first.index(b"\n", 900)] + b"\n" + second) == (
        read(second)[0],
        [(1, "the JSON array is cut short")],
    )


def test_a_row_in_an_array_is_named_by_its_own_line(codex):
    data = indented([*rows_of(codex.streams[0]), {"type": "hologram"}])
    assert [line for line, _ in read(data)[1]] == [data.count(b"\n") - 2]


@pytest.mark.parametrize("stray", [b"[", b"{"])
def test_a_stray_bracket_costs_only_its_line(sample, stray):
    *before, last = sample.splitlines(keepends=True)
    for rows in ([stray + b"\n", *before, last], [*before, stray + b"\n", last]):
        runs, skipped = read(b"".join(rows))
        assert (runs, len(skipped)) == (read(sample)[0], 1)


def test_a_row_behind_a_torn_one_is_read_wherever_the_tear_is(sample):
    rows, clean = sample.splitlines(keepends=True), read(sample)[0]
    torn = rows[0][:-2]
    for size in range(1, min(len(torn), 60), 3):
        runs, skipped = read(b"".join(torn[:size] + row if number % 2 else row for number, row in enumerate(rows)))
        assert (size, runs, [line for line, _ in skipped]) == (size, clean, list(range(2, len(rows) + 1, 2)))


def split(*lines, is_known=lambda row: row.startswith(b'{"row"')):
    return [row for _, row, _ in json_rows.json_rows(enumerate(lines, 1), is_known, pytest.fail)]


TEXTS = st.text('{}[]"\\,: a\n\u00e9', max_size=8)
ROWS = st.recursive(TEXTS, lambda inner: st.lists(inner, max_size=2) | st.dictionaries(TEXTS, inner, max_size=2)).map(
    lambda value: json.dumps({"row": value}, separators=(",", ":"), ensure_ascii=False).encode()
)


@pytest.mark.slow
@settings(derandomize=True, deadline=None, max_examples=200)
@given(st.lists(ROWS, max_size=2), ROWS, st.lists(ROWS, max_size=2))
def test_the_whole_rows_around_a_torn_one_are_found_and_no_others(before, torn, after):
    for size in range(2, len(torn)):
        found = [row.removesuffix(b"\n") for row in split(b"".join([*before, torn[:size], *after]))]
        assert found == [*before, torn[:size], *after]


@pytest.mark.slow
def test_an_array_takes_memory_in_proportion_to_its_size():
    lines = indented([{"row": [number, "text " * 20]} for number in range(20_000)]).splitlines(keepends=True)
    tracemalloc.start()
    count = sum(1 for _ in json_rows.json_rows(enumerate(lines, 1), bool, pytest.fail))
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert count == 20_000
    assert peak < 2.5 * sum(map(len, lines))


def test_an_array_past_the_limit_is_refused(claude, monkeypatch):
    monkeypatch.setattr(json_rows, "MAX_DOCUMENT", 1000)
    with pytest.raises(ImportFailed, match="save it with one object on each line"):
        read(indented(rows_of(claude.streams[0])))
