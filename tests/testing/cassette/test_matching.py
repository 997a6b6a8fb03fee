"""`match=` and `ignore=` in plain replays, the callbacks that run in them, and the notice of masking."""

import asyncio
from contextlib import AsyncExitStack, suppress

import claude_agent_sdk as sdk
import openai
import pytest
from openai_codex import Thread

import harnesslog
from harnesslog import Budget
from harnesslog.testing import (
    DUMMY_KEY,
    CassetteError,
    ScriptedClaude,
    ScriptedCodex,
    shell,
    use_cassette,
)
from harnesslog.testing.cassette import player
from tests.testing.cassette.test_replay import answer, codex_of, options_of

pytestmark = pytest.mark.binary

DATES = [r"\d{4}-\d\d-\d\d"]


def on_claude(model, *asked):
    return [answer(prompt, options_of(model, system_prompt=setup)) for setup, prompt in asked]


def on_codex(model, *asked):
    return [said for one in asked for said in on_threads(model, one)]


def on_threads(model, *asked):
    with codex_of(model) as codex:
        threads = [codex.thread_start(developer_instructions=setup) for setup, _ in asked]
        return [thread.run(prompt).final_response for thread, (_, prompt) in zip(threads, asked, strict=True)]


def on_openai(model, *asked):
    client = openai.OpenAI(base_url=model.url if model else "http://127.0.0.1:1/v1", api_key=DUMMY_KEY)
    return [client.responses.create(model="m", instructions=setup, input=prompt).output_text for setup, prompt in asked]


PROGRAMS = [on_claude, on_codex, on_threads, on_openai]
FIRST, SECOND = ("You review code.", "Check the parser on 2027-01-02."), ("You write docs.", "Describe the new store.")
ANSWERS = ["Due 2027-03-01.", "Described."]


def model_for(program, script):
    return (ScriptedClaude if program is on_claude else ScriptedCodex)(script)


@pytest.fixture(scope="module", params=PROGRAMS)
def taped(request, tmp_path_factory, binary):
    """Replays a program that was recorded with `FIRST` and `SECOND`."""
    program, path = request.param, tmp_path_factory.mktemp("taped") / "tape.jsonl"
    with model_for(program, ANSWERS) as model, use_cassette(path, "all"):
        program(model, FIRST, SECOND)

    def replay(*asked, **options):
        with use_cassette(path, "none", **options) as cassette:
            answers = program(None, *asked)
        assert sorted((run.content, run.status, run.warnings) for run in cassette.runs) == sorted(
            (text, "completed", []) for text in ANSWERS
        )
        assert [[message.role for message in run.messages].count("user") for run in cassette.runs] == [1, 1]
        assert program is on_openai or {run.input for run in cassette.runs} == {FIRST[1], SECOND[1]}
        return answers

    return replay


def test_only_the_aspects_that_are_named_have_to_match(taped):
    new_setup, new_prompt = ("Be thorough.", FIRST[1]), (FIRST[0], "Look closely.")
    assert taped(new_setup, SECOND, match=["prompt", "results"]) == ANSWERS
    assert taped(new_prompt, SECOND, match=["setup", "results"]) == ANSWERS
    with pytest.raises(CassetteError, match="Be thorough"):
        taped(new_setup, SECOND, match=["setup"])
    with pytest.raises(CassetteError, match="Look closely") as raised:
        taped(("Be thorough.", "Look closely."), SECOND, match=["prompt"])
    assert "thorough" not in str(raised.value)


def test_ignored_text_may_vary_and_is_replayed_as_it_was(taped):
    assert taped((FIRST[0], "Check the parser on 2027-01-09."), SECOND, ignore=DATES) == ANSWERS
    with pytest.raises(CassetteError, match="lexer"):
        taped((FIRST[0], "Check the lexer on 2027-01-09."), SECOND, ignore=DATES)


def test_where_several_would_do_the_nearest_is_played_and_else_the_first(taped):
    assert taped(SECOND, FIRST, match=[]) == ANSWERS[::-1]
    assert taped(("New.", SECOND[1]), ("New.", FIRST[1]), match=["prompt"]) == ANSWERS[::-1]
    assert taped(("You write good docs.", "Go."), ("You review all code.", "Go."), match=[]) == ANSWERS[::-1]
    assert taped(("New.", "Do the one."), ("New.", "Do the other."), match=[]) == ANSWERS


@pytest.mark.parametrize("program", [on_claude, on_codex])
@pytest.mark.parametrize("options", [{"ignore": [r"\d+"]}, {"match": []}], ids=["ignored", "unmatched"])
def test_a_prompt_that_varies_still_names_this_runs_folders(program, options, tmp_path, tmp_path_factory):
    old, new = tmp_path_factory.mktemp("old"), tmp_path_factory.mktemp("new")
    with model_for(program, [f"See {old}/out7.txt."]) as model, use_cassette(tmp_path / "tape.jsonl"):
        program(model, ("Be brief.", f"Job 1 is in {old}/in."))
    with use_cassette(tmp_path / "tape.jsonl", **options):
        assert program(None, ("Be brief.", f"Job 22 is in {new}/in.")) == [f"See {new}/out7.txt."]


