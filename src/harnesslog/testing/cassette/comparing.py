"""Decides whether a message of the program matches a recorded one, and which recorded one is nearest."""

import re
from collections.abc import Callable, Collection, Mapping
from typing import Any, NamedTuple

from harnesslog.analysis.differences import describe, differences
from harnesslog.testing.cassette.context import CassetteContext
from harnesslog.testing.cassette.matching import Aspect
from harnesslog.testing.cassette.places import Bindings, change_texts, passing_ports, texts
from harnesslog.testing.cassette.tape import Json

# A function that returns the part of a value that has to match, given the aspects that count.
Part = Callable[[Json, Collection[Aspect]], Json]

_WORD = re.compile(r"\w+")
_PASSING_NAME = re.compile(r"«(tmp\d*|port\d+)»")


class Distance(NamedTuple):
    """How far a live value is from a recorded one. The nearest wins, and in a tie the one that was recorded first."""

    changes: int = 0  # values that differ, though only in what need not match
    lost_words: int = 0  # How many words of the live values the recorded ones lack.

    def plus(self, other: "Distance") -> "Distance":
        return Distance(self.changes + other.changes, self.lost_words + other.lost_words)


EXACT = Distance()


def of_settings(settings: Json, aspects: Collection[Aspect]) -> Json:
    return settings if "setup" in aspects else {}


def of_answer(answer: Json, aspects: Collection[Aspect]) -> Json:
    """Returns the whole answer. The caller decides whether to compare it, which depends on the request."""
    return answer


class Comparer:
    def __init__(self, cassette: CassetteContext) -> None:
        self._cassette = cassette
        self._matching = cassette.matching
        self.folders: Mapping[str, str] = {}  # The connection's own folders, which already have names.

    def distance(self, bindings: Bindings, recorded: Json, live: Json, part: Part) -> Distance | None:
        """Returns None if the values do not match. Otherwise it also binds the «names» in the recorded value."""
        # Try both values masked and unmasked. A secret on this machine may have been a plain word where it was
        # recorded, and an older recording may hold in clear text what is masked now.
        masked = self._cassette.redactor.value(live)
        pairs = [(recorded, masked)]
        if masked is not live:
            pairs += [(recorded, live), (self._cassette.redactor.value(recorded), masked)]
        if any(bindings.match(*pair) for pair in pairs):
            return EXACT
        for old, new in () if self._matching.is_strict else pairs:
            before = bindings.places.copy()
            old = self._resolved(bindings, old, new)
            if self._counted(old, new, part) == self._matching.blanked(part(new, self._matching.aspects)):
                return Distance(1, _lost_words(*map(self._matching.blanked, (old, new))))
            bindings.places = before
        return None

    def describe(self, bindings: Bindings, recorded: list[Json], live: Json, part: Part) -> str:
        """How the nearest of the recorded values differs, in what has to match."""
        live = self._cassette.redactor.value(live)
        counted = self._matching.blanked(part(live, self._matching.aspects))
        candidates = [self._counted(self._resolved(bindings, each, live), live, part) for each in recorded]
        return describe(min(candidates, key=lambda old: len(list(differences(old, counted))) or float("inf")), counted)

    def _resolved(self, bindings: Bindings, recorded: Json, live: Json) -> Any:
        """Fills in the recorded value's places.

        A reworded text cannot be aligned with the recorded one, so temporary folders and ports are paired in the order
        in which they appear.
        """
        old, new = "\n".join(texts(recorded)), "\n".join(texts(live))
        names = dict.fromkeys(_PASSING_NAME.findall(old))
        for kind, found in (("tmp", self._cassette.temporary_in(new)), ("port", passing_ports(new))):
            taken = {*self.folders.values(), *bindings.places.values()}
            unbound = [name for name in names if name.startswith(kind) and name not in bindings.places]
            places = [place for place in dict.fromkeys(found) if place not in taken]
            bindings.places.update(zip(unbound, places, strict=False))
        return bindings.resolve(recorded, live)

    def _counted(self, resolved: Json, live: Json, part: Part) -> Any:
        """Returns the part of the recorded value that has to match, without the ignored text.

        The places have to be filled in first, because an ignored pattern may match inside a place or its name.
        """
        old, new = (self._matching.blanked(part(each, self._matching.aspects)) for each in (resolved, live))
        masks_only = Bindings(self._cassette.temporary, {}, {})
        return masks_only.resolve(change_texts(old, lambda text: text.replace("«", "«»")), new)


def _lost_words(recorded: Json, live: Json) -> int:
    """Counts the live words that the recorded texts lack.

    If two texts share fewer than half their words, all count as lost. Such an overlap is chance, and must not outweigh
    the recorded order.
    """
    changed = [(_words(each.old), _words(each.new)) for each in differences(recorded, live)]
    return sum(len(new - old if 2 * len(old & new) >= min(len(old), len(new)) else new) for old, new in changed)


def _words(value: Any) -> set[str]:
    return set(_WORD.findall(" ".join(texts(value)).lower()))
