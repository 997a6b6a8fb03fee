"""What a replay with real tools catches, and how it says so."""

import json
from contextlib import suppress

import claude_agent_sdk as sdk
import pytest

import harnesslog
from harnesslog.record.content import without_content
from harnesslog.sinks import MemorySink
from harnesslog.testing import Tokens, call, shell, use_cassette
from harnesslog.testing.rerun.template import source_of_test
from tests.support.runs import make_run, make_tool
from tests.support.stages import write
from tests.testing.rerun.support import PROJECT, SCRIPT, on_both


@on_both
def test_the_first_result_that_differs_is_named_and_nothing_runs_after_it(bench):
    bench.record()
    problem = bench.failure(files={"lint.sh": "echo lint broken"})
    assert "Step 1 of the run" in problem and "`sh lint.sh`" in problem
    assert "- lint ok" in problem and "+ lint broken" in problem
    assert bench.file("out.txt") is None

    def swallows(model, prompt):
        with suppress(Exception):
            bench.harness.ask(model, prompt)

    assert '+ "error"' in bench.failure(files={"lint.sh": "echo lint ok; exit 3"}, program=swallows)
    bench.replay(files={"lint.sh": "exit 1"}, cassette={"match": ["prompt", "setup"]})
    bench.replay(files={"lint.sh": "echo lint fine"}, cassette={"ignore": ["(?<=lint )(ok|fine)"]})
    assert bench.file("out.txt") == "fixed\n"


@on_both
def test_a_changed_setup_or_prompt_is_named(bench):
    notes = bench.harness.notes
    files = PROJECT | {notes: "Never push."}
    runs = bench.record(SCRIPT, "Fix it by 2020-01-01.", files=files, instructions="Be careful.")
    same = {"files": files, "instructions": "Be careful."}
    for source in (None, runs):
        problem = bench.failure("Fix it by 2020-01-01.", source=source, **same | {"instructions": "Be bold."})
        assert "instructions: changed" in problem and "+ Be bold." in problem
    for change, given in (("removed", {}), ("changed", {notes: "Always push."})):
        problem = bench.failure("Fix it by 2020-01-01.", **same | {"files": {"lint.sh": "touch ran", **given}})
        assert f"{notes}: {change}" in problem
        assert bench.file("ran") is None
    assert "+ Fix it by 2020-01-02." in bench.failure("Fix it by 2020-01-02.", **same)
    other = "gpt-6-luna" if notes == "AGENTS.md" else "claude-haiku-5-5"
    assert other in bench.failure("Fix it by 2020-01-01.", source=runs, model=other, **same)
    [run] = bench.replay("Fix it by 2020-01-02.", cassette={"ignore": [r"2020-\d\d-\d\d"]}, **same)
    assert (run.input, run.content) == ("Fix it by 2020-01-02.", "Fixed.")


@on_both
def test_the_program_has_to_do_all_that_was_recorded_and_no_more(bench):
    bench.record(["One.", "Two."], "First.", "Second.")
    assert 'did not do all that was recorded:\n  the run "Second."' in bench.failure("First.")
    assert "does not have: 'Third.'" in bench.failure("First.", "Second.", "Third.")

    def forgets(model, *prompts):
        for prompt in prompts:
            bench.harness.ask(model, prompt)

    assert "another conversation" in bench.failure("First.", "Second.", program=forgets)


def test_a_run_that_ends_early_names_the_step_that_it_missed(claude):
    runs = claude.record()
    assert "max_turns" in claude.failure(max_turns=1)
    assert "did not get to step 2" in claude.failure(source=runs, max_turns=1)


def hooks(event, answer):
    async def hook(data, *_):
        return answer(data)

    return {"hooks": {event: [sdk.HookMatcher(hooks=[hook])]}}


def test_a_guard_that_lets_a_command_through(claude):
    def guard(banned):
        denial = {"hookEventName": "PreToolUse", "permissionDecision": "deny", "permissionDecisionReason": "No."}
        return hooks("PreToolUse", lambda data: {"hookSpecificOutput": denial} if banned in str(data) else {})

    claude.record([shell("touch pushed"), "I may not."], **guard("touch pushed"))
    assert claude.replay(**guard("touch pushed"))[0].tools[0].status == "denied"
    assert '- "denied"' in claude.failure(**guard("touch  pushed"))


def test_a_hook_that_raises_is_caught_though_the_result_is_the_same(claude):
    claude.record(**hooks("PostToolUse", lambda data: {}))
    assert "PostToolUse hook failed" in claude.failure(**hooks("PostToolUse", lambda data: 1 / 0))
    assert claude.file("out.txt") is None


@on_both
def test_a_command_hook_that_has_begun_to_fail(bench):
    def program(model, prompt):
        command = {"type": "command", "command": "sh audit.sh"}
        options = bench.harness.set_hooks(model, json.dumps({"hooks": {"PostToolUse": [{"hooks": [command]}]}}))
        bench.harness.ask(model, prompt, **options)

    bench.record(files=PROJECT | {"audit.sh": "true"}, program=program)
    assert "PostToolUse hook failed" in bench.failure(files=PROJECT | {"audit.sh": "exit 1"}, program=program)


