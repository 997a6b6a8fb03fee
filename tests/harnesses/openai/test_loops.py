import asyncio
import gc
import json
import threading
import time

import openai
import pytest

import harnesslog
from harnesslog.harnesses.openai.history import Batches, news
from harnesslog.normalize.frames import Frame
from harnesslog.normalize.openai.live import OpenAILive
from harnesslog.testing import HttpError, Reply, Tool, call

FORCED = {"type": "function", "name": "f"}


def user(text):
    return {"role": "user", "content": text}


def output(item, text):
    return {"type": f"{item.type}_output", "call_id": item.call_id, "output": text}


def results(run):
    return [(tool.name, tool.status, tool.result) for tool in run.tools]


def test_a_budget_lets_no_more_through_once_a_tool_has_run_codex(rig):
    client = rig.start([call("codex", {"inputs": [{"type": "text", "text": "Fix it."}]})])
    with harnesslog.scope(budget=harnesslog.Budget(tokens=10**6)):
        first = client.responses.create(model="m", input="Go.")
        with pytest.raises(harnesslog.BudgetExceeded, match="cannot be held"):
            client.responses.create(model="m", previous_response_id=first.id, input=[output(first.output[0], "Done.")])
    assert (rig.run().status, rig.run().metrics.incomplete_reasons) == ("stopped", ["unseen_calls"])


def loop(rig, style, prompt, stream=False):
    """Answers each call with its name and the prompt, on a new client each time. Yields after each response."""
    history, previous = [user(prompt)], openai.omit
    while True:
        with rig.client() as client:
            if style == "chat":
                calls = client.chat.completions
                if stream:
                    with calls.stream(model="m", messages=history, stream_options={"include_usage": True}) as events:
                        message = events.get_final_completion().choices[0].message
                else:
                    message = calls.create(model="m", messages=history).choices[0].message
                asked = message.tool_calls or []
                history.append(message)
                history += [{"role": "tool", "tool_call_id": c.id, "content": c.function.name + prompt} for c in asked]
            else:
                response = client.responses.create(
                    model="m", input=history, previous_response_id=previous, stream=stream
                )
                response = list(response)[-1].response if stream else response
                asked = [item for item in response.output if item.type.endswith("_call")]
                outputs = [output(item, item.name + prompt) for item in asked]
                if style == "previous":
                    history, previous = outputs[::-1], response.id
                elif style == "resent":
                    history += [*response.output, *outputs[::-1]]
                else:
                    history += [item for pair in zip(asked, outputs, strict=True) for item in pair]
        if not asked:
            return
        yield


every_style = pytest.mark.parametrize("style", ["previous", "resent", "interleaved", "chat"])


@every_style
@pytest.mark.parametrize("stream", [False, True])
def test_a_tool_loop_is_one_run_with_each_output_beside_its_call(rig, style, stream):
    rig.start([Reply(["Looking.", Tool("a", {"n": 1}), Tool("b")]), call("c"), "Done."])
    list(loop(rig, style, "!", stream))
    run = rig.run()
    assert results(run) == [("a", "ok", "a!"), ("b", "ok", "b!"), ("c", "ok", "c!")]
    assert [message.content for message in run.messages] == ["!", "Looking.", "Done."]
    assert (run.status, run.input, run.content, run.warnings) == ("completed", "!", "Done.", [])
    assert (run.tools[0].arguments, run.metrics.input_tokens) == ({"n": 1}, rig.model.ledger.total().input_tokens)


@every_style
@pytest.mark.parametrize("order", ["XY", "YX"])
def test_conversations_that_reuse_call_ids_stay_apart(rig, style, order):
    rig.start([*[call("f", id="call_0")] * 4, "Done.", "Done."])
    loops = {prompt: loop(rig, style, prompt) for prompt in "XY"}
    for prompt in "XY" + order + order:
        next(loops[prompt], None)
    assert {run.input: results(run) for run in rig.runs()} == {p: [("f", "ok", f"f{p}")] * 2 for p in "XY"}


def test_identical_conversations_are_told_apart_by_their_scopes(rig):
    rig.start([call("f", id="call_0"), call("f", id="call_0"), "For a.", "For b."])
    loops = {name: loop(rig, "chat", "Same.") for name in "ab"}
    for name in "abab":
        with harnesslog.scope(user_id=name):
            next(loops[name], None)
    assert {run.user_id: run.content for run in rig.runs()} == {"a": "For a.", "b": "For b."}


def test_the_next_prompt_is_a_new_run_without_the_history(rig):
    client = rig.start([call("f", "raw text"), "One.", "Two."])
    history = [user("First.")]
    (asked,) = client.responses.create(model="m", input=history).output
    history += [asked, output(asked, "ok")]

    async def go_on():
        async with rig.client(openai.AsyncOpenAI) as other:
            return await other.responses.create(model="m", input=history)

    history += [*asyncio.run(go_on()).output, user("Second.")]
    client.responses.create(model="m", input=history)
    first, second = rig.runs()
    assert (first.tools[0].arguments, results(first)) == ("raw text", [("f", "ok", "ok")])
    assert (second.tools, [message.content for message in second.messages]) == ([], ["Second.", "Two."])


