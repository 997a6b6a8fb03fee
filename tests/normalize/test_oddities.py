"""A field of an unexpected type costs that field."""

import asyncio
import copy

import pytest
from msgspec.structs import fields
from openai_codex import Codex

from harnesslog.normalize import events as e
from harnesslog.normalize.base import Normalizer
from harnesslog.normalize.frames import Frame
from harnesslog.testing import ScriptedCodex, shell
from tests.harnesses.codex.helpers import Offline, imported, rollouts
from tests.support.recording import Relay, ask, recording, tokens_of, warnings_of

AT = 1_800_000_000.0
EVENTS = [
    e.RunOpened(0, AT, sdk="toy", input="Go."),
    e.RunInfo(0, AT, native_session_id="session", native_turn_id="turn", cwd="/srv", versions={"sdk": "1"}),
    e.MessageAdded(0, AT, message_id="m1", role="assistant", content="Looking."),
    e.ToolStarted(0, AT, tool_call_id="t1", name="Bash", kind="shell", arguments={"command": "ls"}),
    e.ToolEnded(0, AT + 1, tool_call_id="t1", status="ok", result="a.txt", exit_code=0),
    e.AttemptFailed(0, AT + 1, attempt_id="a1", fault=e.Fault("overloaded", "Busy.", 529)),
    e.ActorChanged(0, AT + 1, actor_id="sub", status="completed"),
    e.TaskChanged(0, AT + 1, task_id="task", state="completed"),
    e.ArtifactAdded(0, AT + 1, artifact_id="file", path="a.txt"),
    e.Responded(0, AT + 2, model_call_id="r1", tokens=e.Tokens(5, 1), model="model"),
    e.Priced(0, AT + 2, cost=0.5, by_model={"model": 0.5}),
    e.TurnEnded(0, AT + 2, outcome="completed", stop_reason="end_turn", content="Done."),
    e.Settled(0, AT + 2),
]
PLACES = [(index, field.name) for index, event in enumerate(EVENTS) for field in fields(event) if field.name != "run"]
ODD = [{"type": "object"}, [1, "two"], -7, 1e300, float("nan"), "word", None, True, e.Tokens("many", 1)]


class Says(Normalizer):
    def __init__(self, events):
        super().__init__()
        self.events = events

    def take(self, frame):
        self.out += self.events if frame.kind == "received" else []


@pytest.mark.parametrize(("index", "name"), PLACES)
def test_no_value_in_any_field_of_any_event_costs_the_run(index, name, caplog):
    for value in ODD:
        events = copy.deepcopy(EVENTS)
        setattr(events[index], name, value)
        [run] = Offline(Says(events)).play([Frame("received", AT)]).runs
        assert run.metrics.input_tokens == 5 or (name == "tokens" and not run.metrics.complete)
        assert len(run.tools) == 1 and run.model_dump_json()
    assert not caplog.records


@pytest.mark.binary
def test_an_odd_field_on_claudes_wire_costs_neither_the_call_nor_the_usage():
    def spoil(frame):
        frame = copy.deepcopy(frame)
        if frame["type"] == "assistant":
            frame["message"]["stop_reason"] = {"type": "tool_use"}
        if frame["type"] == "result":
            frame["stop_reason"] = {"type": "end_turn"}
        return frame

    with recording([shell("true"), "Done."]) as (model, runs):
        asyncio.run(ask(model, transport=Relay(model.options(), spoil)))
    [run] = runs
    assert (run.status, run.content, [tool.status for tool in run.tools]) == ("completed", "Done.", ["ok"])
    assert (tokens_of(run.metrics), warnings_of(run)) == (model.ledger.total(), {"unrecognized_format"})


@pytest.mark.binary
def test_an_odd_count_in_a_rollout_costs_only_that_count():
    with ScriptedCodex([shell("true"), "Done."]) as model:
        with Codex(model.config()) as codex:
            codex.thread_start().run("Go.")
        [lines] = rollouts(model)
    spoiled = [line.replace(b'"reasoning_output_tokens":', b'"reasoning_output_tokens":{},"was":') for line in lines]
    assert spoiled != lines

    [run] = imported(spoiled).runs
    assert (run.metrics.input_tokens, run.metrics.complete) == (model.ledger.total().input_tokens, False)
    assert (run.status, warnings_of(run)) == ("completed", {"unrecognized_format"})
