import pytest

import harnesslog
from harnesslog import Budget
from harnesslog.normalize.events import Settled, ToolEnded
from harnesslog.record import ToolCall
from harnesslog.testing import shell
from harnesslog.warnings import Finding, RunView, watches
from tests.support.stages import warned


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
