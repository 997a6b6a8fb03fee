"""The calls that harnesslog itself makes through the Claude Agent SDK, when it is told to."""

import os
import tempfile
import uuid
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import replace

import anyio
from claude_agent_sdk import ClaudeAgentOptions, ClaudeSDKClient, query

from harnesslog.harnesses.steering import ControlError


async def fork(
    session: str,
    leaf: str,
    cwd: str | None,
    message: str | None,
    options: ClaudeAgentOptions | None,
    labelled: Callable[[str], AbstractContextManager[object]],
) -> str:
    """Returns the id of the new session."""
    if not isinstance(options, ClaudeAgentOptions | None):
        raise ControlError(f"this is a Claude run, so options must be ClaudeAgentOptions, not {type(options).__name__}")
    fork_id, given = str(uuid.uuid4()), options or ClaudeAgentOptions()
    forking = replace(
        given,
        cwd=given.cwd or (cwd if cwd and os.path.isdir(cwd) else None),
        resume=session,
        resume_session_at=leaf,
        fork_session=True,
        session_id=fork_id,
        continue_conversation=False,
    )
    with labelled(fork_id):
        if message is None:
            async with ClaudeSDKClient(forking):  # the CLI writes the fork as it starts
                pass
        else:
            async for _ in query(prompt=message, options=forking):
                pass
    return fork_id


def probe(prompt: str) -> bool:
    """One small call with the user's own settings, and no tools. One retry is enough to renew a login."""

    async def ask(folder: str) -> None:
        options = ClaudeAgentOptions(
            cwd=folder,
            tools=[],
            max_turns=1,
            system_prompt="Answer in one word.",
            env={"CLAUDE_CODE_MAX_RETRIES": "1"},
            extra_args={"no-session-persistence": None, "strict-mcp-config": None},
            stderr=lambda line: None,
        )
        async with ClaudeSDKClient(options) as client:
            await client.query(prompt)
            async for _ in client.receive_response():
                pass

    with tempfile.TemporaryDirectory() as folder:
        anyio.run(ask, folder)
    return True
