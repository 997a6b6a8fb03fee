"""The one way in which the command line, the HTTP API, MCP and the web pages read runs.

What needs the record is imported where it is used, so that a usage report does not load pydantic.
"""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import TYPE_CHECKING, Literal, Self, TypeVar, Unpack

from sqlalchemy import Connection, func, select

from harnesslog.store import choices, schema, times, tools, usage
from harnesslog.store.choices import Choices
from harnesslog.store.engines import open_database
from harnesslog.store.errors import InvalidQuery, NoStore, NotFound, StoreError
from harnesslog.store.filters import Filters, conditions
from harnesslog.store.location import PathOrUrl
from harnesslog.store.selection import Selection
from harnesslog.store.sums import for_sums
from harnesslog.store.tools import ToolGrouping, ToolOrder, ToolRow
from harnesslog.store.usage import Grouping, Overview, UsageReport, UsageRow

if TYPE_CHECKING:
    from harnesslog.analysis.compare import Comparison
    from harnesslog.analysis.explain import Explanation
    from harnesslog.record import Run, Score
    from harnesslog.store.builds import Build
    from harnesslog.store.estimate import EstimatedReport
    from harnesslog.store.incidents import AlertRule, Incident, IncidentState
    from harnesslog.store.records import StoredRun
    from harnesslog.store.reports import Report
    from harnesslog.store.summaries import Page, RunSummary, Session

T = TypeVar("T")

RunOrder = Literal["newest", "cost", "tokens", "duration"]

_POLL_SECONDS = 0.1
# A run that has just begun may not have reached the store.
_ARRIVAL_SECONDS = 2


def _backfill(connection: Connection) -> None:
    from harnesslog.store.backfill import index_some

    index_some(connection)


