import random
import re
from datetime import timedelta

import pytest
from markdown_it import MarkdownIt

from harnesslog.record import Artifact, RunError, Score
from harnesslog.record.endings import finish
from harnesslog.record.findings import Warnings
from harnesslog.store import reports
from harnesslog.store.reports import MAX_RUNS
from tests.support.runs import HOSTILE, START, make_call, make_progress, make_run, make_tool, make_warning

sqlite_only = pytest.mark.parametrize("db", ["sqlite"], indirect=True)
MARKUP = [
    *("@octocat", "#12", "GH-12", "org/repo#1", "https://example.com", "www.example.com", "a@example.com", ":smile:"),
    *("<img src=x>", "</table>", "<!--", "![a](b)", "[a](b)", "[^1]", "**b**", "_i_", "~~s~~", "$x$", "&amp;", HOSTILE),
    *("`", "``", "`" * 90, "|", "\\|", "\\", "\n", "\n\n# h", "\r::error::x", "\u2028", "##[error]x", " ", "word"),
]


def failed(cause, **fields):
    run = make_run(status="failed", error=RunError(type=cause, message="PRIVATE error"), **fields)
    return finish(run, Warnings(run.run_id, run.warnings))


def full_of(text, n=0):
    """A run with `text()` in every place that a report shows."""
    return make_run(
        f"{n}{text()}",
        agent_id=text(),
        model=text(),
        input=text(),
        content=text(),
        tools=[make_tool(name=text(), status="error", arguments={"command": text()})],
        warnings=[make_warning(text(), message=text(), action=text(), evidence=[text()])],
        artifacts=[Artifact(artifact_id=str(k), path=text(), change="add") for k in range(3)],
        scores=[Score(name=text(), value=1, at=START)],
    )


def problems(report):
    return [(problem.type, problem.severity, problem.runs) for problem in report.problems]


def test_a_report_has_the_matching_runs_problems_tools_files_and_scores(sink, store):
    tools = [make_tool("a"), make_tool("b", status="error"), make_tool("c", status="denied")]
    edits = [Artifact(artifact_id=change, path="/srv/app/cart.py", change=change) for change in ("add", "update")]
    sink.write(
        [
            make_run("good", build="new", tools=tools, artifacts=edits, warnings=[make_warning()]),
            failed("authentication", run_id="key", build="new", warnings=[make_warning("auth_failure")]),
            failed("overloaded", build="new", sdk="codex"),
            failed("billing", run_id="other", build="old"),
        ]
    )
    for run_id, value in (("good", 1), ("key", 0), ("other", 9)):
        store.score(run_id, "passed", value)
    report = store.report(build="new")
    assert (report.verdict, report.statuses) == ("error", {"completed": 1, "failed": 2})
    assert problems(report) == [("auth_failure", "error", 1), ("overloaded", "error", 1), ("retry", "notice", 1)]
    assert [run.status for run in report.runs] == ["failed", "failed", "completed"]
    assert report.total.input_tokens == sum(run.input_tokens for run in report.runs)
    markdown = report.markdown()
    for line in (
        "Set a valid key or log in again.",
        "| `Bash` | 5 | 1 | 1 |",
        "| `cart.py` | add, update | 2 |",
        "| `passed` | 2 | 0.5 | 0 | 1 |",
        "The cost leaves out 1 run",
    ):
        assert line in markdown
    assert len(store.report().problems) == 4


def test_no_run_a_live_run_and_a_lost_run_are_never_all_well(sink, store, later):
    sink.write([make_run()])
    assert (store.report().verdict, store.report().reaches("notice")) == ("ok", False)
    assert problems(store.report(build="none")) == [("no_runs", "error", 0)]
    sink.progress([make_progress("live", tools=[make_tool(status="unfinished")])])
    assert problems(store.report()) == [("still_live", "error", 1)]
    later(3600)
    for report in (store.report(), store.report(session="session-1")):
        assert problems(report) == [("lost", "error", 1), ("tool_effect_unknown", "warning", 1)]
        assert report.statuses == {"completed": 1, "lost": 1}
        assert all(problem.action for problem in report.problems)


@sqlite_only
def test_a_bad_ending_counts_even_if_its_warning_was_switched_off(sink, store):
    sink.write([make_run(status=status) for status in ("failed", "cancelled", "stopped")])
    assert problems(store.report()) == [
        ("error", "error", 1),
        ("cancelled", "warning", 1),
        ("limit_reached", "warning", 1),
    ]


