"""Points each Claude Code process at the replay's model, with a home that has the user's settings and no login."""

import dataclasses
import json
import os
import re
import shutil
import zlib
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

from harnesslog.harnesses.claude import sdk, tap
from harnesslog.harnesses.claude.files import projects_folder, with_settings
from harnesslog.testing.cassette.claude import Claude, launch_of
from harnesslog.testing.cassette.patching import Arguments, Call, Keywords, apply
from harnesslog.testing.environment import DUMMY_KEY
from harnesslog.testing.rerun.claude.adapter import ADAPTER
from harnesslog.testing.rerun.homes import is_throwaway, mirror, past_proxies
from harnesslog.testing.rerun.session import LAUNCH, Rerun
from harnesslog.testing.rerun.sources import Launch
from harnesslog.testing.rerun.steps import MOST_RETRIES

_HOME = "CLAUDE_CONFIG_DIR"
_SETTINGS = ("settings.json", "CLAUDE.md", "rules", "skills", "agents", "commands", "hooks", "output-styles", "plugins")
_OF_THE_STATE = ("mcpServers", "projects")  # The rest of .claude.json belongs to the account.
# Bedrock and Vertex stay switched on, because model names and tools depend on them, and the replay's model serves both.
_BLANKED = re.compile(
    r"ANTHROPIC_(?!\w*MODEL|BETAS|VERTEX_PROJECT_ID)\w+|AWS_BEARER_TOKEN_BEDROCK|CLAUDE_SECURESTORAGE_CONFIG_DIR"
    r"|CLAUDE_CODE_USE_(?:FOUNDRY|MANTLE|GATEWAY|ANTHROPIC_\w+)"
    r"|CLAUDE_CODE_\w*(?:OAUTH|API_KEY|_AUTH_|ACCESS_TOKEN|IDENTITY_TOKEN|MODEL_SOCKET|BASE_URL)\w*"
)
_CHOOSES_A_MODEL = re.compile(
    r"\w+_MODEL|CLAUDE_CODE_USE_(?:BEDROCK|VERTEX)|CLOUD_ML_REGION|ANTHROPIC_VERTEX_PROJECT_ID"
)
_NO_HELPERS = dict.fromkeys(("apiKeyHelper", "awsAuthRefresh", "awsCredentialExport", "gcpAuthRefresh"), "")


