"""What both harnesses need in order to run apart from the user's history, login and proxies."""

import re
import shutil
from collections.abc import Iterable, Mapping
from pathlib import Path

_LOOPBACK = "127.0.0.1"


def mirror(home: Path, scratch: Path, names: Iterable[str]) -> None:
    """Gives the scratch home the settings of the real one.

    Files are copied, so that writes do not reach the real home.
    """
    scratch.mkdir(mode=0o700, parents=True, exist_ok=True)
    for source in (path for name in names for path in home.glob(name)):
        target = scratch / source.relative_to(home)
        target.parent.mkdir(parents=True, exist_ok=True)
        if source.is_file():
            shutil.copy(source, target)
        elif source.is_dir() and not target.is_symlink():
            try:
                target.symlink_to(source, target_is_directory=True)
            except OSError:  # Windows allows links only to some users
                shutil.copytree(source, target, dirs_exist_ok=True)


def is_throwaway(home: Path, variable: str, own: Mapping[str, str] | None, temporary: re.Pattern[str]) -> bool:
    """Whether the program itself names a temporary folder, where it may then look for its transcripts."""
    return bool(own and own.get(variable) and temporary.match(str(home)))


def past_proxies(env: Mapping[str, str]) -> dict[str, str]:
    """Returns `NO_PROXY` with loopback added, so that model requests bypass the proxies that commands still use."""
    hosts = [host for name in ("NO_PROXY", "no_proxy") for host in env.get(name, "").split(",") if host]
    return dict.fromkeys(
        ("NO_PROXY", "no_proxy"), "*" if "*" in hosts else ",".join(dict.fromkeys([*hosts, _LOOPBACK]))
    )
