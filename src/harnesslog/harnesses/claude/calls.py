"""The calls that harnesslog itself makes through the Claude Agent SDK, when it is told to."""

import json
import os
import tempfile
import uuid
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from contextvars import Context
from dataclasses import replace
from typing import Any

import anyio
import claude_agent_sdk
from claude_agent_sdk import ClaudeAgentOptions, ClaudeSDKClient, query

from harnesslog.harnesses.claude import sdk
from harnesslog.harnesses.claude.files import ClaudeFiles, projects_folder
from harnesslog.harnesses.steering import ControlError

_SECONDS_WITHOUT_BUDGET = 45


async def fork(
    session: str,
    leaf: str,
    cwd: str | None,
    message: str | None,
    options: ClaudeAgentOptions | None,
    labelled: Callable[[str], AbstractContextManager[object]],
) -> str:
    """Returns the id of the new session."""
    sdk.RELEASE.require(sdk.OLDEST_STEERED, "branches")
    if not isinstance(options, ClaudeAgentOptions | None):
        raise ControlError(f"this is a Claude run, so options must be ClaudeAgentOptions, not {type(options).__name__}")
    fork_id, given = str(uuid.uuid4()), options or ClaudeAgentOptions()
    given = replace(given, cwd=given.cwd or (cwd if cwd and os.path.isdir(cwd) else None))
    if message is None:
        return await _copy(session, leaf, given)
    forking = replace(
        given,
        resume=session,
        resume_session_at=leaf,
        fork_session=True,
        session_id=fork_id,
        continue_conversation=False,
    )
    with labelled(fork_id):
        async for _ in query(prompt=message, options=forking):
            pass
    return fork_id


async def _copy(session: str, leaf: str, options: ClaudeAgentOptions) -> str:
    """Forks the transcript with the SDK's own function, since the CLI writes no fork until it has a prompt."""
    cwd = os.path.abspath(options.cwd or ".")
    store: Any = options.session_store
    if store is None:
        folder = projects_folder({**os.environ, **options.env}, cwd)
        if (path := ClaudeFiles(folder, cwd).find(session)) is None:
            raise ControlError(f"the session {session} is not under {folder}")
        store = _Beside(path)
    return (await claude_agent_sdk.fork_session_via_store(store, session, cwd, leaf)).session_id


class _Beside:
    """A session store over one transcript's folder. Without it, `fork_session` would look only in this process's."""

    def __init__(self, path: str) -> None:
        self._path = anyio.Path(path)

    async def load(self, key: object) -> list[Any]:
        # The last line is empty, or still being written.
        return [json.loads(line) for line in (await self._path.read_bytes()).split(b"\n")[:-1] if line.strip()]

    async def append(self, key: Mapping[str, str], entries: list[Any]) -> None:
        path = self._path.with_name(f"{key['session_id']}.jsonl")
        await path.touch(0o600)
        await path.write_text("".join(json.dumps(entry, separators=(",", ":")) + "\n" for entry in entries))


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

    async def ask_in_time(folder: str) -> None:
        with anyio.move_on_after(_SECONDS_WITHOUT_BUDGET):
            await ask(folder)

    with tempfile.TemporaryDirectory() as folder:
        if sdk.RELEASE.is_at_least(sdk.OLDEST_STEERED):
            anyio.run(ask, folder)
        else:  # The call is made outside the caller's scope, since this SDK is too old for a time budget.
            Context().run(anyio.run, ask_in_time, folder)
    return True
