from harnesslog.record import OperatorAction, Run
from harnesslog.record.endings import lose
from harnesslog.record.merging import RULES, merge
from tests.support.runs import START, make_progress, make_run, make_tool, make_warning


def test_every_field_of_a_run_has_a_rule():
    assert RULES.keys() == Run.model_fields.keys()


def test_a_lost_run_gets_its_ending_from_the_files_and_keeps_what_only_its_recorder_knew():
    action = OperatorAction(action_id="a", kind="stop", created_at=START)
    known = {"user_id": "u1", "session_id": "ticket-42", "operable": True, "operator_actions": [action]}
    tools = [make_tool("toolu_0", status="unfinished"), make_tool("only-on-the-wire")]
    lost = lose(make_progress("live", tools=tools, warnings=[make_warning("retry")], **known))
    assert [warning.type for warning in lost.warnings] == ["retry", "error", "tool_effect_unknown"]

    merged = merge(make_run("imported", source="imported", user_id="importer"), lost)
    assert (merged.run_id, merged.source, merged.status) == ("live", "live", "completed")
    assert {name: getattr(merged, name) for name in known} == known
    assert [(tool.tool_call_id, tool.status) for tool in merged.tools] == [
        ("toolu_0", "ok"),
        ("only-on-the-wire", "ok"),
    ]
    assert [(warning.type, warning.run_id) for warning in merged.warnings] == [("retry", "live")]
