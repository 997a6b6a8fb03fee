"""A report as Markdown. Recorded text appears only in tables, through `markdown.code` and `markdown.prose`."""

import re
from collections.abc import Iterator

from harnesslog.analysis import words
from harnesslog.analysis.markdown import code, prose, table
from harnesslog.analysis.report_data import ReportData

# In bytes. With the fixed text they stay below the 65,536 characters that GitHub allows in a comment.
_ROOM = {"problems": 16_000, "tools": 6_000, "files": 10_000, "scores": 4_000, "runs": 24_000}
_HEADLINES = {
    "error": "❌ Agent runs: errors",
    "warning": "⚠️ Agent runs: warnings",
    "notice": "✅ Agent runs: notices only",
    "ok": "✅ Agent runs: no problems",
}
_START_OF_UUID = re.compile(r"[0-9a-f]{8}-[0-9a-f]{4}(?=-)")
_LONG_TEXT = 200


def render(report: ReportData) -> str:
    return "\n\n".join(_blocks(report)) + "\n"


def _blocks(report: ReportData) -> Iterator[str]:
    yield f"## {_HEADLINES[report.verdict]}"
    if report.run_count:
        yield from _summary(report)
    if report.problems:
        yield "### Problems"
        yield _problems(report)
        if any(problem.run_id for problem in report.problems):
            yield "`harnesslog show RUN` has an example's evidence and its tool calls."
    some = len(report.runs) < report.run_count
    of_some = f" in {len(report.runs):,} of the {report.run_count:,} runs" if some else ""
    if report.failed_tools:
        yield "### Failed tools"
        yield _tools(report)
    if report.files:
        yield f"### Files changed{of_some}"
        files = ([code(file.path, _LONG_TEXT), ", ".join(file.changes), f"{file.edits:,}"] for file in report.files)
        yield table(["File", "Change", "Edits:"], files, report.file_count, _ROOM["files"])
    if report.scores:
        yield "### Scores"
        scores = (
            [code(score.name), f"{score.runs:,}", *(f"{x:.4g}" for x in (score.mean, score.lowest, score.highest))]
            for score in report.scores
        )
        yield table(["Score", "Runs:", "Mean:", "Lowest:", "Highest:"], scores, report.score_count, _ROOM["scores"])
    if report.runs:
        yield "### Runs"
        yield _runs(report)
    if some:
        yield f"Changed files were read from {words.plural(len(report.runs), 'run')}, the troubled ones first."


def _summary(report: ReportData) -> Iterator[str]:
    total = report.total
    statuses = ", ".join(f"{count:,} {status}" for status, count in report.statuses.items())
    yield f"**{words.plural(report.run_count, 'run')}:** {statuses}."
    counts = map(words.count, (total.input_tokens, total.cache_read_tokens, total.output_tokens, total.tool_calls))
    titles = ["Input tokens:", "Of those, cached:", "Output tokens:", "Tool calls:", "Reported cost:", "Time:"]
    yield table(titles, [[*counts, _dollars(total.cost), words.seconds(total.duration)]], 1, 1000)
    if total.unpriced_runs:
        yield f"The cost leaves out {words.plural(total.unpriced_runs, 'run')} whose harness reported none."
    if total.incomplete_runs:
        yield f"The counts of {words.plural(total.incomplete_runs, 'run')} may not be exact."


def _problems(report: ReportData) -> str:
    quoted = any(problem.evidence for problem in report.problems)
    rows = (
        [
            f"**{problem.severity}**" if problem.severity == "error" else problem.severity,
            code(problem.type),
            f"{problem.runs:,}",
            f"{prose(problem.message)} {prose(problem.action)}",
            _run_id(problem.run_id),
            *([code(problem.evidence, _LONG_TEXT)] if quoted else []),
        ]
        for problem in report.problems
    )
    titles = ["Severity", "Problem", "Runs:", "What to do", "Example", *(["Evidence"] if quoted else [])]
    return table(titles, rows, report.problem_count, _ROOM["problems"])


def _tools(report: ReportData) -> str:
    quoted = any(tool.example for tool in report.failed_tools)
    rows = (
        [
            code(tool.name),
            *map(words.count, (tool.calls, tool.errors, tool.denials)),
            *([code(tool.example, _LONG_TEXT)] if quoted else []),
        ]
        for tool in report.failed_tools
    )
    titles = ["Tool", "Calls:", "Errors:", "Denials:", *(["Example"] if quoted else [])]
    return table(titles, rows, report.failed_tool_count, _ROOM["tools"])


def _runs(report: ReportData) -> str:
    quoted = any(run.prompt or run.answer for run in report.runs)
    rows = (
        [
            _run_id(run.run_id),
            run.status,
            code(run.agent_id),
            code(run.model),
            *map(words.count, (run.input_tokens, run.output_tokens)),
            _dollars(run.cost),
            words.seconds(run.duration),
            *([code(run.prompt, _LONG_TEXT), code(run.answer, _LONG_TEXT)] if quoted else []),
        ]
        for run in report.runs
    )
    titles = ["Run", "Status", "Agent", "Model", "Input:", "Output:", "Cost:", "Time:"]
    return table([*titles, *(["Prompt", "Answer"] if quoted else [])], rows, report.run_count, _ROOM["runs"])


def _run_id(run_id: str | None) -> str:
    """`harnesslog show` takes a prefix, which keeps the table narrow."""
    start = _START_OF_UUID.match(run_id or "")
    return code(start[0] if start else run_id)


def _dollars(amount: float | None) -> str:
    """GitHub may take what lies between two dollar signs for a formula."""
    return words.dollars(amount).replace("$", "\\$")
