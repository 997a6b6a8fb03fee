"""`harnesslog import`"""

import gc
import io
import json
import os
import signal
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Annotated

import typer

from harnesslog.cli.errors import CommandError, report
from harnesslog.cli.options import Agent, Build, Db, Ignored, Json, NoContent, Project, Sinks, Thresholds, User
from harnesslog.cli.warning_options import read_warning_options
from harnesslog.ingest.summary import ImportFailed, ImportSummary
from harnesslog.inspector.text import one_line, plural
from harnesslog.sinks.protocol import SinkError

_SHOWN_SKIPS = 20
_SHOWN_LINES = 5


@contextmanager
def _without_pydantic_plugins() -> Iterator[None]:
    """They have no business with our records, and Logfire's alone takes a quarter of a second to load."""
    name = "PYDANTIC_DISABLE_PLUGINS"
    is_ours = name not in os.environ
    os.environ.setdefault(name, "__all__")
    try:
        yield
    finally:
        if is_ours:
            del os.environ[name]


@_without_pydantic_plugins()
def command(
    paths: Annotated[
        list[str] | None,
        typer.Argument(metavar="[PATH]...", help="Files, folders or -. By default the harnesses' own folders."),
    ] = None,
    db: Db = None,
    watch: Annotated[bool, typer.Option("--watch", help="Go on following the files until interrupted.")] = False,
    sinks: Sinks = None,
    no_content: NoContent = False,
    ignored: Ignored = None,
    thresholds: Thresholds = None,
    agent: Agent = None,
    project: Project = None,
    user: User = None,
    build: Build = None,
    jobs: Annotated[int | None, typer.Option("--jobs", "-j", min=1, help="The most processes to use.")] = None,
    as_json: Json = False,
) -> None:
    """Import transcripts, rollouts, saved CLI output and harnesslog exports.

    Files are told apart by content. Only what has changed is read, and a response counts once.
    """
    warnings = read_warning_options(ignored, thresholds)
    gc.disable()  # What is loaded here stays to the end.
    from harnesslog.ingest.api import import_runs
    from harnesslog.ingest.pool import dedicate_process

    dedicate_process()
    gc.enable()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")
    show = _print_json if as_json else _print_text
    try:
        with _unwinding_on_sigterm(), ExitStack() as stack:
            progress = stack.enter_context(_progress_bar()) if sys.stderr.isatty() else None

            def changed(summary: ImportSummary) -> None:
                stack.close()
                show(summary)

            with suppress(*[KeyboardInterrupt] if watch else []):
                summary = import_runs(
                    paths or None,
                    db=db,
                    sinks=sinks or None,
                    content=not no_content,
                    ignore_warnings=warnings.ignored,
                    thresholds=warnings.thresholds,
                    agent_id=agent,
                    project=project,
                    user_id=user,
                    build=build,
                    jobs=jobs,
                    watch=watch,
                    on_progress=progress,
                    on_change=changed,
                    strict=watch,
                )
    except (ImportFailed, SinkError, ValueError) as error:
        raise CommandError(str(error)) from None
    if watch:
        return
    show(summary)
    for skip in summary.unusable:
        report(f"cannot import {skip.path}: {skip.reason}")
    if summary.unusable:
        raise typer.Exit(1)


@contextmanager
def _unwinding_on_sigterm() -> Iterator[None]:
    """The temporary copy of a pipe is unmasked, and must not be left behind."""
    before = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before)


@contextmanager
def _progress_bar() -> Iterator[Callable[[int, int], object]]:
    from rich.console import Console
    from rich.progress import BarColumn, DownloadColumn, Progress, TimeRemainingColumn

    columns = ("Importing", BarColumn(), DownloadColumn(), TimeRemainingColumn())
    # With no thread of its own, so that the import can fork.
    bar = Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False, auto_refresh=False)
    with bar:
        task = bar.add_task("", total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total, refresh=True)


def _print_json(summary: ImportSummary) -> None:
    lists = {name: [skip._asdict() for skip in getattr(summary, name)] for name in ("skipped", "unusable")}
    print(json.dumps({**vars(summary), **lists}), flush=True)


def _print_text(summary: ImportSummary) -> None:
    runs = [f"{plural(summary.added, 'run')} added"]
    others = {"updated": summary.updated, "already known": summary.known, "still being recorded": summary.live}
    runs += [f"{number:,} {words}" for words, number in others.items() if number]
    unchanged = f", {summary.files_unchanged:,} unchanged" if summary.files_unchanged else ""
    print(f"Read {plural(summary.files_read, 'file')}{unchanged}: {', '.join(runs)}.")
    lines: dict[tuple[str, str], list[int]] = defaultdict(list)
    for skip in summary.skipped:
        if skip not in summary.unusable:
            lines[skip.path, skip.reason] += [skip.line] if skip.line else []
    for (path, reason), numbers in list(lines.items())[:_SHOWN_SKIPS]:
        print(one_line(f"Skipped {path}{_places(numbers)}: {reason}"))
    if len(lines) > _SHOWN_SKIPS:
        print(f"Skipped {len(lines) - _SHOWN_SKIPS:,} more. --json lists them all.")
    sys.stdout.flush()


def _places(numbers: list[int]) -> str:
    if not numbers:
        return ""
    more = f" and {len(numbers) - _SHOWN_LINES:,} more" if len(numbers) > _SHOWN_LINES else ""
    return f", line{'s' * (len(numbers) > 1)} {', '.join(map(str, numbers[:_SHOWN_LINES]))}{more}"
