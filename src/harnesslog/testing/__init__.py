"""Tools for testing programs that run agents, with no key and no network."""

from typing import TYPE_CHECKING

from harnesslog._lazy import exports

if TYPE_CHECKING:
    from harnesslog.testing.acts.commands import (
        Called,
        assert_calls,
        assert_calls_at_most,
        assert_never_ran,
        assert_ran,
    )
    from harnesslog.testing.acts.files import assert_changed, assert_unchanged
    from harnesslog.testing.assertions import assert_no_warnings, assert_snapshot, assert_tokens_at_most, assert_tools
    from harnesslog.testing.cassette.session import Cassette, use_cassette
    from harnesslog.testing.cassette.tape import CassetteError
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
    "Called",
    "Cassette",
    "CassetteError",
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
    "assert_calls",
    "assert_calls_at_most",
    "assert_changed",
    "assert_never_ran",
    "assert_no_warnings",
    "assert_ran",
    "assert_snapshot",
    "assert_tokens_at_most",
    "assert_tools",
    "assert_unchanged",
    "call",
    "clean_environment",
    "say",
    "shell",
    "use_cassette",
]

__getattr__ = exports(
    __name__,
    {
        "DUMMY_KEY": ".environment",
        "Called": ".acts.commands",
        "Cassette": ".cassette.session",
        "CassetteError": ".cassette.tape",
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
        "assert_calls": ".acts.commands",
        "assert_calls_at_most": ".acts.commands",
        "assert_changed": ".acts.files",
        "assert_never_ran": ".acts.commands",
        "assert_ran": ".acts.commands",
        "assert_unchanged": ".acts.files",
        "assert_no_warnings": ".assertions",
        "assert_snapshot": ".assertions",
        "assert_tokens_at_most": ".assertions",
        "assert_tools": ".assertions",
        "call": ".script",
        "clean_environment": ".environment",
        "say": ".script",
        "shell": ".script",
        "use_cassette": ".cassette.session",
    },
)
