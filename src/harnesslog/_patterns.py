"""Regular expressions that are compiled at first use. Compiling is slow, and most are for cases that seldom come."""

import re
from typing import Any, AnyStr, cast


class LazyPattern:
    def __init__(self, source: Any, flags: int) -> None:
        self._arguments = source, flags

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):  # Tools that probe a module's values should compile nothing.
            raise AttributeError(name)
        value = getattr(re.compile(*self._arguments), name)
        setattr(self, name, value)
        return value


def lazy_pattern(source: AnyStr, flags: int = 0) -> re.Pattern[AnyStr]:
    """It has a pattern's methods, but cannot be passed to the functions of `re`."""
    return cast("re.Pattern[AnyStr]", LazyPattern(source, flags))
