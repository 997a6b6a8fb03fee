"""No file brings back a run that was pruned, or content that was left out, wherever the run came from."""

import shutil
import sqlite3
from contextlib import closing
from itertools import count
from types import SimpleNamespace

import pytest

from harnesslog import Store, import_runs
from harnesslog.record.content import without_content
from harnesslog.store import StoreWriter
from harnesslog.store.keys import derived_id
from harnesslog.testing import Forever, HttpError, Reply, ScriptedClaude, ScriptedCodex, shell
from tests.harnesses.codex.helpers import collab
from tests.ingest.support import CLAUDE, CODEX, DELEGATE, HARNESSLOG, STREAM, launch, rows_of, stored, write_rows

# Each is said in one turn only. The second turn fails before any response, so it has no response id.
WORDS = ("Aardvark", "Armadillo", "Badger", "Capybara", "Cheetah", "Dormouse", "Dingo", "Subagent's wombat")
PROMPTS = ("Aardvark?", "Badger?", "Capybara?", "Dormouse?")


def later_answer(request):
    """By the latest prompt, since a harness retries a failure as often as it likes."""
    asked = str(request.body)
    return "Dingo." if "Dormouse?" in asked else "Cheetah." if "Capybara?" in asked else HttpError(400)


def record(model, root, program, commands):
    """Runs each command under `harnesslog exec`, and keeps what it printed."""
    files, session = {}, None
    for number, command in enumerate(commands):
        wrapped = [*HARNESSLOG, "exec", "--db", root / "live.db", "--", *program, *command(session), PROMPTS[number]]
        path = files[f"stream-{number}"] = root / f"stream-{number}.jsonl"
        path.write_bytes(launch(model, *wrapped).stdout)
        session = session or stored(root / "live.db")[0].native_session_id
    return files


def finish(root, files, main, fork, agent):
    files["export"] = root / "export.jsonl"
    files["export"].write_text("".join(run.model_dump_json() + "\n" for run in stored(root / "live.db")))
    files |= {"transcript": main, "fork": fork, "folder": root / "history"}
    for name, path in (("parent alone", main), ("subagent alone", agent)):
        (root / name).mkdir()
        files[name] = shutil.copy(path, root / name)
    files["cut stream"] = write_rows(root / "cut.jsonl", rows_of(files["stream-2"])[:-1])
    return SimpleNamespace(files=files, live=stored(root / "live.db"))


def record_claude(root):
    script = {
        "main": [Reply([DELEGATE]), "Armadillo.", Forever(later_answer)],
        "subagent": [shell("echo hi"), "Subagent's wombat."],
    }
    resumed = [lambda session: ["--resume", session]] * 2
    with ScriptedClaude(script) as model:
        commands = [lambda _: [], *resumed, lambda session: ["--resume", session, "--fork-session"]]
        files = record(model, root, [*CLAUDE, *STREAM], commands)
        folder = shutil.copytree(model.config_dir / "projects", root / "history")
    [main] = folder.glob(f"*/{rows_of(files['stream-0'])[-1]['session_id']}.jsonl")
    [fork] = set(folder.glob("*/*.jsonl")) - {main}
    [agent] = folder.glob("*/*/subagents/*.jsonl")
    for number in (1, 2):
        files[f"result-{number}"] = write_rows(root / f"result-{number}", rows_of(files[f"stream-{number}"])[-1:])
    return finish(root, files, main, fork, agent)


def record_codex(root):
    spawn = collab("spawn_agent", task_name="a", message="Go.", fork_turns="none")
    script = {
        "main": [spawn, collab("wait_agent"), "Armadillo.", Forever(later_answer)],
        "subagent": ["Subagent's wombat."],
    }
    with ScriptedCodex(script) as model:
        commands = [lambda _: [], *[lambda thread: ["resume", thread]] * 2, lambda thread: ["fork", thread]]
        files = record(model, root, [*CODEX, "--json"], commands)
        folder = shutil.copytree(model.codex_home / "sessions", root / "history")
    main, agent, fork = sorted(folder.rglob("*.jsonl"), key=lambda path: path.name[-42:])
    return finish(root, files, main, fork, agent)


@pytest.fixture(scope="module", params=[record_claude, record_codex], ids=["claude", "codex"])
def session(request, tmp_path_factory, binary):
    """Three turns and a fork, as they were recorded live and in every kind of file."""
    session = request.param(tmp_path_factory.mktemp("erasure"))
    assert [(run.input, run.status == "failed") for run in session.live] == [(p, p == "Badger?") for p in PROMPTS]
    return session


