"""Checks an SDK's private names, patches its methods, and takes the patches off again.

Each harness names all of its seams in its `sdk.py`. What a missing one costs depends on who needs it:

    it only adds detail     that detail, with one warning
    the tap                 nothing is patched; one error at once, and `flush()` is false
    control                 `ControlError`, before anything is spent
    cassettes               `CassetteError`, before the real model is reached
"""

import inspect
import pkgutil
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from functools import cache
from importlib import import_module
from typing import Any, NamedTuple, NoReturn

from harnesslog._log import logger
from harnesslog.harnesses.link import Connect
from harnesslog.harnesses.registry import Harness
from harnesslog.harnesses.steering import ControlError
from harnesslog.harnesses.wrapping import Undo, Wrapper, original_function, wrap_attribute, wrap_in_place

_NUMBERS = re.compile(r"(\d+)\.(\d+)\.(\d+)")


class SdkTooOld(ControlError):
    """The message names the version that is needed. This error reaches the program only if it asks for control."""


class Release(NamedTuple):
    """The version of an SDK that has been imported."""

    distribution: str
    module: str
    oldest: str  # The oldest version that harnesslog supports.

    @property
    def version(self) -> str:
        return sdk_version(self.module)

    def is_at_least(self, version: str) -> bool:
        """A build from a checkout has no version, or 0.0.0, and is taken for the newest."""
        return not any(own := _numbers(self.version)) or own >= _numbers(version)

    def require(self, version: str, purpose: str) -> None:
        if not self.is_at_least(version):
            raise SdkTooOld(f"{self.distribution} {self.version} is too old for {purpose}: install {version} or later")

    def seam(self) -> "Seam":
        """Gives a seam that makes `moved` raise if the SDK is older than any that we support."""
        return Seam(self.module, "__name__", release=self)


class Seam(NamedTuple):
    module: str
    name: str  # `Class.method`, `Class.attribute`, or a function of the module
    wrapper: Wrapper | None = None  # None if we only use the name, and do not wrap it.
    parameters: Sequence[str] = ()  # the leading ones, after `self`, that we depend on
    public: bool = False  # other tracers wrap it too, and may hold on to the function that they found
    # If recording works without this seam, the detail that it adds. The seams of one detail are patched all or none.
    detail: str | None = None
    release: Release | None = None


def relying_on(module: str, owner: str, *names: str, detail: str | None = None) -> list[Seam]:
    return [Seam(module, f"{owner}.{name}", detail=detail) for name in names]


def own_seam(function: Callable[..., Any], wrapper: Wrapper) -> Seam:
    """Gives a seam at one of our own functions, which a tap calls so that control can wrap it."""
    return Seam(function.__module__, function.__name__, wrapper)


def moved(seams: Sequence[Seam]) -> list[str]:
    """Names the required seams that are missing or have changed. Raises `SdkTooOld` if the SDK's age is the cause."""
    for release in filter(None, (seam.release for seam in seams)):
        release.require(release.oldest, "harnesslog")
    return [f"{seam.module}.{seam.name}" for seam in seams if not (seam.detail or _holds(seam))]


def lost_details(seams: Sequence[Seam]) -> dict[str, str]:
    """Gives each detail that cannot be recorded, with one of its seams that has moved."""
    return {seam.detail: f"{seam.module}.{seam.name}" for seam in seams if seam.detail and not _holds(seam)}


def never_connects(*args: object, **kwargs: object) -> NoReturn:
    """Stands in for `Connect` when a tap's seams are only checked, and not patched."""
    raise AssertionError("these seams were not to be patched")


def seams_of(harness: Harness, connect: Connect) -> list[Seam]:
    return list(import_module(harness.tap).seams(connect))


def patch(seams: Sequence[Seam]) -> Undo:
    """Wraps the seams, and returns a function that unwraps them. Check them with `moved` first."""
    lost = lost_details(seams)
    for detail, seam_name in lost.items():
        logger.warning("harnesslog goes without %s, because %s has changed. Upgrade harnesslog.", detail, seam_name)
    with ExitStack() as undo:
        for seam in seams:
            if seam.wrapper and seam.detail not in lost:
                owner, name = _owner(seam)
                function = original_function(owner, name) if seam.public else None
                undo.callback(
                    wrap_in_place(function, seam.wrapper) if function else wrap_attribute(owner, name, seam.wrapper)
                )
        return undo.pop_all().close


def unloadable(harness: Harness) -> str | None:
    """Says what is wrong if a harness's tap or normalizer cannot be loaded, unless the fault may be the SDK's."""
    try:
        # Loading it now also spares the first request the wait.
        pkgutil.resolve_name(harness.normalizer)(settle_timeout=0)
    except Exception as error:
        return f"its normalizer {harness.normalizer} does not load: {error!r}"
    try:
        if not hasattr(import_module(harness.tap), "seams"):
            return f"its tap {harness.tap} has no function `seams`"
    except Exception as error:
        if is_absent(harness.tap, error):  # any other fault may come from the SDK, which a tap imports
            return f"its tap {harness.tap} does not load: {error!r}"
    return None


def is_absent(module: str, error: Exception) -> bool:
    """Whether the error says that this module or its package is missing, and not something that it imports."""
    return isinstance(error, ModuleNotFoundError) and f"{module}.".startswith(f"{error.name}.")


def tap(harness: Harness, connect: Connect) -> Undo | None:
    """Taps an imported SDK. If it is too old or has changed, says so, leaves it alone and returns None."""
    if problem := unloadable(harness):
        message = "harnesslog cannot record %s, because %s. The program goes on unrecorded."
        logger.error(message, harness.distribution, problem)
        return None
    try:
        seams = seams_of(harness, connect)
        if not (problem := ", ".join(moved(seams))):
            return patch(seams)
    except SdkTooOld as error:
        logger.error("%s. The program goes on unrecorded.", error)
        return None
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


@cache
def _numbers(version: str) -> tuple[int, ...]:
    match = _NUMBERS.match(version)
    return tuple(map(int, match.groups())) if match else ()


def _owner(seam: Seam) -> tuple[Any, str]:
    owner, _, name = seam.name.rpartition(".")
    module = sys.modules.get(seam.module) or import_module(seam.module)
    return getattr(module, owner) if owner else module, name


def _holds(seam: Seam) -> bool:
    try:
        owner, name = _owner(seam)
        if not (seam.wrapper or seam.parameters):
            return hasattr(owner, name) or any(name in names for names in _instance_names(owner))
        if not seam.parameters:
            return callable(getattr(owner, name))
        parameters = list(inspect.signature(getattr(owner, name)).parameters)[1:]
    except (ImportError, AttributeError, TypeError, ValueError):
        return False
    # Other instrumentation may have wrapped it without keeping its signature.
    return parameters[: len(seam.parameters)] == list(seam.parameters) or not {"args", "kwargs"}.isdisjoint(parameters)


def _instance_names(owner: type) -> Iterator[Sequence[str]]:
    """An instance's attribute is not on its class, but the class's own code or annotations name it."""
    for kind in owner.__mro__:
        yield list(getattr(kind, "__annotations__", ()))
        for method in vars(kind).values():
            if inspect.isfunction(method) and inspect.isfunction(own := inspect.unwrap(method)):
                yield own.__code__.co_names
