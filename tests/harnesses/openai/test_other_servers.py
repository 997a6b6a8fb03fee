"""The real client against answers that only compatible servers give."""

import json

import pytest

from harnesslog import _log
from harnesslog.harnesses.openai import tap
from tests.normalize.openai.test_frames import ASK, CHAT, URL, chat, function, play, response, text

USAGE = {"prompt_tokens": 10, "completion_tokens": 5, "total_tokens": 15}


def serve(rig, *answers):
    """A list is a stream."""
    left = iter(answers)

    def answer(request):
        if isinstance(body := next(left), dict):
            return rig.http.Response(200, json=body)
        events = (f"data: {json.dumps(event)}\n\n".encode() for event in body)
        return rig.http.Response(200, headers={"content-type": "text/event-stream"}, content=events)

    client = rig.mocked(answer)
    return lambda *more, **options: client.chat.completions.create(
        model="m", messages=[*CHAT["messages"], *more], **options
    )


def chunk(finish=None, usage=None, **delta):
    return {"choices": [{"index": 0, "finish_reason": finish, "delta": delta}], "usage": usage}


def asks(call_id, *names):
    calls = [{"id": call_id, "type": "function", "function": {"name": name, "arguments": "{}"}} for name in names]
    return {"role": "assistant", "tool_calls": calls}


def result(call_id, value):
    return {"role": "tool", "tool_call_id": call_id, "content": value}


@pytest.mark.parametrize("call_id", ["call_0", ""])
@pytest.mark.parametrize("way", ["whole", "streamed", "interleaved", "unseen"])
def test_parallel_calls_that_share_an_id_get_their_outputs_in_order(rig, call_id, way):
    asked, a, b = asks(call_id, "a", "b"), result(call_id, "A"), result(call_id, "B")
    first = chat(USAGE, "tool_calls", **asked)
    if way == "streamed":
        first = [chunk(**asks(call_id, "a")), chunk("tool_calls", USAGE, **asks(call_id, "b"))]
    create = serve(rig, *[first, chat(USAGE)][way == "unseen" :])
    if way != "unseen":
        list(create(stream=way == "streamed"))
    create(*([asks(call_id, "a"), a, asks(call_id, "b"), b] if way == "interleaved" else [asked, a, b]))
    assert [(tool.name, tool.result) for tool in rig.run().tools] == [("a", "A"), ("b", "B")]


def test_a_later_round_does_not_take_the_outputs_of_an_earlier_one(rig):
    rounds = [asks("", "a", "b"), asks("", "c")]
    create = serve(rig, *[chat(USAGE, "tool_calls", **asked) for asked in rounds], chat(USAGE))
    history = [rounds[0], result("", "A"), result("", "B"), rounds[1], result("", "C")]
    for length in (0, 3, 5):
        create(*history[:length])
    assert [tool.result for tool in rig.run().tools] == ["A", "B", "C"]


def test_geminis_hidden_reasoning_is_output():
    [run] = play((CHAT, {**chat({**USAGE, "total_tokens": 115}), "model": "gemini-2.5-pro"}))
    assert (run.metrics.output_tokens, run.metrics.complete) == (105, True)


def test_the_running_counts_of_a_stream_that_was_closed_early_are_not_exact(rig):
    stream = serve(rig, [chunk(None, USAGE, content="a"), chunk("stop", USAGE)])(stream=True)
    next(stream)
    stream.close()
    metrics = rig.run().metrics
    assert (metrics.output_tokens, metrics.incomplete_reasons) == (5, ["response_cut"])


@pytest.mark.parametrize(
    ("last", "complete"),
    [(chunk("stop"), True), (chunk("stop", content="b"), False), ({"error": {"message": "Gone."}}, False)],
)
def test_running_counts_are_exact_only_if_nothing_may_have_followed_them(last, complete):
    [run] = play((CHAT, [chunk(None, USAGE, content="a"), last]))
    assert run.metrics.complete is complete


def test_an_image_in_a_chat_answer_is_a_call_whose_spending_is_unseen():
    [run] = play((CHAT, chat(USAGE, images=[{"type": "image_url", "image_url": {"url": URL}}])))
    assert ([tool.name for tool in run.tools], run.metrics.incomplete_reasons) == (
        ["image_generation"],
        ["unseen_calls"],
    )
    assert URL[-100:] not in run.model_dump_json()


@pytest.mark.parametrize(
    ("finish", "status", "unknown"),
    [
        ("abort", "failed", False),
        ("insufficient_system_resource", "failed", False),
        ("MAX_TOKENS", "stopped", False),
        ("eos", "completed", False),
        ("tired", "completed", True),
    ],
)
def test_only_a_known_good_finish_reason_passes_in_silence(finish, status, unknown):
    [run] = play((CHAT, chat(USAGE, finish)))
    assert (run.status, "unrecognized_format" in [warning.type for warning in run.warnings]) == (status, unknown)


@pytest.mark.parametrize("final_id", ["m", "another", None])
def test_a_last_event_that_leaves_items_out_doubles_nothing(final_id):
    items = [{"type": "reasoning", "id": "r", "summary": []}, {**text("Hello."), "id": "m"}, function("f", {})]
    events = [{"type": "response.output_item.done", "output_index": n, "item": item} for n, item in enumerate(items)]
    last = {"type": "response.completed", "response": response({**items[1], "id": final_id}, items[2])}
    [run] = play((ASK, [*events, last]))
    assert (run.content, len(run.tools)) == ("Hello.", 1)


def test_a_fault_of_the_tap_marks_the_open_runs(rig, monkeypatch):
    monkeypatch.setattr(_log, "_is_first", lambda *_: False)  # the rig allows no loss
    create = serve(rig, chat(USAGE, "tool_calls", **asks("c", "a")), chat(USAGE))
    create()
    monkeypatch.setattr(tap, "request_excerpt", None)
    create(asks("c", "a"), result("c", "A"))
    assert not rig.run().metrics.complete
