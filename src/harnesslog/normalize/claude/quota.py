"""The plan's windows, which the CLI reports only when they change."""

from datetime import UTC, datetime

import msgspec
from msgspec import Struct

from harnesslog.normalize.base import decode
from harnesslog.normalize.events import Time
from harnesslog.record import QuotaWindow

_MINUTES = {"five_hour": 300, "seven_day": 7 * 24 * 60}


class _Window(Struct):
    utilization: float | None = None
    resetsAt: Time | None = None


class _Info(_Window):
    status: str | None = None
    rateLimitType: str | None = None
    unifiedWindows: dict[str, _Window] | None = None


class _Event(Struct):
    rate_limit_info: _Info


_EVENT = msgspec.json.Decoder(_Event)


def windows_in(frame: bytes) -> list[QuotaWindow]:
    """`rejected` also comes with a request that extra usage paid for, so it says only that a window is used up."""
    try:
        info = decode(_EVENT, frame).rate_limit_info
    except msgspec.ValidationError:
        return []
    tightest = _Window(1 if info.status == "rejected" else info.utilization, info.resetsAt)
    windows = ({info.rateLimitType: tightest} if info.rateLimitType else {}) | (info.unifiedWindows or {})
    return [
        QuotaWindow(
            name=name,
            minutes=next((minutes for period, minutes in _MINUTES.items() if name.startswith(period)), None),
            used=min(max(window.utilization, 0), 1),
            resets_at=datetime.fromtimestamp(window.resetsAt, UTC) if window.resetsAt else None,
        )
        for name, window in windows.items()
        if window.utilization is not None
    ]
