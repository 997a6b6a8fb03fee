"""What a replay lets through, what it refuses, and what it leaves alone."""

import asyncio
import json
import os
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import anyio
import claude_agent_sdk as sdk
import httpx
import openai
import pytest
from openai_codex import AsyncCodex, Codex, CodexConfig

import harnesslog
from harnesslog.control.supervisors import Supervisor
from harnesslog.sinks import MemorySink
from harnesslog.testing import (
    DUMMY_KEY,
    CassetteError,
    Forever,
    HttpError,
    Reply,
    ScriptedClaude,
    ScriptedCodex,
    call,
    say,
    shell,
    use_cassette,
)
from harnesslog.testing.cassette.player import Player

pytestmark = pytest.mark.binary

MODEL = "claude-sonnet-5-6"


@pytest.fixture
def path(tmp_path):
    return tmp_path / "cassettes" / "test.jsonl"


def options_of(model=None, /, **options):
    """With no model, the options of a machine that has no binary and no key."""
    options = {"model": MODEL, "allowed_tools": ["Bash"], "setting_sources": [], **options}
    return model.options(**options) if model else sdk.ClaudeAgentOptions(**options, cli_path="/nowhere/claude")


async def ask(prompt, options):
    return [message async for message in sdk.query(prompt=prompt, options=options)]


def answer(prompt, options):
    """The news that a stop has ended a command may come after the result."""
    return [each for each in asyncio.run(ask(prompt, options)) if isinstance(each, sdk.ResultMessage)][-1].result


def codex_of(model=None):
    return Codex(model.config() if model else CodexConfig(codex_bin="/nowhere/codex"))


def echo(request):
    return "about apples" if "Tell of apples" in json.dumps(request.body) else "about pears"


@pytest.fixture(scope="module")
def both(tmp_path_factory, binary):
    """A cassette with one Claude query and two Codex turns."""
    path = tmp_path_factory.mktemp("both") / "both.jsonl"
    with ScriptedClaude(["Hello."]) as claude, ScriptedCodex(["One.", "Two."]) as codex, use_cassette(path, "all"):
        use_both(claude, codex)
    return path


def use_both(claude=None, codex=None, prompt="Greet me.", turns=("First.", "Second."), thread=None, **options):
    with codex_of(codex) as client:
        started = client.thread_start(**thread or {})
        answers = [started.run(turn).final_response for turn in turns]
    return [*answers, answer(prompt, options_of(claude, **{"system_prompt": "Be brief.", **options}))]


def test_a_replay_starts_no_process_and_touches_neither_the_network_nor_the_home(both):
    program = f"""
import os, sys
from harnesslog.testing import use_cassette
def audit(event, arguments):
    at_home = event in ("open", "os.listdir", "os.scandir") and os.environ["HOME"] in str(arguments[0])
    if at_home or event in ("subprocess.Popen", "socket.connect"):
        print(event, arguments)
with use_cassette({str(both)!r}, "none") as cassette:
    from tests.testing.cassette.test_replay import use_both
    sys.addaudithook(audit)
    print(use_both(), [run.content for run in cassette.runs])
"""
    done = subprocess.run(
        [sys.executable, "-c", program], capture_output=True, text=True, cwd=Path(__file__).parents[3]
    )
    assert done.stdout == "['One.', 'Two.', 'Hello.'] ['One.', 'Two.', 'Hello.']\n", done.stderr


