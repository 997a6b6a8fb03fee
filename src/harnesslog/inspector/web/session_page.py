"""The page of one session: its runs as a conversation, oldest first."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Query, Request
from fastapi.responses import Response

from harnesslog.inspector.caps import FIELD, shorten
from harnesslog.inspector.http.parameters import Reading
from harnesslog.inspector.reading import Reader
from harnesslog.inspector.web.render import page
from harnesslog.inspector.web.spending import MOST_TURNS, spending
from harnesslog.record import Run
from harnesslog.store import RunSummary, Session, UsageRow
from harnesslog.store.codec import to_json

router = APIRouter()

TURNS_SHOWN = 20


@dataclass(frozen=True, slots=True)
class Place:
    """Where a run stands in its session."""

    number: int  # The first run is number 1.
    before: RunSummary | None
    after: RunSummary | None

    @property
    def offset(self) -> int:
        return _page_of(self.number)


# The id is in the query because a browser would resolve one such as ".." in a path.
@router.get("/ui/session")
def session_page(
    request: Request,
    reader: Reading,
    id: str,
    tab: Literal["conversation", "usage"] = "conversation",
    offset: Annotated[int, Query(ge=0, le=10**12)] = 0,
) -> Response:
    session = reader.session(id)
    return page(
        request,
        "session.html",
        **(_usage(reader, session) if tab == "usage" else _conversation(reader, session, offset)),
        tab=tab,
        session=session,
        total=sums_of(reader, session),
        is_live=_is_live(session),
    )


def sums_of(reader: Reader, session: Session) -> UsageRow:
    """Adds up all the session's runs, as `harnesslog usage` does. The session's own metrics leave out the live ones."""
    return reader.store.total(session=session.session_id) if _is_live(session) else session.metrics


def _is_live(session: Session) -> bool:
    return session.run_count > session.metrics.runs


def place_of(reader: Reader, run: Run) -> Place | None:
    if not run.session_id:
        return None
    earlier = reader.store.turns_before(run.run_id)

    def turn(offset: int) -> RunSummary | None:
        found = reader.store.turns(run.session_id or "", offset=offset, limit=1) if offset >= 0 else []
        return reader.summary(found[0].run_id) if found else None

    return Place(earlier + 1, turn(earlier - 1), turn(earlier + 1))


def _conversation(reader: Reader, session: Session, offset: int) -> dict[str, Any]:
    turns = reader.store.turns(session.session_id, offset=offset, limit=TURNS_SHOWN)
    return {
        "turns": [(reader.summary(turn.run_id), *_words(reader, turn.run_id, to_json(turn))) for turn in turns],
        "paging": (offset, TURNS_SHOWN, session.run_count),
        "last_offset": _page_of(session.run_count),
    }


def _usage(reader: Reader, session: Session) -> dict[str, Any]:
    """Explains the session's cost. That reads every run whole, so it has a tab of its own."""
    return {"spent": spending(reader.explain_session(session.session_id)) if session.run_count <= MOST_TURNS else None}


def _page_of(number: int) -> int:
    return (number - 1) // TURNS_SHOWN * TURNS_SHOWN


@lru_cache(5 * TURNS_SHOWN)
def _words(reader: Reader, run_id: str, version: bytes) -> tuple[str | None, str | None]:
    """Returns the prompt and the answer. They are cached because the page updates itself, and a run is slow to load."""
    run = reader.run(run_id)
    return shorten(run.input, FIELD), shorten(run.content, FIELD)
