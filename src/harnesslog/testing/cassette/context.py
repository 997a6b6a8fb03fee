"""What the connections of one cassette share."""

import os
import re
import threading
from collections.abc import Callable, Mapping
from pathlib import Path

from harnesslog.analysis.stable import temporary_folders
from harnesslog.redaction import Redactor, secret_values
from harnesslog.testing.cassette import file
from harnesslog.testing.cassette.matching import Matching
from harnesslog.testing.cassette.places import checkout_of, surroundings
from harnesslog.testing.cassette.pool import TapePool
from harnesslog.testing.cassette.tape import Callback, CassetteError
from harnesslog.testing.runs import Runs

_MADE_BY_TEMPFILE = re.compile(r"[/\\]tmp\w{8}|pytest-\d")


class CassetteContext:
    def __init__(
        self,
        path: Path,
        rerun_callbacks: bool | None,
        redact: Callable[[str], str] | None,
        patience: float,
        matching: Matching,
    ) -> None:
        self.matching = matching
        self.path = path
        self.rerun_callbacks = rerun_callbacks
        self.patience = patience
        self.redactor = Redactor(redact=redact)
        self.secrets: set[str] = set()
        self.temporary = re.compile(temporary_folders())
        self.lock = threading.Condition()
        self.pool = TapePool([])
        self.failures: list[CassetteError] = []
        self.checkout = checkout_of(path)
        self.in_teardown = False
        self.masked: str | None = None  # After recording, this says which of the model's words masking changed.
        self.over = False
        self.collected = Runs()

    def reruns(self, callback: Callback) -> bool:
        return callback == "guard" if self.rerun_callbacks is None else self.rerun_callbacks

    def surroundings(self, folders: Mapping[str, object], env: Mapping[str, str]) -> dict[str, str]:
        return surroundings(folders, env, self.temporary, self.checkout)

    def add_secrets(self, env: Mapping[str, str]) -> None:
        self.redactor.add_secrets(secret_values(env))

    def temporary_in(self, text: str) -> list[str]:
        """Returns the temporary folders that a text names. A file that the program itself named is not included."""
        return [path for path in self.temporary.findall(text) if _MADE_BY_TEMPFILE.search(path) or os.path.isdir(path)]

    def fail(self, problem: str) -> CassetteError:
        self.failures.append(self._error(problem))
        return self.failures[-1]

    def _error(self, problem: str) -> CassetteError:
        return CassetteError(f"{problem}\nCassette: {self.path}\n{file.RECORD_AGAIN}")
