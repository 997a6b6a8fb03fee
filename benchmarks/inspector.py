"""Times `harnesslog serve` and the MCP tools over many runs and over very large ones.

    python benchmarks/inspector.py [--runs 100000] [--db PATH_OR_URL]

An empty store is filled as in store.py, and the large runs are added. With Chromium on PATH, a page is opened too.
"""

import asyncio
import shutil
import statistics
import sys
import time
from pathlib import Path

import httpx
from mcp import Client, StdioServerParameters

sys.path.insert(0, str(Path(__file__).parent.parent))

from benchmarks.store import chosen_store, fill
from harnesslog.store import Store, StoreWriter
from tests.inspector.support import long_run, serving
from tests.support.runs import make_run, make_tool

PATHS = """
/runs /runs?agent=agent-3&status=failed /runs?warning=retry /runs?text=ticket /runs?text=absent /sessions
/sessions/session-7 /sessions/session-7/runs /usage /usage?by=model /usage?by=session /overview
/ui /ui?range=all /ui/agent?agent=agent-3 /ui/agent?agent=agent-3&range=all /ui/runs /ui/runs?text=ticket&sort=cost
/ui/sessions /ui/agents /ui/builds /ui/warnings /ui/incidents
/runs/steps-2000 /ui/runs/steps-2000 /ui/runs/steps-2000/evidence?step=toolu_500 /ui/runs/steps-2000?tab=transcript
/runs/steps-10000 /ui/runs/steps-10000 /runs/result-50mb /ui/runs/result-50mb
""".split()  # noqa: SIM905
CALLS = [
    ("list_runs", {}),
    ("get_usage", {}),
    ("inspect_run", {"run_id": "steps-2000"}),
    ("get_transcript", {"run_id": "steps-10000"}),
    ("inspect_run", {"run_id": "result-50mb", "step": "toolu_1"}),
]
REPEATS = 8


def report(name, seconds, size):
    """The first request may have to compile a template, or load and mask a run."""
    first, later = seconds[0] * 1000, statistics.median(seconds[1:]) * 1000
    print(f"{name:<58}{first:8.0f} ms first{later:8.0f} ms median{size / 1000:9.0f} kB", flush=True)


def time_http(url):
    with httpx.Client(base_url=url, timeout=60) as client:
        for path in PATHS:
            responses = [client.get(path).raise_for_status() for _ in range(REPEATS)]
            report(path, [response.elapsed.total_seconds() for response in responses], len(responses[0].content))


def time_browser(url, chromium):
    from playwright.sync_api import sync_playwright

    painted = "new Promise(done => requestAnimationFrame(() => setTimeout(() => done(performance.now() / 1000))))"
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium).new_page()
        page.goto(f"{url}/ui/runs")
        seconds = []
        for _ in range(REPEATS):
            response = page.goto(f"{url}/ui/runs/steps-2000")
            seconds.append(page.evaluate(painted))
        report("Chromium paints /ui/runs/steps-2000", seconds, len(response.body()))


async def time_mcp(db):
    async with Client(
        StdioServerParameters(command=sys.executable, args=["-m", "harnesslog", "mcp", "--db", db])
    ) as client:
        for name, arguments in CALLS:
            seconds = []
            for _ in range(REPEATS):
                began = time.perf_counter()
                result = await client.call_tool(name, arguments)
                seconds.append(time.perf_counter() - began)
            assert not result.is_error, result
            report(" ".join([name, *arguments.values()]), seconds, len(result.content[0].text))


def main():
    with chosen_store(__doc__) as (db, missing):
        fill(db, missing)
        with StoreWriter(db) as writer, Store(db) as store:
            large = make_run("result-50mb", tools=[make_tool(result="a line of a long build log\n" * 1_900_000)])
            writer.write([long_run("steps-2000", 2000), long_run("steps-10000", 10_000), large])
            print(f"{store.count():,} runs in {store.location}")
        with serving("--db", db) as url:
            time_http(url)
            if chromium := shutil.which("chromium"):
                time_browser(url, chromium)
        asyncio.run(time_mcp(db))


if __name__ == "__main__":
    main()