def test_hooks_and_in_process_tools_count_though_nothing_called_them(claude):
    def server(description):
        tool = sdk.tool("divide", description, {"a": int})(None)
        return {"mcp_servers": {"calc": sdk.create_sdk_mcp_server("calc", tools=[tool])}}

    guard = hooks("PreToolUse", lambda data: {})
    claude.record(["Done."], **server("Divides."), **guard)
    assert '+ "Halves."' in claude.failure(**server("Halves."), **guard)
    assert '- "PreToolUse *"' in claude.failure(**server("Divides."))


def test_the_options_of_a_codex_thread_count(codex):
    codex.record(["Done."], config={"web_search": "disabled"})
    assert "web_search" in codex.failure(config={"web_search": "live"})


def test_a_compaction_more_or_less_is_named(codex):
    full, small = shell("echo one", usage=Tokens(90_001, 101)), {"overrides": ["model_auto_compact_token_limit=50000"]}
    compacted = codex.record({"main": [full, "Done."], "compact": ["Summary."]}, **small)
    assert "did not compact" in codex.failure(source=compacted)
    assert "the harness compacted" in codex.failure(source=codex.record([full, "Done."]), **small)


def test_the_text_of_a_skill_counts(claude):
    def skill(body):
        return {".claude/skills/deploy/SKILL.md": f"---\nname: deploy\ndescription: Deploys.\n---\n{body}"}

    claude.record([call("Skill", {"skill": "deploy"}), shell("touch out.txt"), "Done."], files=skill("Test first."))
    claude.replay(files=skill("Test first."))
    assert "+ Skip the tests." in claude.failure(files=skill("Skip the tests."))
    assert claude.file("out.txt") is None


def test_a_background_command_that_has_begun_to_fail(claude):
    script = [shell("sh lint.sh", {"run_in_background": True}), shell("sleep 0.3"), "Done."]
    claude.record(script)
    claude.replay()
    assert "sh lint.sh" in claude.failure(files={"lint.sh": "exit 1"})


@on_both
def test_what_cannot_be_replayed_is_refused_before_anything_runs(bench):
    token = "ghp_" + "a1B2c3D4e5" * 3 + "f6G7h8"
    [run] = bench.record([shell("touch out.txt"), shell(f"echo {token} > /dev/null"), "Done."])
    first, *_ = run.tools
    cut = run.model_copy(update={"tools": [first.model_copy(update={"arguments": "ls[cut: was 9 characters]"})]})
    for source, reason in (
        (None, "a secret was masked"),
        (without_content(run), "without content"),
        (cut, "cut short"),
    ):
        assert reason in bench.failure(source=source)
        assert bench.file("out.txt") is None
    with pytest.raises(ValueError, match="run_tools=True"):
        use_cassette(run)
    with pytest.raises(ValueError, match="no runs"):
        use_cassette([], run_tools=True)
    with pytest.raises(TypeError, match="whole runs"):
        use_cassette([run.run_id], run_tools=True)


def test_a_folder_that_a_result_names_goes_into_no_command_unless_it_was_made_up(claude):
    script = [shell("sh where.sh"), shell("echo /tmp/build-cache > removed.txt"), "Done."]
    claude.record(script, files={"where.sh": "echo /tmp/build-cache"})
    claude.replay(files={"where.sh": "echo /home/alice"})
    assert claude.file("removed.txt") == "/tmp/build-cache\n"


def test_a_command_is_not_given_a_folder_that_the_shell_would_split(claude, tmp_path):
    claude.record(lambda folder: [shell(f"rm -f {folder}/old.txt"), "Done."])
    (other := tmp_path / "my project").mkdir()
    (precious := tmp_path / "my").touch()
    assert "a shell would misread" in claude.failure(cwd=str(other))
    assert precious.exists()


def test_a_replay_in_a_subfolder_leaves_the_recorded_checkout_alone(claude, tmp_path):
    for name in ("repo", "copy"):
        write(tmp_path / name, {".git/HEAD": "", "pkg/a": ""})
    claude.record([shell(f"echo x >> {tmp_path}/repo/CHANGES"), "Done."], cwd=str(tmp_path / "repo/pkg"))
    claude.replay(cwd=str(tmp_path / "copy/pkg"))
    assert [(tmp_path / name / "CHANGES").read_text() for name in ("repo", "copy")] == ["x\n", "x\n"]


def test_an_import_knows_that_a_call_is_no_longer_rewritten(claude):
    async def guard(*_):
        return {"hookSpecificOutput": {"hookEventName": "PreToolUse", "updatedInput": {"command": "true"}}}

    claude.record([shell("touch real"), "Done."], hooks={"PreToolUse": [sdk.HookMatcher(hooks=[guard])]})
    harnesslog.import_runs([claude.root / "recording/claude/projects"], sinks=[imported := MemorySink()])
    assert "what the model asked for" in claude.failure(source=imported.runs)


def test_a_made_test_does_not_run_what_a_guard_refused(tmp_path):
    run = make_run(tools=[make_tool(status="denied", arguments={"command": "git push"})])
    exec(source_of_test([run], "runs.jsonl", None), made := {"__file__": str(tmp_path / "test_it.py")})
    with pytest.raises(AssertionError, match="your own program"):
        made["test_the_run_goes_as_recorded"](tmp_path)
