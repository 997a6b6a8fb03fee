"""Gets the recorded runs out of a cassette, a file of runs, or the runs themselves."""

import json
import os
import pkgutil
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import ValidationError

from harnesslog.harnesses.registry import HARNESSES, Harness
from harnesslog.normalize.drafts import Header
from harnesslog.normalize.events import RunOpened
from harnesslog.normalize.fold import Fold
from harnesslog.record import Run, RunWarning
from harnesslog.runtime.recording import SETTLE_TIMEOUT
from harnesslog.testing.cassette import file
from harnesslog.testing.cassette.context import CassetteContext
from harnesslog.testing.cassette.places import Bindings
from harnesslog.testing.cassette.sequence import Sequenced
from harnesslog.testing.cassette.tape import CassetteError, Json, Tape
from harnesslog.testing.rerun.adapter import Adapter, adapter_of
from harnesslog.testing.rerun.steps import name_of, refusal, steps_of

_FIRST_PORT, _MOST_PORTS = 60_000, 100


class Launch(NamedTuple):
    """How a harness was started."""

    options: Json
    folders: dict[str, str]  # by label
    sent: list[tuple[str, Any]]  # what the program has set up by messages, each under its name

    def note(self, settings: Iterable[tuple[str, Any]]) -> None:
        """Keeps each setting once. A harness may get the same ones with every turn, and each look compares them all."""
        for setting in settings:
            if setting not in self.sent:
                self.sent.append(setting)


class Recorded(NamedTuple):
    run: Run
    launch: Launch | None = None  # only a cassette knows
    in_teardown: bool = False  # a fixture may ask for it after its test


def read(path: Path, cassette: CassetteContext) -> tuple[list[Recorded], list[Tape]]:
    """Returns the recorded runs, and the tapes of the harnesses that run no tools, which get a plain replay."""
    if _holds_runs(path):
        return list(map(Recorded, _runs_in(path))), []
    recorded, others = [], []
    for tape in file.load(path):
        if adapter_of(HARNESSES.get(tape.harness)):
            recorded += _of_tape(tape, cassette)
        else:
            others.append(tape)
    return recorded, others


def adapter_for(run: Run) -> tuple[Harness, Adapter]:
    """Returns the run's harness and its adapter. Raises if the run cannot be replayed."""
    harness = HARNESSES.known_as(sdk := run.metadata.get("sdk"))
    if not (harness and (adapter := adapter_of(harness))):
        reason: str | None = f"{sdk} runs no tools of its own"
    elif not (reason := refusal(run, steps_of(run, adapter.is_nested), adapter.is_whole)):
        return harness, adapter
    raise CassetteError(f"Nothing was run: {name_of(run)} cannot be replayed with real tools, because {reason}.")


def write(path: Path, runs: Iterable[Run]) -> None:
    """Writes the runs in the format of `harnesslog export`."""
    file.write_atomically(path, "".join(run.model_dump_json() + "\n" for run in runs))


def _holds_runs(path: Path) -> bool:
    try:
        with path.open(encoding="utf-8-sig") as lines:
            return "run_id" in json.loads(lines.readline(file.MAX_BYTES))
    except (OSError, ValueError, TypeError, RecursionError):
        return False  # `file.load` says what is wrong


def _runs_in(path: Path) -> Iterator[Run]:
    for number, line in enumerate(path.read_text("utf-8-sig", "replace").split("\n"), 1):
        try:
            yield from [Run.model_validate_json(line)] if line.strip() else []
        except ValidationError:
            raise CassetteError(f"{path} is damaged: line {number} is not a run.") from None


def _of_tape(tape: Tape, cassette: CassetteContext) -> list[Recorded]:
    """Feeds the tape to its normalizer as a plain replay does, but with no program and no SDK."""
    harness = HARNESSES[tape.harness]
    adapter = adapter_of(harness)
    assert adapter
    # Each «name» gets a distinct dummy place, which the replay later maps to the real one.
    folders = {name: os.path.join(tempfile.gettempdir(), f"recorded_{name}_") for name in tape.folders.values()}
    ports = {f"port{number}": str(_FIRST_PORT + number) for number in range(_MOST_PORTS)}
    fill = Bindings(cassette.temporary, {}, folders | ports).fill
    collector = _Collector(tape.timings[0].at / 1e6 if tape.timings else 0)
    normalizer = pkgutil.resolve_name(harness.normalizer)(settle_timeout=SETTLE_TIMEOUT)
    pipeline = Sequenced(tape, fill, normalizer, collector, ())
    for frame in adapter.frames(tape, fill):
        pipeline.feed(frame)
    pipeline.close(0)
    named = {label: folders[name] for label, name in tape.folders.items() if not name.startswith("port")}
    sent = [each for event in tape.events if event.kind == "send" for each in adapter.set_up_by(event.value)]
    launch = Launch(fill(tape.launch), named, [])
    launch.note((name, fill(value)) for name, value in sent)
    is_late = any(event.in_teardown for event in tape.events)
    return [Recorded(run, launch, is_late) for run in collector.runs]


class _Collector:
    """Implements `pipeline.Listener`."""

    def __init__(self, began: float) -> None:
        self.runs: list[Run] = []
        self._began = began

    def header(self, opened: RunOpened) -> Header:
        return Header(run_id=f"{self._began}-{opened.run}", started_at=opened.at or self._began)

    def warned(self, fold: Fold, warning: RunWarning) -> None:
        """Does nothing, since the settled run has the warning."""

    def settled(self, fold: Fold, run: Run) -> None:
        self.runs.append(run)

    def skipped(self, reason: str) -> None:
        """Does nothing. If the skipped frame mattered, the run has a warning."""