def words_in(runs):
    text = "".join(run.model_dump_json() for run in runs)
    return {word for word in WORDS if word in text}


def fill(db, session, origin, content):
    if origin == "live":
        with StoreWriter(db) as writer:
            writer.write(session.live if content else map(without_content, session.live))
    else:
        import_runs(session.files[origin], db=db, content=content)


def prune(db):
    with Store(db) as store:
        assert store.prune(before="2200-01-01") > 0


def comebacks(session, tmp_path, prepare):
    """For each origin and each file, the words that were erased and that the file then brings back."""
    numbers, found = count(), {}
    for origin in ("live", *session.files):
        whole, erased = (tmp_path / f"{next(numbers)}.db" for _ in range(2))
        fill(whole, session, origin, True)
        held = words_in(stored(whole))
        prepare(erased, origin)
        for name, path in session.files.items():
            with (
                closing(sqlite3.connect(erased)) as old,
                closing(sqlite3.connect(db := tmp_path / f"{next(numbers)}.db")) as new,
            ):
                old.backup(new)
                new.execute("DELETE FROM harnesslog_files")  # as if the files had been copied
                new.commit()
            import_runs(path, db=db)
            if back := held & words_in(stored(db)):
                found[origin, name] = back
    return found


@pytest.mark.parametrize("content", [True, False])
def test_no_file_brings_back_a_pruned_run(session, tmp_path, content):
    def prepare(db, origin):
        fill(db, session, origin, content)
        prune(db)

    assert comebacks(session, tmp_path, prepare) == {}


def test_no_file_restores_content_that_was_left_out(session, tmp_path):
    assert comebacks(session, tmp_path, lambda db, origin: fill(db, session, origin, False)) == {}


@pytest.mark.parametrize("origin", ["live", "folder"])
@pytest.mark.parametrize("content", [True, False])
def test_not_even_the_figures_of_a_pruned_history_come_back(session, db, origin, content):
    fill(db, session, origin, content)
    prune(db)
    assert {name: import_runs(path, db=db).added for name, path in session.files.items()} == dict.fromkeys(
        session.files, 0
    )
    assert stored(db) == []


@pytest.mark.parametrize("later", ["folder", "export", "stream-2"])
def test_the_other_turns_of_its_session_are_still_imported(session, db, later):
    with StoreWriter(db) as writer:
        writer.write(session.live[:1])
    prune(db)
    import_runs(session.files[later], db=db)
    assert [run.content for run in stored(db) if run.status == "completed"] == (
        ["Cheetah."] if later == "stream-2" else ["Cheetah.", "Dingo."]
    )


def test_a_later_turn_that_looks_like_a_pruned_one_is_imported(codex, tmp_path):
    import_runs(codex.streams[0], content=False)
    prune(None)
    rows = [{**row, "timestamp": f"2100{row['timestamp'][4:]}"} for row in rows_of(codex.main)]
    second = [number for number, row in enumerate(rows) if row["payload"].get("type") == "task_started"][1]
    import_runs(write_rows(tmp_path / "rollout", rows_of(codex.main)[:second] + rows[second:]))
    assert [run.content for run in stored()] == ["Two."]


def test_what_was_pruned_before_stores_kept_marks_stays_away(claude, tmp_path):
    db = tmp_path / "runs.db"
    import_runs(claude.main, db=tmp_path / "whole.db")
    first, second = stored(tmp_path / "whole.db")
    with StoreWriter(db) as writer:
        writer.transact(lambda work: None)
    ranks = [(derived_id("claude-agent-sdk", first.native_turn_id), "z"), (second.run_id, "10")]
    with closing(sqlite3.connect(db)) as connection, connection:
        connection.executemany("INSERT INTO harnesslog_tellings VALUES (?, ?, 'no')", ranks)
    (tmp_path / "export").write_text(first.model_copy(update={"run_id": "live", "source": "live"}).model_dump_json())
    assert import_runs([claude.main, tmp_path / "export"], db=db).known == 3


def test_a_damaged_run_can_be_pruned_and_stays_away(claude, tmp_path):
    db = tmp_path / "runs.db"
    import_runs(claude.main, db=db)
    with closing(sqlite3.connect(db)) as connection, connection:
        connection.execute("UPDATE harnesslog_bodies SET body = x'00'")
    prune(db)
    assert import_runs(shutil.copy(claude.main, tmp_path), db=db).added == 0
