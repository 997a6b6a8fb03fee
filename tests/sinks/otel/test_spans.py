import json
import subprocess
import sys
from datetime import timedelta

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from harnesslog.record import RunError
from harnesslog.sinks import OtelSink, SinkError
from harnesslog.sinks.delivery import Delivery
from tests.normalize.claude.captures import capture
from tests.support.collector import attributes_of, wait_until
from tests.support.runs import START, make_call, make_run, make_tool

CALLER = {"trace_id": "ab" * 16, "parent_span_id": "cd" * 8}
TREE = [
    ("chat claude-haiku-4-5", "invoke_agent explorer"),
    ("chat claude-haiku-4-5", "invoke_agent explorer"),
    ("chat claude-sonnet-4-5", "invoke_agent support"),
    ("chat claude-sonnet-4-5", "invoke_agent support"),
    ("execute_tool Agent", "invoke_agent support"),
    ("execute_tool Bash", "invoke_agent explorer"),
    ("invoke_agent explorer", "execute_tool Agent"),
    ("invoke_agent support", "caller"),
]


def export(*runs, **options):
    sink = OtelSink(**options)
    sink.write(runs)
    assert sink.close()


def test_spans_nest_by_subagent_under_the_callers_span_with_true_times(receiver, nested_run):
    export(nested_run.model_copy(update=CALLER))
    names = {span.span_id: span.name for span in receiver.spans} | {b"\xcd" * 8: "caller"}
    assert sorted((span.name, names[span.parent_span_id]) for span in receiver.spans) == TREE
    assert {span.trace_id for span in receiver.spans} == {b"\xab" * 16}
    [tool] = receiver.named("execute_tool Bash")
    assert tool.start_time_unix_nano == (int(START.timestamp()) + 3) * 10**9
    assert tool.end_time_unix_nano - tool.start_time_unix_nano == 2 * 10**9
    assert (tool.status.code, attributes_of(tool)["error.type"]) == (2, "tool_error")


def test_usage_is_on_chat_spans_only_and_unknown_counts_are_absent(receiver, nested_run):
    export(nested_run)
    assert receiver.tokens() == nested_run.metrics.input_tokens == 4000
    assert attributes_of(receiver.named("chat claude-sonnet")[0]) == {
        "gen_ai.operation.name": "chat",
        "gen_ai.provider.name": "anthropic",
        "gen_ai.conversation.id": "session-1",
        "gen_ai.request.model": "claude-sonnet-4-5",
        "gen_ai.response.model": "claude-sonnet-4-5",
        "gen_ai.response.id": "c1",
        "gen_ai.response.finish_reasons": ["tool_use"],
        "gen_ai.usage.input_tokens": 1000,
        "gen_ai.usage.output_tokens": 50,
        "gen_ai.usage.cache_read.input_tokens": 600,
        "gen_ai.usage.cache_write.input_tokens": 100,
        "llm.token_count.prompt_details.cache_write": 100,
        "harnesslog.purpose": "turn",
        "harnesslog.usage.complete": True,
    }


def test_cost_is_absent_when_it_is_unset(receiver):
    export(make_run(cost=0.0), make_run(sdk="codex"))
    assert [attributes_of(span).get("harnesslog.cost_usd") for span in receiver.named("invoke_agent")] == [0.0, None]


def test_warnings_and_failed_attempts_are_events_of_a_run_that_succeeded(receiver, nested_run):
    export(nested_run)
    [root] = receiver.named("invoke_agent support")
    _, attempt, warning = map(attributes_of, root.events)
    assert (attempt["error.type"], attempt["http.response.status_code"]) == ("overloaded", 529)
    assert warning["harnesslog.warning.type"] == "retry"
    assert root.status.code == 0


@pytest.mark.parametrize(
    ("variables", "argument", "sent"),
    [
        ({}, None, False),
        ({}, True, True),
        ({"CONTENT": "span_only"}, None, True),
        ({"CONTENT": "SPAN_AND_EVENT"}, False, False),
        ({"CONTENT": "EVENT_ONLY"}, None, False),
        ({"CONTENT": "nonsense"}, None, False),
        ({"MESSAGE_CONTENT": "true"}, None, True),
        ({"CONTENT": "NO_CONTENT", "MESSAGE_CONTENT": "true"}, None, False),
    ],
)
def test_content_and_error_text_are_sent_only_when_asked_for(receiver, setenv, nested_run, variables, argument, sent):
    setenv({f"OTEL_INSTRUMENTATION_GENAI_CAPTURE_{name}": value for name, value in variables.items()})
    error = RunError(type="billing", message="private reason")
    export(nested_run.model_copy(update={"status": "failed", "error": error}), content=argument)
    everything = b"".join(request.body for request in receiver.requests)
    words = [b"question", b"answer", b"command", b"output", b"error", b"evidence", b"reason"]
    assert [b"private " + word in everything for word in words] == [sent] * len(words)
    assert attributes_of(receiver.named("invoke_agent support")[0])["error.type"] == "billing"


