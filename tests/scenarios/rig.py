"""What a scenario is, and how one is played.

    with staged(scenario) as stage:
        stage.play()
        check_played(scenario, stage)

A program knows only its stage, never the script. With `live=False` the stage serves nothing and waits for no process
or file, which is how a program runs against a recording.
"""

import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial

DEADLINE = 60
UNSAVED = "transcript_persistence_failed"


@dataclass(frozen=True)
class Expected:
    """One run. Here and in `Call`, a status "a|b" means that either is right."""

    status: str
    replies: Mapping[str, int]  # how many of each lane's next replies it caused, broken ones included
    cost: str = "reported"  # or "optional" or "unreported"; Claude only


def run(status, main=0, *, cost="reported", **lanes):
    return Expected(status, {"main": main, **lanes}, cost)


ok, failed, cancelled, stopped = (partial(run, status) for status in ("completed", "failed", "cancelled", "stopped"))


def turns(*replies):
    return [ok(count) for count in replies]


@dataclass(frozen=True)
class Call:
    """A tool call by its id. With `kind`, by text in its arguments: calls from a Codex cell have random ids."""

    match: str
    status: str = "ok"
    under: str | None = None  # the id of one of its ancestors
    kind: str | None = None
    optional: bool = False


@dataclass(frozen=True)
class Scenario:
    stage: type["Stage"]
    script: object
    program: Sequence[Callable]  # steps, each a function of the stage
    runs: Sequence[Expected]
    warns: str = ""  # required types, separated by spaces; a failed or cancelled run implies its own
    may_warn: str = ""
    tools: Sequence[Call] = ()  # any other call that the model made must be recorded as ok
    extra_tools: int = 0  # how many further calls, which nothing identifies, may be recorded
    saw: str | None = None  # what the caller sees; by default "ok" for each completed run, else "error"
    inexact: bool = False  # some run must say that its counts are not complete
    answered_by: str | None = None  # the accepted names, where the model is not simply the one requested
    provider: str | None = None
    unsaved_runs: int = 0  # how many have their transcript in a temporary folder
    skip: Callable[[], str | None] = lambda: None  # why this machine cannot play it


@dataclass
class Stage:
    """What a program can use: sealed settings and folders."""

    scenario: Scenario
    model: object
    live: bool = True
    saw: list[str] = field(default_factory=list)  # "ok", "error" or "left", for each thing that the caller asked
    answers: list[str | None] = field(default_factory=list)  # the text of each answer, or of each exception
    settle: Callable[[], object] = lambda: None  # lets a recorder catch up before the program damages a transcript

    def note(self, outcome, answer=None):
        self.saw.append(outcome)
        self.answers.append(answer)

    def wait(self, condition):
        deadline = time.monotonic() + DEADLINE
        while self.live and not condition():
            if time.monotonic() > deadline:
                raise AssertionError("the scenario waited in vain")
            time.sleep(0.03)


@contextmanager
def staged(scenario, *, live=True, root=None):
    with scenario.stage.model_type(scenario.script if live else (), root=root) as model:
        (model.cwd / "notes.txt").write_text("alpha\nbeta\n")
        if not live:
            model.stop()
        yield scenario.stage(scenario, model, live)


def replies_by_run(scenario, ledger):
    """Each expected run's entries of the ledger. Fails unless the model served exactly what the runs claim."""
    lanes = {}
    for served in ledger:
        if served.status == 200:
            lanes.setdefault(served.lane, []).append(served)
    by_run = []
    for expected in scenario.runs:
        by_run.append([])
        for lane, count in expected.replies.items():
            replies = lanes.setdefault(lane, [])
            assert len(replies) >= count, f"too few replies in the {lane} lane: {_summary(ledger)}"
            by_run[-1] += replies[:count]
            del replies[:count]
    assert not any(lanes.values()), f"more replies than the runs claim: {_summary(ledger)}"
    return by_run


def check_played(scenario, stage):
    """The harness followed the script, and the caller saw what it should. Needs no recorder."""
    ledger = stage.model.ledger
    default = ["ok" if expected.status == "completed" else "error" for expected in scenario.runs]
    wanted = scenario.saw.split() if scenario.saw else default
    answers = [str(answer)[:300] for answer in stage.answers]
    fits = len(stage.saw) == len(wanted) and all(a in b.split("|") for a, b in zip(stage.saw, wanted, strict=True))
    assert fits, f"the caller saw {stage.saw}, not {wanted}: {answers} {_summary(ledger)}"
    if stage.live:
        assert all(served.outcome != "unscripted" for served in ledger), _summary(ledger)
        assert not stage.model.unused, f"steps left in {list(stage.model.unused)}: {_summary(ledger)}"
        replies_by_run(scenario, ledger)


def _summary(ledger):
    return [f"{served.lane} {served.status} {served.outcome}" for served in ledger]
