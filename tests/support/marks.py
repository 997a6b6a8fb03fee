"""Sorts the tests by what they cost, and fails one that starts a harness binary without saying so.

A test has the mark `binary` if it says so itself, or if one of its fixtures asks for the fixture `binary`.
"""

import os
import re
import subprocess

import pytest

from harnesslog.testing import Ledger

MARKS_BY_FIXTURE = {"binary": "binary", "browser": "browser", "postgres_url": "postgres"}
COSTLY = {*MARKS_BY_FIXTURE.values(), "slow"}
_BINARY = re.compile(r"[/\\](_bundled[/\\]claude|codex_cli_bin[/\\]bin[/\\]codex)(\.exe)?$")
_USER_AGENT = re.compile(r"claude-cli/|codex")

_seen = []


@pytest.fixture(scope="session")
def binary():
    """A fixture that starts Claude Code or Codex asks for this one."""


@pytest.hookimpl(tryfirst=True)  # before -m selects
def pytest_collection_modifyitems(items):
    for item in items:
        for fixture in MARKS_BY_FIXTURE.keys() & item.fixturenames:
            item.add_marker(MARKS_BY_FIXTURE[fixture])
        if not any(mark.name in COSTLY for mark in item.iter_markers()):
            item.add_marker("quick")


def pytest_sessionstart(session):
    """We see a binary when this process starts it, or when it asks one of this process's scripted models."""
    start, append = subprocess.Popen.__init__, Ledger.append

    def starting(process, args, *more, **options):
        words = [args] if isinstance(args, str | bytes | os.PathLike) else args
        _seen.extend(filter(_BINARY.search, map(str, words)))
        start(process, args, *more, **options)

    def serving(ledger, served):
        if _USER_AGENT.match(agent := served.request.headers.get("user-agent", "")):
            _seen.append(agent)
        append(ledger, served)

    patch = pytest.MonkeyPatch()
    patch.setattr(subprocess.Popen, "__init__", starting)
    patch.setattr(Ledger, "append", serving)
    session.config.add_cleanup(patch.undo)


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup():
    _seen.clear()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    result = yield
    is_recording_again = item.config.getoption("cassette_mode", None) == "all"
    if _seen and not (item.get_closest_marker("binary") or is_recording_again):
        pytest.fail(f"This test starts a harness binary ({_seen[0]}), so it needs @pytest.mark.binary.", pytrace=False)
    return result