def test_a_chat_span_names_the_model_that_was_asked_and_a_stream_that_broke(receiver):
    [run] = capture("stream_cut_after_text").live()
    broken, whole = run.model_calls
    export(run.model_copy(update={"model_calls": [broken, whole.model_copy(update={"requested_model": "alias"})]}))
    [first], [second] = receiver.named(f"chat {broken.model}"), receiver.named("chat alias")
    assert attributes_of(first)["error.type"] == "stream_broken"
    told = attributes_of(second)
    assert (told["gen_ai.request.model"], told["gen_ai.response.model"], told.get("error.type")) == (
        "alias",
        whole.model,
        None,
    )


def test_a_chat_span_holds_its_response_and_only_the_input_that_is_new(receiver, nested_run):
    export(nested_run, content=True)
    first, last = (attributes_of(span) for span in receiver.named("chat claude-sonnet"))
    assert json.loads(first["gen_ai.input.messages"]) == [
        {"role": "user", "parts": [{"type": "text", "content": "private question"}]}
    ]
    assert json.loads(last["gen_ai.input.messages"]) == [
        {"role": "tool", "parts": [{"type": "tool_call_response", "id": "t1", "response": "private report"}]}
    ]
    assert json.loads(last["gen_ai.output.messages"]) == [
        {"role": "assistant", "parts": [{"type": "text", "content": "private answer"}], "finish_reason": "stop"}
    ]


def test_content_grows_linearly_with_the_run(receiver):
    def exported_bytes(steps):
        tools = [make_tool(f"t{n}", model_call_id=f"c{n}", result="x" * 1000) for n in range(steps)]
        receiver.spans.clear()
        export(make_run(tools=tools, model_calls=[make_call(f"c{n}") for n in range(steps + 1)]), content=True)
        return sum(span.ByteSize() for span in receiver.spans)

    assert exported_bytes(200) < 10.5 * exported_bytes(20)


def test_a_second_export_has_the_same_ids_and_another_run_has_others(receiver, nested_run):
    export(nested_run)
    export(nested_run, nested_run.model_copy(update={"run_id": "other"}))
    ids = [(span.trace_id, span.span_id) for span in receiver.spans]
    assert ids[:8] == ids[8:16]
    assert len(set(ids)) == 16


def test_a_damaged_run_still_gives_a_tree(receiver):
    tools = [
        make_tool("a", parent_tool_call_id="b", name="bad\ud800"),
        make_tool("b", parent_tool_call_id="a", ended_at=START - timedelta(days=1)),
        make_tool("c", parent_tool_call_id="gone", actor_id="gone", started_at=None, ended_at=None),
    ]
    export(make_run(tools=tools, status="lost", ended_at=None), content=True)
    [root] = receiver.named("invoke_agent")
    orphan, first, second = receiver.named("execute_tool")
    assert [span.parent_span_id for span in (orphan, first, second)] == [root.span_id, root.span_id, first.span_id]
    assert all(span.end_time_unix_nano >= span.start_time_unix_nano > 0 for span in receiver.spans)


def test_an_unsampled_trace_gets_metrics_but_no_spans(receiver):
    export(make_run(**CALLER, trace_sampled=False))
    assert receiver.spans == []
    assert receiver.metrics["gen_ai.invoke_agent.duration"].histogram.data_points[0].sum == 4.0


@pytest.mark.slow
def test_metrics_arrive_without_a_flush_and_add_up(receiver, nested_run):
    sink = OtelSink()
    sink.write([nested_run, make_run(source="imported")])
    wait_until(lambda: receiver.metrics)
    sink.close()

    def total(name):
        metric = receiver.metrics[f"gen_ai.{name}"]
        return sum(p.as_int for p in metric.sum.data_points) + sum(p.sum for p in metric.histogram.data_points)

    assert total("client.inference.usage.input_tokens") == total("client.inference.operation.input_tokens") == 4000
    assert total("client.inference.usage.reasoning.output_tokens") == 7
    assert (total("invoke_agent.inference_calls"), total("invoke_agent.tool_calls")) == (4, 2)
    assert (total("execute_tool.duration"), total("client.inference.duration")) == (8, 5)


