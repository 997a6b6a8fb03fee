"""Makes the updates of a live run. Their cost grows with the run's subagents, and not with its calls."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from operator import attrgetter

from msgspec.structs import replace

from harnesslog.normalize.events import Responded
from harnesslog.normalize.fold import Fold
from harnesslog.normalize.snapshot import Fields, fields_of
from harnesslog.record import Run
from harnesslog.record.totals import total

# A model call's figures often change soon after it is first reported, so this many of the latest are never merged.
_UNMERGED = 16
_labels_of = attrgetter("actor_id", "model", "provider", "purpose")


class Progress:
    """Its first update holds the whole run so far. Only a fold's newest `Progress` may be used."""

    def __init__(self, fold: Fold) -> None:
        fold.count_all_as_changed()
        self._fold = fold
        self._merged: list[Responded] = []
        self._merged_ids: set[str] = set()
        self._recent: dict[str, Responded] = {}
        self._actors: dict[str, Fields] = {}  # as last reported

    def update(self) -> Run:
        """The header and the parts that changed since the last call. See `record.merge_progress`."""
        changed = self._fold.take_changes()
        fields = fields_of(self._fold, changed, self._calls(changed["model_calls"]), ended=False)
        # An actor also changes with its model calls and with the call that spawned it, so it has to be compared.
        before, self._actors = self._actors, {actor["actor_id"]: actor for actor in fields["actors"]}
        fields["actors"] = [actor for key, actor in self._actors.items() if actor != before.get(key)]
        return Run.model_validate(fields)

    def _calls(self, changed: Collection[str]) -> list[Responded]:
        """A short list of model calls that has the same sums as the run's own."""
        calls = self._fold.model_calls
        if not self._merged_ids.isdisjoint(changed):
            self._merged, self._merged_ids, self._recent, changed = [], set(), {}, calls
        for key in changed:
            self._recent[key] = calls[key]
        if len(self._recent) > 2 * _UNMERGED:
            older = list(self._recent)[:-_UNMERGED]
            self._merged = _merge([*self._merged, *map(self._recent.pop, older)])
            self._merged_ids.update(older)
        return [*self._merged, *self._recent.values()]


def _merge(calls: Sequence[Responded]) -> list[Responded]:
    """Keeps the first and the last of the calls that are alike, and adds the tokens of the others to the last.

    Those two decide the order of the models and which one answered last.
    """
    alike: dict[object, list[tuple[float, int]]] = defaultdict(list)
    for place, call in enumerate(calls):
        alike[_labels_of(call), not call.at, call.tokens.input_tokens is None].append((call.at, place))
    kept: dict[int, Responded] = {}
    for group in alike.values():
        first, *others = (place for _, place in sorted(group))
        kept[first] = calls[first]
        if others:
            kept[others[-1]] = replace(calls[others[-1]], tokens=total(calls[place].tokens for place in others))
    return [kept[place] for place in sorted(kept)]
