"""Puts a cassette's seams in place."""

from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

from harnesslog.harnesses.seams import Seam, moved, patch
from harnesslog.testing.cassette.tape import CassetteError

Call = Callable[..., Any]
Arguments = tuple[Any, ...]
Keywords = dict[str, Any]


def apply(seams: list[Seam], stack: ExitStack) -> None:
    """Unlike a tap, a cassette must not step aside: the test would reach the real model."""
    if problem := ", ".join(moved(seams)):
        raise CassetteError(f"Cassettes do not work with this SDK, whose internals have changed ({problem}).")
    stack.callback(patch(seams))


def returning(value: object) -> Call:
    """A wrapper that stands in for the whole function."""
    return lambda wrapped, instance, args, kwargs: value
