"""For commands that need the `server` extra."""

from importlib.util import find_spec

from harnesslog.cli.errors import CommandError


def require_server_extra(*modules: str) -> None:
    if missing := [name for name in modules if not find_spec(name)]:
        raise CommandError(f"this command needs {', '.join(missing)}: pip install 'harnesslog[server]'")
