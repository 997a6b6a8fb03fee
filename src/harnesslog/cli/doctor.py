"""`harnesslog doctor`"""

import json
import os
import platform
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from importlib.metadata import version
from importlib.util import find_spec
from itertools import chain
from pathlib import Path
from typing import Annotated

import msgspec
import typer
from rich.text import Text

from harnesslog.cli import sdk_checks
from harnesslog.cli.options import Db, Json
from harnesslog.cli.output import make_console, write_json
from harnesslog.cli.sdk_checks import Check
from harnesslog.cli.sealed import run_sealed
from harnesslog.harnesses.registry import HARNESSES, Harness
from harnesslog.harnesses.seams import is_absent
from harnesslog.inspector import text
from harnesslog.sinks import OtelSink
from harnesslog.sinks.protocol import SinkError
from harnesslog.store import Store
from harnesslog.store.errors import NoStore, StoreError
from harnesslog.store.location import Location

_STYLES = {"ok": "green", "limited": "yellow", "skipped": "dim", "failed": "red"}
_SECONDS_FOR_AN_SDK = 180


def command(
    db: Db = None,
    live: Annotated[bool, typer.Option("--live", help="Also make one tiny real call through each harness.")] = False,
    as_json: Json = False,
) -> None:
    """Try each SDK on a scripted model, and check the store and the collector. Exits with 1 if a check fails."""
    checks = []
    console = make_console()
    for check in chain(_checks(db), _live_checks() if live else ()):
        checks.append(check)
        if not as_json:
            status = (f"{check.status:<8}", _STYLES[check.status])
            console.print(Text.assemble(status, f"{check.name:<17} ", text.one_line(check.detail)), soft_wrap=True)
    if as_json:
        write_json(msgspec.json.encode([check._asdict() for check in checks]))
    if any(check.status == "failed" for check in checks):
        raise typer.Exit(1)


def _checks(db: str | None) -> Iterator[Check]:
    yield Check("harnesslog", "ok", f"{version('harnesslog')} on Python {platform.python_version()}")
    with ThreadPoolExecutor() as pool:
        yield from chain.from_iterable(pool.map(_harness, HARNESSES.values()))
    yield from (Check(f"{name} plug-in", "failed", why) for name, why in HARNESSES.left_out().items())
    yield _store(db)
    yield _collector()


def _live_checks() -> Iterator[Check]:
    from harnesslog.control.probes import probe

    tried = False
    for harness in HARNESSES.values():
        if harness.default and _is_installed(harness):
            check = Check(f"{harness.name} call", *probe(harness))
            tried |= check.status != "skipped"
            yield check
    if not tried:
        yield Check("live", "failed", "no harness has credentials to try")


def _is_installed(harness: Harness) -> bool:
    try:
        return find_spec(harness.sdk_module) is not None
    except Exception as error:
        # Looking for a module imports its parent packages, which may be broken. The checks will report that.
        return not is_absent(harness.sdk_module, error)


def _harness(harness: Harness) -> list[Check]:
    if not _is_installed(harness):
        return [Check(harness.name, "skipped", f"{harness.distribution} is not installed")]
    with tempfile.TemporaryDirectory(prefix="harnesslog-doctor-", ignore_cleanup_errors=True) as scratch:
        path = Path(scratch, "checks.jsonl")
        path.touch()
        problem = run_sealed(sdk_checks.__name__, harness.name, path, scratch=path.parent, timeout=_SECONDS_FOR_AN_SDK)
        checks = [Check(*json.loads(line)) for line in path.read_text().splitlines()]
    return [*checks, Check(harness.name, "failed", f"its checks did not finish: {problem}")] if problem else checks


def _store(db: str | None) -> Check:
    try:
        location = Location(db)
        if not location.is_postgres and (blocked := _unwritable(os.path.realpath(location.target))):
            return Check("store", "failed", f"{location} cannot be written, because of {blocked}")
        with Store(db) as store:
            return Check("store", "ok", f"{location} holds {text.plural(store.count(), 'run')}")
    except NoStore:
        return Check("store", "ok", f"{location} will be made by the first run")
    except StoreError as error:
        return Check("store", "failed", str(error))


def _unwritable(path: str) -> str | None:
    """Returns the file or the folder that cannot be written, if any. SQLite also writes files beside the store."""
    if os.path.exists(path) and not os.access(path, os.W_OK):
        return path
    folder = os.path.dirname(path)
    while not os.path.exists(folder):
        folder = os.path.dirname(folder)
    return None if os.path.isdir(folder) and os.access(folder, os.W_OK | os.X_OK) else folder


def _collector() -> Check:
    if not any(os.environ.get(f"OTEL_EXPORTER_OTLP_{signal}ENDPOINT") for signal in ("", "TRACES_")):
        return Check("collector", "skipped", "OTEL_EXPORTER_OTLP_ENDPOINT is not set")
    try:
        return Check("collector", "ok", f"{OtelSink().check()} answers")
    except SinkError as error:
        return Check("collector", "failed", str(error))
