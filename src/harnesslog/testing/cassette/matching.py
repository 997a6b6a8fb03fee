"""What has to be as recorded in a replay, and which text may vary."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Literal, get_args

from harnesslog.testing.cassette.places import change_texts

Aspect = Literal["prompt", "setup", "results"]
EVERYTHING: tuple[Aspect, ...] = get_args(Aspect)
Pattern = str | re.Pattern[str]

_IGNORED = "«ignored»"


@dataclass(frozen=True)
class Matching:
    aspects: frozenset[Aspect] = frozenset(EVERYTHING)
    ignored: tuple[re.Pattern[str], ...] = ()

    @property
    def is_strict(self) -> bool:
        return len(self.aspects) == len(EVERYTHING) and not self.ignored

    def blanked(self, value: Any) -> Any:
        """Returns a copy without the text that may vary. The copy is only compared, and never replayed."""
        return change_texts(value, self._blank) if self.ignored else value

    def _blank(self, text: str) -> str:
        for pattern in self.ignored:
            text = pattern.sub(lambda found: _IGNORED if found[0] else "", text)
        return text


def matching(match: Iterable[Aspect], ignore: Iterable[Pattern]) -> Matching:
    """Checks the user's `match` and `ignore`, and returns them as a `Matching`."""
    for name, given in (("match", match), ("ignore", ignore)):
        if isinstance(given, str) or not isinstance(given, Iterable):
            raise TypeError(f"{name} must be a list, such as [{given!r}]")
    aspects = frozenset(match)
    if unknown := aspects.difference(EVERYTHING):
        raise ValueError(f"match has {min(map(repr, unknown))}, and takes only {', '.join(map(repr, EVERYTHING))}")
    try:
        return Matching(aspects, tuple(map(re.compile, ignore)))
    except re.error as error:
        raise ValueError(f"ignore has {error.pattern!r}, which is no regular expression: {error}") from None
