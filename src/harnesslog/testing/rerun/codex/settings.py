"""Rewrites Codex's settings, wherever they are given, so that every provider is the replay's model. No I/O."""

import json
import tomllib
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from harnesslog.testing.cassette.tape import Json
from harnesslog.testing.rerun.steps import MOST_RETRIES

OWN_PROVIDER = "harnesslog"
_BUILT_IN = "openai"
_NOT_DEFINABLE = (_BUILT_IN, "ollama", "lmstudio", "amazon-bedrock")
_KEPT_OF_A_PROVIDER = ("name", "stream_max_retries")  # the name decides how Codex compacts
_DROPPED = ("model_providers", "forced_login_method", "forced_chatgpt_workspace_id", "sqlite_home", "log_dir")


def forced(url: str) -> Json:
    """Returns the settings that a replay forces, by dotted key.

    The features are switched off because each would contact the provider, or change how requests are sent.
    """
    features = ("remote_plugin", "apps", "enable_request_compression")
    return {
        "openai_base_url": url,
        "chatgpt_base_url": url,
        "cli_auth_credentials_store": "file",
        "mcp_oauth_credentials_store": "file",
        "check_for_update_on_startup": False,
        "analytics.enabled": False,
        "feedback.enabled": False,
        **{f"features.{name}": False for name in features},
    }


class Providers:
    """The providers in a replay. Each keeps its key, which the record uses, but not its address or credentials."""

    def __init__(self, url: str) -> None:
        self._url = url
        self._tables: dict[str, Json] = {OWN_PROVIDER: {}}

    def tables(self) -> Json:
        ours = {"base_url": self._url, "wire_api": "responses", "request_max_retries": 0}
        return {
            key: {"name": key, "stream_max_retries": MOST_RETRIES, **own, **ours} for key, own in self._tables.items()
        }

    def choose(self, key: object) -> str:
        if key == _BUILT_IN:
            return _BUILT_IN
        if not isinstance(key, str) or key.startswith(_NOT_DEFINABLE[1:]):
            return OWN_PROVIDER
        self._tables.setdefault(key, {})
        return key

    def without(self, settings: Mapping[str, Any]) -> Json:
        """Returns the settings without those that give the model's address or the user's identity.

        Keys may be dotted.
        """
        kept = {}
        for key, value in settings.items():
            first, *rest = key.split(".")
            if first == "model_providers":
                self._note(_nested(rest, value))
            if first not in _DROPPED and key not in forced("") and not key.endswith("_base_url"):
                kept[key] = self._chosen_in(key, value)
        return kept

    def _chosen_in(self, key: str, value: Any) -> Any:
        if isinstance(value, dict):
            inner = {name: item for name, item in value.items() if not name.endswith("_base_url")}
            is_profile = key.startswith("profiles") or "model_provider" in value
            return (
                {name: self._chosen_in(f"{key}.{name}", item) for name, item in inner.items()} if is_profile else value
            )
        return self.choose(value) if key.rpartition(".")[2] == "model_provider" else value

    def _note(self, providers: Any) -> None:
        for key, table in providers.items() if isinstance(providers, dict) else ():
            if key not in _NOT_DEFINABLE and isinstance(table, dict):
                self._tables.setdefault(key, {}).update(
                    {name: table[name] for name in _KEPT_OF_A_PROVIDER if name in table}
                )


def parsed(override: str) -> Json:
    key, _, value = override.partition("=")
    with suppress(tomllib.TOMLDecodeError):
        return {key.strip(): tomllib.loads(f"value={value}")["value"]}
    return {key.strip(): value.strip().strip("\"'")}  # Codex takes a value that is not TOML for a string


def toml(value: Any) -> str:
    """Returns the value as TOML on one line."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{toml(key)} = {toml(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(toml, value)) + "]"
    return json.dumps(value, ensure_ascii=False) if isinstance(value, str | bool) else str(value)


def _nested(keys: list[str], value: Any) -> Any:
    return {keys[0]: _nested(keys[1:], value)} if keys else value
