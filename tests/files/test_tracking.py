"""`scope(track_files=True)` on the real binaries."""

import asyncio
import shutil
import threading

import claude_agent_sdk as sdk
import pytest
from openai_codex import AsyncCodex, Codex

import harnesslog
from harnesslog.analysis.stable import stable
from harnesslog.files import changes, pictures
from harnesslog.runtime import looks
from harnesslog.sinks import JsonlSink, MemorySink, StoreSink
from harnesslog.testing import call, shell
from tests.control.agents import (
    DEADLINE,
    ClaudeAgent,
    CodexAgent,
    eventually,
    has_started,
    in_background,
    lasting,
    run_once,
    settled,
)
from tests.files.support import GIT, changed, commits, evidence, repository
from tests.support.recording import client_of, read_turn, turn

pytestmark = pytest.mark.binary

AGENTS = pytest.mark.parametrize("agent", [ClaudeAgent, CodexAgent], ids=["claude", "codex"])
TWO_TURNS = [shell("echo 1 > one"), "Done.", shell("echo 2 > two; echo 2 >> one"), "Done."]
KEY = "sk-ant-api03-" + "aB3dE6gH9" * 10


def assert_each_has_its_own(runs, folder):
    assert [changed(run.artifacts, folder) for run in runs] == [[("one", "add")], [("one", "update"), ("two", "add")]]
    assert [evidence(run) for run in runs] == [{}, {}]


def test_a_shells_changes_and_commits_reach_the_store(agent, db):
    script = f"echo hi > report.md; rm old; echo x > a.log; git add -A; {GIT} commit -qm Report"
    script += r"""; printf x > "$(printf 'caf\351')" """
    with agent([shell(script), "Done."]) as model:
        repository(model.cwd, {"old": "x\n", "kept": "y\n", ".gitignore": "*.log\n"})
        run = run_once(model, track_files=True)
    assert changed(run.artifacts, model.cwd) == [("caf\ufffd", "add"), ("old", "delete"), ("report.md", "add")]
    assert commits(run.artifacts) == [("Report", [("old", "delete"), ("report.md", "add")])]
    assert not run.warnings
    assert run.artifacts[-1].commit not in str(stable(run))
    with harnesslog.Store(db) as store:
        eventually(lambda: store.runs(status="completed").items)
        assert store.get(run.run_id).artifacts == run.artifacts


def test_it_is_off_unless_the_innermost_scope_asks(agent, monkeypatch):
    taken = []
    monkeypatch.setattr(pictures, "take", lambda *arguments: taken.append(arguments))
    with agent([shell("echo 1 > one"), "Done."]) as model, harnesslog.scope(track_files=True):
        run = run_once(model, track_files=False)
    assert (run.artifacts, run.warnings, taken) == ([], [], [])
    with pytest.raises(TypeError, match="track_files must be True or False"):
        harnesslog.scope(track_files="src")


def test_a_claude_client_keeps_its_turns_apart_from_each_other_and_from_the_program(db):
    async def talk():
        async with client_of(model) as client:
            with harnesslog.scope(track_files=True) as scope:
                for name in ("first", "second"):
                    await turn(client, "Go.")
                    (model.cwd / name).write_text("the program's own")
            return await scope.wait_async(DEADLINE)

    with ClaudeAgent(TWO_TURNS) as model:
        assert_each_has_its_own(asyncio.run(talk()), model.cwd)


def test_a_prompt_that_waited_begins_where_the_last_turn_ended(db):
    answering, queued = threading.Event(), threading.Event()

    def answer(request):
        answering.set()
        assert queued.wait(DEADLINE)
        return "Done."

    def go_on(request):
        eventually(lambda: scope.runs[0].status == "completed")
        return TWO_TURNS[2]

    async def talk():
        async with client_of(model) as client:
            await client.query("One.")
            await asyncio.to_thread(answering.wait, DEADLINE)
            await client.query("Two.")
            queued.set()
            await read_turn(client)
            await read_turn(client)

    with ClaudeAgent([TWO_TURNS[0], answer, go_on, "Done."]) as model, harnesslog.scope(track_files=True) as scope:
        asyncio.run(talk())
    assert_each_has_its_own(settled(scope), model.cwd)


