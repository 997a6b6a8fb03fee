"""Histories that the real binaries write once for all these tests. A test that changes one copies it first."""

import shutil
from types import SimpleNamespace

import pytest

from harnesslog.testing import Reply, ScriptedClaude, ScriptedCodex, shell
from tests.ingest.support import CLAUDE, CODEX, DELEGATE, STREAM, launch, rows_of, served
from tests.support.postgres import db, postgres_url  # noqa: F401


@pytest.fixture(scope="session")
def claude(tmp_path_factory, binary):
    """A turn with a subagent, a resumed turn, and a turn in a fork, each with its stream."""
    root = tmp_path_factory.mktemp("claude")
    script = {"main": [Reply([DELEGATE]), "One.", "Two.", "Three."], "subagent": [shell("echo hi"), "Found it."]}
    streams = [root / f"stream-{number}.jsonl" for number in range(3)]
    with ScriptedClaude(script) as model:
        streams[0].write_bytes(launch(model, *CLAUDE, "First.", *STREAM).stdout)
        session = rows_of(streams[0])[-1]["session_id"]
        streams[1].write_bytes(launch(model, *CLAUDE, "Second.", *STREAM, "--resume", session).stdout)
        streams[2].write_bytes(launch(model, *CLAUDE, "Third.", *STREAM, "--resume", session, "--fork-session").stdout)
        folder = shutil.copytree(model.config_dir / "projects", root / "projects")
    [main] = folder.glob(f"*/{session}.jsonl")
    [fork] = set(folder.glob("*/*.jsonl")) - {main}
    [agent] = folder.glob("*/*/subagents/*.jsonl")
    return SimpleNamespace(
        folder=folder, main=main, fork=fork, agent=agent, streams=streams, session=session, served=served(model)
    )


@pytest.fixture(scope="session")
def codex(tmp_path_factory, binary):
    """Two turns of one thread, each with its stream."""
    root = tmp_path_factory.mktemp("codex")
    streams = [root / f"stream-{number}.jsonl" for number in range(2)]
    with ScriptedCodex([shell("echo hi"), "One.", "Two."]) as model:
        streams[0].write_bytes(launch(model, *CODEX, "--json", "First.").stdout)
        thread = rows_of(streams[0])[0]["thread_id"]
        streams[1].write_bytes(launch(model, *CODEX, "--json", "resume", thread, "Second.").stdout)
        folder = shutil.copytree(model.codex_home / "sessions", root / "sessions")
    [main] = folder.rglob("*.jsonl")
    return SimpleNamespace(folder=folder, main=main, streams=streams, served=served(model))


@pytest.fixture(params=["claude-transcript", "claude-stream", "codex-rollout", "codex-exec"])
def sample(request, binary):
    """The bytes of one file of each native format."""
    harness, _, kind = request.param.partition("-")
    history = request.getfixturevalue(harness)
    return (history.streams[0] if kind in ("stream", "exec") else history.main).read_bytes()
