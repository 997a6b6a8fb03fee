"""The calls that harnesslog itself makes through the Codex SDK, when it is told to."""

import tempfile
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

from openai_codex import ApprovalMode, Codex, CodexConfig, Sandbox, Thread

from harnesslog.harnesses.steering import ControlError


def fork(
    thread: str,
    turn: str,
    model: str | None,
    message: str | None,
    config: CodexConfig | None,
    labelled: Callable[[str], AbstractContextManager[object]],
) -> str:
    """Returns the id of the new thread."""
    if not isinstance(config, CodexConfig | None):
        raise ControlError(f"this is a Codex run, so options must be a CodexConfig, not {type(config).__name__}")
    settings: dict[str, Any] = {"lastTurnId": turn}
    # A fork would get the default model, and Codex may compact the conversation when the model changes.
    overridden = [override.partition("=")[0].strip() for override in (config.config_overrides if config else ())]
    if model and "model" not in overridden:
        settings["model"] = model
    with Codex(config) as codex:
        # The public `thread_fork` cannot name a turn.
        with labelled(thread):
            fork_id = codex._client.thread_fork(thread, settings).thread.id
        if message is not None:
            with labelled(fork_id):
                Thread(codex._client, fork_id).run(message)
    return fork_id


def probe(prompt: str) -> bool:
    """One small call with the user's own settings, given up at its first error. False if there is no login to try."""
    with tempfile.TemporaryDirectory() as folder, Codex() as codex:
        login = codex.account()
        if login.requires_openai_auth and login.account is None:
            return False
        thread = codex.thread_start(
            cwd=folder,
            ephemeral=True,
            base_instructions="Answer in one word.",
            sandbox=Sandbox.read_only,
            approval_mode=ApprovalMode.deny_all,
        )
        for event in thread.turn(prompt).stream():
            if event.method == "error":
                break
    return True
