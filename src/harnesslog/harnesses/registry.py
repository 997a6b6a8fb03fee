"""The harnesses that can be recorded. Modules are named and not imported, so an unused one costs nothing."""

from typing import NamedTuple


class Harness(NamedTuple):
    name: str
    sdk_module: str
    distribution: str
    tap: str  # a module with `seams(connect) -> list[Seam]`
    normalizer: str  # `module:class`, made with `settle_timeout`
    default: bool = True


HARNESSES = {
    harness.name: harness
    for harness in (
        Harness(
            "claude",
            "claude_agent_sdk",
            "claude-agent-sdk",
            "harnesslog.harnesses.claude.tap",
            "harnesslog.normalize.claude.live:ClaudeLive",
        ),
        Harness(
            "codex",
            "openai_codex",
            "openai-codex",
            "harnesslog.harnesses.codex.tap",
            "harnesslog.normalize.codex.live:CodexLive",
        ),
        Harness(
            "openai",
            "openai",
            "openai",
            "harnesslog.harnesses.openai.tap",
            "harnesslog.normalize.openai.live:OpenAILive",
            default=False,
        ),
    )
}


def default_harnesses() -> list[Harness]:
    return [harness for harness in HARNESSES.values() if harness.default]


def find_harness(name: str) -> Harness:
    """By its own name, or by that of its package."""
    for harness in HARNESSES.values():
        if name in (harness.name, harness.sdk_module, harness.distribution):
            return harness
    raise ValueError(f"unknown harness {name!r}: choose from {', '.join(HARNESSES)}")
