"""What the errors of a file system mean."""

import errno

_UNWRITABLE = frozenset(
    {errno.EROFS, errno.EACCES, errno.EPERM, errno.ENOTDIR, errno.EISDIR, errno.EEXIST, errno.ENOENT}
)


def is_unwritable(error: BaseException) -> bool:
    """Whether a path cannot be written until somebody changes it, unlike a full disk or a busy file."""
    return isinstance(error, OSError) and error.errno in _UNWRITABLE