class _Seams:
    def __init__(self, rerun: Rerun) -> None:
        self._rerun = rerun
        self._homes: dict[str, str] = {}  # Maps each scratch home to the real one.

    async def connects(self, wrapped: Call, transport: Any, args: Arguments, kwargs: Keywords) -> Any:
        if getattr(transport, LAUNCH, (None,))[0] is not self._rerun:
            options = sdk.cli_options(transport)
            settings, folders, env = launch_of(options)
            self._rerun.add_secrets(env)
            sealed = self._sealed(options, env)
            folders["config"] = sealed.env[_HOME]
            sdk.set_cli_options(transport, sealed)
            setattr(transport, LAUNCH, (self._rerun, Launch(settings, self._rerun.surroundings(folders, env), [])))
        return await wrapped(*args, **kwargs)

    async def initializes(self, wrapped: Call, query: Any, args: Arguments, kwargs: Keywords) -> Any:
        if sdk.cli_options(sdk.transport_of(query)) is None:
            raise self._rerun.director.fail("A transport of the program's own cannot be kept from the real model.")
        return await wrapped(*args, **kwargs)

    async def writes(self, wrapped: Call, transport: Any, args: Arguments, kwargs: Keywords) -> Any:
        if Claude().is_prompt(message := json.loads(*args, *kwargs.values())):
            self._rerun.check_prompt("claude", transport)
        self._rerun.note_sent(ADAPTER, transport, message)
        return await wrapped(*args, **kwargs)

    def mirrors(self, wrapped: Call, batcher: Any, args: Arguments, kwargs: Keywords) -> Any:
        """Maps a path in the scratch home to the real home, since a session store takes only files in that one."""
        path, *rest = args
        for scratch, home in self._homes.items():
            path = path.replace(scratch, home)
        return wrapped(path, *rest, **kwargs)

    def seeds(self, wrapped: Call, _: Any, args: Arguments, kwargs: Keywords) -> None:
        """Copies only the settings into the home that the SDK makes to resume from a store, and not the login."""
        target, own = args
        _furnish({**os.environ, **own}, ".", Path(target))

    def _sealed(self, options: Any, env: Mapping[str, str]) -> Any:
        cwd, url = os.path.abspath(options.cwd or "."), self._rerun.model(ADAPTER).url
        given = options.settings or options.extra_args.get("settings")
        merged = with_settings(env, cwd, options.setting_sources, given)
        forced = {
            **{name: "" for name in merged if _BLANKED.fullmatch(name)},
            **{f"ANTHROPIC{cloud}_BASE_URL": url for cloud in ("", "_BEDROCK", "_VERTEX")},
            **past_proxies(merged),
            "ANTHROPIC_API_KEY": DUMMY_KEY,
            "CLAUDE_CODE_SKIP_BEDROCK_AUTH": "1",
            "CLAUDE_CODE_SKIP_VERTEX_AUTH": "1",
            "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
            # With this no settings file, not even a managed one, can choose the provider, its address or a key.
            "CLAUDE_CODE_PROVIDER_MANAGED_BY_HOST": "1",
            _HOME: self._home(options, env, cwd),
        }
        kept = {name: value for name, value in merged.items() if _CHOOSES_A_MODEL.fullmatch(name)}
        retries = {"CLAUDE_CODE_MAX_RETRIES": env.get("CLAUDE_CODE_MAX_RETRIES") or str(MOST_RETRIES)}
        options = dataclasses.replace(options, env={**options.env, **retries, **kept, **forced})
        fetches = any(call.name == "WebFetch" for run in self._rerun.recorded for call in run.tools)
        if fetches or any(merged.get(name) != env.get(name) for name in forced):
            return _with_own_settings(options, given, cwd, forced)
        return options

    def _home(self, options: Any, env: Mapping[str, str], cwd: str) -> str:
        home = Path(projects_folder(env, cwd)).parent
        if is_throwaway(home, _HOME, options.env, self._rerun.temporary) and not (home / ".credentials.json").exists():
            return str(home)
        scratch = self._rerun.model(ADAPTER).root / f"home-{zlib.crc32(os.fsencode(home)):08x}"
        if str(scratch) not in self._homes:
            self._homes[str(scratch)] = str(home)
            _furnish(env, cwd, scratch)
        # The session may have begun before the block, so copy it from the real home.
        if re.fullmatch(r"[\w-]+", session := str(options.resume or "")):
            for path in home.glob(f"projects/*/{session}.jsonl"):
                if not (target := scratch / path.relative_to(home)).exists():
                    target.parent.mkdir(parents=True, exist_ok=True)
                    shutil.copy(path, target)
        return str(scratch)


def _furnish(env: Mapping[str, str], cwd: str, scratch: Path) -> None:
    home = Path(projects_folder(env, cwd)).parent
    mirror(home, scratch, _SETTINGS)
    with suppress(OSError, ValueError, TypeError):
        state = json.loads(((home if env.get(_HOME) else home.parent) / ".claude.json").read_bytes())
        (scratch / ".claude.json").write_text(json.dumps({key: state[key] for key in _OF_THE_STATE if key in state}))


def _with_own_settings(options: Any, given: object, cwd: str, forced: Mapping[str, str]) -> Any:
    """Puts the forced variables into the settings on the command line, which win over files and the environment."""
    text = str(given or "{}")
    settings = json.loads(text if text.lstrip().startswith("{") else Path(cwd, text).read_text("utf-8-sig"))
    # Without this, WebFetch asks the provider whether it may fetch from a host.
    settings |= {**_NO_HELPERS, "env": {**settings.get("env", {}), **forced}, "skipWebFetchPreflight": True}
    flags = {name: value for name, value in options.extra_args.items() if name != "settings"}
    return dataclasses.replace(options, settings=json.dumps(settings), extra_args=flags)


def install(rerun: Rerun, stack: ExitStack) -> None:
    own = _Seams(rerun)
    seams = sdk.rerun_seams(
        connects=own.connects, initializes=own.initializes, writes=own.writes, mirrors=own.mirrors, seeds=own.seeds
    )
    apply(seams, tap.seams, stack)
