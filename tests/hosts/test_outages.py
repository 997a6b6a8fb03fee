"""Sinks and services that fail under a real run."""

import asyncio
import select
import socket
import socketserver
import threading
import time
from contextlib import suppress
from urllib.parse import urlsplit

import pytest
from openai_codex import Codex

import harnesslog
from harnesslog.sinks import MemorySink, OtelSink, StoreSink
from harnesslog.testing import Forever, ScriptedClaude, ScriptedCodex, call, shell
from tests.support.collector import Rotel, wait_until
from tests.support.postgres import postgres_url  # noqa: F401
from tests.support.recording import AGENTS, DEADLINE, ask

OUTAGE = 30
COUNTS = {
    "input_tokens": "input_tokens",
    "output_tokens": "output_tokens",
    "cache_read.input_tokens": "cache_read_tokens",
    "cache_write.input_tokens": "cache_write_tokens",
    "reasoning.output_tokens": "reasoning_tokens",
}


def use(monkeypatch, variables):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)


@pytest.mark.parametrize("protocol", ["http/protobuf", "grpc"])
def test_a_real_collector_gets_spans_whose_tokens_add_up_to_what_was_served(protocol, monkeypatch):
    delegate = call("Agent", {"description": "Look", "prompt": "Look.", "subagent_type": "researcher"})
    script = {
        "main": [call("WebSearch", {"query": "weather"}), delegate, Forever("Done.")],
        "researcher": [shell("echo sub"), "Found."],
        "helper": ["Sunny."],
    }
    with Rotel() as collector, ScriptedClaude(script) as claude, ScriptedCodex([shell("echo hi"), "Done."]) as gpt:
        use(monkeypatch, collector.environment(protocol))
        with harnesslog.instrument([OtelSink()]) as recorder:
            asyncio.run(ask(claude, agents=AGENTS, allowed_tools=["Agent", "Bash", "WebSearch"]))
            with Codex(gpt.config()) as codex:
                codex.thread_start().run("Go.")
            assert recorder.close(DEADLINE)
        served = claude.ledger.total() + gpt.ledger.total()
        wait_until(lambda: collector.tokens() >= served.input_tokens)

    assert {name: collector.tokens(name) for name in COUNTS} == {k: getattr(served, v) for k, v in COUNTS.items()}


def test_a_sink_that_hangs_or_raises_touches_neither_the_caller_nor_another_sink():
    class Hangs:
        def write(self, runs):
            released.wait()

    class Raises:
        def write(self, runs):
            raise RuntimeError("no")

    released, memory = threading.Event(), MemorySink()
    recorder = harnesslog.instrument([Hangs(), Raises(), memory])
    try:
        with ScriptedClaude([Forever("Done.")]) as model:
            assert [asyncio.run(ask(model))[-1].result for _ in range(2)] == ["Done."] * 2
        wait_until(lambda: len(memory.runs) == 2)
        assert not recorder.flush(0.5)
    finally:
        delivered = recorder.close(1)
        stats = recorder.stats().sinks
        released.set()
    assert not delivered
    assert [sink.delivered for sink in stats] == [0, 0, 2]
    assert (stats[1].dropped, stats[1].last_error) == (2, "RuntimeError")


class Relay(socketserver.ThreadingTCPServer):
    """Stands between a sink and its database, and hangs up on everyone while it is down."""

    daemon_threads = True

    def __init__(self, address):
        self.address, self.up = address, True
        super().__init__(("127.0.0.1", 0), None)
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def finish_request(self, client, _):
        with suppress(OSError), socket.create_connection(self.address) as server:
            while self.up:
                for source in select.select([client, server], [], [], 0.05)[0]:
                    if not (data := source.recv(1 << 16)):
                        return
                    (server if source is client else client).sendall(data)


def test_what_a_collector_and_a_database_miss_while_they_are_down_arrives_afterwards(postgres_url, monkeypatch):  # noqa: F811
    url, memory = urlsplit(postgres_url), MemorySink()
    with Rotel() as collector, Relay((url.hostname, url.port)) as relay, ScriptedClaude([Forever("Done.")]) as model:
        use(monkeypatch, collector.environment())
        relayed = postgres_url.replace(f":{url.port}/", f":{relay.server_address[1]}/")
        with harnesslog.instrument([OtelSink(), StoreSink(relayed), memory]) as recorder:
            asyncio.run(ask(model, "Before."))
            assert recorder.flush(DEADLINE)
            wait_until(lambda: collector.named("invoke_agent"))
            collector.stop()
            relay.up, back_at = False, time.monotonic() + OUTAGE
            for _ in range(2):
                assert asyncio.run(ask(model, "During."))[-1].result == "Done."
            wait_until(lambda: len(memory.runs) == 3)
            time.sleep(max(back_at - time.monotonic(), 0))
            assert [sink.pending for sink in recorder.stats().sinks] == [2, 2, 0]
            collector.start()
            relay.up = True
            wait_until(lambda: not any(sink.pending for sink in recorder.stats().sinks))
            wait_until(lambda: len(collector.named("invoke_agent")) == 3)
        relay.shutdown()

    assert collector.tokens() == model.ledger.total().input_tokens
    with harnesslog.Store(postgres_url) as store:
        assert [run.status for run in store.iter_runs()] == ["completed"] * 3