def test_connections_that_open_at_once_and_are_alike_get_the_tapes_in_the_order_they_opened(tmp_path):
    async def chat(model, setups, prompt):
        async with AsyncExitStack() as stack:
            clients = [sdk.ClaudeSDKClient(options_of(model, system_prompt=setup)) for setup in setups]
            said = []
            for client in reversed([await stack.enter_async_context(client) for client in clients]):
                await client.query(prompt)
                said.append([message async for message in client.receive_response()][-1].result)
            return said

    with ScriptedClaude(["One.", "Two."]) as model, use_cassette(path := tmp_path / "tape.jsonl"):
        asyncio.run(chat(model, ["Review.", "Review."], "Go."))
    for options, prompt in (({}, "Go."), ({"match": []}, "Begin.")):
        with use_cassette(path, **options):
            assert asyncio.run(chat(None, ["Review.", "Review."], prompt)) == ["One.", "Two."]


def test_queued_prompts_that_were_reworded_make_the_recorded_runs(tmp_path):
    async def chat(model, prompts):
        async with sdk.ClaudeSDKClient(options_of(model)) as client:
            await client.query(prompts[0])
            async for message in client.receive_response():
                if isinstance(message, sdk.AssistantMessage) and prompts[1:]:
                    await client.query(prompts.pop())

    def runs(model, *prompts):
        with use_cassette(tmp_path / "tape.jsonl", match=[]) as cassette:
            asyncio.run(chat(model, list(prompts)))
        return [run.model_dump(exclude={"run_id", "cwd", "setup"}) for run in cassette.runs]

    with ScriptedClaude([shell("sleep 1"), "Both done."]) as model:
        recorded = runs(model, "First.", "Second.")
    assert runs(None, "One.", "Two.") == recorded


def test_the_results_of_an_openai_tool_loop_are_an_aspect_of_their_own(tmp_path):
    def loop(url, result):
        messages = [{"role": "user", "content": "Add."}, {"role": "tool", "tool_call_id": "a", "content": result}]
        client = openai.OpenAI(base_url=url, api_key=DUMMY_KEY)
        return client.chat.completions.create(model="m", messages=messages).choices[0].message.content

    with ScriptedCodex(["Three."]) as model, use_cassette(path := tmp_path / "tape.jsonl"):
        loop(model.url, "3")
    with use_cassette(path, match=["prompt", "setup"]):
        assert loop(model.url, "4") == "Three."
    with pytest.raises(CassetteError, match=r'\+ "4"'), use_cassette(path, match=["results"]):
        loop(model.url, "4")


async def guard(data, *_):
    denial = {"hookEventName": "PreToolUse", "permissionDecision": "deny", "permissionDecisionReason": "No."}
    return {"hookSpecificOutput": denial} if "git push" in data["tool_input"]["command"] else {}


async def lets_pass(*_):
    return {}


async def raises(*_):
    raise KeyError("command")


async def allows(*_):
    return sdk.PermissionResultAllow()


async def denies(*_):
    return sdk.PermissionResultDeny(message="Not that.")


def guarded(model=None, hook=guard, permit=denies, matcher="Bash", **others):
    async def chat():
        hooks = {event: [sdk.HookMatcher(hooks=[each])] for event, each in others.items()}
        hooks["PreToolUse"] = [sdk.HookMatcher(matcher, [hook])]
        async with sdk.ClaudeSDKClient(options_of(model, hooks=hooks, can_use_tool=permit, allowed_tools=[])) as client:
            await client.query("Go.")
            return [message async for message in client.receive_response()][-1].result

    return asyncio.run(chat())


@pytest.fixture(scope="module")
def guards(tmp_path_factory, binary):
    path = tmp_path_factory.mktemp("guards") / "tape.jsonl"
    with ScriptedClaude([shell("git push"), shell("touch x"), "Done."]) as model, use_cassette(path):
        guarded(model)
    return path


@pytest.mark.parametrize(
    ("change", "shown"),
    [
        ({"hook": lets_pass}, r'PreToolUse hook for Bash \{"command":"git push"\}.*- .*"deny"'),
        ({"hook": raises}, r"PreToolUse hook for Bash.*\+ \"'command'\""),
        ({"permit": allows}, r'can_use_tool for Bash \{"command":"touch x"\}.*- "deny"\s+\+ "allow"'),
    ],
)
def test_a_broken_guard_fails_a_replay_unless_it_is_left_out(guards, change, shown):
    with pytest.raises(CassetteError, match=f"(?s){shown}"), use_cassette(guards), suppress(Exception):
        guarded(**change)
    for options in ({"rerun_callbacks": False}, {"match": ["prompt", "setup"]}):
        with use_cassette(guards, **options) as cassette:
            assert guarded(**change) == "Done."
        assert [hook.message for hook in cassette.runs[0].hooks] == ["No.", "Not that."]