@pytest.mark.parametrize(
    ("change", "shown"),
    [
        ({"prompt": "Greet us."}, '- "Greet me."\n  + "Greet us."'),
        ({"system_prompt": "Be long."}, '- "Be brief."\n  + "Be long."'),
        ({"model": "claude-opus-5-6"}, '+ "claude-opus-5-6"'),
        ({"allowed_tools": ["Bash", "Write"]}, '+ "Write"'),
        ({"agents": {"helper": sdk.AgentDefinition("Helps", "Help.")}}, "request.agents"),
        ({"turns": ["First.", "Other."]}, '- "Second."\n  + "Other."'),
        ({"turns": ["Second.", "First."]}, "turn/start"),
        ({"turns": ["First.", "Second.", "Third."]}, "does not have"),
        ({"turns": ["First."]}, "did not do all"),
        ({"thread": {"model": "gpt-5.5"}}, '+ "gpt-5.5"'),
        ({"thread": {"developer_instructions": "Rhyme."}}, '+ "Rhyme."'),
    ],
)
def test_a_change_fails_at_the_end_of_the_block_even_if_the_program_swallows_it(both, change, shown):
    with pytest.raises(CassetteError) as raised, use_cassette(both, "none"), suppress(Exception):
        use_both(**change)
    assert shown in str(raised.value)
    assert len(str(raised.value)) < 1000


def test_a_connection_too_few_or_too_many_fails(both):
    with pytest.raises(CassetteError, match="a claude connection"), use_cassette(both, "none"):
        pass
    with pytest.raises(CassetteError, match="has none left"), use_cassette(both, "none"):
        use_both()
        use_both()


@pytest.mark.parametrize("first", ["before", "inside"])
def test_the_programs_own_recorder_gets_the_same_runs(both, first):
    sink, cassette = MemorySink(), use_cassette(both, "none")
    if first == "before":
        with harnesslog.instrument([sink]), cassette:
            use_both()
    else:
        with cassette, harnesslog.instrument([sink]):
            use_both()
    assert sorted(sink.runs, key=lambda run: run.started_at) == cassette.runs
    assert [run.content for run in cassette.runs] == ["One.", "Two.", "Hello."]


def test_trio_and_the_async_codex_client_replay_too(both):
    async def turns():
        async with AsyncCodex(CodexConfig(codex_bin="/nowhere/codex")) as codex:
            thread = await codex.thread_start()
            return [(await thread.run(prompt)).final_response for prompt in ("First.", "Second.")]

    with use_cassette(both, "none"):
        messages = anyio.run(ask, "Greet me.", options_of(system_prompt="Be brief."), backend="trio")
        assert (messages[-1].result, asyncio.run(turns())) == ("Hello.", ["One.", "Two."])


def test_the_program_sees_the_same_messages(path):
    with ScriptedClaude([shell("pwd; echo '«cwd» «id1»'"), "Done."]) as model:
        seen = []
        for mode in ("all", "none"):
            with use_cassette(path, mode):
                seen.append(asyncio.run(ask("Go.", options_of(model, include_partial_messages=True))))
    assert seen[0] == seen[1]
    assert "compact" in seen[0][0].data["slash_commands"]
    assert len(model.ledger) == 2


def test_a_program_that_waits_for_what_cannot_come_fails(path):
    async def chat(options, prompts):
        async with sdk.ClaudeSDKClient(options) as client:
            for prompt in prompts:
                if prompt:
                    await client.query(prompt)
                [message async for message in client.receive_response()]

    with ScriptedClaude(["One.", "Two."]) as model, use_cassette(path):
        asyncio.run(chat(options_of(model), ["First.", "Second."]))
    with pytest.raises(CassetteError, match=r"waits for a message.*Second\."), use_cassette(path, patience=0.1):
        asyncio.run(chat(options_of(), ["First.", None]))


def test_a_machine_that_stalls_does_not_use_up_the_patience(path, monkeypatch):
    def stalling(player, look=Player.next):
        if (
            player.cursor.blocker
            and player.cursor.blocker.kind == "end_input"
            and not player.cursor.ready
            and not stalls
        ):
            stalls.append(time.sleep(0.7))
        return look(player)

    stalls = []

    with ScriptedClaude(["One."]) as model, use_cassette(path):
        asyncio.run(ask("Go.", options_of(model)))
    monkeypatch.setattr(Player, "next", stalling)
    with use_cassette(path, patience=0.5):
        assert asyncio.run(ask("Go.", options_of()))[-1].result == "One."
    assert stalls


