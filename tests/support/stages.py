"""One way to drive either harness on its real binary, and to see its runs both live and imported."""

import asyncio
import json
from dataclasses import dataclass, field

from claude_agent_sdk import ClaudeSDKClient
from openai_codex import Codex

import harnesslog
from harnesslog.sinks import MemorySink
from harnesslog.testing import ScriptedClaude, ScriptedCodex
from tests.scenarios.checker import invariants
from tests.support.recording import turn


class OnClaude:
    name, Model, notes, skills = "claude", ScriptedClaude, "CLAUDE.md", ".claude/skills"

    def ask(self, model, /, *prompts, instructions=None, resume=None, **options):
        async def main():
            settings = {"setting_sources": ["project"], "system_prompt": instructions, "resume": resume, **options}
            async with ClaudeSDKClient(model.options(**settings)) as client:
                return [(await turn(client, prompt))[-1].session_id for prompt in prompts][-1]

        return asyncio.run(main())

    def set_hooks(self, model, hooks):
        (model.cwd / ".claude").mkdir(exist_ok=True)
        (model.cwd / ".claude/settings.json").write_text(hooks)
        return {}

    def server(self, name, command, *args):
        return {"mcp_servers": {name: {"command": command, "args": list(args), "env": {"TOKEN": "of-the-server"}}}}

    def history(self, model):
        return model.config_dir / "projects"


class OnCodex:
    name, Model, notes, skills = "codex", ScriptedCodex, "AGENTS.md", ".agents/skills"

    def ask(self, model, /, *prompts, instructions=None, resume=None, overrides=(), **options):
        with Codex(model.config(*overrides)) as client:
            options["developer_instructions"] = instructions
            thread = client.thread_resume(resume, **options) if resume else client.thread_start(**options)
            for prompt in prompts:
                thread.run(prompt)
            return thread.id

    def set_hooks(self, model, hooks):
        (model.codex_home / "hooks.json").write_text(hooks)
        return {"config": {"bypass_hook_trust": True}}

    def server(self, name, command, *args):
        settings = {"command": command, "args": args, "env.TOKEN": "of-the-server"}
        return {"overrides": [f"mcp_servers.{name}.{key}={json.dumps(value)}" for key, value in settings.items()]}

    def history(self, model):
        return model.codex_home / "sessions"


@dataclass
class Seen:
    model: object
    runs: list = field(default_factory=list)
    imported: list = field(default_factory=list)
    heard: list = field(default_factory=list)  # by `on_warning`

    @property
    def run(self):
        [run] = self.runs
        return run

    @property
    def both(self):
        assert len(self.runs) == len(self.imported)
        return [*self.runs, *self.imported]


@dataclass
class Stage:
    harness: object

    def __call__(
        self,
        script,
        *prompts,
        files=None,
        commands=None,
        hook_timeout=2,
        scope=None,
        recorder=None,
        then=None,
        **options,
    ):
        """`commands` are hooks, by event. `then(model, session)` may go on with the session."""
        harness, sink = self.harness, MemorySink()
        with harness.Model(script) as model:
            seen = Seen(model)
            write(model.cwd, files or {})
            if commands:
                hooks = {
                    e: [{"hooks": [{"type": "command", "command": c, "timeout": hook_timeout}]}]
                    for e, c in commands.items()
                }
                options |= harness.set_hooks(model, json.dumps({"hooks": hooks}))
            settings = {"on_warning": seen.heard.append, **(recorder or {})}
            with harnesslog.instrument([sink], **settings) as active, harnesslog.scope(**scope or {}):
                session = harness.ask(model, *prompts or ["Do it."], **options)
                if then:
                    then(model, session)
                assert active.close(60)
            seen.runs = sorted(sink.runs, key=lambda run: run.started_at)
            if any(harness.history(model).rglob("*.jsonl")):
                harnesslog.import_runs([harness.history(model)], sinks=[sink := MemorySink()], jobs=1)
                seen.imported = sorted(sink.runs, key=lambda run: run.started_at)
        assert [fault for run in seen.runs for fault in invariants(run)] == []
        return seen


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def warned(run):
    return {warning.type: warning.severity for warning in run.warnings}


def acts(run):
    return [(hook.event, hook.outcome, hook.message) for hook in run.hooks]
