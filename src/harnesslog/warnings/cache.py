"""Finds a response whose request paid again for a large prefix that the one before it had in the cache."""

from collections import OrderedDict
from collections.abc import Iterable

from msgspec import Struct

from harnesslog.normalize.events import Compacted, Responded, SetupKnown
from harnesslog.normalize.fold import Fold
from harnesslog.record import MAIN_ACTOR
from harnesslog.record.advice import CACHE_MISSES
from harnesslog.record.findings import Finding
from harnesslog.record.totals import Tokens

_SHORTEST_LIFE = 300  # seconds that the providers keep an unused prefix at least
_REMEMBERED_ACTORS = 1000


class _Request(Struct, gc=False):
    call: Responded
    run_id: str
    fingerprint: str | None


LatestRequests = OrderedDict[object, _Request]  # by session and actor


class CacheMisses:
    """A conversation goes on from one run to the next, so one of these follows many runs."""

    watches = (Responded, SetupKnown, Compacted)

    def __init__(self, tokens: float, latest: LatestRequests) -> None:
        self._tokens = tokens
        self._latest = latest

    def __call__(self, event: Responded | SetupKnown | Compacted, run: Fold) -> Iterable[Finding]:
        if isinstance(event, Responded):
            return self._responded(event, run)
        if isinstance(event, Compacted):
            self._latest.pop(_key(run, event.actor_id), None)
        elif (latest := self._latest.get(_key(run, MAIN_ACTOR))) and latest.run_id == run.run_id:
            latest.fingerprint = event.setup.fingerprint  # the second witness knows more
        return ()

    def _responded(self, call: Responded, run: Fold) -> Iterable[Finding]:
        if call.purpose != "turn" or call.tokens.cache_read_tokens is None or not call.tokens.input_tokens:
            return ()
        seen: set[str] = run.notes.get(self) or run.notes.setdefault(self, set())
        if call.model_call_id in seen:
            return ()
        seen.add(call.model_call_id)
        key = _key(run, call.actor_id)
        before = self._latest.pop(key, None)
        if before and before.run_id != run.run_id and 0 < call.at <= before.call.at:  # a cassette is played again
            before = None
        now = self._latest[key] = _Request(call, run.run_id, run.setup.fingerprint if run.setup else None)
        if len(self._latest) > _REMEMBERED_ACTORS:
            self._latest.popitem(last=False)
        if before and (again := paid_again(before.call.tokens, call.tokens)) >= self._tokens:
            message, action = CACHE_MISSES[_cause(before, now)]
            return [Finding("cache_miss", f"{again:,} tokens", call.model_call_id, (), message, action)]
        return ()


def _key(run: Fold, actor: str | None) -> object:
    return run.facts.native_session_id or run.run_id, actor


def has_shrunk(before: int, now: int) -> bool:
    """Whether a request is so much smaller than the one before it that the conversation must have been cut."""
    return now < 0.9 * before


def paid_again(before: Tokens, now: Tokens) -> int:
    """How many tokens that one request had in the cache the next one paid for again, or 0 if that was no miss."""
    cached = (before.cache_read_tokens or 0) + (before.cache_write_tokens or 0)
    read = now.cache_read_tokens
    if read is None or 2 * read > cached or has_shrunk(before.input_tokens or 0, now.input_tokens or 0):
        return 0
    return cached - read


def cause_of_miss(*, other_model: bool, pause: float, other_setup: bool) -> str:
    """A key of `CACHE_MISSES`. `pause` is the seconds between the two requests."""
    return "model" if other_model else "pause" if pause >= _SHORTEST_LIFE else "setup" if other_setup else "unknown"


def _cause(before: _Request, now: _Request) -> str:
    return cause_of_miss(
        other_model=before.call.model != now.call.model,
        pause=before.call.at and (now.call.started_at or now.call.at) - before.call.at,
        # A run's set-up may still be arriving as its first response does.
        other_setup=before.run_id != now.run_id and before.fingerprint != now.fingerprint,
    )
