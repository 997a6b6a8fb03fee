"""Puts a cassette's seams in place."""

from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

from harnesslog.harnesses.link import Connect
from harnesslog.harnesses.seams import SdkTooOld, Seam, moved, never_connects, patch
from harnesslog.testing.cassette.tape import CassetteError

Call = Callable[..., Any]
Arguments = tuple[Any, ...]
Keywords = dict[str, Any]


def apply(seams: list[Seam], tap_seams: Callable[[Connect], list[Seam]], stack: ExitStack) -> None:
    """Patches the SDK for a cassette, or raises if its internals have changed.

    A tap would carry on without patching, but a cassette must not, because the test would reach the real model. The
    tap's seams are checked too, since the tap makes the cassette's runs and tells it of secrets.
    """
    try:
        problem = ", ".join(moved([*seams, *tap_seams(never_connects)]))
    except SdkTooOld as error:
        raise CassetteError(f"{error}.") from None
    if problem:
        raise CassetteError(f"Cassettes do not work with this SDK, whose internals have changed ({problem}).")
    stack.callback(patch(seams))
