"""The pytest fixtures for the scripted models, which users ask for by name."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from harnesslog.testing.claude import ScriptedClaude
    from harnesslog.testing.codex import ScriptedCodex
    from harnesslog.testing.script import Script


@pytest.fixture
def scripted_claude(_start_model: Callable[..., ScriptedClaude]) -> Callable[[Script], ScriptedClaude]:
    """A function that starts a `ScriptedClaude` for the rest of the test, and points the environment at it."""
    from harnesslog.testing.claude import ScriptedClaude

    return partial(_start_model, ScriptedClaude)


@pytest.fixture
def scripted_codex(_start_model: Callable[..., ScriptedCodex]) -> Callable[[Script], ScriptedCodex]:
    """A function that starts a `ScriptedCodex` for the rest of the test, for Codex and the `openai` client."""
    from harnesslog.testing.codex import ScriptedCodex

    return partial(_start_model, ScriptedCodex)
