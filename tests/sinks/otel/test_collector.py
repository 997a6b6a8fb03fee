"""Against Rotel, a real collector, over both protocols."""

import subprocess
import sys

import pytest

from harnesslog.sinks import OtelSink, SinkError
from harnesslog.sinks.delivery import Delivery
from tests.support.collector import Rotel, attributes_of, wait_until
from tests.support.runs import make_run, make_tool

pytestmark = pytest.mark.slow


@pytest.fixture(params=["http/protobuf", "grpc"])
def protocol(request):
    return request.param


@pytest.fixture
def rotel(protocol, setenv):
    with Rotel() as rotel:
        setenv(rotel.environment(protocol))
        yield rotel


def test_tokens_add_up_in_spans_and_in_metrics(rotel, nested_run):
    sink = OtelSink()
    sink.write([nested_run])
    assert sink.close()
    wait_until(lambda: len(rotel.spans) == 8 and rotel.metrics)
    assert (rotel.tokens("input_tokens"), rotel.tokens("output_tokens")) == (4000, 200)
    counter = rotel.metrics["gen_ai.client.inference.usage.input_tokens"]
    assert sum(point.as_int for point in counter.sum.data_points) == 4000


def test_a_burst_of_50_000_spans_loses_nothing(rotel):
    run = make_run(tools=49)
    delivery = Delivery(OtelSink())
    for number in range(500):
        delivery.put(run.model_copy(update={"run_id": str(number)}))
    assert delivery.close(300)
    wait_until(lambda: len(rotel.spans) >= 50_000)
    assert len(rotel.spans) == len({span.span_id for span in rotel.spans}) == 50_000


def test_a_5_mb_tool_result_arrives_whole_and_with_its_neighbours(rotel, protocol):
    result = "".join(f"línea {n}\n" for n in range(400_000))
    sink = OtelSink(content=True)
    sink.write([make_run(tools=[make_tool(result=result)])])
    assert sink.close()
    wait_until(lambda: len(rotel.spans) == sink.stats()["spans_exported"])
    assert (len(rotel.named("chat")), len(rotel.named("invoke_agent"))) == (2, 1)
    [tool] = rotel.named("execute_tool")
    received = attributes_of(tool)["gen_ai.tool.call.result"]
    if protocol == "grpc":
        assert received.endswith(f"[cut: was {len(result)} characters]")
        pieces = [attributes_of(span) for span in rotel.spans if span.parent_span_id == tool.span_id]
        pieces.sort(key=lambda piece: piece["harnesslog.content.index"])
        received = "".join(piece["harnesslog.content.text"] for piece in pieces)
    assert received == result


def test_runs_wait_for_a_collector_that_is_down_and_arrive_once(rotel):
    sink = OtelSink()
    assert "127.0.0.1" in sink.check(30)
    rotel.stop()
    with pytest.raises(SinkError, match=r"127\.0\.0\.1"):
        sink.check()
    delivery = Delivery(sink)
    for _ in range(20):
        delivery.put(make_run())
    wait_until(lambda: delivery.stats().failed_writes)
    assert not delivery.flush(0.2)
    assert delivery.stats().pending == 20
    rotel.start()
    assert delivery.close(60)
    wait_until(lambda: len(rotel.spans) >= 80)
    assert rotel.tokens() == 20 * 2000


def test_a_forked_child_and_its_parent_each_export_their_own_runs(rotel):
    program = """
import os
from harnesslog.sinks import OtelSink
from harnesslog.sinks.delivery import Delivery
from tests.support.runs import make_run

delivery = Delivery(OtelSink())
delivery.put(make_run())
assert delivery.flush(30)
if child := os.fork():
    assert os.waitpid(child, 0)[1] == 0
else:
    delivery = Delivery(delivery.sink, inherited=True)
delivery.put(make_run())
assert delivery.close(30), delivery.stats()
os._exit(0)
"""
    subprocess.run([sys.executable, "-c", program], check=True, timeout=120)
    wait_until(lambda: len(rotel.spans) >= 12)
    assert len({span.span_id for span in rotel.spans}) == len(rotel.spans) == 12


def test_a_header_that_only_one_protocol_takes_stops_nothing(rotel, setenv):
    setenv({"OTEL_EXPORTER_OTLP_HEADERS": "a!b=1,key-bin=2"})
    sink = OtelSink()
    sink.write([make_run()])
    assert sink.close()
    wait_until(lambda: len(rotel.spans) == 4)
