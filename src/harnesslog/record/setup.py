"""What a run was given, and what is left of the plan that pays for it."""

from typing import Literal

from pydantic import AwareDatetime, Field

from harnesslog.record.base import Model

ServerStatus = Literal["connected", "pending", "failed", "needs_auth", "disabled"]


class InstructionFile(Model):
    """A file that the harness put into the prompt, such as CLAUDE.md or AGENTS.md."""

    name: str = Field(description="Its path from the working directory, or its bare name if it lies elsewhere.")
    hash: str


class McpServer(Model):
    """An MCP server, without its command, its address and its credentials."""

    name: str
    status: ServerStatus
    error: str | None = Field(default=None, description="Content. Why it failed, where the harness says.")


class Setup(Model):
    """What a run was given besides its prompt. A field is null where the harness did not tell."""

    fingerprint: str = Field(
        description="Equal for equal set-ups, in any folder and without content. It leaves out what a server's "
        "start-up or the model decides: each server's status and error, and the context window."
    )
    instructions: str | None = Field(
        default=None, description="Content. The caller's own system prompt or instructions, never the harness's."
    )
    instructions_hash: str | None = Field(default=None, description="Empty where there are known to be none.")
    instruction_files: list[InstructionFile] | None = None
    tools: list[str] | None = None
    mcp_servers: list[McpServer] | None = None
    skills: list[str] | None = None
    skill_hashes: dict[str, str] = Field(
        default_factory=dict, description="Of what the model is told of each skill before it uses it."
    )
    agents: list[str] | None = Field(default=None, description="The kinds of subagent that it may start.")
    agent_hashes: dict[str, str] = Field(default_factory=dict, description="Of those that are not built in.")
    option_hashes: dict[str, str] | None = Field(
        default=None, description="Of the program's other options that shape what the agent does, by name."
    )
    plugins: list[str] | None = None
    permission_mode: str | None = Field(default=None, description="Claude's mode, or Codex's approval policy.")
    sandbox: str | None = Field(default=None, description="`off`, `on`, or Codex's name for a kind of sandbox.")
    effort: str | None = None
    context_window: int | None = Field(default=None, description="Of the main agent's model, in tokens.")
    api_host: str | None = Field(default=None, description="The model API's host, without port or path.")


class QuotaWindow(Model):
    """One of the periods over which a plan limits its use."""

    name: str = Field(description="The harness's own.")
    minutes: int | None = None
    used: float = Field(description="The share that is used up, from 0 to 1.")
    resets_at: AwareDatetime | None = None
