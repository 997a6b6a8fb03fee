"""Fails unless the recorded runs stayed within a ceiling on tokens."""

import sys

from harnesslog import Store
from harnesslog.testing import assert_tokens_at_most

MAX_TOKENS = 200_000

with Store() as store:
    runs = list(store.iter_runs())

try:
    assert_tokens_at_most(runs, MAX_TOKENS)  # Counts that are not known in full fail too.
except AssertionError as problem:
    sys.exit(str(problem))
