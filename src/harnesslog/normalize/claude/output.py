"""The saved output of `claude -p`, to which a script may have appended one process after another."""

from collections.abc import Iterable, Iterator

from harnesslog.normalize.base import Unreadable
from harnesslog.normalize.claude.rows import Body, Misshapen, Row, parse


def by_process(rows: Iterable[bytes]) -> Iterator[bytes | None]:
    """Each frame, and `None` where another process begins, whose totals owe nothing to what came before."""
    session, awaits_tool = None, False
    for data in rows:
        row = _row(data)
        if row.type == "result" or (row.type, row.subtype) == ("system", "init"):
            # A process that lives on ends its turn before it announces another.
            was_killed = awaits_tool and row.type != "result"
            if was_killed or (session and row.session_id not in (None, session)):
                yield None
            session, awaits_tool = row.session_id or session, False
        elif row.type == "assistant" and isinstance(row.message, Body) and not row.parent_tool_use_id:
            awaits_tool = any(b.type == "tool_use" and b.name != "StructuredOutput" for b in row.message.blocks())
        yield data


def _row(data: bytes) -> Row:
    try:
        return parse(data)
    except (Unreadable, Misshapen):  # the normalizer will say so
        return Row()
