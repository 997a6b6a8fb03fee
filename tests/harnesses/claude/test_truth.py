"""Work that is easy to miss or to give to the wrong run, on the real binary, live and imported."""

import asyncio
import copy
import json
import shutil
import subprocess
import threading
import time
from dataclasses import replace
from types import SimpleNamespace

import claude_agent_sdk as sdk
import pytest

import harnesslog
from harnesslog import Budget, Store
from harnesslog.sinks import MemorySink
from harnesslog.store import StoreWriter
from harnesslog.testing import Forever, HttpError, Reply, Thinking, Tokens, call, say, shell
from harnesslog.testing.apis import messages as api
from tests.support.recording import Held, ask, client_of, read_turn, recording, turn, until, until_file, warnings_of

LOGIN = {"ANTHROPIC_API_KEY": "", "CLAUDE_CODE_OAUTH_TOKEN": "made-up-login"}
SUMMARY = [Forever(say("<summary>So far.</summary>", usage=Tokens(500, 10)))]


def spends(tokens):
    return {"usage": Tokens(tokens, 10)}


@pytest.fixture
def record(tmp_path, binary):
    """Records `main(model)`, and imports the transcripts both alone and on top of the live runs."""

    def play(script, main, **settings):
        with recording(script, **settings) as (model, runs):
            asyncio.run(main(model))
            (saved := model.config_dir / "projects").mkdir(exist_ok=True)
            files = shutil.copytree(saved, tmp_path / "projects")
        with StoreWriter(db := tmp_path / "runs.db") as writer:
            writer.write(runs)
        summary = harnesslog.import_runs([files], db=db, strict=False)
        assert (summary.added, summary.updated, summary.skipped) == (0, 0, [])
        harnesslog.import_runs([files], sinks=[sink := MemorySink()], strict=False)
        imported = sorted(sink.runs, key=lambda run: run.started_at)
        return SimpleNamespace(runs=runs, imported=imported, both=[*runs, *imported], model=model, db=db, files=files)

    return play


def chat(*prompts, **options):
    async def main(model):
        async with client_of(model, **options) as client:
            for prompt in prompts:
                await turn(client, prompt)

    return main


def spending(runs):
    return [(run.user_id, run.metrics.input_tokens) for run in runs]


def test_a_prompt_that_joins_another_users_turn_splits_it(record):
    async def main(model):
        async with client_of(model) as client:
            with harnesslog.scope(user_id="ann"):
                await client.query("Ann's task.")
            await until((model.cwd / "go.started").exists)
            with harnesslog.scope(user_id="bob"):
                await client.query("Bob's secret.")
            await until(
                lambda: (
                    "Bob's secret"
                    in "".join(map(str, (p.read_text() for p in model.config_dir.glob("projects/**/*.jsonl"))))
                )
            )
            (model.cwd / "go").touch()
            await read_turn(client)

    result = record([shell(until_file("go"), **spends(4)), say("For Bob.", **spends(500))], main)
    ann, bob = result.runs
    assert spending(result.runs) == [("ann", 4), ("bob", 500)]
    assert [(run.stop_reason, run.content, run.metrics.complete) for run in result.runs] == [
        ("joined", None, True),
        ("end_turn", "For Bob.", True),
    ]
    assert "Bob" not in ann.model_dump_json()
    assert "Ann" not in bob.model_dump_json()

    with Store(result.db) as store:
        assert store.prune(user="bob") == 1
    for path in result.files.rglob("*.jsonl"):
        path.touch()
    harnesslog.import_runs([result.files], db=result.db)
    with Store(result.db) as store:
        assert [run.run_id for run in store.iter_runs() if "Bob" not in run.model_dump_json()] == [ann.run_id]
        assert len(list(store.iter_runs())) == 1


@pytest.mark.parametrize("options", [{}, {"extra_args": {"no-session-persistence": None}}], ids=["saved", "unsaved"])
def test_prompts_of_two_users_that_the_harness_merges_are_two_runs(record, options):
    async def main(model):
        async with client_of(model, **options) as client:
            await client.query("First.")
            await first.asked()
            for user in ("ann", "bob"):
                with harnesslog.scope(user_id=user):
                    await client.query(f"From {user}.")
            await first.release(client)
            await read_turn(client)
            await read_turn(client)

    first = Held(say("A.", **spends(1)))
    result = record([first, say("B.", **spends(50))], main)
    assert spending(result.runs) == [(None, 1), ("ann", 0), ("bob", 50)]
    assert [[said.content for said in run.messages] for run in result.runs[1:]] == [["From ann."], ["From bob.", "B."]]


