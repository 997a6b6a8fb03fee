"""A scripted Anthropic Messages API, and the settings that let Claude Code reach nothing else."""

import json
import re
from pathlib import Path
from typing import TYPE_CHECKING, Any

from harnesslog.testing.apis import Api, messages
from harnesslog.testing.environment import DUMMY_KEY, blanks
from harnesslog.testing.ledger import Ledger
from harnesslog.testing.script import HttpError, Json, Request, Script
from harnesslog.testing.server import ScriptedModel

if TYPE_CHECKING:
    from claude_agent_sdk import ClaudeAgentOptions

_MODEL_CALL = re.compile(r"/v1/messages$|/model/(?P<bedrock>.+)/invoke|/models/(?P<vertex>.+):\w*[rR]awPredict")


class ScriptedClaude(ScriptedModel):
    """The Messages API, on Anthropic's, Bedrock's and Vertex's paths.

    Its lanes are "main", "subagent", "compact", "helper", and NAME for a system prompt with "You are the NAME agent".
    """

    @property
    def config_dir(self) -> Path:
        """Claude Code's own folder, which holds the transcripts."""
        return self.root / "claude"

    def options(self, **overrides: Any) -> "ClaudeAgentOptions":
        """Returns `ClaudeAgentOptions` that point Claude at this model, with a temporary home and a dummy key.

        `overrides` are further options. Their `env` is added to the model's environment, and does not replace it.
        """
        from claude_agent_sdk import ClaudeAgentOptions

        from harnesslog.harnesses.claude import sdk

        env = {**blanks(), "CLAUDE_CODE_ENTRYPOINT": "sdk-py", **self.environ(), **overrides.pop("env", {})}
        defaults: Json = {"cwd": str(self.cwd), "allowed_tools": ["Bash", "Read", "Agent"], "setting_sources": []}
        if sdk.DEFAULTS_TO_AUTO_MODE:  # Auto mode makes model requests of its own, which no script expects.
            defaults["permission_mode"] = "default"
        return ClaudeAgentOptions(**{**defaults, **overrides}, env=env)

    def _prepare(self) -> None:
        self.config_dir.mkdir(mode=0o700, exist_ok=True)

    def _variables(self) -> dict[str, str]:
        return {
            "ANTHROPIC_BASE_URL": self.url,
            "ANTHROPIC_BEDROCK_BASE_URL": self.url,
            "ANTHROPIC_VERTEX_BASE_URL": self.url,
            "ANTHROPIC_API_KEY": DUMMY_KEY,
            "CLAUDE_CODE_SKIP_BEDROCK_AUTH": "1",
            "CLAUDE_CODE_SKIP_VERTEX_AUTH": "1",
            "CLAUDE_CONFIG_DIR": str(self.config_dir),
            "CLAUDE_CODE_TMPDIR": str(self.root / "tmp"),
            "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
        }

    def _route(self, request: Request) -> tuple[Api, str | None] | tuple[int, Json]:
        if re.search("count[_-]tokens", request.path):
            return 200, {"input_tokens": 7}
        if route := _MODEL_CALL.search(request.path):
            return messages, route["bedrock"] or route["vertex"] or request.body.get("model")
        return 404, messages.error_body(HttpError(404, "Not served by the scripted model."))

    def _lane(self, request: Request) -> str:
        if "compact" in self._lanes and is_compaction(request):
            return "compact"
        for name in re.findall(r"You are the ([\w-]+) agent", json.dumps(request.body.get("system", ""))):
            if name in self._lanes:
                return str(name)
        if "x-claude-code-agent-id" in request.headers:
            return "subagent"
        if "helper" in self._lanes and not offers_tools(request):
            return "helper"
        return "main"


def is_compaction(request: Request) -> bool:
    prompts = [message for message in request.body.get("messages", []) if message.get("role") == "user"]
    content = prompts[-1].get("content") if prompts else None
    said = [block.get("text") for block in content] if isinstance(content, list) else content  # and no tool's result
    return all(words in json.dumps(said) for words in ("create a detailed summary of", "<summary>"))


def offers_tools(request: Request) -> bool:
    """Claude Code's side requests, such as a search or a prompt hook, offer the model none of the agent's tools."""
    return any("input_schema" in tool for tool in request.body.get("tools", []))


def scripted_turn(script: Script, prompt: str) -> Ledger:
    """Plays one turn for `harnesslog doctor`."""
    import anyio
    from claude_agent_sdk import query

    async def ask() -> None:
        async for _ in query(prompt=prompt, options=model.options()):
            pass

    with ScriptedClaude(script) as model:
        anyio.run(ask)
    return model.ledger
