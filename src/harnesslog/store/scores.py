"""Runs' scores, which are kept apart from their bodies because they come later."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from numbers import Real

from sqlalchemy import Connection, bindparam, select

from harnesslog.record import Score
from harnesslog.redaction import Redactor
from harnesslog.store import times
from harnesslog.store.driver import save_rows
from harnesslog.store.errors import InvalidQuery
from harnesslog.store.schema import MAX_KEY_LENGTH, key, scores, storable

_OF_RUNS = select(scores).where(scores.c.run_id.in_(bindparam("run_ids", expanding=True))).order_by(scores.c.name)

MAX_VALUE = 1e15  # so that sums of squares stay finite
MAX_COMMENT = 100_000
# How the comment of a score from a test's outcome begins. The test's id follows.
OF_A_TEST = "pytest: "


def new(name: str, value: float, comment: str | None) -> Score:
    """A score given now, with secrets masked in its comment."""
    if not isinstance(name, str) or not name.strip() or len(name) > MAX_KEY_LENGTH or not name.isprintable():
        raise InvalidQuery(f"a score's name must be 1 to {MAX_KEY_LENGTH} printable characters")
    if not isinstance(value, Real) or not abs(value) <= MAX_VALUE:
        raise InvalidQuery(f"a score's value must be a number within ±{MAX_VALUE:g}")
    if comment is not None and (not isinstance(comment, str) or len(comment) > MAX_COMMENT):
        raise InvalidQuery(f"a score's comment must be text of at most {MAX_COMMENT:,} characters")
    at = times.from_micros(times.now())
    return Score(name=name, value=float(value), comment=storable(Redactor().text(comment)) if comment else None, at=at)


def load(connection: Connection, run_ids: Collection[str]) -> dict[str, list[Score]]:
    """Runs without scores are left out."""
    found = defaultdict(list)
    for row in connection.execute(_OF_RUNS, {"run_ids": list(run_ids)}):
        at = times.from_micros(row.given_at)
        found[row.run_id].append(Score(name=row.name, value=row.value, comment=row.comment, at=at))
    return dict(found)


def put(connection: Connection, run_id: str, score: Score) -> None:
    row = {"run_id": run_id, "name": key(score.name), "value": score.value, "given_at": times.to_micros(score.at)}
    comment = score.comment and storable(score.comment)
    save_rows(connection, scores, [row | {"comment": comment}])


def merge(connection: Connection, run_id: str, given: Sequence[Score]) -> bool:
    """Keeps the later of two, so that an old export undoes no newer score. Says whether anything changed."""
    known = {old.name: old.at for old in load(connection, [run_id]).get(run_id, ())} if given else {}
    news = [score for score in given if (at := known.get(key(score.name))) is None or at < score.at]
    for score in sorted(news, key=lambda score: score.at):
        put(connection, run_id, score)
    return bool(news)


def move(connection: Connection, old_id: str, new_id: str) -> None:
    """For a run that is replaced by a better record under another id."""
    if old_id != new_id and (found := load(connection, [old_id])):
        merge(connection, new_id, found[old_id])
        connection.execute(scores.delete().where(scores.c.run_id == old_id))
