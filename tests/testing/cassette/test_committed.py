"""Replays the project's own cassettes against whole-record snapshots.

To record them again on the installed SDKs, and see how the runs have drifted:

    pytest tests/testing/cassette/test_committed.py --cassette-mode=all

Add --update-run-snapshots to accept the drift.
"""

from pathlib import Path

import pytest
from openai import OpenAI

from harnesslog.testing import DUMMY_KEY, HttpError, ScriptedCodex, assert_snapshot, call, use_cassette
from tests.scenarios.catalogue import SCENARIOS
from tests.testing.cassette.playing import play

FOLDER = Path(__file__).parents[3] / "cassettes"
KINDS = {
    "claude": """plain tools failing_tool write permission_callback hooks mcp_tool partial_messages helper_model
        structured_output subagent subagent_background subagent_nested subagent_fails multi_turn fork resume_missing
        compact retry_then_success stream_cut fallback_model auth_401 max_turns interrupt_tool consumer_break sigkill
        cli_not_found store_resume transcript_unwritable unknown_model bedrock workflow hook_rewrites
        callback_rewrites stream_error_then_blocks stream_cut_after_text""",
    "codex": """plain shell shell_failing apply_patch web_search code_mode_no_items output_schema usage_missing
        model_rerouted resume fork resume_missing ephemeral steer compaction_manual subagent stream_cut auth_401
        retries_exhausted interrupt_streaming sigkill rollout_deleted approval_declined approval_auto_allowed
        joined joined_legacy queued revert review hook_rewrites hook_sends_back hook_refuses_prompt reused_call_id""",
}
NAMES = [f"{harness}-{name}" for harness, names in KINDS.items() for name in names.split()]


@pytest.fixture
def mode(request):
    return request.config.getoption("cassette_mode") or "none"


@pytest.fixture
def check(request):
    def compare(name, runs):
        snapshot, update = FOLDER / f"{name}.runs.json", request.config.getoption("update_run_snapshots")
        assert update or snapshot.exists()
        assert_snapshot(runs, snapshot, update=update)

    return compare


@pytest.mark.parametrize("name", NAMES)
def test_the_runs_are_as_their_snapshot_has_them(name, mode, check):
    if mode != "none" and (reason := SCENARIOS[name].skip()):
        pytest.skip(reason)
    _, runs = play(SCENARIOS[name], FOLDER / f"{name}.jsonl", mode)
    check(name, runs)


def responses_tool_loop(client):
    first = client.responses.create(model="gpt-5.5", input="What time is it?")
    output = {"type": "function_call_output", "call_id": first.output[0].call_id, "output": "noon"}
    return client.responses.create(model="gpt-5.5", input=[output], previous_response_id=first.id).output_text


def chat_stream_after_retry(client):
    chunks = client.chat.completions.create(
        model="gpt-5.5",
        messages=[{"role": "user", "content": "Hi."}],
        stream=True,
        stream_options={"include_usage": True},
    )
    return "".join(choice.delta.content or "" for chunk in chunks for choice in chunk.choices)


@pytest.mark.parametrize(
    ("program", "first_step"),
    [(responses_tool_loop, call("clock", {})), (chat_stream_after_retry, HttpError(500))],
    ids=["responses_tool_loop", "chat_stream_after_retry"],
)
def test_the_openai_clients_runs_are_as_their_snapshot_has_them(program, first_step, mode, check):
    name = f"openai-{program.__name__}"
    with ScriptedCodex([first_step, "It is noon."]) as model, use_cassette(FOLDER / f"{name}.jsonl", mode) as cassette:
        assert program(OpenAI(base_url=model.url, api_key=DUMMY_KEY)) == "It is noon."
    assert len(model.ledger) == (2 if cassette.recording else 0)
    check(name, cassette.runs)
