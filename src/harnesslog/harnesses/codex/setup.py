"""The parts of a thread's set-up that are in no message and in no rollout. The worker looks them up."""

import encodings.utf_8_sig  # noqa: F401  # the worker must not be the first to import it
import tomllib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from harnesslog.normalize.codex.setup import Unsaid
from harnesslog.normalize.setups import host_of, text_hash

_DEEPEST = 3

Config = Mapping[str, object]


class Clues(NamedTuple):
    provider: str | None
    overrides: Sequence[Config]  # a later one wins
    agents_md: Sequence[str] | None  # paths, for an ephemeral thread

    def look_up(self, home: str) -> Unsaid:
        wanted = ("openai_base_url",) if self.provider == "openai" else ("model_providers", self.provider, "base_url")
        settings = dict(each for config in (_configured(home), *self.overrides) for each in _settings(config, ()))
        return Unsaid(host_of(settings.get(wanted)), None if self.agents_md is None else _hash(self.agents_md))


def _configured(home: str) -> Config:
    with suppress(OSError, ValueError):  # Codex itself reports a file that it cannot use.
        return tomllib.loads(Path(home, "config.toml").read_text("utf-8-sig"))
    return {}


def _hash(paths: Sequence[str]) -> str | None:
    with suppress(OSError):
        text = "\n\n".join(Path(path).read_text("utf-8-sig", "replace") for path in paths)
        return text and text_hash(text)
    return None


def _settings(config: Config, above: tuple[str, ...]) -> Iterator[tuple[object, object]]:
    for key, value in config.items():
        keys = (*above, *key.split("."))  # Codex takes dotted keys
        if isinstance(value, Mapping) and len(keys) < _DEEPEST:
            yield from _settings(value, keys)
        else:
            yield keys, value
