"""Single faults, each on frames that were captured from the real binary and then changed in one place."""

import json
import typing

import pytest
from openai_codex.generated import notification_registry, v2_all

from harnesslog.harnesses.codex.relay import Relay
from harnesslog.normalize.codex.calls import TOOL_ITEMS
from harnesslog.normalize.codex.faults import fault_of
from harnesslog.normalize.codex.kinds import QUIET_NOTIFICATIONS, SPOKEN_ITEMS
from harnesslog.normalize.codex.rows import rollout_header
from harnesslog.normalize.codex.shapes import Error
from tests.harnesses.codex.helpers import spent, warned
from tests.normalize.codex.captures import Capture, capture, encoded

PNG = "iVBORw0KGgo" + "A" * 3989


def both(captured):
    return [*captured.live(), *captured.imported()]


def with_row(captured, row, before=b'"task_complete"'):
    [(source, lines)] = captured.lines.items()
    place = next(index for index, line in enumerate(lines) if before in line)
    row = encoded({"timestamp": json.loads(lines[place])["timestamp"], **row})
    return Capture(captured.frames, {source: [*lines[:place], row, *lines[place:]]})


def with_notification(captured, method, **params):
    place = next(index for index, frame in enumerate(captured.frames) if b'"turn/completed"' in frame.data)
    ending = json.loads(captured.frames[place].data)["params"]
    news = Capture(now=captured.frames[place].at)
    Relay(news, None).notified(method, {"threadId": ending["threadId"], "turnId": ending["turn"]["id"], **params})
    return Capture([*captured.frames[:place], *news.frames, *captured.frames[place:]], captured.lines)


def item_row(**item):
    return {"type": "event_msg", "payload": {"type": "item_completed", "item": {"id": "exec-1", **item}}}


@pytest.mark.parametrize("name", ["joined", "joined_legacy"])
def test_another_users_prompt_splits_the_run(name):
    ann, bob = capture(name).live()
    assert (ann.user_id, ann.stop_reason, len(ann.model_calls), len(ann.tools)) == ("ann", "joined", 1, 1)
    assert (bob.user_id, bob.input, bob.content, len(bob.model_calls)) == (
        "bob",
        "Bob: a private question.",
        "Done.",
        2,
    )
    assert "private" not in ann.model_dump_json()


def test_a_request_that_a_steer_dropped_after_the_last_usage_is_the_loss_of_the_run_that_made_it():
    frames = capture("joined").frames
    place = next(index for index, frame in enumerate(frames) if b"tokenUsage" in frame.data)
    runs = Capture([*frames[: place + 1], *frames[place:]], capture("joined").lines).live()
    assert [run.metrics.incomplete_reasons for run in runs] == [["response_cut"], []]


def test_the_same_users_prompt_does_not():
    captured = capture("joined")
    first = next(frame.origin for frame in captured.frames if frame.origin)
    [run] = Capture([f._replace(origin=f.origin and first) for f in captured.frames], captured.lines).live()
    assert [message.role for message in run.messages].count("user") == 2


def test_a_queued_prompt_belongs_to_whoever_queued_it():
    runs = capture("queued").live()
    assert [(run.user_id, run.input, run.trigger) for run in runs] == [
        ("ann", "Go.", "prompt"),
        ("bob", "Bob: next.", "prompt"),
    ]


def test_a_code_review_has_its_delegates_usage_or_says_that_it_lacks_it():
    captured = capture("review")
    own = {source: lines for source, lines in captured.lines.items() if "/" not in source}
    for read in (Capture.live, Capture.imported):
        whole, lacking = read(captured)[-1], read(Capture(captured.frames, own))[-1]
        assert (whole.input, whole.content, len(whole.model_calls), whole.metrics.complete) == (
            "Look.",
            "Fine.",
            2,
            True,
        )
        assert (lacking.metrics.input_tokens, lacking.metrics.incomplete_reasons) == (None, ["unseen_calls"])


def test_a_hidden_helper_of_an_unknown_kind_is_counted():
    captured = capture("approval_auto_allowed")
    novel = captured.changed(b'"other":"guardian"', b'"other":"novelty"').changed(b'"guardian_review"', b'"novelty"')
    assert [rollout_header(lines[0]).is_hidden for lines in novel.lines.values()] == [False, True]
    for run in both(novel):
        assert (spent(run), run.actors[1].kind) == (spent(*captured.live()), "subagent")


