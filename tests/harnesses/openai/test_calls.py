import asyncio
import gc
import gzip
import json

import openai
import pydantic
import pytest
import vcr

import harnesslog
from harnesslog import _log
from harnesslog.harnesses import seams
from harnesslog.harnesses.openai import bodies, tap
from harnesslog.harnesses.registry import HARNESSES
from harnesslog.record import TOKEN_FIELDS
from harnesslog.runtime.core import runtime
from harnesslog.sinks import MemorySink
from harnesslog.testing import DUMMY_KEY, HttpError, Reply, Thinking, Tokens, call, say

USAGE = Tokens(100, 20, 30, 10, 5)
HI = [{"role": "user", "content": "Hi."}]
ASK = {"responses": {"model": "m", "input": "Hi."}, "chat": {"model": "m", "messages": HI}}
AT_ONCE = {"retry-after-ms": "1"}
both_apis = pytest.mark.parametrize("api", ASK)


def endpoint(client, api):
    return client.responses if api == "responses" else client.chat.completions


def streamed(api):
    return {**ASK[api], **({"stream_options": {"include_usage": True}} if api == "chat" else {})}


def warnings(run):
    return {warning.type for warning in run.warnings}


def counts(run):
    return {name: getattr(run.metrics, name) for name in TOKEN_FIELDS}


def assert_hello(run):
    assert (run.status, run.input, run.content, run.model) == ("completed", "Hi.", "Hello.", "m")
    assert Tokens(**counts(run)) == USAGE
    assert (run.metrics.complete, run.metrics.cost, run.warnings) == (True, None, [])
    assert run.metadata == {"sdk": "openai", "versions": {"sdk": openai.__version__}}
    assert [(message.role, message.content) for message in run.messages] == [("user", "Hi."), ("assistant", "Hello.")]


def use_every_way(calls, api):
    calls.create(**ASK[api])
    calls.parse(**ASK[api])
    calls.with_raw_response.create(**ASK[api])
    with calls.with_streaming_response.create(**ASK[api]) as response:
        assert response.parse().model == "m"
        assert response.elapsed.total_seconds() >= 0
    list(calls.create(**streamed(api), stream=True))
    list(calls.with_raw_response.create(**streamed(api), stream=True).parse())
    with calls.stream(**streamed(api)) as stream:
        stream.until_done()
    with calls.with_streaming_response.create(**streamed(api), stream=True) as response:
        list(response.iter_lines())


@both_apis
def test_every_sync_way_to_call_gives_the_same_record(rig, api):
    client = rig.start([say("Hello.", usage=USAGE)] * 8)
    use_every_way(endpoint(client.with_options(timeout=30), api), api)
    runs = rig.runs()
    for run in runs:
        assert_hello(run)
    assert [run.metrics.time_to_first_token is not None for run in runs] == [False] * 4 + [True] * 4
    assert [run.model_calls[0].response_id for run in runs] == [served.response_id for served in rig.model.ledger]


@both_apis
def test_every_async_way_to_call_gives_the_same_record(rig, api):
    async def main():
        async with rig.client(openai.AsyncOpenAI) as client:
            calls = endpoint(client, api)
            await calls.create(**ASK[api])
            await calls.parse(**ASK[api])
            await calls.with_raw_response.create(**ASK[api])
            async with calls.with_streaming_response.create(**ASK[api]) as response:
                await response.parse()
            assert [event async for event in await calls.create(**streamed(api), stream=True)]
            async with calls.stream(**streamed(api)) as stream:
                await stream.until_done()

    rig.start([say("Hello.", usage=USAGE)] * 6)
    asyncio.run(main())
    assert len(rig.runs()) == 6
    for run in rig.runs():
        assert_hello(run)


@both_apis
def test_traffic_that_vcrpy_replays_gives_the_same_record(rig, api, tmp_path):
    rig.start([say("Hello.", usage=USAGE)] * 8)
    for mode in ("all", "none"):
        with vcr.use_cassette(str(tmp_path / "http.yaml"), record_mode=mode), rig.client() as client:
            use_every_way(endpoint(client, api), api)
    assert (len(rig.model.ledger), len(rig.runs())) == (8, 16)
    for run in rig.runs():
        assert_hello(run)


