"""The harnesses that can be recorded: our own, and those that installed packages register by entry point."""

import pkgutil
import re
from collections.abc import Iterator, Mapping
from functools import cached_property
from importlib.metadata import EntryPoint, distributions

from harnesslog._log import logger
from harnesslog.harnesses.descriptor import Harness as Harness

GROUP = "harnesslog.harnesses"

BUILT_IN: tuple[Harness, ...] = tuple(
    pkgutil.resolve_name(f"harnesslog.harnesses.{package}:HARNESS") for package in ("claude", "codex", "openai")
)


class Registry(Mapping[str, Harness]):
    """By name. Packages are searched once, and not at all for as long as only our own harnesses are asked for."""

    def __getitem__(self, name: str) -> Harness:
        for harness in self._each():
            if harness.name == name:
                return harness
        raise KeyError(name)

    def __iter__(self) -> Iterator[str]:
        return (harness.name for harness in self._each())

    def __len__(self) -> int:
        return len(BUILT_IN) + len(self._search[0])

    def known_as(self, name: object) -> Harness | None:
        """By its own name, by that of its package, or by what its runs give as their `sdk`."""
        return next((harness for harness in self._each() if name in _names(harness)), None)

    def left_out(self) -> dict[str, str]:
        """Why each plug-in that does not load was left out, by the name of its entry point."""
        return self._search[1]

    def drop_other_plug_ins(self, name: str) -> None:
        """For a process that tries one harness."""
        found, _ = self._search
        found[:] = [harness for harness in found if harness.name == name]

    def _each(self) -> Iterator[Harness]:
        yield from BUILT_IN
        yield from self._search[0]

    @cached_property
    def _search(self) -> tuple[list[Harness], dict[str, str]]:
        found: list[Harness] = []
        left_out: dict[str, str] = {}
        for point in _entry_points():
            try:
                found.append(_checked(point.load(), [*BUILT_IN, *found]))
            except (Exception, SystemExit) as error:
                logger.error("harnesslog leaves out the harness %s (%s): %r", point.name, point.value, error)
                left_out[point.name] = f"{point.value} does not load: {error!r}"
        return found, left_out


HARNESSES = Registry()


def default_harnesses() -> list[Harness]:
    return [harness for harness in HARNESSES.values() if harness.default]


def find_harness(name: str) -> Harness:
    if harness := HARNESSES.known_as(name):
        return harness
    raise ValueError(f"unknown harness {name!r}: choose from {', '.join(HARNESSES)}")


def _names(harness: Harness) -> tuple[str, ...]:
    return harness.name, harness.sdk, harness.sdk_module, harness.distribution


def _entry_points() -> list[EntryPoint]:
    """`importlib.metadata.entry_points` parses every package's file, which takes several times as long."""
    found: dict[str, EntryPoint] = {}
    for distribution in distributions():
        try:
            if GROUP in (distribution.read_text("entry_points.txt") or ""):
                for point in distribution.entry_points.select(group=GROUP):
                    found.setdefault(point.value, point)  # a package may be on the path twice
        except Exception as error:
            logger.error("harnesslog cannot read the entry points of an installed package: %r", error)
    return sorted(found.values(), key=lambda point: point.name)


def _checked(given: object, others: list[Harness]) -> Harness:
    if not isinstance(given, Harness):
        raise TypeError(f"it is a {type(given).__name__}, and no Harness")
    if not all(isinstance(name, str) and name for name in _names(given)):
        raise TypeError("its name, sdk, sdk_module and distribution must be texts")
    hash(given)  # the runtime keeps harnesses in sets, so a list in place of a tuple would fail there
    re.compile("|".join(given.timings))
    if taken := set(_names(given)).intersection(name for other in others for name in _names(other)):
        raise ValueError(f"another harness is known as {min(taken)}")
    return given
