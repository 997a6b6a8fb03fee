"""`harnesslog show`"""

from typing import Annotated, Any

import typer
from rich.console import Console
from rich.text import Text

from harnesslog.analysis.gists import gist
from harnesslog.analysis.problems import problems, unexplained_error
from harnesslog.cli.options import Db, Json, RunId
from harnesslog.cli.output import SEVERITY_STYLES, Cell, Column, make_console, print_table, status_cell, write_json
from harnesslog.inspector import text
from harnesslog.inspector.setups import quota_fact, setup_facts
from harnesslog.inspector.views import artifact_title
from harnesslog.record import TOKEN_FIELDS, Metrics, ModelUsage, OperatorAction, Run, RunWarning, ToolCall
from harnesslog.record.views import tool_tree
from harnesslog.store.codec import to_json
from harnesslog.store.control import Checkpoint, ControlStore

_SHORT_LINES = 12
_SHORT_LENGTH = 1200
_SHORT_FACT = 240


def command(
    run_id: RunId,
    db: Db = None,
    full: Annotated[bool, typer.Option("--full", help="Print the prompt, the answer and the set-up whole.")] = False,
    as_json: Json = False,
) -> None:
    """Show one run: its set-up, its tools and hooks, its usage by model, its scores and its warnings."""
    with ControlStore(db) as store:
        run = store.get(run_id)
        marks, actions = ([], []) if as_json else (store.checkpoints(run.run_id), store.actions(run))
    if as_json:
        write_json(to_json(run))
    else:
        print_run(run, full=full)
        _print_control(marks, actions)


def print_run(run: Run, *, full: bool = False, with_setup: bool = True) -> None:
    console = make_console()
    console.print(Text.assemble((text.one_line(run.run_id), "bold"), "  ", status_cell(run.status)))
    _print_facts(console, {name: text.one_line(value) for name, value in _facts(run).items() if value})
    if run.setup and with_setup:
        _heading(console, "Set-up")
        facts = setup_facts(run.setup).items()
        _print_facts(console, {name: text.printable(value) if full else _short_fact(value) for name, value in facts})
    for title, content in (("Prompt", run.input), ("Answer", run.content)):
        if content:
            _heading(console, title)
            _paragraph(console, text.printable(content if full else _shortened(content)))
    if run.tools:
        _heading(console, "Tools")
        columns = [Column("Tool", shrink_to=24), Column("Status"), Column("Time", right=True)]
        rows = [_tool_row(call, depth) for depth, call in tool_tree(run)]
        print_table(console, [*columns, Column("Arguments", shrink_to=16)], rows)
    if run.hooks:
        _print_hooks(console, run)
    if run.artifacts:
        _print_artifacts(console, run, full=full)
    _print_usage(console, run.metrics)
    if run.quota:
        _heading(console, "Quota")
        _print_facts(console, {text.one_line(window.name, 40): quota_fact(window) for window in run.quota})
    if run.scores:
        _heading(console, "Scores")
    for score in run.scores:
        comment = text.printable(score.comment or "") if full else _short_fact(score.comment or "")
        _paragraph(
            console, comment, label=f"{text.one_line(score.name, 40)}  {score.value:.15g}" + "  " * bool(comment)
        )
    found = problems(run)
    _print_notices(console, [warning for warning in found if warning.severity == "notice"])
    # These come last, since the end of the output is what stays on the screen.
    _print_warnings(console, [warning for warning in found if warning.severity != "notice"])


def _print_facts(console: Console, facts: dict[str, str]) -> None:
    width = max(map(len, facts)) + 2
    for name, value in facts.items():
        _paragraph(console, value, label=name.ljust(width))


def _short_fact(value: str) -> str:
    return text.one_line(value, _SHORT_FACT) + (" (--full)" if len(value) > _SHORT_FACT else "")


def _print_hooks(console: Console, run: Run) -> None:
    tools: dict[str | None, str] = {call.tool_call_id: f"{call.name} {gist(call.arguments)}" for call in run.tools}
    rows: list[list[Cell]] = []
    for hook in run.hooks:
        outcome = hook.outcome, "red" if hook.outcome == "failed" else ""
        rows.append([hook.event, outcome, tools.get(hook.tool_call_id, ""), hook.message or ""])
    _heading(console, "Hooks")
    columns = [Column("Event", shrink_to=18), Column("Outcome"), Column("Tool call", shrink_to=12)]
    print_table(console, [*columns, Column("Message", shrink_to=16)], rows)


def _print_artifacts(console: Console, run: Run, *, full: bool) -> None:
    _heading(console, "Artifacts")
    shown = run.artifacts if full else run.artifacts[:_SHORT_LINES]
    for each in shown:
        title = artifact_title(each, run.cwd) + (f" {each.value}" if each.kind == "link" and each.value else "")
        label = each.change or each.kind.rpartition("_")[2]
        _paragraph(console, text.one_line(title, _SHORT_FACT), label=label.ljust(12))
    if more := len(run.artifacts) - len(shown):
        console.print(f"… {more:,} more: use --full")


