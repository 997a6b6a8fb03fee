"""`harnesslog make-test`"""

import os
from pathlib import Path
from typing import Annotated

import typer

from harnesslog.cli.errors import CommandError
from harnesslog.cli.options import Db, RunId
from harnesslog.inspector.text import one_line, plural
from harnesslog.store import Store
from harnesslog.testing.cassette.file import write_atomically
from harnesslog.testing.cassette.tape import CassetteError
from harnesslog.testing.rerun import sources
from harnesslog.testing.rerun.template import needs_its_guards, source_of_test


def command(
    run_id: RunId,
    file: Annotated[
        Path | None, typer.Argument(metavar="[FILE]", help="The test to write. By default test_run_ID.py.")
    ] = None,
    db: Db = None,
    session: Annotated[bool, typer.Option("--session", help="Replay every run of the run's session.")] = False,
    folder: Annotated[
        Path | None,
        typer.Option(
            exists=True,
            file_okay=False,
            help="The project's folder, as the run found it. By default the run's working folder.",
        ),
    ] = None,
    force: Annotated[bool, typer.Option("--force", help="Replace the files if they exist.")] = False,
) -> None:
    """Write a pytest test that replays a stored run with real tools, and save the run beside it.

    The test runs the recorded commands again, in a copy of the project's folder. Read them first.
    """
    with Store(db) as store:
        run = store.get(run_id)
        runs = list(store.iter_runs(session=run.session_id)) if session and run.session_id else [run]
    runs.sort(key=lambda each: each.started_at)
    test = file or Path(f"test_run_{run.run_id[:8]}.py")
    if test.suffix != ".py":
        raise CommandError(f"{test} is to hold a test, so its name must end with .py")
    recording = test.with_suffix(".jsonl")
    if not force and (taken := next(filter(os.path.lexists, (test, recording)), None)):
        raise CommandError(f"{taken} exists: name another file, or give --force")
    folder = folder or _own_folder(runs[0].cwd)
    project = Path(os.path.relpath(folder.resolve(), test.resolve().parent)).as_posix() if folder else None
    try:
        source = source_of_test(runs, recording.name, project)
    except CassetteError as error:
        raise CommandError(one_line(str(error))) from None
    except ImportError as error:
        raise CommandError(f"the run's SDK is not installed: {error}") from None
    sources.write(recording, runs)
    write_atomically(test, source)
    print(f"Wrote {test}, and {plural(len(runs), 'run')} to {recording}.")
    print(f"The test runs the recorded commands again, in {f'a copy of {folder}' if folder else 'an empty folder'}.")
    if needs_its_guards(runs):
        print("A guard refused or changed a call, so the test fails until you have it call your own program.")


def _own_folder(cwd: str | None) -> Path | None:
    """Returns the run's working folder as the project. A home folder is not used, since it is too large to copy."""
    folder = Path(cwd) if cwd and os.path.isdir(cwd) else None
    return folder if folder and folder not in (Path.home(), *Path.home().parents) else None