def test_the_client_is_recorded_only_when_asked_for_and_only_its_model_calls(rig):
    default = MemorySink()
    with harnesslog.instrument([default]):
        client = rig.start(["Hello."])
        with pytest.raises(openai.NotFoundError):
            client.embeddings.create(model="m", input="Hi.")
        client.responses.create(**ASK["responses"])
    assert (default.runs, rig.run().content) == ([], "Hello.")


def test_a_stream_without_usage_has_unknown_counts_and_none_is_asked_for(rig):
    list(rig.start(["Hello."]).chat.completions.create(**ASK["chat"], stream=True))
    run = rig.run()
    assert "stream_options" not in rig.model.ledger[0].request.body
    assert (run.status, run.metrics.complete, set(counts(run).values())) == ("completed", False, {None})


def test_the_provider_is_named_only_where_it_is_known(rig):
    client = rig.mocked(lambda request: rig.http.Response(200, json={"status": "completed", "output": []}))
    client.responses.create(**ASK["responses"])
    azure = openai.AzureOpenAI(azure_endpoint=rig.model.url, api_key=DUMMY_KEY, api_version="1", max_retries=0)
    with pytest.raises(openai.BadRequestError):
        azure.chat.completions.create(**ASK["chat"])
    assert [run.model_provider for run in rig.runs()] == [None, "azure.ai.openai"]
    assert tap._provider(openai.OpenAI(api_key=DUMMY_KEY)) == "openai"  # makes no request


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("kind", [openai.OpenAI, openai.AsyncOpenAI])
def test_each_of_the_clients_retries_has_its_cause(rig, stream, kind):
    async def main():
        async with rig.client(kind) as client:
            response = await client.responses.create(**ASK["responses"], stream=stream)
            assert not stream or [event async for event in response]

    client = rig.start([HttpError(429, headers=AT_ONCE), HttpError(500, headers=AT_ONCE), "Hello."])
    if kind is openai.OpenAI:
        list(client.responses.create(**ASK["responses"], stream=stream))
    else:
        asyncio.run(main())
    run = rig.run()
    assert [(each.cause, each.http_status) for each in run.attempts] == [("rate_limit", 429), ("server_error", 500)]
    assert (run.status, warnings(run), run.metrics.complete) == ("completed", {"retry", "rate_limited"}, True)


def test_a_dropped_connection_is_a_retry_whose_spending_is_unknown(rig):
    rig.start([say("Lost.", fault="cut"), "Hello."]).responses.create(**ASK["responses"])
    run = rig.run()
    assert (run.attempts[0].cause, run.content, run.metrics.complete) == ("network", "Hello.", False)


@pytest.mark.parametrize(
    ("error", "cause", "warning"),
    [
        (HttpError(401), "authentication", {"auth_failure"}),
        (HttpError(429), "rate_limit", {"rate_limited"}),
        (HttpError(429, code="insufficient_quota"), "billing", set()),
        (HttpError(400, code="previous_response_not_found"), "missing_thread", {"missing_thread"}),
        (HttpError(404, "Previous response with id 'r' not found."), "missing_thread", {"missing_thread"}),
        (HttpError(400, code="context_length_exceeded"), "context_window", set()),
    ],
)
def test_a_refused_request_is_a_failed_run_with_its_cause(rig, error, cause, warning):
    with pytest.raises(openai.APIStatusError):
        rig.start([error]).with_options(max_retries=0).responses.create(**ASK["responses"])
    run = rig.run()
    assert (run.status, run.error.type, run.error.http_status) == ("failed", cause, error.status)
    assert (warnings(run), run.error.message, run.model) == ({"error", *warning}, error.message, None)


@both_apis
@pytest.mark.parametrize(("fault", "cause"), [("cut", "stream_broken"), ("error", "server_error")])
def test_a_broken_stream_fails_and_keeps_its_text_as_abandoned(rig, api, fault, cause):
    stream = endpoint(rig.start([say("Hello.", fault=fault)]), api).create(**ASK[api], stream=True)
    try:
        list(stream)
    except (openai.APIError, rig.http.TransportError):
        assert (api, fault) != ("responses", "error")
    run = rig.run()
    assert (run.status, run.error.type, run.content, run.metrics.complete) == ("failed", cause, None, False)
    assert (run.messages[-1].content, run.messages[-1].abandoned, run.metrics.input_tokens) == ("Hello.", True, None)


