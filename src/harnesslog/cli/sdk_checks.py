"""What `harnesslog doctor` tries on one SDK: recording, control and cassettes.

Names that are in place prove little, so each check also plays a turn on the real SDK against a scripted model. A tap's
module names the function that does so in `SCRIPTED_TURN`. It takes a script and a prompt, and returns the ledger.
An SDK with several ways to play a turn names a mapping of such functions, and each is tried.

The command runs this module in a sealed process, and names a harness and a file for the checks.
"""

import json
import logging
import pkgutil
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from importlib import import_module
from logging.handlers import BufferingHandler
from pathlib import Path
from typing import Literal, NamedTuple

from harnesslog._log import logger
from harnesslog.control.budgets import Budget
from harnesslog.control.policies import TOKENS
from harnesslog.control.scopes import scope
from harnesslog.harnesses.registry import HARNESSES, Harness
from harnesslog.harnesses.seams import SdkTooOld, moved, never_connects, sdk_version, seams_of, unloadable
from harnesslog.harnesses.steering import BudgetExceeded
from harnesslog.record import TOKEN_FIELDS, Run
from harnesslog.runtime.recorder import instrument
from harnesslog.sinks.memory import MemorySink
from harnesslog.testing.cassette.session import use_cassette
from harnesslog.testing.ledger import Ledger
from harnesslog.testing.script import Script, Tokens, say, shell

Status = Literal["ok", "limited", "skipped", "failed"]
Turn = Callable[[Script, str], Ledger]

_SECONDS_TO_SETTLE = 30
_PROMPT, _ANSWER = "How are things?", "All is well."
_NO_TURN = "its seams hold, and it has no scripted turn to try"
# These counts have no reasoning tokens, because an old harness does not report them.
_TURN = [shell("echo ok", usage=Tokens(349, 13, 211, 37)), say(_ANSWER, usage=Tokens(698, 26, 422, 74))]
# A harness that cannot be paused may make a few more calls before a stop reaches it.
_LONG_TURN = [*[shell("echo ok", delay=0.2)] * 30, say(_ANSWER)]


class Check(NamedTuple):
    name: str
    status: Status
    detail: str


class _Failed(Exception):
    pass


def differences(runs: list[Run], ledger: Ledger) -> list[str]:
    """Lists the differences between the record of a successful turn and what its model served."""
    if len(runs) != 1:
        return [f"one turn gave {len(runs)} runs"]
    [run], served = runs, ledger.total()
    if run.error:
        return [f"the turn failed: {run.error.message}"]
    statuses = {tool.tool_call_id: tool.status for tool in run.tools}
    calls = [call_id for reply in ledger for call_id in reply.tool_call_ids]
    pairs: dict[str, tuple[object, object]] = {
        "status": (run.status, "completed"),
        "prompt": (run.input, _PROMPT),
        "trigger": (run.trigger, "prompt"),
        "answer": (run.content, _ANSWER),
        "complete": (run.metrics.complete, True),
        "warnings": ([warning.type for warning in run.warnings], []),
        "model calls": (len(run.model_calls), len(ledger)),
        "tool statuses": ([statuses.get(call_id) for call_id in calls], ["ok"] * len(calls)),
        **{name: (getattr(run.metrics, name) or 0, getattr(served, name)) for name in TOKEN_FIELDS},
    }
    return [f"{name}: {ours!r}, not {true!r}" for name, (ours, true) in pairs.items() if ours != true]


def _recording(harness: Harness, turn: Turn | None) -> str:
    if gone := moved(seams_of(harness, never_connects)):
        raise _Failed(f"it is not recorded, since these have moved: {', '.join(gone)}")
    sink = MemorySink()
    with instrument([sink], harnesses=[harness.name]) as recorder:
        if turn is None:
            return _NO_TURN
        ledger = turn(_TURN, _PROMPT)
        is_whole = recorder.flush(_SECONDS_TO_SETTLE)
    if wrong := differences(sink.runs, ledger) or ([] if is_whole else ["flush() is false"]):
        raise _Failed(f"a scripted turn is not recorded as it was served: {'; '.join(wrong)}")
    return "a scripted turn is recorded as it was served"


