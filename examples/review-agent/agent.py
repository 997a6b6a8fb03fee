"""The code under test: an agent that reviews a project and fixes what it finds. It knows nothing of harnesslog."""

from datetime import date
from pathlib import Path

import claude_agent_sdk as sdk

INSTRUCTIONS = "You review code. Fix only what is plainly wrong."
OWNERS = {"cart.py": "the payments team"}


async def guard(data, tool_use_id, context):
    if "git push" not in data["tool_input"]["command"]:
        return {}
    denial = {"permissionDecision": "deny", "permissionDecisionReason": "A review never pushes."}
    return {"hookSpecificOutput": {"hookEventName": "PreToolUse", **denial}}


async def remind(data, tool_use_id, context):
    name = Path(data["tool_input"]["file_path"]).name
    return {"hookSpecificOutput": {"hookEventName": "PostToolUse", "additionalContext": f"Lint {name} again."}}


async def permit(tool, arguments, context):
    if tool != "Bash" or arguments.get("command") == "sh lint.sh":
        return sdk.PermissionResultAllow()
    return sdk.PermissionResultDeny(message="A review may only edit and lint.")


@sdk.tool("owner", "Who owns a file", {"path": str})
async def owner(arguments):
    return {"content": [{"type": "text", "text": OWNERS[arguments["path"]]}]}


async def review(project: Path) -> str | None:
    options = sdk.ClaudeAgentOptions(
        cwd=project,
        model="claude-sonnet-5-6",
        system_prompt=f"{INSTRUCTIONS} Today is {date.today()}.",
        setting_sources=["project"],
        env={"LINT_LEVEL": "strict"},
        permission_mode="default",
        can_use_tool=permit,
        mcp_servers={"team": sdk.create_sdk_mcp_server("team", tools=[owner])},
        hooks={"PreToolUse": [sdk.HookMatcher("Bash", [guard])], "PostToolUse": [sdk.HookMatcher("Edit", [remind])]},
    )
    async with sdk.ClaudeSDKClient(options) as client:
        await client.query("Review cart.py.")
        return [message async for message in client.receive_response()][-1].result