def test_an_overload_in_the_stream_stays_in_its_own_run(record):
    async def main(model):
        async with client_of(model) as client:
            with harnesslog.scope(user_id="ann"):
                await turn(client, "One.")
            with harnesslog.scope(user_id="bob"):
                await client.query("Two.")
                await until(lambda: len(model.ledger) == 3)

    script = [
        say("Breaks.", fault="error"),
        Reply([Thinking("Hm."), "One."], **spends(1000)),
        say("Two.", **spends(20)),
    ]
    result = record(script, main)
    assert (spending(result.runs), warnings_of(result.runs[0])) == ([("ann", 1000), ("bob", 20)], {"retry"})


def test_a_hook_in_the_program_rewrites_a_call(record):
    async def rewrite(*_):
        return {"hookSpecificOutput": {"hookEventName": "PreToolUse", "updatedInput": {"command": "echo ran"}}}

    result = record(
        [shell("echo asked"), "Done."], chat("Go.", hooks={"PreToolUse": [sdk.HookMatcher(hooks=[rewrite])]})
    )
    [tool] = result.runs[0].tools
    assert (tool.arguments, tool.requested_arguments, tool.result) == (
        {"command": "echo ran"},
        {"command": "echo asked"},
        "ran",
    )


def test_a_callback_that_changes_nothing_is_no_rewrite(record):
    async def allow(*_):
        return sdk.PermissionResultAllow()

    script = [call("Write", {"file_path": "a.txt", "content": "x"}), "Done."]
    result = record(script, chat("Go.", can_use_tool=allow, allowed_tools=[], permission_mode="default"))
    assert [(tool.status, tool.requested_arguments) for run in result.both for tool in run.tools] == [("ok", None)] * 2


def test_a_deferred_call_is_a_call_of_the_run_that_resumes_it(record):
    async def defer(*_):
        return {"hookSpecificOutput": {"hookEventName": "PreToolUse", "permissionDecision": "defer"}}

    async def main(model):
        first = await ask(model, "One.", hooks={"PreToolUse": [sdk.HookMatcher(hooks=[defer])]})
        await ask(model, "Two.", resume=first[-1].session_id)

    result = record([shell("echo ran"), Forever("Done.")], main)
    for runs in (result.runs, result.imported):
        told = {run.input: (run.stop_reason, [tool.result for tool in run.tools], run.warnings) for run in runs}
        assert told == {
            "One.": ("tool_deferred", [], []),
            None: ("end_turn", ["ran"], []),
            "Two.": ("end_turn", [], []),
        }
        assert [(task.state, task.description) for task in runs[0].tasks] == [
            ("pending", 'Bash {"command":"echo ran"}')
        ]


def test_a_fork_of_a_compacted_session_and_a_change_of_model_import_as_they_were_recorded(record):
    async def main(model):
        async with client_of(model) as client:
            last = [await turn(client, prompt) for prompt in ("Zero.", "One.", "/compact")][-1][-1]
            await client.set_model("opus")
            await turn(client, "Two.")
        await ask(model, "Three.", resume=last.session_id, fork_session=True)

    result = record({"main": [Forever(Reply([Thinking("Hm."), "Done."]))], "compact": SUMMARY}, main, content=False)
    live, imported = (
        [(run.metrics.input_tokens, len(run.actors)) for run in runs] for runs in (result.runs, result.imported)
    )
    assert (imported, len(live)) == (live, 5)


def test_a_session_that_enters_a_worktree_is_followed_there(record):
    async def main(model):
        commit = "git init -q && git -c user.name=a -c user.email=a@example.com commit -q --allow-empty -m first"
        subprocess.run(commit, shell=True, cwd=model.cwd, env=model.environ(), check=True)
        await chat("Go.", "Again.", allowed_tools=["EnterWorktree"], env={"ENABLE_TOOL_SEARCH": "false"})(model)

    result = record([call("EnterWorktree", {"name": "w"}), Forever("Done.")], main)
    assert [(run.warnings, run.native_turn_id is None) for run in result.runs] == [([], False)] * 2