def _print_notices(console: Console, notices: list[RunWarning]) -> None:
    if notices:
        _heading(console, "Notices")
    for notice in notices:
        seen = "".join(f" Seen: {text.one_line(evidence, 300)}" for evidence in notice.evidence[:1])
        _paragraph(console, text.one_line(f"{notice.type}{_repeats(notice)}: {notice.message}{seen}"), style="dim")
        _paragraph(console, text.one_line(notice.action), label="  To do: ", style="dim")


def _repeats(warning: RunWarning) -> str:
    return f" ({warning.count:,} times)" if warning.count > 1 else ""


def _print_warnings(console: Console, warnings: list[RunWarning]) -> None:
    if warnings:
        _heading(console, "Warnings")
    for warning in warnings:
        name = text.one_line(warning.type), SEVERITY_STYLES[warning.severity]
        console.print(Text.assemble(name, f" [{warning.severity}]", _repeats(warning)))
        _paragraph(console, text.one_line(warning.message), label="  ")
        for evidence in warning.evidence[:1]:
            _paragraph(console, text.one_line(evidence, 300), label="  Seen: ")
        _paragraph(console, text.one_line(warning.action), label="  To do: ")


def _print_control(marks: list[Checkpoint], actions: list[OperatorAction]) -> None:
    console = make_console()
    if actions:
        _heading(console, "Operator actions")
    for action in actions:
        _paragraph(console, text.one_line(f"{action.kind} {action.text or ''}", 300), label=f"{action.status:<10}")
    if marks:
        _heading(console, "Checkpoints")
    for mark in marks:
        _paragraph(console, text.one_line(mark.reason, 300), label=f"{mark.checkpoint_id[:8]}  ")


def _facts(run: Run) -> dict[str, str | None]:
    started = text.local_time(run.started_at, None, "%Y-%m-%d %H:%M:%S %Z")
    return {
        "Started": started,
        "Took": None if run.metrics.duration is None else text.seconds(run.metrics.duration),
        "Harness": _joined([run.metadata.get("sdk"), run.model, run.model_provider]),
        "Agent": run.agent_id,
        "Session": run.session_id,
        "User": run.user_id,
        "Project": run.project or run.cwd,
        "Build": run.build,
        "Parent": run.parent_run_id,
        "Branch": run.checkpoint_id and f"from checkpoint {run.checkpoint_id}",
        "Retry of": run.retry_of,
        "Ended by": run.stop_reason,
        "Error": unexplained_error(run),
        "Content": None if run.content_recorded else "not recorded",
    }


def _joined(parts: list[Any]) -> str:
    return ", ".join(str(part) for part in parts if part)


def _heading(console: Console, title: str) -> None:
    console.print(f"\n{title}", style="bold")


def _paragraph(console: Console, content: str, label: str = "", style: str = "") -> None:
    lines = Text(content, style).wrap(console, max(console.width - len(label), 10), tab_size=4)
    for line in lines:
        line.rstrip()
    console.print(Text.assemble((label, "dim"), Text("\n" + " " * len(label)).join(lines)), soft_wrap=True)


def _shortened(content: str) -> str:
    start = "".join(content[:_SHORT_LENGTH].splitlines(keepends=True)[:_SHORT_LINES])
    if start == content:
        return content
    return f"{start.rstrip()}\n… {text.plural(len(content) - len(start), 'more character')}: use --full"


def _tool_row(call: ToolCall, depth: int) -> list[Cell]:
    status, style = status_cell(call.status)
    took = (call.ended_at - call.started_at).total_seconds() if call.started_at and call.ended_at else None
    branch = "  " * min(depth - 1, 20) + "└ " if depth else ""
    return [
        branch + call.name,
        (f"{status} ({call.exit_code})" if call.exit_code else status, style),
        text.seconds(took),
        gist(call.arguments),
    ]


def _print_usage(console: Console, metrics: Metrics) -> None:
    def row(name: str, usage: Metrics | ModelUsage) -> list[Cell]:
        cost = "not reported" if usage.cost is None else text.dollars(usage.cost)
        return [name, *(text.count(getattr(usage, field)) for field in TOKEN_FIELDS), cost]

    _heading(console, "Usage")
    rows = [row(share.model or "(unknown)", share) for share in metrics.by_model]
    if len(rows) != 1:
        rows.append(row("Total", metrics))
    titles = {"Input": 0, "Output": 0, "Cache read": 1, "Cache write": 2, "Reasoning": 3, "Cost": 0}
    figures = [Column(title, right=True, optional=rank) for title, rank in titles.items()]
    print_table(console, [Column("Model", shrink_to=17), *figures], rows)
    if not metrics.complete:
        console.print(Text(text.inexact(metrics)), style="yellow")
