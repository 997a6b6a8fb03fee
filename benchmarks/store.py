"""Times the store: writing, each query over many runs, and the `usage` command.

    python benchmarks/store.py [--runs 100000] [--db PATH_OR_URL]

A store that already has runs is only read, so give `--db` to keep a large one. The runs are spread over a year.
Each has 8 tool calls, a customer and about 150 distinct words. The target for each query is 0.3 s at 100,000 runs.
"""

import argparse
import random
import resource
import statistics
import subprocess
import sys
import sysconfig
import tempfile
import time
import uuid
from contextlib import contextmanager
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from itertools import islice
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent))

from harnesslog.store import Store, StoreWriter, to_rows
from harnesslog.store.codec import compress, to_json
from tests.support.runs import START, make_call, make_progress, make_run, make_tool, make_warning

TOOLS = ["Bash"] * 6 + ["Read"] * 5 + ["Edit"] * 3 + ["Grep", "Write"]
TOOLS += [f"mcp__{server}__{tool}" for server in ("crm", "tickets") for tool in ("get", "update")]


def standard_library():
    return "".join(path.read_text("utf-8") for path in sorted(Path(sysconfig.get_path("stdlib")).glob("*.py")))


def some_tools(chance, count):
    """Their arguments are pieces of the standard library, whose words are spread as those of real commands are."""
    source = standard_library()
    return [
        make_tool(
            f"toolu_{number}",
            name=chance.choice(TOOLS),
            arguments={"command": source[(start := chance.randrange(len(source))) : start + 250]},
            status=chance.choices(["ok", "error", "denied"], [93, 6, 1])[0],
            ended_at=START + timedelta(seconds=chance.lognormvariate(0, 1)),
        )
        for number in range(count)
    ]


def history(count):
    chance = random.Random(1)
    tools = some_tools(chance, 20_000)
    start = datetime.now(UTC) - timedelta(days=365)
    for number in range(count):
        sdk = chance.choice(["claude-agent-sdk", "codex"])
        model = "gpt-5" if sdk == "codex" else "claude-sonnet-4-5"
        yield make_run(
            started_at=start + timedelta(days=365 * number / count),
            sdk=sdk,
            metadata={"sdk": sdk, "versions": {"cli": "2.1.0"}, "customer": f"customer-{chance.randrange(500)}"},
            tools=chance.sample(tools, 8),
            model_calls=[make_call(f"msg_{number}", model=model, input_tokens=chance.randrange(1000, 200_000))],
            cost=chance.lognormvariate(-2, 1),
            agent_id=f"agent-{chance.randrange(12)}",
            build=f"build-{number * 200 // count}",
            project=f"project-{chance.randrange(8)}",
            user_id=f"user-{chance.randrange(2000)}",
            session_id=f"session-{number // 5}",
            status="failed" if chance.random() < 0.05 else "completed",
            warnings=[make_warning(chance.choice(["retry", "rate_limited"]))] if chance.random() < 0.1 else [],
            duration=chance.lognormvariate(3, 1),
            input=f"Look into ticket {number} and say what went wrong. " * 4,
        )