def test_a_codex_turn_that_is_no_longer_interrupted_fails(path):
    def stream(codex, interrupt):
        turn = codex.thread_start().turn("Go.")
        for event in turn.stream():
            if interrupt and event.method == "item/agentMessage/delta":
                interrupt = False
                turn.interrupt()

    with ScriptedCodex([say("Never ends.", fault="hang")]) as model, use_cassette(path), codex_of(model) as codex:
        stream(codex, True)
    with pytest.raises(CassetteError, match="turn/interrupt"), use_cassette(path, patience=0.1), codex_of() as codex:
        stream(codex, False)


def test_claude_connections_are_matched_by_content(path):
    async def at_once(model, *topics):
        replies = await asyncio.gather(*(ask(f"Tell of {topic}.", options_of(model)) for topic in topics))
        return [messages[-1].result for messages in replies]

    with ScriptedClaude([Forever(echo)]) as model, use_cassette(path) as recorded:
        asyncio.run(at_once(model, "apples", "pears"))
    with use_cassette(path) as replayed:
        assert asyncio.run(at_once(None, "pears", "apples")) == ["about pears", "about apples"]
    assert [run.model_dump(include={"input", "content", "metrics", "started_at"}) for run in replayed.runs] == [
        run.model_dump(include={"input", "content", "metrics", "started_at"}) for run in recorded.runs
    ]


@pytest.mark.parametrize("shared", [True, False], ids=["one client", "a client each"])
def test_codex_threads_are_matched_by_content(path, shared):
    def tell(model, topics, workers):
        def one(topic):
            codex = client or codex_of(model)
            thread = codex.thread_start()
            barrier.wait(60)
            try:
                return thread.run(f"Tell of {topic}.").final_response
            finally:
                if not shared:
                    codex.close()

        client, barrier = codex_of(model) if shared else None, threading.Barrier(workers)
        with ThreadPoolExecutor(workers) as pool:
            answers = list(pool.map(one, topics))
        if shared:
            client.close()
        return answers

    with ScriptedCodex([Forever(echo)]) as model, use_cassette(path):
        tell(model, ["apples", "pears"], 1)
    for topics, workers in ((["pears", "apples"], 1), (["pears", "apples"], 2), (["apples", "pears"], 2)):
        with use_cassette(path) as cassette:
            assert tell(None, topics, workers) == [f"about {topic}" for topic in topics]
        runs = cassette.runs
        assert [(run.input, run.content) for run in runs] == [(f"Tell of {t}.", f"about {t}") for t in sorted(topics)]
        assert len({run.native_session_id for run in runs}) == 2
        assert [run.metrics.input_tokens for run in runs] == [served.usage.input_tokens for served in model.ledger]


def test_temporary_folders_are_mapped_to_this_runs(path, tmp_path_factory):
    old, new = tmp_path_factory.mktemp("old"), tmp_path_factory.mktemp("new")
    with ScriptedClaude([shell(f"ls {old}/in"), f"See {old}/out.txt."]) as model, use_cassette(path):
        answer(f"Look in {old}/in.", options_of(model))
    assert old.name not in path.read_text()
    with use_cassette(path) as cassette:
        assert answer(f"Look in {new}/in.", options_of()) == f"See {new}/out.txt."
    assert cassette.runs[0].tools[0].arguments["command"] == f"ls {new}/in"
    with pytest.raises(CassetteError), use_cassette(path):
        answer(f"Look in {new}/elsewhere.", options_of())


