"""A model writes a canary wherever it can, and the canary has to be treated as content wherever it ends up."""

import asyncio

import pytest
from openai_codex import Codex
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from structlog.testing import CapturingLogger

import harnesslog
from harnesslog.record import Run, Task
from harnesslog.record.content import shed_content, without_content
from harnesslog.redaction import Redactor
from harnesslog.sinks import LogSink, MemorySink
from harnesslog.sinks.otel.provider import Instruments
from harnesslog.sinks.otel.spans import build_spans
from harnesslog.testing import Forever, ScriptedCodex, call, shell
from tests.harnesses.codex.helpers import collab
from tests.support.recording import AGENTS, DEADLINE, ask, recording
from tests.support.runs import make_run, make_tool

CANARY = "canary_word"


def claude_runs():
    agent = {"description": CANARY, "prompt": CANARY, "name": CANARY, "run_in_background": False}
    main = [
        call(CANARY),
        call(f"mcp__{CANARY}__x"),
        call("Agent", agent | {"subagent_type": CANARY}),
        call("Agent", agent | {"subagent_type": "researcher", "model": CANARY}),
        call("Agent", agent | {"subagent_type": "researcher"}),
        call("TaskCreate", {"subject": CANARY, "description": CANARY}),
        call("TaskUpdate", {"taskId": CANARY, "status": "completed"}),
        call("TodoWrite", {"todos": []}),
        call("Skill", {"skill": CANARY}),
        shell(f"echo {CANARY}; exit 1"),
        CANARY,
    ]
    with recording({"main": main, "researcher": [CANARY]}) as (model, runs):
        plans = {"CLAUDE_CODE_ENABLE_TASKS": "1", "CLAUDE_CODE_ENABLE_TODO_TOOLS": "1"}
        asyncio.run(ask(model, agents=AGENTS, env=plans))
        saved = imported(model.config_dir / "projects")
    return [*runs, *saved]


def codex_runs():
    main = [
        call(CANARY),
        call(CANARY, "free text"),
        call("x", namespace=f"mcp__{CANARY}"),
        collab("spawn_agent", task_name=CANARY, message=CANARY),
        collab("wait_agent"),
        collab("spawn_agent", task_name="other", message=CANARY, model=CANARY, fork_turns="none"),
        collab("spawn_agent", task_name="other", message=CANARY, agent_type=CANARY, fork_turns="none"),
        call("read_mcp_resource", {"server": CANARY, "uri": CANARY}),
        Forever(CANARY),
    ]
    sink = MemorySink()
    with ScriptedCodex({"main": main, "subagent": [shell(f"echo {CANARY}"), CANARY]}) as model:
        with harnesslog.instrument([sink]) as recorder, Codex(model.config()) as codex:
            codex.thread_start().run("Go.")
            codex.close()
            assert recorder.close(DEADLINE)
        return [*sink.runs, *imported(model.codex_home / "sessions")]


def imported(folder):
    sink = MemorySink()
    harnesslog.import_runs([folder], sinks=[sink], jobs=1)
    return sink.runs


@pytest.fixture(scope="module")
def recorded(binary):
    """Each harness's run as it was recorded and as it was imported, read back as from a store."""
    runs = {"claude": claude_runs(), "codex": codex_runs()}
    return {name: [Run.model_validate_json(run.model_dump_json()) for run in both] for name, both in runs.items()}


@pytest.fixture(params=[("claude", 0), ("claude", 1), ("codex", 0), ("codex", 1)], ids=str)
def run(request, recorded):
    harness, index = request.param
    return recorded[harness][index]


def test_with_content_the_names_are_kept(recorded):
    claude, codex = recorded["claude"][0], recorded["codex"][0]
    assert (claude.tools[0].name, claude.tasks[-1].task_id) == (CANARY, f"plan:{CANARY}")
    assert codex.actors[1].name == f"/root/{CANARY}"
    assert f"invoke_agent /root/{CANARY}" in [span.name for span in build_spans(codex, content=True)]
    assert Redactor().run(claude) is claude


def test_without_content_the_record_has_none_of_it(run):
    assert CANARY not in Redactor(content=False).run(run).model_dump_json()
    assert CANARY not in shed_content(run).model_dump_json()


def test_all_of_it_is_masked(run):
    assert CANARY not in Redactor().run(run, [CANARY]).model_dump_json()
    assert CANARY not in Redactor(redact=lambda text: text.replace(CANARY, "gone")).run(run).model_dump_json()


def test_spans_metrics_and_log_events_have_none_of_it(run):
    reader, logger = InMemoryMetricReader(), CapturingLogger()
    Instruments(MeterProvider([reader])).record(run)
    LogSink(logger).write([run])
    for exported in (build_spans(run, content=False), reader.get_metrics_data().to_json(), logger.calls):
        assert run.model in str(exported)
        assert CANARY not in str(exported)


def test_names_that_the_user_or_the_harness_gave_stay(recorded):
    claude, codex = (without_content(recorded[name][0]) for name in ("claude", "codex"))
    assert [tool.name for tool in claude.tools] == [
        *("unknown", "unknown", "Agent", "Agent", "Agent"),
        *("TaskCreate", "TaskUpdate", "TodoWrite", "Skill", "Bash"),
    ]
    assert [actor.name for actor in claude.actors] == [None, "researcher"]
    assert "plan:1" in [task.task_id for task in claude.tasks]
    assert {tool.name for tool in codex.tools} == {
        *("unknown", "spawn_agent", "wait_agent", "exec", "exec_command", "read_mcp_resource")
    }


def test_made_up_task_ids_stay_apart_and_do_not_change_again():
    run = without_content(make_run(tasks=[Task(task_id=f"plan:{name}") for name in ("one", "two", "main:3")]))
    assert len({task.task_id for task in run.tasks}) == 3
    assert run.tasks[2].task_id == "plan:main:3"
    assert without_content(run) == run


def test_a_secret_in_the_name_of_a_call_with_no_result_is_masked():
    run = make_run(tools=[make_tool(name=f"use_{CANARY}", status="unfinished", result=None)])
    assert Redactor().run(run, [CANARY]).tools[0].name == "use_[REDACTED]"
