import subprocess
import sys
import threading

import pytest

from harnesslog.sinks import MemorySink
from harnesslog.sinks.delivery import Delivery
from tests.support.collector import wait_until
from tests.support.runs import make_progress, make_run, make_tool


class Scripted(MemorySink):
    """Hangs while `open` is clear, and raises while `down` is set or if it is given the run "poison"."""

    def __init__(self, *, hanging=False, down=False):
        super().__init__()
        self.updates, self.calls = [], []
        self.entered, self.open, self.down = threading.Event(), threading.Event(), down
        if not hanging:
            self.open.set()

    def write(self, runs):
        self._admit(runs)
        super().write(runs)

    def progress(self, runs):
        self._admit(runs)
        self.updates += runs

    def flush(self):
        self.calls.append("flush")

    def close(self):
        self.calls.append("close")

    def _admit(self, runs):
        self.entered.set()
        self.open.wait()
        if self.down or any(run.run_id == "poison" for run in runs):
            raise RuntimeError(f"cannot take {runs[0].input}")


def held_up(**options):
    """A delivery whose sink hangs on the run "first"."""
    delivery = Delivery(Scripted(hanging=True), **options)
    delivery.put(make_run("first"))
    assert delivery.sink.entered.wait(30)
    return delivery, delivery.sink


def test_runs_are_delivered_in_order_without_a_flush():
    delivery = Delivery(MemorySink())
    runs = [make_run() for _ in range(600)]
    for run in runs:
        delivery.put(run)
    wait_until(lambda: delivery.stats().delivered == 600)
    assert delivery.sink.runs == runs
    assert delivery.close(30)


def test_closing_twice_closes_the_sink_once_and_a_later_run_counts_as_lost():
    delivery = Delivery(Scripted())
    assert delivery.close(30) and delivery.close(30) and delivery.flush(30)
    assert delivery.sink.calls == ["flush", "close"]
    delivery.put(make_run())
    assert delivery.stats().dropped == 1
    assert not delivery.flush(1)


def test_a_hanging_sink_holds_nobody_and_its_losses_are_counted(caplog):
    delivery, sink = held_up()
    delivery.put(make_run())
    assert not delivery.flush(0.05)
    assert not delivery.close(0.05)
    assert (delivery.stats().dropped, delivery.stats().pending) == (1, 1)
    assert "lost 1 runs" in caplog.text
    sink.open.set()
    wait_until(lambda: "close" in sink.calls)


def test_an_outage_loses_nothing_and_is_logged_once_without_content(caplog):
    delivery = Delivery(Scripted(down=True))
    for number in range(50):
        delivery.put(make_run(str(number), input="private"))
    wait_until(lambda: delivery.stats().failed_writes > 20)
    assert not delivery.flush(0.05)
    delivery.sink.down = False
    assert delivery.close(30)
    assert sorted(int(run.run_id) for run in delivery.sink.runs) == list(range(50))
    assert caplog.messages == ["harnesslog: Scripted failed to write (RuntimeError)."]


def test_a_run_that_is_always_rejected_takes_no_other_with_it():
    delivery, sink = held_up()
    for run_id in [*map(str, range(100)), "poison", *map(str, range(100, 200))]:
        delivery.put(make_run(run_id))
    sink.open.set()
    wait_until(lambda: delivery.stats().delivered == 201)
    delivery.put(make_run("later"))
    wait_until(lambda: delivery.stats().delivered == 202)
    assert not delivery.close(0.3)
    wait_until(lambda: sink.calls == ["flush", "close"])
    assert (len(sink.runs), delivery.stats().dropped) == (202, 1)


def test_closing_need_not_wait_out_its_timeout_for_a_sink_that_only_fails():
    delivery = Delivery(Scripted(down=True))
    delivery.put(make_run())
    closing = threading.Thread(target=lambda: delivery.begin_close(3600, retry_for=0.1)(), daemon=True)
    closing.start()
    closing.join(60)
    assert (closing.is_alive(), delivery.stats().dropped) == (False, 1)


