"""Package exports that load at first use, so that importing harnesslog costs the host program next to nothing."""

import gc
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from importlib import import_module
from typing import Any

from harnesslog._loading import loading


def exports(package: str, modules: Mapping[str, str]) -> Callable[[str], Any]:
    """A module `__getattr__` that finds each name in its module, given relative to `package`."""

    def load(name: str) -> Any:
        if name not in modules:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        with uncollected():
            value = getattr(import_module(modules[name], package), name)
        setattr(sys.modules[package], name, value)
        return value

    return load


@contextmanager
def uncollected() -> Iterator[None]:
    """For imports, whose objects all live on. Counting them would bring on collections of the host's whole heap."""
    with loading():  # or a forked child could inherit the pause
        enabled = gc.isenabled()
        gc.disable()
        try:
            yield
        finally:
            if enabled:
                gc.enable()