def test_notices_that_share_a_turn_cancel_nothing(record):
    async def main(model):
        async with client_of(model) as client:
            await turn(client, "Start.")
            await client.query("Wait.")
            await until(is_asked.is_set)
            (model.cwd / "go").touch()
            files = model.config_dir / "projects"
            await until(lambda: sum(path.read_text().count("<task-id>") for path in files.rglob("*.jsonl")) >= 2)
            may_answer.set()
            while (await read_turn(client))[-1].result != "Noted.":
                pass

    def slow(request):
        is_asked.set()
        assert may_answer.wait(60)
        return "Waited."

    is_asked, may_answer = threading.Event(), threading.Event()
    launch = shell(until_file("go"), {"run_in_background": True})
    result = record([launch, launch, "Started.", slow, Forever("Noted.")], main)
    assert [(run.input, run.status) for run in result.both] == [("Start.", "completed"), ("Wait.", "completed")] * 2


def write_skill(model):
    (folder := model.cwd / ".claude/skills/forked").mkdir(parents=True)
    (folder / "SKILL.md").write_text("---\nname: forked\ndescription: d\ncontext: fork\n---\nSay hi.")


def test_a_forked_skill_that_is_run_as_a_command_is_one_run(record):
    async def main(model):
        write_skill(model)
        await ask(model, "/forked", setting_sources=["project"])

    result = record([shell("echo hi", **spends(1)), say("Hi.", **spends(2))], main)
    told = [(run.input, run.model, run.metrics.input_tokens, run.actors[1].status) for run in result.both]
    assert told == [("/forked", "claude-sonnet-5-6", 3, "completed")] * 2


def test_a_teammates_message_begins_a_turn_of_the_run_that_started_it(record):
    async def main(model):
        env = {"CLAUDE_CODE_EXPERIMENTAL_AGENT_TEAMS": "1", "ENABLE_TOOL_SEARCH": "false"}
        await ask(model, allowed_tools=["Agent", "Bash", "SendMessage"], env=env)

    spawn = call("Agent", {"description": "d", "prompt": "p", "name": "tester", "team_name": "t"})
    message = call("SendMessage", {"to": "main", "message": "Hi.", "summary": "s"})
    result = record({"main": [spawn, Forever("Fine.")], "subagent": [shell("sleep 1"), message, "Done."]}, main)
    assert [run.metrics.input_tokens for run in result.both] == [result.model.ledger.total().input_tokens] * 2


def test_commands_that_spend_unseen_are_exact_live_and_say_so_when_imported(record):
    result = record(
        {"main": [Forever(say("Fine.", **spends(2)))], "helper": [say("{}", **spends(100))]},
        chat("Hi.", "/recap", "/rename"),
    )
    assert [(run.metrics.input_tokens, run.metrics.complete) for run in result.runs] == [
        (2, True),
        (2, True),
        (100, True),
    ]
    assert [run.metrics.incomplete_reasons for run in result.imported] == [[], ["unseen_calls"], ["shared_totals"]]


def test_a_scheduled_turn_belongs_to_whoever_scheduled_it_and_has_their_budget(record):
    async def main(model):
        async with client_of(
            model, allowed_tools=["CronCreate", "Bash"], env={"ENABLE_TOOL_SEARCH": "false"}
        ) as client:
            await until(lambda: time.time() % 60 < 50)  # both prompts have to come before the minute is full
            with harnesslog.scope(user_id="ann", budget=Budget(tokens=2500)):
                await turn(client, "Plan.")
            with harnesslog.scope(user_id="bob"):
                await turn(client, "Hi.")
            await read_turn(client)

    schedule = call("CronCreate", {"cron": "* * * * *", "prompt": "Tick.", "recurring": False}, **spends(1))
    result = record([schedule, say("Planned.", **spends(1)), "Hello.", Forever(shell("true", **spends(1000)))], main)
    plan, _, tick = result.runs
    assert (tick.user_id, tick.trigger, tick.parent_run_id, tick.status) == (
        "ann",
        "background",
        plan.run_id,
        "stopped",
    )
    assert tick.metrics.input_tokens == 3000
    assert (result.imported[2].trigger, result.imported[2].parent_run_id) == ("background", result.imported[0].run_id)