class Store:
    """Reads a store, and never makes one. It connects at first use, and threads may share it."""

    def __init__(self, path_or_url: PathOrUrl = None) -> None:
        self._database = open_database(path_or_url, create=False, backfill=_backfill)

    @property
    def location(self) -> str:
        """The path, or the URL without its password."""
        return str(self._database.location)

    @property
    def address(self) -> str:
        """The path, or the whole URL, for opening the same store again."""
        return self._database.location.target

    def get(self, run_id: str) -> Run:
        """The whole run, by its id or a unique prefix. Raises `NotFound` or `AmbiguousRunId`."""
        from harnesslog.store import records

        return self._database.read(lambda connection: records.load(connection, records.find(connection, run_id)))

    def summary(self, run_id: str) -> RunSummary:
        """Like `get`, without loading the transcript."""
        from harnesslog.store import records

        def read(connection: Connection) -> RunSummary:
            run = records.find(connection, run_id)
            return records.load_summaries(connection, [run], times.now())[run]

        return self._database.read(read)

    def runs(
        self, *, limit: int = 50, cursor: str | None = None, sort: RunOrder = "newest", **filters: Unpack[Filters]
    ) -> Page[RunSummary]:
        """A page of summaries, newest first. With `sort`, the largest come first, and the unknown last."""
        from harnesslog.store.records import list_runs

        now = times.now()
        where = conditions(filters, now)
        return self._database.read(lambda connection: list_runs(connection, where, now, limit, cursor, sort))

    def children(self, run_id: str, *, limit: int = 50, cursor: str | None = None) -> Page[RunSummary]:
        """The runs that name this one as their parent."""
        return self.runs(parent=self.summary(run_id).run_id, limit=limit, cursor=cursor)

    def explain(self, run_id: str) -> Explanation:
        """Where a run's input tokens went. Its session's earlier runs tell history from the fixed prompt."""
        from harnesslog.analysis.explain import explain

        run = self.get(run_id)
        earlier = self.iter_runs(session=run.session_id, until=run.started_at) if run.session_id else ()
        return explain([run], earlier)

    def explain_session(self, session_id: str) -> Explanation:
        """Where the input tokens of all of a session's runs went."""
        from harnesslog.analysis.explain import explain

        return explain(self.iter_runs(session=self.session(session_id).session_id))

    def report(self, **filters: Unpack[Filters]) -> Report:
        """What happened in the matching runs, from one snapshot."""
        from harnesslog.store.reports import report

        return self._database.read(lambda connection: report(connection, filters, times.now()))

    def short_ids(self, run_ids: Iterable[str]) -> dict[str, str]:
        """For each of these ids a prefix that `get` accepts today: 8 characters, or as many more as it takes."""
        from harnesslog.store.records import short_id

        wanted = list(run_ids)
        return self._database.read(lambda connection: {run_id: short_id(connection, run_id) for run_id in wanted})

    def count(self, **filters: Unpack[Filters]) -> int:
        query = select(func.count()).select_from(schema.runs).where(*conditions(filters, times.now()))
        return self._database.read(lambda connection: connection.execute(query).scalar_one())

    def iter_json(self, **filters: Unpack[Filters]) -> Iterator[bytes]:
        """Each whole run as one line of JSON, oldest first. No transaction stays open between batches.

        A damaged run does not cost the others: the error that names it comes at the end.
        """
        return self._each(lambda stored: stored.json(), filters)

    def iter_runs(self, **filters: Unpack[Filters]) -> Iterator[Run]:
        """Each whole run, oldest first, in constant memory."""
        return self._each(lambda stored: stored.run(), filters)

    def _each(self, decode: Callable[[StoredRun], T], filters: Filters) -> Iterator[T]:
        from harnesslog.store.records import next_bodies

        where = conditions(filters, times.now())
        after, damaged = (-1, ""), []
        while batch := self._database.read(partial(next_bodies, where=where, after=after)):
            after = batch[-1][0]
            for (_, run_id), stored in batch:
                try:
                    yield decode(stored)
                except StoreError:
                    damaged.append(run_id)
        if damaged:
            raise StoreError(f"damaged runs were left out ({len(damaged)}): {', '.join(damaged[:10])}")

    def sessions(self, *, limit: int = 50, cursor: str | None = None, **filters: Unpack[Filters]) -> Page[Session]:
        """A page of the sessions that have a matching run, the most recently used first."""
        from harnesslog.store.sessions import list_sessions

        now = times.now()
        where = conditions(filters, now)
        return self._database.read(lambda connection: list_sessions(connection, where, now, limit, cursor))

    def session(self, session_id: str) -> Session:
        """Raises `NotFound`. Its runs are `runs(session=session_id)`."""
        found = self.sessions(session=session_id).items if session_id else []
        if not found:
            raise NotFound(f"no session has the id {session_id!r}")
        return found[0]

    def turns(self, session_id: str, *, offset: int = 0, limit: int = 50) -> list[RunSummary]:
        """Some of a session's runs, oldest first."""
        from harnesslog.store.sessions import turns

        return self._database.read(lambda connection: turns(connection, session_id, offset, limit, times.now()))

    def turns_before(self, run_id: str) -> int:
        """How many runs of its session began before this one, which is its offset in `turns`."""
        from harnesslog.store.sessions import turns_before

        return self._database.read(lambda connection: turns_before(connection, run_id))

    def usage(self, by: Grouping | str = "day", **filters: Unpack[Filters]) -> list[UsageRow]:
        """Sums for each group, live runs included. `by` may also be `metadata.KEY`."""
        return self._database.read(lambda connection: usage.usage(connection, by, for_sums(filters, times.now())))

    def usage_report(self, by: Grouping | str = "day", **filters: Unpack[Filters]) -> UsageReport:
        """`usage` and `total` from one snapshot, so that they agree while runs are being written."""
        return self._database.read(lambda connection: usage.report(connection, by, for_sums(filters, times.now())))

    def estimate(self, by: Grouping | str = "day", **filters: Unpack[Filters]) -> EstimatedReport:
        """`usage_report`, with all the usage at list prices. It reads every matching run, and so is slower."""
        from harnesslog.store.estimate import report

        return self._database.read(lambda connection: report(connection, by, filters, times.now()))

    def tools(self, by: ToolGrouping = "tool", sort: ToolOrder = "errors", **filters: Unpack[Filters]) -> list[ToolRow]:
        """The calls, errors, denials and times of each tool or MCP server, the largest `sort` first."""
        return self._database.read(
            lambda connection: tools.report(connection, by, sort, Selection.of(filters, times.now()))
        )

    def choices(self, limit: int = 500) -> Choices:
        """The values that the filters can take, at most `limit` of each."""
        return self._database.read(lambda connection: choices.choices(connection, limit, times.now()))

    def total(self, **filters: Unpack[Filters]) -> UsageRow:
        """Sums over all matching runs, live ones included."""
        return self._database.read(lambda connection: usage.total(connection, for_sums(filters, times.now())))

    def overview(
        self, step: Literal["day", "hour"] = "day", *, breakdown: bool = True, **filters: Unpack[Filters]
    ) -> Overview:
        """Usage over time, failures, latency, agents, builds, models and warnings, from one snapshot.

        `breakdown=False` leaves `by_agent`, `by_build` and `by_model` empty, which saves three passes over the runs.
        """
        if step not in ("day", "hour"):
            raise InvalidQuery(f"the step must be day or hour, not {step!r}")
        return self._database.read(
            lambda connection: usage.overview(connection, step, for_sums(filters, times.now()), breakdown)
        )

    def builds(self, **filters: Unpack[Filters]) -> list[Build]:
        """The builds that have a matching run, in the order in which they first ran."""
        from harnesslog.store.builds import list_builds

        return self._database.read(lambda connection: list_builds(connection, filters, times.now()))

    def compare(self, old: str, new: str, **filters: Unpack[Filters]) -> Comparison:
        """Whether the new build is worse than the old one beyond chance, over the matching runs."""
        from harnesslog.store.builds import compare

        return self._database.read(lambda connection: compare(connection, old, new, filters, times.now()))

    def score(self, run_id: str, name: str, value: float, comment: str | None = None) -> Score:
        """Gives a run a score, in place of any with that name. Higher is better, and `True` is 1."""
        from harnesslog.store import records, scores

        score = scores.new(name, value, comment)
        whole_id = self._once_stored(run_id)

        def write(connection: Connection) -> None:
            records.find(connection, whole_id)  # it may have been pruned meanwhile
            scores.put(connection, schema.key(whole_id), score)

        self._database.write(write, [schema.key(whole_id)])
        return score

    def scores(self, run_id: str) -> list[Score]:
        """Those of the run with this whole id, without loading it."""
        from harnesslog.store import scores

        key = schema.key(run_id)
        return self._database.read(lambda connection: scores.load(connection, [key]).get(key, []))

    def wait(self, run_id: str, timeout: float = 45) -> Run:
        """The run once it has settled or is `blocked`, or as it is after `timeout` seconds."""
        whole_id = run_id
        for pause, whole_id in self.pauses(run_id, timeout):  # noqa: B007
            time.sleep(pause)
        return self.get(whole_id)

    def pauses(self, run_id: str, timeout: float) -> Iterator[tuple[float, str]]:
        """The sleeps of `wait`, for callers on an event loop. Each step reads the store.

        Each comes with the run's whole id once that is known, since a prefix may not stay unique.
        """
        from harnesslog.record import FINAL_STATUSES

        if not 0 <= timeout < float("inf"):
            raise InvalidQuery("the timeout must be a number of seconds, 0 or more")
        began = time.monotonic()
        while True:
            waited = time.monotonic() - began
            try:
                summary = self.summary(run_id)
            except NotFound:
                if waited >= min(timeout, _ARRIVAL_SECONDS):
                    raise
            else:
                run_id = summary.run_id
                if summary.status in FINAL_STATUSES or summary.status == "blocked" or waited >= timeout:
                    return
            yield min(_POLL_SECONDS, timeout - waited), run_id

    def incidents(
        self,
        *,
        state: IncidentState | None = None,
        agent: str | None = None,
        limit: int = 50,
        cursor: str | None = None,
    ) -> Page[Incident]:
        """A page of incidents, newest first."""
        from harnesslog.store.incidents import list_incidents

        return self._database.read(lambda connection: list_incidents(connection, state, agent, limit, cursor))

    def incident(self, incident_id: str) -> Incident:
        """By its id or a unique prefix. Raises `NotFound`."""
        from harnesslog.store.incidents import get_incident

        return self._database.read(lambda connection: get_incident(connection, incident_id))

    def alert_rules(self, agent: str | None = None) -> list[AlertRule]:
        """The rules that programs have declared on this store, or those of them that cover one agent."""
        from harnesslog.store.incidents import list_rules

        return self._database.read(lambda connection: list_rules(connection, agent))

    def prune(
        self,
        *,
        before: times.Moment | None = None,
        session: str | None = None,
        user: str | None = None,
        timezone: times.Zone = None,
        dry_run: bool = False,
    ) -> int:
        """Deletes the settled runs that meet all the given conditions, and says how many."""
        from harnesslog.store import pruning

        where = pruning.chosen(before, session, user, timezone)
        return (pruning.count if dry_run else pruning.delete)(self._database, where)

    def _once_stored(self, run_id: str) -> str:
        """The whole id of a run, which may still be on its way to the store."""
        deadline = time.monotonic() + _ARRIVAL_SECONDS
        while True:
            try:
                return self.summary(run_id).run_id
            except (NotFound, NoStore):
                if time.monotonic() > deadline:
                    raise
            time.sleep(_POLL_SECONDS)

    def close(self) -> None:
        self._database.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"Store({self.location!r})"
