"""Replays each scenario that stages no fault with real tools, in another folder and with no model of its own."""

import re
from dataclasses import replace

import pytest

from harnesslog.testing import use_cassette
from tests.scenarios.catalogue import SCENARIOS
from tests.scenarios.rig import check_played, staged
from tests.testing.cassette.playing import play
from tests.testing.cassette.test_committed import FOLDER

# The provider fails, the process is interrupted or killed, or its files are damaged or missing.
FAULTS = {
    "claude": """max_tokens refusal oversized_frame subagent_retry subagent_background_retry subagent_fails
        resume_missing session_id_in_use retry_then_success stream_cut stream_cut_partial stream_cut_after_tool
        stream_cut_after_text stream_error_event stream_error_event_partial stream_error_event_after_tool
        stream_error_then_blocks retries_exhausted rate_limit_exhausted fallback_model auth_401 auth_403 no_credentials
        billing_error model_not_found connection_refused interrupt_tool interrupt_stream consumer_break
        consumer_break_client consumer_cancel consumer_cancel_long_tool sigkill sigkill_second_turn sigterm
        cli_not_found store_resume_missing mirror_error mirror_error_client mirror_error_late transcript_unwritable
        transcript_unwritable_store transcript_unwritable_midway transcript_permission_denied""",
    "codex": """resume_missing subagent_fails retry_500 retry_500_visible retry_429 retry_429_bare
        retry_rate_limit_in_stream stream_cut stream_cut_after_tool response_incomplete websocket_fallback
        retries_exhausted stream_retries_exhausted server_down failed_after_tool quota auth_401 no_credentials
        no_credentials_openai context_window interrupt interrupt_direct interrupt_streaming sigkill sessions_unwritable
        sessions_recover rollout_deleted""",
}
FAULTY = {f"{harness}-{name}" for harness, names in FAULTS.items() for name in names.split()}
SOUND = [name for name in SCENARIOS if name not in FAULTY]
# One of each kind of fault that a replay stages again.
STAGED_AGAIN = """claude-retry_then_success claude-stream_cut claude-fallback_model claude-subagent_fails
    claude-interrupt_tool codex-stream_cut codex-auth_401 codex-interrupt_streaming""".split()  # noqa: SIM905

SPLIT = "a cassette does not say which user sent a prompt, so only its stored runs are split as the replay's are"
CANNOT = {
    "codex-subagent_ephemeral": "the wire of a thread that is not saved lacks the subagent's task, so it is refused",
    "codex-joined": SPLIT,
    "codex-joined_legacy": SPLIT,
}


def test_nine_in_ten_replay():
    assert SCENARIOS.keys() >= FAULTY and set(SOUND) >= CANNOT.keys()
    assert len(CANNOT) <= len(SOUND) / 10


def outline(runs):
    """The answer to `/cost` has seconds in it, which differ from one play to the next."""
    return [
        (
            run.status,
            run.content and re.sub(r"\b\d+s\b", "", run.content),
            run.metrics.input_tokens or 0,
            sorted((each.name, each.status) for each in run.tools),
        )
        for run in runs
    ]


@pytest.mark.binary
@pytest.mark.parametrize("name", [*SOUND, *STAGED_AGAIN])
def test_the_scenario_replays_with_real_tools(name, tmp_path):
    scenario, path = SCENARIOS[name], FOLDER / f"{name}.jsonl"
    if reason := CANNOT.get(name) or scenario.skip():
        pytest.skip(reason)
    is_committed = path.exists()
    path = path if is_committed else tmp_path / "tape.jsonl"
    _, recorded = play(scenario, path, "none" if is_committed else "all")

    with staged(replace(scenario, script=())) as stage, use_cassette(path, "none", run_tools=True) as cassette:
        stage.settle = lambda: cassette.runs
        stage.play()

    check_played(scenario, replace(stage, live=False))
    assert not stage.model.ledger
    assert outline(cassette.runs) == outline(recorded)