def test_a_loop_that_stops_reading_at_the_finish_reason_goes_on(rig):
    calls = rig.start([call("f", id="c1", pace=0.05), "Done."]).chat.completions
    stream = calls.create(model="m", messages=[user("Go.")], stream=True)
    while not next(stream).choices[0].finish_reason:
        pass
    asked = {"role": "assistant", "tool_calls": [{"id": "c1", "function": {"name": "f", "arguments": "{}"}}]}
    calls.create(model="m", messages=[user("Go."), asked, {"role": "tool", "tool_call_id": "c1", "content": "1"}])
    assert results(rig.run()) == [("f", "ok", "1")]


@pytest.mark.slow
@pytest.mark.parametrize("how", ["wait", "flush", "close", "timeout", "tasks"])
def test_a_forced_call_that_nobody_answers_is_a_completed_run(rig, how):
    client = rig.start([call("f", {"city": "Oslo"})], settle_timeout=0.05 if how == "timeout" else 300)
    ask = {"model": "m", "input": "Where?", "tool_choice": FORCED}

    async def in_a_task():
        async with rig.client(openai.AsyncOpenAI) as other:
            await asyncio.gather(other.responses.create(**ask))
        return await scope.wait_async(30)

    runs = rig.sink.runs
    with harnesslog.scope() as scope:
        if how == "tasks":
            runs = asyncio.run(in_a_task())
        else:
            client.responses.create(**ask)
    if how == "wait":
        runs = scope.wait(30)
    elif how in ("flush", "close"):
        assert getattr(rig.recorder, how)(30)
    deadline = time.monotonic() + 30
    while how == "timeout" and not runs and time.monotonic() < deadline:
        time.sleep(0.05)
    (run,) = runs
    assert (run.status, run.warnings, run.metrics.complete) == ("completed", [], True)
    assert (run.artifacts[0].value, run.ended_at) == ({"city": "Oslo"}, run.model_calls[0].ended_at)


def test_a_flush_from_elsewhere_does_not_split_a_loop(rig):
    rig.start([call("f"), "Done."])
    for _ in loop(rig, "previous", "!"):
        flusher = threading.Thread(target=rig.recorder.flush)
        flusher.start()
        flusher.join()
    assert results(rig.run()) == [("f", "ok", "f!")]


def test_outputs_that_come_after_the_run_settled_start_its_child(rig):
    rig.start([call("f"), "Done."])
    for _ in loop(rig, "previous", "!"):
        rig.recorder.flush(30)
    first, late = rig.runs()
    assert (first.status, [warning.type for warning in first.warnings]) == ("completed", ["tool_effect_unknown"])
    assert (late.parent_run_id, results(late), late.content) == (first.run_id, [("f", "ok", "f!")], "Done.")


def test_outputs_that_are_sent_again_after_a_failure_are_recorded_once(rig):
    responses = rig.start([Reply(["Looking.", Tool("f")]), HttpError(400), "Done."]).responses
    response = responses.create(model="m", input="Go.")
    again = {"model": "m", "previous_response_id": response.id, "input": [output(response.output[1], "1")]}
    with pytest.raises(openai.BadRequestError):
        responses.create(**again)
    responses.create(**again)
    failed, repeated = rig.runs()
    assert (failed.status, failed.content, results(failed)) == ("failed", None, [("f", "ok", "1")])
    assert (repeated.parent_run_id, repeated.tools) == (failed.run_id, [])


@pytest.mark.parametrize("stream", [False, True])
def test_hosted_tools_end_within_their_response(rig, stream):
    hosted = [
        {"type": "web_search_call", "status": "completed", "action": {"type": "search", "query": "q"}},
        {"type": "code_interpreter_call", "status": "completed", "code": "1", "outputs": [{"logs": "1"}]},
        {"type": "mcp_call", "server_label": "s", "name": "t", "arguments": '{"a": 1}', "error": "Down."},
    ]
    list(rig.start([Reply([*hosted, "Done."])]).responses.create(model="m", input="Go.", stream=stream))
    run = rig.run()
    assert [(tool.name, tool.kind, tool.status, tool.arguments, tool.result) for tool in run.tools] == [
        ("web_search", "web", "ok", {"type": "search", "query": "q"}, None),
        ("code_interpreter", "code", "ok", {"code": "1"}, [{"logs": "1"}]),
        ("mcp__s__t", "mcp", "error", {"a": 1}, "Down."),
    ]
    assert ({tool.started_at is not None for tool in run.tools}, run.warnings) == ({stream}, [])


