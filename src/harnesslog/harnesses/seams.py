"""Patches an SDK's private methods, all or none, and takes the patches off again."""

import inspect
import pkgutil
import sys
from collections.abc import Sequence
from contextlib import ExitStack
from functools import cache
from importlib import import_module
from typing import Any, NamedTuple

from harnesslog._log import logger
from harnesslog.harnesses.link import Connect
from harnesslog.harnesses.registry import Harness
from harnesslog.harnesses.wrapping import Undo, Wrapper, original_function, wrap_attribute, wrap_in_place


class Seam(NamedTuple):
    module: str
    method: str  # `Class.method`, or a function of the module
    wrapper: Wrapper | None  # None for a method that we only rely on
    parameters: Sequence[str] = ()  # the leading ones, after `self`, that the wrapper depends on
    public: bool = False  # other tracers wrap it too, and may hold on to the function that they found


def moved(seams: Sequence[Seam]) -> list[str]:
    """The seams that are not where, or not what, they were."""
    return [f"{seam.module}.{seam.method}" for seam in seams if not _holds(seam)]


def seams_of(harness: Harness, connect: Connect) -> list[Seam]:
    return list(import_module(harness.tap).seams(connect))


def patch(seams: Sequence[Seam]) -> Undo:
    with ExitStack() as undo:
        for seam in seams:
            if seam.wrapper:
                owner, name = _owner(seam)
                function = original_function(owner, name) if seam.public else None
                undo.callback(
                    wrap_in_place(function, seam.wrapper) if function else wrap_attribute(owner, name, seam.wrapper)
                )
        return undo.pop_all().close


def tap(harness: Harness, connect: Connect) -> Undo | None:
    """Taps an SDK that has been imported. If it has changed, says so, leaves it alone and returns None."""
    try:
        pkgutil.resolve_name(harness.normalizer)  # now, so that no request has to wait for it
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
    return None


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
