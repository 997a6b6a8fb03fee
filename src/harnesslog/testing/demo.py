"""The agents of `harnesslog demo`: ordinary SDK code on the real binaries, with scripted models behind them.

The command runs this module in a process of its own, with a clean environment, and names a file for the runs.
"""

import asyncio
import sys
import uuid
from contextlib import suppress
from pathlib import Path
from typing import Any

from claude_agent_sdk import AgentDefinition, ClaudeAgentOptions, ClaudeSDKClient, query
from openai_codex import Codex, CodexError

from harnesslog.runtime.recorder import instrument
from harnesslog.runtime.scopes import Scope
from harnesslog.sinks import JsonlSink
from harnesslog.testing.claude import ScriptedClaude
from harnesslog.testing.codex import ScriptedCodex
from harnesslog.testing.script import Forever, HttpError, Reply, Shell, Step, Thinking, Tokens, Tool, call, say, shell

MODEL = "claude-sonnet-5-6"
CART = "def total(prices, discount=0):\n    return sum(prices) * discount\n"
CHECK = """\
if grep -q '(1 - discount)' cart.py; then echo '1 passed'; else echo 'FAILED total([10, 5]) is 0, not 15'; exit 1; fi
"""
TICKET = "<h1>Wrong total</h1><p>My cart says <b>$0.00</b> & I cannot pay.</p><script>alert('ticket')</script>\n"
MIGRATE = "echo 'permission denied for table orders' >&2; exit 1\n"
NOTES = "*** Begin Patch\n*** Add File: RELEASE.md\n+# 1.4.1\n+\n+- Cart totals apply the discount.\n*** End Patch\n"


def spent(step: int, output: int, reasoning: int = 0) -> dict[str, Any]:
    """The options of a reply whose context has grown with each step, most of it read from the cache."""
    cached, fresh = (3600 + 700 * step, 700) if step else (0, 4300)
    return {"usage": Tokens(cached + fresh + 12, output, cached, fresh, reasoning), "delay": 0.25}


def lay_out(folder: Path) -> None:
    for name, text in {"cart.py": CART, "check.sh": CHECK, "ticket.html": TICKET}.items():
        (folder / name).write_text(text)


async def ask(prompt: str, options: ClaudeAgentOptions) -> None:
    # The demo shows the record, so the exception is not needed. An old SDK raises a plain `Exception`.
    with suppress(Exception):
        async for _ in query(prompt=prompt, options=options):
            pass


async def fix_a_bug() -> None:
    """Tools, a subagent, an edit and a cost, then a second turn on the same client."""

    def read(name: str) -> Tool:
        return Tool("Read", {"file_path": str(model.cwd / name)})

    def edit(_: object) -> Reply:
        change = {"file_path": str(model.cwd / "cart.py"), "old_string": "* discount", "new_string": "* (1 - discount)"}
        return Reply(["The discount is used as the multiplier.", Tool("Edit", change)], **spent(2, 160))

    brief = {"description": "Find the cause", "prompt": "Why is a cart's total 0?", "subagent_type": "investigator"}
    plan = Thinking("I should see the failure before I change anything.")
    script: dict[str, list[Any]] = {
        "main": [
            lambda _: Reply([plan, read("ticket.html"), Shell("sh check.sh")], **spent(0, 210, reasoning=90)),
            call("Agent", {**brief, "run_in_background": False}, **spent(1, 120)),
            edit,
            shell("sh check.sh", **spent(3, 60)),
            say("Fixed: `total` multiplied by the discount and not by what is left. The check passes.", **spent(4, 45)),
            say("Sorry for the trouble. Your cart shows the right total again, and you can pay.", **spent(5, 30)),
        ],
        "subagent": [
            shell("grep -n discount cart.py", **spent(0, 70)),
            lambda _: Reply([read("cart.py")], **spent(1, 55)),
            say("Line 2 of cart.py multiplies by `discount`, which is 0 by default.", **spent(2, 40)),
        ],
    }
    investigator = AgentDefinition("Finds causes", "Find the cause. Change nothing.", model="claude-haiku-5-5")
    with ScriptedClaude(script) as model:
        lay_out(model.cwd)
        options = model.options(
            model=MODEL, allowed_tools=["Bash", "Read", "Edit", "Agent"], agents={"investigator": investigator}
        )
        with Scope({"agent_id": "bug-fixer", "session_id": "ticket-42", "user_id": "u7"}):
            async with ClaudeSDKClient(options) as client:
                for prompt in ("Fix the bug in ticket.html.", "Draft a reply to the customer."):
                    await client.query(prompt)
                    async for _ in client.receive_response():
                        pass