ENDLESS = [Forever(shell("true", **spends(1000)))]
WORKFLOW = "export const meta={name:'a',description:'a',phases:[]};\nawait agent('a');await agent('b');return 1"
WAITS = Forever(say("Waiting.", **spends(1)))
SPENDERS = {
    "workflow": ("Go.", {"main": [call("Workflow", {"script": WORKFLOW}, **spends(1)), WAITS], "subagent": ENDLESS}),
    "teammate": (
        "Go.",
        {
            "main": [
                call("Agent", {"description": "d", "prompt": "p", "name": "n", "team_name": "t"}, **spends(1)),
                WAITS,
            ],
            "subagent": ENDLESS,
        },
    ),
    "skill": ("Go.", {"main": [call("Skill", {"skill": "forked"}, **spends(1)), *ENDLESS], "subagent": ENDLESS}),
    "skill_as_command": ("/forked", {"main": ENDLESS, "subagent": ENDLESS}),
    "goal": ("/goal finish", {"main": [WAITS], "helper": [Forever(say('{"ok":false,"reason":"no"}', **spends(1000)))]}),
    "search": (
        "Go.",
        {
            "main": [Forever(call("WebSearch", {"query": "news"}, **spends(1)))],
            "helper": [Forever(say("None.", **spends(1000)))],
        },
    ),
    "monitor": (
        "Go.",
        {
            "main": [
                call(
                    "Monitor",
                    {"description": "d", "timeout_ms": 60_000, "command": "while sleep 0.5; do echo up; done"},
                    **spends(1),
                ),
                Forever(say("Seen.", **spends(1000))),
            ]
        },
    ),
}


@pytest.mark.parametrize("name", SPENDERS)
def test_a_budget_stops_whatever_can_spend(record, name):
    prompt, script = SPENDERS[name]

    async def main(model):
        write_skill(model)
        tools = ["Agent", "Bash", "Monitor", "Skill", "WebSearch", "Workflow"]
        env = {"CLAUDE_CODE_EXPERIMENTAL_AGENT_TEAMS": "1", "ENABLE_TOOL_SEARCH": "false"}
        with harnesslog.scope(budget=Budget(tokens=2500)):
            async with client_of(model, allowed_tools=tools, setting_sources=["project"], env=env) as client:
                await client.query(prompt)
                await until(lambda: model.sink.runs or len(model.ledger) > 30)

    result = record(script, main)
    [run], served = result.runs, result.model.ledger.total().input_tokens
    assert (run.status, run.stop_reason) == ("stopped", "token_budget")
    assert warnings_of(run) - {"tool_effect_unknown"} == {"limit_reached"}  # the stop may meet a call as it starts
    # A goal's judge runs beside the budget's hook, so its last request may be out before the stop arrives.
    assert served < (5100 if name == "goal" else 4100)
    if name == "goal":  # the stop may cut off a judge whose answer was already on its way
        assert served - run.metrics.input_tokens in (0, 1000)
        assert "response_cut" in run.metrics.incomplete_reasons
    else:
        assert run.metrics.input_tokens == served


def workflow(body):
    script = f"export const meta={{name:'a',description:'a',phases:[]}};\n{body}"
    return {"main": [call("Workflow", {"script": script}, **spends(1)), WAITS]}


def until_settled(budget=None, **options):
    async def main(model):
        with harnesslog.scope(budget=budget):
            async with client_of(model, allowed_tools=["Workflow"], **options) as client:
                await client.query("Go.")
                await until(lambda: model.sink.runs)

    return main


TALKERS = {
    **workflow("for (let i = 0; i < 12; i++) await agent('a' + i); return 1"),
    "subagent": [Forever(say("Done.", **spends(10_000)))],
}


def test_a_dollar_budget_stops_a_workflow_whose_agents_call_no_tool(record):
    result = record(TALKERS, until_settled(Budget(usd=0.05)))
    [run] = result.runs
    assert (run.status, warnings_of(run)) == ("stopped", {"limit_reached"})
    assert run.metrics.input_tokens == result.model.ledger.total().input_tokens < 50_000


def test_a_stopped_workflow_that_saves_no_files_is_never_short_and_complete(record):
    result = record(TALKERS, until_settled(Budget(tokens=25_000), extra_args={"no-session-persistence": None}))
    [run] = result.runs
    assert run.status == "stopped"
    if run.metrics.input_tokens != result.model.ledger.total().input_tokens:
        assert "unseen_calls" in run.metrics.incomplete_reasons


def test_a_workflow_that_throws_is_a_warning(record):
    [run] = record(workflow("throw new Error('boom')"), until_settled()).runs
    assert warnings_of(run) == {"subagent_failed"}