def test_a_rewritten_call_has_what_ran_and_what_was_asked_for():
    for run in both(capture("hook_rewrites")):
        echo, untouched, forbidden, patch, lookup = run.tools
        assert (echo.arguments["cmd"], echo.requested_arguments["cmd"]) == ("echo bye", "echo hello")
        assert (untouched.requested_arguments, forbidden.requested_arguments, forbidden.status) == (
            None,
            None,
            "denied",
        )
        assert patch.arguments["paths"][0].endswith("bye.txt") and "hello.txt" in patch.requested_arguments
        assert (lookup.arguments, lookup.requested_arguments) == ({"order": "bye"}, {"order": "hello"})


@pytest.mark.parametrize(("asked", "is_rewritten"), [(b"+gamma", False), (b"+delta", True), (b"+gamma\\n+more", True)])
def test_a_patch_is_rewritten_if_its_new_lines_differ(asked, is_rewritten):
    for run in both(capture("apply_patch").changed(b"+gamma\\n*** End", asked + b"\\n*** End")):
        assert (run.tools[0].requested_arguments is not None) == is_rewritten


def test_each_use_of_a_call_id_is_a_call():
    for run in both(capture("reused_call_id")):
        told = [(tool.arguments.get("cmd"), tool.status, tool.requested_arguments) for tool in run.tools]
        assert told == [
            ("echo one", "ok", None),
            (None, "error", None),
            ("echo two; exit 2", "error", None),
            ("echo one", "ok", None),
        ]


def test_an_output_that_was_written_before_its_call_is_its_result():
    [(source, lines)] = capture("code_mode_no_items").lines.items()
    call, output = (next(line for line in lines if kind in line) for kind in (b'_call","', b'_call_output"'))
    moved = [each for line in lines if line != output for each in ([output, call] if line == call else [line])]
    for run in both(Capture(capture("code_mode_no_items").frames, {source: moved})):
        assert (run.tools[0].status, "42" in run.tools[0].result, run.metrics.complete) == ("ok", True, True)


@pytest.mark.parametrize(
    "block",
    [
        {"type": "image", "data": PNG, "mimeType": "image/png"},
        {"type": "audio", "data": PNG, "mimeType": "audio/wav"},
        {"type": "resource", "resource": {"uri": "file:///a.pdf", "blob": PNG, "mimeType": "application/pdf"}},
        {"type": "inputImage", "imageUrl": f"data:image/png;base64,{PNG}"},
        {"type": "text", "text": json.dumps({"type": "image", "data": PNG, "mimeType": "image/png"})},
    ],
)
def test_a_file_in_a_result_is_described(block):
    row = item_row(type="McpToolCall", server="s", tool="t", status="completed", result={"content": [block]})
    for run in both(with_row(capture("plain"), row)):
        assert "AAAAAAAA" not in run.model_dump_json()
        assert "3000" in json.dumps(run.tools[0].result)


def test_the_tools_of_a_chatgpt_login_are_recorded_and_a_picture_is_unseen_spending():
    search = item_row(type="Extension", kind="web.search", query="oslo")
    picture = item_row(
        type="Extension", kind="image_gen.generation", status="completed", revisedPrompt="cat", result=PNG
    )
    for run in both(with_row(capture("plain"), search)):
        assert (run.tools[0].name, run.tools[0].arguments, run.metrics.complete) == (
            "web_search",
            {"query": "oslo"},
            True,
        )
    for run in both(with_row(capture("plain"), picture)):
        assert run.tools[0].result == {"type": "image", "media_type": "image/png", "bytes": 3000}
        assert run.metrics.incomplete_reasons == ["unseen_calls"]


NOVELTIES = [
    ({"usage": {"input_tokens": 9}}, True),
    ({"inputTokens": 9}, True),
    ({"command": "rm -r build"}, True),
    ({"work": [{"call_id": "c"}]}, True),
    ({"title": "A name", "usage": None}, False),
]


def says_so(run):
    assert (run.metrics.incomplete_reasons == ["unrecognized_format"]) == (warned(run) == {"unrecognized_format"})
    return not run.metrics.complete


