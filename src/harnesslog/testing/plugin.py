"""The pytest plugin. Every pytest process loads it, so it imports the rest only for a test that asks."""

from __future__ import annotations

import os
import re
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from harnesslog.record import Run
    from harnesslog.testing.cassette.session import Cassette
    from harnesslog.testing.script import Script
    from harnesslog.testing.server import ScriptedModel

pytest_plugins = ["harnesslog.testing.model_fixtures"]

_MARKER = "cassette"
_SCORE_MARKER = "harness_score"
_SCORING = "harnesslog-scoring"
_LONGEST_NAME = 100
_OF_THE_TEST_RUN = re.compile(r"CI|VIRTUAL_ENV|(?:PYTEST_|PYTHON|HARNESSLOG_|COVERAGE_|COV_)\w*")


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("harnesslog")
    group.addoption(
        "--cassette-mode",
        choices=("once", "none", "all"),
        help="once: record the cassettes that are missing (the default). none: never record (the default in CI). "
        "all: record again.",
    )
    group.addoption("--update-run-snapshots", action="store_true", help="Write run snapshots, and do not compare.")
    group.addoption(
        "--score-build",
        metavar="NAME",
        help="Keep each test's runs under this build, with a score of 1 if the test passed and 0 if it failed.",
    )
    group.addoption(
        "--score-db", metavar="PATH|URL", help="The store for --score-build. By default HARNESSLOG_DB, else your own."
    )


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers", f"{_MARKER}(path=None, **options): record this test's agent runs once, and replay them after that"
    )
    config.addinivalue_line(
        "markers", f"{_SCORE_MARKER}(name): what --score-build calls this test's score, or None to leave the test out"
    )
    build, db = config.getoption("score_build"), config.getoption("score_db")
    if "" in (build, db) or (db and not build):
        raise pytest.UsageError("--score-build needs a name, and --score-db needs a store and --score-build")
    if build:
        from harnesslog.store import StoreError
        from harnesslog.testing.scoring import Scoring

        try:
            config.pluginmanager.register(Scoring(db, build), _SCORING)
        except StoreError as error:
            raise pytest.UsageError(str(error)) from None


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item: pytest.Item) -> None:
    """Puts our fixtures before the test's others, one of which may start a client."""
    if not isinstance(item, pytest.Function):
        return
    first: list[str] = [name for name in ("harness_cassette", "harness_runs") if name in item.fixturenames]
    if item.get_closest_marker(_MARKER):
        first.insert(0, "harness_cassette")
    if item.config.pluginmanager.has_plugin(_SCORING):
        first.insert(0, "_harness_score")
    if first:
        defined = item._fixtureinfo.name2fixturedefs
        wider = [name for name in item.fixturenames if name in defined and defined[name][-1].scope != "function"]
        item.fixturenames = list(dict.fromkeys([*wider, *first, *item.fixturenames]))


@pytest.fixture
def harness_cassette(
    request: pytest.FixtureRequest, tmp_path_factory: pytest.TempPathFactory, _harness_store: None
) -> Iterator[Cassette]:
    """The test's cassette. Asking for it does what the `cassette` marker does."""
    __tracebackhide__ = True
    from harnesslog.analysis.stable import temporary_folders
    from harnesslog.testing.cassette.session import use_cassette
    from harnesslog.testing.verdict import Verdict

    item = request.node
    marker = item.get_closest_marker(_MARKER)
    arguments = {**dict(zip(("path", "mode"), marker.args, strict=False)), **marker.kwargs} if marker else {}
    given = arguments.pop("path", None) or arguments.pop("source", None)
    if mode := request.config.getoption("cassette_mode"):
        arguments["mode"] = mode
    cassette = use_cassette(item.path.parent / given if given else _file_of(item, ".jsonl"), **arguments)
    cassette.temporary = re.compile(temporary_folders(str(tmp_path_factory.getbasetemp())))
    verdict = Verdict(cassette.__enter__())
    request.config.pluginmanager.register(verdict)
    yield cassette
    request.config.pluginmanager.unregister(verdict)
    cassette.finish(passed=verdict.passed)
    if cassette.masked:  # pytest shows no log of a test that passes
        item.warn(pytest.PytestWarning(cassette.masked))


