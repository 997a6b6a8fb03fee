"""Finds the secrets among the variables, headers and addresses in a harness's settings."""

import re
from collections.abc import Iterator, Mapping

from harnesslog.redaction import secret_values

HOLD_VARIABLES = frozenset({"env", "headers", "http_headers", "set"})  # `set` is Codex's, for a shell's variables
_DEEPEST = 8
_IN_AN_ADDRESS = re.compile("[/?&=]")
_RANDOM = re.compile(r"(?=.*\d)(?=.*[A-Za-z]).{12,}")


def secrets_in(*settings: object) -> list[str]:
    return [secret for each in settings for secret in _secrets(each, ())]


def _secrets(value: object, path: tuple[str, ...]) -> Iterator[str]:
    if isinstance(value, str) and len(path) > 1 and path[-2] in HOLD_VARIABLES:
        yield from secret_values({path[-1]: value})
    elif isinstance(value, str) and path[-1:] == ("url",):  # of an MCP server
        for part in _IN_AN_ADDRESS.split(value.partition("://")[2])[1:]:
            yield from secret_values({"TOKEN": part}) if _RANDOM.fullmatch(part) else ()
    elif isinstance(value, Mapping) and len(path) < _DEEPEST:
        for key, item in value.items():
            yield from _secrets(item, (*path, *str(key).split(".")))  # Codex takes dotted keys
