"""Where a store is."""

import os
import re
from urllib.parse import unquote

from platformdirs import user_data_dir

from harnesslog.store.errors import StoreError

PathOrUrl = str | os.PathLike[str] | None

# The first reaches to the last "@", because people leave special characters in passwords unescaped.
_PASSWORDS = (r"(?s)(:/+[^:/]*:)(.*)(?=@)", r"(password=)([^&]*)")


class Location:
    """A SQLite file or a PostgreSQL URL: the argument, else `HARNESSLOG_DB`, else the user's data folder."""

    def __init__(self, path_or_url: PathOrUrl = None) -> None:
        given = os.fspath(path_or_url or os.environ.get("HARNESSLOG_DB", ""))
        self.is_default = not given
        self.target = given or _default_path()
        scheme, separator, rest = self.target.partition("://")
        self.is_postgres = bool(separator) and scheme in ("postgres", "postgresql", "postgresql+psycopg")
        if self.is_postgres:
            self.target = f"postgresql://{rest}"
            return
        path = self.target.removeprefix("sqlite:///")
        # A mistyped URL must not become a file that has the password in its name.
        if re.search(r"://|password=|^postgres[\w+]*:", path) or path in ("", ":memory:"):
            raise StoreError(f"{self} is not a store's address: give a file's path or a postgresql:// URL")
        self.target = os.path.abspath(os.path.expanduser(path))

    def __str__(self) -> str:
        shown = self.target
        for pattern in _PASSWORDS:
            shown = re.sub(pattern, r"\1***", shown)
        return shown

    def __repr__(self) -> str:
        return f"Location({str(self)!r})"

    def without_password(self, message: str) -> str:
        """A driver's message, which may quote any piece of a URL that it misread."""
        passwords = [match[2] for pattern in _PASSWORDS for match in re.finditer(pattern, self.target)]
        passwords += [unquote(password) for password in passwords]
        pieces = {piece for password in passwords for piece in (password, *re.split(r"[@:/?#&=,\s]", password))}
        for piece in sorted(pieces - {""}, key=len, reverse=True):
            message = re.sub(rf"(?<!\w){re.escape(piece)}(?!\w)", "***", message)
        return message


def _default_path() -> str:
    return os.path.join(user_data_dir("harnesslog", appauthor=False), "runs.db")