@pytest.mark.parametrize(("fields", "matters"), NOVELTIES)
def test_what_is_unknown_makes_the_run_inexact_only_if_it_may_have_spent_or_acted(fields, matters):
    plain = capture("plain")
    rows = [
        {"type": "novelty", "payload": fields},
        {"type": "event_msg", "payload": {"type": "novelty", **fields}},
        item_row(type="Novelty", **fields),
    ]
    runs = [run for row in rows for run in both(with_row(plain, row))]
    runs += with_notification(plain, "thread/novelty", **fields).live()
    runs += with_notification(plain, "item/completed", item={"type": "novelty", "id": "n", **fields}).live()
    assert [says_so(run) for run in runs] == [matters] * 8


def test_an_unknown_call_or_extension_always_matters_even_between_turns():
    plain = capture("plain")
    call = {"type": "response_item", "payload": {"type": "browser_call"}}
    runs = [*both(with_row(plain, call)), *both(with_row(plain, item_row(type="Extension", kind="video.generation")))]
    assert all(map(says_so, [*runs, *with_row(plain, call, before=b'"task_started"').imported()]))


def test_every_item_and_notification_of_the_installed_sdk_is_known():
    variants = typing.get_args(v2_all.ThreadItem.model_fields["root"].annotation)
    items = {typing.get_args(variant.model_fields["type"].annotation)[0] for variant in variants}
    assert items - {*TOOL_ITEMS, *SPOKEN_ITEMS} == set()
    read = """item/started item/completed item/agentMessage/delta item/autoApprovalReview/completed error warning
        model/rerouted hook/completed turn/started turn/completed turn/plan/updated thread/settings/updated
        thread/tokenUsage/updated thread/realtime/started thread/realtime/closed thread/realtime/error
        hook/started account/rateLimits/updated mcpServer/startupStatus/updated"""
    assert set(notification_registry.NOTIFICATION_MODELS) - {*QUIET_NOTIFICATIONS, *read.split()} == set()


def test_every_error_code_of_the_installed_sdk_has_a_cause():
    causes = {code.value: fault_of(Error("", code.value)).type for code in v2_all.CodexErrorInfoValue}
    assert {code for code, cause in causes.items() if cause == "unknown"} == {"other", "sandboxError"}


@pytest.mark.parametrize(
    ("message", "cause"),
    [
        (
            "You\N{RIGHT SINGLE QUOTATION MARK}ve hit your usage limit. Upgrade to Pro, or purchase credits.",
            "plan_limit",
        ),
        ("Quota exceeded. Check your plan and billing details.", "billing"),
        ("Your workspace is out of credits. Add credits to continue.", "billing"),
    ],
)
def test_a_plans_limit_is_told_from_a_lack_of_money(message, cause):
    assert fault_of(Error(message, "usageLimitExceeded")).type == cause


@pytest.mark.parametrize(
    ("key", "model", "provider"),
    [
        ("azure", "gpt-5.5", "azure.ai.openai"),
        ("amazon-bedrock", "gpt-5.5", "aws.bedrock"),
        ("openai", "gpt-5.5", "openai"),
        ("openai", "qwen3-coder", None),
        ("openai", "gpt-oss-20b", None),
        ("ollama", "gpt-5.5", "ollama"),
    ],
)
def test_the_provider_has_its_standard_name_and_is_not_guessed(key, model, provider):
    for run in both(capture("shell").changed(b'"scripted"', encoded(key)).changed(b'"gpt-5.5"', encoded(model))):
        assert {run.model_provider, *(call.provider for call in run.model_calls)} == {provider}


def test_reasoning_that_a_provider_counts_beside_the_output_is_added_to_it():
    [exact] = capture("plain").live()
    total = exact.metrics.input_tokens + exact.metrics.output_tokens
    beside = capture("plain").changed(b'okens":%d' % total, b'okens":%d' % (total + exact.metrics.reasoning_tokens))
    for run in both(beside):
        assert run.metrics.output_tokens == exact.metrics.output_tokens + exact.metrics.reasoning_tokens


@pytest.mark.parametrize(
    ("name", "reasons"),
    [
        ("usage_missing", [["usage_missing"], [], ["usage_missing"]]),
        ("stream_cut", [[], ["response_cut"]]),
        ("interrupt_streaming", [[], ["response_cut"]]),
        ("compaction_manual", [[], [], []]),
    ],
)
def test_each_witness_gives_the_true_reason(name, reasons):
    assert [run.metrics.incomplete_reasons for run in both(capture(name))] == reasons * 2
