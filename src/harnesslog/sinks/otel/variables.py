"""The `OTEL_*` variables, read as the specification says.

An empty variable is unset, and case does not matter in a choice. A bad value is warned of once and then counts as
unset. Where several names are given, the first with a good value wins.
"""

import os
import re
from collections.abc import Collection
from urllib.parse import unquote

from harnesslog._log import logger


class Variables:
    def __init__(self) -> None:
        self._values: dict[str, str] = {}
        self._warned: set[str] = set()
        self.add_new()

    def add_new(self) -> None:
        """Takes in the variables that have been set since, and keeps the earlier values of the others."""
        found = {name: os.environ.get(name, "").strip() for name in os.environ if name.startswith("OTEL_")}
        self._values = {name: value for name, value in found.items() if value} | self._values

    def text(self, name: str) -> str:
        return self._values.get(name, "")

    def choice(self, *names: str, among: Collection[str]) -> str | None:
        for name in filter(self.text, names):
            if (value := self.text(name).lower()) in among:
                return value
            self.ignore(name, " or ".join(among))
        return None

    def flag(self, *names: str) -> bool:
        return self.choice(*names, among=("true", "false")) == "true"

    def number(self, *names: str, most: int = 2**31 - 1, whole: bool = False) -> float | None:
        for name in filter(self.text, names):
            try:
                value = (int if whole else float)(self.text(name))
            except ValueError:
                value = -1
            if 0 <= value <= most:
                return value
            self.ignore(name, f"a {'whole ' if whole else ''}number from 0 to {most}")
        return None

    def pairs(self, name: str, key_shape: str = "(?s).+", value_shape: str = "(?s).*") -> dict[str, str]:
        """Reads `a=1,b=2`, with percent escapes. An entry that lacks the shapes costs only itself."""
        pairs = {}
        for entry in filter(str.strip, self.text(name).split(",")):
            key, equals, value = (unquote(part).strip() for part in entry.partition("="))
            if equals and re.fullmatch(key_shape, key) and re.fullmatch(value_shape, value):
                pairs[key] = value
            else:  # The entry is not shown, since it may hold a key.
                self.warn(name, "has an entry that is not a valid name=value, which is ignored")
        return pairs

    def ignore(self, name: str, expected: str) -> None:
        self.warn(name, f"is ignored: it must be {expected}, not {self.text(name)!r}")

    def warn(self, name: str, problem: str) -> None:
        if name not in self._warned:
            self._warned.add(name)
            logger.warning("harnesslog: %s %s.", name, problem)
