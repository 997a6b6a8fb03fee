"""Finds the variables and headers in a harness's settings, since any of them may hold a secret."""

from collections.abc import Iterator, Mapping

_DEEPEST = 8
_HOLDERS = frozenset({"env", "headers", "http_headers", "set"})  # `set` is Codex's, for a shell's variables


def variables_in(*settings: object) -> dict[str, str]:
    """Each name gets a number in front, because two servers may use the same one."""
    found = (pair for each in settings for pair in _variables(each, ()))
    return {f"{number}_{name}": value for number, (name, value) in enumerate(found)}


def _variables(value: object, path: tuple[str, ...]) -> Iterator[tuple[str, str]]:
    if isinstance(value, str) and len(path) > 1 and path[-2] in _HOLDERS:
        yield path[-1], value
    elif isinstance(value, Mapping) and len(path) < _DEEPEST:
        for key, item in value.items():
            yield from _variables(item, (*path, *str(key).split(".")))  # Codex takes dotted keys
