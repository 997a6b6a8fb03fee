"""`harnesslog doctor`"""

import os
import platform
from collections.abc import Iterator
from importlib import import_module
from importlib.metadata import version
from importlib.util import find_spec
from itertools import chain
from typing import Annotated, Literal, NamedTuple, NoReturn

import msgspec
import typer
from rich.text import Text

from harnesslog.cli.options import Db, Json
from harnesslog.cli.output import make_console, write_json
from harnesslog.harnesses.registry import HARNESSES, Harness
from harnesslog.harnesses.seams import moved, sdk_version, seams_of
from harnesslog.inspector import text
from harnesslog.sinks import OtelSink
from harnesslog.sinks.protocol import SinkError
from harnesslog.store import Store
from harnesslog.store.errors import NoStore, StoreError
from harnesslog.store.location import Location

_STYLES = {"ok": "green", "skipped": "dim", "failed": "red"}


class Check(NamedTuple):
    name: str
    status: Literal["ok", "skipped", "failed"]
    detail: str


def command(
    db: Db = None,
    live: Annotated[bool, typer.Option("--live", help="Also make one tiny real call through each harness.")] = False,
    as_json: Json = False,
) -> None:
    """Check that the SDKs can be recorded, and that the store and the collector answer. Exits 1 if one fails."""
    checks = []
    console = make_console()
    for check in chain(_checks(db), _live_checks() if live else ()):
        checks.append(check)
        if not as_json:
            status = (f"{check.status:<8}", _STYLES[check.status])
            console.print(Text.assemble(status, f"{check.name:<12}", text.one_line(check.detail)), soft_wrap=True)
    if as_json:
        write_json(msgspec.json.encode([check._asdict() for check in checks]))
    if any(check.status == "failed" for check in checks):
        raise typer.Exit(1)


def _checks(db: str | None) -> Iterator[Check]:
    yield Check("harnesslog", "ok", f"{version('harnesslog')} on Python {platform.python_version()}")
    yield from map(_harness, HARNESSES.values())
    yield _store(db)
    yield _collector()


def _live_checks() -> Iterator[Check]:
    from harnesslog.control.probes import probe

    tried = False
    for harness in HARNESSES.values():
        if harness.default and find_spec(harness.sdk_module):
            check = Check(f"{harness.name} call", *probe(harness))
            tried |= check.status != "skipped"
            yield check
    if not tried:
        yield Check("live", "failed", "no harness has credentials to try")


def _harness(harness: Harness) -> Check:
    if not find_spec(harness.sdk_module):
        return Check(harness.name, "skipped", f"{harness.distribution} is not installed")
    try:
        import_module(harness.sdk_module)
        seams = seams_of(harness, _never_connects)
    except Exception as error:
        return Check(harness.name, "failed", f"{harness.distribution} does not import: {error!r}")
    installed = f"{harness.distribution} {sdk_version(harness.sdk_module)}"
    if gone := moved(seams):
        return Check(harness.name, "failed", f"{installed} is not recorded, since these have moved: {', '.join(gone)}")
    return Check(harness.name, "ok", f"{installed}: all {len(seams)} seams hold")


def _never_connects(*args: object, **kwargs: object) -> NoReturn:
    raise AssertionError("the seams are only looked at")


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
    """The file or the folder that stands in the way. SQLite writes beside the file too."""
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
