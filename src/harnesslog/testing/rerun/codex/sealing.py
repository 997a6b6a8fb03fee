"""Points each Codex process at the replay's model, with a home that has the user's settings and no login."""

import dataclasses
import json
import os
import shutil
import tempfile
import tomllib
import zlib
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, NamedTuple

from harnesslog.harnesses.codex import sdk, tap
from harnesslog.harnesses.codex.files import find_rollout
from harnesslog.normalize.codex.requests import OPEN_A_THREAD
from harnesslog.testing.cassette.codex import Codex, launch_of
from harnesslog.testing.cassette.patching import Arguments, Call, Keywords, apply
from harnesslog.testing.cassette.tape import Json
from harnesslog.testing.environment import DUMMY_KEY
from harnesslog.testing.rerun.codex.adapter import ADAPTER
from harnesslog.testing.rerun.codex.settings import Providers, forced, parsed, toml
from harnesslog.testing.rerun.homes import is_throwaway, mirror, past_proxies
from harnesslog.testing.rerun.session import LAUNCH, Rerun
from harnesslog.testing.rerun.sources import Launch

_SEAL = "_harnesslog_seal"
# Codex writes its own skills into skills/.system.
_SETTINGS = ("hooks.json", "AGENTS*.md", "hooks", "rules", "prompts", "agents", "plugins", "skills/[!.]*")
_CREDENTIALS = ("CODEX_API_KEY", "CODEX_ACCESS_TOKEN", "OPENAI_ORGANIZATION", "OPENAI_PROJECT")


class _Seal(NamedTuple):
    providers: Providers
    home: Path
    scratch: Path


class _Seams:
    def __init__(self, rerun: Rerun, stack: ExitStack) -> None:
        self._rerun = rerun
        self._stack = stack

    def made(self, wrapped: Call, client: Any, args: Arguments, kwargs: Keywords) -> None:
        """Points a client at the replay as it is created, because the tap may look for its home before `start` runs."""
        wrapped(*args, **kwargs)
        self._seal(client)

    def start(self, wrapped: Call, client: Any, args: Arguments, kwargs: Keywords) -> Any:
        if sdk.process_of(client) is None:
            self._seal(client)
        return wrapped(*args, **kwargs)

    def write(self, wrapped: Call, client: Any, args: Arguments, kwargs: Keywords) -> Any:
        [message] = *args, *kwargs.values()
        if Codex().is_prompt(message):
            self._rerun.check_prompt("codex", client)
        if seal := getattr(client, _SEAL, None):
            self._rerun.note_sent(ADAPTER, client, message)
            method, params = message.get("method"), message.get("params") or {}
            if method in OPEN_A_THREAD:
                message = {**message, "params": self._thread(seal, params)}
            elif method == "account/login/start":
                if params.get("type") != "apiKey":
                    raise self._rerun.director.fail("The program logs in to an account, which a replay must not use.")
                message = {**message, "params": {**params, "apiKey": DUMMY_KEY}}
        return wrapped(message)

    def _thread(self, seal: _Seal, params: Json) -> Json:
        params = params.copy()
        if params.get("modelProvider"):
            params["modelProvider"] = seal.providers.choose(params["modelProvider"])
        # The thread may have begun before the block, so copy it from the real home.
        thread = str(params.get("threadId"))
        if not find_rollout(str(seal.scratch), thread) and (path := find_rollout(str(seal.home), thread)):
            target = seal.scratch / Path(path).relative_to(seal.home)
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(path, target)
            # Otherwise Codex would go on with the provider that the thread had before.
            with target.open("rb") as rollout:
                provider = json.loads(rollout.readline()).get("payload", {}).get("model_provider")
            params["modelProvider"] = params.get("modelProvider") or seal.providers.choose(provider)
        if params.get("config") or params.get("modelProvider"):
            own = seal.providers.without(params.get("config") or {})
            params["config"] = {**own, "model_providers": seal.providers.tables()}
        return params

    def _new_home(self, env: Mapping[str, str], otherwise: Path) -> Path:
        """Creates a scratch home outside Codex's own temporary folder.

        Codex does not install its helper programs in a home under that folder, so commands would lack `apply_patch`.
        """
        own = Path(env.get("TMPDIR") or "/tmp").resolve()
        places = (place for place in (otherwise, Path("/tmp"), Path("/var/tmp")) if os.access(place, os.W_OK))
        place = next((place for place in places if not place.resolve().is_relative_to(own)), otherwise)
        home = Path(tempfile.mkdtemp(prefix="harnesslog-", dir=place)).resolve()
        self._stack.callback(shutil.rmtree, home, ignore_errors=True)
        return home

    def _seal(self, client: Any) -> None:
        if getattr(client, LAUNCH, (None,))[0] is self._rerun:
            return
        config, model = client.config, self._rerun.model(ADAPTER)
        if config.launch_args_override is not None:
            raise self._rerun.director.fail("With launch_args_override, Codex cannot be kept from the real model.")
        options, folders, env = launch_of(config)
        self._rerun.add_secrets(env)
        home = Path(str(folders["config"]))
        state = model.root / f"state-{zlib.crc32(os.fsencode(home)):08x}"
        # Each process gets its own home, because two that start in the same new home corrupt each other's skills.
        seal = _Seal(Providers(model.url), home, self._new_home(env, model.root))
        state.mkdir(exist_ok=True)
        settings = _furnish(
            seal, home if is_throwaway(home, "CODEX_HOME", config.env, self._rerun.temporary) else state
        )
        overrides = [
            each for override in config.config_overrides for each in seal.providers.without(parsed(override)).items()
        ]
        # The provider is set on the command line, so that no system file can choose one that still reaches a real
        # model.
        provider = dict(overrides).get("model_provider") or settings.get("model_provider") or "openai"
        ours = {**forced(model.url), "model_provider": provider, "model_providers": seal.providers.tables()}
        if "plugins" not in settings:  # Otherwise Codex would fetch its catalogue of plugins.
            ours["features.plugins"] = False
        variables = {
            **dict.fromkeys(_CREDENTIALS, ""),
            **past_proxies(env),
            "CODEX_HOME": str(seal.scratch),
            "CODEX_SQLITE_HOME": str(state),
            "OPENAI_API_KEY": DUMMY_KEY,
            "OPENAI_BASE_URL": model.url,
        }
        client.config = dataclasses.replace(
            config,
            env={**(config.env or {}), **variables},
            config_overrides=tuple(f"{key}={toml(value)}" for key, value in [*overrides, *ours.items()]),
        )
        places = self._rerun.surroundings(folders | {"config": seal.scratch}, env)
        vars(client).update({LAUNCH: (self._rerun, Launch(options, places, [])), _SEAL: seal})
        self._stack.callback(vars(client).update, {"config": config, _SEAL: None})


