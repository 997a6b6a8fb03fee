"""The parts of a thread's set-up that neither the wire nor a rollout holds."""

import tomllib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from harnesslog.normalize.setups import host_of, text_hash

_DEEPEST = 3


def configured(home: str) -> Mapping[str, object]:
    with suppress(OSError, ValueError):  # Codex will say so
        return tomllib.loads(Path(home, "config.toml").read_text("utf-8-sig"))
    return {}


def api_hosts(*configs: Mapping[str, object]) -> dict[str, str]:
    """By provider. A later configuration overrides an earlier one."""
    hosts = {}
    for config in configs:
        for keys, value in _settings(config, ()):
            match keys:
                case ("model_providers", provider, "base_url") if host := host_of(value):
                    hosts[provider] = host
                case ("openai_base_url",) if host := host_of(value):
                    hosts["openai"] = host
    return hosts


def agents_md_hash(paths: Iterable[str]) -> str | None:
    """For an ephemeral thread, of whose AGENTS.md files the wire gives only the paths."""
    with suppress(OSError):
        text = "\n\n".join(Path(path).read_text("utf-8-sig", "replace") for path in paths)
        return text and text_hash(text)
    return None


def _settings(config: Mapping[str, object], above: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], object]]:
    for key, value in config.items():
        keys = (*above, *key.split("."))  # Codex takes dotted keys
        if isinstance(value, Mapping) and len(keys) < _DEEPEST:
            yield from _settings(value, keys)
        else:
            yield keys, value
