"""The parts of a run's set-up that only the program's options, or its command line, hold."""

import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec

from harnesslog.harnesses.claude.files import is_on
from harnesslog.normalize.claude.setup import Options
from harnesslog.normalize.setups import host_of, text_hash

PROMPT_FLAGS = ("system-prompt", "system-prompt-file", "append-system-prompt", "append-system-prompt-file")
_SHAPING = ("allowed_tools", "disallowed_tools", "thinking", "max_thinking_tokens", "output_format")
_CLOUDS = ("BEDROCK", "VERTEX", "FOUNDRY")


def of_options(options: Any, cwd: str, env: Mapping[str, str] | None) -> Options:
    """`env` is None for a transport of the program's own, whose process may be anywhere."""
    flags, prompt = dict(getattr(options, "extra_args", None) or {}), getattr(options, "system_prompt", None)
    match prompt:
        case str(text) | {"prompt": str(text)}:
            flags["system-prompt"] = text
        case {"path": path}:
            flags["system-prompt-file"] = path
        case {"append": str(text)}:
            flags["append-system-prompt"] = text
    given = of_flags({"effort": getattr(options, "effort", None)} | flags, cwd, env)
    given.keeps_prompt = not (isinstance(prompt, Mapping) and prompt.get("snapshot") is False)
    if agents := getattr(options, "agents", None):
        given.agent_hashes = {name: _hash(_without_servers(agent), cwd) for name, agent in agents.items()}
    shaping = {name: getattr(options, name, None) for name in _SHAPING}
    shaping |= {name: sorted(shaping[name] or ()) for name in ("allowed_tools", "disallowed_tools")}
    shaping["preset"] = isinstance(prompt, Mapping) and prompt.get("preset")
    given.option_hashes = {name: _hash(value, cwd) for name, value in shaping.items() if value}
    return given


def of_flags(flags: Mapping[str, Any], cwd: str, env: Mapping[str, str] | None) -> Options:
    texts = []
    for name in filter(flags.get, PROMPT_FLAGS):
        if not name.endswith("-file"):
            texts.append(str(flags[name]))
        elif os.path.isfile(path := Path(cwd, flags[name])):  # reading a pipe would take the prompt from the CLI
            with suppress(OSError):
                texts.append(path.read_text("utf-8-sig", "replace"))
    effort = flags.get("effort")
    return Options("\n\n".join(texts), effort=effort and str(effort), api_host=_api_host(env) if env else None)


def _api_host(env: Mapping[str, str]) -> str | None:
    if cloud := next((name for name in _CLOUDS if is_on(env, f"CLAUDE_CODE_USE_{name}")), None):
        return host_of(env.get(f"ANTHROPIC_{cloud}_BASE_URL"))
    return host_of(env.get("ANTHROPIC_BASE_URL") or "https://api.anthropic.com")


def _without_servers(agent: Any) -> dict[str, Any]:
    """Leaves out an agent's MCP servers, since their credentials change from run to run."""
    return {name: value for name, value in vars(agent).items() if value is not None and name != "mcpServers"}


def _hash(value: object, cwd: str) -> str:
    return text_hash(msgspec.json.encode(value, order="sorted", enc_hook=str).decode(), cwd)
