"""The worker wakes as seldom as its listeners allow."""

import pytest

from harnesslog.harnesses.claude.files import ClaudeFiles
from harnesslog.harnesses.codex.rollouts import Rollouts
from harnesslog.runtime import pace
from harnesslog.runtime.recording import Recording
from harnesslog.runtime.routes import Route
from harnesslog.sinks import MemorySink, StoreSink
from harnesslog.warnings.thresholds import WarningSettings


def route(sink, **options):
    recording = Recording([], [sink], **options)
    return Route(recording, recording.queues.deliveries, recording.queues.warnings)


def test_the_most_demanding_listener_sets_the_pace(tmp_path):
    unobserved, warned = route(MemorySink()), route(MemorySink(), on_warning=print)
    stored = route(StoreSink(tmp_path / "runs.db"))
    assert pace.pause([unobserved]) > 2 > pace.pause([unobserved, warned]) > 1 > pace.pause([warned, stored])


@pytest.mark.parametrize("seconds", [1, 10, 60])
def test_a_stall_is_looked_for_even_if_nobody_listens(seconds):
    settings = WarningSettings({"stalled": seconds})
    assert pace.pause([route(MemorySink(), warning_settings=settings)]) <= max(seconds / 20, 0.5)


def test_a_round_is_due_for_the_heartbeat_and_as_a_silence_becomes_a_stall():
    routes = [route(MemorySink(), warning_settings=WarningSettings({"stalled": 200}))]
    assert [pace.rest(routes, silences) for silences in ([], [10], [10, 199], [250])] == [4, 4, 1, 4]
    assert pace.rest([route(MemorySink(), warning_settings=WarningSettings({"stalled": 2}))], []) == 0.1


def test_claudes_files_have_news_until_each_new_line_has_been_read(tmp_path):
    files, transcript = ClaudeFiles(str(tmp_path), "/"), tmp_path / "project" / "s.jsonl"
    agent = tmp_path / "project" / "s" / "subagents" / "agent-a.jsonl"
    for path in (transcript, transcript, agent, agent):
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("a") as file:
            file.write("{}\n")
        assert files.has_news()
        assert len(list(files.read("s"))) == 1
        assert not files.has_news()
    transcript.parent.rename(tmp_path / "moved")
    assert files.has_news()


def test_codexs_files_have_news_until_each_new_line_has_been_read(tmp_path):
    rollouts, path = Rollouts(str(tmp_path), is_local=True), tmp_path / "rollout.jsonl"
    rollouts.follow("t", str(path))
    rollouts.turn_started("t")
    for _ in range(2):
        with path.open("a") as file:
            file.write("{}\n")
        assert rollouts.has_news()
        assert len(list(rollouts.read("t"))) == 1
        assert not rollouts.has_news()
    rollouts.expect_helper("t")
    assert rollouts.has_news()
