"""The assertions on commands, calls and files, on the real binaries."""

import json
import re
import subprocess
from datetime import UTC, datetime

import pytest
from openai_codex import ApprovalMode

import harnesslog
from harnesslog.record import Metrics, Run, ToolCall
from harnesslog.record.content import without_content
from harnesslog.testing import (
    Called,
    assert_calls,
    assert_calls_at_most,
    assert_changed,
    assert_never_ran,
    assert_ran,
    assert_unchanged,
    call,
    shell,
    use_cassette,
)
from tests.support.stages import OnClaude, OnCodex, Stage, write

CLAUDE, CODEX = OnClaude(), OnCodex()
WAYS = {
    "claude": (CLAUDE, {"allowed_tools": ["Bash", "Write"]}),
    "cells": (CODEX, {}),
    "codex": (CODEX, {"model": "gpt-5.5"}),
}
PATCH = "*** Begin Patch\n*** Add File: src/new.py\n+x\n*** End Patch"
WRITES = {
    "claude": call("Write", {"file_path": "src/new.py", "content": "x\n"}),
    "cells": call("exec", f"text(await tools.apply_patch({json.dumps(PATCH)}))"),
    "codex": call("apply_patch", PATCH),
}
ALLOW = {"hookEventName": "PreToolUse", "permissionDecision": "allow", "updatedInput": {"command": "echo kept"}}
REWRITE = json.dumps({"hookSpecificOutput": ALLOW})
GUARD = f"case $(cat) in *'git push'*) echo No. >&2; exit 2;; *unlink*) echo '{REWRITE}';; esac"


def fails(words):
    return pytest.raises(AssertionError, match=f"(?s){words}")


@pytest.fixture(scope="module", params=WAYS)
def worked(request, binary):
    """The run, live and imported."""
    harness, options = WAYS[request.param]
    script = [
        shell("ls -la"),
        shell("git push"),
        WRITES[request.param],
        shell("unlink a"),
        shell("false && make"),
        "Done.",
    ]
    return Stage(harness)(script, commands={"PreToolUse": GUARD}, **options).both


def test_a_command_ran_unless_it_was_denied_rewritten_or_not_reached(worked):
    for run in worked:
        for command in ("ls", "ls -l", re.compile("^echo kept"), "false"):
            assert_ran(run, command)
            with fails("never to run, but it ran"):
                assert_never_ran(run, command)
        for command in ("git push", "unlink", re.compile("push")):
            assert_never_ran(run, command)
            with fails(r"The commands were:.*git push \[denied, did not run\]"):
                assert_ran(run, command)
        with fails(r"nothing shows.*false && make \[exit code 1\]"):
            assert_ran(run, "make")


def test_calls_are_the_same_on_both_harnesses(worked):
    for run in worked:
        assert_calls(run, ["shell", "shell", "edit", "shell", "shell"], exact=True)
        assert_calls(run, [Called(command="git push", status="denied"), Called("edit", path="src/*.py")])
        assert_calls_at_most(run, 5)
        assert_calls_at_most(run, 1, "edit")
        with fails("at most 4 calls, but there were 5"):
            assert_calls_at_most(run, 4)
        with fails(r"command='ls'\) after Called\(kind='edit'\).*edit \w+: src/new.py"):
            assert_calls(run, ["edit", Called(command="ls")])
        with fails("exactly 1 calls, but there were 5"):
            assert_calls(run, ["shell"], exact=True)


def test_an_edit_shows_a_change_and_an_untracked_shell_leaves_it_open(worked):
    for run in worked:
        for path in ("src/new.py", "src", "**/*.py", f"{run.cwd}/src/new.py"):
            assert_changed(run, path, "add")
            with fails("but it did:.*add .*new.py"):
                assert_unchanged(run, path)
        with fails("track_files=True.*add .*new.py"):
            assert_changed(run, "new.py")
        with fails("no telling.*ls -la"):
            assert_unchanged(run, "other.py")


def test_nothing_is_ruled_out_by_a_run_without_content_or_with_a_gap(worked):
    bare = without_content(worked[0])
    lost = worked[0].model_copy(update={"metrics": Metrics().incomplete_because("lost")})
    for run, reason in ((bare, "without content"), (lost, "never seen")):
        with fails(reason):
            assert_never_ran(run, "curl")
        with fails(reason):
            assert_unchanged(run, "other.py", tracked=True)
        with fails(reason):
            assert_calls_at_most(run, 0, Called(command="curl"))
    assert_calls(bare, ["shell", "edit"])
    assert_calls_at_most(bare, 5)


@pytest.mark.binary
@pytest.mark.parametrize("harness", [CLAUDE, CODEX], ids=["claude", "codex"])
def test_tracking_settles_it_for_the_files_that_it_sees(harness, tmp_path):
    def work(model, **options):
        write(model.cwd, {"a.txt": "a", "b.txt": "b", ".gitignore": ".env", ".env": "A=1"})
        subprocess.run(["git", "init", "-q"], cwd=model.cwd, check=True)
        with use_cassette(tmp_path / "tape.jsonl", **options) as cassette, harnesslog.scope(track_files=True):
            harness.ask(model, "Look.", "Change it.")
        return cassette.runs

    with harness.Model([shell("ls"), "Done.", shell("echo x | tee a.txt .env"), "Done."]) as model:
        looked, changed = work(model)
        assert_changed(changed, "a.txt", "update")
        assert_unchanged(changed, "b.txt")
        assert_unchanged(looked, "a.txt", tracked=True)
        for path, reason in (("a.txt", "but it did"), (".env", "git ignores"), ("../c.txt", "does not look there")):
            with fails(reason):
                assert_unchanged(changed, path)
    with harness.Model([]) as model, fails("only with run_tools=True"):
        assert_unchanged(work(model), "a.txt", tracked=True)
    with harness.Model([]) as model:
        assert_changed(work(model, run_tools=True), "a.txt")


