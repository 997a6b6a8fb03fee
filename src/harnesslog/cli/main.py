"""The `harnesslog` command. Only the module of the command that is run gets imported."""

import gc
import os
import sys
from collections.abc import Callable, Iterable, Sequence
from importlib import import_module
from typing import TYPE_CHECKING, Annotated

if TYPE_CHECKING:
    import typer

# Each module has a function `command`, which typer reads, and may have a dict `SETTINGS` for its context.
# A command fails by raising `CommandError` or `StoreError`, or sets its exit code with `typer.Exit`.
COMMANDS = {
    "runs": "harnesslog.cli.runs",
    "show": "harnesslog.cli.show",
    "explain": "harnesslog.cli.explain",
    "report": "harnesslog.cli.report",
    "diff": "harnesslog.cli.diff",
    "usage": "harnesslog.cli.usage",
    "tools": "harnesslog.cli.tools",
    "score": "harnesslog.cli.score",
    "compare": "harnesslog.cli.compare",
    "export": "harnesslog.cli.export",
    "make-test": "harnesslog.cli.make_test",
    "import": "harnesslog.cli.importing",
    "exec": "harnesslog.cli.execute",
    "incidents": "harnesslog.cli.incidents",
    "wait": "harnesslog.cli.wait",
    "serve": "harnesslog.cli.serve",
    "mcp": "harnesslog.cli.mcp",
    "prune": "harnesslog.cli.prune",
    "stop": "harnesslog.cli.stop",
    "send": "harnesslog.cli.send",
    "checkpoint": "harnesslog.cli.checkpoint",
    "branch": "harnesslog.cli.branch",
    "demo": "harnesslog.cli.demo",
    "doctor": "harnesslog.cli.doctor",
    "schema": "harnesslog.cli.schema",
}
_OBJECTS_PER_COLLECTION = 50_000


def build_app(names: Iterable[str]) -> "typer.Typer":
    import typer

    app = typer.Typer(add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)

    @app.callback(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120})
    def root(version: Annotated[bool, typer.Option("--version", help="Show the version and exit.")] = False) -> None:
        """One true record of every Claude Code and Codex run that your program makes."""

    for name in names:
        module = import_module(COMMANDS[name])
        app.command(name, context_settings=getattr(module, "SETTINGS", None))(module.command)
    return app


def run(arguments: Sequence[str], loaded: Callable[[], object] = lambda: None) -> int:
    """Runs a command in this process, and returns its exit code. `loaded` is called before the command starts."""
    first, *rest = arguments or ["--help"]
    if first == "--version":
        from importlib.metadata import version

        print(f"harnesslog {version('harnesslog')}")
        return 0

    import typer

    from harnesslog.cli.errors import CommandError, report
    from harnesslog.store.errors import StoreError

    app = build_app([first] if first in COMMANDS else COMMANDS)
    loaded()
    try:
        code = app([first, *rest], prog_name="harnesslog", standalone_mode=False)
        sys.stdout.flush()
    except BrokenPipeError:
        raise
    except _parser_error() as error:
        report(error.format_message())
        return error.exit_code
    except typer.Abort:
        return 130
    except (CommandError, StoreError, OSError) as error:
        report(str(error))
        return 1
    return code if isinstance(code, int) else 0


def _parser_error() -> "type[typer.TyperException]":
    """Returns the base class of all usage errors, which older versions of typer do not export."""
    import typer

    return [kind for kind in typer.BadParameter.__mro__ if hasattr(kind, "format_message")][-1]


def main() -> None:
    # We own this process, so we may tune its garbage collector. Most objects come from imports and are never freed, so
    # frequent collections would only slow the start.
    gc.set_threshold(_OBJECTS_PER_COLLECTION)
    try:
        code = run(sys.argv[1:], gc.freeze)
    except BrokenPipeError:
        code = 1
    try:
        sys.stdout.flush()
    except OSError:
        # Otherwise Python would try to flush stdout again at exit, and print an error.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    sys.exit(code)
