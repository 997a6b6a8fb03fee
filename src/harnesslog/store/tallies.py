"""Counts a run's tool calls by name, for the rows of `schema.tools`."""

from collections.abc import Iterable
from datetime import timedelta
from operator import add, sub

from harnesslog.record import Run
from harnesslog.record.content import without_chosen_names
from harnesslog.store.schema import MAX_AMOUNT, TOOL_MEASURES, key

Tally = tuple[int, ...]  # in the order of `TOOL_MEASURES`

_NOTHING = (0,) * len(TOOL_MEASURES)
_MICROSECOND = timedelta(microseconds=1)


def of_run(run: Run) -> dict[str, Tally]:
    by_name: dict[str, list[Tally]] = {}
    for _, name, tally in _calls(run):
        by_name.setdefault(name, []).append(tally)
    return {key(name): tuple(map(sum, zip(*tallies, strict=True))) for name, tallies in by_name.items()}


class Running:
    """The tallies of a live run, whose updates hold only the calls that are new or have changed."""

    def __init__(self) -> None:
        self._calls: dict[str, tuple[str, Tally]] = {}
        self._sums: dict[str, Tally] = {}

    def add(self, update: Run) -> dict[str, Tally]:
        """Gives the whole tally so far of each name that the update touches."""
        touched = set()
        for call_id, name, tally in _calls(update):
            old_name, old = self._calls.get(call_id, (name, _NOTHING))
            self._sums[old_name] = tuple(map(sub, self._sums.get(old_name, _NOTHING), old))
            self._sums[name] = tuple(map(add, self._sums.get(name, _NOTHING), tally))
            self._calls[call_id] = name, tally
            touched |= {old_name, name}
        return {key(name): self._sums[name] for name in touched}


def _calls(run: Run) -> Iterable[tuple[str, str, Tally]]:
    """A name that a model made up is content, so all such calls count under one name."""
    for call in without_chosen_names(run).tools:
        status, took = call.status, -1
        # A denied call never ran: its time is a wait for the refusal.
        if status in ("ok", "error") and call.started_at and call.ended_at:
            took = (call.ended_at - call.started_at) // _MICROSECOND
        timed = 0 < took <= MAX_AMOUNT  # one moment for both ends tells no time
        tally = (1, status == "error", status == "denied", status == "unfinished", timed, took if timed else 0)
        yield call.tool_call_id, call.name, tally