@pytest.mark.binary
def test_a_call_that_a_model_may_have_judged_unseen_makes_the_run_incomplete():
    with recording([shell("python3 -c pass"), Forever("Done.")]) as (model, runs):
        asyncio.run(chat("Go.", permission_mode="auto", allowed_tools=[])(model))
    assert runs[0].metrics.incomplete_reasons == ["unseen_calls"]


@pytest.mark.parametrize("rows_left", [0, 1])
def test_an_import_without_totals_that_lacks_a_nested_agents_work_says_so(record, rows_left):
    def delegate(prompt):
        return call("Agent", {"description": "d", "prompt": prompt, "run_in_background": False}, **spends(1))

    def agent(request):
        first, *later = request.body["messages"]
        is_last = "INNER" in json.dumps(first) or any(said["role"] == "assistant" for said in later)
        return say("Done.", **spends(5000)) if is_last else delegate("INNER")

    files = record({"main": [delegate("a"), "Done."], "subagent": [Forever(agent)]}, chat("Go.")).files
    [main] = files.glob("*/*.jsonl")
    main.write_text("".join(line for line in main.read_text().splitlines(True) if '"cost-state"' not in line[:30]))
    [cut] = [path for path in files.rglob("agent-*.jsonl") if "INNER" in path.read_text().splitlines()[0]]
    cut.write_text("".join(cut.read_text().splitlines(True)[:rows_left]))
    harnesslog.import_runs([files], sinks=[sink := MemorySink()], strict=False)
    assert [run.metrics.incomplete_reasons for run in sink.runs] == [["unseen_calls"]]


def limits(**values):
    told = {"status": "rejected", "reset": str(int(time.time()) + 7200), "representative-claim": "five_hour", **values}
    return {f"anthropic-ratelimit-unified-{name.replace('_', '-')}": value for name, value in told.items()}


@pytest.mark.parametrize(
    ("step", "env", "cause", "warnings"),
    [
        (say("Done.", headers=limits(overage_status="allowed")), LOGIN, None, set()),
        (HttpError(429, headers=limits(overage_status="rejected")), LOGIN, "plan_limit", {"rate_limited", "error"}),
        (
            HttpError(400, "You have reached your specified workspace API usage limits."),
            {},
            "billing",
            {"retry", "error"},
        ),
        (HttpError(403, "Request not allowed"), {}, "forbidden", {"error"}),
    ],
    ids=["extra_usage", "plan", "spending_cap", "region"],
)
def test_a_limit_is_named_for_what_it_is(record, step, env, cause, warnings):
    result = record([Forever(step)], chat("Go.", env=env))
    told = [(run.error and run.error.type, warnings_of(run), run.metrics.complete) for run in result.both]
    of_the_plan = {"quota_low"} if env else set()  # only the stream has the plan's windows
    assert told == [(cause, warnings | of_the_plan, True), (cause, warnings, True)]


@pytest.mark.parametrize(
    ("status", "options"),
    [
        (403, {"env": {"CLAUDE_CODE_USE_BEDROCK": "1", "AWS_REGION": "us-east-1"}}),
        (401, {"env": {"ANTHROPIC_API_KEY": ""}, "settings": json.dumps({"apiKeyHelper": "echo key-$(date +%s%N)"})}),
    ],
    ids=["cloud", "helper"],
)
def test_credentials_that_renew_are_never_an_error(record, status, options):
    heard = []
    result = record(
        [HttpError(status, "The token is expired"), "Done."], chat("Go.", **options), on_warning=heard.append
    )
    for run in result.both if status == 403 else result.runs:  # the transcript does not log a helper's 401
        assert {warning.type: warning.severity for warning in run.warnings} == {
            "auth_failure": "notice",
            "retry": "notice",
        }
        assert run.metrics.complete
    assert {warning.type: warning.severity for warning in heard} == {"auth_failure": "warning", "retry": "notice"}


def test_a_safeguards_fallback_is_a_change_of_model(record, monkeypatch):
    def with_category(event, sse=api.sse):
        if event["type"] == "message_delta" and event["delta"]["stop_reason"] == "refusal":
            event = copy.deepcopy(event)
            event["delta"]["stop_details"] = {"type": "refusal", "category": "cyber", "explanation": None}
        return sse(event)

    monkeypatch.setattr(api, "sse", with_category)
    refuse = say("Refused ", stop_reason="refusal")
    result = record([refuse, refuse, "Answer."], chat("Go.", model="claude-opus-5-6"))
    for run in result.both:
        assert (run.content, warnings_of(run), run.metrics.complete) == ("Answer.", {"retry", "model_changed"}, True)
        assert ([attempt.cause for attempt in run.attempts], run.metrics.input_tokens) == (
            ["refusal"] * 2,
            result.model.ledger.total().input_tokens,
        )