@both_apis
@pytest.mark.parametrize("read", [0, 1])
@pytest.mark.parametrize("how", ["closed", "dropped", "kept"])
def test_a_stream_that_the_caller_leaves_is_recorded_as_what_became_of_it(rig, api, how, read):
    stream = endpoint(rig.start([say("Hello.", fault="hang")]), api).create(**ASK[api], stream=True)
    if read:
        next(stream)
    else:
        assert not stream.response.is_stream_consumed
    if how == "closed":
        stream.close()
    elif how == "dropped":
        del stream
        gc.collect()
    run = rig.run()
    expected = ("lost", {"caller_left", "error"}) if how == "kept" else ("cancelled", {"cancelled"})
    assert (run.status, warnings(run)) == expected
    assert (run.metrics.complete, run.metrics.input_tokens) == (False, None)


def test_a_whole_response_that_is_never_read_stays_unread(rig):
    with rig.start(["Hello."]).responses.with_streaming_response.create(**ASK["responses"]) as response:
        assert response.status_code == 200
    assert not response.http_response.is_stream_consumed
    assert (rig.run().status, warnings(rig.run())) == ("lost", {"caller_left", "error"})


@pytest.mark.parametrize("stream", [False, True])
def test_a_cancelled_task_is_a_cancelled_run(rig, stream):
    async def ask(client):
        async for _ in await client.responses.create(**ASK["responses"], stream=stream):
            pass

    async def main():
        async with rig.client(openai.AsyncOpenAI) as client:
            task = asyncio.create_task(ask(client))
            while not rig.model.ledger:
                await asyncio.sleep(0.05)
            task.cancel()
            with pytest.raises(asyncio.CancelledError):
                await task

    rig.start([say("Hello.", fault="hang")])
    asyncio.run(main())
    assert (rig.run().status, rig.run().metrics.input_tokens) == ("cancelled", None)


@both_apis
def test_limits_and_filters_end_a_run_as_they_ended_the_response(rig, api):
    calls = endpoint(rig.start([say("Hel", stop_reason="max_tokens"), say("", stop_reason="refusal")]), api)
    calls.create(**ASK[api])
    list(calls.create(**streamed(api), stream=True))
    limited, filtered = rig.runs()
    assert (limited.status, limited.content, warnings(limited)) == ("stopped", "Hel", {"limit_reached"})
    assert (filtered.status, filtered.error.type, filtered.metrics.complete) == ("failed", "refusal", True)


def test_reasoning_refusals_and_structured_output_are_recorded(rig):
    class City(pydantic.BaseModel):
        name: str

    refusal = {"type": "message", "role": "assistant", "content": [{"type": "refusal", "refusal": "No."}]}
    client = rig.start([Reply([Thinking("Hm."), '{"name": "Oslo"}']), Reply([refusal]), '{"name": "Rome"}'])
    assert client.responses.parse(**ASK["responses"], text_format=City).output_parsed == City(name="Oslo")
    client.responses.parse(**ASK["responses"], text_format=City)
    client.chat.completions.parse(**ASK["chat"], response_format=City)
    oslo, refused, rome = rig.runs()
    assert (oslo.messages[1].kind, oslo.messages[1].content) == ("reasoning", "Hm.")
    assert [run.artifacts[0].value for run in (oslo, rome)] == [{"name": "Oslo"}, {"name": "Rome"}]
    assert (refused.status, refused.stop_reason, refused.content) == ("completed", "refusal", "No.")


def test_every_choice_is_a_message_and_the_first_is_the_answer(rig):
    choices = [{"index": n, "finish_reason": "stop", "message": {"content": text}} for n, text in enumerate("AB")]
    rig.mocked(lambda request: rig.http.Response(200, json={"choices": choices})).chat.completions.create(
        **ASK["chat"], n=2
    )
    assert (rig.run().content, [message.content for message in rig.run().messages]) == ("A", ["Hi.", "A", "B"])