def test_a_codex_thread_keeps_its_turns_apart_in_its_own_folder(db, tmp_path_factory):
    folder = tmp_path_factory.mktemp("thread")
    with CodexAgent(TWO_TURNS) as model, Codex(model.config()) as codex:
        thread = codex.thread_start(cwd=str(folder))
        with harnesslog.scope(track_files=True) as scope:
            for name in ("first", "second"):
                thread.run("Go.")
                (folder / name).write_text("the program's own")
        assert_each_has_its_own(settled(scope), folder)


def test_an_async_codex_turn_may_name_a_folder_for_itself_and_the_next(db, tmp_path_factory):
    folder = tmp_path_factory.mktemp("turn")

    async def talk():
        async with AsyncCodex(model.config()) as codex:
            thread = await codex.thread_start()
            await thread.run("Go.", cwd=str(folder))
            await thread.run("Go.")

    with CodexAgent(TWO_TURNS) as model, harnesslog.scope(track_files=True) as scope:
        asyncio.run(talk())
    assert_each_has_its_own(settled(scope), folder)


def test_the_folder_may_be_removed_as_soon_as_the_caller_has_the_ending(agent):
    with agent([shell("echo 2 >> a"), "Done."]) as model, harnesslog.scope(track_files=True, operator=True) as scope:
        repository(model.cwd, {"a": "1\n"})
        model.run()
        shutil.rmtree(model.cwd)
    [run] = settled(scope)
    assert ([each.diff for each in run.artifacts], run.warnings) == (["@@ -1,1 +1,2 @@\n 1\n+2\n"], [])


def test_background_work_after_the_turn_counts(db):
    command = shell(f"{lasting('go')}; echo x > late; rm go go.pid", {"run_in_background": True})

    async def talk():
        async with client_of(model) as client:
            await turn(client, "Go.")
            await asyncio.to_thread(eventually, lambda: has_started(model, "go"))
            (model.cwd / "go").touch()
            await read_turn(client)

    with ClaudeAgent([command, "Started.", "Done."]) as model, harnesslog.scope(track_files=True) as scope:
        asyncio.run(talk())
    [run] = settled(scope)
    assert changed(run.artifacts, model.cwd) == [("late", "add")]


def test_a_run_that_is_stopped_in_mid_command_has_its_changes(agent, db):
    with agent([shell(lasting("go"))]) as model, harnesslog.scope(track_files=True, operator=True) as scope:
        with in_background(model.run):
            eventually(lambda: has_started(model, "go"))
            [live] = scope.runs
            with harnesslog.Store(db) as store:
                eventually(lambda: store.runs(status="live").items)
            harnesslog.stop(live.run_id, db=db, timeout=DEADLINE)
        shutil.rmtree(model.cwd)
    [run] = settled(scope)
    assert (run.status, changed(run.artifacts, model.cwd)) == ("stopped", [("go.pid", "add")])
    assert "files_incomplete" not in evidence(run)


def test_a_client_that_closes_in_mid_command_leaves_its_changes(db):
    with CodexAgent([shell(lasting("go"))]) as model, harnesslog.scope(track_files=True) as scope:
        with Codex(model.config()) as codex:
            codex.thread_start().turn("Go.")
            eventually(lambda: has_started(model, "go"))
        shutil.rmtree(model.cwd)
    [run] = settled(scope)
    assert changed(run.artifacts, model.cwd) == [("go.pid", "add")]
    assert "files_incomplete" not in evidence(run)


def test_a_turn_that_the_harness_begins_has_its_own_changes():
    command = shell(lasting("../go"), {"run_in_background": True})

    async def talk():
        async with client_of(model) as client:
            await turn(client, "Go.")
            await scope.wait_async(DEADLINE)
            (model.root / "go").touch()
            await read_turn(client)

    with (
        ClaudeAgent([TWO_TURNS[0], command, "Started.", *TWO_TURNS[2:]]) as model,
        harnesslog.instrument([MemorySink()], settle_timeout=0.2),
        harnesslog.scope(track_files=True) as scope,
    ):
        asyncio.run(talk())
    first, second = scope.runs
    assert changed(first.artifacts, model.cwd) == [("one", "add")]
    assert (second.trigger, changed(second.artifacts, model.cwd)) == ("background", [("one", "update"), ("two", "add")])