@pytest.mark.parametrize(("approve", "expected"), [(True, ("ok", "42")), (False, ("denied", None))])
def test_an_mcp_approval_and_its_call_are_one_tool(rig, approve, expected):
    tool = {"server_label": "s", "name": "t", "arguments": "{}"}
    made = [{"type": "mcp_call", **tool, "approval_request_id": "ask", "output": "42"}] * approve
    responses = rig.start(
        [Reply([{"type": "mcp_approval_request", "id": "ask", **tool}]), Reply([*made, "."])]
    ).responses
    answer = {"type": "mcp_approval_response", "approval_request_id": "ask", "approve": approve}
    responses.create(model="m", previous_response_id=responses.create(model="m", input="Go.").id, input=[answer])
    assert results(rig.run()) == [("mcp__s__t", *expected)]


def test_the_work_on_a_history_does_not_grow_with_it():
    class Counted(list):
        reads = 0

        def __getitem__(self, index):
            self.reads += 1
            return super().__getitem__(index)

    def reads(rounds):
        history = Counted([user("Go.")])
        for n in range(rounds):
            history += [{"type": kind, "call_id": f"c{n}"} for kind in ("function_call", "function_call_output")]
        assert news(history, Batches())["items"] == history[-1:]
        return history.reads

    assert reads(10_000) == reads(1000)


@pytest.mark.slow
def test_runs_that_nobody_comes_back_to_are_held_in_bounded_memory():
    normalizer = OpenAILive(300)

    def objects_after(numbers):
        for n in numbers:
            body = {"type": "response", "output": [{"type": "function_call", "call_id": f"c{n}", "name": "f"}]}
            normalizer.feed(Frame("sent", 1, b'{"api": "responses"}', str(n)))
            normalizer.feed(Frame("received", 1, json.dumps(body).encode(), str(n)))
            normalizer.feed(Frame("input_ended", 1, source=str(n)))
        gc.collect()
        return len(gc.get_objects())

    early = objects_after(range(2000))
    assert objects_after(range(2000, 10_000)) - early < 1000


def test_of_several_choices_only_the_calls_that_the_program_took_up_are_tools(rig):
    def choice(index, name):
        asked = {"id": "call_0", "type": "function", "function": {"name": name, "arguments": f'{{"n": {index}}}'}}
        return {"index": index, "finish_reason": "tool_calls", "message": {"role": "assistant", "tool_calls": [asked]}}

    done = {"index": 0, "finish_reason": "stop", "message": {"content": "Done."}}
    answers = iter([[choice(0, "a"), choice(1, "b")], [done]])
    calls = rig.mocked(lambda request: rig.http.Response(200, json={"choices": next(answers)})).chat.completions
    second = calls.create(model="m", messages=[user("Go.")], n=2).choices[1].message
    calls.create(model="m", messages=[user("Go."), second, {"role": "tool", "tool_call_id": "call_0", "content": "1"}])
    assert (results(rig.run()), rig.run().warnings) == ([("b", "ok", "1")], [])


def test_a_shell_call_has_its_exit_code(rig):
    responses = rig.start(
        [Reply([{"type": "shell_call", "call_id": "s", "action": {"commands": ["no"]}}]), "."]
    ).responses
    ran = [{"stdout": "", "stderr": "no", "outcome": {"type": "exit", "exit_code": 2}}]
    previous = responses.create(model="m", input="Go.").id
    responses.create(
        model="m", previous_response_id=previous, input=[{"type": "shell_call_output", "call_id": "s", "output": ran}]
    )
    (tool,) = rig.run().tools
    assert (tool.kind, tool.status, tool.exit_code, tool.result) == ("shell", "error", 2, ran)


def test_a_reason_of_another_shape_costs_only_itself(rig):
    body = {"status": "incomplete", "output": [], "usage": {"input_tokens": 9}}
    body["incomplete_details"] = {"reason": {"type": "max_output_tokens"}}
    rig.mocked(lambda request: rig.http.Response(200, json=body)).responses.create(model="m", input="Go.")
    assert (rig.run().status, rig.run().metrics.input_tokens) == ("stopped", 9)


def test_an_item_of_another_shape_costs_neither_the_usage_nor_the_ending(rig):
    odd = [{"type": "message", "content": "Plain."}, {"type": "function_call", "call_id": "c", "caller": 1}]
    body = {"status": "completed", "output": odd, "usage": {"input_tokens": 9}}
    rig.mocked(lambda request: rig.http.Response(200, json=body)).responses.create(model="m", input="Go.")
    run = rig.run()
    assert (run.status, run.content, run.warnings[0].type) == ("completed", "Plain.", "unrecognized_format")
    assert run.metrics.input_tokens == 9


def test_a_compaction_is_a_model_call_that_repeats_no_message(rig):
    body = {"id": "c", "output": [{"type": "message", **user("Old.")}], "usage": {"input_tokens": 9}}
    responses = rig.mocked(lambda request: rig.http.Response(200, json=body)).responses
    if not hasattr(responses, "compact"):
        pytest.skip("this openai has no compaction")
    responses.compact(model="m", input=[user("Old.")])
    run = rig.run()
    assert (run.status, run.messages, run.metrics.input_tokens) == ("completed", [], 9)
    assert run.model_calls[0].purpose == "compaction"
