"""A true `flush()` and a run without warnings have to mean that all is well."""

import asyncio
import json
import os
import time

import pytest
from openai_codex import Codex

import harnesslog
from harnesslog.harnesses.codex.relay import Relay
from harnesslog.normalize.codex.live import CodexLive
from harnesslog.runtime import pipeline, secrets
from harnesslog.sinks import JsonlSink, MemorySink, StoreSink
from harnesslog.testing import Forever, ScriptedClaude, ScriptedCodex, shell
from tests.support import recording as claude
from tests.support.collector import wait_until
from tests.support.programs import lines_of
from tests.support.recording import DEADLINE, until_file, warnings_of

pytestmark = pytest.mark.binary


def ask(model, prompt="Go."):
    with Codex(model.config()) as codex:
        return codex.thread_start().run(prompt).final_response


def broken(*arguments, **options):
    raise ZeroDivisionError


def test_a_run_that_cannot_be_built_makes_flush_and_close_false_for_good(monkeypatch):
    with ScriptedCodex([Forever("Done.")]) as model, harnesslog.instrument([sink := MemorySink()]) as recorder:
        with monkeypatch.context() as patch:
            patch.setattr(pipeline, "snapshot", broken)
            ask(model, "Lost.")
            assert not recorder.flush(DEADLINE)
        ask(model, "Kept.")
        with harnesslog.instrument([]) as later:
            assert later.flush(DEADLINE)
        assert not recorder.close(DEADLINE)
    assert [run.input for run in sink.runs] == ["Kept."]


def test_a_fault_in_a_normalizers_question_does_not_end_the_worker(monkeypatch):
    with ScriptedCodex([Forever("Done.")]) as model, harnesslog.instrument([sink := MemorySink()]) as recorder:
        monkeypatch.setattr(CodexLive, "waiting", broken)
        ask(model), ask(model)
        assert not recorder.close(DEADLINE)
    assert [run.status for run in sink.runs] == ["completed"] * 2


def test_a_message_that_the_tap_drops_leaves_its_mark_on_the_run(monkeypatch):
    def drops_usage(self, method, params):
        return broken() if method == "thread/tokenUsage/updated" else notified(self, method, params)

    notified = Relay.notified
    monkeypatch.setattr(Relay, "notified", drops_usage)
    with ScriptedCodex(["Done."]) as model, harnesslog.instrument([sink := MemorySink()]) as recorder:
        assert ask(model) == "Done."
        assert not recorder.close(DEADLINE)
    assert (sink.runs[0].metrics.complete, warnings_of(sink.runs[0])) == (False, {"unrecognized_format"})


def test_content_that_is_lost_to_a_failing_redactor_is_a_loss():
    with ScriptedCodex(["Done."]) as model, harnesslog.instrument([MemorySink()], redact=broken) as recorder:
        ask(model)
        assert not recorder.flush(DEADLINE)


@pytest.mark.parametrize("sink", [StoreSink, JsonlSink])
def test_nobody_waits_for_a_path_that_cannot_be_written_and_the_run_arrives_once_it_can(sink, tmp_path, caplog):
    (blocker := tmp_path / "home").touch()  # permission bits do not stop root
    with ScriptedCodex(["Done."]) as model, harnesslog.instrument([sink(blocker / "runs")]) as recorder:
        ask(model)
        began = time.monotonic()
        assert not recorder.flush(10 * DEADLINE)
        assert time.monotonic() - began < DEADLINE and str(blocker) in caplog.text
        blocker.unlink()
        assert recorder.flush(DEADLINE)


def test_a_run_that_one_of_two_recorders_cuts_short_has_its_warnings_and_a_shared_file_gets_it_once(tmp_path):
    early, late, heard, path = MemorySink(), MemorySink(), [], tmp_path / "runs.jsonl"
    with (
        ScriptedCodex([shell(until_file("go")), "Done."]) as model,
        harnesslog.instrument([late, JsonlSink(path)]),
        Codex(model.config()) as codex,
    ):
        with harnesslog.instrument([early, JsonlSink(path)], on_warning=heard.append), harnesslog.scope() as scope:
            turn = codex.thread_start().turn("Go.")
            wait_until(lambda: any(tool.kind == "shell" for run in scope.runs for tool in run.tools))
        (model.cwd / "go").touch()
        turn.run()
    [cut], [whole] = early.runs, late.runs
    assert (cut.status, cut.metrics.complete, cut.actors[0].status) == ("lost", False, "unfinished")
    assert warnings_of(cut) == {warning.type for warning in heard} == {"error", "tool_effect_unknown"}
    assert (whole.status, warnings_of(whole), lines_of(path)) == ("completed", set(), [whole])