def test_spans_that_the_collector_rejects_in_part_are_counted_and_not_repeated(receiver):
    partial = ExportTraceServiceResponse(partial_success={"rejected_spans": 3}).SerializeToString()
    receiver.answer = lambda request: (200, partial if request.path.endswith("traces") else b"")
    delivery = Delivery(OtelSink())
    delivery.put(make_run())
    assert not delivery.close(30)
    assert (delivery.stats().details["spans_rejected"], delivery.stats().details["spans_exported"]) == (3, 1)
    assert len(receiver.spans) == 4


def test_a_retry_repeats_neither_the_spans_that_arrived_nor_the_metrics(receiver):
    statuses = iter([200, 503])
    receiver.answer = lambda request: (next(statuses, 200), b"")
    delivery = Delivery(OtelSink(content=True))
    delivery.put(make_run(tools=[make_tool(f"t{n}", result="x" * 2_000_000) for n in range(3)]))
    assert delivery.close(30)
    assert len(receiver.spans) == len({span.span_id for span in receiver.spans}) == 8
    assert receiver.metrics["gen_ai.invoke_agent.duration"].histogram.data_points[0].count == 1
    assert delivery.stats().last_error == f"SinkError: {receiver.url}/v1/traces answered HTTP 503"


def test_requests_shrink_to_what_a_proxy_allows(receiver):
    receiver.answer = lambda request: (413 if len(request.body) > 10**6 else 200, b"")
    export(make_run(tools=[make_tool(f"t{n}", result="x" * 400_000) for n in range(6)]), content=True)
    assert [len(attributes_of(s)["gen_ai.tool.call.result"]) for s in receiver.named("execute_tool")] == [400_000] * 6


def test_the_standard_variables_are_honoured(receiver, setenv):
    setenv(
        {
            "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT": f"{receiver.url}/custom",
            "OTEL_EXPORTER_OTLP_HEADERS": "x-team=a%20b",
            "OTEL_EXPORTER_OTLP_COMPRESSION": "gzip",
            "OTEL_SERVICE_NAME": "helpdesk",
            "OTEL_METRICS_EXPORTER": "none",
        }
    )
    export(make_run())
    [request] = receiver.requests
    assert (request.path, request.headers["x-team"], request.headers["Content-Encoding"]) == ("/custom", "a b", "gzip")
    assert receiver.resources[0]["service.name"] == "helpdesk"


@pytest.mark.parametrize("variables", [{"OTEL_SDK_DISABLED": "true"}, {"OTEL_TRACES_SAMPLER": "always_off"}])
def test_the_standard_variables_can_switch_spans_off(receiver, setenv, variables):
    setenv(variables)
    export(make_run())
    assert receiver.spans == []


def test_a_failure_names_the_collector_without_its_password(receiver, setenv):
    setenv({"OTEL_EXPORTER_OTLP_ENDPOINT": receiver.url.replace("//", "//user:hunter2@")})
    receiver.answer = lambda request: (401, b"")
    with pytest.raises(SinkError) as failure:
        OtelSink().check()
    assert str(failure.value) == f"{receiver.url}/v1/traces answered HTTP 401"


def test_given_providers_get_the_same_tree_lose_no_burst_and_stay_open(nested_run):
    exporter, reader = InMemorySpanExporter(), InMemoryMetricReader()
    tracing = TracerProvider(shutdown_on_exit=False)
    tracing.add_span_processor(BatchSpanProcessor(exporter))
    metering = MeterProvider([reader], shutdown_on_exit=False)
    export(nested_run.model_copy(update=CALLER), tracer_provider=tracing, meter_provider=metering)
    spans = exporter.get_finished_spans()
    names = {span.context.span_id: span.name for span in spans} | {int("cd" * 8, 16): "caller"}
    assert sorted((span.name, names[span.parent.span_id]) for span in spans) == TREE
    assert reader.get_metrics_data().resource_metrics[0].scope_metrics[0].metrics
    export(make_run(tools=1500), tracer_provider=tracing)
    assert len(exporter.get_finished_spans()) == 8 + 3002
    tracing.shutdown()