def test_tools_run_again_only_if_asked_and_then_have_to_agree(path):
    calls = []

    def options(model=None, total="3", description="Adds"):
        @sdk.tool("add", description, {"a": int})
        async def add(arguments):
            calls.append("tool")
            return {"content": [{"type": "text", "text": total}]}

        async def hook(*_):
            calls.append("hook")
            return {}

        servers = {"calc": sdk.create_sdk_mcp_server("calc", tools=[add])}
        hooks = {"PreToolUse": [sdk.HookMatcher(hooks=[hook])]}
        return options_of(model, mcp_servers=servers, hooks=hooks, allowed_tools=["mcp__calc__add"])

    with ScriptedClaude([call("mcp__calc__add", {"a": 1}), "Done."]) as model, use_cassette(path):
        answer("Add.", options(model))
    with use_cassette(path):
        assert answer("Add.", options(total="4")) == "Done."
    assert calls == ["hook", "tool", "hook"]
    calls.pop()
    with use_cassette(path, rerun_callbacks=True):
        answer("Add.", options())
    assert calls == ["hook", "tool"] * 2
    with pytest.raises(CassetteError, match=r'(?s)tools/call.*\+ "4"'), use_cassette(path, rerun_callbacks=True):
        answer("Add.", options(total="4"))
    with pytest.raises(CassetteError, match=r"(?s)tools/list.*Sums"), use_cassette(path):
        answer("Add.", options(description="Sums"))


def test_no_secret_or_home_gets_in_even_in_fragments(path):
    secret, home = "hunter2-" + "zq" * 20, os.path.expanduser("~")
    text = f"The password is {secret} and it is kept in {home}/notes.txt."
    env = {"DB_PASSWORD": secret}
    with ScriptedClaude([text]) as claude, ScriptedCodex([text] * 3) as codex, use_cassette(path):
        answer(f"Is it {secret}?", options_of(claude, env=env, include_partial_messages=True))
        with Codex(codex.config(env=env)) as client:
            client.thread_start().run("Go.")
        api = openai.OpenAI(base_url=codex.url, api_key=secret)
        list(api.responses.create(model="gpt-5.5", input="Go.", stream=True))
        list(api.chat.completions.create(model="gpt-5.5", messages=[{"role": "user", "content": "Go."}], stream=True))
    saved = path.read_text()
    assert not [private for private in ("hunter2", "zqzq", home, home[-12:], DUMMY_KEY) if private in saved]

    with pytest.raises(CassetteError, match="did not do all"), use_cassette(path):
        said = answer("Is it dummy?", options_of(include_partial_messages=True))
    assert said == text.replace(secret, "[REDACTED]")


def test_no_secret_of_a_server_or_a_thread_gets_in(path):
    servers = {"a": {"command": "true", "env": {"TENANT_TOKEN": "made-up-0011"}}}
    config = {"shell_environment_policy.set": {"TENANT_TOKEN": "made-up-0012"}}
    with (
        ScriptedClaude(["Saw made-up-0011."]) as claude,
        ScriptedCodex(["Saw made-up-0012."]) as codex,
        use_cassette(path),
    ):
        answer("Go.", options_of(claude, mcp_servers=servers))
        with Codex(codex.config()) as client:
            client.thread_start(config=config).run("Go.")
    assert "Saw [REDACTED]." in path.read_text() and "made-up" not in path.read_text()


def test_recording_again_changes_only_the_last_line(path):
    saved = []
    for _ in range(2):
        with ScriptedClaude(["Hello."]) as model, use_cassette(path, "all"):
            answer("Go.", options_of(model))
        saved.append(path.read_text().splitlines())
    assert sorted(saved[0][:-1]) == sorted(saved[1][:-1])
    assert path.stat().st_size < 14_000


def test_a_block_that_fails_leaves_the_file_as_it_was(path, both):
    with pytest.raises(KeyError), use_cassette(path):
        raise KeyError
    assert not path.exists()
    before = both.read_bytes()
    with pytest.raises(KeyError), use_cassette(both, "all"):
        raise KeyError
    assert both.read_bytes() == before


def test_a_missing_cassette_fails_in_ci(path, monkeypatch):
    monkeypatch.setenv("CI", "true")
    with pytest.raises(CassetteError, match="does not exist"), use_cassette(path):
        pass


