"""Diagnostics. They go to the standard `harnesslog` logger and nowhere else."""

import logging
import traceback
from collections import Counter

from harnesslog._forks import PerProcess

logger = logging.getLogger("harnesslog")

_counts: PerProcess[Counter[tuple[bool, object]]] = PerProcess(Counter)  # by whether it was a loss, and its kind


def report_once(doing: str, error: BaseException, *, is_loss: bool = True) -> None:
    """Logs a fault that we swallow for the host's sake. The error's text is left out, since it may quote content.

    After a loss, `flush()` and `close()` are false.
    """
    if _is_first(is_loss, (doing, type(error))):
        trace = "".join(traceback.format_tb(error.__traceback__))
        logger.error("harnesslog met %s while %s; the program goes on.\n%s", type(error).__name__, doing, trace)


def report_loss(message: str) -> None:
    """Like `report_once`, for a loss that no exception stands for."""
    if _is_first(True, message):
        logger.error("harnesslog: %s", message)


def losses() -> int:
    """How often this process has failed to record something."""
    return sum(count for (is_loss, _), count in _counts.get().copy().items() if is_loss)


def _is_first(is_loss: bool, kind: object) -> bool:
    counts = _counts.get()
    counts[is_loss, kind] += 1
    return counts[is_loss, kind] == 1
