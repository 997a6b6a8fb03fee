import json

from harnesslog.normalize import events as e
from harnesslog.normalize.base import Normalizer
from harnesslog.normalize.runbook import OpenRun, RunBook


class Runs(RunBook):
    def make(self, opened, parent):
        self.out.append(opened)
        return OpenRun(number=opened.run, origin=opened.origin)


class Turns(Normalizer):
    def __init__(self, settle_timeout=0):
        super().__init__()
        self.runs = Runs(self.out, "parrot-sdk", remembered=0)
        self.origin = None

    def take(self, frame):
        run = next(iter(self.runs.open.values()), None)
        if frame.kind == "opened":
            self.origin = frame.origin
        elif frame.kind == "sent":
            self.runs.begin(frame.at, json.loads(frame.data), frame.origin)
        elif frame.kind in ("received", "line"):
            self.answered(run, json.loads(frame.data))
        elif frame.kind == "failed" and run:
            fault = e.Fault("unknown", json.loads(frame.data)["message"])
            self.out.append(e.TurnEnded(run.number, frame.at, outcome="failed", fault=fault))
        elif frame.kind == "closed" and run:
            self.runs.settle(run, frame.at)

    def answered(self, run, turn):
        at, tokens = turn["at"], e.Tokens(input_tokens=turn["words_in"], output_tokens=turn["words_out"])
        run = run or self.runs.begin(at, turn["prompt"], self.origin)
        self.out += [
            e.RunInfo(run.number, at, native_session_id=turn["session"], native_turn_id=turn["id"]),
            e.Responded(run.number, at, model_call_id="answer", response_id=turn["id"], model="polly", tokens=tokens),
            e.TurnEnded(run.number, at, outcome="completed", content=turn["answer"]),
        ]
        self.runs.settle(run, at)
