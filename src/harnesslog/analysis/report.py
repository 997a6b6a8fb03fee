"""What happened in some runs, for a job's summary or a pull request."""

from collections.abc import Iterable, Sequence
from typing import Any, Self, get_args

from harnesslog.analysis.gists import gist
from harnesslog.analysis.problems import problems
from harnesslog.analysis.report_data import ChangedFile, FailedTool, Problem, ReportData, RunRow
from harnesslog.analysis.report_markdown import render
from harnesslog.record import Run, RunHeader
from harnesslog.record.advice import ADVICE, FAILURES, Severity
from harnesslog.record.content import Change, change_fields, without_chosen_names

MAX_TOOLS = 30
MAX_FILES = 200
_LONGEST_TEXT = 400
_CONTENT = {"problems": ("evidence",), "runs": ("prompt", "answer"), "failed_tools": ("example",)}


class Report(ReportData):
    """What happened in the runs that match some filters."""

    def without_content(self) -> Self:
        """Without prompts, answers, arguments and evidence. The names of tools and files stay."""
        return self.change_content(lambda _: None)

    def change_content(self, change: Change) -> Self:
        changed = {
            name: [change_fields(row, fields, change) for row in getattr(self, name)]
            for name, fields in _CONTENT.items()
        }
        return self.model_copy(update=changed)

    def markdown(self, *, content: bool = False) -> str:
        """GitHub's Markdown, short enough for a comment. A comment may be public, so content is there only if asked."""
        return render(self if content else self.without_content())


NO_RUNS = Problem(
    type="no_runs",
    severity="error",
    runs=0,
    message="No run matches, so nothing is known.",
    action="Check that the agent ran and was recorded, and check the store and the filters.",
)
STILL_LIVE = Problem(
    type="still_live",
    severity="error",
    runs=0,
    message="A run has not settled, so its outcome is unknown.",
    action="Wait for it, and report again. A run whose process was killed looks live until its lease runs out.",
)


def worst_first(found: Iterable[Problem]) -> list[Problem]:
    return sorted(found, key=lambda problem: (get_args(Severity).index(problem.severity), -problem.runs, problem.type))


def problem_of(counted: Problem, example: RunHeader) -> Problem:
    """Fills in the problem's texts from a run that had it.

    If the warning was switched off, that run has no texts, and the general ones are used.
    """
    message, action = FAILURES.get(counted.type) or ADVICE.get(counted.type) or ("", "")
    evidence = example.error.message if example.error and counted.severity == "error" else None
    if own := next((warning for warning in problems(example) if warning.type == counted.type), None):
        message, action, evidence = own.message, own.action, next(iter(own.evidence), None)
    words = {"message": message[:_LONGEST_TEXT], "action": action[:_LONGEST_TEXT], "evidence": _start(evidence)}
    return counted.model_copy(update={**words, "run_id": example.run_id})


def details_of(runs: Iterable[Run], tools: Sequence[FailedTool]) -> dict[str, Any]:
    """Returns the fields of a `Report` that need whole runs, including an example of a failure for each of `tools`."""
    rows: list[RunRow] = []
    examples: dict[str, str | None] = {}
    changes: dict[str | None, list[str | None]] = {}
    for run in runs:
        figures = run.metrics.model_dump(include=set(RunRow.model_fields))
        labels = run.model_dump(include=set(RunRow.model_fields))
        rows.append(RunRow(**labels, **figures, prompt=_start(run.input), answer=_start(run.content)))
        for tool in without_chosen_names(run).tools:
            if tool.status in ("error", "denied") and tool.name not in examples:
                examples[tool.name] = gist(tool.arguments, run.cwd) or None
        for file in (artifact for artifact in run.artifacts if artifact.kind == "file"):
            path = file.path.removeprefix(f"{run.cwd}/") if file.path and run.cwd else file.path
            changes.setdefault(path, []).append(file.change)
    worst = sorted(tools, key=lambda tool: (-tool.errors - tool.denials, tool.name))[:MAX_TOOLS]
    files = [
        ChangedFile(path=path, changes=sorted(set(filter(None, changes[path]))), edits=len(changes[path]))
        for path in sorted(changes, key=lambda path: path or "")[:MAX_FILES]
    ]
    return {
        "runs": rows,
        "failed_tools": [tool.model_copy(update={"example": examples.get(tool.name)}) for tool in worst],
        "failed_tool_count": len(tools),
        "files": files,
        "file_count": len(changes),
    }


def _start(text: str | None) -> str | None:
    return text and text[:_LONGEST_TEXT]