@pytest.mark.parametrize(("last", "status"), [("completed", "completed"), ("cancelled", "cancelled"), (None, "lost")])
def test_a_background_response_is_one_run_however_often_it_is_retrieved(rig, last, status):
    statuses = iter(["queued", "in_progress", last or "in_progress", last or "in_progress"])

    def serve(request):
        body = {"id": "resp_1", "model": "m", "background": True, "status": next(statuses), "output": []}
        usage = {"input_tokens": 7, "output_tokens": 1} if body["status"] == "completed" else None
        return rig.http.Response(200, json={**body, "usage": usage})

    responses = rig.mocked(serve).responses
    responses.create(**ASK["responses"], background=True)
    responses.retrieve("resp_1")
    (responses.cancel if last == "cancelled" else responses.retrieve)("resp_1")
    responses.retrieve("resp_1")
    run = rig.run()
    assert (run.status, len(run.model_calls), "caller_left" in warnings(run)) == (status, 1, last is None)
    assert run.metrics.input_tokens == (7 if last == "completed" else None)


def test_a_compressed_stream_is_read_whatever_its_chunks_and_line_ends(rig):
    chunk = {"choices": [{"index": 0, "delta": {"content": "Hé"}, "finish_reason": "stop"}]}
    data = gzip.compress(f": hi\r\n\r\ndata: {json.dumps(chunk, ensure_ascii=False)}\r\n\r\n".encode(), 0)
    pieces = (data[n : n + 1] for n in range(len(data)))
    client = rig.mocked(lambda request: rig.http.Response(200, headers={"content-encoding": "gzip"}, content=pieces))
    assert len(list(client.chat.completions.create(**ASK["chat"], stream=True))) == 1
    assert (rig.run().status, rig.run().content) == ("completed", "Hé")


def test_a_body_in_another_format_is_warned_of(rig):
    assert rig.mocked(lambda request: rig.http.Response(200, text="<html>")).responses.create(model="m") == "<html>"
    assert (rig.run().status, "unrecognized_format" in warnings(rig.run())) == ("lost", True)


def test_no_key_header_or_schema_is_queued_and_a_quoted_key_is_masked(rig, monkeypatch):
    worker = runtime.worker()
    key, queued, put = "plain-words-0123", [], worker.put
    tools = [{"type": "function", "name": "f", "description": "SCHEMA", "parameters": {}}]
    listing = {"type": "mcp_list_tools", "server_label": "s", "tools": tools}
    monkeypatch.setattr(
        worker, "put", lambda link, frame, urgent: (queued.append(frame.data), put(link, frame, urgent))
    )
    client = rig.start([Reply([listing, "Hello."]), call("f"), f"It is {key}."]).with_options(api_key=key)
    list(client.responses.create(**ASK["responses"], tools=tools, stream=True, extra_headers={"x": "HEADER"}))
    client.chat.completions.create(**ASK["chat"], tools=tools)
    assert queued
    assert not [word for word in (key, "SCHEMA", "HEADER") if word.encode() in b"".join(queued)]
    client.responses.create(**ASK["responses"])
    assert rig.runs()[-1].content == "It is [REDACTED]."


@pytest.mark.parametrize(("module", "name"), [(tap, "request_excerpt"), (tap, "watch"), (bodies, "event_excerpt")])
def test_a_fault_of_ours_costs_one_report_and_nothing_else(rig, monkeypatch, module, name):
    client = rig.start(["Hello."] * 2)
    monkeypatch.setattr(module, name, lambda *args: 1 / 0)
    for _ in range(2):
        assert list(client.responses.create(**ASK["responses"], stream=True))[-1].response.output_text == "Hello."
    assert len(_log._counts.get()) == 1
    _log._counts.get().clear()


def test_the_seams_are_where_the_tap_expects_them(monkeypatch):
    expected = seams.seams_of(HARNESSES["openai"], None)
    assert seams.moved(expected) == [], f"openai {openai.__version__} has changed"
    monkeypatch.setattr(openai._base_client.SyncAPIClient, "_process_response", lambda self, other: None)
    assert seams.moved(expected) == ["openai._base_client.SyncAPIClient._process_response"]
