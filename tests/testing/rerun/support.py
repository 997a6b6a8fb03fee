"""Records a program on a real binary, and replays it with real tools in another folder."""

from dataclasses import dataclass
from pathlib import Path

import pytest

from harnesslog.testing import CassetteError, shell, use_cassette
from tests.support.stages import OnClaude, OnCodex, write

CLAUDE, CODEX = OnClaude(), OnCodex()
PROJECT = {"lint.sh": "echo lint ok"}
SCRIPT = [shell("sh lint.sh"), shell("echo fixed > $PWD/out.txt; pwd"), "Fixed."]
DIRECT = {"model": "gpt-5.5"}  # Codex's one model that calls tools without a cell

on_both = pytest.mark.parametrize("harness", [CLAUDE, CODEX], ids=lambda harness: harness.name)


@dataclass
class Bench:
    harness: object
    root: Path
    folder: Path | None = None  # of the latest replay
    replays: int = 0

    @property
    def tape(self):
        return self.root / "tape.jsonl"

    def record(self, script=SCRIPT, *prompts, files=PROJECT, program=None, **options):
        """A script may be a function of the working folder."""
        script = script(self.root / "recording" / "work") if callable(script) else script
        with self.harness.Model(script, root=self.root / "recording") as model:
            write(model.cwd, files)
            with use_cassette(self.tape, "all", run_tools=True) as cassette:
                (program or self.harness.ask)(model, *prompts or ["Fix it."], **options)
            assert not model.unused
        return cassette.runs

    def replay(self, *prompts, source=None, files=PROJECT, cassette=None, program=None, **options):
        self.replays += 1
        with self.harness.Model([], root=self.root / f"another-folder-{self.replays}") as model:
            self.folder = model.cwd
            write(model.cwd, files)
            try:
                with use_cassette(source or self.tape, "none", run_tools=True, **cassette or {}) as playing:
                    (program or self.harness.ask)(model, *prompts or ["Fix it."], **options)
            finally:
                assert not model.ledger, "the program's own model was reached"
        return playing.runs

    def failure(self, *prompts, **arguments):
        with pytest.raises(CassetteError) as caught:
            self.replay(*prompts, **arguments)
        return str(caught.value)

    def file(self, name):
        path = self.folder / name
        return path.read_text() if path.exists() else None
