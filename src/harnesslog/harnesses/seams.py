"""Patches an SDK's private methods, all or none, and takes the patches off again."""

import inspect
import sys
from collections.abc import Callable, Sequence
from functools import cache
from importlib import import_module
from typing import Any, NamedTuple

from harnesslog._log import logger
from harnesslog.harnesses.link import Connect
from harnesslog.harnesses.registry import Harness

Wrapper = Callable[[Any, Any, tuple[Any, ...], dict[str, Any]], Any]  # wrapt's: wrapped, instance, args, kwargs


class Seam(NamedTuple):
    module: str
    method: str  # `Class.method`, or a function of the module
    wrapper: Wrapper | None  # None for a method that we only rely on
    parameters: Sequence[str] = ()  # the leading ones, after `self`, that the wrapper depends on


def moved(seams: Sequence[Seam]) -> list[str]:
    """The seams that are not where, or not what, they were."""
    return [f"{seam.module}.{seam.method}" for seam in seams if not _holds(seam)]


def seams_of(harness: Harness, connect: Connect) -> list[Seam]:
    return list(import_module(harness.tap).seams(connect))


def patch(seams: Sequence[Seam]) -> Callable[[], None]:
    """Returns the function that undoes it."""
    import wrapt

    applied: list[tuple[type, str, object, object]] = []
    for seam in seams:
        if seam.wrapper:
            owner, name = _owner(seam)
            original = inspect.getattr_static(owner, name)
            # Another library may wrap ours later. Ours then stays in place, and `enabled` turns it off.
            wrapper = wrapt.FunctionWrapper(original, seam.wrapper, enabled=lambda: bool(applied))
            setattr(owner, name, wrapper)
            applied.append((owner, name, original, wrapper))

    def undo() -> None:
        while applied:
            owner, name, original, wrapper = applied.pop()
            if inspect.getattr_static(owner, name) is wrapper:
                setattr(owner, name, original)

    return undo


def tap(harness: Harness, connect: Connect) -> Callable[[], None]:
    """Taps an SDK that has been imported. If it has changed, says so once and leaves it alone."""
    try:
        seams = seams_of(harness, connect)
        if not (problem := ", ".join(moved(seams))):
            return patch(seams)
    except Exception as error:
        problem = repr(error)
    logger.error(
        "harnesslog cannot record %s %s, because its internals have changed (%s). The program goes on unrecorded. "
        "Upgrade harnesslog.",
        harness.distribution,
        sdk_version(harness.sdk_module),
        problem,
    )
    return lambda: None


@cache
def sdk_version(module: str) -> str:
    return str(getattr(sys.modules.get(module), "__version__", "unknown"))


def _owner(seam: Seam) -> tuple[Any, str]:
    owner, _, name = seam.method.rpartition(".")
    module = import_module(seam.module)
    return getattr(module, owner) if owner else module, name


def _holds(seam: Seam) -> bool:
    try:
        parameters = list(inspect.signature(getattr(*_owner(seam))).parameters)[1:]
    except (ImportError, AttributeError, TypeError, ValueError):
        return False
    # Other instrumentation may have wrapped it without keeping its signature.
    return parameters[: len(seam.parameters)] == list(seam.parameters) or not {"args", "kwargs"}.isdisjoint(parameters)
