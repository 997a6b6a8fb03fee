"""The plan's windows, which Codex reports after each response."""

from datetime import UTC, datetime

from msgspec import Struct, field

from harnesslog.normalize.events import Time
from harnesslog.record import QuotaWindow


class Window(Struct):
    used_percent: float
    window_minutes: int | None = None
    resets_at: Time | None = None


class Limits(Struct):
    """As a rollout spells them, less what they tell of the account."""

    limit_id: str | None = None
    primary: Window | None = None
    secondary: Window | None = None


class WireWindow(Window, rename="camel"):
    used_percent: float
    window_minutes: int | None = field(default=None, name="windowDurationMins")
    resets_at: Time | None = None


class WireLimits(Limits, rename="camel"):
    limit_id: str | None = None
    primary: WireWindow | None = None
    secondary: WireWindow | None = None


def windows_of(limits: Limits | None, at: float) -> list[QuotaWindow]:
    """A turn begins by repeating the last report, whose window may have been reset since."""
    if limits is None:
        return []
    prefix = "" if limits.limit_id in (None, "codex") else f"{limits.limit_id}:"
    return [
        QuotaWindow(
            name=prefix + name,
            minutes=window.window_minutes,
            used=min(max(window.used_percent / 100, 0), 1),
            resets_at=datetime.fromtimestamp(window.resets_at, UTC) if window.resets_at else None,
        )
        for name, window in (("primary", limits.primary), ("secondary", limits.secondary))
        if window and not 0 < (window.resets_at or 0) < at
    ]
