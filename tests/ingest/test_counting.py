"""A response counts once, whatever tells of it and in whatever order."""

import json
import re
import shutil
import subprocess
import uuid
from datetime import timedelta
from itertools import permutations

import pytest

from harnesslog import Store, import_runs
from harnesslog.record import Metrics
from harnesslog.record.content import without_content
from harnesslog.sinks import MemorySink
from harnesslog.store import StoreWriter, times
from harnesslog.store.keys import derived_id
from harnesslog.store.writer import Transaction
from tests.ingest.support import DEADLINE, HARNESSLOG, rows_of, spent, stored, write_rows
from tests.support.runs import make_warning


def read(*paths):
    sink = MemorySink()
    import_runs(paths, sinks=[sink])
    return sink.runs


def outline(runs):
    return [(run.run_id, run.native_session_id, run.input, run.status, run.metrics, len(run.tools)) for run in runs]


def test_a_history_gives_each_run_with_its_subagent_and_cost(claude, db):
    summary = import_runs(claude.folder, db=db)
    runs = stored(db)
    assert [(run.input, run.content) for run in runs] == [("First.", "One."), ("Second.", "Two."), ("Third.", "Three.")]
    assert {(run.source, run.status) for run in runs} == {("imported", "completed")}
    assert spent(runs) == claude.served
    assert [tool.name for tool in runs[0].tools] == ["Agent", "Bash"]
    assert runs[0].metrics.cost == pytest.approx(rows_of(claude.streams[0])[-1]["total_cost_usd"])
    assert (summary.files_read, summary.skipped) == (3, [])


def test_claudes_files_give_the_same_runs_in_any_order(claude, tmp_path):
    inputs = [[claude.main], [claude.fork], [claude.agent], claude.streams]
    expected = None
    for number, order in enumerate(permutations(inputs)):
        for paths in order:
            import_runs(paths, db=tmp_path / f"{number}.db")
        runs = stored(tmp_path / f"{number}.db")
        expected = expected or outline(runs)
        assert (spent(runs), outline(runs)) == (claude.served, expected)
    assert [row[:3] for row in expected] == [row[:3] for row in outline(read(claude.folder))]


def test_codexs_rollout_and_streams_give_the_same_runs_in_any_order(codex, tmp_path):
    for number, order in enumerate(permutations([codex.main, *codex.streams])):
        for path in order:
            import_runs(path, db=tmp_path / f"{number}.db")
        runs = stored(tmp_path / f"{number}.db")
        assert (spent(runs), outline(runs)) == (codex.served, outline(read(codex.main)))


@pytest.mark.parametrize("step", [1, -1])
def test_a_resumed_threads_lifetime_total_is_not_counted_again(codex, db, step):
    for path in codex.streams[::step]:
        import_runs(path, db=db)
    assert (len(stored(db)), spent(stored(db))) == (2, codex.served)


def test_streams_appended_to_one_log_are_told_apart(claude, tmp_path):
    (tmp_path / "log").write_bytes(b"".join(path.read_bytes() for path in claude.streams))
    runs = read(tmp_path / "log", *claude.streams)
    assert (len(runs), spent(runs)) == (3, claude.served)


@pytest.mark.parametrize("step", [1, -1])
def test_a_result_that_was_taken_out_of_its_stream_counts_once(claude, tmp_path, step):
    for path in [claude.streams[0], write_rows(tmp_path / "result", rows_of(claude.streams[0])[-1:])][::step]:
        import_runs(path)
    assert outline(stored()) == outline(read(claude.streams[0]))


def test_a_killed_process_and_its_resumption_in_one_log_count_once(claude, tmp_path):
    rows = rows_of(claude.streams[0])
    asked = next(number for number, row in enumerate(rows) if row["type"] == "assistant")
    killed, resumed = write_rows(tmp_path / "killed", rows[: asked + 1]), claude.streams[1]
    runs = read(write_rows(tmp_path / "log", rows_of(killed) + rows_of(resumed)))
    assert outline(runs) == outline(read(killed, resumed))