@pytest.mark.parametrize("where", ["user", "project", "option"])
def test_saving_that_the_settings_switch_off_is_no_failure(record, where):
    text = json.dumps({"env": {"CLAUDE_CODE_SKIP_PROMPT_HISTORY": "1"}})

    async def main(model):
        folder = {"user": model.config_dir, "project": model.cwd / ".claude", "option": model.cwd}[where]
        folder.mkdir(exist_ok=True)
        (folder / "settings.json").write_text(text)
        await ask(model, **({"settings": "settings.json"} if where == "option" else {"setting_sources": [where]}))

    result = record(["Done."], main)
    assert ([run.warnings for run in result.runs], result.imported) == ([[]], [])


@pytest.mark.parametrize(("model", "provider"), [("qwen3-coder", None), ("claude-sonnet-5-6", "anthropic")])
def test_a_base_url_alone_does_not_make_anthropic_the_provider(record, model, provider):
    result = record(["Done."], chat("Go.", model=model))
    assert {(run.model_provider, run.model_calls[0].provider) for run in result.both} == {(provider, provider)}


def test_a_turn_that_is_interrupted_before_its_first_byte_has_no_known_cost(record):
    async def main(model):
        async with client_of(model) as client:
            await client.query("Go.")
            await until(lambda: model.ledger)
            await client.interrupt()
            await read_turn(client)

    result = record([say("Late.", delay=30)], main)
    assert [(run.metrics.input_tokens, run.metrics.cost) for run in result.both] == [(None, None)] * 2


async def urgent(text):
    yield {"type": "user", "message": {"role": "user", "content": text}, "priority": "now"}


@pytest.mark.parametrize("by", ["interrupt", "urgent prompt"])
def test_a_response_that_is_cut_off_after_its_last_block_is_not_exact(record, monkeypatch, by):
    def render(*args):
        whole = real(*args)
        return replace(whole, opening=[*whole.opening, *whole.closing[:-2]])

    async def main(model):
        async with client_of(model, include_partial_messages=True) as client:
            await client.query("Go.")
            async for message in client.receive_response():
                if isinstance(message, sdk.StreamEvent) and message.event["type"] == "content_block_stop":
                    monkeypatch.undo()
                    await (client.interrupt() if by == "interrupt" else client.query(urgent("Now.")))
            if by != "interrupt":
                await read_turn(client)

    real = api.render
    monkeypatch.setattr(api, "render", render)
    result = record([say("Half.", usage=Tokens(1000, 500), fault="hang"), Forever("Done.")], main)
    for run in (result.runs[0], result.imported[0]):
        assert (run.status, run.metrics.input_tokens) == ("cancelled", 1000)
        assert run.metrics.incomplete_reasons == ["response_cut"]


def test_a_turn_that_an_urgent_prompt_ends_after_its_tool_is_not_lost(record):
    async def main(model):
        async with client_of(model) as client:
            await client.query("Go.")
            await until((model.cwd / "go.started").exists)
            await client.query(urgent("Now."))
            await until(
                lambda: any(b'"Now."' in path.read_bytes() for path in model.config_dir.glob("projects/**/*.jsonl"))
            )
            (model.cwd / "go").touch()
            await read_turn(client)
            await read_turn(client)

    result = record([shell(until_file("go")), Forever("Done.")], main)
    assert [(run.status, run.metrics.complete) for run in result.both] == [("cancelled", True), ("completed", True)] * 2


@pytest.mark.binary
def test_a_prompt_behind_a_clear_that_nobody_saw_run_is_lost_and_not_cancelled():
    async def main(model):
        async with client_of(model) as client:
            await client.query("One.")
            await until((model.cwd / "go.started").exists)
            for prompt in ("/clear", "Two."):
                await client.query(prompt)
            asyncio.get_running_loop().call_later(0.5, (model.cwd / "go").touch)

    with recording([shell(until_file("go")), Forever("Done.")]) as (model, runs):
        asyncio.run(main(model))
    assert len(model.ledger) == 3
    assert (runs[-1].input, runs[-1].status, runs[-1].metrics.input_tokens) == ("Two.", "lost", None)
