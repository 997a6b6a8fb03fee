import os
import signal

import pytest

from harnesslog import _log
from harnesslog.testing import clean_environment

# A shell's `&` has SIGINT ignored, which the processes that we send it to would inherit.
signal.signal(signal.SIGINT, signal.default_int_handler)


def seal(patch, root):
    clean = clean_environment(root)
    for name in list(os.environ):
        if not name.startswith(("HARNESSLOG_TEST_", "PYTEST_")) or name == "PYTEST_ADDOPTS":
            patch.delenv(name)
    for name, value in clean.items():
        patch.setenv(name, value)


@pytest.fixture(scope="session", autouse=True)
def sealed_session(tmp_path_factory):
    """Covers the fixtures that outlive one test."""
    with pytest.MonkeyPatch.context() as patch:
        seal(patch, tmp_path_factory.mktemp("session"))
        yield


@pytest.fixture(autouse=True)
def sealed(sealed_session, tmp_path_factory):
    """Gives each test an empty home, and none of the user's harness folders, credentials, collectors or store."""
    with pytest.MonkeyPatch.context() as patch:
        seal(patch, tmp_path_factory.mktemp("sealed"))
        _log._counts.get().clear()  # a fault is logged once in a process, and each test may look for its own
        yield
