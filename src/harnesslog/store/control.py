"""What control keeps in the store and asks of it: operators' requests, checkpoints, spending and history."""

import uuid
from collections.abc import Iterator, Sequence
from typing import Any, Literal, NamedTuple

from pydantic import AwareDatetime, Field
from sqlalchemy import Connection, Select, Table, case, func, or_, select

from harnesslog.record import FINAL_STATUSES, Model, OperatorAction, Run
from harnesslog.store import records, times
from harnesslog.store.backfill import index_some
from harnesslog.store.changes import chunks
from harnesslog.store.engines import open_database
from harnesslog.store.errors import InvalidQuery, NotFound
from harnesslog.store.filters import Condition, Filters, conditions, settled_at
from harnesslog.store.location import PathOrUrl
from harnesslog.store.reader import Store
from harnesslog.store.schema import NANO, actions, checkpoints, key, runs, storable
from harnesslog.store.summaries import RunSummary

Row = dict[str, Any]

_RUNS_TO_GO_BY = 1000
_MOST_ANCESTORS = 100
_TOKENS = func.coalesce(runs.c.input_tokens, 0) + func.coalesce(runs.c.output_tokens, 0)


class Checkpoint(Model):
    """The end of a run, marked so that its conversation can be branched. It holds no files."""

    checkpoint_id: str
    run_id: str
    reason: str = Field(description="Masked like content.")
    created_at: AwareDatetime


class Spending(NamedTuple):
    tokens: int
    cost: float
    unpriced_tokens: int  # those of the runs that `cost` leaves out
    settled_unpriced_runs: int


class History(NamedTuple):
    session_id: str
    runs: list[Run]  # the first, then the newest
    left_out: int  # how many came between


