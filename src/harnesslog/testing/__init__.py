"""Tools for testing programs that run agents, with no key and no network."""

from typing import TYPE_CHECKING

from harnesslog._lazy import exports

if TYPE_CHECKING:
    from harnesslog.testing.claude import ScriptedClaude
    from harnesslog.testing.codex import ScriptedCodex
    from harnesslog.testing.environment import DUMMY_KEY, clean_environment
    from harnesslog.testing.ledger import Ledger, Served
    from harnesslog.testing.script import (
        Forever,
        HttpError,
        Reply,
        Request,
        Script,
        Shell,
        Step,
        Thinking,
        Tokens,
        Tool,
        call,
        say,
        shell,
    )
    from harnesslog.testing.server import ScriptedModel

__all__ = [
    "DUMMY_KEY",
    "Forever",
    "HttpError",
    "Ledger",
    "Reply",
    "Request",
    "Script",
    "ScriptedClaude",
    "ScriptedCodex",
    "ScriptedModel",
    "Served",
    "Shell",
    "Step",
    "Thinking",
    "Tokens",
    "Tool",
    "call",
    "clean_environment",
    "say",
    "shell",
]

__getattr__ = exports(
    __name__,
    {
        "DUMMY_KEY": ".environment",
        "Forever": ".script",
        "HttpError": ".script",
        "Ledger": ".ledger",
        "Reply": ".script",
        "Request": ".script",
        "Script": ".script",
        "ScriptedClaude": ".claude",
        "ScriptedCodex": ".codex",
        "ScriptedModel": ".server",
        "Served": ".ledger",
        "Shell": ".script",
        "Step": ".script",
        "Thinking": ".script",
        "Tokens": ".script",
        "Tool": ".script",
        "call": ".script",
        "clean_environment": ".environment",
        "say": ".script",
        "shell": ".script",
    },
)
