"""`codex exec --json` on the real binary."""

import json
import subprocess
import time

import pytest
from codex_cli_bin import bundled_codex_path

from harnesslog.harnesses.codex.exec import ExecRollouts
from harnesslog.normalize.codex.exec import CodexExec
from harnesslog.normalize.frames import Frame
from harnesslog.testing import ScriptedCodex, say, shell
from tests.harnesses.codex.helpers import DEADLINE, Offline, collab, served, spent, warned

pytestmark = pytest.mark.binary


def run_exec(model, *arguments, files=True, **launch):
    """The run, and the stream."""
    env = model.environ()
    offline = Offline(CodexExec(), ExecRollouts(env) if files else None)
    frames = [Frame("opened", time.time(), json.dumps(launch).encode())]
    command = [bundled_codex_path(), "exec", "--json", "--skip-git-repo-check", *arguments]
    done = subprocess.run(
        command, env=env, cwd=model.cwd, stdin=subprocess.DEVNULL, capture_output=True, timeout=DEADLINE, check=False
    )
    frames += [Frame("received", time.time(), line) for line in done.stdout.splitlines()]
    if done.returncode:
        failure = {"type": "ProcessError", "message": done.stderr.decode(), "exit_code": done.returncode}
        frames.append(Frame("failed", time.time(), json.dumps(failure).encode()))
    [run] = offline.play(frames, time.time()).runs
    assert offline.skips == []
    return run, done.stdout.splitlines()


def test_the_rollouts_give_a_resumed_turn_its_own_usage_and_its_subagent():
    main = [
        "One.",
        say("Cut", fault="cut"),
        collab("spawn_agent", task_name="a", message="Go."),
        collab("wait_agent"),
        "Two.",
    ]
    with ScriptedCodex({"main": main, "subagent": [shell("true"), "Child."]}) as model:
        first, _ = run_exec(model, "First.")
        second, _ = run_exec(model, "resume", first.native_session_id, "Second.", resumed=True)
    assert (first.input, first.content, first.metrics.complete, len(first.model_calls)) == ("First.", "One.", True, 1)
    assert (second.input, second.content, second.status, warned(second)) == ("Second.", "Two.", "completed", {"retry"})
    assert (spent(first, second), second.model, len(second.actors)) == (served(model), model.ledger[-1].model, 2)
    assert second.native_turn_id not in (None, first.native_turn_id)


def test_the_stream_alone_gives_a_first_turn_but_not_a_resumed_one_unless_both_were_saved():
    with ScriptedCodex([shell("exit 3"), "One.", "Two."]) as model:
        first, one = run_exec(model, "First.", files=False)
        second, two = run_exec(model, "resume", first.native_session_id, "Second.", files=False, resumed=True)
    assert [(tool.kind, tool.exit_code) for tool in first.tools] == [("shell", 3)]
    assert (first.metrics.incomplete_reasons, second.metrics.input_tokens) == (["unseen_calls"], None)
    saved = Offline(CodexExec()).play(Frame("received", 0, line) for line in [*one, b"{torn", *two])
    assert (spent(saved.runs[0]), spent(*saved.runs), len(saved.skips)) == (spent(first), served(model), 1)


def test_a_code_review_has_the_usage_of_its_hidden_thread():
    with ScriptedCodex({"review": [shell("true"), "Fine."]}) as model:
        run, _ = run_exec(model, "review", "Look.")
    assert (run.input, run.content, spent(run), run.metrics.complete) == ("Look.", "Fine.", served(model), True)


def test_an_unknown_event_or_item_that_may_have_acted_makes_the_run_inexact():
    with ScriptedCodex([shell("true"), "Done."]) as model:
        _, lines = run_exec(model, "Go.", files=False)

    def reasons(old, new):
        [run] = Offline(CodexExec()).play(Frame("received", 0, line.replace(old, new)) for line in lines).runs
        return run.metrics.incomplete_reasons

    assert "unrecognized_format" in reasons(b'"command_execution"', b'"novelty"')
    assert "unrecognized_format" not in reasons(b'"agent_message"', b'"novelty"')


def test_resuming_an_unknown_thread_is_a_failed_run():
    with ScriptedCodex() as model:
        run, _ = run_exec(model, "resume", "01900000-0000-7000-8000-000000000000", "Go.", resumed=True, prompt="Go.")
    assert (run.status, run.input, warned(run)) == ("failed", "Go.", {"missing_thread", "error"})


def test_a_stream_alone_is_never_exact_since_it_hides_subagents():
    main = [collab("spawn_agent", task_name="a", message="Go.", fork_turns="none"), say("Done.", delay=1)]
    with ScriptedCodex({"main": main, "subagent": ["Child."]}) as model:
        run, _ = run_exec(model, "--ephemeral", "Go.", files=False, ephemeral=True)
    assert (run.status, run.metrics.incomplete_reasons) == ("completed", ["unseen_calls"])


def test_a_torn_event_of_a_saved_stream_is_a_gap_in_its_run():
    with ScriptedCodex([shell("true"), "Done."]) as model:
        _, lines = run_exec(model, "-m", "gpt-5.5", "Go.")
    torn = [Frame("received", 1, line[:70] if b"command_execution" in line else line) for line in lines]
    [run] = Offline(CodexExec()).play(torn).runs
    assert warned(run) == {"unrecognized_format"}