def test_a_turn_that_called_no_model_is_not_taken_for_its_neighbour(claude, tmp_path):
    rows = rows_of(claude.streams[1])
    init = next(row for row in rows if row.get("subtype") == "init")
    local = {**rows[-1], "result": "Two.", "modelUsage": {}, "model_usage_since_last_result": {}}
    runs = read(write_rows(tmp_path / "log", [*rows, init, local]))
    assert (len(runs), spent(runs)) == (2, spent(read(claude.streams[1])))


@pytest.mark.parametrize("step", [1, -1])
@pytest.mark.parametrize("turn", ["lowest", "highest"])
def test_a_stream_whose_one_run_is_two_in_the_transcript_counts_once(claude, tmp_path, step, turn):
    names = sorted(map(str, range(1000)), key=lambda name: derived_id("claude-agent-sdk", name))
    between = names[0 if turn == "lowest" else -1]  # stored runs are met in the order of their ids
    rows = rows_of(claude.main)
    prompt = next(row for row in rows if row["type"] == "user")
    answer = next(n for n, row in enumerate(rows) if row["type"] == "assistant" and "One." in str(row["message"]))
    rows.insert(answer, {**prompt, "uuid": between, "timestamp": rows[answer]["timestamp"]})
    folder = shutil.copytree(claude.main.with_suffix(""), tmp_path / claude.session)
    for path in [write_rows(folder.with_suffix(".jsonl"), rows), claude.streams[0]][::step]:
        import_runs(path)
    assert spent(stored()) == spent(read(claude.main))


def test_a_copy_with_new_uuids_and_another_name_adds_nothing(claude, tmp_path):
    def renamed(match):
        return str(uuid.uuid5(uuid.NAMESPACE_OID, match[0]))

    (tmp_path / "a.txt").write_text(re.sub(r"\w{8}(-\w{4}){3}-\w{12}", renamed, claude.fork.read_text()))
    assert spent(read(tmp_path / "a.txt", claude.folder)) == claude.served


def test_unrelated_sessions_that_reuse_response_ids_are_all_kept(codex, tmp_path):
    for year in (2031, 2032):
        text = re.sub(r"resp_\w+", "resp_1", codex.main.read_text())
        text = re.sub(r"\b\w{4}(\w{4}(?:-\w{4}){3}-\w{12})", rf"{year}\1", text)
        (tmp_path / f"{year}.jsonl").write_text(re.sub(r'"timestamp":"\d{4}', f'"timestamp":"{year}', text))
    runs = read(tmp_path)
    assert (len(runs), spent(runs)) == (4, tuple(2 * count for count in codex.served))


def test_parallel_imports_of_overlapping_files_count_once(claude, db):
    paths = [claude.fork, claude.folder, claude.agent, claude.streams[0], claude.main]
    imports = [subprocess.Popen([*HARNESSLOG, "import", path, "--db", db]) for path in paths]
    assert [process.wait(DEADLINE) for process in imports] == [0] * len(paths)
    assert (len(stored(db)), spent(stored(db))) == (3, claude.served)


def test_a_subagent_whose_rows_outlast_its_parents_turn_keeps_its_tools(claude, tmp_path):
    folder = shutil.copytree(claude.main.with_suffix(""), tmp_path / claude.session)
    rows = [row for row in rows_of(claude.main) if row["type"] != "cost-state"]
    later = {**next(row for row in rows if row["type"] == "user"), "uuid": "later", "timestamp": "2030-01-01T00:00:00Z"}
    write_rows(folder.with_suffix(".jsonl"), [*rows, later])
    [agent] = folder.rglob("*.jsonl")
    rows = rows_of(agent)
    asked = next(number for number, row in enumerate(rows) if row["type"] == "assistant")
    write_rows(agent, rows[:asked] + [{**row, "timestamp": "2031-01-01T00:00:00Z"} for row in rows[asked:]])
    assert [(tool.name, tool.status) for tool in read(tmp_path)[0].tools] == [("Agent", "ok"), ("Bash", "ok")]


