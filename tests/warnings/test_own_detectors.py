import pytest

import harnesslog
from harnesslog import Budget
from harnesslog.normalize.events import Settled, ToolEnded
from harnesslog.record import PART_KEYS, ToolCall
from harnesslog.sinks import MemorySink
from harnesslog.testing import shell
from harnesslog.warnings import Finding, RunView, watches
from tests.scenarios.catalogue import SCENARIOS
from tests.support.stages import warned
from tests.testing.cassette.playing import play
from tests.testing.cassette.test_committed import FOLDER

HEADER = ("run_id", "agent_id", "session_id", "status", "input", "content", "setup", "quota")


def test_a_detector_reads_the_run_so_far_and_cannot_change_it(either):
    @watches(ToolEnded)
    def meddles(event, run: RunView):
        tool = run.tools[event.tool_call_id]
        assert isinstance(tool, ToolCall)
        if tool.kind == "shell":
            tool.arguments.clear()
            event.result = "forged"
            run.notes["commands"] = run.notes.get("commands", set()) | {tool.tool_call_id}
            with pytest.raises(AttributeError):
                run.input = "forged"
            if len(run.notes["commands"]) == 2:
                yield Finding("busy", f"{run.user_id} asked: {run.input}", "once", severity="notice")

    script = [shell("echo a"), shell("echo b"), "Done."]
    run = either(script, recorder={"detectors": [meddles]}, scope={"user_id": "ann"}).run
    assert (warned(run), run.warnings[0].evidence) == ({"busy": "notice"}, ["ann asked: Do it."])
    assert [(bool(t.arguments), t.result.strip()) for t in run.tools if t.kind == "shell"] == [(True, "a"), (True, "b")]


def test_a_detector_gets_the_whole_record_as_the_run_settles(either):
    @watches(Settled)
    def idle(event, run):
        if not run.snapshot().tools:
            yield Finding("idle", run.content)

    [warning] = either(["I did it."], recorder={"detectors": [idle]}).run.warnings
    assert (warning.type, warning.evidence) == ("idle", ["I did it."])


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"ignore_warnings": ["tool_lop"]}, "no type of warning"),
        ({"ignore_warnings": "tool_loop"}, "must be a list"),
        ({"thresholds": {"retry": 3}}, "has no threshold"),
        ({"thresholds": {"quota_low": 90}}, "is a share"),
        ({"thresholds": {"tool_loop": 1}}, "from 2 up"),
        ({"stall_timeout": 0}, "more than 0"),
    ],
)
def test_a_setting_that_would_do_nothing_is_refused(options, words):
    with pytest.raises((TypeError, ValueError), match=words):
        harnesslog.instrument([], **options)


def test_a_budget_refuses_to_stop_at_a_warning_that_does_not_exist():
    with harnesslog.instrument([]), pytest.raises(ValueError, match="tool_lop"):
        harnesslog.scope(budget=Budget(stop_on=["tool_lop"]))


@pytest.mark.parametrize("name", ["claude-subagent", "claude-hook_rewrites", "codex-stream_cut", "codex-apply_patch"])
def test_all_that_a_detector_can_read_is_as_the_record_has_it(name):
    views, sink = [], MemorySink()

    @watches(Settled)
    def reads(event, run):
        names = [*HEADER, "sdk", "metadata", "usage", "warnings"]
        views.append({name: getattr(run, name) for name in names} | {n: dict(getattr(run, n)) for n in PART_KEYS})

    with harnesslog.instrument([sink], detectors=[reads]), harnesslog.scope("triage", metadata={"team": "a"}):
        play(SCENARIOS[name], FOLDER / f"{name}.jsonl", "none")
    run = sink.runs[-1]
    [view] = [view for view in views if view["run_id"] == run.run_id]
    assert view["sdk"] == run.metadata["sdk"]
    assert {name: view[name] for name in HEADER} == {name: getattr(run, name) for name in HEADER}
    assert (view["metadata"]["team"], view["usage"].input_tokens) == ("a", run.metrics.input_tokens)
    assert view["warnings"].keys() == warned(run).keys()
    for part, key in PART_KEYS.items():
        assert view[part] == {getattr(each, key): each for each in getattr(run, part) if getattr(each, key) != "main"}
