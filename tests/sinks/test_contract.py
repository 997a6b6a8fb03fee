"""What every built-in sink promises."""

import json
from contextlib import closing

import pytest
import structlog

from harnesslog import Store
from harnesslog.redaction import Redactor
from harnesslog.sinks import AlertSink, JsonlSink, LogSink, MemorySink, OtelSink, Sink, StoreSink
from harnesslog.sinks.delivery import Delivery
from tests.sinks.alerts.support import Hook, failed
from tests.support.collector import attributes_of
from tests.support.runs import make_run, make_tool

# Each gives a sink, and a function that reads back each run's id, status and input tokens.


def summary(run):
    return run.run_id, run.status, run.metrics.input_tokens


@pytest.fixture
def memory():
    sink = MemorySink()
    return sink, lambda: map(summary, sink.runs)


@pytest.fixture
def store(tmp_path):
    def read():
        reader = Store(tmp_path / "runs.db")
        return [summary(reader.get(run_id)) for run_id in IDS]

    return StoreSink(tmp_path / "runs.db"), read


@pytest.fixture
def jsonl(tmp_path):
    def read():
        rows = map(json.loads, (tmp_path / "runs.jsonl").read_bytes().splitlines())
        return [(row["run_id"], row["status"], row["metrics"]["input_tokens"]) for row in rows]

    return JsonlSink(tmp_path / "runs.jsonl"), read


@pytest.fixture
def log():
    with structlog.testing.capture_logs() as events:
        yield LogSink(), lambda: [(e["run_id"], e["status"], e.get("input_tokens")) for e in events if "status" in e]


@pytest.fixture
def otel(receiver):
    def read():
        roots = [attributes_of(span) for span in receiver.spans if not span.parent_span_id]
        names = ("run_id", "status", "usage.input_tokens")
        return [tuple(root.get(f"harnesslog.{name}") for name in names) for root in roots]

    return OtelSink(content=True), read


@pytest.fixture(params=["memory", "store", "jsonl", "log", "otel"])
def subject(request):
    return request.getfixturevalue(request.param)


IDS = ["one", "two"]


def deliver(sink, runs):
    delivery = Delivery(sink)
    for run in runs:
        delivery.put(run)
    assert delivery.close(60), delivery.stats()
    assert delivery.stats().failed_writes == 0


def test_each_run_arrives_once_and_is_not_changed(subject, nested_run):
    sink, read = subject
    runs = [nested_run.model_copy(update={"run_id": "one"}), make_run("two", status="failed")]
    before = [run.model_dump() for run in runs]
    deliver(sink, runs)
    assert list(read()) == [("one", "completed", 4000), ("two", "failed", 2000)]
    assert [run.model_dump() for run in runs] == before


def test_unknown_usage_stays_unknown(subject):
    sink, read = subject
    deliver(sink, [make_run(run_id, model_calls=[], tools=0, status="lost", ended_at=None) for run_id in IDS])
    assert list(read()) == [(run_id, "lost", None) for run_id in IDS]


def test_whatever_leaves_the_gate_can_be_written(subject):
    sink, read = subject
    deep = []
    for _ in range(5000):
        deep = [deep]
    odd = {"text": "a\ud800\0\u2028\n😀", "nan": float("nan"), "deep": deep, "big": 10**30, 1: object()}
    run = make_run("one", tools=[make_tool(arguments=odd, result=odd)], input=odd["text"], metadata={"odd": odd})
    deliver(sink, [Redactor().run(run), Redactor(content=False).run(run.model_copy(update={"run_id": "two"}))])
    assert list(read()) == [(run_id, "completed", 2000) for run_id in IDS]


def test_an_empty_batch_and_a_second_close_are_harmless(subject):
    sink, read = subject
    assert isinstance(sink, Sink)
    sink.write([])
    deliver(sink, [make_run(run_id) for run_id in IDS])
    deliver(sink, [])
    assert len(list(read())) == 2


def test_the_alert_sink_keeps_the_promises_that_need_no_reading_back(tmp_path):
    odd = "a\ud800\0\u2028\n😀" * 1000
    with closing(Hook()) as hook:
        sink = AlertSink(hook.url, db=tmp_path / "runs.db")
        assert isinstance(sink, Sink)
        sink.write([])
        deliver(sink, [Redactor().run(failed(odd, odd, agent_id=odd))])
        deliver(sink, [])
    assert len(hook.posts) == 1 and len(hook.posts[0].body) < 20_000
