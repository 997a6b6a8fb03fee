"""Values as text that is safe on a terminal. Whatever came from a run may hold escape sequences."""

from datetime import datetime
from typing import TYPE_CHECKING

from harnesslog.analysis.words import UNKNOWN as UNKNOWN
from harnesslog.analysis.words import count as count
from harnesslog.analysis.words import dollars as dollars
from harnesslog.analysis.words import one_line as one_line
from harnesslog.analysis.words import plural as plural
from harnesslog.analysis.words import printable as printable
from harnesslog.analysis.words import seconds as seconds
from harnesslog.store import times

if TYPE_CHECKING:  # `harnesslog usage` starts faster if it does not import the record.
    from harnesslog.record import Metrics


def inexact(metrics: "Metrics") -> str:
    reasons = one_line(", ".join(metrics.incomplete_reasons))
    return f"These counts may not be exact ({reasons})." if reasons else "These counts may not be exact."


def short_count(value: int | None) -> str:
    if value is None or not 10**4 <= value < 10**15:
        return count(value)
    scaled = float(value)
    for unit in "kMBT":
        scaled /= 1000
        if round(scaled, 1) < 1000:
            return f"{scaled:.1f}{unit}"
    return count(value)


def local_time(moment: datetime, zone: times.Zone, shown: str) -> str:
    return times.from_micros(times.to_micros(moment)).astimezone(times.find_zone(zone)).strftime(shown)
