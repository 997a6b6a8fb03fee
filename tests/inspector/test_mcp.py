import asyncio
import json
import sys
from contextlib import asynccontextmanager
from importlib.metadata import version

import mcp
import pytest
from mcp import ClientSession, StdioServerParameters, stdio_client

from harnesslog.inspector.mcp.replies import REPLY_CHARS
from harnesslog.inspector.mcp.runs import RunTools
from harnesslog.inspector.reading import Reader
from harnesslog.record import Hook
from harnesslog.store import Store
from tests.inspector.support import DIFF, long_run, rich_run
from tests.support.runs import make_progress, make_run, make_setup, make_tool, make_warning

pytestmark = pytest.mark.slow


@asynccontextmanager
async def shaking_hands(server):
    """The client that mcp 1 and 2 both have."""
    async with stdio_client(server) as streams, ClientSession(*streams) as session:
        found = as_sent(await session.initialize())["serverInfo"]
        assert (found["name"], found["version"]) == ("harnesslog", version("harnesslog"))
        yield session


def without_a_handshake(server):
    """The client of mcp 2, which speaks a later protocol."""
    return mcp.Client(stdio_client(server))


CLIENTS = [shaking_hands, without_a_handshake] if hasattr(mcp, "Client") else [shaking_hands]


def as_sent(message):
    return message.model_dump(by_alias=True)


def drive(path, scenario, connect=CLIENTS[-1], program=("-m", "harnesslog")):
    """Runs `scenario(call, client)` against a real `harnesslog mcp`."""

    async def main():
        server = StdioServerParameters(command=sys.executable, args=[*program, "mcp", "--db", path])
        async with connect(server) as client:

            async def call(name, **arguments):
                result = await client.call_tool(name, arguments)
                (content,) = result.content
                assert len(content.text) <= REPLY_CHARS
                return content.text if as_sent(result)["isError"] else json.loads(content.text)

            await scenario(call, client)

    asyncio.run(main())


@pytest.mark.parametrize("connect", CLIENTS)
def test_a_client_drives_every_tool(sink, path, connect):
    sink.write([rich_run(text="key sk-ant-" + "A1b2" * 10), make_run("other", sdk="codex")])

    async def scenario(call, client):
        tools = (await client.list_tools()).tools
        assert [tool.name for tool in tools] == [
            "list_runs",
            "inspect_run",
            "get_transcript",
            "get_artifacts",
            "get_usage",
            "get_tool_stats",
            "explain_cost",
            "list_builds",
            "compare_builds",
            "get_report",
            "get_incidents",
        ]
        assert all(as_sent(tool.annotations)["readOnlyHint"] for tool in tools)

        (listed,) = (await call("list_runs", filters={"sdk": "codex"}))["items"]
        assert (listed["run_id"], listed["metrics"]["cost"]) == ("other", None)
        compact = await call("inspect_run", run_id="ric")
        assert (compact["done"], compact["call_again"], compact["run"]["status"]) == (True, False, "completed")
        assert [step["depth"] for step in compact["steps"]["items"]] == [0, 0, 1, 1, 1]
        assert (compact["setup"]["instructions"], compact["hooks"][0]["message"]) == ("key [REDACTED]",) * 2
        assert [(each["type"], each["severity"]) for each in compact["problems"]] == [("retry", "notice")]
        expanded = await call("inspect_run", run_id="rich", step="edit")
        assert expanded["hooks"] == compact["hooks"]
        assert (expanded["tool"]["result"], expanded["artifacts"][0]["path"]) == ("key [REDACTED]", "page.html")
        assert (await call("inspect_run", run_id="rich", step="rich_first"))["attempts"][0]["cause"] == "overloaded"
        assert (await call("get_transcript", run_id="rich", actor_id="sub/1"))["total"] == 1
        assert (await call("get_artifacts", run_id="rich"))["total"] == 3
        assert (await call("get_artifacts", run_id="rich", artifact_id="file/1"))["text"].startswith(DIFF)
        usage = await call("get_usage", by="sdk")
        assert (len(usage["rows"]), usage["total"]["unpriced_runs"]) == (2, 1)
        for metadata in (["sdk=codex"], {"sdk": "codex"}):
            (row,) = (await call("get_usage", by="metadata.sdk", filters={"metadata": metadata}))["rows"]
            assert (row["key"], row["runs"]) == ("codex", 1)
        assert [run["run_id"] for run in (await call("list_runs", sort="cost"))["items"]] == ["rich", "other"]
        (row,) = (await call("get_tool_stats", filters={"sdk": "codex"}))["rows"]
        assert (row["name"], row["calls"], row["errors"]) == ("Bash", 1, 0)

        assert "KEY=VALUE" in await call("get_tool_stats", filters={"metadata": ["customer"]})
        assert "no run has the id" in await call("inspect_run", run_id="none")
        assert "no step" in await call("inspect_run", run_id="rich", step="none")
        assert "is not a date" in await call("list_runs", filters={"since": "soon"})

    drive(path, scenario, connect)


