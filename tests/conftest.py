import gc
import os
import signal
from itertools import count

import pytest

from harnesslog import _log
from harnesslog.testing import clean_environment, environment

pytest_plugins = ["tests.support.marks"]

# A shell's `&` has SIGINT ignored, which the processes that we send it to would inherit.
signal.signal(signal.SIGINT, signal.default_int_handler)

# The plug-ins of Logfire and Schemathesis would load in each child process. That is slow, and their imports hide ours.
WITHOUT_PLUG_INS = {"PYDANTIC_DISABLE_PLUGINS": "__all__", "PYTEST_ADDOPTS": "-p no:logfire -p no:schemathesis"}
os.environ["PYDANTIC_DISABLE_PLUGINS"] = "__all__"
_numbers = count()


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_auto_num_workers():
    """The tests wait for harnesses and timers two thirds of the time, so one worker for each core is too few."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return None if "PYTEST_XDIST_AUTO_NUM_WORKERS" in os.environ else cores + 3


def pytest_collection_finish():
    gc.freeze()  # The SDKs and the tests stay to the end, and each full collection would walk them again.


def seal(patch, root):
    clean = clean_environment(root) | WITHOUT_PLUG_INS
    for name in list(os.environ):
        if not name.startswith(("HARNESSLOG_TEST_", "PYTEST_")):
            patch.delenv(name)
    for name, value in clean.items():
        patch.setenv(name, value)


@pytest.fixture(scope="session", autouse=True)
def sealed_session(tmp_path_factory):
    """Covers the fixtures that outlive one test."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(environment, "_KEPT", environment._KEPT | WITHOUT_PLUG_INS.keys())
        seal(patch, tmp_path_factory.mktemp("session"))
        yield tmp_path_factory.mktemp("sealed")


@pytest.fixture(autouse=True)
def sealed(sealed_session):
    """Gives each test an empty home, and none of the user's harness folders, credentials, collectors or store."""
    with pytest.MonkeyPatch.context() as patch:
        seal(patch, sealed_session / str(next(_numbers)))
        _log._counts.get().clear()  # a fault is logged once in a process, and each test may look for its own
        yield