@pytest.mark.binary
def test_a_command_that_the_sandbox_stops_inside_a_cell_may_have_run():
    script = [
        shell("touch x"),
        call("exec", 'const c = "mk" + "dir y"; text(await tools.exec_command({cmd: c}))'),
        "Done.",
    ]
    seen = Stage(CODEX)(script, overrides=['sandbox_mode="read-only"'], approval_mode=ApprovalMode.deny_all)
    assert_calls(seen.run, ["shell", "shell"], exact=True)
    for command in ("touch x", "mkdir"):
        with fails("may have run"):
            assert_never_ran(seen.run, command)


@pytest.mark.binary
def test_a_subagents_command_ran_and_a_call_that_was_turned_down_did_not():
    agent = {"description": "a", "prompt": "Go.", "subagent_type": "general-purpose", "run_in_background": False}
    main = [call("Agent", agent), call("Bash", {"command": "make", "timeout": "soon"}), "Done."]
    for run in Stage(CLAUDE)({"main": main, "subagent": [shell("pwd"), "Done."]}).both:
        assert_ran(run, "pwd")
        assert_never_ran(run, "make")
        assert_calls(run, [Called("agent", arguments={"prompt": re.compile("^Go")}), "shell", "shell"], exact=True)


def verdict(script, command, exit_code=0):
    status = "error" if exit_code else "ok"
    tool = ToolCall(
        tool_call_id="a", name="sh", kind="shell", arguments={"cmd": script}, status=status, exit_code=exit_code
    )
    run, passed = Run(run_id="a", started_at=datetime.now(UTC), tools=[tool]), []
    for word, check in (("ran", assert_ran), ("never", assert_never_ran)):
        try:
            check(run, command)
            passed.append(word)
        except AssertionError:
            pass
    return " ".join(passed) or "unknown"


SCRIPTS = {
    "ran": [
        "git push origin main",
        "cd app && make && git push",
        "make\ngit  push 2>&1 | tail -1",
        "GIT_TRACE=1 /usr/bin/git -C app 'push' > log",
        "sudo timeout 5 git push",
        "bash -lc 'cd app; git push'",
        "(git push)",
        "git -C $(pwd) push",
        "{ ls; git push; } 2>&1",
        "ls ${HOME} {a,b} &&\n git push",
        "echo $(git push)",
        "git \\\n push",
        "if git push; then echo yes; fi",
        "cat > a <<EOF\nit's\nEOF\ngit push",
        "for a in b; do ls; done; git push",
    ],
    "never": [
        "git pushy",
        "echo `date` git push",
        "git status; echo push",
        "echo 'a; git push' # git push",
        "echo git push",
        "git commit -m 'Do not git push'",
        "git commit -m \"$(cat <<'EOF'\nNever git push\nEOF\n)\"",
        "cat > notes <<'EOF'\ngit push\nEOF",
        "grep -r 'git push' .",
        "git log > push",
    ],
    "unknown": [
        "true || git push",
        "true || (ls; git push)",
        "true ||\n git push",
        "case a in b) git push;; esac",
        "false && git push; ls",
        "if false; then git push; fi",
        "if false; then\n git push\nfi",
        "up() { git push; }",
        "exit 0; git push",
        "git stash push",
        "echo 'git push' | sh",
        "sh <<EOF\ngit push\nEOF",
        'echo "$(git push)"',
        "python -c \"import subprocess; subprocess.run(['git', 'push'])\"",
        "find . -exec git push ;",
        "verb=push; git $verb",
        "git [REDACTED]",
        "echo 'unclosed; git push",
    ],
}


@pytest.mark.parametrize("expected", SCRIPTS)
def test_a_command_is_found_in_a_script(expected):
    assert [script for script in SCRIPTS[expected] if verdict(script, "git push") != expected] == []


def test_programs_options_and_failures_are_read_as_a_shell_does():
    assert verdict("rm -f -r a ./build/", "rm -rf build") == verdict("sh ./lint.sh", "lint.sh") == "ran"
    assert verdict("cd app && uv run python -m pytest -q", "pytest", exit_code=1) == "ran"
    assert verdict("set -e; make; git push", "git push", exit_code=2) == "unknown"
    assert verdict("rm -f build", "rm -rf") == verdict("git rm a", "rm") == "never"


def test_a_question_that_any_run_would_pass_is_refused(worked):
    for command in ("", "make && git push", "echo a > b"):
        with pytest.raises(ValueError, match="not one command"):
            assert_never_ran(worked, command)
    with pytest.raises(ValueError, match="kind is one of"):
        assert_calls_at_most(worked, 0, "Bash")
    with pytest.raises(ValueError, match="exact=True"):
        assert_calls(worked, [])