def test_a_clients_secret_is_masked_by_every_recorder_however_many_secrets_follow(monkeypatch):
    monkeypatch.setattr(secrets, "REMEMBERED", 1)
    monkeypatch.setenv("ONLY_AT_THE_START_TOKEN", "made-up-0815")
    answer, later = "It is made-up-4711, or made-up-0815.", MemorySink()
    with (
        ScriptedCodex([answer]) as model,
        harnesslog.instrument([]),
        Codex(model.config(env={"TENANT_PASSWORD": "made-up-4711"})) as codex,
    ):
        del os.environ["ONLY_AT_THE_START_TOKEN"]
        with Codex(model.config(env={"TENANT_PASSWORD": "somebody-elses-1"})), harnesslog.instrument([later]):
            codex.thread_start().run("Hi.")
    assert [run.content for run in later.runs] == ["It is [REDACTED], or [REDACTED]."]


def test_a_wrapper_can_declare_its_store_and_import_does_not_go_behind_a_write_of_the_users(tmp_path):
    class Wrapper:
        def __init__(self, inner):
            self.store, self.write = inner.store, lambda runs: inner.write(runs)

    class DropsAll(StoreSink):
        def write(self, runs):
            offered.extend(runs)

    offered, daily = [], harnesslog.Budget(tokens=1, per="day", of="user")
    with ScriptedClaude([Forever("Done.")]) as model:
        with harnesslog.instrument([Wrapper(StoreSink(tmp_path / "a.db"))]), harnesslog.scope(user_id=1, budget=daily):
            asyncio.run(claude.ask(model))
            with pytest.raises(harnesslog.BudgetExceeded):
                asyncio.run(claude.ask(model))
        harnesslog.import_runs([model.config_dir / "projects"], sinks=[DropsAll(tmp_path / "b.db")])
    assert len(offered) == 1 and not (tmp_path / "b.db").exists()


def test_secrets_in_a_harnesss_settings_and_mcp_servers_are_masked():
    answer, sink = "They are made-up-0001, made-up-0002 and made-up-0003.", MemorySink()
    first, second, third = ({"env": {"TENANT_TOKEN": f"made-up-000{number}"}} for number in (1, 2, 3))
    with ScriptedClaude([answer]) as model, harnesslog.instrument([sink]):
        servers = {"a": {"command": "true", **second}, "b": {"command": "true", **third}}
        asyncio.run(claude.ask(model, settings=json.dumps(first), mcp_servers=servers))
    overrides = (
        'shell_environment_policy.set={A_TOKEN="made-up-0004"}',
        "shell_environment_policy.set.B_TOKEN=made-up-0005",
    )
    with (
        ScriptedCodex(["They are made-up-0004, made-up-0005 and made-up-0006."]) as model,
        harnesslog.instrument([sink]),
        Codex(model.config(*overrides)) as codex,
    ):
        codex.thread_start(config={"shell_environment_policy.set": {"C_TOKEN": "made-up-0006"}}).run("Go.")
    assert [run.content for run in sink.runs] == ["They are [REDACTED], [REDACTED] and [REDACTED]."] * 2


def test_the_folder_in_a_copy_of_the_environment_is_no_secret():
    sink = MemorySink()
    with ScriptedClaude(["It is in /app/shop2."]) as model, harnesslog.instrument([sink]):
        asyncio.run(claude.ask(model, env={"PWD": "/app/shop2"}))
    assert sink.runs[0].content == "It is in /app/shop2."


def test_a_claude_client_that_connected_too_early_to_be_recorded_is_a_loss(caplog):
    async def main():
        async with claude.client_of(model) as client:
            recorder = harnesslog.instrument([])
            await claude.turn(client, "Go.")
            return await recorder.close_async(DEADLINE)

    with ScriptedClaude(["Done."]) as model:
        assert asyncio.run(main()) is False
    assert "connected before instrument()" in caplog.text


@pytest.mark.parametrize("given", [{"API_KEY": "made-up-4711"}, "made-up-4711"])
def test_secrets_that_would_not_be_masked_as_given_are_refused(given):
    with pytest.raises(TypeError, match="list of values"):
        secrets.Secrets().add(given)
