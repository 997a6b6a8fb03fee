"""The `openai` normalizer on the frames that the tap makes of bodies, in the shapes of several servers."""

import json
from dataclasses import dataclass
from types import SimpleNamespace

import pytest

from harnesslog.harnesses.openai.excerpts import body_excerpt, event_excerpt, request_excerpt
from harnesslog.harnesses.openai.history import Batches
from harnesslog.normalize.frames import Frame
from harnesslog.normalize.openai.live import OpenAILive
from tests.harnesses.codex.helpers import Offline, warned
from tests.scenarios.checker import invariants

PNG = "iVBORw0KGgo" + "A" * 3989
URL = f"data:image/png;base64,{PNG}"
USAGE = {"input_tokens": 5, "output_tokens": 2, "total_tokens": 7}


@dataclass
class Asker:
    user: str | None

    def has_labels_of(self, other):
        return self == other

    def likeness(self, other):
        return int(self == other)


def play(*calls):
    """Each call is its request's body, then a whole response or a list of events, and optionally who asks."""
    frames = []
    for number, (body, answer, *asker) in enumerate(calls):
        api = "chat" if "messages" in body else "responses"
        request = request_excerpt(api, SimpleNamespace(json_data=body, extra_json=None), Batches())
        told = map(event_excerpt, answer) if isinstance(answer, list) else [body_excerpt(answer, "response")]
        frames.append(Frame("sent", 10 + number, json.dumps(request).encode(), str(number), *asker))
        frames += [Frame("received", 10.5 + number, json.dumps(each).encode(), str(number)) for each in told]
        frames.append(Frame("input_ended", 10.5 + number, b"", str(number)))
    runs = sorted(Offline(OpenAILive(60)).play(frames, 99).runs, key=lambda run: run.started_at)
    assert [fault for run in runs for fault in invariants(run)] == []
    return runs


def response(*output, usage=USAGE):
    return {"id": "resp", "model": "m", "status": "completed", "output": list(output), "usage": usage}


