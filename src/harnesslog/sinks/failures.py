"""How a sink's failures reach the log: seldom, and without content."""

import math
import time

from harnesslog._log import logger

_LOG_INTERVAL = 60.0


class FailureLog:
    def __init__(self, subject: str) -> None:
        self._subject = subject
        self._logged_at: dict[str, float] = {}

    def __call__(self, topic: str, message: str, *args: object, always: bool = False) -> bool:
        """Logs unless this topic was logged within the last minute, and says whether it did."""
        now = time.monotonic()
        if now - self._logged_at.get(topic, -math.inf) < _LOG_INTERVAL and not always:
            return False
        self._logged_at[topic] = now
        logger.warning("harnesslog: %s " + message, self._subject, *args)
        return True


def describe(error: BaseException) -> str:
    """Names a failure. Other people's messages are left out, since they often quote the data or a password."""
    name = type(error).__name__
    if any(kind.__module__.startswith("harnesslog.") for kind in type(error).__mro__):
        return f"{name}: {error}"
    if isinstance(error, OSError) and error.strerror:
        return f"{name}: {error.strerror}" + (f": {error.filename}" if error.filename else "")
    return name
