"""Defines `Tape`, which is all that a cassette keeps of one connection."""

import sys
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

Json = dict[str, Any]

# The program causes `send`, `end_input`, `close`, and `left`, which means that it stopped listening to a turn. The
# harness causes the rest.
EventKind = Literal["send", "end_input", "left", "close", "receive", "stderr", "end", "no_start"]
PROGRAM_KINDS = frozenset({"send", "end_input", "left", "close"})

# The kinds of the program's code that a harness calls. A guard is a hook, a permission callback or an approval handler.
Callback = Literal["guard", "tool"]


class CassetteError(AssertionError):
    """A cassette cannot be used, or the program did not do what the cassette recorded."""


@dataclass(slots=True, eq=False)
class Event:
    kind: EventKind
    at: int  # microseconds since the epoch, and different for each event of a tape
    value: Any = None
    error: Json | None = None  # what the SDK raised
    in_teardown: bool = False  # a fixture sent it after its test


class FrameTiming(NamedTuple):
    """When a frame reached the normalizer.

    A replay keeps the frames' order and times, so that it gives the same run.
    """

    kind: str
    at: int
    source: str = ""  # the thread whose file was `missing`, or the session that only a `left` frame named


class Line(NamedTuple):
    """A row of a native file."""

    asked: str  # the session or thread that was being read
    source: str
    row: Any
    after: int  # how many timings had passed when it was read


@dataclass(eq=False)
class Tape:
    harness: str
    launch: Json = field(default_factory=dict)  # The connection's settings, which have to match in a replay.
    folders: dict[str, str] = field(default_factory=dict)  # Its folders, which need not match.
    # This is the kind of callback that opened the connection. The tape is played only if that kind runs again.
    in_callback: Callback | None = None
    events: list[Event] = field(default_factory=list)
    lines: list[Line] = field(default_factory=list)
    timings: list[FrameTiming] = field(default_factory=list)


def from_exception(error: BaseException) -> Json:
    kind = type(error)
    arguments = [error.errno, error.strerror, error.filename] if isinstance(error, OSError) and error.errno else None
    return {
        "type": f"{kind.__module__}.{kind.__qualname__}",
        "args": [_kept(value) for value in arguments or error.args],
        "attributes": {name: _kept(value) for name, value in vars(error).items() if not name.startswith("_")},
    }


def to_exception(kept: Json) -> Exception:
    """Rebuilds a recorded exception.

    A cassette may come from anybody, so this imports nothing, and calls no constructor but that of `OSError`.
    """
    module, _, name = kept["type"].rpartition(".")
    kind: Any = getattr(sys.modules.get(module), name, None)
    if Exception not in getattr(kind, "__mro__", ()):
        kind = type(name, (Exception,), {})
    arguments = [_restored(value) for value in kept["args"]]
    error: Exception = kind(*arguments) if module == "builtins" and issubclass(kind, OSError) else kind.__new__(kind)
    error.args = error.args or tuple(arguments)
    vars(error).update({name: _restored(value) for name, value in kept["attributes"].items()})
    return error


def _kept(value: Any) -> Any:
    if isinstance(value, BaseException):
        return {"exception": from_exception(value)}
    return value if value is None or isinstance(value, str | int | float | list | dict) else str(value)


def _restored(value: Any) -> Any:
    return to_exception(value["exception"]) if isinstance(value, dict) and set(value) == {"exception"} else value