def _control(harness: Harness, turn: Turn | None) -> str:
    if control := harness.control:
        for name in filter(None, (f"{control.seams}:seams", control.probe, control.fork and control.fork.function)):
            pkgutil.resolve_name(name)
    with instrument([MemorySink()], harnesses=[harness.name]), scope(budget=Budget(tokens=1)) as limited:
        if turn is None:
            return _NO_TURN
        with suppress(BudgetExceeded):
            turn(_LONG_TURN, _PROMPT)
    reasons = [run.stop_reason for run in limited.wait(_SECONDS_TO_SETTLE)]
    if reasons != [TOKENS]:
        raise _Failed(f"a budget does not stop a scripted turn, whose stop reasons are {reasons}")
    return "a budget stops a scripted turn"


def _cassettes(harness: Harness, turn: Turn | None) -> str:
    with use_cassette("doctor.jsonl", "all"):
        ledger = turn(_TURN, _PROMPT) if turn else None
    with use_cassette("doctor.jsonl", "none") as replay:
        if turn and turn([], _PROMPT):
            raise _Failed("a replay reaches the model")
    if ledger is None:
        return _NO_TURN
    if wrong := differences(replay.runs, ledger):
        raise _Failed(f"a scripted turn does not replay as it was served: {'; '.join(wrong)}")
    return "a scripted turn replays"


def _try(step: Callable[[Harness, Turn | None], str], harness: Harness) -> tuple[Status, str]:
    """Runs one check. What harnesslog logs meanwhile counts too, because a warning means that a detail is missing."""
    logged = BufferingHandler(capacity=sys.maxsize)
    logger.addHandler(logged)
    way = found = ""
    try:
        for name, turn in _turns(harness).items():
            way = f" ({name})" if name else ""
            found = step(harness, turn)
    except SdkTooOld as error:
        return "failed" if step is _recording else "limited", str(error)
    except Exception as error:
        return "failed", (str(error) if isinstance(error, _Failed) else f"{type(error).__name__}: {error}") + way
    finally:
        logger.removeHandler(logged)
    if worst := max(logged.buffer, key=lambda line: line.levelno, default=None):
        return "failed" if worst.levelno >= logging.ERROR else "limited", worst.getMessage().partition("\n")[0]
    return "limited" if found == _NO_TURN else "ok", found


def _turns(harness: Harness) -> Mapping[str, Turn | None]:
    if problem := unloadable(harness):
        raise _Failed(problem)
    named = getattr(import_module(harness.tap), "SCRIPTED_TURN", None)
    turns = pkgutil.resolve_name(named) if named else None
    return turns if isinstance(turns, Mapping) else {"": turns}


def _other_parts(harness: Harness) -> Iterator[Check]:
    """Checks that the parts which no scripted turn uses can be loaded. They get a row only if they cannot."""
    for part, name in (("history", harness.history), ("command", harness.command and harness.command.adapter)):
        try:
            if name:
                pkgutil.resolve_name(name)()
        except Exception as error:
            yield Check(f"{harness.name} {part}", "failed", f"{name} does not load: {error!r}")


def checks(harness: Harness) -> Iterator[Check]:
    try:
        import_module(harness.sdk_module)
    except Exception as error:
        yield Check(harness.name, "failed", f"{harness.distribution} does not import: {error!r}")
        return
    status, detail = _try(_recording, harness)
    installed = f"{harness.distribution} {sdk_version(harness.sdk_module)}"
    yield Check(harness.name, status, detail if detail.startswith(installed) else f"{installed}: {detail}")
    for name, part, step in (("control", harness.control, _control), ("cassettes", harness.cassette, _cassettes)):
        if part and status == "failed":
            yield Check(f"{harness.name} {name}", "skipped", "this needs recording to work")
        elif part:
            yield Check(f"{harness.name} {name}", *_try(step, harness))
    yield from _other_parts(harness)


def main(harness: str, path: str) -> None:
    # Otherwise the errors that other plug-ins log would count against this harness.
    HARNESSES.drop_other_plug_ins(harness)
    with Path(path).open("w", buffering=1) as file:  # line by line, since a later check may hang
        for check in checks(HARNESSES[harness]):
            print(json.dumps(check), file=file)


if __name__ == "__main__":
    main(*sys.argv[1:])
