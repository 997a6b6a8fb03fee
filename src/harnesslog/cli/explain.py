"""`harnesslog explain`"""

from collections.abc import Iterator
from contextlib import suppress
from typing import Annotated

import typer

from harnesslog.analysis.causes import Cause, Explanation
from harnesslog.cli.errors import CommandError
from harnesslog.cli.options import Db, Json
from harnesslog.cli.output import Cell, Column, make_console, print_table, write_json
from harnesslog.inspector import text
from harnesslog.record import known_sum
from harnesslog.store import AmbiguousRunId, NotFound, Store
from harnesslog.store.codec import to_json

_PARTS_SHOWN = 3
_SMALLEST_PART = 0.02  # Of all the input.
_COLUMNS = [
    Column("Estimate", right=True),
    Column("Input", right=True),
    Column("Share", right=True, optional=1),
    Column("Size x calls", right=True, optional=2),
    Column("Cause", shrink_to=34),
]


def command(
    run_id: Annotated[
        str | None, typer.Argument(metavar="RUN", help="A run's id or a unique prefix of it, or a session's id.")
    ] = None,
    session: Annotated[str | None, typer.Option(metavar="ID", help="Explain all the runs of this session.")] = None,
    limit: Annotated[int, typer.Option(min=1, help="How many causes the table lists. JSON has all.")] = 12,
    db: Db = None,
    as_json: Json = False,
) -> None:
    """Say why a run or a session cost what it did, by splitting all its input into causes."""
    if (run_id is None) == (session is None):
        raise CommandError("give either a run's id or --session")
    with Store(db) as store:
        found = store.explain_session(session or "") if run_id is None else _run_or_session(store, run_id)
    if as_json:
        write_json(to_json(found))
    else:
        _print(found, limit)


def _run_or_session(store: Store, name: str) -> Explanation:
    """Reads the argument as a run's whole id, or else as a session's id, or else as a prefix of a run's id."""
    if name and store.count(session=name):
        with suppress(NotFound, AmbiguousRunId):
            if store.summary(name).run_id == name:
                return store.explain(name)
        return store.explain_session(name)
    try:
        return store.explain(name)
    except NotFound:
        raise CommandError(f"no run or session has the id {name!r}") from None


def _print(found: Explanation, limit: int) -> None:
    console = make_console()
    console.print(_headline(found), style="bold")
    # A cached token costs a fraction of a fresh one, so the causes are sorted by cost if all of them have a price.
    priced = all(cause.estimated_cost is not None for cause in found.causes)
    causes = sorted(found.causes, key=lambda cause: -(cause.estimated_cost or 0)) if priced else found.causes
    shown = causes[:limit]
    if causes:
        rows = [row for cause in shown for row in _rows(cause, found)]
        if rest := causes[limit:]:
            cost = known_sum(cause.estimated_cost for cause in rest) if priced else None
            rows.append(_row(cost, sum(cause.input_tokens for cause in rest), found, "", f"{len(rest):,} more"))
        output = f"Writing {text.count(found.output_tokens)} tokens of output"
        rows.append([text.dollars(found.estimated_output_cost), "", "", "", output])
        console.print()
        print_table(console, _COLUMNS, rows)
    console.print("", *map(text.one_line, _notes(found, shown)), sep="\n", style="dim")


def _headline(found: Explanation) -> str:
    runs = text.plural(len(found.run_ids), "run")
    if found.input_tokens is None:
        return f"The input of {runs} is unknown."
    spent = f"{text.plural(found.input_tokens, 'input token')} in {runs}"
    if found.input_tokens and found.cache_read_tokens is not None:
        spent += f", {found.cache_read_tokens / found.input_tokens:.1%} read from the cache"
    costs = [
        f"{label}: {text.dollars(cost)}."
        for label, cost in (("Reported cost", found.cost), ("Estimated cost", found.estimated_cost))
        if cost is not None
    ]
    return f"{spent}.\n{' '.join(costs) or 'The cost is unknown.'}"


def _rows(cause: Cause, found: Explanation, indent: str = "") -> Iterator[list[Cell]]:
    name, mark = ": ".join(filter(None, (cause.name, cause.detail))), "~" if cause.estimated else ""
    calls = text.plural(cause.calls, "call") if cause.calls else ""
    if cause.kind == "cache_rebuild":
        yield [text.dollars(cause.estimated_cost), "", "", calls, f"{name}: {text.count(cause.size)} tokens"]
        return
    is_product = cause.size and cause.calls and cause.size * cause.calls == cause.input_tokens
    carried = f"{mark}{cause.size:,} x {cause.calls:,}" if is_product else calls
    row = _row(cause.estimated_cost, cause.input_tokens, found, carried, indent + name, mark)
    yield [(str(cell), "dim") for cell in row] if indent else row
    for part in cause.parts[:_PARTS_SHOWN]:
        if part.input_tokens >= _SMALLEST_PART * (found.input_tokens or 0):
            yield from _rows(part, found, "  - ")


def _row(cost: float | None, tokens: int, found: Explanation, carried: str, name: str, mark: str = "") -> list[Cell]:
    share = f"{tokens / found.input_tokens:.0%}" if found.input_tokens else ""
    return [text.dollars(cost), mark + text.count(tokens), share, carried, name]


def _notes(found: Explanation, shown: list[Cause]) -> Iterator[str]:
    for cause in shown:
        if cause.advice:
            yield f"{cause.name}. {cause.advice}"
    if any(each.estimated for cause in shown for each in (cause, *cause.parts[:_PARTS_SHOWN])):
        yield "~ marks an estimated share of a reported count, as between parallel calls."
    if found.estimated_cost is not None:
        yield f"Estimates are at list prices, from {found.estimate_source}. They are not a bill."
    if found.unestimated_calls:
        yield f"The estimate leaves out {text.plural(found.unestimated_calls, 'call')} of unknown price or size."
    if not found.complete:
        yield f"These counts may not be exact ({', '.join(found.incomplete_reasons) or 'no reason was recorded'})."
