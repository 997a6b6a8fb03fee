"""The token that `harnesslog serve` uses unless it is given one. It outlasts a restart, and so does a sign-in."""

import os
import secrets
import tempfile
from contextlib import suppress
from pathlib import Path

from platformdirs import user_data_path


def token_path() -> Path:
    return user_data_path("harnesslog", appauthor=False) / "token"


def new_token() -> str:
    return secrets.token_hex(24)


def kept_token(path: Path) -> str:
    """Returns the token in this file, which is made if needed.

    Raises `ValueError` if it is empty or others have access to it.
    """
    if not path.exists():
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        # A hard link appears complete, and only one process can make it, so servers that start together share a token.
        with tempfile.NamedTemporaryFile("w", dir=path.parent) as draft, suppress(FileExistsError):
            print(new_token(), file=draft, flush=True)
            os.link(draft.name, path)
    if os.name == "posix" and path.stat().st_mode & 0o077:
        raise ValueError(f"other users have access to {path}: delete it, and a new token is made")
    token = path.read_text(errors="replace").strip()
    if not token:
        raise ValueError(f"{path} is empty: delete it, and a new token is made")
    return token
