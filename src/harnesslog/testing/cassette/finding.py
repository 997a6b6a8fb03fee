"""Finds the recorded event that matches a message of the program, and tests whether a tape fits a connection."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from harnesslog.testing.cassette.comparing import EXACT, Comparer, Distance, of_settings
from harnesslog.testing.cassette.context import CassetteContext
from harnesslog.testing.cassette.cursor import ReplayCursor, is_answer
from harnesslog.testing.cassette.dialect import Dialect
from harnesslog.testing.cassette.matching import Matching
from harnesslog.testing.cassette.places import Bindings, change_texts
from harnesslog.testing.cassette.tape import Event, Json, Tape

History = Sequence[tuple[Event, Json | None]]  # the events played so far, each with the live message if it has one


class Found(NamedTuple):
    distance: Distance
    event: Event


class Fit(NamedTuple):
    distance: Distance
    cursor: ReplayCursor
    bindings: Bindings
    twins: dict[Event, Event]  # Maps each event of the history to the matching one on this tape.


class Finder:
    def __init__(self, cassette: CassetteContext, dialect: Dialect, comparer: Comparer) -> None:
        self._cassette = cassette
        self._dialect = dialect
        self._comparer = comparer

    def find(self, cursor: ReplayCursor, bindings: Bindings, message: Json) -> Found | None:
        """Returns the nearest awaited event that matches the message, and binds the «names» of only that event."""
        thread, live, places = self._dialect.thread(message), self._dialect.comparable(message), bindings.places
        fitting = []
        for event in self._candidates(cursor, message):
            bindings.places = places.copy()
            distance = self._comparer.distance(bindings, self.recorded(event, message), live, self._dialect.matched)
            if distance is not None:
                started_alike = self._cassette.pool.may_pair(self._dialect.thread(event.value), thread, Matching())
                if distance == EXACT and started_alike:
                    return Found(distance, event)
                fitting.append((distance, not started_alike, event, bindings.places))
        if not fitting:
            bindings.places = places
            return None
        distance, _, event, bindings.places = min(fitting, key=lambda each: each[:2])
        return Found(distance, event)

    def recorded(self, event: Event, message: Json) -> Any:
        """Returns the event's value, with its thread's id replaced by that of the message's thread."""
        recorded, live = self._dialect.thread(event.value), self._dialect.thread(message)
        value, pool = self._dialect.comparable(event.value), self._cassette.pool
        if recorded and live and pool.may_pair(recorded, live, self._cassette.matching):
            twin = pool.recorded_id(live)
            return change_texts(value, lambda text: twin if text == recorded else text)
        return value

    def fit(self, tape: Tape, bindings: Bindings, launch: Json, history: History, message: Json | None) -> Fit | None:
        """Plays the history on the tape without emitting anything.

        Returns None unless it, the settings and `message` all match.
        """
        recorded, own = map(self._dialect.settings, (tape.launch, launch))
        distance = self._comparer.distance(bindings, recorded, own, of_settings)
        if distance is None:
            return None
        cursor = ReplayCursor(tape, self._dialect)
        # When an SDK ends its input depends on its options, which need not match here.
        if "setup" not in self._cassette.matching.aspects:
            for event in [event for event in cursor.awaited if event.kind == "end_input"]:
                cursor.mark(event)
        twins: dict[Event, Event] = {}
        for event, live in history:
            if live is not None and not is_answer(event, self._dialect):
                if (found := self.find(cursor, bindings, live)) is None:
                    return None
                distance, twins[event] = distance.plus(found.distance), found.event
            else:
                alike = (other for other in tape.events if self._signature(other) == self._signature(event))
                if twin := next((other for other in alike if other not in twins.values()), None):
                    twins[event] = twin
            if event in twins:
                cursor.mark(twins[event])
        if message is not None:
            if (found := self.find(cursor, bindings, message)) is None:
                return None
            distance = distance.plus(found.distance)
        return Fit(distance, cursor, bindings, twins)

    def _candidates(self, cursor: ReplayCursor, message: Json) -> Iterator[Event]:
        """Yields the events that the message may match.

        The prompts of one conversation have to come in their recorded order, or each would get another's answer.
        """
        dialect, pool = self._dialect, self._cassette.pool
        name, thread = dialect.name(message), dialect.thread(message)
        prompted: set[str | None] = set()
        for event in (event for event in cursor.awaited if event.kind == "send"):
            recorded = dialect.thread(event.value)
            are_prompts = dialect.is_prompt(event.value) and dialect.is_prompt(message)
            is_due = dialect.name(event.value) == name and not (are_prompts and recorded in prompted)
            if is_due and pool.may_pair(recorded, thread, self._cassette.matching):
                yield event
            if are_prompts:
                prompted.add(recorded)
                if not thread or (recorded and pool.is_paired(recorded, thread)):
                    return

    def _signature(self, event: Event) -> object:
        if event.kind not in ("send", "receive"):
            return event.kind
        envelope = self._dialect.envelope(event.value)
        return event.kind, self._dialect.name(event.value), envelope and envelope.id
