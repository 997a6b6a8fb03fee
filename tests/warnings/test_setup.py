"""What a run was given, and when two runs were given the same."""

import json

import claude_agent_sdk as sdk
import pytest

from harnesslog.testing import say, use_cassette
from tests.support.stages import write


def skill(stage, description):
    return {f"{stage.harness.skills}/review/SKILL.md": f"---\nname: review\ndescription: {description}\n---\nRead it."}


def given(stage, notes="Use tabs.", description="Reviews code"):
    return {stage.harness.notes: notes, **skill(stage, description)}


def test_the_set_up_holds_what_the_caller_gave_and_none_of_the_harnesss_prompts(either):
    seen = either(["One.", "Two."], "One.", "Two.", instructions="Be brief.", files=given(either))
    for run in seen.both:
        setup = run.setup
        assert (setup.instructions, [file.name for file in setup.instruction_files]) == (
            "Be brief.",
            [either.harness.notes],
        )
        assert "review" in setup.skills
        assert "review" in setup.skill_hashes
        assert setup.tools
        assert setup.permission_mode
        assert len(setup.model_dump_json()) < 4000
    first, second = (run.setup for run in seen.runs)
    assert first == second
    assert (first.api_host, bool(first.context_window), bool(first.sandbox)) == ("127.0.0.1", True, True)


def test_the_fingerprint_follows_the_set_up_alone(either):
    def fingerprint(instructions="Be brief.", recorder=None, **files):
        run = either(["Done."], instructions=instructions, files=given(either, **files), recorder=recorder).run
        return run.setup.fingerprint

    same = {fingerprint(), fingerprint(recorder={"content": False}), fingerprint(notes="\ufeffUse tabs.\r\n")}
    others = {fingerprint("Be kind."), fingerprint(notes="Use spaces."), fingerprint(description="Reviews prose")}
    assert (len(same), len(same | others)) == (1, 4)


def test_instructions_are_content(either):
    secret = "ghp_" + "a1B2c3D4e5" * 3 + "f6G7h8"
    assert secret not in either(["Done."], instructions=f"Push with {secret}.").run.model_dump_json()
    setup = either(["Done."], instructions="Be brief.", recorder={"content": False}).run.setup
    assert (setup.instructions, bool(setup.instructions_hash)) == (None, True)


@pytest.mark.parametrize("first", ["Be brief.", None])
def test_a_resumed_session_has_what_the_model_was_really_given(either, first):
    def again(model, session):
        either.harness.ask(model, "Same.", resume=session, instructions=first)
        write(model.cwd, {either.harness.notes: "Use spaces."})
        either.harness.ask(model, "Changed.", resume=session, instructions="Be kind.")

    def answer(request):
        return " ".join(each for each in ("Be brief.", "Be kind.") if each in json.dumps(request.body)) or "None"

    seen = either([answer] * 3, instructions=first, files=given(either), then=again)
    for began, same, changed in (seen.runs, seen.imported):
        assert began.setup == same.setup
        assert changed.setup.instruction_files != same.setup.instruction_files
        assert changed.setup.skill_hashes == same.setup.skill_hashes
        assert str(changed.setup.instructions) == changed.content


def test_a_file_that_is_gone_at_a_resume_is_gone_from_the_set_up(either):
    def again(model, session):
        (model.cwd / either.harness.notes).unlink()
        either.harness.ask(model, "Again.", resume=session)

    seen = either(["One.", "Two."], files=given(either), then=again)
    assert [len(run.setup.instruction_files) for run in seen.both] == [1, 0, 1, 0]


def test_an_ephemeral_thread_has_its_instructions(codex):
    options = {"instructions": "Be brief.", "base_instructions": "You review.", "files": given(codex)}
    saved, ephemeral = (codex(["Done."], ephemeral=each, **options).run.setup for each in (False, True))
    assert ephemeral.instructions == saved.instructions == "You review.\n\nBe brief."
    assert ephemeral.instruction_files == saved.instruction_files


def test_of_claudes_preset_only_the_callers_addition_is_kept(claude):
    seen = claude(["Done."], instructions={"type": "preset", "preset": "claude_code", "append": "Be brief."})
    assert [run.setup.instructions for run in seen.both] == ["Be brief.", None]


def test_claudes_options_are_in_the_set_up(claude):
    def setup(prompt):
        agents = {"critic": sdk.AgentDefinition("Criticises", prompt)}
        options = {"agents": agents, "effort": "low", "permission_mode": "acceptEdits", "files": {"p.md": "Be brief."}}
        return claude(["Done."], instructions={"type": "file", "path": "p.md"}, **options).run.setup

    first, second = setup("Be harsh."), setup("Be fair.")
    assert (first.instructions, first.effort, first.permission_mode) == ("Be brief.", "low", "acceptEdits")
    assert "critic" in first.agents
    assert first.fingerprint != second.fingerprint


def test_claudes_other_options_and_agent_files_are_in_the_fingerprint(claude):
    def agent(description):
        return {"files": {".claude/agents/r.md": f"---\nname: r\ndescription: {description}\n---\nReview."}}

    preset, rule = {"instructions": {"type": "preset", "preset": "claude_code"}}, {"disallowed_tools": ["Bash(rm:*)"]}
    variants = [{}, preset, rule, agent("Reviews code"), agent("Reviews prose")]
    assert len({claude(["Done."], **options).run.setup.fingerprint for options in variants}) == len(variants)


def test_a_key_in_a_servers_address_is_a_secret(either, tmp_path):
    with either.harness.Model([say("Done.", delay=1)]) as model, use_cassette(tmp_path / "tape.jsonl", "all"):
        url = f"{model.url}/s/path4key4path/mcp?k=query7key7query"
        options = {"mcp_servers": {"crm": {"type": "http", "url": url}}}
        is_claude = either.harness.name == "claude"
        either.harness.ask(model, "Go.", **options if is_claude else {"overrides": [f'mcp_servers.crm.url="{url}"']})
    text = (tmp_path / "tape.jsonl").read_text()
    assert ("/mcp" in text, "path4key" in text, "query7key" in text) == (True, False, False)


def test_a_replay_has_the_set_up_and_the_cassette_no_prompts(either, tmp_path):
    def play(mode):
        with use_cassette(tmp_path / "tape.jsonl", mode) as cassette:
            either.harness.ask(model, "Do it.", instructions="Be brief.")
        return cassette.runs[0].setup

    with either.harness.Model(["Done."]) as model:
        write(model.cwd, given(either))
        recorded, replayed = play("all"), play("none")
    assert recorded == replayed
    assert replayed.instruction_files
    text = (tmp_path / "tape.jsonl").read_text()
    assert not any(words in text for words in ("Use tabs.", "Reviews code", "You are ", "input_schema", "plan_type"))