def test_a_file_of_an_edit_tool_is_listed_once_unless_a_shell_then_deletes_it(agent):
    def write(name):
        if agent is CodexAgent:
            return call("apply_patch", f"*** Begin Patch\n*** Add File: {name}\n+text\n*** End Patch")
        return call("Write", {"file_path": str(model.cwd / name), "content": "text\n"})

    def edit(request):
        if agent is CodexAgent:
            return call("apply_patch", "*** Begin Patch\n*** Update File: old\n@@\n-1\n+2\n*** End Patch")
        return call("Edit", {"file_path": str(model.cwd / "old"), "old_string": "1", "new_string": "2"})

    def read(request):
        return shell("true") if agent is CodexAgent else call("Read", {"file_path": str(model.cwd / "old")})

    async def ask():
        async for _ in sdk.query(prompt="Go.", options=model.options(permission_mode="acceptEdits")):
            pass

    script = [lambda _: write("new"), lambda _: write("tmp"), read, edit, shell("rm old tmp; touch other"), "Done."]
    with agent(script) as model, harnesslog.scope(track_files=True) as scope:
        (model.cwd / "old").write_text("1\n")
        model.run() if agent is CodexAgent else asyncio.run(ask())
    [run] = settled(scope)
    assert changed(run.artifacts, model.cwd) == [
        ("new", "add"),
        ("old", "delete"),
        ("old", "update"),
        ("other", "add"),
        ("tmp", "add"),
        ("tmp", "delete"),
    ]
    assert [each.tool_call_id is None for each in run.artifacts] == [False] * 3 + [True] * 3


@pytest.mark.parametrize("other_is_tracked", [True, False])
def test_runs_that_overlap_in_a_folder_say_so(agent, other_is_tracked):
    with agent([shell(lasting("go")), "Done.", "Done.", "Done."]) as model, harnesslog.scope(track_files=True) as scope:
        with in_background(model.run):
            eventually(lambda: has_started(model, "go"))
            run_once(model, track_files=other_is_tracked)
            (model.cwd / "go").touch()
        model.run()
    first, other, later = settled(scope)
    assert evidence(first) == {"folder_shared": [other.run_id]}
    assert evidence(other) == ({"folder_shared": [first.run_id]} if other_is_tracked else {})
    assert evidence(later) == {}


def test_a_run_that_a_tool_starts_is_tracked_too(db):
    @sdk.tool("delegate", "Asks Codex.", {})
    async def delegate(arguments):
        await asyncio.to_thread(inner.run)
        return {"content": [{"type": "text", "text": "Done."}]}

    async def talk():
        tools = {"mcp_servers": {"own": sdk.create_sdk_mcp_server("own", tools=[delegate])}}
        async with client_of(outer, allowed_tools=["mcp__own__delegate"], **tools) as client:
            with harnesslog.scope(track_files=True) as scope:
                await turn(client, "Go.")
        return scope

    with ClaudeAgent([call("mcp__own__delegate"), "Done."]) as outer, CodexAgent(TWO_TURNS[:2]) as inner:
        parent, child = settled(asyncio.run(talk()))
    assert (parent.artifacts, changed(child.artifacts, inner.cwd)) == ([], [("one", "add")])
    assert parent.warnings == child.warnings == []