def _furnish(seal: _Seal, history: Path) -> Json:
    """Copies the user's settings into the scratch home, and returns those of config.toml."""
    mirror(seal.home, seal.scratch, _SETTINGS)
    with suppress(OSError):
        (history / "sessions").mkdir(exist_ok=True)
    with suppress(OSError):
        (seal.scratch / "sessions").symlink_to(history / "sessions", target_is_directory=True)
    settings: Json = {}
    with suppress(FileNotFoundError):
        settings = seal.providers.without(tomllib.loads((seal.home / "config.toml").read_text("utf-8-sig")))
    lines = (f"{toml(key)} = {toml(_moved(key, value, seal))}\n" for key, value in settings.items())
    (seal.scratch / "config.toml").write_text("".join(lines), "utf-8")
    return settings


def _moved(key: str, value: Any, seal: _Seal) -> Any:
    """Adjusts the paths in a setting for the scratch home.

    A relative path starts at the real home, and a trusted hook is identified by the path of the file that holds it.
    """
    if isinstance(value, dict):
        home, scratch = (f"{folder}{os.sep}" for folder in (seal.home, seal.scratch))
        return {
            name.replace(home, scratch) if key == "state" else name: _moved(name, item, seal)
            for name, item in value.items()
        }
    is_relative = isinstance(value, str) and key.rpartition("_")[2] in ("file", "json") and not value.startswith("~")
    return str(seal.home / value) if is_relative else value


def install(rerun: Rerun, stack: ExitStack) -> None:
    own = _Seams(rerun, stack)
    apply(sdk.rerun_seams(made=own.made, start=own.start, write=own.write), tap.seams, stack)
