"""A scripted OpenAI API, and the settings that let Codex reach nothing else."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Any

from harnesslog.testing.apis import Api, chat, responses
from harnesslog.testing.environment import DUMMY_KEY, blanks
from harnesslog.testing.ledger import Ledger
from harnesslog.testing.script import HttpError, Json, Request, Script
from harnesslog.testing.server import ScriptedModel

if TYPE_CHECKING:
    from openai_codex import CodexConfig

_LANES = {"collab_spawn": "subagent", "guardian": "reviewer"}

# The sandbox is off because many containers cannot start it, and the only commands are the script's own.
# Every feature that would contact another host is off too.
_CONFIG = """\
model_provider = "scripted"
openai_base_url = "{url}"
sandbox_mode = "danger-full-access"
check_for_update_on_startup = false
cli_auth_credentials_store = "file"
mcp_oauth_credentials_store = "file"
analytics.enabled = false
feedback.enabled = false

[features]
plugins = false
remote_plugin = false
apps = false
enable_request_compression = false
shell_snapshot = false

[model_providers.scripted]
name = "Scripted"
base_url = "{url}"
env_key = "OPENAI_API_KEY"
wire_api = "responses"
"""


class ScriptedCodex(ScriptedModel):
    """The Responses and Chat Completions APIs, for Codex and for the `openai` client.

    Its lanes are "main", "subagent", "reviewer" and "compact".
    """

    websocket_status = 426
    """The answer to a WebSocket handshake. With 426, Codex's built-in provider falls back to HTTP at once."""

    @property
    def url(self) -> str:
        return f"{super().url}/v1"

    @property
    def codex_home(self) -> Path:
        """Codex's own folder, which holds its config.toml and the rollouts."""
        return self.root / "codex"

    def config(self, *config_overrides: str, **overrides: Any) -> "CodexConfig":
        """Returns a `CodexConfig` that points Codex at this model, with a temporary home and a dummy key.

        `config_overrides` are "key=value" settings, and `overrides` are fields of `CodexConfig`. Their `env` is added
        to the model's environment, and does not replace it.
        """
        from openai_codex import CodexConfig

        env = {**blanks(), **self.environ(), **overrides.pop("env", {})}
        settings = (*config_overrides, *overrides.pop("config_overrides", ()))
        fields: Json = {"cwd": str(self.cwd), **overrides}
        return CodexConfig(**fields, config_overrides=settings, env=env)

    def _prepare(self) -> None:
        self.codex_home.mkdir(mode=0o700, exist_ok=True)
        (self.codex_home / "config.toml").write_text(_CONFIG.format(url=self.url))

    def _variables(self) -> dict[str, str]:
        return {
            "OPENAI_BASE_URL": self.url,
            "OPENAI_API_KEY": DUMMY_KEY,
            "CODEX_HOME": str(self.codex_home),
            "CODEX_SQLITE_HOME": str(self.codex_home),
        }

    def _route(self, request: Request) -> tuple[Api, str | None] | tuple[int, Json]:
        status = 404
        if "upgrade" in request.headers:
            status = self.websocket_status
        elif request.path.endswith("/responses"):
            return responses, request.body.get("model")
        elif request.path.endswith("/chat/completions"):
            return chat, request.body.get("model")
        return status, responses.error_body(HttpError(status, "Not served by the scripted model."))

    def _lane(self, request: Request) -> str:
        if "compact" in self._lanes and turn_metadata(request).get("request_kind") == "compaction":
            return "compact"
        kind = request.headers.get("x-openai-subagent", "main")
        return _LANES.get(kind, kind)


def turn_metadata(request: Request) -> Json:
    return dict(json.loads(request.headers.get("x-codex-turn-metadata", "{}")))


def scripted_turn(script: Script, prompt: str) -> Ledger:
    """Plays one turn for `harnesslog doctor`."""
    from openai_codex import Codex

    with ScriptedCodex(script) as model, Codex(model.config()) as codex:
        codex.thread_start().run(prompt)
    return model.ledger
