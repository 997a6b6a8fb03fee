"""What the errors of a file system mean, and how SQLite is told of a file."""

import errno
import os
from pathlib import Path
from urllib.parse import quote

_UNWRITABLE = frozenset(
    {errno.EROFS, errno.EACCES, errno.EPERM, errno.ENOTDIR, errno.EISDIR, errno.EEXIST, errno.ENOENT}
)


def is_unwritable(error: BaseException) -> bool:
    """Whether a path cannot be written until somebody changes it, unlike a full disk or a busy file."""
    return isinstance(error, OSError) and error.errno in _UNWRITABLE


def file_uri(path: Path) -> str:
    """Since Python 3.14, `Path.as_uri` imports an HTTP client, which must not happen on our threads."""
    escaped = quote(os.fsencode(path.absolute().as_posix()), safe="/:")
    return f"file:///{escaped.removeprefix('/')}"
