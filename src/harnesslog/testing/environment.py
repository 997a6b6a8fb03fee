"""Environments in which a harness can find nothing of the user's."""

import os
from pathlib import Path

DUMMY_KEY = "scripted-dummy-key"

# What a program needs in order to start. We list what stays, because the harnesses read hundreds of variables.
_KEPT = frozenset({"PATH", "LANG", "LC_ALL", "TZ", "LD_LIBRARY_PATH", "SYSTEMROOT", "WINDIR", "COMSPEC", "PATHEXT"})
_FOLDERS = {
    "HOME": "home",
    "USERPROFILE": "home",
    "APPDATA": "home/.config",
    "LOCALAPPDATA": "home/.local/share",
    "XDG_CONFIG_HOME": "home/.config",
    "XDG_DATA_HOME": "home/.local/share",
    "XDG_STATE_HOME": "home/.local/state",
    "XDG_CACHE_HOME": "home/.cache",
    "XDG_RUNTIME_DIR": "tmp",
    "TMPDIR": "tmp",
    "TEMP": "tmp",
    "TMP": "tmp",
}


def clean_environment(root: Path) -> dict[str, str]:
    """A whole environment whose home and temporary folders, which it creates, are under `root`."""
    for folder in ("home", "tmp"):
        (root / folder).mkdir(mode=0o700, parents=True, exist_ok=True)
    return {
        **{name: value for name, value in os.environ.items() if name in _KEPT},
        **{name: str(root / folder) for name, folder in _FOLDERS.items()},
        # A proxy can also come from the system's settings.
        "NO_PROXY": "127.0.0.1,localhost",
        "no_proxy": "127.0.0.1,localhost",
        # Cloud libraries otherwise look for credentials on the network.
        "AWS_EC2_METADATA_DISABLED": "true",
        "METADATA_SERVER_DETECTION": "none",
    }


def blanks() -> dict[str, str]:
    """Returns this process's variables with empty values.

    The SDKs merge `env` over `os.environ`, and cannot unset one.
    """
    return dict.fromkeys(os.environ, "")


def in_ci() -> bool:
    return os.environ.get("CI", "").lower() not in ("", "0", "false", "no")
