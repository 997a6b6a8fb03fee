"""The live normalizer on frames that the tap took from the real binary, changed and repeated."""

import gc
import json
from unittest.mock import Mock

import pytest
from openai_codex import Codex

from harnesslog.harnesses.codex import tap
from harnesslog.harnesses.seams import patch
from harnesslog.normalize.codex.live import CodexLive
from harnesslog.normalize.codex.live_threads import REMEMBERED_THREADS
from harnesslog.normalize.frames import Frame
from harnesslog.testing import ScriptedCodex, shell
from tests.harnesses.codex.helpers import Offline, rollouts, served, spent, warned


class Recording:
    """One turn with a command: its frames up to the ending, and its rollout."""

    folders = Mock(**{f"{look}.return_value": None for look in ("before_prompt", "after_turn", "after_close")})

    def __init__(self):
        self.frames = []
        undo = patch(tap.seams(self._connect))
        try:
            with ScriptedCodex([shell("true"), "Done."]) as self.model, Codex(self.model.config()) as codex:
                thread = codex.thread_start(model="gpt-5.5")
                self.thread_id, self.turn_id = thread.id, thread.run("Go.").id
                [lines] = rollouts(self.model)
                self.lines = [line for line in lines if len(line) < 2000]
        finally:
            undo()

    def _connect(self, settings, transcripts, *args):
        self.transcripts = transcripts
        return self

    def note_activity(self, session):
        pass

    def emit(self, kind, message=None, **options):
        if message:
            self.frames.append(Frame(kind, 100, json.dumps(message).encode()))

    def emit_prompt(self, message):
        self.emit("sent", message)

    def emit_delta(self, message):
        self.emit("received", message)


class File:
    def __init__(self, lines=()):
        self.lines = list(lines)

    def read(self, source):
        lines, self.lines = self.lines, []
        return [Frame("line", 0, line, source) for line in lines]

    def close(self):
        pass


@pytest.fixture(scope="module")
def recording(binary):
    return Recording()


def feed(frames, file=None):
    offline = Offline(CodexLive(settle_timeout=60), file)
    for frame in frames:
        offline.pipeline.feed(frame)
    return offline


def changed(frames, old, new):
    assert any(old in frame.data for frame in frames)
    return [frame._replace(data=frame.data.replace(old, new)) for frame in frames]


def test_the_record_is_the_same_however_far_the_rollout_is_ahead(recording):
    def told(place):
        frames = [*recording.frames[:place], Frame("tick", 100), *recording.frames[place:]]
        [run] = feed(frames, File(recording.lines)).runs
        tools = [(t.name, t.arguments, t.status, t.result, t.model_call_id) for t in run.tools]
        return (
            spent(run),
            run.metrics.complete,
            tools,
            [(m.content, m.model_call_id) for m in run.messages],
            run.warnings,
        )

    last = told(len(recording.frames))
    assert last[:2] == (served(recording.model), True)
    assert all(told(place) == last for place in range(len(recording.frames)))


@pytest.mark.parametrize("arrives", [True, False])
def test_a_rollout_that_is_behind_is_waited_for_and_else_made_up_from_the_wire(recording, arrives):
    cut = next(index for index, line in enumerate(recording.lines) if b"token_usage_record" in line) + 1
    file = File(recording.lines[:cut])
    offline = feed(recording.frames, file)
    assert offline.runs == []
    file.lines = recording.lines[cut:] if arrives else []
    offline.pipeline.feed(Frame("tick", 102))
    [run] = offline.runs
    assert (spent(run), len(run.model_calls), run.warnings) == (served(recording.model), 2, [])


def test_a_notification_may_come_before_its_response(recording):
    response = next(frame for frame in recording.frames if b'"result": {"turn"' in frame.data)
    [run] = feed([*(frame for frame in recording.frames if frame is not response), response]).runs
    assert (run.input, run.trigger) == ("Go.", "prompt")


@pytest.mark.parametrize(
    ("old", "new", "warns"),
    [
        (b'"inputTokens"', b'"tokensIn"', True),
        (b'"exitCode": 0', b'"exitCode": "zero"', True),
        (b'{"id": "%s", "rootTurnId": "%s", "status": "completed"}', b"[]", True),
        (b'"type": "userMessage"', b'"type": "novelty", "text": {}', False),
        (b'"threadId"', b'"extra": [], "threadId"', False),
    ],
)
def test_only_what_carries_usage_a_tool_or_an_ending_has_to_parse(recording, old, new, warns):
    frames = changed(recording.frames, old.replace(b"%s", recording.turn_id.encode()), new)
    [run] = feed(frames, File(recording.lines)).runs
    assert (run.status, spent(run)) == ("completed", served(recording.model))
    assert warned(run) == ({"unrecognized_format"} if warns else set())


@pytest.mark.parametrize("new_threads", [False, True])
def test_memory_is_flat_over_many_runs(recording, new_threads):
    file = File()
    offline, settled = feed([], file), []
    offline.settled = lambda fold, run: settled.append(fold.outcome)

    def objects_after(numbers):
        for number in numbers:
            ids = {recording.turn_id: f"turn{number}", recording.thread_id: f"thread{number * new_threads}"}

            def renamed(data, ids=ids):
                for old, new in ids.items():
                    data = data.replace(old.encode(), new.encode())
                return data

            file.lines = [renamed(line) for line in recording.lines]
            for frame in recording.frames:
                offline.pipeline.feed(frame._replace(data=renamed(frame.data)))
        gc.collect()
        return len(gc.get_objects())

    warm = REMEMBERED_THREADS + 100
    before = objects_after(range(warm))
    assert objects_after(range(warm, warm + 1000)) - before < 500
    assert settled == ["completed"] * (warm + 1000)