def text(words):
    return {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": words}]}


def function(name, arguments, call_id="c1"):
    return {"type": "function_call", "call_id": call_id, "name": name, "arguments": json.dumps(arguments)}


def output(value, call_id="c1"):
    return {"input": [{"type": "function_call_output", "call_id": call_id, "output": value}]}


def chat(usage=None, finish="stop", **message):
    choice = {"index": 0, "finish_reason": finish, "message": {"content": "Hi.", **message}}
    return {"id": "chat", "model": "m", "choices": [choice], "usage": usage}


ASK, CHAT = {"input": "Go."}, {"messages": [{"role": "user", "content": "Go."}]}
THOUGHT = {"completion_tokens_details": {"reasoning_tokens": 94}}


@pytest.mark.parametrize(
    ("usage", "counts", "reasons"),
    [
        ({"completion_tokens": 103, "total_tokens": 113, **THOUGHT}, (10, 103), []),
        ({"completion_tokens": 9, "total_tokens": 113, **THOUGHT}, (10, 103), []),
        ({"completion_tokens": 9, **THOUGHT}, (10, 103), []),
        ({"completion_tokens": 9, "total_tokens": 113}, (10, 103), ["usage_missing"]),
        ({"prompt_tokens": 0, "completion_tokens": 0, "total_tokens": 0}, (None, None), ["usage_missing"]),
        ({"prompt_tokens": 0, "completion_tokens": 9}, (None, 9), ["usage_missing"]),
        ({"completion_tokens": 0, "total_tokens": 10}, (10, 0), ["usage_missing"]),
        ({"completion_tokens": 9, "total_tokens": 12}, (10, 9), ["usage_missing"]),
        ({"completion_tokens": 9, "total_tokens": 19, "cache_read_input_tokens": 40}, (50, 9), ["usage_missing"]),
        ({"completion_tokens": 9, "total_tokens": 59, "cache_read_input_tokens": 40}, (50, 9), []),
        ({"completion_tokens": 100, "total_tokens": 113, **THOUGHT}, (10, 103), ["usage_missing"]),
        ({}, (10, None), ["usage_missing"]),
    ],
)
def test_output_includes_reasoning_and_input_the_cache_however_the_server_counts(usage, counts, reasons):
    [run] = play((CHAT, chat({"prompt_tokens": 10, **usage})))
    assert (run.metrics.input_tokens, run.metrics.output_tokens, run.metrics.incomplete_reasons) == (*counts, reasons)


@pytest.mark.parametrize(
    ("second", "cost"),
    [
        ({"cost": 0.25}, 0.75),
        ({"cost": 0.25, "is_byok": True, "cost_details": {"upstream_inference_cost": 2}}, 2.75),
        ({"cost": 0.25, "is_byok": True}, None),
        ({}, None),
    ],
)
def test_a_gateways_cost_is_kept_if_it_priced_every_response(second, cost):
    first = response(function("f", {}), usage={**USAGE, "cost": 0.5})
    [run] = play((ASK, first), (output("ok"), response(text("Done."), usage={**USAGE, **second})))
    assert (run.metrics.cost, run.metrics.by_model[0].cost) == (cost, cost)


@pytest.mark.parametrize(
    ("error", "cause"),
    [
        ({"type": "too_many_requests", "code": "too_many_requests"}, "rate_limit"),
        ({"type": "too_many_requests", "code": None}, "rate_limit"),
        ({"code": 429}, "rate_limit"),
        ({"code": 502}, "server_error"),
        ({"type": "usage_limit_reached"}, "plan_limit"),
    ],
)
def test_an_error_inside_a_stream_has_its_cause(error, cause):
    [run] = play(({**ASK, "stream": True}, [{"type": "error", "error": {**error, "message": "No."}}]))
    assert (run.status, run.error.type) == ("failed", cause)


def test_a_choice_that_ends_in_an_error_is_a_failure():
    [run] = play((CHAT, chat(finish="error")))
    assert run.status == "failed"


def test_a_stream_that_breaks_says_that_it_was_cut():
    [run] = play(({**ASK, "stream": True}, [{"type": "response.output_text.delta", "output_index": 0, "delta": "Ha"}]))
    assert "response_cut" in run.metrics.incomplete_reasons


def test_thinking_parts_are_reasoning_and_no_part_of_the_answer():
    parts = [{"type": "thinking", "thinking": [{"type": "text", "text": "Hm."}]}, {"type": "text", "text": "Four."}]
    [run] = play((CHAT, chat(content=parts)))
    assert (run.content, [(said.kind, said.content) for said in run.messages[1:]]) == (
        "Four.",
        [("reasoning", "Hm."), ("text", "Four.")],
    )


@pytest.mark.parametrize(
    "given",
    [
        [{"type": "input_text", "text": "See."}, {"type": "input_image", "image_url": URL}],
        [{"type": "input_file", "filename": "a.pdf", "file_data": URL}],
        [{"type": "input_audio", "input_audio": {"data": PNG, "format": "wav"}}],
        [{"type": "image_url", "image_url": {"url": URL}}],
        {"type": "computer_screenshot", "image_url": URL},
        json.dumps({"content": [{"type": "image", "data": PNG, "mimeType": "image/png"}]}),
        f"![chart]({URL})",
    ],
)
def test_a_file_in_a_tools_output_is_described(given):
    [run] = play((ASK, response(function("f", {}))), (output(given), response(text("Done."))))
    assert "AAAAAAAA" not in run.model_dump_json()
    assert "3000" in json.dumps(run.tools[0].result)


@pytest.mark.parametrize(
    "item",
    [
        {"type": "image_generation_call", "id": "i", "status": "completed", "result": PNG},
        {"type": "code_interpreter_call", "id": "i", "code": "plot()", "outputs": [{"type": "image", "url": URL}]},
        {"type": "mcp_call", "id": "i", "name": "shot", "output": json.dumps({"data": PNG, "mimeType": "image/png"})},
        function("upload", {"file": URL}),
        text(f"Here: {URL}"),
    ],
)
def test_a_file_in_a_response_or_a_prompt_is_described(item):
    [run] = play(({"input": f"Like {URL}"}, response(item)))
    assert "AAAAAAAA" not in run.model_dump_json()
    assert run.input == "Like [image/png, 3000 bytes]"


@pytest.mark.parametrize(
    ("item", "reasons"),
    [
        ({"type": "image_generation_call", "id": "i", "status": "completed", "result": PNG}, ["unseen_calls"]),
        (function("codex", {"inputs": [{"type": "text", "text": "Fix it."}]}), ["unseen_calls"]),
        (function("codex_lookup", {"term": "x"}), []),
        ({"type": "delegation", "usage": {"input_tokens": 9}}, ["unrecognized_format"]),
        ({"type": "note", "words": "Hm."}, []),
        ({"type": "mcp_list_tools", "tools": [{"name": "a"}]}, []),
    ],
)
def test_what_spends_outside_the_usage_makes_the_run_inexact(item, reasons):
    [run] = play((ASK, response(item)))
    assert run.metrics.incomplete_reasons == reasons
    assert ("unrecognized_format" in warned(run)) == (reasons == ["unrecognized_format"])


@pytest.mark.parametrize(
    ("arguments", "prompt", "user", "is_child"),
    [
        ({"input": "Find it."}, "Find it.", "ann", True),
        ({"input": "Go."}, "Go.", "ann", True),
        ({"query": "Go."}, "Go.", "ann", False),
        ({"input": "Find it."}, "Find it.", "bob", False),
        ({"input": "Find it."}, "Something else.", "ann", False),
    ],
)
def test_an_agent_that_is_called_as_a_tool_has_its_caller_as_parent(arguments, prompt, user, is_child):
    outer, inner = play(
        (ASK, response(function("helper", arguments)), Asker("ann")),
        ({"input": prompt}, response(text("Found.")), Asker(user)),
        (output("Found."), response(text("Done.")), Asker("ann")),
    )
    assert (inner.parent_run_id == outer.run_id, inner.trigger, outer.content) == (is_child, "prompt", "Done.")


def test_a_handoff_that_folds_the_history_into_one_message_continues_its_run():
    handoff = function("transfer_to_b", {})
    lines = ["user: Go.", json.dumps(handoff), json.dumps(output('{"assistant": "b"}')["input"][0])]
    folded = "\n".join(
        [
            "For context, here is the conversation so far between the user and the previous agent:",
            "<CONVERSATION HISTORY>",
            *(f"{number}. {line}" for number, line in enumerate(lines, 1)),
            "</CONVERSATION HISTORY>",
        ]
    )
    [run] = play(
        (ASK, response(handoff)), ({"input": [{"role": "assistant", "content": folded}]}, response(text("B.")))
    )
    assert ([tool.status for tool in run.tools], run.content, run.warnings) == (["ok"], "B.", [])