@pytest.mark.slow
def test_the_applications_provider_is_used_even_if_it_is_set_later(receiver):
    program = """
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider, export
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from harnesslog.sinks import OtelSink
from tests.normalize.claude.captures import capture
from tests.support.runs import make_run

sink, exporter, provider = OtelSink(), InMemorySpanExporter(), TracerProvider()
sink.write([make_run()])
assert sink.destination != OtelSink(provider).destination
provider.add_span_processor(export.SimpleSpanProcessor(exporter))
trace.set_tracer_provider(provider)
assert sink.destination == OtelSink(provider).destination
sink.write([make_run(tools=2)])
print(sink.close(), len(exporter.get_finished_spans()))
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "True 6\n"
    assert len(receiver.spans) == 4


def test_data_that_the_collector_calls_bad_is_not_sent_again_and_costs_no_other_run(receiver):
    receiver.answer = lambda request: (400 if b"poison" in request.body else 200, b"")
    sink = OtelSink()
    sink.write([make_run(), make_run(session_id="poison"), make_run()])
    assert not sink.close()
    assert (len(receiver.spans), sink.stats()["spans_rejected"]) == (8, 4)


def test_a_span_that_can_never_fit_does_not_hold_up_the_rest_of_its_run(receiver):
    receiver.answer = lambda request: (413 if len(request.body) > 20_000 else 200, b"")
    sink = OtelSink()
    sink.write([make_run(metadata={"note": "x" * 25_000})])
    assert not sink.close()
    assert (len(receiver.spans), sink.stats()["spans_rejected"]) == (3, 1)


def test_a_collector_that_asks_for_a_pause_gets_it(receiver, setenv):
    setenv({"OTEL_METRICS_EXPORTER": "none"})
    asked = []
    receiver.answer = lambda request: (asked.append(request) or 429, b"")
    receiver.headers["Retry-After"] = "60"
    sink = OtelSink()
    for says in ("HTTP 429", "asked for a pause"):
        with pytest.raises(SinkError, match=says):
            sink.write([make_run()])
    assert len(asked) == 1


def test_a_web_page_is_not_taken_for_a_collectors_answer(receiver):
    receiver.answer = lambda request: (200, b"<!doctype html>Sign in")
    receiver.headers["Content-Type"] = "text/html"
    with pytest.raises(SinkError, match="no collector"):
        OtelSink().write([make_run()])


def test_spans_leave_a_given_provider_at_once_and_one_that_was_shut_down_is_noticed(caplog):
    exporter, tracing = InMemorySpanExporter(), TracerProvider(shutdown_on_exit=False)
    tracing.add_span_processor(BatchSpanProcessor(exporter, schedule_delay_millis=10**7))
    sink = OtelSink(tracing)
    sink.write([make_run()])
    assert len(exporter.get_finished_spans()) == 4
    tracing.shutdown()
    sink.write([make_run()])
    assert (sink.close(), sink.stats()["spans_exported"], sink.stats()["spans_rejected"]) == (False, 4, 4)
    assert "did not take 4 spans" in caplog.text


@pytest.mark.parametrize("body", [b"{}", b"OK", b"\xff"])
def test_a_200_whose_body_is_not_protobuf_counts_as_accepted(receiver, body):
    receiver.answer = lambda request: (200, body)
    sink = OtelSink()
    sink.write([make_run()])
    assert sink.close()
    assert (sink.stats()["spans_exported"], len(receiver.requests)) == (4, 2)


def test_sinks_have_one_destination_if_they_export_to_the_same_place(receiver, setenv):
    class Unhashable(TracerProvider):
        __hash__ = None

    one, other = Unhashable(shutdown_on_exit=False), Unhashable(shutdown_on_exit=False)
    metering = MeterProvider(shutdown_on_exit=False)
    sinks = [OtelSink(), OtelSink(one), OtelSink(other), OtelSink(one, metering)]
    twins = [OtelSink(content=True), OtelSink(one), OtelSink(other), OtelSink(one, metering)]
    assert [sink.destination for sink in sinks] == [sink.destination for sink in twins]
    for endpoint in (f"{receiver.url}/elsewhere", "http://[broken"):
        setenv({"OTEL_EXPORTER_OTLP_ENDPOINT": endpoint})
        sinks.append(OtelSink())
    assert len({sink.destination for sink in sinks}) == 6


def test_a_provider_that_cannot_be_loaded_fails_the_write_and_nothing_else(receiver, setenv):
    setenv({"OTEL_PYTHON_TRACER_PROVIDER": "missing"})
    sink = OtelSink()
    assert sink.destination != OtelSink().destination
    with pytest.raises((StopIteration, ValueError)):
        sink.write([make_run()])
