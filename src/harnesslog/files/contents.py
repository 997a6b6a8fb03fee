"""Reads one file, within bounds, and says why its text may not be recorded."""

import hashlib
import os
import re
import stat
import sys
from contextlib import suppress
from typing import NamedTuple

from harnesslog.record.parts import Omission

if sys.platform != "win32":
    import fcntl

MAX_TEXT_BYTES = 1 << 20

# Masking finds a secret by its shape or its name, and in these files it may have neither.
_SECRET_FILE = re.compile(
    r"""(?:^|/)(?:
        \.env(?:[._-][^/]*)?(?<!example)(?<!sample)(?<!template) | \.envrc | [^/]*\.env | \.dev\.vars
        | id_(?:rsa|dsa|ecdsa|ed25519)[^/.]* | [^/]*\.(?:pem|key|p8|p12|pfx|ppk|jks|keystore)
        | [^/]*\.(?:tfvars|tfstate(?:\.backup)?)
        | [._]netrc | \.(?:npmrc|pypirc|pgpass|htpasswd|git-credentials|my\.cnf) | kubeconfig | auth\.json
        | \.?(?:credentials|secrets?|password|token)(?:\.(?:json|ya?ml|toml|ini|txt))?
        | \.(?:ssh|aws|gnupg|kube|docker)/.*
    )\Z""",
    re.VERBOSE | re.IGNORECASE | re.DOTALL,
)
# A file may have become a link or a pipe since it was listed.
_FLAGS = os.O_RDONLY | sum(getattr(os, name, 0) for name in ("O_NOFOLLOW", "O_NONBLOCK", "O_BINARY"))


class Content(NamedTuple):
    digest: str | None = None  # This is the id that git would give the content.
    text: bytes | None = None
    omitted: Omission | None = None  # why there is no text


def is_secret(path: str) -> bool:
    return bool(_SECRET_FILE.search(path.replace(os.sep, "/")))


def read(path: str, *, is_link: bool = False) -> Content:
    """For a symbolic link, the content is the path that it points to. The link is never followed."""
    try:
        if is_link:
            return content_of(path, os.fsencode(os.readlink(path)))
        with open(os.open(path, _FLAGS), "rb") as file:
            if not stat.S_ISREG(os.fstat(file.fileno()).st_mode):
                return Content(omitted="unreadable")
            return content_of(path, file.read(MAX_TEXT_BYTES + 1))
    except OSError:
        return Content(omitted="unreadable")


def content_of(path: str, data: bytes) -> Content:
    if len(data) > MAX_TEXT_BYTES:
        return Content(omitted="too_large")
    digest = hashlib.sha1(b"blob %d\0%b" % (len(data), data), usedforsecurity=False).hexdigest()
    if is_secret(path):
        return Content(digest, omitted="secret")
    return Content(digest, omitted="binary") if b"\0" in data else Content(digest, data)


def open_databases() -> set[tuple[int, int]]:
    """The device and inode of each file that this process has open to read and write.

    Closing any descriptor of a file drops all the process's POSIX locks on it, which can corrupt an SQLite database.
    """
    found = set()
    if sys.platform != "win32":
        with suppress(OSError):
            for descriptor in map(int, os.listdir("/dev/fd")):
                with suppress(OSError):
                    if fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_ACCMODE == os.O_RDWR:
                        status = os.fstat(descriptor)
                        found.add((status.st_dev, status.st_ino))
    return found
