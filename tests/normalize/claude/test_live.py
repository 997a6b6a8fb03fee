"""Captured frames, some of them altered, fed straight to the live normalizer."""

import json
from dataclasses import replace

import pytest

from harnesslog.analysis.stable import stable
from tests.normalize.claude.captures import capture


def warnings_of(run):
    return [warning.type for warning in run.warnings]


def test_a_workflows_agents_work_for_the_run_that_started_it():
    [run] = capture("workflow").live()
    launch, command = run.tools
    assert [(actor.status, actor.tool_call_id) for actor in run.actors[1:]] == [("completed", launch.tool_call_id)] * 2
    assert (command.parent_tool_call_id, [task.state for task in run.tasks]) == (launch.tool_call_id, ["completed"])


def test_without_files_a_workflows_spending_is_still_its_runs():
    whole = capture("workflow")
    [run], [blind] = whole.live(), replace(whole.changed(b'"folder":', b'"no_folder":'), lines={}).live()
    assert (blind.metrics.input_tokens, len(blind.actors)) == (run.metrics.input_tokens, 3)


@pytest.mark.parametrize(("name", "asked"), [("hook_rewrites", "echo hello"), ("callback_rewrites", "touch asked")])
def test_a_rewritten_call_has_what_ran_and_what_was_asked_for(name, asked):
    [[tool]] = (run.tools for run in capture(name).live())
    assert (tool.arguments, tool.requested_arguments, tool.result) == (
        {"command": "echo ran"},
        {"command": asked},
        "ran",
    )


def test_arguments_that_no_witness_shows_are_unknown():
    [[tool]] = (run.tools for run in capture("callback_rewrites").imported().runs)
    assert (tool.arguments, tool.requested_arguments) == (None, {"command": "touch asked"})


def test_a_response_that_was_repeated_without_streaming_is_told_once():
    [run] = capture("stream_error_then_blocks").live()
    assert [said.content for said in run.messages] == ["Go.", "Hm.", "Running.", "Done."]
    assert ([attempt.cause for attempt in run.attempts], warnings_of(run)) == (["stream_broken"], ["retry"])
    assert (len(run.tools), run.metrics.incomplete_reasons) == (1, ["response_cut"])


@pytest.mark.parametrize(
    ("frame", "reasons"),
    [
        ({"type": "oracle", "usage": {"input_tokens": 5}}, ["unrecognized_format"]),
        ({"type": "system", "subtype": "oracle", "output_tokens": 5}, ["unrecognized_format"]),
        ({"type": "system", "subtype": "oracle", "mood": "fine"}, []),
        ({"type": "oracle"}, []),
    ],
)
def test_an_unknown_frame_matters_only_if_it_may_have_spent(frame, reasons):
    [run] = capture("plain").with_frame(frame).live()
    assert run.metrics.incomplete_reasons == warnings_of(run) == reasons


@pytest.mark.parametrize(("kind", "reason"), [(b"remote_agent", "unseen_calls"), (b"oracle", "unrecognized_format")])
def test_a_task_that_cannot_be_followed_makes_the_run_inexact(kind, reason):
    [run] = capture("workflow").changed(b'"task_type":"local_workflow"', b'"task_type":"%b"' % kind).live()
    assert reason in run.metrics.incomplete_reasons


def test_responses_that_a_gateway_gave_one_id_stay_apart():
    changed = original = capture("tools")
    [run] = original.live()
    for call in run.model_calls:
        changed = changed.changed(call.response_id.encode(), b"gw")
    for [other] in (changed.live(), changed.imported().runs):
        assert [call.output_tokens for call in other.model_calls] == [call.output_tokens for call in run.model_calls]


@pytest.mark.parametrize("subtype", [b"model_refusal_fallback", b"model_consent_fallback"])
def test_every_kind_of_fallback_is_a_change_of_model(subtype):
    changed = capture("fallback_model").changed(b'"model_fallback"', b'"%b"' % subtype)
    for [run] in (changed.live(), changed.imported().runs):
        assert "model_changed" in warnings_of(run)


def test_a_new_model_that_is_set_during_a_turn_does_not_hide_what_follows_its_callers_leaving():
    whole = capture("consumer_break")
    [key] = whole.lines
    output = {
        "type": "user",
        "uuid": "set",
        "message": {"content": "<local-command-stdout>Set model</local-command-stdout>"},
    }
    command = {
        "type": "user",
        "uuid": "run",
        "message": {"content": "<command-name>/model</command-name>"},
        "noCommandRan": True,
    }
    written = [
        json.dumps({**row, "timestamp": json.loads(whole.lines[key][0])["timestamp"]}).encode()
        for row in (command, output)
    ]
    place = next(n for n, frame in enumerate(whole.frames) if frame.kind == "left")
    told = whole.frames[place]._replace(kind="received", data=json.dumps({**output, "isReplay": True}).encode())
    changed = replace(
        whole, frames=[*whole.frames[:place], told, *whole.frames[place:]], lines={key: [*whole.lines[key], *written]}
    )
    assert list(map(stable, changed.live())) == list(map(stable, whole.live()))


def test_what_an_interruption_leaves_of_a_broken_response_is_that_response():
    whole = capture("partial_messages")
    [run] = whole.live()
    last = run.model_calls[-1].response_id.encode()
    frames = [
        frame._replace(data=frame.data.replace(last, b"msg_cut_" + last))
        if b'"type":"assistant"' in frame.data[:30]
        else frame
        for frame in whole.frames
    ]
    assert frames != whole.frames
    [other] = replace(whole, frames=frames).live()
    assert (other.metrics, len(other.model_calls)) == (run.metrics, 2)


def test_an_interruption_that_no_transcript_explains_may_have_cut_a_response_off():
    whole = capture("interrupt_tool").changed(b'"aborted_tools"', b'"aborted_streaming"')
    blind = replace(whole.changed(b'"folder":', b'"no_folder":'), lines={})
    assert [each.live()[0].metrics.incomplete_reasons for each in (whole, blind)] == [[], ["response_cut"]]
