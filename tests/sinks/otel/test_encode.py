"""Our own protobuf, against the library's."""

import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceResponse
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse
from opentelemetry.proto.resource.v1.resource_pb2 import Resource

from harnesslog.sinks.otel.encode import encode_attributes, rejected_in
from tests.support.collector import attributes_of

VALUES = st.text() | st.booleans() | st.integers(-(2**63), 2**63 - 1) | st.floats(allow_nan=False)


def read_back(attributes):
    return attributes_of(Resource.FromString(encode_attributes(1, attributes)))


@given(st.dictionaries(st.text(), VALUES | st.lists(VALUES)))
@example({str(size): "x" * size for size in (127, 128, 2**14 - 1, 2**14, 2**21)})
def test_the_library_reads_each_attribute_as_it_was(attributes):
    assert repr(read_back(attributes)) == repr(attributes)


def test_values_that_are_equal_keep_their_types():
    assert [repr(read_back({"a": value})["a"]) for value in (1, True, 1.0)] == ["1", "True", "1.0"]


def test_what_protobuf_cannot_hold_costs_no_span():
    assert read_back({"a": "bad\ud800", "b": 2**63, "c": None}) == {"a": "bad\ufffd", "b": str(2**63)}


@given(st.integers(0, 2**63 - 1), st.text())
def test_a_partial_rejection_is_read(count, message):
    for kind, name in [(ExportTraceServiceResponse, "spans"), (ExportMetricsServiceResponse, "data_points")]:
        answer = kind(partial_success={f"rejected_{name}": count, "error_message": message})
        unknown_fields = b"\x11" + bytes(8) + b"\x1d" + bytes(4)
        assert rejected_in(unknown_fields + answer.SerializeToString()) == count


@pytest.mark.parametrize("answer", [b"", b"\x0a\x05\x08\x03", b"\x08\x03", b"\x0a\x0b\x08" + b"\xff" * 9 + b"\x01"])
def test_an_answer_that_is_empty_cut_or_wrong_rejects_nothing(answer):
    assert rejected_in(answer) == 0


@given(st.binary())
def test_no_answer_raises(answer):
    assert rejected_in(answer) >= 0