@pytest.fixture
def harness_runs(request: pytest.FixtureRequest, _harness_store: None) -> Iterator[Sequence[Run]]:
    """The test's settled runs so far, in the order they started."""
    from harnesslog.testing.runs import Runs

    if "harness_cassette" in request.fixturenames:
        yield request.getfixturevalue("harness_cassette").collected
        return
    runs = Runs()
    runs.start()
    yield runs
    runs.stop()


@pytest.fixture
def run_snapshot(request: pytest.FixtureRequest) -> Callable[[Run | Iterable[Run]], None]:
    """A function that compares runs with this test's snapshot file."""
    from harnesslog.testing.assertions import assert_snapshot

    taken = 0

    def compare(runs: Run | Iterable[Run]) -> None:
        __tracebackhide__ = True
        nonlocal taken
        taken += 1
        path = _file_of(request.node, ".runs.json" if taken == 1 else f".runs{taken}.json")
        assert_snapshot(runs, path, update=request.config.getoption("update_run_snapshots"))

    return compare


@pytest.fixture
def scratch_project(request: pytest.FixtureRequest, tmp_path_factory: pytest.TempPathFactory) -> Callable[..., Path]:
    """A function that copies a folder, named relative to the test's own, and returns the copy."""
    from harnesslog.testing.scratch import copy_project

    return lambda folder: copy_project(request.path.parent / folder, tmp_path_factory.mktemp("project"))


@pytest.fixture
def _start_model(monkeypatch: pytest.MonkeyPatch) -> Iterator[Callable[..., ScriptedModel]]:
    """Returns a function that starts a model and replaces the environment with the model's.

    A program that is given no options then reaches the model, and none of the user's keys or logins.
    """
    variables: dict[str, str] = {}

    def start(kind: Callable[[Script], ScriptedModel], script: Script = ()) -> ScriptedModel:
        model = stack.enter_context(kind(script))
        is_first = not variables
        variables.update(model.environ())
        for name in [name for name in os.environ if is_first and not _OF_THE_TEST_RUN.fullmatch(name)]:
            monkeypatch.delenv(name)
        for name, value in variables.items():
            monkeypatch.setenv(name, value)
        return model

    with ExitStack() as stack:
        yield start


@pytest.fixture
def _harness_store(tmp_path_factory: pytest.TempPathFactory) -> Iterator[None]:
    """Points `HARNESSLOG_DB` at a temporary store, in case the code under test calls `instrument()`."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HARNESSLOG_DB", str(tmp_path_factory.mktemp("harnesslog") / "runs.db"))
        yield


@pytest.fixture
def _harness_score(request: pytest.FixtureRequest, _harness_store: None) -> Iterator[None]:
    marker = request.node.get_closest_marker(_SCORE_MARKER)
    name = next(iter([*marker.args, *marker.kwargs.values()]), "passed") if marker else "passed"
    scoring = request.config.pluginmanager.get_plugin(_SCORING)
    if scoring is None or name is None:
        yield
    else:
        yield from scoring.follow(name)


def _file_of(item: pytest.Item, suffix: str) -> Path:
    classes = [node.name for node in item.listchain() if isinstance(node, pytest.Class)]
    name = ".".join([*classes, item.name])
    function, _, parameters = name.partition("[")
    safe = re.sub(r"[^A-Za-z0-9_.-]+", "_", f"{function}-{parameters[:-1]}" if parameters else name)[:_LONGEST_NAME]
    # Two ids must not share a file, even on a disk that ignores case.
    if safe != (f"{function}-{parameters[:-1].lower()}" if parameters else name):
        safe += f"-{zlib.crc32(name.encode(errors='replace')):08x}"
    return item.path.parent / "cassettes" / item.path.stem / (safe + suffix)
