"""Ties a cassette to the outcome of its test. It is a pytest plugin for as long as that test runs."""

from collections.abc import Generator

import pytest

from harnesslog.testing.cassette.session import Cassette


class Verdict:
    def __init__(self, cassette: Cassette) -> None:
        self._cassette = cassette
        self._outcomes: set[str] = set()

    @property
    def passed(self) -> bool:
        return self._outcomes == {"passed"}

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Generator[None, None, None]:
        """A mismatch fails the test itself, even if the program swallowed it."""
        __tracebackhide__ = True
        try:
            yield
        except Exception as error:
            self._cassette.raise_failure(error)
            raise
        finally:
            self._cassette.in_teardown = True
        self._cassette.raise_failure(None)
        # A unittest case reports its failure or its skip instead of raising it.
        if self._outcomes <= {"passed"} and not getattr(item, "_excinfo", None):
            self._cassette.raise_unused(but_for_teardown=True)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(self) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        if report.when == "call":  # there is one for each subtest too
            self._outcomes.add(report.outcome)
        return report
