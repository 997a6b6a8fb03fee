"""Scores a test's runs by the test's outcome, and keeps them in a store that outlives the test."""

from collections.abc import Generator, Iterator

import pytest

from harnesslog.harnesses.registry import HARNESSES
from harnesslog.record import Run
from harnesslog.runtime.recorder import Recorder
from harnesslog.runtime.recording import Recording
from harnesslog.store import StoreError, StoreWriter, scores
from harnesslog.testing.runs import Runs


class Scoring:
    """A pytest plugin for the whole session."""

    def __init__(self, db: str | None, build: str) -> None:
        self._build = build
        self._writer = StoreWriter(db)
        # A store that cannot be written should stop the session before any run has been paid for.
        self._writer.transact(lambda _: None)
        # This keeps the SDKs tapped between tests, so that a client which several of them share is seen too.
        self._taps = Recorder(Recording(HARNESSES.values(), [], is_guest=True))
        self._name = ""
        self._runs: list[Run] = []
        self._outcomes: set[str] = set()

    def follow(self, name: str) -> Iterator[None]:
        """The body of a fixture that comes before the test's own."""
        scores.new(name, 0, None)  # refuses a bad name
        self._name, runs = name, Runs()
        runs.start()
        yield
        runs.stop()
        self._runs = runs.settled()

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self, item: pytest.Item) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        if report.when == "setup":
            self._outcomes = set()
        if report.when == "call" or not report.passed:
            # pytest reports an expected failure as a skip, but the agent did fail.
            self._outcomes.add("failed" if report.skipped and hasattr(report, "wasxfail") else report.outcome)
        if report.when == "teardown" and self._runs:
            try:
                self._keep(item.nodeid)
            except StoreError as error:
                report.outcome, report.longrepr = "failed", f"harnesslog could not keep this test's runs: {error}"
        return report

    def pytest_unconfigure(self) -> None:
        self._taps.close()
        self._writer.close()

    def _keep(self, test: str) -> None:
        runs, self._runs, given = self._runs, [], []
        if self._outcomes & {"passed", "failed"}:
            comment = (scores.OF_A_TEST + test)[: scores.MAX_COMMENT]
            given.append(scores.new(self._name, "failed" not in self._outcomes, comment))
        self._writer.write([run.model_copy(update={"build": self._build, "scores": given}) for run in runs])
