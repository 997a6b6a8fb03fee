"""Fails unless the recorded runs completed, within the ceiling and with no warning but a retry."""

import sys

from harnesslog import Store
from harnesslog.testing import assert_no_warnings, assert_tokens_at_most

MAX_TOKENS = 200_000

with Store() as store:
    runs = list(store.iter_runs())

try:
    assert_no_warnings(runs, allow=["retry"])  # A run that did not complete has a warning, and no run at all fails too.
    assert_tokens_at_most(runs, MAX_TOKENS)
except AssertionError as problem:
    sys.exit(str(problem))