def test_hooks_are_found_again_in_another_setup(guards):
    with use_cassette(guards, match=["results"]):
        assert guarded(Stop=raises) == "Done."
    with pytest.raises(CassetteError, match="no such hook with the matcher"), use_cassette(guards, match=["results"]):
        guarded(matcher="Bsh")


def test_a_new_hook_is_not_taken_for_a_budgets(tmp_path):
    def program(model, **hooks):
        with use_cassette(tmp_path / "tape.jsonl", match=["results"]), harnesslog.scope(budget=Budget(tokens=10**8)):
            return guarded(model, **hooks)

    with ScriptedClaude([shell("git push"), "Done."]) as model:
        program(model)
    assert program(None, Stop=raises) == "Done."


def test_a_hook_may_be_added_to_a_query_whose_setup_need_not_match(tmp_path):
    hooks = {"hooks": {"Stop": [sdk.HookMatcher(hooks=[lets_pass])]}}
    for before, after in (({}, hooks), (hooks, {})):
        with ScriptedClaude(["Done."]) as model, use_cassette(path := tmp_path / "tape.jsonl", "all"):
            answer("Go.", options_of(model, **before))
        with use_cassette(path, match=["prompt"]):
            assert answer("Go.", options_of(**after)) == "Done."


def test_a_hook_that_never_answers_does_not_hang_the_replay(guards, monkeypatch):
    monkeypatch.setattr(player, "LONGEST_PAUSE", 0)
    with pytest.raises(CassetteError, match="gives no answer to the PreToolUse"), use_cassette(guards, patience=0.1):
        guarded(hook=lambda *_: asyncio.Event().wait())


def test_an_agent_that_a_hook_asks_is_played_with_that_hook(tmp_path):
    def program(model, url, asks=True):
        async def judge(*_):
            if asks:
                openai.OpenAI(base_url=url, api_key=DUMMY_KEY).responses.create(model="m", input="Safe?")
            return {}

        return guarded(model, hook=judge, permit=allows)

    path = tmp_path / "tape.jsonl"
    with ScriptedClaude([shell("ls"), "Done."]) as model, ScriptedCodex(["Yes."]) as judge, use_cassette(path):
        program(model, judge.url)
    for options, contents in (({}, ["Done.", "Yes."]), ({"rerun_callbacks": False}, ["Done."])):
        with use_cassette(path, **options) as cassette:
            program(None, judge.url)
        assert sorted(run.content for run in cassette.runs) == contents
    with pytest.raises(CassetteError, match="did not do all"), use_cassette(path):
        program(None, judge.url, asks=False)


def test_a_broken_approval_handler_fails_a_replay(tmp_path):
    def program(model, decisions):
        with codex_of(model) as codex:
            codex._client._approval_handler = lambda method, params: {"decision": decisions[0]}
            settings = {"approvalPolicy": "untrusted", "approvalsReviewer": "user"}
            thread = codex._client.thread_start(settings).thread.id
            return Thread(codex._client, thread).run("Go.").final_response

    with ScriptedCodex([shell("touch x"), "Done."]) as model, use_cassette(path := tmp_path / "tape.jsonl"):
        program(model, ["decline"])
    for decisions, shown in ((["accept"], r'- "decline"\s+\+ "accept"'), ([], "raised IndexError.*decline")):
        with pytest.raises(CassetteError, match=f"(?s)touch x.*{shown}"), use_cassette(path), suppress(Exception):
            program(None, decisions)
    for decisions, options in ((["decline"], {}), ([], {"rerun_callbacks": False}), (["accept"], {"match": []})):
        with use_cassette(path, **options):
            assert program(None, decisions) == "Done."


@pytest.mark.parametrize("program", [on_claude, on_codex, on_openai])
def test_recording_tells_of_what_masking_changed(program, tmp_path, caplog):
    secret = "ghp_" + "a1B2" * 9
    commands = [] if program is on_openai else [shell(f"echo {secret}")]
    with model_for(program, [*commands, f"Use {secret} now.", f"In {tmp_path}."]) as model:
        with use_cassette(tmp_path / "masked.jsonl") as masked:
            program(model, FIRST)
        with use_cassette(tmp_path / "clean.jsonl") as clean:
            program(model, (FIRST[0], f"Is {secret} right?"))
    assert "an answer: 'Use [REDACTED] now.'" in masked.masked
    assert ("echo [REDACTED]" in masked.masked) == bool(commands)
    assert (clean.masked, caplog.messages) == (None, [f"harnesslog: {masked.masked}"])