def test_retries_end_and_no_later_flush_hides_the_loss():
    delivery = Delivery(Scripted(), retry_seconds=0.1)
    delivery.put(make_run("poison"))
    wait_until(lambda: delivery.stats().dropped == 1)
    assert not delivery.flush(30)
    assert not delivery.close(30)


@pytest.mark.parametrize("flush", [lambda: False, sys.exit])
def test_a_sinks_own_failure_to_flush_is_reported(flush):
    sink = MemorySink()
    sink.flush = flush
    delivery = Delivery(sink)
    assert not delivery.flush(30)
    delivery.put(make_run())
    assert not delivery.close(30)
    assert len(sink.runs) == 1


def test_under_pressure_the_oldest_content_goes_and_usage_and_endings_stay():
    delivery, sink = held_up(max_bytes=500_000)
    runs = [make_run(tools=[make_tool(result="x" * 100_000)]) for _ in range(20)]
    for run in runs:
        delivery.put(run)
    sink.open.set()
    assert not delivery.close(30)
    assert [(run.metrics, run.status) for run in sink.runs[1:]] == [(run.metrics, run.status) for run in runs]
    assert sink.runs[1].tools[0].result == "[cut: was 100000 characters]"
    assert sink.runs[-1] == runs[-1]
    assert delivery.stats().content_shed == sum(not run.content_recorded for run in sink.runs) > 10


def test_one_run_larger_than_the_queue_passes_whole():
    delivery, sink = held_up(max_bytes=100_000)
    delivery.put(make_run(input="x" * 1_000_000))
    sink.open.set()
    assert delivery.close(30)
    assert len(sink.runs[1].input) == 1_000_000


def test_past_the_hard_limit_runs_are_dropped_and_counted():
    delivery, sink = held_up(max_bytes=100_000)
    for _ in range(100):
        delivery.put(make_run())
    sink.open.set()
    assert not delivery.close(30)
    assert delivery.stats().dropped == 101 - len(sink.runs) > 80


def test_waiting_progress_is_merged_and_the_settled_run_replaces_it():
    delivery, sink = held_up()
    for run_id in ("live", "settled"):
        delivery.put_progress(make_progress(run_id, tools=[make_tool("a", status="unfinished")]))
        delivery.put_progress(make_progress(run_id, tools=[make_tool("a"), make_tool("b")], status="blocked"))
    delivery.put(make_run("settled"))
    sink.open.set()
    assert delivery.close(30)
    [update] = sink.updates
    assert (update.run_id, update.status, [tool.status for tool in update.tools]) == ("live", "blocked", ["ok", "ok"])


@pytest.mark.parametrize("settles", [False, True])
def test_progress_that_failed_is_kept_unless_its_run_has_settled(settles):
    sink = Scripted(hanging=True, down=True)
    delivery = Delivery(sink)
    delivery.put_progress(make_progress("run", tools=[make_tool("a")]))
    assert sink.entered.wait(30)
    delivery.put_progress(make_progress("run", tools=[make_tool("b")]))
    if settles:
        delivery.put(make_run("run"))
    sink.open.set()
    wait_until(lambda: delivery.stats().failed_writes)
    sink.down = False
    assert delivery.close(30)
    assert [tool.tool_call_id for run in sink.updates for tool in run.tools] == ([] if settles else ["a", "b"])


def test_a_sink_without_progress_gets_none():
    delivery = Delivery(MemorySink())
    delivery.put_progress(make_progress("run"))
    assert delivery.close(30)
    assert (delivery.wants_progress, delivery.sink.runs, delivery.stats().failed_writes) == (False, [], 0)


@pytest.mark.slow
def test_a_forked_child_that_recorded_nothing_does_not_flush_its_parents_buffer():
    program = """
import os, harnesslog
from harnesslog.sinks import MemorySink

sink = MemorySink()
sink.close = lambda: print(os.getpid() == parent, flush=True)
parent, recorder = os.getpid(), harnesslog.instrument([sink])
if child := os.fork():
    assert os.waitpid(child, 0)[1] == 0
assert recorder.close(30)
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "True\n"
