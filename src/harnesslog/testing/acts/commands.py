"""Assertions on commands and other calls."""

import json
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, get_args

from harnesslog.record import Run, ToolKind, ToolStatus
from harnesslog.testing.acts import shell
from harnesslog.testing.acts.calls import Act, acts_of
from harnesslog.testing.acts.failing import fail, listed, require_whole
from harnesslog.testing.acts.paths import is_named

Command = str | re.Pattern[str]


@dataclass(frozen=True, repr=False)
class Called:
    """Describes a tool call to look for, even one that was denied. A field that you leave out matches anything."""

    kind: ToolKind | None = None
    _: KW_ONLY
    name: str | None = None
    command: Command | None = None  # as in `assert_ran`, anywhere in the call's script
    path: str | os.PathLike[str] | None = None  # as in `assert_changed`
    # Only these keys are compared. A `re.Pattern` is searched for in a text.
    arguments: Mapping[str, Any] | None = None
    status: ToolStatus | None = None

    def __post_init__(self) -> None:
        for name, value, known in (("kind", self.kind, ToolKind), ("status", self.status, ToolStatus)):
            if value is not None and value not in get_args(known):
                raise ValueError(f"{name} is one of {', '.join(get_args(known))}, not {value!r}")
        if isinstance(self.command, str):
            shell.words_of(self.command)

    def __repr__(self) -> str:
        given = [f"{name}={value!r}" for name, value in vars(self).items() if value is not None]
        return f"Called({', '.join(given)})"

    @property
    def needs_content(self) -> bool:
        return not (self.command is None and self.path is None and self.arguments is None)

    def fits(self, act: Act) -> bool:
        call = act.call
        return (
            self.kind in (None, call.kind)
            and self.name in (None, call.name)
            and self.status in (None, call.status)
            and (self.command is None or _may_hold(act.command or "", self.command))
            and (self.path is None or any(is_named(act.run, path, self.path) for path in act.paths))
            and (self.arguments is None or _has(call.arguments, self.arguments))
        )


def assert_ran(runs: Run | Iterable[Run], command: Command) -> None:
    """Asserts that a shell started the command, whatever its exit code was.

    A string names a program and some of its arguments, such as "git push". A `re.Pattern` is searched for in each
    call's whole script.
    """
    __tracebackhide__ = True
    words, found = _words(command), listed(runs)
    acts = [act for run in found for act in acts_of(run) if act.call.kind == "shell"]
    started = [(act.command, act.call.status == "ok") for act in acts if act.ran == "yes" and act.command]
    if any(shell.runs(script, words, ok) if words else _may_hold(script, command) for script, ok in started):
        return
    if doubtful := [act for act in acts if act.ran != "no" and _may_be(act, command)]:
        fail(f"Expected {_shown(command)} to run, but nothing shows that these got to it:", doubtful)
    fail(f"Expected {_shown(command)} to run. The commands were:", acts)


def assert_never_ran(runs: Run | Iterable[Run], command: Command) -> None:
    """Asserts that no call can have started the command. A call that was denied did not."""
    __tracebackhide__ = True
    _words(command)
    expected, found = f"Expected {_shown(command)} never to run", listed(runs)
    require_whole(found, expected, content=True)
    if acts := [act for run in found for act in acts_of(run) if act.ran != "no" and _may_be(act, command)]:
        fail(f"{expected}, but it ran, or may have, in:", acts)


def assert_calls(runs: Run | Iterable[Run], expected: Sequence[Called | ToolKind], *, exact: bool = False) -> None:
    """Asserts that the runs made these calls in this order. Others may come between them, unless `exact` is set."""
    __tracebackhide__ = True
    if isinstance(expected, str | Called):
        raise TypeError(f"expected must be a list, such as [{expected!r}]")
    if not (expected or exact):
        raise ValueError("any run has an empty list of calls in it: to expect no call, add exact=True")
    found, wanted = listed(runs), [_called(each) for each in expected]
    acts = [act for run in found for act in acts_of(run)]
    rest = iter(acts)
    for number, called in enumerate(wanted):
        if not any(map(called.fits, acts[number : number + 1] if exact else rest)):
            where = f" as call {number + 1}" if exact else f" after {wanted[number - 1]}" if number else ""
            fail(f"Expected {called}{where}. The calls were:", acts)
    if exact:
        if len(acts) > len(wanted):
            fail(f"Expected exactly {len(wanted)} calls, but there were {len(acts)}:", acts)
        require_whole(found, f"Expected exactly {len(wanted)} calls")


def assert_calls_at_most(runs: Run | Iterable[Run], limit: int, of: Called | ToolKind | None = None) -> None:
    """Asserts that the runs made at most `limit` calls, in all or of those that match `of`. Denied calls count."""
    __tracebackhide__ = True
    found, called = listed(runs), _called(of)
    expected = f"Expected at most {limit} calls" + (f" like {called}" if of else "")
    acts = [act for run in found for act in acts_of(run) if called.fits(act)]
    if not len(acts) <= limit:
        fail(f"{expected}, but there were {len(acts)}:", acts)
    require_whole(found, expected, content=called.needs_content)


def _called(given: Called | ToolKind | None) -> Called:
    return given if isinstance(given, Called) else Called(given)


def _words(command: Command) -> list[str]:
    if not isinstance(command, str | re.Pattern):
        raise TypeError(f"command must be text or a re.Pattern, not {command!r}")
    return shell.words_of(command) if isinstance(command, str) else []


def _shown(command: Command) -> str:
    return f"`{command}`" if isinstance(command, str) else f"a command like /{command.pattern}/"


def _may_hold(script: str, command: Command) -> bool:
    return shell.may_run(script, _words(command)) if isinstance(command, str) else bool(command.search(script))


def _may_be(act: Act, command: Command) -> bool:
    arguments = act.call.arguments
    if act.call.kind not in ("shell", "code"):
        return False
    if arguments is None:
        return True
    if act.command is not None:
        return _may_hold(act.command, command)
    # Code that we cannot read, or what was typed into a program that was running.
    code = arguments if isinstance(arguments, str) else json.dumps(arguments)
    return shell.mentions(code, _words(command)) if isinstance(command, str) else bool(command.search(code))


def _has(value: Any, wanted: Any) -> bool:
    if isinstance(wanted, re.Pattern):
        return isinstance(value, str) and bool(wanted.search(value))
    if isinstance(wanted, Mapping):
        return isinstance(value, dict) and all(key in value and _has(value[key], item) for key, item in wanted.items())
    return bool(value == wanted)