class ControlStore(Store):
    """Requests and checkpoints name their run by `run_id`, because a run gets a new row when it settles."""

    def __init__(self, path_or_url: PathOrUrl = None, *, create: bool = False) -> None:
        """`create` is for a recorder, which may have to ask before its first run has made the store."""
        # A recorder asks nothing that needs the backfill, and must not wait for it.
        self._database = open_database(path_or_url, create=create, backfill=None if create else index_some)

    def add_action(self, run_id: str, kind: Literal["stop", "send"], text: str | None) -> OperatorAction:
        row: Row = {
            "action_id": str(uuid.uuid4()),
            "kind": kind,
            "text": text and storable(text),
            "created_at": times.now(),
        }
        self._add(actions, run_id, row)
        return OperatorAction.model_validate(row | {"created_at": times.from_micros(row["created_at"])})

    def requests(self, run_ids: Sequence[str]) -> list[tuple[str, OperatorAction]]:
        """What was asked of each run, oldest first, whatever has become of it."""

        def read(connection: Connection) -> list[tuple[str, OperatorAction]]:
            query = select(actions).order_by(actions.c.created_at)
            rows = [row for some in chunks(run_ids) for row in connection.execute(query.where(_of(actions, some)))]
            return [
                (
                    row.run_id,
                    OperatorAction(
                        action_id=row.action_id,
                        kind=row.kind,
                        text=row.text,
                        created_at=times.from_micros(row.created_at),
                    ),
                )
                for row in rows
            ]

        return self._database.read(read)

    def actions(self, run: Run) -> list[OperatorAction]:
        """All that was asked of the run. Its record tells the status, and leaves out what never reached it."""
        told = {action.action_id: action for action in run.operator_actions}
        asked = {action.action_id: action for _, action in self.requests([run.run_id])}
        found = list((asked | told).values())
        if run.status not in FINAL_STATUSES:
            return found
        final = {"status": "lost" if run.status == "lost" else "expired"}
        return [action.model_copy(update=final) if action.status == "pending" else action for action in found]

    def replace_text(self, action_id: str, text: str | None) -> None:
        change = actions.update().where(actions.c.action_id == action_id).values(text=text and storable(text))
        self._database.write(lambda connection: connection.execute(change), [])

    def add_checkpoint(self, run_id: str, reason: str) -> Checkpoint:
        row: Row = {"checkpoint_id": str(uuid.uuid4()), "reason": storable(reason), "created_at": times.now()}
        self._add(checkpoints, run_id, row)
        return Checkpoint.model_validate(row | {"run_id": run_id, "created_at": times.from_micros(row["created_at"])})

    def checkpoints(self, run_id: str | None = None) -> list[Checkpoint]:
        """Those of one run, by its whole id, or of all runs. Oldest first."""
        return self._checkpoints([_of(checkpoints, [run_id])] if run_id else [])

    def checkpoint(self, checkpoint_id: str) -> Checkpoint:
        """By its id or a unique prefix."""
        begins = checkpoints.c.checkpoint_id.startswith(key(checkpoint_id), autoescape=True)
        found = self._checkpoints([begins]) if checkpoint_id else []
        if not found:
            raise NotFound(f"no checkpoint has the id {checkpoint_id!r}")
        if len(found) > 1:
            raise InvalidQuery(f"more than one checkpoint id begins with {checkpoint_id!r}")
        return found[0]

    def spending(self, filters: Filters) -> Spending:
        """Live runs included."""
        now = times.now()
        unpriced = runs.c.cost.is_(None) & (_TOKENS > 0)
        sums = (_TOKENS, runs.c.cost, case((unpriced, _TOKENS)), case((unpriced & settled_at(now), 1)))
        query = select(*map(func.sum, sums)).where(*conditions(filters, now))
        row = self._database.read(lambda connection: connection.execute(query).one())
        tokens, cost, unpriced_tokens, unpriced_runs = (int(value or 0) for value in row)
        return Spending(tokens, cost / NANO, unpriced_tokens, unpriced_runs)

    def mean_token_price(self) -> float | None:
        """Over the newest runs that have a cost."""
        newest = select(runs.c.cost, _TOKENS.label("tokens")).where(runs.c.cost > 0)
        priced = newest.order_by(runs.c.started_at.desc()).limit(_RUNS_TO_GO_BY).subquery()
        query = select(func.sum(priced.c.cost), func.sum(priced.c.tokens))
        cost, tokens = self._database.read(lambda connection: connection.execute(query).one())
        return int(cost) / NANO / int(tokens) if tokens else None

    def history(self, native_id: str, session: str | None, user: str | None, agent: str | None, newest: int) -> History:
        """The runs of a native session, and of the session that it was part of, for exactly this user."""
        mine = runs.c.user_id == key(user) if user else runs.c.user_id.is_(None)
        # A run that never got a turn, such as an earlier failure to resume, is no part of the conversation.
        spoken = mine & runs.c.native_turn_id.is_not(None)
        native = runs.c.native_session == key(native_id)

        def read(connection: Connection) -> History:
            session_id = session
            # A resume that names no session gets the native id, which says nothing of what came before a recovery.
            named = select(runs.c.id).where(native, spoken, runs.c.session != runs.c.native_session)
            if not session_id and (last := _summary(connection, named.order_by(runs.c.started_at.desc()))):
                session_id = last.session_id
            session_id = session_id or native_id
            related = [runs.c.session == key(session_id), *([runs.c.agent == key(agent)] if agent else [])]
            natives = select(runs.c.native_session).where(*related, spoken).correlate(None)
            told = [native, runs.c.native_session.in_(natives), *_inherited(connection, session_id, mine)]
            query = select(runs.c.id).where(or_(*told), spoken).order_by(runs.c.started_at, runs.c.id)
            ids = list(connection.scalars(query))
            chosen = ids[:1] + ids[1:][-newest:]
            return History(session_id, [records.load(connection, run) for run in chosen], len(ids) - len(chosen))

        return self._database.read(read)

    def _add(self, table: Table, run_id: str, row: Row) -> None:
        def add(connection: Connection) -> None:
            records.find(connection, run_id)  # it may have been pruned meanwhile
            connection.execute(table.insert().values(run_id=key(run_id), **row))

        self._database.write(add, [key(run_id)])

    def _checkpoints(self, where: list[Condition]) -> list[Checkpoint]:
        query = select(checkpoints).where(*where).order_by(checkpoints.c.created_at)
        rows = self._database.read(lambda connection: connection.execute(query).mappings().all())
        return [Checkpoint.model_validate({**row, "created_at": times.from_micros(row["created_at"])}) for row in rows]


def _summary(connection: Connection, query: Select[int]) -> RunSummary | None:
    """Of the query's first run."""
    first = connection.scalar(query.limit(1))
    return None if first is None else records.load_summaries(connection, [first], times.now())[first]


def _inherited(connection: Connection, native_id: str, mine: Condition) -> Iterator[Condition]:
    """For a branch: the runs up to its checkpoint, and so on if those are of a branch too."""
    query = select(runs.c.id).where(mine).order_by(runs.c.started_at)
    for _ in range(_MOST_ANCESTORS):
        first = _summary(connection, query.where(runs.c.native_session == key(native_id)))
        if not (first and first.checkpoint_id and first.parent_run_id):
            return
        parent = _summary(connection, query.where(runs.c.run_id == key(first.parent_run_id)))
        if not (parent and parent.native_session_id):
            return
        native_id = parent.native_session_id
        yield (runs.c.native_session == key(native_id)) & (runs.c.started_at <= times.to_micros(parent.started_at))


def _of(table: Table, run_ids: Sequence[str]) -> Condition:
    return table.c.run_id.in_([key(run_id) for run_id in run_ids])
