"""A cassette on another machine, and programs at the edge of what it holds."""

import asyncio
import gzip
import os
import shutil
import sys
from datetime import UTC, datetime

import claude_agent_sdk as sdk
import httpx
import openai
import pytest
import zstandard
from openai_codex import Codex, CodexConfig

from harnesslog import Run
from harnesslog.testing import (
    DUMMY_KEY,
    CassetteError,
    ScriptedClaude,
    ScriptedCodex,
    assert_snapshot,
    call,
    say,
    use_cassette,
)
from tests.testing.cassette.test_replay import answer, codex_of, options_of

NOWHERE = "http://127.0.0.1:1/v1"  # a replay connects to nothing


@pytest.fixture
def path(tmp_path):
    return tmp_path / "test.jsonl"


def client_of(serve):
    http = httpx.Client(transport=httpx.MockTransport(serve), follow_redirects=True)
    return openai.OpenAI(base_url=NOWHERE, api_key=DUMMY_KEY, http_client=http)


def respond(url, prompt):
    return openai.OpenAI(base_url=url, api_key=DUMMY_KEY).responses.create(model="m", input=prompt).output_text


@pytest.mark.parametrize(("recorded_in", "replayed_in"), [(".", "tests"), ("tests", "."), ("..", "."), (".", "..")])
def test_a_clone_replays_from_any_folder_with_its_snapshot(tmp_path, monkeypatch, recorded_in, replayed_in):
    def program(project, folder, url):
        monkeypatch.chdir(project / folder)
        with use_cassette(project / "tests" / "test.jsonl") as cassette:
            said = respond(url, f"Read {project}/tests/data.txt and {sys.prefix}/lib.")
        assert_snapshot(cassette.runs, project / "tests" / "test.runs.json")
        return said

    first, clone = tmp_path / "one" / "alices-shop", tmp_path / "two" / "build"
    (first / "tests").mkdir(parents=True)
    (first / "pyproject.toml").touch()
    with ScriptedCodex([f"I read {first}/tests/data.txt."]) as model:
        program(first, recorded_in, model.url)
    assert not [file for file in (first / "tests").iterdir() if "alices" in file.read_text()]

    shutil.copytree(first, clone)
    monkeypatch.setattr(sys, "prefix", "/usr/local")
    assert program(clone, replayed_in, NOWHERE) == f"I read {clone}/tests/data.txt."


@pytest.mark.parametrize(
    ("first", "second"), [("/root", "/home/bo"), ("/home/bo", "/root"), ("/tmp/x/home", "/home/bo")]
)
def test_a_snapshot_holds_for_another_user(tmp_path, monkeypatch, first, second):
    for home in (first, second):
        monkeypatch.setenv("HOME", home)  # only as a name: nothing is read there
        run = Run(run_id="r", status="completed", started_at=datetime.now(UTC), content=f"In {home}/.claude/plans.")
        assert_snapshot(run, tmp_path / "runs.json")
    assert "In <home>/.claude/plans." in (tmp_path / "runs.json").read_text()


@pytest.mark.binary
def test_a_schema_counts_whatever_its_properties_are_called(path):
    def ask(kind, model=None):
        schema = {"type": "object", "properties": {"env": {"type": kind}}}
        answer("Go.", options_of(model, output_format={"type": "json_schema", "schema": schema}))

    with ScriptedClaude([call("StructuredOutput", {"env": "test"}), "Done."]) as model, use_cassette(path):
        ask("string", model)
    with pytest.raises(CassetteError, match="integer"), use_cassette(path):
        ask("integer")


def test_a_recording_in_which_less_was_masked_still_matches(path, monkeypatch):
    prompt = "Say open the gate to shop-test-database."
    monkeypatch.setenv("GATE_PASSWORD", "open the gate")
    with ScriptedCodex(["Done."]) as model, use_cassette(path):
        respond(model.url, prompt)
    monkeypatch.setenv("POSTGRES_PASSWORD", "shop-test-database")
    with use_cassette(path):
        assert respond(NOWHERE, prompt) == "Done."


def test_a_word_that_is_a_secret_only_here_still_matches(path, monkeypatch):
    with ScriptedCodex(["Done."]) as model, use_cassette(path):
        respond(model.url, "Migrate shop-test-database.")
    monkeypatch.setenv("POSTGRES_PASSWORD", "shop-test-database")
    with use_cassette(path):
        assert respond(NOWHERE, "Migrate shop-test-database.") == "Done."
    with pytest.raises(CassetteError) as raised, use_cassette(path):
        respond(NOWHERE, "Drop shop-test-database.")
    assert '+ "Drop [REDACTED]."' in str(raised.value)


def test_the_openai_client_needs_no_key_in_a_replay(path):
    with ScriptedCodex(["Done."]) as model, use_cassette(path):
        respond(model.url, "Go.")
    with use_cassette(path):
        assert openai.OpenAI(base_url=NOWHERE).responses.create(model="m", input="Go.").output_text == "Done."
    assert "OPENAI_API_KEY" not in os.environ


def test_a_redirect_is_replayed_and_every_value_of_a_query_counts(path):
    def serve(request):
        if request.url.path == "/v1/responses/old":
            return httpx.Response(307, headers={"location": "http://127.0.0.1:1/v1/responses/new"})
        return httpx.Response(200, json={"id": "new"})

    def retrieve(include):
        return client_of(serve).responses.retrieve("old", include=include).id

    for mode in ("all", "none"):
        with use_cassette(path, mode):
            assert retrieve(["a", "b"]) == "new"
    with pytest.raises(CassetteError, match="include"), use_cassette(path):
        retrieve(["a", "c"])


