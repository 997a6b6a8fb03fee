"""Makes an artifact of what a program gives to `Scope.attach`."""

import errno
import os
import re
import stat
import uuid
from collections.abc import Callable

from harnesslog.files import contents
from harnesslog.files.contents import MAX_TEXT_BYTES, Content
from harnesslog.record import Artifact

_URL = re.compile(r"[a-z][a-z0-9+.-]+://\S", re.IGNORECASE)


def attachment(source: object, text: object, name: object, run_folder: Callable[[], str | None]) -> Artifact:
    """`run_folder` is called only for a relative path that does not exist in the current folder."""
    if (source is None) == (text is None):
        raise TypeError("attach() takes a file's path, a URL or text=, and only one of them")
    if not isinstance(name, str | None):
        raise TypeError(f"name must be a str, not {type(name).__name__}")
    key = f"attached:{uuid.uuid4()}"
    if source is None:
        return Artifact(artifact_id=key, kind="attachment", name=name, size=_size(text), value=text)
    if isinstance(source, str) and _URL.match(source):
        _size(source)
        return Artifact(artifact_id=key, kind="link", name=name, value=source)
    if not isinstance(source, str | os.PathLike):
        raise TypeError(f"attach() takes a file's path or a URL, not {type(source).__name__}: give other data as text=")
    path = _find(os.fsdecode(source), run_folder)
    size, content = _read(path)
    return Artifact(
        artifact_id=key,
        kind="attachment",
        name=name or os.path.basename(path),
        path=path,
        size=size,
        value=None if content.text is None else content.text.decode(errors="replace"),
        omitted=content.omitted,
    )


def _size(text: object) -> int:
    if not isinstance(text, str):
        raise TypeError(f"text must be a str, not {type(text).__name__}")
    if (size := len(text.encode(errors="replace"))) > MAX_TEXT_BYTES:
        raise ValueError(f"an attachment is at most {MAX_TEXT_BYTES:,} bytes, not {size:,}: attach a link to it")
    return size


def _find(given: str, run_folder: Callable[[], str | None]) -> str:
    path = os.path.expanduser(given)
    if not given:
        raise ValueError("attach() was given an empty path")
    places = [path] if os.path.isabs(path) else [path, os.path.join(run_folder() or "", path)]
    if found := list(filter(os.path.exists, places)):
        return os.path.abspath(max(found, key=os.path.getmtime))
    # Only the first line is quoted. A source with more is most likely the text itself, which must not be logged.
    raise FileNotFoundError(errno.ENOENT, "no such file to attach (give text as text=)", given.partition("\n")[0])


def _read(path: str) -> tuple[int, Content]:
    status = os.stat(path)
    if stat.S_ISDIR(status.st_mode):
        raise IsADirectoryError(errno.EISDIR, "only a file can be attached", path)
    if not stat.S_ISREG(status.st_mode):
        raise ValueError(f"only a regular file can be attached, and {path!r} is none")
    if not os.access(path, os.R_OK):
        raise PermissionError(errno.EACCES, "the file to attach cannot be read", path)
    if contents.is_secret(path):
        return status.st_size, Content(omitted="secret")
    return status.st_size, contents.read(os.path.realpath(path))