@AGENTS
@pytest.mark.parametrize("content", [True, False])
def test_secrets_stay_out_and_so_do_our_files_and_the_harnesss(agent, content):
    write = f"echo 'use {KEY[:20]}''{KEY[20:]}' > notes; echo X=plain''word > .env"
    with agent([shell(write), "Done.", "Done."]) as model:
        sinks = [memory := MemorySink(), StoreSink(model.root / "runs.db"), JsonlSink(model.root / "runs.jsonl")]
        model.cwd.rmdir()
        model.cwd.symlink_to(model.root)  # which also holds the harness's home
        (model.root / "tmp").mkdir(exist_ok=True)
        (model.root / "tmp" / "CACHEDIR.TAG").touch()  # the harness's temporary files come and go
        with harnesslog.instrument(sinks, content=content) as recorder, harnesslog.scope(track_files=True):
            model.run()
            assert recorder.flush(DEADLINE)
            [run] = memory.runs
    if content:
        assert changed(run.artifacts, model.root) == [(".env", "add"), ("notes", "add")]
        assert [each.diff or each.omitted for each in run.artifacts] == ["secret", "@@ -0,0 +1,1 @@\n+use [REDACTED]\n"]
    else:
        assert [(each.path, each.diff, each.change) for each in run.artifacts] == [(None, None, "add")] * 2


def test_a_folder_over_the_limit_is_named_in_the_record_and_the_log(agent, monkeypatch, caplog):
    monkeypatch.setattr(pictures, "MAX_FILES", 1)
    with agent(["Done."]) as model:
        for name in "abc":
            (model.cwd / name).touch()
        run = run_once(model, track_files=True)
    assert (run.status, evidence(run)) == ("completed", {"files_incomplete": ["the folder has more than 1 files"]})
    assert f"{run.run_id} may have changed files" in caplog.text


def test_a_look_that_hangs_holds_up_neither_the_run_nor_the_event_loop(db, monkeypatch):
    hanging, released = threading.Event(), threading.Event()
    monkeypatch.setattr(looks, "LOOK_SECONDS", 2)
    monkeypatch.setattr(pictures, "take", lambda *_: hanging.set() or released.wait(DEADLINE))

    async def talk():
        async with client_of(model) as client:
            asking = asyncio.create_task(turn(client, "Go."))
            await asyncio.to_thread(hanging.wait, DEADLINE)
            assert (asking.done(), scope.runs) == (False, [])
            await asking

    with ClaudeAgent(["Done."]) as model, harnesslog.scope(track_files=True) as scope:
        asyncio.run(talk())
    [run] = settled(scope)
    released.set()
    assert evidence(run) == {"files_incomplete": ["looking at the folder took more than 2 seconds"]}


@pytest.mark.parametrize("ends_in_time", [True, False])
def test_a_slow_comparison_holds_up_its_own_run_and_no_other(monkeypatch, ends_in_time):
    released, between = threading.Event(), changes.between
    monkeypatch.setattr(changes, "between", lambda *arguments: released.wait(DEADLINE) and between(*arguments))
    with CodexAgent([*TWO_TURNS[:2], "Done."]) as model, harnesslog.instrument([sink := MemorySink()]) as recorder:
        with harnesslog.scope(track_files=True) as scope:
            model.run("Tracked.")
        run_once(model, "Other.")
        assert not recorder.flush(0.3)
        assert [run.status for run in scope.runs] == ["finalizing"]
        if ends_in_time:
            released.set()
        recorder.close(6)
    released.set()
    assert [run.input for run in sink.runs] == ["Other.", "Tracked."]
    assert changed(sink.runs[1].artifacts, model.cwd) == [("one", "add")] * ends_in_time
    assert ("files_incomplete" in evidence(sink.runs[1])) != ends_in_time


def test_a_commit_is_kept_when_another_scan_begins_just_before_the_workers(agent, monkeypatch):
    look = looks.Album.look

    def overtaken(album, occasion):
        if occasion == "ending":
            look(album, occasion)
        return look(album, occasion)

    monkeypatch.setattr(looks.Album, "look", overtaken)
    monkeypatch.setattr(looks.Folders, "after_turn", lambda *_: None)
    monkeypatch.setattr(looks.Folders, "after_close", lambda *_: None)
    with agent([shell(f"echo 1 > one; git add -A; {GIT} commit -qm One"), "Done."]) as model:
        repository(model.cwd, {"kept": "y\n"})
        run = run_once(model, track_files=True)
    assert commits(run.artifacts) == [("One", [("one", "add")])]