@pytest.mark.slow
def test_a_request_that_timed_out_times_out_again(path):
    async def program(url, timeout):
        client = openai.AsyncOpenAI(base_url=url, api_key=DUMMY_KEY, max_retries=0)
        await asyncio.wait_for(client.responses.create(model="m", input="Go."), timeout)

    with ScriptedCodex([say("Late.", delay=60)]) as model, use_cassette(path), pytest.raises(TimeoutError):
        asyncio.run(program(model.url, 3))
    with use_cassette(path) as cassette, pytest.raises(TimeoutError):
        asyncio.run(program(NOWHERE, 0.5))
    assert [run.status for run in cassette.runs] == ["cancelled"]
    with pytest.raises(CassetteError, match="had cancelled"), use_cassette(path, patience=0):
        asyncio.run(program(NOWHERE, None))


@pytest.mark.binary
def test_a_client_from_before_the_block_cannot_reach_the_model(path):
    async def ask(options):
        async with sdk.ClaudeSDKClient(options) as client:
            with pytest.raises(CassetteError, match="opened before"), use_cassette(path):
                await client.query("Go.")

    with ScriptedClaude(["Done."]) as claude, ScriptedCodex(["Done."]) as codex, codex_of(codex) as client:
        asyncio.run(ask(options_of(claude)))
        with pytest.raises(CassetteError, match="opened before"), use_cassette(path):
            client.thread_start().run("Go.")
    assert (len(claude.ledger), len(codex.ledger), path.exists()) == (0, 0, False)


@pytest.mark.binary
def test_an_open_client_fails_early_only_for_a_prompt_that_it_left_out(path):
    with ScriptedCodex(["Done."]) as model, use_cassette(path), codex_of(model) as client:
        client.thread_start().run("Go.")
    with use_cassette(path) as cassette, codex_of() as client:
        with pytest.raises(CassetteError, match="turn/start"):
            cassette.raise_unused(but_for_teardown=True)
        client.thread_start().run("Go.")
        cassette.raise_unused(but_for_teardown=True)


@pytest.mark.binary
def test_text_that_looks_like_the_files_own_marks_comes_back_whole(path):
    text = 'A\u2028B\r\n"«n»" «time» «id1» 2026-01-02T03:04:05Z {"took_ms":12} \\ \x1b[0m 😀'
    with ScriptedClaude([text]) as model, use_cassette(path):
        recorded = answer(text, options_of(model))
    with use_cassette(path):
        assert answer(text, options_of()) == recorded == text


def test_half_a_surrogate_pair_does_not_lose_the_recording(path):
    with ScriptedCodex(["Cut \ud83d"]) as model, use_cassette(path):
        respond(model.url, "Go.")
    with use_cassette(path):
        assert respond(NOWHERE, "Go.").startswith("Cut ")


@pytest.mark.binary
def test_the_credentials_of_servers_and_providers_stay_out(path):
    def program(value, claude=None, codex=None):
        servers = {"db": {"command": "false", "args": ["--access-token", value, "--read-only"]}}
        answer("Go.", options_of(claude, mcp_servers=servers))
        overrides = (
            f'model_providers.scripted.http_headers={{"X-Team"="{value}"}}',
            f"shell_environment_policy.set.DSN={value}",
        )
        with Codex(codex.config(*overrides) if codex else CodexConfig(config_overrides=overrides)) as client:
            return client.thread_start().run("Go.").final_response

    with ScriptedClaude(["Done."]) as claude, ScriptedCodex(["Done."]) as codex, use_cassette(path):
        program("opensesame", claude, codex)
    assert "opensesame" not in path.read_text()
    assert "--read-only" in path.read_text()
    with use_cassette(path):
        assert program("dummy") == "Done."


@pytest.mark.parametrize(("encoding", "compress"), [("gzip", gzip.compress), ("zstd", zstandard.compress)])
def test_a_compressed_response_is_kept_as_text(path, encoding, compress):
    response = httpx.Response(200, headers={"content-encoding": encoding}, stream=httpx.ByteStream(compress(b"Plain.")))
    for mode in ("all", "none"):
        with use_cassette(path, mode):
            assert client_of(lambda request: response).files.content("file").text == "Plain."
    assert "Plain." in path.read_text()


@pytest.mark.parametrize("is_secret", [False, True])
def test_logprobs_keep_their_tokens_unless_those_spell_a_secret(path, monkeypatch, is_secret):
    pieces = ["opense", "same-42"]
    entries = [{"token": piece, "logprob": -1, "bytes": list(piece.encode())} for piece in pieces]
    body = {"choices": [{"logprobs": {"content": [{**entry, "top_logprobs": [entry]} for entry in entries]}}]}
    monkeypatch.setenv("DB_PASSWORD" if is_secret else "GREETING", "".join(pieces))
    for mode in ("all", "none"):
        with use_cassette(path, mode):
            client = client_of(lambda request: httpx.Response(200, json=body))
            replayed = client.chat.completions.create(model="m", messages=[]).to_dict(warnings=False)
    assert (replayed == body) is not is_secret
    assert ("opense" in path.read_text(), "111,112,101" in path.read_text()) == (not is_secret, not is_secret)


def test_a_cassette_may_be_entered_with_async_with(path):
    async def program(url):
        async with use_cassette(path), openai.AsyncOpenAI(base_url=url, api_key=DUMMY_KEY) as client:
            return (await client.responses.create(model="m", input="Go.")).output_text

    with ScriptedCodex(["Done."]) as model:
        assert asyncio.run(program(model.url)) == "Done."
    assert asyncio.run(program(NOWHERE)) == "Done."
