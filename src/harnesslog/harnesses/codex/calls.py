"""The calls that harnesslog itself makes through the Codex SDK, when it is told to."""

import tempfile
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

from openai_codex import ApprovalMode, Codex, CodexConfig, Sandbox

from harnesslog.harnesses.codex import sdk
from harnesslog.harnesses.seams import moved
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
    if gone := moved(sdk.fork_seams()):
        raise ControlError(f"Codex cannot be branched, because its SDK has changed ({gone[0]}): upgrade harnesslog")
    settings: dict[str, Any] = {"lastTurnId": turn}
    # A fork would get the default model, and Codex may compact the conversation when the model changes.
    overridden = [override.partition("=")[0].strip() for override in (config.config_overrides if config else ())]
    if model and "model" not in overridden:
        settings["model"] = model
    with Codex(config) as codex:
        with labelled(thread):
            forked = sdk.fork_thread(codex, thread, settings)
        if message is not None:
            with labelled(forked.id):
                forked.run(message)
    return forked.id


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