@pytest.mark.parametrize("step", [1, -1])
def test_a_subagent_parted_from_its_parent_is_not_added_to_totals_that_hold_it(claude, tmp_path, step):
    for path in [claude.main, claude.agent][::step]:
        import_runs(shutil.copy(path, tmp_path))
    assert spent(stored()) == spent(read(claude.main))


def test_a_growing_file_ends_as_the_whole_one_would(sample, tmp_path):
    (tmp_path / "whole").write_bytes(sample)
    for size in [*range(len(sample) // 3, len(sample), len(sample) // 17), len(sample) - 9, len(sample)]:
        (tmp_path / "growing").write_bytes(sample[:size])
        import_runs(tmp_path / "growing", strict=False)
    assert outline(stored()) == outline(read(tmp_path / "whole"))


def test_an_unchanged_file_is_not_read_and_a_pruned_run_stays_away(claude, tmp_path, db):
    folder = shutil.copytree(claude.folder, tmp_path / "projects")
    import_runs(folder, db=db)
    with Store(db) as store:
        assert store.prune(session=claude.session) == 2
    again = import_runs(folder, db=db)
    assert (again.files_read, again.files_unchanged) == (0, 3)
    for path in folder.rglob("*.jsonl"):
        path.write_bytes(path.read_bytes() + b"\n")
    assert import_runs(folder, db=db).files_read == 3
    assert [run.input for run in stored(db)] == ["Third."]


def test_content_that_was_left_out_is_not_restored_by_a_fuller_version(claude):
    import_runs(claude.fork, content=False, project="shop")
    import_runs(claude.main)
    runs = stored()
    assert spent(runs) == claude.served
    assert {(run.content_recorded, run.input, run.project) for run in runs} == {(False, None, "shop")}


def as_live(run, **fields):
    scope = {"run_id": "live", "source": "live", "agent_id": "support", "session_id": "ticket", "trace_id": "ab" * 16}
    return run.model_copy(update={**scope, "metadata": {**run.metadata, "tier": "gold"}, **fields})


def just_begun(run):
    facts = {"tools": [], "model_calls": [], "content": None, "ended_at": None, "metrics": Metrics(complete=False)}
    return as_live(run, status="running", messages=run.messages[:1], warnings=[make_warning("caller_left")], **facts)


@pytest.mark.parametrize("content", [True, False])
def test_a_live_run_is_left_alone_until_it_is_lost_and_then_finished(claude, db, monkeypatch, content):
    whole = read(claude.main)[0]
    with StoreWriter(db) as writer:
        writer.progress([just_begun(whole) if content else without_content(just_begun(whole))])
    assert import_runs(claude.main, db=db).live == 1
    assert [run.status for run in stored(db)] == ["running", "completed"]

    now = times.now
    monkeypatch.setattr(times, "now", lambda: now() + 60 * times.SECOND)
    assert import_runs(claude.main, db=db).updated == 1
    finished, _ = stored(db)
    assert (finished.run_id, finished.source, finished.status) == ("live", "live", "completed")
    assert (finished.agent_id, finished.session_id, finished.metadata["tier"]) == ("support", "ticket", "gold")
    assert (finished.metrics, [warning.type for warning in finished.warnings]) == (whole.metrics, ["caller_left"])
    assert (finished.content, "Found it." in finished.model_dump_json()) == ("One." if content else None, content)


def test_a_run_lost_before_its_turn_was_known_is_finished_too(claude):
    whole = read(claude.main)[0]
    began = whole.started_at - timedelta(seconds=1)
    lost = just_begun(whole).model_copy(update={"status": "lost", "native_turn_id": None, "started_at": began})
    with StoreWriter() as writer:
        writer.write([lost])
    import_runs(claude.main)
    assert [(run.source, run.content) for run in stored()] == [("live", "One."), ("imported", "Two.")]


@pytest.mark.parametrize("settled", [True, False])
def test_a_recorder_that_comes_second_replaces_the_imported_run(codex, db, settled):
    import_runs(codex.main, db=db)
    first = stored(db)[0]
    with StoreWriter(db) as writer:
        writer.write([as_live(first)]) if settled else writer.progress([as_live(first, status="running")])
    assert [run.source for run in stored(db)] == ["live", "imported"]


def test_an_imported_run_is_stored_as_any_other_is(claude, codex):
    import_runs([claude.folder, codex.folder])
    with Store() as store:
        assert list(store.iter_json()) == [run.model_dump_json().encode() for run in store.iter_runs()]


def test_an_export_imports_back_whole(claude, codex, tmp_path):
    import_runs([claude.folder, *codex.streams], db=tmp_path / "a.db")
    with StoreWriter(tmp_path / "a.db") as writer:
        # Either harness's files may be the older, and only a run that names its turn can stand for a live one.
        writer.write([as_live(next(run for run in stored(tmp_path / "a.db") if run.native_turn_id))])
    export = subprocess.run([*HARNESSLOG, "export", "--db", tmp_path / "a.db"], capture_output=True, check=True)
    for added in (len(stored(tmp_path / "a.db")), 0):
        done = subprocess.run([*HARNESSLOG, "import", "-", "--json"], input=export.stdout, capture_output=True)
        assert json.loads(done.stdout)["added"] == added
    assert stored() == stored(tmp_path / "a.db")


def test_a_pruned_live_run_is_not_brought_back_by_its_files(claude, db):
    with StoreWriter(db) as writer:
        writer.write([without_content(as_live(read(claude.main)[0]))])
    with Store(db) as store:
        assert store.prune(session="ticket") == 1
    import_runs(claude.main, db=db)
    assert [run.input for run in stored(db)] == ["Second."]


def as_one_process(claude):
    """The first two turns, with only the totals that the second process wrote last."""
    rows = rows_of(claude.main)
    last = [row for row in rows if row["type"] == "cost-state"][-1]
    return [*(row for row in rows if row["type"] != "cost-state"), last]


@pytest.mark.parametrize("step", [1, -1])
def test_a_copy_without_its_subagents_does_not_charge_them_to_a_later_turn(claude, tmp_path, step):
    folder = shutil.copytree(claude.main.with_suffix(""), tmp_path / claude.session)
    paths = [write_rows(path, as_one_process(claude)) for path in (tmp_path / "copy", folder.with_suffix(".jsonl"))]
    for path in paths[::step]:
        import_runs(path)
    assert [spent([run]) for run in stored()] == [spent([run]) for run in read(claude.main)]


def test_a_run_whose_subagent_is_in_no_file_is_incomplete(claude, tmp_path):
    bare = write_rows(tmp_path / "bare", [row for row in rows_of(claude.main) if row["type"] != "cost-state"])
    assert [run.metrics.complete for run in read(bare)] == [False, True]


@pytest.mark.parametrize("step", [1, -1])
def test_two_files_that_each_hold_a_part_of_a_turn_add_up(claude, tmp_path, step):
    rows = [row for row in rows_of(claude.main) if row["type"] != "cost-state"]
    asked = next(number for number, row in enumerate(rows) if row["type"] == "assistant")
    folder = shutil.copytree(claude.main.with_suffix(""), tmp_path / claude.session)
    paths = [write_rows(folder.with_suffix(".jsonl"), rows[: asked + 1]), write_rows(tmp_path / "bare", rows)]
    for path in paths[::step]:
        import_runs(path)
    assert spent(stored()) == spent(read(claude.main))
    assert (stored()[0].status, [tool.status for tool in stored()[0].tools]) == ("completed", ["ok", "ok"])


def test_a_subagent_imported_apart_joins_its_parent_when_both_are_imported(claude, tmp_path):
    main = write_rows(tmp_path / "main", [row for row in rows_of(claude.main) if row["type"] != "cost-state"])
    agent = shutil.copy(claude.agent, tmp_path)
    for paths in (main, agent, [main, agent]):
        import_runs(paths)
    assert outline(stored()) == outline(read(main, agent))
    assert import_runs([main, agent]).files_read == 0


def test_each_turn_keeps_the_sidechain_that_an_early_version_wrote_into_it(claude, tmp_path):
    prompt, answer = (
        next(row for row in rows_of(claude.agent) if row["type"] == kind) for kind in ("user", "assistant")
    )
    said = {**answer["message"], "content": [{"type": "text", "text": "Done."}], "stop_reason": "end_turn"}
    turn = [(prompt, False), (prompt, True), (answer, True), (answer, False)]
    rows = [
        {
            "type": row["type"],
            "sessionId": "s",
            "uuid": f"u{number}",
            "isSidechain": aside,
            "message": {**said, "id": f"m{number}"} if row is answer else row["message"],
        }
        for number, (row, aside) in enumerate(turn * 2)
    ]
    assert [len(run.model_calls) for run in read(write_rows(tmp_path / "early", rows))] == [2, 2]


def test_transcripts_joined_end_to_end_count_once(claude, tmp_path):
    (tmp_path / "all").write_bytes(b"".join(path.read_bytes() for path in (claude.main, claude.fork, claude.agent)))
    assert spent(read(tmp_path / "all")) == claude.served


def test_rollouts_joined_end_to_end_keep_their_own_threads(codex, tmp_path):
    other = re.sub(r"\b\w{4}(\w{4}(?:-\w{4}){3}-\w{12})", r"2031\1", codex.main.read_text()).replace("resp_", "other_")
    (tmp_path / "other").write_text(other := re.sub(r'"timestamp":"\d{4}', '"timestamp":"2031', other))
    (tmp_path / "both").write_text(other + codex.main.read_text())
    assert outline(read(tmp_path / "both")) == outline(read(tmp_path / "other", codex.main))


def result_of(stream, *left_out):
    return {name: value for name, value in rows_of(stream)[-1].items() if name not in left_out}


def test_a_resumed_process_whose_totals_began_again_keeps_all_that_it_spent(claude, tmp_path):
    results = [result_of(path) for path in claude.streams[1:]]
    for result in results:
        result |= {"modelUsage": result.pop("model_usage_since_last_result"), "session_id": "one"}
    alone = [run for result in results for run in read(write_rows(tmp_path / "alone", [result]))]
    together = read(write_rows(tmp_path / "log", results))
    assert [run.metrics for run in together] == [run.metrics for run in alone]


def test_an_early_result_gives_what_it_states_and_no_cost_is_made_up(claude, tmp_path):
    by_model = ("modelUsage", "model_usage_since_last_result")
    early = result_of(claude.streams[1], *by_model)
    [run] = read(write_rows(tmp_path / "early", [early]))
    assert (spent([run]), run.metrics.cost) == (spent(read(claude.streams[1])), early["total_cost_usd"])
    [run] = read(write_rows(tmp_path / "bare", [result_of(claude.streams[1], *by_model, "usage", "total_cost_usd")]))
    assert (run.metrics.input_tokens, run.metrics.cost) == (None, None)


def test_a_long_log_of_one_thread_reads_each_stored_run_a_few_times(tmp_path, monkeypatch):
    get, reads = Transaction.get, []
    monkeypatch.setattr(Transaction, "get", lambda work, run_id: reads.append(run_id) or get(work, run_id))
    for number in range(1, 41):
        ending = {"type": "turn.completed", "usage": {"input_tokens": 100 * number, "output_tokens": 10 * number}}
        write_rows(tmp_path / "logs" / str(number), [{"type": "thread.started", "thread_id": "t"}, ending])
    assert spent(read(tmp_path / "logs")) == (4000, 400)
    assert len(reads) < 3 * 40