async def retry_when_overloaded() -> None:
    script: list[Step] = [
        HttpError(529, "Overloaded"),
        shell("wc -l cart.py", **spent(0, 50)),
        say("Small: 2 lines.", **spent(1, 9)),
    ]
    with ScriptedClaude(script) as model, Scope({"agent_id": "reviewer", "build": "1.4.0"}):
        lay_out(model.cwd)
        await ask("How large is this change?", model.options(model=MODEL))


async def use_a_bad_key() -> None:
    with ScriptedClaude([Forever(HttpError(401, "invalid x-api-key"))]) as model, Scope({"agent_id": "triage"}):
        await ask("Sort today's tickets.", model.options(model=MODEL, env={"CLAUDE_CODE_MAX_RETRIES": "1"}))


async def claim_success() -> None:
    """A run that completes, and says that all is well, after the same command has failed six times."""
    script = [shell("sh migrate.sh", **spent(step, 40)) for step in range(6)]
    script.append(say("All done. The orders table is migrated.", **spent(6, 12)))
    with ScriptedClaude(script) as model, Scope({"agent_id": "migrator"}):
        (model.cwd / "migrate.sh").write_text(MIGRATE)
        await ask("Migrate the orders table.", model.options(model=MODEL))


def write_release_notes() -> None:
    """Codex's tools, and its cost, which it does not report."""
    script = [
        Reply([Thinking("First, what changed?"), Shell("cat cart.py")], **spent(0, 140, reasoning=64)),
        call("apply_patch", NOTES, **spent(1, 95)),
        say("RELEASE.md describes the fix.", **spent(2, 12)),
    ]
    with ScriptedCodex(script) as model, Codex(model.config()) as codex, Scope({"agent_id": "release-notes"}):
        lay_out(model.cwd)
        codex.thread_start(model="gpt-5.5").run("Write the notes for 1.4.1.")


def lose_a_thread() -> None:
    """A turn that looks fine but is not saved, and a resume that finds nothing."""
    with ScriptedCodex([say("Noted: 3 tickets are open.", **spent(0, 14))]) as model:
        (model.codex_home / "sessions").write_text("")  # a file where the folder belongs
        with Codex(model.config()) as codex, Scope({"agent_id": "nightly", "build": "1.4.0"}):
            codex.thread_start().run("Remember how many tickets are open.")
    with ScriptedCodex([]) as model, Codex(model.config()) as codex, suppress(CodexError):  # noqa: SIM117
        with Scope({"agent_id": "nightly", "build": "1.4.0"}):
            codex.thread_resume(str(uuid.uuid4()))


async def run_all() -> None:
    # The runs of the older build go first, since builds are ordered by their first runs.
    await asyncio.gather(retry_when_overloaded(), asyncio.to_thread(lose_a_thread))
    await asyncio.gather(fix_a_bug(), use_a_bad_key(), claim_success(), asyncio.to_thread(write_release_notes))


def main(path: str) -> None:
    with instrument([JsonlSink(path)]), Scope({"project": "shop", "build": "1.4.1"}):
        asyncio.run(run_all())


if __name__ == "__main__":
    main(sys.argv[1])