def fill(db, count):
    """Past 100,000 runs, each is stored several times under other ids and sessions, which saves most of the time."""
    copies = max(count // 100_000, 1)
    encoded = (each for run in history(count // copies) for each in copies_of(to_rows(run), copies))
    with StoreWriter(db) as writer:
        while batch := list(islice(encoded, 5000)):
            writer.insert(batch)


def copies_of(rows, count):
    yield rows
    for number in range(1, count):
        header = {name: f"{rows.header[name]}-{number}" for name in ("run_id", "session")}
        yield replace(rows, header=rows.header | header, response_ids=[])


def timed(name, work, repeats=5):
    work()
    walls, cpus = [], []
    for _ in range(repeats):
        wall, cpu = time.perf_counter(), cpu_seconds()
        work()
        walls.append(time.perf_counter() - wall)
        cpus.append(cpu_seconds() - cpu)
    print(f"{name:<44}{min(walls) * 1000:9.1f} ms best{statistics.median(cpus) * 1000:9.1f} ms CPU here")


def cpu_seconds():
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + children.ru_utime + children.ru_stime


def reads(db):
    with Store(db) as store:
        print(f"{store.count():,} runs in {store.location}")
        cursor = store.runs(until="180d").next_cursor
        latest = store.runs(limit=1).items[0].run_id
        queries = {
            "runs": store.runs,
            "runs, half a year down": lambda: store.runs(cursor=cursor),
            "runs by agent and status": lambda: store.runs(agent="agent-3", status="failed"),
            "runs that are lost (none)": lambda: store.runs(status="lost"),
            "runs by model": lambda: store.runs(model="gpt-5"),
            "runs by model (none)": lambda: store.runs(model="other"),
            "runs by warning": lambda: store.runs(warning="retry"),
            "runs by warning (none)": lambda: store.runs(warning="other"),
            "runs by text": lambda: store.runs(text="ticket"),
            "runs by text (none)": lambda: store.runs(text="nowhere0"),
            "runs by text, rare words": lambda: store.runs(text="wrong 4242"),
            "runs by text, in arguments": lambda: store.runs(text="subprocess.Popen"),
            "runs by text, short prefixes": lambda: store.runs(text="se re"),
            "runs by metadata": lambda: store.runs(metadata={"customer": "customer-7"}),
            "runs by severity": lambda: store.runs(severity="notice"),
            "runs sorted by cost": lambda: store.runs(sort="cost"),
            "runs sorted by tokens": lambda: store.runs(sort="tokens"),
            "runs sorted by duration": lambda: store.runs(sort="duration"),
            "choices": store.choices,
            "tools": store.tools,
            "tools by server, 30 days": lambda: store.tools("server", since="30d"),
            "tools of an agent": lambda: store.tools(agent="agent-3"),
            "tools of an SDK (half the runs)": lambda: store.tools(sdk="codex"),
            "sessions": store.sessions,
            "sessions of an agent": lambda: store.sessions(agent="agent-3"),
            "session": lambda: store.session("session-7"),
            "overview": lambda: store.overview(timezone="Europe/Paris"),
            "overview, half-hour timezone": lambda: store.overview(timezone="Asia/Kolkata"),
            "overview of 30 days": lambda: store.overview(since="30d"),
            "overview of an agent": lambda: store.overview(agent="agent-3"),
            "overview of a customer": lambda: store.overview(metadata={"customer": "customer-7"}),
            "overview of an SDK (half the runs)": lambda: store.overview(sdk="codex"),
            "overview of a model (half the runs)": lambda: store.overview(model="gpt-5"),
            "overview of a status (most runs)": lambda: store.overview(status="completed"),
            "overview of a search (half the runs)": lambda: store.overview(text="class"),
            "overview of a search (every run)": lambda: store.overview(text="ticket"),
            "usage by metadata": lambda: store.usage_report("metadata.customer"),
            "usage by metadata, 30 days": lambda: store.usage_report("metadata.customer", since="30d"),
            "usage by session": lambda: store.usage_report("session"),
            "usage by warning": lambda: store.usage_report("warning"),
            "usage of a model": lambda: store.usage_report(model="gpt-5"),
            "usage by model": lambda: store.usage("model"),
            "usage by user": lambda: store.usage("user"),
            "explain": lambda: store.explain(latest),
            "explain a session": lambda: store.explain_session("session-7"),
            "builds": store.builds,
            "compare": lambda: store.compare("build-198", "build-199"),
            "report": lambda: store.report().markdown(),
            "report of a build": lambda: store.report(build="build-199").markdown(),
            "report of an SDK (half the runs)": lambda: store.report(sdk="codex").markdown(),
            "report of a search (half the runs)": lambda: store.report(text="class").markdown(),
            "report of a search (every run)": lambda: store.report(text="ticket").markdown(),
            "incidents": store.incidents,
        }
        for name, query in queries.items():
            timed(name, query)
    command = [sys.executable, "-m", "harnesslog", "usage", "--db", db]
    timed("harnesslog usage", lambda: subprocess.run(command, check=True, stdout=subprocess.DEVNULL))


def writes(db):
    """Tool results are pieces of the standard library, which compress as real ones do."""
    source = standard_library()
    pieces = [source[start : start + 3500] for start in range(0, 3500 * 1000, 3500)]
    tools = [make_tool(f"toolu_{number}", result=piece) for number, piece in enumerate(pieces)]
    bulk = [make_run(tools=tools[start : start + 10], user_id="benchmark") for start in range(0, 1000, 10)] * 5
    bodies = [to_json(run) for run in bulk]
    size = sum(map(len, bodies))
    print(f"500 runs of 10 tools: {size / 1e6:.1f} MB, {sum(len(compress(body)) for body in bodies) / 1e6:.1f} stored")
    timed("to_rows of them", lambda: [to_rows(run) for run in bulk])
    timed("  of which compressing", lambda: [compress(body) for body in bodies])

    with StoreWriter(db) as writer:

        def insert(batch):
            for rows in batch:
                rows.header["run_id"] = uuid.uuid4().hex
            writer.insert(batch)

        packed, plain = [to_rows(run) for run in bulk], [to_rows(run) for run in bulk]
        for rows, body in zip(plain, bodies, strict=True):
            rows.body = body
        timed("insert of them", lambda: insert(packed))
        timed("  if they were not compressed", lambda: insert(plain))
        update = make_progress("live", tools=tools[:1], user_id="benchmark")
        timed("one progress update", lambda: writer.progress([update]), 100)
        timed("one run", lambda: writer.write([bulk[0].model_copy(update={"run_id": uuid.uuid4().hex})]), 100)
        writer.write([make_run("live", user_id="benchmark")])
    with Store(db) as store:
        store.prune(user="benchmark")


@contextmanager
def chosen_store(description):
    """Yields the command line's store, and how many runs to fill it with: none if it has some."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--runs", type=int, default=100_000)
    parser.add_argument("--db")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        db = options.db or f"{folder}/runs.db"
        with StoreWriter(db) as writer, Store(db) as store:
            writer.transact(lambda transaction: None)
            missing = 0 if store.count() else options.runs
        yield db, missing


def main():
    with chosen_store(__doc__) as (db, missing):
        if missing:
            writes(db)
            fill(db, missing)
        reads(db)


if __name__ == "__main__":
    main()