@sqlite_only
def test_old_troubled_runs_are_listed_before_new_sound_ones_and_the_rest_are_counted(sink, store):
    new = [make_run(started_at=START + timedelta(days=1)) for _ in range(MAX_RUNS + 5)]
    sink.write([failed("billing", run_id="bad"), make_run("odd", warnings=[make_warning("tool_loop")]), *new])
    report = store.report()
    assert [run.run_id for run in report.runs[:2]] == ["bad", "odd"]
    assert (len(report.runs), report.run_count) == (MAX_RUNS, MAX_RUNS + 7)
    assert "And 7 more." in report.markdown()


@sqlite_only
def test_content_is_left_out_unless_it_is_asked_for(sink, store):
    tools = [make_tool(status="error", arguments={"command": "PRIVATE command"})]
    sink.write([failed("billing", input="PRIVATE prompt", content="PRIVATE answer", tools=tools)])
    report = store.report()
    assert "PRIVATE" not in report.markdown() + report.without_content().model_dump_json()
    assert set(re.findall(r"PRIVATE (\w+)", report.markdown(content=True))) == {"error", "command", "prompt", "answer"}


@sqlite_only
def test_recorded_text_stays_text(sink, store):
    rng = random.Random(15)
    sink.write([full_of(lambda: "Z" + "".join(rng.choices(MARKUP, k=5)), n) for n in range(25)])
    markdown = store.report().markdown(content=True)
    assert not re.search(r"^\s*::|##\w*\[|[\x00-\x09\x0b-\x1f\x7f-\x9f\u2028\u202e]", markdown, re.MULTILINE)

    blocks = MarkdownIt("commonmark").enable(["table", "strikethrough"]).parse(markdown)
    tags = {"h2", "h3", "p", "table", "thead", "tbody", "tr", "th", "td", ""}
    assert {block.tag for block in blocks} == tags
    assert sum(block.type == "tr_open" for block in blocks) == markdown.count("\n|") - markdown.count("\n| --")
    inline = [token for block in blocks for token in block.children or ()]
    assert {token.type for token in inline} == {"text", "code_inline", "strong_open", "strong_close"}
    # GitHub makes links of what is outside code, and all of those need one of these signs.
    outside = " ".join(token.content for token in inline if token.type == "text")
    assert not re.search(r"[@#/`|<&\[]|\w\.[a-z]|-\d|:\w+:", outside)
    inside = " ".join(token.content for token in inline if token.type == "code_inline")
    assert all(text in inside for text in ("@octocat", "<img src=x>", "![a](b)", "\\|", "``"))


@sqlite_only
@pytest.mark.parametrize("filler", ["|", "\x01", "🙂", "# "])
def test_the_largest_report_fits_a_comment(sink, store, filler):
    numbers = iter(range(10**6))
    sink.write([full_of(lambda: f"{next(numbers)}{filler * 500}", n) for n in range(MAX_RUNS + 1)])
    markdown = store.report().markdown(content=True)
    assert len(markdown.encode()) < 65_536
    assert markdown.count(" more.\n") == 5


def test_failed_tools_are_those_of_every_run_and_a_made_up_name_stays_out(sink, store, monkeypatch):
    monkeypatch.setattr(reports, "MAX_RUNS", 2)
    refusal = "<tool_use_error>Error: No such tool available: PRIVATE</tool_use_error>"
    calls = [
        make_tool("a", status="error"),
        make_tool("b", name="PRIVATE", kind="other", status="error", result=refusal),
    ]
    sink.write([make_run(tools=calls) for _ in range(5)])
    report = store.report()
    assert [(tool.name, tool.errors) for tool in report.failed_tools] == [("Bash", 5), ("unknown", 5)]
    assert all(tool.example for tool in report.failed_tools) and "PRIVATE" not in report.markdown()


def test_a_run_that_failed_before_its_model_answered_is_counted_with_the_others(sink, store):
    sink.write([make_run(), failed("billing", model_calls=[make_call(model="a-helper")])])
    report = store.report(model="claude-sonnet-4-5")
    assert (report.run_count, report.statuses) == (2, {"completed": 1, "failed": 1})


def test_absurd_imported_scores_do_not_break_a_report(sink, store):
    sink.write([make_run(scores=[Score(name="stars", value=value, at=START)]) for value in (1e308, 1.7e308, 4)])
    assert [(score.runs, score.mean) for score in store.report().scores] == [(1, 4)]
