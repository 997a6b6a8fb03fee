"""A score stays with its run whatever happens to the run, and goes when the run does."""

import json
import shutil
from pathlib import Path

import pytest

from harnesslog import Store, import_runs
from harnesslog.cli.main import run as run_command
from harnesslog.store import InvalidQuery, NotFound, StoreWriter, reader, schema
from tests.ingest.support import rows_of, stored, write_rows
from tests.support.runs import HOSTILE, make_progress, make_run, make_tool


@pytest.fixture
def writer(db):
    with StoreWriter(db) as writer:
        yield writer


@pytest.fixture
def store(db):
    with Store(db) as store:
        yield store


@pytest.fixture
def cli(db, capsys):
    def call(*arguments, code=0):
        assert run_command([*map(str, arguments), "--db", db]) == code
        return "".join(capsys.readouterr())

    return call


@pytest.fixture
def export(cli, tmp_path):
    def write(name):
        (tmp_path / name).write_text(cli("export"))
        return tmp_path / name

    return write


def scores_in(db):
    return [(score.name, score.value, score.comment) for run in stored(db) for score in run.scores]


def score_rows(writer):
    return writer.transact(lambda work: work.connection.execute(schema.scores.select()).all())


def test_a_score_of_a_live_run_survives_its_settling_and_a_later_one_replaces_it(db, writer, store):
    writer.progress([make_progress("run", tools=[make_tool()])])
    store.score("run", "helpful", True, "So far.")
    writer.progress([make_progress("run", tools=[make_tool("toolu_2")])])
    assert scores_in(db) == [("helpful", 1, "So far.")]
    writer.write([make_run("run")])
    assert scores_in(db) == [("helpful", 1, "So far.")]
    given = [store.score("ru", "helpful", -1), store.score("run", "brief", 0.5)]
    assert store.get("run").scores == given[::-1]


@pytest.mark.parametrize("source", ["live", "imported"])
def test_scores_travel_in_exports_and_an_old_export_undoes_nothing(db, writer, store, export, tmp_path, source):
    writer.write([make_run("run", source=source, native_turn_id="turn")])
    unscored = export("unscored.jsonl")
    store.score("run", "helpful", 0, "Wrong.")
    old = export("old.jsonl")
    store.score("run", "helpful", 1, "Right after all.")
    new = export("new.jsonl")
    for path in (new, old, unscored):
        import_runs([path], db=db)
    assert scores_in(db) == [("helpful", 1, "Right after all.")]

    for name, paths in (("forwards.db", (unscored, old, new)), ("backwards.db", (new, old, unscored))):
        for path in paths:
            import_runs([path], db=tmp_path / name)
        assert stored(tmp_path / name) == stored(db)


def test_an_import_without_content_drops_the_comment(db, writer, store, export, tmp_path):
    writer.write([make_run("run")])
    store.score("run", "helpful", 0, "It told of the aardvark.")
    import_runs([export("all.jsonl")], db=tmp_path / "bare.db", content=False)
    assert scores_in(tmp_path / "bare.db") == [("helpful", 0, None)]


@pytest.mark.binary
@pytest.mark.parametrize("harness", ["claude", "codex"])
def test_a_score_survives_the_import_of_a_transcript_that_has_grown(db, store, tmp_path, request, harness):
    whole = request.getfixturevalue(harness).main
    rows = rows_of(whole)
    cut = next(number for number, row in enumerate(rows) if "One." in json.dumps(row))
    path = write_rows(tmp_path / "history" / whole.name, rows[:cut])
    import_runs([path], db=db)
    [unfinished] = stored(db)
    store.score(unfinished.run_id, "helpful", 1)
    shutil.copy(whole, path)
    import_runs([path], db=db)
    assert [(run.content, len(run.scores)) for run in stored(db)] == [("One.", 1), ("Two.", 0)]


def test_a_score_of_a_stream_passes_to_the_transcript_that_replaces_it(db, writer, store, codex):
    import_runs([codex.streams[0]], db=db)
    store.score(stored(db)[0].run_id, "helpful", 1)
    import_runs([codex.main], db=db)
    assert [(run.content, len(run.scores)) for run in stored(db)] == [("One.", 1), ("Two.", 0)]
    assert len(score_rows(writer)) == 1


@pytest.mark.parametrize("way", ["write", "progress", "import"])
def test_a_live_record_gets_the_scores_of_the_imported_twin_that_it_replaces(db, writer, store, tmp_path, way):
    writer.write([make_run("twin", source="imported", native_turn_id="turn")])
    store.score("twin", "helpful", 1)
    live = (make_progress if way == "progress" else make_run)("live", native_turn_id="turn")
    if way == "import":
        import_runs([write_rows(tmp_path / "live.jsonl", [live.model_dump(mode="json")])], db=db)
    else:
        getattr(writer, way)([live])
    assert [(run.run_id, len(run.scores)) for run in stored(db)] == [("live", 1)]
    assert len(score_rows(writer)) == 1


def test_prune_takes_a_score_for_good(db, writer, store, export):
    writer.write([make_run("gone", user_id="ada"), make_run("kept", user_id="bob")])
    store.score("gone", "helpful", 0, "It told of the aardvark.")
    store.score("kept", "helpful", 1)
    before = export("before.jsonl")
    store.prune(user="ada")
    import_runs([before], db=db)
    assert [row.run_id for row in score_rows(writer)] == ["kept"]
    if db.endswith(".db"):
        assert not any(b"aardvark" in path.read_bytes() for path in Path(db).parent.glob("runs.db*"))


def test_a_comment_is_masked_and_may_hold_anything(db, writer, store, monkeypatch):
    monkeypatch.setenv("CRM_API_KEY", "correct-horse-battery-9")
    writer.write([make_run("run")])
    given = store.score("run", "safe", 0, f"It printed correct-horse-battery-9 and sk-ant-api03-{'aB3x' * 20}.\0\ud800")
    assert given.comment.startswith("It printed ") and "horse" not in given.comment and "aB3x" not in given.comment
    assert store.get("run").scores == [given]


def test_bad_scores_are_refused(writer, store, cli, monkeypatch):
    monkeypatch.setattr(reader, "_ARRIVAL_SECONDS", 0)
    writer.write([make_run("run")])
    bad = [(name, 1) for name in ("", " ", "a\nb", "x" * 401, None)]
    bad += [("ok", value) for value in (float("nan"), float("inf"), 1e16, 10**5000, "1", None)]
    for arguments in [*bad, ("ok", 1, 5), ("ok", 1, "x" * 100_001)]:
        with pytest.raises(InvalidQuery, match="a score's"):
            store.score("run", *arguments)
    with pytest.raises(NotFound):
        store.score("other", "ok", 1)
    assert "must be a number" in cli("score", "run", "ok", "nan", code=1)
    assert "VALUE" in cli("score", "run", "ok", "good", code=2)
    assert score_rows(writer) == []


def test_the_commands_give_and_show_scores(writer, cli):
    writer.write([make_run("run")])
    assert json.loads(cli("score", "run", "helpful", "-1", "--comment", f"Rude.{HOSTILE}", "--json"))["value"] == -1
    cli("score", "run", "brief", "0.25")
    shown = cli("show", "run")
    assert "Scores\nbrief  0.25\nhelpful  -1  Rude." in shown and "\x1b" not in shown
    trajectory = json.loads(cli("export", "--format", "atif"))
    assert [score["name"] for score in trajectory["extra"]["scores"]] == ["brief", "helpful"]
