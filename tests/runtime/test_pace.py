"""The worker wakes as seldom as its listeners allow."""

from types import SimpleNamespace

import pytest
from openai import OpenAI

import harnesslog
from harnesslog.harnesses.claude.files import ClaudeFiles
from harnesslog.harnesses.codex.rollouts import Rollouts
from harnesslog.runtime import pace, worker
from harnesslog.runtime.channel import Channel
from harnesslog.runtime.core import runtime
from harnesslog.runtime.recording import Recording
from harnesslog.runtime.routes import Route
from harnesslog.sinks import MemorySink, StoreSink
from harnesslog.testing import DUMMY_KEY, ScriptedCodex, call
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


def test_a_round_is_due_now_and_then_and_as_a_silence_becomes_a_stall():
    routes = [route(MemorySink(), warning_settings=WarningSettings({"stalled": 200}))]
    assert [pace.rest(routes, silences, 300) for silences in ([], [10], [10, 199], [250])] == [10, 10, 1, 10]
    assert pace.rest([route(MemorySink(), warning_settings=WarningSettings({"stalled": 2}))], [], 300) == 0.1
    assert pace.rest(routes, [28], settle_timeout=30) == 2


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


def rests_after_a_tick():
    def tick_and_ask(channel: Channel):
        channel.tick(worker.wall_time())
        return channel.is_at_rest()

    return on_open_channel(tick_and_ask)


def on_open_channel(question):
    running = runtime._worker.get()
    [answer] = running.ask(lambda: [question(each) for each in running.live._channels.values() if each.busy], 60)
    return answer


def test_the_worker_rests_while_a_model_is_silent_but_not_while_a_run_waits_for_its_timeout():
    def respond(request):
        during_request.append(rests_after_a_tick())
        return call("look_up", {})

    during_request = []
    with ScriptedCodex([respond]) as model, harnesslog.instrument(sinks=[MemorySink()], harnesses=["openai"]):
        OpenAI(base_url=model.url, api_key=DUMMY_KEY).responses.create(model="gpt-5.5", input="Hi.")
        assert (during_request, rests_after_a_tick()) == ([True], False)


@pytest.mark.parametrize(("options", "pause"), [({}, 30), ({"stall_timeout": 200}, 10), ({"on_warning": print}, 1.5)])
def test_the_worker_sleeps_long_only_in_a_turn_that_nobody_listens_to(monkeypatch, options, pause):
    def tick_and_ask(channel):
        channel.tick(worker.wall_time())
        return channel.pause()

    def respond(request):
        pauses.append(on_open_channel(tick_and_ask))
        return call("look_up", {})

    pauses = []
    monkeypatch.setattr("harnesslog.runtime.channel.time", SimpleNamespace(monotonic=lambda: 100.0))
    with ScriptedCodex([respond]) as model, harnesslog.instrument([MemorySink()], harnesses=["openai"], **options):
        OpenAI(base_url=model.url, api_key=DUMMY_KEY).responses.create(model="gpt-5.5", input="Hi.")
        assert [*pauses, on_open_channel(tick_and_ask)] == [pause, min(pause, pace.UNOBSERVED)]


def test_a_new_recorder_ends_the_rest(monkeypatch):
    def open_another(channel):
        channel.tick(worker.wall_time())
        with monkeypatch.context() as patch:
            patch.setattr(runtime, "recordings", (*runtime.recordings, route(MemorySink()).recording))
            return channel.is_at_rest()

    def respond(request):
        rests.append(on_open_channel(open_another))
        return "Done."

    rests = []
    with ScriptedCodex([respond]) as model, harnesslog.instrument(sinks=[MemorySink()], harnesses=["openai"]):
        OpenAI(base_url=model.url, api_key=DUMMY_KEY).responses.create(model="gpt-5.5", input="Hi.")
    assert rests == [False]


def test_rounds_go_on_for_a_while_after_an_urgent_frame_and_the_first_comes_sooner(monkeypatch):
    def sleep(seconds):
        clock.now += seconds or 0
        return seconds is None

    clock, ticks = SimpleNamespace(now=100.0), []
    live = SimpleNamespace(
        tick=ticks.append, is_at_rest=lambda: True, review=bool, needs_fast_rounds=bool, pause=lambda: 0.9
    )
    monkeypatch.setattr(worker, "wall_time", lambda: clock.now)
    sleeper = worker.Worker(live)
    sleeper._service = SimpleNamespace(sleep=sleep)
    for _ in range(8):
        sleeper._round()
    assert ticks == pytest.approx([100, 100.5, 101.4, 102.3])
