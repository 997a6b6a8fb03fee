"""Asks every harness that has a history part. One whose code fails is logged, and the others still answer."""

import fnmatch
import pkgutil
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cache
from typing import TypeVar

from harnesslog._log import report_once
from harnesslog.harnesses.history import Head, History
from harnesslog.harnesses.registry import HARNESSES

T = TypeVar("T")


@cache
def by_format() -> dict[str, History]:
    found: dict[str, History] = {}
    for harness in HARNESSES.values():
        try:
            if harness.history:
                history = pkgutil.resolve_name(harness.history)()
                found |= {name: history for name in history.formats if name not in found}
        except Exception as error:
            report_once(f"loading the history part of the harness {harness.name}", error, is_loss=False)
    return found


def default_folders(env: Mapping[str, str]) -> list[str]:
    return list(_from_each(lambda history: history.folders(env)))


def siblings(path: str) -> Iterator[str]:
    return _from_each(lambda history: history.siblings(path))


def parent_path(path: str, head: Head) -> str | None:
    owner = by_format()[head.format]
    return next(_from_each(lambda history: [history.parent_path(path)] if history is owner else []), None)


def head_of(row: bytes) -> Head | None:
    """The answer of the first harness that is certain, else of the first that knows the row at all."""
    likely = None
    for head in _from_each(lambda history: [h for h in [history.sniff(row)] if h and h.format in history.formats]):
        if head.certain:
            return head
        likely = likely or head
    return likely


@cache
def passed_over() -> Callable[[str], object]:
    """A test for the paths of files and folders that hold no history."""
    patterns = _from_each(lambda history: history.passed_over)
    return re.compile("|".join(fnmatch.translate(f"*/{pattern}") for pattern in patterns) or "$").match


def _from_each(ask: Callable[[History], Iterable[T]]) -> Iterator[T]:
    for history in dict.fromkeys(by_format().values()):
        try:
            yield from ask(history)
        except Exception as error:
            report_once(f"asking {type(history).__name__} about saved files", error, is_loss=False)
