"""The page that compares two builds, and lists them all."""

from itertools import pairwise
from typing import Annotated, Any

from fastapi import APIRouter, Query, Request
from fastapi.responses import Response

from harnesslog.inspector import comparisons
from harnesslog.inspector.http.parameters import Reading
from harnesslog.inspector.reading import Reader, Text
from harnesslog.inspector.web.pages import empty_page
from harnesslog.inspector.web.render import page
from harnesslog.inspector.web.selection import ROWS, ListQuery, select
from harnesslog.store import Filters, InvalidQuery, NotFound, Store, UsageRow
from harnesslog.store.builds import Build

router = APIRouter()

_MOST_OPTIONS = 500


class BuildsQuery(ListQuery):
    old: Text = None
    new: Text = None


@router.get("/ui/builds")
def builds(request: Request, reader: Reading, query: Annotated[BuildsQuery, Query()]) -> Response:
    """By default the newest build is judged against the one before it. A filter by build names the candidate."""
    chosen = select(query.model_copy(update={"build": None}), "all")
    rows = builds_with_sums(reader.store, chosen.filters)
    if not rows:
        return empty_page(request, reader, "Builds", chosen)
    names = [build.name for build, _ in rows]
    new = query.new or query.build or names[0]
    old = query.old or dict(pairwise(names)).get(new)
    shown: dict[str, Any] = {"old": old, "new": new, "comparison": None, "problem": None}
    try:
        shown |= _compared(reader, old, new, chosen.filters) if old else {}
    except (InvalidQuery, NotFound) as error:
        shown["problem"] = str(error)
    listed = {"names": names[:_MOST_OPTIONS], "builds": rows, "offset": query.offset, "size": ROWS}
    return page(request, "builds.html", 400 if shown["problem"] else 200, **shown, **listed, range=chosen.range)


def builds_with_sums(store: Store, filters: Filters) -> list[tuple[Build, UsageRow]]:
    """Lists the builds, newest first.

    Their dates ignore the range, or a late run could make an old build the newest.
    """
    sums = {row.key: row for row in store.usage("build", **filters)}
    dated = store.builds(agent=filters.get("agent"), project=filters.get("project"))
    return [(build, sums[build.name]) for build in reversed(dated) if build.name in sums]


def _compared(reader: Reader, old: str, new: str, filters: Filters) -> dict[str, Any]:
    comparison, store = reader.compare(old, new, **filters), reader.store
    before, after = ({row.key for row in store.usage("agent", **filters | {"build": name})} for name in (old, new))
    return {"comparison": comparison, "words": comparisons, "same_agents": before == after}