def test_a_bom_and_crlf_read_like_a_clean_file(both, tmp_path):
    (path := tmp_path / "windows.jsonl").write_bytes(b"\xef\xbb\xbf" + both.read_bytes().replace(b"\n", b"\r\n\r\n"))
    with use_cassette(path, "none"):
        assert use_both() == ["One.", "Two.", "Hello."]


@pytest.mark.parametrize(
    ("damage", "said"),
    [
        (lambda data: b"", "not a harnesslog cassette"),
        (lambda data: b"interactions: []\n", "not a harnesslog cassette"),
        (lambda data: b"\xff\xfe\x00", "not a harnesslog cassette"),
        (lambda data: data.replace(b":1}", b":2}", 1), "Upgrade harnesslog"),
        (lambda data: data.replace(b'"args":', b'"arguments":'), "damaged"),
        (lambda data: data[: len(data) // 2], "damaged"),
        (lambda data: data.replace(b'\n{"close":null}', b"", 1), "damaged"),
        (lambda data: data.replace(b'\n{"close"', b"\n<<<<<<< HEAD\n{", 1), r"line \d+ is not valid JSON"),
    ],
)
def test_a_file_that_cannot_be_played_says_why_and_is_kept(both, tmp_path, damage, said):
    (path := tmp_path / "bad.jsonl").write_bytes(data := damage(both.read_bytes()))
    with pytest.raises(CassetteError, match=said), use_cassette(path):
        pass
    assert path.read_bytes() == data


def test_a_request_whose_response_was_edited_away_does_not_hang(both, tmp_path):
    (path := tmp_path / "bad.jsonl").write_text(both.read_text().replace('"control_response"', '"edited"'))
    with pytest.raises(CassetteError, match="waits for a message"), use_cassette(path, patience=0.1):
        use_both()


def test_the_openai_client_replays_with_its_errors_and_other_traffic_stays_out(path):
    async def stream(url):
        client = openai.AsyncOpenAI(base_url=url, api_key="another-key")
        return [event.type async for event in await client.responses.create(model="m", input="Hi.", stream=True)]

    def program(url, prompt="Hi."):
        client = openai.OpenAI(base_url=url, api_key=DUMMY_KEY)
        with pytest.raises(openai.AuthenticationError) as refused:
            client.responses.create(model="m", input=prompt)
        assert httpx.post(f"{model.url}/traces", json={}).status_code == 404
        return str(refused.value), asyncio.run(stream(url))

    with ScriptedCodex([HttpError(401, "Bad key"), "Hello."]) as model:
        with use_cassette(path) as first:
            recorded = program(model.url)
        with use_cassette(path) as second:
            assert program("http://127.0.0.1:1/v1") == recorded
        with pytest.raises(CassetteError, match=r'\+ "Ho\."'), use_cassette(path):
            program(model.url, "Ho.")
    assert len(model.ledger) == 2
    assert [run.status for run in second.runs] == [run.status for run in first.runs] == ["failed", "completed"]
    assert "traces" not in path.read_text()


def test_the_runs_of_all_three_harnesses_keep_their_order(path):
    def program(claude, codex, url):
        client = openai.OpenAI(base_url=url, api_key=DUMMY_KEY)
        client.responses.create(model="m", input="First.")
        answer("Second.", options_of(claude))
        client.responses.create(model="m", input="Third.")
        with codex_of(codex) as started:
            started.thread_start().run("Fourth.")

    with ScriptedClaude(["Done."]) as claude, ScriptedCodex(["Done."] * 3) as codex, use_cassette(path):
        program(claude, codex, codex.url)
    with use_cassette(path) as cassette:
        program(None, None, "http://127.0.0.1:1/v1")
    assert [run.input for run in cassette.runs] == ["First.", "Second.", "Third.", "Fourth."]


def test_streamed_text_with_a_folder_and_a_port_comes_back_whole(path):
    def streamed(model):
        texts = []
        for message in asyncio.run(ask("Go.", options_of(model, cwd=os.getcwd(), include_partial_messages=True))):
            event = getattr(message, "event", {})
            if event.get("type") == "content_block_start":
                texts.append("")
            elif event.get("type") == "content_block_delta":
                texts[-1] += event["delta"]["text"]
        return texts

    blocks = [f"It is in {os.getcwd()}/app.", "Open http://localhost:3000 now."]
    with ScriptedClaude([Reply(blocks)]) as model, use_cassette(path):
        assert streamed(model) == blocks
    with use_cassette(path):
        assert streamed(None) == blocks


def test_concurrent_queries_with_in_process_tools_are_matched_by_content(path):
    @sdk.tool("noop", "Does nothing", {})
    async def noop(arguments):
        return {"content": []}

    async def at_once(model, *topics):
        def options():
            servers = {name: sdk.create_sdk_mcp_server(name, tools=[noop]) for name in ("one", "two")}
            return options_of(model, mcp_servers=servers)

        replies = await asyncio.gather(*(ask(f"Tell of {topic}.", options()) for topic in topics))
        return [messages[-1].result for messages in replies]

    with ScriptedClaude([Forever(echo)]) as model, use_cassette(path):
        asyncio.run(at_once(model, "apples", "pears"))
    for topics in (["pears", "apples"], ["apples", "pears"]):
        with use_cassette(path):
            assert asyncio.run(at_once(None, *topics)) == [f"about {topic}" for topic in topics]


@pytest.mark.parametrize(
    ("budget", "command", "status"),
    [
        ({"tokens": 3000}, "echo x", "stopped"),
        ({"seconds": 3}, "sleep 60", "stopped"),
        ({"seconds": 60}, "", "completed"),
    ],
)
def test_a_budget_acts_in_a_replay_as_it_did(path, budget, command, status, monkeypatch):
    def program(claude=None, codex=None):
        with use_cassette(path) as cassette, harnesslog.scope(budget=harnesslog.Budget(**budget)):
            with suppress(sdk.ResultError):
                answer("Go.", options_of(claude))
            with codex_of(codex) as client:
                client.thread_start().run("Go.")
        return [(run.status, run.stop_reason, run.metrics.input_tokens) for run in cassette.runs]

    script = [Forever(shell(command))] if command else ["Done."]
    with ScriptedClaude(script) as claude, ScriptedCodex(script) as codex:
        recorded = program(claude, codex)
    monkeypatch.setattr(time, "time", lambda now=time.time: now() + 86400)
    assert program() == recorded
    assert [run[0] for run in recorded] == [status] * 2


def test_a_deadline_that_passes_between_a_tick_and_its_review_passes_in_the_replay_too(path, monkeypatch):
    def late(supervisor, review=Supervisor.review):
        if supervisor.fold.open_tools:
            time.sleep(max(supervisor.orders.limits.deadline - time.time(), 0))
        review(supervisor)

    def program(model=None):
        with use_cassette(path) as cassette, harnesslog.scope(budget=harnesslog.Budget(seconds=2)):
            with codex_of(model) as client:
                client.thread_start().run("Go.")
            return [run.status for run in cassette.runs]

    with ScriptedCodex([shell("sleep 60")]) as model, monkeypatch.context() as patch:
        patch.setattr(Supervisor, "review", late)
        assert program(model) == ["stopped"]
    assert program() == ["stopped"]


@pytest.mark.parametrize("times", [1, 3])
def test_it_does_not_count_how_often_an_interrupt_is_repeated(path, times):
    async def interrupted(model, times):
        async with sdk.ClaudeSDKClient(options_of(model, include_partial_messages=True)) as client:
            await client.query("Go.")
            async for message in client.receive_response():
                while times and getattr(message, "event", {}).get("type") == "content_block_delta":
                    times -= 1
                    await client.interrupt()

    with ScriptedClaude([say("Never ends.", fault="hang")]) as model, use_cassette(path):
        asyncio.run(interrupted(model, 2))
    with use_cassette(path) as cassette:
        asyncio.run(interrupted(None, times))
    assert [run.status for run in cassette.runs] == ["cancelled"]
