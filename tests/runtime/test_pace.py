"""The worker wakes as seldom as its listeners allow."""

import pytest

from harnesslog.runtime import pace
from harnesslog.runtime.recording import Recording
from harnesslog.runtime.routes import Route
from harnesslog.sinks import MemorySink, StoreSink
from harnesslog.warnings.thresholds import WarningSettings


def route(sink, **options):
    recording = Recording([], [sink], **options)
    return Route(recording, recording.queues.deliveries, recording.queues.warnings)


def test_the_most_demanding_listener_sets_the_pace(tmp_path):
    unobserved, warned = route(MemorySink()), route(MemorySink(), on_warning=print)
    stored = route(StoreSink(tmp_path / "runs.db"))
    assert pace.pause([unobserved]) > 2 > pace.pause([unobserved, warned]) > 1 > pace.pause([warned, stored])


@pytest.mark.parametrize("seconds", [1, 10, 60])
def test_a_stall_is_looked_for_even_if_nobody_listens(seconds):
    settings = WarningSettings({"stalled": seconds})
    assert pace.pause([route(MemorySink(), warning_settings=settings)]) <= max(seconds / 20, 0.5)