def test_no_reply_passes_the_cap_and_paging_loses_nothing(sink, path):
    result = '\x01"é\n' * 20_000
    noisy = [make_warning(f"type{number}", evidence=["long " * 400] * 10) for number in range(14)]
    sink.write([long_run("long", 600), make_run("big", tools=[make_tool(result=result)], warnings=noisy)])

    async def scenario(call, client):
        async def pages(name, inner=None, **arguments):
            found, offset = [], 0
            while offset is not None:
                reply = await call(name, offset=offset, **arguments)
                found.append(reply[inner] if inner else reply)
                offset = found[-1]["next_offset"]
            return found

        steps = await pages("inspect_run", "steps", run_id="long")
        assert len({step["step_id"] for page in steps for step in page["items"]}) == 600
        assert sum(len(page["items"]) for page in await pages("get_transcript", run_id="long", limit=500)) == 302
        pieces = await pages("inspect_run", run_id="big", step="toolu_1", field="result")
        assert "".join(piece["text"] for piece in pieces) == result
        assert "[cut: was 80000" in (await call("inspect_run", run_id="big", step="toolu_1"))["tool"]["result"]
        assert (await call("inspect_run", run_id="big"))["run"]["status"] == "completed"
        assert (await call("list_runs", limit=500))["items"]

    drive(path, scenario)


def test_a_wait_says_whether_to_call_again_and_blocks_no_other_call(sink, path):
    async def scenario(call, client):
        sink.progress([make_progress("a")])
        assert (await call("inspect_run", run_id="a", wait=True, max_wait_seconds=0.1))["call_again"]
        waiting = asyncio.create_task(call("inspect_run", run_id="a", wait=True))
        assert (await call("list_runs"))["items"][0]["status"] == "running"
        assert not waiting.done()
        sink.progress([make_progress("a", status="blocked")])
        reply = await waiting
        assert (reply["done"], reply["call_again"], reply["run"]["status"]) == (False, False, "blocked")

    sink.write([make_run("earlier")])
    drive(path, scenario)


def test_a_wait_is_45_seconds_by_default_and_55_at_most(sink, path, monkeypatch):
    sink.write([make_run("a")])
    asked = []
    with Store(path) as store:
        monkeypatch.setattr(store, "pauses", lambda run_id, timeout: asked.append(timeout) or iter([]))
        tools = RunTools(Reader(store))
        asyncio.run(tools.inspect_run("a", wait=True))
        asyncio.run(tools.inspect_run("a", wait=True, max_wait_seconds=600))
    assert asked == [45, 55]


def test_an_unknown_argument_is_refused_and_not_dropped(sink, path):
    sink.write([make_run("a")])

    async def scenario(call, client):
        assert (
            await call("list_runs", status="failed") == "list_runs takes no 'status', only filters, limit, cursor, sort"
        )
        tools = as_sent(await client.list_tools())["tools"]
        assert {tool["inputSchema"]["additionalProperties"] for tool in tools} == {False}

    drive(path, scenario)


SLOW_THEN_BROKEN = """
import threading
from harnesslog.cli.main import main
from harnesslog.store import Store

both = threading.Barrier(2, timeout=30)

def broken(*arguments, **filters):
    both.wait()
    raise RuntimeError("a private text")

Store.tools = broken
Store.builds = lambda *arguments, **filters: [both.wait()][:0]
main()
"""


def test_a_slow_tool_blocks_no_other_and_a_crash_keeps_its_text_from_the_client(sink, path):
    sink.write([make_run("a")])

    async def scenario(call, client):
        crashed, builds = await asyncio.gather(call("get_tool_stats"), call("list_builds"))
        assert "get_tool_stats" in crashed and "private" not in crashed
        assert builds["items"] == []

    drive(path, scenario, program=("-c", SLOW_THEN_BROKEN))


def test_a_huge_setup_and_many_hooks_leave_room_for_the_steps(sink, path):
    setup = make_setup("word " * 100_000, tools=[f"mcp__crm__tool_{n}" for n in range(5000)])
    hooks = [Hook(hook_id=str(n), event="Stop", outcome="denied", message="word " * 1000) for n in range(500)]
    sink.write([make_run("big", tools=20, setup=setup, hooks=hooks)])
    with Store(path) as store:
        text = asyncio.run(RunTools(Reader(store)).inspect_run("big"))
    reply = json.loads(text)
    assert (len(text) <= REPLY_CHARS, len(reply["steps"]["items"]), len(reply["hooks"])) == (True, 41, 20)
    assert (reply["setup"]["fingerprint"], reply["run"]["hook_count"]) == (setup.fingerprint, 500)
