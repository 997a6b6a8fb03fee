"""The `harnesslog` command. Only the module of the command that is run gets imported."""

import gc
import os
import sys
from collections.abc import Iterable, Sequence
from importlib import import_module
from typing import TYPE_CHECKING, Annotated

if TYPE_CHECKING:
    import typer

# Each module has a function `command`, which typer reads, and may have a dict `SETTINGS` for its context.
# A command fails by raising `CommandError` or `StoreError`, or sets its exit code with `typer.Exit`.
COMMANDS = {
    "runs": "harnesslog.inspector.cli.runs",
    "show": "harnesslog.inspector.cli.show",
    "diff": "harnesslog.inspector.cli.diff",
    "usage": "harnesslog.inspector.cli.usage",
    "export": "harnesslog.inspector.cli.export",
    "import": "harnesslog.inspector.cli.importing",
    "exec": "harnesslog.inspector.cli.execute",
    "wait": "harnesslog.inspector.cli.wait",
    "serve": "harnesslog.inspector.cli.serve",
    "mcp": "harnesslog.inspector.cli.mcp",
    "prune": "harnesslog.inspector.cli.prune",
    "stop": "harnesslog.commands.stop",
    "send": "harnesslog.commands.send",
    "checkpoint": "harnesslog.commands.checkpoint",
    "branch": "harnesslog.commands.branch",
    "demo": "harnesslog.commands.demo",
    "doctor": "harnesslog.commands.doctor",
    "schema": "harnesslog.inspector.cli.schema",
}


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


def run(arguments: Sequence[str]) -> int:
    """Runs a command in this process, and returns its exit code."""
    first, *rest = arguments or ["--help"]
    if first == "--version":
        from importlib.metadata import version

        print(f"harnesslog {version('harnesslog')}")
        return 0

    import typer

    from harnesslog.inspector.cli.errors import CommandError, report
    from harnesslog.store.errors import StoreError

    app = build_app([first] if first in COMMANDS else COMMANDS)
    # What has been imported stays, so collecting it would only slow the start.
    if not gc.isenabled():
        gc.freeze()
        gc.enable()
    try:
        code = app([first, *rest], prog_name="harnesslog", standalone_mode=False)
        sys.stdout.flush()
    except BrokenPipeError:
        raise
    except typer.TyperException as error:
        report(error.format_message())
        return error.exit_code
    except typer.Abort:
        return 130
    except (CommandError, StoreError, OSError) as error:
        report(str(error))
        return 1
    return code if isinstance(code, int) else 0


def main() -> None:
    gc.disable()
    try:
        code = run(sys.argv[1:])
    except BrokenPipeError:
        code = 1
    try:
        sys.stdout.flush()
    except OSError:
        # Or Python would try again on its way out, and complain.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    sys.exit(code)


if __name__ == "__main__":
    main()
