"""Diagnostics. They go to the standard `harnesslog` logger and nowhere else."""

import logging
import traceback

logger = logging.getLogger("harnesslog")

_reported: set[tuple[str, type[BaseException]]] = set()


def report_once(doing: str, error: BaseException) -> None:
    """Logs a fault that we swallow for the host's sake. The error's text is left out, since it may quote content."""
    if (doing, type(error)) not in _reported:
        _reported.add((doing, type(error)))
        trace = "".join(traceback.format_tb(error.__traceback__))
        logger.error("harnesslog met %s while %s; the program goes on.\n%s", type(error).__name__, doing, trace)
