"""Whether a path in a run's record is the one that a test names."""

import os
from fnmatch import fnmatchcase

from harnesslog.record import Run


def absolute(run: Run, path: str | os.PathLike[str]) -> str:
    return os.path.realpath(os.path.join(run.cwd or os.sep, path))


def is_named(run: Run, path: str, wanted: str | os.PathLike[str]) -> bool:
    """`wanted` is a file, a folder or a pattern such as `*.py`, and is relative to the run's folder."""
    found, name = absolute(run, path), absolute(run, wanted)
    return is_in(found, name) or fnmatchcase(found, name) or fnmatchcase(found, name.replace("**/", ""))


def is_in(path: str, folder: str) -> bool:
    return os.path.join(path, "").startswith(os.path.join(folder, ""))
