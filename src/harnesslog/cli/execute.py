"""`harnesslog exec`"""

from __future__ import annotations

import os
import shutil
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Annotated

import typer

from harnesslog.cli.errors import report
from harnesslog.cli.options import Agent, Build, Db, Ignored, NoContent, Project, Sinks, Thresholds, User
from harnesslog.cli.warning_options import read_warning_options
from harnesslog.harnesses.commandline import CommandLine, find_invocation
from harnesslog.harnesses.registry import Harness, find_harness
from harnesslog.ingest.piping.process import exit_like, run_command, signals_ignored

if TYPE_CHECKING:
    from harnesslog.ingest.piping.after_exit import LaterRecording
    from harnesslog.ingest.piping.stream import StreamRecording
    from harnesslog.warnings.thresholds import WarningSettings

SETTINGS = {"allow_interspersed_args": False}

_NOT_FOUND, _NOT_EXECUTABLE = 127, 126  # as in a shell


def command(
    words: Annotated[list[str], typer.Argument(metavar="-- COMMAND...", help="`claude ...` or `codex exec ...`.")],
    db: Db = None,
    sinks: Sinks = None,
    no_content: NoContent = False,
    ignored: Ignored = None,
    thresholds: Thresholds = None,
    agent: Agent = None,
    project: Project = None,
    user: User = None,
    build: Build = None,
    session: Annotated[str | None, typer.Option(metavar="ID", help="Put the runs in this session.")] = None,
    harness: Annotated[
        str | None, typer.Option(metavar="NAME", help="The harness that the command starts, if that is not detected.")
    ] = None,
) -> None:
    """Run a harness's own command line, and record it.

    Input, output, signals and the exit code pass through unchanged.
    """
    given = {"agent_id": agent, "project": project, "user_id": user, "build": build, "session_id": session}
    labels = {name: value for name, value in given.items() if value}
    named = None if harness is None else _named(harness)
    warnings = read_warning_options(ignored, thresholds)
    if not shutil.which(words[0]):
        report(f"cannot run {words[0]}: there is no such program")
        raise typer.Exit(_NOT_EXECUTABLE if shutil.which(words[0], mode=0) else _NOT_FOUND)
    recording = _begin(words, named, db, sinks or [], not no_content, labels, warnings)
    failure = None
    try:
        code = run_command(words, recording.on_output, recording.on_input) if recording else run_command(words)
    except OSError as error:
        code, failure = _NOT_EXECUTABLE, f"cannot run {words[0]}: {error.strerror}"
        _warn(failure)
    with signals_ignored():
        try:
            _warn(recording.finish(code, failure) if recording else None)
        except Exception as error:
            _warn(f"the run was not recorded: {error}")
    raise typer.Exit(exit_like(code))


def _named(name: str) -> Harness:
    try:
        harness = find_harness(name)
    except ValueError as error:
        raise typer.BadParameter(str(error), param_hint="--harness") from None
    if harness.command is None:
        raise typer.BadParameter(f"{harness.name} has no command line", param_hint="--harness")
    return harness


def _begin(
    words: Sequence[str],
    named: Harness | None,
    db: str | None,
    names: Sequence[str],
    content: bool,
    labels: Mapping[str, str],
    warnings: WarningSettings,
) -> StreamRecording | LaterRecording | None:
    try:
        from harnesslog.sinks.registry import find_sink
        from harnesslog.sinks.store import StoreSink

        sinks = [find_sink(name) for name in dict.fromkeys(names) if name != "store"]
        if db or not names or "store" in names:
            sinks.append(StoreSink(db))
        invoked = find_invocation(words, os.environ, named)
        prints = invoked.adapter.prints(invoked.line) if invoked else "text"
        if invoked and prints == "stream":
            from harnesslog.ingest.piping.stream import StreamRecording

            return StreamRecording(invoked, sinks, content, labels, warnings)
        from harnesslog.ingest.piping.after_exit import LaterRecording

        line = invoked.line if invoked else CommandLine(words[1:], os.environ)
        return LaterRecording(line, prints == "result", sinks, content, labels, warnings)
    except Exception as error:
        _warn(f"the command runs unrecorded: {error}")
        return None


def _warn(message: str | None) -> None:
    if message:
        with suppress(OSError):  # even a closed stderr must not change the command's result
            report(message)
